//! Creates, changes and deletes jobs. Everything is checked before anything is written.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use axum::http::StatusCode;
use daphnis_engine::{
    Job,
    edit::{Edit, Floor},
    eligibility::Fleet,
};
use daphnis_model::{
    api::{Apply, Change, ChangeKind, RevisionRow, RollbackRequest},
    job::{JobSpec, diff},
    jobfile::{describe, find_cycle},
    limits::{DEPENDANTS_PER_JOB, JOBS_PER_NAMESPACE},
    name::Name,
    suggest,
    time::{Millis, WallTime, timestamp},
};
use daphnis_store::new_uid;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{NamespaceService, channels::Plan, levels::Needs, quota::weigh};
use crate::{
    Common,
    error::{Error, Result},
};

const JOBS_AT_ONCE: usize = 512;
/// How long a job waits for its deleted namesake to be gone.
const NAME_WAIT: Duration = Duration::from_secs(30);
const NAME_POLL: Duration = Duration::from_millis(100);

/// For each job, those that come after it.
type Dependants<'a> = BTreeMap<&'a Name, Vec<&'a Name>>;

impl NamespaceService {
    pub async fn apply(&self, request: &Apply) -> Result<Vec<Change>> {
        if request.jobs.is_empty() && request.prune.is_some() {
            return Err(Error::invalid(
                "no job is given, so pruning would delete them all; if that is meant, use `daphnis delete`",
            ));
        }
        let is_pruned = |job: &Job| {
            let has_labels =
                |labels: &BTreeMap<_, _>| labels.iter().all(|(key, value)| job.spec.labels.get(key) == Some(value));
            !request.jobs.contains_key(&job.name) && request.prune.as_ref().is_some_and(has_labels)
        };
        self.change_jobs(request, is_pruned).await
    }

    pub async fn delete(&self, name: &Name, if_revision: Option<u32>) -> Result<Change> {
        let deleted = self.change_jobs(&expecting(name, if_revision), |job| job.name == *name).await?.pop();
        match deleted {
            Some(change) => Ok(change),
            None => Err(self.no_such_job(name).await),
        }
    }

    pub async fn delete_all(&self) -> Result<Vec<Change>> {
        self.change_jobs(&Apply::default(), |_| true).await
    }

    /// All of them, or none if a job that stays comes after one.
    pub async fn delete_several(&self, names: &[Name]) -> Result<Vec<Change>> {
        self.change_jobs(&Apply::default(), |job| names.contains(&job.name)).await
    }

    pub async fn switch(&self, name: &Name, enabled: bool) -> Result<Change> {
        self.edit(name, |edit| {
            let before = exported(&edit.job);
            edit.switch(enabled);
            // Disabling is a way to stop trouble, so it is never refused.
            if enabled {
                edit.check_size()?;
            }
            Ok(change(Some(&before), &edit.job))
        })
        .await
    }

    /// Newest first.
    pub async fn revisions(&self, name: &Name) -> Result<Vec<RevisionRow>> {
        let job = self.job(name).await?;
        self.catch_up().await;
        let revisions = self.history.revisions(self.name(), job.control.uid).await?;
        let earlier = [None].into_iter().chain(revisions.iter().map(Some));
        let rows = revisions.iter().zip(earlier).map(|(revision, earlier)| RevisionRow {
            revision: revision.number,
            current: revision.number == job.control.current.revision,
            defined_at: timestamp(revision.at),
            fields: earlier.map(|earlier| diff(&earlier.spec, &revision.spec)).unwrap_or_default(),
            spec: revision.spec.clone(),
        });
        Ok(rows.collect::<Vec<_>>().into_iter().rev().collect())
    }

    /// Makes a new revision that is a copy of an old one.
    pub async fn rollback(&self, name: &Name, request: &RollbackRequest) -> Result<Vec<Change>> {
        let RollbackRequest { revision, if_revision } = *request;
        let Some(old) = self.revisions(name).await?.into_iter().find(|row| row.revision == revision) else {
            return Err(Error::not_found(format!(
                "job `{name}` has no revision {revision}; `daphnis revisions` lists them"
            )));
        };
        self.change_jobs(&Apply { jobs: [(name.clone(), old.spec)].into(), ..expecting(name, if_revision) }, |_| false)
            .await
    }

