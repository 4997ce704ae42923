//! Changing jobs, also while they run.

use daphnis_model::{
    api::{Change, JobRow, RevisionRow},
    run::State::*,
    time::to_the_second,
};
use daphnis_sandbox::now;

use crate::{
    faults::count_nodes,
    lab::{Lab, assert_has},
};

#[tokio::test]
async fn a_run_keeps_the_shards_and_command_of_its_own_time() {
    let lab = Lab::new(&["a", "b"], &[]).await;
    let job =
        |shards| format!("job: {{shards: {shards}, command: 'work go; note count $DAPHNIS_SHARD_COUNT/{shards}'}}");
    let mut runs = Vec::new();
    for shards in [4, 1, 3] {
        lab.define(&job(shards)).await;
        runs.push((lab.trigger("job").await, shards));
    }
    lab.noted("job", "start", 4).await;
    lab.release("go");
    for (run, shards) in runs {
        assert_eq!(lab.outcome("job", run).await.summary.shards, [(Succeeded, shards)].into());
        let counts: Vec<_> =
            lab.notes("job", "count").into_iter().filter(|note| note.run == run).map(|note| note.remark).collect();
        assert_eq!(counts, vec![format!("{shards}/{shards}"); shards as usize]);
    }
    lab.until("old nodes to go", async || {
        ([count_nodes(&lab, "shards").await, count_nodes(&lab, "definitions").await] == [3, 1]).then_some(())
    })
    .await;
    lab.define(&job(4)).await;
    lab.cli("trigger job --wait").await;
}

#[tokio::test]
async fn every_fire_runs_on_all_of_its_shards_however_often_their_number_changes() {
    let lab = Lab::new(&["a", "b"], &[]).await;
    let mut edits = 0;
    while lab.notes("job", "count").len() < 15 {
        edits += 1;
        lab.define(&format!(
            "job: {{schedule: '@every 1s', overlap: queue, shards: {}, command: 'note count $DAPHNIS_SHARD_COUNT'}}",
            edits % 5 + 1
        ))
        .await;
    }
    lab.cli("disable job").await;
    let runs = lab
        .until("the runs to end", async || {
            Some(lab.runs("job").await).filter(|runs| runs.iter().all(|run| run.state == Succeeded))
        })
        .await;
    assert!(runs.windows(2).all(|pair| pair[1].run.at - pair[0].run.at == 1000));
    for run in runs {
        let counts: Vec<_> =
            lab.notes("job", "count").into_iter().filter(|note| note.run == run.run).map(|note| note.remark).collect();
        assert_eq!(counts, vec![counts.len().to_string(); run.shards[&Succeeded] as usize]);
    }
}

#[tokio::test]
async fn disabling_lets_the_attempt_finish_and_enabling_replays_nothing() {
    let lab = Lab::new(&["a"], &[]).await;
    lab.define("job: {schedule: '@every 1s', catch_up: all, command: work go}").await;
    lab.noted("job", "start", 1).await;
    lab.cli("disable job").await;
    let disabled = now();
    assert_has(&lab.refused("trigger job").await, "--force");
    lab.noted("job", "alive", lab.notes("job", "alive").len() + 25).await;
    lab.release("go");
    lab.runs_in("job", Succeeded, 1).await;
    lab.cli("trigger job --force --wait").await;
    let enabling = now();
    lab.cli("enable job").await;
    assert!(lab.noted("job", "start", 3).await[2].run.at >= enabling);
    assert_has(&lab.cli(&format!("why job --at {}", to_the_second(disabled + 2000))).await, "it was disabled");
    assert_has(&lab.cli("why job --at 2020-01-01").await, "did not exist");
}

#[tokio::test]
async fn deleting_stops_the_run_and_its_backlog_and_a_namesake_starts_afresh() {
    let lab = Lab::new(&["a", "b"], &[]).await;
    lab.define("job: {shards: 2, grace: 1s, command: work never deaf, hooks: {post_force_stop: note post}}").await;
    for _ in 0..3 {
        lab.trigger("job").await;
    }
    lab.noted("job", "start", 2).await;
    lab.cli("delete job").await;
    assert_has(&lab.define("job: {shards: 2, command: work 0s}").await, "created");
    assert_eq!(lab.notes("job", "post").len(), 2);
    assert!(lab.runs("job").await.is_empty());
    // The witness checks that fences rise across the two jobs.
    assert_eq!(lab.complete("job").await.summary.revision, 2);
    assert_eq!(lab.notes("job", "start").len(), 4);
    assert_eq!(lab.cli("runs").await.matches(" 2 stopped ").count(), 3);
}

