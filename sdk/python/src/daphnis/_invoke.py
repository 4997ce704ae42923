"""Runs a handler or hook to its end, in the same way for a worker and for a unit test."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable
from typing import Any

from ._context import Context
from ._handler import Function


def invoke(function: Function, context: Context, wait_for: Callable[[Awaitable[Any]], object]) -> object:
    """Return the call's message. In a listing, an iterable result is the keys, and there is no message."""
    result: object = function(context)
    if inspect.isawaitable(result):
        result = wait_for(result)
    if not context.is_listing or context.stop_cause is not None:
        # Nothing would read the generator, so the call would succeed without running its code.
        if inspect.isgenerator(result) or inspect.isasyncgen(result):
            raise TypeError("only the handler of a listing can be a generator, and this call is not a listing")
        return result
    if isinstance(result, AsyncIterable):
        return wait_for(_add_each(result, context))
    if isinstance(result, Iterable) and not isinstance(result, str):
        context.add_shards(result)
        return None
    return result


async def _add_each(keys: AsyncIterable[str], context: Context) -> None:
    async for key in keys:
        context.add_shards([key])
