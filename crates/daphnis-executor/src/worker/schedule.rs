//! A handler's request to change a job's schedule.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, Result, anyhow, bail};
use daphnis_engine::{Job, edit::Edit};
use daphnis_model::{control::Control, job::JobSpec, layout::Key, name::Name, schedule::Schedule, txn::Rejection};
use daphnis_store::Namespace;

use crate::clock;

/// The leader settles the edit. Making it twice changes nothing, so a lost reply is simply tried again.
pub async fn set(namespace: &Namespace, job: &str, schedule: &str) -> Result<()> {
    let missing = || format!("there is no job `{job}`");
    let name: Name = job.parse().ok().with_context(missing)?;
    let schedule: Schedule = schedule.parse().map_err(|problem: String| anyhow!(problem))?;
    loop {
        let control = namespace.get::<Control>(Key::Control(name.clone())).await?;
        let (control, version) = control.filter(|(control, _)| !control.deleted).with_context(missing)?;
        let keys: Vec<Key> =
            control.revisions().into_iter().map(|revision| Key::Definition(control.uid, revision)).collect();
        let definitions: HashMap<_, _> =
            control.revisions().into_iter().zip(namespace.get_all::<Arc<JobSpec>>(&keys).await?).collect();
        let Some(job) =
            Job::assemble(&name, &control, version, |revision| Some(definitions.get(&revision)?.clone()?.0))
        else {
            continue;
        };
        let mut edit = Edit::of(&job, clock::now().wall);
        edit.revise(&JobSpec { schedule: Some(schedule.clone()), ..JobSpec::clone(&job.spec) }, &[]);
        edit.check_size()?;
        if !edit.is_changed() {
            return Ok(());
        }
        match namespace.commit(edit.into_txn()).await {
            Ok(()) => return Ok(()),
            Err(Rejection::Refused(reason)) => bail!(reason),
            Err(Rejection::Conflict(_) | Rejection::Unknown(_)) => {}
        }
    }
}
