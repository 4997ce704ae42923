//! `daphnis drill --live`. The server orders and judges each fault, and this command tells it when to go on.

use std::process::ExitCode;

use anyhow::Result;
use daphnis_model::{
    api::{Drill, DrillRequest, DrillState, Report, Risk, Step},
    drill::LiveScenario,
};
use daphnis_report::duration;

use crate::{
    cli::{self, Global, Usage},
    client::Client,
    output::{self, or_dash},
    remote::progress::{Poll, wait},
    report::{ReportFile, finish},
};

const LISTED_RISKS: usize = 30;

pub fn print_list(global: &Global) -> Result<()> {
    let all = LiveScenario::ALL.iter().map(|scenario| [scenario.to_string(), scenario.description().into()]);
    if global.json {
        return output::json(&Vec::from_iter(
            all.map(|[name, text]| serde_json::json!({"name": name, "description": text})),
        ));
    }
    output::table(["SCENARIO", "WHAT HAPPENS"], all)
}

pub async fn run(global: &Global, arguments: cli::Drill, file: ReportFile) -> Result<ExitCode> {
    let scenarios = arguments.scenarios.iter().map(|scenario| scenario.to_string().parse::<LiveScenario>());
    let scenarios =
        scenarios.collect::<Result<_, _>>().map_err(|problem| Usage(format!("in a live drill, {problem}")))?;
    let (client, request) = (
        Client::find(global, global.namespace())?,
        DrillRequest { scenarios, executors: arguments.executors, dry_run: true },
    );
    let plan: Drill = client.post("/drills", &request).await?;
    show_plan(&client, &plan);
    if arguments.dry_run {
        return if global.json { output::json(&plan) } else { Ok(()) }.map(|()| ExitCode::SUCCESS);
    } else if !arguments.yes {
        output::ask("Harm these executors now, while their jobs run?")?;
    }
    let interrupted = super::interruption()?;
    // The executors are named, so that the drill is the one that was shown.
    let drill: Drill =
        client.post("/drills", &DrillRequest { executors: plan.executors, dry_run: false, ..request }).await?;
    output::advise(format!("`daphnis report --drill {}` writes the report of this drill again.", drill.id));
    let path = format!("/drills/{}", drill.id);
    tokio::select! {
        result = play(&client, &path) => result?,
        () = interrupted => {
            output::advise("Interrupted, so no further fault begins. The present one ends by itself.");
            client.post_bulk::<Drill>(&format!("{path}/end"), &()).await?;
        }
    }
    let report: Report = client.query_bulk(&format!("{path}/report"), &()).await?;
    if !global.json {
        let row = |step: &Step| {
            let (failovers, took) = (step.failovers.to_string(), or_dash(step.failover_ms.map(duration)));
            [
                step.scenario.to_string(),
                or_dash(step.executor.as_ref()),
                step.state.to_string(),
                failovers,
                took,
                step.problems.join("; "),
            ]
        };
        let steps = report.drill.iter().flat_map(|drill| &drill.steps);
        output::table(["SCENARIO", "EXECUTOR", "RESULT", "FAILOVERS", "LONGEST", "NOTE"], steps.map(row))?;
    }
    finish(global, &report, file)
}

fn show_plan(client: &Client, plan: &Drill) {
    output::advise(format!("The plan for {}, one fault at a time:", client.place()));
    for (number, Step { scenario, executor, .. }) in (1..).zip(&plan.steps) {
        let executor = executor.as_deref().unwrap_or("the leader, if it is one of these executors");
        output::advise(format!("{number:3}. {scenario} of {executor}. {}.", scenario.description()));
    }
    output::advise("Attempts that a fault ends run again from their start, or from their last checkpoint.");
    for Risk { job, is_running, reason } in plan.risks.iter().take(LISTED_RISKS) {
        output::advise(format!(
            "warning: `{job}` {}, and {reason}",
            if *is_running { "is running there" } else { "may run there" }
        ));
    }
    if plan.risks.len() > LISTED_RISKS {
        output::advise(format!(
            "warning: {} more jobs are at risk; --dry-run --json lists all",
            plan.risks.len() - LISTED_RISKS
        ));
    }
}

async fn play(client: &Client, path: &str) -> Result<()> {
    wait(async || {
        let mut drill: Drill = client.get(path).await?;
        if drill.waits_for.is_none() && drill.state == DrillState::Running {
            drill = client.post_bulk(&format!("{path}/advance"), &()).await?;
        }
        let Some(Step { scenario, executor, began_at, .. }) = drill.current_step() else { return Ok(Poll::Done(())) };
        let number = drill.steps.iter().take_while(|step| step.began_at != *began_at).count() + 1;
        let waiting = drill.waits_for.as_ref().map(|what| format!(": waiting for {what}")).unwrap_or_default();
        Ok(Poll::Pending(format!(
            "[{number}/{}] {scenario} of {}{waiting}",
            drill.steps.len(),
            or_dash(executor.as_ref())
        )))
    })
    .await
}
