"""Estimating the cycles that a reduction takes with each possible register tile."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tvmlite.analysis.context import Access
from tvmlite.analysis.memory import touched
from tvmlite.analysis.reductions import accumulation
from tvmlite.auto.rules.planner import Planner
from tvmlite.auto.rules.stage import Axis, Stage, size_of
from tvmlite.ir import dtypes
from tvmlite.ir.expr import Add, BufferLoad, Cast, IntImm, Mul, Var
from tvmlite.ir.stmt import BufferStore
from tvmlite.ir.traversal import unchanged
from tvmlite.lowering.dot_products import FACTOR_TYPES, products_per_lane
from tvmlite.target import Cpu

_ISSUE = 2  # vector multiply-adds, and vector loads, that a core starts in a cycle
_LATENCY = 4
_L2_BYTES_PER_CYCLE, _L3_BYTES_PER_CYCLE = 32, 14
_COPY, _TRANSPOSE = 3.0, 8.0  # cycles to move one vector through memory
_FAR_LINE = 10.0  # cycles to fetch a cache line that the processor did not foresee, with a few under way
_HORIZONTAL_SUM = 20
_TILE_OVERHEAD = 12
PAGE_BYTES, _LINE_BYTES = 4096, 64
_FAR_BYTES = 128  # between terms, from which a column uses only a small part of each cache
_WAYS = 7  # of L1; one more is left for the panel
_FEW_ROWS = 12
_MANY_USES = 512  # of each element, beside which a copy costs a percent or two
_UNSHARED_SUMS = 8  # are enough where rows share no loads
_ROWS, _VECTORS = (1, 2, 3, 4, 5, 6, 7, 8, 12, 14), (1, 2, 3, 4, 6, 8)


@dataclass(frozen=True, eq=False)
class Tile:
    """`rows` x `vectors` accumulators. Their lanes run along one spatial axis, and their rows along another."""

    lane_axis: Axis
    row_axis: Axis | None
    rows: int
    vectors: int
    packs: bool  # whether the operands that move along the lanes are first copied into dense panels
    terms: int  # that each lane takes in one step
    row_tasks: int  # how many tasks share each panel's rows
    cycles: float


def has_reuse(stage: Stage) -> bool:
    """Whether this is a contraction: each input serves many results."""
    serves_many = [any(not stage.stride(read, a) and a.size > 1 for a in stage.spatial) for read in stage.inputs]
    return size_of(*stage.reduced) > 1 and len(serves_many) > 1 and all(serves_many)


def is_epilogue_of(follower: Stage, stage: Stage) -> bool:
    """Whether `follower` is a formula that reads each result of `stage` once."""
    if not (follower.is_simple and stage.is_simple) or follower.reduced:
        return False
    reads = {read.indices: read for read in follower.inputs if read.buffer is stage.output.buffer}
    moving = {axis.var for axis in follower.spatial if axis.size > 1}
    return (
        follower.instances == size_of(*stage.spatial)
        and len(reads) == 1
        and all(_is_one_to_one(read, moving) for read in reads.values())
    )


def _is_one_to_one(read: Access, moving: set[Var]) -> bool:
    used = [var for index in read.indices for var in index.vars & moving]
    is_direct = all(index.is_pure and len(index.vars & moving) <= 1 for index in read.indices)
    return is_direct and sorted(map(id, used)) == sorted(map(id, moving))


def is_read_once_by_rows(stage: Stage, cpu: Cpu) -> bool:
    """Whether the terms lie in long rows that each serve once. Those are best read whole, one after another."""
    largest = max(stage.inputs, key=stage.footprint)
    along = stage.contiguous_axis(largest)
    if along is None or along.is_reduce:
        return False
    is_long = along.is_symbolic or along.size * stage.element_bytes >= PAGE_BYTES // 2
    is_large = size_of(*stage.reduced) * PAGE_BYTES > cpu.l2_bytes // 8
    return is_long and is_large and stage.footprint(largest) == stage.instances


def streamed_axis(plan: Planner, stage: Stage) -> Axis | None:
    """The axis along the rows of a large operand that serves too few results to be worth packing, if there is one."""
    largest = max(stage.inputs, key=stage.footprint)
    along = stage.contiguous_axis(largest)
    if (
        along is None
        or along.is_reduce
        or any(a.is_symbolic for a in stage.axes)
        or is_packed_once(plan, stage, largest)
    ):
        return None
    is_dense = stage.stride(largest, along) == stage.stride(stage.output, along) == 1
    is_large = along.size * stage.element_bytes >= PAGE_BYTES // 2 and stage.bytes_of(largest) > 2 * plan.cpu.l2_bytes
    is_thin = len(stage.reduced) == 1 and has_reuse(stage) and stage.instances <= _FEW_ROWS * stage.footprint(largest)
    return along if is_dense and is_large and is_thin else None


def _is_read_down_columns(stage: Stage, read: Access) -> bool:
    """Whether each term of an operand lies far from the last, so that it takes a cache line of its own."""
    steps = [stage.stride(read, axis) for axis in stage.reduced if axis.size > 1]
    distance = min(filter(None, steps), default=0) * dtypes.size_in_bytes(read.buffer.dtype)
    return distance >= _FAR_BYTES


def is_worth_transposing(plan: Planner, stage: Stage, read: Access) -> bool:
    """Whether an operand that is broadcast should first be copied, so that its terms lie side by side."""
    is_whole = not read.guards and all(isinstance(index, Var | IntImm) for index in read.indices)
    is_alone = sum(other.buffer is read.buffer for other in stage.inputs) == 1
    least_uses = _FEW_ROWS if plan.may_crowd_l2(stage, read) else _MANY_USES
    pays = stage.bytes_of(read) > plan.cpu.l1_bytes and stage.instances >= least_uses * stage.footprint(read)
    return is_whole and is_alone and pays and _is_read_down_columns(stage, read)


def is_packed_once(plan: Planner, stage: Stage, read: Access) -> bool:
    """Whether an operand is a constant, or the same in each of many runs of the stage, as under a time loop."""
    around = {loop.loop_var for loop in stage.outer_loops}
    return read.buffer.data in plan.constants or (
        stage.repeats >= _FEW_ROWS
        and all(index.vars.isdisjoint(around) for index in read.indices)
        and read.buffer.data not in touched(stage.outer_loops[0]).writes
    )


def terms_per_lane(stage: Stage, cpu: Cpu) -> int:
    """More than one for products of narrow integers, of which one instruction adds up several."""
    found = accumulation(stage.block.body) if isinstance(stage.block.body, BufferStore) else None
    if not (found and found.combiner is Add and isinstance(found.term, Mul) and found.term.dtype == "int32"):
        return 1
    loads = [own.value for own in found.term.operands if isinstance(own, Cast) and isinstance(own.value, BufferLoad)]
    last = stage.reduced[-1]
    for count in range(products_per_lane(cpu), 1, -2):
        is_narrow = len(loads) == 2 and all(load.dtype in FACTOR_TYPES[count] for load in loads)
        if is_narrow and not last.is_symbolic and last.size % count == 0:
            return count
    return 1


def lane_operands(stage: Stage, axis: Axis) -> list[Access]:
    return [read for read in stage.inputs if stage.stride(read, axis)]


def panel_axes(stage: Stage, lane_axis: Axis) -> list[Axis]:
    """The other spatial axes that choose among panels, such as a batch."""
    moving = lane_operands(stage, lane_axis)
    return [a for a in stage.spatial if a is not lane_axis and any(stage.stride(read, a) for read in moving)]


def dot_cycles(plan: Planner, stage: Stage, axis: Axis) -> float:
    """With the lanes along the reduce axis `axis`, one result at a time."""
    lanes = plan.lanes(stage)
    loads = sum(1 if stage.stride(read, axis) <= 1 else lanes for read in stage.inputs)
    steps = size_of(*stage.reduced) // axis.size * math.ceil(axis.size / lanes)
    each = steps * max(loads, _arithmetic(stage)) / _ISSUE * 1.3 + _HORIZONTAL_SUM
    varied = _varied_axis(plan, stage)
    sizes, results = plan.sizes_of(varied) if varied else [1], size_of(*[a for a in stage.spatial if a is not varied])
    times = [_with_fetching(plan, stage, results * size * each) * sizes[-1] / size for size in sizes]
    return statistics.geometric_mean(times) / plan.threads


def _varied_axis(plan: Planner, stage: Stage) -> Axis | None:
    """A symbolic number of results for each weight. Each number that it is likely to be counts alike."""
    largest = max(stage.inputs, key=stage.footprint)
    unknown = [axis for axis in stage.spatial if axis.is_symbolic and not stage.stride(largest, axis)]
    return unknown[0] if unknown and not any(size.vars for size in largest.buffer.shape) else None


def _with_fetching(plan: Planner, stage: Stage, cycles: float) -> float:
    """Arithmetic mostly overlaps the fetching of an operand that is too large for L2."""
    largest = max(map(stage.bytes_of, stage.inputs))
    fetching = largest / _L3_BYTES_PER_CYCLE if largest > plan.cpu.l2_bytes else 0
    return max(cycles, fetching) + 0.1 * min(cycles, fetching)


def tiles(plan: Planner, stage: Stage, result: Access) -> list[Tile]:
    """The candidates, best first. `result` is where the results finally go, in terms of the stage's axes."""
    axes = [axis for axis in stage.spatial if axis.size > 1]
    pairs: list[tuple[Axis, Axis | None]] = [*itertools.permutations(axes, 2)] or [(axis, None) for axis in axes]
    found = [tile for pair in pairs for tile in _Orientation(plan, stage, result, *pair).tiles()]
    return sorted(found, key=lambda tile: tile.cycles)


