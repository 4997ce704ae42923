//! A policy says which role a command needs, and what the audit trail records about the command.

use std::fmt::Display;

use daphnis_model::{
    access::{
        Action,
        Role::{self, Admin, Editor, Operator, Viewer},
    },
    api::{Apply, Change, ChangeKind, JobChoice, ShardName, Step, StopProgress, Switched},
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
    pub action: Action,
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
                (request.namespace.as_ref(), Policy::new(Admin, Action::CreateToken, &request.name))
            }
            Self::RevokeToken { name, namespace } => {
                (namespace.as_ref().or(principal.namespace.as_ref()), Policy::new(Admin, Action::RevokeToken, name))
            }
            Self::SignOutPerson(name) => (None, Policy::new(Admin, Action::SignOut, name)),
            Self::CreateNamespace(name) => (Some(name), Policy::new(Admin, Action::CreateNamespace, name)),
            // The admin of a namespace may not delete it.
            Self::DeleteNamespace(name) => {
                return Policy { trail: Some(name.clone()), ..Policy::new(Admin, Action::DeleteNamespace, name) };
            }
            Self::InNamespace(name, operation) => (
                Some(name),
                match operation {
                    Apply(request) => Policy::of_apply(request),
                    Rollback { job, request } => {
                        Policy::new(Editor, Action::Rollback, job).with("to revision", Some(request.revision))
                    }
                    DeleteJob { job, .. } => Policy::new(Editor, Action::Delete, job),
                    DeleteJobs { .. } | DeleteAllJobs => Policy::new(Editor, Action::Delete, None),
                    Restore { dry_run } => Policy::new(Admin, Action::Restore, None).dry_run(*dry_run),
                    SetEnabled { job, enabled } => {
                        Policy::new(Operator, if *enabled { Action::Enable } else { Action::Disable }, job)
                    }
                    Reload { job } => Policy::new(Operator, Action::Reload, job),
                    SetAllEnabled { jobs, enabled } => {
                        Policy::new(Operator, if *enabled { Action::Enable } else { Action::Disable }, None)
                            .choosing(jobs)
                    }
                    Trigger { job, request } => Policy::new(Operator, Action::Trigger, job)
                        .shards(&request.shards)
                        .with("keys given", request.shards_from.as_ref().map(Vec::len))
                        .flag("force", request.force)
                        .with("at", request.at.as_ref())
                        .flag("no downstream", request.no_downstream)
                        .with("param", request.param.as_ref()),
                    ForceStop { job, request } => {
                        Policy::new(Operator, Action::ForceStop, job).with("run", request.run).shards(&request.shards)
                    }
                    ForceStopAll(jobs) => Policy::new(Operator, Action::ForceStop, None).choosing(jobs),
                    Pause(request) => Policy::new(Operator, Action::Pause, None)
                        .with("selector", request.selector.as_ref())
                        .with("reason", Some(&request.reason)),
                    Resume(request) => Policy::new(Operator, Action::Resume, None)
                        .with("selector", request.selector.as_ref())
                        .flag("all pauses", request.all),
                    Silence(request) => Policy::new(Operator, Action::Silence, request.job.as_ref())
                        .with("selector", request.selector.as_ref())
                        .with("reason", request.reason.as_ref()),
                    EndSilence(_) => Policy::new(Operator, Action::EndSilence, None),
                    Acknowledge { job, request } => request
                        .runs
                        .iter()
                        .take(NAMED_JOBS)
                        .fold(Policy::new(Operator, Action::Acknowledge, job), |policy, run| {
                            policy.with("run", Some(run))
                        }),
                    // The text is left out, because it may be a secret that somebody is looking for. Only the first
                    // step of a search is recorded.
                    SearchLogs(search) => Policy::new(Viewer, Action::SearchLogs, search.job.as_ref())
                        .with("from", search.since.as_ref())
                        .dry_run(search.cursor.is_some()),
                    Rerun { job, request } => Policy::new(Operator, Action::Rerun, job)
                        .with("run", Some(request.run))
                        .shards(&request.shards)
                        .flag("force", request.force)
                        .flag("no downstream", request.no_downstream),
                    Backfill { job, request } => Policy::new(Operator, Action::Backfill, job)
                        .with("from", Some(&request.from))
                        .with("to", Some(&request.to))
                        .flag("force", request.force)
                        .flag("also succeeded", request.also_succeeded)
                        .flag("also excluded", request.also_excluded)
                        .flag("although disabled", request.although_disabled)
                        .flag("no downstream", request.no_downstream)
                        .dry_run(request.dry_run),
                    SetDrained { executor, drained } => {
                        Policy::new(Operator, if *drained { Action::Drain } else { Action::Undrain }, executor)
                    }
                    Restart { executor } => Policy::new(Operator, Action::Restart, executor),
                    DeclareDead { executor, dry_run } => {
                        Policy::new(Admin, Action::DeclareDead, executor).dry_run(*dry_run)
                    }
                    StartDrill(request) => Policy::new(Admin, Action::Drill, None).dry_run(request.dry_run),
                    AdvanceDrill(_) => Policy::new(Admin, Action::Drill, None),
                    EndDrill(_) => Policy::new(Admin, Action::EndDrill, None),
                    Rebalance => Policy::new(Operator, Action::Rebalance, None),
                    RaiseAlarm { subject, .. } => Policy::new(Operator, Action::RaiseAlarm, subject),
                    TestChannel(channel) => Policy::new(Operator, Action::TestChannel, channel),
                    DeleteCalendar(calendar) => Policy::new(Editor, Action::DeleteCalendar, calendar),
                    DeletePool(pool) => Policy::new(Editor, Action::DeletePool, pool),
                    DeleteChannel(channel) => Policy::new(Editor, Action::DeleteChannel, channel),
                },
            ),
        };
        Policy { scope: namespace.cloned(), trail: namespace.cloned(), ..policy }
    }
}

