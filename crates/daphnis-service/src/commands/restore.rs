//! Restores jobs from history after the store has lost its data, or has been replaced by an old copy.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_database::{Paging, Remembered};
use daphnis_engine::{Job, Refusal, edit::Edit};
use daphnis_model::{
    access::{Action, AuditQuery, AuditResult, AuditRow},
    api::{Change, ChangeKind},
    calendar::Calendars,
    control::Period,
    journal::{Event, Subject, What},
    layout::NodeKey,
    level::Level,
    name::Name,
    progress::WentBack,
    seats::Pools,
    time::{MINUTE, Millis, SECOND, Span, WallTime},
};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::{
    error::{Error, Result},
    namespace::{levels::Needs, service::NamespaceService},
};

const LONGEST_WAIT: Millis = 2 * MINUTE;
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
        let (mut went_back, mut present) = (self.store.went_back().await?, self.catalog.all_jobs().await?);
        if went_back.is_some() {
            self.check_for_lost_pause().await?;
        }
        if let Some(went_back) = went_back.as_mut().filter(|went_back| went_back.cleared_at.is_none()) {
            self.remember(std::mem::take(&mut present).values()).await?;
            if !dry_run {
                self.store.clear_jobs().await?;
                let now = *went_back.cleared_at.insert(self.now().await?);
                self.store.move_forward(now, Some(*went_back)).await?;
            }
        }
        let mut lost = self.database.remembered(self.name()).await?;
        lost.retain(|job| !present.contains_key(&job.name));
        let changes = lost.iter().map(|job| Change::new(&job.name, ChangeKind::Created, job.revision)).collect();
        let needs = Needs::of(lost.iter().map(|job| (&job.name, &job.spec)), []);
        let level = self.check_needs(&needs, &self.fleet().await?).await?;
        if !dry_run && !lost.is_empty() {
            self.outwait_attempts(&lost, went_back).await?;
            self.put_back(&lost, &present, level, went_back).await?;
        }
        if !dry_run && went_back.is_some() {
            self.store.move_forward(self.now().await?, None).await?;
            self.hints.wake.notify_one();
        }
        Ok(changes)
    }

    /// Fails if the audit trail ends with a pause that the store lacks, because the restored jobs would start at once.
    async fn check_for_lost_pause(&self) -> Result<()> {
        let since = self.database.deleted_at(self.name()).await?;
        let newest = async |action: Action| {
            let (namespace, action) = (Some(self.name().clone()), Some(action.to_string()));
            let query = AuditQuery { namespace, action, ..AuditQuery::default() };
            let rows = self.database.audit(&query, since, &Paging::first(100)).await?.rows;
            Result::Ok(rows.into_iter().find(|row| row.entry.result == AuditResult::Done))
        };
        let (resumed, pauses) = (newest(Action::Resume).await?, self.fleet().await?.orders.pauses);
        let is_lost = |row: &AuditRow| {
            resumed.as_ref().is_none_or(|resumed| resumed.at < row.at)
                && !pauses.iter().any(|pause| pause.by == row.entry.actor && row.entry.detail.contains(&pause.reason))
        };
        match newest(Action::Pause).await?.filter(is_lost) {
            None => Ok(()),
            Some(AuditRow { entry, .. }) => Err(Error::conflict(format!(
                "the copy lacks a pause by `{}` ({}); first run `daphnis pause` again, or `daphnis resume --all`",
                entry.actor, entry.detail
            ))),
        }
    }

    /// Tells history of the edits, switches and deletions that a backup of the database lacks.
    pub(crate) async fn relearn_jobs(&self, gap_end: WallTime) -> Result<()> {
        let (known, jobs) = (self.database.remembered(self.name()).await?, self.catalog.all_jobs().await?);
        self.remember(jobs.values()).await?;
        let changes = known.into_iter().filter_map(|known| {
            let (at, what) = match jobs.get(&known.name).filter(|job| job.control.uid == known.uid) {
                None => (gap_end, What::Deleted {}),
                Some(job) => {
                    let Period { from, enabled, .. } = job.control.current;
                    (Some(enabled) != known.spec.enabled).then_some((from, What::Switched { enabled }))?
                }
            };
            Some(Event { subject: Subject::Job(known.name), uid: known.uid, at, what })
        });
        Ok(self.database.ingest(self.name(), &Vec::from_iter(changes), &|_, _| false).await?)
    }

    /// Tells history of each job whose present revision it lacks.
    async fn remember(&self, jobs: impl Iterator<Item = &Job>) -> Result<()> {
        let mut events = Vec::new();
        for Job { name, control, spec, .. } in jobs.filter(|job| !job.control.deleted) {
            let (uid, Period { from, revision, enabled, .. }) = (control.uid, &control.current);
            if self.database.revisions(self.name(), uid).await?.iter().all(|known| known.number < *revision) {
                let facts =
                    [What::Defined { revision: *revision, spec: spec.clone() }, What::Switched { enabled: *enabled }];
                events.extend(facts.map(|what| Event { subject: Subject::Job(name.clone()), uid, at: *from, what }));
            }
        }
        Ok(self.database.ingest(self.name(), &events, &|_, _| false).await?)
    }

    /// Fails while attempts from before the loss may still be running. After an old copy, it waits out a short time.
    async fn outwait_attempts(&self, lost: &[Remembered], went_back: Option<WentBack>) -> Result<()> {
        let opened_at = self.now().await? - self.opened.elapsed().as_millis() as Millis;
        let since = went_back.and_then(|went_back| went_back.cleared_at).unwrap_or(opened_at);
        let session = self.database.longest_session(self.name(), since).await?;
        if went_back.is_some() {
            tokio::time::sleep(Span((since + session - self.now().await?).clamp(0, LONGEST_WAIT)).duration()).await;
        }
        // An executor that has reconnected has already ended the attempts of the jobs that it no longer finds. So only
        // the attempts of absent executors may still be running.
        let (fleet, mut cut_off) =
            (self.fleet().await?, self.database.unfinished_attempts(self.name(), None, MOST_ATTEMPTS_CHECKED).await?);
        cut_off.retain(|attempt| fleet.members.keys().all(|id| id.name != attempt.executor));
        let cut_off: BTreeSet<Name> = cut_off.into_iter().map(|attempt| attempt.job).collect();
        let tolerances = lost.iter().filter(|job| cut_off.contains(&job.name)).map(|job| job.spec.outage_tolerance().0);
        match since + tolerances.fold(session, Millis::max) - self.now().await? {
            ..=0 => Ok(()),
            left => Err(Error::unavailable(format!(
                "executors that were cut off by the loss may run attempts for another {}; try again then",
                Span((left / SECOND + 1) * SECOND)
            ))),
        }
    }

    async fn put_back(
        &self,
        lost: &[Remembered],
        present: &BTreeMap<Name, Job>,
        level: Level,
        went_back: Option<WentBack>,
    ) -> Result<()> {
        let (fleet, now) = (&self.fleet().await?, self.now().await?);
        self.raise_level(level).await?;
        // Each job holds a copy of its calendar.
        let copies = lost.iter().filter_map(|job| job.spec.calendar.as_ref().zip(job.spec.calendar_days.as_deref()));
        if copies.clone().next().is_some() {
            let add = |calendars: &mut Calendars| {
                copies.clone().for_each(|(name, days)| {
                    if went_back.is_some() || !calendars.contains_key(name) {
                        calendars.insert(name.clone(), days.clone());
                    }
                });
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
        for job in lost {
            let last = self.database.last_run_before(self.name(), &job.name, job.uid, now).await?;
            last_heard = last.map_or(WallTime(0), |run| run.at).max(last_heard);
        }
        // History cannot tell a fire that ran again from an old copy from its first run.
        let repeats_from = went_back.filter(|went_back| went_back.may_have_run).map_or(now, |went_back| went_back.to);
        self.database.note_lost_store(self.name(), last_heard.min(repeats_from), now).await?;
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
        stream::iter(writes.collect::<Vec<_>>()).buffered(JOBS_AT_ONCE).try_collect::<()>().await
    }
}
