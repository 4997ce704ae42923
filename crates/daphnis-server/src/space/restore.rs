//! Puts back, from history, the jobs of a store that has lost its data.

use std::collections::BTreeSet;

use daphnis_engine::edit::Edit;
use daphnis_model::{
    api::{Change, ChangeKind},
    name::Name,
    time::{Millis, SECOND, Span, WallTime},
};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{NamespaceService, levels::Needs};
use crate::error::{Error, Result};

const JOBS_AT_ONCE: usize = 8;
const MOST_ATTEMPTS_CHECKED: u32 = 1_000_000;
/// Room for orders that were lost with the journal.
const UNSEEN_ORDERS: u64 = 1000;

impl NamespaceService {
    /// Each job starts from now, so nothing fires twice, and keeps its identity, so `backfill` knows what has run.
    pub async fn restore(&self, dry_run: bool) -> Result<Vec<Change>> {
        let _graph = self.graph.lock().await;
        self.require_history().await?;
        let present = self.catalog.all_jobs().await?;
        let mut lost = self.history.remembered(self.name()).await?;
        lost.retain(|job| !present.contains_key(&job.name));
        let created = |name: &Name, revision| Change {
            name: name.clone(),
            change: ChangeKind::Created,
            revision,
            fields: Vec::new(),
            channel: false,
        };
        let changes = lost.iter().map(|job| created(&job.name, job.revision)).collect();
        let fleet = &self.fleet().await?;
        let level = self.check_needs(&Needs::of(lost.iter().map(|job| (&job.name, &job.spec)), []), fleet).await?;
        if dry_run || lost.is_empty() {
            return Ok(changes);
        }
        let (now, open_for) = (self.now(), self.opened.elapsed().as_millis() as Millis);
        let session = self.history.longest_session(self.name(), now - open_for).await?;
        // An executor that has come back has ended the attempts of the jobs that it no longer finds.
        let mut cut_off = self.history.unfinished_attempts(self.name(), None, MOST_ATTEMPTS_CHECKED).await?;
        cut_off.retain(|attempt| fleet.members.keys().all(|id| id.name != attempt.executor));
        let cut_off: BTreeSet<Name> = cut_off.into_iter().map(|attempt| attempt.job).collect();
        let tolerances = lost.iter().filter(|job| cut_off.contains(&job.name)).map(|job| job.spec.outage_tolerance().0);
        let left = tolerances.fold(session, Millis::max) - open_for;
        if left > 0 {
            return Err(Error::unavailable(format!(
                "executors that were cut off by the loss may run attempts for another {}; try again then",
                Span((left / SECOND + 1) * SECOND)
            )));
        }
        self.raise_level(level).await?;
        let mut last_heard = WallTime(0);
        for job in &lost {
            let last = self.history.last_run_before(self.name(), &job.name, job.uid, now).await?;
            last_heard = last.map_or(WallTime(0), |run| run.at).max(last_heard);
        }
        self.history.note_lost_store(self.name(), last_heard, now).await?;
        let specs = || lost.iter().map(|job| &job.spec).chain(present.values().map(|job| &*job.spec));
        let upstream: Vec<&Name> =
            specs().filter_map(|spec| spec.after.as_ref()).flat_map(|after| &after.jobs).collect();
        let (upstream, floor) = (&BTreeSet::from_iter(upstream), self.floor().await?);
        let writes = lost.iter().map(async |job| {
            let (last_order, last_run) = self.history.write_off(self.name(), job, now).await?;
            self.write(&job.name, None, floor, |found, (fence, version)| {
                if found.is_some() {
                    return Err(Error::conflict(format!("job `{}` has just been created; try again", job.name)));
                }
                // No shard makes a transition each millisecond, so the time is above every fence given out before.
                let (floor, hosts) = ((fence.max(now.0.unsigned_abs()), version), fleet.hosts(&job.spec.placement));
                let mut edit =
                    Edit::create(job.name.clone(), job.uid, &job.spec, &hosts, floor, self.now().max(last_run));
                edit.carry_on(job.revision, last_order + UNSEEN_ORDERS);
                edit.job.control.has_dependants = upstream.contains(&job.name);
                Ok((edit, ()))
            })
            .await
        });
        stream::iter(writes.collect::<Vec<_>>()).buffered(JOBS_AT_ONCE).try_collect::<()>().await?;
        Ok(changes)
    }
}
