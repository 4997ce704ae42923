//! No-op handlers every second, in jobs of 3 shards, at rising loads.

use std::time::Duration;

use anyhow::Result;
use daphnis_model::{api::RunRow, time::WallTime};
use daphnis_sandbox::now;

use crate::{
    Options,
    rig::{MANY_SLOTS, Rig, counter, handler, jobs},
    row, say,
    witness::Window,
};

const LOADS: [u32; 9] = [90, 1002, 3000, 6000, 9000, 12_000, 15_000, 18_000, 24_000];

pub async fn measure(options: &Options) -> Result<Vec<Window>> {
    let loads = if options.smoke {
        &LOADS[..1]
    } else if options.loads.is_empty() {
        &LOADS[..]
    } else {
        &options.loads
    };
    let rig = Rig::start(options, &MANY_SLOTS).await?;
    let mut curve = Vec::new();
    for &load in loads {
        let window = hold(&rig, load, options.seconds(15), options).await?;
        curve.push(window);
        if !window.is_held() {
            break;
        }
    }
    // The highest load counts only once it has been held for a minute.
    let held =
        curve.iter().rev().filter(|window| window.is_held() && options.loads.is_empty()).map(|window| window.load);
    for load in held {
        if hold(&rig, load, options.seconds(60), options).await?.is_held() {
            row("Daphnis: most shard runs a second", load);
            break;
        }
    }
    // The first load is too light for ZooKeeper's JVM to compile its code, which ElasticJob's traffic makes it do.
    if let Some(first) = curve.first().filter(|_| curve.len() > 1) {
        say("The first load again, on a warm ZooKeeper:");
        hold(&rig, first.load, options.seconds(60), options).await?;
    }
    Ok(curve)
}

async fn hold(rig: &Rig, load: u32, seconds: i64, options: &Options) -> Result<Window> {
    let handler = handler()?;
    std::fs::write(
        rig.fleet.folder().join("jobs.yaml"),
        jobs(load / 3, |_| format!("schedule: '* * * * * ?', shards: 3, {handler}")),
    )?;
    rig.fleet.ok(&["apply", "-f", "jobs.yaml", "--prune", "--all"]).await?;
    tokio::time::sleep(Duration::from_secs(options.seconds(10).unsigned_abs())).await;

    let (packets, times, started) = (counter(&rig.zookeeper, "Received").await?, rig.processor_times(), now());
    let watching = Window::watch(rig.fleet.folder(), i64::from(load / 3 * 3) * seconds, seconds);
    let costs = async {
        tokio::time::sleep(Duration::from_secs(seconds.unsigned_abs())).await;
        let runs = f64::from(load) * (now() - started) as f64 / 1000.0;
        let each =
            |index: usize, after: &[Duration; 4]| after[index].saturating_sub(times[index]).as_secs_f64() * 1e6 / runs;
        let after = rig.processor_times();
        let packets = (counter(&rig.zookeeper, "Received").await? - packets) as f64 / runs;
        anyhow::Ok((packets, [0, 1, 2, 3].map(|index| each(index, &after))))
    };
    let (window, (packets, [executors, workers, server, zookeeper])) = tokio::try_join!(watching, costs)?;
    row(format!("Daphnis, {load} shard runs a second"), window);
    row("  memory of an executor", rig.memory());
    row("  ZooKeeper packets a run", format!("{packets:.3}"));
    row(
        "  processor time a run, in µs",
        format!("executors {executors:.0}, workers {workers:.0}, server {server:.0}, ZooKeeper {zookeeper:.0}"),
    );
    let newest = rig
        .fleet
        .json::<Vec<RunRow>>(&["runs", "j0", "--limit", "1"])
        .await?
        .pop()
        .map_or(WallTime(0), |run| run.run.at);
    row("  age of the newest run in history", format!("{} ms", now() - newest));
    Ok(window)
}
