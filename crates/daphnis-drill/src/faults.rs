//! What each scenario does to its fleet.

use anyhow::{Context, Result, ensure};
use daphnis_model::time::{SECOND, WallTime};
use daphnis_sandbox::{LinkState, now, process::Signal, wait_for};

use crate::{
    outages, random,
    rig::{Rig, mend},
    scenario::{LONG_OUTAGE, SHORT_OUTAGE, Scenario},
    seats,
};

impl Scenario {
    pub(crate) async fn act(self, rig: &mut Rig<'_>) -> Result<()> {
        let before = rig.long_spells();
        let victim = &if self == Self::LeaderLoss { rig.fleet.leader().await? } else { rig.follower().await? };
        match self {
            Self::ExecutorCrash | Self::Handlers => {
                let at = rig.crash(victim)?;
                rig.expect_failover(victim, at, &before, false).await
            }
            Self::HostLoss | Self::LeaderLoss => {
                let at = rig.mark(format!("the host of {victim} dies"), &[victim]);
                rig.fleet.kill_host(victim)?;
                rig.expect_failover(victim, at, &before, true).await?;
                rig.fleet.relaunch(victim).await
            }
            Self::SecondFailover => {
                let at = rig.crash(victim)?;
                rig.expect_failover(victim, at, &before, false).await?;
                let between = rig.long_spells();
                let heir = &between.iter().find(|spell| spell.start.at >= at).context("no shard moved")?.start.executor;
                let at = rig.crash(heir)?;
                rig.expect_failover(heir, at, &between, false).await
            }
            Self::Freeze => {
                let at = rig.mark(format!("{victim} is frozen"), &[victim]);
                rig.fleet.signal_executor(victim, Signal::SIGSTOP)?;
                rig.expect_failover(victim, at, &before, true).await
            }
            Self::Partition => {
                let at = rig.mark(format!("{victim} is cut off"), &[victim]);
                rig.fleet.set_links(victim, LinkState::Cut);
                rig.expect_failover(victim, at, &before, true).await?;
                rig.finding.note("the link is back".into());
                rig.fleet.set_links(victim, LinkState::Open);
                Ok(())
            }
            Self::SeatsAndServices => seats::lose_holder(rig).await,
            Self::LongPartition => outages::long_partition(rig, victim).await,
            Self::UnhealthyHost => outages::unhealthy_host(rig, victim).await,
            Self::AllProcessesKilled => {
                let at = rig.mark(format!("every Daphnis process of {victim} is killed"), &[victim]);
                rig.fleet.kill_daphnis(victim)?;
                rig.expect_failover(victim, at, &before, true).await?;
                rig.fleet.relaunch(victim).await
            }
            Self::ZookeeperOutage => outages::zookeeper_outage(rig, SHORT_OUTAGE).await,
            Self::ZookeeperLongOutage => outages::zookeeper_outage(rig, LONG_OUTAGE).await,
            Self::LostReplies => {
                lose_replies(rig).await?;
                rig.expect_undisturbed(&before).await
            }
            Self::ForceStopDuringFailover => {
                rig.mark(format!("the host of {victim} dies"), &[victim]);
                rig.fleet.kill_host(victim)?;
                rig.stop_long().await?;
                let is_same = rig
                    .long_spells()
                    .iter()
                    .zip(&before)
                    .all(|(after, before)| after.start.fence == before.start.fence);
                ensure!(is_same, "a stopped shard was failed over");
                rig.fleet.relaunch(victim).await?;
                rig.start_long().await
            }
            Self::RollingRestart => {
                for name in rig.fleet.names() {
                    rig.mark(format!("SIGTERM to {name}"), &[]);
                    rig.fleet.supervisor(&name)?.signal(Signal::SIGTERM);
                    ensure!(rig.fleet.await_exit(&name).await?.success(), "{name} did not exit cleanly");
                    rig.fleet.relaunch(&name).await?;
                    rig.fleet.await_joined(&name).await?;
                }
                Ok(())
            }
            Self::ServerOutage => {
                let down = rig.mark("the server is killed".into(), &[]);
                rig.fleet.kill_server();
                rig.await_ticks_after(down + SECOND).await?;
                let at = rig.crash(victim)?;
                rig.expect_failover(victim, at, &before, false).await?;
                rig.await_ticks_after(now()).await?;
                rig.finding.note("the server is back".into());
                rig.fleet.start_server().await
            }
            Self::ZookeeperFollowerCut => {
                let at = cut_off_follower(rig, victim).await?;
                rig.expect_failover(victim, at, &before, true).await?;
                rig.finding.note("the follower is back".into());
                rig.fleet.set_links(victim, LinkState::Open);
                mend(rig.own_ensemble()?)
            }
            Self::ZookeeperLeaderKill
            | Self::ZookeeperLeaderHang
            | Self::ZookeeperRollingRestart
            | Self::ZookeeperRestart => {
                self.harm_zookeeper(rig).await?;
                rig.await_ticks_after(now()).await?;
                mend(rig.own_ensemble()?)?;
                // With a shorter session than the default, ending the attempts is the right thing to do.
                if rig.finding.session_timeout < self.session_timeout() {
                    Ok(())
                } else {
                    rig.expect_undisturbed(&before).await
                }
            }
            Self::Random => random::act(rig).await,
        }
    }

