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

use crate::{
    Context, Facts, Refused,
    context::{Executor, lock},
    wire::Outgoing,
};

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
            scheduled_at: jiff::Timestamp::UNIX_EPOCH,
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
    pub fn new(facts: Facts) -> Self {
        let recorder = Arc::<Recorder>::default();
        Self { context: Context::new(0, facts, recorder.clone()), recorder }
    }

    pub fn context(&self) -> Context {
        self.context.clone()
    }

    /// The context of a hook of this attempt.
    pub fn hook_context(&self, stop_cause: &str) -> Context {
        let facts = Facts {
            stop_cause: Some(stop_cause.into()),
            first_checkpoint: self.context.checkpoint(),
            ..Facts::clone(&self.context)
        };
        Context::new(0, facts, self.recorder.clone())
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
