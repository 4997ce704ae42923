import textwrap
from pathlib import Path

import pytest
from standin import StandIn

PRELUDE = """\
import asyncio, concurrent.futures, logging, multiprocessing, multiprocessing.pool, os, subprocess, sys, threading, time
from daphnis import Worker

worker = Worker()
gate = threading.Event()
worker.handler("noop")(lambda ctx: None)
worker.handler("open-gate")(lambda ctx: gate.set())
"""


@pytest.fixture
def start(tmp_path):
    """Starts a worker, from a file or from the source of its handlers, and waits for its hello."""
    executors = []

    def start(script, after_serve=""):
        if not isinstance(script, Path):
            source, script = textwrap.dedent(script), tmp_path / "handlers.py"
            script.write_text(f"{PRELUDE}{source}\nworker.serve()\n{after_serve}")
        executor = StandIn(script, tmp_path)
        executors.append(executor)
        executor.first("hello")
        assert executor.messages == [{"type": "hello", "protocol": 1}]
        return executor

    yield start
    for executor in executors:
        executor.close()
