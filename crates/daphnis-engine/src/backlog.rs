//! The runs that one shard has yet to finish.
//!
//! They are in four places: the run that the shard is working on, the runs that wait in its record, the triggers that
//! it has not consumed, and the fires that it has not consumed.

use daphnis_model::{
    keys::Key,
    record::{Record, Waiting},
    run::RunId,
    schedule::search,
    time::WallTime,
};

use crate::{Job, Times};

#[derive(Clone, Copy)]
pub struct Backlog<'a> {
    pub job: &'a Job,
    pub record_index: u32,
    pub record: &'a Record,
}

impl<'a> Backlog<'a> {
    /// Returns every unfinished run, except the fires that the shard has not consumed, which have no end.
    pub fn runs(self) -> impl Iterator<Item = Waiting> {
        let work = self.record.work.iter().map(|work| Waiting::range(work.run, work.run.at, work.source));
        work.chain(self.queued())
    }

    /// Returns whether the shard has yet to finish this run. A fire that it has not consumed counts too.
    pub fn has(self, run: RunId) -> bool {
        self.runs().any(|runs| runs.first.at(run.at) == run && (runs.first.at..=runs.last).contains(&run.at))
            || self.unconsumed_fire(run.at, run.at) == Some(run)
    }

    /// Returns the runs that come after the one that the shard is working on.
    pub(crate) fn queued(self) -> impl Iterator<Item = Waiting> {
        let triggers = self.job.control.triggers.iter().filter(move |trigger| {
            trigger.order > self.record.last_trigger && trigger.shard(self.record_index).is_some()
        });
        let triggers = triggers.map(|trigger| Waiting::range(trigger.run, trigger.last, trigger.source()));
        self.record.waiting.iter().copied().chain(triggers)
    }

    pub fn count_queued(self) -> u64 {
        self.count(self.queued())
    }

    pub fn count(self, runs: impl Iterator<Item = Waiting>) -> u64 {
        let count = |runs: Waiting| self.job.origin(runs.first, runs.source).times().count(runs.first.at, runs.last);
        runs.map(|runs| count(runs).max(1)).sum()
    }

    /// Returns the first fire from `from` to `through` that the shard has not consumed.
    pub fn unconsumed_fire(self, from: WallTime, through: WallTime) -> Option<RunId> {
        let (fire, _) = self.job.next_fire(self.record_index, self.record.fire.max(from - 1))?;
        (fire <= through).then(|| RunId::fire(fire))
    }

    /// Returns the number that the shard has in these runs.
    pub fn shard_in(self, runs: &Waiting) -> u32 {
        self.key().map_or_else(|| self.job.origin(runs.first, runs.source).shard(self.record_index), |key| key.shard)
    }

    pub fn key(self) -> Option<&'a Key> {
        self.record.work.as_ref()?.key.as_ref()
    }
}

/// Returns the runs of `waiting` up to and including `through`, and those after it.
pub(crate) fn split(times: Times<'_>, waiting: Waiting, through: WallTime) -> (Option<Waiting>, Option<Waiting>) {
    if through < waiting.first.at {
        return (None, Some(waiting));
    }
    if through >= waiting.last {
        return (Some(waiting), None);
    }
    let last = search::last(|after| times.next(after), waiting.first.at, through).unwrap_or(waiting.first.at);
    let rest = times.next(last).filter(|next| *next <= waiting.last);
    (Some(Waiting { last, ..waiting }), rest.map(|next| Waiting { first: waiting.first.at(next), ..waiting }))
}
