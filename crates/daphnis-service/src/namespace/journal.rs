//! Moves the journal into history. A batch is deleted only once history has it on disk.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use daphnis_database::{Database, is_refusal_of_data};
use daphnis_model::{
    journal::{Event, What},
    layout::NodeKey,
    name::{Name, Uid},
    progress::{Counter, HistoryMark, Sightings},
    time::WallTime,
    txn::Op,
};
use daphnis_store::Namespace;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, mpsc, oneshot},
    time::Instant,
};

use crate::{
    ErrorKind,
    error::{Error, Result},
    metrics::Meters,
    namespace::{catalog::Catalog, hints::Hints},
    shared::Shared,
};

/// The ingester waits this long for batches to gather. Many batches then share one write to the disk, and a burst of
/// fires has the processor to itself.
const GATHER: Duration = Duration::from_millis(300);
/// The ingester pauses this long after a failure. It also pauses when another server was quicker, so that the other
/// server does the work alone.
const STAND_BACK: Duration = Duration::from_secs(1);
/// A reader waits at most this long. After a long outage, it gets what history has so far.
const CATCH_UP_WAIT: Duration = Duration::from_secs(2);
const STUCK: Duration = Duration::from_secs(30);
/// One write to history takes about this much of the journal. That bounds the server's memory.
const BYTES_PER_WRITE: usize = 4 << 20;
const BATCHES_PER_WRITE: usize = 1000;

/// The ingester moves the journal in the background, and stops when it is dropped.
pub struct JournalIngester {
    readers: mpsc::Sender<oneshot::Sender<()>>,
    /// This is the time since which the ingester has been waiting for history to accept events.
    waiting_since: Arc<Mutex<Option<Instant>>>,
}

struct Task {
    /// This is the generation of the namespace, until history is known to hold nothing of an earlier one.
    unchecked_generation: Option<u32>,
    store: Namespace,
    database: Database,
    history: Uid,
    /// The database has been checked against this number of the store's mark.
    checked_number: u64,
    /// This server has seen these counts in the store. They are read from the database at first.
    seen: Option<Sightings>,
    catalog: Arc<Catalog>,
    meters: Meters,
    hints: Arc<Hints>,
    waiting_since: Arc<Mutex<Option<Instant>>>,
    unreadable: BTreeSet<NodeKey>,
}

impl JournalIngester {
    pub fn start(store: Namespace, generation: u32, shared: &Shared, catalog: Arc<Catalog>, hints: Arc<Hints>) -> Self {
        let (readers, waiting) = mpsc::channel(1024);
        let ingester = Self { readers, waiting_since: Arc::default() };
        let (database, meters, waiting_since) =
            (shared.database.clone(), shared.metrics.meters(&store.name), ingester.waiting_since.clone());
        tokio::spawn(
            Task {
                store,
                unchecked_generation: Some(generation),
                database,
                history: shared.history,
                checked_number: 0,
                seen: None,
                catalog,
                meters,
                hints,
                waiting_since,
                unreadable: BTreeSet::new(),
            }
            .run(waiting),
        );
        ingester
    }

    /// Returns whether history now has all that the journal held.
    pub async fn catch_up(&self) -> bool {
        let (done, moved) = oneshot::channel();
        let moving = async {
            _ = self.readers.send(done).await;
            moved.await
        };
        matches!(tokio::time::timeout(CATCH_UP_WAIT, moving).await, Ok(Ok(())))
    }

    pub fn is_stuck(&self) -> bool {
        self.waiting_since.lock().is_some_and(|since| since.elapsed() > STUCK)
    }
}

impl Task {
    async fn run(mut self, mut waiting: mpsc::Receiver<oneshot::Sender<()>>) {
        let changed = Arc::new(Notify::new());
        let notify = changed.clone();
        let _watch = self.store.watch(&NodeKey::Journal, move |_| notify.notify_one());
        let mut is_failing = false;
        let mut pause = GATHER;
        loop {
            let mut readers = Vec::new();
            tokio::select! {
                count = waiting.recv_many(&mut readers, 1024) => if count == 0 {
                    return;
                },
                () = changed.notified() => {
                    _ = tokio::time::timeout(pause, waiting.recv_many(&mut readers, 1024)).await;
                }
            }
            let result = self.move_all().await;
            if let Err(error) = &result {
                // The code that keeps the store session reports errors of the store itself.
                if !is_failing && error.kind != ErrorKind::Unavailable {
                    tracing::warn!("the journal of `{}` waits in the store: {}", self.store.name, error.message);
                }
                changed.notify_one();
            }
            is_failing = result.is_err();
            readers.into_iter().filter(|_| !is_failing).for_each(|reader| _ = reader.send(()));
            pause = if matches!(result, Ok(true)) { GATHER } else { STAND_BACK };
        }
    }

    /// Moves all batches into history. Returns false if another server was moving the same batches.
    async fn move_all(&mut self) -> Result<bool> {
        // An executor with the cluster's secret creates its namespace itself, so no server has checked this then.
        if let Some(generation) = self.unchecked_generation {
            self.database.purge_if_deleted(&self.store.name, generation).await?;
            self.unchecked_generation = None;
        }
        let (mut batches, mark) = tokio::try_join!(self.store.children(NodeKey::Journal), self.store.history_mark())?;
        self.check_for_old_copies(mark).await?;
        batches.retain(|batch| !self.unreadable.contains(batch));
        batches.sort_unstable();
        let mut was_alone = true;
        let mut rest = &batches[..];
        while !rest.is_empty() {
            let count = NodeKey::fitting(rest, BYTES_PER_WRITE).min(BATCHES_PER_WRITE);
            was_alone &= self.move_some(&rest[..count]).await?;
            rest = &rest[count..];
        }
        self.waiting_since.lock().take();
        Ok(was_alone)
    }

