"""Which call the running code belongs to.

Python has no hook for the start of a thread, so `install` wraps the standard library's ways of handing work to one.
"""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextvars import ContextVar
from multiprocessing.pool import ThreadPool
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from ._call import Call

T = TypeVar("T")

_THREAD_OWNER = "_daphnis_call"
_owner: ContextVar[Call | None] = ContextVar("daphnis_call")
# This is a fast first try for `current`. It gives None for a thread that a call started.
entered = functools.partial(_owner.get, None)


def current() -> Call | None:
    """The call that this task or pool item works for, or else the one that started this thread."""
    try:
        return _owner.get()
    except LookupError:
        return getattr(threading.current_thread(), _THREAD_OWNER, None)


def enter(call: Call | None) -> None:
    _owner.set(call)


def run_as(call: Call | None, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    token = _owner.set(call)
    try:
        return function(*args, **kwargs)
    finally:
        _owner.reset(token)


def non_daemon_threads(call: Call) -> list[threading.Thread]:
    return [t for t in threading.enumerate() if not t.daemon and getattr(t, _THREAD_OWNER, None) is call]


def install() -> None:
    _wrap(threading.Thread, "start", _start_thread)
    _wrap(ThreadPoolExecutor, "submit", _submit_to_thread)
    _wrap(ProcessPoolExecutor, "submit", _submit)
    for method in ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered"):
        _wrap(ThreadPool, method, _hand_to_thread_pool)
    os.register_at_fork(after_in_child=lambda: enter(None))


def _wrap(owner: type, name: str, wrapper: Callable[..., Any]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, method)


def _start_thread(start: Callable[[threading.Thread], None], thread: threading.Thread) -> None:
    vars(thread).setdefault(_THREAD_OWNER, current())
    start(thread)


def _submit(submit: Callable[..., Future[T]], /, *args: Any, **kwargs: Any) -> Future[T]:
    # A pool may serve many calls, so a call owns the items that it submits, and never the pool's threads.
    future = run_as(None, submit, *args, **kwargs)
    if call := current():
        call.track(future)
    return future


def _submit_to_thread(
    submit: Callable[..., Future[T]], pool: ThreadPoolExecutor, function: Callable[..., T], /, *args: Any, **kwargs: Any
) -> Future[T]:
    return _submit(submit, pool, run_as, current(), function, *args, **kwargs)


def _hand_to_thread_pool(
    method: Callable[..., T], pool: ThreadPool, /, func: Callable[..., Any], *args: Any, **kwargs: Any
) -> T:
    return method(pool, functools.partial(run_as, current(), func), *args, **kwargs)
