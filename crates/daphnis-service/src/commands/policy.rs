//! A policy says which role a command needs, and what the audit trail records about the command.

use std::fmt::Display;

use daphnis_model::{
    access::Role::{self, Admin, Editor, Operator},
    api::{Apply, Change, ChangeKind, ShardName, Switched},
    count,
    name::Name,
};

use crate::{
    auth::principal::Principal,
    commands::{
        command::{Command, Operation},
        reply::Reply,
    },
};

pub const DETAIL_CHARS: usize = 1000;
const NAMED_JOBS: usize = 20;

pub struct Policy {
    pub role: Role,
    /// The role is needed in this namespace. `None` means that the role is needed for the whole cluster.
    pub scope: Option<Name>,
    /// The entry goes into the audit trail of this namespace.
    pub trail: Option<Name>,
    pub action: &'static str,
    pub target: Option<Name>,
    /// This text describes what was asked for, in addition to the action and the target.
    pub detail: String,
    /// A dry run changes nothing, so it is recorded only if it is denied.
    pub is_dry_run: bool,
}

impl Command {
    /// This match has no catch-all arm, so a new command does not compile until it has a role and an audit entry.
    pub(crate) fn policy(&self, principal: &Principal) -> Policy {
        use Operation::*;
        let (namespace, policy) = match self {
            Self::CreateToken(request) => {
                (request.namespace.as_ref(), Policy::new(Admin, "create-token", &request.name))
            }
            Self::RevokeToken { name, namespace } => {
                (namespace.as_ref().or(principal.namespace.as_ref()), Policy::new(Admin, "revoke-token", name))
            }
            Self::CreateNamespace(name) => (Some(name), Policy::new(Admin, "create-namespace", name)),
            // The admin of a namespace may not delete it.
            Self::DeleteNamespace(name) => {
                return Policy { trail: Some(name.clone()), ..Policy::new(Admin, "delete-namespace", name) };
            }
            Self::InNamespace(name, operation) => (
                Some(name),
                match operation {
                    Apply(request) => Policy::of_apply(request),
                    Rollback { job, request } => {
                        Policy::new(Editor, "rollback", job).with("to revision", Some(request.revision))
                    }
                    DeleteJob { job, .. } => Policy::new(Editor, "delete", job),
                    DeleteJobs { .. } | DeleteAllJobs => Policy::new(Editor, "delete", None),
                    Restore { dry_run } => Policy::new(Admin, "restore", None).dry_run(*dry_run),
                    SetEnabled { job, enabled } => {
                        Policy::new(Operator, if *enabled { "enable" } else { "disable" }, job)
                    }
                    SetAllEnabled { jobs, enabled } => {
                        Policy::new(Operator, if *enabled { "enable" } else { "disable" }, None).naming(jobs.iter())
                    }
                    Trigger { job, request } => Policy::new(Operator, "trigger", job)
                        .shards(&request.shards)
                        .with("keys given", request.shards_from.as_ref().map(Vec::len))
                        .flag("force", request.force)
                        .with("at", request.at.as_ref())
                        .flag("no downstream", request.no_downstream)
                        .with("param", request.param.as_ref()),
                    ForceStop { job, request } => {
                        Policy::new(Operator, "force-stop", job).with("run", request.run).shards(&request.shards)
                    }
                    Rerun { job, request } => Policy::new(Operator, "rerun", job)
                        .with("run", Some(request.run))
                        .shards(&request.shards)
                        .flag("no downstream", request.no_downstream),
                    Backfill { job, request } => Policy::new(Operator, "backfill", job)
                        .with("from", Some(&request.from))
                        .with("to", Some(&request.to))
                        .flag("force", request.force)
                        .flag("also succeeded", request.also_succeeded)
                        .flag("also excluded", request.also_excluded)
                        .flag("although disabled", request.although_disabled)
                        .flag("no downstream", request.no_downstream)
                        .dry_run(request.dry_run),
                    SetDrained { executor, drained } => {
                        Policy::new(Operator, if *drained { "drain" } else { "undrain" }, executor)
                    }
                    Restart { executor } => Policy::new(Operator, "restart", executor),
                    DeclareDead { executor, dry_run } => Policy::new(Admin, "declare-dead", executor).dry_run(*dry_run),
                    Rebalance => Policy::new(Operator, "rebalance", None),
                    RaiseAlarm { subject, .. } => Policy::new(Operator, "raise-alarm", subject),
                    TestChannel(channel) => Policy::new(Operator, "test-channel", channel),
                    DeleteCalendar(calendar) => Policy::new(Editor, "delete-calendar", calendar),
                    DeletePool(pool) => Policy::new(Editor, "delete-pool", pool),
                    DeleteChannel(channel) => Policy::new(Editor, "delete-channel", channel),
                },
            ),
        };
        Policy { scope: namespace.cloned(), trail: namespace.cloned(), ..policy }
    }
}