    async fn change_jobs(&self, request: &Apply, is_deleted: impl Fn(&Job) -> bool) -> Result<Vec<Change>> {
        let (wanted, dry_run) = (&request.jobs, request.dry_run);
        check_each(wanted)?;
        let (_graph, existing) = loop {
            let graph = self.graph.lock().await;
            let mut jobs = self.catalog.all_jobs().await?;
            let mut dying = jobs.extract_if(.., |_, job| job.control.deleted).map(|(name, _)| name).collect::<Vec<_>>();
            dying.retain(|name| !dry_run && wanted.contains_key(name));
            if dying.is_empty() {
                break (graph, jobs);
            }
            drop(graph);
            for name in &dying {
                self.await_name(name).await?;
            }
        };
        let (doomed, kept): (Vec<&Job>, Vec<&Job>) = existing.values().partition(|job| is_deleted(job));
        let specs = kept.iter().map(|job| (&job.name, &*job.spec)).chain(wanted).collect();
        let dependants = check_graph(&specs, &doomed)?;
        request.if_revision.keys().try_for_each(|name| check_revision(request, name, existing.get(name)))?;
        let others: Vec<_> =
            kept.iter().filter(|job| !wanted.contains_key(&job.name)).map(|job| (&job.name, &*job.spec)).collect();
        let channels = Plan::new(&self.common, self.name(), request, &others).await?;
        let fleet = self.fleet().await?;
        let level = self.check_needs(&Needs::of(wanted, &request.channels), &fleet).await?;
        let replaced = wanted.keys().chain(doomed.iter().map(|job| &job.name));
        let removed = replaced.map(|job| self.catalog.weight_of(job)).sum();
        self.common.quota.check(wanted.values().map(weigh).sum(), removed).await?;
        let mut changes = Vec::new();
        if dry_run {
            for (name, spec) in wanted {
                changes.push(define(name, existing.get(name), spec, &fleet, (0, 0), self.now())?.1);
            }
        } else {
            self.raise_level(level).await?;
            channels.store(self).await?;
            // Receipts start before there is a dependant that could miss one.
            for job in kept.iter().filter(|job| job.control.has_dependants != dependants.contains_key(&job.name)) {
                self.edit(&job.name, |edit| {
                    edit.job.control.has_dependants = !job.control.has_dependants;
                    Ok(())
                })
                .await?;
            }
            let floor = self.floor().await?;
            let writes = wanted.iter().map(|(name, spec)| {
                let (fleet, has_dependants) = (&fleet, dependants.contains_key(name));
                self.write(name, existing.get(name).cloned(), floor, move |job, floor| {
                    check_revision(request, name, job)?;
                    let (mut edit, change) = define(name, job, spec, fleet, floor, self.now())?;
                    edit.job.control.has_dependants = has_dependants;
                    Ok((edit, change))
                })
            });
            changes = stream::iter(writes.collect::<Vec<_>>()).buffered(JOBS_AT_ONCE).try_collect().await?;
            let deletes = doomed.iter().map(|job| {
                self.edit(&job.name, |edit| check_revision(request, &job.name, Some(&edit.job)).map(|()| edit.delete()))
            });
            stream::iter(deletes.collect::<Vec<_>>()).buffered(JOBS_AT_ONCE).try_collect::<Vec<_>>().await?;
        }
        changes.extend(doomed.iter().map(|job| Change { change: ChangeKind::Deleted, ..change(None, job) }));
        changes.splice(..0, channels.changes());
        Ok(changes)
    }

    async fn await_name(&self, name: &Name) -> Result<()> {
        let started = Instant::now();
        while self.find_job(name).await?.is_some_and(|job| job.control.deleted) {
            if started.elapsed() > NAME_WAIT {
                return Err(still_deleting(name));
            }
            self.reconcile(name).await?;
            tokio::time::sleep(NAME_POLL).await;
        }
        Ok(())
    }
}

/// What applying would do in a namespace that does not exist yet.
pub async fn check_alone(common: &Common, namespace: &Name, request: &Apply) -> Result<Vec<Change>> {
    check_each(&request.jobs)?;
    check_graph(&request.jobs.iter().collect(), &[])?;
    common.quota.check(request.jobs.values().map(weigh).sum(), 0).await?;
    request.if_revision.keys().try_for_each(|name| check_revision(request, name, None))?;
    let created = |name: &Name| Change {
        name: name.clone(),
        change: ChangeKind::Created,
        revision: 1,
        fields: Vec::new(),
        channel: false,
    };
    Ok(Plan::new(common, namespace, request, &[]).await?.changes().chain(request.jobs.keys().map(created)).collect())
}

fn expecting(name: &Name, revision: Option<u32>) -> Apply {
    Apply { if_revision: revision.map(|revision| (name.clone(), revision)).into_iter().collect(), ..Apply::default() }
}

