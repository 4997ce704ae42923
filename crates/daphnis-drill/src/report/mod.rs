//! A drill's result: as rows of a table, and as one HTML page that needs nothing else.

mod timeline;

use daphnis_model::{count, time::to_the_second};
use daphnis_report::duration;
use maud::{Markup, html};
use serde::Serialize;

use crate::{Finding, Options, Scenario, jobs::SHARDS};

pub const COLUMNS: [&str; 9] =
    ["Scenario", "Result", "Session", "Faults", "Failover", "Fires due", "Overlaps", "Lost fires", "Leftovers"];
const LISTED_BREACHES: usize = 50;

#[derive(Debug, Serialize)]
pub struct Report {
    pub version: &'static str,
    pub host: String,
    pub started_at: String,
    /// `None` for the drill's own ensemble.
    pub zookeeper: Option<String>,
    /// Of the random mix, if it was asked for.
    pub seed: Option<u64>,
    pub is_interrupted: bool,
    pub findings: Vec<Finding>,
    /// What went wrong with the drill itself.
    pub problems: Vec<String>,
}

impl Finding {
    /// Its cells under [`COLUMNS`].
    pub fn row(&self) -> [String; 9] {
        [
            self.scenario.to_string(),
            if self.has_passed() { "passed" } else { "FAILED" }.into(),
            self.session_timeout.to_string(),
            self.faults().to_string(),
            self.failovers.iter().copied().max().map_or("-".into(), duration),
            self.fires_due.to_string(),
            self.overlaps.len().to_string(),
            self.lost.len().to_string(),
            self.leftovers.len().to_string(),
        ]
    }
}

impl Report {
    pub(crate) fn new(options: &Options) -> Self {
        Self {
            version: env!("CARGO_PKG_VERSION"),
            host: nix::unistd::gethostname().map(|name| name.to_string_lossy().into()).unwrap_or_default(),
            started_at: to_the_second(daphnis_sandbox::now()),
            zookeeper: options.zookeeper.clone(),
            seed: options.scenarios.contains(&Scenario::Random).then_some(options.seed),
            is_interrupted: false,
            findings: Vec::new(),
            problems: Vec::new(),
        }
    }

    pub fn has_passed(&self) -> bool {
        !self.is_interrupted && self.problems.is_empty() && self.findings.iter().all(Finding::has_passed)
    }

    pub fn verdict(&self) -> String {
        let (played, failed) =
            (self.findings.len() as u64, self.findings.iter().filter(|finding| !finding.has_passed()).count());
        if failed > 0 {
            format!("A promise was broken in {failed} of {}.", count(played, "scenario"))
        } else if self.has_passed() {
            let faults: usize = self.findings.iter().map(Finding::faults).sum();
            format!("Every promise held, through {} in {}.", count(faults as u64, "fault"), count(played, "scenario"))
        } else {
            format!("The drill is incomplete. It passed {} before it ended.", count(played, "scenario"))
        }
    }

    pub fn to_html(&self) -> String {
        let body = html! {
            p.verdict.passed[self.has_passed()] { (self.verdict()) }
            @for problem in &self.problems { p.breach { (problem) } }
            (self.setting())
            (self.summary())
            (method())
            @for (number, finding) in self.findings.iter().enumerate() { (section(number, finding)) }
        };
        daphnis_report::page("Daphnis failover drill", &self.started_at, body)
    }

    fn setting(&self) -> Markup {
        html! {
            dl {
                div { dt { "Started" } dd { (self.started_at) } }
                div { dt { "Host" } dd { (self.host) } }
                div { dt { "Daphnis" } dd { (self.version) } }
                div { dt { "ZooKeeper" } dd { (self.zookeeper.as_deref().unwrap_or("three servers of the drill's own")) } }
                @if let Some(seed) = self.seed { div { dt { "Seed" } dd { (seed) } } }
            }
        }
    }

    fn summary(&self) -> Markup {
        html! {
            div.scroll { table {
                thead { tr { @for column in COLUMNS { th { (column) } } } }
                tbody { @for (number, finding) in self.findings.iter().enumerate() {
                    @let [scenario, result, cells @ ..] = finding.row();
                    tr {
                        td { a href={ "#s" (number) } { (scenario) } }
                        td.result.passed[finding.has_passed()] { (result) }
                        @for cell in cells { td { (cell) } }
                    }
                } }
            } }
        }
    }
}

fn method() -> Markup {
    html! {
        h2 { "How this was judged" }
        p {
            "Each scenario ran a fresh fleet of real processes with two jobs of " (SHARDS) " shards. " code { "tick" }
            " fires every second. " code { "long" } " works, ignoring SIGTERM, until it is force-stopped. "
            "Every attempt wrote its own start, heartbeats and end to a file that Daphnis never reads, "
            "and the figures and timelines come from that file."
        }
        ul {
            li { b { "Failover: " } "from the fault until the last of the victim's " code { "long" } " shards was at work again. "
                "The other executors' shards had to go on unbroken." }
            li { b { "Overlaps: " } "each attempt held a kernel lock on its shard. "
                "This counts those that found it taken, or whose fencing number was not above the one before." }
            li { b { "Lost fires: " } "fires of " code { "tick" } " that some shard never finished, "
                "or that history does not show as succeeded. " b { "Fires due" } " counts each shard of each fire." }
            li { b { "Stop: " } "each scenario ended with a force-stop. When Daphnis reported it done, every shard had to be "
                "silent, with its clean-up hook run after its last heartbeat." }
            li { b { "Leftovers: " } "processes and znodes still there after the jobs were deleted and the fleet was shut down." }
        }
    }
}

fn section(number: usize, finding: &Finding) -> Markup {
    html! {
        section id={ "s" (number) } {
            h2 { (finding.scenario) " " span.result.passed[finding.has_passed()] { (finding.row()[1]) } }
            p {
                (finding.scenario.description()) ". The session timeout was " (finding.session_timeout) ". "
                (count(finding.spells.len() as u64, "attempt")) " ran."
                @for failover in &finding.failovers { " A failover took " b { (duration(*failover)) } "." }
                @if finding.repeats > 0 {
                    " " (count(finding.repeats, "finished attempt")) " ran again, as the executor failed before it could record the outcome."
                }
            }
            @for breach in finding.breaches().take(LISTED_BREACHES) { p.breach { (breach) } }
            (timeline::draw(finding))
            @for (name, log) in &finding.logs { details { summary { "What " (name) " said" } pre.scroll { (log) } } }
        }
    }
}
