//! Sets the fires that were due against what history has of them, for a report.

use daphnis_model::{
    api::{FireOutcome, Fires},
    job::{JobSpec, Shards},
    run::State,
    time::{Millis, SECOND, WallTime, timestamp},
};

/// An edit takes effect a moment after the time that history has for it. A fire this close to one need not have been due.
pub const NEAR_A_CHANGE: Millis = 5 * SECOND;

/// A job's revisions and switches, each in the order of time.
#[derive(Default)]
pub struct Life {
    pub revisions: Vec<(WallTime, JobSpec)>,
    pub switches: Vec<(WallTime, bool)>,
}

/// So many shards have this state in each fire from `first` to `last`.
#[derive(Clone, Copy)]
pub struct Recorded {
    pub first: WallTime,
    pub last: WallTime,
    pub state: State,
    pub shards: u32,
    /// The run of a single fire has this many shards. It is `None` for a stretch of fires that did not run.
    pub of: Option<u32>,
}

impl Life {
    /// Returns each period within the range in which the job was enabled with one definition.
    fn periods(&self, from: WallTime, to: WallTime) -> Vec<(WallTime, WallTime, &JobSpec)> {
        let mut changes: Vec<WallTime> =
            self.changes().filter(|at| (from..to).contains(at)).chain([from - 1, to]).collect();
        changes.sort_unstable();
        changes.dedup();
        let period = |pair: &[WallTime]| {
            let (_, spec) = self.revisions.iter().rfind(|(at, _)| *at <= pair[0])?;
            self.switches.iter().rfind(|(at, _)| *at <= pair[0])?.1.then_some((pair[0], pair[1], spec))
        };
        changes.windows(2).filter_map(period).collect()
    }

    fn changes(&self) -> impl Iterator<Item = WallTime> {
        self.revisions.iter().map(|(at, _)| *at).chain(self.switches.iter().map(|(at, _)| *at))
    }

    /// Such a job has no shard, and so no run, while no executor is eligible. History does not say when that was.
    fn is_for_each_executor(&self, fire: WallTime) -> bool {
        let spec = self.revisions.iter().rfind(|(at, _)| *at <= fire).map(|(_, spec)| spec);
        spec.is_some_and(|spec| spec.shards == Some(Shards::EachExecutor))
    }

    pub fn count_due(&self, from: WallTime, to: WallTime) -> u64 {
        self.periods(from, to).into_iter().map(|(after, through, spec)| spec.count_fires(after + 1, through)).sum()
    }

    /// Returns whether the job may have had a scheduled run in the range.
    pub fn is_scheduled(&self, from: WallTime, to: WallTime) -> bool {
        self.periods(from - NEAR_A_CHANGE, to).iter().any(|(.., spec)| spec.schedule.is_some())
    }

    /// Returns the outcome of every fire in the range. `excuse` says why a fire may lack one.
    pub fn account(
        &self,
        (from, to): (WallTime, WallTime),
        mut recorded: Vec<Recorded>,
        excuse: impl Fn(WallTime) -> Option<FireOutcome>,
    ) -> Vec<Fires> {
        recorded.sort_by_key(|row| row.first);
        // A fire of `@delay`, or one just after an edit, is known only from its run.
        let mut fires: Vec<(WallTime, Option<u32>)> = recorded
            .iter()
            .filter(|row| row.of.is_some() && (from..=to).contains(&row.first))
            .map(|row| (row.first, row.of))
            .collect();
        for (after, through, spec) in self.periods(from, to) {
            let due = std::iter::successors(spec.next_fire(after), |fire| spec.next_fire(*fire));
            let shards = spec.shard_count().filter(|_| spec.listing().is_none());
            fires.extend(due.take_while(|fire| *fire <= through).map(|fire| (fire, shards)));
        }
        // The sort is stable, so a run's own number of shards comes first and stays.
        fires.sort_by_key(|(fire, _)| *fire);
        fires.dedup_by_key(|(fire, _)| *fire);

        let (mut later, mut covering, mut all) = (recorded.into_iter().peekable(), Vec::new(), Vec::<Fires>::new());
        for (fire, shards) in fires {
            covering.extend(std::iter::from_fn(|| later.next_if(|row| row.first <= fire)));
            covering.retain(|row| row.last >= fire);
            let state = state_of(&covering, shards.unwrap_or(1));
            let outcome = match state {
                Some(state) if state.is_final() => FireOutcome::Recorded,
                _ if let Some(excuse) = excuse(fire) => excuse,
                _ if covering.is_empty() && self.changes().any(|at| (fire - at).abs() <= NEAR_A_CHANGE) => continue,
                _ if covering.is_empty() && self.is_for_each_executor(fire) => FireOutcome::Unknown,
                _ => FireOutcome::NoRecord,
            };
            let (at, state) = (timestamp(fire), state.filter(|_| outcome == FireOutcome::Recorded));
            match all.last_mut().filter(|last| (last.outcome, last.state) == (outcome, state)) {
                Some(last) => (last.last, last.count) = (at, last.count + 1),
                None => all.push(Fires { first: at, last: at, count: 1, outcome, state }),
            }
        }
        all
    }
}

/// A rerun gives a fire of a stretch rows of its own, and those stand. Returns `None` if some shard is missing.
fn state_of(rows: &[Recorded], shards: u32) -> Option<State> {
    [true, false].into_iter().find_map(|only_own| {
        let rows = rows.iter().filter(|row| row.of.is_some() || !only_own);
        (rows.clone().map(|row| row.shards).sum::<u32>() >= shards.max(1))
            .then(|| State::of_run(rows.map(|row| row.state)))
    })
}

#[cfg(test)]
mod tests {
    use daphnis_model::time::MINUTE;

    use super::*;

    #[test]
    fn a_fire_is_lost_only_if_it_was_due_and_nothing_accounts_for_it() {
        let minute = |number: i64| WallTime(number * MINUTE);
        let spec = serde_json::from_str(r#"{"schedule": "* * * * *", "shards": 2, "command": "x"}"#).unwrap();
        let life = Life {
            revisions: vec![(WallTime(30_000), spec)],
            switches: vec![(WallTime(30_000), true), (minute(9) + 1000, false), (minute(12) - 30_000, true)],
        };
        let own = |at, state, shards| Recorded { first: minute(at), last: minute(at), state, shards, of: Some(2) };
        let missed = Recorded { last: minute(5), of: None, ..own(3, State::Missed, 2) };
        let rows = vec![
            own(1, State::Succeeded, 2),
            own(2, State::Succeeded, 1),
            missed,
            own(4, State::Succeeded, 2),
            own(8, State::Running, 2),
        ];
        let excuse = |fire| {
            (fire == minute(7))
                .then_some(FireOutcome::Unknown)
                .or((fire == minute(12)).then_some(FireOutcome::Unfinished))
        };
        let found = life.account((minute(0), minute(12)), rows, excuse);
        let found: Vec<String> = found
            .iter()
            .map(|fires| fires.state.map_or(fires.outcome.to_string(), |state| state.to_string()))
            .collect();
        assert_eq!(
            found.join(" "),
            "succeeded no_record missed succeeded missed no_record unknown no_record unfinished"
        );
        assert_eq!(life.count_due(minute(0), minute(12)), 10);

        let spec = serde_json::from_str(r#"{"schedule": "* * * * *", "shards": "each_executor", "command": "x"}"#);
        let life = Life { revisions: vec![(WallTime(30_000), spec.unwrap())], ..life };
        assert_eq!(life.account((minute(0), minute(3)), Vec::new(), |_| None)[0].outcome, FireOutcome::Unknown);
    }
}
