//! Pauses and resumes jobs. Pauses are stored with the orders to the fleet, which no `apply` replaces.

use std::{collections::BTreeMap, time::Duration};

use daphnis_engine::{Job, shard::LONGEST_LEAD};
use daphnis_model::{
    api::{Apply, PauseRequest, PauseRow, ResumeRequest},
    fleet::FleetOrders,
    level::Level,
    limits::{KEPT_PAUSED_JOBS, PAUSES_PER_NAMESPACE, REASON_CHARS},
    name::Name,
    pause::Pause,
    selector::Selector,
    time::timestamp,
};

use crate::{
    Error, Jobs, Result,
    namespace::{levels::Needs, service::NamespaceService},
};

pub(super) fn check_lengths(reason: Option<&str>, selector: Option<&Selector>) -> Result<()> {
    let texts = reason.map(String::from).into_iter().chain(selector.map(Selector::to_string));
    match texts.map(|text| text.chars().count()).max() > Some(REASON_CHARS) {
        true => {
            Err(Error::invalid(format!("the reason or the selector is over the limit of {REASON_CHARS} characters")))
        }
        false => Ok(()),
    }
}

pub(crate) fn row(pause: &Pause, jobs: &Jobs) -> PauseRow {
    PauseRow {
        selector: Some(pause.selector.clone()).filter(|selector| !selector.is_empty()),
        reason: pause.reason.clone(),
        by: pause.by.clone(),
        since: timestamp(pause.at),
        jobs: jobs.values().filter(|job| pause.holds(&job.name, &job.spec)).count() as u32,
    }
}

impl NamespaceService {
    /// A second pause with the same selector changes only the reason.
    pub(super) async fn pause(
        &self,
        PauseRequest { reason, selector }: PauseRequest,
        actor: &str,
    ) -> Result<Vec<PauseRow>> {
        check_lengths(Some(&reason), selector.as_ref())?;
        if reason.trim().is_empty() {
            return Err(Error::invalid("a pause needs a reason"));
        }
        if let Some(selector) = &selector {
            self.select(selector).await?;
        }
        let (fleet, selector) = (self.fleet().await?, selector.unwrap_or_default());
        if fleet.orders.pauses.iter().filter(|other| other.selector != selector).count() >= PAUSES_PER_NAMESPACE {
            return Err(Error::conflict(format!(
                "there would be more pauses than the limit of {PAUSES_PER_NAMESPACE}"
            )));
        }
        self.raise_level(self.check_needs(&Needs::of_feature(Level::PAUSES, "a pause"), &fleet).await?).await?;
        let new = Pause {
            selector,
            kept: Default::default(),
            reason: reason.trim().into(),
            by: actor.into(),
            at: self.now().await?,
        };
        self.change_orders(|orders| match orders.pauses.iter_mut().find(|old| old.selector == new.selector) {
            Some(old) => (old.reason, old.by) = (new.reason.clone(), new.by.clone()),
            None => orders.pauses.push(new.clone()),
        })
        .await?;
        // A fire may have been claimed just before the pause. Once that time has passed, nothing more can start.
        tokio::time::sleep(Duration::from_millis(LONGEST_LEAD.unsigned_abs())).await;
        let (jobs, fleet) = (self.recent_jobs().await?, self.recent_fleet().await?);
        Ok(vec![row(fleet.orders.pauses.iter().find(|stored| stored.selector == new.selector).unwrap_or(&new), &jobs)])
    }

    pub(super) async fn resume(&self, ResumeRequest { selector, all }: &ResumeRequest) -> Result<Vec<PauseRow>> {
        if *all && selector.is_some() {
            return Err(Error::invalid("give either a selector or `all`"));
        }
        let is_meant = |pause: &Pause| *all || pause.selector == selector.clone().unwrap_or_default();
        let (pauses, jobs) = (self.fleet().await?.orders.pauses, self.recent_jobs().await?);
        let ended: Vec<PauseRow> =
            pauses.iter().filter(|pause| is_meant(pause)).map(|pause| row(pause, &jobs)).collect();
        if ended.is_empty() && !pauses.is_empty() {
            return Err(Error::not_found(
                "there is no such pause, and the others stay; `daphnis pause --list` lists them",
            ));
        }
        self.change_orders(|orders| orders.pauses.retain(|pause| !is_meant(pause))).await?;
        Ok(ended)
    }

    /// Keeps the jobs paused from which `request` takes the labels of a pause.
    pub(super) async fn keep_paused(
        &self,
        request: &Apply,
        existing: &BTreeMap<Name, Job>,
        orders: &FleetOrders,
    ) -> Result<()> {
        let escaping = |pause: &Pause| -> Vec<Name> {
            let was_held = |name: &Name| existing.get(name).is_some_and(|job| pause.holds(name, &job.spec));
            let jobs = request.jobs.iter().filter(|(name, spec)| was_held(name) && !pause.holds(name, spec));
            jobs.map(|(name, _)| name.clone()).collect()
        };
        let (kept, more) = orders
            .pauses
            .iter()
            .fold((0, 0), |(kept, more), pause| (kept + pause.kept.len(), more + escaping(pause).len()));
        if more == 0 {
            return Ok(());
        } else if kept + more > KEPT_PAUSED_JOBS {
            return Err(Error::conflict(format!(
                "this takes the labels of a pause from more than {KEPT_PAUSED_JOBS} jobs; resume first"
            )));
        }
        self.change_orders(|orders| orders.pauses.iter_mut().for_each(|pause| pause.kept.extend(escaping(pause)))).await
    }
}
