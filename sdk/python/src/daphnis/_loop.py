"""The event loop of async handlers and hooks."""

from __future__ import annotations

import asyncio
import contextlib
import threading
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from . import _ownership
from ._call import Call

T = TypeVar("T")


async def cancellable(awaitable: Awaitable[T], on_cancel: Callable[[Callable[[], object]], None]) -> T:
    """Await it as a task, and give `on_cancel` a function with which any thread can cancel that task."""
    task = asyncio.ensure_future(awaitable)

    def cancel() -> None:
        with contextlib.suppress(RuntimeError):  # its loop has closed, so it is over
            task.get_loop().call_soon_threadsafe(task.cancel)

    on_cancel(cancel)
    return await task


class SharedLoop:
    """One loop for all calls, because async clients and pools are bound to the loop that first used them."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._loop.set_task_factory(_create_owned_task)
        # Not a daemon, because the threads that a handler starts inherit that.
        threading.Thread(target=self._run_until_stopped, name="daphnis-loop", daemon=False).start()

    def run(self, awaitable: Awaitable[T], call: Call) -> T:
        """Block until the awaitable has really ended, however long it takes to heed a cancel."""
        return asyncio.run_coroutine_threadsafe(cancellable(awaitable, call.on_cancel), self._loop).result()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _run_until_stopped(self) -> None:
        while True:
            # A task that raises one of these fails, and also breaks out of the loop that other calls need.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()
                break
        self._loop.close()


def _create_owned_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
    task = asyncio.Task(coroutine, loop=loop, **options)
    if call := _ownership.current():
        call.track(task)
    return task
