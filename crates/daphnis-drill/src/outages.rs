//! The scenarios in which ZooKeeper stays out of reach for long, or a host is unhealthy.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use daphnis_model::time::{SECOND, Span};
use daphnis_sandbox::{LinkState, now, wait_for};
use tokio::time::sleep;

use crate::{
    jobs::{BATCH, BATCH_RELEASE, LONG, SHARDS},
    rig::{Rig, mend},
    scenario::SHORT_OUTAGE,
};

/// Servers take a few seconds to start and to elect a leader.
const START_UP: Duration = Duration::from_secs(10);

/// No executor can reach ZooKeeper for exactly `length`. `meanwhile` is done soon after it has gone.
async fn stop_zookeeper(rig: &mut Rig<'_>, length: Span, meanwhile: impl FnOnce(&Rig<'_>) -> Result<()>) -> Result<()> {
    let (names, end) = (rig.fleet.names(), tokio::time::Instant::now() + length.duration());
    // Nobody is a victim, so no finished work may run again.
    rig.mark(format!("all of ZooKeeper is down for {length}"), &[]);
    names.iter().for_each(|name| rig.fleet.set_links(name, LinkState::Closed));
    let ensemble = rig.own_ensemble()?;
    (0..ensemble.size()).for_each(|server| ensemble.kill(server));
    sleep(Duration::from_secs(1)).await;
    meanwhile(rig)?;
    tokio::time::sleep_until(end - START_UP).await;
    mend(rig.own_ensemble()?)?;
    tokio::time::sleep_until(end).await;
    names.iter().for_each(|name| rig.fleet.set_links(name, LinkState::Open));
    rig.finding.note("ZooKeeper is back".into());
    rig.await_ticks_after(now()).await
}

/// The batch job has default settings, and finishes while ZooKeeper is down.
pub async fn zookeeper_outage(rig: &mut Rig<'_>, length: Span) -> Result<()> {
    let before = rig.long_spells();
    rig.fleet.ok(&["trigger", BATCH]).await?;
    let has_started = async || (rig.fleet.ledger().notes(BATCH, "start").len() >= SHARDS as usize).then_some(());
    wait_for("the batch to start", has_started).await?;
    stop_zookeeper(rig, length, |rig| Ok(std::fs::write(rig.fleet.folder().join(BATCH_RELEASE), "")?)).await?;
    let has_succeeded = async || rig.fleet.ok(&["runs", BATCH]).await.ok().filter(|runs| runs.contains("succeeded"));
    wait_for("the batch to be recorded", has_succeeded).await?;
    // With a shorter session than the default, ending attempts that have no tolerance is the right thing to do.
    if length == SHORT_OUTAGE && rig.finding.session_timeout < rig.finding.scenario.session_timeout() {
        return Ok(());
    }
    rig.expect_undisturbed(&before).await
}

pub async fn long_partition(rig: &mut Rig<'_>, victim: &str) -> Result<()> {
    let (before, session) = (rig.long_spells(), rig.finding.session_timeout.0);
    let at = rig.mark(format!("{victim} is cut off"), &[victim]);
    rig.fleet.set_links(victim, LinkState::Cut);
    let tolerance = rig.tolerance.context("the long job has no tolerance")?;
    rig.expect_failover_within(victim, at, &before, tolerance.0 + session + crate::rig::SLACK).await?;
    let spells = rig.fleet.ledger().spells_of(LONG);
    // The lease is counted from the last renewal that is sure, and ends a little early.
    let ended_early =
        spells.iter().find(|spell| spell.start.executor == victim && spell.last_seen < at + tolerance.0 - session);
    ensure!(ended_early.is_none(), "an attempt on {victim} was ended long before its tolerance of {tolerance}");
    rig.finding.note("the link is back".into());
    rig.fleet.set_links(victim, LinkState::Open);
    Ok(())
}

/// A file takes the place of the executor's data folder, which the executor cannot repair.
pub async fn unhealthy_host(rig: &mut Rig<'_>, victim: &str) -> Result<()> {
    let (before, folder) = (rig.long_spells(), rig.fleet.folder().join(victim));
    rig.mark(format!("the data folder of {victim} is unusable"), &[]);
    // The executor makes a missing folder again, and may get there first.
    for number in 0.. {
        std::fs::rename(&folder, folder.with_extension(format!("lost-{number}")))?;
        if std::fs::write(&folder, "").is_ok() {
            break;
        }
    }
    await_state(rig, victim, "unhealthy").await?;
    rig.await_ticks_after(now() + SECOND).await?;
    rig.finding.note("the folder can be made again".into());
    std::fs::remove_file(folder)?;
    await_state(rig, victim, "active").await?;
    rig.expect_undisturbed(&before).await
}

async fn await_state(rig: &Rig<'_>, executor: &str, state: &str) -> Result<()> {
    let is_reached = async || {
        rig.fleet
            .listed()
            .await
            .ok()?
            .iter()
            .any(|row| &*row.name == executor && row.state.as_str() == state)
            .then_some(())
    };
    wait_for(&format!("{executor} to be {state}"), is_reached).await
}
