//! Triggers and force-stops runs.

use std::time::Duration;

use daphnis_engine::{
    Job, Refusal,
    edit::Edit,
    plan::{stop, trigger},
};
use daphnis_model::{
    api::{Accepted, StopProgress, StopRequest, TriggerRequest},
    name::Name,
    run::RunId,
};

use crate::{
    error::{ErrorKind, Result},
    namespace::service::NamespaceService,
};

const HISTORY_WAIT: Duration = Duration::from_secs(2);

impl NamespaceService {
    pub(super) async fn trigger(&self, name: &Name, request: &TriggerRequest) -> Result<Accepted> {
        let (run, job) = self.place_runs(name, |edit| trigger::place(edit, request)).await?;
        let accepted = self.accepted(&job, run).await;
        // If the idempotency key is a repeat, its trigger may have been pruned. Then the shards come from the request.
        Ok(Accepted { shards: accepted.shards.or_else(|| trigger::named_shards(request)), ..accepted })
    }

    /// Stores the triggers that `place` adds. Returns the result of `place`, and the job with those triggers.
    pub(super) async fn place_runs<T>(
        &self,
        name: &Name,
        place: impl Fn(&mut Edit) -> std::result::Result<T, Refusal>,
    ) -> Result<(T, Job)> {
        let change = |edit: &mut Edit| Ok((place(edit)?, edit.job().clone(), edit.events().to_vec()));
        let (value, job, events) = match self.edit(name, change).await {
            // The queue may be full only because finished triggers have not been pruned yet, so reconcile and try
            // again.
            Err(error) if error.kind == ErrorKind::QueueFull => {
                self.reconcile(name).await?;
                self.edit(name, change).await?
            }
            result => result?,
        };
        // The events are written to history now, although the journal brings them later too. Otherwise a reader would
        // see the old outcome of a rerun until then.
        _ = tokio::time::timeout(HISTORY_WAIT, self.database.ingest(self.name(), &events, &|_, _| false)).await;
        Ok((value, job))
    }

    pub(super) async fn accepted(&self, job: &Job, run: RunId) -> Accepted {
        let trigger = job.control.triggers.iter().rfind(|trigger| trigger.run == run);
        let shards = trigger.and_then(|trigger| trigger.only.clone());
        Accepted { job: job.name.clone(), run, shards, notes: self.notes(job, None).await }
    }

    pub(super) async fn force_stop(&self, name: &Name, request: &StopRequest) -> Result<StopProgress> {
        let before = self.job(name).await?;
        let reached = stop::reach(&before, request, &self.store.snapshot(&before).await?, self.now().await?)?;
        // If the stop reached nothing, the run is looked up, so that a mistyped run does not look like a stopped run.
        if let Some(run) = request.run.filter(|_| reached == 0) {
            self.stored_run(&before, run).await?;
        }
        let order = self.edit(name, |edit| stop::place(edit, request)).await?;
        Ok(StopProgress { reached: Some(reached), ..self.stop_progress(name, order).await? })
    }
}
