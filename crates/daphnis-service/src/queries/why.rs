//! Reads what the engine needs to explain why a job is not running, or did not run.

use daphnis_database::Paging;
use daphnis_engine::{
    Job,
    chain::{Days, pace},
    plan::{
        PastRun,
        why::{self, Present, Question},
    },
};
use daphnis_model::{
    api::{AttemptQuery, AttemptRow, Finding, Why, WhyQuery},
    cause::{Cause, Reason},
    explanation::{Delay, Fact, NextStep},
    health::Health,
    name::Name,
    run::RunId,
    time::{MINUTE, Millis, SECOND, Span, WallTime},
};
use std::sync::Arc;

use crate::{boxed, error::Result, namespace::chain::Chain, queries::handle::NamespaceHandle};

/// A start that is later than this is explained.
const LATE: Millis = 2 * SECOND;

impl NamespaceHandle {
    /// With no time, the question is about the present.
    #[boxed]
    pub async fn why(&self, name: &Name, query: &WhyQuery) -> Result<Why> {
        self.catch_up().await;
        if let Some(went_back) = self.service.store.went_back().await? {
            let fact = Fact::StoreWentBack { to: went_back.to }.into();
            return Ok(Why { job: name.clone(), reasons: vec![Finding { fact, next_step: None }] });
        }
        let job = self.job(name).await?;
        let chain = self.service.chain(&job).await?;
        let time = query
            .at
            .as_ref()
            .map(|text| why::time_meant(&chain.graph, name, text, daphnis_clock::wall()))
            .transpose()?;
        let findings = match time {
            None => {
                // What the store knows is of use while the database is down.
                let health = self.explain_health(&job).await.unwrap_or_else(|_| vec![(Fact::NoHistory, None)]);
                [self.explain_present(&job, &chain, None).await?, health].concat()
            }
            Some(time) => self.why_then(&job, &chain, time).await?,
        };
        let time = time.unwrap_or_else(daphnis_clock::wall);
        let gaps = self.service.database.gaps(self.name(), time, time + MINUTE).await;
        let gaps = if query.at.is_none() { gaps.unwrap_or_default() } else { gaps? };
        let findings = findings.into_iter().chain(why::history_gaps(gaps));
        let reasons = findings.map(|(fact, step)| Finding { fact: fact.into(), next_step: step.map(Into::into) });
        let (mut reasons, zone): (Vec<Finding>, _) = (reasons.collect(), chain.graph.zone(name));
        for Finding { fact, next_step } in reasons.iter_mut().filter(|_| query.local_times) {
            fact.show_times_in(&zone);
            next_step.iter_mut().for_each(|step| step.show_times_in(&zone));
        }
        Ok(Why { job: name.clone(), reasons })
    }

    async fn explain_health(&self, job: &Job) -> Result<Vec<why::Finding>> {
        let health = self.health(&[(job.name.clone(), Arc::new(job.clone()))].into()).await?.0.health(&job.name);
        let runs = self.service.database.unrepaired(self.name(), job.control.uid).await?;
        let step = Some(NextStep::RepairOrAcknowledge { job: job.name.clone() });
        let unrepaired = (runs.count > 0).then_some((Fact::Unrepaired(runs), step));
        Ok((health != Health::Healthy).then_some((Fact::Health(health), None)).into_iter().chain(unrepaired).collect())
    }

    /// Explains all that the job is doing or, if `run` is given, what that run is waiting for.
    async fn explain_present(&self, job: &Job, chain: &Chain, run: Option<RunId>) -> Result<Vec<why::Finding>> {
        let (service, wanted) = (&self.service, job.spec.wanted_level());
        let (fleet, snapshot) = (&service.fleet().await?, &self.snapshot(job).await?);
        let lacks_tolerance = job.spec.outage_tolerance().0 > 0 && wanted > service.level().await?;
        let old_processes = if lacks_tolerance { service.processes_below(wanted, fleet).await? } else { None };
        let is_idle = snapshot.backlogs(job).all(|backlog| backlog.runs().next().is_none());
        let last_run = async {
            let mut last = service.database.last_outcomes(self.name(), &[job.control.uid]).await?;
            self.outcome(job, last.pop_first().map(|(_, outcome)| outcome.run)).await
        };
        let last_run = if is_idle { last_run.await.unwrap_or_default() } else { None };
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
        let present =
            Present { job, namespace, fleet, snapshot, graph, pools, tickets, lagging, last_run, old_processes, now };
        Ok(match run {
            Some(run) => why::waiting(&present, run),
            None => why::now(present),
        })
    }

