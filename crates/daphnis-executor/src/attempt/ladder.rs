//! The one way an attempt is ended: `before_force_stop`, polite signal, grace, kill, confirm gone, `post_force_stop`.

use std::time::Duration;

use daphnis_engine::{
    node::{Halt, Input},
    shard::Verdict,
};
use daphnis_model::{job::Command, run::StopCause, time::Span};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Attempt, Body, CHECKPOINT_POLL, Outcome, Signal, next_halt};

/// A killed process that is still there after this long is reported.
const UNKILLABLE: Duration = Duration::from_secs(10);

impl Attempt<'_> {
    /// `body` is `None` if the stop came first.
    pub(super) async fn stop(&mut self, body: Option<&Body>, halt: Halt) -> Outcome {
        let hooks = &self.launch.spec.hooks;
        let cause = if let Halt::Ladder(cause) = halt { cause } else { StopCause::Shutdown };
        let mut exit_code = None;
        if let Some(body) = body {
            if matches!(halt, Halt::Ladder(_) | Halt::Hurry) {
                _ = self.services.inputs.send(Input::Stopping(self.launch.id, cause));
                self.log.note(&format!("stopping ({cause})")).await;
            }
            if let Some(hook) = hooks.before_force_stop.as_ref().filter(|_| self.urgency().is_none()) {
                self.run_hook("before_force_stop", hook, cause).await;
            }
            exit_code = self.end(body).await.exit_code;
        }
        let mut message = None;
        if let Some(hook) = hooks.post_force_stop.as_ref().filter(|_| !self.is_interrupted()) {
            let outcome = self.run_hook("post_force_stop", hook, cause).await;
            match outcome.verdict {
                Verdict::Succeeded => return Outcome { verdict: Verdict::Stopped(cause), exit_code, message },
                Verdict::Interrupted => return outcome,
                _ => message = outcome.message,
            }
        }
        if self.is_interrupted() {
            Outcome::lease_lost()
        } else {
            Outcome { verdict: Verdict::Stopped(cause), exit_code, message }
        }
    }

    pub(super) async fn end_leftovers(&mut self, body: &Body, outcome: Outcome) -> Outcome {
        if !body.is_gone() {
            body.signal(Signal::Terminate);
            self.log.note("the main process has exited; ending the processes that it left behind").await;
            self.await_end(body, self.launch.spec.grace()).await;
        }
        outcome
    }

    /// A halt that leaves no time for the grace.
    fn urgency(&self) -> Option<Halt> {
        self.halts.borrow().filter(|halt| !matches!(halt, Halt::Ladder(_)))
    }

    fn is_interrupted(&self) -> bool {
        matches!(self.urgency(), Some(Halt::Interrupt(_)))
    }

    async fn end(&mut self, body: &Body) -> Outcome {
        body.signal(Signal::Terminate);
        self.await_end(body, self.launch.spec.grace()).await
    }

    /// Waits out the grace, then kills. Returns only when nothing is left, however long that takes.
    async fn await_end(&mut self, body: &Body, grace: Span) -> Outcome {
        let mut deadline = Instant::now() + grace.duration();
        while Instant::now() < deadline {
            match self.urgency() {
                Some(Halt::Interrupt(margin)) => deadline = deadline.min(Instant::now() + Span(margin).duration()),
                Some(_) => break,
                None => {}
            }
            tokio::select! {
                outcome = body.gone() => return outcome,
                _ = next_halt(&mut self.halts) => {}
                () = sleep_until(deadline) => {}
                () = sleep(CHECKPOINT_POLL) => self.store_checkpoint(false).await,
            }
        }
        self.kill(body).await
    }

    async fn kill(&self, body: &Body) -> Outcome {
        body.signal(Signal::Kill);
        if timeout(UNKILLABLE, body.gone()).await.is_err() {
            let problem = "a process cannot be killed; the shard stays `stopping` until it is gone";
            tracing::error!("shard {} of `{}`: {problem}", self.launch.shard, self.launch.job);
            self.log.note(problem).await;
        }
        body.gone().await
    }

    /// A hook has the grace to run in, unless a more urgent halt arrives meanwhile.
    async fn run_hook(&mut self, name: &str, hook: &Command, cause: StopCause) -> Outcome {
        self.log.note(&format!("running {name}")).await;
        let grace = self.launch.spec.grace();
        let urgency = self.urgency();
        let body = self.start_command(hook, None, Some(cause));
        let deadline = Instant::now() + grace.duration();
        let mut outcome = loop {
            tokio::select! {
                outcome = body.exited() => break outcome,
                _ = next_halt(&mut self.halts) => if self.urgency() != urgency {
                    break Outcome::failure("it was cut short".into());
                },
                () = sleep_until(deadline) => break Outcome::failure(format!("it ran past the grace of {grace}")),
            }
        };
        self.kill(&body).await;
        if outcome.verdict == Verdict::Failed {
            let problem = format!("{name} failed: {}", outcome.message.unwrap_or_default());
            // The attempt's own message is noted when it ends.
            if name != "post_force_stop" {
                self.log.note(&problem).await;
            }
            outcome.message = Some(problem);
        }
        outcome
    }
}
