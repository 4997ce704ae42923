"""Starts the current binary on what each release wrote, and checks that all of it is there and still works."""

import json
import os
import platform
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from installation import DRAINED_EXECUTOR, EXECUTOR, KINDS, Installation
from rig import HERE, ROOT, UNFINISHED, Client, Mark, Rig, fires, wait_for

BINARY = Path(os.environ.get("DAPHNIS_BINARY", ROOT / "target/debug/daphnis")).resolve()
DATA_SETS = sorted(record.parent for record in HERE.glob("*/*/record.json"))
assert DATA_SETS, "the data sets are missing"
# This is past every `max_lateness`, and short of the retention, the tokens' expiry and the `within` of `report`.
DOWNTIME = 2 * 24 * 3600


@dataclass
class Opened:
    site: Installation
    client: Client
    record: dict
    # The release listed the first, and the current binary the second before any test gave an order.
    then: dict
    now: dict

    def runs_then(self, job):
        return [run["run"] for run in reversed(self.then["runs"]) if run["job"] == job]

    def marks_then(self, job):
        return [mark for mark in map(Mark.parse, self.record["witnessed"]) if mark.job == job]

    def marks(self, job):
        return self.site.rig.marks(job)

    def allow(self, file):
        (self.site.rig.folder / file).touch()


def clock_at(moment):
    """The data must not age with the calendar, so the processes that judge its age are told what time it is."""
    library = Path(f"/usr/lib/{platform.machine()}-linux-gnu/faketime/libfaketimeMT.so.1")
    assert library.exists(), "libfaketime is not installed; run tests/prepare"
    return {
        "LD_PRELOAD": str(library),
        "FAKETIME": f"{moment - int(time.time()):+}",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        # With this fix on, ZooKeeper's JVM spins, and the test takes several times as long.
        "FAKETIME_FORCE_MONOTONIC_FIX": "0",
    }


@pytest.fixture(scope="module", params=DATA_SETS, ids=lambda path: f"{path.parent.name}-{path.name}")
def started(request):
    record = json.loads((request.param / "record.json").read_text())
    with Rig() as rig:
        rig.environment |= clock_at(record["ended_at"] + DOWNTIME)
        site = KINDS[request.param.name](rig, BINARY)
        try:
            site.start_services(request.param)
            site.start_executor(EXECUTOR, "--label", "disk=ssd")
            now = site.listing()
        except Exception:
            print(rig.last_words())
            raise
        yield Opened(site, site.client, record, record["listing"], now)


@pytest.fixture
def opened(started):
    yield started
    # This is shown only for a test that fails.
    print(started.site.rig.last_words())