    async fn check_for_old_copies(&mut self, mark: Option<HistoryMark>) -> Result<()> {
        let name = &self.store.name;
        if let Some(mark) = mark.filter(|mark| mark.history == self.history) {
            if self.database.check_history_mark(name, &mark).await? {
                tracing::error!("the database has been put back from a backup, so the history of `{name}` has a gap");
                self.hints.wake.notify_one();
            }
            self.checked_number = mark.number;
        }
        if self.seen.is_none() {
            let seen = self.database.store_sightings(name).await?;
            if self.store.check_progress(&seen, Counter::OfServers).await?.progress.went_back.is_some() {
                tracing::error!(
                    "ZooKeeper has an old copy of `{name}`, so nothing starts until `daphnis restore` is run"
                );
                self.hints.wake.notify_one();
            }
            self.seen = Some(seen);
        }
        Ok(())
    }

    /// Makes the database and the store each remember how far the other has come. Returns the write for the store.
    async fn advance_marks(&mut self) -> Result<Option<Op>> {
        let seen = self.seen.get_or_insert_default();
        let now = self.store.check_progress(seen, Counter::OfServers).await?;
        let count = self.store.advance_progress(&now, Counter::OfServers).await?;
        seen.insert(now.created_at, count);
        let number =
            self.database.advance_marks(&self.store.name, self.checked_number, (now.created_at, count)).await?;
        let mark = HistoryMark { history: self.history, number, at: daphnis_clock::wall() };
        Ok((number > self.checked_number).then(|| Namespace::set_history_mark(&mark)))
    }

    /// Writes all events that the database accepts, and returns the positions of the others.
    async fn ingest(&self, events: &[Event]) -> Result<Vec<usize>> {
        // The error is ignored, because one unreadable job must not hold up the history of all jobs.
        let jobs = self.catalog.recent_jobs().await.unwrap_or_default();
        let wants = |job: &Name, event| jobs.get(job).is_some_and(|job| job.spec.alerts.covers(event));
        let (mut parts, mut refused) = (vec![(0, events.len())], Vec::new());
        while let Some((start, end)) = parts.pop() {
            match self.database.ingest(&self.store.name, &events[start..end], &wants).await {
                Ok(()) => {}
                Err(error) if !is_refusal_of_data(&error) => return Err(error.into()),
                Err(_) if end - start > 1 => parts.extend([(start.midpoint(end), end), (start, start.midpoint(end))]),
                Err(error) => {
                    tracing::error!("an event of `{}` is left in the store: {error:#}", self.store.name);
                    refused.push(start);
                }
            }
        }
        Ok(refused)
    }

    /// The batch stays in the store, and is tried again when the server next starts.
    async fn set_aside(&mut self, key: &NodeKey, refused: &[&Event]) -> Result<()> {
        let times = || refused.iter().map(|event| event.at);
        let (from, to) = (times().min().unwrap_or(WallTime(0)), times().max().unwrap_or(WallTime(0)));
        self.database.note_refused_events(&self.store.name, daphnis_model::keys::hash(&key.path()), from, to).await?;
        self.unreadable.insert(key.clone());
        Ok(())
    }

    async fn move_some(&mut self, keys: &[NodeKey]) -> Result<bool> {
        let (mut events, mut batches) = (Vec::new(), Vec::new());
        for (key, found) in keys.iter().zip(self.store.read(keys).await?) {
            match found.decode::<Vec<Event>>() {
                Ok(Some((batch, _))) => {
                    batches.push((key, events.len()..events.len() + batch.len()));
                    events.extend(batch);
                }
                // Another server has already moved this batch.
                Ok(None) => {}
                Err(error) => {
                    tracing::error!("{} is left in the store, as it cannot be read: {error}", self.store.path(key));
                    self.unreadable.insert(key.clone());
                }
            }
        }
        self.waiting_since.lock().get_or_insert_with(Instant::now);
        let refused = self.ingest(&events).await?;
        for (key, range) in &batches {
            let own: Vec<&Event> =
                refused.iter().filter(|index| range.contains(index)).map(|index| &events[*index]).collect();
            if !own.is_empty() {
                self.set_aside(key, &own).await?;
            }
        }
        batches.retain(|(key, _)| !self.unreadable.contains(key));
        let Some(mark) = self.advance_marks().await? else {
            return Err(Error::unavailable("the database has gone back"));
        };
        self.waiting_since.lock().take();
        // This write is queued ahead of the deletions, so the store never lacks a batch without having its mark.
        drop(self.store.commit(vec![mark].into()));
        // If a deletion is in doubt, the batch is listed again after the reconnect. Moving a batch twice is harmless.
        let deletes = batches.iter().map(|(key, _)| self.store.commit(vec![Op::Delete((*key).clone(), None)].into()));
        let deleted = join_all(deletes).await;
        // Each batch is counted by the one server that deleted it.
        let ours = batches.into_iter().zip(&deleted).filter(|(_, deleted)| deleted.is_ok());
        let mut hints = self.hints.lock();
        for event in ours.flat_map(|((_, range), _)| &events[range]) {
            if let What::Shard(transition) = &event.what {
                self.meters.add(transition);
                hints.add(event, transition);
            }
        }
        self.hints.wake.notify_one();
        Ok(deleted.iter().all(std::result::Result::is_ok))
    }
}
