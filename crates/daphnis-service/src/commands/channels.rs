//! Changes and tests a namespace's channels, and raises alarms.

use futures_util::future::join_all;
use std::collections::BTreeMap;

use daphnis_database::{Database, StoredChannel};
use daphnis_model::{
    alert::{AlertEvent, Channel, Webhook},
    api::{Apply, Change, ChangeKind},
    job::{JobSpec, diff},
    journal::{Event, Subject, What},
    limits::CHANNELS_PER_NAMESPACE,
    name::Name,
    suggest,
    txn::Txn,
};
use daphnis_store::new_uid;

use crate::{
    ErrorKind,
    alerts::notice::Notice,
    commands::policy::DETAIL_CHARS,
    error::{Error, Result},
    namespace::service::NamespaceService,
    shared::Shared,
};

/// This plan holds the channels of a namespace before and after a request.
#[derive(Default)]
pub struct ChannelPlan {
    before: BTreeMap<Name, StoredChannel>,
    after: BTreeMap<Name, StoredChannel>,
    /// These are the channels that the request is about.
    named: Vec<Name>,
}

impl ChannelPlan {
    /// `kept` are the jobs that the request leaves as they are. `is_trusted` says that an admin of the cluster asks.
    pub async fn new(
        shared: &Shared,
        namespace: &Name,
        request: &Apply,
        kept: &[&JobSpec],
        is_trusted: bool,
    ) -> Result<Self> {
        let prunes = request.prune.as_ref().is_some_and(BTreeMap::is_empty);
        // Jobs that have no use for channels can be applied while the database is down.
        if !prunes && request.channels.is_empty() && request.jobs.values().all(|job| job.alerts.notify.is_empty()) {
            return Ok(Self::default());
        }
        let before = shared.database.stored_channels(namespace).await?;
        let mut after = before.clone();
        for (name, channel) in &request.channels {
            let refuse = |problem: String| Error::invalid(format!("channel `{name}`: {problem}"));
            channel.fault().map_or(Ok(()), |fault| Err(refuse(fault)))?;
            let stored = before.get(name).filter(|stored| stored.channel.redacted().webhook == channel.webhook);
            let channel = match (&channel.webhook, stored) {
                (Some(Webhook::Hidden { .. }), Some(stored)) => {
                    Channel { webhook: stored.channel.webhook.clone(), ..channel.clone() }
                }
                _ => channel.clone(),
            };
            // Trust is for one URL. An admin gives it only to a URL that the admin could see.
            let has_seen = !matches!(request.channels[name].webhook, Some(Webhook::Hidden { .. }));
            let was_trusted =
                before.get(name).is_some_and(|old| old.is_trusted && old.channel.webhook == channel.webhook);
            let channel = StoredChannel { channel, is_trusted: was_trusted || (is_trusted && has_seen) };
            shared.notifier.check(namespace, &channel).await.map_err(|error| refuse(format!("{error:#}")))?;
            after.insert(name.clone(), channel);
        }
        let specs = || request.jobs.values().chain(kept.iter().copied());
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
                return Err(Error::in_field(job, "alerts.notify", problem));
            }
        }
        let named = request.channels.keys().chain(before.keys().filter(|name| !after.contains_key(*name)));
        Ok(Self { named: named.cloned().collect(), before, after })
    }

    pub async fn store(&self, database: &Database, namespace: &Name) -> Result<()> {
        let changed = self.named.iter().filter(|name| self.before.get(*name) != self.after.get(*name));
        let changed: Vec<_> = changed.map(|name| (name, self.after.get(name))).collect();
        Ok(database.set_channels(namespace, &changed).await?)
    }

    pub fn changes(&self) -> impl Iterator<Item = Change> {
        self.named.iter().map(|name| {
            let [before, after] = [&self.before, &self.after].map(|all| all.get(name).map(|stored| &stored.channel));
            let (change, fields) = match (before, after) {
                (None, _) => (ChangeKind::Created, Vec::new()),
                (_, None) => (ChangeKind::Deleted, Vec::new()),
                (before, after) if before == after => (ChangeKind::Unchanged, Vec::new()),
                (Some(before), Some(after)) => (ChangeKind::Updated, diff(&before.redacted(), &after.redacted())),
            };
            Change { fields, channel: true, ..Change::new(name, change, 0) }
        })
    }
}

impl NamespaceService {
    async fn channel(&self, name: &Name) -> Result<StoredChannel> {
        let missing = || Error::not_found(format!("there is no channel `{name}`; `daphnis channel list` lists them"));
        self.database.stored_channels(self.name()).await?.remove(name).ok_or_else(missing)
    }

    /// Sends a test message to the channel now, and returns the result.
    pub(super) async fn test_channel(&self, name: &Name) -> Result<()> {
        let stored = self.channel(name).await?;
        let (notice, recipients) = (Notice::test(self.name(), name, &stored.channel), stored.channel.email.clone());
        let recipients = recipients.map_or_else(|| vec![String::new()], |to| to.0);
        let sends =
            recipients.iter().map(|recipient| self.shared.notifier.send(self.name(), &stored, recipient, &notice));
        let errors: Vec<String> =
            join_all(sends).await.into_iter().filter_map(|sent| Some(format!("{:#}", sent.err()?))).collect();
        let error = (!errors.is_empty()).then(|| errors.join("; "));
        self.database.record_test(self.name(), name, error.as_deref()).await?;
        error.map_or(Ok(()), |error| {
            Err(Error::new(ErrorKind::ChannelFailed, format!("channel `{name}` did not take it: {error}")))
        })
    }

    pub(super) async fn raise_alarm(&self, subject: Name, shard: Option<u32>, detail: &str) -> Result<()> {
        let detail = detail.chars().take(DETAIL_CHARS).collect::<String>().into();
        let what = What::Alarm { event: AlertEvent::Raised, run: None, shard, detail };
        let event = Event { subject: Subject::Job(subject), uid: new_uid(), at: daphnis_clock::wall(), what };
        let stored = self.store.commit(Txn { ops: Vec::new(), events: vec![event] }).await;
        stored.map_err(|rejection| Error::unavailable(rejection.to_string()))
    }

    pub(super) async fn delete_channel(&self, name: &Name) -> Result<Change> {
        let _lock = self.lock_definitions().await?;
        self.channel(name).await?;
        if let Some(job) = self
            .catalog
            .all_jobs()
            .await?
            .values()
            .find(|job| !job.control.deleted && job.spec.alerts.notify.contains(name))
        {
            return Err(Error::conflict(format!("job `{}` notifies channel `{name}`; change it first", job.name)));
        }
        self.database.set_channels(self.name(), &[(name, None)]).await?;
        Ok(Change { channel: true, ..Change::new(name, ChangeKind::Deleted, 0) })
    }
}
