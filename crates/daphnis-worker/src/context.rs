//! What a handler is given, and what it can do with it.

use std::{
    fmt,
    ops::Deref,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread::JoinHandle,
    time::Duration,
};

use jiff::{Timestamp, civil::Date};
use serde::Deserialize;
use tokio::sync::watch;

use crate::{
    ContextError, UpstreamShard,
    chain::Chain,
    wire::{self, Given, Outgoing, piece},
};

const CHECKPOINT_BYTES: usize = 4 << 10;
const OUTPUT_BYTES: usize = 4 << 10;
const KEY_BYTES: usize = 4 << 10;
/// This many keys fit into one message, however they are escaped.
const KEYS_PER_MESSAGE: usize = 32;

/// Which attempt this is. A [`Context`] gives these as its own fields.
#[derive(Clone, Debug, Deserialize)]
pub struct Facts {
    pub namespace: String,
    pub job: String,
    /// The same on all shards and attempts of a run.
    pub run: String,
    /// Empty for a job without stages.
    pub stage: String,
    pub executor: String,
    /// From 0.
    pub shard: u32,
    pub shard_count: u32,
    pub shard_param: String,
    pub param: String,
    /// The fire's own time, however late it starts.
    pub scheduled_at: Timestamp,
    /// From 1, within the stage.
    pub attempt: u32,
    /// Rises with every attempt of this shard.
    pub fence: u64,
    /// As the attempt found it. [`Context::checkpoint`] has the latest.
    #[serde(rename = "checkpoint", deserialize_with = "wire::from_base64")]
    pub first_checkpoint: Option<Vec<u8>>,
    pub grace_ms: u64,
    /// In hooks: `operator`, `timeout`, `stalled`, `replaced` or `shutdown`.
    pub stop_cause: Option<String>,
}

/// The attempt is being stopped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cancelled;

/// Daphnis turned down a request, for this reason.
#[derive(Clone, Debug, PartialEq)]
pub struct Refused(pub String);

/// The executor, or a test's stand-in for it.
pub(crate) trait Executor: Send + Sync {
    fn send(&self, message: Outgoing);
    fn set_schedule(&self, job: &str, schedule: &str) -> Result<(), Refused>;
}

/// One call of a handler or a hook. It is cheap to clone, and can be sent to other threads.
#[derive(Clone)]
pub struct Context(Arc<Call>);

struct Call {
    id: u64,
    facts: Facts,
    chain: Chain,
    executor: Arc<dyn Executor>,
    checkpoint: Mutex<Option<Vec<u8>>>,
    /// Once for threads, and once for tasks.
    is_cancelled: (Mutex<bool>, Condvar),
    cancellation: watch::Sender<bool>,
    threads: watch::Sender<u32>,
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Context {
    pub(crate) fn new(id: u64, Given { facts, chain }: Given, executor: Arc<dyn Executor>) -> Self {
        Self(Arc::new(Call {
            id,
            checkpoint: Mutex::new(facts.first_checkpoint.clone()),
            facts,
            chain,
            executor,
            is_cancelled: Default::default(),
            cancellation: watch::Sender::new(false),
            threads: watch::Sender::new(0),
        }))
    }

    pub(crate) fn given(&self) -> Given {
        Given { facts: self.0.facts.clone(), chain: self.0.chain.clone() }
    }

    pub(crate) fn cancel(&self) {
        *lock(&self.0.is_cancelled.0) = true;
        self.0.is_cancelled.1.notify_all();
        self.0.cancellation.send_replace(true);
    }

    pub(crate) async fn threads_ended(&self) {
        _ = self.0.threads.subscribe().wait_for(|threads| *threads == 0).await;
    }

    /// The date of `scheduled_at` in the job's zone. It fails if the executor is too old to give it.
    pub fn scheduled_date(&self) -> Result<Date, ContextError> {
        self.0.chain.scheduled_date()
    }

    /// The schedule's previous fire, if there is one. It fails if the executor is too old to give it.
    pub fn previous_scheduled_at(&self) -> Result<Option<Timestamp>, ContextError> {
        self.0.chain.previous_scheduled_at()
    }

    /// Each shard of each run that this one comes `after`, by job and then shard. The first use blocks the thread to
    /// read a file. It fails if the results are not known, or if the executor is too old to give them.
    pub fn upstream(&self) -> Result<&[UpstreamShard], ContextError> {
        self.0.chain.upstream()
    }

    /// Sets the shard's result for downstream jobs: up to 4 KiB, with no NUL. The last one counts, and only if the
    /// attempt succeeds.
    pub fn set_output(&self, text: impl Into<String>) -> Result<(), Refused> {
        let text = text.into();
        if text.len() > OUTPUT_BYTES {
            return Err(Refused(format!("an output of {} bytes is over the limit of 4 KiB", text.len())));
        }
        if text.contains('\0') {
            return Err(Refused("an output cannot contain a NUL character".into()));
        }
        self.0.executor.send(Outgoing::Output { id: self.0.id, text });
        Ok(())
    }

    /// Whether this call lists the shards of a job with `shards: {from}`.
    pub fn is_listing(&self) -> bool {
        self.0.chain.is_listing
    }

    /// Adds a shard to the run for each key. It fails if the call is no listing, and at a key that is over 4 KiB or has
    /// a line break or a NUL. The keys count only if the attempt succeeds.
    pub fn add_shards(&self, keys: impl IntoIterator<Item = impl Into<String>>) -> Result<(), Refused> {
        if !self.is_listing() || self.stop_cause.is_some() {
            return Err(Refused("only the handler under `shards: {from}` can add shards".into()));
        }
        let (mut keys, mut refusal) = (keys.into_iter().map(Into::into).peekable(), None);
        while refusal.is_none() && keys.peek().is_some() {
            let is_valid = |key: &String| {
                refusal = key_fault(key);
                refusal.is_none()
            };
            let keys = keys.by_ref().take(KEYS_PER_MESSAGE).take_while(is_valid).collect();
            self.0.executor.send(Outgoing::Shards { id: self.0.id, keys });
        }
        refusal.map_or(Ok(()), Err)
    }

    /// Whether the attempt is being stopped. A handler that goes on past the job's grace dies with its worker.
    pub fn cancelled(&self) -> bool {
        *lock(&self.0.is_cancelled.0)
    }

    /// Ready once the attempt is being stopped.
    pub async fn cancellation(&self) -> Cancelled {
        _ = self.0.cancellation.subscribe().wait_for(|cancelled| *cancelled).await;
        Cancelled
    }

    /// Blocks the thread for `time`, or until the attempt is being stopped.
    pub fn sleep(&self, time: Duration) -> Result<(), Cancelled> {
        let (flag, changed) = &self.0.is_cancelled;
        let (cancelled, _) = changed
            .wait_timeout_while(lock(flag), time, |cancelled| !*cancelled)
            .unwrap_or_else(PoisonError::into_inner);
        if *cancelled { Err(Cancelled) } else { Ok(()) }
    }

    /// Starts a thread that belongs to this attempt: a stop is not over until it has ended.
    pub fn spawn<T: Send + 'static>(&self, work: impl FnOnce(Self) -> T + Send + 'static) -> JoinHandle<T> {
        struct Counted(Context);

        impl Drop for Counted {
            fn drop(&mut self) {
                self.0.0.threads.send_modify(|threads| *threads -= 1);
            }
        }

        self.0.threads.send_modify(|threads| *threads += 1);
        let counted = Counted(self.clone());
        std::thread::spawn(move || {
            let counted = counted;
            work(counted.0.clone())
        })
    }

