//! Manages workers: which attempts share one, when one starts and ends, and the wait after one has failed.

mod channel;
mod process;
mod resident;
mod schedule;
mod wire;

use rustc_hash::FxHashMap;
use std::{path::PathBuf, sync::Arc, time::Duration};

use daphnis_engine::{
    executor::{HandlerJob, Input},
    shard::Verdict,
};
use daphnis_model::{
    job::{Handler, Isolation, JobSpec},
    name::{Name, Uid},
    time::{Millis, Span},
};
use daphnis_process::{Keepers, Outcome, Spawn};
use futures_util::future::join_all;
use parking_lot::{Mutex, MutexGuard};
use process::Worker;
pub use process::{Hired, Listener};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    task::JoinSet,
    time::{Instant, sleep_until},
};
pub use wire::{Context, Done, ToWorker};

use crate::{log::Log, mask::Secrets, scratch::Scratch, session::CurrentSession, setting::Setting};

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// At most this many attempts at once get their own worker because a shared worker died. A worker can be a whole JVM,
/// so hundreds would use up the host's memory. The other attempts share again, and have their turn next time.
const OWN_WORKERS: usize = 32;

/// Workers of the same kind can replace each other.
#[derive(Clone, PartialEq, Eq, Hash)]
struct WorkerKind {
    spawn: Spawn,
    /// This names the job and its revision. It is `None` if the worker is shared.
    owner: Option<(Uid, u32)>,
    /// An exclusive worker serves only one attempt.
    is_exclusive: bool,
    /// A worker is killed whole, so its attempts have to tolerate an outage equally long.
    lease_extension: Millis,
    /// A worker is given no more attempts than this.
    max_calls: Option<u32>,
}

/// Why a worker is wanted.
#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    /// If a worker has to be started, what it prints until it is ready goes to this attempt's log.
    Attempt(&'a Arc<Log>),
    /// The worker is kept ready for later attempts, so this does not count towards `max_calls`.
    Standby,
}

/// A recipe says how to start a worker.
#[derive(Clone)]
pub struct Recipe {
    key: WorkerKind,
    secrets: Option<Arc<Secrets>>,
    start_timeout: Span,
    /// A resident worker is kept in use by its job, and exits as soon as the job releases it.
    idle_timeout: Span,
    grace: Span,
}

impl Recipe {
    pub fn new(
        revision: (Uid, u32),
        job: &JobSpec,
        handler: &Handler,
        setting: &Setting,
        lease_extension: Millis,
    ) -> Self {
        let isolation = handler.isolation(job);
        // The listing or another stage may be the first to start the job's worker.
        let same_worker = job.handlers().filter(|other| other.worker == handler.worker);
        let slowest_to_start = same_worker.max_by_key(|other| other.start_timeout);
        Self {
            key: WorkerKind {
                spawn: setting.spawn(&handler.worker),
                owner: (isolation != Isolation::Shared).then_some(revision),
                is_exclusive: isolation == Isolation::Attempt,
                lease_extension,
                max_calls: handler.max_calls,
            },
            secrets: setting.secrets.clone(),
            start_timeout: slowest_to_start
                .filter(|_| handler.start_timeout.is_none())
                .unwrap_or(handler)
                .start_timeout(),
            idle_timeout: handler.idle_timeout().filter(|_| isolation != Isolation::Attempt).unwrap_or_default(),
            grace: job.grace(),
        }
    }

    pub fn for_one_attempt(self, revision: (Uid, u32)) -> Self {
        Self {
            key: WorkerKind { owner: Some(revision), is_exclusive: true, ..self.key },
            idle_timeout: Span(0),
            ..self
        }
    }

    pub fn is_exclusive(&self) -> bool {
        self.key.is_exclusive
    }
}

#[derive(Clone)]
pub struct Workers(Arc<Pool>);

struct Pool {
    keepers: Keepers,
    session: CurrentSession,
    start_folder: PathBuf,
    scratch: Scratch,
    inputs: mpsc::UnboundedSender<Input>,
    own_workers: Arc<Semaphore>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    posts: FxHashMap<WorkerKind, Post>,
    /// Each job is stored with the tasks that keep its resident workers running.
    jobs: FxHashMap<Name, (HandlerJob, JoinSet<()>)>,
    /// These reloads have been carried out. They outlive a job's stay here, because a shared worker does too.
    reloads: FxHashMap<Uid, u32>,
}

#[derive(Default)]
struct Post {
    /// These workers have not ended. Only the last one is given new calls.
    workers: Vec<Arc<Worker>>,
    /// This counts the failures since a worker last finished a call.
    failures: u32,
    not_before: Option<Instant>,
}

impl Workers {
    pub fn new(
        keepers: Keepers,
        session: CurrentSession,
        start_folder: PathBuf,
        scratch: Scratch,
        inputs: mpsc::UnboundedSender<Input>,
    ) -> Self {
        let own_workers = Arc::new(Semaphore::new(OWN_WORKERS));
        Self(Arc::new(Pool { keepers, session, start_folder, scratch, inputs, own_workers, state: Mutex::default() }))
    }

    /// Returns a permit for one attempt to have its own worker, or `None` if too many attempts have one already.
    pub fn allow_own(&self) -> Option<OwnedSemaphorePermit> {
        self.0.own_workers.clone().try_acquire_owned().ok()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock()
    }

