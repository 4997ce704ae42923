//! Turns the transitions of shards into rows of `shard_rows`, with one row for a shard and its only attempt.

use std::{collections::BTreeMap, sync::LazyLock};

use daphnis_model::{
    journal::{AttemptFacts, RunFacts, Transition},
    run::{Source, State},
    time::WallTime,
};

use crate::{
    history::ids::{seconds, series},
    sql::statement::{Statement, Value, values},
};

const SHARD_COLUMNS: [&str; 7] = ["ord", "seq", "changed", "state", "cause", "checkpoint", "stage"];
const ATTEMPT_COLUMNS: [&str; 14] = [
    "fence",
    "attempt_seq",
    "slot",
    "number",
    "executor",
    "attempt_state",
    "hook_only",
    "exit_code",
    "message",
    "started",
    "ended",
    "log_bytes",
    "peak_memory",
    "cpu_ms",
];
const WIDTH: usize = 5 + SHARD_COLUMNS.len() + ATTEMPT_COLUMNS.len();

/// Each half of a row is replaced only by a newer one, so events may come twice and in any order.
static UPSERT: LazyLock<String> = LazyLock::new(|| {
    let newer_shard = "(excluded.ord, excluded.seq) > (shard_rows.ord, shard_rows.seq)";
    let newer_attempt =
        "excluded.fence + excluded.attempt_seq > coalesce(shard_rows.fence + shard_rows.attempt_seq, -1)";
    let columns = SHARD_COLUMNS.map(|column| (column, newer_shard)).into_iter();
    let updates: Vec<String> = columns
        .chain(ATTEMPT_COLUMNS.map(|column| (column, newer_attempt)))
        .map(|(column, is_newer)| {
            format!("{column} = CASE WHEN {is_newer} THEN excluded.{column} ELSE shard_rows.{column} END")
        })
        .collect();
    let parameters: Vec<String> = (1..=WIDTH).map(|number| format!("?{number}")).collect();
    format!(
        "INSERT INTO shard_rows VALUES ({}) ON CONFLICT (seconds, job_id, series, shard, part) DO UPDATE SET {}
        WHERE {newer_shard} OR {newer_attempt}",
        parameters.join(", "),
        updates.join(", ")
    )
});

/// The views `shards` and `attempts` turn these codes back into words.
pub fn state_code(state: State) -> u8 {
    match state {
        State::Succeeded => 1,
        State::Queued => 2,
        State::Running => 3,
        State::Stopping => 4,
        State::Failed => 5,
        State::TimedOut => 6,
        State::Stopped => 7,
        State::Lost => 8,
        State::Skipped => 9,
        State::Missed => 10,
    }
}

/// Returns whether the attempt is kept in the row of its shard. A shard has at most one such attempt in a run.
fn shares_row(run: &RunFacts, attempt: &AttemptFacts) -> bool {
    let is_plain = attempt.stage.is_none() && !attempt.hook_only && !attempt.is_of_service;
    attempt.number == 1 && run.source == run.id.first_source() && is_plain
}

#[derive(Default)]
struct Row<'a> {
    shard: Option<(WallTime, &'a Transition)>,
    attempt: Option<(u64, &'a AttemptFacts)>,
}

/// The rows are kept in the order of their keys, which is the quickest order to insert them in.
#[derive(Default)]
pub struct ShardRows<'a>(BTreeMap<(WallTime, i64, u64, u32, u64), Row<'a>>);

impl<'a> ShardRows<'a> {
    pub fn add(&mut self, job_id: i64, at: WallTime, transition: &'a Transition) {
        let Transition { run, shard, seq, attempt, .. } = transition;
        let key = |part| (run.id.at, job_id, series(run.id), *shard, part);
        let rank = |transition: &Transition| -> (Source, u64) { (transition.run.source, transition.seq) };
        let mut row = self.0.entry(key(0)).or_default();
        if row.shard.is_none_or(|(_, known)| rank(known) < rank(transition)) {
            row.shard = Some((at, transition));
        }
        let Some(attempt) = attempt else { return };
        if !shares_row(run, attempt) {
            row = self.0.entry(key(attempt.fence)).or_default();
        }
        if row.attempt.is_none_or(|(known, _)| known < *seq) {
            row.attempt = Some((*seq, attempt));
        }
    }

    pub fn into_statement(self) -> Statement {
        let mut all = Vec::with_capacity(self.0.len() * WIDTH);
        let nulls = |count| std::iter::repeat_n(Value::Null, count);
        for ((time, job_id, series, shard, part), row) in self.0 {
            all.extend(values![seconds(time), job_id, series, shard, part]);
            if let Some((at, Transition { run, seq, state, cause, checkpoint, stage, .. })) = row.shard {
                all.extend(values![run.source, seq, at - time, state_code(*state), cause, checkpoint, stage]);
            } else {
                all.extend(nulls(SHARD_COLUMNS.len() - 1));
                all.extend(values![row.attempt.and_then(|(_, attempt)| attempt.stage.as_ref())]);
            }
            let Some((seq, attempt)) = row.attempt else {
                all.extend(nulls(ATTEMPT_COLUMNS.len()));
                continue;
            };
            let AttemptFacts { fence, record_index, number, executor, state, hook_only, exit_code, message, .. } =
                attempt;
            all.extend(values![fence, seq.saturating_sub(*fence), record_index, number, executor, state_code(*state)]);
            let (started, ended) = (attempt.started_at - time, attempt.ended_at.map(|at| at - time));
            let (peak_memory, cpu) = attempt.usage.map(|usage| (usage.peak_memory, usage.cpu)).unzip();
            all.extend(values![hook_only, exit_code, message, started, ended, attempt.log_bytes, peak_memory, cpu]);
        }
        (&UPSERT, all)
    }
}
