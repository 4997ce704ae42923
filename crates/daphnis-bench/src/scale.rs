//! Costs that grow with the number of jobs, shards and executors.

use std::time::Duration;

use anyhow::{Context, Result};
use daphnis_model::time::{SECOND, WallTime};
use daphnis_sandbox::{now, process::Signal, wait_for};

use crate::{
    Options,
    rig::{EXECUTORS, MANY_SLOTS, Rig, counter, handler, jobs, timed},
    row,
    witness::{self, Start, Window},
};

/// Waits until `pick` finds something in what has been witnessed.
async fn witnessed<T>(rig: &Rig, what: &str, pick: impl Fn(Vec<Start>) -> Option<T>) -> Result<T> {
    wait_for(what, async || {
        // Reading takes processor time from what is being measured.
        tokio::time::sleep(witness::FLUSH).await;
        pick(witness::read(rig.fleet.folder()).ok()?)
    })
    .await
}

/// Jobs of 3 shards that work for 2 s every minute, spread over the minute's seconds.
pub async fn saturn(options: &Options) -> Result<()> {
    for count in options.sizes(24_500) {
        let (mut rig, handler) = (Rig::start(options, &MANY_SLOTS).await?, handler()?);
        let file = jobs(count, |job| format!("schedule: '{} * * * * ?', shards: 3, param: 2s, {handler}", job % 60));
        row(format!("Saturn's load, {count} jobs: apply"), format!("{:.1?}", timed(rig.fleet.apply(&file)).await?));
        rig.await_placement(3 * count).await?;
        if !options.smoke {
            tokio::time::sleep(Duration::from_secs(if count > 10_000 { 40 } else { 5 })).await;
            row("  a minute of fires", Window::watch(rig.fleet.folder(), i64::from(count) * 3, 60).await?);
        }
        row("  memory of an executor, the leader", rig.memory());
        row(
            "  znodes a shard",
            format!("{:.2}", counter(&rig.zookeeper, "Node count").await? as f64 / f64::from(3 * count)),
        );
        for command in ["jobs", "runs"] {
            row(format!("  `daphnis {command}`"), format!("{:.0?}", timed(rig.fleet.ok(&[command])).await?));
        }

        // Each newcomer has a worker of its own, which makes a file when it is first needed.
        let workers = |rig: &Rig| {
            std::fs::read_dir(rig.fleet.folder()).map_or(0, |files| {
                files.flatten().filter(|file| file.file_name().to_string_lossy().starts_with("witness.")).count()
            })
        };
        let (before, joined) = (workers(&rig), now());
        rig.fleet.launch_executor("d", &MANY_SLOTS).await?;
        wait_for("the new executor to work", async || (workers(&rig) > before).then_some(())).await?;
        row("  a new executor at work", format!("{} ms", now() - joined));
        rig.await_placement(3 * count).await?;

        // The old leader's shards start again only once a new leader has placed them.
        let (leader, fire) = (rig.fleet.leader().await?, now().floor(SECOND) + SECOND);
        tokio::time::sleep(Duration::from_millis((fire + 500 - now()).unsigned_abs())).await;
        let crashed = now();
        rig.fleet.signal_executor(&leader, Signal::SIGKILL)?;
        if count >= 600 {
            let first_repeat = |mut starts: Vec<Start>| {
                let mut seen = std::collections::HashSet::new();
                // An earlier fire may have been on a shard that had moved, and that needs no leader to fail over.
                starts.retain(|start| start.scheduled == fire);
                starts.sort_by_key(|start| start.started);
                starts
                    .into_iter()
                    .find(|start| !seen.insert((start.job, start.shard, start.scheduled)))
                    .map(|start| start.started)
            };
            let again = witnessed(&rig, "a failover", first_repeat).await?;
            row("  a new leader at work", format!("{} ms", again - crashed));
        }
    }
    Ok(())
}

