//! The verdict on one scenario.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_model::{
    api::RunRow,
    count,
    run::State,
    time::{Millis, SECOND, Span, WallTime, to_the_second},
};
use daphnis_sandbox::{
    now,
    witness::{Entry, Ledger, Spell},
};
use serde::Serialize;

use crate::{
    Scenario,
    jobs::{LONG, SHARDS, TICK},
};

#[derive(Clone, Debug, Serialize)]
pub struct Moment {
    pub at: WallTime,
    pub what: String,
    pub is_fault: bool,
    /// Executors that may have died between finishing an attempt and recording it.
    #[serde(skip)]
    victims: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    #[serde(serialize_with = "as_text")]
    pub scenario: Scenario,
    pub session_timeout: Span,
    pub moments: Vec<Moment>,
    /// From each timed fault until the last of its shards was at work again.
    #[serde(rename = "failovers_ms")]
    pub failovers: Vec<Millis>,
    /// Each fire of each shard counts once.
    pub fires_due: u32,
    /// Work that was finished, was not recorded because its executor failed just then, and so ran again.
    pub repeats: u32,
    pub overlaps: Vec<String>,
    pub lost: Vec<String>,
    pub leftovers: Vec<String>,
    /// Whatever else broke a promise, or kept the scenario from being played.
    pub problems: Vec<String>,
    /// What each process of the fleet said, if the scenario failed.
    pub logs: BTreeMap<String, String>,
    #[serde(skip)]
    pub spells: Vec<Spell>,
    #[serde(skip)]
    pub hooks: Vec<Entry>,
}

fn as_text<S: serde::Serializer>(scenario: &Scenario, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(scenario)
}

impl Finding {
    pub(crate) fn new(scenario: Scenario, session_timeout: Span) -> Self {
        Self {
            scenario,
            session_timeout,
            moments: Vec::new(),
            failovers: Vec::new(),
            fires_due: 0,
            repeats: 0,
            overlaps: Vec::new(),
            lost: Vec::new(),
            leftovers: Vec::new(),
            problems: Vec::new(),
            logs: BTreeMap::new(),
            spells: Vec::new(),
            hooks: Vec::new(),
        }
    }

    pub(crate) fn mark(&mut self, what: String, victims: &[&str]) -> WallTime {
        let at = now();
        self.moments.push(Moment {
            at,
            what,
            is_fault: true,
            victims: victims.iter().map(|name| name.to_string()).collect(),
        });
        at
    }

    pub(crate) fn note(&mut self, what: String) -> WallTime {
        let at = now();
        self.moments.push(Moment { at, what, is_fault: false, victims: Vec::new() });
        at
    }

    pub fn faults(&self) -> usize {
        self.moments.iter().filter(|moment| moment.is_fault).count()
    }

    /// Every way in which a promise was broken.
    pub fn breaches(&self) -> impl Iterator<Item = String> {
        let labelled = [("overlap", &self.overlaps), ("lost", &self.lost), ("left over", &self.leftovers)];
        let labelled =
            labelled.into_iter().flat_map(|(label, items)| items.iter().map(move |item| format!("{label}: {item}")));
        self.problems.iter().cloned().chain(labelled)
    }

    pub fn has_passed(&self) -> bool {
        self.breaches().next().is_none()
    }

    pub fn verdict(&self) -> String {
        match self.breaches().next() {
            None => "passed".into(),
            Some(first) => {
                format!("FAILED, with {}. The first: {first}", count(self.breaches().count() as u64, "finding"))
            }
        }
    }

