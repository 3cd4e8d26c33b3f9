"""Estimating the cycles that a reduction takes with each possible register tile."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tvmlite.analysis.operations import Access
from tvmlite.auto.rules.stage import Stage, size_of
from tvmlite.ir import dtypes
from tvmlite.ir.stmt import IterVar
from tvmlite.target import Cpu

_ISSUE = 2  # vector multiply-adds, and vector loads, that a core starts in a cycle
_LATENCY = 4
_L2_BYTES_PER_CYCLE = 32
_COPY, _TRANSPOSE = 3.0, 8.0  # cycles to move one vector through memory
_HORIZONTAL_SUM = 20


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
    """Whether this is a contraction: some large input serves many results."""
    is_long = size_of(*stage.reduced) > 1 and len(stage.inputs) > 1
    return is_long and all(
        any(not stage.stride(read, axis) and size_of(axis) > 1 for axis in stage.spatial) for read in stage.inputs
    )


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
    return (
        size_of(*stage.spatial)
        * (steps * max(loads, stage.cost - loads - 3) / _ISSUE * 1.3 + _HORIZONTAL_SUM)
        / threads
    )


def tiles(stage: Stage, result: Access, cpu: Cpu, threads: int) -> list[Tile]:
    """The candidates, best first. `result` is where the results finally go, in terms of the stage's axes."""
    found = [
        tile
        for lane_axis in stage.spatial
        if size_of(lane_axis) > 1
        for row_axis in _row_axes(stage, lane_axis)
        for tile in _tiles_along(stage, result, lane_axis, row_axis, cpu, threads)
    ]
    return sorted(found, key=lambda tile: tile.cycles)


def _row_axes(stage: Stage, lane_axis: IterVar) -> Sequence[IterVar | None]:
    axes: list[IterVar | None] = [axis for axis in stage.spatial if axis is not lane_axis and size_of(axis) > 1]
    return axes or [None]


def _tiles_along(
    stage: Stage, result: Access, lane_axis: IterVar, row_axis: IterVar | None, cpu: Cpu, threads: int
) -> Iterator[Tile]:
    lanes = cpu.vector_bytes // stage.element_bytes
    moving, others = lane_operands(stage, lane_axis), panel_axes(stage, lane_axis)
    height, width, depth = (
        size_of(row_axis) if row_axis else 1,
        math.ceil(size_of(lane_axis) / lanes),
        size_of(*stage.reduced),
    )
    repeats = size_of(*stage.spatial) // (height * size_of(lane_axis))
    sharing = size_of(*stage.spatial) // size_of(lane_axis, *others)  # the results that one panel serves, per lane
    can_pack = sharing > 1 and all(_is_packable(stage, read, lane_axis) for read in moving)
    is_transposed = any(stage.stride(read, lane_axis) > 1 for read in moving)
    store = _COPY if stage.stride(result, lane_axis) == 1 else _TRANSPOSE * 1.5

    def step(rows: int, vectors: int, packs: bool) -> float:
        """One term for every accumulator of a tile."""
        loads = traffic = 0.0
        for read in stage.inputs:
            stride, count = stage.stride(read, lane_axis), rows if row_axis and stage.stride(read, row_axis) else 1
            is_dense = packs or (_is_aligned(stage, read, lane_axis, lanes) and _stays_near(stage, read, cpu))
            loads += count * (
                vectors * (1 if is_dense else 1.6 * stride if stride <= 4 else 2 * lanes) if stride else 1
            )
            if stride and depth * vectors * cpu.vector_bytes > cpu.l1_bytes // 2:
                spills = depth * vectors * cpu.vector_bytes > cpu.l2_bytes // 2
                traffic += (
                    count
                    * vectors
                    * cpu.vector_bytes
                    / _L2_BYTES_PER_CYCLE
                    * (1.5 if spills else 1)
                    * (1 if is_dense else 1.5)
                )
        work = rows * vectors * max(1, stage.cost - len(stage.inputs) - 3) / _ISSUE
        bounds = sorted([work, loads / _ISSUE, traffic, _LATENCY])
        return bounds[-1] + 0.12 * bounds[-2] + 0.2

    for vectors in [count for count in (1, 2, 3, 4, 6, 8) if count <= width or count == 1]:
        room = (cpu.vector_registers - 2 - (vectors if row_axis else 0)) // vectors
        for rows in [count for count in (1, 2, 3, 4, 5, 6, 7, 8, 12, 14) if count <= min(room, height)]:
            for packs in [False, True] if can_pack else [False]:
                pieces = [(r, v, n * m) for r, n in _pieces(height, rows) for v, m in _pieces(width, vectors)]
                compute = repeats * sum(
                    count * (depth * step(r, v, packs) + r * v * store + 12) for r, v, count in pieces
                )
                packing = (
                    packs * size_of(*others) * width * depth * len(moving) * (_TRANSPOSE if is_transposed else _COPY)
                )
                panels = size_of(*others) * math.ceil(width / vectors)
                for row_tasks in sorted(
                    {1, *[n for n in (threads // math.gcd(threads, panels),) if n * rows <= sharing]}
                ):
                    tasks = panels * row_tasks if row_axis not in others else threads
                    share = (
                        math.ceil(tasks / threads) / tasks * math.ceil(width / vectors) * vectors / width
                        if tasks < 4 * threads
                        else 1 / threads + 0.5 / tasks
                    )
                    yield Tile(
                        lane_axis,
                        row_axis,
                        rows,
                        vectors,
                        packs,
                        row_tasks,
                        (compute + packing * row_tasks) * min(share, 1),
                    )


def _pieces(extent: int, size: int) -> list[tuple[int, int]]:
    """The sizes that a split gives, and how many of each."""
    return [(part, count) for part, count in ((size, extent // size), (extent % size, 1)) if part and count]


def _is_packable(stage: Stage, read: Access, lane_axis: IterVar) -> bool:
    is_alone = sum(other.buffer is read.buffer for other in stage.inputs) == 1
    is_plain = [index is lane_axis.var for index in read.indices if lane_axis.var in index.vars] == [True]
    return is_alone and is_plain and not read.guards and all(index.is_pure for index in read.indices)


def _is_aligned(stage: Stage, read: Access, lane_axis: IterVar, lanes: int) -> bool:
    others = [stage.stride(read, axis) for axis in stage.block.iter_vars if axis is not lane_axis]
    return stage.stride(read, lane_axis) == 1 and all(stride % lanes == 0 for stride in others)


def _stays_near(stage: Stage, read: Access, cpu: Cpu) -> bool:
    """Whether the rows of a panel, read in place, are close enough not to evict each other."""
    return (
        stage.footprint(read)
        // size_of(
            *[a for a in stage.spatial if stage.stride(read, a) > max(stage.stride(read, r) for r in stage.reduced)]
        )
        * dtypes.size_in_bytes(read.buffer.dtype)
        <= cpu.l2_bytes // 8
    )
