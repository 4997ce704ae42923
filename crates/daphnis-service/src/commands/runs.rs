//! Triggers and force-stops runs.

use std::{collections::BTreeMap, time::Duration};

use daphnis_engine::{
    Job, Refusal,
    edit::Edit,
    plan::{
        chain::{Order, Reach},
        stop, trigger,
    },
};
use daphnis_model::{
    api::{Accepted, StopProgress, StopRequest, TriggerRequest},
    chain::Initiator,
    explanation::Note,
    name::Name,
    run::{RunId, RunKind},
    time::SECOND,
};

use super::supply::{Supplied, Supplier};
use crate::{
    error::{ErrorKind, Result},
    namespace::service::NamespaceService,
};

const HISTORY_WAIT: Duration = Duration::from_secs(2);

impl NamespaceService {
    pub(super) async fn trigger(&self, name: &Name, request: &TriggerRequest) -> Result<Accepted> {
        let (job, now) = (self.job(name).await?, self.now().await?);
        if let Some(run) = trigger::check(&job, request, now)? {
            // The trigger of the first request may have been pruned, so the shards come from this request.
            let shards = trigger::named_shards(&job, request).ok().filter(|shards| !shards.is_empty());
            return Ok(Accepted { shards, ..self.accepted(&job, run, None).await });
        }
        let snapshot = self.snapshot_for_order(&job).await?;
        let (shards, list) =
            (trigger::shards(&job, request, &snapshot)?, trigger::given_list(&job, request, &snapshot)?);
        let is_repair = request.at.is_some() && job.is_linked();
        let mut chain = if is_repair { self.chain_with_past(&job).await? } else { self.chain(&job).await? };
        let at = match &request.at {
            Some(text) => trigger::scheduled_time(&chain.graph, name, text, request.force, now)?,
            None => now.floor(SECOND),
        };
        if is_repair {
            self.require_history().await?;
            self.add_pairings(&mut chain, &job, at, at).await?;
            chain.graph.check_date(name, at).or_else(|refusal| request.force.then_some(()).ok_or(refusal))?;
        }
        let (mut supplier, is_partial) = (Supplier::new(self, &chain), trigger::is_partial(&job, request));
        list.iter().for_each(|list| supplier.give(list));
        let mut has_history = true;
        let mut reach = if is_partial || request.no_downstream { Reach::NoDownstream } else { Reach::Plain };
        if request.at.is_some() {
            if is_partial && job.spec.listing().is_some() {
                let same_time = self.same_time(&job, &chain.graph, at).await?;
                same_time.whole_success(None).ok_or(Refusal::KeysForUndoneTime { job: job.name.clone() })?;
            }
            if job.control.has_dependants && !request.no_downstream {
                let same_time = self.same_time(&job, &chain.graph, at).await?;
                let (dated_reach, done) = trigger::reach_at(&job, request, &same_time);
                supplier.carry(&job, at, done).await?;
                reach = dated_reach;
            }
        } else if job.spec.after.is_some() {
            // A plain trigger works while the database is down.
            has_history = self.journal.catch_up().await && self.database.generation(self.name()).await.is_ok();
        }
        let (kind, initiator) = (RunKind::Manual, Initiator::Operator);
        let order = Order { job: &job, kind, initiator, times: [at].into(), reach, upstream: BTreeMap::new() };
        let supplied = supplier.supply(&order, has_history).await?;
        let (run, job) =
            self.place_runs(name, |edit| trigger::place(edit, request, at, &shards, &supplied.supplies)).await?;
        Ok(self.accepted(&job, run, Some(supplied)).await)
    }

    /// Stores the triggers that `place` adds. Returns the result of `place`, and the job with those triggers.
    pub(super) async fn place_runs<T>(
        &self,
        name: &Name,
        place: impl Fn(&mut Edit) -> std::result::Result<T, Refusal>,
    ) -> Result<(T, Job)> {
        let change = |edit: &mut Edit| Ok((place(edit)?, edit.job().clone(), edit.events().to_vec()));
        let (value, job, events) = match self.edit(name, change).await {
            // The queue may be full only because finished triggers have not been pruned yet, so reconcile and try
            // again.
            Err(error) if error.kind == ErrorKind::QueueFull => {
                self.reconcile(name).await?;
                self.edit(name, change).await?
            }
            result => result?,
        };
        // The events are written to history now, although the journal brings them later too. Otherwise a reader would
        // see the old outcome of a rerun until then.
        _ = tokio::time::timeout(HISTORY_WAIT, self.database.ingest(self.name(), &events, &|_, _| false)).await;
        Ok((value, job))
    }

    pub(super) async fn accepted(&self, job: &Job, run: RunId, supplied: Option<Supplied>) -> Accepted {
        let trigger = job.control.triggers.iter().rfind(|trigger| trigger.run == run);
        let shards = trigger.and_then(|trigger| trigger.only.clone());
        let (downstream, note) = supplied.map(|supplied| (supplied.followers, supplied.note)).unwrap_or_default();
        let left_out = trigger.and_then(|trigger| trigger.list).map(|list| list.left_out).filter(|keys| *keys > 0);
        let left_out = left_out.map(|keys| Note::KeysLeftOut { keys }.into());
        let notes = self.notes(job, None).await.into_iter().chain(note).chain(left_out).collect();
        Accepted { job: job.name.clone(), run, shards, notes, downstream }
    }

    pub(super) async fn force_stop(&self, name: &Name, request: &StopRequest) -> Result<StopProgress> {
        let before = self.job(name).await?;
        // Only the keys of one run are looked up in history, so any other stop works while the database is down.
        let past = match request.run.filter(|_| before.control.has_keys && !request.shards.is_empty()) {
            Some(run) => Some(self.stored_run(&before, run).await?.to_past()),
            None => None,
        };
        let target = stop::Target::of(&before, request, past.as_ref())?;
        let reached = stop::reach(&before, &target, &self.snapshot(&before).await?, self.now().await?);
        // If the stop reached nothing, the run is looked up, so that a mistyped run does not look like a stopped run.
        if let Some(run) = request.run.filter(|_| reached == 0) {
            self.stored_run(&before, run).await?;
        }
        let order = self.edit(name, |edit| Ok(target.place(edit))).await?;
        Ok(StopProgress { reached: Some(reached), ..self.stop_progress(name, order).await? })
    }
}
