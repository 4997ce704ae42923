//! Signals, and the incidents that they add up to.

use std::collections::BTreeMap;

use anyhow::Result;
use daphnis_engine::alerts::{Incident, Signal};
use daphnis_model::{
    alert::AlertEvent,
    api::{AlertQuery, AlertRow},
    encode_text,
    name::{Name, Uid},
    time::WallTime,
};
use serde::Deserialize;

use crate::{
    alerts::deliveries::QUEUE,
    database::Database,
    page::{Page, Paging},
    sql::{
        filter::Filter,
        statement::{Statement, params},
    },
};

const SIGNALS_PER_PASS: u32 = 20_000;

/// This holds what one pass over a namespace's alerts has decided. Either all changes are stored, or none is.
pub struct AlertChanges {
    namespace: Name,
    pass: u64,
    now: WallTime,
    statements: Vec<Statement>,
}

impl AlertChanges {
    pub fn count(&mut self, signal: &Signal) {
        let sql = "UPDATE signals SET counted_at = ?3 WHERE namespace = ?1 AND id = ?2";
        self.statements.push((sql, params![self.namespace, signal.id, self.now]));
    }

    pub fn lose(&mut self, incarnation: Uid) {
        let sql = "UPDATE incarnations SET state = 'lost', lost_at = ?3 WHERE namespace = ?1 AND uid = ?2";
        self.statements.push((sql, params![self.namespace, incarnation, self.now]));
    }

    /// Closes an open gap with `loss`. If the executor comes back, its own report of the gap replaces this one.
    pub fn abandon_gap(&mut self, gap: Uid, loss: &str) {
        let sql = "UPDATE gaps SET last_at = ?3, loss = ?4 WHERE namespace = ?1 AND uid = ?2 AND last_at IS NULL";
        self.statements.push((sql, params![self.namespace, gap, self.now, loss]));
    }

    pub fn save(&mut self, incident: &Incident, is_live: bool) {
        let sql = "INSERT INTO alerts VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
            ON CONFLICT (namespace, id) DO UPDATE SET resolved_at = ?6, is_live = ?7, incident = ?8";
        let Incident { id, event, subject, first_at, resolved_at, .. } = incident;
        let row = params![self.namespace, id, event, subject, first_at, resolved_at, is_live, encode_text(incident)];
        self.statements.push((sql, row));
    }

    pub fn discard(&mut self, incident: &Incident) {
        let sql = "DELETE FROM alerts WHERE namespace = ?1 AND id = ?2";
        self.statements.push((sql, params![self.namespace, incident.id]));
    }

    pub fn send(&mut self, channel: &Name, part: &str, id: Uid, notice: &impl serde::Serialize) {
        self.statements.push((QUEUE, params![id, self.namespace, channel, encode_text(notice), self.now, part]));
    }
}

impl Database {
    /// Begins a pass. Call this before any read that the pass relies on, so that a competing pass can be detected.
    pub async fn begin_alert_pass(&self, namespace: &Name, now: WallTime) -> Result<AlertChanges> {
        let sql = "SELECT number AS value FROM alert_passes WHERE namespace = ?1";
        let last: Option<u64> = self.sql.values(sql, params![namespace]).await?.pop();
        Ok(AlertChanges { namespace: namespace.clone(), pass: last.unwrap_or(0) + 1, now, statements: Vec::new() })
    }

    /// Returns false, and changes nothing, if another server has finished a pass since this one began.
    pub async fn finish_alert_pass(
        &self,
        AlertChanges { namespace, pass, statements, .. }: AlertChanges,
    ) -> Result<bool> {
        let guard = "INSERT INTO alert_passes VALUES (?1, ?2) ON CONFLICT (namespace) DO UPDATE SET number = ?2
            WHERE alert_passes.number < ?2";
        Ok(statements.is_empty() || self.sql.write_if((guard, params![namespace, pass]), statements).await?)
    }

    pub async fn uncounted_signals(&self, namespace: &Name) -> Result<Vec<Signal>> {
        let sql = "SELECT * FROM signals WHERE namespace = ?1 AND counted_at IS NULL ORDER BY at LIMIT ?2";
        self.sql.query(sql, params![namespace, SIGNALS_PER_PASS]).await
    }

    pub async fn live_incidents(&self, namespace: &Name) -> Result<Vec<Incident>> {
        let sql = "SELECT incident AS value FROM alerts WHERE namespace = ?1 AND is_live = 1";
        let texts: Vec<String> = self.sql.values(sql, params![namespace]).await?;
        texts.iter().map(|text| Ok(serde_json::from_str(text)?)).collect()
    }

    /// Lists alerts, newest first.
    pub async fn alerts(&self, namespace: &Name, query: &AlertQuery, paging: &Paging) -> Result<Page<AlertRow>> {
        const ORDER: &[&str] = &["first_at", "id"];
        let key = paging.key::<(WallTime, Uid)>()?.map(|(at, id)| params![at, id]);
        let filter = Filter::default().and("namespace =", Some(namespace)).and("subject =", query.subject.as_ref());
        let mut filter = filter.containing("subject", query.search.as_deref());
        filter.conditions.extend(query.open.then(|| "is_live = 1 AND resolved_at IS NULL".into()));
        let (sql, values) = filter.below(ORDER, key).finish("SELECT incident AS value FROM alerts", ORDER, paging);
        let texts: Vec<String> = self.sql.values(&sql, values).await?;
        let incidents = texts.iter().map(|text| Ok(serde_json::from_str(text)?)).collect::<Result<Vec<Incident>>>()?;
        Ok(paging.page(incidents, |incident| (incident.first_at, incident.id)).map(|incident| incident.row()))
    }

    pub async fn open_alerts(&self, namespace: &Name) -> Result<BTreeMap<AlertEvent, u64>> {
        #[derive(Deserialize)]
        struct Row {
            event: AlertEvent,
            alerts: u64,
        }
        let sql = "SELECT event, count(*) AS alerts FROM alerts
            WHERE namespace = ?1 AND is_live = 1 AND resolved_at IS NULL GROUP BY event";
        let rows: Vec<Row> = self.sql.query(sql, params![namespace]).await?;
        Ok(rows.into_iter().map(|row| (row.event, row.alerts)).collect())
    }
}