fn check_revision(request: &Apply, name: &Name, job: Option<&Job>) -> Result<()> {
    let found = job.map_or(0, |job| job.control.current.revision);
    let problem = match request.if_revision.get(name).filter(|expected| **expected != found) {
        None => return Ok(()),
        Some(0) => format!("job `{name}` already exists"),
        Some(_) if found == 0 => format!("job `{name}` does not exist any more"),
        Some(expected) => format!("job `{name}` is at revision {found}, not {expected}: somebody has changed it"),
    };
    Err(Error::new(StatusCode::PRECONDITION_FAILED, problem).about(name))
}

fn check_each(jobs: &BTreeMap<Name, JobSpec>) -> Result<()> {
    jobs.iter().try_for_each(|(name, spec)| match spec.faults(name).first() {
        Some(fault) => Err(Error::invalid(describe(name, fault.field, &fault.message)).about(name)),
        None => Ok(()),
    })
}

fn still_deleting(name: &Name) -> Error {
    let problem =
        format!("job `{name}` was deleted, and its shards have not all stopped yet; apply again once they have");
    Error::conflict(problem).about(name)
}

fn define(
    name: &Name,
    job: Option<&Job>,
    spec: &JobSpec,
    fleet: &Fleet,
    floor: Floor,
    now: WallTime,
) -> Result<(Edit, Change)> {
    let hosts = if spec.shard_count().is_none() { fleet.hosts(&spec.placement) } else { Vec::new() };
    let edit = match job {
        None => Edit::create(name.clone(), new_uid(), spec, &hosts, floor, now),
        Some(job) if job.control.deleted => return Err(still_deleting(name)),
        Some(job) => {
            let mut edit = Edit::of(job, now);
            edit.revise(spec, &hosts);
            edit.check_size()?;
            edit
        }
    };
    let change = change(job.map(exported).as_ref(), &edit.job);
    Ok((edit, change))
}

/// The job as a file would give it.
pub(super) fn exported(job: &Job) -> JobSpec {
    JobSpec { enabled: Some(job.control.current.enabled), ..JobSpec::clone(&job.spec) }
}

fn change(before: Option<&JobSpec>, job: &Job) -> Change {
    let after = before.map(|_| exported(job));
    let fields =
        before.zip(after.as_ref()).filter(|(old, new)| old != new).map(|(old, new)| diff(old, new)).unwrap_or_default();
    let change = match before {
        None => ChangeKind::Created,
        Some(_) if fields.is_empty() => ChangeKind::Unchanged,
        Some(_) => ChangeKind::Updated,
    };
    Change { name: job.name.clone(), change, revision: job.control.current.revision, fields, channel: false }
}

/// Checks the namespace as it would be, with `specs` in it and `doomed` gone.
fn check_graph<'a>(specs: &BTreeMap<&'a Name, &'a JobSpec>, doomed: &[&Job]) -> Result<Dependants<'a>> {
    if specs.len() > JOBS_PER_NAMESPACE {
        return Err(Error::invalid(format!(
            "{} jobs are over the limit of {JOBS_PER_NAMESPACE} a namespace",
            specs.len()
        )));
    }
    let upstream: BTreeMap<&Name, &[Name]> =
        specs.iter().filter_map(|(name, spec)| Some((*name, &spec.after.as_ref()?.jobs[..]))).collect();
    let mut dependants = Dependants::new();
    for (&name, other) in upstream.iter().flat_map(|(name, jobs)| jobs.iter().map(move |other| (name, other))) {
        let refuse = |problem: String| Err(Error::invalid(describe(name, "after", &problem)).about(name));
        if !specs.contains_key(other) {
            return refuse(match suggest(other, specs.keys().filter(|job| **job != name).map(|job| &***job)) {
                _ if doomed.iter().any(|job| job.name == *other) => {
                    format!("`{other}` would be deleted; change or delete `{name}` first")
                }
                Some(likely) => format!("there is no job `{other}`; did you mean `{likely}`?"),
                None => format!("there is no job `{other}`; apply it first, or with this one"),
            });
        }
        let jobs = dependants.entry(other).or_default();
        jobs.push(name);
        if jobs.len() > DEPENDANTS_PER_JOB {
            return refuse(format!("more jobs come after `{other}` than the limit of {DEPENDANTS_PER_JOB}"));
        }
    }
    match find_cycle(&upstream) {
        Some((name, problem)) => Err(Error::invalid(problem).about(&name)),
        None => Ok(dependants),
    }
}
