//! One scenario's fleet and jobs, and the faults that can be done to them.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use daphnis_model::{
    api::RunRow,
    time::{Millis, SECOND, Span, WallTime},
};
use daphnis_sandbox::{Ensemble, Fleet, now, process::Signal, wait_for, wait_within, witness::Spell};
use daphnis_store::{ScratchRoot, Secret, ZooKeeperOptions};

use crate::{
    Options,
    jobs::{BATCH, BATCH_RELEASE, LONG, SEATS, SHARDS, TICK},
    judge::Finding,
    scenario::Scenario,
};

/// Beyond the session timeout: ZooKeeper's tick, an election, and a slow machine.
pub const SLACK: Millis = 15 * SECOND;

pub struct Rig<'a> {
    pub fleet: Fleet,
    pub ensemble: Option<&'a mut Ensemble>,
    pub options: &'a Options,
    pub finding: Finding,
    /// The `outage_tolerance` of the long job.
    pub tolerance: Option<Span>,
    pub say: &'a dyn Fn(&str),
    root: ScratchRoot,
}

impl<'a> Rig<'a> {
    pub async fn new(
        options: &'a Options,
        scenario: Scenario,
        ensemble: Option<&'a mut Ensemble>,
        say: &'a dyn Fn(&str),
    ) -> Result<Self> {
        let hosts = options
            .zookeeper
            .clone()
            .or(ensemble.as_ref().map(|ensemble| ensemble.hosts()))
            .context("there is no ZooKeeper")?;
        let secret = Secret::generate()?;
        let session_timeout = options.session_timeout.unwrap_or(scenario.session_timeout());
        let access = ZooKeeperOptions {
            transport: daphnis_store::Transport::default(),
            hosts: hosts.clone(),
            secret: secret.clone(),
            session_timeout: Duration::from_secs(10),
            namespace: None,
            outlasts_outages: false,
        };
        let root = ScratchRoot::create(access).await?;
        let mut fleet =
            Fleet::new(&options.binary, &format!("{}{}", hosts.trim_end_matches('/'), root.path), secret.reveal())?;
        fleet.executor_flags =
            ["--session-timeout", &session_timeout.to_string(), "--drain-timeout", "1s"].map(Into::into).into();
        Ok(Self {
            fleet,
            ensemble,
            options,
            finding: Finding::new(scenario, session_timeout),
            tolerance: None,
            say,
            root,
        })
    }

    pub async fn play(&mut self) -> Finding {
        let mut first_fire = None;
        let played = async {
            first_fire = Some(self.set_up().await?);
            self.finding.scenario.act(self).await?;
            self.await_recovery().await
        };
        let played = played.await;
        self.finding.problems.extend(played.err().map(|error| format!("{error:#}")));
        if let Some(first_fire) = first_fire {
            let wound_down = self.wind_down(first_fire).await;
            self.finding.problems.extend(wound_down.err().map(|error| format!("{error:#}")));
        }
        self.finding.judge_ledger(&self.fleet.ledger());
        if !self.finding.has_passed() {
            let names = self.fleet.names().into_iter().chain(["server".into()]);
            self.finding.logs = names.map(|name| (name.clone(), self.fleet.log(&name))).collect();
        }
        self.finding.clone()
    }

    /// Returns a time from which every fire of `TICK` is due.
    async fn set_up(&mut self) -> Result<WallTime> {
        self.fleet.start_server().await?;
        let names: Vec<String> =
            (1..=self.finding.scenario.executors()).map(|number| format!("executor-{number}")).collect();
        for name in &names {
            self.fleet.start_executor(name, &[]).await?;
        }
        // ZooKeeper may grant another timeout than was asked for.
        self.finding.session_timeout =
            self.fleet.listed().await?.first().and_then(|row| row.session_timeout).context("no executor is listed")?;
        let binary = serde_json::to_string(&self.options.binary)?;
        let (tick, long) = self.finding.scenario.actions(&binary);
        self.tolerance = self.finding.scenario.tolerance(self.finding.session_timeout);
        let tolerance = self.tolerance.map(|tolerance| format!("outage_tolerance: {tolerance}, ")).unwrap_or_default();
        let is_service = self.finding.scenario == Scenario::SeatsAndServices;
        let pool = if is_service { "database" } else { "null" };
        let jobs = format!(
            "pools: {{database: {SEATS}}}
jobs:
  {TICK}: {{schedule: '@every 1s', shards: {SHARDS}, overlap: queue, catch_up: all, max_failovers: 1000, {tick}}}
  {LONG}: {{service: {is_service}, shards: {SHARDS}, grace: 1s, max_failovers: 100000, {tolerance}{long}}}
  {BATCH}: {{shards: {SHARDS}, pool: {pool}, command: [{binary}, witness, work, {BATCH_RELEASE}]}}"
        );
        self.fleet.apply(&jobs).await?;
        let applied = now();
        if is_service {
            self.await_long_alive_after(applied).await?
        } else {
            self.start_long().await?
        }
        self.await_ticks_after(applied + SECOND).await?;
        Ok(applied)
    }

