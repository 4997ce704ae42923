//! The bodies that are about alerts, channels and silences.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    alert::{AlertEvent, Channel, Closure},
    explanation::AlertDetail,
    name::{Name, Uid},
    rendered::Rendered,
    run::RunId,
    selector::Selector,
    time::{Span, Zone},
};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AlertQuery {
    /// A job or an executor.
    pub subject: Option<Name>,
    /// Only the subjects whose name has this text, in any letter case.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub search: Option<String>,
    /// Leaves out those that are over.
    pub open: bool,
    pub limit: Option<u32>,
    /// From the `Link` header of the page before.
    pub cursor: Option<String>,
    /// Writes the times within sentences in the job's zone. Fields that hold a time stay in UTC.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub local_times: bool,
}

/// One period of one kind of trouble with one job or executor.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AlertRow {
    pub id: String,
    pub event: AlertEvent,
    /// A job, or for `executor_lost`, `executor_unhealthy` and `history_gap` an executor. For
    /// `certificate_expiring` an executor or a server, and for `store_went_back` and `database_went_back` the namespace.
    pub subject: Name,
    /// How often it has happened: once for each shard of each run.
    pub count: u64,
    /// The latest run that it happened to.
    pub run: Option<RunId>,
    pub detail: Rendered<AlertDetail>,
    #[schemars(with = "String")]
    pub first_at: Timestamp,
    #[schemars(with = "String")]
    pub last_at: Timestamp,
    #[schemars(with = "Option<String>")]
    pub resolved_at: Option<Timestamp>,
    /// A live drill has caused it.
    #[serde(default)]
    pub drill: bool,
    /// It has ended for this reason, and not because the trouble is over.
    #[serde(default)]
    pub closed_because: Option<Closure>,
    /// It is open, and a silence keeps it from being sent.
    #[serde(default)]
    pub silenced: bool,
    /// The zone of the job, for showing its times.
    #[serde(default)]
    pub timezone: Zone,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ChannelRow {
    pub name: Name,
    pub channel: Channel,
    /// Messages that have yet to be accepted.
    pub pending: u32,
    #[schemars(with = "Option<String>")]
    pub last_sent_at: Option<Timestamp>,
    /// Why the latest message was not accepted.
    pub error: Option<String>,
    /// How many messages were given up, for as long as history is kept.
    #[serde(default)]
    pub dropped: u32,
    /// The newest few of those.
    #[serde(default)]
    pub last_dropped: Vec<DroppedMessage>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DroppedMessage {
    /// When the message was written.
    #[schemars(with = "String")]
    pub at: Timestamp,
    pub title: String,
    pub error: String,
}

/// With neither `job` nor `selector`, all alerts of the namespace are silenced.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SilenceRequest {
    pub job: Option<Name>,
    pub selector: Option<Selector>,
    #[serde(rename = "for")]
    pub length: Span,
    pub reason: Option<String>,
}

/// While a silence lasts, no channel is told of new trouble with its jobs.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SilenceRow {
    #[schemars(with = "String")]
    pub id: Uid,
    pub job: Option<Name>,
    pub selector: Option<Selector>,
    pub reason: Option<String>,
    pub by: String,
    #[schemars(with = "String")]
    pub since: Timestamp,
    #[schemars(with = "String")]
    pub until: Timestamp,
}

impl SilenceRow {
    /// `labels` is `None` if the subject is not a job.
    pub fn covers(&self, subject: &Name, labels: Option<&std::collections::BTreeMap<String, String>>) -> bool {
        self.job.as_ref().is_none_or(|job| job == subject && labels.is_some())
            && self.selector.as_ref().is_none_or(|selector| labels.is_some_and(|labels| selector.matches(labels)))
    }
}
