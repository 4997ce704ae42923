//! Runs one attempt from its start to its last hook.

mod alarm;
mod checkpoint;
mod elasticjob;
mod handler;
mod http;
mod ladder;
mod listing;
mod output;
mod saturn;
pub mod upstream;

use std::{path::PathBuf, sync::Arc};

use checkpoint::Checkpoint;
use daphnis_engine::{
    executor::{Halt, Input, Launch},
    shard::{Ending, Verdict},
};
use daphnis_model::{
    alert::AlertEvent,
    cause::{BACKGROUND_KILLED, Reason},
    chain::Inputs,
    explanation::AlertDetail,
    job::{Action, Command, Convention, UpstreamIn},
    keys::{LISTING, NewList},
    name::Name,
    run::StopCause,
    time::{Span, to_the_second},
};
use daphnis_process::{Body, Keepers, Outcome, Signal, Spawn, Terms};
use ladder::{CHECKPOINT_POLL, Hook, Ladder, Moment, Target, next_halt};
use listing::{Keys, Stdout};
use output::ShardOutput;
use saturn::ResultFile;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep, sleep_until},
};
use upstream::UpstreamFile;

use crate::{
    clock, echo::Echo, health::Health, journal::Journal, log::Log, recovery::Recorder, scratch, scratch::Scratch,
    setting::Setting, spool::Spool, worker::Workers,
};

const MESSAGE_CHARS: usize = 1000;

/// All attempts of an executor share these services.
pub struct Services {
    pub namespace: Name,
    pub executor: Name,
    /// The executor was started in this folder, which is the default working folder.
    pub start_folder: PathBuf,
    pub scratch: Scratch,
    pub health: Health,
    pub recorder: Recorder,
    pub keepers: Keepers,
    pub workers: Workers,
    pub spool: Spool,
    pub journal: Journal,
    pub upstream: upstream::Upstream,
    pub echo: Option<Echo>,
    pub inputs: mpsc::UnboundedSender<Input>,
}

struct Attempt<'a> {
    services: &'a Services,
    launch: &'a Launch,
    setting: Setting,
    /// The attempt has a checkpoint file only if a command may use it.
    checkpoint: Option<Checkpoint>,
    handler: Option<handler::Calls>,
    /// An `http` job gets the list itself, and commands and handlers get a file.
    upstream: Option<upstream::List>,
    upstream_file: Option<UpstreamFile>,
    output: ShardOutput,
    /// Only a listing has these.
    keys: Option<Keys>,
    log: Arc<Log>,
    halts: watch::Receiver<Option<Halt>>,
}

pub async fn run(services: Arc<Services>, mut launch: Box<Launch>, halts: watch::Receiver<Option<Halt>>) {
    let started = Instant::now();
    if let Some(param) = saturn::local_mode_param(&launch) {
        launch.shard_param = param;
    }
    let task = launch.spec.task(launch.stage);
    let has_commands = matches!(task.actions().next(), Some(Action::Command(_))) || task.hooks().is_some();
    let prepared = Setting::prepare(task, &services.start_folder).await.and_then(|setting| {
        let checkpoint = has_commands.then(|| Checkpoint::create(&services.scratch, &launch, setting.account.as_ref()));
        Ok((setting, checkpoint.transpose()?))
    });
    let secrets = prepared.as_ref().ok().and_then(|(setting, _)| setting.secrets.clone());
    let log = Arc::new(Log::new(services.spool.clone(), services.echo.as_ref(), &launch, secrets));
    let (mut shared_worker_died, mut output, mut list) = (false, None, None);
    let outcome = match prepared {
        Ok((setting, checkpoint)) => {
            let mut attempt = Attempt {
                services: &services,
                launch: &launch,
                setting,
                checkpoint,
                handler: None,
                upstream: None,
                upstream_file: None,
                output: ShardOutput::default(),
                keys: task.is_listing.then(Keys::default),
                log: log.clone(),
                halts,
            };
            let mut outcome = attempt.run().await;
            if outcome.verdict == Verdict::Succeeded {
                match attempt.results().await {
                    Ok(results) => (output, list) = results,
                    Err(reason) => (outcome.verdict, outcome.message) = (Verdict::Failed, Some(reason)),
                }
            }
            attempt.store_checkpoint(outcome.verdict == Verdict::Succeeded).await;
            if let Some(handler) = attempt.handler {
                // A force-stop, a shutdown or an outage is no reason to give each shard a worker the next time.
                let may_recur = matches!(*attempt.halts.borrow(), None | Some(Halt::Ladder(StopCause::Replaced)));
                let (has_lost_shared_worker, usage) = handler.finish().await;
                (shared_worker_died, outcome.usage) = (has_lost_shared_worker && may_recur, usage);
            }
            if let Some(checkpoint) = attempt.checkpoint {
                checkpoint.finish(&services.scratch);
            }
            outcome
        }
        Err(error) => Outcome {
            verdict: launch.stopped.map_or(Verdict::NotStarted, Verdict::Stopped),
            ..Outcome::not_started(format!("{error:#}"))
        },
    };
    let at = clock::wall();
    let Outcome { verdict, exit_code, message, usage } = outcome;
    let message = message.map(|reason| reason.map_text(|text| log.masked(&text).chars().take(MESSAGE_CHARS).collect()));
    if let Some(message) = message.as_ref().filter(|_| verdict != Verdict::Succeeded) {
        log.note(&message.to_string()).await;
    }
    let log_bytes = log.finish(verdict, Span(started.elapsed().as_millis() as i64)).await;
    match verdict {
        // The engine has to know whether the fault is about this job or about the whole host.
        Verdict::NotStarted => Box::pin(services.health.check()).await,
        Verdict::Failed => services.health.check_soon(),
        _ => {}
    }
    let ending = Ending { at, verdict, exit_code, message, log_bytes, shared_worker_died, output, usage, list };
    _ = services.inputs.send(Input::Ended(launch.id, ending));
}

