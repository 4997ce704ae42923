//! Reads a live drill, and finds what its present step waits for.

use daphnis_engine::drill::HEALING_TIME;
use daphnis_model::{
    api::{Drill, DrillState, Step},
    count,
    drill::LiveScenario,
    name::Uid,
    run::State,
    time::{Millis, SECOND, WallTime},
};

use crate::{Error, Result, namespace::service::NamespaceService};

/// An executor that is back gets this long to take shards and run them, before the step is judged.
const SETTLING_TIME: Millis = 3 * SECOND;
const MOST_ATTEMPTS: u32 = 100_000;

/// A drill whose command has died is never advanced, and so ends at its time.
pub fn as_of_now(drill: Drill) -> Drill {
    let is_abandoned = drill.state == DrillState::Running && daphnis_clock::wall() > drill.ends_at.into();
    Drill { state: if is_abandoned { DrillState::Incomplete } else { drill.state }, ..drill }
}

pub fn is_overdue(step: &Step) -> bool {
    step.began_at.is_some_and(|began| daphnis_clock::wall() - WallTime::from(began) > step.length_ms + HEALING_TIME)
}

impl NamespaceService {
    /// Returns the drill with the number of its changes.
    pub async fn drill(&self, id: Uid) -> Result<(Drill, u64)> {
        let found = self.database.drill(self.name(), id).await?;
        found
            .map(|(drill, revision)| (as_of_now(drill), revision))
            .ok_or_else(|| Error::not_found("there is no such drill"))
    }

    /// Returns what has not come right yet since the step's fault.
    pub async fn unhealed(&self, step: &Step) -> Result<Option<String>> {
        let Some((harmed, began)) = step.member.as_ref().zip(step.began_at.map(WallTime::from)) else {
            return Ok(None);
        };
        let (fleet, name, now) = (self.fleet().await?, &harmed.name, daphnis_clock::wall());
        let Some((id, _)) =
            fleet.members.iter().find(|(id, member)| id.name == *name && *id != harmed && !member.leaving)
        else {
            let what = if fleet.members.contains_key(harmed) { "to go" } else { "to come back" };
            return Ok(Some(format!("`{name}` {what}")));
        };
        let has_caught_up = self.journal.catch_up().await;
        let joined_at = self.database.joined_at(self.name(), id.incarnation).await?;
        if !has_caught_up || joined_at.is_none_or(|at| now - at < SETTLING_TIME) {
            return Ok(Some("the fleet to settle".into()));
        }
        let (jobs, mut old) = (
            self.recent_jobs().await?,
            self.database.unfinished_attempts(self.name(), Some(name), MOST_ATTEMPTS).await?,
        );
        // An attempt with an outage tolerance rightly outlives a partition.
        let may_go_on = |job: &str| {
            step.scenario == LiveScenario::Partition
                && jobs.get(job).is_some_and(|job| job.spec.outage_tolerance().0 > 0)
        };
        old.retain(|attempt| attempt.started_at < began - SECOND && !may_go_on(&attempt.job));
        let lost = self.database.failovers(self.name(), began, now).await?;
        // The shard of a job that does not fail over can only be waiting for a retry, which may take any time.
        let waiting = lost.iter().filter(|lost| {
            let fails_over = jobs.get(&lost.job).is_some_and(|job| job.spec.fails_over());
            lost.from == *name && lost.to.is_none() && lost.state == Some(State::Queued) && fails_over
        });
        let shards = (old.len() + waiting.count()) as u64;
        Ok((shards > 0).then(|| format!("{} of `{name}` to fail over", count(shards, "shard"))))
    }
}
