//! Silences alerts, acknowledges failed runs, and searches logs.

use daphnis_database::{Paging, Search};
use daphnis_model::{
    api::{AcknowledgeRequest, Acknowledged, LogMatches, LogSearch, SilenceRequest, SilenceRow},
    limits::{LONGEST_SILENCE, REASON_CHARS, SILENCES_PER_NAMESPACE},
    name::{Name, Uid},
    time::{Span, timestamp},
};
use daphnis_store::new_uid;

use super::pause::check_lengths;
use crate::{Error, Result, namespace::service::NamespaceService};

impl NamespaceService {
    pub(super) async fn silence(&self, request: SilenceRequest, actor: &str) -> Result<SilenceRow> {
        let (SilenceRequest { job, selector, length, reason }, now) = (request, daphnis_clock::wall());
        check_lengths(reason.as_deref(), selector.as_ref())?;
        if !(1..=LONGEST_SILENCE).contains(&length.0) {
            return Err(Error::invalid(format!(
                "a silence has to last more than 0s and at most {}",
                Span(LONGEST_SILENCE)
            )));
        }
        match (&job, &selector) {
            (Some(_), Some(_)) => return Err(Error::invalid("give either jobs or a selector")),
            (Some(job), None) => drop(self.job(job).await?),
            (None, Some(selector)) => drop(self.select(selector).await?),
            (None, None) => {}
        }
        if self.database.silences(self.name()).await?.len() >= SILENCES_PER_NAMESPACE {
            return Err(Error::conflict(format!(
                "there would be more silences than the limit of {SILENCES_PER_NAMESPACE}"
            )));
        }
        // The id is short, because people type it.
        let (id, since, until) = (Uid(new_uid().0 >> 80), timestamp(now), timestamp(now + length.0));
        let row = SilenceRow { id, job, selector, reason, by: actor.into(), since, until };
        self.database.add_silence(self.name(), &row).await?;
        Ok(row)
    }

    pub(super) async fn end_silence(&self, id: Uid) -> Result<SilenceRow> {
        let row = self.database.silences(self.name()).await?.into_iter().find(|row| row.id == id);
        let row = row.ok_or_else(|| {
            Error::not_found(format!("there is no silence {id}; `daphnis silence --list` lists them"))
        })?;
        self.database.remove_silence(self.name(), id).await?;
        self.hints.wake.notify_one();
        Ok(SilenceRow { until: timestamp(daphnis_clock::wall()), ..row })
    }

    pub(super) async fn acknowledge(
        &self,
        name: &Name,
        request: &AcknowledgeRequest,
        actor: &str,
    ) -> Result<Acknowledged> {
        if request.all != request.runs.is_empty() {
            return Err(Error::invalid("give either runs or `all`"));
        }
        let (job, database) = (self.job(name).await?, &self.database);
        self.require_history().await?;
        self.find_repairs().await?;
        for run in &request.runs {
            if !database.unrepaired_at(self.name(), job.control.uid, run.at).await?.contains(run) {
                return Err(Error::conflict(format!("run {run} is not an unrepaired run of job `{name}`")));
            }
        }
        let before = database.unrepaired(self.name(), job.control.uid).await?.count;
        database
            .close_failures(self.name(), job.control.uid, (!request.all).then_some(&request.runs), Some(actor))
            .await?;
        self.hints.wake.notify_one();
        let after = database.unrepaired(self.name(), job.control.uid).await?.count;
        Ok(Acknowledged { job: name.clone(), runs: before.saturating_sub(after) })
    }

    pub(super) async fn search_logs(
        &self,
        LogSearch { grep, ignore_case, job, since, cursor }: &LogSearch,
    ) -> Result<LogMatches> {
        if grep.is_empty() || grep.contains('\n') || grep.chars().count() > REASON_CHARS {
            return Err(Error::invalid(format!(
                "the text to find has to be one line of 1 to {REASON_CHARS} characters"
            )));
        }
        self.uid_in_history(job.as_ref()).await?;
        let since = self.since(since.as_deref().unwrap_or("1d"), job.as_ref()).await?;
        let search = Search { text: grep, ignore_case: *ignore_case, job: job.as_ref(), since };
        Ok(self.database.search_logs(self.name(), &search, &Paging::new(None, 1, cursor.as_deref())?).await?)
    }
}
