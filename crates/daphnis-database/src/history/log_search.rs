//! Searches logs with no index. A search goes in steps, and each step does a limited amount of work.

use std::collections::BTreeMap;

use anyhow::Result;
use daphnis_model::{
    Blob,
    api::{LogMatch, LogMatches},
    encode_text,
    logs::AttemptId,
    name::{Name, Uid},
    time::WallTime,
};
use regex::bytes::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use crate::{
    database::Database,
    page::{Paging, cursor},
    sql::statement::params,
};

const CHUNKS_PER_STEP: u32 = 5000;
const BYTES_PER_STEP: u64 = 16 << 20;
const MATCHES_PER_STEP: usize = 2000;
/// This much of a long line is kept on each side of a match.
const CONTEXT_BYTES: usize = 500;

pub struct Search<'a> {
    pub text: &'a str,
    pub ignore_case: bool,
    pub job: Option<&'a Name>,
    pub since: WallTime,
}

/// Chunks are visited newest first, and a log is searched when its last chunk is visited.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Position {
    at: WallTime,
    uid: Uid,
    slot: u32,
    fence: u64,
    start: u64,
}

#[derive(Serialize, Deserialize)]
struct Cursor {
    /// The search began at this time. Later chunks are ignored, so that a growing log is searched exactly once.
    until: WallTime,
    since: WallTime,
    /// The next step visits the chunks below this position.
    below: Position,
    /// The log that the last step has left unfinished, and the offset to go on from.
    unfinished: Option<(AttemptId, u64)>,
}

#[derive(Deserialize)]
struct Visit {
    #[serde(flatten)]
    position: Position,
    /// This is the size of the log, if it is to be searched now.
    size: Option<u64>,
}

impl Position {
    fn log(self) -> AttemptId {
        AttemptId { job: self.uid, record_index: self.slot, fence: self.fence }
    }
}

