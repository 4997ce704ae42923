//! Reads and deletes calendars. An apply creates and changes them.

use daphnis_engine::plan::calendars::describe;
use daphnis_model::{api::Change, calendar::Calendars, layout::NodeKey, name::Name};

use crate::{Error, Result, namespace::service::NamespaceService};

impl NamespaceService {
    pub(crate) async fn calendars(&self) -> Result<Calendars> {
        Ok(self.store.get(NodeKey::Calendars).await?.unwrap_or_default().0)
    }

    pub(super) async fn delete_calendar(&self, name: &Name) -> Result<Change> {
        let _lock = self.lock_definitions().await?;
        let (before, jobs) = (self.calendars().await?, self.catalog.all_jobs().await?);
        if !before.contains_key(name) {
            return Err(Error::not_found(format!("there is no calendar `{name}`; `daphnis calendar list` lists them")));
        } else if let Some(job) =
            jobs.values().find(|job| !job.control.deleted && job.spec.calendar.as_ref() == Some(name))
        {
            return Err(Error::conflict(format!("job `{}` uses calendar `{name}`; change it first", job.name)));
        }
        self.update(NodeKey::Calendars, |calendars: &mut Calendars| drop(calendars.remove(name))).await?;
        Ok(describe(name, &before, &Calendars::new()))
    }
}
