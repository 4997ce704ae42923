//! Tells how far a backfill has come, in its job and in the jobs below.

use std::collections::BTreeMap;

use daphnis_database::RunCounts;
use daphnis_engine::{
    Job,
    chain::{Days, cycles},
};
use daphnis_model::{
    api::{BackfillId, BackfillProgress, JobProgress},
    control::Trigger,
    layout::NodeKey,
    name::Name,
    run::{RunId, RunKind, Source},
    time::{NOTABLE_SKEW, SECOND, WallTime},
    txn::Found,
};

use crate::{NamespaceHandle, Result, boxed};

impl NamespaceHandle {
    #[boxed]
    pub async fn backfill_progress(&self, name: &Name, id: &BackfillId) -> Result<BackfillProgress> {
        let chain = self.service.chain(&self.job(name).await?).await?;
        // A fan-in job may have a time between two of this job's.
        let (table, (&first, &last)) = (chain.graph.timetable(name, Days::All), (id.times.start(), id.times.end()));
        let span = (
            table.previous(first).map_or(first, |before| before + SECOND),
            table.next(last).map_or(last, |after| after - SECOND),
        );
        let is_in_span = |at: WallTime| (span.0..=span.1).contains(&at);
        let is_own = |run: RunId| run.kind == RunKind::Backfill && id.orders.contains(&run.number);
        let (mut finished, mut jobs) = (true, Vec::new());
        // Work moves down the chain, and it is read in the same direction. So none can slip past between two reads.
        for below in [name].into_iter().chain(chain.graph.descendants(name)) {
            let Ok(job) = self.job(below).await else { continue };
            let is_part = |trigger: &Trigger| match below == name {
                true => is_own(trigger.run),
                false => trigger.follows_backfill() && is_in_span(trigger.run.at),
            };
            let remaining = self.remaining(&job, is_part).await?;
            finished = finished && remaining == 0 && !self.has_untold_outcomes(&job, is_in_span).await?;
            let waiting =
                cycles::waiting(&job).iter().filter(|(run, _)| below != name && is_in_span(run.at)).count() as u64;
            jobs.push(JobProgress { job: job.name, succeeded: 0, unsuccessful: 0, remaining, waiting });
        }
        finished &= self.service.journal.catch_up().await;
        for progress in &mut jobs {
            let runs = self
                .service
                .database
                .run_counts(self.name(), &progress.job, id.ordered_at - NOTABLE_SKEW, span)
                .await?;
            let is_part = |run: RunId| if progress.job == *name { is_own(run) } else { run.kind == RunKind::Upstream };
            // Of several runs for one time, the newest counts.
            let mut runs: Vec<RunCounts> = runs.into_iter().filter(|counts| is_part(counts.run)).collect();
            runs.sort_by_key(|counts| counts.run);
            let newest: BTreeMap<WallTime, RunCounts> =
                runs.into_iter().map(|counts| (counts.run.at, counts)).collect();
            for counts in newest.into_values().filter(|counts| counts.ended == counts.expected) {
                *(if counts.succeeded == counts.expected {
                    &mut progress.succeeded
                } else {
                    &mut progress.unsuccessful
                }) += counts.runs;
            }
        }
        Ok(BackfillProgress { finished, jobs })
    }

    /// Counts the unfinished runs of some triggers, on the shard that has the most.
    async fn remaining(&self, job: &Job, is_wanted: impl Fn(&Trigger) -> bool) -> Result<u64> {
        if !job.control.triggers.iter().any(&is_wanted) {
            return Ok(0);
        }
        let (snapshot, is_of) =
            (self.snapshot(job).await?, |source| job.control.trigger(source).is_some_and(&is_wanted));
        let counts =
            snapshot.backlogs(job).map(|backlog| backlog.count(backlog.runs().filter(|runs| is_of(runs.source))));
        Ok(counts.max().unwrap_or(0))
    }

    /// Returns whether the leader has yet to tell the job's dependants of a run that was ordered for one of these times.
    async fn has_untold_outcomes(&self, job: &Job, has_time: impl Fn(WallTime) -> bool) -> Result<bool> {
        if !job.control.has_dependants {
            return Ok(false);
        }
        let (store, uid) = (&self.service.store, job.control.uid);
        let is_untold = |key: &NodeKey| matches!(key, NodeKey::Receipt(receipt) if receipt.job == uid && receipt.source != Source::Schedule && has_time(receipt.run.at));
        Ok(store.children(NodeKey::Receipts).await?.iter().any(is_untold)
            || store.read(&[NodeKey::Unsent(uid)]).await?.pop() != Some(Found::Missing))
    }
}