impl Attempt<'_> {
    /// Returns the output of an attempt that has succeeded or, for a listing, its keys.
    async fn results(&mut self) -> Result<(Option<String>, Option<Arc<NewList>>), Reason> {
        let output = self.output.take(self.checkpoint.as_ref().map(Checkpoint::folder))?;
        let Some((keys, unfinished)) = self.keys.take().zip(self.launch.unfinished_keys.clone()) else {
            return Ok((output, None));
        };
        output.iter().for_each(|lines| keys.add_lines(&format!("\n{lines}")));
        let list = keys.into_list(unfinished).await?;
        if list.left_out > 0 {
            self.log.note(&Reason::Listed { keys: list.count.keys, left_out: list.left_out }.to_string()).await;
        }
        Ok((None, Some(list.into())))
    }

    /// Gets the upstream results ready. A halt ends the wait for the store.
    async fn fetch_upstream(&mut self, inputs: &Inputs) -> Result<(), Outcome> {
        let list = tokio::select! {
            biased;
            list = self.services.upstream.list(inputs.upstream.as_ref()) => list,
            _ = next_halt(&mut self.halts) => Ok(None),
        };
        self.upstream = list.clone().ok().flatten();
        if self.checkpoint.is_some() || self.launch.spec.task(self.launch.stage).handler().is_some() {
            let file =
                UpstreamFile::create(&self.services.scratch, self.setting.account.as_ref(), self.upstream.as_ref());
            self.upstream_file = Some(file.await.map_err(|error| Outcome::not_started(format!("{error:#}")))?);
        }
        list.map(drop).map_err(Outcome::failure)
    }

    async fn run(&mut self) -> Outcome {
        let task = self.launch.spec.task(self.launch.stage);
        let declines_upstream = task.http().is_some_and(|http| http.upstream == Some(UpstreamIn::None));
        let fetched = match self.launch.inputs.as_ref().filter(|_| !declines_upstream) {
            Some(inputs) => Box::pin(self.fetch_upstream(inputs)).await,
            None => Ok(()),
        };
        self.handler = task.handler().map(|handler| handler::Calls::new(self, handler));
        let early_halt = self.launch.stopped.map(Halt::Ladder).or(*self.halts.borrow_and_update());
        if let Some(halt) = early_halt {
            return Box::pin(self.ladder().stop(None, halt)).await;
        } else if let Err(outcome) = fetched {
            return outcome;
        }
        let (mut result_file, mut stdout) = (None, None);
        let body = match (task.actions().next(), &self.handler) {
            (Some(Action::Command(command)), _) => {
                let mut spawn = Spawn { stdin: task.stdin().map(Into::into), ..self.spawn(command) };
                match task.job.convention {
                    _ if task.is_listing => match Stdout::attach(&self.services.scratch, &mut spawn) {
                        Ok(pipe) => stdout = Some(pipe),
                        Err(error) => return Outcome::not_started(format!("cannot make a pipe for the keys: {error}")),
                    },
                    Some(Convention::Saturn) => match ResultFile::create(&self.services.scratch, &spawn) {
                        Ok(file) => saturn::adapt(&mut spawn, command, result_file.insert(file)),
                        Err(error) => return Outcome::not_started(format!("cannot create the result file: {error}")),
                    },
                    Some(Convention::ElasticJob) => elasticjob::adapt(&mut spawn, command, self.services, self.launch),
                    Some(Convention::Cron) | None => {}
                }
                self.start(spawn)
            }
            (Some(Action::Http(request)), _) => {
                if task.job.convention == Some(Convention::ElasticJob) {
                    self.setting.headers.push(elasticjob::header(self.services, self.launch));
                }
                match http::start(request, self) {
                    Ok(body) => body,
                    Err(reason) => return Outcome::failure(reason),
                }
            }
            (_, Some(handler)) => handler.run(),
            _ => return Outcome::failure("there is nothing to run"),
        };
        let Some(stdout) = stdout else { return self.watch(&body, result_file).await };
        let (keys, log) = (self.keys.clone().unwrap_or_default(), self.log.clone());
        // The pipe is read until the tree is gone, so that a full pipe never keeps a process from ending.
        let copy = async {
            Box::pin(stdout.copy(&keys, &log)).await;
            body.signal(Signal::Kill);
            std::future::pending().await
        };
        let outcome = tokio::select! {
            outcome = Box::pin(self.watch(&body, None)) => outcome,
            never = copy => never,
        };
        Box::pin(stdout.copy_rest(&keys, &log)).await;
        match outcome.verdict {
            Verdict::Failed if keys.is_too_large() => Outcome { message: Some(Reason::ListTooLarge), ..outcome },
            _ => outcome,
        }
    }

    /// Waits for the body to end by itself, or ends it for a halt or a time limit.
    async fn watch(&mut self, body: &Body, result_file: Option<ResultFile>) -> Outcome {
        let task = self.launch.spec.task(self.launch.stage);
        let timeout = task.timeout().map(|timeout| Instant::now() + timeout.duration());
        // The schedulers that a convention stands for let background work finish, so there it is part of the attempt.
        let awaits_all = task.job.convention.is_some() && !task.job.service;
        let halt = loop {
            let stall = task.stall_timeout().map(|limit| self.log.last_activity() + limit.duration());
            let (deadline, cause) = [(timeout, StopCause::Timeout), (stall, StopCause::Stalled)]
                .into_iter()
                .filter_map(|(at, cause)| Some((at?, cause)))
                .min()
                .unzip();
            if let Some(cause) = cause.filter(|_| deadline <= Some(Instant::now())) {
                break Halt::Ladder(cause);
            }
            tokio::select! {
                biased;
                outcome = async { if awaits_all { body.gone().await; } body.exited().await } => {
                    let (last, outcome) = match body.is_gone() {
                        true => (body.gone().await, outcome),
                        false => Box::pin(self.end_leftovers(body, outcome, timeout)).await,
                    };
                    let outcome = match (outcome.verdict, last.verdict) {
                        (Verdict::Succeeded, Verdict::Failed | Verdict::Interrupted) if awaits_all => last,
                        (Verdict::Succeeded, Verdict::Failed | Verdict::Interrupted) => {
                            Outcome { message: Some(BACKGROUND_KILLED.into()), usage: last.usage, ..outcome }
                        }
                        _ => Outcome { usage: last.usage, ..outcome },
                    };
                    return match &result_file {
                        Some(file) if outcome.verdict == Verdict::Succeeded => Outcome { exit_code: outcome.exit_code, usage: outcome.usage, ..file.outcome() },
                        _ => outcome,
                    };
                }
                halt = next_halt(&mut self.halts) => break halt,
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
                () = sleep(CHECKPOINT_POLL) => {}
            }
            self.log.catch_up().await;
            self.store_checkpoint(false).await;
        };
        // The future is boxed, so that the many attempts that are never stopped need no memory for it.
        Box::pin(self.ladder().stop(Some(body), halt)).await
    }

    /// Deals with the processes that outlive the main one. Returns how the tree ended, and the attempt's outcome.
    async fn end_leftovers(&mut self, body: &Body, outcome: Outcome, timeout: Option<Instant>) -> (Outcome, Outcome) {
        let may_finish = outcome.verdict == Verdict::Succeeded && !self.launch.spec.service;
        if may_finish && let Some(last) = self.ladder().await_leftovers(body, timeout).await {
            return (last, outcome);
        }
        let killed = may_finish.then(|| BACKGROUND_KILLED.into());
        (self.ladder().end_leftovers(body).await, Outcome { message: outcome.message.or(killed), ..outcome })
    }

    fn ladder(&mut self) -> Ladder<'_, Self> {
        Ladder { halts: self.halts.clone(), grace: self.launch.spec.grace(), target: self }
    }

    fn hook_command(&self, moment: Moment) -> Option<&Command> {
        let hooks = self.launch.spec.task(self.launch.stage).hooks()?;
        if moment == Moment::Before { hooks.before_force_stop.as_ref() } else { hooks.post_force_stop.as_ref() }
    }

    fn start_hook_command(&self, command: &Command, cause: StopCause) -> Body {
        let mut spawn = self.spawn(command);
        spawn.env.push(("DAPHNIS_STOP_CAUSE".into(), cause.to_string()));
        self.start(spawn)
    }

    fn start(&self, spawn: Spawn) -> Body {
        let terms = Terms { attempt: Some(self.launch.id), lease_extension: self.launch.lease_extension };
        self.services.keepers.spawn(spawn, terms, self.log.clone())
    }

    fn spawn(&self, command: &Command) -> Spawn {
        let mut spawn = self.setting.spawn(command);
        spawn.env.extend(facts(self.services, self.launch).map(|(name, value)| (format!("DAPHNIS_{name}"), value)));
        if let Some(checkpoint) = &self.checkpoint {
            let (file, output) = (checkpoint.path(), output::file_in(checkpoint.folder()));
            let paths = [
                ("DAPHNIS_CHECKPOINT", &*file),
                ("DAPHNIS_OUTPUT", &*output),
                (scratch::VARIABLE, checkpoint.folder()),
            ];
            spawn.env.extend(paths.map(|(name, path)| (name.into(), path.display().to_string())));
        }
        spawn.env.extend(self.upstream_path().map(|path| ("DAPHNIS_UPSTREAM".into(), path)));
        spawn
    }

    fn upstream_path(&self) -> Option<String> {
        self.upstream_file.as_ref().map(|file| file.path.display().to_string())
    }

    /// An empty file counts only after a success. At other times the job may be in the middle of rewriting the file.
    async fn store_checkpoint(&mut self, may_be_empty: bool) {
        match self.checkpoint.as_mut().map_or(Ok(None), |checkpoint| checkpoint.take_change(may_be_empty)) {
            Ok(Some(data)) => {
                self.log.touch();
                _ = self.services.inputs.send(Input::Checkpoint(self.launch.id, data));
            }
            Ok(None) => {}
            Err(problem) => self.log.note(problem).await,
        }
    }
}

