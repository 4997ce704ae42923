//! This module lists every change that a principal can ask for.

use std::collections::BTreeMap;

use daphnis_model::{
    access::TokenRequest,
    api::{
        AcknowledgeRequest, Apply, BackfillRequest, DrillRequest, JobChoice, LogSearch, PauseRequest, RerunRequest,
        ResumeRequest, RollbackRequest, SilenceRequest, StopRequest, TriggerRequest,
    },
    name::{Name, Uid},
};

/// The comment on each variant names the type of its [`Reply`](crate::Reply).
pub enum Command {
    /// The reply is a `NewToken`.
    CreateToken(TokenRequest),
    /// The reply is a `TokenRow`. `namespace` is needed only if several tokens have the name.
    RevokeToken {
        name: Name,
        namespace: Option<Name>,
    },
    /// The reply is a `NamespaceRow`. A namespace that exists stays as it is.
    CreateNamespace(Name),
    /// The reply is a `NamespaceRow`.
    DeleteNamespace(Name),
    /// This ends every sign-in that a person has through single sign-on.
    SignOutPerson(Name),
    InNamespace(Name, Operation),
}

/// An operation is a command within one namespace. If a variant names no type of reply, its reply is `()`.
pub enum Operation {
    /// The reply is a `Vec<Change>`. This creates the namespace if it is missing.
    Apply(Apply),
    /// The reply is a `Vec<Change>`.
    Rollback {
        job: Name,
        request: RollbackRequest,
    },
    /// The reply is a `Change`.
    DeleteJob {
        job: Name,
        if_revision: Option<u32>,
    },
    /// The reply is a `Vec<Change>`. No job is deleted if a remaining job runs after it.
    DeleteJobs {
        jobs: Vec<Name>,
        if_revision: BTreeMap<Name, u32>,
    },
    /// The reply is a `Vec<Change>`.
    DeleteAllJobs,
    /// The reply is a `Vec<Change>`.
    Restore {
        dry_run: bool,
    },
    /// The reply is a `Change`.
    SetEnabled {
        job: Name,
        enabled: bool,
    },
    /// The reply is `()`.
    Reload {
        job: Name,
    },
    /// The reply is a `Switched`.
    SetAllEnabled {
        jobs: JobChoice,
        enabled: bool,
    },
    /// The reply is an `Accepted`.
    Trigger {
        job: Name,
        request: TriggerRequest,
    },
    /// The reply is a `StopProgress`.
    ForceStop {
        job: Name,
        request: StopRequest,
    },
    /// The reply is a `Stopped`.
    ForceStopAll(JobChoice),
    /// The reply is a `Vec<PauseRow>`, with the one pause.
    Pause(PauseRequest),
    /// The reply is a `Vec<PauseRow>`, with the pauses that have ended.
    Resume(ResumeRequest),
    /// The reply is a `SilenceRow`.
    Silence(SilenceRequest),
    /// The reply is a `SilenceRow`.
    EndSilence(Uid),
    /// The reply is an `Acknowledged`.
    Acknowledge {
        job: Name,
        request: AcknowledgeRequest,
    },
    /// The reply is a `LogMatches`. A search changes nothing, and is a command only so that it is audited.
    SearchLogs(LogSearch),
    /// The reply is an `Accepted`.
    Rerun {
        job: Name,
        request: RerunRequest,
    },
    /// The reply is a `Backfill`.
    Backfill {
        job: Name,
        request: BackfillRequest,
    },
    SetDrained {
        executor: Name,
        drained: bool,
    },
    Restart {
        executor: Name,
    },
    /// The reply is a `DeclaredDead`.
    DeclareDead {
        executor: Name,
        dry_run: bool,
    },
    Rebalance,
    /// The reply is a `Drill`. No fault has begun yet.
    StartDrill(DrillRequest),
    /// The reply is a `Drill`. This judges the last fault, and then begins the next one or ends the drill.
    AdvanceDrill(Uid),
    /// The reply is a `Drill`.
    EndDrill(Uid),
    RaiseAlarm {
        subject: Name,
        shard: Option<u32>,
        detail: String,
    },
    TestChannel(Name),
    /// The reply is a `Change`.
    DeleteChannel(Name),
    /// The reply is a `Change`.
    DeleteCalendar(Name),
    /// The reply is a `Change`.
    DeletePool(Name),
}

impl Operation {
    /// Returns whether this is refused while the store has an old copy of the namespace. A restore would undo it.
    pub(crate) fn needs_true_store(&self) -> bool {
        use Operation::*;
        let is_about_alerts =
            matches!(self, Silence(_) | EndSilence(_) | TestChannel(_) | RaiseAlarm { .. } | Acknowledge { .. });
        !is_about_alerts && !matches!(self, Restore { .. } | Pause(_) | Resume(_) | SetDrained { .. } | SearchLogs(_))
    }
}
