//! A body is whatever an attempt or a hook runs. The stop ladder can ask a body to end, kill it and wait for it.

use std::sync::Arc;

use daphnis_model::{
    cause::Reason,
    record::{Usage, Verdict},
};
use tokio::sync::{Notify, mpsc, watch};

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

#[derive(Clone)]
enum Phase {
    /// The body is waiting for its worker.
    Starting,
    Running,
    /// The main process has ended, and left others behind.
    Lingering(Outcome),
    Gone(Outcome),
}

pub struct Body {
    signals: mpsc::UnboundedSender<Signal>,
    phase: watch::Receiver<Phase>,
    unkillable: Arc<Notify>,
}

/// The task that runs a [`Body`] holds this other end of it.
pub struct Remote {
    signals: mpsc::UnboundedReceiver<Signal>,
    phase: watch::Sender<Phase>,
    unkillable: Arc<Notify>,
}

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
        let (signals, received) = mpsc::unbounded_channel();
        let (sender, phase) = watch::channel(phase);
        let unkillable = Arc::new(Notify::new());
        let running = run(Remote { signals: received, phase: sender.clone(), unkillable: unkillable.clone() });
        tokio::spawn(async move { sender.send_replace(Phase::Gone(running.await)) });
        Self { signals, phase, unkillable }
    }

    pub fn signal(&self, signal: Signal) {
        // A body that is gone needs no signal.
        _ = self.signals.send(signal);
    }

    pub fn is_gone(&self) -> bool {
        matches!(*self.phase.borrow(), Phase::Gone(_))
    }

    pub async fn begun(&self) {
        _ = self.phase.clone().wait_for(|phase| !matches!(phase, Phase::Starting)).await;
    }

    /// Waits until the main process has ended.
    pub async fn exited(&self) -> Outcome {
        self.wait(|phase| !matches!(phase, Phase::Starting | Phase::Running)).await
    }

    /// Waits until nothing of the body is left.
    pub async fn gone(&self) -> Outcome {
        self.wait(|phase| matches!(phase, Phase::Gone(_))).await
    }

    /// Waits until a kill has met a process that may not be signalled.
    pub async fn unkillable(&self) {
        self.unkillable.notified().await;
    }

    async fn wait(&self, reached: fn(&Phase) -> bool) -> Outcome {
        match self.phase.clone().wait_for(reached).await.map(|phase| phase.clone()) {
            Ok(Phase::Lingering(outcome) | Phase::Gone(outcome)) => outcome,
            // The runtime is shutting down.
            _ => std::future::pending().await,
        }
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        self.signal(Signal::Kill);
    }
}

impl Remote {
    pub async fn signal(&mut self) -> Signal {
        match self.signals.recv().await {
            Some(signal) => signal,
            None => std::future::pending().await,
        }
    }

    pub fn begin(&self) {
        self.phase.send_replace(Phase::Running);
    }

    pub fn report_unkillable(&self) {
        self.unkillable.notify_one();
    }

    pub fn linger(&self, outcome: Outcome) {
        self.phase.send_replace(Phase::Lingering(outcome));
    }
}
