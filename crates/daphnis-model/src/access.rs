//! Who may do what, and the record of what they did.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{name::Name, time::Span};

words! {
    /// Each may do all that those before it may.
    Role {
        /// Reads jobs, runs, logs, alerts and metrics.
        Viewer = "viewer",
        /// Also triggers, stops, reruns, backfills, enables, disables and drains.
        Operator = "operator",
        /// Also changes jobs and channels, and so can run any code on the executors.
        Editor = "editor",
        /// Also manages tokens and namespaces, and reads the audit trail.
        Admin = "admin",
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenRequest {
    pub name: Name,
    pub role: Role,
    /// Left out, the token opens every namespace.
    pub namespace: Option<Name>,
    pub expires: Option<Span>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TokenRow {
    pub name: Name,
    pub role: Role,
    pub namespace: Option<Name>,
    pub created_by: String,
    #[schemars(with = "String")]
    pub created_at: Timestamp,
    #[schemars(with = "Option<String>")]
    pub expires_at: Option<Timestamp>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TokenQuery {
    /// The token's namespace. It is needed only if several tokens have the name.
    pub namespace: Option<Name>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NewToken {
    #[serde(flatten)]
    pub row: TokenRow,
    /// Shown this once. Only its hash is kept.
    pub token: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct NamespaceRow {
    pub name: Name,
    pub jobs: u32,
    pub executors: u32,
    /// 1 at first, and one more each time that a namespace of this name is created again. Its secret depends on this.
    #[serde(default)]
    pub generation: u32,
    /// The command that this row answers has just created it.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub created: bool,
}

/// Says who the caller is.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Caller {
    pub name: String,
    /// Each is a role, with `@` and a namespace unless it holds in all.
    pub roles: Vec<String>,
}

words! {
    AuditResult {
        /// The command was received, and how it went was never learnt.
        Unknown = "unknown",
        Done = "done",
        Failed = "failed",
        Denied = "denied",
    }
}

words! {
    /// What an entry of the audit trail can record.
    Action {
        Acknowledge = "acknowledge",
        Apply = "apply",
        Backfill = "backfill",
        CreateNamespace = "create-namespace",
        CreateToken = "create-token",
        DeclareDead = "declare-dead",
        Delete = "delete",
        DeleteCalendar = "delete-calendar",
        DeleteChannel = "delete-channel",
        DeleteNamespace = "delete-namespace",
        DeletePool = "delete-pool",
        Disable = "disable",
        Drain = "drain",
        Drill = "drill",
        Enable = "enable",
        EndDrill = "end-drill",
        EndSilence = "end-silence",
        ForceStop = "force-stop",
        OpenNamespace = "open-namespace",
        Pause = "pause",
        RaiseAlarm = "raise-alarm",
        Rebalance = "rebalance",
        Reload = "reload",
        Rerun = "rerun",
        Restart = "restart",
        Restore = "restore",
        Resume = "resume",
        RevokeToken = "revoke-token",
        Rollback = "rollback",
        SearchLogs = "search-logs",
        SetSchedule = "set-schedule",
        SignIn = "sign-in",
        SignOut = "sign-out",
        Silence = "silence",
        TestChannel = "test-channel",
        Trigger = "trigger",
        Undrain = "undrain",
    }
}

/// One command.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AuditEntry {
    /// The token's name, `sso:` and a person's name, or the executor whose handler asked.
    pub actor: String,
    pub address: Option<String>,
    pub action: String,
    pub target: Option<String>,
    pub result: AuditResult,
    pub detail: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AuditRow {
    #[schemars(with = "String")]
    pub at: Timestamp,
    pub namespace: Option<Name>,
    #[serde(flatten)]
    pub entry: AuditEntry,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AuditQuery {
    pub namespace: Option<Name>,
    pub actor: Option<String>,
    pub action: Option<String>,
    pub target: Option<String>,
    /// `actor` and `target` then match any part of a name, in any letter case.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub partial: bool,
    pub limit: Option<u32>,
    /// From the `Link` header of the page before.
    pub cursor: Option<String>,
}
