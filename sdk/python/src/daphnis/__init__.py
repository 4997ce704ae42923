"""Write handlers for the Daphnis job scheduler."""

from ._context import Context, ContextError, ScheduleError, StopCause
from ._handler import Handler
from ._upstream import UpstreamShard
from ._worker import Worker

__all__ = ["Context", "ContextError", "Handler", "ScheduleError", "StopCause", "UpstreamShard", "Worker"]
