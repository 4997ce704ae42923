"""The worker that the cross-language suite runs. Every SDK has one, with the same handlers."""

from __future__ import annotations

import os
import socket
import subprocess
import threading
import time

from daphnis import Context, Worker

worker = Worker()


def note(ctx: Context, event: str, extra: object = None) -> None:
    line = f"{event} {ctx.job} {ctx.run} {ctx.shard} {ctx.attempt} {os.getpid()} {extra or '-'}\n"
    with open(os.environ["LEDGER"], "ab", buffering=0) as ledger:
        ledger.write(line.encode())


@worker.handler("noop")
def noop(ctx: Context) -> None:
    pass


@worker.handler("echo")
def echo(ctx: Context) -> str:
    ctx.log(f"first from {ctx.shard}")
    ctx.wait(0.2)
    ctx.log(f"second from {ctx.shard}")
    return (
        f"{ctx.namespace}|{ctx.job}|{ctx.run}|{ctx.stage}|{ctx.executor}|{ctx.shard}|{ctx.shard_count}|"
        f"{ctx.shard_param}|{ctx.param}|{ctx.scheduled_at:%Y-%m-%dT%H:%M:%SZ}|{ctx.attempt}|{ctx.fence}"
    )


@worker.handler("fail")
def fail(ctx: Context) -> None:
    raise RuntimeError("boom")


@worker.handler("resume")
def resume(ctx: Context) -> str:
    if ctx.attempt == 1:
        ctx.save_checkpoint(b"\xff\x00a")
        raise RuntimeError("the first attempt fails")
    return (ctx.checkpoint or b"").hex()


@worker.handler("reschedule")
def reschedule(ctx: Context) -> None:
    ctx.alarm("critical", "rescheduled", ctx.param)
    ctx.set_schedule(ctx.job, ctx.param)


@worker.handler("chain")
def chain(ctx: Context) -> None:
    day = ctx.scheduled_date
    previous = f"{ctx.previous_scheduled_at:%Y-%m-%dT%H:%M:%SZ}" if ctx.previous_scheduled_at else ""
    entries = ",".join(f"{up.job}:{up.shard}:{up.shard_param}:{up.param}:{up.output}" for up in ctx.upstream)
    ctx.set_output(f"{day}|{previous}|{entries}")


@worker.handler("list")
def list_shards(ctx: Context) -> None:
    if ctx.param.isascii() and ctx.param.isdigit():
        ctx.add_shards(f"key-{number}" for number in range(int(ctx.param)))
    else:
        ctx.add_shards(ctx.param.split(","))


def spin(ctx: Context) -> None:
    while True:
        pass


def read(ctx: Context) -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()) as peer:
        peer.recv(1)


def sleep_for_ever() -> None:
    while True:
        time.sleep(0.05)


def thread(ctx: Context) -> None:
    threading.Thread(target=sleep_for_ever).start()
    ctx.wait()


def child(ctx: Context) -> None:
    note(ctx, "child", subprocess.Popen(["sleep", "600"]).pid)
    ctx.wait()


def ticks(ctx: Context) -> None:
    for _ in range(30):
        ctx.progress()
        if ctx.wait(0.1):
            return


def crash(ctx: Context) -> None:
    os._exit(3)


def heed(ctx: Context) -> None:
    ctx.wait()


def once(ctx: Context) -> None:
    if ctx.attempt == 1:
        ctx.wait()


BEHAVIOURS = {behaviour.__name__: behaviour for behaviour in (heed, spin, read, thread, child, ticks, crash, once)}


@worker.handler("behave")
def behave(ctx: Context) -> None:
    note(ctx, "start")
    try:
        BEHAVIOURS[ctx.shard_param](ctx)
    finally:
        note(ctx, "end")


@behave.before_force_stop
def before(ctx: Context) -> None:
    note(ctx, "before", ctx.stop_cause)


@behave.post_force_stop
def post(ctx: Context) -> None:
    note(ctx, "post", ctx.stop_cause)
    ctx.log("released")


if __name__ == "__main__":
    worker.serve()
