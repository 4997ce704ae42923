import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
from standin import StandIn

from daphnis import Context
from daphnis.testing import FakeContext

CONFORMANCE = Path(__file__).parent.parent / "conformance" / "worker.py"
LISTING = {"is_listing": True, "shard": 0, "shard_count": 0, "shard_param": ""}

Start = Callable[..., StandIn]


def listed(executor: StandIn, call: int) -> list[str]:
    return [key for message in executor.all("shards") if message["id"] == call for key in message["keys"]]


def returns(ctx: Context) -> list[str]:
    return ["a", "b"]


def yields(ctx: Context) -> Iterator[str]:
    ctx.log("started")
    yield from ["a", "b"]


async def returns_later(ctx: Context) -> tuple[str, ...]:
    return ("a", "b")


async def yields_later(ctx: Context) -> AsyncIterator[str]:
    yield "a"
    await asyncio.sleep(0)
    yield "b"


def test_list_sends_words_or_numbered_keys_before_its_done(start: Start) -> None:
    executor = start(CONFORMANCE)
    words = executor.run("list", param="a,北", **LISTING)
    assert executor.done(words) == (True, None)
    assert executor.messages[-2] == {"type": "shards", "id": words, "keys": ["a", "北"]}
    for count in (0, 10_000):
        call = executor.run("list", param=str(count), **LISTING)
        assert executor.done(call) == (True, None)
        assert listed(executor, call) == [f"key-{number}" for number in range(count)]


@pytest.mark.parametrize(("key", "count"), [("\x01" * 4096, 300), ("", 400_000)], ids=["escaped", "empty"])
def test_a_long_list_is_split_into_lines_that_fit(start: Start, key: str, count: int) -> None:
    executor = start("worker.handler('many')(lambda ctx: (ctx.param for _ in range(ctx.attempt)))")
    call = executor.run("many", param=key, attempt=count, **LISTING)
    assert executor.done(call) == (True, None)
    assert listed(executor, call) == [key] * count


def test_an_async_generator_is_cancelled_like_any_async_handler(start: Start) -> None:
    executor = start("""
        @worker.handler("slow")
        async def slow(ctx):
            yield "a"
            await asyncio.sleep(600)
    """)
    call = executor.run("slow", **LISTING)
    assert executor.first("shards")["keys"] == ["a"]
    executor.cancel(call)
    assert executor.done(call) == (False, "cancelled")


def test_an_old_executor_never_asks_for_a_listing(start: Start) -> None:
    executor = start(CONFORMANCE)
    ok, message = executor.done(executor.run("list", param="a"))
    assert not ok and message.startswith("add_shards works only in a listing")
    assert executor.all("shards") == []


def test_keys_add_up_in_order_and_text_is_still_the_message() -> None:
    def handler(ctx: Context) -> str:
        ctx.add_shards(["b", "a"])
        ctx.add_shards(iter(["b"]))
        return "three keys"

    ctx = FakeContext(is_listing=True)
    assert ctx.call(handler) == "three keys"
    assert (ctx.shard_keys, ctx.shard, ctx.shard_count, ctx.shard_param) == (["b", "a", "b"], 0, 0, "")


@pytest.mark.parametrize("handler", [returns, yields, returns_later, yields_later])
def test_an_iterable_result_is_the_keys(handler: Callable[[Context], Any]) -> None:
    ctx = FakeContext(is_listing=True)
    assert ctx.call(handler) is None
    assert ctx.shard_keys == ["a", "b"]


@pytest.mark.parametrize("handler", [yields, yields_later])
def test_a_generator_fails_outside_a_listing(handler: Callable[[Context], Any]) -> None:
    with pytest.raises(TypeError, match="not a listing"):
        FakeContext().call(handler)


def test_the_hook_of_a_listing_cannot_list() -> None:
    with pytest.raises(RuntimeError, match="this call is a hook"):
        FakeContext(is_listing=True, stop_cause="timeout").add_shards(["a"])


@pytest.mark.parametrize("keys", ["north", b"north"])
def test_one_string_is_not_taken_for_its_letters(keys: Any) -> None:
    with pytest.raises(TypeError, match=r"use \[key\]"):
        FakeContext(is_listing=True).add_shards(keys)


def test_a_bad_key_is_refused_and_those_before_it_stay() -> None:
    longest = "é" * 2048
    bad = {longest + "a": "4097 bytes", "a\n": "line break", "a\r": "line break", "a\0": "NUL", "\ud800": "surrogate"}
    for key, error in bad.items():
        ctx = FakeContext(is_listing=True)
        with pytest.raises(ValueError, match=error):
            ctx.add_shards([longest, key, "after"])
        assert ctx.shard_keys == [longest]
    with pytest.raises(TypeError, match="not int"):
        FakeContext(is_listing=True).add_shards([42])
