//! Commands about executors.

use anyhow::Result;
use daphnis_model::{
    api::{DeclareDeadRequest, DeclaredDead, ExecutorRow, ExecutorState},
    count,
    name::{Name, escape},
    time::{NOTABLE_SKEW, SECOND, Span},
};
use serde_json::json;

use crate::{
    output,
    output::or_dash,
    remote::{
        Commands,
        progress::{Poll, wait},
    },
};

impl Commands {
    pub async fn executors(&self) -> Result<()> {
        let rows: Vec<ExecutorRow> = self.client.get("/executors").await?;
        let header =
            ["NAME", "STATE", "LEADER", "SHARDS", "RUNNING", "SLOTS", "HOST", "PID", "VERSION", "ZONE DATA", "LABELS"];
        self.list(&rows, "No executor is connected. Start one with `daphnis executor`.", header, |row| {
            [
                row.name.to_string(),
                row.state.to_string(),
                if row.leader { "yes".into() } else { String::new() },
                row.shards.to_string(),
                row.running.map_or("unknown".into(), |running| running.to_string()),
                format!("{}+{}{}", row.slots, row.failover_slots, if row.reserved { " (reserved)" } else { "" }),
                or_dash(row.host.as_ref()),
                or_dash(row.pid),
                or_dash(row.version.as_ref()),
                or_dash(row.zone_data.as_ref()),
                row.labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(","),
            ]
        })?;
        for row in rows.iter().filter(|row| row.clock_skew_ms.abs() >= NOTABLE_SKEW) {
            let (amount, side) = (
                Span(row.clock_skew_ms.abs() / SECOND * SECOND),
                if row.clock_skew_ms > 0 { "ahead of" } else { "behind" },
            );
            output::advise(format!("note: clock skew: `{}` is {amount} {side} ZooKeeper", row.name));
        }
        for ExecutorRow { name, unhealthy, cannot_start, zone_data, zone_data_of_server, .. } in &rows {
            if let Some((own, other)) = zone_data.as_ref().zip(zone_data_of_server.as_ref()) {
                output::advise(format!(
                    "warning: `{name}` has time zone data {own} and the server {other}, so they may disagree on when a \
                     fire is due; run the same build everywhere"
                ));
            }
            unhealthy.iter().for_each(|problem| output::advise(format!("note: `{name}` can start nothing: {problem}")));
            for (job, reason) in cannot_start {
                output::advise(format!("note: `{name}` could not start job `{job}`: {reason}"));
            }
        }
        Ok(())
    }

    pub async fn order_executor(&self, name: &Name, order: &str, effect: &str) -> Result<()> {
        self.send_order(name, order).await?;
        self.confirm(name, order, effect)
    }

    async fn send_order(&self, name: &Name, order: &str) -> Result<()> {
        self.client.post(&format!("/executors/{}/{order}", escape(name)), &()).await
    }

    fn confirm(&self, name: &Name, order: &str, effect: &str) -> Result<()> {
        self.show(&json!({"name": name, "order": order}), |_| output::print(format!("{name} {effect}")))
    }

    pub async fn drain(&self, name: &Name, waits: bool) -> Result<()> {
        self.send_order(name, "drain").await?;
        if !waits {
            return self.confirm(name, "drain", "takes no new work");
        }
        wait(async || {
            let rows: Vec<ExecutorRow> = self.client.get("/executors").await?;
            match rows.into_iter().find(|row| row.name == *name) {
                Some(row) if matches!(row.state, ExecutorState::Drained | ExecutorState::Offline) => Ok(Poll::Done(())),
                Some(row) if !row.state.is_in_service() => {
                    let attempts = row.running.map_or("its attempts".into(), |running| count(running, "attempt"));
                    Ok(Poll::Pending(format!("{name}: waiting for {attempts}")))
                }
                _ => anyhow::bail!("somebody has undrained `{name}`"),
            }
        })
        .await?;
        self.confirm(name, "drain", "is drained")
    }

    pub async fn declare_dead(&self, name: &Name, is_confirmed: bool) -> Result<()> {
        let path = format!("/executors/{}/declare-dead", escape(name));
        if !is_confirmed {
            let plan: DeclaredDead = self.client.post(&path, &DeclareDeadRequest { dry_run: true }).await?;
            for (job, shards) in &plan.released {
                output::advise(format!(
                    "Job {job} has {} that `{name}` may still be running.",
                    count(*shards, "shard")
                ));
            }
            output::advise("Make sure that the host is off. If it is only cut off, a shard can run twice at once.");
            output::ask(&format!("Declare `{name}` dead?"))?;
        }
        let dead: DeclaredDead = self.client.post(&path, &DeclareDeadRequest { dry_run: false }).await?;
        self.show(&dead, |dead| match dead.released.values().sum::<u32>() {
            0 if dead.had_session => output::print(format!("{name} is declared dead; its shards move now")),
            0 => output::print(format!("{name} is declared dead; no shard was waiting for it")),
            shards => output::print(format!("{name} is declared dead; released {}", count(shards, "shard"))),
        })
    }

    pub async fn rebalance(&self) -> Result<()> {
        self.client.post::<()>("/rebalance", &()).await?;
        self.show(&json!({"order": "rebalance"}), |_| {
            output::print("The leader is evening the load. Running attempts stay where they are.")
        })
    }
}