    /// Names the run for which a fire was skipped, or says why the fire started late.
    async fn explain_delay(&self, job: &Job, run: RunId) -> Result<Option<Fact>> {
        let (database, namespace) = (&self.service.database, self.name());
        let Some(stored) = database.run(namespace, job.control.uid, run).await? else { return Ok(None) };
        let last_before = async |shard: u32, time| {
            let query =
                AttemptQuery { job: Some(job.name.clone()), shard: Some(shard.into()), ..AttemptQuery::default() };
            let page = database
                .attempts_before(namespace, (&query, Some(job.control.uid)), Some(time), &Paging::first(1))
                .await;
            page.map(|mut page| page.rows.pop().filter(|attempt| attempt.run != run))
        };
        let is_busy = |cause: &Cause| matches!(cause.reason, Reason::ShardBusy | Reason::TooManyWaiting);
        let due = run.at + job.jitter(&job.spec, run.at);
        if let Some(skipped) = stored.shards.iter().find(|shard| shard.cause.as_ref().is_some_and(is_busy)) {
            return Ok(last_before(skipped.shard, due).await?.map(|attempt| Fact::InTheWay { run: attempt.run }));
        }
        // The keys of a listing wait for each other, and a rerun starts whenever somebody orders it.
        let firsts = stored.attempts.chunk_by(|a, b| a.shard == b.shard).filter_map(|attempts| attempts.first());
        let firsts = firsts.filter(|attempt| attempt.key.is_none() && !stored.was_rerun);
        let Some(last) =
            firsts.max_by_key(|attempt| attempt.started_at).filter(|last| WallTime::from(last.started_at) - due > LATE)
        else {
            return Ok(None);
        };
        let started = WallTime::from(last.started_at);
        let just_before = due.max(started - 2 * LATE);
        let has_just_ended =
            |attempt: &AttemptRow| attempt.ended_at.is_some_and(|at| WallTime::from(at) >= just_before);
        let cause = match last_before(last.shard, started).await?.filter(has_just_ended) {
            _ if database.was_resumed(namespace, just_before, started + LATE).await? => Delay::Pause,
            Some(attempt) => Delay::Run(attempt.run),
            None => database.last_joined(namespace, just_before, started).await?.map_or(Delay::Other, Delay::Executor),
        };
        Ok(Some(Fact::Late { by: Span((started - due) / SECOND * SECOND), cause }))
    }

    /// Returns the run if history has it, with the later run that has repaired it.
    async fn outcome(&self, job: &Job, run: Option<RunId>) -> Result<Option<(PastRun, Option<RunId>)>> {
        let Some(run) = run else { return Ok(None) };
        let repairer = self.service.repairer(job, run).await?;
        Ok(self.service.database.run(self.name(), job.control.uid, run).await?.map(|run| (run.to_past(), repairer)))
    }

    async fn why_then(&self, job: &Job, chain: &Chain, time: WallTime) -> Result<Vec<why::Finding>> {
        let graph = &chain.graph;
        let (database, namespace, uid) = (&self.service.database, self.name(), job.control.uid);
        let revisions = database.revisions(namespace, uid).await?;
        let question =
            Question::new(time, &revisions, graph.timetable(&job.name, Days::OfCalendars), daphnis_clock::wall())?;
        // A time that was never fired may have been run by a backfill, by hand, or after an upstream job.
        let newest_at =
            async |at| database.ordered_runs_at(namespace, uid, at).await.map(|runs| runs.into_iter().max());
        let mut run = self.outcome(job, question.fire.filter(|_| !question.is_of_chain).map(RunId::fire)).await?;
        let fire = question.fire.filter(|_| !question.is_of_chain).map(RunId::fire);
        let (mut waiting, mut delay) = (Vec::new(), None);
        if run.is_none() {
            let other = match newest_at(question.fire.unwrap_or(time)).await? {
                None if question.fire.is_none() => database.last_run_before(namespace, &job.name, uid, time).await?,
                other => other,
            };
            run = self.outcome(job, other).await?;
        }
        if let Some(asked) = run.as_ref().map(|(run, _)| run.id).or(fire) {
            waiting = self.explain_present(job, chain, Some(asked)).await?;
            delay = if Some(asked) == fire { self.explain_delay(job, asked).await? } else { None };
        }
        let disabled_since = database.disabled_since(namespace, uid, question.moment()).await?;
        let run = run.as_ref().map(|(run, repairer)| (run, *repairer));
        let mut findings = question.answer(job, &self.service.fleet().await?, graph, run, disabled_since);
        findings.retain(|(fact, _)| waiting.is_empty() || !matches!(fact, Fact::NoRecord { .. }));
        Ok(findings.into_iter().chain(waiting).chain(delay.map(|fact| (fact, None))).collect())
    }
}