impl Database {
    pub async fn search_logs(&self, namespace: &Name, search: &Search<'_>, paging: &Paging) -> Result<LogMatches> {
        let pattern = RegexBuilder::new(&regex::escape(search.text)).case_insensitive(search.ignore_case).build()?;
        let now = daphnis_clock::wall();
        let newest = Position { at: now + 1, uid: Uid(0), slot: 0, fence: 0, start: 0 };
        let mut next =
            paging.key()?.unwrap_or(Cursor { until: now, since: search.since, below: newest, unfinished: None });
        let mut visits = self.visit_chunks(namespace, search.job, &next).await?;
        let (mut has_more, mut bytes, all) = (visits.len() == CHUNKS_PER_STEP as usize, 0, visits.len());
        visits.retain(|visit| {
            bytes += visit.size.unwrap_or(0);
            bytes - visit.size.unwrap_or(0) < BYTES_PER_STEP
        });
        has_more |= visits.len() < all;
        let logs: Vec<Position> =
            visits.iter().filter(|visit| visit.size.is_some()).map(|visit| visit.position).collect();
        let mut texts = self.read_logs(namespace, &logs, next.until).await?;
        let (resumed, mut found, mut scanned_bytes) = (next.unfinished.take(), Vec::new(), 0);
        next.below = visits.last().map_or(next.below, |visit| visit.position);
        'logs: for position in logs {
            let from = resumed.filter(|(log, _)| *log == position.log()).map_or(0, |(_, offset)| offset);
            for (start, text) in texts.remove(&position.log()).unwrap_or_default() {
                let mut at = from.saturating_sub(start).min(text.len() as u64) as usize;
                scanned_bytes += (text.len() - at) as u64;
                while let Some((line, end)) = next_match(&pattern, &text, at) {
                    if found.len() == MATCHES_PER_STEP {
                        next.below = Position { start: position.start + 1, ..position };
                        (next.unfinished, has_more) = (Some((position.log(), start + at as u64)), true);
                        break 'logs;
                    }
                    found.push((position, line));
                    at = end;
                }
            }
        }
        Ok(LogMatches {
            matches: self.name_matches(namespace, found).await?,
            scanned_bytes,
            next: has_more.then(|| cursor(&next)),
        })
    }

    async fn visit_chunks(&self, namespace: &Name, job: Option<&Name>, from: &Cursor) -> Result<Vec<Visit>> {
        const SAME_LOG: &str =
            "FROM logs AS same WHERE (namespace, uid, slot, fence) = (?1, chunks.uid, chunks.slot, chunks.fence)";
        let sql = format!(
            "SELECT chunks.*, CASE WHEN EXISTS (SELECT 1 FROM jobs WHERE namespace = ?1 AND uid = chunks.uid AND job = coalesce(?2, job))
                    AND NOT EXISTS (SELECT 1 {SAME_LOG} AND start > chunks.start AND at + 0 <= ?3)
                THEN (SELECT CAST(sum(length(bytes)) AS BIGINT) {SAME_LOG}) END AS size
            FROM (SELECT at, uid, slot, fence, start FROM logs INDEXED BY logs_by_time WHERE namespace = ?1 AND at >= ?4
                AND at <= ?5 AND (at, uid, slot, fence, start) < (?5, ?6, ?7, ?8, ?9)
                ORDER BY at DESC, uid DESC, slot DESC, fence DESC, start DESC LIMIT ?10) AS chunks
            ORDER BY at DESC, uid DESC, slot DESC, fence DESC, start DESC"
        );
        let Position { at, uid, slot, fence, start } = from.below;
        let values = params![namespace, job, from.until, from.since, at, uid, slot, fence, start, CHUNKS_PER_STEP];
        self.sql.query(sql, values).await
    }

    /// Returns the parts of each log that have no gap, with their offsets.
    async fn read_logs(
        &self,
        namespace: &Name,
        logs: &[Position],
        until: WallTime,
    ) -> Result<BTreeMap<AttemptId, Vec<(u64, Vec<u8>)>>> {
        #[derive(Deserialize)]
        struct Chunk {
            #[serde(flatten)]
            position: Position,
            bytes: Blob,
        }
        let sql = "SELECT at, uid, slot, fence, start, bytes FROM json_each(?1) CROSS JOIN logs ON namespace = ?2
            AND uid = value ->> 0 AND slot = CAST(value ->> 1 AS BIGINT) AND fence = CAST(value ->> 2 AS BIGINT) WHERE at + 0 <= ?3";
        let keys = encode_text(&logs.iter().map(|log| (log.uid, log.slot, log.fence)).collect::<Vec<_>>());
        let mut chunks: Vec<Chunk> = self.sql.query(sql, params![keys, namespace, until]).await?;
        chunks.sort_by_key(|chunk| chunk.position.start);
        let mut texts: BTreeMap<AttemptId, Vec<(u64, Vec<u8>)>> = BTreeMap::new();
        for Chunk { position, bytes } in chunks {
            let parts = texts.entry(position.log()).or_default();
            match parts.last_mut() {
                Some((start, text)) if *start + text.len() as u64 == position.start => text.extend_from_slice(&bytes.0),
                _ => parts.push((position.start, bytes.0.to_vec())),
            }
        }
        Ok(texts)
    }

    /// A match is left out if history does not have its attempt.
    async fn name_matches(&self, namespace: &Name, found: Vec<(Position, String)>) -> Result<Vec<LogMatch>> {
        let (mut by_job, mut attempts) = (BTreeMap::<Uid, (WallTime, Vec<AttemptId>)>::new(), BTreeMap::new());
        for same_log in found.chunk_by(|a, b| a.0.log() == b.0.log()) {
            let position = same_log[0].0;
            by_job.entry(position.uid).or_insert((position.at, Vec::new())).1.push(position.log());
        }
        for (latest, logs) in by_job.into_values() {
            attempts
                .extend(self.attempts_of_logs(namespace, &logs, latest).await?.into_iter().map(|row| (row.id, row)));
        }
        let name = |(position, line): (Position, String)| {
            let row = attempts.get(&position.log())?;
            Some(LogMatch {
                job: row.job.clone(),
                run: row.run,
                shard: row.shard,
                attempt: row.attempt,
                id: row.id,
                line,
            })
        };
        Ok(found.into_iter().filter_map(name).collect())
    }
}

/// Returns the first matching line from `at` on, and where the line after it starts.
fn next_match(pattern: &Regex, text: &[u8], at: usize) -> Option<(String, usize)> {
    let (found, is_break) = (pattern.find_at(text, at)?, |byte: &u8| *byte == b'\n');
    let start = text[..found.start()].iter().rposition(is_break).map_or(0, |before| before + 1);
    let end = text[found.end()..].iter().position(is_break).map_or(text.len(), |length| found.end() + length);
    let (first, last) = (start.max(found.start().saturating_sub(CONTEXT_BYTES)), end.min(found.end() + CONTEXT_BYTES));
    let (dots, line) = (|is_cut| if is_cut { "…" } else { "" }, String::from_utf8_lossy(&text[first..last]));
    Some((
        format!("{}{}{}", dots(first > start), line.trim_end_matches('\r'), dots(last < end)),
        (end + 1).min(text.len()),
    ))
}
