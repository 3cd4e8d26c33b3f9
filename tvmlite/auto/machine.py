"""The machine that trials run on: what it is, and whose turn it is."""

from __future__ import annotations

import fcntl
import os
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tvmlite.runtime import num_threads
from tvmlite.target import Cpu
from tvmlite.target.cpu import host_cpu

_POLL_SECONDS = 0.005


def describe() -> tuple[str, Cpu]:
    """A name that two machines share only if their times can be compared, and this one's CPU."""
    cpu, details = host_cpu(), Path("/proc/cpuinfo")
    model = re.search(r"^model name\s*: (.*)$", details.read_text() if details.exists() else "", re.MULTILINE)
    return f"{model[1] if model else cpu.triple} ({cpu.name}), {num_threads()} thread(s)", cpu


@contextmanager
def turn(until: float, *, alone: bool = False) -> Iterator[None]:
    """Timing needs the machine alone; other work shares it. Raises TimeoutError at `until`, by the monotonic clock.

    The locks are files, so they hold among all of this user's tuners and workers, and die with their process.
    Whoever waits stands in the door, so that a stream of builds cannot keep a measurement out.
    """
    with ExitStack() as inside:
        with _locked("door", fcntl.LOCK_EX, until):
            inside.enter_context(_locked("room", fcntl.LOCK_EX if alone else fcntl.LOCK_SH, until))
        yield


@contextmanager
def _locked(name: str, mode: int, until: float) -> Iterator[None]:
    path = Path(tempfile.gettempdir(), f"tvmlite-{os.getuid()}-{name}.lock")
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        while True:
            if time.monotonic() > until:
                raise TimeoutError
            try:
                fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                time.sleep(_POLL_SECONDS)
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough if the process forked meanwhile
        os.close(descriptor)
