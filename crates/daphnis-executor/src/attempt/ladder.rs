//! The stop ladder is the only way to end an attempt. Its steps are: run `before_force_stop`, send the polite signal,
//! wait for the grace, kill, confirm that nothing is left, and run `post_force_stop`.

use std::time::Duration;

use daphnis_engine::{executor::Halt, shard::Verdict};
use daphnis_model::{run::StopCause, time::Span};
use daphnis_process::{Body, Outcome, Signal};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};

/// A killed process that is still there after this long is reported.
const UNKILLABLE: Duration = Duration::from_secs(10);
const HOOK_TRIES: usize = 3;
/// This interval leaves time to store a checkpoint within a second after the job writes it.
pub const CHECKPOINT_POLL: Duration = Duration::from_millis(400);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    Before,
    After,
}

impl Moment {
    pub fn name(self) -> &'static str {
        if self == Self::Before { "before_force_stop" } else { "post_force_stop" }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hook {
    Handler,
    Command,
}

/// The ladder uses this trait to act on the attempt that it stops.
pub trait Target: Send + Sync {
    /// Returns the hooks in the sequence in which they run.
    fn hooks(&self, moment: Moment) -> Vec<Hook>;
    fn start_hook(&self, moment: Moment, hook: Hook, cause: StopCause) -> Option<Body>;
    fn report_stopping(&self, cause: StopCause);
    fn report_unkillable(&self, problem: &str);
    /// Writes a line to the attempt's log.
    fn note(&self, text: &str) -> impl Future<Output = ()> + Send;
    fn poll_checkpoint(&mut self) -> impl Future<Output = ()> + Send;
}

pub struct Ladder<'a, T> {
    pub target: &'a mut T,
    pub grace: Span,
    /// A more urgent halt can arrive while the stop is in progress.
    pub halts: watch::Receiver<Option<Halt>>,
}

pub async fn next_halt(halts: &mut watch::Receiver<Option<Halt>>) -> Halt {
    while halts.changed().await.is_ok() {
        if let Some(halt) = *halts.borrow_and_update() {
            return halt;
        }
    }
    std::future::pending().await
}

