"""A registered function and its hooks."""

from __future__ import annotations

import functools
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable
from typing import Any, Generic, TypeVar, Union

from ._context import Context

# Text is the call's message. Any other iterable holds the keys of a listing.
Value = Union[str, Iterable[str], AsyncIterable[str], None]
Result = Union[Value, Awaitable[Value]]
Function = Callable[[Context], Result]

R = TypeVar("R", bound=Result)
F = TypeVar("F", bound=Function)


class Handler(Generic[R]):
    """What `@worker.handler` makes of a function. Calling it calls the function."""

    def __init__(self, name: str, function: Callable[[Context], R]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.name = name
        self.hooks: dict[str, Function] = {}
        self._function = function

    def __call__(self, *args: Any, **kwargs: Any) -> R:
        return self._function(*args, **kwargs)

    def before_force_stop(self, hook: F) -> F:
        """Decorate the function that runs, beside the handler, before it is cancelled."""
        return self._add_hook("before_force_stop", hook)

    def post_force_stop(self, hook: F) -> F:
        """Decorate the function that runs once a stopped handler has ended."""
        return self._add_hook("post_force_stop", hook)

    def _add_hook(self, kind: str, hook: F) -> F:
        if kind in self.hooks:
            raise ValueError(f"the handler {self.name!r} already has a {kind} hook")
        self.hooks[kind] = hook
        return hook
