"""The keys of a listing: their checks, and their split into messages."""

from __future__ import annotations

from collections.abc import Callable, Iterable

MAX_KEY_BYTES = 4096

# JSON takes at most 6 bytes for a character, so this many characters and one more key always fit in a message.
_BATCH_CHARS = 1 << 16


def send_keys(keys: Iterable[str], send: Callable[[list[str]], None]) -> None:
    """Check the keys as they come, and send them in batches that each fit in a message."""
    if isinstance(keys, (str, bytes, bytearray, memoryview)):
        raise TypeError(f"shard keys come as an iterable of str, not as one {type(keys).__name__}; use [key] for one")
    batch: list[str] = []
    chars = 0
    try:
        for key in keys:
            _check(key)
            batch.append(key)
            chars += len(key) + 1  # Even an empty key takes room, for its quotes and comma.
            if chars >= _BATCH_CHARS:
                full, batch, chars = batch, [], 0
                send(full)
    finally:
        # A handler may catch the error, and what is listed then must not depend on where a batch ended.
        if batch:
            send(batch)


def _check(key: object) -> None:
    if not isinstance(key, str):
        raise TypeError(f"a shard key is str, not {type(key).__name__}")
    try:
        size = len(key.encode())
    except UnicodeEncodeError as error:
        raise ValueError(f"the shard key {_shown(key)} has a lone surrogate, which UTF-8 cannot hold") from error
    if size > MAX_KEY_BYTES:
        raise ValueError(f"the shard key {_shown(key)} is {size} bytes; the limit is {MAX_KEY_BYTES} (4 KiB)")
    if "\n" in key or "\r" in key or "\0" in key:
        raise ValueError(f"the shard key {_shown(key)} cannot contain a line break or a NUL character")


def _shown(key: str) -> str:
    return repr(key if len(key) <= 60 else key[:60] + "…")