#[tokio::test]
async fn a_dry_run_shows_each_field_and_revisions_can_be_rolled_back() {
    let lab = Lab::new(&["a"], &[]).await;
    lab.define("job: {command: note ran one, retry: {times: 1}, timeout: 1m}").await;
    std::fs::write(
        lab.folder().join("new.yaml"),
        "jobs: {job: {command: note ran two, retry: {times: 2}, env: {A: b}}}",
    )
    .unwrap();
    let plan = lab.cli("apply -f new.yaml --dry-run").await;
    let expected = [
        "updated    job (revision 2)",
        r#"~ command: "note ran one" -> "note ran two""#,
        r#"+ env.A: "b""#,
        "~ retry.times: 1 -> 2",
        r#"- timeout: "1m""#,
    ];
    assert_eq!(plan.lines().map(str::trim).collect::<Vec<_>>(), expected);
    for change in ["jobs", "apply -f new.yaml", "rollback job 1"] {
        lab.cli(change).await;
        lab.cli("trigger job --wait").await;
    }
    assert_eq!(lab.remarks("job", "ran"), ["one", "two", "one"]);
    let revisions: Vec<RevisionRow> = lab.list("revisions job").await;
    assert_eq!(
        revisions.iter().map(|row| (row.revision, row.current)).collect::<Vec<_>>(),
        [(3, true), (2, false), (1, false)]
    );
    assert_eq!(revisions[0].spec, revisions[2].spec);

    std::fs::write(lab.folder().join("exported.yaml"), lab.cli("export").await).unwrap();
    assert_eq!(lab.cli("apply -f exported.yaml").await, "unchanged  job\n");
}

#[tokio::test]
async fn pruning_deletes_only_what_the_selector_names() {
    let lab = Lab::new(&[], &[]).await;
    lab.define("kept: {command: x, labels: {team: a}}\n old: {command: x, labels: {team: a}}\n theirs: {command: x, labels: {team: b}}").await;
    std::fs::write(lab.folder().join("one.yaml"), "jobs: {kept: {command: x, labels: {team: a}}}").unwrap();
    std::fs::write(lab.folder().join("none.yaml"), "jobs:").unwrap();
    let names =
        async || lab.list::<Vec<JobRow>>("jobs").await.iter().map(|job| job.name.to_string()).collect::<Vec<_>>();
    assert_eq!(lab.run(&["apply", "-f", "one.yaml", "--prune"]).await.unwrap().code, Some(2));
    assert_has(&lab.refused("apply -f none.yaml --prune --all").await, "would delete them all");
    assert_eq!(lab.list::<Vec<Change>>("apply -f one.yaml --prune --all --dry-run").await.len(), 3);
    lab.cli("apply -f one.yaml --prune --selector team=a").await;
    assert_eq!(names().await, ["kept", "theirs"]);
    lab.cli("apply -f one.yaml --prune --all").await;
    assert_eq!(names().await, ["kept"]);
}

#[tokio::test]
async fn a_namespaces_own_secret_runs_its_jobs_and_no_others() {
    let mut lab = Lab::new(&["a"], &[]).await;
    lab.apply("namespace: 团队\njobs: {job: {command: echo $DAPHNIS_NAMESPACE $DAPHNIS_EXECUTOR}}").await.unwrap();
    assert_has(&lab.refused("apply -f jobs.yaml --namespace other").await, "for namespace `团队`");
    lab.secret = lab.cli("secret --namespace 团队").await.trim().into();
    lab.launch_executor("theirs", &[]).await.unwrap();
    lab.cli("trigger job --namespace 团队 --wait").await;
    assert_eq!(lab.cli("logs job --namespace 团队").await, "团队 theirs\n");
    assert_has(&lab.refused("status job").await, "there is no job `job`");
    lab.launch_executor("intruder", &["--namespace", "default"]).await.unwrap();
    assert_eq!(lab.await_exit("intruder").await.unwrap().code(), Some(1));
}
