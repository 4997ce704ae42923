//! Chains with no store and no executor: outcomes go in, and runs come out.
#![cfg(test)]

use std::collections::BTreeMap;

use daphnis_engine::{
    Job, Refusal,
    chain::{Days, Graph, cycles, matching, tally::Count},
    deadline,
    edit::Edit,
    plan::trigger,
};
use daphnis_model::{
    chain::{Initiator, Outcome, Receipt, ReceiptData, ShardResult, UpstreamRun},
    control::{Control, Success},
    job::JobSpec,
    journal::What,
    layout::NodeKey,
    name::{Name, Uid},
    run::{RunId, RunKind, Source, State},
    time::{HOUR, WallTime, Zone, parse_instant},
};
use serde_json::{Value, json};

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

/// `01 02:00` is 02:00 UTC on Monday, 1 February 2027.
fn at(text: &str) -> WallTime {
    parse_instant(&format!("2027-02-{text}"), &Zone::UTC).unwrap()
}

fn short(time: WallTime) -> String {
    Zone::UTC.local(time).strftime("%d %H:%M").to_string()
}

fn cn() -> Value {
    json!({"weekdays": "MON-FRI", "except": ["2027-02-05..2027-02-12"], "also": ["2027-02-14"]})
}

struct Chain {
    jobs: BTreeMap<Name, Job>,
    now: WallTime,
    orders: u64,
}

impl Chain {
    fn new(specs: Value) -> Self {
        let specs: BTreeMap<Name, JobSpec> = serde_json::from_value(specs).unwrap();
        let create = |(name, spec): (Name, _)| {
            (name.clone(), Edit::create(name, Uid(1), &spec, &[], (0, 0), WallTime(0)).job().clone())
        };
        Self { jobs: specs.into_iter().map(create).collect(), now: at("01 00:00"), orders: 0 }
    }

    fn orders_and_rates(after: Value) -> Self {
        Self::new(
            json!({"orders": {"schedule": "0 2 * * *"}, "rates": {"schedule": "0 3 * * *"}, "report": {"after": after}}),
        )
    }

    fn graph(&self) -> Graph {
        self.jobs.values().collect()
    }

    /// Returns what the edit has put on record, like `01 03:00 starts on orders 01 02:00`.
    fn edit(&mut self, job: &str, change: impl FnOnce(&mut Edit)) -> Vec<String> {
        let mut edit = Edit::of(&self.jobs[job], self.now);
        change(&mut edit);
        self.jobs.insert(name(job), edit.job().clone());
        let lines = edit.events().iter().filter_map(|event| match &event.what {
            What::Accepted { run, cause: Some(cause), state, .. } => {
                Some(format!("{} {}: {}", short(run.id.at), state.unwrap(), cause.code()))
            }
            What::Accepted { run, upstream, .. } => {
                let upstream: Vec<_> = upstream.iter().map(|(job, run)| format!("{job} {}", short(run.at))).collect();
                Some(format!("{} starts on {}", short(run.id.at), upstream.join(", ")))
            }
            _ => None,
        });
        lines.collect()
    }

    fn tell(&mut self, job: &str, run: RunId, state: State, initiator: Initiator) -> Vec<String> {
        self.now = self.now.max(run.at);
        let (graph, upstream) = (self.graph(), UpstreamRun { run, shards: 1, outputs: Vec::new() });
        let outcomes = [Outcome { upstream, last: run.at, state, initiator }];
        self.edit("report", |edit| matching::deliver(edit, &graph, &name(job), &outcomes))
    }

    fn fire(&mut self, job: &str, time: &str, state: State) -> Vec<String> {
        self.tell(job, RunId::fire(at(time)), state, Initiator::Schedule)
    }

    fn succeed(&mut self, job: &str, time: &str) -> Vec<String> {
        self.fire(job, time, State::Succeeded)
    }

    fn rerun(&mut self, job: &str, time: &str) -> Vec<String> {
        self.tell(job, RunId::fire(at(time)), State::Succeeded, Initiator::Operator)
    }

    fn by_hand(&mut self, job: &str, kind: RunKind, time: &str) -> Vec<String> {
        self.orders += 1;
        self.tell(job, RunId::new(kind, at(time), self.orders), State::Succeeded, Initiator::Operator)
    }

    fn control(&self) -> &Control {
        &self.jobs["report"].control
    }
}

const NOTHING: [&str; 0] = [];

