"""What a handler is given."""

from __future__ import annotations

import base64
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, datetime, timedelta
from typing import Any, Literal, Protocol

from ._keys import send_keys
from ._upstream import UpstreamShard, read_upstream

MAX_CHECKPOINT_BYTES = 4096
MAX_OUTPUT_BYTES = 4096

StopCause = Literal["operator", "timeout", "stalled", "replaced", "shutdown"]


class ScheduleError(Exception):
    """The executor refused a change of schedule."""


class ContextError(Exception):
    """The context cannot give a value, because the executor is too old or the upstream results are not known."""


class Link(Protocol):
    """Where a context's requests go: to the executor, or to a test's record."""

    cancelled: bool

    def wait(self, seconds: float | None) -> bool: ...
    @property
    def write(self) -> Callable[[str], None]: ...
    def progress(self, message: str | None) -> None: ...
    def save_checkpoint(self, data: bytes) -> None: ...
    def set_output(self, text: str) -> None: ...
    def add_shards(self, keys: list[str]) -> None: ...
    def alarm(self, level: str, title: str, message: str) -> None: ...
    def set_schedule(self, job: str, schedule: str) -> None: ...


class Context:
    """One attempt, as its handler or hook sees it. Any thread may use it."""

    def __init__(self, fields: Mapping[str, Any], link: Link) -> None:
        self.namespace: str = fields["namespace"]
        self.job: str = fields["job"]
        self.run: str = fields["run"]
        self.stage: str = fields["stage"]
        self.executor: str = fields["executor"]
        self.shard: int = fields["shard"]
        self.shard_count: int = fields["shard_count"]
        self.shard_param: str = fields["shard_param"]
        self.is_listing: bool = fields.get("is_listing", False)
        self.param: str = fields["param"]
        self.attempt: int = fields["attempt"]
        self.fence: int = fields["fence"]
        self.scheduled_at: datetime = _parse_time(fields["scheduled_at"])
        self.grace: timedelta = timedelta(milliseconds=fields["grace_ms"])
        self.stop_cause: StopCause | None = fields.get("stop_cause")
        checkpoint = fields.get("checkpoint")
        self._checkpoint = None if checkpoint is None else base64.b64decode(checkpoint)
        self._fields = fields
        self._upstream: tuple[UpstreamShard, ...] | None = None
        self._upstream_lock = threading.Lock()
        self._link = link

    @property
    def scheduled_date(self) -> date:
        """The date of `scheduled_at` in the job's zone. Raises ContextError if the executor is too old to give it."""
        return date.fromisoformat(self._field("scheduled_date"))

    @property
    def previous_scheduled_at(self) -> datetime | None:
        """The schedule's previous fire in UTC, or None. Raises ContextError if the executor is too old to give it."""
        text = self._field("previous_scheduled_at")
        return _parse_time(text) if text else None

    @property
    def upstream(self) -> Sequence[UpstreamShard]:
        """Each shard of each run that this one comes `after`, by job and then shard. The first use reads a file.

        Raises ContextError if the results are not known, or if the executor is too old to give them.
        """
        # The file can be large, so threads that ask at the same time wait for one read.
        with self._upstream_lock:
            if self._upstream is None:
                path = self._field("upstream")
                try:
                    self._upstream = () if path is None else read_upstream(path)
                except (OSError, ValueError) as error:
                    raise ContextError(f"the upstream results are not known: cannot read {path}: {error}") from error
            return self._upstream

    @property
    def cancelled(self) -> bool:
        """Whether this call has been asked to end."""
        return self._link.cancelled

    @property
    def checkpoint(self) -> bytes | None:
        """The latest checkpoint: saved by this call, or else by the run's previous attempt or stage."""
        return self._checkpoint

    def wait(self, seconds: float | None = None) -> bool:
        """Block until cancelled, or for at most `seconds`. True means cancelled."""
        return self._link.wait(seconds)

    def log(self, message: object) -> None:
        """Add a line to the attempt's log."""
        line = str(message)
        self._link.write(line if line.endswith("\n") else line + "\n")

    def progress(self, message: str | None = None) -> None:
        """Give a sign of life, for `stall_timeout`. A message is logged."""
        self._link.progress(None if message is None else str(message))

    def save_checkpoint(self, data: bytes | str) -> None:
        """Keep up to 4 KiB for the run's next attempt or stage. Text is saved as UTF-8."""
        if not isinstance(data, (str, bytes, bytearray, memoryview)):
            raise TypeError(f"a checkpoint is bytes or str, not {type(data).__name__}")
        saved = data.encode() if isinstance(data, str) else bytes(data)
        if len(saved) > MAX_CHECKPOINT_BYTES:
            raise ValueError(f"the checkpoint is {len(saved)} bytes; the limit is {MAX_CHECKPOINT_BYTES} (4 KiB)")
        self._checkpoint = saved
        self._link.save_checkpoint(saved)

    def set_output(self, text: str) -> None:
        """Set the shard's result: up to 4 KiB as UTF-8, with no NUL. The last one counts, if the attempt succeeds."""
        if not isinstance(text, str):
            raise TypeError(f"an output is str, not {type(text).__name__}")
        try:
            size = len(text.encode())
        except UnicodeEncodeError as error:
            raise ValueError("the output has a lone surrogate, which UTF-8 cannot hold") from error
        if size > MAX_OUTPUT_BYTES:
            raise ValueError(f"the output is {size} bytes; the limit is {MAX_OUTPUT_BYTES} (4 KiB)")
        if "\0" in text:
            raise ValueError("an output cannot contain a NUL character")
        self._link.set_output(text)

    def add_shards(self, keys: Iterable[str]) -> None:
        """In a listing, add one shard to the run for each key. The keys count only if the attempt succeeds.

        A key is up to 4 KiB as UTF-8, with no line break or NUL. A bad one raises, and the keys before it stay listed.
        """
        if self.stop_cause is not None:
            raise RuntimeError("add_shards works only in a listing, and this call is a hook")
        if not self.is_listing:
            raise RuntimeError("add_shards works only in a listing; name this handler in the job's shards.from")
        send_keys(keys, self._link.add_shards)

    def alarm(self, level: str, title: str, message: str = "") -> None:
        """Report something that a person should look at. The attempt goes on."""
        self._link.alarm(str(level), str(title), str(message))

    def set_schedule(self, job: str, schedule: str) -> None:
        """Change the schedule of a job in this namespace. Blocks for the answer; a refusal raises ScheduleError."""
        self._link.set_schedule(str(job), str(schedule))

    def _field(self, key: str) -> Any:
        # An executor of version 0.1.0 leaves some keys out, and a call that does not ask for them must still run.
        if key not in self._fields:
            raise ContextError(f"the executor is too old to give {key}; upgrade it")
        return self._fields[key]


def _parse_time(text: str) -> datetime:
    # fromisoformat reads "Z" only from Python 3.11.
    return datetime.fromisoformat(text.replace("Z", "+00:00"))
