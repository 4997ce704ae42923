//! The output of attempts, in chunks that may arrive twice or not at all.

use std::collections::BTreeMap;

use anyhow::Result;
use daphnis_model::{
    Blob,
    api::LogPiece,
    job::JobSpec,
    limits::{LOG_HEAD_BYTES, LOG_TAIL_BYTES, SERVICE_LOG_BYTES},
    logs::{AttemptId, Chunk},
    name::{Name, Uid},
};
use serde::Deserialize;

use crate::{database::Database, sql::statement::params};

/// A chunk has at most about 64 KiB, so this number limits the size of a piece.
const CHUNKS_PER_PIECE: u32 = 256;

/// This removes the chunks that lie between the head and the tail of a log.
const TRIM: &str = "DELETE FROM logs WHERE namespace = ?1 AND uid = ?2 AND slot = ?3 AND fence = ?4
    AND start >= ?5 AND start < ?6 AND start + length(bytes) <= ?6";

impl Database {
    pub async fn store_logs(&self, namespace: &Name, stream: &[u8]) -> Result<()> {
        let mut joined: Vec<(AttemptId, u64, Vec<u8>)> = Vec::new();
        for Chunk { attempt, offset, bytes } in Chunk::read_all(stream) {
            match joined.last_mut() {
                Some((last, start, text))
                    if *last == attempt && *start + text.len() as u64 == offset && text.len() < 32 << 10 =>
                {
                    text.extend(bytes)
                }
                _ => joined.push((attempt, offset, bytes.to_vec())),
            }
        }
        let sql = "INSERT INTO logs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT DO NOTHING";
        let ends: BTreeMap<AttemptId, u64> =
            joined.iter().map(|(id, start, bytes)| (*id, start.saturating_add(bytes.len() as u64))).collect();
        let mut trims = Vec::new();
        for (id, end) in ends.into_iter().filter(|(_, end)| *end > LOG_HEAD_BYTES) {
            let (head, tail) = match self.is_service(namespace, id.job).await? {
                true => (0, SERVICE_LOG_BYTES),
                false => (LOG_HEAD_BYTES, LOG_TAIL_BYTES as u64),
            };
            trims.push((TRIM, params![namespace, id.job, id.record_index, id.fence, head, end.saturating_sub(tail)]));
        }
        let rows = joined.into_iter().map(|(id, start, bytes)| {
            (sql, params![namespace, id.job, id.record_index, id.fence, start, daphnis_clock::wall(), bytes[..]])
        });
        self.sql.write(rows.chain(trims).collect()).await
    }

    async fn is_service(&self, namespace: &Name, uid: Uid) -> Result<bool> {
        let sql =
            "SELECT spec AS value FROM revisions WHERE namespace = ?1 AND uid = ?2 ORDER BY revision DESC LIMIT 1";
        let spec = self.sql.values::<String>(sql, params![namespace, uid]).await?.pop();
        Ok(spec.map(|spec| serde_json::from_str::<JobSpec>(&spec)).transpose()?.is_some_and(|spec| spec.service))
    }

    /// Returns the piece of a log that starts at `offset`, which is 0 or the end of an earlier piece.
    pub async fn log(&self, namespace: &Name, id: AttemptId, offset: u64) -> Result<LogPiece> {
        #[derive(Deserialize)]
        struct Row {
            start: u64,
            bytes: Blob,
        }
        let sql = "SELECT start, bytes FROM logs WHERE namespace = ?1 AND uid = ?2 AND slot = ?3 AND fence = ?4 AND start >= ?5
            ORDER BY start LIMIT ?6";
        let rows: Vec<Row> = self
            .sql
            .query(sql, params![namespace, id.job, id.record_index, id.fence, offset, CHUNKS_PER_PIECE])
            .await?;
        let (offset, mut bytes) = (rows.first().map_or(offset, |row| row.start), bytes::BytesMut::new());
        for row in rows {
            if row.start != offset + bytes.len() as u64 {
                break;
            }
            bytes.extend_from_slice(&row.bytes.0);
        }
        Ok(LogPiece { offset, bytes: Blob(bytes.freeze()) })
    }
}
