"""Call handlers and hooks from unit tests, with no cluster."""

from __future__ import annotations

import asyncio
import base64
import threading
from collections.abc import Callable, Iterable
from datetime import date, datetime, timedelta, timezone
from typing import NamedTuple, cast

from ._context import Context, ScheduleError, StopCause
from ._handler import Function
from ._invoke import invoke
from ._loop import cancellable
from ._upstream import UpstreamShard

__all__ = ["Alarm", "FakeContext"]


class Alarm(NamedTuple):
    level: str
    title: str
    message: str


class FakeContext(Context):
    """A context that records what is done with it.

    `cancel_when` is asked after everything that it records, and cancels at that exact point when it says True.
    With `schedule_error`, set_schedule is refused with that text.
    Without `scheduled_date`, the date is that of `scheduled_at` in the zone that it is given in.
    Without `shard_count`, the count is 1, or 0 in a listing.
    """

    def __init__(
        self,
        *,
        namespace: str = "default",
        job: str = "test",
        run: str = "test-run",
        stage: str = "",
        executor: str = "test-executor",
        shard: int = 0,
        shard_count: int | None = None,
        shard_param: str = "",
        is_listing: bool = False,
        param: str = "",
        attempt: int = 1,
        fence: int = 1,
        scheduled_at: datetime = datetime(2027, 1, 1, tzinfo=timezone.utc),
        scheduled_date: date | None = None,
        previous_scheduled_at: datetime | None = None,
        upstream: Iterable[UpstreamShard] = (),
        grace: timedelta = timedelta(seconds=10),
        checkpoint: bytes | str | None = None,
        stop_cause: StopCause | None = None,
        cancel_when: Callable[[FakeContext], bool] = lambda _: False,
        schedule_error: str | None = None,
    ) -> None:
        previous = "" if previous_scheduled_at is None else _in_utc("previous_scheduled_at", previous_scheduled_at)
        saved = checkpoint.encode() if isinstance(checkpoint, str) else checkpoint
        if shard_count is None:
            shard_count = 0 if is_listing else 1
        fields = {
            "namespace": namespace,
            "job": job,
            "run": run,
            "stage": stage,
            "executor": executor,
            "shard": shard,
            "shard_count": shard_count,
            "shard_param": shard_param,
            "is_listing": is_listing,
            "param": param,
            "attempt": attempt,
            "fence": fence,
            "scheduled_at": _in_utc("scheduled_at", scheduled_at),
            "scheduled_date": date.isoformat(scheduled_date or scheduled_at),
            "previous_scheduled_at": previous,
            "grace_ms": grace / timedelta(milliseconds=1),
            "checkpoint": None if saved is None else base64.b64encode(saved),
            "stop_cause": stop_cause,
        }
        self.output: str | None = None
        self.shard_keys: list[str] = []
        self.logs: list[str] = []
        self.progress_reports: list[str | None] = []
        self.alarms: list[Alarm] = []
        self.schedule_changes: list[tuple[str, str]] = []
        self._recorder = _Recorder(self, cancel_when, schedule_error)
        super().__init__(fields, self._recorder)
        self._upstream = tuple(upstream)

    def cancel(self) -> None:
        """Cancel, from any thread, before or during a call."""
        self._recorder.cancel()

    def call(self, function: Function) -> str | None:
        """Run a plain or async handler or hook to its end. A cancelled async one may raise asyncio.CancelledError.

        In a listing, the keys that the handler returns or yields go to `shard_keys`.
        """
        message = invoke(function, self, lambda work: asyncio.run(cancellable(work, self._recorder.on_cancel)))
        return cast("str | None", message)


def _in_utc(name: str, time: datetime) -> str:
    if time.utcoffset() is None:
        raise ValueError(f"{name} needs a time zone, such as tzinfo=timezone.utc")
    return time.astimezone(timezone.utc).isoformat()


class _Recorder:
    def __init__(
        self, context: FakeContext, cancel_when: Callable[[FakeContext], bool], schedule_error: str | None
    ) -> None:
        self.cancelled = False
        self._context = context
        self._cancel_when = cancel_when
        self._schedule_error = schedule_error
        self._changed = threading.Condition()
        self._interrupt: Callable[[], object] = lambda: None

    def cancel(self) -> None:
        with self._changed:
            if not self.cancelled:
                self.cancelled = True
                self._interrupt()
                self._changed.notify_all()

    def on_cancel(self, interrupt: Callable[[], object]) -> None:
        with self._changed:
            self._interrupt = interrupt
            if self.cancelled:
                interrupt()

    def wait(self, seconds: float | None) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: self.cancelled, seconds)

    def write(self, text: str) -> None:
        self._context.logs.append(text.removesuffix("\n"))
        self._recorded()

    def progress(self, message: str | None) -> None:
        self._context.progress_reports.append(message)
        self._recorded()

    def save_checkpoint(self, data: bytes) -> None:
        self._recorded()

    def set_output(self, text: str) -> None:
        self._context.output = text
        self._recorded()

    def add_shards(self, keys: list[str]) -> None:
        self._context.shard_keys.extend(keys)
        self._recorded()

    def alarm(self, level: str, title: str, message: str) -> None:
        self._context.alarms.append(Alarm(level, title, message))
        self._recorded()

    def set_schedule(self, job: str, schedule: str) -> None:
        if self._schedule_error is not None:
            raise ScheduleError(self._schedule_error)
        self._context.schedule_changes.append((job, schedule))
        self._recorded()

    def _recorded(self) -> None:
        if self._cancel_when(self._context):
            self.cancel()