impl Target for Attempt<'_> {
    fn hooks(&self, moment: Moment) -> Vec<Hook> {
        let handler = self.handler.as_ref().map(|_| Hook::Handler);
        handler.into_iter().chain(self.hook_command(moment).map(|_| Hook::Command)).collect()
    }

    fn start_hook(&self, moment: Moment, hook: Hook, cause: StopCause) -> Option<Body> {
        match hook {
            Hook::Handler => Some(self.handler.as_ref()?.hook(moment, cause)),
            Hook::Command => Some(self.start_hook_command(self.hook_command(moment)?, cause)),
        }
    }

    fn report_stopping(&self, cause: StopCause) {
        _ = self.services.inputs.send(Input::Stopping(self.launch.id, cause));
    }

    fn report_unkillable(&self, problem: &str) {
        let Launch { id, job, shard, .. } = self.launch;
        tracing::error!("shard {shard} of `{job}`: {problem}");
        _ = self.services.inputs.send(Input::Unkillable(*id));
        let detail = AlertDetail::Unkillable { shard: *shard, executor: self.services.executor.clone() };
        alarm::Alarms::new(self.services, self.launch).raise(AlertEvent::Unkillable, detail);
    }

    async fn note(&self, text: &str) {
        self.log.note(text).await;
    }

    async fn poll_checkpoint(&mut self) {
        self.store_checkpoint(false).await;
    }
}

