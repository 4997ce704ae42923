//! Counts, for each minute, how much ran and how late it started.

use std::collections::BTreeMap;

use anyhow::Result;
use daphnis_model::{
    journal::Transition,
    name::Name,
    run::State,
    time::{Millis, WallTime},
};
use serde::Deserialize;

use crate::{database::Database, sql::statement::params};

/// These are the counts of shard outcomes and shard starts.
#[derive(Clone, Copy, Default, Deserialize)]
pub struct Activity {
    pub succeeded: u64,
    /// This counts the shards that failed, timed out, were lost or were missed.
    pub troubled: u64,
    /// This counts the shards that were stopped or skipped.
    pub other: u64,
    /// This counts only the starts of scheduled fires.
    pub starts: u64,
    pub total_lateness: Millis,
    pub worst_lateness: Millis,
}

impl Activity {
    pub fn add(&mut self, transition: &Transition) {
        *match transition.state {
            State::Succeeded => &mut self.succeeded,
            State::Stopped | State::Skipped => &mut self.other,
            _ => &mut self.troubled,
        } += transition.outcomes();
        if let Some(late) = transition.lateness() {
            self.starts += 1;
            self.total_lateness += late;
            self.worst_lateness = self.worst_lateness.max(late);
        }
    }
}

impl Database {
    pub async fn add_activity(&self, namespace: &Name, minutes: BTreeMap<WallTime, Activity>) -> Result<()> {
        let sql =
            "INSERT INTO activity VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT (namespace, at) DO UPDATE SET
            succeeded = activity.succeeded + ?3, troubled = activity.troubled + ?4, other = activity.other + ?5,
            starts = activity.starts + ?6, total_lateness = activity.total_lateness + ?7,
            worst_lateness = CASE WHEN ?8 > activity.worst_lateness THEN ?8 ELSE activity.worst_lateness END";
        let rows = minutes.into_iter().map(
            |(at, Activity { succeeded, troubled, other, starts, total_lateness, worst_lateness })| {
                (sql, params![namespace, at, succeeded, troubled, other, starts, total_lateness, worst_lateness])
            },
        );
        self.sql.write(rows.collect()).await
    }
}
