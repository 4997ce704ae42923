//! The one way an attempt is ended: `before_force_stop`, polite signal, grace, kill, confirm gone, `post_force_stop`.

use std::time::Duration;

use daphnis_engine::{
    executor::{Halt, Input},
    shard::Verdict,
};
use daphnis_model::{alert::AlertEvent, job::Command, run::StopCause, time::Span};
use tokio::time::{Instant, sleep, sleep_until};

use super::{Attempt, Body, CHECKPOINT_POLL, Outcome, Signal, alarm::Alarms, next_halt};

/// A killed process that is still there after this long is reported.
const UNKILLABLE: Duration = Duration::from_secs(10);
const HOOK_TRIES: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Moment {
    Before,
    After,
}

impl Moment {
    pub fn name(self) -> &'static str {
        if self == Self::Before { "before_force_stop" } else { "post_force_stop" }
    }
}

#[derive(Clone, Copy)]
enum Hook<'a> {
    Handler,
    Command(&'a Command),
}

impl<'a> Attempt<'a> {
    /// `body` is `None` if the stop came first.
    pub(super) async fn stop(&mut self, body: Option<&Body>, halt: Halt) -> Outcome {
        let cause = if let Halt::Ladder(cause) = halt { cause } else { StopCause::Shutdown };
        let mut stopped = Outcome { verdict: Verdict::Stopped(cause), exit_code: None, message: None };
        if let Some(body) = body {
            if matches!(halt, Halt::Ladder(_) | Halt::Hurry) {
                _ = self.services.inputs.send(Input::Stopping(self.launch.id, cause));
                self.log.note(&format!("stopping ({cause})")).await;
            }
            for hook in self.hooks(Moment::Before) {
                if self.urgency().is_none()
                    && let Some(problem) = self.run_hook(Moment::Before, hook, cause).await.message
                {
                    self.log.note(&problem).await;
                }
            }
            stopped.exit_code = self.end(body).await.exit_code;
        }
        for hook in self.hooks(Moment::After) {
            let mut outcome = Outcome::lease_lost();
            // A worker that is killed for a sibling's sake takes this hook with it.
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

    /// A handler's own hook comes before the job's command.
    fn hooks(&self, moment: Moment) -> Vec<Hook<'a>> {
        let hooks = &self.launch.spec.hooks;
        let command = if moment == Moment::Before { &hooks.before_force_stop } else { &hooks.post_force_stop };
        self.handler.iter().map(|_| Hook::Handler).chain(command.iter().map(Hook::Command)).collect()
    }

    pub(super) async fn end_leftovers(&mut self, body: &Body, outcome: Outcome) -> Outcome {
        if !body.is_gone() {
            body.signal(Signal::Terminate);
            self.log.note("the main process has exited; ending the processes that it left behind").await;
            Box::pin(self.await_end(body, self.launch.spec.grace())).await;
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
        let reason = tokio::select! {
            biased;
            outcome = body.gone() => return outcome,
            () = body.unkillable() => "it runs as another user",
            () = sleep(UNKILLABLE) => "it is stuck in the kernel",
        };
        let problem =
            format!("a process cannot be killed, as {reason}; the shard starts nothing else until it is gone");
        tracing::error!("shard {} of `{}`: {problem}", self.launch.shard, self.launch.job);
        _ = self.services.inputs.send(Input::Unkillable(self.launch.id));
        let detail = format!("on {}, {problem}", self.services.executor);
        Alarms::new(self.services, self.launch).raise(AlertEvent::Unkillable, &detail);
        self.log.note(&problem).await;
        body.gone().await
    }

    /// A hook has the grace to run in, unless a more urgent halt arrives meanwhile. Only a failure has a message.
    async fn run_hook(&mut self, moment: Moment, hook: Hook<'_>, cause: StopCause) -> Outcome {
        let (grace, urgency) = (self.launch.spec.grace(), self.urgency());
        let body = match (hook, &self.handler) {
            (Hook::Command(command), _) => {
                self.log.note(&format!("running {}", moment.name())).await;
                self.start_hook_command(command, cause)
            }
            (Hook::Handler, Some(handler)) => handler.hook(moment, cause),
            (Hook::Handler, None) => return Outcome::success(),
        };
        let outcome = {
            // The start of a fresh worker has a limit of its own.
            let mut overdue = std::pin::pin!(async {
                body.begun().await;
                sleep(grace.duration()).await;
            });
            loop {
                tokio::select! {
                    biased;
                    outcome = body.exited() => break outcome,
                    _ = next_halt(&mut self.halts) => if self.urgency() != urgency {
                        break Outcome::failure("it was cut short".into());
                    },
                    () = &mut overdue => break Outcome::failure(format!("it ran past the grace of {grace}")),
                }
            }
        };
        self.kill(&body).await;
        let problem = outcome.message.filter(|_| outcome.verdict != Verdict::Succeeded);
        Outcome { message: problem.map(|problem| format!("{} failed: {problem}", moment.name())), ..outcome }
    }
}
