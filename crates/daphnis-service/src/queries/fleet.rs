//! Lists executors, and the shards that they own.

use std::collections::BTreeMap;

use daphnis_engine::eligibility::Fleet;
use daphnis_model::{
    api::{ExecutorRow, ExecutorState},
    fleet::{NameHold, Page},
    layout::NodeKey,
    name::Name,
    time::{Span, timestamp, zone_data_version},
    txn::Found,
};

use crate::{
    boxed,
    error::Result,
    queries::{handle::NamespaceHandle, health::HISTORY_WAIT},
};

impl NamespaceHandle {
    #[boxed]
    pub async fn executors(&self) -> Result<Vec<ExecutorRow>> {
        let fleet = self.service.fleet().await?;
        let holds: Vec<NodeKey> = fleet.members.keys().map(|id| NodeKey::NameHold(id.name.clone())).collect();
        let holds = self.service.store.get_all::<NameHold>(&holds).await?;
        let owned = self.placement_of(&fleet).await?;
        let is_current = self.service.journal.catch_up().await;
        // A database error is tolerated, because users need to see the connected executors even while it is down.
        let running = tokio::time::timeout(HISTORY_WAIT, self.service.database.running_by_executor(self.name())).await;
        let running = running.ok().and_then(|running| running.ok()).filter(|_| !self.service.journal.is_stuck());

        let has_failures = fleet.members.values().any(|member| !member.cannot_start.is_empty());
        let jobs = if has_failures { Some(self.recent_jobs().await?) } else { None };
        let revision = |name: &Name| Some(jobs.as_ref()?.get(name)?.control.current.revision);

        let mut rows: BTreeMap<&Name, _> = fleet.orders.drained.iter().map(|name| (name, offline(name))).collect();
        for (rank, ((id, member), hold)) in fleet.members.iter().zip(holds).enumerate() {
            let running = running.as_ref().map(|running| running.get(&id.name).copied().unwrap_or(0));
            let state = match fleet.orders.drained.contains(&id.name) {
                _ if fleet.orders.restart.contains(id) => ExecutorState::Restarting,
                _ if member.leaving => ExecutorState::Leaving,
                true if member.drained && running == Some(0) && is_current => ExecutorState::Drained,
                true => ExecutorState::Draining,
                false if member.unhealthy.is_some() => ExecutorState::Unhealthy,
                false => ExecutorState::Active,
            };
            let row = ExecutorRow {
                name: id.name.clone(),
                leader: rank == 0,
                pid: Some(member.pid),
                state,
                host: Some(member.host.clone()),
                version: Some(member.version.clone()),
                level: Some(member.level),
                zone_data: member.zone_data.clone(),
                zone_data_of_server: member
                    .zone_data
                    .iter()
                    .any(|own| own != zone_data_version())
                    .then(|| zone_data_version().into()),
                allows_drills: member.allows_drills,
                unhealthy: member.unhealthy.clone(),
                cannot_start: member
                    .cannot_start
                    .iter()
                    .filter(|(job, failure)| revision(job).is_some_and(|current| current <= failure.revision))
                    .map(|(job, failure)| (job.clone(), failure.reason.clone()))
                    .collect(),
                labels: member.labels.clone(),
                reserved: member.reserved,
                slots: member.slots,
                failover_slots: member.failover_slots,
                shards: owned.get(&id.name).map_or(0, |page| page.values().map(Vec::len).sum::<usize>() as u32),
                running,
                clock_skew_ms: hold.map_or(0, |(hold, _)| hold.clock_skew),
                session_timeout: Some(Span(member.session_timeout)),
                drain_timeout: member.drain_timeout,
                started_at: Some(timestamp(member.started_at)),
            };
            rows.insert(&id.name, row);
        }
        Ok(rows.into_values().collect())
    }

    /// Returns the names of all executors that history remembers.
    #[boxed]
    pub async fn executor_names(&self) -> Result<Vec<Name>> {
        Ok(self.service.database.executor_names(self.name()).await?)
    }

    /// Returns the shards that each executor owns.
    #[boxed]
    pub async fn placement(&self) -> Result<BTreeMap<Name, Page>> {
        self.placement_of(&*self.recent_fleet().await?).await
    }

    async fn placement_of(&self, fleet: &Fleet) -> Result<BTreeMap<Name, Page>> {
        let folders = self.service.store.children(NodeKey::Placements).await?;
        let keys: Vec<NodeKey> =
            self.service.store.read(&folders).await?.into_iter().flat_map(Found::into_children).collect();
        let mut owned: BTreeMap<Name, Page> = BTreeMap::new();
        for found in keys.iter().zip(self.service.store.get_all::<Page>(&keys).await?) {
            if let (NodeKey::Page(member, _), Some((page, _))) = found
                && fleet.members.contains_key(member)
            {
                let all = owned.entry(member.name.clone()).or_default();
                page.into_iter().for_each(|(job, indexes)| all.entry(job).or_default().extend(indexes));
            }
        }
        Ok(owned)
    }
}

fn offline(name: &Name) -> ExecutorRow {
    ExecutorRow {
        name: name.clone(),
        leader: false,
        pid: None,
        state: ExecutorState::Offline,
        host: None,
        version: None,
        level: None,
        zone_data: None,
        zone_data_of_server: None,
        allows_drills: false,
        unhealthy: None,
        cannot_start: BTreeMap::new(),
        labels: BTreeMap::new(),
        reserved: false,
        slots: 0,
        failover_slots: 0,
        shards: 0,
        running: Some(0),
        drain_timeout: None,
        clock_skew_ms: 0,
        session_timeout: None,
        started_at: None,
    }
}
