//! `daphnis pool`.

use anyhow::Result;
use daphnis_model::{
    api::{Change, PoolRow, SeatHolder},
    name::escape,
};

use super::Commands;
use crate::{cli, output::some_of};

impl Commands {
    pub async fn pool(&self, action: cli::Pool) -> Result<()> {
        if let cli::Pool::Delete { name } = action {
            return self
                .show_changes(&[self.client.delete::<Change>(&format!("/pools/{}", escape(&name)), &()).await?]);
        }
        let rows: Vec<PoolRow> = self.client.get("/pools").await?;
        let none = "There are no pools. A job file defines them under `pools`.";
        let holder = |SeatHolder { job, shard, key, .. }: &SeatHolder| {
            format!("{job}[{}]", key.clone().unwrap_or(shard.to_string()))
        };
        self.list(&rows, none, ["NAME", "SEATS", "TAKEN", "WAITING", "HELD BY", "JOBS"], |row| {
            [
                row.name.to_string(),
                row.seats.to_string(),
                row.holders.len().to_string(),
                row.waiting.to_string(),
                some_of(row.holders.iter().map(holder).collect()),
                some_of(row.jobs.iter().map(ToString::to_string).collect()),
            ]
        })
    }
}
