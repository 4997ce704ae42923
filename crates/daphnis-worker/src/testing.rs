//! Call a handler from a unit test, with no cluster.
//!
//! ```
//! use daphnis_worker::{Context, Facts, testing::Attempt};
//!
//! fn report(context: Context) {
//!     context.log(format!("reporting on {}", context.shard_param));
//! }
//!
//! let attempt = Attempt::new(Facts { shard_param: "north".into(), ..Facts::default() });
//! report(attempt.context());
//! assert_eq!(attempt.log(), "reporting on north\n");
//! ```

use std::sync::{Arc, Mutex};

use jiff::{Timestamp, civil::Date, tz::Offset};

use crate::{
    Context, Facts, Refused, UpstreamShard,
    chain::Chain,
    context::{Executor, lock},
    wire::{Given, Outgoing},
};

const RUN_ID: u64 = 0;
const HOOK_ID: u64 = 1;

/// The first attempt of a job with one shard.
impl Default for Facts {
    fn default() -> Self {
        Self {
            namespace: "default".into(),
            job: "test".into(),
            run: "19700101T000000Z".into(),
            stage: String::new(),
            executor: "test".into(),
            shard: 0,
            shard_count: 1,
            shard_param: String::new(),
            param: String::new(),
            scheduled_at: Timestamp::UNIX_EPOCH,
            attempt: 1,
            fence: 1,
            first_checkpoint: None,
            grace_ms: 10_000,
            stop_cause: None,
        }
    }
}

/// Gives out a context, and remembers what is done with it.
pub struct Attempt {
    context: Context,
    recorder: Arc<Recorder>,
}

#[derive(Default)]
struct Recorder(Mutex<Vec<Outgoing>>);

impl Executor for Recorder {
    fn send(&self, message: Outgoing) {
        lock(&self.0).push(message);
    }

    fn set_schedule(&self, job: &str, schedule: &str) -> Result<(), Refused> {
        self.send(Outgoing::SetSchedule { request: 0, job: job.into(), schedule: schedule.into() });
        Ok(())
    }
}

impl Attempt {
    /// The date is that of `scheduled_at` in UTC, and there is no previous fire and no upstream run.
    pub fn new(facts: Facts) -> Self {
        let mut chain = Chain::default();
        chain.scheduled_date = Some(Offset::UTC.to_datetime(facts.scheduled_at).date());
        chain.previous_scheduled_at = Some(None);
        chain.set_upstream(Vec::new());
        let recorder = Arc::<Recorder>::default();
        Self { context: Context::new(RUN_ID, Given { facts, chain }, recorder.clone()), recorder }
    }

    #[must_use]
    pub fn with_scheduled_date(self, date: Date) -> Self {
        self.with(|chain| chain.scheduled_date = Some(date))
    }

    #[must_use]
    pub fn with_previous_scheduled_at(self, time: Timestamp) -> Self {
        self.with(|chain| chain.previous_scheduled_at = Some(Some(time)))
    }

    #[must_use]
    pub fn with_upstream(self, shards: impl IntoIterator<Item = UpstreamShard>) -> Self {
        self.with(|chain| chain.set_upstream(shards.into_iter().collect()))
    }

    /// Makes the attempt the listing of a job with `shards: {from}`.
    #[must_use]
    pub fn listing(self) -> Self {
        self.with(|chain| chain.is_listing = true)
    }

    fn with(self, change: impl FnOnce(&mut Chain)) -> Self {
        let mut given = self.context.given();
        change(&mut given.chain);
        Self { context: Context::new(RUN_ID, given, self.recorder.clone()), ..self }
    }

    pub fn context(&self) -> Context {
        self.context.clone()
    }

    /// The context of a hook of this attempt.
    pub fn hook_context(&self, stop_cause: &str) -> Context {
        let mut given = self.context.given();
        given.facts.stop_cause = Some(stop_cause.into());
        given.facts.first_checkpoint = self.context.checkpoint();
        Context::new(HOOK_ID, given, self.recorder.clone())
    }

    pub fn cancel(&self) {
        self.context.cancel();
    }

    fn recorded<T, All: FromIterator<T>>(&self, pick: impl FnMut(Outgoing) -> Option<T>) -> All {
        lock(&self.recorder.0).iter().cloned().filter_map(pick).collect()
    }

    pub fn log(&self) -> String {
        self.recorded(|message| if let Outgoing::Log { text, .. } = message { Some(text) } else { None })
    }

    pub fn progress(&self) -> Vec<Option<String>> {
        self.recorded(|sent| if let Outgoing::Progress { message, .. } = sent { Some(message) } else { None })
    }

    /// The last output that the handler set. That of a hook does not count.
    pub fn output(&self) -> Option<String> {
        let mut outputs: Vec<_> =
            self.recorded(|sent| if let Outgoing::Output { id: RUN_ID, text } = sent { Some(text) } else { None });
        outputs.pop()
    }

    /// The keys that the handler has listed, with any that are repeated or empty.
    pub fn shard_keys(&self) -> Vec<String> {
        let lists: Vec<_> =
            self.recorded(|sent| if let Outgoing::Shards { keys, .. } = sent { Some(keys) } else { None });
        lists.concat()
    }

    /// Each with its level, title and message.
    pub fn alarms(&self) -> Vec<[String; 3]> {
        self.recorded(|sent| {
            if let Outgoing::Alarm { level, title, message, .. } = sent { Some([level, title, message]) } else { None }
        })
    }

    /// Each with its job and schedule.
    pub fn schedule_changes(&self) -> Vec<[String; 2]> {
        self.recorded(
            |sent| if let Outgoing::SetSchedule { job, schedule, .. } = sent { Some([job, schedule]) } else { None },
        )
    }
}
