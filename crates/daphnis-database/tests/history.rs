//! The rows of runs, shards and attempts, in both databases.
#![cfg(test)]

use daphnis_database::{Database, Paging, RunFilter, Search};
use daphnis_model::{
    api::AttemptQuery,
    journal::Event,
    logs::{AttemptId, Chunk},
    name::{Name, Uid},
    run::{RunId, State},
    time::WallTime,
};
use daphnis_testbed::postgres::Postgres;
use serde_json::json;

const JOB: Uid = Uid(0xab);

/// Opens both databases, after running `sql` in them.
async fn both(sql: &str) -> ([Database; 2], impl Sized) {
    let (folder, postgres) = (tempfile::tempdir().unwrap(), Postgres::start().await);
    let file = folder.path().join("history.db");
    rusqlite::Connection::open(&file).unwrap().execute_batch(sql).unwrap();
    postgres
        .ask(&sql.replace(" TEXT", " TEXT COLLATE \"C\"").replace(" BLOB", " BYTEA").replace(" WITHOUT ROWID", ""))
        .await;
    let sqlite = Database::open(None, &file).await.unwrap();
    ([sqlite, Database::open(Some(postgres.url().as_str().into()), &file).await.unwrap()], (folder, postgres))
}

/// `attempt` has the fence, the number and the state of the event's attempt.
fn event(run: RunId, order: u64, seq: u64, state: State, (fence, number, its_state): (u64, u32, State)) -> Event {
    let (started_at, ended_at) = (run.at + fence as i64, its_state.is_final().then_some(run.at + seq as i64));
    let attempt = json!({"slot": 0, "fence": fence, "number": number, "executor": "e", "state": its_state,
        "started_at": started_at, "ended_at": ended_at});
    let run_facts = json!({"id": run, "revision": 1, "shards": 1, "order": order});
    let what = json!({"shard": {"run": run_facts, "shard": 0, "seq": seq, "state": state, "attempt": attempt}});
    serde_json::from_value(json!({"job": "job", "uid": JOB, "at": run.at + seq as i64, "what": what})).unwrap()
}

/// Returns the state of the run, and the fence, the state and the two times of each attempt.
async fn read(database: &Database, namespace: &Name, run: RunId) -> (State, Vec<(u64, State, i64, Option<i64>)>) {
    let stored = database.run(namespace, JOB, run).await.unwrap().unwrap();
    let attempts = stored.attempts.iter().map(|attempt| {
        let ended = attempt.ended_at.map(|at| at.as_millisecond() - run.at.0);
        (attempt.fence, attempt.state, attempt.started_at.as_millisecond() - run.at.0, ended)
    });
    (stored.summary.state, attempts.collect())
}

#[tokio::test]
async fn events_give_the_same_rows_in_any_order_and_however_often_they_come() {
    use State::*;
    let run: RunId = "20270131T183000Z".parse().unwrap();
    let events = [
        event(run, 0, 1, Running, (1, 1, Running)),
        event(run, 0, 2, Queued, (1, 1, Lost)),
        event(run, 0, 3, Running, (3, 2, Running)),
        event(run, 0, 4, Failed, (3, 2, Failed)),
        event(run, 7, 5, Running, (5, 3, Running)),
        event(run, 7, 6, Succeeded, (5, 3, Succeeded)),
    ];
    let (databases, _servers) = both("SELECT 1").await;
    for (database, seed) in databases.iter().flat_map(|database| (0..20).map(move |seed| (database, seed))) {
        let (mut rng, namespace) = (fastrand::Rng::with_seed(seed), format!("ns{seed}").parse().unwrap());
        let mut shuffled = [&events[..], &events[..]].concat();
        rng.shuffle(&mut shuffled);
        for some in shuffled.chunks(rng.usize(1..=12)) {
            database.ingest(&namespace, some, &|_, _| false).await.unwrap();
        }
        let attempts = vec![(1, Lost, 1, Some(2)), (3, Failed, 3, Some(4)), (5, Succeeded, 5, Some(6))];
        assert_eq!(read(database, &namespace, run).await, (Succeeded, attempts), "seed {seed}");
        assert_eq!(database.queued_shards(&namespace).await.unwrap(), 0);
        assert!(database.busy_shards(&namespace, WallTime::MAX).await.unwrap().is_empty());
    }
}

