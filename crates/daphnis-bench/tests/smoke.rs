#![cfg(test)]

use std::{path::Path, process::Command};

#[test]
fn every_part_runs_and_prints_its_figures() {
    let (bench, folder) = (Path::new(env!("CARGO_BIN_EXE_daphnis-bench")), tempfile::tempdir().unwrap());
    let chart = folder.path().join("chart.svg");
    let output = Command::new(bench)
        .arg("--smoke")
        .arg("--daphnis")
        .arg(bench.with_file_name("daphnis"))
        .arg("--chart")
        .arg(&chart)
        .output()
        .unwrap();
    let table = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{table}{}", String::from_utf8_lossy(&output.stderr));
    for row in [
        "command jobs",
        "p99 lateness at 90 a second, in ms: Daphnis on PostgreSQL",
        "`disable` of all",
        "A backfill of",
        "status waiters",
        "znodes a shard",
        "all running again",
        "idle jobs",
        "One job of",
        "join at once",
        "runs in history",
    ] {
        assert!(table.contains(row), "no `{row}` in:\n{table}");
    }
    assert!(std::fs::read_to_string(chart).unwrap().contains("<circle"));
}