#[test]
fn one_failure_does_not_shift_later_days_and_its_repair_starts_its_own_day_once() {
    let mut chain = Chain::orders_and_rates(json!(["orders", "rates"]));
    assert_eq!(chain.fire("orders", "01 02:00", State::Failed), ["01 03:00 missed: upstream_unsuccessful"]);
    let (missed, _) = chain.control().cycles[0].recorded.unwrap();
    assert_eq!(chain.succeed("rates", "01 03:00"), NOTHING);
    assert_eq!(chain.succeed("orders", "02 02:00"), ["02 03:00 queued: waiting_for_upstream"]);
    assert_eq!(chain.succeed("rates", "02 03:00"), ["02 03:00 starts on orders 02 02:00, rates 02 03:00"]);
    assert_eq!(chain.rerun("orders", "01 02:00"), ["01 03:00 starts on orders 01 02:00, rates 01 03:00"]);
    assert_eq!(chain.control().triggers.last().unwrap().run, missed);
    assert_eq!(chain.rerun("orders", "01 02:00"), NOTHING);
}

#[test]
fn each_fire_of_the_least_frequent_job_goes_with_the_nearest_of_the_other() {
    for (a, b, fires, expected) in [
        ("0 23 * * *", "0 1 * * *", ["01 23:00", "02 01:00"], "02 01:00"),
        ("0 2 * * *", "0 14 * * *", ["01 02:00", "01 14:00"], "01 14:00"),
        ("30 2 * * *", "0 * * * *", ["01 02:30", "01 02:00"], "01 02:30"),
        ("31 2 * * *", "0 * * * *", ["01 02:31", "01 03:00"], "01 03:00"),
        ("0 6 * * *", "0 20 * * MON", ["02 06:00", "01 20:00"], "02 06:00"),
        ("0 4 1 * *", "@every 6h", ["01 04:00", "01 06:00"], "01 06:00"),
    ] {
        for after in [["a", "b"], ["b", "a"]] {
            let mut chain = Chain::new(json!({"a": {"schedule": a}, "b": {"schedule": b}, "report": {"after": after}}));
            chain.succeed("a", fires[0]);
            assert_eq!(chain.succeed("b", fires[1]), [format!("{expected} starts on a {}, b {}", fires[0], fires[1])]);
            assert!(chain.graph().timetable(&name("report"), Days::OfCalendars).has(at(expected)));
        }
    }
    let mut chain = Chain::new(
        json!({"a": {"schedule": "30 2 * * *"}, "b": {"schedule": "@hourly"}, "report": {"after": ["a", "b"]}}),
    );
    assert_eq!((chain.succeed("b", "01 03:00"), chain.fire("b", "01 04:00", State::Failed)), (vec![], vec![]));
}

#[test]
fn the_arms_of_a_diamond_pair_exactly_with_or_without_a_schedule() {
    for schedule in [json!("0 2 * * *"), Value::Null] {
        let mut chain = Chain::new(json!({
            "root": {"schedule": schedule}, "a": {"after": "root"}, "b": {"after": "root"}, "report": {"after": ["a", "b"]},
        }));
        for time in ["01 02:00", "01 09:13", "02 02:00"] {
            assert_eq!(chain.by_hand("a", RunKind::Upstream, time), [format!("{time} queued: waiting_for_upstream")]);
        }
        for time in ["01 02:00", "02 02:00", "01 09:13"] {
            assert_eq!(chain.by_hand("b", RunKind::Upstream, time), [format!("{time} starts on a {time}, b {time}")]);
        }
    }
}

#[test]
fn a_plain_trigger_stands_in_for_the_latest_fire_and_the_fire_itself_then_starts_nothing() {
    for (after, started) in [
        (json!(["orders", "rates"]), "01 03:00 starts on orders 01 09:00, rates 01 03:00"),
        (json!(["orders"]), "01 02:00 starts on orders 01 09:00"),
    ] {
        let mut chain = Chain::orders_and_rates(after.clone());
        chain.fire("orders", "01 02:00", State::Failed);
        if after[1] == "rates" {
            chain.succeed("rates", "01 03:00");
        }
        assert_eq!(chain.by_hand("orders", RunKind::Manual, "01 09:00"), [started]);
        assert_eq!(chain.rerun("orders", "01 02:00"), NOTHING);
    }
}

