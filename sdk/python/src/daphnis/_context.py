"""What a handler is given."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any, Literal, Protocol

MAX_CHECKPOINT_BYTES = 4096

StopCause = Literal["operator", "timeout", "stalled", "replaced", "shutdown"]


class ScheduleError(Exception):
    """The executor refused a change of schedule."""


class Link(Protocol):
    """Where a context's requests go: to the executor, or to a test's record."""

    cancelled: bool

    def wait(self, seconds: float | None) -> bool: ...
    def write(self, text: str) -> None: ...
    def progress(self, message: str | None) -> None: ...
    def save_checkpoint(self, data: bytes) -> None: ...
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
        self.param: str = fields["param"]
        self.attempt: int = fields["attempt"]
        self.fence: int = fields["fence"]
        # fromisoformat reads "Z" only from Python 3.11.
        self.scheduled_at: datetime = datetime.fromisoformat(fields["scheduled_at"].replace("Z", "+00:00"))
        self.grace: timedelta = timedelta(milliseconds=fields["grace_ms"])
        self.stop_cause: StopCause | None = fields.get("stop_cause")
        checkpoint = fields.get("checkpoint")
        self._checkpoint = None if checkpoint is None else base64.b64decode(checkpoint)
        self._link = link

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

    def alarm(self, level: str, title: str, message: str = "") -> None:
        """Report something that a person should look at. The attempt goes on."""
        self._link.alarm(str(level), str(title), str(message))

    def set_schedule(self, job: str, schedule: str) -> None:
        """Change the schedule of a job in this namespace. Blocks for the answer; a refusal raises ScheduleError."""
        self._link.set_schedule(str(job), str(schedule))
