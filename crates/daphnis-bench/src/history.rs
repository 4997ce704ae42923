//! History on its way to a million runs, and then at a limit of size.

use std::time::Duration;

use anyhow::Result;
use daphnis_database::Database;
use daphnis_sandbox::{now, wait_for};

use crate::{
    Options,
    rig::{MANY_SLOTS, Rig, handler, jobs, timed},
    row,
    witness::{self, Window},
};

pub async fn measure(options: &Options) -> Result<()> {
    let (load, sizes) = if options.smoke { (10, vec![10]) } else { (10_000, options.sizes(1_000_000)) };
    let (mut rig, handler) = (Rig::start(options, &MANY_SLOTS).await?, handler()?);
    rig.fleet.apply(&jobs(load, |_| format!("schedule: '* * * * * ?', {handler}"))).await?;
    let started = now();
    for runs in sizes {
        let due = started + i64::from(runs / load + 1) * 1000;
        tokio::time::sleep(Duration::from_millis((due - now()).max(0).unsigned_abs())).await;
        let (bytes, recorded) = (size(&rig).await?, witness::read(rig.fleet.folder())?.len() as u64);
        let figure = format!("{} MiB, {} bytes a shard run", bytes >> 20, bytes / recorded.max(1));
        row(format!("{runs} runs in history, and {load} more a second"), figure);
        describe(&rig, load, options.seconds(10)).await?;
    }
    let limit = format!("{}MiB", (size(&rig).await? >> 20).max(1));
    rig.fleet.server_flags.extend(["--retention-size".into(), limit.clone()]);
    rig.fleet.kill_server();
    rig.fleet.start_server().await?;
    for minutes in 1..=if options.smoke { 1 } else { 2 } {
        tokio::time::sleep(Duration::from_secs(options.seconds(50).unsigned_abs())).await;
        row(format!("Minute {minutes} with --retention-size {limit}"), format!("{} MiB", size(&rig).await? >> 20));
        describe(&rig, load, options.seconds(10)).await?;
    }
    Ok(())
}

async fn size(rig: &Rig) -> Result<u64> {
    Database::open(None, &rig.fleet.folder().join("server/history.db")).await?.bytes().await
}

async fn describe(rig: &Rig, load: u32, seconds: i64) -> Result<()> {
    let mut times = Vec::new();
    for line in ["runs", "runs j1", "attempts j1", "status j1"] {
        let arguments: Vec<&str> = line.split(' ').collect();
        let took = timed(wait_for(line, async || rig.fleet.ok(&arguments).await.ok())).await?;
        times.push(format!("`{line}` {} ms", took.as_millis()));
    }
    row("  listings", times.join(", "));
    row("  fires", Window::watch(rig.fleet.folder(), i64::from(load) * seconds, seconds).await?);
    Ok(())
}