    /// Adds a line to the attempt's log.
    pub fn log(&self, line: impl fmt::Display) {
        let line = format!("{line}\n");
        let mut rest = &line[..];
        while !rest.is_empty() {
            let text = piece(rest);
            rest = &rest[text.len()..];
            self.0.executor.send(Outgoing::Log { id: self.0.id, text: text.into() });
        }
    }

    /// A sign of life, for `stall_timeout`. A message is also logged.
    pub fn progress(&self, message: Option<&str>) {
        self.0.executor.send(Outgoing::Progress { id: self.0.id, message: message.map(|text| piece(text).into()) });
    }

    /// What this run last saved for this shard, in any attempt or stage.
    pub fn checkpoint(&self) -> Option<Vec<u8>> {
        lock(&self.0.checkpoint).clone()
    }

    /// Saves up to 4 KiB for the run's next attempt or stage, on any host.
    pub fn save_checkpoint(&self, data: impl Into<Vec<u8>>) -> Result<(), Refused> {
        let data = data.into();
        if data.len() > CHECKPOINT_BYTES {
            return Err(Refused(format!("a checkpoint of {} bytes is over the limit of 4 KiB", data.len())));
        }
        let mut latest = lock(&self.0.checkpoint);
        self.0.executor.send(Outgoing::Checkpoint { id: self.0.id, data: latest.insert(data).clone() });
        Ok(())
    }

    /// Reports something that a person should look at.
    pub fn alarm(&self, level: &str, title: &str, message: &str) {
        let [level, title, message] = [level, title, message].map(|text| piece(text).into());
        self.0.executor.send(Outgoing::Alarm { id: self.0.id, level, title, message });
    }

    /// Changes the schedule of a job in this namespace. It blocks the thread until that is stored.
    pub fn set_schedule(&self, job: &str, schedule: &str) -> Result<(), Refused> {
        self.0.executor.set_schedule(piece(job), piece(schedule))
    }
}

fn key_fault(key: &str) -> Option<Refused> {
    if key.len() > KEY_BYTES {
        return Some(Refused(format!("a key of {} bytes is over the limit of 4 KiB", key.len())));
    }
    key.contains(['\0', '\r', '\n']).then(|| Refused("a key cannot contain a line break or a NUL character".into()))
}

impl Deref for Context {
    type Target = Facts;

    fn deref(&self) -> &Facts {
        &self.0.facts
    }
}

impl fmt::Display for Cancelled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the attempt was cancelled")
    }
}

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Cancelled {}
impl std::error::Error for Refused {}
