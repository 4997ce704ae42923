//! How much ran, and how late, by the minute.

use std::collections::BTreeMap;

use anyhow::Result;
use daphnis_model::{
    journal::Transition,
    name::Name,
    run::State,
    time::{Millis, WallTime},
};
use serde::Deserialize;

use super::{History, database::params};

/// Outcomes and starts of shards.
#[derive(Clone, Copy, Default, Deserialize)]
pub struct Activity {
    pub succeeded: u64,
    /// Failed, timed out, lost or missed.
    pub troubled: u64,
    /// Stopped or skipped.
    pub other: u64,
    /// Of scheduled fires.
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

impl History {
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
        self.0.write(rows.collect()).await
    }
}
