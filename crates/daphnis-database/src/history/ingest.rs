//! Writes journal events into history. Each statement gives the same rows however often and late it runs.

use std::collections::BTreeMap;

use anyhow::Result;
use daphnis_engine::{alerts::Signal, service::CRASH_LOOP};
use daphnis_model::{
    alert::AlertEvent,
    cause::Consequence,
    encode_text,
    explanation::AlertDetail,
    journal::{Event, RunFacts, Transition, What},
    keys::{self, LISTING},
    limits::{SERVICE_ATTEMPTS, SHARDS_PER_JOB},
    logs::AttemptId,
    name::Name,
    record::Usage,
    run::{RunKind, Source, State},
};

use crate::{
    accounts::audit,
    database::Database,
    history::fleet,
    sql::statement::{Statement, params},
};

const REVISION: &str = "INSERT INTO revisions VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO NOTHING";
const SWITCH: &str = "INSERT INTO switches VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING";
const RUN: &str = "INSERT INTO runs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9) ON CONFLICT DO NOTHING";
/// A run with a listing learns of its keys after it has begun.
const LISTED_RUN: &str = "INSERT INTO runs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)
    ON CONFLICT (namespace, run, uid) DO UPDATE SET shards = ?7 WHERE runs.shards < ?7";
const KEY: &str = "INSERT INTO shard_keys VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO NOTHING";
const RESOURCES: &str = "INSERT INTO resources VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT DO NOTHING";
const OLD_SERVICE_ATTEMPTS: [&str; 3] = [
    "DELETE FROM logs WHERE namespace = ?1 AND uid = ?2 AND (slot, fence) IN
        (SELECT slot, fence FROM attempts WHERE namespace = ?1 AND uid = ?2 AND run = ?3 AND shard = ?4 AND number <= ?5)",
    "DELETE FROM resources WHERE namespace = ?1 AND uid = ?2 AND run = ?3 AND shard = ?4 AND fence IN
        (SELECT fence FROM attempts WHERE namespace = ?1 AND uid = ?2 AND run = ?3 AND shard = ?4 AND number <= ?5)",
    "DELETE FROM attempts WHERE namespace = ?1 AND uid = ?2 AND run = ?3 AND shard = ?4 AND number <= ?5",
];
const ACCEPTED_RUN: &str = "INSERT INTO runs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)
    ON CONFLICT (namespace, run, uid) DO UPDATE SET param = coalesce(runs.param, excluded.param),
        begun_at = CASE WHEN excluded.begun_at > runs.begun_at THEN excluded.begun_at ELSE runs.begun_at END";
/// A downstream run is recorded while it waits, and the job may be edited before it starts.
const STARTS_WITH_REVISION: &str =
    "UPDATE runs SET revision = ?4 WHERE namespace = ?1 AND uid = ?2 AND run = ?3 AND revision < ?4";
const INPUTS: &str = "INSERT INTO inputs VALUES (?1, ?2, ?3, ?4, ?5)
    ON CONFLICT (namespace, run, uid) DO UPDATE SET ord = ?4, upstream = ?5 WHERE inputs.ord < ?4";
const PAIRING: &str = "INSERT INTO pairings VALUES (?1, ?2, ?3, ?4, ?5, ?6)
    ON CONFLICT (namespace, uid, scheduled_at) DO UPDATE SET
        ord = CASE WHEN ?4 < pairings.ord THEN ?4 ELSE pairings.ord END,
        pairing = CASE WHEN ?4 < pairings.ord THEN ?6 ELSE pairings.pairing END,
        at = CASE WHEN ?5 > pairings.at THEN ?5 ELSE pairings.at END";
const OUTPUT: &str = "INSERT INTO outputs VALUES (?1, ?2, ?3, ?4, ?5, ?6)
    ON CONFLICT (namespace, run, uid, shard) DO UPDATE SET seq = ?5, output = ?6 WHERE outputs.seq < ?5";
const SHARD: &str = "INSERT INTO shards VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11)
    ON CONFLICT (namespace, run, uid, shard) DO UPDATE SET ord = excluded.ord, seq = excluded.seq, at = excluded.at,
        state = excluded.state, cause = excluded.cause, stage = excluded.stage, checkpoint = excluded.checkpoint
    WHERE (excluded.ord, excluded.seq) > (shards.ord, shards.seq)";
const STRETCH: &str =
    "INSERT INTO stretches VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11) ON CONFLICT DO NOTHING";
