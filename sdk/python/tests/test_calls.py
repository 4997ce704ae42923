import subprocess
import sys

import pytest
from standin import PATIENCE

from daphnis import Worker


def test_a_decorated_function_stays_callable():
    @Worker().handler("report")
    def report(ctx, suffix="."):
        """Reports."""
        return ctx + suffix

    @report.post_force_stop
    def release(ctx):
        return ctx

    assert (report("a", suffix="!"), release("b")) == ("a!", "b")
    assert (report.__name__, report.__doc__) == ("report", "Reports.")


def test_mistakes_in_registering_are_refused():
    worker = Worker()
    report = worker.handler("report")(print)
    report.post_force_stop(print)
    with pytest.raises(ValueError, match="already a handler named 'report'"):
        worker.handler("report")(print)
    with pytest.raises(ValueError, match="already has a post_force_stop"):
        report.post_force_stop(print)
    with pytest.raises(TypeError, match="needs a name"):
        worker.handler(print)


def test_outside_an_executor_serve_fails_with_one_line():
    command = [sys.executable, "-c", "import daphnis; daphnis.Worker().serve()"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert ended.returncode == 1
    [line] = ended.stderr.splitlines()
    assert "only an executor can start" in line


def test_shutdown_returns_from_serve(start):
    executor = start("", after_serve="print('cleaned up')")
    executor.done(executor.run("noop"))
    executor.send({"type": "shutdown"})
    assert executor.process.wait(PATIENCE) == 0
    assert executor.own_output() == "cleaned up\n"


def test_the_end_of_input_ends_a_busy_worker(start):
    executor = start("worker.handler('stuck')(lambda ctx: ctx.progress() or gate.wait())")
    executor.run("stuck")
    executor.first("progress")
    executor.end_input()
    assert executor.process.wait(PATIENCE) == 1


def test_an_exception_on_the_main_thread_ends_a_busy_worker(start):
    executor = start("""
        import signal
        signal.signal(signal.SIGTERM, lambda *_: sys.exit("told to go"))
        worker.handler("stuck")(lambda ctx: ctx.progress() or gate.wait())
    """)
    executor.run("stuck")
    executor.first("progress")
    executor.process.terminate()
    assert executor.process.wait(PATIENCE) == 1
    assert "told to go" in executor.own_output()


def test_what_is_unknown_is_ignored_but_for_a_handler(start):
    executor = start("")
    executor.send({"type": "novel"}, {"type": "job", "job": "a", "handler": "noop", "enabled": True})
    executor.send({"type": "cancel", "id": 99}, {"type": "reply", "request": 99, "error": None})
    assert executor.done(executor.run("noop", novel=1)) == (True, None)
    assert executor.done(executor.hook("noop", "post_force_stop")) == (True, None)
    assert executor.done(executor.run("nope")) == (
        False,
        "there is no handler named 'nope'; this worker has: noop, open-gate",
    )


def test_an_unknown_handler_is_unavailable_but_not_for_a_hook(start):
    executor = start("")
    assert not executor.done(executor.run("nope"))[0]
    assert not executor.done(executor.hook("nope", "before_force_stop"))[0]
    assert not executor.done(executor.hook("nope", "post_force_stop"))[0]
    assert executor.done(executor.run("noop"))[0]
    run, *others = executor.all("done")
    assert run["unavailable"] is True
    assert ["unavailable" in done for done in others] == [False] * 3


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_handler_that_was_entered_is_never_unavailable(start, kind):
    executor = start(f"""
        @worker.handler("pay")
        {kind} pay(ctx):
            import absent_bank
    """)
    assert executor.done(executor.run("pay")) == (False, "No module named 'absent_bank'")
    assert "unavailable" not in executor.first("done")


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_outcomes(start, kind):
    executor = start(f"""
        class Unprintable(Exception):
            def __str__(self):
                raise TypeError

        @worker.handler("do")
        {kind} do(ctx):
            if ctx.shard_param == "raise":
                raise eval(ctx.param)
            return eval(ctx.param)
    """)
    for action, expression, outcome in [
        ("raise", "SystemExit(2)", (False, "the handler called sys.exit(2)")),
        ("raise", "KeyError()", (False, "KeyError")),
        ("raise", "Unprintable()", (False, "Unprintable")),
        ("return", "None", (True, None)),
        ("return", "7", (True, "7")),
        ("return", r"'好\udc80'", (True, "好?")),
        ("return", r"'\0' * 2_000_000", (True, "\0" * 65535 + "…")),
        ("return", "f'{ctx.scheduled_at.tzinfo} {ctx.grace}'", (True, "UTC 0:00:01.500000")),
        ("return", "ctx.save_checkpoint('é') or ctx.checkpoint.hex()", (True, "c3a9")),
        ("return", "ctx.save_checkpoint(bytes(4096))", (True, None)),
        ("return", "ctx.save_checkpoint(5)", (False, "a checkpoint is bytes or str, not int")),
        (
            "return",
            "ctx.save_checkpoint('é' * 2049)",
            (False, "the checkpoint is 4098 bytes; the limit is 4096 (4 KiB)"),
        ),
    ]:
        assert executor.done(executor.run("do", shard_param=action, param=expression)) == outcome

    ok, message = executor.done(executor.run("do", param="ctx.alarm('critical', 'big', 'x' * 2**20)"))
    assert not ok and message.endswith("the limit is 1 MiB")
    failed = executor.run("do", shard_param="raise", param="ValueError('boom')")
    assert executor.done(failed) == (False, "boom")
    assert "in do\n" in executor.log(failed) and executor.log(failed).endswith("ValueError: boom\n")
    assert "_call.py" not in executor.log(failed)


def test_a_checkpoint_outlives_a_crash(start):
    executor = start("worker.handler('crash')(lambda ctx: ctx.save_checkpoint('a') or os._exit(3))")
    call = executor.run("crash")
    assert executor.first("checkpoint") == {"type": "checkpoint", "id": call, "data": "YQ=="}


def test_a_thousand_calls_run_at_once(start):
    executor = start("""
        everyone = threading.Barrier(1000)

        @worker.handler("meet")
        def meet(ctx):
            everyone.wait()
            print("shard", ctx.shard)
    """)
    calls = [executor.run("meet", shard=shard) for shard in range(1000)]
    for shard, call in enumerate(calls):
        assert executor.done(call) == (True, None)
        assert executor.log(call) == f"shard {shard}\n"


def test_threads_are_reused_without_their_context_variables(start):
    executor = start("""
        import contextvars
        seen = contextvars.ContextVar("seen")

        @worker.handler("where")
        def where(ctx):
            assert not seen.get(False)
            seen.set(True)
            return str(threading.get_native_id())
    """)
    outcomes = [executor.done(executor.run("where")) for _ in range(200)]
    assert all(ok for ok, _ in outcomes)
    assert len(set(outcomes)) < 100


def test_idle_threads_end_and_are_replaced(start):
    executor = start("""
        import daphnis._threads
        daphnis._threads.IDLE_SECONDS = 0.001
        threads = []
        worker.handler("enrol")(lambda ctx: threads.append(threading.current_thread()) or gate.wait())

        @worker.handler("outlive")
        def outlive(ctx):
            gate.set()
            for thread in threads:
                thread.join()
    """)
    calls = [executor.run("enrol") for _ in range(20)]
    assert executor.done(executor.run("outlive")) == (True, None)
    assert all(executor.done(call)[0] for call in calls)
    assert executor.done(executor.run("noop")) == (True, None)
