//! Notices that the store has been replaced by an old copy of itself.
//!
//! The counters are the data of two folders that nobody watches. Nodes of their own would keep a server of version 0.1.0
//! from deleting the namespace.

use daphnis_model::{
    decode, encode,
    layout::NodeKey,
    progress::{Counter, HistoryMark, Progress, Sightings, WentBack},
    time::{Millis, SECOND, WallTime},
    txn::{Found, Op, Rejection, Version},
};

use crate::{Error, Namespace, Read};

const PROGRESS: NodeKey = NodeKey::Names;
const HISTORY_MARK: NodeKey = NodeKey::Definitions;
/// While a server runs, it moves what executors have written within this time.
const SERVER_LAG: Millis = 3 * SECOND;

/// The counter of a namespace, as it was read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sighting {
    pub progress: Progress,
    pub created_at: WallTime,
    pub(crate) changed_at: WallTime,
    pub(crate) version: Version,
}

impl Sighting {
    pub(crate) fn is_behind(&self, seen: &Sightings, counter: Counter) -> bool {
        seen.get(&self.created_at).is_some_and(|highest| self.progress.of(counter) < *highest)
    }

    fn as_old_copy(&self, counter: Counter) -> WentBack {
        let moved_at = self.progress.moved_at.max(self.created_at);
        let may_have_run = counter == Counter::OfServers && self.changed_at - moved_at > SERVER_LAG;
        WentBack { to: if may_have_run { moved_at } else { self.changed_at }, cleared_at: None, may_have_run }
    }
}

impl Namespace {
    /// Reads the counter. If it is behind `seen`, records for all processes that the store has gone back.
    pub async fn check_progress(&self, seen: &Sightings, counter: Counter) -> Result<Sighting, Error> {
        let (path, mut is_certain) = (self.path(&PROGRESS), false);
        loop {
            let now = self.store.read_progress(&path, is_certain).await?;
            if !now.is_behind(seen, counter) || now.progress.keeps_executors_out() {
                return Ok(now);
            }
            // The first answer may have come from a server that only lags behind its ensemble.
            if std::mem::replace(&mut is_certain, true) {
                let went_back = Some(now.as_old_copy(counter));
                self.replace_progress(&now, Progress { went_back, ..now.progress }).await?;
            }
        }
    }

    /// Raises the counter, unless another process has changed it since `now`. Returns a count that it has reached.
    pub async fn advance_progress(&self, now: &Sighting, counter: Counter) -> Result<u64, Error> {
        let mut next = Progress { count: now.progress.count.saturating_add(1), ..now.progress };
        if counter == Counter::OfServers {
            (next.of_servers, next.moved_at) = (next.count, daphnis_clock::wall());
        }
        let is_raised = now.progress.went_back.is_none() && self.replace_progress(now, next).await?;
        Ok(if is_raised { next } else { now.progress }.of(counter))
    }

    pub async fn went_back(&self) -> Result<Option<WentBack>, Error> {
        Ok(self.check_progress(&Sightings::new(), Counter::OfAll).await?.progress.went_back)
    }

    /// Sets the counter past all that any process can have seen. It rises far less than 1000 times a millisecond.
    pub async fn move_forward(&self, time: WallTime, went_back: Option<WentBack>) -> Result<(), Error> {
        loop {
            let now = self.check_progress(&Sightings::new(), Counter::OfAll).await?;
            let count = now.progress.count.saturating_add(1).max(time.0.unsigned_abs() * 1000);
            if self.replace_progress(&now, Progress { count, of_servers: count, moved_at: time, went_back }).await? {
                return Ok(());
            }
        }
    }

    async fn replace_progress(&self, now: &Sighting, new: Progress) -> Result<bool, Error> {
        match self.write_now(vec![Op::Set(PROGRESS, encode(&new), Some(now.version))]).await {
            Ok(_) => Ok(true),
            Err(Rejection::Conflict(_)) => Ok(false),
            Err(other) => Err(Error::Unavailable(other.to_string())),
        }
    }

    /// Removes every job with all its state, and every executor's registration. History is not told.
    pub async fn clear_jobs(&self) -> Result<(), Error> {
        use NodeKey::{Controls, Definitions, KeyFolders, Placements, Receipts, Records, Seats, Tallies};
        for member in self.members().await? {
            self.evict(&member).await?;
        }
        for folder in [Controls, Definitions, Records, Placements, Receipts, Tallies, Seats, KeyFolders] {
            let children = self.children(folder).await?;
            let folders: Vec<NodeKey> = children.iter().filter(|key| key.is_folder()).cloned().collect();
            let below: Vec<NodeKey> = self.read(&folders).await?.into_iter().flat_map(Found::into_children).collect();
            for keys in below.chunks(500).chain(children.chunks(500)) {
                let deletes = keys.iter().map(|key| Op::Delete(key.clone(), None)).collect();
                self.write_now(deletes).await.map_err(|rejection| Error::Unavailable(rejection.to_string()))?;
            }
        }
        Ok(())
    }

    pub async fn history_mark(&self) -> Result<Option<HistoryMark>, Error> {
        Ok(match self.store.read(&[Read::Data(self.path(&HISTORY_MARK))]).await?.pop() {
            Some(Found::Data(data, _)) => decode(&data).ok(),
            _ => None,
        })
    }

    pub fn set_history_mark(mark: &HistoryMark) -> Op {
        Op::Set(HISTORY_MARK, encode(mark), None)
    }
}
