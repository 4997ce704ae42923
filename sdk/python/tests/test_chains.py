import dataclasses
import json
from datetime import date, datetime, timedelta, timezone
from pathlib import Path

import pytest

from daphnis import UpstreamShard
from daphnis.testing import FakeContext

CONFORMANCE = Path(__file__).parent.parent / "conformance" / "worker.py"
FIRST = {"scheduled_date": "2027-02-01", "previous_scheduled_at": "", "upstream": None}
ENTRY = {"job": "settle", "run": "r0", "param": "full", "shard": 0, "shard_param": "北", "output": "42"}


def test_the_output_of_chain_comes_before_its_done(start, tmp_path):
    executor, file = start(CONFORMANCE), tmp_path / "upstream.json"
    entries = [ENTRY, {**ENTRY, "shard": 1, "output": "", "from_the_future": [1]}]
    file.write_text(json.dumps(entries, ensure_ascii=False), encoding="utf-8")
    call = executor.run("chain", **{**FIRST, "previous_scheduled_at": "2027-01-29T18:30:00Z", "upstream": str(file)})
    assert executor.done(call) == (True, None)
    text = "2027-02-01|2027-01-29T18:30:00Z|settle:0:北:full:42,settle:1:北:full:"
    assert executor.messages[-2] == {"type": "output", "id": call, "text": text}


def test_empty_and_null_mean_that_there_is_none(start):
    executor = start(CONFORMANCE)
    assert executor.done(executor.run("chain", **FIRST)) == (True, None)
    assert executor.first("output")["text"] == "2027-02-01||"


def test_an_old_executor_fails_only_a_call_that_asks(start):
    executor = start("worker.handler('ask')(lambda ctx: getattr(ctx, ctx.param))")
    assert executor.done(executor.run("noop")) == (True, None)
    for key in FIRST:
        error = f"the executor is too old to give {key}; upgrade it"
        assert executor.done(executor.run("ask", param=key)) == (False, error)


def test_a_missing_or_malformed_file_fails_only_a_call_that_asks(start, tmp_path):
    executor, file = start(CONFORMANCE), tmp_path / "upstream.json"
    context = {**FIRST, "upstream": str(file)}
    assert executor.done(executor.run("noop", **context)) == (True, None)
    wrong_types = [json.dumps([{**ENTRY, **wrong}]).encode() for wrong in ({"shard": "0"}, {"output": None})]
    for content in [None, b"", b"null", b"{}", b"[", b"[1]", b"[{}]", b"[] []", b"\xff", *wrong_types]:
        if content is not None:
            file.write_bytes(content)
        ok, message = executor.done(executor.run("chain", **context))
        assert not ok and message.startswith("the upstream results are not known"), content


def test_a_large_file_is_read_once(start, tmp_path):
    executor = start("""
        @worker.handler("count")
        def count(ctx):
            last = ctx.upstream[-1]
            os.remove(ctx.param)
            return f"{len(ctx.upstream)} {last.run} {last.shard}"
    """)
    file = tmp_path / "upstream.json"
    file.write_text(json.dumps([{**ENTRY, "shard": shard} for shard in range(50_000)]))
    assert executor.done(executor.run("count", upstream=str(file), param=str(file))) == (True, "50000 r0 49999")


def test_a_refused_output_leaves_the_last_one():
    ctx, longest = FakeContext(), "é" * 2048
    assert ctx.output is None
    ctx.set_output("first")
    ctx.set_output(longest)
    for text, error in [(longest + "a", "4097 bytes"), ("a\0b", "NUL"), ("\ud800", "surrogate")]:
        with pytest.raises(ValueError, match=error):
            ctx.set_output(text)
    with pytest.raises(TypeError, match="not int"):
        ctx.set_output(42)
    assert ctx.output == longest


def test_a_fake_context_has_the_date_of_its_fire_and_nothing_before_it():
    ctx = FakeContext(scheduled_at=datetime(2027, 2, 1, 2, 30, tzinfo=timezone(timedelta(hours=8))))
    assert (ctx.scheduled_date, ctx.previous_scheduled_at, ctx.upstream) == (date(2027, 2, 1), None, ())


def test_a_fake_context_has_what_the_test_gives():
    previous, shard = datetime(2027, 1, 29, 18, 30, tzinfo=timezone.utc), UpstreamShard("settle", output="42")
    ctx = FakeContext(scheduled_date=date(2027, 2, 1), previous_scheduled_at=previous, upstream=[shard])
    assert (ctx.scheduled_date, ctx.previous_scheduled_at, ctx.upstream) == (date(2027, 2, 1), previous, (shard,))
    with pytest.raises(dataclasses.FrozenInstanceError):
        ctx.upstream[0].output = "43"
    with pytest.raises(ValueError, match="previous_scheduled_at needs a time zone"):
        FakeContext(previous_scheduled_at=datetime(2027, 1, 1))
