//! Each run writes `JOB SHARD SCHEDULED STARTED` to a file `witness.*`. The drivers of the peers write the same.

use std::{
    collections::HashSet,
    fmt::{self, Write as _},
    io::Write,
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use daphnis_model::time::{Millis, SECOND, Span, WallTime, Zone, parse_instant};
use daphnis_sandbox::now;
use daphnis_worker::{Context, Handler, Worker};
use parking_lot::Mutex;

/// The first argument that makes this binary a worker.
pub const WORKER: &str = "worker";
pub const FLUSH: Duration = Duration::from_millis(200);

/// Its handler `work` witnesses its start, then waits for as long as the job's parameter says.
pub fn serve() -> Result<()> {
    let lines = Arc::new(Mutex::new(String::new()));
    let (mut file, unwritten) = (std::fs::File::create(format!("witness.{}", std::process::id()))?, lines.clone());
    std::thread::spawn(move || {
        let take = || std::mem::take(&mut *unwritten.lock());
        while file.write_all(take().as_bytes()).is_ok() {
            std::thread::sleep(FLUSH);
        }
    });
    let work = move |context: Context| {
        let (job, scheduled) = (&context.job[1..], context.scheduled_at.as_millisecond());
        _ = writeln!(lines.lock(), "{job} {} {scheduled} {}", context.shard, now().0);
        async move {
            if let Some(length) =
                Some(&context.param).filter(|param| !param.is_empty()).and_then(|param| param.parse::<Span>().ok())
            {
                _ = tokio::time::timeout(length.duration(), context.cancellation()).await;
            }
        }
    };
    Ok(Worker::new().handler("work", Handler::asynchronous(work)).serve()?)
}

#[derive(Clone, Copy)]
pub struct Start {
    pub job: u32,
    pub shard: u32,
    pub scheduled: WallTime,
    pub started: WallTime,
}

pub fn read(folder: &Path) -> Result<Vec<Start>> {
    let mut starts = Vec::new();
    for entry in
        std::fs::read_dir(folder)?.flatten().filter(|entry| entry.file_name().to_string_lossy().starts_with("witness."))
    {
        starts.extend(std::fs::read_to_string(entry.path())?.split_inclusive('\n').filter_map(parse));
    }
    Ok(starts)
}

/// A shell gives its times as a date, and as seconds with a fraction.
fn parse(line: &str) -> Option<Start> {
    let mut words = line.strip_suffix('\n')?.split(' ');
    let (job, shard) = (words.next()?.trim_start_matches('j').parse().ok()?, words.next()?.parse().ok()?);
    let (scheduled, started) = (words.next()?, words.next()?);
    Some(Start {
        job,
        shard,
        scheduled: scheduled.parse().ok().map(WallTime).or_else(|| parse_instant(scheduled, &Zone::UTC).ok())?,
        started: started
            .parse()
            .ok()
            .or_else(|| Some((started.parse::<f64>().ok()? * 1000.0) as Millis))
            .map(WallTime)?,
    })
}

/// How the fires of some whole seconds went.
#[derive(Clone, Copy)]
pub struct Window {
    /// Shard runs due each second.
    pub load: u32,
    pub seconds: i64,
    pub missed: i64,
    pub p50: Millis,
    pub p99: Millis,
    pub worst: Millis,
    /// This many runs started in these seconds, whenever they were due.
    pub started: i64,
    pub history_lag: Millis,
}

impl Window {
    /// Waits out `seconds` of fires from the next whole second, and the last one's stragglers.
    pub async fn watch(folder: &Path, due: i64, seconds: i64) -> Result<Self> {
        let from = now().floor(SECOND) + SECOND;
        tokio::time::sleep(Span(from + (seconds + 1) * SECOND - now()).duration() + FLUSH).await;
        Self::of(folder, from, due, seconds)
    }

    pub fn of(folder: &Path, from: WallTime, due: i64, seconds: i64) -> Result<Self> {
        let (starts, times) = (read(folder)?, from..from + seconds * SECOND);
        let (mut seen, mut lateness) = (HashSet::new(), Vec::new());
        for start in starts.iter().filter(|start| times.contains(&start.scheduled)) {
            anyhow::ensure!(
                seen.insert((start.job, start.shard, start.scheduled)),
                "shard {} of job {} ran a fire twice",
                start.shard,
                start.job
            );
            lateness.push(start.started - start.scheduled);
        }
        lateness.sort_unstable();
        let percentile =
            |percent: usize| lateness.get(lateness.len() * percent / 100).copied().unwrap_or(seconds * SECOND);
        Ok(Self {
            load: (due / seconds) as u32,
            seconds,
            missed: due - lateness.len() as i64,
            p50: percentile(50),
            p99: percentile(99),
            worst: lateness.last().copied().unwrap_or(seconds * SECOND),
            started: starts.iter().filter(|start| times.contains(&start.started)).count() as i64,
            history_lag: 0,
        })
    }

    pub fn is_held(&self) -> bool {
        self.missed == 0 && self.p99 < SECOND && self.history_lag < 5 * SECOND
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { missed, seconds, p50, p99, worst, .. } = self;
        write!(f, "{missed} missed in {seconds} s; lateness p50 {p50} ms, p99 {p99} ms, worst {worst} ms")
    }
}