impl Policy {
    pub fn new<'a>(role: Role, action: &'static str, target: impl Into<Option<&'a Name>>) -> Self {
        let target = target.into().cloned();
        Self { role, scope: None, trail: None, action, target, detail: String::new(), is_dry_run: false }
    }

    fn of_apply(request: &Apply) -> Self {
        let is_single = request.jobs.len() + request.channels.len() == 1
            && request.calendars.is_empty()
            && request.pools.is_empty()
            && request.prune.is_none();
        let target = request.jobs.keys().chain(request.channels.keys()).next().filter(|_| is_single);
        Self::new(Editor, "apply", target)
            .with("prune", request.prune.as_ref().map(|labels| format!("{labels:?}")))
            .naming(request.jobs.keys().filter(|_| !is_single))
            .dry_run(request.dry_run)
    }

    /// The entry names the jobs, because any of them may have changed if the command stops half way.
    fn naming<'a>(self, mut jobs: impl Iterator<Item = &'a Name>) -> Self {
        let names: Vec<&str> = jobs.by_ref().take(NAMED_JOBS).map(|name| &**name).collect();
        let more = if jobs.next().is_some() { " and more" } else { "" };
        self.with("jobs", (!names.is_empty()).then(|| names.join(", ") + more))
    }

    fn dry_run(self, is_dry_run: bool) -> Self {
        Self { is_dry_run, ..self }
    }

    fn with(self, label: &str, value: Option<impl Display>) -> Self {
        Self { detail: join(&self.detail, &value.map(|value| format!("{label} {value}")).unwrap_or_default()), ..self }
    }

    fn flag(self, label: &str, is_set: bool) -> Self {
        Self { detail: join(&self.detail, if is_set { label } else { "" }), ..self }
    }

    fn shards(self, shards: &[ShardName]) -> Self {
        let names: Vec<String> = shards.iter().map(ToString::to_string).collect();
        self.with("shards", (!shards.is_empty()).then(|| format!("[{}]", names.join(", "))))
    }
}

impl Reply {
    /// Returns what the audit trail says of the outcome. It never includes a secret.
    pub(crate) fn describe(&self) -> String {
        match self {
            Self::Done | Self::Token(_) | Self::Namespace(_) => String::new(),
            Self::Change(change) => describe_change(change),
            Self::Changes(changes) => match &changes[..] {
                [only] => describe_change(only),
                _ => count(
                    changes.iter().filter(|change| change.change != ChangeKind::Unchanged).count() as u64,
                    "change",
                ),
            },
            Self::Switched(Switched { changes, refused }) => join(
                &Self::Changes(changes.clone()).describe(),
                &Some(refused.len())
                    .filter(|count| *count > 0)
                    .map(|count| format!("{count} refused"))
                    .unwrap_or_default(),
            ),
            Self::Accepted(accepted) => format!("run {}", accepted.run),
            Self::Stop(stop) => format!("reached {}", count(stop.reached.unwrap_or(0), "shard")),
            Self::Backfill(plan) => count(plan.stretches.iter().map(|stretch| stretch.fires).sum::<u64>(), "fire"),
            Self::DeclaredDead(dead) => format!("released {}", count(dead.released.values().sum::<u32>(), "shard")),
            Self::NewToken(new) => join(
                &format!("role {}", new.row.role),
                &new.row.expires_at.map(|at| format!("until {at:.0}")).unwrap_or_default(),
            ),
        }
    }
}

/// Names the changed fields without their values, which may be secret.
pub fn describe_change(whole @ Change { change, revision, fields, .. }: &Change) -> String {
    let fields: Vec<&str> = fields.iter().map(|field| &*field.field).collect();
    join(
        &whole
            .other_subject()
            .map_or_else(|| format!("{change}, revision {revision}"), |subject| format!("{subject} {change}")),
        &fields.join(", "),
    )
}

pub fn join(first: &str, second: &str) -> String {
    let mut parts: Vec<&str> = [first.trim_end(), second].into_iter().filter(|part| !part.is_empty()).collect();
    parts.dedup();
    parts.join("; ").chars().take(DETAIL_CHARS).collect()
}
