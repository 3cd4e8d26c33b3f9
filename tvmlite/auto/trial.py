"""A trial as a task for any executor. It hands the risky part to a worker process on the machine where it lands."""

from __future__ import annotations

import atexit
import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from multiprocessing import Pipe
from typing import Any

from tvmlite.auto.machine import describe, turn
from tvmlite.limits import TRIAL_SECONDS
from tvmlite.runtime.jit import unpin_thread

_HOPELESS = 3  # times the best so far: not worth timing with care
_HUNG = 40  # times the best so far, and a second: not worth waiting for
_FINAL_ROUNDS = 8


@dataclass(frozen=True)
class Job:
    """Programs travel as pickled bytes, so that an executor need not understand them."""

    original: bytes  # the module, the key of its entry, the target and the workload
    programs: Sequence[tuple[bytes, bytes | None]]  # each with its code, if that is known
    seconds: float  # that the job may take
    best: float  # the fastest call so far, at the largest size
    reference: bytes | None = None  # only for the finalists


@dataclass
class Outcome:
    machine: str
    times: list[float] = field(default_factory=list)  # empty if the job failed or ran out of time
    codes: list[bytes] = field(default_factory=list)
    faults: list[str] | None = None  # for each program, if they were checked
    error: str = ""
    busy: float = 0.0  # seconds of work, as opposed to waiting for a turn


class _FailedError(Exception):
    """The program's fault, where a TimeoutError is the end of the job's time."""


class _Worker:
    """It starts as a new interpreter, not through `multiprocessing`, which would run the user's script again."""

    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        paths = os.pathsep.join(os.path.abspath(path) for path in sys.path)
        with theirs, ThreadPoolExecutor(1, initializer=unpin_thread) as thread:  # a child inherits its thread's CPUs
            self.process = thread.submit(
                subprocess.Popen,
                [sys.executable, "-P", "-c", f"from tvmlite.auto.worker import serve; serve({theirs.fileno()})"],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={**os.environ, "PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1", "TVMLITE_CACHE": "off"},
                start_new_session=True,  # Ctrl-C is the tuner's to handle
            ).result()

    def ask(self, request: str, arguments: tuple[Any, ...], limit: float, until: float) -> Any:
        left = until - time.monotonic()
        try:
            self._connection.send((request, max(1e-3, min(limit, left)), arguments))
            if self._connection.poll(max(0, min(limit + TRIAL_SECONDS, left))):  # its own alarm comes first
                answer, error = self._connection.recv()
                if error:
                    raise _FailedError(error)
                return answer
            self.process.kill()
        except (EOFError, OSError):
            pass
        status = self.process.wait()
        if time.monotonic() >= until:
            raise TimeoutError
        if status == -signal.SIGALRM:
            raise _FailedError(f"it was still running after {limit:.1f} s")
        raise _FailedError(f"its process ended with {signal.strsignal(-status) if status < 0 else f'status {status}'}")

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()


class Workers:
    """Long-lived processes, started as they are needed."""

    def __init__(self, count: int = 0) -> None:
        self._lock, self._is_closed = threading.Lock(), False
        self._idle = [_Worker() for _ in range(count)]
        self._all = list(self._idle)

    @contextmanager
    def borrowed(self) -> Iterator[_Worker]:
        with self._lock:
            if self._is_closed:
                raise TimeoutError
            self._all = [worker for worker in self._all if worker.process.poll() is None]
            self._idle = [worker for worker in self._idle if worker in self._all]
            if not self._idle:
                self._all.append(new := _Worker())
                self._idle.append(new)
            worker = self._idle.pop()
        try:
            yield worker
        finally:
            with self._lock:
                self._idle.append(worker)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for worker in self._all:
                worker.stop()


@cache
def _shared_workers(process: int) -> Workers:
    """Those of an executor's process. A forked child makes its own."""
    workers = Workers()
    atexit.register(lambda: workers.close() if os.getpid() == process else None)
    return workers


def run(job: Job, workers: Workers | None = None) -> Outcome:
    workers, until = workers or _shared_workers(os.getpid()), time.monotonic() + job.seconds
    outcome = Outcome(describe()[0])
    try:
        if job.reference is not None:
            try:
                _attend(job, workers, outcome, until - min(job.seconds, TRIAL_SECONDS) / 3, is_check=True)
            except (TimeoutError, _FailedError) as reason:  # there may still be time to compare their speeds
                outcome.error = str(reason)
        _attend(job, workers, outcome, until, is_check=False)
    except (TimeoutError, _FailedError) as reason:
        outcome.error = str(reason)
    return outcome


def _attend(job: Job, workers: Workers, outcome: Outcome, until: float, is_check: bool) -> None:
    def ask(request: str, *arguments: Any, limit: float = TRIAL_SECONDS) -> Any:
        start = time.monotonic()
        answer = worker.ask(request, arguments, limit, until)
        outcome.busy += time.monotonic() - start
        return answer

    programs = [(mod, outcome.codes[n] if outcome.codes else code) for n, (mod, code) in enumerate(job.programs)]
    with workers.borrowed() as worker:
        with turn(until):
            outcome.codes = ask("load", job.original, programs)
            if is_check:
                outcome.faults = ask("check", job.reference)
                return
        with turn(until, alone=True):
            if job.reference is None:
                limit, hopeless = min(1 + _HUNG * job.best, TRIAL_SECONDS), min(_HOPELESS * job.best, 1.0)
                outcome.times = ask("time", 1, math.inf, hopeless, limit=limit)
            else:
                seconds = min(0.8 * (until - time.monotonic()), TRIAL_SECONDS / 10)
                outcome.times = ask("time", _FINAL_ROUNDS, seconds, _HOPELESS * job.best)