    pub async fn start_long(&mut self) -> Result<()> {
        let since = now();
        self.fleet.ok(&["trigger", LONG]).await?;
        self.await_long_alive_after(since).await
    }

    async fn await_long_alive_after(&self, time: WallTime) -> Result<()> {
        let is_alive = async || {
            (self.long_spells().iter().filter(|spell| spell.last_seen > time).count() == SHARDS as usize).then_some(())
        };
        wait_within(self.patience(), "every long shard to be at work", is_alive).await
    }

    pub async fn await_ticks_after(&self, time: WallTime) -> Result<()> {
        let have_ticked = async || {
            let ends = self.fleet.ledger().notes(TICK, "end");
            (0..SHARDS).all(|shard| ends.iter().any(|end| end.shard == shard && end.run.at >= time)).then_some(())
        };
        wait_within(self.patience(), "every shard to run a new fire", have_ticked).await
    }

    pub fn own_ensemble(&mut self) -> Result<&mut Ensemble> {
        self.ensemble.as_deref_mut().context("the drill has no ensemble of its own")
    }

    fn patience(&self) -> Duration {
        Span(3 * self.finding.session_timeout.0 + 4 * SLACK).duration()
    }

    /// The latest spell of each long shard.
    pub fn long_spells(&self) -> Vec<Spell> {
        let spells = self.fleet.ledger().spells_of(LONG);
        (0..SHARDS).filter_map(|shard| spells.iter().rfind(|spell| spell.start.shard == shard).cloned()).collect()
    }

    /// An executor that is not the leader, and has a long shard at work.
    pub async fn follower(&self) -> Result<String> {
        let leader = self.fleet.leader().await?;
        self.long_spells()
            .into_iter()
            .map(|spell| spell.start.executor)
            .find(|name| *name != leader)
            .context("only the leader has work")
    }

    /// Marks the moment of a fault, which has to follow at once.
    pub fn mark(&mut self, fault: String, victims: &[&str]) -> WallTime {
        (self.say)(&fault);
        self.finding.mark(fault, victims)
    }

    /// Kills an executor's process alone, as a crash does. Returns when.
    pub fn crash(&mut self, victim: &str) -> Result<WallTime> {
        let pid = self.fleet.executor_pid(victim).with_context(|| format!("{victim} is not running"))?;
        let at = self.mark(format!("kill -9 of {victim}"), &[victim]);
        daphnis_sandbox::process::send(pid, Signal::SIGKILL);
        Ok(at)
    }

    /// Waits for the victim's long shards to be at work again, and checks that the others went on meanwhile.
    pub async fn expect_failover(
        &mut self,
        victim: &str,
        since: WallTime,
        before: &[Spell],
        needs_expiry: bool,
    ) -> Result<()> {
        let timeout = self.finding.session_timeout.0;
        self.expect_failover_within(victim, since, before, if needs_expiry { timeout + SLACK } else { timeout / 2 })
            .await
    }

    pub async fn expect_failover_within(
        &mut self,
        victim: &str,
        since: WallTime,
        before: &[Spell],
        limit: Millis,
    ) -> Result<()> {
        let (orphans, others): (Vec<&Spell>, Vec<&Spell>) =
            before.iter().partition(|spell| spell.start.executor == victim);
        ensure!(!orphans.is_empty(), "{victim} had no long shard to lose");
        let restarts = async || {
            let starts = self.fleet.ledger().notes(LONG, "start");
            let restart = |orphan: &&Spell| {
                starts
                    .iter()
                    .find(|start| start.shard == orphan.start.shard && start.fence > orphan.start.fence)
                    .map(|start| start.at)
            };
            orphans.iter().map(restart).collect::<Option<Vec<_>>>()?.into_iter().max()
        };
        let restarted =
            wait_within(Span(limit).duration(), &format!("the shards of {victim} to start again"), restarts).await?;
        self.finding.failovers.push(restarted - since);
        self.expect_undisturbed(&others.into_iter().cloned().collect::<Vec<_>>()).await
    }

    /// Checks that these spells of work are still going on.
    pub async fn expect_undisturbed(&self, spells: &[Spell]) -> Result<()> {
        self.await_long_alive_after(now()).await?;
        let current = self.long_spells();
        let ended = spells.iter().find(|spell| {
            !current
                .iter()
                .any(|other| (other.start.shard, other.start.fence) == (spell.start.shard, spell.start.fence))
        });
        ended.map_or(Ok(()), |spell| {
            Err(anyhow::anyhow!("long shard {} on {} was ended for no reason", spell.start.shard, spell.start.executor))
        })
    }

