//! Carries out a handler's request to change a job's schedule.

use anyhow::{Context, Result, anyhow, bail};
use daphnis_engine::edit::Edit;
use daphnis_model::{
    access::{AuditEntry, AuditResult},
    cause::Reason,
    job::JobSpec,
    journal::{Event, Subject, What},
    name::Name,
    schedule::Schedule,
    txn::Rejection,
};
use daphnis_store::{Namespace, new_uid};

use crate::clock;

/// The leader settles the edit. Making the edit twice changes nothing, so it is simply sent again if the reply is lost.
pub async fn set(namespace: &Namespace, executor: &Name, job: &str, schedule: &str) -> Result<()> {
    let missing = || format!("there is no job `{job}`");
    let name: Name = job.parse().ok().with_context(missing)?;
    let schedule: Schedule = schedule.parse().map_err(|problem: String| anyhow!(problem))?;
    loop {
        let job = namespace.load_jobs(vec![name.clone()], |_| None).await?.remove(&name);
        let job = job.filter(|job| !job.control.deleted).with_context(missing)?;
        let mut edit = Edit::of(&job, clock::wall());
        edit.revise(&JobSpec { schedule: Some(schedule.clone()), ..JobSpec::clone(&job.spec) }, &[]);
        edit.check_size().map_err(|_| anyhow!(Reason::OrdersTooLarge))?;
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
        let (subject, what) = (Subject::Namespace(namespace.name.clone()), What::Audit(Box::new(entry)));
        txn.events.push(Event { subject, uid: new_uid(), at: clock::wall(), what });
        match namespace.commit(txn).await {
            Ok(()) => return Ok(()),
            Err(Rejection::Refused(reason)) => bail!(reason),
            Err(Rejection::Conflict(_) | Rejection::Unknown(_)) => {}
        }
    }
}
