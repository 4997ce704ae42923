//! Triggers and stops.

use axum::http::StatusCode;
use daphnis_engine::{
    Job,
    edit::{Edit, Refusal, Request, Runs},
    tidy::shards_left_by_stop,
};
use daphnis_model::{
    api::{Accepted, StopProgress, StopRequest, TriggerRequest},
    control::Roster,
    job::JobSpec,
    name::Name,
};

use super::Space;
use crate::error::{Error, Result};

impl Space {
    pub async fn trigger(&self, name: &Name, request: &TriggerRequest) -> Result<Accepted> {
        if let Some(fault) = request.param.as_deref().and_then(JobSpec::param_fault) {
            return Err(Error::invalid(fault));
        }
        self.order(name, |edit| {
            if !edit.job.control.current.enabled && !request.force {
                return Err(Error::conflict(format!(
                    "job `{name}` is disabled; enable it, or trigger it with --force"
                )));
            }
            Ok(vec![Request {
                runs: Runs::Manual,
                shards: request.shards.clone(),
                partial: true,
                param: request.param.clone(),
            }])
        })
        .await
    }

    /// Accepts all of the requests, or none. The answer is about the last.
    pub(super) async fn order(
        &self,
        name: &Name,
        requests: impl Fn(&Edit) -> Result<Vec<Request>>,
    ) -> Result<Accepted> {
        let change = |edit: &mut Edit| {
            for request in requests(edit)? {
                edit.trigger(request)?;
            }
            Ok((edit.job.clone(), edit.events().to_vec()))
        };
        let (job, events) = match self.edit(name, change).await {
            // The queue may be full only of orders that have finished.
            Err(error) if error.status == StatusCode::TOO_MANY_REQUESTS => {
                self.tidy(name).await?;
                self.edit(name, change).await?
            }
            result => result?,
        };
        // So that nobody who asks next sees a rerun's old outcome. The journal brings the same, only later.
        _ = self.history.ingest(self.name(), &events).await;
        let trigger = job.control.triggers.last().ok_or_else(|| Error::conflict("there is nothing to run"))?;
        Ok(Accepted {
            job: name.clone(),
            run: trigger.run,
            shards: trigger.only.clone(),
            notes: self.placement_notes(&job).await,
        })
    }

    pub async fn force_stop(&self, name: &Name, request: &StopRequest) -> Result<StopProgress> {
        let before = self.job(name).await?;
        let count = before.control.rosters().map(Roster::len).max().unwrap_or_default();
        if let Some(&shard) = request.shards.iter().find(|shard| **shard >= count) {
            return Err(Refusal::NoSuchShard { shard, count }.into());
        }
        let mut trial = Edit::of(&before, self.now());
        let order = trial.stop(request.run, request.shards.clone());
        let reached = shards_left_by_stop(&trial.job, order, &self.survey(&before).await?);
        if let Some(run) = request.run.filter(|_| reached == 0) {
            self.past_run(&before, run).await?;
        }
        let order = self.edit(name, |edit| Ok(edit.stop(request.run, request.shards.clone()))).await?;
        Ok(StopProgress { reached: Some(reached), ..self.stop_progress(name, order).await? })
    }

    pub async fn stop_progress(&self, name: &Name, stop: u64) -> Result<StopProgress> {
        let mut progress = StopProgress { job: name.clone(), stop, reached: None, remaining: 0, notes: Vec::new() };
        if let Some(job) = self.find_job(name).await? {
            progress.remaining = shards_left_by_stop(&job, stop, &self.survey(&job).await?);
            if progress.remaining > 0 {
                progress.notes = self.placement_notes(&job).await;
            }
        }
        Ok(progress)
    }

    /// Why the job's shards have no executor, if they have none. Advice only, so it never fails a request.
    pub(super) async fn placement_notes(&self, job: &Job) -> Vec<String> {
        let reason = self.fleet().await.ok().and_then(|fleet| fleet.why_none_is_eligible(&job.spec.placement));
        reason.map(|reason| format!("no executor can run it now ({reason})")).into_iter().collect()
    }
}
