//! Reads a job's chain, and the past runs of its jobs by scheduled time.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use daphnis_engine::{
    Job,
    chain::{Days, Graph, Need},
    plan::{
        backfill::{Successes, at_present_times, whole_successes},
        past::SameTime,
    },
};
use daphnis_model::{
    job::JobSpec,
    name::Name,
    run::RunId,
    time::{DAY, WallTime, Zone},
};

use crate::{Jobs, Result, namespace::service::NamespaceService};

/// The jobs that are linked by `after`, as this server last saw them.
pub struct Chain {
    pub graph: Graph,
    jobs: Arc<Jobs>,
}

/// Returns the zone in which the job's dates and times are shown. It may come from an upstream job.
pub fn zone_of(job: &Job, jobs: &Jobs) -> Zone {
    daphnis_engine::chain::zone_of(&job.spec, |name| jobs.get(name).map(|job| &*job.spec))
}

impl Chain {
    /// `own` are included whether they are linked or not.
    pub fn new<'a>(jobs: &Arc<Jobs>, own: impl IntoIterator<Item = &'a Job>) -> Self {
        let mut graph: Graph = jobs.values().map(|job| &**job).filter(|job| job.is_linked()).collect();
        own.into_iter().for_each(|job| graph.set(&job.name, Some(&job.spec)));
        Self { graph, jobs: jobs.clone() }
    }

    pub fn job(&self, name: &Name) -> Option<&Job> {
        self.jobs.get(name).map(|job| &**job)
    }
}

impl NamespaceService {
    pub async fn chain(&self, job: &Job) -> Result<Chain> {
        Ok(Chain::new(&if job.is_linked() { self.recent_jobs().await? } else { Arc::default() }, [job]))
    }

    /// Returns the chain with the earlier definitions of its jobs, which are needed to find their past runs.
    pub async fn chain_with_past(&self, job: &Job) -> Result<Chain> {
        let mut chain = self.chain(job).await?;
        let below = chain.graph.descendants(&job.name).into_iter().cloned().collect();
        self.add_definitions(&mut chain, job, below).await?;
        Ok(chain)
    }

    /// Adds the definitions of `job`, of `others`, and of all jobs that were ever above them.
    pub async fn add_definitions(&self, chain: &mut Chain, job: &Job, others: Vec<Name>) -> Result<()> {
        let (jobs, mut unvisited, mut seen) = (chain.jobs.clone(), others, BTreeSet::new());
        unvisited.push(job.name.clone());
        while let Some(name) = unvisited.pop() {
            let found = if name == job.name { Some(job) } else { jobs.get(&name).map(|job| &**job) };
            let Some(Job { control, spec, .. }) = found.filter(|_| seen.insert(name.clone())) else { continue };
            let revisions = match control.current.revision {
                1 => Vec::new(),
                _ => self.database.revisions(self.name(), control.uid).await?,
            };
            let earlier = revisions.into_iter().map(|revision| revision.spec);
            chain.graph.set_definitions(&name, earlier.chain([JobSpec::clone(spec)]));
            unvisited.extend(chain.graph.upstream_ever(&name).cloned());
        }
        Ok(())
    }

    /// Adds how `job` and the jobs below it were paired around these times, if a schedule has been edited.
    pub async fn add_pairings(&self, chain: &mut Chain, job: &Job, from: WallTime, through: WallTime) -> Result<()> {
        let (graph, mut recorded) = (&chain.graph, Vec::new());
        let below = graph.descendants(&job.name).into_iter().filter_map(|name| chain.job(name));
        for Job { name, control, .. } in below.chain([job]).filter(|job| job.spec.after.is_some()) {
            let (moves, table) = (graph.moves(name), graph.timetable(name, Days::OfCalendars));
            if moves.has_any() {
                let (from, through) =
                    moves.widen(table.previous(from).unwrap_or(from), table.next(through).unwrap_or(through));
                recorded.push((name.clone(), self.database.pairings(self.name(), control.uid, from, through).await?));
            }
        }
        recorded.into_iter().for_each(|(name, pairings)| chain.graph.set_pairings(&name, pairings));
        Ok(())
    }

