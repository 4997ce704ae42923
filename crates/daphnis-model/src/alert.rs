//! What people are told about, and where.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use crate::job::values::{Recipients, Webhook};
use crate::{
    is_default,
    level::Level,
    limits::ALERT_LOG_LINES,
    name::Name,
    time::{Span, TimeOfDay},
};

words! {
    /// Something that a person should hear of.
    AlertEvent {
        Failed = "failed",
        TimedOut = "timed_out",
        Lost = "lost",
        Missed = "missed",
        Skipped = "skipped",
        /// An attempt wrote something, as cron mails it.
        Output = "output",
        /// A shard has run for longer than `slower_than` or, with no such setting, seems to hang.
        Slow = "slow",
        /// The run that is due has not succeeded by `done_by`.
        Overdue = "overdue",
        /// No executor is eligible.
        Unplaced = "unplaced",
        Unkillable = "unkillable",
        /// A handler raised an alarm.
        Raised = "raised",
        ExecutorLost = "executor_lost",
        /// Outcomes wait on an executor's disk, or were lost there.
        HistoryGap = "history_gap",
        /// An executor cannot start the job, so its shards run on the others.
        CannotStart = "cannot_start",
        /// An executor can start nothing, and takes no work.
        ExecutorUnhealthy = "executor_unhealthy",
        /// A shard of a service has ended three times in a row, each time within a minute.
        CrashLoop = "crash_loop",
        /// A certificate of a server or of an executor expires within 30 days.
        CertificateExpiring = "certificate_expiring",
        /// ZooKeeper's data has been replaced by an old copy. Nothing starts until `daphnis restore`.
        StoreWentBack = "store_went_back",
        /// The database has been put back from a backup, so history has a gap.
        DatabaseWentBack = "database_went_back",
    }
}

impl AlertEvent {
    /// It is everyday for most jobs, so it is noticed only for those that ask.
    pub fn is_opt_in(self) -> bool {
        matches!(self, Self::Output | Self::Skipped)
    }

    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::TimedOut | Self::Lost)
    }

    pub fn is_about_executor(self) -> bool {
        matches!(self, Self::ExecutorLost | Self::HistoryGap | Self::ExecutorUnhealthy)
    }

    /// It threatens every job of the namespace, so every channel gets it.
    pub fn is_for_everybody(self) -> bool {
        matches!(self, Self::CertificateExpiring | Self::StoreWentBack | Self::DatabaseWentBack)
    }

    pub fn is_about_job(self) -> bool {
        !self.is_about_executor() && !self.is_for_everybody()
    }

    /// What to call it in a refusal, and its level, unless every version knows this event.
    pub fn required_level(self) -> Option<(String, Level)> {
        let level = match self {
            Self::CannotStart | Self::ExecutorUnhealthy => Level::OUTAGES,
            Self::Overdue => Level::CHAINS,
            Self::CrashLoop => Level::LIMITS,
            _ if self.is_for_everybody() => Level::DRILLS,
            _ => return None,
        };
        Some((format!("the alert event `{self}`"), level))
    }
}

/// Who hears of this job's trouble.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Alerts {
    /// Channels, by name.
    #[serde(skip_serializing_if = "is_default")]
    pub notify: Vec<Name>,
    /// Default: failed, timed_out, lost and missed. Slow, overdue, unplaced, unkillable, raised, cannot_start,
    /// executor_unhealthy and crash_loop are always sent.
    #[serde(skip_serializing_if = "is_default")]
    pub events: Option<Vec<AlertEvent>>,
    /// A shard that runs for longer raises `slow`, and goes on. By default, only a run that seems to hang does.
    #[serde(skip_serializing_if = "is_default")]
    pub slower_than: Option<Span>,
    /// A time of day in the job's zone. If the run that is due has not succeeded by then, `overdue` is raised.
    #[serde(skip_serializing_if = "is_default")]
    pub done_by: Option<TimeOfDay>,
}

impl Alerts {
    pub fn covers(&self, event: AlertEvent) -> bool {
        use AlertEvent::*;
        matches!(event, Slow | Overdue | Unplaced | Unkillable | Raised | CannotStart | ExecutorUnhealthy | CrashLoop)
            || self.events.as_deref().unwrap_or(&[Failed, TimedOut, Lost, Missed]).contains(&event)
    }
}

