"""Estimating the cycles that a reduction takes with each possible register tile."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from tvmlite.analysis.context import Access
from tvmlite.auto.rules.stage import Stage, size_of
from tvmlite.ir import dtypes
from tvmlite.ir.stmt import IterVar
from tvmlite.target import Cpu

_ISSUE = 2  # vector multiply-adds, and vector loads, that a core starts in a cycle
_LATENCY = 4
_L2_BYTES_PER_CYCLE = 32
_COPY, _TRANSPOSE = 3.0, 8.0  # cycles to move one vector through memory
_HORIZONTAL_SUM = 20
_TILE_OVERHEAD = 12
_PAGE, _WAYS = 4096, 7  # one way is left for the panel
_FEW_ROWS = 12
_UNSHARED_SUMS = 8  # are enough where rows share no loads
_ROWS, _VECTORS = (1, 2, 3, 4, 5, 6, 7, 8, 12, 14), (1, 2, 3, 4, 6, 8)


@dataclass(frozen=True, eq=False)
class Tile:
    """`rows` x `vectors` accumulators. Their lanes run along one spatial axis, and their rows along another."""

    lane_axis: IterVar
    row_axis: IterVar | None
    rows: int
    vectors: int
    packs: bool  # whether the operands that move along the lanes are first copied into dense panels
    row_tasks: int  # how many tasks share each panel's rows
    cycles: float


def has_reuse(stage: Stage) -> bool:
    """Whether this is a contraction: each input serves many results."""
    is_long = size_of(*stage.reduced) > 1 and len(stage.inputs) > 1
    return is_long and all(
        any(not stage.stride(read, axis) and size_of(axis) > 1 for axis in stage.spatial) for read in stage.inputs
    )


def is_read_once_by_rows(stage: Stage, cpu: Cpu) -> bool:
    """Whether the terms lie in long rows that each serve once. Those are best read whole, one after another."""
    largest = max(stage.inputs, key=stage.footprint)
    along = stage.contiguous_axis(largest)
    is_long = along is not None and not along.is_reduce and size_of(along) * stage.element_bytes >= _PAGE // 2
    is_large = size_of(*stage.reduced) * _PAGE > cpu.l2_bytes // 8
    return is_long and is_large and stage.footprint(largest) == stage.instances


def streamed_axis(stage: Stage, cpu: Cpu) -> IterVar | None:
    """The axis along the rows of a large operand that serves too few results to be worth packing, if there is one."""
    largest = max(stage.inputs, key=stage.footprint)
    along, elements = stage.contiguous_axis(largest), stage.footprint(largest)
    if along is None or along.is_reduce or any(axis.dom.extent.vars for axis in stage.block.iter_vars):
        return None
    is_dense = stage.stride(largest, along) == stage.stride(stage.output, along) == 1
    is_large = size_of(along) * stage.element_bytes >= _PAGE // 2 and elements * stage.element_bytes > 2 * cpu.l2_bytes
    is_thin = len(stage.reduced) == 1 and has_reuse(stage) and stage.instances <= _FEW_ROWS * elements
    return along if is_dense and is_large and is_thin else None


def lane_operands(stage: Stage, axis: IterVar) -> list[Access]:
    return [read for read in stage.inputs if stage.stride(read, axis)]


def panel_axes(stage: Stage, lane_axis: IterVar) -> list[IterVar]:
    """The other spatial axes that choose among panels, such as a batch."""
    moving = lane_operands(stage, lane_axis)
    return [
        axis for axis in stage.spatial if axis is not lane_axis and any(stage.stride(read, axis) for read in moving)
    ]


def dot_cycles(stage: Stage, axis: IterVar, lanes: int, threads: int) -> float:
    """With the lanes along the reduce axis `axis`, one result at a time."""
    loads = sum(1 if stage.stride(read, axis) <= 1 else lanes for read in stage.inputs)
    steps = size_of(*stage.reduced) // size_of(axis) * math.ceil(size_of(axis) / lanes)
    return size_of(*stage.spatial) * (steps * max(loads, _arithmetic(stage)) / _ISSUE * 1.3 + _HORIZONTAL_SUM) / threads


def tiles(stage: Stage, result: Access, cpu: Cpu, threads: int) -> list[Tile]:
    """The candidates, best first. `result` is where the results finally go, in terms of the stage's axes."""
    axes = [axis for axis in stage.spatial if size_of(axis) > 1]
    pairs: list[tuple[IterVar, IterVar | None]] = [*itertools.permutations(axes, 2)] or [(axis, None) for axis in axes]
    found = [tile for pair in pairs for tile in _Orientation(stage, result, *pair, cpu).tiles(threads)]
    return sorted(found, key=lambda tile: tile.cycles)


def _arithmetic(stage: Stage) -> int:
    """The instructions for one term, beyond its loads. A multiply and an add are one."""
    return max(1, stage.cost - len(stage.inputs) - 3)


