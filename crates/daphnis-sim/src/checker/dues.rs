//! Works out what one job's orders made due. It remembers everything that the control node ever held, because the
//! leader prunes that node.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use daphnis_model::{
    control::{Control, Period, Roster, Stop, Trigger},
    job::JobSpec,
    journal::RunFacts,
    keys::{self, LISTING},
    logs::AttemptId,
    name::Name,
    run::{RunId, Source},
    time::WallTime,
};

pub struct Timeline {
    pub name: Name,
    pub revisions: BTreeMap<u32, Arc<JobSpec>>,
    pub hook_attempts: BTreeSet<AttemptId>,
    /// These are all triggers that the job has had, by their source.
    pub triggers: BTreeMap<Source, Trigger>,
    periods: Vec<Period>,
    /// How many periods of the control node are yet to be settled.
    unsettled: usize,
    /// These are the fires of `@delay`, each with the number of its period.
    dues: BTreeSet<(usize, WallTime)>,
    stops: Vec<Stop>,
    last_order: u64,
}

fn fires(spec: &JobSpec, first: WallTime, last: WallTime) -> Vec<WallTime> {
    std::iter::successors(Some(first), |at| spec.next_fire(*at).filter(|_| *at < last))
        .take_while(|at| *at <= last)
        .collect()
}

fn shards(roster: &Roster) -> Vec<u32> {
    if *roster == Roster::Listing { vec![LISTING] } else { (0..roster.len()).collect() }
}

pub fn is_named(stop: &Stop, run: RunId, shard: u32, key: Option<&str>) -> bool {
    (stop.keys.is_empty() || key.is_some_and(|key| stop.keys.contains(&keys::hash(key))))
        && stop.run.is_none_or(|named| named == run)
        && stop.only.as_ref().is_none_or(|only| only.contains(&shard))
}

impl Timeline {
    pub fn new(name: Name) -> Self {
        Self {
            name,
            revisions: BTreeMap::new(),
            hook_attempts: BTreeSet::new(),
            triggers: BTreeMap::new(),
            periods: Vec::new(),
            unsettled: 1,
            dues: BTreeSet::new(),
            stops: Vec::new(),
            last_order: 0,
        }
    }

    /// Returns the shards of runs that are newly ordered, and the new stops.
    pub fn learn(&mut self, control: &Control) -> (Vec<(RunId, u32)>, Vec<Stop>) {
        let periods: Vec<&Period> = control.past.iter().chain([&control.current]).collect();
        let unsettled = periods.iter().filter(|period| period.unsettled).count();
        if unsettled == 0 {
            self.periods.extend(periods[periods.len().saturating_sub(self.unsettled)..].iter().copied().cloned());
        }
        if unsettled > self.unsettled {
            // A server whose clock is ahead gives a cut-off that need not hold for edits made after it.
            self.stops.iter_mut().for_each(|stop| stop.through = stop.through.min(control.current.from));
        }
        self.unsettled = unsettled;

        let known = std::mem::replace(&mut self.last_order, control.last_order);
        let mut ordered = Vec::new();
        for trigger in control.triggers.iter().filter(|trigger| trigger.order > known) {
            let shards = trigger.only.clone().unwrap_or_else(|| shards(&trigger.roster));
            self.triggers.insert(trigger.source(), trigger.clone());
            // The event of a rerun names its keys.
            if trigger.list.is_some_and(|list| list.count.again.is_some()) {
                continue;
            }
            for at in self.times(trigger.source(), trigger.revision, trigger.run.at, trigger.last) {
                ordered.extend(shards.iter().map(|shard| (trigger.run.at(at), *shard)));
            }
        }
        let stops: Vec<Stop> = control.stops.iter().filter(|stop| stop.order > known).cloned().collect();
        self.stops.extend(stops.clone());
        (ordered, stops)
    }

    /// Returns whether the control node has a new fire of `@delay`.
    pub fn learn_due(&mut self, control: &Control) -> bool {
        let period = self.periods.len().saturating_sub(1);
        let Some(due) = control.current.due.filter(|due| self.dues.insert((period, *due))) else { return false };
        // This fire did not exist at the time of the earlier stops, even if their server's clock was ahead.
        self.stops.iter_mut().for_each(|stop| stop.through = stop.through.min(due - 1));
        true
    }

    /// Returns the times of a series of runs.
    pub fn times(&self, source: Source, revision: u32, first: WallTime, last: WallTime) -> Vec<WallTime> {
        match self.triggers.get(&source).and_then(|trigger| trigger.times.as_ref()) {
            Some(list) => {
                std::iter::successors(Some(first), |at| list.next(*at)).take_while(|at| *at <= last).collect()
            }
            None => fires(&self.revisions[&revision], first, last),
        }
    }

    /// Returns whether a stop covers this fire, or this key of a trigger. Either may have had no account at the time.
    pub fn is_cut_off(&self, run: &RunFacts, shard: u32, key: Option<&str>) -> bool {
        let is_earlier = |stop: &Stop| match run.source {
            Source::Schedule => run.id.at <= stop.through,
            Source::Trigger(order) => key.is_some() && order < stop.order,
        };
        // A stop that names a key, or its number, does not wait for a listing that may yet give that key.
        let is_lasting = |stop: &Stop| stop.keys.is_empty() && (key.is_none() || stop.only.is_none());
        self.stops.iter().any(|stop| is_earlier(stop) && is_lasting(stop) && is_named(stop, run.id, shard, key))
    }

    pub fn is_enabled_after(&self, time: WallTime) -> bool {
        self.periods.iter().any(|period| period.enabled && period.from >= time)
    }

    pub fn scheduled_shards(&self) -> Vec<u32> {
        let current =
            self.periods.last().filter(|period| period.enabled && self.revisions[&period.revision].schedule.is_some());
        current.map(|period| shards(&period.roster)).unwrap_or_default()
    }

    /// Returns every fire and shard of the periods that have ended, or `None` while a period is unsettled.
    pub fn due_fires(&self) -> Option<BTreeSet<(WallTime, u32)>> {
        let mut due = BTreeSet::new();
        let periods = self.periods.iter().zip(self.periods.iter().skip(1)).enumerate();
        for (number, (period, next)) in periods.filter(|(_, (period, _))| period.enabled) {
            let spec = &self.revisions[&period.revision];
            let fixed = spec.next_fire(period.from).map(|first| fires(spec, first, next.from)).unwrap_or_default();
            let delayed = self.dues.range((number, WallTime::MIN)..=(number, next.from)).map(|(_, at)| *at);
            for at in fixed.into_iter().chain(delayed) {
                due.extend(shards(&period.roster).into_iter().map(|shard| (at, shard)));
            }
        }
        (self.unsettled == 0).then_some(due)
    }
}
