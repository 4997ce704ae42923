//! Keeps a feature out of a namespace until all of its processes understand it.

use std::time::Duration;

use daphnis_engine::eligibility::Fleet;
use daphnis_model::{
    alert::Channel,
    explanation::OldProcesses,
    fleet::Server,
    job::JobSpec,
    layout::{LATER_FOLDERS, NodeKey},
    level::{Format, Level},
    name::Name,
    txn::{Life, Op},
};
use tokio::time::Instant;

use crate::{
    error::{Error, Result},
    namespace::service::NamespaceService,
};

/// An old process that is only being restarted must still be able to join the namespace. So unless a user names a new
/// feature, the level stays as it is for this long after an old process was last seen.
const UPGRADE_SETTLES: Duration = Duration::from_secs(5 * 60);

/// This type describes which features some jobs and channels need from the fleet.
pub(crate) struct Needs {
    /// This is the newest feature that a job or channel names explicitly: its level, its description, and its job.
    required: Option<(Level, String, Option<Name>)>,
    wanted: Level,
}

impl Needs {
    pub fn of<'a>(
        jobs: impl IntoIterator<Item = (&'a Name, &'a JobSpec)>,
        channels: impl IntoIterator<Item = (&'a Name, &'a Channel)>,
    ) -> Self {
        let mut needs = Self { required: None, wanted: Level::FIRST };
        for (name, spec) in jobs {
            needs.wanted = needs.wanted.max(spec.wanted_level());
            if let Some((feature, level)) = spec.required_level() {
                needs.require(level, format!("job `{name}`: {feature}"), Some(name));
            }
        }
        for (name, channel) in channels {
            for (feature, level) in channel.events.iter().filter_map(|event| event.required_level()) {
                needs.require(level, format!("channel `{name}`: {feature}"), None);
            }
        }
        needs
    }

    /// Returns the needs of one feature that is not part of a job or a channel.
    pub fn of_feature(level: Level, feature: &str) -> Self {
        let mut needs = Self::of([], []);
        needs.require(level, feature.into(), None);
        needs
    }

    pub fn require(&mut self, level: Level, feature: String, job: Option<&Name>) {
        self.wanted = self.wanted.max(level);
        if self.required.as_ref().is_none_or(|(highest, ..)| *highest < level) {
            self.required = Some((level, feature, job.cloned()));
        }
    }
}

impl NamespaceService {
    pub(crate) async fn level(&self) -> Result<Level> {
        Ok(self.store.get::<Format>(NodeKey::Format).await?.unwrap_or_default().0.level)
    }

    /// Returns the URLs of the servers that do not understand `level`.
    async fn servers_below(&self, level: Level) -> Result<Vec<String>> {
        let servers = self.store.get_all::<Server>(&self.store.children(NodeKey::Servers).await?).await?;
        let old = servers.into_iter().flatten().filter(|(server, _)| server.level < level);
        Ok(old.map(|(server, _)| server.url).collect())
    }

    /// Returns the processes that do not understand `level`, or `None` if every process understands it.
    pub async fn processes_below(&self, level: Level, fleet: &Fleet) -> Result<Option<OldProcesses>> {
        let executors = fleet.below(level).map(|id| id.name.clone()).collect();
        let mut old = OldProcesses { executors, servers: self.servers_below(level).await? };
        old.executors.sort();
        old.servers.sort();
        Ok(Some(old).filter(|old| *old != OldProcesses::default()))
    }

    /// Refuses a feature that some process would mishandle. Returns the level that the namespace should be raised to.
    pub(crate) async fn check_needs(&self, needs: &Needs, fleet: &Fleet) -> Result<Level> {
        if let Some((level, feature, job)) = &needs.required
            && let Some(old) = self.processes_below(*level, fleet).await?
        {
            let refusal = Error::conflict(format!("{feature} needs feature level {level}; first upgrade {old}"));
            return Err(job.iter().fold(refusal, Error::about));
        }
        let required = needs.required.as_ref().map_or(Level::FIRST, |(level, ..)| *level);
        Ok(if needs.wanted > required && self.is_upgraded(fleet).await? { needs.wanted } else { required })
    }

    /// Returns whether every process is at this server's level, and no older process has been seen lately.
    async fn is_upgraded(&self, fleet: &Fleet) -> Result<bool> {
        let are_connected = self.processes_below(Level::OWN, fleet).await?.is_some();
        let mut old = self.upgrade.lock();
        if std::mem::replace(&mut old.has_old_processes, are_connected) || are_connected {
            old.old_process_seen_at = Some(Instant::now());
        }
        Ok(old.old_process_seen_at.is_none_or(|at| at.elapsed() >= UPGRADE_SETTLES))
    }

    /// Puts the defaults of existing jobs in force, once every process understands them.
    pub(crate) async fn follow_upgrade(&self) -> Result<()> {
        let (level, fleet) = (self.level().await?, self.recent_fleet().await?);
        self.restart_old_executors(level, &fleet).await?;
        // A server that has just started has not had the time to see an old process.
        if level < Level::OWN && self.is_upgraded(&fleet).await? && self.opened.elapsed() >= UPGRADE_SETTLES {
            let jobs = self.recent_jobs().await?;
            let wanted = jobs.values().map(|job| job.spec.wanted_level()).fold(level, Level::max);
            if wanted > level && !fleet.members.is_empty() {
                self.raise_level(wanted).await?;
            }
        }
        Ok(())
    }

    /// Returns whether the namespace is at `level`, after raising it if every process has been upgraded.
    pub(crate) async fn reach_level(&self, level: Level, fleet: &Fleet) -> Result<bool> {
        if self.level().await? < level && self.is_upgraded(fleet).await? {
            self.raise_level(level).await?;
        }
        Ok(self.level().await? >= level)
    }

    /// Raises the level of the namespace. From then on, a process below that level refuses to join the namespace.
    pub(crate) async fn raise_level(&self, level: Level) -> Result<()> {
        if level == Level::FIRST {
            return Ok(());
        }
        self.create_later_folders().await?;
        if self.level().await? < level {
            self.update(NodeKey::Format, |format: &mut Format| format.level = format.level.max(level)).await?;
            tracing::info!("namespace `{}` now uses feature level {level}", self.name());
        }
        self.restart_old_executors(level, &self.fleet().await?).await
    }

    async fn create_later_folders(&self) -> Result<()> {
        loop {
            let mut missing: Vec<NodeKey> = LATER_FOLDERS.into_iter().map(|(key, _)| key).collect();
            let existing = self.store.existing(missing.clone()).await?;
            missing.retain(|key| !existing.contains(key));
            let creates: Vec<Op> = missing.into_iter().map(|key| Op::Create(key, Vec::new(), Life::Lasting)).collect();
            if creates.is_empty() || self.try_commit(creates).await? {
                return Ok(());
            }
        }
    }

    /// An old executor may have joined just as the level was raised. A restart makes that executor read the level
    /// again.
    async fn restart_old_executors(&self, level: Level, fleet: &Fleet) -> Result<()> {
        for old in fleet.below(level).filter(|id| !fleet.orders.restart.contains(id)) {
            self.restart_member(old, fleet).await?;
        }
        Ok(())
    }
}
