//! Makes the report of a period from history.

use std::collections::BTreeMap;

use daphnis_engine::evidence::Life;
use daphnis_model::{
    api::{FireOutcome, Fires, HistoryGap, JobFires, Report},
    limits::{REPORT_FIRES, REPORT_ROWS},
    name::{Name, Uid},
    run::RunId,
    time::{HOUR, WallTime, timestamp},
};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::{Error, Result, namespace::service::NamespaceService};

const JOBS_AT_ONCE: usize = 3;

type Period = (WallTime, WallTime);

/// Returns whether a gap may hide what became of what the job did in this period.
fn is_hidden(gaps: &[HistoryGap], job: &Name, (began, ended): Period) -> bool {
    let covers = |gap: &HistoryGap| began <= gap.to.into() && WallTime::from(gap.from) <= ended;
    gaps.iter().any(|gap| gap.job.as_ref().is_none_or(|own| own == job) && covers(gap))
}

impl NamespaceService {
    pub async fn report(&self, from: WallTime, to: WallTime) -> Result<Report> {
        self.require_history().await?;
        let (database, name) = (&self.database, self.name());
        let lives = database.lives(name).await?;
        if lives.values().map(|(_, life)| life.count_due(from, to)).sum::<u64>() > REPORT_FIRES {
            return Err(Error::invalid(format!(
                "the period has more fires than the limit of {REPORT_FIRES}; split it"
            )));
        }
        let gaps = self.history_gaps((from, to), &lives).await?;
        let scheduled = lives.iter().filter(|(_, (_, life))| life.is_scheduled(from, to));
        let accounts = scheduled.map(async |(uid, (job, life))| {
            Result::Ok(JobFires {
                job: job.clone(),
                fires: self.account_for(*uid, job, life, (from, to), &gaps).await?,
            })
        });
        let mut jobs: Vec<JobFires> =
            stream::iter(Vec::from_iter(accounts)).buffered(JOBS_AT_ONCE).try_collect().await?;
        jobs.retain(|job| !job.fires.is_empty());
        jobs.sort_by(|a, b| (&a.job, a.fires[0].first).cmp(&(&b.job, b.fires[0].first)));
        let (failovers, mut overlaps) =
            (database.failovers(name, from, to).await?, database.overlaps(name, from, to).await?);
        if failovers.len().max(overlaps.len()) >= REPORT_ROWS as usize {
            return Err(Error::invalid(format!(
                "the period has more lost attempts than the limit of {REPORT_ROWS}; split it"
            )));
        }
        for overlap in &mut overlaps {
            let (began, next) = (overlap.earlier.started_at.into(), overlap.later.started_at.into());
            // After a loss of data, an attempt's end is missing, or is only the time at which it was given up.
            overlap.is_certain &= !is_hidden(&gaps, &overlap.job, (began, next));
        }
        Ok(Report {
            namespace: name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            from: timestamp(from),
            to: timestamp(to),
            drill: None,
            lost_executors: database.lost_executors(name, from, to).await?,
            failovers,
            jobs,
            overlaps,
            gaps,
        })
    }

    /// A gap after the period counts too, because the outcome of a fire comes later than the fire.
    async fn history_gaps(&self, (from, to): Period, known: &BTreeMap<Uid, (Name, Life)>) -> Result<Vec<HistoryGap>> {
        let (database, name, now) = (&self.database, self.name(), daphnis_clock::wall());
        let gap = |job, from, to, reason: String| HistoryGap { job, from: timestamp(from), to: timestamp(to), reason };
        let mut gaps = Vec::new();
        for lost in database.gaps(name, from, to + HOUR).await? {
            gaps.push(gap(None, lost.first_at, lost.last_at.unwrap_or(now), lost.to_string()));
        }
        for (job, (first, last)) in database.forgotten_spans(name, from, to).await? {
            gaps.push(gap(
                Some(job),
                first,
                last,
                "its runs were older than the retention, and have been removed".into(),
            ));
        }
        if let Some(went_back) = self.store.went_back().await?.filter(|went_back| went_back.to <= to) {
            gaps.push(gap(None, went_back.to, now, "ZooKeeper has an old copy of its data".into()));
        }
        let created_at = database.created_at().await?;
        if from < created_at {
            gaps.push(gap(None, from, created_at, "the database did not exist yet".into()));
        }
        for job in self.recent_jobs().await?.values().filter(|job| job.control.current.from < to) {
            let is_known =
                known.get(&job.control.uid).is_some_and(|(_, life)| life.revisions.iter().any(|(at, _)| *at <= to));
            if !is_known {
                gaps.push(gap(
                    Some(job.name.clone()),
                    from,
                    to,
                    "history lacks its definition, so its fires are not checked".into(),
                ));
            }
        }
        Ok(gaps)
    }

    async fn account_for(
        &self,
        uid: Uid,
        name: &Name,
        life: &Life,
        period: Period,
        gaps: &[HistoryGap],
    ) -> Result<Vec<Fires>> {
        let recorded = || self.database.recorded_fires(self.name(), uid, period.0, period.1);
        let lateness = life.revisions.last().map_or(0, |(_, spec)| spec.max_lateness().0);
        let in_gap = |fire| is_hidden(gaps, name, (fire, fire + lateness)).then_some(FireOutcome::Unknown);
        let fires = life.account(period, recorded().await?, |_| Some(FireOutcome::Unfinished));
        if fires.iter().all(|fires| fires.outcome == FireOutcome::Recorded) {
            return Ok(fires);
        }
        // A fire that the store no longer has may have just ended. So the store is read before history catches up.
        let job = self.catalog.find_job(name).await?.filter(|job| job.control.uid == uid);
        let snapshot = match &job {
            Some(job) => Some(self.store.snapshot(job).await?),
            None => None,
        };
        self.require_history().await?;
        let is_pending = |fire| {
            job.as_ref()
                .zip(snapshot.as_ref())
                .is_some_and(|(job, snapshot)| snapshot.backlogs(job).any(|backlog| backlog.has(RunId::fire(fire))))
        };
        let excuse = |fire| is_pending(fire).then_some(FireOutcome::Unfinished).or_else(|| in_gap(fire));
        Ok(life.account(period, recorded().await?, excuse))
    }
}
