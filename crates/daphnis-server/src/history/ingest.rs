//! Writes journal events into history. Each statement gives the same rows however often and late it runs.

use std::collections::BTreeMap;

use anyhow::Result;
use daphnis_model::{
    alert::AlertEvent,
    journal::{Event, RunFacts, Transition, What},
    limits::SHARDS_PER_JOB,
    logs::AttemptId,
    name::Name,
    run::State,
};

use super::{
    History, Signal, audit,
    database::{Statement, params},
    fleet, json,
};

const REVISION: &str = "INSERT INTO revisions VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO NOTHING";
const SWITCH: &str = "INSERT INTO switches VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING";
const RUN: &str = "INSERT INTO runs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9) ON CONFLICT DO NOTHING";
const ACCEPTED_RUN: &str = "INSERT INTO runs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)
    ON CONFLICT (namespace, run, uid) DO UPDATE SET param = coalesce(runs.param, excluded.param),
        begun_at = CASE WHEN excluded.begun_at > runs.begun_at THEN excluded.begun_at ELSE runs.begun_at END";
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

impl History {
    /// `wants` says whether a job has asked for an event that is noticed only then.
    pub async fn ingest(&self, namespace: &Name, events: &[Event], wants: Wants<'_>) -> Result<()> {
        // Most attempts have ended by now, and then their starts need not be written at all.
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
            if last_run.replace((run, uid)) != Some((run, uid)) {
                rows.run(RUN, &transition.run, None);
            }
            rows.transition(transition);
        }
        self.0.write(statements).await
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
        let (namespace, Event { job, uid, at, what }) = (self.namespace, self.event);
        match what {
            What::Defined { revision, spec } => {
                self.statements.push((REVISION, params![namespace, uid, revision, at, json(spec), job]));
            }
            What::Switched { enabled } => {
                self.statements
                    .push((SWITCH, params![namespace, uid, at, if *enabled { "enabled" } else { "disabled" }]));
            }
            What::Deleted {} => self.statements.push((SWITCH, params![namespace, uid, at, "deleted"])),
            What::Accepted { run, only, param, refused } => {
                self.run(ACCEPTED_RUN, run, param.as_deref());
                let state = if refused.is_some() { State::Missed } else { State::Queued };
                for shard in only.clone().unwrap_or_else(|| (0..run.shards.min(SHARDS_PER_JOB)).collect()) {
                    let nothing = None::<&str>;
                    let row =
                        params![namespace, uid, run.id, shard, run.order, 0, at, state, refused, nothing, nothing];
                    self.statements.push((SHARD, row));
                }
                if let Some(cause) = refused {
                    let signal = Signal { run: Some(run.id), ..self.signal(run.id, AlertEvent::Missed, cause) };
                    self.statements.push(signal.insert(namespace));
                }
            }
            What::Shard(transition) => self.transition(transition),
            What::Alarm { event, run, shard, detail } => {
                let shard = shard.map(|shard| format!("shard {shard}: ")).unwrap_or_default();
                let signal = Signal { run: *run, ..self.signal("", *event, &format!("{shard}{detail}")) };
                self.statements.push(signal.insert(namespace));
            }
            What::Joined { session_timeout } => {
                self.statements.push((fleet::JOINED, params![namespace, uid, job, at, session_timeout]));
            }
            What::Left {} => self.statements.push((fleet::LEFT, params![namespace, uid, job, at])),
            What::GapOpened {} => {
                self.statements.push((fleet::GAP_OPENED, params![namespace, uid, job, at]));
                let detail = "the journal was full, so its outcomes went to its disk";
                self.statements.push(self.signal("", AlertEvent::HistoryGap, detail).insert(namespace));
            }
            What::GapClosed { from, folded, dropped, interrupted } => {
                let loss = fleet::describe_loss(*folded, *dropped, *interrupted);
                self.statements.push((fleet::GAP_CLOSED, params![namespace, uid, job, from, at, loss]));
                let signal = loss.map(|loss| self.signal("loss", AlertEvent::HistoryGap, &loss));
                self.statements.extend(signal.map(|signal| signal.insert(namespace)));
            }
            What::Audit(entry) => self.statements.push(audit::insert(*uid, *at, Some(namespace), entry)),
        }
    }

    /// `part` tells it from others of the same `uid`.
    fn signal(&self, part: impl std::fmt::Display, event: AlertEvent, detail: &str) -> Signal {
        let Event { job, uid, at, .. } = self.event;
        Signal::new(format!("{uid}.{part}.{event}"), event, job, detail.into(), *at)
    }

    fn signals(&mut self, transition: &Transition) {
        let Transition { run, shard, seq, state, cause, attempt, .. } = transition;
        let outcome = match state {
            State::Failed => Some(AlertEvent::Failed),
            State::TimedOut => Some(AlertEvent::TimedOut),
            State::Lost => Some(AlertEvent::Lost),
            State::Missed => Some(AlertEvent::Missed),
            State::Skipped => Some(AlertEvent::Skipped),
            _ => None,
        };
        let written = attempt.as_ref().filter(|attempt| attempt.log_bytes > Some(0));
        let events = outcome.into_iter().chain(written.map(|_| AlertEvent::Output));
        for event in events.filter(|event| !event.is_opt_in() || (self.wants)(&self.event.job, *event)) {
            let on = attempt.as_ref().map(|attempt| format!(" on {}", attempt.executor)).unwrap_or_default();
            let cause = cause.as_ref().map(|cause| format!(": {cause}")).unwrap_or_default();
            let signal = Signal {
                times: transition.outcomes().max(1),
                run: Some(run.id),
                log: written.map(|attempt| AttemptId {
                    job: self.event.uid,
                    record_index: attempt.record_index,
                    fence: attempt.fence,
                }),
                ..self.signal(format!("{shard}.{seq}"), event, &format!("shard {shard}{on}{cause}"))
            };
            self.statements.push(signal.insert(self.namespace));
        }
    }

    fn run(&mut self, sql: &'static str, run: &RunFacts, param: Option<&str>) {
        let Event { job, uid, at, .. } = self.event;
        let begun_at = if run.order == 0 { run.id.at } else { *at };
        // A rerun's participants are not the run's.
        let participants = run.participants.filter(|_| run.order == run.id.number);
        let row = params![
            self.namespace,
            uid,
            run.id,
            job,
            begun_at,
            run.revision,
            run.shards.min(SHARDS_PER_JOB),
            participants,
            param
        ];
        self.statements.push((sql, row));
    }

    fn transition(&mut self, transition: &Transition) {
        let (namespace, Event { job, uid, at, .. }) = (self.namespace, self.event);
        let Transition { run, shard, seq, state, cause, stretch, stage, checkpoint, attempt } = transition;
        let (id, order) = (run.id, run.order);
        self.signals(transition);
        self.statements
            .push((SHARD, params![namespace, uid, id, shard, order, seq, at, state, cause, stage, checkpoint]));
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
        }
    }
}
