//! Finds the jobs whose due run has not succeeded by their `done_by`.

use std::{collections::BTreeMap, sync::Arc};

use daphnis_engine::{
    Job,
    alerts::Signal,
    deadline::{self, Due},
};
use daphnis_model::{alert::AlertEvent, explanation::AlertDetail, name::Name, time::WallTime};

use crate::{
    Jobs, Result,
    namespace::{chain::Chain, service::NamespaceService},
};

#[derive(Default)]
pub struct Overdue {
    pub signals: BTreeMap<Name, Signal>,
    pub next_deadline: Option<WallTime>,
}

pub fn is_watched(job: &Job) -> bool {
    job.spec.alerts.done_by.is_some() && job.control.current.enabled
}

/// Returns `None` while history is behind, because a run may then have succeeded without history knowing it.
pub async fn find(namespace: &NamespaceService, jobs: &Arc<Jobs>, now: WallTime) -> Result<Option<Overdue>> {
    let key = |job: &Job| (job.control.uid, job.control.current.revision);
    let known = std::mem::take(&mut *namespace.next_deadlines.lock());
    let (mut overdue, mut unchecked) = (Overdue::default(), Vec::new());
    for job in jobs.values().filter(|job| is_watched(job)) {
        match known.get(&key(job)).filter(|next| now < **next) {
            Some(next) => drop(namespace.next_deadlines.lock().insert(key(job), *next)),
            None => unchecked.push(&**job),
        }
    }
    if !unchecked.is_empty() {
        if !namespace.journal.catch_up().await {
            return Ok(None);
        }
        let chain = Chain::new(jobs, unchecked.clone());
        for job in unchecked {
            let next = deadline::next(&chain.graph, &job.name, now);
            match deadline::due(&chain.graph, &job.name, now) {
                Some(due) if is_unmet(namespace, &chain, job, &due).await? => {
                    overdue.signals.insert(job.name.clone(), signal(namespace, &chain, job, &due, now).await?);
                }
                _ => namespace.next_deadlines.lock().extend(next.map(|next| (key(job), next))),
            }
        }
    }
    overdue.next_deadline = namespace.next_deadlines.lock().values().min().copied();
    Ok(Some(overdue))
}

async fn is_unmet(namespace: &NamespaceService, chain: &Chain, job: &Job, due: &Due) -> Result<bool> {
    let (database, name) = (&namespace.database, namespace.name());
    let time = due.need.at.unwrap_or(due.deadline);
    let existed = database.revisions(name, job.control.uid).await?.first().is_some_and(|first| first.at < time);
    if !existed
        || !namespace.locate(&chain.graph, [&due.need]).await?.is_empty()
        || database.forgotten(name, &job.name, time, time).await?.is_some()
    {
        return Ok(false);
    }
    for (root, fire) in &due.root_fires {
        let Some(root) = chain.job(root) else { continue };
        if !deadline::had_fire(&database.revisions(name, root.control.uid).await?, *fire) {
            return Ok(false);
        }
    }
    Ok(true)
}

async fn signal(namespace: &NamespaceService, chain: &Chain, job: &Job, due: &Due, now: WallTime) -> Result<Signal> {
    let runs = match due.need.at {
        Some(at) => namespace.same_time(job, &chain.graph, at).await?.runs,
        None => Vec::new(),
    };
    let run = runs.iter().max_by_key(|run| run.id.number);
    let detail = AlertDetail::Overdue { at: due.need.at, deadline: due.deadline, state: run.map(|run| run.state()) };
    Ok(Signal { run: run.map(|run| run.id), ..Signal::new(String::new(), AlertEvent::Overdue, &job.name, detail, now) })
}
