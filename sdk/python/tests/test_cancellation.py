import contextvars

import pytest
from standin import eventually

from daphnis._call import Call


def test_a_call_cancelled_before_its_thread_starts_never_runs():
    class Channel(list):
        post = list.append

        def open_log(self, call_id):
            return self.append

    channel, ran = Channel(), []
    call = Call(1, channel)
    call.cancel()
    contextvars.Context().run(call.run, lambda: ran.append(True))
    assert (ran, channel) == ([], [{"type": "done", "id": 1, "ok": False, "message": "cancelled", "cancelled": True}])


def test_calls_cancelled_as_they_start_each_get_one_done(start):
    executor = start("""
        worker.handler("plain")(lambda ctx: ctx.wait())
        worker.handler("async")(lambda ctx: asyncio.sleep(600))
    """)
    calls = []
    for handler in ["plain", "async"] * 200:
        calls.append(executor.run(handler))
        executor.cancel(calls[-1])
    assert {executor.done(call) for call in calls} <= {(True, "True"), (False, "cancelled")}
    assert executor.own_output() == ""


@pytest.mark.parametrize(
    ("kind", "starter"),
    [
        ("def", "threading.Thread(target=linger).start()"),
        ("def", "threading.Thread(target=lambda: threading.Thread(target=linger).start()).start()"),
        ("def", "pool.submit(linger)"),
        ("async def", "threading.Thread(target=linger).start()"),
        ("async def", "await asyncio.to_thread(linger)"),
    ],
)
def test_done_waits_for_what_a_cancelled_call_started(start, kind, starter):
    executor = start(f"""
        pool = concurrent.futures.ThreadPoolExecutor()

        @worker.handler("work")
        {kind} work(ctx):
            def linger():
                print("started")
                ctx.wait()
                print("cancelled")
                gate.wait()
                print("ended")

            threading.Thread(target=time.sleep, args=[600], daemon=True).start()
            {starter}
            {"ctx.wait()" if kind == "def" else "await asyncio.sleep(600)"}
    """)
    call = executor.run("work")
    executor.await_log(call, "started\n")
    executor.cancel(call)
    executor.await_log(call, "cancelled\n")
    assert not executor.is_done(call)
    executor.run("open-gate")
    executor.done(call)
    assert executor.log(call) == "started\ncancelled\nended\n"


def test_a_normal_return_does_not_wait_and_a_late_cancel_still_arrives(start):
    executor = start("""
        @worker.handler("leave")
        def leave(ctx):
            def linger():
                ctx.wait()
                ctx.alarm("warning", "late")
                print("left behind")

            threading.Thread(target=linger).start()
    """)
    call = executor.run("leave")
    assert executor.done(call) == (True, None)
    executor.cancel(call)
    assert executor.first("alarm")["id"] is None
    eventually(lambda: executor.own_output() == "left behind\n")


def test_a_cancel_drops_only_its_own_waiting_items_from_a_shared_pool(start):
    executor = start("""
        pool = concurrent.futures.ThreadPoolExecutor(1)

        @worker.handler("queue")
        def queue(ctx):
            pool.submit(gate.wait)
            item = pool.submit(print, "ran")
            ctx.log("queued")
            item.result()
    """)
    calls = []
    for _ in range(2):
        calls.append(executor.run("queue"))
        executor.await_log(calls[-1], "queued")
    executor.cancel(calls[0])
    executor.run("open-gate")
    assert [executor.done(call) for call in calls] == [(False, "cancelled"), (True, None)]
    assert [executor.log(call) for call in calls] == ["queued\n", "queued\nran\n"]


def test_a_shared_process_pool_does_not_hold_back_the_call_that_started_it(start):
    executor = start("""
        pool = concurrent.futures.ProcessPoolExecutor(1)
        worker.handler("use")(lambda ctx: ctx.log(pool.submit(abs, -4).result()) or ctx.wait() and None)
    """)
    call = executor.run("use")
    executor.await_log(call, "4")
    executor.cancel(call)
    assert executor.done(call) == (True, None)


def test_an_async_call_is_cancelled_as_a_task_and_then_its_other_tasks(start):
    executor = start("""
        loops = set()

        async def sleep(name):
            loops.add(asyncio.get_running_loop())
            try:
                print(name, "sleeps")
                await asyncio.sleep(600)
            finally:
                await asyncio.wait_for(asyncio.sleep(0.01), 600)
                print(name, "cleaned up")

        @worker.handler("work")
        async def work(ctx):
            task = asyncio.create_task(sleep("child"))
            await sleep("main")

        @work.before_force_stop
        @work.post_force_stop
        async def hook(ctx):
            return f"{ctx.stop_cause} {ctx.cancelled} {loops == {asyncio.get_running_loop()}}"
    """)
    call, other = executor.run("work"), executor.run("work")
    executor.await_log(call, "child sleeps")
    executor.await_log(other, "child sleeps")
    assert executor.done(executor.hook("work", "before_force_stop", call)) == (True, "operator False True")
    executor.cancel(call)
    assert executor.done(call) == (False, "cancelled")
    assert executor.log(call) == "main sleeps\nchild sleeps\nmain cleaned up\nchild cleaned up\n"
    assert executor.done(executor.hook("work", "post_force_stop", call)) == (True, "operator False True")
    assert not executor.is_done(other)
    assert executor.log(other) == "main sleeps\nchild sleeps\n"


def test_a_task_made_in_an_empty_context_outlives_a_cancelled_call(start):
    executor = start("""
        import contextvars
        background = []

        async def connect():
            background.append(asyncio.create_task(asyncio.sleep(600)))

        @worker.handler("work")
        async def work(ctx):
            await contextvars.Context().run(asyncio.create_task, connect())
            ctx.progress()
            await asyncio.sleep(600)

        worker.handler("check")(lambda ctx: str(background[0].done()))
    """)
    call = executor.run("work")
    executor.first("progress")
    executor.cancel(call)
    executor.done(call)
    assert executor.done(executor.run("check")) == (True, "False")