    async fn harm_zookeeper(self, rig: &mut Rig<'_>) -> Result<()> {
        let (leader, size) = (rig.own_ensemble()?.leader().await?, rig.own_ensemble()?.size());
        let names = rig.fleet.names();
        let is_short = rig.finding.session_timeout < self.session_timeout();
        let victims: Vec<&str> = names.iter().map(String::as_str).filter(|_| is_short).collect();
        match self {
            Self::ZookeeperLeaderKill => {
                rig.mark("ZooKeeper's leader is killed".into(), &victims);
                rig.own_ensemble()?.kill(leader);
            }
            Self::ZookeeperLeaderHang => {
                rig.mark("ZooKeeper's leader hangs".into(), &victims);
                rig.own_ensemble()?.set_frozen(leader, true);
            }
            Self::ZookeeperRollingRestart => {
                for server in 0..size {
                    rig.mark(format!("ZooKeeper server {} restarts", server + 1), &victims);
                    rig.own_ensemble()?.kill(server);
                    rig.own_ensemble()?.launch(server)?;
                    rig.own_ensemble()?.await_serving().await?;
                }
            }
            _ => {
                rig.mark("every ZooKeeper server restarts".into(), &victims);
                let ensemble = rig.own_ensemble()?;
                (0..size).for_each(|server| ensemble.kill(server));
                mend(ensemble)?;
            }
        }
        Ok(())
    }
}

async fn lose_replies(rig: &mut Rig<'_>) -> Result<()> {
    const LOSSES: u32 = 20;
    let names = rig.fleet.names();
    rig.mark("replies are being lost".into(), &[]);
    names.iter().for_each(|name| rig.fleet.set_links(name, LinkState::LosingReplies { about: "/shards/", every: 3 }));
    let lost = || names.iter().flat_map(|name| rig.fleet.links(name)).map(|link| link.lost_replies()).sum::<u32>();
    wait_for("replies to be lost", async || (lost() >= LOSSES).then_some(())).await?;
    names.iter().for_each(|name| rig.fleet.set_links(name, LinkState::Open));
    rig.finding.note(format!("{} were lost", lost()));
    Ok(())
}

/// The follower goes on answering pings for a while, so the victim's connection looks sound although it is not.
async fn cut_off_follower(rig: &mut Rig<'_>, victim: &str) -> Result<WallTime> {
    let follower = (rig.own_ensemble()?.leader().await? + 1) % rig.own_ensemble()?.size();
    for name in rig.fleet.names() {
        for (server, link) in rig.fleet.links(&name).iter().enumerate() {
            link.set(if (name == victim) == (server == follower) { LinkState::Open } else { LinkState::Closed });
        }
    }
    rig.await_ticks_after(now() + SECOND).await?;
    let at = rig.mark(format!("the ZooKeeper follower of {victim} is cut off"), &[victim]);
    rig.own_ensemble()?.set_isolated(follower, true);
    Ok(at)
}
