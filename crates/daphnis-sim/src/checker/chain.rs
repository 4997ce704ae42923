//! Checks one fixed chain by arithmetic: `c` comes after the scheduled jobs `a` and `b`, `d` after `c`, and `e` after
//! both `c` and `d`. Each time of the chain must run once, on the upstream runs of that time, or be on record.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_engine::plan::chain::Reach;
use daphnis_model::{
    cause::Reason,
    journal::{Event, Transition, What},
    name::Name,
    run::{RunId, RunKind, State},
    time::{SECOND, WallTime},
};

/// The job fires at the seconds that leave `offset` when divided by `period`.
#[derive(Clone, Copy)]
pub struct Root {
    pub period: i64,
    pub offset: i64,
}

impl Root {
    fn latest(self, at: WallTime) -> WallTime {
        at - (at.0 - self.offset * SECOND).rem_euclid(self.period * SECOND)
    }

    fn nearest(self, at: WallTime) -> WallTime {
        let earlier = self.latest(at);
        if 2 * (at - earlier) <= self.period * SECOND { earlier } else { earlier + self.period * SECOND }
    }
}

/// A job and one of its times.
type Key = (String, WallTime);

pub struct Chain {
    roots: [Root; 2],
    /// All links have been in place since this time.
    linked_at: WallTime,
    shards: BTreeMap<Key, BTreeSet<u32>>,
    /// Each entry says since when the time has been a whole success, or has had a shard that did not succeed.
    succeeded: BTreeMap<Key, WallTime>,
    unsuccessful: BTreeMap<Key, WallTime>,
    /// An operator has asked for these times to run again, or to start nothing.
    repeated: BTreeSet<Key>,
    unlinked: BTreeSet<Key>,
    ordered: BTreeSet<Key>,
    started_by_leader: BTreeSet<Key>,
    held: BTreeMap<Key, Reason>,
    pub paired: u64,
}

impl Chain {
    pub fn new(roots: [Root; 2]) -> Self {
        Self {
            roots,
            linked_at: WallTime::MAX,
            shards: BTreeMap::new(),
            succeeded: BTreeMap::new(),
            unsuccessful: BTreeMap::new(),
            repeated: BTreeSet::new(),
            unlinked: BTreeSet::new(),
            ordered: BTreeSet::new(),
            started_by_leader: BTreeSet::new(),
            held: BTreeMap::new(),
            paired: 0,
        }
    }

    /// The margin allows for clocks that are wrong, and for a pair's earlier fire.
    pub(super) fn is_linked_by(&self, at: WallTime) -> bool {
        at - 10 * SECOND > self.linked_at
    }

    /// Returns the fires of `a` and `b` for the latest fire of the less frequent one up to `at`.
    fn pair(&self, at: WallTime) -> [WallTime; 2] {
        let [a, b] = self.roots;
        let anchor = if (a.period, a.offset) >= (b.period, b.offset) { a } else { b };
        self.roots.map(|root| root.nearest(anchor.latest(at)))
    }

    /// Returns the upstream times that `job` needs, if `at` is a time of the chain.
    fn needs(&self, job: &str, at: WallTime) -> Option<Vec<Key>> {
        let [a, b] = Some(self.pair(at)).filter(|[a, b]| at == *a.max(b))?;
        let needs: &[_] = match job {
            "c" => &[("a", a), ("b", b)],
            "d" => &[("c", at)],
            "e" => &[("c", at), ("d", at)],
            _ => return None,
        };
        Some(needs.iter().map(|(job, at)| (job.to_string(), *at)).collect())
    }

    /// Returns the latest time of `job` up to `at`.
    fn latest(&self, job: &str, at: WallTime) -> WallTime {
        match job {
            "a" => self.roots[0].latest(at),
            "b" => self.roots[1].latest(at),
            _ => (0..).map(|back| at - back * SECOND).find(|at| self.needs("c", *at).is_some()).unwrap_or(at),
        }
    }

    pub fn on_order(&mut self, job: &Name, times: &BTreeSet<WallTime>, kind: RunKind, reach: Reach) {
        for &at in times {
            let (key, is_off_schedule) = ((job.to_string(), self.latest(job, at)), self.latest(job, at) != at);
            if reach == Reach::NoDownstream {
                self.unlinked.insert(key.clone());
            }
            // A trigger may be for a time that is still running, and then both runs succeed.
            if reach != Reach::Repair || is_off_schedule || kind == RunKind::Manual {
                self.repeated.insert(key);
            }
        }
    }

