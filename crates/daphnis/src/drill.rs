//! `daphnis drill`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use daphnis_drill::{COLUMNS, Finding, Options, Scenario};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    cli::{Drill, Global},
    output,
};

pub async fn run(global: &Global, arguments: Drill) -> Result<ExitCode> {
    let Drill { scenarios, list, zookeeper, report: file, session_timeout, seed, duration } = arguments;
    if list {
        return print_list(global).map(|()| ExitCode::SUCCESS);
    }
    // Minutes of drilling should not end in finding that the report has nowhere to go.
    let cannot_write = || format!("cannot write {}; choose another file with --report", file.display());
    let draft = tempfile::Builder::new()
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666))
        .tempfile_in(std::path::absolute(&file)?.with_file_name(""));
    let draft = draft.with_context(cannot_write)?;
    let seed = seed.unwrap_or(daphnis_store::new_uid().0 as u32 as u64);
    let options = Options {
        binary: std::env::current_exe()?,
        zookeeper,
        scenarios,
        session_timeout,
        seed,
        duration: duration.duration(),
    };
    let [mut interrupt, mut terminate, mut hangup] =
        [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?];
    let interrupted = async {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
    };
    let report = daphnis_drill::run(&options, &|step| output::advise(step), interrupted).await?;
    std::fs::write(&draft, report.to_html()).with_context(cannot_write)?;
    draft.persist(&file).with_context(cannot_write)?;

    let header = COLUMNS.map(str::to_uppercase);
    let shown = if global.json {
        output::json(&report)
    } else {
        output::table(header.each_ref().map(String::as_str), report.findings.iter().map(Finding::row))
    };
    let seed = report.seed.map(|seed| format!(" The seed was {seed}.")).unwrap_or_default();
    output::advise(format!("{}{seed} The report is in {}.", report.verdict(), file.display()));
    if report.has_passed() { shown.map(|()| ExitCode::SUCCESS) } else { Ok(ExitCode::FAILURE) }
}

fn print_list(global: &Global) -> Result<()> {
    if global.json {
        let describe = |scenario: Scenario| serde_json::json!({"name": scenario.to_string(), "description": scenario.description(), "needs_own_ensemble": scenario.harms_zookeeper()});
        return output::json(&Scenario::all().map(describe).collect::<Vec<_>>());
    }
    output::table(
        ["SCENARIO", "WHAT HAPPENS"],
        Scenario::all().map(|scenario| [scenario.to_string(), scenario.description()]),
    )
}
