//! Stop means stopped.

use daphnis_model::run::State::*;
use daphnis_sandbox::{LinkState, now, process, process::Signal};

use crate::lab::{Lab, SHORT_SESSION, assert_has};

const STUBBORN: &str =
    "grace: 2s, command: stubborn, hooks: {before_force_stop: note before, post_force_stop: tally-survivors}";

pub fn survivors(lab: &Lab, job: &str) -> Vec<u32> {
    let noted = lab.remarks(job, "pid").into_iter().map(|pid| pid.parse().unwrap());
    noted.chain(lab.notes(job, "start").iter().map(|start| start.pid)).filter(|pid| process::is_alive(*pid)).collect()
}

#[tokio::test]
async fn a_stop_ends_every_process_of_scheduled_and_failed_over_shards_then_runs_the_hook() {
    let mut lab = Lab::new(&["a", "b", "c"], SHORT_SESSION).await;
    lab.define(&format!("job: {{schedule: '@every 1s', shards: 6, {STUBBORN}}}\n bystander: {{placement: {{require: {{name: a}}}}, command: work never}}")).await;
    lab.trigger("bystander").await;
    let run = lab.noted("job", "start", 6).await[0].run;
    lab.cli("disable job").await;
    lab.kill_host("c").unwrap();
    lab.noted("job", "start", 8).await;
    assert_eq!(survivors(&lab, "job").len(), 6 * 6);

    lab.cli("force-stop job").await;
    lab.noted("job", "before", 6).await;
    assert_eq!(lab.outcome("job", run).await.summary.state, Stopped);
    assert_eq!(survivors(&lab, "job"), [0; 0]);
    let mut hooks: Vec<_> = lab.notes("job", "post").into_iter().map(|note| (note.shard, note.remark)).collect();
    hooks.sort();
    assert_eq!(hooks, (0..6).map(|shard| (shard, "operator 0 left".into())).collect::<Vec<_>>());
    assert_eq!((lab.notes("job", "start").len(), survivors(&lab, "bystander").len()), (8, 1));
}

#[tokio::test]
async fn the_state_is_stopping_until_the_hook_has_ended() {
    let lab = Lab::new(&["a"], &[]).await;
    lab.define("job: {grace: 1m, command: 'note up; sleep 600', hooks: {post_force_stop: work go}}").await;
    let run = lab.trigger("job").await;
    lab.noted("job", "up", 1).await;
    lab.cli("force-stop job").await;
    lab.noted("job", "alive", 3).await;
    assert_eq!(lab.detail("job", run).await.summary.state, Stopping);
    lab.release("go");
    assert_eq!(lab.outcome("job", run).await.summary.state, Stopped);
}

#[tokio::test]
async fn a_stop_beats_a_claim_that_is_already_on_its_way() {
    let lab = Lab::new(&["a"], &[]).await;
    lab.define("job: {schedule: '@every 1s', command: work 0s}").await;
    lab.noted("job", "end", 2).await;
    lab.set_links("a", LinkState::Cut);
    let cut = now();
    // By then the executor has sent its claim of a fire, which the link holds back.
    lab.until("fires to pass", async || (now() > cut + 3200).then_some(())).await;
    let ordered = now();
    lab.cli("force-stop job").await;
    lab.set_links("a", LinkState::Open);
    lab.until("the schedule to go on", async || lab.notes("job", "start").pop().filter(|start| start.run.at > ordered))
        .await;
    // The first fire after the cut may have been claimed early, and then started long before the stop.
    assert!(lab.notes("job", "start").iter().all(|start| start.run.at <= cut + 1000 || start.run.at > ordered));
}

#[tokio::test]
async fn a_stop_right_behind_a_trigger_always_wins() {
    let lab = Lab::new(&["a", "b"], &[]).await;
    lab.define("job: {shards: 4, command: work never, hooks: {post_force_stop: note post}}").await;
    let (client, url) = (reqwest::Client::new(), format!("{}/api/v1/namespaces/default/jobs/job", lab.url()));
    for round in 1..=25 {
        for order in ["trigger", "force-stop"] {
            client
                .post(format!("{url}/{order}"))
                .bearer_auth(lab.token())
                .send()
                .await
                .unwrap()
                .error_for_status()
                .unwrap();
        }
        lab.runs_in("job", Stopped, round).await;
        assert_eq!(survivors(&lab, "job"), [0; 0]);
    }
    let hooks = lab.notes("job", "post");
    for start in lab.notes("job", "start") {
        assert_eq!(hooks.iter().filter(|hook| (hook.run, hook.shard) == (start.run, start.shard)).count(), 1);
    }
}

