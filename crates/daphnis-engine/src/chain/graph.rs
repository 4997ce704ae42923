//! The `after` links between jobs, and what each job takes from the jobs above it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, LazyLock, OnceLock},
};

use daphnis_model::{job::JobSpec, name::Name, time::Zone};

use super::{Days, Timetable, past_pairings::PastPairings};

#[derive(Default)]
pub struct Graph {
    nodes: BTreeMap<Name, Node>,
    dependants: BTreeMap<Name, BTreeSet<Name>>,
    /// These are the definitions that each job has had, as far as they differ in their times.
    pub(super) definitions: BTreeMap<Name, Vec<JobSpec>>,
    pub(super) past_pairings: BTreeMap<Name, PastPairings>,
}

struct Node {
    spec: Arc<JobSpec>,
    /// This is worked out on first use. It is forgotten when the job, or a job above it, is edited.
    derived: OnceLock<Box<Derived>>,
}

#[derive(Default)]
struct Derived {
    zone: Option<Zone>,
    of_calendars: Timetable,
    of_all_days: Timetable,
    /// Every run of the job descends from a run of this one job, or is its own.
    only_root: Option<Name>,
}

fn upstream_of(spec: &JobSpec) -> &[Name] {
    spec.after.as_ref().map_or(&[], |after| &after.jobs)
}

/// A job with a schedule keeps to UTC, because the zone would change when it fires.
pub(super) fn inherits_zone(spec: &JobSpec) -> bool {
    spec.timezone.is_none() && spec.schedule.is_none()
}

/// Returns the same as [`Graph::zone`], for a caller that needs nothing else of a graph.
pub fn zone_of<'a>(spec: &'a JobSpec, spec_of: impl Fn(&Name) -> Option<&'a JobSpec>) -> Zone {
    let (mut unvisited, mut seen) = (vec![spec], BTreeSet::new());
    while let Some(spec) = unvisited.pop() {
        if let Some(zone) = &spec.timezone {
            return zone.clone();
        } else if inherits_zone(spec) {
            unvisited.extend(upstream_of(spec).iter().rev().filter(|name| seen.insert(*name)).filter_map(&spec_of));
        }
    }
    Zone::UTC
}

impl<'a> FromIterator<&'a crate::Job> for Graph {
    fn from_iter<T: IntoIterator<Item = &'a crate::Job>>(jobs: T) -> Self {
        let mut graph = Self::default();
        jobs.into_iter().for_each(|job| graph.set(&job.name, Some(&job.spec)));
        graph
    }
}

impl Graph {
    /// Adds or replaces a job or, with no definition, removes it.
    pub fn set(&mut self, name: &Name, spec: Option<&Arc<JobSpec>>) {
        if self.nodes.get(name).map(|node| Arc::as_ptr(&node.spec)) == spec.map(Arc::as_ptr) {
            return;
        }
        for former in self.nodes.remove(name).iter().flat_map(|node| upstream_of(&node.spec)) {
            if self.dependants.get_mut(former).is_some_and(|jobs| jobs.remove(name) && jobs.is_empty()) {
                self.dependants.remove(former);
            }
        }
        if let Some(spec) = spec {
            for upstream in upstream_of(spec) {
                self.dependants.entry(upstream.clone()).or_default().insert(name.clone());
            }
            self.nodes.insert(name.clone(), Node { spec: spec.clone(), derived: OnceLock::new() });
        }
        let mut outdated: Vec<&Name> = self.dependants.get(name).into_iter().flatten().collect();
        while let Some(name) = outdated.pop() {
            if self.nodes.get_mut(name).and_then(|node| node.derived.take()).is_some() {
                outdated.extend(self.dependants.get(name).into_iter().flatten());
            }
        }
    }

    pub fn spec(&self, name: &Name) -> Option<&JobSpec> {
        self.nodes.get(name).map(|node| &*node.spec)
    }

