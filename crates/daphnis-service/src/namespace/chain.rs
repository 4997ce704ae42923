//! Reads a job's chain, and the past runs of its jobs by scheduled time.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use daphnis_engine::{
    Job,
    chain::{Graph, Need},
    plan::{backfill::whole_successes, past::SameTime},
};
use daphnis_model::{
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

fn is_linked(job: &Job) -> bool {
    job.spec.after.is_some() || job.control.has_dependants
}

/// Returns the zone in which the job's dates and times are shown. It may come from an upstream job.
pub fn zone_of(job: &Job, jobs: &Jobs) -> Zone {
    daphnis_engine::chain::zone_of(&job.spec, |name| jobs.get(name).map(|job| &*job.spec))
}

impl Chain {
    /// `own` are included whether they are linked or not.
    pub fn new<'a>(jobs: &Arc<Jobs>, own: impl IntoIterator<Item = &'a Job>) -> Self {
        let mut graph: Graph = jobs.values().map(|job| &**job).filter(|job| is_linked(job)).collect();
        own.into_iter().for_each(|job| graph.set(&job.name, Some(&job.spec)));
        Self { graph, jobs: jobs.clone() }
    }

    pub fn job(&self, name: &Name) -> Option<&Job> {
        self.jobs.get(name).map(|job| &**job)
    }
}

impl NamespaceService {
    pub async fn chain(&self, job: &Job) -> Result<Chain> {
        Ok(Chain::new(&if is_linked(job) { self.recent_jobs().await? } else { Arc::default() }, [job]))
    }

    pub async fn same_time(&self, job: &Job, graph: &Graph, at: WallTime) -> Result<SameTime> {
        let (database, uid, mut runs) = (&self.database, job.control.uid, Vec::new());
        for run in database.ordered_runs_at(self.name(), uid, at).await?.into_iter().chain([RunId::fire(at)]) {
            runs.extend(database.run(self.name(), uid, run).await?.map(|run| run.to_past()));
        }
        let is_scheduled = graph.days_of(&job.name, at).is_some();
        Ok(SameTime { runs, is_scheduled })
    }

    /// Returns the later run that has done the work of `run`, which did not succeed.
    pub async fn repairer(&self, job: &Job, run: RunId) -> Result<Option<RunId>> {
        // Most failed runs are alone at their time, which one cheap query shows.
        if self.database.ordered_runs_at(self.name(), job.control.uid, run.at).await?.iter().all(|other| *other == run)
        {
            return Ok(None);
        }
        let same_time = self.same_time(job, &self.chain(job).await?.graph, run.at).await?;
        Ok(same_time.runs.iter().find(|past| past.id == run).and_then(|past| same_time.repairer(past)))
    }

    /// Returns the time of the success that meets each need. A need that history cannot meet is left out.
    pub async fn locate<'a>(&self, needs: impl IntoIterator<Item = &'a Need>) -> Result<BTreeMap<Need, WallTime>> {
        let (mut by_job, mut located) = (BTreeMap::<&Name, Vec<&Need>>::new(), BTreeMap::new());
        needs.into_iter().for_each(|need| by_job.entry(&need.job).or_default().push(need));
        // No run is scheduled much later than now, and the text of a run id sorts well only for ordinary years.
        let latest = daphnis_clock::wall() + DAY;
        for (job, needs) in by_job {
            let (mut succeeded, bounded) = (BTreeSet::new(), needs.iter().filter(|need| need.from > WallTime::MIN));
            if let Some((from, through)) =
                bounded.clone().map(|need| need.from).min().zip(bounded.map(|need| need.through).max())
            {
                succeeded =
                    whole_successes(&self.database.successes(self.name(), job, from, through.min(latest)).await?);
            }
            let unbounded = needs.iter().filter(|need| need.from == WallTime::MIN);
            for through in unbounded.map(|need| need.through.min(latest)).collect::<BTreeSet<_>>() {
                succeeded.extend(self.database.newest_success(self.name(), job, through).await?);
            }
            located.extend(needs.into_iter().filter_map(|need| Some((need.clone(), need.choose(&succeeded)?))));
        }
        Ok(located)
    }
}
