//! Triggers, reruns and backfills, as a server carries them out. The checker's accounts stand in for history.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_engine::{
    Job,
    chain::{Graph, Need, tally},
    edit::Edit,
    plan::{
        PastRun, PastShard,
        backfill::{self, Range, Successes},
        chain::{self, Found, Order, Reach, Supplies},
        past::SameTime,
        rerun, stop, trigger,
    },
};
use daphnis_model::{
    api::{ShardName, StopRequest, TriggerRequest},
    chain::{Initiator, Outputs, UpstreamRun},
    keys::{List, NewList},
    layout::NodeKey,
    level::Level,
    name::Uid,
    run::{RunId, RunKind},
    time::{SECOND, WallTime},
    txn::Op,
};

use crate::{shapes::in_small_pages, world::World};

impl World {
    pub fn graph(&self) -> Graph {
        self.jobs().iter().collect()
    }

    fn same_time(&self, job: &Job, at: WallTime) -> SameTime {
        let runs = self.checker.past_runs(job.control.uid).into_iter().filter(|run| run.id.at == at).collect();
        SameTime { times: [at].into(), runs, is_scheduled: self.graph().days_of(&job.name, at).is_some() }
    }

    fn store_outputs(&mut self, job: &Job, shards: Vec<(&PastRun, &PastShard)>) -> Outputs {
        let result = |(run, shard): (&PastRun, _)| run.result(shard, &self.checker.spec(job.control.uid, run.revision));
        let results: Vec<_> = shards.into_iter().map(result).collect();
        let (outputs, pages) = tally::paginate(Uid(self.new_id().into()), &results);
        _ = self.commit("server", &pages.into());
        outputs
    }

    fn locate(&self, need: &Need) -> Option<(Job, WallTime)> {
        let job = self.jobs().into_iter().find(|job| job.name == need.job)?;
        let at = need.choose(
            &backfill::whole_successes(&self.checker.successes(job.control.uid)),
            &Graph::default().moves(&job.name),
        )?;
        Some((job, at))
    }

    fn supply(&mut self, order: &Order<'_>, carried: BTreeMap<WallTime, Outputs>) -> Option<Supplies> {
        let (jobs, graph, mut found) = (self.jobs(), self.graph(), Found::new());
        let find = |name: &_| jobs.iter().find(|job| job.name == *name);
        let plan = chain::plan(&graph, find, order).ok()?;
        for need in plan.needs() {
            let Some((job, at)) = self.locate(need) else { continue };
            let same_time = self.same_time(&job, at);
            let result = same_time.whole_success(need.run).map_or(UpstreamRun::unknown(at), |run| {
                let outputs = vec![self.store_outputs(&job, same_time.done(run).into_values().collect())];
                UpstreamRun { run: run.id, shards: run.shard_count, outputs }
            });
            found.insert(need.clone(), result);
        }
        if let Some(chain) = &mut self.checker.chain {
            chain.on_order(&order.job.name, &order.times, order.kind, order.reach);
        }
        for preparation in &plan.preparations {
            let mut edit = Edit::of(find(&preparation.job)?, self.now);
            preparation.place(&mut edit, &found).ok()?;
            self.commit("server", &edit.into_txn()).ok()?;
        }
        Some(Supplies { carried, ..plan.supplies(&graph, &order.job.name, Some(&found)) })
    }

    fn carry(&mut self, job: &Job, at: WallTime, done: Vec<(&PastRun, &PastShard)>) -> BTreeMap<WallTime, Outputs> {
        (!done.is_empty()).then(|| (at, self.store_outputs(job, done))).into_iter().collect()
    }

    /// For a job with keys, each number stands for a key.
    fn names(job: &Job, shards: &[u32]) -> Vec<ShardName> {
        let name = |shard: &u32| job.spec.listing().map_or((*shard).into(), |_| ShardName::Text(format!("key{shard}")));
        shards.iter().map(name).collect()
    }

    fn store_list(&mut self, list: Option<&NewList>) -> Option<List> {
        let (list, id) = (in_small_pages(list?), Uid(self.new_id().into()));
        let pages = (0..).zip(&list.pages).map(|(page, data)| Op::put(NodeKey::Outputs(id, page), data.clone(), None));
        _ = self.commit("server", &pages.collect::<Vec<_>>().into());
        Some(list.stored(Some(id)))
    }

    pub fn stop(&mut self, job: &Job, run: Option<RunId>, shards: &[u32]) -> Option<()> {
        let target = stop::Target::of(job, &StopRequest { run, shards: Self::names(job, shards) }, None).ok()?;
        self.edit(job, |edit| Ok(target.place(edit)));
        Some(())
    }

