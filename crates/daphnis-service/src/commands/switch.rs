//! Enables and disables jobs.

use std::collections::BTreeSet;

use daphnis_engine::{plan::apply, service};
use daphnis_model::{
    api::{Change, Switched},
    limits::JOBS_PER_NAMESPACE,
    name::Name,
};
use futures_util::{StreamExt, stream};

use crate::{
    commands::apply::JOBS_AT_ONCE,
    error::{Error, Result},
    namespace::service::NamespaceService,
};

/// Only this many unknown names get a suggestion, because each suggestion looks at all names.
const SUGGESTIONS: usize = 10;

impl NamespaceService {
    pub(super) async fn set_enabled(&self, name: &Name, enabled: bool) -> Result<Change> {
        let job = self.job(name).await?;
        let stopped = match enabled && job.spec.service {
            true => service::stopped_shards(&job, &self.store.snapshot(&job).await?),
            false => Vec::new(),
        };
        self.edit_from(job, |edit| apply::switch(edit, enabled, &stopped)).await
    }

    pub(super) async fn set_all_enabled(&self, mut names: Vec<Name>, enabled: bool) -> Result<Switched> {
        if names.len() > JOBS_PER_NAMESPACE {
            return Err(Error::invalid(format!("{} jobs are over the limit of {JOBS_PER_NAMESPACE}", names.len())));
        }
        let (existing, mut seen) = (BTreeSet::from_iter(self.catalog.names().await?), BTreeSet::new());
        names.retain(|name| seen.insert(name.clone()));
        let (names, unknown): (Vec<Name>, Vec<Name>) = names.into_iter().partition(|name| existing.contains(name));
        let mut switched = Switched::default();
        for (number, name) in unknown.into_iter().enumerate() {
            let problem = match number {
                ..SUGGESTIONS => self.no_such_job(&name).await.message,
                _ => format!("there is no job `{name}` in namespace `{}`", self.name()),
            };
            switched.refused.insert(name, problem);
        }
        let switches: Vec<_> = names.iter().map(|name| self.set_enabled(name, enabled)).collect();
        let results: Vec<_> = stream::iter(switches).buffered(JOBS_AT_ONCE).collect().await;
        for (name, result) in names.iter().zip(results) {
            match result {
                Ok(change) => switched.changes.push(change),
                Err(error) => drop(switched.refused.insert(name.clone(), error.message)),
            }
        }
        Ok(switched)
    }
}
