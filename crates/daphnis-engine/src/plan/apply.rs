//! Creates, changes and deletes jobs.
//!
//! One request can be too large for one write, so it can fail half way. The steps are therefore ordered so that the
//! graph of `after` links is sound after each of them: it has no cycle, every upstream job exists, and every upstream
//! job leaves receipts. The caller has to keep other servers from changing the graph until the last step is stored.

use daphnis_model::selector::has_value;
use std::collections::{BTreeMap, BTreeSet};

use daphnis_model::{
    api::{Apply, Change, ChangeKind},
    control::Retired,
    job::{JobSpec, diff_jobs},
    jobfile::find_cycle,
    limits::{DEPENDANTS_PER_JOB, JOBS_PER_NAMESPACE},
    name::{Name, Uid},
    suggest,
    time::WallTime,
};

use crate::{
    Job, Refusal,
    edit::{Edit, Floor},
    eligibility::Fleet,
};

/// The graph maps each job that has upstream jobs to those upstream jobs.
type Graph<'a> = BTreeMap<&'a Name, &'a [Name]>;

/// Which of the jobs that a request does not define are deleted.
#[derive(Clone, Debug)]
pub enum Deletion {
    /// The request's own `prune` decides.
    Pruned,
    Named(BTreeSet<Name>),
    All,
}

pub struct Plan {
    /// Each stage has to be stored whole before the next begins. The steps of one stage are independent.
    pub stages: Vec<Vec<Step>>,
    /// The jobs that are to be deleted, with their revisions.
    pub deleted: BTreeMap<Name, u32>,
}

/// One write to one job.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub job: Name,
    action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    SetHasDependants(bool),
    Define { has_dependants: bool },
    Delete,
}

/// What a step needs besides its job.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub request: &'a Apply,
    pub fleet: &'a Fleet,
    pub retired: &'a Retired,
    pub floor: Floor,
    pub now: WallTime,
    /// The uid that the job gets if it is new.
    pub new_uid: Uid,
}

/// `existing` has all jobs of the namespace. Those that are being deleted count as absent.
pub fn plan(request: &Apply, deletion: &Deletion, existing: &BTreeMap<Name, Job>) -> Result<Plan, Refusal> {
    check_definitions(request)?;
    let existing: BTreeMap<&Name, &Job> = existing.iter().filter(|(_, job)| !job.control.deleted).collect();
    let (deleted, kept): (BTreeMap<&Name, &Job>, BTreeMap<&Name, &Job>) =
        existing.iter().partition(|(name, job)| !request.jobs.contains_key(**name) && deletion.covers(request, job));
    let specs: BTreeMap<&Name, &JobSpec> =
        kept.iter().map(|(name, job)| (*name, &*job.spec)).chain(&request.jobs).collect();
    let graph = graph_of(specs.iter().map(|(name, spec)| (*name, *spec)));
    check_graph(&graph, &specs, &deleted)?;
    for name in request.if_revision.keys().chain(request.if_enabled.keys()) {
        check_expectations(request, name, existing.get(name).copied())?;
    }

    let upstream: BTreeSet<&Name> = graph.values().copied().flatten().collect();
    let step = |job: &Name, action| Step { job: job.clone(), action };
    let set_flags = |wanted: bool| -> Vec<Step> {
        let wrong =
            kept.values().filter(|job| upstream.contains(&job.name) == wanted && job.control.has_dependants != wanted);
        wrong.map(|job| step(&job.name, Action::SetHasDependants(wanted))).collect()
    };
    // A job is defined after all its upstream jobs, so a new link always leads into the finished part of the graph.
    let definitions = by_depth(request.jobs.keys(), &graph).into_iter().map(|names| {
        names.into_iter().map(|name| step(name, Action::Define { has_dependants: upstream.contains(name) })).collect()
    });
    let old_graph = graph_of(deleted.iter().map(|(name, job)| (*name, &*job.spec)));
    let deletions = by_depth(deleted.keys().copied(), &old_graph).into_iter().rev();
    let deletions = deletions.map(|names| names.into_iter().map(|name| step(name, Action::Delete)).collect());
    // Receipts start before the first dependant is linked, and end only after the last one is unlinked.
    let stages = [set_flags(true)].into_iter().chain(definitions).chain(deletions).chain([set_flags(false)]);
    Ok(Plan {
        stages: stages.filter(|stage| !stage.is_empty()).collect(),
        deleted: deleted.into_iter().map(|(name, job)| (name.clone(), job.control.current.revision)).collect(),
    })
}

