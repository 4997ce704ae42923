//! Many operators at once, on two servers, while executors crash.

use std::collections::BTreeSet;

use daphnis_model::{
    api::AttemptRow,
    run::{RunId, State},
};
use daphnis_sandbox::process::Signal;
use serde_json::{Value, json};

use crate::lab::{Answer, Database, Lab, http};

const COMMANDS_EACH: usize = 60;

/// Sends random commands to one server, and returns the runs of `kept` that were accepted.
async fn operate(lab: &Lab, server: &str, seed: u64) -> Vec<RunId> {
    let (mut rng, mut accepted) = (fastrand::Rng::with_seed(seed), Vec::new());
    for _ in 0..COMMANDS_EACH {
        let job = if rng.bool() { "kept" } else { "deleted" };
        let overlap = ["skip", "queue", "replace"][rng.usize(..3)];
        let spec = json!({"schedule": "@every 1s", "shards": rng.u8(1..5), "overlap": overlap, "grace": "1s", "command": "work 50ms"});
        let (method, path, body) = match rng.u8(..16) {
            0..4 => ("POST", "apply".into(), json!({"jobs": {job: spec}})),
            4..10 => ("POST", format!("jobs/{job}/trigger"), json!({"force": true})),
            10 | 11 => ("POST", format!("jobs/{job}/force-stop"), json!({})),
            12 => ("POST", format!("jobs/{job}/{}", if rng.bool() { "enable" } else { "disable" }), Value::Null),
            13 | 14 if let Some(run) = rng.choice(&accepted) => ("POST", "jobs/kept/rerun".into(), json!({"run": run})),
            _ => ("DELETE", "jobs/deleted".into(), Value::Null),
        };
        let request = http().request(method.parse().unwrap(), format!("{server}/api/v1/namespaces/default/{path}"));
        let Answer { status, body, .. } = Answer::to(request.bearer_auth(lab.token()).json(&body)).await;
        // A rerun is rightly refused while history is behind, which it can be on a busy machine.
        assert!(status < 500 || (status == 503 && path.ends_with("rerun")), "{path}: {body}");
        if status == 200 && path == "jobs/kept/trigger" {
            accepted.push(body["run"].as_str().unwrap().parse().unwrap());
        }
        if seed == 0 && rng.u8(..12) == 0 {
            // The supervisor may not have started it again yet.
            _ = lab.signal_executor(["a", "b"][rng.usize(..2)], Signal::SIGKILL);
        }
    }
    accepted
}

#[tokio::test]
async fn a_storm_of_commands_and_crashes_loses_no_run_and_repeats_no_success() {
    let mut lab = Lab::on(Database::Postgres, &[]).await;
    lab.start(&["a", "b"], &[]).await;
    let (first, (_process, second)) = (lab.url(), lab.second_server().await);
    lab.define("kept: {command: work 50ms}").await;
    let storms = tokio::join!(
        operate(&lab, &first, 0),
        operate(&lab, &first, 1),
        operate(&lab, &second, 2),
        operate(&lab, &second, 3)
    );
    lab.cli("disable kept").await;
    lab.cli("force-stop kept --wait").await;

    let is_at_rest = async || Some(lab.runs("kept").await).filter(|runs| runs.iter().all(|run| run.state.is_final()));
    let recorded: BTreeSet<RunId> = lab.until("every run to end", is_at_rest).await.iter().map(|row| row.run).collect();
    let accepted = BTreeSet::from_iter([storms.0, storms.1, storms.2, storms.3].concat());
    assert!(accepted.len() > 10 && accepted.is_subset(&recorded), "{accepted:?} in {recorded:?}");
    assert!(lab.ledger().overlaps().is_empty());

    let ended: BTreeSet<_> = lab.notes("kept", "end").iter().map(|end| (end.run, end.shard)).collect();
    let mut succeeded = BTreeSet::new();
    for attempt in lab.list::<Vec<AttemptRow>>("attempts kept --limit 10000").await {
        let shard = (attempt.run, attempt.shard);
        assert!(
            attempt.state != State::Succeeded || (ended.contains(&shard) && succeeded.insert(shard)),
            "{attempt:?}"
        );
    }
}