#[test]
fn after_a_finished_day_a_plain_trigger_of_one_job_starts_nothing_and_spoils_no_later_day() {
    let mut chain = Chain::orders_and_rates(json!(["orders", "rates"]));
    chain.succeed("orders", "01 02:00");
    chain.succeed("rates", "01 03:00");
    assert_eq!(chain.by_hand("rates", RunKind::Manual, "01 09:00"), NOTHING);
    assert_eq!(chain.succeed("orders", "02 02:00"), ["02 03:00 queued: waiting_for_upstream"]);
    assert_eq!(
        chain.by_hand("orders", RunKind::Manual, "01 10:00"),
        ["01 03:00 starts on orders 01 10:00, rates 01 09:00"]
    );
}

#[test]
fn a_job_with_no_schedule_gives_its_newest_unused_success() {
    let mut chain = Chain::new(
        json!({"orders": {"schedule": "0 2 * * *"}, "upload": {}, "report": {"after": ["orders", "upload"]}}),
    );
    chain.by_hand("upload", RunKind::Manual, "01 00:10");
    chain.by_hand("upload", RunKind::Manual, "01 00:20");
    assert_eq!(chain.succeed("orders", "01 02:00"), ["01 02:00 starts on orders 01 02:00, upload 01 00:20"]);
    assert_eq!(chain.succeed("orders", "02 02:00"), ["02 02:00 queued: waiting_for_upstream"]);
    assert_eq!(
        chain.by_hand("upload", RunKind::Manual, "02 05:00"),
        ["02 02:00 starts on orders 02 02:00, upload 02 05:00"]
    );
}

#[test]
fn within_runs_out_while_one_job_keeps_succeeding_and_only_a_repair_revives_the_run() {
    let mut chain = Chain::orders_and_rates(json!({"all": ["orders", "rates"], "within": "30h"}));
    chain.succeed("orders", "01 02:00");
    chain.succeed("orders", "02 02:00");
    assert_eq!(cycles::next_deadline(&chain.jobs["report"]), Some(at("02 08:00")));
    chain.now = at("02 08:00");
    assert_eq!(chain.edit("report", cycles::expire), ["01 03:00 missed: upstream_late"]);
    assert_eq!(chain.succeed("rates", "01 03:00"), NOTHING);
    assert_eq!(
        chain.by_hand("rates", RunKind::Backfill, "01 03:00"),
        ["01 03:00 starts on orders 01 02:00, rates 01 03:00"]
    );

    let mut chain = Chain::new(json!({"a": {}, "b": {}, "report": {"after": {"all": ["a", "b"], "within": "90m"}}}));
    chain.by_hand("a", RunKind::Manual, "01 01:00");
    chain.by_hand("a", RunKind::Manual, "01 02:00");
    assert_eq!(chain.by_hand("a", RunKind::Manual, "01 03:00"), ["01 02:00 missed: upstream_late"]);
}

#[test]
fn a_disabled_job_skips_what_is_ready_and_keeps_what_waits() {
    let mut chain = Chain::orders_and_rates(json!(["orders", "rates"]));
    chain.edit("report", |edit| edit.switch(false));
    chain.succeed("orders", "01 02:00");
    assert_eq!(chain.succeed("rates", "01 03:00"), ["01 03:00 skipped: job_disabled"]);
    chain.succeed("orders", "02 02:00");
    chain.edit("report", |edit| edit.switch(true));
    assert_eq!(chain.succeed("rates", "02 03:00"), ["02 03:00 starts on orders 02 02:00, rates 02 03:00"]);
}

#[test]
fn a_stop_reaches_a_waiting_run_and_the_jobs_below_hear_of_it() {
    let mut chain = Chain::orders_and_rates(json!(["orders", "rates"]));
    chain.edit("report", |edit| edit.set_has_dependants(true));
    chain.succeed("orders", "01 02:00");
    let mut edit = Edit::of(&chain.jobs["report"], chain.now);
    edit.stop(None, Vec::new());
    assert!(
        edit.into_txn()
            .ops
            .iter()
            .any(|op| matches!(op.node(), NodeKey::Receipt(receipt) if receipt.state == State::Stopped))
    );
    assert_eq!(
        chain.edit("report", |edit| _ = edit.stop(None, Vec::new())),
        ["01 03:00 stopped: stopped_before_start"]
    );
    assert_eq!(chain.succeed("rates", "01 03:00"), NOTHING);
}

