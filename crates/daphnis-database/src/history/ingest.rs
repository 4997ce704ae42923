//! Writes journal events into history. Each statement gives the same rows however often and late it runs.

use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

use anyhow::Result;
use daphnis_engine::{alerts::Signal, service::CRASH_LOOP};
use daphnis_model::{
    alert::AlertEvent,
    cause::{Cause, Consequence},
    encode_text,
    explanation::AlertDetail,
    journal::{Event, RunFacts, Transition, What},
    keys::{self, LISTING},
    limits::{SERVICE_ATTEMPTS, SHARDS_PER_JOB},
    logs::AttemptId,
    name::Name,
    run::{RunKind, State},
};

use crate::{
    accounts::audit,
    database::Database,
    history::{
        failures::Outcomes,
        fleet,
        ids::{JobIds, seconds, series},
        shard_rows::ShardRows,
    },
    sql::statement::{Statement, Value, params},
};

const REVISION: &str = "INSERT INTO revisions VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO NOTHING";
const SWITCH: &str = "INSERT INTO switches VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING";
pub(crate) const SIGNAL: &str =
    "INSERT INTO signals VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10) ON CONFLICT DO NOTHING";
const RUN: &str = "INSERT INTO runs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11) ON CONFLICT DO NOTHING";
/// A run with a listing learns of its keys after it has begun.
const LISTED_RUN: &str = "INSERT INTO runs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11)
    ON CONFLICT (seconds, job_id, series) DO UPDATE SET shards = excluded.shards WHERE runs.shards < excluded.shards";
const KEY: &str = "INSERT INTO shard_keys VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO NOTHING";
const OLD_SERVICE_LOGS: &str = "DELETE FROM logs WHERE namespace = ?6 AND uid = ?7 AND (slot, fence) IN
    (SELECT slot, fence FROM attempts WHERE (seconds, job_id, series, shard) = (?1, ?2, ?3, ?4) AND number <= ?5)";
const OLD_SERVICE_ATTEMPTS: &str =
    "DELETE FROM shard_rows WHERE (seconds, job_id, series, shard) = (?1, ?2, ?3, ?4) AND part > 0 AND number <= ?5";
const ACCEPTED_RUN: &str = "INSERT INTO runs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11)
    ON CONFLICT (seconds, job_id, series) DO UPDATE SET param = coalesce(runs.param, excluded.param),
        begun_at = CASE WHEN excluded.begun_at < runs.begun_at THEN excluded.begun_at ELSE runs.begun_at END,
        ordered_at = CASE WHEN excluded.ordered_at > coalesce(runs.ordered_at, 0) THEN excluded.ordered_at
            ELSE runs.ordered_at END";
/// A downstream run is recorded while it waits, and the job may be edited before it starts.
const STARTS_WITH_REVISION: &str =
    "UPDATE runs SET revision = ?4 WHERE (seconds, job_id, series) = (?1, ?2, ?3) AND revision < ?4";
const INPUTS: &str = "INSERT INTO inputs VALUES (?1, ?2, ?3, ?4, ?5)
    ON CONFLICT (seconds, job_id, series) DO UPDATE SET ord = ?4, upstream = ?5 WHERE inputs.ord < ?4";
const PAIRING: &str = "INSERT INTO pairings VALUES (?1, ?2, ?3, ?4, ?5, ?6)
    ON CONFLICT (namespace, uid, scheduled_at) DO UPDATE SET
        ord = CASE WHEN ?4 < pairings.ord THEN ?4 ELSE pairings.ord END,
        pairing = CASE WHEN ?4 < pairings.ord THEN ?6 ELSE pairings.pairing END,
        at = CASE WHEN ?5 > pairings.at THEN ?5 ELSE pairings.at END";
const OUTPUT: &str = "INSERT INTO outputs VALUES (?1, ?2, ?3, ?4, ?5, ?6)
    ON CONFLICT (seconds, job_id, series, shard) DO UPDATE SET seq = ?5, output = ?6 WHERE outputs.seq < ?5";
