"""The two named pipes to the executor."""

from __future__ import annotations

import itertools
import json
import os
import threading
from collections.abc import Iterator
from queue import SimpleQueue
from typing import Any

MAX_LINE_BYTES = 1 << 20
MAX_BACKLOG_BYTES = 1 << 18

Message = dict[str, Any]

# Escaped, a lone surrogate would be JSON that the executor refuses. Left as it is, encode() replaces it.
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class Channel:
    """Messages wait in one backlog, which a thread writes out a burst at a time."""

    def __init__(self, in_path: str, out_path: str) -> None:
        self._in = os.open(in_path, os.O_RDONLY)
        self._out = os.open(out_path, os.O_WRONLY)
        self._backlog = bytearray()
        self._backlog_lock = threading.RLock()  # a finalizer may print while its thread holds it
        self._write_lock = threading.Lock()
        self._bursts: SimpleQueue[None] = SimpleQueue()
        self._request_numbers = itertools.count(1)
        self._askers: dict[int, SimpleQueue[Message]] = {}
        self._forked = False
        os.register_at_fork(after_in_child=self._close_in_child)
        threading.Thread(target=self._write_bursts, name="daphnis-writer", daemon=True).start()

    def receive(self) -> Iterator[Message]:
        """Yield messages until the end of input. Replies go to those who wait for them."""
        with open(self._in, "rb", closefd=False) as lines:
            for line in lines:
                if not line.endswith(b"\n"):
                    return  # the executor died in mid-line
                message = json.loads(line.decode())
                if message["type"] != "reply":
                    yield message
                elif asker := self._askers.get(message["request"]):
                    asker.put(message)

    def post(self, message: Message) -> None:
        """Queue a message without ever waiting for the executor."""
        if self._forked:
            raise RuntimeError("a context works only in the worker's own process, not in a forked one")
        line = (_to_json(message) + "\n").encode(errors="replace")
        if len(line) > MAX_LINE_BYTES:
            raise ValueError(f"the {message['type']} message is {len(line)} bytes; the limit is 1 MiB")
        with self._backlog_lock:
            if not self._backlog:
                self._bursts.put(None)
            self._backlog += line

    def send(self, message: Message) -> None:
        """Queue a message, and wait if the executor is far behind, so that the backlog stays small."""
        self.post(message)
        if len(self._backlog) > MAX_BACKLOG_BYTES:
            self.flush()

    def ask(self, message: Message) -> Message:
        """Send a request and wait for its reply."""
        number = next(self._request_numbers)
        replies = self._askers[number] = SimpleQueue()
        try:
            self.send({**message, "request": number})
            return replies.get()
        finally:
            del self._askers[number]

    def flush(self) -> None:
        """Return once everything queued so far is in the pipe."""
        with self._write_lock:
            with self._backlog_lock:
                burst, self._backlog = self._backlog, bytearray()
            try:
                while burst:
                    del burst[: os.write(self._out, burst)]
            except BrokenPipeError:
                os._exit(1)  # the executor is gone, so nothing may run on

    def _write_bursts(self) -> None:
        while True:
            self._bursts.get()
            if self._backlog:
                self.flush()

    def _close_in_child(self) -> None:
        if not self._forked:
            self._forked = True
            os.close(self._in)
            os.close(self._out)
