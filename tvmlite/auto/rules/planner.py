"""The schedule under construction, with the machine it is for and the source of its decisions."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from typing import TypeVar, cast

from tvmlite.analysis.context import Access
from tvmlite.analysis.memory import touched
from tvmlite.auto.hints import Hints
from tvmlite.auto.rules.stage import Axis, Stage
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import Block, ForKind, Stmt
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockRV, LoopRV
from tvmlite.schedule.schedule import Schedule
from tvmlite.schedule.sref import StmtSRef, root_sref
from tvmlite.target import Cpu

Chooser = Callable[[str, Sequence[int]], int]
X = TypeVar("X")

WORTH_A_THREAD = 12_000  # cycles; below this, starting the pool costs more than it saves
_UNKNOWN_SIZES = (1, 20, 250)  # that a number of rows may take, for all we know
_UNKNOWN_BATCHES, _LARGE_ITEM = (1, 4), 1 << 14  # likewise of a batch, whose items have so many elements


class _Index:
    """The blocks of one version of a function: by their uids, and the root's children also by what they read."""

    def __init__(self, func: PrimFunc) -> None:
        self.func, self.parameters = func, set(func.buffers)
        self.blocks: dict[object, StmtSRef[Block]] = {}
        self.readers: dict[Var, list[StmtSRef[Block]]] = {}
        self._visit(root_sref(func), 0)

    def _visit(self, sref: StmtSRef[Stmt], depth: int) -> None:
        if isinstance(sref.stmt, Block):
            self.blocks[sref.stmt.uid] = block = cast("StmtSRef[Block]", sref)
            for memory in touched(sref.stmt).reads - touched(sref.stmt).writes if depth else ():
                self.readers.setdefault(memory, []).append(block)
            depth += 1
        for position in range(len(sref.stmt.children) if depth < 2 else 0):
            self._visit(sref.child(position), depth)


