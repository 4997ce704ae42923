//! A handler's request to change a job's schedule.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, Result, anyhow, bail};
use daphnis_engine::{Job, edit::Edit};
use daphnis_model::{
    access::{AuditEntry, AuditResult},
    control::Control,
    job::JobSpec,
    journal::{Event, What},
    layout::NodeKey,
    name::Name,
    schedule::Schedule,
    txn::Rejection,
};
use daphnis_store::{Namespace, new_uid};

use crate::clock;

/// The leader settles the edit. Making it twice changes nothing, so a lost reply is simply tried again.
pub async fn set(namespace: &Namespace, executor: &Name, job: &str, schedule: &str) -> Result<()> {
    let missing = || format!("there is no job `{job}`");
    let name: Name = job.parse().ok().with_context(missing)?;
    let schedule: Schedule = schedule.parse().map_err(|problem: String| anyhow!(problem))?;
    loop {
        let control = namespace.get::<Control>(NodeKey::Control(name.clone())).await?;
        let (control, version) = control.filter(|(control, _)| !control.deleted).with_context(missing)?;
        let keys: Vec<NodeKey> =
            control.revisions().into_iter().map(|revision| NodeKey::Definition(control.uid, revision)).collect();
        let definitions: HashMap<_, _> =
            control.revisions().into_iter().zip(namespace.get_all::<Arc<JobSpec>>(&keys).await?).collect();
        let Some(job) =
            Job::assemble(&name, &control, version, |revision| Some(definitions.get(&revision)?.clone()?.0))
        else {
            continue;
        };
        let mut edit = Edit::of(&job, clock::wall());
        edit.revise(&JobSpec { schedule: Some(schedule.clone()), ..JobSpec::clone(&job.spec) }, &[]);
        edit.check_size()?;
        if !edit.is_changed() {
            return Ok(());
        }
        let entry = AuditEntry {
            actor: format!("a handler on {executor}"),
            address: None,
            action: "set-schedule".into(),
            target: Some(name.to_string()),
            result: AuditResult::Done,
            detail: schedule.to_string(),
        };
        let mut txn = edit.into_txn();
        txn.events.push(Event { uid: new_uid(), ..job.event(clock::wall(), What::Audit(Box::new(entry))) });
        match namespace.commit(txn).await {
            Ok(()) => return Ok(()),
            Err(Rejection::Refused(reason)) => bail!(reason),
            Err(Rejection::Conflict(_) | Rejection::Unknown(_)) => {}
        }
    }
}