impl Deletion {
    pub(super) fn covers(&self, request: &Apply, job: &Job) -> bool {
        let has_label =
            |(key, value): (&String, &String)| job.spec.labels.get(key).is_some_and(|own| has_value(own, value));
        match self {
            Self::Pruned => request.prune.as_ref().is_some_and(|labels| labels.iter().all(has_label)),
            Self::Named(names) => names.contains(&job.name),
            Self::All => true,
        }
    }
}

impl Step {
    /// Returns the edit and, unless the step is only bookkeeping, what to tell the user. `job` is as last read.
    pub fn edit(&self, job: Option<&Job>, context: &Context<'_>) -> Result<(Edit, Option<Change>), Refusal> {
        let name = &self.job;
        let living = job.filter(|job| !job.control.deleted);
        let existing =
            || living.map(|job| Edit::of(job, context.now)).ok_or(Refusal::JustDeleted { job: name.clone() });
        match (self.action, context.request.jobs.get(name)) {
            (Action::SetHasDependants(has_dependants), _) => {
                let mut edit = existing()?;
                edit.set_has_dependants(has_dependants);
                Ok((edit, None))
            }
            (Action::Delete, _) => {
                check_expectations(context.request, name, living)?;
                let mut edit = existing()?;
                edit.delete();
                let deleted = Change { change: ChangeKind::Deleted, ..describe(None, edit.job()) };
                Ok((edit, Some(deleted)))
            }
            (Action::Define { has_dependants }, Some(spec)) if job.is_some() == living.is_some() => {
                check_expectations(context.request, name, living)?;
                let mut edit = define(name, living, spec, context)?;
                if has_dependants {
                    edit.set_has_dependants(true);
                }
                let change = describe(living, edit.job());
                Ok((edit, Some(change)))
            }
            (Action::Define { .. }, _) => Err(Refusal::StillBeingDeleted { job: name.clone() }),
        }
    }
}

fn define(name: &Name, job: Option<&Job>, spec: &JobSpec, context: &Context<'_>) -> Result<Edit, Refusal> {
    let mut hosts = if spec.shard_count().is_none() { context.fleet.hosts(&spec.placement) } else { Vec::new() };
    let Some(job) = job else {
        let mut edit = Edit::create(name.clone(), context.new_uid, spec, &hosts, context.floor, context.now);
        edit.carry_on(context.retired.first_revision(name), 0);
        edit.start_service(Vec::new());
        return Ok(edit);
    };
    let mut edit = Edit::of(job, context.now);
    // The labels of an absent host are not known, so it stays only while the job requires the same ones.
    if job.spec.placement.require == spec.placement.require {
        hosts.extend(context.fleet.absent_hosts(&spec.placement, &job.control.current.roster));
    }
    edit.revise(spec, &hosts);
    edit.check_size().map(|()| edit)
}

/// Enables or disables a job. If it is a service and is enabled already, this starts its `stopped` shards.
pub fn switch(edit: &mut Edit, enabled: bool, stopped: &[u32]) -> Result<Change, Refusal> {
    let before = edit.job().clone();
    let stopped: Vec<u32> =
        stopped.iter().copied().filter(|shard| *shard < before.control.current.roster.len()).collect();
    let starts = enabled && before.control.current.enabled && !stopped.is_empty();
    if starts {
        edit.start_service(stopped);
    }
    edit.switch(enabled);
    // Disabling is a way to stop trouble, so it is never refused.
    if enabled {
        edit.check_size()?;
    }
    let change = describe(Some(&before), edit.job());
    Ok(if starts { Change { change: ChangeKind::Updated, ..change } } else { change })
}

fn describe(before: Option<&Job>, after: &Job) -> Change {
    let whole = |job: &Job| JobSpec { calendar_days: job.spec.calendar_days.clone(), ..job.exported() };
    let specs = before.map(|before| (whole(before), whole(after)));
    let fields = specs.filter(|(old, new)| old != new).map(|(old, new)| diff_jobs(&old, &new)).unwrap_or_default();
    let change = match before {
        None => ChangeKind::Created,
        Some(_) if fields.is_empty() => ChangeKind::Unchanged,
        Some(_) => ChangeKind::Updated,
    };
    Change { fields, ..Change::new(&after.name, change, after.control.current.revision) }
}

