//! Explains in plain words why a job is not running, or did not run, and names the next step.

use std::collections::BTreeMap;

use daphnis_engine::{Job, clock::TRUSTED_LEAD, downstream, eligibility::Fleet};
use daphnis_model::{
    api::{Reason, Why},
    count,
    level::Level,
    name::Name,
    record::{Attempt, Record},
    run::{RunId, State},
    time::{MINUTE, Millis, WallTime, parse_instant, to_the_second as at},
};

use super::NamespaceService;
use crate::{
    error::{Error, Result},
    history::{Gap, PastRun},
    now,
};

/// Shards with the same story are told together, and only this many stories.
const STORIES: usize = 8;

fn fact(fact: impl Into<String>) -> Reason {
    Reason { fact: fact.into(), next_step: None }
}

fn advice(fact: impl Into<String>, next_step: impl Into<String>) -> Reason {
    Reason { fact: fact.into(), next_step: Some(next_step.into()) }
}

impl NamespaceService {
    pub async fn why(&self, name: &Name, time: Option<&str>) -> Result<Why> {
        let job = self.job(name).await?;
        self.catch_up().await;
        let time = time.map(|time| parse_instant(time, job.spec.zone()).map_err(Error::invalid)).transpose()?;
        let mut reasons = match time {
            None => self.why_now(&job).await?,
            Some(time) => self.why_then(&job, time).await?,
        };
        let time = time.unwrap_or_else(now);
        let gaps = self.history.gaps(self.name(), time, time + MINUTE).await?;
        reasons.extend(gaps.iter().take(STORIES).map(|gap| fact(format!("Mind that {}.", describe_gap(gap)))));
        Ok(Why { job: name.clone(), reasons })
    }

    async fn why_now(&self, job: &Job) -> Result<Vec<Reason>> {
        let (name, now) = (job.name.in_shell(), now());
        let mut reasons = Vec::new();
        if !job.control.current.enabled {
            reasons.push(advice("It is disabled.", format!("daphnis enable {name}")));
        }
        let fleet = self.fleet().await?;
        let unplaced = fleet.why_none_is_eligible(&job.spec.placement);
        if let Some(reason) = &unplaced {
            let step = match fleet.members.len() {
                0 => format!("start one: daphnis executor --zookeeper HOSTS --namespace {}", self.name().in_shell()),
                _ if fleet.matching(&job.spec.placement).next().is_some() => "repair an unhealthy executor".into(),
                _ if reason.contains("draining") => {
                    "undrain an executor (daphnis undrain NAME), or start one with the labels".into()
                }
                _ => "start an executor with those labels (--label KEY=VALUE), or change the job's `placement`".into(),
            };
            reasons.push(advice(format!("No executor can run it ({reason})."), step));
        }
        reasons.extend(self.executor_trouble(job, &fleet).await?);
        let records: Vec<Record> = self.snapshot(job).await?.records.into_iter().map(|(record, _)| record).collect();
        let stories = records.iter().filter_map(|record| shard_story(job, record, &fleet, unplaced.is_some(), now));
        let in_progress = tell(stories);
        if in_progress.is_empty()
            && let Some(last) = self.newest_run(job).await?
        {
            reasons.extend(outcome(&name, "The last run", &self.past_run(job, last).await?));
        }
        reasons.extend(in_progress);
        if let Some(consumed) = records.iter().map(|record| record.fire).max().filter(|fire| *fire > now + TRUSTED_LEAD)
        {
            let problem =
                format!("A clock that was far ahead used up its fires until {}, and none is repeated.", at(consumed));
            reasons.push(advice(problem, "export the job, delete it and apply it again"));
        }
        if job.control.current.enabled {
            reasons.extend(next_start(job, now));
        }
        Ok(reasons)
    }

    /// Which executors cannot run the job although its placement allows them, and whether old ones weaken it.
    async fn executor_trouble(&self, job: &Job, fleet: &Fleet) -> Result<Vec<Reason>> {
        let matching = fleet.matching(&job.spec.placement);
        let unhealthy = matching.filter_map(|(id, member)| {
            Some(fact(format!("Executor {} is unhealthy, and takes no work: {}.", id.name, member.unhealthy.as_ref()?)))
        });
        let old_leader = fleet.members.first_key_value().filter(|(_, leader)| leader.level < Level::OUTAGES);
        let unable = fleet.start_failures(job).map(|(executor, reason)| match old_leader {
            None => fact(format!("Executor {executor} could not start it, and is passed over for now: {reason}.")),
            Some((leader, _)) => advice(
                format!("Executor {executor} could not start it, and the leader is too old to move it: {reason}."),
                format!("upgrade the executor `{}`", leader.name),
            ),
        });
        let mut reasons: Vec<Reason> = unhealthy.chain(unable).take(STORIES).collect();
        let wanted = job.spec.wanted_level();
        if wanted > self.level().await?
            && let Some(old) = self.processes_below(wanted, fleet).await?
        {
            let problem = "Its outage_tolerance is not in force yet, so an outage of ZooKeeper ends its attempts.";
            reasons.push(advice(problem, format!("upgrade {old}")));
        }
        Ok(reasons)
    }

