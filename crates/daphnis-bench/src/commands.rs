//! `command` jobs, which start a process for each run.

use std::{
    process::Command,
    time::{Duration, Instant},
};

use anyhow::Result;

use crate::{
    Options,
    rig::{Rig, jobs},
    row,
    witness::Window,
};

/// Bash tells the time without starting another process.
const STAMP: &str =
    "[bash, -c, 'echo $DAPHNIS_JOB $DAPHNIS_SHARD $DAPHNIS_SCHEDULED_AT ${EPOCHREALTIME/,/.} >> witness.bash']";
const TALLY: &str = "echo >> tally";
/// A bare loop is fastest with about this many at a time.
const AT_ONCE: usize = 8;

pub async fn measure(options: &Options) -> Result<()> {
    let (count, seconds) = (if options.smoke { 3 } else { 100 }, options.seconds(20));
    // ZooKeeper's JVM compiles for this long, on the same cores.
    let warm_up = Duration::from_secs(options.seconds(30).unsigned_abs());
    let rig = Rig::start(options, &[]).await?;
    rig.fleet.apply(&jobs(count, |_| format!("schedule: '* * * * * ?', shards: 3, command: {STAMP}"))).await?;
    tokio::time::sleep(warm_up).await;
    row(
        format!("{count} command jobs of 3 shards every second"),
        Window::watch(rig.fleet.folder(), i64::from(count) * 3 * seconds, seconds).await?,
    );
    row("  memory of an executor", rig.memory());
    drop(rig);

    // More is due than the machine can start, so the queues never run dry.
    let rig = Rig::start(options, &["--slots", "32"]).await?;
    let length = Duration::from_secs(options.seconds(15).unsigned_abs());
    let tally = || std::fs::metadata(rig.fleet.folder().join("tally")).map_or(0, |file| file.len());
    let started = Instant::now();
    std::thread::scope(|scope| {
        let spawn = || Command::new("/bin/sh").args(["-c", TALLY]).current_dir(rig.fleet.folder()).status();
        (0..AT_ONCE).for_each(|_| _ = scope.spawn(move || while started.elapsed() < length && spawn().is_ok() {}));
    });
    let bare = tally() as f64 / started.elapsed().as_secs_f64();
    let count = if options.smoke { 3 } else { bare as u32 / 3 };
    rig.fleet
        .apply(&jobs(count, |_| format!("schedule: '* * * * * ?', shards: 3, overlap: queue, command: '{TALLY}'")))
        .await?;
    tokio::time::sleep(warm_up).await;
    let (before, started) = (tally(), Instant::now());
    tokio::time::sleep(length).await;
    let rate = (tally() - before) as f64 / started.elapsed().as_secs_f64();
    row("Most command runs a second", format!("{rate:.0}, {:.0}% of a bare loop's {bare:.0}", 100.0 * rate / bare));
    Ok(())
}