    /// Returns whether an operator has done something that may rightly start this time again.
    fn may_repeat(&self, (job, at): &Key) -> bool {
        let above = self.needs(job, *at).unwrap_or_default();
        self.repeated.contains(&(job.clone(), *at)) || above.iter().any(|key| self.may_repeat(key))
    }

    pub(super) fn on_ordered(&mut self, job: &Name, at: WallTime) {
        self.ordered.insert((job.to_string(), at));
    }

    /// Returns a violation, if the event is one.
    pub(super) fn on_event(&mut self, event: &Event, is_by_server: bool, now: WallTime) -> Option<String> {
        let job = event.subject.name().to_string();
        match &event.what {
            What::Defined { .. } if job == "e" => self.linked_at = now,
            What::Shard(transition) => self.on_transition(job, transition, now),
            What::Accepted { run, cause: Some(cause), .. } => {
                drop(self.held.insert((job, run.id.at), cause.reason.clone()))
            }
            What::Accepted { run, upstream, .. } if !is_by_server => return self.on_start((job, run.id.at), upstream),
            _ => {}
        }
        None
    }

    fn on_transition(&mut self, job: String, Transition { run, shard, state, .. }: &Transition, now: WallTime) {
        let key = (job, run.id.at);
        if *state == State::Succeeded {
            let shards = self.shards.entry(key.clone()).or_default();
            if shards.insert(*shard) && shards.len() as u32 == run.shards {
                self.succeeded.insert(key, now);
            }
        } else if state.is_final() && run.id.kind == RunKind::Scheduled {
            self.unsuccessful.entry(key).or_insert(now);
        }
    }

    fn on_start(&mut self, key: Key, upstream: &BTreeMap<Name, RunId>) -> Option<String> {
        let Some(needs) = self.needs(&key.0, key.1) else {
            // Only a job with one upstream job can follow a manual run that is off the schedule.
            return (key.0 != "d").then(|| format!("{key:?} has started, and is not a time of the chain"));
        };
        self.paired += 1;
        let is_right = |(job, at): &Key| {
            upstream.get(&**job).is_some_and(|run| {
                run.at == *at
                    || (matches!(run.kind, RunKind::Manual | RunKind::Upstream) && self.latest(job, run.at) == *at)
            })
        };
        if !needs.iter().all(is_right) {
            return Some(format!("{key:?} needs {needs:?}, and has started on {upstream:?}"));
        }
        (!self.started_by_leader.insert(key.clone()) && !self.may_repeat(&key))
            .then(|| format!("{key:?} has started twice"))
    }

    /// Describes a time whose upstream runs ended before `time`, and that has neither started nor a good reason.
    pub(super) fn unpaid(&self, time: WallTime) -> Option<String> {
        let (first, last) =
            (self.succeeded.keys().chain(self.unsuccessful.keys()).map(|key| key.1).min()?, time + 10 * SECOND);
        let times = (0..)
            .map(|second| first + second * SECOND)
            .take_while(|at| *at <= last)
            .filter(|at| self.is_linked_by(*at));
        times.flat_map(|at| ["c", "d", "e"].map(|job| (job.to_owned(), at))).find_map(|key| {
            let needs = self.needs(&key.0, key.1).filter(|_| !self.ordered.contains(&key))?;
            let has_ended = |endings: &BTreeMap<Key, WallTime>, need| endings.get(need).is_some_and(|at| *at < time);
            let is_ready = needs.iter().all(|need| has_ended(&self.succeeded, need) && !self.unlinked.contains(need));
            let is_excused = match self.held.get(&key) {
                None => !is_ready && !needs.iter().any(|need| has_ended(&self.unsuccessful, need)),
                Some(Reason::WaitingForUpstream { .. } | Reason::UpstreamUnsuccessful { .. }) => !is_ready,
                Some(_) => true,
            };
            (!is_excused && !self.may_repeat(&key))
                .then(|| format!("{key:?} is owed, and its record is {:?}", self.held.get(&key)))
        })
    }
}