    pub fn trigger(&mut self, job: &Job, shards: &[u32]) -> Option<()> {
        let (shards, snapshot) = (Self::names(job, shards), self.snapshot(job));
        let past = self.rng.bool().then(|| (self.now - self.rng.i64(3..12) * SECOND).floor(SECOND));
        let request = TriggerRequest { shards, force: true, at: past.map(|at| at.0.to_string()), ..Default::default() };
        let (shards, list) =
            (trigger::shards(job, &request, &snapshot).ok()?, trigger::given_list(job, &request, &snapshot).ok()?);
        let (at, same_time) =
            (past.unwrap_or(self.server_time().floor(SECOND)), past.map(|at| self.same_time(job, at)));
        let (reach, done) = match &same_time {
            Some(same_time) => trigger::reach_at(job, &request, same_time),
            None if trigger::is_partial(job, &request) => (Reach::NoDownstream, Vec::new()),
            None => (Reach::Plain, Vec::new()),
        };
        let (kind, initiator, carried) = (RunKind::Manual, Initiator::Operator, self.carry(job, at, done));
        let order = Order { job, kind, initiator, times: [at].into(), reach, upstream: BTreeMap::new() };
        let supplies = Supplies { list: self.store_list(list.as_ref()), ..self.supply(&order, carried)? };
        self.edit(job, |edit| trigger::place(edit, &request, at, &shards, &supplies));
        Some(())
    }

    pub fn rerun(&mut self, job: &Job, shards: &[u32]) -> Option<()> {
        let mut runs = self.checker.past_runs(job.control.uid);
        runs.retain(|past| rerun::eligible(past, shards).next().is_some() || past.started_at.is_none());
        let past = self.rng.choice(runs)?;
        let (at, then) = (past.id.at, self.checker.spec(job.control.uid, past.revision));
        let same_time = self.same_time(job, at);
        let plan = rerun::plan(job, &past, &same_time, Some(&then), shards, &self.snapshot(job)).ok()?;
        let reach = if plan.completes { Reach::Repair } else { Reach::NoDownstream };
        let carried = self.carry(job, at, plan.left_out(&past, &same_time));
        let (kind, upstream) = (past.id.kind, past.upstream.clone());
        let order = Order { job, kind, initiator: Initiator::Operator, times: [at].into(), reach, upstream };
        let supplies = Supplies { list: self.store_list(plan.list.as_ref()), ..self.supply(&order, carried)? };
        self.edit(job, |edit| plan.place(edit, &supplies));
        Some(())
    }

    pub fn backfill(&mut self, job: &Job) -> Option<()> {
        let (from, through, force) =
            (self.now - self.rng.i64(5..14) * SECOND, self.now - 2 * SECOND, self.rng.u8(..3) == 0);
        let range = Range { from, through, also_succeeded: force, also_excluded: force, although_disabled: force };
        let (graph, has_level) = (self.graph(), self.raise_level(Level::CHAINS));
        let fires = backfill::check(job, &graph, range, &self.snapshot(job), self.now).ok()?;
        let successes = if force { Successes::new() } else { self.checker.successes(job.control.uid) };
        let needs_all = job.spec.after.as_ref().is_some_and(|after| !after.any);
        let has_upstream =
            |at| chain::lacking(&graph.needs(&job.name, at), needs_all, |need| self.locate(need).is_some()).is_empty();
        let plan =
            backfill::plan(job, &fires.times, &successes, |at| job.spec.schedule.is_some() || has_upstream(at)).ok()?;
        if plan.lists_times() && !has_level {
            return None;
        }
        let (mut carried, mut times) = (BTreeMap::new(), BTreeSet::new());
        for stretch in &plan.stretches {
            times.extend(&stretch.times);
            for (shards, at) in
                stretch.shards.iter().flat_map(|shards| stretch.times.iter().map(move |at| (shards, *at)))
            {
                let same_time = self.same_time(job, at);
                carried.extend(self.carry(job, at, same_time.done_except(job.control.current.roster.len(), shards)));
            }
        }
        let (kind, reach) = (RunKind::Backfill, if force { Reach::Repeat } else { Reach::Repair });
        let order = Order { job, kind, initiator: Initiator::Backfill, times, reach, upstream: BTreeMap::new() };
        let supplies = self.supply(&order, carried)?;
        self.edit(job, |edit| plan.place(edit, &supplies, has_level));
        Some(())
    }
}
