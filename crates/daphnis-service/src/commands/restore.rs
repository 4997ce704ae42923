//! Restores jobs from history after the store has lost its data.

use std::collections::BTreeSet;

use daphnis_engine::{Refusal, edit::Edit};
use daphnis_model::{
    api::{Change, ChangeKind},
    calendar::Calendars,
    layout::NodeKey,
    name::Name,
    seats::Pools,
    time::{Millis, SECOND, Span, WallTime},
};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::{
    error::{Error, Result},
    namespace::{levels::Needs, service::NamespaceService},
};

const JOBS_AT_ONCE: usize = 8;
const MOST_ATTEMPTS_CHECKED: u32 = 1_000_000;
/// A restored job skips this many order numbers, to leave room for orders that were lost with the journal.
const UNSEEN_ORDERS: u64 = 1000;

impl NamespaceService {
    /// Each restored job starts from the present, so that nothing fires twice. It keeps its identity, so that
    /// `backfill` knows what has already run.
    pub(super) async fn restore(&self, dry_run: bool) -> Result<Vec<Change>> {
        let _lock = self.lock_definitions().await?;
        self.require_history().await?;
        let present = self.catalog.all_jobs().await?;
        let mut lost = self.database.remembered(self.name()).await?;
        lost.retain(|job| !present.contains_key(&job.name));
        let changes = lost.iter().map(|job| Change::new(&job.name, ChangeKind::Created, job.revision)).collect();
        let fleet = &self.fleet().await?;
        let level = self.check_needs(&Needs::of(lost.iter().map(|job| (&job.name, &job.spec)), []), fleet).await?;
        if dry_run || lost.is_empty() {
            return Ok(changes);
        }
        let (now, open_for) = (self.now().await?, self.opened.elapsed().as_millis() as Millis);
        let session = self.database.longest_session(self.name(), now - open_for).await?;
        // An executor that has reconnected has already ended the attempts of the jobs that it no longer finds. So only
        // the attempts of absent executors may still be running.
        let mut cut_off = self.database.unfinished_attempts(self.name(), None, MOST_ATTEMPTS_CHECKED).await?;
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
        // Each job holds a copy of its calendar.
        let copies = lost.iter().filter_map(|job| job.spec.calendar.as_ref().zip(job.spec.calendar_days.as_deref()));
        if copies.clone().next().is_some() {
            let add = |calendars: &mut Calendars| {
                copies
                    .clone()
                    .for_each(|(name, days)| _ = calendars.entry(name.clone()).or_insert_with(|| days.clone()));
            };
            self.update(NodeKey::Calendars, add).await?;
        }
        // History does not have the sizes of pools. One seat is the size that no database is too small for.
        let used: Vec<&Name> = lost.iter().flat_map(|job| job.spec.pools()).collect();
        if !used.is_empty() {
            let add = |pools: &mut Pools| used.iter().for_each(|&name| _ = pools.entry(name.clone()).or_insert(1));
            self.update(NodeKey::Pools, add).await?;
        }
        let mut last_heard = WallTime(0);
        for job in &lost {
            let last = self.database.last_run_before(self.name(), &job.name, job.uid, now).await?;
            last_heard = last.map_or(WallTime(0), |run| run.at).max(last_heard);
        }
        self.database.note_lost_store(self.name(), last_heard, now).await?;
        let specs = || lost.iter().map(|job| &job.spec).chain(present.values().map(|job| &*job.spec));
        let upstream: Vec<&Name> =
            specs().filter_map(|spec| spec.after.as_ref()).flat_map(|after| &after.jobs).collect();
        let (upstream, floor) = (&BTreeSet::from_iter(upstream), self.store.floor().await?);
        let writes = lost.iter().map(async |job| {
            let (last_order, last_run) = self.database.mark_lost(self.name(), job, now).await?;
            self.write(&job.name, None, floor, |found, (fence, version), written_at| {
                if found.is_some() {
                    return Err(Refusal::ChangedMeanwhile { job: job.name.clone() });
                }
                // No shard makes a transition every millisecond, so the time in milliseconds is higher than every
                // earlier fence. A listing skips many numbers, but far fewer than 1000 each millisecond.
                let highest = now.0.unsigned_abs() * if job.spec.listing().is_some() { 1000 } else { 1 };
                let (floor, hosts) = ((fence.max(highest), version), fleet.hosts(&job.spec.placement));
                let mut edit =
                    Edit::create(job.name.clone(), job.uid, &job.spec, &hosts, floor, written_at.max(last_run));
                edit.carry_on(job.revision, last_order + UNSEEN_ORDERS);
                edit.start_service(Vec::new());
                edit.set_has_dependants(upstream.contains(&job.name));
                Ok((edit, ()))
            })
            .await
        });
        stream::iter(writes.collect::<Vec<_>>()).buffered(JOBS_AT_ONCE).try_collect::<()>().await?;
        Ok(changes)
    }
}