    /// Returns a worker that is ready, and starts one if necessary.
    pub async fn hire(&self, recipe: &Recipe, purpose: Purpose<'_>) -> Result<Hired, Outcome> {
        loop {
            match self.find_or_start(recipe, purpose) {
                Ok(worker) => return worker.ready().await.map(|()| worker),
                Err(not_before) => sleep_until(not_before).await,
            }
        }
    }

    fn find_or_start(&self, recipe: &Recipe, purpose: Purpose) -> Result<Hired, Instant> {
        let mut state = self.state();
        let current = state.posts.get(&recipe.key).and_then(|post| post.workers.last());
        if let Some(worker) = current.filter(|_| !recipe.is_exclusive()).and_then(Worker::hire) {
            return Ok(worker.used_for(purpose));
        }
        let post = state.posts.entry(recipe.key.clone()).or_default();
        if let Some(not_before) = post.not_before.filter(|at| *at > Instant::now()) {
            return Err(not_before);
        }
        let (workers, key) = (self.clone(), recipe.key.clone());
        let hired = Worker::start(self.0.clone(), recipe.clone(), purpose, move |worker, death| {
            workers.on_death(&key, worker, death)
        });
        post.workers.push(hired.worker());
        Ok(hired.used_for(purpose))
    }

    fn on_death(&self, key: &WorkerKind, worker: &Arc<Worker>, death: &Outcome) {
        let mut state = self.state();
        let Some(post) = state.posts.get_mut(key) else { return };
        post.workers.retain(|other| !Arc::ptr_eq(other, worker));
        if worker.has_worked() {
            post.failures = 0;
        }
        if matches!(death.verdict, Verdict::Failed | Verdict::NotStarted) {
            post.not_before =
                Some(Instant::now() + (FIRST_BACKOFF * 2_u32.pow(post.failures.min(8))).min(LONGEST_BACKOFF));
            post.failures += 1;
        }
        let is_forgiven = |at: Instant| at + 2 * LONGEST_BACKOFF < Instant::now();
        state.posts.retain(|_, post| !post.workers.is_empty() || !post.not_before.is_none_or(is_forgiven));
    }

    /// Tells a worker about a job before the job's first call.
    pub fn announce(&self, worker: &Hired, job: &Name, handler: &str) {
        worker.announce(job, handler, self.is_enabled(job));
    }

    pub fn set_job(&self, name: Name, job: Option<HandlerJob>) {
        let mut state = self.state();
        let old = state.jobs.remove(&name);
        let revision = |job: &HandlerJob| (job.uid, job.revision);
        let mut residents = JoinSet::new();
        if let Some((old, tasks)) = old {
            let is_outdated = job.as_ref().map(revision) != Some(revision(&old));
            for (key, post) in &state.posts {
                for worker in &post.workers {
                    worker.set_enabled(&name, job.as_ref().map(|job| job.enabled));
                    if is_outdated && key.owner == Some(revision(&old)) {
                        worker.retire();
                    }
                }
            }
            if !is_outdated && job.as_ref().is_some_and(|job| job.lease_extension == old.lease_extension) {
                residents = tasks;
            }
        }
        let Some(job) = job else { return };
        if job.reloads != 0 && state.reloads.insert(job.uid, job.reloads) != Some(job.reloads) {
            self.reload(&mut state, &job);
            self.withdraw_problem(&name, &job);
            residents = JoinSet::new();
        }
        if residents.is_empty() {
            residents = self.start_residents(&name, &job);
        }
        state.jobs.insert(name, (job, residents));
    }

    /// Replaces every worker that the job could be given. Each exits once its running calls have ended.
    fn reload(&self, state: &mut State, job: &HandlerJob) {
        let commands = |job: &HandlerJob, is_shared: bool| -> Vec<Vec<String>> {
            let handlers = job.spec.handlers();
            let wanted = handlers.filter(|handler| is_shared == (handler.isolation(&job.spec) == Isolation::Shared));
            wanted.map(|handler| handler.worker.argv()).collect()
        };
        let shared = commands(job, true);
        for (key, post) in &mut state.posts {
            if key.owner.map_or(shared.contains(&key.spawn.argv), |(uid, _)| uid == job.uid) {
                post.workers.iter().for_each(|worker| worker.replace());
                // The new code may be the cure for workers that have failed.
                (post.failures, post.not_before) = (0, None);
            }
        }
        // Other jobs keep a shared worker in use, and have to let go of the old one.
        for (name, (other, residents)) in &mut state.jobs {
            if commands(other, true).iter().any(|command| shared.contains(command)) {
                self.withdraw_problem(name, other);
                *residents = self.start_residents(name, other);
            }
        }
    }

    fn withdraw_problem(&self, name: &Name, job: &HandlerJob) {
        _ = self.0.inputs.send(Input::Loaded { job: name.clone(), revision: job.revision, problem: None });
    }

    fn is_enabled(&self, job: &Name) -> bool {
        self.state().jobs.get(job).is_none_or(|(job, _)| job.enabled)
    }

    /// Shuts down all workers. The caller makes sure that no attempt is running.
    pub async fn shut_down(&self) {
        let workers: Vec<_> = {
            let mut state = self.state();
            state.jobs.clear();
            state.posts.values().flat_map(|post| post.workers.clone()).collect()
        };
        join_all(workers.iter().map(|worker| worker.shut_down())).await;
    }
}
