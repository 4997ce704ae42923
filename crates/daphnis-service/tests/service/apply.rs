//! Creating, changing and deleting jobs.

use daphnis_model::api::JobChoice;
use daphnis_model::{
    api::{Apply, Switched},
    time::HOUR,
};
use daphnis_service::{ErrorKind, Operation};
use serde_json::json;

use crate::cluster::{Cluster, START, admin, in_team, jobs, name};

#[tokio::test(start_paused = true)]
async fn two_servers_that_apply_at_once_cut_no_link_and_store_no_cycle() {
    let cluster = Cluster::start().await;
    let (second, admin, team) = (cluster.second_server().await, admin(), cluster.team().await);
    let race = async |one, other| {
        let [one, other] = [one, other].map(|request| in_team(Operation::Apply(jobs(request))));
        let (one, other) =
            tokio::join!(cluster.service.execute::<()>(&admin, one), second.execute::<()>(&admin, other));
        [one.is_ok(), other.is_ok()]
    };
    for round in 0..10 {
        cluster.apply(json!({"a": {"command": "x"}, "b": {"command": "x"}})).await;
        let linked =
            race(json!({"b": {"command": "x", "after": ["a"]}}), json!({"a": {"command": format!("{round}")}}));
        assert_eq!(linked.await, [true, true]);
        assert!(team.job(&name("a")).await.unwrap().control.has_dependants);

        cluster.apply(json!({"b": {"command": "x"}})).await;
        let [one, other] =
            race(json!({"b": {"command": "x", "after": ["a"]}}), json!({"a": {"command": "x", "after": ["b"]}})).await;
        assert_ne!(one, other);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_apply_changes_nothing_and_names_the_field() {
    let cluster = Cluster::start().await;
    cluster.apply(json!({"a": {"command": "x"}, "b": {"command": "x", "after": ["a"]}})).await;
    let request = jobs(json!({"b": {"command": "x"}, "c": {"command": "x", "after": ["nope"]}}));
    let error = cluster.execute::<()>(Operation::Apply(request)).await.unwrap_err();
    assert_eq!((error.kind, error.job, error.field.unwrap().path), (ErrorKind::Invalid, Some(name("c")), "after"));
    assert!(cluster.team().await.job(&name("a")).await.unwrap().control.has_dependants);
}

#[tokio::test(start_paused = true)]
async fn a_stale_revision_does_not_match_a_job_that_was_deleted_and_created_again() {
    let cluster = Cluster::start().await;
    let seen = cluster.apply(json!({"job": {"command": "old"}})).await[0].revision;
    cluster.delete("job", None).await.unwrap();
    assert_eq!(cluster.apply(json!({"job": {"command": "new"}})).await[0].revision, seen + 1);
    let stale = Apply { if_revision: [(name("job"), seen)].into(), ..jobs(json!({"job": {"command": "stale"}})) };
    assert_eq!(cluster.execute::<()>(Operation::Apply(stale)).await.unwrap_err().kind, ErrorKind::Stale);
    assert_eq!(cluster.delete("job", Some(seen)).await.unwrap_err().kind, ErrorKind::Stale);
}

#[tokio::test(start_paused = true)]
async fn saving_a_diff_does_not_enable_a_job_that_was_disabled_since() {
    let cluster = Cluster::start().await;
    cluster.apply(json!({"job": {"command": "old"}})).await;
    cluster.execute::<()>(Operation::SetEnabled { job: name("job"), enabled: false }).await.unwrap();
    let save =
        Apply { if_enabled: [(name("job"), true)].into(), ..jobs(json!({"job": {"command": "new", "enabled": true}})) };
    assert_eq!(cluster.execute::<()>(Operation::Apply(save)).await.unwrap_err().kind, ErrorKind::Stale);
    assert_eq!(cluster.team().await.definition(&name("job")).await.unwrap().enabled, Some(false));
}

#[tokio::test(start_paused = true)]
async fn a_job_that_is_created_after_a_suspend_or_a_clock_step_owes_no_earlier_fire() {
    let cluster = Cluster::start().await;
    for (job, monotonic_step) in [("after-suspend", 8 * HOUR), ("after-step", 0)] {
        daphnis_clock::testing::step(8 * HOUR, monotonic_step);
        let created = daphnis_clock::wall();
        cluster.apply(json!({job: {"command": "x", "schedule": "@hourly"}})).await;
        let job = cluster.team().await.job(&name(job)).await.unwrap();
        assert!(job.next_fire(0, START).unwrap().0 > created, "{}", job.name);
    }
}

#[tokio::test(start_paused = true)]
async fn many_jobs_are_switched_by_one_command_and_a_wrong_name_holds_up_none() {
    let cluster = Cluster::start().await;
    let names: Vec<String> = (0..600).map(|number| format!("job{number}")).collect();
    cluster.apply(names.iter().map(|job| (job.clone(), json!({"command": "x", "schedule": "@daily"}))).collect()).await;
    let mut jobs: Vec<_> = names.iter().map(|job| name(job)).collect();
    jobs.splice(1..1, [name("jobb7"), name("job0")]);
    let switched: Switched = cluster
        .execute(Operation::SetAllEnabled { jobs: JobChoice { jobs, selector: None }, enabled: false })
        .await
        .unwrap();
    assert_eq!(switched.changes.iter().map(|change| change.name.to_string()).collect::<Vec<_>>(), names);
    assert!(
        switched.refused.len() == 1 && switched.refused["jobb7"].contains("did you mean"),
        "{:?}",
        switched.refused
    );
    let stored = cluster.team().await.recent_jobs().await.unwrap();
    assert!(
        stored.len() == 600 && stored.values().all(|job| !job.control.current.enabled && job.control.past.is_empty())
    );
}
