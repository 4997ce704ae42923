import asyncio
import threading
from datetime import datetime, timedelta, timezone

import pytest

from daphnis import ScheduleError
from daphnis.testing import Alarm, FakeContext


def test_it_records_what_a_handler_does():
    def handler(ctx):
        ctx.log(f"resuming from {ctx.checkpoint}")
        ctx.progress()
        ctx.progress("half")
        ctx.save_checkpoint("2")
        ctx.alarm("critical", "late", "by a day")
        ctx.set_schedule(ctx.job, "@daily")
        return ctx.scheduled_at.isoformat()

    shanghai = timezone(timedelta(hours=8))
    ctx = FakeContext(job="report", checkpoint="1", scheduled_at=datetime(2027, 2, 1, 2, 30, tzinfo=shanghai))
    assert ctx.call(handler) == "2027-01-31T18:30:00+00:00"
    assert (ctx.logs, ctx.progress_reports, ctx.checkpoint) == (["resuming from b'1'"], [None, "half"], b"2")
    assert (ctx.alarms, ctx.schedule_changes) == ([Alarm("critical", "late", "by a day")], [("report", "@daily")])


def test_refusals():
    with pytest.raises(ValueError, match="4 KiB"):
        FakeContext().save_checkpoint(bytes(4097))
    with pytest.raises(ScheduleError, match="no such job"):
        FakeContext(schedule_error="no such job").set_schedule("a", "@daily")
    with pytest.raises(ValueError, match="time zone"):
        FakeContext(scheduled_at=datetime(2027, 1, 1))


def test_another_thread_can_cancel():
    ctx = FakeContext()
    assert not ctx.wait(0)
    threading.Thread(target=ctx.cancel).start()
    assert ctx.wait() and ctx.cancelled


def test_an_async_handler_is_cancelled_as_a_task():
    async def handler(ctx):
        try:
            ctx.progress("started")
            await asyncio.sleep(600)
        finally:
            ctx.log("cleaned up")

    ctx = FakeContext(cancel_when=lambda ctx: "started" in ctx.progress_reports)
    with pytest.raises(asyncio.CancelledError):
        ctx.call(handler)
    assert ctx.logs == ["cleaned up"]


def test_a_cancel_after_an_async_call_only_sets_the_flag():
    ctx = FakeContext()
    assert ctx.call(lambda ctx: asyncio.sleep(0, "slept")) == "slept"
    ctx.cancel()
    assert ctx.cancelled
