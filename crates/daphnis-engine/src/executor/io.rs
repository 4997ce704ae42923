//! Defines the inputs that an executor receives and the effects that it asks for.

use rustc_hash::FxHashMap;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use daphnis_model::{
    Blob,
    chain::Inputs,
    fleet::MemberId,
    job::JobSpec,
    layout::NodeKey,
    logs::AttemptId,
    name::{Name, Uid},
    run::{RunId, StopCause},
    seats::TicketId,
    time::{Millis, Monotonic, Span, WallTime, Zone},
    txn::{Found, Rejection, Txn, Version},
};
use serde::de::DeserializeOwned;

use crate::{recovery::Note, shard::Ending};

const KEYS_PER_READ: usize = 1000;

/// A job and one of its record indexes.
pub(super) type ShardId = (Name, u32);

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
    /// The last session has ended, and this is the new one. Requests of the last session get no more answers.
    Rejoined(Registration),
    /// This says why the executor can start nothing. It is `None` once the executor can start attempts again.
    Health(Option<String>),
    /// A worker has tried to load the job's handler, outside any attempt. `problem` says why it could not.
    Loaded {
        job: Name,
        revision: u32,
        problem: Option<String>,
    },
    /// This answers [`Effect::Read`], with the results in the same sequence as the keys.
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
    /// The executor has to let its running attempts finish, and then exit.
    Drain,
    /// The executor has to end its running attempts, and then exit.
    Quit,
}

#[derive(Debug)]
pub enum Effect {
    /// Only one read is in flight at a time, and it is retried until it succeeds. It sees every write whose reply
    /// arrived, or was lost, before the read.
    Read(Vec<NodeKey>),
    Commit(u64, Txn),
    /// This write has to be sent at once, outside any batch.
    Renew(Txn),
    Watch(NodeKey),
    Unwatch(NodeKey),
    Start(Box<Launch>),
    Halt(AttemptId, Halt),
    /// Keepers kill their attempts at `attempts`, plus each attempt's lease extension. The supervisor kills the
    /// executor at `executor`. Both times are on the monotonic clock.
    Deadlines {
        attempts: Monotonic,
        executor: Monotonic,
    },
    /// A job with a handler has shards here and is in this state. `None` means that it no longer has shards here.
    Handlers(Name, Option<HandlerJob>),
    /// This note has to be kept on the host, for the process that cleans up if the executor dies.
    Keep(Note),
    /// The executor is no longer registered. It has to end its session and register in a new one.
    Rejoin,
    /// The executor has to bring this fault about in itself, for a drill.
    Harm(daphnis_model::drill::Fault),
    Notice(Notice),
    Exit(Exit),
}

/// Something that belongs in the executor's log.
#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    LeaseLapsed,
    LeaseRenewed,
    ClockAgrees,
    ClockBehind(Span),
    ClockAhead(Span),
    /// The host's clock is so far ahead that the executor schedules by the store's.
    ClockIgnored(Span),
    WritesRefused {
        reason: String,
    },
    Unreadable {
        key: NodeKey,
        error: String,
    },
}

/// These are the ways to end an attempt, with the gentlest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Halt {
    /// The attempt gets both hooks and its grace period.
    Ladder(StopCause),
    /// The attempt is killed at once, and then `post_force_stop` runs.
    Hurry,
    /// The lease has lapsed. The attempt gets the polite signal and is killed after this long. No hooks run.
    Interrupt(Millis),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Drained,
    /// The executor has drained and has to be started again.
    Restart,
    /// The executor was declared dead, and an attempt that still runs here has been taken from it.
    Expelled,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HandlerJob {
    pub uid: Uid,
    pub revision: u32,
    pub spec: Arc<JobSpec>,
    pub enabled: bool,
    pub reloads: u32,
    pub lease_extension: Millis,
}

/// A launch holds everything that an attempt is given.
#[derive(Clone, Debug)]
pub struct Launch {
    pub id: AttemptId,
    pub job: Name,
    pub revision: u32,
    pub spec: Arc<JobSpec>,
    pub run: RunId,
    /// This is the zone of the job, which may come from an upstream job.
    pub zone: Zone,
    /// A job with `after` gets these from its chain. Any other job has none.
    pub inputs: Option<Inputs>,
    pub stage: u32,
    pub shard: u32,
    pub shard_count: u32,
    pub shard_param: String,
    /// Only a listing has this. It has to leave out the keys with these hashes.
    pub unfinished_keys: Option<Arc<BTreeSet<Uid>>>,
    pub param: String,
    pub attempt: u32,
    pub checkpoint: Option<Blob>,
    /// The attempt is already stopped, so only `post_force_stop` runs.
    pub stopped: Option<StopCause>,
    /// The attempt may keep running for this long after the executor's lease has lapsed.
    pub lease_extension: Millis,
    /// The handler must not share its worker.
    pub own_worker: bool,
}

/// Names the part of the executor that made a write, so that the result goes back to that part.
#[derive(Clone, Debug)]
pub(super) enum Writer {
    Shard(Name, u32),
    Member,
    Placement,
    Reconciliation(Name),
    Fold(Uid),
    Sweep,
    Grant(TicketId),
}

/// Collects effects, and keeps track of the reads, writes and watches that are outstanding.
#[derive(Default)]
pub(super) struct Io {
    effects: Vec<Effect>,
    wanted: BTreeSet<NodeKey>,
    reading: BTreeSet<NodeKey>,
    writers: FxHashMap<u64, Writer>,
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

    /// Returns whether an answer for `key` is still to come. While one answer is being handled, this says whether a
    /// newer one will follow.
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

    pub fn unanswered_writes(&self) -> usize {
        self.writers.len()
    }

    pub fn take_writer(&mut self, id: u64) -> Option<Writer> {
        self.writers.remove(&id)
    }

    /// Repeats the reads and watches of the last session in a new one. Returns the writes that were never answered.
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
        found.decode().map_err(|error| {
            self.emit(Effect::Notice(Notice::Unreadable { key: key.clone(), error: error.to_string() }))
        })
    }

    pub fn flush(&mut self) -> Vec<Effect> {
        if self.reading.is_empty() && !self.wanted.is_empty() {
            self.reading = std::iter::from_fn(|| self.wanted.pop_first()).take(KEYS_PER_READ).collect();
            self.emit(Effect::Read(self.reading.iter().cloned().collect()));
        }
        std::mem::take(&mut self.effects)
    }
}