def tiles_in_cache(plan: Planner, stage: Stage, lane_axis: Axis) -> list[Tile]:
    """Likewise for a part of a larger tile, whose operands lie close together and in cache."""
    others: Sequence[Axis | None] = [axis for axis in stage.spatial if axis is not lane_axis and axis.size > 1] or [
        None
    ]
    ways = [_Orientation(plan, stage, stage.output, lane_axis, axis, in_cache=True) for axis in others]
    return sorted((tile for way in ways for tile in way.tiles()), key=lambda tile: tile.cycles)


def _arithmetic(stage: Stage) -> int:
    """The instructions for one term, beyond its loads. A multiply and an add are one."""
    return max(1, stage.cost - len(stage.inputs) - 3)


class _Orientation:
    """One choice of the axes that a tile's lanes and rows run along."""

    def __init__(
        self,
        plan: Planner,
        stage: Stage,
        result: Access,
        lane_axis: Axis,
        row_axis: Axis | None,
        in_cache: bool = False,
    ) -> None:
        self.plan, self.cpu, self.stage, self.in_cache = plan, plan.cpu, stage, in_cache
        self.lane_axis, self.row_axis, self.lanes = lane_axis, row_axis, plan.lanes(stage)
        self.height = row_axis.size if row_axis else 1
        self.width = math.ceil(lane_axis.size / self.lanes)
        self.depth = size_of(*stage.reduced)
        self.moving, self.choosing = lane_operands(stage, lane_axis), panel_axes(stage, lane_axis)
        self.sharing = size_of(*stage.spatial) // size_of(lane_axis, *self.choosing)  # the rows that one panel serves
        self.to_pack = [read for read in self.moving if not is_packed_once(plan, stage, read)]
        self.operands = [
            (stage.stride(read, lane_axis), bool(row_axis and stage.stride(read, row_axis)), self._is_dense(read))
            for read in stage.inputs
        ]
        is_transposed = row_axis is not None and stage.stride(result, row_axis) == 1
        self.store = (
            _COPY if stage.stride(result, lane_axis) == 1 else _TRANSPOSE * 1.5 if is_transposed else 3 * self.lanes
        )
        fixed = [read for read in stage.inputs if not stage.stride(read, lane_axis)]
        is_in_order = all(stage.stride(read, stage.reduced[-1]) == 1 for read in fixed) and len(fixed) == 1
        self.terms = terms_per_lane(stage, self.cpu) if is_in_order else 1
        self.row_bytes = sum(map(stage.bytes_of, fixed)) // size_of(*self.choosing)
        self.varied = _varied_axis(plan, stage)
        turned = [] if in_cache else [read for read in fixed if is_worth_transposing(plan, stage, read)]
        self.transposing = sum(stage.footprint(r) for r in turned if r.buffer.data not in plan.constants) / self.lanes
        large = [read for read in self.moving if plan.may_crowd_l2(stage, read) and not in_cache]
        far = [] if streamed_axis(plan, stage) else [read for read in large if _is_read_down_columns(stage, read)]
        self.far = [bool(row_axis and stage.stride(read, row_axis)) for read in far]  # whether each row has its own

    def tiles(self) -> Iterator[Tile]:
        threads = self.plan.threads
        can_pack = (self.sharing > 1 or not self.to_pack) and all(map(self._is_packable, self.moving))
        shares_loads = self.row_axis is not None and self.row_axis not in self.choosing
        spare = (
            1
            if _arithmetic(self.stage) == 1 and self.cpu.has_fma and dtypes.is_float(self.stage.output.buffer.dtype)
            else 2
        )
        for rows, vectors, packs in itertools.product(_ROWS, _VECTORS, [False, True][: 1 + (can_pack > self.in_cache)]):
            room = self.cpu.vector_registers - spare - vectors if shares_loads else _UNSHARED_SUMS
            if rows > self._most_rows() or vectors > self.width or rows * vectors > room:
                continue
            panels = size_of(*self.choosing) * math.ceil(self.width / vectors)
            least = math.ceil(self.row_bytes / (self.cpu.l3_bytes // 4))  # so that a task's rows stay in L3
            even = math.lcm(least, threads // math.gcd(threads, panels))
            for row_tasks in sorted({least or 1, even or 1} if shares_loads and even * rows <= self.sharing else {1}):
                cycles = self._compute(rows, vectors, packs, row_tasks)
                tasks = panels * row_tasks if shares_loads or self.row_axis is None else 64 * threads
                cycles *= self._longest_share(tasks, threads, vectors)
                yield Tile(
                    self.lane_axis, self.row_axis, rows, vectors, packs, self.terms if packs else 1, row_tasks, cycles
                )

    def _most_rows(self) -> int:
        """Rows a whole number of pages apart share one set of L1. At a symbolic distance, each takes a register."""
        if any(size.vars for read in self.stage.inputs if read not in self.moving for size in read.buffer.shape[1:]):
            return min(self.height, _WAYS)
        steps = [
            self.stage.stride(read, self.row_axis) * dtypes.size_in_bytes(read.buffer.dtype)
            for read in self.stage.inputs
            if self.row_axis
        ]
        return min(self.height, _WAYS) if any(step and step % PAGE_BYTES == 0 for step in steps) else self.height

    def _compute(self, rows: int, vectors: int, packs: bool, row_tasks: int) -> float:
        sizes = self.plan.sizes_of(self.varied) if self.varied else [1]
        times = [self._at_size(rows, vectors, packs, size) + packs * row_tasks * self._packing(size) for size in sizes]
        scaled = [time * sizes[-1] / size for time, size in zip(times, sizes, strict=True)]
        return statistics.geometric_mean(scaled) + self.transposing * (_TRANSPOSE + _COPY)

    def _at_size(self, rows: int, vectors: int, packs: bool, varied: int) -> float:
        sizes = {axis: varied if axis is self.varied else axis.size for axis in self.stage.spatial}
        height, length = sizes.pop(self.row_axis) if self.row_axis else 1, sizes.pop(self.lane_axis)
        depth = self.depth / (self.terms if packs else 1)
        cycles = math.prod(sizes.values()) * sum(
            down * across * (depth * self._step(r, v, packs) + r * v * self.store + _TILE_OVERHEAD)
            for r, down in _pieces(height, rows)
            for v, across in _pieces(math.ceil(length / self.lanes), vectors)
        )
        return _with_fetching(self.plan, self.stage, cycles)

    def _step(self, rows: int, vectors: int, packs: bool) -> float:
        """One term for every accumulator: the tightest of four limits, and a little of the next."""
        loads = shuffles = 0.0
        runs = 0 if packs else sum(rows if moves_down else 1 for moves_down in self.far)
        traffic = runs * math.ceil(vectors * self.cpu.vector_bytes / _LINE_BYTES) * _FAR_LINE
        is_long = self.depth * vectors * self.cpu.vector_bytes > self.cpu.l1_bytes // 2
        is_beyond_l1 = (is_long or self.stage.reduced[0].is_symbolic) and not self.in_cache
        for stride, moves_down, is_dense in self.operands:
            count, is_dense = rows if moves_down else 1, is_dense or packs
            each = 1 if is_dense else 1.6 * stride if stride <= 4 else 2 * self.lanes
            is_masked = stride and not is_dense and self.width == vectors and self.lane_axis.size % self.lanes
            loads += count * (vectors * each + 2 * bool(is_masked) if stride else 1)
            shuffles += count * vectors * min(stride, self.lanes) / 2 if stride > 1 and not is_dense else 0
            if stride and is_beyond_l1:
                distance = 1 if is_dense else 4
                traffic += count * vectors * self.cpu.vector_bytes / _L2_BYTES_PER_CYCLE * distance
        *_, second, first = sorted(
            [(rows * vectors * _arithmetic(self.stage) + shuffles) / _ISSUE, loads / _ISSUE, traffic, _LATENCY]
        )
        return first + 0.12 * second + 0.2

    def _packing(self, varied: int) -> float:
        each = sum(_TRANSPOSE if self.stage.stride(read, self.lane_axis) > 1 else _COPY for read in self.to_pack)
        width = math.ceil(varied / self.lanes) if self.varied is self.lane_axis else self.width
        return size_of(*self.choosing) * width * self.depth * each

    def _longest_share(self, tasks: int, threads: int, vectors: int) -> float:
        """The part of the work that the busiest thread does."""
        dealt = math.ceil(tasks / threads) / tasks * math.ceil(self.width / vectors) * vectors / self.width
        return min(1, dealt, 1 / threads + 0.25 / tasks if tasks >= 4 * threads else 1)

    def _is_packable(self, read: Access) -> bool:
        is_alone = all(
            unchanged(other.indices, read.indices) for other in self.stage.inputs if other.buffer is read.buffer
        )
        is_plain = [index is self.lane_axis.var for index in read.indices if self.lane_axis.var in index.vars] == [True]
        return is_alone and is_plain and not read.guards and all(index.is_pure for index in read.indices)

    def _is_dense(self, read: Access) -> bool:
        """Whether an operand is as good in place as packed: aligned, and with a panel's rows close together."""
        stage = self.stage
        if self.in_cache or any(size.vars for size in read.buffer.shape[1:]):
            return self.in_cache and stage.stride(read, self.lane_axis) == 1
        strides = [stage.stride(read, axis) for axis in stage.axes if axis is not self.lane_axis]
        reach = max(stage.stride(read, a) * a.size for a in stage.reduced) * dtypes.size_in_bytes(read.buffer.dtype)
        is_aligned = stage.stride(read, self.lane_axis) == 1 and all(stride % self.lanes == 0 for stride in strides)
        return is_aligned and (reach <= self.cpu.l2_bytes // 8 or self.width == 1)


def _pieces(extent: int, size: int) -> list[tuple[int, int]]:
    """The sizes that a split gives, and how many of each."""
    return [(part, count) for part, count in ((size, extent // size), (extent % size, 1)) if part and count]
