//! Reads what the engine needs to explain why a job is not running, or did not run.

use daphnis_engine::{
    Job,
    chain::{Days, Graph, pace},
    plan::{
        PastRun,
        why::{self, Present, Question},
    },
};
use daphnis_model::{
    api::{Finding, Why, WhyQuery},
    name::Name,
    run::RunId,
    time::{MINUTE, WallTime},
};

use crate::{error::Result, namespace::chain::Chain, queries::handle::NamespaceHandle};

impl NamespaceHandle {
    /// With no time, the question is about the present.
    pub async fn why(&self, name: &Name, query: &WhyQuery) -> Result<Why> {
        let job = self.job(name).await?;
        self.catch_up().await;
        let chain = self.service.chain(&job).await?;
        let time = query
            .at
            .as_ref()
            .map(|text| why::time_meant(&chain.graph, name, text, daphnis_clock::wall()))
            .transpose()?;
        let findings = match time {
            None => self.why_now(&job, &chain).await?,
            Some(time) => self.why_then(&job, &chain.graph, time).await?,
        };
        let time = time.unwrap_or_else(daphnis_clock::wall);
        let gaps = self.service.database.gaps(self.name(), time, time + MINUTE).await?;
        let findings = findings.into_iter().chain(why::history_gaps(gaps));
        let reasons = findings.map(|(fact, step)| Finding { fact: fact.into(), next_step: step.map(Into::into) });
        let (mut reasons, zone): (Vec<Finding>, _) = (reasons.collect(), chain.graph.zone(name));
        for Finding { fact, next_step } in reasons.iter_mut().filter(|_| query.local_times) {
            fact.show_times_in(&zone);
            next_step.iter_mut().for_each(|step| step.show_times_in(&zone));
        }
        Ok(Why { job: name.clone(), reasons })
    }

    async fn why_now(&self, job: &Job, chain: &Chain) -> Result<Vec<why::Finding>> {
        let (service, wanted) = (&self.service, job.spec.wanted_level());
        let (fleet, snapshot) = (&service.fleet().await?, &self.snapshot(job).await?);
        let lacks_tolerance = job.spec.outage_tolerance().0 > 0 && wanted > service.level().await?;
        let old_processes = if lacks_tolerance { service.processes_below(wanted, fleet).await? } else { None };
        let is_idle = snapshot.backlogs(job).all(|backlog| backlog.runs().next().is_none());
        let last_run = self.outcome(job, if is_idle { service.newest_run(job).await? } else { None }).await?;
        let last_run = last_run.as_ref().map(|(run, repairer)| (run, *repairer));
        let (graph, namespace, now) = (&chain.graph, self.name(), daphnis_clock::wall());
        let lagging =
            pace::has_held_runs(job).then(|| pace::lagging(graph, &job.name, |name| chain.job(name))).flatten();
        let lagging = lagging.map(|below| &below.name);
        let (pools, tickets) = &match snapshot
            .all()
            .any(|(_, (record, _))| record.work.iter().any(|work| work.awaited_seat().is_some()))
        {
            true => (service.pools().await?, service.store.tickets().await?),
            false => Default::default(),
        };
        Ok(why::now(Present {
            job,
            namespace,
            fleet,
            snapshot,
            graph,
            pools,
            tickets,
            lagging,
            last_run,
            old_processes,
            now,
        }))
    }

    /// Returns the run if history has it, with the later run that has repaired it.
    async fn outcome(&self, job: &Job, run: Option<RunId>) -> Result<Option<(PastRun, Option<RunId>)>> {
        let Some(run) = run else { return Ok(None) };
        let repairer = self.service.repairer(job, run).await?;
        Ok(self.service.database.run(self.name(), job.control.uid, run).await?.map(|run| (run.to_past(), repairer)))
    }

    async fn why_then(&self, job: &Job, graph: &Graph, time: WallTime) -> Result<Vec<why::Finding>> {
        let (database, namespace, uid) = (&self.service.database, self.name(), job.control.uid);
        let revisions = database.revisions(namespace, uid).await?;
        let question =
            Question::new(time, &revisions, graph.timetable(&job.name, Days::OfCalendars), daphnis_clock::wall())?;
        // A time that was never fired may have been run by a backfill, by hand, or after an upstream job.
        let newest_at =
            async |at| database.ordered_runs_at(namespace, uid, at).await.map(|runs| runs.into_iter().max());
        let mut run = self.outcome(job, question.fire.filter(|_| !question.is_of_chain).map(RunId::fire)).await?;
        if run.is_none() {
            let other = match newest_at(question.fire.unwrap_or(time)).await? {
                None if question.fire.is_none() => database.last_run_before(namespace, &job.name, uid, time).await?,
                other => other,
            };
            run = self.outcome(job, other).await?;
        }
        let disabled_since = database.disabled_since(namespace, uid, question.moment()).await?;
        let run = run.as_ref().map(|(run, repairer)| (run, *repairer));
        Ok(question.answer(job, &self.service.fleet().await?, graph, run, disabled_since))
    }
}
