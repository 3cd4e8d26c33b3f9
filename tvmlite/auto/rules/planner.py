"""The schedule under construction, with the machine it is for and the source of its decisions."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from tvmlite.auto.hints import Hints
from tvmlite.auto.rules.stage import Stage, estimate
from tvmlite.ir import ops
from tvmlite.ir.stmt import For
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockRV, LoopRV
from tvmlite.schedule.schedule import Schedule
from tvmlite.target import Cpu

Chooser = Callable[[str, Sequence[int]], int]
X = TypeVar("X")

WORTH_A_THREAD = 12_000  # cycles; below this, starting the pool costs more than it saves


class Planner:
    def __init__(self, sch: Schedule, root: BlockRV, cpu: Cpu, threads: int, choose: Chooser, hints: Hints) -> None:
        self.sch, self.cpu, self.threads, self._choose, self.hints = sch, cpu, threads, choose, hints
        self._asked: dict[str, int] = {}
        self.root = root

    def choose(self, stage: Stage, question: str, options: Sequence[int]) -> int:
        """One of the options, which come best first."""
        options = list(dict.fromkeys(options))
        name = f"{stage.block.name_hint}.{question}"
        self._asked[name] = repeat = self._asked.get(name, 0) + 1
        return options[0] if len(options) == 1 else self._choose(name if repeat == 1 else f"{name}.{repeat}", options)

    def pick(self, stage: Stage, question: str, options: Sequence[X]) -> X:
        return options[self.choose(stage, question, range(len(options)))]

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Steps that stand or fall together. Leaving a program alone is always an answer."""
        before = self.sch.copy()
        try:
            yield
        except ScheduleError:
            self.sch = before

    def stage(self, block: BlockRV) -> Stage:
        return Stage(self.sch.get(block))

    def lanes(self, stage: Stage) -> int:
        return self.cpu.vector_bytes // stage.element_bytes

    def extent(self, *loops: LoopRV) -> int:
        return math.prod(estimate(self.sch.get(loop).extent) for loop in loops)

    def split(self, loop: LoopRV, factor: int) -> tuple[LoopRV, LoopRV]:
        """Split off at most `factor` iterations."""
        outer, inner = self.sch.split(loop, [None, min(factor, ops.as_int(self.sch.get(loop).extent) or factor)])
        return outer, inner

    def own_loops(self, block: BlockRV) -> list[LoopRV]:
        """The loops that hold this block and nothing else."""
        loops = self.sch.get_loops(block)
        inner, count = self.sch.get(block), 0
        for loop in map(self.sch.get, reversed(loops)):
            if (loop.body if isinstance(loop.body, For) else getattr(loop.body, "block", None)) is not inner:
                break
            inner, count = loop, count + 1
        return loops[len(loops) - count :]

    def parallelize(self, stage: Stage, loops: Sequence[LoopRV], cycles: float) -> None:
        """Spread as many of these outer loops over the threads as balance calls for, if the work is worth it."""
        if self.threads == 1 or not loops or cycles < WORTH_A_THREAD / 4:
            return
        if not self.choose(stage, "parallel", [1, 0] if cycles >= WORTH_A_THREAD else [0, 1]):
            return
        count = 1
        while (
            count < len(loops)
            and self.extent(*loops[:count]) < 16 * self.threads
            and self._is_only_child(*loops[count - 1 : count + 1])
        ):
            count += 1
        if self.extent(*loops[:count]) > 1:
            with self.attempt():
                self.sch.parallel(self.sch.fuse(*loops[:count]) if count > 1 else loops[0])

    def _is_only_child(self, outer: LoopRV, inner: LoopRV) -> bool:
        return self.sch.get(outer).body is self.sch.get(inner)