def cut_to(old, new):
    """Leaves out of `new` the keys that later versions have added."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: cut_to(old[key], value) for key, value in new.items() if key in old}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [cut_to(*pair) for pair in zip(old, new, strict=True)]
    return new


def without(row, *keys):
    return {key: value for key, value in row.items() if key not in keys}


def assert_kept(old, rows, *identity):
    """There may be more rows by now, but exactly one is the old one."""
    assert [cut_to(old, row) for row in rows if all(row[key] == old[key] for key in identity)] == [old]


def test_definitions_are_the_same(opened):
    assert opened.now["export"] == opened.then["export"]
    jobs = [without(job, "next_fire") for job in opened.then["jobs"]]
    assert cut_to(jobs, opened.now["jobs"]) == jobs
    assert cut_to(opened.then["revisions"], opened.now["revisions"]) == opened.then["revisions"]


def test_the_same_file_changes_nothing(opened, tmp_path):
    (tmp_path / "jobs.json").write_text(json.dumps(opened.then["export"]))
    changes = opened.client("apply", "-f", tmp_path / "jobs.json", "--dry-run")
    assert {change["change"] for change in changes} == {"unchanged"}


def test_history_is_the_same(opened):
    for run in opened.then["runs"]:
        moving = ("state", "shards", "cause", "started_at", "ended_at") if run["state"] in UNFINISHED else ()
        assert_kept(without(run, *moving), opened.now["runs"], "job", "run")
    for attempt in opened.then["attempts"]:
        moving = ("state", "exit_code", "message", "ended_at", "log_bytes") if attempt["state"] in UNFINISHED else ()
        assert_kept(without(attempt, *moving), opened.now["attempts"], "id")


def test_logs_are_the_same(opened):
    for attempt in opened.then["attempts"]:
        old, new = opened.then["logs"][attempt["id"]], opened.now["logs"][attempt["id"]]
        is_whole = attempt["log_bytes"] == len(old.encode())
        assert (new if is_whole else new[: len(old)]) == old


def test_the_audit_trail_and_alerts_are_the_same(opened):
    audit = opened.then["audit"]
    assert cut_to(audit, opened.now["audit"][-len(audit) :]) == audit
    # A job that finds an executor before its lack of one was told leaves no alert behind.
    for alert in (alert for alert in opened.then["alerts"] if alert["event"] != "unplaced"):
        moving = () if alert["event"] == "failed" else ("count", "detail", "last_at", "resolved_at")
        assert_kept(without(alert, *moving), opened.now["alerts"], "id")


def test_tokens_keep_their_rights(opened):
    assert cut_to(opened.then["tokens"], opened.now["tokens"]) == opened.then["tokens"]
    tokens = opened.record["test_only_tokens"]
    viewer, operator, revoked = (
        opened.client.with_token(tokens[f"test-only-{name}"]) for name in ("viewer", "operator", "revoked")
    )
    assert viewer("jobs")
    assert viewer.attempt("rebalance").returncode == 1
    assert operator("rebalance")
    assert operator.attempt("audit").returncode == 1
    assert revoked.attempt("jobs").returncode == 1


def test_the_channel_still_sends(opened):
    channels = [without(channel, "pending", "last_sent_at") for channel in opened.then["channels"]]
    assert cut_to(channels, opened.now["channels"]) == channels
    before = len(opened.site.messages)
    opened.client("channel", "test", "ops")
    assert len(opened.site.messages) > before


def test_the_running_attempt_resumes_and_the_waiting_runs_follow(opened):
    first, second, third = opened.runs_then("interrupted")
    opened.allow("go-on")
    for run in (first, second, third):
        opened.client.await_state("interrupted", run, "succeeded")

    def whole(run, param, checkpoint):
        steps = [("fetch", "start", ""), ("settle", "start", ""), ("settle", "end", checkpoint)]
        return [(run, param, 1, *step) for step in steps]

    for shard, checkpoint in enumerate(["half of north", "half of süd"]):
        expected = [(first, "first", 2, "settle", event, checkpoint) for event in ("start", "end")]
        expected += whole(second, "second", checkpoint) + (whole(third, "third", checkpoint) if shard == 1 else [])
        marks = [mark for mark in opened.marks("interrupted") if mark.shard == shard]
        assert [(m.run, m.param, m.attempt, m.stage, m.event, m.checkpoint) for m in marks] == expected
        assert marks[0].fence > max(mark.fence for mark in opened.marks_then("interrupted") if mark.shard == shard)


def test_the_run_that_had_no_executor_runs_once(opened):
    (run,) = opened.runs_then("unplaced")
    opened.client.await_state("unplaced", run, "succeeded")
    assert [(mark.run, mark.param) for mark in opened.marks("unplaced")] == [(run, "patient")]


def test_a_rerun_gets_the_checkpoint_and_ends_the_alert(opened):
    (run,) = opened.runs_then("failed")
    opened.allow("mended")
    opened.client("rerun", "failed", run, "--wait")
    marks = [(mark.run, mark.shard, mark.attempt, mark.param, mark.checkpoint) for mark in opened.marks("failed")]
    assert marks == [(run, 1, 2, "ledger", "row 41")]
    wait_for("the alert to end", lambda: not opened.client("alerts", "failed", "--open"))


def test_the_half_complete_wait_completes(opened):
    assert not opened.client.runs("report")
    opened.client("trigger", "refunds", "--wait")
    for job, count in (("report", 1), ("notice", 2)):
        (run,) = wait_for(f"`{job}` to start", lambda job=job, count=count: opened.client.runs(job)[count - 1 :])
        opened.client.await_state(job, run["run"], "succeeded")
        assert [mark.run for mark in opened.marks(job)] == [run["run"]]
    assert not opened.marks("orders")


def test_an_old_key_is_forgotten_and_an_old_revision_runs(opened):
    assert opened.client("rollback", "revised", "1")[0]["revision"] == len(opened.then["revisions"]["revised"]) + 1
    try:
        run = opened.client("trigger", "revised", "--idempotency-key", "only-once", "--wait")["run"]
    finally:
        opened.client("rollback", "revised", str(len(opened.then["revisions"]["revised"])))
    assert [(mark.run, mark.event) for mark in opened.marks("revised")] == [(run, "edition-1")]


def test_the_schedule_goes_on_with_no_fire_lost_or_repeated(opened):
    def caught_up():
        runs = [run for run in opened.client.runs("tick") if run["state"] not in UNFINISHED]
        times = sorted(at for run in runs for at in fires(run, 2))
        is_whole = times == list(range(times[0], times[-1] + 1, 2))
        return is_whole and times[-1] > opened.record["ended_at"] + DOWNTIME and runs

    runs = wait_for("history to have each fire once", caught_up)
    started = [mark.run for mark in opened.marks_then("tick") + opened.marks("tick") if mark.attempt == 1]
    assert len(started) == len(set(started))
    ran = {mark.run for mark in opened.marks_then("tick") + opened.marks("tick")}
    assert all(run["state"] == ("succeeded" if run["run"] in ran else "missed") for run in runs)
    for job in ("disabled", "stopped", "每台"):
        assert not opened.marks(job)


def test_what_no_server_had_taken_arrives(opened):
    runs = opened.record["unheard_runs"]
    # With `up` there is never an executor without a server.
    assert bool(runs) == (opened.site.kind == "fleet")
    for run in runs:
        opened.client.await_state("unheard", run, "succeeded")
        expected = [(shard, 1, "succeeded", f"start of {run} on shard {shard}\n") for shard in (0, 1)]

        def has_logs(run=run, expected=expected):
            logs = opened.client("logs", "unheard", "--run", run)
            return sorted((log["shard"], log["attempt"], log["state"], log["text"]) for log in logs) == expected

        wait_for(f"the logs of {run}", has_logs)
    assert not opened.marks("unheard")
    wait_for("the gap to close", lambda: all(a["event"] != "history_gap" for a in opened.client("alerts", "--open")))


def test_the_drained_name_stays_drained(opened):
    """This comes last, as it takes the working executor away."""
    assert opened.client.executors()[DRAINED_EXECUTOR]["state"] == "offline"
    opened.site.supervisor.end()
    opened.site.start_executor(DRAINED_EXECUTOR)
    wait_for("it to be drained", lambda: opened.client.executors()[DRAINED_EXECUTOR]["state"] == "drained")