    /// Force-stops the long job, and checks that by the time Daphnis says so, it is true.
    pub async fn stop_long(&mut self) -> Result<()> {
        let ordered = self.finding.note("force-stop".into());
        self.fleet.ok(&["force-stop", LONG, "--wait"]).await?;
        let stopped = now();
        let at_the_time = self.fleet.ledger();
        self.await_ticks_after(stopped).await?;
        let hooks = at_the_time.notes(LONG, "hook");
        for spell in self.long_spells() {
            let shard = spell.start.shard;
            ensure!(spell.last_seen <= stopped, "long shard {shard} was at work after it was reported stopped");
            let has_hook = hooks.iter().any(|hook| {
                // The shard of a service may just have been ended for a move to a host that has come back.
                let is_for_move = self.finding.scenario == Scenario::SeatsAndServices && hook.remark == "shutdown";
                let is_for_stop = hook.remark == "operator" && hook.at >= ordered;
                hook.shard == shard && hook.at >= spell.last_seen && (is_for_stop || is_for_move)
            });
            ensure!(has_hook, "post_force_stop did not run after long shard {shard} was stopped");
        }
        Ok(())
    }

    async fn await_recovery(&mut self) -> Result<()> {
        for name in self.fleet.names() {
            self.fleet.await_joined(&name).await?;
        }
        self.await_ticks_after(now()).await?;
        self.stop_long().await
    }

    async fn wind_down(&mut self, first_fire: WallTime) -> Result<()> {
        let last_fire = now();
        self.fleet.ok(&["disable", TICK]).await?;
        let listing = ["runs", TICK, "--limit", "100000"];
        let has_ended = async || {
            self.fleet.json::<Vec<RunRow>>(&listing).await.ok()?.iter().all(|run| run.state.is_final()).then_some(())
        };
        let drained = self
            .await_ticks_after(last_fire.floor(SECOND))
            .await
            .and(wait_for("the last runs to end", has_ended).await);
        self.finding.judge_fires(
            &self.fleet.ledger(),
            &self.fleet.json::<Vec<RunRow>>(&listing).await?,
            first_fire,
            last_fire,
        );
        drained?;

        for job in [TICK, LONG, BATCH] {
            self.fleet.ok(&["delete", job, "--wait"]).await?;
        }
        self.await_no_leftovers().await;
        for name in self.fleet.names() {
            self.fleet.supervisor(&name)?.signal(Signal::SIGTERM);
        }
        for name in self.fleet.names() {
            self.fleet.await_exit(&name).await?;
        }
        // Each has left its farewell in the journal, for the server to take.
        self.await_no_leftovers().await;
        self.finding.leftovers = self.leftover_nodes(&[]).await?;
        self.fleet.kill_server();
        self.finding.leftovers.extend(self.fleet.processes().into_iter().map(|pid| format!("process {pid}")));
        Ok(())
    }

    /// Not for ephemeral nodes, which time alone would remove. It gives up silently, as what stays is reported.
    async fn await_no_leftovers(&self) {
        let is_gone = async || self.leftover_nodes(&["executors", "names"]).await.ok().filter(Vec::is_empty);
        _ = wait_within(self.patience(), "", is_gone).await;
    }

    /// Nodes below a namespace's folders, other than the server's and those in `spared` folders.
    async fn leftover_nodes(&self, spared: &[&str]) -> Result<Vec<String>> {
        let is_leftover = |path: &String| match path.split('/').collect::<Vec<_>>()[..] {
            ["", "daphnis", _, folder, _, ..] => folder != "servers" && !spared.contains(&folder),
            _ => false,
        };
        Ok(self.root.nodes().await?.into_iter().filter(is_leftover).collect())
    }

    /// Ends the fleet's processes, mends the ensemble and removes the fleet's nodes.
    pub async fn dismantle(self) -> Result<()> {
        drop(self.fleet);
        if let Some(ensemble) = self.ensemble {
            mend(ensemble)?;
            ensemble.await_serving().await?;
        }
        let removed = wait_within(Span(SLACK).duration(), "ZooKeeper", async || self.root.remove().await.ok()).await;
        removed.with_context(|| format!("{} is left in ZooKeeper", self.root.path))
    }
}

pub fn mend(ensemble: &mut Ensemble) -> Result<()> {
    (0..ensemble.size()).try_for_each(|server| {
        ensemble.set_frozen(server, false);
        ensemble.set_isolated(server, false);
        ensemble.launch(server)
    })
}
