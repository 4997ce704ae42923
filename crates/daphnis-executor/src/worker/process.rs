//! One worker process, from its start to its death.

use rustc_hash::FxHashMap;
use std::{
    collections::VecDeque,
    ops::Deref,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use daphnis_engine::shard::Verdict;
use daphnis_model::{
    Blob,
    cause::{LAST_OUTPUT, Reason},
    limits::CHECKPOINT_BYTES,
    name::Name,
    time::Monotonic,
};
use daphnis_process::{Body, Outcome, Output, Signal, Terms, tree, tree::ProcessId};
use nix::{sys::signal, unistd::Pid};
use parking_lot::{Mutex, MutexGuard};
use tokio::{
    io::AsyncWriteExt,
    net::unix::pipe,
    sync::{Notify, oneshot, watch},
    task::JoinSet,
    time::{Instant, sleep, sleep_until, timeout},
};

use crate::{
    log::Log,
    mask::Mask,
    worker::{
        Pool, Purpose, Recipe, channel,
        channel::Inbox,
        schedule,
        wire::{Done, FromWorker, ToWorker, VERSION},
    },
};

/// This many bytes from the end of a worker's own output are kept, to explain why the worker died.
const TAIL_BYTES: usize = 600;
/// A worker that leaves more than this many bytes unread is treated as hung.
const UNREAD_BYTES: usize = 64 << 20;
const REQUESTS_AT_ONCE: usize = 64;
/// Output that belongs to no attempt goes to the executor's own log, up to this much a minute.
const REMARK_BYTES: usize = 16 << 10;
const LAST_WORDS: Duration = Duration::from_secs(1);

/// A listener stands for the attempt that a call belongs to.
pub trait Listener: Send + Sync {
    fn log(&self) -> &Arc<Log>;
    fn on_checkpoint(&self, data: Blob);
    fn on_output(&self, text: String);
    fn on_shards(&self, keys: &[String]);
    fn on_alarm(&self, detail: &str);
}

pub struct Worker {
    recipe: Recipe,
    phase: watch::Sender<Phase>,
    state: Mutex<State>,
    has_mail: Notify,
    /// This wakes the worker's supervising task when something that the task waits for has changed.
    nudge: Notify,
    keeper: OnceLock<Pid>,
    is_unkillable: watch::Sender<bool>,
    /// The worker has been given this many attempts.
    attempts: watch::Sender<u32>,
}

#[derive(Clone)]
enum Phase {
    Starting,
    Ready,
    /// The worker has died, and its unfinished calls get this outcome.
    Dead(Outcome),
}

#[derive(Clone, Copy, PartialEq, PartialOrd, Default)]
enum Demand {
    #[default]
    Stay,
    /// The worker should exit as soon as nobody needs it.
    Retire,
    /// Its code is out of date, so it also takes no new calls.
    Replace,
    ShutDown,
    Kill,
}

#[derive(Default)]
struct State {
    demand: Demand,
    users: u32,
    calls: FxHashMap<u64, Call>,
    last_call: u64,
    has_worked: bool,
    outbox: Vec<u8>,
    announced: FxHashMap<(Name, String), bool>,
    /// These wait to hear whether a job's handler can be loaded.
    loads: FxHashMap<(Name, String), oneshot::Sender<Option<String>>>,
    /// The worker already had these processes when it said hello.
    own_processes: Vec<ProcessId>,
    mask: Option<Mask>,
    tail: VecDeque<u8>,
    /// Until the worker is ready, this is the log of the attempt for which it was started.
    start_log: Weak<Log>,
    /// This holds when the present minute began, and how many bytes have been logged in that minute.
    remarks: Option<(Instant, usize)>,
}

struct Call {
    listener: Arc<dyn Listener>,
    done: oneshot::Sender<Done>,
    is_cancelled: bool,
}

/// A worker does not exit for being idle while this handle exists.
pub struct Hired(Arc<Worker>);

impl Hired {
    pub(super) fn worker(&self) -> Arc<Worker> {
        self.0.clone()
    }

    /// Counts an attempt. After its last one, the worker exits as soon as its calls have ended.
    pub(super) fn used_for(self, purpose: Purpose) -> Self {
        if matches!(purpose, Purpose::Attempt(_)) && self.recipe.key.max_calls.is_some() {
            self.attempts.send_modify(|attempts| *attempts += 1);
            if self.is_spent() {
                self.retire();
            }
        }
        self
    }
}

impl Deref for Hired {
    type Target = Worker;

    fn deref(&self) -> &Worker {
        &self.0
    }
}

impl Clone for Hired {
    fn clone(&self) -> Self {
        self.state().users += 1;
        Self(self.0.clone())
    }
}

impl Drop for Hired {
    fn drop(&mut self) {
        let mut state = self.state();
        state.users -= 1;
        if state.users == 0 {
            self.nudge.notify_one();
        }
    }
}

impl Worker {
    pub(super) fn start(
        pool: Arc<Pool>,
        recipe: Recipe,
        purpose: Purpose,
        on_death: impl FnOnce(&Arc<Self>, &Outcome) + Send + 'static,
    ) -> Hired {
        let start_log = if let Purpose::Attempt(log) = purpose { Arc::downgrade(log) } else { Weak::new() };
        let mask = recipe.secrets.as_ref().map(Mask::new);
        let state = Mutex::new(State { users: 1, mask, start_log, ..State::default() });
        let phase = watch::Sender::new(Phase::Starting);
        let worker = Arc::new(Self {
            recipe,
            phase,
            state,
            has_mail: Notify::new(),
            nudge: Notify::new(),
            keeper: OnceLock::new(),
            is_unkillable: watch::Sender::new(false),
            attempts: watch::Sender::new(0),
        });
        let hired = Hired(worker.clone());
        tokio::spawn(async move {
            let death = worker.live(&pool).await;
            on_death(&worker, &death);
            worker.phase.send_replace(Phase::Dead(death));
            let calls = std::mem::take(&mut worker.state().calls);
            drop(calls);
        });
        hired
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Returns `None` if the worker is being replaced, shut down or killed, or has had its last attempt.
    pub(super) fn hire(self: &Arc<Self>) -> Option<Hired> {
        let mut state = self.state();
        (state.demand < Demand::Replace && !self.is_spent()).then(|| {
            state.users += 1;
            Hired(self.clone())
        })
    }

    /// Returns whether the worker has been given its last attempt.
    pub(super) fn is_spent(&self) -> bool {
        self.is_limit(*self.attempts.borrow())
    }

    fn is_limit(&self, attempts: u32) -> bool {
        self.recipe.key.max_calls.is_some_and(|limit| attempts >= limit)
    }

    /// Returns once the worker has died, or has been given its last attempt.
    pub(super) async fn end_of_service(&self) {
        let mut attempts = self.attempts.subscribe();
        tokio::select! {
            _ = self.death() => {}
            _ = attempts.wait_for(|attempts| self.is_limit(*attempts)) => {}
        }
    }

    pub fn is_usable(&self) -> bool {
        self.state().demand < Demand::ShutDown
    }

    pub(super) fn has_worked(&self) -> bool {
        self.state().has_worked
    }

    pub(super) async fn ready(&self) -> Result<(), Outcome> {
        match self.phase.subscribe().wait_for(|phase| !matches!(phase, Phase::Starting)).await.as_deref() {
            Ok(Phase::Dead(death)) => Err(death.clone()),
            _ => Ok(()),
        }
    }

    /// Returns once every process of the worker is gone.
    pub async fn death(&self) -> Outcome {
        match self.phase.subscribe().wait_for(|phase| matches!(phase, Phase::Dead(_))).await.as_deref() {
            Ok(Phase::Dead(death)) => death.clone(),
            _ => Outcome::lease_lost(),
        }
    }

    /// Returns once a kill has met a process of the worker that may not be signalled.
    pub async fn unkillable(&self) {
        _ = self.is_unkillable.subscribe().wait_for(|is_unkillable| *is_unkillable).await;
    }

    pub fn keeper(&self) -> Option<Pid> {
        self.keeper.get().copied()
    }

    fn demand(&self, demand: Demand) {
        let mut state = self.state();
        if state.demand < demand {
            state.demand = demand;
            self.nudge.notify_one();
        }
    }

    pub(super) fn retire(&self) {
        self.demand(Demand::Retire);
    }

    pub(super) fn replace(&self) {
        self.demand(Demand::Replace);
    }

    pub async fn shut_down(&self) -> Outcome {
        self.demand(Demand::ShutDown);
        self.death().await
    }

    pub async fn kill(&self) -> Outcome {
        self.demand(Demand::Kill);
        self.death().await
    }

    pub fn send(&self, message: &ToWorker<'_>) {
        let outbox = &mut self.state().outbox;
        // Writing to memory cannot fail.
        _ = serde_json::to_writer(&mut *outbox, message);
        outbox.push(b'\n');
        self.has_mail.notify_one();
    }

    /// The returned receiver fails if the worker dies before it answers the call.
    pub fn open_call(&self, listener: Arc<dyn Listener>) -> (u64, oneshot::Receiver<Done>) {
        let (done, answer) = oneshot::channel();
        let mut state = self.state();
        state.last_call += 1;
        let id = state.last_call;
        if !matches!(*self.phase.borrow(), Phase::Dead(_)) {
            state.calls.insert(id, Call { listener, done, is_cancelled: false });
        }
        (id, answer)
    }

    /// Returns whether the call was still open.
    pub fn cancel(&self, id: u64) -> bool {
        let is_open = self.state().calls.get_mut(&id).map(|call| call.is_cancelled = true).is_some();
        self.send(&ToWorker::Cancel { id });
        is_open
    }

    pub(super) fn announce(&self, job: &Name, handler: &str, enabled: bool) {
        if self.state().announced.insert((job.clone(), handler.into()), enabled) != Some(enabled) {
            self.send(&ToWorker::Job { job, handler, enabled });
        }
    }

    /// Returns why the worker cannot load the handler, or `None` if it can. This never returns if the worker's SDK does
    /// not know the question.
    pub(super) async fn load_problem(&self, job: &Name, handler: &str) -> Option<String> {
        let (asker, answer) = oneshot::channel();
        self.state().loads.insert((job.clone(), handler.into()), asker);
        self.send(&ToWorker::Load { job, handler });
        let Ok(problem) = answer.await else { return std::future::pending().await };
        problem.map(|problem| self.masked(problem))
    }

    fn masked(&self, text: String) -> String {
        self.recipe.secrets.as_ref().map(|secrets| secrets.hide(&text)).unwrap_or(text)
    }

    /// Passes on a job's state, if the worker knows the job. With `None`, the job has left this executor.
    pub(super) fn set_enabled(&self, job: &Name, enabled: Option<bool>) {
        let known: Vec<String> =
            self.state().announced.keys().filter(|(name, _)| name == job).map(|(_, handler)| handler.clone()).collect();
        for handler in known {
            match enabled {
                Some(enabled) => self.announce(job, &handler, enabled),
                None => _ = self.state().announced.remove(&(job.clone(), handler)),
            }
        }
    }

    fn strays(&self, since: Monotonic) -> Vec<Pid> {
        let processes = self.keeper.get().map(|keeper| tree::descendants(*keeper)).unwrap_or_default();
        let state = self.state();
        // Start times are rounded down, to a hundredth of a second.
        let is_stray = |process: &ProcessId| process.started_at + 10 >= since && !state.own_processes.contains(process);
        let is_alive = !matches!(*self.phase.borrow(), Phase::Dead(_));
        processes.into_iter().filter(|process| is_alive && is_stray(process)).map(ProcessId::pid).collect()
    }

    /// Whether a process that began in the worker since that monotonic time is still there.
    pub fn has_strays(&self, since: Monotonic) -> bool {
        !self.strays(since).is_empty()
    }

    /// Sends SIGTERM to the stray processes, but only if every open call is being stopped. Returns whether that was so.
    pub fn terminate_strays_if_alone(&self, since: Monotonic) -> bool {
        let is_alone = self.state().calls.values().all(|call| call.is_cancelled);
        self.strays(since).into_iter().filter(|_| is_alone).for_each(|pid| _ = signal::kill(pid, signal::SIGTERM));
        is_alone
    }

    /// Runs the worker until it dies, and returns the outcome for its unfinished calls.
    async fn live(self: &Arc<Self>, pool: &Pool) -> Outcome {
        let mut spawn = self.recipe.key.spawn.clone();
        spawn.env.extend(
            [("DAPHNIS_NAMESPACE", pool.session.namespace().name), ("DAPHNIS_EXECUTOR", pool.session.me().name)]
                .map(|(key, name)| (key.into(), name.to_string())),
        );
        let (pipe, mut inbox) = match channel::open(&pool.scratch, &mut spawn) {
            Ok(channel) => channel,
            Err(error) => return Outcome::not_started(format!("cannot make a channel for the worker: {error:#}")),
        };
        let terms = Terms { attempt: None, lease_extension: self.recipe.key.lease_extension };
        let body = pool.keepers.spawn(spawn, terms, self.clone());
        let ending = tokio::select! {
            biased;
            () = self.supervise() => None,
            Err(problem) = self.read(&mut inbox, pool) => Some(Err(problem)),
            Err(problem) = self.write(pipe) => Some(Err(problem)),
            exit = body.exited() => Some(Ok(exit)),
        };
        let was_leaving = std::mem::replace(&mut self.state().demand, Demand::Kill) >= Demand::ShutDown;
        self.bury(&body, &mut inbox, matches!(ending, Some(Ok(_)))).await;

        // A worker gets its first call only after its hello, so until then no job's code has run.
        let (what, failure): (_, fn(String) -> Outcome) = match *self.phase.borrow() {
            Phase::Starting => ("the worker did not start", Outcome::not_started),
            _ => ("the worker failed", Outcome::failure),
        };
        let tail = quote(self.state().tail.make_contiguous());
        let death = match ending {
            Some(Ok(exit)) if exit.verdict == Verdict::Interrupted => exit,
            Some(Ok(exit)) if matches!(exit.message, Some(Reason::OutOfMemory { .. })) => exit,
            Some(Ok(exit)) if !was_leaving => {
                failure(format!("{what}: {}{tail}", exit.message.unwrap_or("it exited".into())))
            }
            Some(Err(problem)) if !was_leaving => failure(format!("{what}: {problem:#}{tail}")),
            _ => Outcome {
                verdict: Verdict::Interrupted,
                ..Outcome::failure("its worker was killed to stop another attempt")
            },
        };
        Outcome { usage: body.gone().await.usage, ..death }
    }

    /// Kills what is left of the worker. A call that finished just before the worker exited keeps its outcome.
    async fn bury(&self, body: &Body, inbox: &mut Inbox, has_exited: bool) {
        body.signal(Signal::Kill);
        tokio::select! {
            _ = body.gone() => {}
            () = body.unkillable() => drop(self.is_unkillable.send_replace(true)),
        }
        body.gone().await;
        while has_exited
            && inbox.has_more()
            && let Ok(Ok(message)) = timeout(LAST_WORDS, inbox.next()).await
        {
            self.pass_on(message).await;
        }
    }

    /// Returns when it is time to kill the worker.
    async fn supervise(&self) {
        let mut idle_since = Instant::now();
        loop {
            let (demand, is_idle) = {
                let mut state = self.state();
                let is_over =
                    state.demand >= Demand::Retire || idle_since.elapsed() >= self.recipe.idle_timeout.duration();
                if state.users == 0 && state.demand < Demand::ShutDown && is_over {
                    state.demand = Demand::ShutDown;
                }
                (state.demand, state.users == 0)
            };
            match demand {
                Demand::Kill => return,
                Demand::ShutDown if matches!(*self.phase.borrow(), Phase::Starting) => return,
                Demand::ShutDown => break,
                _ => {}
            }
            tokio::select! {
                () = self.nudge.notified() => idle_since = Instant::now(),
                () = sleep_until(idle_since + self.recipe.idle_timeout.duration()), if is_idle => {}
            }
        }
        self.send(&ToWorker::Shutdown);
        sleep(self.recipe.grace.duration()).await;
    }

    async fn write(&self, mut pipe: pipe::Sender) -> Result<()> {
        loop {
            self.has_mail.notified().await;
            let lines = std::mem::take(&mut self.state().outbox);
            pipe.write_all(&lines).await?;
        }
    }

    async fn read(self: &Arc<Self>, inbox: &mut Inbox, pool: &Pool) -> Result<()> {
        let limit = self.recipe.start_timeout;
        match timeout(limit.duration(), inbox.next()).await {
            Ok(Ok(FromWorker::Hello { protocol: VERSION })) => {}
            Ok(Ok(FromWorker::Hello { protocol })) => {
                bail!("it speaks protocol {protocol}, and this executor {VERSION}; upgrade the older")
            }
            Ok(Ok(_)) => bail!("its first message was not `hello`"),
            Ok(Err(problem)) => return Err(problem),
            Err(_) => bail!(
                "it was not ready within its start_timeout of {limit}; raise that, or check that the program is a worker"
            ),
        }
        self.state().own_processes = self.keeper.get().map(|keeper| tree::descendants(*keeper)).unwrap_or_default();
        self.state().start_log = Weak::new();
        self.phase.send_replace(Phase::Ready);
        let mut requests = JoinSet::new();
        loop {
            match inbox.next().await? {
                FromWorker::SetSchedule { request, job, schedule } => {
                    while requests.try_join_next().is_some() {}
                    ensure!(self.state().outbox.len() < UNREAD_BYTES, "it does not read its channel");
                    let (worker, namespace) = (self.clone(), pool.session.namespace());
                    if requests.len() >= REQUESTS_AT_ONCE {
                        self.send(&ToWorker::Reply {
                            request,
                            error: Some(format!("more than {REQUESTS_AT_ONCE} changes at once")),
                        });
                        continue;
                    }
                    let executor = pool.session.me().name;
                    requests.spawn(async move {
                        let error = schedule::set(&namespace, &executor, &job, &schedule)
                            .await
                            .err()
                            .map(|error| format!("{error:#}"));
                        worker.send(&ToWorker::Reply { request, error });
                    });
                }
                message => self.pass_on(message).await,
            }
            inbox.take_turns().await;
        }
    }

    async fn pass_on(&self, message: FromWorker) {
        let listener = |id| self.state().calls.get(&id).map(|call| call.listener.clone());
        match message {
            FromWorker::Done { id, ok, message, cancelled, unavailable } => {
                let call = {
                    let mut state = self.state();
                    state.has_worked = true;
                    state.calls.remove(&id)
                };
                call.map(|call| call.done.send(Done { ok, message, cancelled, unavailable }));
            }
            FromWorker::Loaded { job, handler, error } => {
                _ = self.state().loads.remove(&(job, handler)).map(|asker| asker.send(error));
            }
            FromWorker::Log { id, text } if let Some(listener) = listener(id) => {
                for piece in text.as_bytes().chunks(32 << 10) {
                    listener.log().write(piece).await;
                }
            }
            FromWorker::Progress { id, message } if let Some(listener) = listener(id) => match message {
                Some(message) => listener.log().write(format!("{message}\n").as_bytes()).await,
                None => listener.log().touch(),
            },
            FromWorker::Checkpoint { id, data } if let Some(listener) = listener(id) => {
                listener.log().touch();
                if data.0.len() > CHECKPOINT_BYTES {
                    return listener.log().note("the checkpoint is over the limit of 4 KiB, and was not stored").await;
                }
                listener.on_checkpoint(data);
            }
            FromWorker::Output { id, text } if let Some(listener) = listener(id) => listener.on_output(text),
            FromWorker::Shards { id, keys } if let Some(listener) = listener(id) => listener.on_shards(&keys),
            FromWorker::Alarm { id, level, title, message } => {
                let [level, title, message] = [level, title, message].map(Option::unwrap_or_default);
                let alarm = self.masked(format!("alarm ({level}): {title}: {message}"));
                self.remark(alarm.as_bytes());
                if let Some(listener) = id.and_then(listener) {
                    listener.on_alarm(&alarm);
                    listener.log().note(&alarm).await;
                }
            }
            _ => {}
        }
    }

    fn remark(&self, text: &[u8]) {
        let mut state = self.state();
        state.remarks.take_if(|(since, _)| since.elapsed() > Duration::from_secs(60));
        let (_, spent) = state.remarks.get_or_insert((Instant::now(), 0));
        let text = &text[..text.len().min(REMARK_BYTES - *spent)];
        *spent += text.len();
        let program = self.recipe.key.spawn.argv.last().map_or("", String::as_str);
        for line in String::from_utf8_lossy(text).lines().filter(|line| !line.is_empty()) {
            tracing::info!("worker `{program:.60}`: {line}");
        }
    }
}

/// Returns the end of a worker's output for a message. A first line whose start is missing is left out.
fn quote(tail: &[u8]) -> String {
    let text = String::from_utf8_lossy(tail);
    let whole_lines = text.trim_end().split_once('\n').filter(|_| tail.len() == TAIL_BYTES);
    match whole_lines.map_or(&*text, |(_, rest)| rest).trim() {
        "" => String::new(),
        text => format!("{LAST_OUTPUT}{text}"),
    }
}

/// Receives the worker's own standard output and standard error.
impl Output for Worker {
    async fn write(&self, bytes: &[u8]) {
        let (bytes, log) = {
            let mut state = self.state();
            let bytes = state.mask.as_mut().map_or_else(|| bytes.to_vec(), |mask| mask.push(bytes));
            state.tail.extend(&bytes[bytes.len().saturating_sub(TAIL_BYTES)..]);
            let excess = state.tail.len().saturating_sub(TAIL_BYTES);
            state.tail.drain(..excess);
            let is_attributable = state.calls.len() == 1 && self.recipe.key.owner.is_some();
            let of_call =
                state.calls.values().next().filter(|_| is_attributable).map(|call| call.listener.log().clone());
            (bytes, of_call.or_else(|| state.start_log.upgrade()))
        };
        match log {
            Some(log) => log.write(&bytes).await,
            None => self.remark(&bytes),
        }
    }

    fn starts_below(&self, keeper: Pid) {
        _ = self.keeper.set(keeper);
    }
}
