//! The audit trail.

use daphnis_model::{
    access::{AuditEntry, AuditQuery, AuditRow},
    name::{Name, Uid},
    time::{Millis, WallTime, timestamp},
};
use serde::Deserialize;

use super::{
    Filter, History, Page, Paging,
    database::{Statement, params},
};
use crate::error::Result;

/// An entry is written before its order and again after it, and the two may arrive in either order.
pub(super) fn insert(id: Uid, at: WallTime, namespace: Option<&Name>, entry: &AuditEntry) -> Statement {
    let sql = "INSERT INTO audit VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)
        ON CONFLICT (id) DO UPDATE SET result = excluded.result, detail = excluded.detail WHERE excluded.result <> 'unknown'";
    let AuditEntry { actor, address, action, target, result, detail } = entry;
    (sql, params![id, at, namespace, actor, address, action, target, result, detail])
}

impl History {
    /// For what does not go through a namespace's journal.
    pub async fn record(&self, id: Uid, at: WallTime, namespace: Option<&Name>, entry: &AuditEntry) -> Result<()> {
        Ok(self.0.write(vec![insert(id, at, namespace, entry)]).await?)
    }

    /// Newest first.
    pub async fn audit(&self, query: &AuditQuery, paging: &Paging) -> Result<Page<AuditRow>> {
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
            .and("actor =", query.actor.as_ref())
            .and("action =", query.action.as_ref())
            .and("target =", query.target.as_ref())
            .below(ORDER, paging.key::<(WallTime, Uid)>()?.map(|(at, id)| params![at, id]));
        let (sql, values) = filter.finish("SELECT * FROM audit", ORDER, paging);
        let page = paging.page(self.0.query::<Row>(sql, values).await?, |row| (row.at, row.id));
        Ok(page.map(|Row { at, namespace, entry, .. }| AuditRow { at: timestamp(at), namespace, entry }))
    }
}