    pub async fn same_time(&self, job: &Job, graph: &Graph, at: WallTime) -> Result<SameTime> {
        let (moves, mut runs) = (graph.moves(&job.name), Vec::new());
        let times = moves.same_times(at);
        for run in self.runs_at(job, &times).await? {
            runs.extend(self.database.run(self.name(), job.control.uid, run).await?.map(|run| run.to_past()));
        }
        Ok(SameTime { times, runs, is_scheduled: graph.days_of(&job.name, at).is_some() || moves.is_former(at) })
    }

    /// Returns the ids of the runs that were ordered for these times, and of their fires.
    async fn runs_at(&self, job: &Job, times: &BTreeSet<WallTime>) -> Result<Vec<RunId>> {
        let mut runs = Vec::new();
        for &at in times {
            runs.extend(self.database.ordered_runs_at(self.name(), job.control.uid, at).await?);
            runs.push(RunId::fire(at));
        }
        Ok(runs)
    }

    /// Returns the later run that has done the work of `run`, which did not succeed.
    pub async fn repairer(&self, job: &Job, run: RunId) -> Result<Option<RunId>> {
        let mut chain = self.chain(job).await?;
        self.add_definitions(&mut chain, job, Vec::new()).await?;
        self.repairer_in(&chain.graph, job, run).await
    }

    pub async fn repairer_in(&self, graph: &Graph, job: &Job, run: RunId) -> Result<Option<RunId>> {
        // Most failed runs are alone at their time, which one cheap query shows.
        let others = self.runs_at(job, &graph.moves(&job.name).same_times(run.at)).await?;
        if others.iter().all(|other| *other == run || *other == RunId::fire(run.at)) {
            return Ok(None);
        }
        let same_time = self.same_time(job, graph, run.at).await?;
        Ok(same_time.runs.iter().find(|past| past.id == run).and_then(|past| same_time.repairer(past)))
    }

    /// Returns the successes of the job's present times from `from` to `through`, and perhaps of a few more.
    pub async fn successes(&self, graph: &Graph, job: &Name, from: WallTime, through: WallTime) -> Result<Successes> {
        let moves = graph.moves(job);
        let (from, through) = moves.widen(from, through);
        Ok(at_present_times(self.database.successes(self.name(), job, from, through).await?, &moves))
    }

    /// Returns the time of the success that meets each need. A need that history cannot meet is left out.
    pub async fn locate<'a>(
        &self,
        graph: &Graph,
        needs: impl IntoIterator<Item = &'a Need>,
    ) -> Result<BTreeMap<Need, WallTime>> {
        let (mut by_job, mut located) = (BTreeMap::<&Name, Vec<&Need>>::new(), BTreeMap::new());
        needs.into_iter().for_each(|need| by_job.entry(&need.job).or_default().push(need));
        // No run is scheduled much later than now, and the text of a run id sorts well only for ordinary years.
        let latest = daphnis_clock::wall() + DAY;
        for (job, needs) in by_job {
            let (mut succeeded, bounded) = (BTreeSet::new(), needs.iter().filter(|need| need.from > WallTime::MIN));
            if let Some((from, through)) =
                bounded.clone().map(|need| need.from).min().zip(bounded.map(|need| need.through).max())
            {
                succeeded = whole_successes(&self.successes(graph, job, from, through.min(latest)).await?);
            }
            let unbounded = needs.iter().filter(|need| need.from == WallTime::MIN);
            for through in unbounded.map(|need| need.through.min(latest)).collect::<BTreeSet<_>>() {
                succeeded.extend(self.database.newest_success(self.name(), job, through).await?);
            }
            let moves = graph.moves(job);
            located.extend(needs.into_iter().filter_map(|need| Some((need.clone(), need.choose(&succeeded, &moves)?))));
        }
        Ok(located)
    }
}