    async fn why_then(&self, job: &Job, time: WallTime) -> Result<Vec<Reason>> {
        let (name, uid) = (job.name.in_shell(), job.control.uid);
        if time > now() {
            return Err(Error::invalid(format!("{} is still to come; `daphnis next` previews a schedule", at(time))));
        }
        let revisions = self.history.revisions(self.name(), uid).await?;
        let backfill = |fire| format!("daphnis backfill {name} --from {0} --to {0}", at(fire));
        let Some(revision) = revisions.iter().rev().find(|revision| revision.at < time) else {
            let created =
                revisions.first().map(|first| format!(": it was created at {}", at(first.at))).unwrap_or_default();
            return Ok(vec![advice(format!("The job did not exist at {}{created}.", at(time)), backfill(time))]);
        };
        let spec = &revision.spec;
        let mut reasons = Vec::new();
        // People give times to the minute.
        let asked = spec.next_fire(time - 1).filter(|fire| *fire < time + MINUTE && time.floor(MINUTE) == time);
        let fire = asked.or_else(|| spec.last_fire(revision.at, time));
        if spec.schedule.is_none() {
            let starts = if spec.after.is_some() { "after other jobs" } else { "on demand" };
            reasons.push(fact(format!("At {} it had no schedule, and ran only {starts}.", at(time))));
        } else if asked.is_none() && fire != Some(time) {
            let next =
                spec.next_fire(time).map(|next| format!("; the next was due at {}", at(next))).unwrap_or_default();
            reasons.push(fact(format!("No fire of revision {} was due at {}{next}.", revision.number, at(time))));
        }
        let run = match fire {
            Some(fire) => Some(RunId::fire(fire)),
            None => self.history.last_run_before(self.name(), &job.name, uid, time).await?,
        };
        let past = match run {
            Some(run) => self.history.run(self.name(), uid, run).await?,
            None => None,
        };
        let moment = fire.unwrap_or(time);
        match (past, self.history.disabled_since(self.name(), uid, moment).await?) {
            (Some(past), _) => reasons.extend(outcome(
                &name,
                if fire == Some(time) || asked.is_some() { "Its run" } else { "The run before" },
                &past,
            )),
            (None, Some(since)) => {
                let problem =
                    format!("At {} it was disabled, since {}. Such fires are not caught up.", at(moment), at(since));
                reasons.push(Reason { fact: problem, next_step: fire.map(backfill) });
            }
            (None, None)
                if spec.shard_count().is_none() && self.fleet().await?.eligible(&spec.placement).next().is_none() =>
            {
                reasons.push(advice(
                    "It runs on each eligible executor, and has had none.",
                    format!("daphnis why {name}"),
                ));
            }
            (None, None) if fire.is_some() => reasons.push(advice(
                format!(
                    "The fire of {} has no record: it is still waiting, or older than history is kept.",
                    at(moment)
                ),
                format!("daphnis why {name}"),
            )),
            (None, None) => {}
        }
        Ok(reasons)
    }
}

/// What one shard is doing, as the end of a sentence about it, and what to do about that.
fn shard_story(
    job: &Job,
    record: &Record,
    fleet: &Fleet,
    is_unplaced: bool,
    now: WallTime,
) -> Option<(String, Option<String>)> {
    let name = job.name.in_shell();
    let waiting = job.runs_waiting(record);
    let Some(work) = &record.work else {
        return (waiting > 0).then(|| (format!("with {} waiting for an executor", count(waiting, "run")), None));
    };
    let run = work.run;
    let (state, step) = match &work.attempt {
        Some(attempt) if let Some((obstacle, step)) = obstacle(attempt, fleet) => {
            (format!("held by run {run}: {obstacle}"), Some(step))
        }
        Some(attempt) if attempt.stopping => {
            (format!("stopping run {run} on {}", attempt.holder.name), Some(format!("daphnis logs {name} --run {run}")))
        }
        Some(attempt) => (
            format!("running run {run} on {}", attempt.holder.name),
            Some(format!("daphnis logs {name} --follow, or daphnis force-stop {name}")),
        ),
        None if work.stop.is_some() => {
            (format!("stopping run {run}, waiting for an executor to run post_force_stop"), None)
        }
        None if work.not_before > now => (
            format!("waiting to retry run {run} at {}", at(work.not_before)),
            Some(format!("daphnis logs {name} --run {run}")),
        ),
        None if is_unplaced => (format!("waiting with run {run} for an executor"), None),
        None => (
            format!("waiting with run {run} for a free slot"),
            Some("raise the executors' --slots, or add an executor".into()),
        ),
    };
    Some((if waiting > 0 { format!("{state}, with {} behind it", count(waiting, "more run")) } else { state }, step))
}