class _Orientation:
    """One choice of the axes that a tile's lanes and rows run along."""

    def __init__(self, stage: Stage, result: Access, lane_axis: IterVar, row_axis: IterVar | None, cpu: Cpu) -> None:
        self.stage, self.lane_axis, self.row_axis, self.cpu = stage, lane_axis, row_axis, cpu
        self.lanes = cpu.vector_bytes // stage.element_bytes
        self.height = size_of(row_axis) if row_axis else 1
        self.width = math.ceil(size_of(lane_axis) / self.lanes)
        self.depth = size_of(*stage.reduced)
        self.moving, self.choosing = lane_operands(stage, lane_axis), panel_axes(stage, lane_axis)
        self.sharing = size_of(*stage.spatial) // size_of(lane_axis, *self.choosing)  # the rows that one panel serves
        self.operands = [
            (stage.stride(read, lane_axis), bool(row_axis and stage.stride(read, row_axis)), self._is_dense(read))
            for read in stage.inputs
        ]
        is_transposed = row_axis is not None and stage.stride(result, row_axis) == 1
        self.store = (
            _COPY if stage.stride(result, lane_axis) == 1 else _TRANSPOSE * 1.5 if is_transposed else 3 * self.lanes
        )

    def tiles(self, threads: int) -> Iterator[Tile]:
        can_pack = self.sharing > 1 and all(map(self._is_packable, self.moving))
        shares_loads = self.row_axis is not None and self.row_axis not in self.choosing
        for rows, vectors, packs in itertools.product(_ROWS, _VECTORS, [False, True] if can_pack else [False]):
            room = self.cpu.vector_registers - 2 - vectors if shares_loads else _UNSHARED_SUMS
            if rows > self._most_rows() or vectors > self.width or rows * vectors > room:
                continue
            panels = size_of(*self.choosing) * math.ceil(self.width / vectors)
            even = threads // math.gcd(threads, panels)
            for row_tasks in sorted({1, even if shares_loads and even * rows <= self.sharing else 1}):
                cycles = self._compute(rows, vectors, packs) + packs * row_tasks * self._packing()
                tasks = panels * row_tasks if shares_loads or self.row_axis is None else 64 * threads
                yield Tile(
                    self.lane_axis,
                    self.row_axis,
                    rows,
                    vectors,
                    packs,
                    row_tasks,
                    cycles * self._longest_share(tasks, threads, vectors),
                )

    def _most_rows(self) -> int:
        """Rows that are a whole number of pages apart share one set of the L1 cache."""
        steps = [
            self.stage.stride(read, self.row_axis) * dtypes.size_in_bytes(read.buffer.dtype)
            for read in self.stage.inputs
            if self.row_axis
        ]
        return min(self.height, _WAYS) if any(step and step % _PAGE == 0 for step in steps) else self.height

    def _compute(self, rows: int, vectors: int, packs: bool) -> float:
        repeats = size_of(*self.stage.spatial) // (self.height * size_of(self.lane_axis))
        return repeats * sum(
            down * across * (self.depth * self._step(r, v, packs) + r * v * self.store + _TILE_OVERHEAD)
            for r, down in _pieces(self.height, rows)
            for v, across in _pieces(self.width, vectors)
        )

    def _step(self, rows: int, vectors: int, packs: bool) -> float:
        """One term for every accumulator: the tightest of four limits, and a little of the next."""
        loads = traffic = 0.0
        panel_bytes = self.depth * vectors * self.cpu.vector_bytes
        for stride, moves_down, is_dense in self.operands:
            count, is_dense = rows if moves_down else 1, is_dense or packs
            each = 1 if is_dense else 1.6 * stride if stride <= 4 else 2 * self.lanes
            loads += count * (vectors * each if stride else 1)
            if stride and panel_bytes > self.cpu.l1_bytes // 2:
                distance = (1.5 if panel_bytes > self.cpu.l2_bytes // 2 else 1) * (1 if is_dense else 3)
                traffic += count * vectors * self.cpu.vector_bytes / _L2_BYTES_PER_CYCLE * distance
        *_, second, first = sorted(
            [rows * vectors * _arithmetic(self.stage) / _ISSUE, loads / _ISSUE, traffic, _LATENCY]
        )
        return first + 0.12 * second + 0.2

    def _packing(self) -> float:
        each = sum(_TRANSPOSE if self.stage.stride(read, self.lane_axis) > 1 else _COPY for read in self.moving)
        return size_of(*self.choosing) * self.width * self.depth * each

    def _longest_share(self, tasks: int, threads: int, vectors: int) -> float:
        """The part of the work that the busiest thread does."""
        dealt = math.ceil(tasks / threads) / tasks * math.ceil(self.width / vectors) * vectors / self.width
        return min(1, dealt, 1 / threads + 0.25 / tasks if tasks >= 4 * threads else 1)

    def _is_packable(self, read: Access) -> bool:
        is_alone = sum(other.buffer is read.buffer for other in self.stage.inputs) == 1
        is_plain = [index is self.lane_axis.var for index in read.indices if self.lane_axis.var in index.vars] == [True]
        return is_alone and is_plain and not read.guards and all(index.is_pure for index in read.indices)

    def _is_dense(self, read: Access) -> bool:
        """Whether an operand is as good in place as packed: aligned, and with a panel's rows close together."""
        stage = self.stage
        strides = [stage.stride(read, axis) for axis in stage.block.iter_vars if axis is not self.lane_axis]
        reach = max(stage.stride(read, axis) * size_of(axis) for axis in stage.reduced) * dtypes.size_in_bytes(
            read.buffer.dtype
        )
        is_aligned = stage.stride(read, self.lane_axis) == 1 and all(stride % self.lanes == 0 for stride in strides)
        return is_aligned and (reach <= self.cpu.l2_bytes // 8 or self.width == 1)


def _pieces(extent: int, size: int) -> list[tuple[int, int]]:
    """The sizes that a split gives, and how many of each."""
    return [(part, count) for part, count in ((size, extent // size), (extent % size, 1)) if part and count]
