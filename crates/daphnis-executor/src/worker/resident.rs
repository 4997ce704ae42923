//! Keeps the worker of a job with `idle_timeout: none` running, and reports at once if the job could not start in it.

use std::time::Duration;

use daphnis_engine::{
    executor::{HandlerJob, Input},
    shard::Verdict,
};
use daphnis_model::{job::Handler, name::Name};
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{FIRST_BACKOFF, Hired, Purpose, Recipe, Workers};
use crate::setting::Setting;

const SECRET_POLL: Duration = Duration::from_secs(10);
/// A handler that cannot load is tried again this often. That also renews the report, which would otherwise expire.
const LOAD_RETRY: Duration = Duration::from_secs(60);

impl Workers {
    pub(super) fn start_residents(&self, name: &Name, job: &HandlerJob) -> JoinSet<()> {
        let stays =
            |stage: &u32| job.spec.task(*stage).handler().is_some_and(|handler| handler.idle_timeout().is_none());
        let stages = job.spec.stage_numbers().filter(stays);
        stages.map(|stage| self.clone().keep_resident(name.clone(), job.clone(), stage)).collect()
    }

    async fn keep_resident(self, name: Name, job: HandlerJob, stage: u32) {
        let task = job.spec.task(stage);
        let Some(handler) = task.handler() else { return };
        let recipe = async || {
            let setting = Setting::prepare(task, &self.0.start_folder).await?;
            anyhow::Ok(Recipe::new((job.uid, job.revision), &job.spec, handler, &setting, job.lease_extension))
        };
        let mut reporter = Reporter { inputs: &self.0.inputs, job: &name, revision: job.revision, last: None };
        loop {
            match recipe().await {
                Err(error) => reporter.report(Some(format!("{error:#}"))),
                Ok(current) => match self.hire(&current, Purpose::Standby).await {
                    // A worker that was killed for the lease says nothing about the job.
                    Err(death) if death.verdict == Verdict::Interrupted => {}
                    Err(death) => reporter.report(death.message.as_ref().map(ToString::to_string)),
                    Ok(worker) => {
                        self.announce(&worker, &name, &handler.name);
                        // A value from a file may change, and then attempts need another worker.
                        let serve = async {
                            while timeout(SECRET_POLL, worker.end_of_service()).await.is_err()
                                && recipe().await.ok().is_none_or(|new| new.key == current.key)
                            {
                            }
                        };
                        tokio::select! {
                            () = serve => {}
                            () = reporter.follow(&worker, handler) => {}
                        }
                        // The next worker would exit as soon as it is idle, unless this task holds it by then.
                        if worker.is_spent() {
                            continue;
                        }
                    }
                },
            }
            sleep(FIRST_BACKOFF).await;
            // Each try runs the worker's start-up code, which is what somebody who disables a broken job wants to end.
            while reporter.last.is_some() && !self.is_enabled(&name) {
                sleep(FIRST_BACKOFF).await;
            }
        }
    }
}

struct Reporter<'a> {
    inputs: &'a mpsc::UnboundedSender<Input>,
    job: &'a Name,
    revision: u32,
    last: Option<String>,
}

impl Reporter<'_> {
    /// Asks the worker to load the handler until it can. This never returns.
    async fn follow(&mut self, worker: &Hired, handler: &Handler) {
        loop {
            let problem = worker.load_problem(self.job, &handler.name).await;
            self.report(problem);
            if self.last.is_none() {
                return std::future::pending().await;
            }
            sleep(LOAD_RETRY).await;
        }
    }

    /// A success only withdraws this reporter's own problem, because another stage of the job may have one too.
    fn report(&mut self, problem: Option<String>) {
        if let Some(new) = problem.as_ref().filter(|_| problem != self.last) {
            tracing::warn!("job `{}` cannot start here: {new:.1000}", self.job);
        }
        if problem.is_some() || self.last.is_some() {
            self.last.clone_from(&problem);
            _ = self.inputs.send(Input::Loaded { job: self.job.clone(), revision: self.revision, problem });
        }
    }
}