words! {
    /// The shape of a webhook's body.
    Format {
        Json = "json",
        Slack = "slack",
        DingTalk = "dingtalk",
        WeCom = "wecom",
        Feishu = "feishu",
        PagerDuty = "pagerduty",
    }
}

words! {
    Language {
        English = "en",
        Chinese = "zh",
    }
}

words! {
    /// Why an alert was closed although its trouble is not known to be over.
    Closure {
        Disabled = "disabled",
        Deleted = "deleted",
        Acknowledged = "acknowledged",
        /// The service has been stopped.
        Stopped = "stopped",
        /// The executor is gone.
        Gone = "gone",
        /// It was a remark, or other trouble has taken its place.
        Expired = "expired",
    }
}

/// Where alerts go. One of `webhook` and `email` is required, except with `format: pagerduty`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Channel {
    #[serde(skip_serializing_if = "is_default")]
    pub webhook: Option<Webhook>,
    /// Default: json.
    #[serde(skip_serializing_if = "is_default")]
    pub format: Option<Format>,
    /// The secret with which a DingTalk or Feishu robot's messages are signed.
    #[serde(skip_serializing_if = "is_default")]
    pub sign: Option<SecretName>,
    /// The integration key of a PagerDuty service.
    #[serde(skip_serializing_if = "is_default")]
    pub routing_key: Option<SecretName>,
    /// Default: en.
    #[serde(skip_serializing_if = "is_default")]
    pub language: Option<Language>,
    /// A message has this many of the last lines of the log of an attempt that went wrong. Default: none.
    #[serde(skip_serializing_if = "is_default")]
    pub log_lines: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub email: Option<Recipients>,
    /// Sent here for the whole namespace, whatever its jobs' `alerts` say.
    #[serde(skip_serializing_if = "is_default")]
    pub events: Vec<AlertEvent>,
}

/// A file in the server's `--secrets-dir`, in the folder of the namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretName {
    pub secret: Name,
}

impl Channel {
    pub fn is_pagerduty(&self) -> bool {
        self.format == Some(Format::PagerDuty)
    }

    pub fn fault(&self) -> Option<String> {
        let is_address = |text: &&String| {
            text.split_once('@').is_some_and(|(user, host)| !user.is_empty() && !host.is_empty())
                && !text.contains(|c: char| c.is_whitespace() || c.is_control() || ",;<>".contains(c))
        };
        let fault = match (&self.webhook, &self.email) {
            (None, None) if !self.is_pagerduty() => "add `webhook` or `email`",
            (Some(_), Some(_)) => "keep only one of `webhook` and `email`",
            (None, Some(_)) if self.format.is_some() => "`format` goes with `webhook`; remove it",
            _ if self.sign.is_some() && !matches!(self.format, Some(Format::DingTalk | Format::Feishu)) => {
                "`sign` goes with `format: dingtalk` or `format: feishu`"
            }
            _ if self.routing_key.is_some() != self.is_pagerduty() => {
                "`routing_key` and `format: pagerduty` go together"
            }
            _ if self.log_lines > Some(ALERT_LOG_LINES) => "`log_lines` is over the limit of 100",
            _ if self.events.iter().any(|event| event.is_opt_in()) => {
                "`output` and `skipped` are not for a whole namespace; put them in a job's `alerts`"
            }
            (None, Some(Recipients(to))) if to.is_empty() => "`email` names nobody",
            (None, Some(Recipients(to))) => {
                return to.iter().find(|text| !is_address(text)).map(|text| format!("{text:?} is not a mail address"));
            }
            (_, None) => return None,
        };
        Some(fault.into())
    }

    /// As it may be shown. Whoever has a webhook's URL can post to it, so only its host is.
    pub fn redacted(&self) -> Self {
        let hide = |webhook: &Webhook| match webhook {
            Webhook::Url(url) => Webhook::Hidden {
                hidden: url::Url::parse(url).map(|url| url.origin().ascii_serialization()).unwrap_or_default(),
            },
            other => other.clone(),
        };
        Self { webhook: self.webhook.as_ref().map(hide), ..self.clone() }
    }
}