/// When the last of `count` starts happened that were not before `since`.
async fn all_started(rig: &Rig, since: WallTime, count: u32) -> Result<WallTime> {
    let last = |starts: Vec<Start>| {
        let times: Vec<WallTime> =
            starts.iter().map(|start| start.started).filter(|started| *started >= since).collect();
        times.iter().max().copied().filter(|_| times.len() >= count as usize)
    };
    witnessed(rig, "the shards to start", last).await
}

pub async fn crash(options: &Options) -> Result<()> {
    for shards in options.sizes(1000) {
        let (rig, handler) = (Rig::start(options, &MANY_SLOTS).await?, handler()?);
        rig.fleet.apply(&jobs(1, |_| format!("shards: {}, param: 1h, {handler}", 3 * shards))).await?;
        rig.await_placement(3 * shards).await?;
        rig.fleet.ok(&["trigger", "j0"]).await?;
        all_started(&rig, WallTime(0), 3 * shards).await?;
        let crashed = now();
        rig.fleet.signal_executor(&rig.fleet.leader().await?, Signal::SIGKILL)?;
        row(
            format!("Crash of the leader with {shards} running shards: all running again"),
            format!("{} ms", all_started(&rig, crashed, shards).await? - crashed),
        );
    }
    Ok(())
}

pub async fn idle(options: &Options) -> Result<()> {
    for count in options.sizes(10_000) {
        let rig = Rig::start(options, &[]).await?;
        rig.fleet.apply(&jobs(count, |_| "schedule: '0 0 0 1 1 ? 2099', shards: 3, command: 'true'".into())).await?;
        rig.await_placement(3 * count).await?;
        let length = Duration::from_secs(options.seconds(20).unsigned_abs());
        tokio::time::sleep(length / 5).await;
        let (packets, before) = (counter(&rig.zookeeper, "Received").await?, rig.processor_times());
        tokio::time::sleep(length).await;
        let (after, packets) = (rig.processor_times(), counter(&rig.zookeeper, "Received").await? - packets);
        let used = (after[0] + after[2]).saturating_sub(before[0] + before[2]).div_duration_f64(length);
        let packets = packets as f64 / length.as_secs_f64();
        row(
            format!("{count} idle jobs: the server and all executors"),
            format!("{:.2}% of a core, {packets:.1} ZooKeeper packets a second", 100.0 * used),
        );
    }
    Ok(())
}

pub async fn wide(options: &Options) -> Result<()> {
    for shards in options.sizes(10_000) {
        let (rig, handler) = (Rig::start(options, &MANY_SLOTS).await?, handler()?);
        rig.fleet.apply(&jobs(1, |_| format!("shards: {shards}, {handler}"))).await?;
        rig.await_placement(shards).await?;
        // The first run starts the workers, and warms ZooKeeper up.
        rig.fleet.ok(&["trigger", "j0", "--wait"]).await?;
        let triggered = now();
        rig.fleet.ok(&["trigger", "j0"]).await?;
        row(
            format!("One job of {shards} shards: from the trigger to the last start"),
            format!("{} ms", all_started(&rig, triggered, shards).await? - triggered),
        );
    }
    Ok(())
}

pub async fn crowd(options: &Options) -> Result<()> {
    for count in options.sizes(150) {
        let mut rig = Rig::start(options, &[]).await?;
        rig.fleet.apply(&jobs(count * 10, |_| "shards: 3, command: 'true'".into())).await?;
        rig.await_placement(count * 30).await?;
        let packets = counter(&rig.zookeeper, "Received").await?;
        let joining = async {
            for number in EXECUTORS.len() as u32..count {
                rig.fleet.launch_executor(&format!("e{number}"), &[]).await?;
            }
            rig.await_placement(count * 30).await.context("joining")
        };
        let time = timed(joining).await?;
        let packets = (counter(&rig.zookeeper, "Received").await? - packets) / u64::from(count);
        row(
            format!("{count} executors join at once: evenly placed"),
            format!("{time:.1?}, with {packets} ZooKeeper packets an executor"),
        );
    }
    Ok(())
}
