import pytest
from standin import eventually


@pytest.mark.parametrize(
    "statement",
    [
        "print(text)",
        "print(text, file=early_stderr, flush=True)",
        "sys.stdout.writelines([text, '\\n'])",
        "[sys.stdout.buffer.write(bytes([byte])) for byte in (text + '\\n').encode()]",
        "thread = threading.Thread(target=print, args=[text]); thread.start(); thread.join()",
        "shared(concurrent.futures.ThreadPoolExecutor).submit(print, text, end='\\n').result()",
        "shared(multiprocessing.pool.ThreadPool).map(print, [text])",
        "shared(multiprocessing.pool.ThreadPool).apply(print, [text])",
        "asyncio.run(asyncio.to_thread(print, text))",
    ],
)
def test_output_goes_to_its_own_attempt(start, statement):
    executor = start(f"""
        import functools
        early_stderr = sys.stderr
        shared = functools.cache(lambda pool: pool(1))

        @worker.handler("say")
        def say(ctx):
            text = ctx.param
            {statement}
            ctx.progress()
            gate.wait()
    """)
    first = executor.run("say", param="第一")
    executor.first("progress")
    second = executor.run("say", param="第二")
    executor.run("open-gate")
    assert executor.done(first) == executor.done(second) == (True, None)
    assert (executor.log(first), executor.log(second), executor.own_output()) == ("第一\n", "第二\n", "")


@pytest.mark.parametrize(
    ("setup", "expected"),
    [
        ("", "INFO app: fine\nERROR app: bad\n"),
        ("logging.basicConfig(format='> %(message)s')", "> bad\n"),
        ("logging.basicConfig(filename='app.log')", "ERROR app: bad\n"),
        ("logging.getLogger('app').addHandler(logging.StreamHandler(sys.stdout))", "fine\nbad\n"),
    ],
)
def test_each_logging_record_is_logged_once(start, setup, expected):
    executor = start(f"""
        {setup}

        @worker.handler("say")
        def say(ctx):
            logging.getLogger("app").info("fine")
            logging.getLogger("app").error("bad")
    """)
    call = executor.run("say")
    executor.done(call)
    assert (executor.log(call), executor.own_output()) == (expected, "")


def test_the_trace_of_a_failed_thread_goes_to_the_attempt(start):
    executor = start("""
        @worker.handler("work")
        def work(ctx):
            thread = threading.Thread(target=lambda: 1 / 0)
            thread.start()
            thread.join()
    """)
    call = executor.run("work")
    executor.done(call)
    assert "ZeroDivisionError" in executor.log(call)


def test_heavy_output_arrives_whole_and_costs_no_memory(start):
    executor = start("""
        import tracemalloc

        @worker.handler("flood")
        def flood(ctx):
            print("\\1" * 500_000)
            tracemalloc.start()
            for _ in range(4000):
                print("x" * 9999)
            return str(tracemalloc.get_traced_memory()[1])
    """)
    call = executor.run("flood")
    _, peak = executor.done(call)
    assert len(executor.log(call)) == 40_500_001
    assert int(peak) < 2_000_000


@pytest.mark.parametrize("crash", ["os._exit(3)", "os.kill(os.getpid(), 9)"])
@pytest.mark.parametrize("lines", [["print('half', end='')"], ["print('half', 'and', 'half')", "ctx.log('more')"]])
def test_output_after_a_quiet_time_outlives_a_crash(start, lines, crash):
    executor = start(f"""
        sys.setswitchinterval(1000)  # The writer thread must not get a turn by luck.

        @worker.handler("crash")
        def crash(ctx):
            for _ in range(1000):
                print("x")
            time.sleep(0.1)
            {"; ".join(lines)}
            {crash}
    """)
    call = executor.run("crash")
    executor.process.wait()
    executor.await_log(call, "x\n" * 1000 + ("half" if len(lines) == 1 else "half and half\nmore\n"))


@pytest.mark.parametrize("hang", ["gate.wait()", "while True: pass"])
def test_gathered_text_arrives_while_the_handler_hangs(start, hang):
    executor = start(f"""
        @worker.handler("hang")
        def hang(ctx):
            for number in range(1000):
                print(number)
            print("no line end", end="")
            {hang}
    """)
    executor.await_log(executor.run("hang"), "999\nno line end")


