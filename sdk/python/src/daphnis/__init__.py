"""Write handlers for the Daphnis job scheduler."""

from ._context import Context, ScheduleError, StopCause
from ._handler import Handler
from ._worker import Worker

__all__ = ["Context", "Handler", "ScheduleError", "StopCause", "Worker"]