const ATTEMPT: &str = "INSERT INTO attempts
    VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16, ?17, ?18)
    ON CONFLICT (namespace, run, uid, shard, fence) DO UPDATE SET seq = excluded.seq, state = excluded.state,
        exit_code = excluded.exit_code, message = excluded.message, ended_at = excluded.ended_at,
        log_bytes = excluded.log_bytes
    WHERE excluded.seq > attempts.seq";

type Wants<'a> = &'a (dyn Fn(&Name, AlertEvent) -> bool + Sync);

impl Database {
    /// Writes `events` into history. Some alert events are noticed only for jobs that ask for them, and `wants` says
    /// whether a job has asked.
    pub async fn ingest(&self, namespace: &Name, events: &[Event], wants: Wants<'_>) -> Result<()> {
        // Only the latest event of each attempt is written. Most attempts have ended by now, so their starts are
        // skipped.
        let mut latest = BTreeMap::new();
        let mut statements = Vec::new();
        for event in events {
            let What::Shard(transition) = &event.what else {
                Rows { namespace, event, wants, statements: &mut statements }.add();
                continue;
            };
            let fence = transition.attempt.as_ref().map_or(Err(transition.seq), |attempt| Ok(attempt.fence));
            let known =
                latest.entry((transition.run.id, event.uid, transition.shard, fence)).or_insert((event, transition));
            if transition.seq > known.1.seq {
                *known = (event, transition);
            }
        }
        let mut last_run = None;
        for ((run, uid, ..), (event, transition)) in latest {
            let mut rows = Rows { namespace, event, wants, statements: &mut statements };
            if last_run.replace((run, uid, transition.run.shards)) != Some((run, uid, transition.run.shards)) {
                rows.run(if transition.run.is_listed { LISTED_RUN } else { RUN }, &transition.run, None);
            }
            rows.transition(transition);
        }
        self.sql.write(statements).await
    }
}

struct Rows<'a> {
    namespace: &'a Name,
    event: &'a Event,
    wants: Wants<'a>,
    statements: &'a mut Vec<Statement>,
}

