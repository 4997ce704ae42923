//! Moves a job to fresh workers.

use daphnis_model::{level::Level, name::Name};

use crate::{
    Error, Result,
    namespace::{levels::Needs, service::NamespaceService},
};

impl NamespaceService {
    pub(super) async fn reload(&self, name: &Name) -> Result<()> {
        let job = self.job(name).await?;
        if job.spec.tasks().all(|task| task.handler().is_none()) {
            return Err(Error::conflict(format!(
                "`{name}` has no handler, so each of its attempts already starts afresh"
            )));
        }
        let needs = Needs::of_feature(Level::RELOADS, "a reload");
        self.raise_level(self.check_needs(&needs, &self.fleet().await?).await?).await?;
        self.edit_from(job, |edit| {
            edit.reload();
            Ok(())
        })
        .await
    }
}
