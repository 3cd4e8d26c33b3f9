"""The process that candidates are built and run in. It serves one request at a time, until it is told no more."""

from __future__ import annotations

import math
import pickle
import resource
import signal
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tvmlite import driver
from tvmlite.auto.arrays import Arguments
from tvmlite.auto.reference import Reference
from tvmlite.compiler import compile_kernels
from tvmlite.ir.function import IRModule, PrimFunc
from tvmlite.ir.node import room_to_recurse
from tvmlite.runtime.compiled import Source
from tvmlite.runtime.library import Kernel, Module
from tvmlite.target import Target

IDLE_SECONDS = 120  # after which a worker that nobody uses gives its memory back
_TIMING_SECONDS = 0.03  # for one kernel in one round
_SHORTEST_BATCH = 2e-4  # seconds; shorter calls are timed several at once
_COMPARED = 1 << 22  # elements of one array, at most


def serve(descriptor: int) -> None:
    """A request that overruns is ended by SIGALRM, which needs no help from Python or from the process that asked."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    connection, bench = Connection(descriptor), Bench()
    try:
        while connection.poll(IDLE_SECONDS):
            request, seconds, arguments = connection.recv()
            signal.setitimer(signal.ITIMER_REAL, seconds)
            try:
                with room_to_recurse():
                    answer = getattr(bench, request)(*arguments), ""
            except Exception as error:  # whatever it is, it costs one trial and goes into that trial's record
                answer = None, f"{type(error).__name__}: {error}"
            signal.setitimer(signal.ITIMER_REAL, 0)
            connection.send(answer)
    except (EOFError, ConnectionError):
        return


class Bench:
    def __init__(self) -> None:
        self._original = b""
        self._calls: list[list[Callable[[], None]]] = []  # for each kernel, at each size

    def load(self, original: bytes, programs: Sequence[tuple[bytes, bytes | None]]) -> list[bytes]:
        """Get ready to run these modules, each of which may come with its code from an earlier load."""
        if original != self._original:
            self._original = b""
            mod, self._entry, target, self._workload = pickle.loads(original)
            self._target, self._func = Target(target), mod[self._entry]
            self._cases = [Arguments(self._func, sizes) for sizes in self._workload.sizes(self._func)]
            self._original = original
        built, self._calls = [], []
        for program, code in programs:
            source, compiled = self._source(pickle.loads(program)), pickle.loads(code) if code else None
            if compiled is None or compiled.cpu != self._target.cpu:
                compiled = compile_kernels([source], self._target.cpu)
            built.append(compiled)
            kernel = Module(compiled, [source]).entry_func
            self._calls.append([self._call(kernel, source.func, arguments) for arguments in self._cases])
        self._written = sorted({n for compiled in built for n in compiled.kernels[0].signature.written})
        for arguments in self._cases:
            self._reset(arguments)
        return [pickle.dumps(replace(compiled, llvm_text=None)) for compiled in built]

    def _source(self, mod: IRModule) -> Source:
        return driver.sources_of(mod, check_bounds=False)[self._entry]

    def _call(self, kernel: Kernel, func: PrimFunc, arguments: Arguments) -> Callable[[], None]:
        positions = self._workload.constants
        if constants := {func.buffer_map[func.params[n]].name: arguments.values[n] for n in positions}:
            kernel = kernel.with_constants(**constants)
        return partial(kernel, *[value for n, value in enumerate(arguments.values) if n not in positions])

    def _reset(self, arguments: Arguments) -> None:
        for position in self._written:
            arguments.reset(position)

    def time(self, rounds: int, seconds: float, hopeless: float) -> list[float]:
        """Each kernel's shortest call, as a geometric mean over the sizes. They take turns, so noise meets them all."""
        best, start = [[math.inf] * len(self._cases) for _ in self._calls], time.perf_counter()
        for done in range(1, rounds + 1):
            for times, calls in zip(best, self._calls, strict=True):
                times[:] = [min(old, self._shortest(call, hopeless)) for old, call in zip(times, calls, strict=True)]
            if (time.perf_counter() - start) * (done + 1) / done > seconds:
                break
        return [statistics.geometric_mean(times) for times in best]

    def _shortest(self, call: Callable[[], None], hopeless: float) -> float:
        number, best, batches = 1, math.inf, 0
        until = time.perf_counter() + _TIMING_SECONDS
        while batches < 3 or time.perf_counter() < until:
            start = time.perf_counter()
            for _ in range(number):
                call()
            elapsed = time.perf_counter() - start
            best, batches = min(best, elapsed / number), batches + 1
            number *= 4 if elapsed < _SHORTEST_BATCH else 1
            if best > (hopeless + _TIMING_SECONDS if batches == 1 else hopeless):  # the first call finds all cold
                break
        return best

    def check(self, pickled: bytes) -> list[str]:
        """For each kernel, how its output differs from the reference's at some size, or nothing."""
        faults = [""] * len(self._calls)
        for case, reference in enumerate(pickle.loads(pickled)):
            found = self._faults(reference, self._cases[case], [calls[case] for calls in self._calls])
            faults = [old or new for old, new in zip(faults, found, strict=True)]
        return faults

    def _faults(self, reference: Reference, arguments: Arguments, calls: Sequence[Callable[[], None]]) -> list[str]:
        before = self._after(lambda: None, arguments)
        unscheduled = Module(compile_kernels([self._source(reference.mod)], self._target.cpu))
        wanted = self._after(partial(unscheduled, *arguments.unsized), arguments)
        faults = []
        for call in calls:
            got, fault = self._after(call, arguments), ""
            for n in self._written:
                wrong = _differs(got[n], wanted[n], reference.tolerance)
                if len(places := np.flatnonzero(wrong & (wanted[n] != before[n]) if reference.is_sample else wrong)):
                    name = self._func.buffer_map[self._func.params[n]].name
                    fault = (
                        f"{name} holds {got[n][places[0]]} where the unscheduled program gives {wanted[n][places[0]]}"
                    )
            faults.append(fault)
        return faults

    def _after(self, call: Callable[[], None], arguments: Arguments) -> dict[int, NDArray[Any]]:
        self._reset(arguments)
        call()
        return {n: arguments.sample(n, _COMPARED) for n in self._written}


def _differs(got: NDArray[Any], wanted: NDArray[Any], tolerance: float) -> NDArray[np.bool_]:
    if wanted.dtype.kind != "f":
        return np.asarray(got != wanted)
    typical = np.abs(wanted[np.isfinite(wanted)]).mean(dtype="float64") if np.isfinite(wanted).any() else 0.0
    return np.asarray(~np.isclose(got, wanted, rtol=tolerance, atol=tolerance * typical, equal_nan=True))
