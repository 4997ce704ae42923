//! Calendars and deadlines.

use std::time::Duration;

use daphnis_model::{
    alert::AlertEvent,
    api::{AlertQuery, Apply, Change},
    time::{DAY, HOUR, WallTime, to_the_second},
};
use daphnis_service::{ErrorKind, Operation};
use serde_json::{Value, json};

use crate::cluster::{Cluster, name, until};

async fn apply(cluster: &Cluster, request: Value) -> daphnis_service::Result<Vec<String>> {
    let changes: Vec<Change> =
        cluster.execute(Operation::Apply(serde_json::from_value::<Apply>(request).unwrap())).await?;
    let fields = |change: &Change| change.fields.iter().map(|field| format!(" {}", field.field)).collect::<String>();
    Ok(changes.iter().map(|change| format!("{} {}{}", change.change, change.name, fields(change))).collect())
}

#[tokio::test(start_paused = true)]
async fn an_edit_of_a_calendar_revises_its_jobs_and_never_fires_the_past() {
    let cluster = Cluster::start().await;
    let (executor, team) = (cluster.executor().await, cluster.team().await);
    let job =
        json!({"command": "x", "schedule": "0 13 * * *", "calendar": "work", "catch_up": "all", "max_lateness": "9d"});
    let refused = apply(&cluster, json!({"jobs": {"job": job}, "calendars": {"wrok": {}}})).await.unwrap_err();
    assert!(refused.message.contains("did you mean `wrok`?"), "{refused:?}");
    let calendars = |except: &str| json!({"work": {"except": [except]}});
    let created =
        apply(&cluster, json!({"jobs": {"job": job}, "calendars": calendars("2026-10-20..2026-10-22")})).await;
    assert_eq!(created.unwrap(), ["created work", "created job"]);
    let next_fire =
        async || to_the_second(team.jobs(&Default::default()).await.unwrap().rows[0].next_fire.unwrap().into());
    assert_eq!(next_fire().await, "2026-10-23T13:00:00Z");

    daphnis_clock::testing::step(DAY, DAY);
    let edited = apply(&cluster, json!({"calendars": calendars("2026-10-22")})).await;
    assert_eq!(edited.unwrap(), ["updated work except", "updated job calendar.except"]);
    assert_eq!(next_fire().await, "2026-10-21T13:00:00Z");
    executor.step("job", 0, None).await;
    assert!(team.runs(&Default::default()).await.unwrap().rows.is_empty());

    let exported = json!(team.export().await.unwrap());
    assert_eq!(
        (&exported["calendars"], exported.to_string().contains("calendar_days")),
        (&calendars("2026-10-22"), false)
    );
    assert_eq!(apply(&cluster, exported).await.unwrap(), ["unchanged work", "unchanged job"]);
    assert_eq!(
        cluster.execute::<()>(Operation::DeleteCalendar(name("work"))).await.unwrap_err().kind,
        ErrorKind::Conflict
    );
    let pruned = apply(&cluster, json!({"jobs": {"other": {"command": "x"}}, "prune": {}})).await;
    assert_eq!(pruned.unwrap(), ["deleted work", "created other", "deleted job"]);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_never_started_is_overdue_but_a_holiday_and_a_time_before_the_job_are_not() {
    let cluster = Cluster::start().await;
    let (executor, team) = (cluster.executor().await, cluster.team().await);
    let jobs = json!({
        "settle": {"command": "x", "schedule": "30 2 * * *", "timezone": "Asia/Shanghai", "calendar": "work"},
        "report": {"command": "x", "after": ["settle"], "alerts": {"done_by": "06:00"}},
    });
    apply(&cluster, json!({"jobs": jobs, "calendars": {"work": {"except": ["2026-10-21"]}}})).await.unwrap();
    let overdue = async || {
        let rows = team.alerts(&AlertQuery { local_times: true, ..Default::default() }).await.unwrap().rows;
        rows.into_iter().find(|row| row.event == AlertEvent::Overdue)
    };
    // It is 20:00 on the 20th in Shanghai, and then 05:00 on the 22nd.
    for step in [0, 33 * HOUR] {
        daphnis_clock::testing::step(step, step);
        tokio::time::sleep(Duration::from_secs(55 * 60 * u64::from(step > 0) + 60)).await;
        assert!(overdue().await.is_none());
    }
    let alert = until("the alert", overdue).await;
    assert_eq!(
        &*alert.detail,
        "the run for 2026-10-22T02:30:00+08:00 had not succeeded by 2026-10-22T06:00:00+08:00; it has not started"
    );
    assert_eq!(&to_the_second(WallTime::from(alert.first_at))[..16], "2026-10-21T22:00");

    cluster.trigger("report").await;
    executor.run("report", &[0]).await;
    until("the end of the alert", async || overdue().await?.resolved_at).await;
}
