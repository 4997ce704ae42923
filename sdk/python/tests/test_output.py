import pytest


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
