//! Executors, and the orders that operators give them.

use std::collections::BTreeMap;

use daphnis_engine::eligibility::Fleet;
use daphnis_model::{
    api::ExecutorRow,
    encode,
    fleet::{FleetOrders, MemberId, NameHold, Page},
    layout::NodeKey,
    name::Name,
    suggest,
    time::{Span, timestamp},
    txn::{Found, Op, Rejection},
};

use super::NamespaceService;
use crate::error::{Error, Result};

impl NamespaceService {
    pub(super) async fn fleet(&self) -> Result<Fleet> {
        self.catalog.fleet().await
    }

    pub async fn executors(&self) -> Result<Vec<ExecutorRow>> {
        let fleet = self.fleet().await?;
        let holds: Vec<NodeKey> = fleet.members.keys().map(|id| NodeKey::NameHold(id.name.clone())).collect();
        let holds = self.store.get_all::<NameHold>(&holds).await?;
        let owned = self.shards_owned().await?;
        let is_current = self.journal.catch_up().await;
        // Who is connected matters also while the database is down.
        let running = self.history.running_by_executor(self.name()).await;
        let (is_current, running) = (is_current && running.is_ok(), running.unwrap_or_default());

        let mut rows: BTreeMap<&Name, _> = fleet.orders.drained.iter().map(|name| (name, offline(name))).collect();
        for (rank, ((id, member), hold)) in fleet.members.iter().zip(holds).enumerate() {
            let running = running.get(&id.name).copied().unwrap_or(0);
            let state = match fleet.orders.drained.contains(&id.name) {
                _ if member.leaving || fleet.orders.restart.contains(id) => "leaving",
                true if member.drained && running == 0 && is_current => "drained",
                true => "draining",
                false if member.unhealthy.is_some() => "unhealthy",
                false => "active",
            };
            let row = ExecutorRow {
                name: id.name.clone(),
                leader: rank == 0,
                pid: Some(member.pid),
                state: state.into(),
                host: Some(member.host.clone()),
                version: Some(member.version.clone()),
                level: Some(member.level),
                unhealthy: member.unhealthy.clone(),
                cannot_start: member
                    .cannot_start
                    .iter()
                    .map(|(job, failure)| (job.clone(), failure.reason.clone()))
                    .collect(),
                labels: member.labels.clone(),
                slots: member.slots,
                failover_slots: member.failover_slots,
                shards: owned.get(id).copied().unwrap_or(0),
                running,
                clock_skew_ms: hold.map_or(0, |(hold, _)| hold.clock_skew),
                session_timeout: Some(Span(member.session_timeout)),
                started_at: Some(timestamp(member.started_at)),
            };
            rows.insert(&id.name, row);
        }
        Ok(rows.into_values().collect())
    }

    async fn shards_owned(&self) -> Result<BTreeMap<MemberId, u32>> {
        let folders = self.store.children(NodeKey::Placements).await?;
        let keys: Vec<NodeKey> = self.store.read(&folders).await?.into_iter().flat_map(Found::into_children).collect();
        let mut owned = BTreeMap::new();
        for found in keys.iter().zip(self.store.get_all::<Page>(&keys).await?) {
            if let (NodeKey::Page(member, _), Some((page, _))) = found {
                *owned.entry(member.clone()).or_default() += page.values().map(Vec::len).sum::<usize>() as u32;
            }
        }
        Ok(owned)
    }

    /// A drain belongs to the name, so it outlasts restarts.
    pub async fn drain(&self, name: &Name, drained: bool) -> Result<()> {
        let fleet = self.fleet().await?;
        if !fleet.orders.drained.contains(name) {
            member_named(&fleet, name)?;
        }
        self.change_orders(|orders| {
            if drained {
                orders.drained.insert(name.clone())
            } else {
                orders.drained.remove(name)
            };
        })
        .await
    }

    pub async fn restart(&self, name: &Name) -> Result<()> {
        let fleet = self.fleet().await?;
        self.restart_member(member_named(&fleet, name)?, &fleet).await
    }

    pub(super) async fn restart_member(&self, member: &MemberId, fleet: &Fleet) -> Result<()> {
        let newest = fleet.members.keys().next_back();
        self.change_orders(|orders| {
            orders.restart.retain(|id| fleet.members.contains_key(id) || Some(id) > newest);
            orders.restart.insert(member.clone());
        })
        .await
    }

    pub async fn rebalance(&self) -> Result<()> {
        self.change_orders(|orders| orders.rebalances += 1).await
    }

    /// Each of these changes is harmless twice, so a lost reply is simply tried again.
    async fn change_orders(&self, change: impl Fn(&mut FleetOrders)) -> Result<()> {
        loop {
            let (mut orders, version) = self.store.get(NodeKey::FleetOrders).await?.unzip();
            change(orders.get_or_insert_default());
            match self.store.commit(vec![Op::put(NodeKey::FleetOrders, encode(&orders), version)].into()).await {
                Ok(()) => return Ok(()),
                Err(Rejection::Refused(reason)) => return Err(Error::conflict(reason)),
                Err(Rejection::Conflict(_) | Rejection::Unknown(_)) => {}
            }
        }
    }
}

fn member_named<'a>(fleet: &'a Fleet, name: &Name) -> Result<&'a MemberId> {
    fleet.members.keys().find(|id| id.name == *name).ok_or_else(|| {
        Error::not_found(match suggest(name, fleet.members.keys().map(|id| &*id.name)) {
            Some(likely) => format!("no executor `{name}` is connected; did you mean `{likely}`?"),
            None => format!("no executor `{name}` is connected; `daphnis executors` lists them"),
        })
    })
}

fn offline(name: &Name) -> ExecutorRow {
    ExecutorRow {
        name: name.clone(),
        leader: false,
        pid: None,
        state: "offline".into(),
        host: None,
        version: None,
        level: None,
        unhealthy: None,
        cannot_start: BTreeMap::new(),
        labels: BTreeMap::new(),
        slots: 0,
        failover_slots: 0,
        shards: 0,
        running: 0,
        clock_skew_ms: 0,
        session_timeout: None,
        started_at: None,
    }
}
