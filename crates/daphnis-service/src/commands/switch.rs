//! Enables and disables jobs, and gives one order to many jobs.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_engine::{plan::apply, service};
use daphnis_model::{
    api::{Change, JobChoice, StopRequest, Stopped, Switched},
    limits::JOBS_PER_NAMESPACE,
    name::Name,
    selector::Selector,
};
use futures_util::{StreamExt, stream};

use crate::{
    commands::apply::JOBS_AT_ONCE,
    error::{Error, Result},
    namespace::service::NamespaceService,
};

/// Only this many unknown names get a suggestion, because each suggestion looks at all names.
const SUGGESTIONS: usize = 10;

type Refused = BTreeMap<Name, String>;

impl NamespaceService {
    pub(super) async fn set_enabled(&self, name: &Name, enabled: bool) -> Result<Change> {
        let job = self.job(name).await?;
        let stopped = match enabled && job.spec.service {
            true => service::stopped_shards(&job, &self.store.snapshot(&job).await?),
            false => Vec::new(),
        };
        self.edit_from(job, |edit| apply::switch(edit, enabled, &stopped)).await
    }

    pub(super) async fn set_all_enabled(&self, choice: JobChoice, enabled: bool) -> Result<Switched> {
        let (names, refused) = self.choose(choice).await?;
        let (changes, refused) = for_each(&names, refused, |name| self.set_enabled(name, enabled)).await;
        Ok(Switched { changes, refused })
    }

    pub(super) async fn force_stop_all(&self, choice: JobChoice) -> Result<Stopped> {
        let ((names, refused), request) = (self.choose(choice).await?, StopRequest::default());
        let (stops, refused) = for_each(&names, refused, |name| self.force_stop(name, &request)).await;
        Ok(Stopped { stops, refused })
    }

    /// Returns the jobs that have these labels. A selector that matches none is probably mistyped, and is refused.
    pub(super) async fn select(&self, selector: &Selector) -> Result<Vec<Name>> {
        let jobs = self.catalog.all_jobs().await?.into_values();
        let names: Vec<Name> =
            jobs.filter(|job| !job.control.deleted && selector.matches(&job.spec.labels)).map(|job| job.name).collect();
        if names.is_empty() { Err(Error::not_found(format!("no job has the labels `{selector}`"))) } else { Ok(names) }
    }

    /// Returns the chosen jobs that exist, and the problem with each of the others.
    async fn choose(&self, JobChoice { jobs: mut names, selector }: JobChoice) -> Result<(Vec<Name>, Refused)> {
        if names.len() > JOBS_PER_NAMESPACE {
            return Err(Error::invalid(format!("{} jobs are over the limit of {JOBS_PER_NAMESPACE}", names.len())));
        }
        match selector {
            Some(_) if !names.is_empty() => return Err(Error::invalid("give either jobs or a selector")),
            Some(selector) => return Ok((self.select(&selector).await?, Refused::new())),
            None => {}
        }
        let (existing, mut seen) = (BTreeSet::from_iter(self.catalog.names().await?), BTreeSet::new());
        names.retain(|name| seen.insert(name.clone()));
        let (names, unknown): (Vec<Name>, Vec<Name>) = names.into_iter().partition(|name| existing.contains(name));
        let mut refused = Refused::new();
        for (number, name) in unknown.into_iter().enumerate() {
            let problem = match number {
                ..SUGGESTIONS => self.no_such_job(&name).await.message,
                _ => format!("there is no job `{name}` in namespace `{}`", self.name()),
            };
            refused.insert(name, problem);
        }
        Ok((names, refused))
    }
}

/// One job that is refused does not keep the others from getting the order.
async fn for_each<'a, T, F: Future<Output = Result<T>>>(
    names: &'a [Name],
    mut refused: Refused,
    order: impl Fn(&'a Name) -> F,
) -> (Vec<T>, Refused) {
    let orders: Vec<F> = names.iter().map(order).collect();
    let (results, mut done) = (stream::iter(orders).buffered(JOBS_AT_ONCE).collect::<Vec<_>>().await, Vec::new());
    for (name, result) in names.iter().zip(results) {
        match result {
            Ok(value) => done.push(value),
            Err(error) => drop(refused.insert(name.clone(), error.message)),
        }
    }
    (done, refused)
}
