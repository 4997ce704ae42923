//! `rerun` and `backfill` run past work again. This module reads history, and the engine decides what to run.

use daphnis_engine::{
    Job,
    plan::{
        backfill::{self, Coverage, Range, Stretch, Successes},
        rerun,
    },
};
use daphnis_model::{
    api::{Accepted, Backfill, BackfillRequest, BackfillStretch, RerunRequest},
    name::Name,
    time::{WallTime, parse_instant, timestamp},
};

use crate::{
    error::{Error, Result},
    namespace::service::NamespaceService,
};

impl NamespaceService {
    pub(super) async fn rerun(&self, name: &Name, request: &RerunRequest) -> Result<Accepted> {
        let _lock = self.replay_lock.lock().await;
        self.reconcile(name).await?;
        let job = self.job(name).await?;
        self.require_history().await?;
        let past = self.stored_run(&job, request.run).await?.to_past();
        let revisions = self.database.revisions(self.name(), job.control.uid).await?;
        let then = revisions.iter().find(|revision| revision.number == past.revision).map(|revision| &revision.spec);
        let plan = rerun::plan(&job, &past, then, &request.shards)?;
        let (run, job) = self.place_runs(name, |edit| plan.place(edit)).await?;
        Ok(self.accepted(&job, run).await)
    }

    pub(super) async fn backfill(&self, name: &Name, request: &BackfillRequest) -> Result<Backfill> {
        let _lock = self.replay_lock.lock().await;
        self.reconcile(name).await?;
        let job = self.job(name).await?;
        let time = |text: &str| parse_instant(text, job.spec.zone()).map_err(Error::invalid);
        let range = Range {
            from: time(&request.from)?,
            through: time(&request.to)?,
            force: request.force,
            dry_run: request.dry_run,
        };
        backfill::check(&job, range, &self.store.snapshot(&job).await?, self.now().await?)?;
        let mut successes = Successes::new();
        if !range.force {
            self.require_history().await?;
            successes = self.database.successes(self.name(), name, range.from, range.through).await?;
        }
        let plan = backfill::plan(&job, range, &successes)?;
        if let Some((first, last)) = plan.span() {
            if !range.force {
                backfill::check_coverage(first, self.coverage(&job, first, last).await?)?;
            }
            if !range.dry_run {
                self.place_runs(name, |edit| plan.place(edit)).await?;
            }
        }
        let stretches = plan.stretches.into_iter().map(|Stretch { first, last, fires, shards }| BackfillStretch {
            first: timestamp(first),
            last: timestamp(last),
            fires,
            shards,
        });
        Ok(Backfill { job: name.clone(), stretches: stretches.collect(), already_succeeded: plan.already_succeeded })
    }

    async fn coverage(&self, job: &Job, from: WallTime, to: WallTime) -> Result<Coverage> {
        let (database, namespace) = (&self.database, self.name());
        let mut gaps = database.gaps(namespace, from, to + job.spec.max_lateness().0).await?;
        // An earlier backfill may have run these fires at any later time, so every gap in history since then matters
        // too.
        if let Some(since) = database.first_backfill(namespace, &job.name, from, to).await? {
            gaps.extend(database.gaps(namespace, since, WallTime::MAX).await?);
        }
        let expired_through = database.forgotten(namespace, &job.name, from, to).await?;
        Ok(Coverage { expired_through, starts_at: database.late_start(namespace, &job.name).await?, gaps })
    }
}