    pub fn upstream(&self, name: &Name) -> &[Name] {
        self.spec(name).map_or(&[], upstream_of)
    }

    /// Returns the jobs that name this one in `after`, sorted by name.
    pub fn dependants(&self, name: &Name) -> impl Iterator<Item = &Name> + use<'_> {
        self.dependants.get(name).into_iter().flatten()
    }

    /// Returns the jobs below this one. Each comes after all of its upstream jobs that are in the list.
    pub fn descendants<'a>(&'a self, name: &'a Name) -> Vec<&'a Name> {
        let mut order = depth_first(name, |name| self.dependants(name).collect());
        order.pop();
        order.reverse();
        order
    }

    /// Returns this job and the jobs above it. Each comes after its upstream jobs.
    pub fn ancestry<'a>(&'a self, name: &'a Name) -> Vec<&'a Name> {
        depth_first(name, |name| self.upstream(name).iter().collect())
    }

    /// Returns the job's own zone or, if it has none, that of the first upstream job that has one.
    pub fn zone(&self, name: &Name) -> Zone {
        self.derived(name).zone.clone().unwrap_or_default()
    }

    pub fn timetable(&self, name: &Name, days: Days) -> &Timetable {
        let derived = self.derived(name);
        if days == Days::All { &derived.of_all_days } else { &derived.of_calendars }
    }

    pub(super) fn only_root(&self, name: &Name) -> Option<&Name> {
        self.derived(name).only_root.as_ref()
    }

    fn known(&self, name: &Name) -> Option<&Derived> {
        self.nodes.get(name)?.derived.get().map(|derived| &**derived)
    }

    fn derived(&self, name: &Name) -> &Derived {
        static NOTHING: LazyLock<Derived> = LazyLock::new(Derived::default);
        if self.known(name).is_none() {
            let unknown_above = |name| self.upstream(name).iter().filter(|name| self.known(name).is_none()).collect();
            for name in depth_first(name, unknown_above) {
                if let Some(node) = self.nodes.get(name) {
                    node.derived.get_or_init(|| Box::new(self.derive(name, &node.spec)));
                }
            }
        }
        self.known(name).unwrap_or(&NOTHING)
    }

    fn derive(&self, name: &Name, spec: &Arc<JobSpec>) -> Derived {
        let upstream: Vec<&Derived> = upstream_of(spec).iter().filter_map(|name| self.known(name)).collect();
        let inherited = || upstream.iter().find_map(|job| job.zone.clone()).filter(|_| inherits_zone(spec));
        let zone = spec.timezone.clone().or_else(inherited);
        let [of_calendars, of_all_days] = [Days::OfCalendars, Days::All].map(|days| {
            let tables =
                upstream.iter().map(|job| if days == Days::All { &job.of_all_days } else { &job.of_calendars });
            Timetable::new(name, spec, &zone.clone().unwrap_or_default(), &tables.collect::<Vec<_>>(), days)
        });
        let only_root = match upstream.first() {
            None => Some(name.clone()),
            Some(first) if upstream.iter().all(|job| job.only_root == first.only_root) => first.only_root.clone(),
            Some(_) => None,
        };
        Derived { zone, of_calendars, of_all_days, only_root }
    }
}

/// Returns the jobs that can be reached from `start`, each after those that it links to. A chain may be too long for
/// recursion.
fn depth_first<'a>(start: &'a Name, links: impl Fn(&'a Name) -> Vec<&'a Name>) -> Vec<&'a Name> {
    let (mut path, mut seen, mut order) = (vec![(start, links(start))], BTreeSet::from([start]), Vec::new());
    while let Some((name, unvisited)) = path.last_mut() {
        match unvisited.pop() {
            Some(next) if seen.insert(next) => path.push((next, links(next))),
            Some(_) => {}
            None => {
                order.push(*name);
                path.pop();
            }
        }
    }
    order
}
