import os
from pathlib import Path

import pytest
from standin import PATIENCE, eventually


@pytest.fixture
def executor(start):
    return start(Path(__file__).parent.parent / "conformance" / "worker.py")


def test_echo(executor):
    call = executor.run("echo")
    assert executor.done(call) == (True, f"billing|report|r1|load|e1|2|3|east|full|2027-01-31T18:30:00Z|1|{2**63 + 1}")
    assert executor.log(call) == "first from 2\nsecond from 2\n"


def test_fail_and_resume(executor):
    assert executor.done(executor.run("fail")) == (False, "boom")
    assert not executor.done(executor.run("resume"))[0]
    checkpoint = executor.first("checkpoint")["data"]
    assert executor.done(executor.run("resume", attempt=2, checkpoint=checkpoint)) == (True, "ff0061")


@pytest.mark.parametrize("error", [None, "not a schedule"])
def test_reschedule(executor, error):
    call = executor.run("reschedule", param="@daily")
    request = executor.first("set_schedule")
    assert (request["job"], request["schedule"]) == ("report", "@daily")
    assert executor.all("alarm") == [
        {"type": "alarm", "id": call, "level": "critical", "title": "rescheduled", "message": "@daily"}
    ]
    executor.send({"type": "reply", "request": request["request"], "error": error})
    assert executor.done(call) == (error is None, error)


@pytest.mark.parametrize("behaviour", ["heed", "once"])
def test_a_stop(executor, behaviour):
    call = executor.run("behave", shard_param=behaviour)
    eventually(executor.notes)
    executor.done(executor.hook("behave", "before_force_stop", call))
    executor.cancel(call)
    executor.done(call)
    post = executor.hook("behave", "post_force_stop", call)
    executor.done(post)
    assert executor.log(post) == "released\n"
    assert executor.notes() == [
        [event, "report", "r1", "2", "1", str(executor.process.pid), extra]
        for event, extra in [("start", "-"), ("before", "operator"), ("end", "-"), ("post", "operator")]
    ]


@pytest.mark.parametrize("behaviour", ["spin", "read", "thread"])
def test_a_stubborn_call_is_not_done(executor, behaviour):
    call = executor.run("behave", shard_param=behaviour)
    eventually(executor.notes)
    executor.cancel(call)
    assert executor.done(executor.run("echo"))[0]
    assert not executor.is_done(call)


def test_child_is_left_running(executor):
    call = executor.run("behave", shard_param="child")
    eventually(lambda: len(executor.notes()) == 2)
    executor.cancel(call)
    assert executor.done(call) == (True, None)
    assert os.getpgid(int(executor.notes()[1][-1])) == executor.process.pid


def test_ticks_then_crash(executor):
    assert executor.done(executor.run("behave", shard_param="ticks")) == (True, None)
    assert len(executor.all("progress")) == 30
    executor.run("behave", shard_param="crash")
    assert executor.process.wait(PATIENCE) == 3
