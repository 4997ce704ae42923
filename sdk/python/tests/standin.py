"""A stand-in for the executor: real named pipes and a real worker process."""

import itertools
import json
import os
import select
import signal
import subprocess
import sys
import time
from collections import defaultdict

PATIENCE = 60  # only so that a hang fails the test

CONTEXT = {
    "namespace": "billing",
    "job": "report",
    "run": "r1",
    "stage": "load",
    "executor": "e1",
    "shard": 2,
    "shard_count": 3,
    "shard_param": "east",
    "param": "full",
    "attempt": 1,
    "fence": 2**63 + 1,
    "scheduled_at": "2027-01-31T18:30:00Z",
    "checkpoint": None,
    "grace_ms": 1500,
    "stop_cause": None,
}


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)


class StandIn:
    def __init__(self, script, folder):
        self.messages = []
        self._texts = defaultdict(list)
        self._done = {}
        self._ids = itertools.count(1)
        self._unread = b""
        self._own_output = folder / "output"
        self._ledger = folder / "ledger"
        self._ledger.touch()
        paths = {"DAPHNIS_WORKER_IN": folder / "in", "DAPHNIS_WORKER_OUT": folder / "out"}
        for path in paths.values():
            os.mkfifo(path)
        # Holding both ends keeps the worker's opens from blocking.
        self._to_worker, self._from_worker = (os.open(path, os.O_RDWR) for path in paths.values())
        with self._own_output.open("wb") as output:
            self.process = subprocess.Popen(
                [sys.executable, script],
                env={**os.environ, **paths, "LEDGER": self._ledger},
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def close(self):
        try:
            os.killpg(self.process.pid, signal.SIGKILL)
        except ProcessLookupError:
            assert self.process.poll() is not None
        self.process.wait()
        self.end_input()
        os.close(self._from_worker)

    def end_input(self):
        if self._to_worker is not None:
            os.close(self._to_worker)
            self._to_worker = None

    def send(self, *messages):
        os.write(self._to_worker, "".join(json.dumps(message) + "\n" for message in messages).encode())

    def run(self, handler, **context):
        call = next(self._ids)
        self.send({"type": "run", "id": call, "handler": handler, "context": {**CONTEXT, **context}})
        return call

    def hook(self, handler, hook, of=None, **context):
        call = next(self._ids)
        context = {**CONTEXT, "stop_cause": "operator", **context}
        self.send({"type": "hook", "id": call, "hook": hook, "handler": handler, "of": of, "context": context})
        return call

    def cancel(self, call):
        self.send({"type": "cancel", "id": call})

    def done(self, call):
        self.read_until(lambda: call in self._done)
        return self._done[call]

    def is_done(self, call):
        """Whether its `done` came before that of a call which starts now."""
        self.done(self.run("noop"))
        return call in self._done

    def log(self, call):
        return "".join(self._texts[call])

    def await_log(self, call, text):
        self.read_until(lambda: text in self.log(call))

    def all(self, kind):
        return [message for message in self.messages if message["type"] == kind]

    def first(self, kind):
        self.read_until(lambda: self.all(kind))
        return self.all(kind)[0]

    def own_output(self):
        return self._own_output.read_text()

    def notes(self):
        return [line.split() for line in self._ledger.read_text().splitlines()]

    def read_until(self, condition):
        while not condition():
            assert select.select([self._from_worker], [], [], PATIENCE)[0], f"no message came\n{self.own_output()}"
            *lines, self._unread = (self._unread + os.read(self._from_worker, 1 << 20)).split(b"\n")
            for line in lines:
                self._take(line)

    def _take(self, line):
        assert len(line) < 1 << 20
        message = json.loads(line.decode())
        json.dumps(message, ensure_ascii=False).encode()  # refuses a lone surrogate, as the executor does
        self.messages.append(message)
        if message["type"] == "log" and message["id"] not in self._done:
            self._texts[message["id"]].append(message["text"])
        elif message["type"] == "done":
            assert message["id"] not in self._done
            self._done[message["id"]] = (message["ok"], message["message"])