impl Rows<'_> {
    fn add(&mut self) {
        let (namespace, Event { subject, uid, at, what }) = (self.namespace, self.event);
        let job = subject.name();
        match what {
            What::Defined { revision, spec } => {
                self.statements.push((REVISION, params![namespace, uid, revision, at, encode_text(spec), job]));
            }
            What::Switched { enabled } => {
                self.statements
                    .push((SWITCH, params![namespace, uid, at, if *enabled { "enabled" } else { "disabled" }]));
            }
            What::Deleted {} => self.statements.push((SWITCH, params![namespace, uid, at, "deleted"])),
            What::Accepted { run, only, param, cause, state, upstream, pairings } => {
                self.run(ACCEPTED_RUN, run, param.as_deref());
                let state = state.unwrap_or(if cause.is_some() { State::Missed } else { State::Queued });
                if !upstream.is_empty() {
                    self.statements.push((INPUTS, params![namespace, uid, run.id, run.source, encode_text(upstream)]));
                }
                for (time, pairing) in pairings {
                    self.statements
                        .push((PAIRING, params![namespace, uid, time, run.source, at, encode_text(pairing)]));
                }
                if run.id.kind == RunKind::Upstream && run.source != run.id.first_source() && only.is_none() {
                    self.statements.push((STARTS_WITH_REVISION, params![namespace, uid, run.id, run.revision]));
                }
                let all = if run.is_listed { LISTING..LISTING + 1 } else { 0..run.shards.min(SHARDS_PER_JOB) };
                for shard in only.clone().unwrap_or_else(|| all.collect()) {
                    let nothing = None::<&str>;
                    let row = params![namespace, uid, run.id, shard, run.source, 0, at, state, cause, nothing, nothing];
                    self.statements.push((SHARD, row));
                }
                if let Some((cause, event)) =
                    cause.clone().zip(alert_event(state).filter(|event| self.is_wanted(*event)))
                {
                    let part = format!("{}.{}", run.id, u64::from(run.source));
                    let signal = Signal { run: Some(run.id), ..self.signal(part, event, AlertDetail::Run { cause }) };
                    self.statements.push(insert_signal(namespace, &signal));
                }
            }
            What::Shard(transition) => self.transition(transition),
            What::Alarm { event, run, shard, detail } => {
                let detail = match (shard, detail) {
                    (Some(shard), AlertDetail::Text { text }) => format!("shard {shard}: {text}").into(),
                    _ => detail.clone(),
                };
                let signal = Signal { run: *run, ..self.signal("", *event, detail) };
                self.statements.push(insert_signal(namespace, &signal));
            }
            What::Joined { session_timeout } => {
                self.statements.push((fleet::JOINED, params![namespace, uid, job, at, session_timeout]));
            }
            What::Left {} => self.statements.push((fleet::LEFT, params![namespace, uid, job, at])),
            What::GapOpened {} => {
                self.statements.push((fleet::GAP_OPENED, params![namespace, uid, job, at]));
                let detail = AlertDetail::JournalFull;
                self.statements.push(insert_signal(namespace, &self.signal("", AlertEvent::HistoryGap, detail)));
            }
            What::GapClosed { from, folded, dropped, interrupted } => {
                let loss = fleet::describe_loss(*folded, *dropped, *interrupted);
                self.statements.push((fleet::GAP_CLOSED, params![namespace, uid, job, from, at, loss]));
                let signal = loss.map(|loss| self.signal("loss", AlertEvent::HistoryGap, loss.into()));
                self.statements.extend(signal.map(|signal| insert_signal(namespace, &signal)));
            }
            What::Audit(entry) => self.statements.push(audit::insert(*uid, *at, Some(namespace), entry)),
        }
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
            self.statements.push(insert_signal(self.namespace, &signal));
        }
    }

    fn run(&mut self, sql: &'static str, run: &RunFacts, param: Option<&str>) {
        let (job, Event { uid, at, .. }) = (self.event.subject.name(), self.event);
        let begun_at = if run.source == Source::Schedule { run.id.at } else { *at };
        // Participants are taken only from a run's first source, because a rerun's participants may differ from the
        // run's.
        let participants = run.participants.filter(|_| run.source == run.id.first_source());
        let row = params![
            self.namespace,
            uid,
            run.id,
            job,
            begun_at,
            run.revision,
            run.shards.min(SHARDS_PER_JOB + u32::from(run.is_listed)),
            participants,
            param
        ];
        self.statements.push((sql, row));
    }

    fn transition(&mut self, transition: &Transition) {
        let (namespace, job, Event { uid, at, .. }) = (self.namespace, self.event.subject.name(), self.event);
        let Transition { run, shard, seq, state, cause, stretch, stage, checkpoint, output, attempt, key } = transition;
        let (id, order) = (run.id, run.source);
        self.signals(transition);
        self.statements
            .push((SHARD, params![namespace, uid, id, shard, order, seq, at, state, cause, stage, checkpoint]));
        if let Some(key) = key {
            self.statements.push((KEY, params![namespace, uid, id, shard, keys::hash(key), key]));
        }
        if let Some(output) = output {
            self.statements.push((OUTPUT, params![namespace, uid, id, shard, seq, output]));
        }
        if let Some(stretch) = stretch {
            let row =
                params![namespace, uid, id.number, stretch.last, shard, id.at, id, stretch.count, at, state, cause];
            self.statements.push((STRETCH, row));
        }
        if let Some(attempt) = attempt {
            let mut row =
                params![namespace, uid, id, shard, attempt.fence, attempt.record_index, job, seq, attempt.number];
            row.extend(params![attempt.stage, attempt.executor, attempt.state, attempt.hook_only, attempt.exit_code]);
            row.extend(params![attempt.message, attempt.started_at, attempt.ended_at, attempt.log_bytes]);
            self.statements.push((ATTEMPT, row));
            if let Some(Usage { peak_memory, cpu }) = attempt.usage {
                self.statements.push((RESOURCES, params![namespace, uid, id, shard, attempt.fence, peak_memory, cpu]));
            }
            if attempt.is_of_service && attempt.number > SERVICE_ATTEMPTS {
                let last = attempt.number - SERVICE_ATTEMPTS;
                self.statements.extend(OLD_SERVICE_ATTEMPTS.map(|sql| (sql, params![namespace, uid, id, shard, last])));
            }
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

fn insert_signal(namespace: &Name, Signal { id, event, subject, times, run, detail, log, at }: &Signal) -> Statement {
    let sql = "INSERT INTO signals VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, NULL) ON CONFLICT DO NOTHING";
    (sql, params![namespace, id, event, subject, times, run, detail, log, at])
}