/// Why an attempt holds its shard although nobody can end it, and what to do about that.
pub(super) fn obstacle(attempt: &Attempt, fleet: &Fleet) -> Option<(String, String)> {
    let executor = &attempt.holder.name;
    let is_here = fleet.members.keys().any(|id| id.name == *executor);
    let declare = format!("daphnis declare-dead {}", executor.in_shell());
    if attempt.unkillable && attempt.ending.is_none() {
        let step = match is_here {
            true => "kill that process as root".into(),
            false => format!("kill that process as root, then: {declare}"),
        };
        return Some((format!("a process on {executor} cannot be killed"), step));
    } else if !attempt.may_outlive_holder() || fleet.members.contains_key(&attempt.holder) {
        return None;
    }
    let until = attempt.wait.map(|wait| format!(", at {}", at(wait.until))).unwrap_or_default();
    Some((
        format!("executor {executor} is out of reach, and may run it until its outage_tolerance ends{until}"),
        format!("if you are sure that the host is dead: {declare}"),
    ))
}

fn tell(stories: impl Iterator<Item = (String, Option<String>)>) -> Vec<Reason> {
    let mut shards: BTreeMap<_, u32> = BTreeMap::new();
    stories.for_each(|story| *shards.entry(story).or_default() += 1);
    let untold: u32 = shards.values().skip(STORIES).sum();
    let told = shards.into_iter().take(STORIES);
    let told = told
        .map(|((story, next_step), shards)| Reason { fact: format!("{} {story}.", count(shards, "shard")), next_step });
    told.chain((untold > 0).then(|| fact(format!("{} in other states.", count(untold, "more shard"))))).collect()
}

fn outcome(name: &str, subject: &str, past: &PastRun) -> Vec<Reason> {
    let (run, state) = (past.summary.run, past.summary.state);
    let started = past
        .summary
        .started_at
        .map(|started| format!(" It started at {}.", at(WallTime::from(started))))
        .unwrap_or_default();
    let mut reasons = vec![fact(format!("{subject}, {run}, is `{state}`.{started}"))];
    reasons.extend(tell(past.shards.iter().filter(|shard| shard.state != State::Succeeded).map(|shard| {
        let step = match shard.state {
            State::Failed | State::TimedOut => {
                Some(format!("daphnis logs {name} --run {run}, then daphnis rerun {name} {run}"))
            }
            state => state.is_final().then(|| format!("daphnis rerun {name} {run}")),
        };
        (format!("{}{}", shard.state, shard.cause.as_ref().map(|cause| format!(": {cause}")).unwrap_or_default()), step)
    })));
    reasons
}

fn next_start(job: &Job, now: WallTime) -> Vec<Reason> {
    let (name, spec) = (job.name.in_shell(), &job.spec);
    let mut reasons = Vec::new();
    if let Some(after) = &spec.after {
        let awaited: Vec<&Name> = after.jobs.iter().filter(|name| !job.control.upstream.contains_key(*name)).collect();
        let names =
            awaited.iter().map(|name| &***name).collect::<Vec<_>>().join(if after.any { " or " } else { " and " });
        let deadline =
            downstream::deadline(job).map(|deadline| format!(", until {}", at(deadline))).unwrap_or_default();
        let next_step = awaited.first().map(|upstream| format!("daphnis why {}", upstream.in_shell()));
        reasons.push(Reason { fact: format!("It waits for {names} to succeed on every shard{deadline}."), next_step });
    }
    reasons.extend(match spec.next_fire(now) {
        Some(fire) if spec.is_blacked_out(fire) => {
            Some(fact(format!("Its next fire, at {}, is in a blackout and will be skipped.", at(fire))))
        }
        Some(fire) => Some(fact(format!("Its next fire is due at {}.", at(fire + job.jitter(spec, fire))))),
        None if spec.schedule.is_some() => {
            Some(advice("Its schedule has no more fires.", "change `schedule`, and check it with daphnis next"))
        }
        None => spec
            .after
            .is_none()
            .then(|| advice("It has no schedule, so it runs only on demand.", format!("daphnis trigger {name}"))),
    });
    reasons
}

pub(super) fn describe_gap(Gap { executor, first_at, last_at, loss, .. }: &Gap) -> String {
    match last_at.zip(loss.as_ref()) {
        Some((last_at, loss)) => {
            format!("history has a gap on {executor} from {} to {} ({loss})", at(*first_at), at(last_at))
        }
        None => format!("{executor} has yet to hand in its outcomes since {}", at(*first_at)),
    }
}
