//! An attempt's calls to its handler: the run, and the hooks.

use std::{sync::Arc, time::Duration};

use daphnis_engine::{executor::Input, shard::Verdict};
use daphnis_model::{
    Blob,
    alert::AlertEvent,
    job::Handler,
    logs::AttemptId,
    name::Name,
    record::Usage,
    run::StopCause,
    time::{Monotonic, Span, to_the_second},
};
use daphnis_process::{Body, Outcome, Remote, Signal};
use parking_lot::{Mutex, MutexGuard};
use tokio::{
    sync::{OwnedSemaphorePermit, mpsc},
    time::{sleep, timeout},
};

use super::{Attempt, listing::Keys, output::ShardOutput};
use crate::{
    attempt::{alarm::Alarms, ladder::Moment},
    clock,
    log::Log,
    recovery::{Entry, Recorder},
    worker::{Context, Done, Hired, Listener, Purpose, Recipe, ToWorker, Workers},
};

const STRAY_POLL: Duration = Duration::from_millis(20);
/// An attempt shows activity this often while it waits for its worker, so that a slow start does not count as a stall.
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
    output: ShardOutput,
    keys: Option<Keys>,
    inputs: mpsc::UnboundedSender<Input>,
    recorder: Recorder,
    /// The attempt holds this permit if it has its own worker only because an earlier attempt died with a shared
    /// worker.
    own_worker: Option<OwnedSemaphorePermit>,
    state: Mutex<State>,
}

struct State {
    context: Context,
    /// This is the worker of the last call, with the id that the run has in that worker.
    worker: Option<(Hired, Option<u64>)>,
    has_lost_worker: bool,
}

impl Calls {
    pub(super) fn new(attempt: &Attempt<'_>, handler: &Handler) -> Self {
        let Attempt { services, launch, setting, log, .. } = attempt;
        let context = Context {
            namespace: services.namespace.clone(),
            job: launch.job.clone(),
            run: launch.run,
            stage: launch.spec.task(launch.stage).stage_name().map(ToString::to_string).unwrap_or_default(),
            executor: services.executor.clone(),
            shard: super::shard_number(launch),
            is_listing: attempt.keys.is_some(),
            shard_count: launch.shard_count,
            shard_param: launch.shard_param.clone(),
            param: launch.param.clone(),
            scheduled_at: to_the_second(launch.run.at),
            scheduled_date: super::scheduled_date(launch),
            previous_scheduled_at: super::previous_scheduled_at(launch),
            upstream: attempt.upstream_path(),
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
            output: attempt.output.clone(),
            keys: attempt.keys.clone(),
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

    /// Ends the worker if it serves only this attempt. Returns whether a shared worker died during the attempt, and
    /// what a worker of the attempt's own has used.
    pub async fn finish(self) -> (bool, Option<Usage>) {
        let (worker, mut usage) = (self.0.state().worker.take(), None);
        if let Some((worker, _)) = worker.filter(|_| self.0.recipe.is_exclusive()) {
            usage = Box::pin(worker.shut_down()).await.usage;
        }
        (self.0.state().has_lost_worker && (self.0.own_worker.is_some() || !self.0.recipe.is_exclusive()), usage)
    }
}

impl Listener for Shared {
    fn log(&self) -> &Arc<Log> {
        &self.log
    }

    fn on_alarm(&self, detail: &str) {
        self.alarms.raise(
            AlertEvent::Raised,
            self.log.masked(detail).chars().take(super::MESSAGE_CHARS).collect::<String>().into(),
        );
    }

    fn on_output(&self, text: String) {
        self.output.set(text.into_bytes());
    }

    fn on_shards(&self, keys: &[String]) {
        self.log.touch();
        self.keys.iter().for_each(|list| keys.iter().for_each(|key| list.add_key(key)));
    }

    fn on_checkpoint(&self, data: Blob) {
        self.state().context.checkpoint = Some(data.clone());
        _ = self.inputs.send(Input::Checkpoint(self.attempt, data));
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Returns the worker that the run was in, or a fresh worker if that one is no longer usable.
    async fn worker(&self) -> Result<(Hired, Option<u64>), Outcome> {
        if let Some(current) = self.state().worker.clone().filter(|(worker, _)| worker.is_usable()) {
            return Ok(current);
        }
        let mut hiring = std::pin::pin!(self.workers.hire(&self.recipe, Purpose::Attempt(&self.log)));
        loop {
            tokio::select! {
                biased;
                worker = &mut hiring => return worker.map(|worker| (worker, None)),
                () = sleep(WAITING_PULSE) => self.log.touch(),
            }
        }
    }

    async fn call(self: Arc<Self>, hook: Option<Moment>, mut remote: Remote) -> Outcome {
        // The hook before the stop has nothing to look at if the run never started or has died.
        if hook == Some(Moment::Before) && !self.state().worker.as_ref().is_some_and(|(worker, _)| worker.is_usable()) {
            return Outcome::success();
        }
        let (worker, of) = tokio::select! {
            biased;
            _ = remote.signal() => return Outcome::failure("it was stopped before its worker was ready"),
            worker = self.worker() => match worker {
                Ok(worker) => worker,
                Err(failure) => return failure,
            },
        };
        // A stop may have arrived while the worker was starting. That stop has not been signalled yet, but it must
        // still prevent the run.
        if hook.is_none() && self.state().context.stop_cause.is_some() {
            return Outcome::failure("it was stopped before its worker was ready");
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
                    Signal::Kill => return Box::pin(self.kill(&worker, &remote, "the handler did not end in time")).await,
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
        // Threads or processes that a run leaves behind would work beside its retry, or outlive its stop.
        let must_be_clean = is_cancelled || (hook.is_none() && ((!ok && !unavailable) || is_stopping));
        // The worker may have answered before it saw the cancel. Such an answer does not show that the handler's
        // threads have ended.
        if (is_cancelled && !cancelled)
            || (must_be_clean
                && Box::pin(timeout(grace, await_strays(&worker, started, &mut remote))).await != Ok(true))
        {
            Box::pin(self.kill(&worker, &remote, "the handler may have left threads or processes running")).await;
        }
        if ok && hook.is_none() && is_stopping {
            self.log.note("the handler returned without an error, so it may have finished its work").await;
        }
        let verdict = match (ok, unavailable) {
            (true, _) => Verdict::Succeeded,
            (false, true) => Verdict::NotStarted,
            (false, false) => Verdict::Failed,
        };
        Outcome { verdict, message: message.map(Into::into), ..Outcome::success() }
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
        // While another call is running in the worker, the processes may belong to that call.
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
