//! Keeps the counters by which an old copy of this database, or of the store, shows.

use anyhow::Result;
use daphnis_model::{
    alert::AlertEvent,
    explanation::{AlertDetail, Gap},
    name::{Name, Uid},
    progress::{HistoryMark, Sightings},
    run::RunId,
    time::WallTime,
};
use serde::Deserialize;

use crate::{
    database::{Database, new_uid},
    history::{
        fleet::GAP_CLOSED,
        ids::{OF_RUN, of_run},
        ingest::SIGNAL,
    },
    sql::statement::params,
};

/// The gap that a backup leaves has this in the place of an executor's name.
const DATABASE: &str = "the database";

impl Database {
    async fn history_number(&self, namespace: &Name) -> Result<u64> {
        let sql = "SELECT number AS value FROM history_marks WHERE namespace = ?1";
        Ok(self.sql.values(sql, params![namespace]).await?.pop().unwrap_or(0))
    }

    /// If the store has seen this database further on, records the gap, raises an alert, and returns true.
    pub async fn check_history_mark(&self, namespace: &Name, mark: &HistoryMark) -> Result<bool> {
        if self.history_number(namespace).await? >= mark.number {
            return Ok(false);
        }
        // A backup of version 0.1.0 has no mark.
        let sql = "SELECT coalesce((SELECT at FROM history_marks WHERE namespace = ?1),
            (SELECT max(at) FROM activity WHERE namespace = ?1), at) AS value FROM identity";
        let from = self.sql.values(sql, params![namespace]).await?.pop().unwrap_or(WallTime(0)).min(mark.at);
        let guard = "INSERT INTO history_marks VALUES (?1, ?2, ?3)
            ON CONFLICT (namespace) DO UPDATE SET number = ?2, at = ?3 WHERE history_marks.number < ?2";
        let (id, loss, none) = (new_uid(), "it was put back from a backup", None::<i64>);
        let (event, detail) = (AlertEvent::DatabaseWentBack, AlertDetail::DatabaseWentBack { from, to: mark.at });
        let statements = vec![
            (GAP_CLOSED, params![namespace, id, DATABASE, from, mark.at, loss]),
            (SIGNAL, params![namespace, id, event, namespace, 1, none, detail, none, daphnis_clock::wall(), none]),
        ];
        self.sql.write_if((guard, params![namespace, mark.number, mark.at]), statements).await
    }

    /// Notes that more of the journal is here, and how far the store has come. Returns the number for the store's mark.
    ///
    /// If the database has gone back since it was checked against `checked`, the number stays for the next check to see.
    pub async fn advance_marks(
        &self,
        namespace: &Name,
        checked: u64,
        (created_at, count): (WallTime, u64),
    ) -> Result<u64> {
        const FIRST: &str = "INSERT INTO history_marks VALUES (?1, 0, 0) ON CONFLICT DO NOTHING";
        const OWN: &str = "UPDATE history_marks SET number = number + 1, at = ?2 WHERE namespace = ?1 AND number >= ?3";
        const OF_STORE: &str = "INSERT INTO store_marks VALUES (?1, ?2, ?3)
            ON CONFLICT (namespace, created_at) DO UPDATE SET highest = ?3 WHERE store_marks.highest < ?3";
        let first = (checked == 0).then(|| (FIRST, params![namespace]));
        let rest = [
            (OWN, params![namespace, daphnis_clock::wall(), checked]),
            (OF_STORE, params![namespace, created_at, count]),
        ];
        self.sql.write(first.into_iter().chain(rest).collect()).await?;
        self.history_number(namespace).await
    }

    pub async fn store_sightings(&self, namespace: &Name) -> Result<Sightings> {
        #[derive(Deserialize)]
        struct Row {
            created_at: WallTime,
            highest: u64,
        }
        let rows: Vec<Row> =
            self.sql.query("SELECT * FROM store_marks WHERE namespace = ?1", params![namespace]).await?;
        Ok(rows.into_iter().map(|row| (row.created_at, row.highest)).collect())
    }

    /// Returns a gap that a backup has left, if it ends at `time` or later. Any work that was due by then may have been
    /// done in it, also by a rerun or a backfill.
    pub async fn backup_gap_since(&self, namespace: &Name, time: WallTime) -> Result<Option<Gap>> {
        Ok(self.gaps(namespace, time, WallTime::MAX).await?.into_iter().rfind(|gap| &*gap.executor == DATABASE))
    }

    /// Returns the oldest news that history has of the run's unsuccessful shards.
    pub async fn last_heard_of(&self, namespace: &Name, uid: Uid, run: RunId) -> Result<WallTime> {
        let sql = format!("SELECT min(at) AS value FROM shards WHERE {OF_RUN} AND state <> 'succeeded'");
        Ok(self.sql.values(&sql, of_run(namespace, uid, run)).await?.pop().unwrap_or(run.at))
    }

    /// Records that a batch of the journal has events that history cannot take.
    pub async fn note_refused_events(&self, namespace: &Name, batch: Uid, from: WallTime, to: WallTime) -> Result<()> {
        let (subject, loss, none) =
            ("the journal", "the database refused some events, which stay in ZooKeeper", None::<i64>);
        let (event, detail) = (AlertEvent::HistoryGap, AlertDetail::from(loss.to_owned()));
        let signal = (SIGNAL, params![namespace, batch, event, subject, 1, none, detail, none, to, none]);
        self.sql.write(vec![(GAP_CLOSED, params![namespace, batch, subject, from, to, loss]), signal]).await
    }
}