#[tokio::test]
async fn a_stop_reaches_runs_that_wait_for_a_slot_a_retry_their_turn_or_an_executor() {
    let lab = Lab::new(&["a"], &["--slots", "1"]).await;
    let hook = "hooks: {post_force_stop: note post}";
    lab.define(&format!(
        "
  retrying: {{retry: {{times: 1, backoff: 1h}}, command: 'note tried; false', {hook}}}
  hog: {{command: work never}}
  slotless: {{command: work 0s, {hook}}}
  homeless: {{placement: {{require: {{zone: moon}}}}, command: work 0s, {hook}}}"
    ))
    .await;
    lab.trigger("retrying").await;
    lab.until("the backoff", async || lab.cli("why retrying").await.contains("waiting to retry").then_some(())).await;
    lab.trigger("hog").await;
    lab.noted("hog", "start", 1).await;
    for job in ["slotless", "slotless", "homeless", "retrying"] {
        lab.trigger(job).await;
    }
    for (job, runs, hooks) in [("retrying", 2, 1), ("slotless", 2, 0), ("homeless", 1, 0)] {
        assert_has(&lab.cli(&format!("force-stop {job} --wait")).await, "stopped 1 shard");
        assert_eq!(lab.runs(job).await.iter().map(|run| run.state).collect::<Vec<_>>(), vec![Stopped; runs]);
        assert_eq!((lab.notes(job, "post").len(), lab.notes(job, "start").len()), (hooks, 0), "{job}");
    }
    assert_has(&lab.cli("force-stop slotless --wait").await, "nothing was running");
}

#[tokio::test]
async fn a_stop_can_name_one_run_and_one_shard() {
    let lab = Lab::new(&["a"], &[]).await;
    lab.define("job: {shards: 2, command: work go}").await;
    let runs = [lab.trigger("job").await, lab.trigger("job").await, lab.trigger("job").await];
    lab.noted("job", "start", 2).await;
    lab.cli(&format!("force-stop job --run {} --wait", runs[1])).await;
    lab.cli(&format!("force-stop job --run {} --shard 1 --wait", runs[0])).await;
    lab.release("go");
    for (run, expected) in runs.into_iter().zip([[Succeeded, Stopped], [Stopped, Stopped], [Succeeded, Succeeded]]) {
        assert_eq!(
            lab.outcome("job", run).await.shard_states.iter().map(|row| row.state).collect::<Vec<_>>(),
            expected
        );
    }
    assert_has(&lab.refused("force-stop job --shard 2").await, "there is no shard 2");
    assert_has(&lab.refused("force-stop job --run 20200101T000000Z").await, "has no run");
}

#[tokio::test]
async fn with_no_executor_at_all_the_server_settles_stops_and_deletions() {
    let lab = Lab::new(&[], &[]).await;
    for _ in 0..2 {
        assert_has(&lab.define("job: {shards: 3, command: work 0s}").await, "created");
        let run = lab.trigger("job").await;
        lab.cli("force-stop job --wait").await;
        assert_eq!(lab.detail("job", run).await.summary.state, Stopped);
        lab.cli("delete job --wait").await;
    }
}

#[tokio::test]
async fn a_timeout_and_a_stall_use_the_same_ladder_with_causes_of_their_own() {
    let lab = Lab::new(&["a"], &[]).await;
    let hooks = "hooks: {before_force_stop: sleep 600, post_force_stop: note post $DAPHNIS_STOP_CAUSE}";
    lab.define(&format!(
        "
  slow: {{timeout: 2s, {STUBBORN}}}
  hung: {{stall_timeout: 1s, grace: 1s, command: work never deaf, {hooks}}}
  chatty: {{stall_timeout: 2s, command: 'for i in $(seq 20); do echo $i; sleep 0.2; done'}}
  saving: {{stall_timeout: 2s, command: 'for i in $(seq 20); do echo $i > $DAPHNIS_CHECKPOINT; sleep 0.2; done'}}"
    ))
    .await;
    let (slow, hung, chatty, saving) =
        tokio::join!(lab.complete("slow"), lab.complete("hung"), lab.complete("chatty"), lab.complete("saving"));
    assert_eq!([slow, hung, chatty, saving].map(|run| run.summary.state), [TimedOut, TimedOut, Succeeded, Succeeded]);
    assert_eq!([lab.remarks("slow", "post"), lab.remarks("hung", "post")], [["timeout 0 left"], ["stalled"]]);
    assert_eq!([survivors(&lab, "slow"), survivors(&lab, "hung")], [[0; 0], []]);
    assert_has(&lab.cli("logs hung").await, "before_force_stop failed: it ran past the grace of 1s");
}

#[tokio::test]
async fn a_hook_that_dies_with_its_executor_runs_again() {
    let lab = Lab::new(&["a"], &[]).await;
    lab.define("job: {grace: 1m, command: 'note up; sleep 600', hooks: {post_force_stop: work go}}").await;
    let run = lab.trigger("job").await;
    lab.noted("job", "up", 1).await;
    lab.cli("force-stop job").await;
    lab.noted("job", "start", 1).await;
    lab.signal_executor("a", Signal::SIGKILL).unwrap();
    lab.noted("job", "start", 2).await;
    lab.release("go");
    assert_eq!(lab.outcome("job", run).await.summary.state, Stopped);
    assert_eq!((lab.notes("job", "up").len(), lab.notes("job", "end").len()), (1, 1));
}