impl Policy {
    pub fn new<'a>(role: Role, action: Action, target: impl Into<Option<&'a Name>>) -> Self {
        let target = target.into().cloned();
        Self { role, scope: None, trail: None, action, target, detail: String::new(), is_dry_run: false }
    }

    fn of_apply(request: &Apply) -> Self {
        let is_single = request.jobs.len() + request.channels.len() == 1
            && request.calendars.is_empty()
            && request.pools.is_empty()
            && request.prune.is_none();
        let target = request.jobs.keys().chain(request.channels.keys()).next().filter(|_| is_single);
        Self::new(Editor, Action::Apply, target)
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

    fn choosing(self, choice: &JobChoice) -> Self {
        self.naming(choice.jobs.iter()).with("selector", choice.selector.as_ref())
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

fn describe_stop(stop: &StopProgress) -> String {
    format!("reached {}", count(stop.reached.unwrap_or(0), "shard"))
}

impl Reply {
    /// Returns what a command for several jobs has done to each job that it has changed.
    pub(crate) fn by_job(&self) -> Vec<(&Name, String)> {
        match self {
            Self::Changes(changes) | Self::Switched(Switched { changes, .. }) => {
                let changed = changes.iter().filter(|change| change.change != ChangeKind::Unchanged);
                changed.map(|change| (&change.name, describe_change(change))).collect()
            }
            Self::Stops(stopped) => stopped.stops.iter().map(|stop| (&stop.job, describe_stop(stop))).collect(),
            _ => Vec::new(),
        }
    }

    /// Returns what the audit trail says of the outcome. It never includes a secret.
    pub(crate) fn describe(&self) -> String {
        match self {
            Self::Done | Self::Token(_) | Self::Namespace(_) | Self::Matches(_) => String::new(),
            Self::Pauses(pauses) => {
                pauses.iter().map(|pause| format!("for {}", count(pause.jobs, "job"))).collect::<Vec<_>>().join("; ")
            }
            Self::Silence(silence) => format!("until {:.0}", silence.until),
            Self::Acknowledged(acknowledged) => format!("for {}", count(acknowledged.runs, "run")),
            Self::Stops(stopped) => format!("for {}", count(stopped.stops.len() as u64, "job")),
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
            Self::Drill(drill) => match drill.current_step() {
                Some(Step { scenario, executor: Some(executor), .. }) => {
                    format!("drill {}: {scenario} of {executor}", drill.id)
                }
                _ => format!("drill {} is {}", drill.id, drill.state),
            },
            Self::Stop(stop) => describe_stop(stop),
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
fn describe_change(whole @ Change { change, revision, fields, .. }: &Change) -> String {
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
