//! Reads what the engine needs to explain why a job is not running, or did not run.

use daphnis_engine::{
    Job,
    plan::why::{self, Present, Question},
};
use daphnis_model::{
    api::{Finding, Why},
    name::Name,
    run::RunId,
    time::{MINUTE, WallTime, parse_instant},
};

use crate::{
    error::{Error, Result},
    queries::handle::NamespaceHandle,
};

impl NamespaceHandle {
    /// A `time` with no offset is in the job's zone. With no time, the question is about the present.
    pub async fn why(&self, name: &Name, time: Option<&str>) -> Result<Why> {
        let job = self.job(name).await?;
        self.catch_up().await;
        let time = time.map(|time| parse_instant(time, job.spec.zone()).map_err(Error::invalid)).transpose()?;
        let findings = match time {
            None => self.why_now(&job).await?,
            Some(time) => self.why_then(&job, time).await?,
        };
        let time = time.unwrap_or_else(daphnis_clock::wall);
        let gaps = self.service.database.gaps(self.name(), time, time + MINUTE).await?;
        let findings = findings.into_iter().chain(why::history_gaps(gaps));
        let reasons = findings.map(|(fact, step)| Finding { fact: fact.into(), next_step: step.map(Into::into) });
        Ok(Why { job: name.clone(), reasons: reasons.collect() })
    }

    async fn why_now(&self, job: &Job) -> Result<Vec<why::Finding>> {
        let (service, wanted) = (&self.service, job.spec.wanted_level());
        let (fleet, snapshot) = (&service.fleet().await?, &self.snapshot(job).await?);
        let old_processes =
            if wanted > service.level().await? { service.processes_below(wanted, fleet).await? } else { None };
        let is_idle = snapshot.backlogs(job).all(|backlog| backlog.runs().next().is_none());
        let last_run = match if is_idle { service.newest_run(job).await? } else { None } {
            Some(run) => Some(service.stored_run(job, run).await?.to_past()),
            None => None,
        };
        let (namespace, last_run, now) = (self.name(), last_run.as_ref(), daphnis_clock::wall());
        Ok(why::now(Present { job, namespace, fleet, snapshot, last_run, old_processes, now }))
    }

    async fn why_then(&self, job: &Job, time: WallTime) -> Result<Vec<why::Finding>> {
        let (database, namespace, uid) = (&self.service.database, self.name(), job.control.uid);
        let revisions = database.revisions(namespace, uid).await?;
        let question = Question::new(time, &revisions, daphnis_clock::wall())?;
        let run = match question.fire {
            Some(fire) => Some(RunId::fire(fire)),
            None => database.last_run_before(namespace, &job.name, uid, time).await?,
        };
        let run = match run {
            Some(run) => database.run(namespace, uid, run).await?.map(|run| run.to_past()),
            None => None,
        };
        let disabled_since = database.disabled_since(namespace, uid, question.moment()).await?;
        Ok(question.answer(job, &self.service.fleet().await?, run.as_ref(), disabled_since))
    }
}
