//! Lists live drills, and makes reports.

use daphnis_model::{
    api::{Drill, Report, ReportQuery},
    name::Uid,
    time::{Zone, parse_end, parse_since},
};

use crate::{
    Error, NamespaceHandle, Result, boxed,
    namespace::drills::{as_of_now, is_overdue},
};

impl NamespaceHandle {
    #[boxed]
    pub async fn report(&self, ReportQuery { from, to }: &ReportQuery) -> Result<Report> {
        let (zone, now) = (Zone::default(), self.service.now().await?);
        let from = parse_since(from.trim(), &zone, now).map_err(Error::invalid)?;
        let to = to.as_ref().map_or(Ok(now), |to| parse_end(to.trim(), &zone)).map_err(Error::invalid)?.min(now);
        if from > to {
            return Err(Error::invalid("the period has to begin in the past, and before its end"));
        }
        self.service.report(from, to).await
    }

    #[boxed]
    pub async fn drills(&self) -> Result<Vec<Drill>> {
        Ok(self.service.database.drills(self.name()).await?.into_iter().map(as_of_now).collect())
    }

    #[boxed]
    pub async fn drill(&self, id: Uid) -> Result<Drill> {
        let (mut drill, _) = self.service.drill(id).await?;
        if let Some(step) = drill.current_step().filter(|step| !is_overdue(step)) {
            drill.waits_for = self.service.unhealed(step).await?;
        }
        Ok(drill)
    }

    /// The report of a drill that was ended is kept, and outlives the runs that it tells of.
    #[boxed]
    pub async fn drill_report(&self, id: Uid) -> Result<Report> {
        if let Some(report) = self.service.database.drill_report(self.name(), id).await? {
            return Ok(report);
        }
        let (drill, _) = self.service.drill(id).await?;
        let report =
            self.service.report(drill.started_at.into(), self.service.now().await?.min(drill.ends_at.into())).await?;
        Ok(Report { drill: Some(drill), ..report })
    }
}