#[tokio::test]
async fn every_state_is_read_as_it_was_written() {
    let ((databases, _servers), namespace) = (both("SELECT 1").await, Name::default_namespace());
    for (database, (number, state)) in
        databases.iter().flat_map(|database| (1..).zip(State::ALL).map(move |state| (database, state)))
    {
        let run: RunId = format!("20270131T183000Z-m{number}").parse().unwrap();
        database.ingest(&namespace, &[event(run, number, 1, *state, (1, 1, *state))], &|_, _| false).await.unwrap();
        assert_eq!(
            read(database, &namespace, run).await,
            (*state, vec![(1, *state, 1, state.is_final().then_some(1))])
        );
    }
}

#[tokio::test]
async fn the_first_format_keeps_its_ids_and_an_attempt_that_was_running_gets_its_end() {
    let ids =
        ["19991231T235959Z", "20240229T000000Z-b12", "20270101T000001Z-m3", "20270301T120000Z-u40", "21000301T000000Z"];
    let runs = ids.map(|id| id.parse::<RunId>().unwrap());
    let mut sql =
        String::from("CREATE TABLE migrations (version BIGINT PRIMARY KEY); INSERT INTO migrations VALUES (1);\n");
    sql += include_str!("../src/sql/migrations/1.sql");
    for (RunId { at, number, .. }, run) in runs.iter().zip(ids) {
        let (key, started) = (format!("'default', '{JOB}', '{run}'"), at.0 + 1);
        sql += &format!(
            "INSERT INTO runs VALUES ({key}, 'job', {started}, 1, 1, NULL, NULL);
            INSERT INTO shards VALUES ({key}, 0, {number}, 1, {started}, 'running', NULL, NULL, NULL);
            INSERT INTO attempts VALUES ({key}, 0, 1, 0, 'job', 1, 1, NULL, 'e', 'running', 0, NULL, NULL, {started}, NULL, NULL);"
        );
    }
    let ((databases, _servers), namespace) = (both(&sql).await, Name::default_namespace());
    for database in &databases {
        let listed = database.runs(&namespace, &RunFilter::default(), &Paging::first(10)).await.unwrap().rows;
        assert_eq!(listed.iter().rev().map(|row| row.run).collect::<Vec<_>>(), runs);
        for run in runs {
            assert_eq!(read(database, &namespace, run).await, (State::Running, vec![(1, State::Running, 1, None)]));
            let end = event(run, run.number, 2, State::Succeeded, (1, 1, State::Succeeded));
            database.ingest(&namespace, &[end], &|_, _| false).await.unwrap();
            assert_eq!(
                read(database, &namespace, run).await,
                (State::Succeeded, vec![(1, State::Succeeded, 1, Some(2))])
            );
        }
        let running = AttemptQuery { state: Some(State::Running), ..AttemptQuery::default() };
        assert!(database.attempts(&namespace, &running, None, &Paging::first(10)).await.unwrap().rows.is_empty());
    }
}

#[tokio::test]
async fn a_run_stands_for_a_stretch_although_its_shards_began_theirs_at_different_runs() {
    let first: RunId = "20270131T183000Z".parse().unwrap();
    let stretch = |shard: i64| {
        let run = json!({"id": first.at(first.at + 1000 * shard), "revision": 1, "shards": 2});
        let stretch = json!({"last": first.at + 5000, "count": 6 - shard});
        let what = json!({"shard": {"run": run, "shard": shard, "seq": 1, "state": "missed", "stretch": stretch}});
        serde_json::from_value::<Event>(json!({"job": "job", "uid": JOB, "at": first.at, "what": what})).unwrap()
    };
    let ((databases, _servers), namespace) = (both("SELECT 1").await, Name::default_namespace());
    for database in &databases {
        database.ingest(&namespace, &[stretch(0), stretch(1)], &|_, _| false).await.unwrap();
        let listed = database.runs(&namespace, &RunFilter::default(), &Paging::first(10)).await.unwrap().rows;
        assert_eq!(listed.iter().map(|row| row.fires).collect::<Vec<_>>(), [5, 1]);
    }
}

