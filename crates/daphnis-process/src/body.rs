//! A body is whatever an attempt or a hook runs. The stop ladder can ask a body to end, kill it and wait for it.

use std::{collections::VecDeque, sync::Arc};

use daphnis_model::{
    cause::Reason,
    record::{Usage, Verdict},
};
use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Clone, Debug)]
pub struct Outcome {
    pub verdict: Verdict,
    pub exit_code: Option<i32>,
    pub message: Option<Reason>,
    /// A process tree has this once it is gone.
    pub usage: Option<Usage>,
}

impl Outcome {
    pub fn success() -> Self {
        Self { verdict: Verdict::Succeeded, exit_code: None, message: None, usage: None }
    }

    pub fn failure(reason: impl Into<Reason>) -> Self {
        Self { verdict: Verdict::Failed, exit_code: None, message: Some(reason.into()), usage: None }
    }

    /// None of the job's code has run, so another executor may safely try.
    pub fn not_started(problem: String) -> Self {
        Self { verdict: Verdict::NotStarted, ..Self::failure(Reason::CannotStart { problem }) }
    }

    pub fn lease_lost() -> Self {
        Self { verdict: Verdict::Interrupted, ..Self::failure(Reason::LeaseLost) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Signal {
    Terminate,
    Kill,
}

enum Phase {
    /// The body is waiting for its worker.
    Starting,
    Running,
    Gone(Outcome),
}

/// Every attempt has a body, so its two ends share one small allocation in place of several channels.
struct Shared {
    state: Mutex<State>,
    changed: Notify,
}

struct State {
    phase: Phase,
    /// This is set if the main process has ended and left others behind.
    main: Option<Box<Outcome>>,
    signals: VecDeque<Signal>,
    is_unkillable: bool,
}

impl Shared {
    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changed.notify_waiters();
    }

    async fn until<T>(&self, find: impl Fn(&mut State) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = find(&mut self.state.lock()) {
                return found;
            }
            changed.await;
        }
    }
}

pub struct Body(Arc<Shared>);

/// The task that runs a [`Body`] holds this other end of it.
pub struct Remote(Arc<Shared>);

impl Body {
    /// The future must not return until nothing of the body is left.
    pub fn start<F: Future<Output = Outcome> + Send + 'static>(run: impl FnOnce(Remote) -> F) -> Self {
        Self::start_in(Phase::Running, run)
    }

    /// Works like [`Body::start`], for a body that will call [`Remote::begin`] later.
    pub fn prepare<F: Future<Output = Outcome> + Send + 'static>(run: impl FnOnce(Remote) -> F) -> Self {
        Self::start_in(Phase::Starting, run)
    }

    fn start_in<F: Future<Output = Outcome> + Send + 'static>(phase: Phase, run: impl FnOnce(Remote) -> F) -> Self {
        let state = Mutex::new(State { phase, main: None, signals: VecDeque::new(), is_unkillable: false });
        let shared = Arc::new(Shared { state, changed: Notify::new() });
        let (running, end) = (Box::pin(run(Remote(shared.clone()))), shared.clone());
        tokio::spawn(async move {
            let outcome = running.await;
            end.change(|state| state.phase = Phase::Gone(outcome));
        });
        Self(shared)
    }

    pub fn signal(&self, signal: Signal) {
        if !self.is_gone() {
            self.0.change(|state| state.signals.push_back(signal));
        }
    }

    pub fn is_gone(&self) -> bool {
        matches!(self.0.state.lock().phase, Phase::Gone(_))
    }

    pub async fn begun(&self) {
        self.0.until(|state| (!matches!(state.phase, Phase::Starting)).then_some(())).await;
    }

    /// Waits until the main process has ended.
    pub async fn exited(&self) -> Outcome {
        let outcome = |state: &mut State| match (state.main.as_deref(), &state.phase) {
            (Some(outcome), _) | (_, Phase::Gone(outcome)) => Some(outcome.clone()),
            _ => None,
        };
        self.0.until(outcome).await
    }

    /// Waits until nothing of the body is left. This outcome differs from that of [`Body::exited`] if the processes that
    /// outlived the main one were killed for the lease or for their memory, or died with their keeper.
    pub async fn gone(&self) -> Outcome {
        self.0.until(|state| if let Phase::Gone(outcome) = &state.phase { Some(outcome.clone()) } else { None }).await
    }

    /// Waits until a kill has met a process that may not be signalled.
    pub async fn unkillable(&self) {
        self.0.until(|state| std::mem::take(&mut state.is_unkillable).then_some(())).await;
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        self.signal(Signal::Kill);
    }
}

impl Remote {
    pub async fn signal(&mut self) -> Signal {
        self.0.until(|state| state.signals.pop_front()).await
    }

    pub fn begin(&self) {
        self.0.change(|state| state.phase = Phase::Running);
    }

    pub fn report_unkillable(&self) {
        self.0.change(|state| state.is_unkillable = true);
    }

    pub fn linger(&self, outcome: Outcome) {
        self.0.change(|state| _ = state.main.get_or_insert(outcome.into()));
    }
}
