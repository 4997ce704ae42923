"""The two named pipes to the executor."""

from __future__ import annotations

import itertools
import json
import os
import threading
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from time import monotonic
from typing import Any

MAX_LINE_BYTES = 1 << 20
# JSON takes at most 6 bytes for a character, so this much text always fits in a message.
MAX_TEXT_CHARS = 1 << 16
MAX_BACKLOG_CHARS = 1 << 18
# An entry of the backlog counts as this much more than its text, so that tiny writes cannot pile up.
ENTRY_CHARS = 32
# After a quiet time, a call waits until each of its first lines is in the pipe, so that they outlive a crash.
QUIET_SECONDS = 0.02
LINES_AT_ONCE = 16

Message = dict[str, Any]

# Escaped, a lone surrogate would be JSON that the executor refuses. Left as it is, encode() replaces it.
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class Channel:
    """Messages and text wait in one backlog, which keeps their order. A thread writes it out a burst at a time.

    Adding to the backlog takes no lock, because a finalizer may print at any point in any thread.
    """

    def __init__(self, in_path: str, out_path: str) -> None:
        self._in = os.open(in_path, os.O_RDONLY)
        self._out = os.open(out_path, os.O_WRONLY)
        # An entry is two items: a call's id and text for its log, or None and a whole message. The list is flat
        # because that is much faster than a list of pairs.
        self._backlog: list[Any] = []
        self._backlog_chars = 0  # Threads may race on this, since it only has to be about right.
        self._write_lock = threading.RLock()
        self._writing = False
        self._writer_called = False
        self._gathering: int | None = None  # This call has text that the writer is about to fetch.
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
        line = _to_json(message) + "\n"
        size = len(line.encode(errors="replace"))
        if size > MAX_LINE_BYTES:
            raise ValueError(f"the {message['type']} message is {size} bytes; the limit is 1 MiB")
        self._backlog.extend((None, line))
        self._backlog_chars += size
        self._call_writer()

    def send(self, message: Message) -> None:
        """Queue a message, and wait if the executor is far behind, so that the backlog stays small."""
        self.post(message)
        if self._backlog_chars > MAX_BACKLOG_CHARS:
            self.flush()

    def open_log(self, call_id: int) -> Callable[[str], None]:
        """Return a function like `send` for one call's text. Texts that wait next to each other share a message."""
        last_write = -QUIET_SECONDS
        lines_at_once = 0

        def write(text: str) -> None:
            nonlocal last_write, lines_at_once
            self._backlog.extend((call_id, text))
            self._backlog_chars += len(text) + ENTRY_CHARS
            if self._gathering == call_id and self._backlog_chars <= MAX_BACKLOG_CHARS:
                return  # Nearly all of a flood ends here, without even a look at the clock.
            was_quiet = monotonic() - last_write >= QUIET_SECONDS
            if was_quiet:
                lines_at_once = LINES_AT_ONCE
            line_at_once = lines_at_once > 0 and "\n" in text
            if line_at_once:
                lines_at_once -= 1
            self._gathering = None if lines_at_once else call_id
            self._call_writer()
            if was_quiet or line_at_once or self._backlog_chars > MAX_BACKLOG_CHARS:
                self.flush()
            last_write = monotonic()  # A wait for the executor is not a quiet time.

        return write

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
            if self._writing:
                return  # A finalizer has printed in the middle of this thread's flush, so its text must go later.
            self._writing = True
            try:
                self._backlog_chars = 0
                burst = self._backlog[:]
                del self._backlog[: len(burst)]
                self._write(burst)
            except BrokenPipeError:
                os._exit(1)  # the executor is gone, so nothing may run on
            finally:
                self._writing = False

    def _write(self, burst: list[Any]) -> None:
        data = bytearray()
        for lines in _to_lines(burst):
            data += lines.encode(errors="replace")
            # One text can be of any length, so it is not encoded whole.
            if len(data) > MAX_TEXT_CHARS:
                self._drain(data)
        self._drain(data)

    def _drain(self, data: bytearray) -> None:
        while data:
            del data[: os.write(self._out, data)]

    def _call_writer(self) -> None:
        if self._forked:
            self._backlog.clear()
            self._gathering = None
            raise RuntimeError("a context works only in the worker's own process, not in a forked one")
        if not self._writer_called:
            self._writer_called = True
            self._bursts.put(None)

    def _write_bursts(self) -> None:
        # Text gathers with no timer: a busy handler keeps the interpreter from this thread for a few milliseconds.
        while True:
            self._bursts.get()
            self._writer_called = False
            self._gathering = None
            if self._backlog:
                self.flush()

    def _close_in_child(self) -> None:
        if not self._forked:
            self._forked = True
            self._gathering = None  # The next text then reaches the check for a fork.
            os.close(self._in)
            os.close(self._out)


def _to_lines(burst: list[Any]) -> Iterator[str]:
    end = 0
    for call_id, entries in itertools.groupby(burst[::2]):
        first, end = end, end + 2 * len(list(entries))
        text = "".join(burst[first + 1 : end : 2])
        if call_id is None:
            yield text
        else:
            for start in range(0, len(text), MAX_TEXT_CHARS):
                yield _to_json({"type": "log", "id": call_id, "text": text[start : start + MAX_TEXT_CHARS]}) + "\n"
