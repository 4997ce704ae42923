//! Whatever an attempt or a hook runs, seen from the stop ladder: it can be asked to end, killed and waited for.

use std::sync::Arc;

use daphnis_engine::shard::Verdict;
use tokio::sync::{Notify, mpsc, watch};

#[derive(Clone, Debug)]
pub struct Outcome {
    pub verdict: Verdict,
    pub exit_code: Option<i32>,
    pub message: Option<String>,
}

impl Outcome {
    pub fn success() -> Self {
        Self { verdict: Verdict::Succeeded, exit_code: None, message: None }
    }

    pub fn failure(message: String) -> Self {
        Self { verdict: Verdict::Failed, exit_code: None, message: Some(message) }
    }

    /// None of the job's code has run, so another executor may safely try.
    pub fn not_started(message: String) -> Self {
        Self { verdict: Verdict::NotStarted, ..Self::failure(message) }
    }

    pub fn lease_lost() -> Self {
        Self { verdict: Verdict::Interrupted, ..Self::failure("its executor lost its lease".into()) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Signal {
    Terminate,
    Kill,
}

#[derive(Clone)]
enum Phase {
    /// It waits for its worker.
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

/// The other end of a [`Body`], for the task that runs it.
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

    /// Like [`Body::start`], for one that will call [`Remote::begin`].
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

    /// Waits for the main process.
    pub async fn exited(&self) -> Outcome {
        self.wait(|phase| !matches!(phase, Phase::Starting | Phase::Running)).await
    }

    /// Waits for everything.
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
