//! Changes to a namespace's channels.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use daphnis_model::{
    alert::{Channel, Webhook},
    api::{Apply, Change, ChangeKind, ChannelRow},
    job::{JobSpec, diff},
    jobfile::describe,
    limits::CHANNELS_PER_NAMESPACE,
    name::Name,
    suggest,
};

use super::NamespaceService;
use crate::{
    Common,
    alerts::Notice,
    error::{Error, Result},
};

/// The channels of a namespace, as they are and as they are to be.
#[derive(Default)]
pub struct Plan {
    before: BTreeMap<Name, Channel>,
    after: BTreeMap<Name, Channel>,
    /// Those that the request is about.
    named: Vec<Name>,
}

impl Plan {
    /// `kept` are the jobs that the request leaves as they are.
    pub async fn new(common: &Common, namespace: &Name, request: &Apply, kept: &[(&Name, &JobSpec)]) -> Result<Self> {
        let prunes = request.prune.as_ref().is_some_and(BTreeMap::is_empty);
        // Jobs that have no use for channels can be applied while the database is down.
        if !prunes && request.channels.is_empty() && request.jobs.values().all(|job| job.alerts.notify.is_empty()) {
            return Ok(Self::default());
        }
        let before = common.history.channels(namespace).await?;
        let mut after = before.clone();
        for (name, channel) in &request.channels {
            let refuse = |problem: String| Error::invalid(format!("channel `{name}`: {problem}"));
            channel.fault().map_or(Ok(()), |fault| Err(refuse(fault)))?;
            let stored = before.get(name).filter(|stored| stored.redacted().webhook == channel.webhook);
            let channel = match (&channel.webhook, stored) {
                (Some(Webhook::Hidden { .. }), Some(stored)) => {
                    Channel { webhook: stored.webhook.clone(), ..channel.clone() }
                }
                _ => channel.clone(),
            };
            common.notifier.check(namespace, &channel).await.map_err(|error| refuse(format!("{error:#}")))?;
            after.insert(name.clone(), channel);
        }
        let specs = || request.jobs.values().chain(kept.iter().map(|(_, spec)| *spec));
        after.retain(|name, _| {
            !prunes || request.channels.contains_key(name) || specs().any(|spec| spec.alerts.notify.contains(name))
        });
        if after.len() > CHANNELS_PER_NAMESPACE {
            return Err(Error::invalid(format!(
                "there would be more channels than the limit of {CHANNELS_PER_NAMESPACE}"
            )));
        }
        for (job, spec) in &request.jobs {
            if let Some(name) = spec.alerts.notify.iter().find(|name| !after.contains_key(*name)) {
                let hint = match suggest(name, after.keys().map(|name| &**name)) {
                    Some(likely) => format!("did you mean `{likely}`?"),
                    None => "define it under `channels`".into(),
                };
                let problem = format!("there is no channel `{name}`; {hint}");
                return Err(Error::invalid(describe(job, "alerts.notify", &problem)).about(job));
            }
        }
        let named = request.channels.keys().chain(before.keys().filter(|name| !after.contains_key(*name)));
        Ok(Self { named: named.cloned().collect(), before, after })
    }

    pub async fn store(&self, space: &NamespaceService) -> Result<()> {
        let changed = self.named.iter().filter(|name| self.before.get(*name) != self.after.get(*name));
        let changed: Vec<_> = changed.map(|name| (name, self.after.get(name))).collect();
        Ok(space.history.set_channels(space.name(), &changed).await?)
    }

    pub fn changes(&self) -> impl Iterator<Item = Change> {
        self.named.iter().map(|name| {
            let (change, fields) = match (self.before.get(name), self.after.get(name)) {
                (None, _) => (ChangeKind::Created, Vec::new()),
                (_, None) => (ChangeKind::Deleted, Vec::new()),
                (before, after) if before == after => (ChangeKind::Unchanged, Vec::new()),
                (Some(before), Some(after)) => (ChangeKind::Updated, diff(&before.redacted(), &after.redacted())),
            };
            Change { name: name.clone(), change, revision: 0, fields, channel: true }
        })
    }
}

impl NamespaceService {
    pub async fn channels(&self) -> Result<Vec<ChannelRow>> {
        Ok(self.history.channel_rows(self.name()).await?)
    }

    async fn channel(&self, name: &Name) -> Result<Channel> {
        let missing = || Error::not_found(format!("there is no channel `{name}`; `daphnis channel list` lists them"));
        self.history.channels(self.name()).await?.remove(name).ok_or_else(missing)
    }

    /// Sends a message now, and says how that went.
    pub async fn test_channel(&self, name: &Name) -> Result<()> {
        let (channel, notice) = (self.channel(name).await?, Notice::test(self.name(), name));
        let sent = self.common.notifier.send(self.name(), &channel, &notice).await;
        sent.map_err(|error| {
            Error::new(StatusCode::FAILED_DEPENDENCY, format!("channel `{name}` did not take it: {error:#}"))
        })
    }

    pub async fn delete_channel(&self, name: &Name) -> Result<Change> {
        let _graph = self.graph.lock().await;
        self.channel(name).await?;
        if let Some(job) = self.recent_jobs().await?.values().find(|job| job.spec.alerts.notify.contains(name)) {
            return Err(Error::conflict(format!("job `{}` notifies channel `{name}`; change it first", job.name)));
        }
        self.history.set_channels(self.name(), &[(name, None)]).await?;
        Ok(Change { name: name.clone(), change: ChangeKind::Deleted, revision: 0, fields: Vec::new(), channel: true })
    }
}
