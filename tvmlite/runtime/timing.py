"""Timing a kernel as TVM's `time_evaluator` does."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class BenchmarkResult:
    results: tuple[float, ...]  # the seconds for one call, in each repeat

    @property
    def mean(self) -> float:
        return float(np.mean(self.results))

    @property
    def median(self) -> float:
        return float(np.median(self.results))

    @property
    def std(self) -> float:
        return float(np.std(self.results))

    @property
    def min(self) -> float:
        return min(self.results)

    @property
    def max(self) -> float:
        return max(self.results)

    def __str__(self) -> str:
        names = ("mean", "median", "max", "min", "std")
        heading = " ".join(f"{f'{name} (ms)':^12}" for name in names)
        figures = " ".join(f"{getattr(self, name) * 1000:^12.4f}" for name in names)
        return f"Execution time summary:\n{heading}\n{figures}"


def measure(run: Callable[[], object], number: int, repeat: int, min_seconds: float) -> BenchmarkResult:
    """`number` grows until a repeat lasts `min_seconds`."""
    results: list[float] = []
    while len(results) < repeat:
        start = time.perf_counter()
        for _ in range(number):
            run()
        elapsed = time.perf_counter() - start
        if elapsed >= min_seconds:
            results.append(elapsed / number)
        else:
            number = int(number * 1.2 * min_seconds / max(elapsed, 1e-7)) + 1
    return BenchmarkResult(tuple(results))
