"""The worker: its handlers, and the loop that takes the executor's messages."""

from __future__ import annotations

import functools
import os
import sys
import traceback
import weakref
from collections.abc import Callable
from contextlib import closing
from typing import Any

from . import _output, _ownership
from ._call import Call
from ._channel import MAX_TEXT_CHARS, Channel, Message
from ._context import Context
from ._handler import Function, Handler, R
from ._invoke import invoke
from ._loop import SharedLoop
from ._threads import CallThreads

PROTOCOL = 1


class Worker:
    """A resident program whose handlers run attempts."""

    def __init__(self) -> None:
        self._handlers: dict[str, Handler[Any]] = {}

    def handler(self, name: str) -> Callable[[Callable[[Context], R]], Handler[R]]:
        """Decorate a plain or async function as the handler that jobs know by this name."""
        if not isinstance(name, str) or not name:
            raise TypeError('a handler needs a name, as in @worker.handler("report")')

        def register(function: Callable[[Context], R]) -> Handler[R]:
            if name in self._handlers:
                raise ValueError(f"there is already a handler named {name!r}")
            handler = self._handlers[name] = Handler(name, function)
            return handler

        return register

    def serve(self) -> None:
        """Run the executor's calls, and return when it shuts the worker down. If the executor dies, exit at once."""
        if _in_multiprocessing_child():
            return
        with closing(CallThreads()) as threads, closing(SharedLoop()) as loop:
            channel = _open_channel()
            _ownership.install()
            _output.install()
            channel.post({"type": "hello", "protocol": PROTOCOL})
            try:
                self._dispatch(channel, threads, loop)
            except BaseException:
                # Python would wait for the running handlers, in a worker that no longer hears of cancels.
                traceback.print_exc()
                os._exit(1)

    def _dispatch(self, channel: Channel, threads: CallThreads, loop: SharedLoop) -> None:
        # Weak, so that a cancel which crosses a call's `done` still reaches the threads that it left running.
        calls: weakref.WeakValueDictionary[int, Call] = weakref.WeakValueDictionary()
        for message in channel.receive():
            kind = message["type"]
            if kind in ("run", "hook"):
                calls[message["id"]] = self._start(message, Call(message["id"], channel), threads, loop)
            elif kind == "cancel" and (call := calls.get(message["id"])):
                call.cancel()
            elif kind == "load":
                error = None if message["handler"] in self._handlers else self._describe_unknown(message["handler"])
                channel.post({"type": "loaded", "job": message["job"], "handler": message["handler"], "error": error})
            elif kind == "shutdown":
                return
        os._exit(1)  # with no executor to answer for them, handlers may not run on

    def _start(self, message: Message, call: Call, threads: CallThreads, loop: SharedLoop) -> Call:
        handler = self._handlers.get(message["handler"])
        if handler is None:
            # None of the job's code has run, so the executor may start the attempt on another host.
            call.finish(False, self._describe_unknown(message["handler"]), unavailable=message["type"] == "run")
        elif function := (handler if message["type"] == "run" else handler.hooks.get(message["hook"])):
            try:
                threads.start(functools.partial(call.run, lambda: _invoke(function, message["context"], call, loop)))
            except RuntimeError as error:
                call.finish(False, f"the worker has no thread for this call: {error}")
        else:
            call.finish(True, None)
        return call

    def _describe_unknown(self, name: str) -> str:
        known = ", ".join(sorted(self._handlers)) or "none"
        return f"there is no handler named {name!r}; this worker has: {known}"[:MAX_TEXT_CHARS]


def _invoke(function: Function, fields: Message, call: Call, loop: SharedLoop) -> object:
    return invoke(function, Context(fields, call), lambda awaitable: loop.run(awaitable, call))


def _open_channel() -> Channel:
    # Taken out of the environment, so that no program that a handler starts can join the channel.
    in_path, out_path = os.environ.pop("DAPHNIS_WORKER_IN", ""), os.environ.pop("DAPHNIS_WORKER_OUT", "")
    if not in_path or not out_path:
        raise SystemExit(
            "This program is a Daphnis worker, which only an executor can start. "
            "Name it in a job: handler: {worker: COMMAND, name: HANDLER}"
        )
    return Channel(in_path, out_path)


def _in_multiprocessing_child() -> bool:
    """Its spawn and forkserver methods run the main script again, under this name, to find the script's functions."""
    return getattr(sys.modules.get("__mp_main__"), "__name__", None) == "__mp_main__"
