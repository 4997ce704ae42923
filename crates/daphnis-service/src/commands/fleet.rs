//! Drains and restarts executors, and rebalances their shards.

use daphnis_engine::eligibility::Fleet;
use daphnis_model::{
    fleet::{FleetOrders, MemberId},
    layout::NodeKey,
    name::Name,
    suggest,
};

use crate::{
    error::{Error, Result},
    namespace::service::NamespaceService,
};

impl NamespaceService {
    /// A drain is stored under the executor's name, so it stays in force when the executor restarts.
    pub(super) async fn drain(&self, name: &Name, drained: bool) -> Result<()> {
        let fleet = self.fleet().await?;
        if !fleet.orders.drained.contains(name) && self.jobs_with_host(name).await?.is_empty() {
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

    pub(super) async fn restart(&self, name: &Name) -> Result<()> {
        let fleet = self.fleet().await?;
        self.restart_member(member_named(&fleet, name)?, &fleet).await
    }

    pub(crate) async fn restart_member(&self, member: &MemberId, fleet: &Fleet) -> Result<()> {
        let newest = fleet.members.keys().next_back();
        self.change_orders(|orders| {
            orders.restart.retain(|id| fleet.members.contains_key(id) || Some(id) > newest);
            orders.restart.insert(member.clone());
        })
        .await
    }

    pub(super) async fn rebalance(&self) -> Result<()> {
        self.change_orders(|orders| orders.rebalances += 1).await
    }

    pub(super) async fn change_orders(&self, change: impl Fn(&mut FleetOrders)) -> Result<()> {
        self.update(NodeKey::FleetOrders, change).await?;
        self.catalog.invalidate_fleet();
        Ok(())
    }

    /// Returns the `each_executor` jobs that have a shard for this executor, whether it is connected or not.
    pub(super) async fn jobs_with_host(&self, name: &Name) -> Result<Vec<Name>> {
        let jobs = self.recent_jobs().await?;
        let found = jobs.values().filter(|job| job.control.current.roster.hosts().any(|host| host == name));
        Ok(found.map(|job| job.name.clone()).collect())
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
