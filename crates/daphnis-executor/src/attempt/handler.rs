//! An attempt's calls to its handler: the run, and the hooks.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use daphnis_engine::{
    executor::{Input, Launch},
    shard::Verdict,
};
use daphnis_model::{
    Blob,
    alert::AlertEvent,
    job::Handler,
    logs::AttemptId,
    name::Name,
    run::StopCause,
    time::{Millis, Monotonic, Span, WallTime, to_the_second},
};
use tokio::{
    sync::{OwnedSemaphorePermit, mpsc},
    time::{sleep, timeout},
};

use super::{Body, Log, Outcome, Remote, Services, Setting, Signal, alarm::Alarms, ladder::Moment};
use crate::{
    clock,
    recovery::{Entry, Recorder},
    worker::{Context, Done, Hired, Listener, Recipe, ToWorker, Workers},
};

const STRAY_POLL: Duration = Duration::from_millis(20);
/// A worker that is slow to start is not a job that has stalled.
const WAITING_PULSE: Duration = Duration::from_millis(100);

pub struct Calls(Arc<Shared>);

struct Shared {
    workers: Workers,
    recipe: Recipe,
    job: Name,
    handler: String,
    attempt: AttemptId,
    log: Arc<Log>,
    alarms: Alarms,
    inputs: mpsc::UnboundedSender<Input>,
    recorder: Recorder,
    /// Held by an attempt that has a worker of its own only because an earlier one died with a shared worker.
    own_worker: Option<OwnedSemaphorePermit>,
    state: Mutex<State>,
}

struct State {
    context: Context,
    /// The worker of the last call, and the id that the run has in it.
    worker: Option<(Hired, Option<u64>)>,
    has_lost_worker: bool,
}

impl Calls {
    pub fn new(services: &Services, launch: &Launch, handler: &Handler, setting: &Setting, log: &Arc<Log>) -> Self {
        let context = Context {
            namespace: services.namespace.clone(),
            job: launch.job.clone(),
            run: launch.run,
            stage: launch.spec.task(launch.stage).stage_name().map(ToString::to_string).unwrap_or_default(),
            executor: services.executor.clone(),
            shard: launch.shard,
            shard_count: launch.shard_count,
            shard_param: launch.shard_param.clone(),
            param: launch.param.clone(),
            scheduled_at: to_the_second(launch.run.at),
            attempt: launch.attempt,
            fence: launch.id.fence,
            checkpoint: launch.checkpoint.clone(),
            grace_ms: launch.spec.grace().0,
            stop_cause: None,
        };
        let revision = (launch.id.job, launch.revision);
        let recipe = Recipe::new(revision, &launch.spec, handler, setting, launch.lease_extension);
        let own_worker = (launch.own_worker && !recipe.is_exclusive()).then(|| services.workers.allow_own()).flatten();
        Self(Arc::new(Shared {
            workers: services.workers.clone(),
            recipe: if own_worker.is_some() { recipe.for_one_attempt(revision) } else { recipe },
            own_worker,
            recorder: services.recorder.clone(),
            job: launch.job.clone(),
            handler: handler.name.clone(),
            attempt: launch.id,
            log: log.clone(),
            alarms: Alarms::new(services, launch),
            inputs: services.inputs.clone(),
            state: Mutex::new(State { context, worker: None, has_lost_worker: false }),
        }))
    }

    pub fn run(&self) -> Body {
        let shared = self.0.clone();
        Body::prepare(|remote| shared.call(None, remote))
    }

    pub fn hook(&self, moment: Moment, cause: StopCause) -> Body {
        let shared = self.0.clone();
        shared.state().context.stop_cause = Some(cause);
        Body::prepare(|remote| shared.call(Some(moment), remote))
    }

    /// A worker of this attempt alone ends with it. Returns whether a shared worker died during the attempt.
    pub async fn finish(self) -> bool {
        let worker = self.0.state().worker.take();
        if let Some((worker, _)) = worker.filter(|_| self.0.recipe.is_exclusive()) {
            worker.shut_down().await;
        }
        self.0.state().has_lost_worker && (self.0.own_worker.is_some() || !self.0.recipe.is_exclusive())
    }
}

impl Listener for Shared {
    fn log(&self) -> &Arc<Log> {
        &self.log
    }

    fn on_alarm(&self, detail: &str) {
        self.alarms.raise(AlertEvent::Raised, &self.log.masked(detail));
    }

