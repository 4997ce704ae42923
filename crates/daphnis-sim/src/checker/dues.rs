//! Works out what one job's orders made due. It remembers everything that the control node ever held, because the
//! leader prunes that node.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use daphnis_model::{
    control::{Control, Period, Stop, Trigger},
    job::JobSpec,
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
    stops: Vec<Stop>,
    last_order: u64,
}

fn fires(spec: &JobSpec, first: WallTime, last: WallTime) -> Vec<WallTime> {
    std::iter::successors(Some(first), |at| spec.next_fire(*at).filter(|_| *at < last))
        .take_while(|at| *at <= last)
        .collect()
}

pub fn is_named(stop: &Stop, run: RunId, shard: u32) -> bool {
    stop.run.is_none_or(|named| named == run) && stop.only.as_ref().is_none_or(|only| only.contains(&shard))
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
            let shards = trigger.only.clone().unwrap_or_else(|| (0..trigger.roster.len()).collect());
            self.triggers.insert(trigger.source(), trigger.clone());
            for at in self.times(trigger.source(), trigger.revision, trigger.run.at, trigger.last) {
                ordered.extend(shards.iter().map(|shard| (trigger.run.at(at), *shard)));
            }
        }
        let stops: Vec<Stop> = control.stops.iter().filter(|stop| stop.order > known).cloned().collect();
        self.stops.extend(stops.clone());
        (ordered, stops)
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

    /// Returns whether a stop covers this fire.
    pub fn is_cut_off(&self, fire: RunId, shard: u32) -> bool {
        self.stops.iter().any(|stop| fire.at <= stop.through && is_named(stop, fire, shard))
    }

    pub fn scheduled_shards(&self) -> u32 {
        let current =
            self.periods.last().filter(|period| period.enabled && self.revisions[&period.revision].schedule.is_some());
        current.map_or(0, |period| period.roster.len())
    }

    /// Returns every fire and shard of the periods that have ended, or `None` while a period is unsettled.
    pub fn due_fires(&self) -> Option<BTreeSet<(WallTime, u32)>> {
        let mut due = BTreeSet::new();
        for (period, next) in self.periods.iter().zip(self.periods.iter().skip(1)).filter(|(period, _)| period.enabled)
        {
            let spec = &self.revisions[&period.revision];
            for at in spec.next_fire(period.from).map(|first| fires(spec, first, next.from)).unwrap_or_default() {
                due.extend((0..period.roster.len()).map(|shard| (at, shard)));
            }
        }
        (self.unsettled == 0).then_some(due)
    }
}