const STRETCH: &str = "INSERT INTO stretches VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9) ON CONFLICT DO NOTHING";

type Wants<'a> = &'a (dyn Fn(&Name, AlertEvent) -> bool + Sync);

impl Database {
    /// Writes `events` into history. Some alert events are noticed only for jobs that ask for them, and `wants` says
    /// whether a job has asked.
    pub async fn ingest(&self, namespace: &Name, events: &[Event], wants: Wants<'_>) -> Result<()> {
        let of_runs = events.iter().filter(|event| matches!(event.what, What::Shard(_) | What::Accepted { .. }));
        let jobs: FxHashMap<_, _> = of_runs.map(|event| (event.uid, event.subject.name())).collect();
        let job_ids = self.job_ids(namespace, &jobs).await?;
        let accepted: Vec<Vec<Transition>> = events.iter().map(accepted_shards).collect();
        let (mut writes, mut shards, mut runs) = (Writes::default(), ShardRows::default(), BTreeMap::new());
        let mut outcomes = Outcomes::default();
        for (event, accepted) in events.iter().zip(&accepted) {
            let mut rows = Rows { namespace, event, wants, writes: &mut writes };
            // A job has no numbers only if its namespace has just been deleted.
            match (&event.what, job_ids.get(&event.uid)) {
                (What::Shard(transition), Some(job)) => {
                    rows.transition(job, transition);
                    shards.add(job.job_id, event.at, transition);
                    outcomes.add(job.job_id, event.at, transition);
                    let run = &transition.run;
                    let known = runs.entry((run.id.at, job.job_id, series(run.id))).or_insert((event, job, *run));
                    known.2.shards = known.2.shards.max(if run.is_listed { run.shards } else { 0 });
                }
                (What::Accepted { .. }, Some(job)) => {
                    rows.accepted(job);
                    for transition in accepted {
                        shards.add(job.job_id, event.at, transition);
                        outcomes.add(job.job_id, event.at, transition);
                    }
                }
                _ => rows.other(),
            }
        }
        for (event, job, run) in runs.into_values() {
            writes.insert(if run.is_listed { LISTED_RUN } else { RUN }, run_row(event, job, &run, None));
        }
        let Writes { first, inserts, last } = writes;
        let inserts = inserts.into_iter().chain([shards.into_statement()]).filter(|(_, values)| !values.is_empty());
        self.sql.write(first.into_iter().chain(inserts).chain(last).chain(outcomes.statements()).collect()).await?;
        self.find_later_successes(outcomes.jobs()).await
    }
}

/// The statements of one transaction, in the order in which they run.
#[derive(Default)]
struct Writes {
    first: Vec<Statement>,
    /// Each of these has the values of all its rows.
    inserts: Vec<Statement>,
    last: Vec<Statement>,
}

impl Writes {
    fn insert(&mut self, sql: &'static str, row: Vec<Value>) {
        match self.inserts.iter_mut().find(|(known, _)| *known == sql) {
            Some((_, values)) => values.extend(row),
            None => self.inserts.push((sql, row)),
        }
    }
}

fn accepted_state(state: Option<State>, cause: Option<&Cause>) -> State {
    state.unwrap_or(if cause.is_some() { State::Missed } else { State::Queued })
}

/// Returns the first state of each shard, if the event is that of an accepted run.
fn accepted_shards(event: &Event) -> Vec<Transition> {
    let What::Accepted { run, only, cause, state, .. } = &event.what else { return Vec::new() };
    let all = if run.is_listed { LISTING..LISTING + 1 } else { 0..run.shards.min(SHARDS_PER_JOB) };
    let first = |shard| Transition {
        cause: cause.clone(),
        ..Transition::bare(*run, shard, accepted_state(*state, cause.as_ref()))
    };
    only.clone().unwrap_or_else(|| all.collect()).into_iter().map(first).collect()
}

