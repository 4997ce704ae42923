"""The threads that calls run on."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue

IDLE_SECONDS = 60


class CallThreads:
    """Starts every job at once, on an idle thread if there is one.

    ThreadPoolExecutor does not fit: it never shrinks, and a process forked from its threads fails as it exits.
    """

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._idle = 0  # threads that wait for a job, less the jobs on their way to them

    def start(self, job: Callable[[], None]) -> None:
        if not self._take_idle_thread():
            # Not a daemon, because the threads that a handler starts inherit that.
            threading.Thread(target=self._work, name="daphnis-call", daemon=False).start()
        self._jobs.put(job)

    def close(self) -> None:
        self._jobs.put(None)

    def _take_idle_thread(self) -> bool:
        with self._lock:
            if not self._idle:
                return False
            self._idle -= 1
            return True

    def _work(self) -> None:
        while True:
            try:
                job = self._jobs.get(timeout=IDLE_SECONDS)
            except Empty:
                if self._take_idle_thread():
                    return
                continue
            if job is None:
                self.close()  # passes the word to the next thread
                return
            contextvars.Context().run(job)  # no call sees the context variables of the one before
            del job
            with self._lock:
                self._idle += 1
