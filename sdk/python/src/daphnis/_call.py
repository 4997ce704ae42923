"""One run or hook, from its start to its `done`."""

from __future__ import annotations

import asyncio
import base64
import codecs
import concurrent.futures
import threading
import traceback
from collections.abc import Callable
from typing import Any, Union

from . import _ownership
from ._channel import MAX_TEXT_CHARS, Channel
from ._context import ScheduleError

Work = Union["asyncio.Task[Any]", "concurrent.futures.Future[Any]"]

_Utf8Decoder = codecs.getincrementaldecoder("utf-8")


class Call:
    """Links a context to the executor, and knows what must end before a cancelled call is done."""

    def __init__(self, call_id: int, channel: Channel) -> None:
        self.cancelled = False
        self.done = False
        self.write = channel.open_log(call_id)
        self._id = call_id
        self._channel = channel
        self._changed = threading.Condition()
        self._work: set[Work] = set()
        self._interrupt: Callable[[], object] | None = None
        self._decoder = _Utf8Decoder("replace")

    def run(self, body: Callable[[], object]) -> None:
        """Run the body on this thread, unless the call is cancelled already, and send `done`."""
        _ownership.enter(self)
        ok, message = (False, "cancelled") if self.cancelled else self._outcome_of(body)
        cancelled = self.cancelled
        if cancelled:
            self._end_what_it_started()
        self.finish(ok, message, cancelled)

    def finish(self, ok: bool, message: str | None, cancelled: bool = False, *, unavailable: bool = False) -> None:
        if message and len(message) > MAX_TEXT_CHARS:
            message = message[: MAX_TEXT_CHARS - 1] + "…"
        done = {"type": "done", "id": self._id, "ok": ok, "message": message, "cancelled": cancelled}
        if unavailable:
            done["unavailable"] = True
        self.done = True
        self._channel.post(done)

    def cancel(self) -> None:
        with self._changed:
            if self.cancelled:
                return
            self.cancelled = True
            interrupt = self._interrupt
            submitted = [work for work in self._work if isinstance(work, concurrent.futures.Future)]
        # Before anything wakes, or a pool's thread would go on to the next item.
        for future in submitted:
            future.cancel()
        if interrupt:
            interrupt()
        with self._changed:
            self._changed.notify_all()

    def on_cancel(self, interrupt: Callable[[], object]) -> None:
        with self._changed:
            if not self.cancelled:
                self._interrupt = interrupt
                return
        interrupt()

    def track(self, work: Work) -> None:
        with self._changed:
            self._work.add(work)
        work.add_done_callback(self._forget)

    def wait(self, seconds: float | None) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: self.cancelled, seconds)

    def write_bytes(self, data: memoryview) -> None:
        for start in range(0, len(data), MAX_TEXT_CHARS):
            self.write(self._decoder.decode(bytes(data[start : start + MAX_TEXT_CHARS])))

    def progress(self, message: str | None) -> None:
        self._channel.send({"type": "progress", "id": self._id, "message": message})

    def save_checkpoint(self, data: bytes) -> None:
        self._channel.post({"type": "checkpoint", "id": self._id, "data": base64.b64encode(data).decode()})
        self._channel.flush()  # so that it outlives a crash on the handler's next line

    def set_output(self, text: str) -> None:
        self._channel.send({"type": "output", "id": self._id, "text": text})

    def add_shards(self, keys: list[str]) -> None:
        self._channel.send({"type": "shards", "id": self._id, "keys": keys})

    def alarm(self, level: str, title: str, message: str) -> None:
        call_id = None if self.done else self._id  # the executor drops messages about a finished call
        self._channel.post({"type": "alarm", "id": call_id, "level": level, "title": title, "message": message})
        self._channel.flush()

    def set_schedule(self, job: str, schedule: str) -> None:
        error = self._channel.ask({"type": "set_schedule", "job": job, "schedule": schedule}).get("error")
        if error is not None:
            raise ScheduleError(error)

    def _outcome_of(self, body: Callable[[], object]) -> tuple[bool, str | None]:
        try:
            result = body()
            return True, None if result is None else str(result)
        except BaseException as error:
            if self.cancelled and isinstance(error, (asyncio.CancelledError, concurrent.futures.CancelledError)):
                return False, "cancelled"
            self.write(_traceback_of(error))
            return False, _describe(error)

    def _forget(self, work: Work) -> None:
        with self._changed:
            self._work.discard(work)
            if self.cancelled:
                self._changed.notify_all()

    def _end_what_it_started(self) -> None:
        # As in asyncio.run, other tasks are cancelled after the main one, whose clean-up may need them.
        with self._changed:
            tasks = [work for work in self._work if isinstance(work, asyncio.Task)]
        for task in tasks:
            task.get_loop().call_soon_threadsafe(task.cancel)
        # Work and threads can start each other, so look until both are gone at the same moment.
        while True:
            with self._changed:
                self._changed.wait_for(lambda: not self._work)
                threads = _ownership.non_daemon_threads(self)
            if not threads:
                return
            for thread in threads:
                if thread.is_alive():  # one that is still starting cannot be joined yet
                    thread.join()


def _describe(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"the handler called sys.exit({error.code!r})"
    try:
        return str(error) or type(error).__name__
    except Exception:  # a broken __str__ must not cost the call its `done`
        return type(error).__name__


def _traceback_of(error: BaseException) -> str:
    """Leave out the SDK's own frames at the top, so that the traceback starts in the handler."""
    top = error.__traceback__
    while top and top.tb_next and top.tb_frame.f_globals.get("__package__") == __package__:
        top = top.tb_next
    return "".join(traceback.format_exception(type(error), error, top))
