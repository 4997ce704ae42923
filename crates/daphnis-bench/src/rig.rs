//! ZooKeeper, a server and three executors, and what can be measured of them from outside.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use daphnis_sandbox::{Ensemble, Fleet, process, wait_for};
use daphnis_store::Secret;

use crate::{Options, witness};

pub const EXECUTORS: [&str; 3] = ["a", "b", "c"];
/// Enough that no shard waits for one.
pub const MANY_SLOTS: [&str; 4] = ["--slots", "50000", "--failover-slots", "50000"];

pub struct Rig {
    pub fleet: Fleet,
    pub zookeeper: Ensemble,
}

/// The same for Daphnis and ElasticJob: one server, default timing, fsync on.
pub async fn zookeeper() -> Result<Ensemble> {
    Ensemble::start_with(1, 2000, &["-Xmx2g"]).await
}

/// One of ZooKeeper's own counters.
pub async fn counter(zookeeper: &Ensemble, name: &str) -> Result<u64> {
    let read = async || {
        zookeeper
            .ask(0, "srvr")
            .await?
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")?.parse().ok())
    };
    wait_for("ZooKeeper's counters", read).await
}

/// The processor time that these processes have used, with their finished children's.
pub fn processor_time(pids: impl IntoIterator<Item = u32>) -> Duration {
    let ticks = |pid| {
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        stat.rsplit_once(')')?
            .1
            .split_whitespace()
            .skip(11)
            .take(4)
            .map(|field| field.parse::<u64>().ok())
            .sum::<Option<u64>>()
    };
    Duration::from_millis(pids.into_iter().filter_map(ticks).sum::<u64>() * 10)
}

pub fn with_children(pid: u32) -> Vec<u32> {
    let children = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    children.split_whitespace().filter_map(|child| child.parse().ok()).chain([pid]).collect()
}

pub fn mebibytes(pids: impl IntoIterator<Item = u32>) -> f64 {
    pids.into_iter().map(process::memory).sum::<u64>() as f64 / 1024.0
}

/// A job file of `count` jobs, named j0, j1 and so on.
pub fn jobs(count: u32, fields: impl Fn(u32) -> String) -> String {
    (0..count).fold("jobs:\n".into(), |file, job| file + &format!("  j{job}: {{{}}}\n", fields(job)))
}

/// The field that makes a job a handler of the witness, in one worker on each executor.
pub fn handler() -> Result<String> {
    Ok(format!(
        "handler: {{worker: [{:?}, {}], name: work, isolation: shared}}",
        std::env::current_exe()?,
        witness::WORKER
    ))
}

pub async fn timed<T>(work: impl Future<Output = Result<T>>) -> Result<Duration> {
    let started = Instant::now();
    work.await.map(|_| started.elapsed())
}

pub async fn median_time(work: impl AsyncFn() -> Result<()>) -> Result<Duration> {
    let mut times = [timed(work()).await?, timed(work()).await?, timed(work()).await?];
    times.sort_unstable();
    Ok(times[1])
}

impl Rig {
    pub async fn start(options: &Options, flags: &[&str]) -> Result<Self> {
        Self::start_on(options, None, flags).await
    }

    /// With no `database`, history is in SQLite.
    pub async fn start_on(options: &Options, database: Option<String>, flags: &[&str]) -> Result<Self> {
        let zookeeper = zookeeper().await?;
        let mut fleet = Fleet::new(&options.daphnis.canonicalize()?, &zookeeper.hosts(), Secret::generate()?.reveal())?;
        fleet.has_links = false;
        fleet.server_flags.extend(database.into_iter().flat_map(|url| ["--database".into(), url]));
        fleet.start_server().await?;
        for name in EXECUTORS {
            fleet.start_executor(name, flags).await?;
        }
        Ok(Self { fleet, zookeeper })
    }

    /// Daphnis's own processes of an executor, and its workers. Commands are in neither.
    pub fn processes(&self, executor: &str) -> (Vec<u32>, Vec<u32>) {
        let runs = |pid: &u32, program: Option<std::path::PathBuf>| {
            std::fs::read_link(format!("/proc/{pid}/exe")).ok() == program
        };
        let (own, mut others): (Vec<_>, Vec<_>) =
            self.fleet.processes_of(executor).into_iter().partition(|pid| runs(pid, Some(self.fleet.binary.clone())));
        others.retain(|pid| runs(pid, std::env::current_exe().ok()));
        (own, others)
    }

    /// Of the largest executor, with its supervisor and keepers, and of its workers.
    pub fn memory(&self) -> String {
        let sizes =
            EXECUTORS.map(|name| self.processes(name)).map(|(own, workers)| (mebibytes(own), mebibytes(workers)));
        let (own, workers) = sizes.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default();
        if workers > 0.0 {
            format!("{own:.1} MiB, and {workers:.1} MiB for its worker")
        } else {
            format!("{own:.1} MiB")
        }
    }

    /// The processor time so far of the executors, their workers, the server and ZooKeeper.
    pub fn processor_times(&self) -> [Duration; 4] {
        let (own, workers): (Vec<_>, Vec<_>) = EXECUTORS.into_iter().map(|name| self.processes(name)).unzip();
        [
            processor_time(own.concat()),
            processor_time(workers.concat()),
            processor_time(self.fleet.server_pid()),
            processor_time(self.zookeeper.pid(0)),
        ]
    }

    pub fn lapsed_leases(&self) -> usize {
        EXECUTORS.into_iter().filter(|name| self.fleet.log(name).contains("the lease has lapsed")).count()
    }

    pub async fn await_placement(&self, shards: u32) -> Result<()> {
        let is_even = async || {
            let owned: Vec<u32> = self.fleet.listed().await.ok()?.iter().map(|row| row.shards).collect();
            (owned.len() == self.fleet.names().len()
                && owned.iter().sum::<u32>() == shards
                && owned.iter().max()? - owned.iter().min()? <= 1)
                .then_some(())
        };
        wait_for("an even placement", is_even).await.context("placing shards")
    }
}