pub(super) fn check_pruning(request: &Apply) -> Result<(), Refusal> {
    if request.jobs.is_empty() && request.prune.is_some() { Err(Refusal::PruningEverything) } else { Ok(()) }
}

fn check_definitions(request: &Apply) -> Result<(), Refusal> {
    check_pruning(request)?;
    request.jobs.iter().try_for_each(|(name, spec)| match spec.faults(name).into_iter().next() {
        Some(fault) => Err(Refusal::InvalidJob { job: name.clone(), fault }),
        None => Ok(()),
    })
}

/// Checks that the job is as the user last saw it.
fn check_expectations(request: &Apply, name: &Name, job: Option<&Job>) -> Result<(), Refusal> {
    let current = job.map(|job| &job.control.current);
    if let Some(&expected) = request.if_revision.get(name) {
        let (expected, found) = ((expected > 0).then_some(expected), current.map(|current| current.revision));
        if expected != found {
            return Err(Refusal::WrongRevision { job: name.clone(), expected, found });
        }
    }
    match request.if_enabled.get(name).zip(current) {
        Some((expected, current)) if *expected != current.enabled => {
            Err(Refusal::Switched { job: name.clone(), is_enabled: current.enabled })
        }
        _ => Ok(()),
    }
}

fn graph_of<'a>(specs: impl Iterator<Item = (&'a Name, &'a JobSpec)>) -> Graph<'a> {
    specs.filter_map(|(name, spec)| Some((name, &spec.after.as_ref()?.jobs[..]))).collect()
}

/// Checks the namespace as it would be, with `specs` in it and `deleted` gone.
fn check_graph(
    graph: &Graph<'_>,
    specs: &BTreeMap<&Name, &JobSpec>,
    deleted: &BTreeMap<&Name, &Job>,
) -> Result<(), Refusal> {
    if specs.len() > JOBS_PER_NAMESPACE {
        return Err(Refusal::TooManyJobs { count: specs.len() });
    }
    let mut dependants: BTreeMap<&Name, usize> = BTreeMap::new();
    for (&name, other) in graph.iter().flat_map(|(name, jobs)| jobs.iter().map(move |other| (name, other))) {
        let (job, upstream) = (name.clone(), other.clone());
        if deleted.contains_key(other) {
            return Err(Refusal::UpstreamWouldBeDeleted { job, upstream });
        } else if !specs.contains_key(other) {
            let likely = suggest(other, specs.keys().filter(|job| **job != name).map(|job| &***job));
            return Err(Refusal::NoSuchUpstream { job, upstream, likely: likely.and_then(|name| name.parse().ok()) });
        } else if specs.get(other).is_some_and(|spec| spec.service) {
            return Err(Refusal::UpstreamIsService { job, upstream });
        }
        let count = dependants.entry(other).or_default();
        *count += 1;
        if *count > DEPENDANTS_PER_JOB {
            return Err(Refusal::TooManyDependants { job, upstream });
        }
    }
    find_cycle(graph).map_or(Ok(()), |cycle| Err(Refusal::Cycle(cycle)))
}

/// Groups `names` so that each job is in a later group than every job that it comes after, directly or not.
fn by_depth<'a>(names: impl Iterator<Item = &'a Name>, graph: &Graph<'a>) -> Vec<Vec<&'a Name>> {
    let mut dependants: BTreeMap<&Name, Vec<&Name>> = BTreeMap::new();
    let mut unplaced: BTreeMap<&Name, usize> = graph.iter().map(|(name, upstream)| (*name, upstream.len())).collect();
    for (name, upstream) in graph {
        upstream.iter().for_each(|other| dependants.entry(other).or_default().push(name));
    }
    let mut depths: BTreeMap<&Name, usize> = BTreeMap::new();
    let mut ready: Vec<&Name> = dependants.keys().copied().filter(|name| !graph.contains_key(name)).collect();
    while let Some(name) = ready.pop() {
        let depth = depths.get(name).copied().unwrap_or(0);
        for &dependant in dependants.get(name).into_iter().flatten() {
            depths.entry(dependant).and_modify(|known| *known = (depth + 1).max(*known)).or_insert(depth + 1);
            if let Some(left) = unplaced.get_mut(dependant) {
                *left -= 1;
                ready.extend((*left == 0).then_some(dependant));
            }
        }
    }
    let mut groups: BTreeMap<usize, Vec<&Name>> = BTreeMap::new();
    names.for_each(|name| groups.entry(depths.get(name).copied().unwrap_or(0)).or_default().push(name));
    groups.into_values().collect()
}
