//! Checks seats, keys and services.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use daphnis_engine::executor::Launch;
use daphnis_model::{
    job::JobSpec,
    journal::Transition,
    keys::LISTING,
    logs::AttemptId,
    name::{Name, Uid},
    run::{RunId, State},
};

use super::{Checker, Promise};

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub last_seats: u64,
    pub keys: u64,
    pub raced_keys: u64,
    pub service_starts: u64,
}

#[derive(Default)]
pub struct Shapes {
    pub counts: Counts,
    running: BTreeMap<AttemptId, Running>,
    unfinished: BTreeSet<(Uid, String)>,
    fences: BTreeMap<(Name, String), u64>,
    /// This is the newest attempt of each job's listing.
    listings: BTreeMap<Uid, Listing>,
}

struct Running {
    spec: Arc<JobSpec>,
    pool: Option<Name>,
    is_capped: bool,
    key: Option<String>,
}

struct Listing {
    id: AttemptId,
    run: RunId,
    /// These keys were unfinished when the process began, and these at some time since the attempt was claimed.
    at_start: BTreeSet<String>,
    since_claim: BTreeSet<String>,
    /// These keys were listed, and have not been queued.
    left: BTreeSet<String>,
}

impl Shapes {
    fn unfinished_of(&self, job: Uid) -> BTreeSet<String> {
        self.unfinished.iter().filter(|(uid, _)| *uid == job).map(|(_, key)| key.clone()).collect()
    }

    pub(super) fn on_exit(&mut self, id: AttemptId) {
        self.running.remove(&id);
    }
}

impl Checker {
    pub(super) fn check_start(&mut self, launch: &Launch) {
        let (id, task, shapes) = (launch.id, launch.spec.task(launch.stage), &mut self.shapes);
        let unfinished = shapes.unfinished_of(id.job);
        shapes.listings.entry(id.job).and_modify(|listing| {
            if listing.id == id {
                listing.at_start = unfinished;
            }
        });
        let is_work = launch.stopped.is_none() && !task.is_listing;
        let own = Running {
            spec: launch.spec.clone(),
            pool: task.pool().filter(|_| is_work).cloned(),
            is_capped: is_work && launch.spec.max_parallel.is_some(),
            key: launch.spec.listing().filter(|_| !task.is_listing).map(|_| launch.shard_param.clone()),
        };
        let siblings = || shapes.running.iter().filter(|(other, _)| other.job == id.job).map(|(_, other)| other);
        let in_pool = shapes.running.values().filter(|other| other.pool == own.pool).count();
        let pool_room = own.pool.as_ref().map(|pool| i64::from(crate::shapes::pools()[pool]) - in_pool as i64);
        let in_job = siblings().filter(|other| other.is_capped).count();
        let job_room = launch.spec.max_parallel.filter(|_| is_work).map(|most| i64::from(most) - in_job as i64);
        // A job's limit is that of its newest revision, and a service has none.
        let was_service = self.jobs.get(&id.job).is_some_and(|job| job.revisions.values().any(|spec| spec.service));
        let room = pool_room.into_iter().chain(job_room.filter(|_| !was_service)).min();
        let has_twin = own.key.is_some() && siblings().any(|other| other.key == own.key);
        let is_mixed =
            own.spec.service && siblings().any(|other| other.spec.service && other.spec.shards != own.spec.shards);
        let fence = own.key.clone().and_then(|key| shapes.fences.insert((launch.job.clone(), key), id.fence));
        shapes.counts.last_seats += u64::from(room == Some(1));
        shapes.counts.service_starts += u64::from(launch.spec.service);
        shapes.running.insert(id, own);
        self.expect(Promise::NeverTwice, room.is_none_or(|room| room > 0), || {
            format!("{id} started with no free seat")
        });
        self.expect(Promise::NeverTwice, !has_twin, || format!("{id} started beside another attempt of its key"));
        self.expect(Promise::NeverTwice, fence < Some(id.fence), || {
            format!("the key of {id} has had the fence {fence:?}")
        });
        self.expect(Promise::NeverTwice, !is_mixed, || format!("{id} started beside a shard of another count"));
    }

    pub fn on_listed(&mut self, id: AttemptId, keys: &[String]) {
        let unfinished = self.shapes.unfinished_of(id.job);
        let Some(listing) = self.shapes.listings.get_mut(&id.job).filter(|listing| listing.id == id) else { return };
        listing.left = keys.iter().cloned().collect();
        let raced = listing.left.iter().filter(|key| listing.at_start.contains(*key) && !unfinished.contains(*key));
        self.shapes.counts.raced_keys += raced.count() as u64;
    }

    /// `is_given` says that a server has made the run's list. `is_first` says that this is the shard's first transition.
    pub(super) fn check_keys(&mut self, job: Uid, transition: &Transition, is_given: bool, is_first: bool) {
        let (Transition { run, state, attempt, key, .. }, shapes) = (transition, &mut self.shapes);
        if let Some(claim) =
            attempt.as_ref().filter(|attempt| transition.shard == LISTING && attempt.state == State::Running)
        {
            let id = AttemptId { job, record_index: claim.record_index, fence: claim.fence };
            let (since_claim, at_start, left) = (shapes.unfinished_of(job), BTreeSet::new(), BTreeSet::new());
            shapes.listings.insert(job, Listing { id, run: run.id, at_start, since_claim, left });
        }
        let mut listing = shapes.listings.get_mut(&job).filter(|listing| listing.run == run.id && !is_given);
        match key {
            Some(key) if is_first => {
                let is_raced =
                    listing.as_mut().is_some_and(|listing| !listing.left.remove(key) || listing.at_start.contains(key));
                let is_twice = *state == State::Queued && !shapes.unfinished.insert((job, key.clone()));
                shapes.counts.keys += 1;
                self.expect(Promise::StaysFinished, !is_raced, || {
                    format!("{key} is queued, and was not listed as new")
                });
                self.expect(Promise::NeverTwice, !is_twice, || format!("{key} is queued, and was unfinished"));
            }
            Some(key) => _ = shapes.unfinished.remove(&(job, key.clone())),
            None if transition.shard == LISTING && *state == State::Succeeded => {
                let lost = listing.and_then(|listing| listing.left.difference(&listing.since_claim).next().cloned());
                self.expect(Promise::NeverLost, lost.is_none(), || format!("{lost:?} was listed, and never queued"));
            }
            None => {}
        }
    }

    /// Describes a shard of a service whose run has not ended, and that has no process. The runs in `halted` may
    /// wait for ever.
    pub fn idle_service_shard(&self, halted: &[(Uid, RunId)]) -> Option<String> {
        let open = self.accounts.iter().filter(|(_, account)| account.outcome.is_none());
        let mut open = open.filter(|((job, run, _), _)| !halted.contains(&(*job, *run)));
        let is_service = |job: Uid, run: RunId| {
            let trigger = self.jobs.get(&job).and_then(|job| job.triggers.get(&run.first_source()));
            trigger.is_some_and(|trigger| self.spec(job, trigger.revision).service)
        };
        let is_idle = |part| self.processes.values().all(|(_, running, _)| running != part);
        open.find(|(part, _)| is_service(part.0, part.1) && is_idle(*part))
            .map(|(part, _)| format!("{part:?} is not running"))
    }
}