    fn on_checkpoint(&self, data: Blob) {
        self.state().context.checkpoint = Some(data.clone());
        _ = self.inputs.send(Input::Checkpoint(self.attempt, data));
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The worker that the run was in while that lives, and otherwise a fresh one.
    async fn worker(&self) -> Result<(Hired, Option<u64>), Outcome> {
        if let Some(current) = self.state().worker.clone().filter(|(worker, _)| worker.is_usable()) {
            return Ok(current);
        }
        let mut hiring = std::pin::pin!(self.workers.hire(&self.recipe));
        loop {
            tokio::select! {
                biased;
                worker = &mut hiring => return worker.map(|worker| (worker, None)),
                () = sleep(WAITING_PULSE) => self.log.touch(),
            }
        }
    }

    async fn call(self: Arc<Self>, hook: Option<Moment>, mut remote: Remote) -> Outcome {
        // There is nothing to see before the stop if the run never started, or has died.
        if hook == Some(Moment::Before) && !self.state().worker.as_ref().is_some_and(|(worker, _)| worker.is_usable()) {
            return Outcome::success();
        }
        let (worker, of) = tokio::select! {
            biased;
            _ = remote.signal() => return Outcome::failure("it was stopped before its worker was ready".into()),
            worker = self.worker() => match worker {
                Ok(worker) => worker,
                Err(failure) => return failure,
            },
        };
        // A stop that came while the worker was starting has not been signalled yet, and still wins.
        if hook.is_none() && self.state().context.stop_cause.is_some() {
            return Outcome::failure("it was stopped before its worker was ready".into());
        }
        let started = clock::monotonic();
        if let Some(keeper) = worker.keeper() {
            self.recorder.record(Entry::Calls { attempt: self.attempt, keeper: keeper.as_raw() });
        }
        self.workers.announce(&worker, &self.job, &self.handler);
        let (id, mut done) = worker.open_call(self.clone());
        {
            let mut state = self.state();
            let (handler, context) = (&*self.handler, &state.context);
            worker.send(&match hook {
                None => ToWorker::Run { id, handler, context },
                Some(moment) => ToWorker::Hook { id, hook: moment.name(), handler, context, of },
            });
            state.worker = Some((worker.clone(), if hook.is_none() { Some(id) } else { of }));
        }
        remote.begin();

        let (mut is_cancelled, mut is_stuck) = (false, false);
        let Done { ok, message, cancelled, unavailable } = loop {
            tokio::select! {
                biased;
                answer = &mut done => match answer {
                    Ok(done) => break done,
                    Err(_) => {
                        self.state().has_lost_worker = true;
                        return worker.death().await;
                    }
                },
                signal = remote.signal() => match signal {
                    Signal::Terminate => is_cancelled = worker.cancel(id),
                    Signal::Kill => return self.kill(&worker, &remote, "the handler did not end in time").await,
                },
                () = worker.unkillable(), if !is_stuck => {
                    is_stuck = true;
                    remote.report_unkillable();
                }
            }
        };
        let (is_stopping, grace) = {
            let context = &self.state().context;
            (context.stop_cause.is_some(), Span(context.grace_ms).duration())
        };
        // What a run leaves behind would work beside its retry, or outlive its stop.
        let must_be_clean = is_cancelled || (hook.is_none() && ((!ok && !unavailable) || is_stopping));
        // An answer that crossed the cancel says nothing of the threads that the handler started.
        if (is_cancelled && !cancelled)
            || (must_be_clean && timeout(grace, await_strays(&worker, started, &mut remote)).await != Ok(true))
        {
            self.kill(&worker, &remote, "the handler may have left threads or processes running").await;
        }
        let verdict = match (ok, unavailable) {
            (true, _) => Verdict::Succeeded,
            (false, true) => Verdict::NotStarted,
            (false, false) => Verdict::Failed,
        };
        Outcome { verdict, exit_code: None, message }
    }

    async fn kill(&self, worker: &Hired, remote: &Remote, reason: &str) -> Outcome {
        self.state().has_lost_worker = true;
        let mut killing = std::pin::pin!(worker.kill());
        let death = tokio::select! {
            death = &mut killing => death,
            () = worker.unkillable() => {
                remote.report_unkillable();
                killing.await
            }
        };
        self.log.note(&format!("the worker was killed, as {reason}")).await;
        death
    }
}

/// Waits for the processes that began in the worker since `since` to end. Returns false if the kill comes first.
async fn await_strays(worker: &Hired, since: Monotonic, remote: &mut Remote) -> bool {
    let mut is_signalled = false;
    while worker.has_strays(since) {
        // While another call goes on, they may be its own.
        is_signalled = is_signalled || worker.terminate_strays_if_alone(since);
        tokio::select! {
            () = sleep(STRAY_POLL) => {}
            signal = remote.signal() => if signal == Signal::Kill {
                return false;
            },
        }
    }
    true
}