def test_text_keeps_its_place_among_the_other_messages(start):
    executor = start("""
        @worker.handler("mix")
        def mix(ctx):
            steps = [ctx.progress, ctx.save_checkpoint, ctx.set_output, lambda title: ctx.alarm("low", title), str]
            for step in steps:
                for _ in range(100):
                    print("x")
                print("y", end="")
                step("a")
    """)
    executor.done(executor.run("mix"))
    seen = "".join(message["text"] if message["type"] == "log" else message["type"] for message in executor.messages)
    assert seen == ("x\n" * 100 + "y").join(["hello", "progress", "checkpoint", "output", "alarm", "done"])


def test_calls_that_print_at_once_keep_their_own_text_in_few_messages(start):
    executor = start("""
        @worker.handler("count")
        def count(ctx):
            for number in range(20_000):
                print(ctx.param, number)
    """)
    calls = {name: executor.run("count", param=name) for name in "abcd"}
    for name, call in calls.items():
        executor.done(call)
        assert executor.log(call).splitlines() == [f"{name} {number}" for number in range(20_000)]
    assert len(executor.all("log")) < 40_000


def test_a_handler_that_prints_without_end_waits_for_the_executor(start):
    executor = start("""
        printed = 0

        @worker.handler("flood")
        def flood(ctx):
            global printed
            while not ctx.cancelled:
                print("x")
                printed += 1

        @worker.handler("watch")
        def watch(ctx):
            seen = 0
            while not seen or seen != printed:
                seen = printed
                time.sleep(0.1)
            with open(os.environ["LEDGER"], "w") as ledger:
                print(seen, file=ledger)
    """)
    call = executor.run("flood")
    executor.run("watch")
    eventually(executor.notes)
    assert int(executor.notes()[0][0]) < 100_000
    executor.cancel(call)
    assert executor.done(call) == (True, None)


def test_a_finalizer_may_print_in_the_middle_of_a_flush(start):
    executor = start("""
        write = os.write

        @worker.handler("say")
        def say(ctx):
            def print_first(*args):
                os.write = write
                ctx.log("second")
                return write(*args)

            os.write = print_first
            ctx.log("first")
    """)
    call = executor.run("say")
    executor.done(call)
    assert executor.log(call) == "first\nsecond\n"


def test_no_message_is_stranded_when_the_writer_wakes_early(start):
    executor = start("""
        @worker.handler("dawdle")
        def dawdle(ctx):
            # The pause after each built-in call lets the writer run between any two steps of queueing a message.
            sys.setprofile(lambda frame, event, arg: event == "c_return" and time.sleep(0.005))
            ctx.progress()
            sys.setprofile(None)
            gate.wait()
    """)
    executor.run("dawdle")
    executor.first("progress")


def test_a_forked_child_does_not_repeat_gathered_text(start):
    executor = start("""
        @worker.handler("fork")
        def fork(ctx):
            for _ in range(1000):
                print("parent")
            process = multiprocessing.get_context("fork").Process(target=print, args=["child"])
            process.start()
            process.join()
    """)
    call = executor.run("fork")
    executor.done(call)
    assert executor.log(call) == "parent\n" * 1000
    assert executor.own_output() == "child\n"


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_other_processes_write_to_the_workers_own_output(start, method):
    executor = start(f"""
        processes = multiprocessing.get_context("{method}")

        def shout(text):
            print(text)
            logging.error(text)
            return text.upper()

        @worker.handler("fan-out")
        def fan_out(ctx):
            subprocess.run(["sh", "-c", "echo shell$DAPHNIS_WORKER_OUT."], check=True)
            process = processes.Process(target=shout, args=["process"])
            process.start()
            process.join()
            with concurrent.futures.ProcessPoolExecutor(1, processes) as pool:
                print(process.exitcode, pool.submit(shout, "pool").result())

        worker.handler("bystander")(lambda ctx: gate.wait() and None)
    """)
    bystander, call = executor.run("bystander"), executor.run("fan-out")
    assert executor.done(call) == (True, None)
    executor.run("open-gate")
    executor.done(bystander)
    assert (executor.log(call), executor.log(bystander)) == ("0 POOL\n", "")
    assert {"shell.", "process", "pool"} <= set(executor.own_output().splitlines())
    assert len(executor.all("hello")) == 1


def test_a_context_refuses_to_work_in_a_forked_process(start):
    executor = start("""
        @worker.handler("fork")
        def fork(ctx):
            process = multiprocessing.get_context("fork").Process(target=ctx.log, args=["from the child"])
            process.start()
            process.join()
            return str(process.exitcode)
    """)
    call = executor.run("fork")
    assert (executor.done(call), executor.log(call)) == ((True, "1"), "")
    assert "only in the worker's own process" in executor.own_output()
