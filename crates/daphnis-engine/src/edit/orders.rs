//! Adds triggers and stops to a job's control node.

use std::collections::BTreeMap;

use daphnis_model::{
    cause::Reason,
    chain::{Initiator, Inputs, Outputs, run_ids},
    control::{Resume, Roster, Stop, Trigger},
    encode,
    job::JobSpec,
    journal::What,
    keys::List,
    limits::{CONTROL_BYTES, WAITING_TRIGGERS},
    name::Uid,
    run::{RunId, RunKind, State},
    schedule::TimeList,
    time::{WallTime, Zone},
};

use super::Edit;
use crate::{Refusal, chain::cycles, service};

/// What to run, for [`Edit::trigger`].
#[derive(Clone, Debug)]
pub struct Request {
    pub runs: Runs,
    /// These shards run. An empty list means all shards.
    pub shards: Vec<u32>,
    pub param: Option<String>,
    /// The leader releases the runs of the backfill as the chain below it gets on.
    pub is_paced: bool,
    /// The run has these keys. `shards` then has the numbers of those that a rerun takes.
    pub list: Option<List>,
    /// The run restarts a service after an edit.
    pub is_rollout: bool,
    // The fields below mean the same as in a `Trigger`.
    pub no_downstream: bool,
    pub initiator: Initiator,
    pub zone: Option<Zone>,
    pub inputs: BTreeMap<WallTime, Inputs>,
    pub carried: BTreeMap<WallTime, Outputs>,
}

#[derive(Clone, Debug)]
pub enum Runs {
    Manual { scheduled_at: WallTime },
    Upstream { scheduled_at: WallTime },
    Backfill { first: WallTime, last: WallTime, times: Option<TimeList> },
    Again { run: RunId, resume: BTreeMap<u32, Resume> },
}

impl Request {
    pub fn whole(runs: Runs) -> Self {
        Self {
            initiator: if matches!(runs, Runs::Backfill { .. }) { Initiator::Backfill } else { Initiator::Operator },
            runs,
            shards: Vec::new(),
            param: None,
            is_paced: false,
            list: None,
            is_rollout: false,
            no_downstream: false,
            zone: None,
            inputs: BTreeMap::new(),
            carried: BTreeMap::new(),
        }
    }
}

impl Edit {
    /// Adds a stop and returns its order number. A stop is never refused.
    pub fn stop(&mut self, run: Option<RunId>, shards: Vec<u32>) -> u64 {
        self.add_stop(run, Some(sorted(shards)).filter(|only| !only.is_empty()), Vec::new())
    }

    /// Adds a stop for the keys that have these hashes.
    pub fn stop_keys(&mut self, run: Option<RunId>, keys: Vec<Uid>) -> u64 {
        self.add_stop(run, None, sorted(keys))
    }

    fn add_stop(&mut self, run: Option<RunId>, only: Option<Vec<u32>>, keys: Vec<Uid>) -> u64 {
        let is_for_all_shards = only.is_none() && keys.is_empty();
        if is_for_all_shards {
            cycles::close_waiting(self, run, State::Stopped, &Reason::StoppedBeforeStart);
        }
        let (control, mut through) = (&mut self.job.control, self.now);
        let is_subsumed = |stop: &mut Stop| {
            (run.is_none() && is_for_all_shards) || (stop.run, &stop.only, &stop.keys) == (run, &only, &keys)
        };
        for subsumed in control.stops.extract_if(.., is_subsumed) {
            through = through.max(subsumed.through);
        }
        control.last_order += 1;
        control.stops.push(Stop { order: control.last_order, through, unsettled: true, run, only, keys });
        control.last_order
    }

    /// Adds a trigger and returns its first run.
    pub fn trigger(&mut self, mut request: Request) -> Result<RunId, Refusal> {
        let control = &self.job.control;
        let (count, size) = (control.current.roster.len(), encode(control).len());
        let keys_again = if request.list.is_some() { std::mem::take(&mut request.shards) } else { Vec::new() };
        if let Some(&shard) = request.shards.iter().max().filter(|shard| **shard >= count) {
            return Err(Refusal::NoSuchShard { shard, count });
        } else if count == 0 {
            return Err(Refusal::NoShards);
        } else if request.list.is_some() && control.current.roster != Roster::Listing {
            return Err(Refusal::HasNoKeys { job: self.job.name.clone() });
        }
        let waiting = control.triggers.iter().filter(|trigger| !trigger.follows_backfill()).count();
        let trigger = self.new_trigger(request);
        if !trigger.follows_backfill() && waiting >= WAITING_TRIGGERS {
            return Err(Refusal::TooManyOrders);
        } else if size + encode(&trigger).len() > CONTROL_BYTES {
            return Err(Refusal::OrdersTooLarge);
        }
        Ok(self.add_trigger(trigger, keys_again))
    }

