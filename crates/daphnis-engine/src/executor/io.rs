//! What a node is told, and what it asks for.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use daphnis_model::{
    Blob,
    fleet::MemberId,
    job::JobSpec,
    layout::NodeKey,
    logs::AttemptId,
    name::{Name, Uid},
    run::{RunId, StopCause},
    time::{Millis, Monotonic, WallTime},
    txn::{Found, Rejection, Txn, Version},
};
use serde::de::DeserializeOwned;

use crate::{recovery::Note, shard::Ending};

const KEYS_PER_READ: usize = 1000;

#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub wall: WallTime,
    /// Never steps, and counts suspend.
    pub monotonic: Monotonic,
}

/// An executor's registration with the store, in one session.
#[derive(Clone, Debug)]
pub struct Registration {
    pub me: MemberId,
    pub session_timeout: Millis,
    /// A monotonic time from before the session was opened.
    pub connecting: Monotonic,
    /// The store's clock at registration, and the monotonic times around that write.
    pub store_time: (WallTime, Monotonic, Monotonic),
}

#[derive(Debug)]
pub enum Input {
    /// The session is still alive, on a connection that was opened after this monotonic time.
    Connected(Monotonic),
    /// The last session has ended, and this is the new one. No request of the last is answered any more.
    Rejoined(Registration),
    /// Why this executor can start nothing, or `None` once it can again.
    Health(Option<String>),
    /// The answer to [`Effect::Read`], in its order.
    Read(Vec<Found>),
    Committed(u64, Result<(), Rejection>),
    /// The answer to [`Effect::Renew`]: the store's clock at the write.
    Renewed(Result<WallTime, Rejection>),
    /// This node may have changed. A watched key is also reported whenever its watch has been set or set again.
    Changed(NodeKey),
    Checkpoint(AttemptId, Blob),
    /// The attempt's own limits have started the stop ladder.
    Stopping(AttemptId, StopCause),
    /// A process of the attempt has survived the kill.
    Unkillable(AttemptId),
    Ended(AttemptId, Ending),
    /// Finish what is running, then exit.
    Drain,
    /// End what is running, then exit.
    Quit,
}

#[derive(Debug)]
pub enum Effect {
    /// One at a time. It is tried until it succeeds, and sees every write whose reply came, or failed to, before it.
    Read(Vec<NodeKey>),
    Commit(u64, Txn),
    /// A write to send at once, outside any batch.
    Renew(Txn),
    Watch(NodeKey),
    Unwatch(NodeKey),
    Start(Box<Launch>),
    Halt(AttemptId, Halt),
    /// On the monotonic clock: when keepers kill their attempts, each later by its lease extension, and when the supervisor
    /// kills the executor.
    Deadlines {
        attempts: Monotonic,
        executor: Monotonic,
    },
    /// A job with a handler has shards here, in this state, or has none any more.
    Handlers(Name, Option<HandlerJob>),
    /// To keep on this host, for whoever cleans up if the executor dies.
    Keep(Note),
    /// The executor is no longer registered. It has to end its session and register in a new one.
    Rejoin,
    Notice(String),
    Exit(Exit),
}

/// Ways to end an attempt, from the gentlest up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Halt {
    /// Both hooks, and the grace.
    Ladder(StopCause),
    /// The kill at once, then `post_force_stop`.
    Hurry,
    /// The lease has lapsed: the polite signal, the kill after this long, and no hooks.
    Interrupt(Millis),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Drained,
    /// Drained, and to be started again.
    Restart,
    /// It was declared dead, and an attempt that still runs here has been taken from it.
    Expelled,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HandlerJob {
    pub uid: Uid,
    pub revision: u32,
    pub spec: Arc<JobSpec>,
    pub enabled: bool,
    pub lease_extension: Millis,
}

/// All that an attempt is given.
#[derive(Clone, Debug)]
pub struct Launch {
    pub id: AttemptId,
    pub job: Name,
    pub revision: u32,
    pub spec: Arc<JobSpec>,
    pub run: RunId,
    pub stage: u32,
    pub shard: u32,
    pub shard_count: u32,
    pub shard_param: String,
    pub param: String,
    pub attempt: u32,
    pub checkpoint: Option<Blob>,
    /// It is already stopped, so only `post_force_stop` runs.
    pub stopped: Option<StopCause>,
    /// How long it may run on after the executor's lease has lapsed.
    pub lease_extension: Millis,
    /// A handler is not to share its worker.
    pub own_worker: bool,
}

