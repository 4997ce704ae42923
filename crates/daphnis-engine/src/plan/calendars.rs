//! Changes a namespace's calendars. Each job holds a copy of its calendar, so a change also revises the jobs that use it.

use std::{collections::BTreeMap, sync::Arc};

use daphnis_model::{
    api::{Apply, Change, ChangeKind},
    calendar::{Calendar, Calendars},
    encode,
    job::{JobSpec, diff},
    limits::{CALENDARS_BYTES, CALENDARS_PER_NAMESPACE},
    name::Name,
    suggest,
};

use super::apply::Deletion;
use crate::{Job, Refusal};

pub struct Plan {
    pub calendars: Calendars,
    pub changes: Vec<Change>,
    /// This is the request with each job's calendar copied in. It also has the other jobs whose copy is out of date.
    pub request: Apply,
}

pub fn plan(
    mut request: Apply,
    deletion: &Deletion,
    stored: &Calendars,
    existing: &BTreeMap<Name, Job>,
) -> Result<Plan, Refusal> {
    super::apply::check_pruning(&request)?;
    let mut calendars = stored.clone();
    for (name, calendar) in &request.calendars {
        if let Some(problem) = calendar.fault() {
            return Err(Refusal::InvalidCalendar { calendar: name.clone(), problem });
        }
        calendars.insert(name.clone(), calendar.clone());
    }
    // A description is left out of the copies, so that editing it revises no job.
    let copies: BTreeMap<&Name, _> = (calendars.iter())
        .map(|(name, calendar)| (name, Arc::new(Calendar { description: None, ..calendar.clone() })))
        .collect();
    let is_kept =
        |job: &&Job| !job.control.deleted && !request.jobs.contains_key(&job.name) && !deletion.covers(&request, job);
    let is_outdated = |job: &&Job| {
        let named = job.spec.calendar.as_ref().filter(|name| request.calendars.contains_key(*name));
        named.is_some_and(|name| copies.get(name) != job.spec.calendar_days.as_ref())
    };
    let outdated = existing.values().filter(is_kept).filter(is_outdated);
    for job in outdated.collect::<Vec<_>>() {
        // A handler can change the schedule of its job meanwhile, and that change must not be undone.
        request.if_revision.entry(job.name.clone()).or_insert(job.control.current.revision);
        request.jobs.insert(job.name.clone(), JobSpec::clone(&job.spec));
    }
    for (job, spec) in &mut request.jobs {
        spec.calendar_days = spec.calendar.as_ref().and_then(|name| copies.get(name)).cloned();
        if let Some(calendar) = spec.calendar.clone().filter(|_| spec.calendar_days.is_none()) {
            let likely = suggest(&calendar, calendars.keys().map(|name| &**name)).and_then(|name| name.parse().ok());
            return Err(Refusal::NoSuchCalendar { job: job.clone(), calendar, likely });
        }
    }
    if request.prune.as_ref().is_some_and(BTreeMap::is_empty) {
        let is_used = |name: &Name| request.jobs.values().any(|spec| spec.calendar.as_ref() == Some(name));
        calendars.retain(|name, _| request.calendars.contains_key(name) || is_used(name));
    }
    if calendars.len() > CALENDARS_PER_NAMESPACE || encode(&calendars).len() > CALENDARS_BYTES {
        return Err(Refusal::TooManyCalendars);
    }
    let named = request.calendars.keys().chain(stored.keys().filter(|name| !calendars.contains_key(*name)));
    let changes = named.map(|name| describe(name, stored, &calendars)).collect();
    Ok(Plan { calendars, changes, request })
}

pub fn describe(name: &Name, before: &Calendars, after: &Calendars) -> Change {
    let (change, fields) = match (before.get(name), after.get(name)) {
        (None, _) => (ChangeKind::Created, Vec::new()),
        (_, None) => (ChangeKind::Deleted, Vec::new()),
        (before, after) if before == after => (ChangeKind::Unchanged, Vec::new()),
        (Some(before), Some(after)) => (ChangeKind::Updated, diff(before, after)),
    };
    Change { calendar: true, fields, ..Change::new(name, change, 0) }
}