/// The number of a listing means nothing to the job.
fn shard_number(launch: &Launch) -> u32 {
    if launch.shard == LISTING { 0 } else { launch.shard }
}

fn scheduled_date(launch: &Launch) -> String {
    launch.zone.date(launch.run.at).to_string()
}

fn previous_scheduled_at(launch: &Launch) -> String {
    let of_chain = launch.inputs.as_ref().and_then(|inputs| inputs.previous);
    of_chain.or_else(|| launch.spec.previous_fire(launch.run.at)).map(to_the_second).unwrap_or_default()
}

/// Returns the facts that an attempt is told. Each name is the part of the variable's name after `DAPHNIS_`.
fn facts(services: &Services, launch: &Launch) -> [(&'static str, String); 14] {
    [
        ("NAMESPACE", services.namespace.to_string()),
        ("JOB", launch.job.to_string()),
        ("RUN", launch.run.to_string()),
        ("STAGE", launch.spec.task(launch.stage).stage_name().map(ToString::to_string).unwrap_or_default()),
        ("EXECUTOR", services.executor.to_string()),
        ("SHARD", shard_number(launch).to_string()),
        ("SHARD_COUNT", launch.shard_count.to_string()),
        ("SHARD_PARAM", launch.shard_param.clone()),
        ("PARAM", launch.param.clone()),
        ("SCHEDULED_AT", to_the_second(launch.run.at)),
        ("SCHEDULED_DATE", scheduled_date(launch)),
        ("PREVIOUS_SCHEDULED_AT", previous_scheduled_at(launch)),
        ("ATTEMPT", launch.attempt.to_string()),
        ("FENCE", launch.id.fence.to_string()),
    ]
}