#[tokio::test]
async fn a_failure_is_current_until_a_later_run_succeeds_and_unrepaired_until_it_is_rerun() {
    use State::*;
    let [older, newer, last] =
        ["20270131T183000Z", "20270131T183001Z", "20270131T183002Z"].map(|id| id.parse::<RunId>().unwrap());
    let fire = |run, fence, state| event(run, 0, fence + 1, state, (fence, 1, state));
    let rerun = |run, order: u64| event(run, order, order * 10_000, Succeeded, (order * 10_000 - 1, 2, Succeeded));
    // Each case has the events, the unrepaired runs, and whether the job is failing.
    let cases = [
        (vec![fire(older, 1, Failed), fire(newer, 3, Lost), rerun(older, 1)], vec![newer], true),
        (vec![fire(older, 1, Failed), fire(newer, 3, TimedOut), rerun(newer, 1)], vec![older], false),
        (vec![fire(older, 1, Failed), fire(newer, 3, Failed), fire(last, 5, Succeeded)], vec![newer, older], false),
        (vec![fire(older, 1, Failed), fire(newer, 3, Succeeded), fire(last, 5, Failed)], vec![last, older], true),
    ];
    let (databases, _servers) = both("SELECT 1").await;
    for (database, seed) in databases.iter().flat_map(|database| (0..24).map(move |seed| (database, seed))) {
        let (mut rng, namespace) = (fastrand::Rng::with_seed(seed), format!("ns{seed}").parse().unwrap());
        let (events, unrepaired, is_failing) = &cases[seed as usize % cases.len()];
        let mut shuffled = [&events[..], &events[..]].concat();
        rng.shuffle(&mut shuffled);
        for some in shuffled.chunks(rng.usize(1..=6)) {
            database.ingest(&namespace, some, &|_, _| false).await.unwrap();
        }
        let failures = database.failures(&namespace).await.unwrap()[&JOB];
        assert_eq!(failures.failing_since.is_some(), *is_failing, "seed {seed}");
        assert_eq!(database.unrepaired(&namespace, JOB).await.unwrap().newest, *unrepaired, "seed {seed}");
        let filter = RunFilter { is_unrepaired: true, ..RunFilter::default() };
        let listed = database.runs(&namespace, &filter, &Paging::first(10)).await.unwrap().rows;
        assert_eq!(listed.iter().map(|row| row.run).collect::<Vec<_>>(), *unrepaired, "seed {seed}");

        let newest = database.runs(&namespace, &RunFilter::default(), &Paging::first(1)).await.unwrap().rows.remove(0);
        let outcome = database.last_outcomes(&namespace, &[JOB]).await.unwrap()[&JOB];
        assert!(newest.run != older && (outcome.run, outcome.state) == (newest.run, newest.state), "seed {seed}");
        for state in State::ALL {
            let filter = RunFilter { state: Some(*state), since: Some(newest.run.at), ..RunFilter::default() };
            let listed = database.runs(&namespace, &filter, &Paging::first(10)).await.unwrap().rows;
            assert_eq!(listed.len(), usize::from(*state == newest.state), "seed {seed}");
        }
        database.close_failures(&namespace, JOB, Some(&unrepaired[..1]), Some("me")).await.unwrap();
        assert!(database.failures(&namespace).await.unwrap().values().all(|left| left.failing_since.is_none()));
    }
}

#[tokio::test]
async fn a_search_gives_each_matching_line_once_over_all_its_steps() {
    let ((databases, _servers), namespace) = (both("SELECT 1").await, Name::default_namespace());
    let text: String = (0..2500).map(|line| format!("other\nError [{line}]\n")).collect();
    for database in &databases {
        for fence in [1, 3] {
            let run = format!("20200131T18300{fence}Z").parse().unwrap();
            let ended = event(run, 0, fence + 1, State::Succeeded, (fence, 1, State::Succeeded));
            database.ingest(&namespace, &[ended], &|_, _| false).await.unwrap();
            // The chunks end in the middle of lines.
            for (bytes, offset) in text.as_bytes().chunks(9001).zip((0..).step_by(9001)) {
                let mut stream = Vec::new();
                Chunk { attempt: AttemptId { job: JOB, record_index: 0, fence }, offset, bytes }.write(&mut stream);
                database.store_logs(&namespace, &stream).await.unwrap();
            }
        }
        let (search, mut found) =
            (Search { text: "error [", ignore_case: true, job: None, since: WallTime(0) }, Vec::new());
        let mut next = Some(None::<String>);
        while let Some(cursor) = next {
            let paging = Paging::new(None, 1, cursor.as_deref()).unwrap();
            let step = database.search_logs(&namespace, &search, &paging).await.unwrap();
            found.extend(step.matches.into_iter().map(|found| (found.id.fence, found.line)));
            next = step.next.map(Some);
        }
        let expected =
            [3, 1].into_iter().flat_map(|fence| (0..2500).map(move |line| (fence, format!("Error [{line}]"))));
        assert!(found == expected.collect::<Vec<_>>());
        let usual = database.usual_duration(&namespace, &"job".parse().unwrap(), WallTime::MAX).await.unwrap();
        assert_eq!(usual, Some(1));
    }
}