class Planner:
    def __init__(self, sch: Schedule, root: BlockRV, cpu: Cpu, threads: int, choose: Chooser, hints: Hints) -> None:
        self.sch, self.root, self.cpu, self.threads = sch, root, cpu, threads
        self._choose, self._asked = choose, dict[str, int]()
        self._sizes: Mapping[str, Sequence[int]] = {
            **dict.fromkeys(_batch_sizes(self.func), _UNKNOWN_BATCHES),
            **hints.sizes,
        }
        self._stages: dict[object, Stage] = {}
        self._index = _Index(self.func)
        self.constants = {buffer.data for buffer in self.func.buffers if buffer.name in hints.constants}

    def for_part(self, func: PrimFunc) -> Planner:
        """A planner of its own for some of this one's nests."""
        other, sch = copy.copy(self), Schedule(func)
        other.sch, other.root, other._stages = sch, sch.get_block("root"), {}
        other.constants = {buffer.data for buffer in func.buffers} & self.constants
        return other

    @property
    def func(self) -> PrimFunc:
        return self.sch.mod[self.root.function]

    # Decisions

    def choose(self, stage: Stage, question: str, options: Sequence[int]) -> int:
        """One of the options, which come best first."""
        options = list(dict.fromkeys(map(int, options)))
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

    @contextmanager
    def assuming(self, sizes: Mapping[str, Sequence[int]] | None = None, threads: int | None = None) -> Iterator[None]:
        """For a part of the program that sees other sizes, or that one thread runs."""
        before = self._sizes, self.threads, self._stages
        self._sizes, self.threads, self._stages = {**self._sizes, **(sizes or {})}, threads or self.threads, {}
        try:
            yield
        finally:
            self._sizes, self.threads, self._stages = before

    # Facts

    def stage(self, block: BlockRV) -> Stage:
        return self._stage_at(self._indexed().blocks[block.uid])

    def _indexed(self) -> _Index:
        if self._index.func is not self.func:
            self._index = _Index(self.func)
        return self._index

    def _stage_at(self, sref: StmtSRef[Block]) -> Stage:
        key = sref.loops[0] if sref.loops else None, sref.realize
        if key not in self._stages:
            self._stages[key] = Stage(sref, {name: max(values) for name, values in self._sizes.items()})
        return self._stages[key]

    def readers(self, buffer: Buffer) -> list[Stage]:
        """The blocks that read a buffer which they do not write."""
        return [self._stage_at(sref) for sref in self._indexed().readers.get(buffer.data, [])]

    def writers(self, memories: Set[Var], blocks: Sequence[BlockRV]) -> list[BlockRV]:
        """Those of `blocks` that write any of this memory."""
        found, pending = set[object](), [self.func.body]
        while pending:
            if not memories.isdisjoint(touched(stmt := pending.pop()).writes):
                found.add(stmt.uid)
                pending += stmt.children
        return [block for block in blocks if block.uid in found]

    def producers(self, stage: Stage, blocks: Sequence[BlockRV]) -> list[BlockRV]:
        return self.writers(touched(stage.block).reads - touched(stage.block).writes, blocks)

    def is_temporary(self, buffer: Buffer) -> bool:
        return buffer not in self._indexed().parameters

    def note_if_constant(self, stage: Stage) -> None:
        """Stages are shown in order. A temporary that follows from constants alone is one too."""
        used = touched(stage.block)
        is_fixed = not (stage.outer_loops or any(axis.is_symbolic for axis in stage.axes))
        if (
            stage.inputs
            and used.reads - used.writes <= self.constants
            and is_fixed
            and self.is_temporary(stage.output.buffer)
        ):
            self.constants.add(stage.output.buffer.data)

    def is_constant(self, stage: Stage) -> bool:
        return stage.output.buffer.data in self.constants

    def sizes_of(self, axis: Axis) -> Sequence[int]:
        """The values that an axis is likely to take, from the least."""
        return self._sizes.get(axis.extent.name, _UNKNOWN_SIZES) if isinstance(axis.extent, Var) else [axis.size]

    def may_be_large(self, stage: Stage) -> bool:
        """Whether a stage's size depends on a symbol for which there is no hint."""
        return any(var.name not in self._sizes for axis in stage.axes for var in axis.extent.vars)

    def may_crowd_l2(self, stage: Stage, read: Access) -> bool:
        """Whether an operand takes over half of L2, or is a matrix of unknown size."""
        symbolic = [axis for axis in stage.axes if axis.is_symbolic and stage.stride(read, axis)]
        return stage.bytes_of(read) > self.cpu.l2_bytes // 2 or (len(symbolic) > 1 and self.may_be_large(stage))

    def fewest_uses(self, stage: Stage, read: Access) -> int:
        """Of each element that a stage reads, at the smallest sizes that are likely."""
        return math.prod(self.sizes_of(axis)[0] for axis in stage.axes if not stage.stride(read, axis))

    def lanes(self, stage: Stage) -> int:
        return self.cpu.vector_bytes // stage.element_bytes

    def extent(self, *loops: LoopRV) -> int:
        estimate = self.stage(self.root).estimate
        return math.prod(estimate(self.sch.get(loop).extent) for loop in loops)

    def loops(self, block: BlockRV, stage: Stage) -> dict[Axis, LoopRV]:
        around = self.sch.get_loops(block)
        return dict(zip(stage.axes, around[len(around) - len(stage.axes) :], strict=True))

    # Steps

    def split(self, loop: LoopRV, factor: int) -> tuple[LoopRV, LoopRV]:
        """Split off at most `factor` iterations."""
        outer, inner = self.sch.split(loop, [None, min(factor, ops.as_int(self.sch.get(loop).extent) or factor)])
        return outer, inner

    def variants(self, blocks: Sequence[BlockRV], condition: PrimExpr) -> list[BlockRV]:
        """Copies of a block and its followers, which run in their place when a test on sizes holds."""
        sch, stage = self.sch, self.stage(blocks[0])
        whole = sch.add_unit_loop(next(iter(self.loops(blocks[0], stage).values())))
        for block in blocks[1:]:
            sch.reverse_compute_at(block, whole, preserve_unit_loops=True)
        return sch.get_child_blocks(sch.specialize(whole, condition)[0])

    def parallelize(self, stage: Stage, loops: Sequence[LoopRV], cycles: float) -> None:
        """Spread as many of these outer loops over the threads as balance calls for, if the work is worth it."""
        cycles = math.inf if self.may_be_large(stage) else cycles
        if self.threads == 1 or not loops or cycles < WORTH_A_THREAD / 4:
            return
        if any(loop.kind != ForKind.SERIAL for loop in stage.outer_loops):
            return
        if not self.choose(stage, "parallel", [1, 0] if cycles >= WORTH_A_THREAD else [0, 1]):
            return
        count = self.task_depth(loops)
        for taken in range(count, 0, -1) if self.extent(*loops[:count]) > 1 or cycles == math.inf else ():
            order = sorted(loops[:taken], key=lambda loop: not self.is_symbolic(loop))  # so as to divide by constants
            with self.attempt():
                if order != list(loops[:taken]):
                    self.sch.reorder(*order)
                self.sch.parallel(self.sch.fuse(*order) if taken > 1 else order[0])
                return

    def task_depth(self, loops: Sequence[LoopRV]) -> int:
        """How many of these loops the threads would share. No producer may come between those."""
        count = 1
        while count < len(loops) and self._is_too_few(loops[:count]) and self._is_only_child(*loops[count - 1 :][:2]):
            count += 1
        symbolic = [n for n, loop in enumerate(loops[:count]) if self.is_symbolic(loop)]
        return symbolic[1] if len(symbolic) > 1 else count

    def is_symbolic(self, loop: LoopRV) -> bool:
        return bool(self.sch.get(loop).extent.vars)

    def _is_too_few(self, loops: Sequence[LoopRV]) -> bool:
        extents = [self.sch.get(loop).extent for loop in loops]
        least = Stage(
            self.stage(self.root).sref, {v.name: min(self._sizes.get(v.name, [1])) for e in extents for v in e.vars}
        )
        tasks = math.prod(map(least.estimate, extents))
        return (
            self.threads > 1 and tasks < 16 * self.threads and (tasks % self.threads != 0 or tasks < 4 * self.threads)
        )

    def _is_only_child(self, outer: LoopRV, inner: LoopRV) -> bool:
        return self.sch.get(outer).body is self.sch.get(inner)


def _batch_sizes(func: PrimFunc) -> list[str]:
    """The symbols that count items which are each a large job, such as images."""
    shapes = [buffer.shape for buffer in func.buffers if buffer.shape]
    return [
        first.name
        for first, *rest in shapes
        if isinstance(first, Var) and math.prod(ops.as_int(size) or 1 for size in rest) >= _LARGE_ITEM
    ]