#[test]
fn a_waiting_run_survives_an_edit_of_a_schedule_and_a_success_that_the_first_release_stored() {
    let mut chain = Chain::orders_and_rates(json!(["orders", "rates"]));
    let success = Success { scheduled_at: at("01 02:00"), seen_at: at("01 02:00"), result: None };
    chain.jobs.get_mut("report").unwrap().control.upstream.insert(name("orders"), success);
    assert_eq!(chain.succeed("rates", "01 03:00")[1], "01 03:00 starts on orders 01 02:00, rates 01 03:00");
    chain.succeed("orders", "02 02:00");
    chain.edit("rates", |edit| edit.revise(&serde_json::from_value(json!({"schedule": "0 5 * * *"})).unwrap(), &[]));
    assert_eq!(chain.succeed("rates", "02 05:00"), ["02 03:00 starts on orders 02 02:00, rates 02 05:00"]);
}

#[test]
fn the_oldest_waiting_run_is_missed_when_too_many_wait() {
    let mut chain = Chain::orders_and_rates(json!(["orders", "rates"]));
    let mut fire = |day: i64| {
        chain.tell("orders", RunId::fire(at("01 02:00") + 24 * day * HOUR), State::Succeeded, Initiator::Schedule)
    };
    assert!((0..1000).all(|day| fire(day).len() == 1));
    assert_eq!(fire(1000)[1], "01 03:00 missed: too_many_waiting");
}

#[test]
fn a_chain_has_the_zone_the_calendar_and_the_previous_fire_of_its_root() {
    let mut chain = Chain::new(json!({
        "settle": {"schedule": "0 30 2 * * ?", "timezone": "Asia/Shanghai", "calendar_days": cn()},
        "rates": {"schedule": "0 18 * * *"},
        "report": {"after": ["settle", "rates"], "alerts": {"done_by": "06:00"}},
    }));
    let (graph, report) = (chain.graph(), name("report"));
    let times = graph.timetable(&report, Days::OfCalendars).between(at("01 00:00"), at("16 00:00"));
    let days: Vec<i8> = times.map(|time| graph.zone(&report).date(time).day()).collect();
    assert_eq!(days, [2, 3, 4, 14, 15, 16]);
    assert_eq!(chain.jobs["settle"].spec.count_fires(at("01 00:00"), at("16 00:00")), 6);
    assert_eq!(chain.succeed("rates", "07 18:00"), NOTHING);
    chain.succeed("rates", "13 18:00");
    chain.succeed("settle", "13 18:30");
    let trigger = &chain.control().triggers[0];
    assert_eq!(
        (trigger.zone.clone().unwrap().to_string(), trigger.inputs[&at("13 18:30")].previous),
        ("Asia/Shanghai".into(), Some(at("03 18:30")))
    );

    let due = |now| {
        deadline::due(&graph, &report, at(now)).map(|due| (short(due.need.at.unwrap()), short(due.deadline))).unwrap()
    };
    assert_eq!(due("03 21:59"), ("02 18:30".into(), "02 22:00".into()));
    assert_eq!(due("03 22:00"), ("03 18:30".into(), "03 22:00".into()));
    assert_eq!(due("10 23:00"), due("03 22:00"));

    let time = |text, force| trigger::scheduled_time(&graph, &report, text, force, at("15 00:00"));
    assert_eq!((time("2027-02-14", false), time("2027-02-08", true)), (Ok(at("13 18:30")), Ok(at("07 18:30"))));
    assert!(matches!(time("2027-02-08", false), Err(Refusal::NoFireOnDate { is_outside_calendar: true, .. })));
    assert!(matches!(time("2027-02-16", false), Err(Refusal::TriggerInFuture { .. })));
}

#[test]
fn outputs_past_the_limit_are_counted_and_not_stored() {
    for (bytes, is_too_large) in [(700, false), (900, true)] {
        let (mut count, mut stored) = (Count::default(), 0);
        for shard in 0..10_000 {
            let (run, source, state) = (RunId::fire(at("01 02:00")), Source::Schedule, State::Succeeded);
            let receipt = Receipt { job: Uid(1), run, source, participants: 10_000, record_index: shard, state };
            let result = Some(ShardResult::new(shard, "", "", Some(&"x".repeat(bytes))));
            count.add(&receipt, &ReceiptData { shards: 10_000, result, ..ReceiptData::default() });
            if count.is_full() {
                stored += count.take_pages().map(|page| page.data().len()).sum::<usize>();
            }
        }
        let [Outcome { upstream, .. }] = &count.outcomes[..] else { panic!("{:?}", count.outcomes) };
        assert_eq!((upstream.is_complete(), upstream.is_too_large()), (true, is_too_large));
        assert!((6 << 20..9 << 20).contains(&stored), "{stored}");
    }
}
