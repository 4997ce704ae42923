//! The flags of the commands for an incident, and of choosing jobs by their labels.

use clap::Args;
use daphnis_model::{
    api::JobChoice,
    name::{Name, Uid},
    run::RunId,
    selector::Selector,
    time::Span,
};

#[derive(Args)]
pub struct Labels {
    /// Only the jobs with this label. Can repeat, and a job must have all of them
    #[arg(long, value_name = "KEY=VALUE")]
    selector: Vec<Selector>,
}

impl Labels {
    pub fn selector(self) -> Option<Selector> {
        (!self.selector.is_empty()).then(|| self.selector.into_iter().collect())
    }
}

#[derive(Args)]
pub struct Choice {
    #[arg(required_unless_present = "selector", conflicts_with = "selector")]
    jobs: Vec<Name>,
    #[command(flatten)]
    labels: Labels,
}

impl From<Choice> for JobChoice {
    fn from(Choice { jobs, labels }: Choice) -> Self {
        Self { jobs, selector: labels.selector() }
    }
}

#[derive(Args)]
pub struct Pause {
    /// Every page of the console shows this
    #[arg(long, value_name = "TEXT", required_unless_present = "list")]
    pub reason: Option<String>,
    #[command(flatten)]
    pub labels: Labels,
    /// List the pauses
    #[arg(long, conflicts_with_all = ["reason", "selector"])]
    pub list: bool,
}

#[derive(Args)]
pub struct Resume {
    #[command(flatten)]
    pub labels: Labels,
    /// End every pause [default: the pause of all jobs, or the one with this selector]
    #[arg(long, conflicts_with = "selector")]
    pub all: bool,
}

#[derive(Args)]
pub struct Silence {
    /// [default: all alerts of the namespace]
    #[arg(conflicts_with = "selector")]
    pub job: Option<Name>,
    #[command(flatten)]
    pub labels: Labels,
    /// How long it lasts, like 2h
    #[arg(long = "for", value_name = "DURATION", required_unless_present_any = ["list", "end"])]
    pub length: Option<Span>,
    /// The list of silences shows this
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
    /// List the silences
    #[arg(long, conflicts_with_all = ["job", "selector", "length", "reason", "end"])]
    pub list: bool,
    /// End this silence now
    #[arg(long, value_name = "ID", conflicts_with_all = ["job", "selector", "length", "reason"])]
    pub end: Option<Uid>,
}

#[derive(Args)]
pub struct Acknowledge {
    /// The job's name
    pub job: Name,
    /// `daphnis runs JOB --unrepaired` lists them
    #[arg(required_unless_present = "all", conflicts_with = "all")]
    pub runs: Vec<RunId>,
    /// All unrepaired runs of the job
    #[arg(long)]
    pub all: bool,
}
