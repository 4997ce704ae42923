//! The audit trail.

use anyhow::Result;
use daphnis_model::{
    access::{AuditEntry, AuditQuery, AuditRow},
    name::{Name, Uid},
    time::{WallTime, timestamp},
};
use serde::Deserialize;

use crate::{
    database::Database,
    page::{Page, Paging},
    sql::{
        filter::Filter,
        statement::{Statement, params},
    },
};

/// An entry is written before its command and again after it. Either of the two writes may arrive first.
pub(crate) fn insert(id: Uid, at: WallTime, namespace: Option<&Name>, entry: &AuditEntry) -> Statement {
    let sql = "INSERT INTO audit VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)
        ON CONFLICT (id) DO UPDATE SET namespace = excluded.namespace, result = excluded.result, detail = excluded.detail
        WHERE excluded.result <> 'unknown'";
    let AuditEntry { actor, address, action, target, result, detail } = entry;
    (sql, params![id, at, namespace, actor, address, action, target, result, detail])
}

impl Database {
    /// Writes an entry directly. This is for entries that do not go through a namespace's journal.
    pub async fn record(&self, id: Uid, at: WallTime, namespace: Option<&Name>, entry: &AuditEntry) -> Result<()> {
        self.sql.write(vec![insert(id, at, namespace, entry)]).await
    }

    /// Returns whether somebody has ended a pause in this range.
    pub async fn was_resumed(&self, namespace: &Name, from: WallTime, to: WallTime) -> Result<bool> {
        let sql = "SELECT at AS value FROM audit WHERE namespace = ?1 AND at BETWEEN ?2 AND ?3 AND action = 'resume'
            AND result = 'done' LIMIT 1";
        Ok(!self.sql.values::<WallTime>(sql, params![namespace, from, to]).await?.is_empty())
    }

    /// Returns the newest entries first, and none from before `after`.
    pub async fn audit(&self, query: &AuditQuery, after: Option<WallTime>, paging: &Paging) -> Result<Page<AuditRow>> {
        #[derive(Deserialize)]
        struct Row {
            id: Uid,
            at: WallTime,
            namespace: Option<Name>,
            #[serde(flatten)]
            entry: AuditEntry,
        }
        const ORDER: &[&str] = &["at", "id"];
        let filter = Filter::default()
            .and("namespace =", query.namespace.as_ref())
            .and("at >", after)
            .and("actor =", query.actor.as_ref().filter(|_| !query.partial))
            .containing("actor", query.actor.as_deref().filter(|_| query.partial))
            .and("action =", query.action.as_ref())
            .and("target =", query.target.as_ref().filter(|_| !query.partial))
            .containing("target", query.target.as_deref().filter(|_| query.partial))
            .below(ORDER, paging.key::<(WallTime, Uid)>()?.map(|(at, id)| params![at, id]));
        let (sql, values) = filter.finish("SELECT * FROM audit", ORDER, paging);
        let page = paging.page(self.sql.query::<Row>(sql, values).await?, |row| (row.at, row.id));
        Ok(page.map(|Row { at, namespace, entry, .. }| AuditRow { at: timestamp(at), namespace, entry }))
    }
}