impl<T: Target> Ladder<'_, T> {
    /// `body` is `None` if the stop arrived before the body started.
    pub async fn stop(&mut self, body: Option<&Body>, halt: Halt) -> Outcome {
        let cause = if let Halt::Ladder(cause) = halt { cause } else { StopCause::Shutdown };
        let mut stopped = Outcome { verdict: Verdict::Stopped(cause), ..Outcome::success() };
        if let Some(body) = body {
            if matches!(halt, Halt::Ladder(_) | Halt::Hurry) {
                self.target.report_stopping(cause);
                self.target.note(&format!("stopping ({cause})")).await;
            }
            for hook in self.target.hooks(Moment::Before) {
                if self.urgency().is_none()
                    && let Some(problem) = self.run_hook(Moment::Before, hook, cause).await.message
                {
                    self.target.note(&problem.to_string()).await;
                }
            }
            Outcome { exit_code: stopped.exit_code, usage: stopped.usage, .. } = self.end(body).await;
        }
        for hook in self.target.hooks(Moment::After) {
            let mut outcome = Outcome::lease_lost();
            // A worker may be killed because of another attempt. That interrupts this hook too, so the hook is tried
            // again.
            for _ in 0..HOOK_TRIES {
                if outcome.verdict == Verdict::Interrupted && !self.is_interrupted() {
                    outcome = self.run_hook(Moment::After, hook, cause).await;
                }
            }
            match outcome.verdict {
                Verdict::Succeeded => {}
                _ if self.is_interrupted() => return Outcome::lease_lost(),
                Verdict::Interrupted => return outcome,
                _ => stopped.message = outcome.message,
            }
        }
        if matches!(halt, Halt::Interrupt(_)) { Outcome::lease_lost() } else { stopped }
    }

    /// Gives the processes that outlive the main one the grace to finish, but no time past the attempt's `timeout`.
    /// Returns `None` if they do not finish, or on a halt.
    pub async fn await_leftovers(&mut self, body: &Body, timeout: Option<Instant>) -> Option<Outcome> {
        let is_halted = self.halts.borrow_and_update().is_some();
        let end = Instant::now() + if is_halted { Duration::ZERO } else { self.grace.duration() };
        tokio::select! {
            biased;
            outcome = body.gone() => Some(outcome),
            _ = next_halt(&mut self.halts) => None,
            () = sleep_until(timeout.unwrap_or(end).min(end)) => None,
        }
    }

    pub async fn end_leftovers(&mut self, body: &Body) -> Outcome {
        body.signal(Signal::Terminate);
        self.target.note("the main process has exited; ending the processes that it left behind").await;
        self.await_end(body).await
    }

    /// Returns the current halt if it leaves no time for the grace.
    fn urgency(&self) -> Option<Halt> {
        self.halts.borrow().filter(|halt| !matches!(halt, Halt::Ladder(_)))
    }

    fn is_interrupted(&self) -> bool {
        matches!(self.urgency(), Some(Halt::Interrupt(_)))
    }

    async fn end(&mut self, body: &Body) -> Outcome {
        body.signal(Signal::Terminate);
        self.await_end(body).await
    }

    /// Waits out the grace, then kills. Returns only when nothing is left, however long that takes.
    async fn await_end(&mut self, body: &Body) -> Outcome {
        let mut deadline = Instant::now() + self.grace.duration();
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
                () = sleep(CHECKPOINT_POLL) => self.target.poll_checkpoint().await,
            }
        }
        self.kill(body).await
    }

    async fn kill(&self, body: &Body) -> Outcome {
        body.signal(Signal::Kill);
        let reason = tokio::select! {
            biased;
            outcome = body.gone() => return outcome,
            () = body.unkillable() => "it runs as another user",
            () = sleep(UNKILLABLE) => "it is stuck in the kernel",
        };
        let problem =
            format!("a process cannot be killed, as {reason}; the shard starts nothing else until it is gone");
        self.target.report_unkillable(&problem);
        self.target.note(&problem).await;
        body.gone().await
    }

    /// A hook may run for as long as the grace, unless a more urgent halt arrives. The outcome has a message only if
    /// the hook failed.
    async fn run_hook(&mut self, moment: Moment, hook: Hook, cause: StopCause) -> Outcome {
        let (grace, urgency) = (self.grace, self.urgency());
        if hook == Hook::Command {
            self.target.note(&format!("running {}", moment.name())).await;
        }
        let Some(body) = self.target.start_hook(moment, hook, cause) else { return Outcome::success() };
        let outcome = {
            // The grace counts from when the hook begins, because starting a fresh worker has its own time limit.
            let mut overdue = std::pin::pin!(async {
                body.begun().await;
                sleep(grace.duration()).await;
            });
            loop {
                tokio::select! {
                    biased;
                    outcome = body.exited() => break outcome,
                    _ = next_halt(&mut self.halts) => if self.urgency() != urgency {
                        break Outcome::failure("it was cut short");
                    },
                    () = &mut overdue => break Outcome::failure(format!("it ran past the grace of {grace}")),
                }
            }
        };
        self.kill(&body).await;
        let problem = outcome.message.filter(|_| outcome.verdict != Verdict::Succeeded);
        Outcome { message: problem.map(|problem| format!("{} failed: {problem}", moment.name()).into()), ..outcome }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use parking_lot::Mutex;

    use super::*;

    /// Records what happens to a job and its hooks, with the second at which it happens.
    #[derive(Clone)]
    struct Fake {
        started: Instant,
        steps: Arc<Mutex<Vec<String>>>,
        hook_seconds: u64,
    }

    impl Fake {
        fn step(&self, what: impl std::fmt::Display) {
            self.steps.lock().push(format!("{} {what}", self.started.elapsed().as_secs()));
        }

        /// Starts a body that ends `seconds` after it gets `signal`.
        fn body(&self, signal: Signal, seconds: u64) -> Body {
            let fake = self.clone();
            Body::start(|mut remote| async move {
                loop {
                    let received = remote.signal().await;
                    fake.step(format!("{received:?}"));
                    if received == signal {
                        sleep(Duration::from_secs(seconds)).await;
                        fake.step("gone");
                        return Outcome::success();
                    }
                }
            })
        }
    }

    impl Target for Fake {
        fn hooks(&self, _: Moment) -> Vec<Hook> {
            vec![Hook::Command]
        }

        fn start_hook(&self, moment: Moment, _: Hook, _: StopCause) -> Option<Body> {
            self.step(moment.name());
            let length = Duration::from_secs(self.hook_seconds);
            Some(Body::start(|mut remote| async move {
                _ = tokio::time::timeout(length, remote.signal()).await;
                Outcome::success()
            }))
        }

        fn report_stopping(&self, _: StopCause) {}

        fn report_unkillable(&self, _: &str) {
            self.step("unkillable");
        }

        async fn note(&self, _: &str) {}

        async fn poll_checkpoint(&mut self) {}
    }

    const STOP: Halt = Halt::Ladder(StopCause::Timeout);

    /// Stops a body with a grace of 10 s. `later` is a halt that arrives after 4 s.
    async fn stop(ends: (Signal, u64), hook_seconds: u64, later: Halt) -> (String, Outcome) {
        let mut fake = Fake { started: Instant::now(), steps: Arc::default(), hook_seconds };
        let (body, (halt, halts)) = (fake.body(ends.0, ends.1), watch::channel(Some(STOP)));
        let mut ladder = Ladder { target: &mut fake, grace: Span(10_000), halts };
        let (outcome, ()) = tokio::join!(ladder.stop(Some(&body), STOP), async {
            sleep(Duration::from_secs(4)).await;
            halt.send_replace(Some(later));
        });
        (fake.steps.lock().join(", "), outcome)
    }

    #[tokio::test(start_paused = true)]
    async fn a_job_that_obeys_is_not_killed_and_one_that_does_not_is_killed_after_the_grace() {
        let (steps, outcome) = stop((Signal::Terminate, 2), 1, STOP).await;
        assert_eq!(steps, "0 before_force_stop, 1 Terminate, 3 gone, 3 post_force_stop");
        assert_eq!((outcome.verdict, outcome.message), (Verdict::Stopped(StopCause::Timeout), None));
        let (steps, _) = stop((Signal::Kill, 0), 1, STOP).await;
        assert_eq!(steps, "0 before_force_stop, 1 Terminate, 11 Kill, 11 gone, 11 post_force_stop");
    }

    #[tokio::test(start_paused = true)]
    async fn the_clean_up_hook_waits_for_a_process_that_cannot_be_killed() {
        let (steps, _) = stop((Signal::Kill, 60), 0, STOP).await;
        assert_eq!(steps, "0 before_force_stop, 0 Terminate, 10 Kill, 20 unkillable, 70 gone, 70 post_force_stop");
    }

    #[tokio::test(start_paused = true)]
    async fn a_hook_that_hangs_gets_the_grace_and_is_reported() {
        let (steps, outcome) = stop((Signal::Terminate, 0), 3600, STOP).await;
        assert_eq!(steps, "0 before_force_stop, 10 Terminate, 10 gone, 10 post_force_stop");
        assert_eq!(outcome.message, Some("post_force_stop failed: it ran past the grace of 10s".into()));
    }

    #[tokio::test(start_paused = true)]
    async fn a_second_signal_skips_the_grace_and_a_lapsed_lease_skips_the_hook_too() {
        let (steps, _) = stop((Signal::Kill, 0), 0, Halt::Hurry).await;
        assert_eq!(steps, "0 before_force_stop, 0 Terminate, 4 Kill, 4 gone, 4 post_force_stop");
        let (steps, outcome) = stop((Signal::Kill, 0), 0, Halt::Interrupt(1000)).await;
        assert_eq!(steps, "0 before_force_stop, 0 Terminate, 5 Kill, 5 gone");
        assert_eq!(outcome.verdict, Verdict::Interrupted);
    }
}