    pub(crate) fn judge_ledger(&mut self, ledger: &Ledger) {
        let describe =
            |entry: Entry| format!("{} shard {} of run {}, on {}", entry.job, entry.shard, entry.run, entry.executor);
        self.overlaps = ledger.overlaps().into_iter().map(describe).collect();
        self.hooks = ledger.notes(LONG, "hook");
        self.spells = ledger.spells();

        let mut finished: BTreeMap<_, &Spell> = BTreeMap::new();
        for spell in &self.spells {
            let Entry { job, run, shard, executor, .. } = &spell.start;
            if let Some(first) = finished.get(&(job, run, shard)) {
                // A fault that began earlier can keep an outcome from the store for as long as a session lasts.
                let window = first.start.at - 3 * self.session_timeout.0..=spell.start.at;
                if self
                    .moments
                    .iter()
                    .any(|fault| fault.victims.contains(&first.start.executor) && window.contains(&fault.at))
                {
                    self.repeats += 1;
                } else {
                    self.problems
                        .push(format!("{job} shard {shard} of run {run} had finished, and ran again on {executor}"));
                }
            }
            if spell.is_finished {
                finished.insert((job, run, shard), spell);
            }
        }
    }

    /// Every second in `(after, through]` was due. Each shard must have finished it, and history must say so.
    pub(crate) fn judge_fires(&mut self, ledger: &Ledger, history: &[RunRow], after: WallTime, through: WallTime) {
        let finished: BTreeSet<_> = ledger.notes(TICK, "end").into_iter().map(|end| (end.run.at, end.shard)).collect();
        let recorded: BTreeSet<_> =
            history.iter().filter(|run| run.state == State::Succeeded).map(|run| run.run.at).collect();
        for fire in (after.0 / SECOND + 1..=through.0 / SECOND).map(|second| WallTime(second * SECOND)) {
            self.fires_due += SHARDS;
            let unrun: Vec<_> = (0..SHARDS).filter(|shard| !finished.contains(&(fire, *shard))).collect();
            self.lost.extend(
                unrun.iter().map(|shard| format!("shard {shard} never finished the fire of {}", to_the_second(fire))),
            );
            if unrun.is_empty() && !recorded.contains(&fire) {
                self.lost.push(format!("the fire of {} ran, and history does not say so", to_the_second(fire)));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use daphnis_model::run::RunId;

    use super::*;

    fn entry(event: &str, at: i64, fence: u64, executor: &str) -> Entry {
        let (job, run, executor) = (TICK.into(), RunId::fire(WallTime(SECOND)), executor.into());
        Entry {
            event: event.into(),
            at: WallTime(at),
            job,
            run,
            shard: 0,
            stage: String::new(),
            attempt: 1,
            fence,
            executor,
            pid: 1,
            remark: String::new(),
        }
    }

    fn judged(entries: Vec<Entry>, victims: &[&str]) -> Finding {
        let mut finding = Finding::new(Scenario::Freeze, Span(6000));
        finding.mark("a fault".into(), victims);
        finding.moments[0].at = WallTime(1100);
        finding.judge_ledger(&Ledger(entries));
        finding
    }

    #[test]
    fn a_held_lock_or_a_falling_fence_is_an_overlap() {
        assert_eq!(judged(vec![entry("start", 1000, 1, "a"), entry("overlap", 1050, 2, "b")], &[]).overlaps.len(), 1);
        assert_eq!(judged(vec![entry("start", 1000, 2, "a"), entry("start", 1050, 2, "b")], &[]).overlaps.len(), 1);
    }

    #[test]
    fn finished_work_may_run_again_only_if_its_executor_had_a_fault() {
        let twice = || vec![entry("start", 1000, 1, "a"), entry("end", 1099, 1, "a"), entry("start", 1200, 3, "b")];
        assert!(!judged(twice(), &["b"]).has_passed());
        let excused = judged(twice(), &["a"]);
        assert!(excused.has_passed() && excused.repeats == 1);
    }

    #[test]
    fn a_fire_that_a_shard_never_finished_is_lost() {
        let mut finding = judged(Vec::new(), &[]);
        finding.judge_fires(&Ledger(vec![entry("end", 1100, 1, "a")]), &[], WallTime(500), WallTime(1500));
        assert_eq!((finding.fires_due, finding.lost.len()), (SHARDS, SHARDS as usize - 1));
    }
}
