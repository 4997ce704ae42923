//! A job as the store holds it at one moment.

use std::{collections::BTreeMap, hash::Hasher, sync::Arc};

use daphnis_model::{
    chain::{Initiator, Inputs},
    control::{Control, Roster, Trigger},
    job::JobSpec,
    journal::{Event, RunFacts, Subject, What},
    keys::KeyCount,
    name::Name,
    record::Work,
    run::{RunId, RunKind, Source},
    schedule::TimeList,
    time::{Millis, WallTime},
    txn::Version,
};

#[derive(Clone, Debug)]
pub struct Job {
    pub name: Name,
    pub control: Control,
    pub version: Version,
    /// The current revision.
    pub spec: Arc<JobSpec>,
    pub(crate) older: BTreeMap<u32, Arc<JobSpec>>,
}

/// The period or trigger that a run comes from.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub revision: u32,
    pub spec: &'a Arc<JobSpec>,
    pub roster: &'a Roster,
    pub trigger: Option<&'a Trigger>,
}

impl Job {
    /// Returns the job as a file would give it.
    pub fn exported(&self) -> JobSpec {
        JobSpec { enabled: Some(self.control.current.enabled), ..self.spec.as_written() }
    }

    /// Returns whether the job is part of a chain.
    pub fn is_linked(&self) -> bool {
        self.spec.after.is_some() || self.control.has_dependants
    }

    pub fn definition(&self, revision: u32) -> Option<&Arc<JobSpec>> {
        if revision == self.control.current.revision { Some(&self.spec) } else { self.older.get(&revision) }
    }

    /// Returns the current definition, and the earlier ones that some shard may still need.
    pub fn definitions(&self) -> impl Iterator<Item = &JobSpec> {
        self.older.values().chain([&self.spec]).map(|spec| &**spec)
    }

    /// Returns the definition of `revision`, which has to be a revision that the control node names.
    pub fn revision(&self, revision: u32) -> &Arc<JobSpec> {
        self.older.get(&revision).unwrap_or(&self.spec)
    }

    /// Returns where the run comes from. The answer is meaningless for a record that is newer than this view of the
    /// job. That is safe, because no write based on this view can then commit.
    pub fn origin(&self, run: RunId, source: Source) -> Origin<'_> {
        let trigger = self.control.trigger(source);
        let (revision, roster) = match trigger {
            Some(trigger) => (trigger.revision, &trigger.roster),
            None => {
                let period = self.control.period_of(run.at);
                (period.revision, &period.roster)
            }
        };
        Origin { revision, spec: self.revision(revision), roster, trigger }
    }

    /// Returns the number that the shard of a record has in the run of `work`.
    pub fn shard_of(&self, record_index: u32, work: &Work) -> u32 {
        work.key.as_ref().map_or_else(|| self.origin(work.run, work.source).shard(record_index), |key| key.shard)
    }

    /// Returns how long after its scheduled time a fire is due. The delay is the same on every shard.
    pub fn jitter(&self, spec: &JobSpec, fire: WallTime) -> Millis {
        let Some(jitter) = spec.jitter.filter(|jitter| jitter.0 > 0) else { return 0 };
        let mut hash = fnv::FnvHasher::default();
        hash.write(&fire.0.to_le_bytes());
        hash.write(self.name.as_bytes());
        // A fire is always due before the next one is scheduled, or the two would overlap.
        let window = spec.next_fire(fire).map_or(jitter.0, |next| jitter.0.min(next - fire));
        (hash.finish() % window.unsigned_abs()) as Millis
    }

    /// Returns the next fire of this record index that comes after `consumed`, with the revision that it belongs to.
    pub fn next_fire(&self, record_index: u32, consumed: WallTime) -> Option<(WallTime, &Arc<JobSpec>)> {
        let periods = self.control.periods();
        periods.filter(|(period, _)| period.enabled && period.roster.shard(record_index).is_some()).find_map(
            |(period, end)| {
                let spec = self.revision(period.revision);
                let after = period.from.max(consumed);
                let next = period.due.filter(|due| *due > after).or_else(|| spec.next_fire(after));
                next.filter(|fire| *fire <= end).map(|fire| (fire, spec))
            },
        )
    }

    /// Returns the first fire after `now`. With `@delay` it is known only once the last run has ended.
    pub fn upcoming_fire(&self, now: WallTime) -> Option<WallTime> {
        let current = &self.control.current;
        current.due.filter(|due| *due > now).or_else(|| self.spec.next_fire(now.max(current.from)))
    }

    pub fn event(&self, at: WallTime, what: What) -> Event {
        Event { subject: Subject::Job(self.name.clone()), uid: self.control.uid, at, what }
    }
}

