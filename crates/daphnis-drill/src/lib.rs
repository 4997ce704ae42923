//! Failover drills: a scratch fleet, real faults, and a verdict from what the jobs themselves witnessed.

mod faults;
mod jobs;
mod judge;
mod outages;
mod random;
mod report;
mod rig;
mod scenario;
mod seats;

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, bail};
use daphnis_model::time::Span;
use daphnis_sandbox::Ensemble;
pub use judge::Finding;
pub use report::{COLUMNS, Report};
use rig::Rig;
pub use scenario::Scenario;

pub struct Options {
    /// The binary that the fleet runs.
    pub binary: PathBuf,
    /// With none, the drill starts an ensemble of its own.
    pub zookeeper: Option<String>,
    /// Empty for those of the default set that can be run.
    pub scenarios: Vec<Scenario>,
    /// Replaces each scenario's own.
    pub session_timeout: Option<Span>,
    /// Of the random mix.
    pub seed: u64,
    pub duration: Duration,
}

/// Runs the drill, telling `progress` what it does. Once `interrupted` is ready, it cleans up and reports on the
/// scenarios that it has finished.
pub async fn run(options: &Options, progress: &dyn Fn(&str), interrupted: impl Future<Output = ()>) -> Result<Report> {
    let is_possible = |scenario: &Scenario| options.zookeeper.is_none() || !scenario.harms_zookeeper();
    if let Some(scenario) = options.scenarios.iter().find(|scenario| !is_possible(scenario)) {
        bail!(
            "`{scenario}` harms ZooKeeper itself, so it runs only on the drill's own ensemble; leave out --zookeeper"
        );
    }
    let mut scenarios = options.scenarios.clone();
    if scenarios.is_empty() {
        scenarios.extend(Scenario::all().filter(|scenario| is_possible(scenario) && scenario.is_default()));
    }
    let mut report = Report::new(options);
    let mut interrupted = std::pin::pin!(interrupted);
    let mut ensemble = None;
    if options.zookeeper.is_none() {
        progress("starting three ZooKeeper servers");
        tokio::select! {
            started = Ensemble::start(3) => ensemble = Some(started?),
            () = &mut interrupted => report.is_interrupted = true,
        }
    }
    for (number, scenario) in (1..).zip(&scenarios) {
        if report.is_interrupted {
            break;
        }
        let say = |text: &str| progress(&format!("[{number}/{}] {scenario}: {text}", scenarios.len()));
        let mut rig = Rig::new(options, *scenario, ensemble.as_mut(), &say).await?;
        tokio::select! {
            finding = rig.play() => {
                say(&finding.verdict());
                report.findings.push(finding);
            }
            () = &mut interrupted => {
                say("interrupted; cleaning up");
                report.is_interrupted = true;
            }
        }
        if let Err(error) = rig.dismantle().await {
            say(&format!("{error:#}"));
            report.problems.push(format!("{error:#}"));
        }
    }
    Ok(report)
}
