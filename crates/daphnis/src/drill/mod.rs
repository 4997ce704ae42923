//! `daphnis drill`.

mod live;

use std::process::ExitCode;

use anyhow::Result;
use daphnis_drill::{COLUMNS, Finding, Options, Scenario};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    cli::{Drill, Global},
    output,
    report::ReportFile,
};

pub async fn run(global: &Global, arguments: Drill) -> Result<ExitCode> {
    if arguments.list {
        return print_list(global, arguments.live).map(|()| ExitCode::SUCCESS);
    }
    let file = ReportFile::create(&arguments.report)?;
    if arguments.live {
        return live::run(global, arguments, file).await;
    }
    let Drill { scenarios, zookeeper, session_timeout, seed, duration, .. } = arguments;
    let seed = seed.unwrap_or(daphnis_store::new_uid().0 as u32 as u64);
    let options = Options {
        binary: std::env::current_exe()?,
        zookeeper,
        scenarios,
        session_timeout,
        seed,
        duration: duration.duration(),
    };
    let report = daphnis_drill::run(&options, &|step| output::advise(step), interruption()?).await?;
    let place = file.write(&report.to_html())?;

    let header = COLUMNS.map(str::to_uppercase);
    let shown = if global.json {
        output::json(&report)
    } else {
        output::table(header.each_ref().map(String::as_str), report.findings.iter().map(Finding::row))
    };
    let seed = report.seed.map(|seed| format!(" The seed was {seed}.")).unwrap_or_default();
    output::advise(format!("{}{seed} The report is in {place}.", report.verdict()));
    if report.has_passed() { shown.map(|()| ExitCode::SUCCESS) } else { Ok(ExitCode::FAILURE) }
}

/// The future is ready at the first Ctrl-C, or other signal to end.
pub fn interruption() -> Result<impl Future<Output = ()>> {
    let [mut interrupt, mut terminate, mut hangup] =
        [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?];
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
    })
}

fn print_list(global: &Global, is_live: bool) -> Result<()> {
    if is_live {
        return live::print_list(global);
    }
    if global.json {
        let describe = |scenario: Scenario| serde_json::json!({"name": scenario.to_string(), "description": scenario.description(), "needs_own_ensemble": scenario.harms_zookeeper()});
        return output::json(&Scenario::all().map(describe).collect::<Vec<_>>());
    }
    output::table(
        ["SCENARIO", "WHAT HAPPENS"],
        Scenario::all().map(|scenario| [scenario.to_string(), scenario.description()]),
    )
}