/// The scheduled times of a series of runs: the fires of a revision, unless a backfill lists its own.
#[derive(Clone, Copy)]
pub enum Times<'a> {
    Fires(&'a JobSpec),
    Listed(&'a TimeList),
}

impl Times<'_> {
    /// Returns the first time later than `after`.
    pub fn next(self, after: WallTime) -> Option<WallTime> {
        match self {
            Self::Fires(spec) => spec.next_fire(after),
            Self::Listed(list) => list.next(after),
        }
    }

    /// Counts the times in `first..=last`.
    pub fn count(self, first: WallTime, last: WallTime) -> u64 {
        match self {
            Self::Fires(spec) => spec.count_fires(first, last),
            Self::Listed(list) => list.count(first - 1, last),
        }
    }
}

/// Returns whether runs of this kind are fires of the job's own schedule, which have no upstream runs.
pub(crate) fn is_own_fire(spec: &JobSpec, kind: RunKind) -> bool {
    spec.schedule.is_some() && matches!(kind, RunKind::Scheduled | RunKind::Backfill)
}

impl<'a> Origin<'a> {
    pub fn times(&self) -> Times<'a> {
        self.trigger.and_then(|trigger| trigger.times.as_ref()).map_or(Times::Fires(self.spec), Times::Listed)
    }

    pub fn initiator(&self) -> Initiator {
        self.trigger.map_or(Initiator::Schedule, |trigger| trigger.initiator)
    }

    /// Returns what the run gets from its chain, if the job comes after others.
    pub fn inputs(&self, run: RunId) -> Option<Inputs> {
        self.spec.after.as_ref()?;
        Some(if is_own_fire(self.spec, run.kind) {
            Inputs { previous: self.spec.previous_fire(run.at), upstream: Some(BTreeMap::new()) }
        } else {
            self.trigger.and_then(|trigger| trigger.inputs.get(&run.at)).cloned().unwrap_or_default()
        })
    }

    pub fn param(&self) -> &'a str {
        self.trigger.and_then(|trigger| trigger.param.as_deref()).or(self.spec.param.as_deref()).unwrap_or_default()
    }

    pub fn shard_param(&self, record_index: u32) -> &'a str {
        let host = self.roster.host(record_index).map(|host| &**host);
        host.or(self.spec.shard_param(self.shard(record_index))).unwrap_or_default()
    }

    pub fn shard(&self, record_index: u32) -> u32 {
        self.roster.shard(record_index).unwrap_or(record_index)
    }

    pub fn facts(&self, id: RunId) -> RunFacts {
        RunFacts {
            id,
            revision: self.revision,
            shards: self.roster.len(),
            source: self.trigger.map_or(Source::Schedule, Trigger::source),
            participants: self.trigger.filter(|trigger| trigger.only.is_some()).map(Trigger::participants),
            is_listed: *self.roster == Roster::Listing,
        }
    }

    /// Returns the facts of a run whose keys are known. Its listing counts as one more shard.
    pub fn facts_with(&self, id: RunId, count: KeyCount) -> RunFacts {
        RunFacts { shards: count.keys + 1, participants: count.again, ..self.facts(id) }
    }
}