/// Who made a write, and so who hears how it went.
#[derive(Clone, Debug)]
pub(super) enum Writer {
    Shard(Name, u32),
    Member,
    Placement,
    Reconciliation(Name),
    Fold(Uid),
}

/// Collects effects, and keeps track of the reads, writes and watches that are outstanding.
#[derive(Default)]
pub(super) struct Io {
    effects: Vec<Effect>,
    wanted: BTreeSet<NodeKey>,
    reading: BTreeSet<NodeKey>,
    writers: BTreeMap<u64, Writer>,
    last_write: u64,
    watchers: BTreeMap<NodeKey, u32>,
    unset_watches: BTreeSet<NodeKey>,
}

impl Io {
    pub fn emit(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    pub fn read(&mut self, key: NodeKey) {
        self.wanted.insert(key);
    }

    /// Whether an answer for `key` is still to come. While an answer is handed out, whether a newer one is.
    pub fn is_reading(&self, key: &NodeKey) -> bool {
        self.wanted.contains(key) || self.reading.contains(key)
    }

    pub fn is_reading_jobs(&self) -> bool {
        // Keys sort as they are declared, with the namespace's level and the jobs first.
        [&self.wanted, &self.reading].iter().any(|keys| keys.first().is_some_and(|key| *key < NodeKey::Records))
    }

    pub fn is_quiet(&self) -> bool {
        self.wanted.is_empty() && self.reading.is_empty() && self.unset_watches.is_empty()
    }

    pub fn take_read(&mut self) -> BTreeSet<NodeKey> {
        std::mem::take(&mut self.reading)
    }

    pub fn commit(&mut self, writer: Writer, txn: Txn) {
        self.last_write += 1;
        self.writers.insert(self.last_write, writer);
        self.emit(Effect::Commit(self.last_write, txn));
    }

    pub fn take_writer(&mut self, id: u64) -> Option<Writer> {
        self.writers.remove(&id)
    }

    /// Asks a new session for the reads and watches of the last. Returns the writes that were never answered.
    pub fn restart(&mut self) -> Vec<Writer> {
        self.effects.retain(|effect| {
            !matches!(effect, Effect::Commit(..) | Effect::Watch(_) | Effect::Unwatch(_) | Effect::Rejoin)
        });
        self.wanted.append(&mut self.reading);
        self.unset_watches = self.watchers.keys().cloned().collect();
        self.effects.extend(self.watchers.keys().cloned().map(Effect::Watch));
        std::mem::take(&mut self.writers).into_values().collect()
    }

    pub fn watch(&mut self, key: NodeKey) {
        let watchers = self.watchers.entry(key.clone()).or_default();
        *watchers += 1;
        if *watchers == 1 {
            self.unset_watches.insert(key.clone());
            self.emit(Effect::Watch(key));
        }
    }

    pub fn watch_is_set(&mut self, key: &NodeKey) {
        self.unset_watches.remove(key);
    }

    pub fn unwatch(&mut self, key: NodeKey) {
        match self.watchers.get_mut(&key) {
            Some(watchers @ 2..) => *watchers -= 1,
            Some(_) => {
                self.watchers.remove(&key);
                self.unset_watches.remove(&key);
                self.emit(Effect::Unwatch(key));
            }
            None => {}
        }
    }

    /// A node that cannot be understood is reported, and harms nothing but what depends on it.
    pub fn decode<T: DeserializeOwned>(&mut self, key: &NodeKey, found: &Found) -> Result<Option<(T, Version)>, ()> {
        found.decode().map_err(|error| self.emit(Effect::Notice(format!("cannot read {}: {error}", key.path()))))
    }

    pub fn flush(&mut self) -> Vec<Effect> {
        if self.reading.is_empty() && !self.wanted.is_empty() {
            self.reading = std::iter::from_fn(|| self.wanted.pop_first()).take(KEYS_PER_READ).collect();
            self.emit(Effect::Read(self.reading.iter().cloned().collect()));
        }
        std::mem::take(&mut self.effects)
    }
}
