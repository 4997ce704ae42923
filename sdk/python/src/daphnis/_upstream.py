"""The results of the runs that a run comes after."""

from __future__ import annotations

import json
from dataclasses import dataclass

_TYPES = {"job": str, "run": str, "param": str, "shard": int, "shard_param": str, "output": str}


@dataclass(frozen=True)
class UpstreamShard:
    """One shard of a run that this run comes `after`. A string is empty when there is none."""

    job: str
    run: str = ""
    param: str = ""
    shard: int = 0
    shard_param: str = ""
    output: str = ""


def read_upstream(path: str) -> tuple[UpstreamShard, ...]:
    """Read the executor's file. It raises OSError if the file is missing, and ValueError if it is malformed."""
    with open(path, encoding="utf-8") as file:
        entries = json.load(file)
    if not isinstance(entries, list):
        raise ValueError("it is not a JSON array")
    return tuple(_shard_of(entry) for entry in entries)


def _shard_of(entry: object) -> UpstreamShard:
    if not isinstance(entry, dict):
        raise ValueError("an entry is not a JSON object")
    for key, kind in _TYPES.items():
        if type(entry.get(key)) is not kind:
            raise ValueError(f"an entry has no valid {key!r}")
    # A newer executor may add keys, so only the known ones are passed on.
    return UpstreamShard(**{key: entry[key] for key in _TYPES})
