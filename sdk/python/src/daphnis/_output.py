"""Sends what a call prints or logs to its attempt's log."""

from __future__ import annotations

import io
import logging
import sys
from typing import Any

from . import _ownership


def install() -> None:
    # The streams are changed in place, since loggers and libraries have kept references to them since import.
    for stream in {sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__}:
        if isinstance(stream, io.TextIOWrapper):
            _divert(stream)

    root = logging.getLogger()
    if not root.handlers and root.level == logging.WARNING:
        root.setLevel(logging.INFO)
    handler = _UnlessPrinted(sys.stderr)
    handler.setFormatter(logging.Formatter("%(levelname)s %(name)s: %(message)s"))
    root.addHandler(handler)


def _divert(stream: Any) -> None:
    # Text that waited in the stream could later be flushed by another call's thread.
    stream.reconfigure(write_through=True, line_buffering=True)
    write_own_text, write_own_bytes = stream.write, stream.buffer.write

    def write_text(text: str) -> Any:
        call = _ownership.entered() or _ownership.current()
        if call is None or call.done or not isinstance(text, str):
            return write_own_text(text)
        call.write(text)
        return len(text)

    def write_bytes(data: bytes) -> Any:
        call = _ownership.current()
        if call is None or call.done:
            return write_own_bytes(data)
        view = memoryview(data).cast("B")
        call.write_bytes(view)
        return len(view)

    stream.write, stream.buffer.write = write_text, write_bytes


class _UnlessPrinted(logging.StreamHandler):  # type: ignore[type-arg]  # not subscriptable before Python 3.11
    """Prints the records that none of the program's own handlers prints."""

    def filter(self, record: logging.LogRecord) -> bool:
        logger: logging.Logger | None = logging.getLogger(record.name)
        while logger:
            for handler in logger.handlers:
                if handler is not self and getattr(handler, "stream", None) in (sys.stdout, sys.stderr):
                    return False
            logger = logger.parent
        return True
