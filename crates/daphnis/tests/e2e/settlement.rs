//! The example's nightly settlement over a fortnight, on a fleet whose clocks are stepped from night to night.

use daphnis_model::{
    api::{AlertRow, Status},
    run::State::*,
    time::{SECOND, parse_instant},
};
use daphnis_sandbox::{now, process::Signal};

use crate::{
    clocks::faketime,
    lab::{Lab, assert_has, repository},
};

/// Steps the clocks of all processes to this time of March 2025 in Shanghai. The date is past, because an executor does
/// not follow a clock that is ahead of ZooKeeper's.
fn set_clocks(lab: &Lab, time: &str) {
    let ahead = parse_instant(&format!("2025-03-{time}"), &"Asia/Shanghai".parse().unwrap()).unwrap() - now();
    lab.write("clock.new", &format!("{:+}", ahead / SECOND));
    std::fs::rename(lab.folder().join("clock.new"), lab.folder().join("clock")).unwrap();
}

/// The example, with a holiday on Thursday and Friday and a working Sunday. Files make a shard fail or wait.
fn jobs() -> String {
    let example = std::fs::read_to_string(repository().join("deploy/examples/settlement.yaml")).unwrap();
    let gate = r#"[ ! -e "fail-$DAPHNIS_SCHEDULED_DATE-$DAPHNIS_SHARD" ] || exit 1
      while [ -e "hold-$DAPHNIS_SCHEDULED_DATE" ]; do note held; sleep 0.2; done
      [ "$DAPHNIS_SHARD" != 0 ] || echo "$DAPHNIS_SCHEDULED_DATE $DAPHNIS_PREVIOUS_SCHEDULED_AT" >> settled
      echo "settling"#;
    (example.replace("2027-02-05..2027-02-12", "2025-03-06..2025-03-07").replace("2027-02-14", "2025-03-09"))
        .replace(r#"echo "settling"#, gate)
        .replace(r#"$(cat "$DAPHNIS_OUTPUT")""#, r#"$(cat "$DAPHNIS_OUTPUT")" >> merges"#)
}

#[tokio::test]
async fn each_business_date_has_exactly_one_merge_with_that_dates_outputs() {
    let mut lab = Lab::bare().await;
    let file = lab.folder().join("clock").display().to_string();
    let env = [
        ("LD_PRELOAD", &*faketime()),
        ("FAKETIME_TIMESTAMP_FILE", &file),
        ("FAKETIME_NO_CACHE", "1"),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
    ];
    lab.env.extend(env.map(|(name, value)| (name.into(), value.into())));
    set_clocks(&lab, "02 12:00");
    lab.start(&["a", "b", "c"], &[]).await;
    lab.apply(&jobs()).await.unwrap();
    let night = async |day: &str, reports: usize| {
        set_clocks(&lab, &format!("{day} 02:30:00"));
        lab.runs_in("report", Succeeded, reports).await;
    };

    night("03", 1).await;
    lab.release("fail-2025-03-04-2");
    set_clocks(&lab, "04 02:30:00");
    let failed = lab.outcome("settle", lab.runs_in("settle", Failed, 1).await[0].run).await.summary.run;
    lab.runs_in("report", Missed, 1).await;
    assert_has(&lab.cli("why merge").await, "the run of settle for 2025-03-04T02:30:00+08:00 did not succeed (failed)");
    set_clocks(&lab, "04 06:00:01");
    assert_has(&lab.alerted("overdue", "report").await.detail, "for 2025-03-03T18:30:00Z had not succeeded");
    night("05", 2).await;

    set_clocks(&lab, "06 10:00");
    assert_has(&lab.cli("why report").await, "2025-03-06 is not a day of the calendar cn");
    std::fs::remove_file(lab.folder().join("fail-2025-03-04-2")).unwrap();
    let rerun = lab.run(&["rerun", "settle", &failed.to_string()]).await.unwrap();
    assert_has(&rerun.stderr, "These jobs will follow: merge, report.");
    lab.runs_in("report", Succeeded, 3).await;
    night("09", 4).await;
    night("10", 5).await;

    set_clocks(&lab, "11 02:00");
    lab.release("hold-2025-02-25");
    let backfill = lab.run(&["backfill", "settle", "--from", "2025-02-22", "--to", "2025-02-28"]).await.unwrap();
    assert_has(&backfill.stderr, "Queued 5 fires; left out 0 that had succeeded, 2 outside the calendar");
    lab.runs_in("report", Succeeded, 6).await;
    lab.noted("settle", "held", 4).await;
    // The live fire is two hours late, which is past `max_lateness`.
    set_clocks(&lab, "11 04:30");
    lab.until("the fire to wait", async || (lab.list::<Status>("status settle").await.waiting == 4).then_some(()))
        .await;
    let leader = lab.leader().await.unwrap();
    lab.signal_executor(&leader, Signal::SIGKILL).unwrap();
    lab.until("a new leader", async || lab.leader().await.ok().filter(|new| *new != leader)).await;
    std::fs::remove_file(lab.folder().join("hold-2025-02-25")).unwrap();
    lab.runs_in("report", Succeeded, 11).await;
    for (day, reports) in [("12", 12), ("13", 13), ("14", 14)] {
        night(day, reports).await;
    }
    set_clocks(&lab, "16 12:00");

    let dates = [224, 225, 226, 227, 228, 303, 304, 305, 309, 310, 311, 312, 313, 314];
    let mut merges = lab.lines("merges");
    merges.sort();
    assert_eq!(
        merges,
        dates.map(|date| format!("merged 2025-{:02}-{:02}: {}", date / 100, date % 100, 4 * 10 * date + 6))
    );
    let settled = lab.lines("settled");
    assert!(settled.contains(&"2025-03-09 2025-03-04T18:30:00Z".into()), "{settled:?}");
    let position = |date| settled.iter().position(|line| line.starts_with(date));
    assert!(position("2025-03-11") < position("2025-02-26"), "{settled:?}");
    for job in ["settle", "merge", "report"] {
        assert_eq!(lab.runs(job).await.iter().map(|run| run.state).collect::<Vec<_>>(), [Succeeded; 14], "{job}");
    }
    lab.until("every alert to end", async || lab.list::<Vec<AlertRow>>("alerts --open").await.is_empty().then_some(()))
        .await;
}