    fn new_trigger(&self, request: Request) -> Trigger {
        let control = &self.job.control;
        let (order, roster) = (control.last_order + 1, control.current.roster.clone());
        let only = Some(sorted(request.shards)).filter(|only| !only.is_empty() && only.len() < roster.len() as usize);
        let (mut last, mut times, mut resume) = (None, None, BTreeMap::new());
        let run = match request.runs {
            Runs::Manual { scheduled_at } => RunId::new(RunKind::Manual, scheduled_at, order),
            Runs::Upstream { scheduled_at } => RunId::new(RunKind::Upstream, scheduled_at, order),
            Runs::Backfill { first, last: through, times: listed } => {
                (last, times) = (Some(through), listed);
                RunId::new(RunKind::Backfill, first, order)
            }
            Runs::Again { run, resume: points } => {
                resume = points;
                run
            }
        };
        let rollout = service::rollout(&self.job, request.is_rollout);
        Trigger {
            order,
            run,
            last: last.unwrap_or(run.at),
            revision: control.current.revision,
            roster,
            no_downstream: request.no_downstream,
            // A rollout ends the earlier runs of all shards, so it has to start all.
            only: only.filter(|_| rollout.is_none()),
            param: request.param,
            resume,
            initiator: request.initiator,
            times,
            released: request.is_paced.then(|| run.at - 1),
            zone: request.zone.filter(|zone| zone != self.job.spec.zone()),
            inputs: request.inputs,
            carried: request.carried,
            list: request.list,
            rollout,
        }
    }

    /// `keys_again` has the shards of the keys that a rerun takes.
    fn add_trigger(&mut self, trigger: Trigger, keys_again: Vec<u32>) -> RunId {
        let (run, source, param) = (trigger.run, trigger.source(), trigger.param.clone());
        let (list, only) = (trigger.list, Some(keys_again).filter(|again| !again.is_empty()).or(trigger.only.clone()));
        let upstream =
            trigger.inputs.get(&run.at).and_then(|inputs| inputs.upstream.as_ref()).map(run_ids).unwrap_or_default();
        let pairings = trigger.pairings(self.job.spec.zone());
        let control = &mut self.job.control;
        if only.is_none() && run.kind == RunKind::Manual && run.first_source() == source {
            control.upstream.clear();
        }
        control.last_order = trigger.order;
        control.triggers.push(trigger);
        let origin = self.job.origin(run, source);
        let facts = list.map_or_else(|| origin.facts(run), |list| origin.facts_with(run, list.count));
        self.note(What::Accepted { run: facts, only, param, cause: None, state: None, upstream, pairings });
        run
    }

    /// Starts these shards or, with an empty list, all. It does nothing unless the job is a service and is enabled.
    pub fn start_service(&mut self, shards: Vec<u32>) {
        self.run_service(Request { shards, ..Request::whole(Runs::Manual { scheduled_at: self.now }) });
    }

    /// Brings the runs of a service into line with a new revision.
    pub(super) fn restart_service(&mut self, old: &JobSpec) {
        match (old.service, self.job.spec.service) {
            (false, _) => self.start_service(Vec::new()),
            (true, _) if !service::may_be_up(&self.job) => {}
            (true, false) => _ = self.stop(None, Vec::new()),
            (true, true) if service::needs_restart(old, &self.job.spec) => {
                self.run_service(Request {
                    is_rollout: true,
                    ..Request::whole(Runs::Manual { scheduled_at: self.now })
                });
            }
            (true, true) => {}
        }
    }

    fn run_service(&mut self, request: Request) {
        if self.job.spec.service && self.job.control.current.enabled {
            // The caller checks the size of the whole edit.
            let trigger = self.new_trigger(request);
            self.add_trigger(trigger, Vec::new());
        }
    }
}

fn sorted<T: Ord>(mut shards: Vec<T>) -> Vec<T> {
    shards.sort_unstable();
    shards.dedup();
    shards
}
