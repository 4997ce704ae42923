//! Runs one attempt from its start to its last hook.

mod alarm;
mod body;
mod checkpoint;
mod elasticjob;
mod handler;
mod http;
mod ladder;
mod log;
mod mask;
mod saturn;
mod setting;

use std::{path::PathBuf, sync::Arc, time::Duration};

pub use body::{Body, Outcome, Remote, Signal};
use checkpoint::Checkpoint;
use daphnis_engine::{
    executor::{Halt, Input, Launch},
    shard::{Ending, Verdict},
};
use daphnis_model::{
    job::{Action, Command, Convention, Hooks},
    name::Name,
    run::StopCause,
    time::Span,
};
pub use log::Log;
pub use mask::{Mask, Secrets};
use saturn::ResultFile;
pub use setting::Setting;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep, sleep_until},
};

use crate::{
    clock,
    echo::Echo,
    health::Health,
    journal::Journal,
    process::{Keepers, Spawn, Terms},
    recovery::Recorder,
    scratch::{self, Scratch},
    spool::Spool,
    worker::Workers,
};

/// Leaves time to store a checkpoint within a second of its being written.
const CHECKPOINT_POLL: Duration = Duration::from_millis(400);
const MESSAGE_CHARS: usize = 1000;

/// What all attempts of an executor share.
pub struct Services {
    pub namespace: Name,
    pub executor: Name,
    /// Where the executor was started, which is the default working folder.
    pub start_folder: PathBuf,
    pub scratch: Scratch,
    pub health: Health,
    pub recorder: Recorder,
    pub keepers: Keepers,
    pub workers: Workers,
    pub spool: Spool,
    pub journal: Journal,
    pub echo: Option<Echo>,
    pub inputs: mpsc::UnboundedSender<Input>,
}

struct Attempt<'a> {
    services: &'a Services,
    launch: &'a Launch,
    setting: Setting,
    /// There is a file only if a command may use it.
    checkpoint: Option<Checkpoint>,
    handler: Option<handler::Calls>,
    log: Arc<Log>,
    halts: watch::Receiver<Option<Halt>>,
}

pub async fn run(services: Arc<Services>, mut launch: Box<Launch>, halts: watch::Receiver<Option<Halt>>) {
    let started = Instant::now();
    if let Some(param) = saturn::local_mode_param(&launch) {
        launch.shard_param = param;
    }
    let task = launch.spec.task(launch.stage);
    let has_commands =
        matches!(task.actions().next(), Some(Action::Command(_))) || launch.spec.hooks != Hooks::default();
    let prepared = Setting::prepare(task, &services.start_folder).await.and_then(|setting| {
        let checkpoint = has_commands.then(|| Checkpoint::create(&services.scratch, &launch, setting.account.as_ref()));
        Ok((setting, checkpoint.transpose()?))
    });
    let secrets = prepared.as_ref().ok().and_then(|(setting, _)| setting.secrets.clone());
    let log = Arc::new(Log::new(&services, &launch, secrets));
    let mut shared_worker_died = false;
    let outcome = match prepared {
        Ok((setting, checkpoint)) => {
            let handler =
                task.handler().map(|handler| handler::Calls::new(&services, &launch, handler, &setting, &log));
            let mut attempt =
                Attempt { services: &services, launch: &launch, setting, checkpoint, handler, log: log.clone(), halts };
            let outcome = attempt.run().await;
            attempt.store_checkpoint(outcome.verdict == Verdict::Succeeded).await;
            if let Some(handler) = attempt.handler {
                // A force-stop, a shutdown or an outage is no reason to give each shard a worker the next time.
                let may_recur = matches!(*attempt.halts.borrow(), None | Some(Halt::Ladder(StopCause::Replaced)));
                shared_worker_died = handler.finish().await && may_recur;
            }
            if let Some(checkpoint) = attempt.checkpoint {
                checkpoint.finish(&services.scratch);
            }
            outcome
        }
        Err(error) => Outcome {
            verdict: launch.stopped.map_or(Verdict::NotStarted, Verdict::Stopped),
            ..Outcome::failure(format!("{error:#}"))
        },
    };
    let at = clock::wall();
    let Outcome { verdict, exit_code, message } = outcome;
    let message = message.map(|message| log.masked(&message).chars().take(MESSAGE_CHARS).collect::<String>());
    if let Some(message) = message.as_ref().filter(|_| verdict != Verdict::Succeeded) {
        log.note(message).await;
    }
    let log_bytes = log.finish(verdict, Span(started.elapsed().as_millis() as i64)).await;
    match verdict {
        // The engine has to know whether the fault is about this job or about the whole host.
        Verdict::NotStarted => services.health.check().await,
        Verdict::Failed => services.health.check_soon(),
        _ => {}
    }
    let ending = Ending { at, verdict, exit_code, message, log_bytes, shared_worker_died };
    _ = services.inputs.send(Input::Ended(launch.id, ending));
}

impl Attempt<'_> {
    async fn run(&mut self) -> Outcome {
        let task = self.launch.spec.task(self.launch.stage);
        let early_halt = self.launch.stopped.map(Halt::Ladder).or(*self.halts.borrow_and_update());
        if let Some(halt) = early_halt {
            return Box::pin(self.stop(None, halt)).await;
        }
        let mut result_file = None;
        let body = match (task.actions().next(), &self.handler) {
            (Some(Action::Command(command)), _) => {
                let mut spawn = Spawn { stdin: task.stdin().map(Into::into), ..self.spawn(command) };
                match task.job.convention {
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
                http::start(request, &self.setting, &setting::facts(self.services, self.launch), self.log.clone())
            }
            (_, Some(handler)) => handler.run(),
            _ => return Outcome::failure("there is nothing to run".into()),
        };
        let timeout = task.timeout().map(|timeout| Instant::now() + timeout.duration());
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
                outcome = body.exited() => {
                    let outcome = self.end_leftovers(&body, outcome).await;
                    return match &result_file {
                        Some(file) if outcome.verdict == Verdict::Succeeded => Outcome { exit_code: outcome.exit_code, ..file.outcome() },
                        _ => outcome,
                    };
                }
                halt = next_halt(&mut self.halts) => break halt,
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
                () = sleep(CHECKPOINT_POLL), if self.checkpoint.is_some() => {}
            }
            self.store_checkpoint(false).await;
        };
        // Boxed, so that the many attempts that are never stopped need no room for it.
        Box::pin(self.stop(Some(&body), halt)).await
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
        spawn
            .env
            .extend(setting::facts(self.services, self.launch).map(|(name, value)| (format!("DAPHNIS_{name}"), value)));
        if let Some(checkpoint) = &self.checkpoint {
            let file = checkpoint.path();
            let paths = [("DAPHNIS_CHECKPOINT", &*file), (scratch::VARIABLE, checkpoint.folder())];
            spawn.env.extend(paths.map(|(name, path)| (name.into(), path.display().to_string())));
        }
        spawn
    }

    /// An empty file counts only after a success: otherwise it may have been caught half rewritten.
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

async fn next_halt(halts: &mut watch::Receiver<Option<Halt>>) -> Halt {
    while halts.changed().await.is_ok() {
        if let Some(halt) = *halts.borrow_and_update() {
            return halt;
        }
    }
    std::future::pending().await
}
