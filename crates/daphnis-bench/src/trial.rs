//! One scheduler under one load of runs that do nothing, on servers of its own.

use std::{fmt, path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use daphnis_model::{
    api::RunRow,
    time::{MINUTE, Millis, SECOND, Span, WallTime},
};
use daphnis_sandbox::now;
use daphnis_testbed::postgres::Postgres;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::{
    Options,
    rig::{EXECUTORS, MANY_SLOTS, Rig, handler, jobs, processor_time, with_children},
    row,
    witness::Window,
};

const RIVER: &str = "tests/peers/river/driver";
const DB_SCHEDULER: &str = "tests/peers/db-scheduler/target/driver.jar";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Contender {
    /// Daphnis with its history in SQLite
    Sqlite,
    /// Daphnis with its history in PostgreSQL
    Postgres,
    River,
    DbScheduler,
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Sqlite => "Daphnis on SQLite",
            Self::Postgres => "Daphnis on PostgreSQL",
            Self::River => "River",
            Self::DbScheduler => "db-scheduler",
        })
    }
}

/// The fields are dropped in this order, so the database outlives its clients.
pub struct Trial {
    scheduler: Scheduler,
    postgres: Option<Postgres>,
    contender: Contender,
    load: u32,
}

enum Scheduler {
    Daphnis(Box<Rig>),
    Peer(Vec<Child>, TempDir),
}

impl Trial {
    /// `load` runs are due at each multiple of `period`, which is a second or a minute.
    pub async fn start(options: &Options, contender: Contender, load: u32, period: Millis) -> Result<Self> {
        let postgres = match contender {
            Contender::Sqlite => None,
            _ => Some(Postgres::start_with(&["-B", "1GB"]).await),
        };
        let url = postgres.as_ref().map(|postgres| format!("{}?sslmode=disable", postgres.url()));
        let scheduler = match (contender, url) {
            (Contender::River | Contender::DbScheduler, Some(url)) => start_peer(contender, &url, load, period).await?,
            (_, url) => {
                let (rig, handler) = (Rig::start_on(options, url, &MANY_SLOTS).await?, handler()?);
                let (second, shards) = (if period == MINUTE { "0" } else { "*" }, |job: u32| (load - 3 * job).min(3));
                let fields = |job| format!("schedule: '{second} * * * * ?', shards: {}, {handler}", shards(job));
                rig.fleet.apply(&jobs(load.div_ceil(3), fields)).await?;
                Scheduler::Daphnis(Box::new(rig))
            }
        };
        // Workers start, leaders are elected, and JVMs compile their code.
        tokio::time::sleep(Duration::from_secs(options.seconds(10).unsigned_abs())).await;
        Ok(Self { scheduler, postgres, contender, load })
    }

    pub fn rig(&self) -> Option<&Rig> {
        if let Scheduler::Daphnis(rig) = &self.scheduler { Some(rig) } else { None }
    }

    fn folder(&self) -> &Path {
        match &self.scheduler {
            Scheduler::Daphnis(rig) => rig.fleet.folder(),
            Scheduler::Peer(_, folder) => folder.path(),
        }
    }

    fn processor_times(&self) -> Vec<(&'static str, Duration)> {
        let mut times: Vec<_> = match &self.scheduler {
            Scheduler::Daphnis(rig) => {
                ["executors", "workers", "server", "ZooKeeper"].into_iter().zip(rig.processor_times()).collect()
            }
            Scheduler::Peer(drivers, _) => vec![("drivers", processor_time(drivers.iter().filter_map(Child::id)))],
        };
        let postgres = self.postgres.as_ref().and_then(Postgres::pid);
        times.extend(postgres.map(|pid| ("PostgreSQL", processor_time(with_children(pid)))));
        times
    }

    /// Returns the age of the newest run that history has whole.
    async fn history_lag(&self) -> Result<Millis> {
        let Some(rig) = self.rig() else { return Ok(0) };
        let runs = rig.fleet.json::<Vec<RunRow>>(&["runs", "j0"]).await?;
        Ok(now() - runs.iter().find(|run| run.state.is_final()).map_or(WallTime(0), |run| run.run.at))
    }

    /// Watches the runs of the next `seconds`, and prints how they went.
    pub async fn watch(&self, seconds: i64) -> Result<Window> {
        let before = self.processor_times();
        let at_the_end = async {
            tokio::time::sleep(Span(seconds * SECOND).duration()).await;
            anyhow::Ok((self.processor_times(), self.history_lag().await?))
        };
        let watching = Window::watch(self.folder(), i64::from(self.load) * seconds, seconds);
        let (window, (after, history_lag)) = tokio::try_join!(watching, at_the_end)?;
        let window = Window { history_lag, ..window };
        row(format!("{}, {} runs a second", self.contender, self.load), window);
        let each = |((who, before), (_, after)): (&(_, Duration), (_, Duration))| {
            format!("{who} {:.1}", after.saturating_sub(*before).as_secs_f64() * 1e6 / window.started.max(1) as f64)
        };
        row("  processor time a run, in µs", before.iter().zip(after).map(each).collect::<Vec<_>>().join(", "));
        if let Some(rig) = self.rig() {
            row("  memory of an executor; history is behind by", format!("{}; {history_lag} ms", rig.memory()));
        }
        Ok(window)
    }

    /// Returns how long after the next whole minute its last run starts.
    pub async fn watch_burst(&self) -> Result<Millis> {
        let minute = (now() + SECOND).floor(MINUTE) + MINUTE;
        tokio::time::sleep(Span(minute + 5 * SECOND - now()).duration()).await;
        let window = Window::of(self.folder(), minute, self.load.into(), 1)?;
        row(format!("{}, {} runs due at once", self.contender, self.load), window);
        ensure!(window.missed == 0, "{} runs had not started after 5 s", window.missed);
        Ok(window.worst)
    }
}

async fn start_peer(contender: Contender, url: &str, load: u32, period: Millis) -> Result<Scheduler> {
    let (folder, mut drivers) = (tempfile::tempdir()?, Vec::new());
    let built = |path| std::fs::canonicalize(path).with_context(|| format!("{path} is not built; use tests/bench"));
    for name in EXECUTORS {
        let mut command = Command::new(if contender == Contender::River { built(RIVER)? } else { "java".into() });
        if contender == Contender::DbScheduler {
            command.args(["-Xmx1g", "-jar"]).arg(built(DB_SCHEDULER)?);
        }
        command.args([url, name, &load.to_string(), &(period / SECOND).to_string()]).current_dir(folder.path());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
        let (mut driver, mut ready) = (command.spawn()?, String::new());
        BufReader::new(driver.stdout.as_mut().context("no output")?).read_line(&mut ready).await?;
        ensure!(ready.starts_with("ready "), "the driver of {contender} did not start");
        drivers.push(driver);
    }
    Ok(Scheduler::Peer(drivers, folder))
}