fn run_row(event: &Event, job: &JobIds, run: &RunFacts, param: Option<&str>) -> Vec<Value> {
    let begun_at = if run.id.kind == RunKind::Scheduled { run.id.at } else { event.at.max(run.id.at) };
    let is_reordered = run.source != run.id.first_source() && matches!(event.what, What::Accepted { .. });
    // Participants are taken only from a run's first source, because a rerun's participants may differ from the run's.
    let participants = run.participants.filter(|_| run.source == run.id.first_source());
    let (JobIds { job_id, name_id, namespace_id, .. }, id) = (job, run.id);
    let shards = run.shards.min(SHARDS_PER_JOB + u32::from(run.is_listed));
    params![
        seconds(id.at),
        job_id,
        series(id),
        name_id,
        namespace_id,
        begun_at,
        run.revision,
        shards,
        participants,
        param,
        is_reordered.then_some(event.at)
    ]
}

struct Rows<'a> {
    namespace: &'a Name,
    event: &'a Event,
    wants: Wants<'a>,
    writes: &'a mut Writes,
}

impl Rows<'_> {
    fn accepted(&mut self, job: &JobIds) {
        let (namespace, Event { uid, at, what, .. }) = (self.namespace, self.event);
        let What::Accepted { run, only, param, cause, state, upstream, pairings } = what else { return };
        let (seconds, job_id, series, first) = (seconds(run.id.at), job.job_id, series(run.id), &mut self.writes.first);
        first.push((ACCEPTED_RUN, run_row(self.event, job, run, param.as_deref())));
        if !upstream.is_empty() {
            first.push((INPUTS, params![seconds, job_id, series, run.source, encode_text(upstream)]));
        }
        for (time, pairing) in pairings {
            first.push((PAIRING, params![namespace, uid, time, run.source, at, encode_text(pairing)]));
        }
        if run.id.kind == RunKind::Upstream && run.source != run.id.first_source() && only.is_none() {
            first.push((STARTS_WITH_REVISION, params![seconds, job_id, series, run.revision]));
        }
        let event = alert_event(accepted_state(*state, cause.as_ref())).filter(|event| self.is_wanted(*event));
        if let Some((cause, event)) = cause.clone().zip(event) {
            let part = format!("{}.{}", run.id, u64::from(run.source));
            self.raise(Signal { run: Some(run.id), ..self.signal(part, event, AlertDetail::Run { cause }) });
        }
    }

    /// Writes an event that is not about a run.
    fn other(&mut self) {
        let (namespace, Event { subject, uid, at, what }) = (self.namespace, self.event);
        let (job, first) = (subject.name(), &mut self.writes.first);
        match what {
            What::Defined { revision, spec } => {
                self.writes.insert(REVISION, params![namespace, uid, revision, at, encode_text(spec), job]);
            }
            What::Switched { enabled } => {
                self.writes.insert(SWITCH, params![namespace, uid, at, if *enabled { "enabled" } else { "disabled" }]);
            }
            What::Deleted {} => self.writes.insert(SWITCH, params![namespace, uid, at, "deleted"]),
            What::Accepted { .. } | What::Shard(_) => {}
            What::Alarm { event, run, shard, detail } => {
                let detail = match (shard, detail) {
                    (Some(shard), AlertDetail::Text { text }) => format!("shard {shard}: {text}").into(),
                    _ => detail.clone(),
                };
                self.raise(Signal { run: *run, ..self.signal("", *event, detail) });
            }
            What::Joined { session_timeout } => {
                first.push((fleet::JOINED, params![namespace, uid, job, at, session_timeout]));
            }
            What::Left {} => first.push((fleet::LEFT, params![namespace, uid, job, at])),
            What::GapOpened {} => {
                first.push((fleet::GAP_OPENED, params![namespace, uid, job, at]));
                self.raise(self.signal("", AlertEvent::HistoryGap, AlertDetail::JournalFull));
            }
            What::GapClosed { from, folded, dropped, interrupted } => {
                let loss = fleet::describe_loss(*folded, *dropped, *interrupted);
                first.push((fleet::GAP_CLOSED, params![namespace, uid, job, from, at, loss]));
                if let Some(loss) = loss {
                    self.raise(self.signal("loss", AlertEvent::HistoryGap, loss.into()));
                }
            }
            What::Audit(entry) => first.push(audit::insert(*uid, *at, Some(namespace), entry)),
        }
    }

    fn raise(&mut self, Signal { id, event, subject, times, run, detail, log, at }: Signal) {
        let counted_at = None::<i64>;
        self.writes
            .insert(SIGNAL, params![self.namespace, id, event, subject, times, run, detail, log, at, counted_at]);
    }

    /// Builds a signal for this event. `part` distinguishes the signal from others with the same `uid`.
    fn signal(&self, part: impl std::fmt::Display, event: AlertEvent, detail: AlertDetail) -> Signal {
        let Event { subject, uid, at, .. } = self.event;
        Signal::new(format!("{uid}.{part}.{event}"), event, subject.name(), detail, *at)
    }

    fn is_wanted(&self, event: AlertEvent) -> bool {
        !event.is_opt_in() || (self.wants)(self.event.subject.name(), event)
    }

    fn signals(&mut self, transition: &Transition) {
        let Transition { run, shard, seq, state, cause, attempt, key, .. } = transition;
        let written = attempt.as_ref().filter(|attempt| attempt.log_bytes > Some(0));
        let is_loop = |then: &Consequence| matches!(then, Consequence::Restart { number: CRASH_LOOP.., .. });
        let crash_loop = cause.iter().flat_map(|cause| &cause.then).any(is_loop).then_some(AlertEvent::CrashLoop);
        // What a listing prints is its keys, which are no news.
        let output = written.filter(|_| *shard != LISTING).map(|_| AlertEvent::Output);
        let events = alert_event(*state).into_iter().chain(output).chain(crash_loop);
        for event in events {
            if !self.is_wanted(event) {
                continue;
            }
            let executor = attempt.as_ref().map(|attempt| attempt.executor.clone());
            let detail = AlertDetail::Shard { shard: *shard, key: key.clone(), executor, cause: cause.clone() };
            let signal = Signal {
                times: transition.outcomes().max(1),
                run: Some(run.id),
                log: written.map(|attempt| AttemptId {
                    job: self.event.uid,
                    record_index: attempt.record_index,
                    fence: attempt.fence,
                }),
                ..self.signal(format!("{shard}.{seq}"), event, detail)
            };
            self.raise(signal);
        }
    }

    /// Writes what a transition has besides the rows of its run, its shard and its attempt.
    fn transition(&mut self, job: &JobIds, transition: &Transition) {
        let Transition { run, shard, seq, state, cause, stretch, output, attempt, key, .. } = transition;
        let row = |rest: Vec<Value>| [params![seconds(run.id.at), job.job_id, series(run.id), shard], rest].concat();
        self.signals(transition);
        if let Some(key) = key {
            self.writes.insert(KEY, row(params![keys::hash(key), key]));
        }
        if let Some(output) = output {
            self.writes.last.push((OUTPUT, row(params![seq, output])));
        }
        if let Some(stretch) = stretch {
            self.writes
                .insert(STRETCH, row(params![seconds(stretch.last), stretch.count, self.event.at, state, cause]));
        }
        if let Some(attempt) =
            attempt.as_ref().filter(|attempt| attempt.is_of_service && attempt.number > SERVICE_ATTEMPTS)
        {
            let last = attempt.number - SERVICE_ATTEMPTS;
            self.writes.last.push((OLD_SERVICE_LOGS, row(params![last, self.namespace, self.event.uid])));
            self.writes.last.push((OLD_SERVICE_ATTEMPTS, row(params![last])));
        }
    }
}

fn alert_event(state: State) -> Option<AlertEvent> {
    match state {
        State::Failed => Some(AlertEvent::Failed),
        State::TimedOut => Some(AlertEvent::TimedOut),
        State::Lost => Some(AlertEvent::Lost),
        State::Missed => Some(AlertEvent::Missed),
        State::Skipped => Some(AlertEvent::Skipped),
        _ => None,
    }
}
