//! Checks whether this host can start attempts at all, and how many it can run at once.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use daphnis_engine::executor::Input;
use nix::sys::resource::{Resource, getrlimit};
use tokio::{
    sync::{Mutex, Notify, mpsc},
    task::spawn_blocking,
    time::{Instant, sleep, timeout},
};

use crate::folder::Folder;

const CHECK_EVERY: Duration = Duration::from_secs(10);
/// This is the pause between checks while the host is unhealthy, or while attempts fail.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const DISK_WAIT: Duration = Duration::from_secs(10);
/// Connections, logs and the runtime take some descriptors however little runs.
const BASE_DESCRIPTORS: u64 = 64;
/// A keeper takes two descriptors. So does a worker's channel, and so does a hook that runs beside the attempt.
const DESCRIPTORS_PER_SLOT: u64 = 5;

#[derive(Clone)]
pub struct Health(Arc<Shared>);

struct Shared {
    /// A check that hangs on the disk keeps this mutex locked.
    folder: Arc<Mutex<Folder>>,
    last: Mutex<Check>,
    inputs: mpsc::UnboundedSender<Input>,
    is_in_doubt: Notify,
}

struct Check {
    began: Instant,
    problem: Option<String>,
}

impl Health {
    /// `problem` is the problem, if any, that the engine currently believes the host has.
    pub fn start(folder: Folder, problem: Option<String>, inputs: mpsc::UnboundedSender<Input>) -> Self {
        let (folder, last) = (Arc::new(Mutex::new(folder)), Mutex::new(Check { began: Instant::now(), problem }));
        let health = Self(Arc::new(Shared { folder, last, inputs, is_in_doubt: Notify::new() }));
        tokio::spawn(health.clone().keep_checking());
        health
    }

    async fn keep_checking(self) {
        loop {
            sleep(SHORTEST_PAUSE).await;
            if self.0.last.lock().await.problem.is_none() {
                _ = timeout(CHECK_EVERY, self.0.is_in_doubt.notified()).await;
            }
            self.check().await;
        }
    }

    pub fn check_soon(&self) {
        self.0.is_in_doubt.notify_one();
    }

    /// Returns once the engine has been told the result of a check that began after this call.
    pub async fn check(&self) {
        let asked = Instant::now();
        let mut last = self.0.last.lock().await;
        if last.began > asked {
            return;
        }
        last.began = Instant::now();
        let repair = async {
            let mut folder = self.0.folder.clone().lock_owned().await;
            spawn_blocking(move || find_problem(&mut folder)).await.unwrap_or_else(|error| Some(error.to_string()))
        };
        let problem = timeout(DISK_WAIT, repair).await;
        let problem = problem.unwrap_or_else(|_| Some("the disk of its data folder does not answer".into()));
        if problem != last.problem {
            report(problem.as_deref());
            _ = self.0.inputs.send(Input::Health(problem.clone()));
            last.problem = problem;
            self.check_soon();
        }
    }
}

pub fn report(problem: Option<&str>) {
    match problem {
        Some(problem) => tracing::error!("this executor can start nothing, and takes no work: {problem}"),
        None => tracing::info!("this executor can start attempts again"),
    }
}

/// Repairs what can be repaired, and returns the problem that remains.
pub fn find_problem(folder: &mut Folder) -> Option<String> {
    let mut check = || -> Result<()> {
        (std::io::pipe().and_then(|first| Ok([first, std::io::pipe()?]))).context("it cannot open more descriptors")?;
        folder.repair()
    };
    check().err().map(|error| format!("{error:#}"))
}

/// Returns how many ordinary and failover slots fit within the limit on open files. Shards then wait for a slot, and do
/// not fail because the descriptors have run out.
pub fn affordable_slots(slots: u32, failover_slots: u32) -> (u32, u32) {
    let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(_, hard)| hard);
    let (room, asked) =
        (limit.saturating_sub(BASE_DESCRIPTORS) / DESCRIPTORS_PER_SLOT, u64::from(slots) + u64::from(failover_slots));
    if asked <= room {
        return (slots, failover_slots);
    }
    let share = |slots: u32| (u64::from(slots) * room / asked) as u32;
    let fitting = (share(slots).max(1), share(failover_slots));
    tracing::warn!(
        "the limit of {limit} open files allows {}+{} slots, not {slots}+{failover_slots}; raise it to {} \
         (ulimit -Hn, or LimitNOFILE= in systemd)",
        fitting.0,
        fitting.1,
        BASE_DESCRIPTORS + asked * DESCRIPTORS_PER_SLOT
    );
    fitting
}
