//! The scenario in which the long job is a service, and the batch job needs a seat of a pool.

use anyhow::{Result, ensure};
use daphnis_sandbox::{wait_for, witness::Entry};

use crate::{
    jobs::{BATCH, BATCH_RELEASE, SEATS, SHARDS},
    rig::Rig,
};

pub async fn lose_holder(rig: &mut Rig<'_>) -> Result<()> {
    let before = rig.long_spells();
    rig.fleet.ok(&["trigger", BATCH]).await?;
    let holders = await_notes(rig, "start", SEATS).await?;
    let victim = &holders[0].executor;
    let at = rig.mark(format!("the host of {victim}, which holds a seat, dies"), &[victim]);
    rig.fleet.kill_host(victim)?;
    rig.expect_failover(victim, at, &before, true).await?;

    let lost = holders.iter().filter(|holder| holder.executor == *victim).count();
    let starts = await_notes(rig, "start", SEATS + lost).await?;
    let is_holder = |start: &Entry| holders.iter().any(|holder| holder.shard == start.shard);
    ensure!(starts.iter().all(is_holder), "a waiting shard took the seat of one that was failing over");
    std::fs::write(rig.fleet.folder().join(BATCH_RELEASE), "")?;
    await_notes(rig, "end", SHARDS as usize).await?;
    let most = rig.fleet.ledger().most_at_once(|start| start.job == BATCH);
    ensure!(most <= SEATS, "{most} shards were at work in a pool of {SEATS} seats");
    rig.fleet.relaunch(victim).await
}

async fn await_notes(rig: &Rig<'_>, event: &str, count: usize) -> Result<Vec<Entry>> {
    let notes = async || Some(rig.fleet.ledger().notes(BATCH, event)).filter(|notes| notes.len() >= count);
    wait_for(&format!("{count} shards of the batch to {event}"), notes).await
}
