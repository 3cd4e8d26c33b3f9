"""The innermost loops of a reduction: a few rows of vectors that stay in registers while the terms go by."""

from __future__ import annotations

from collections.abc import Sequence

from tvmlite.analysis.annotations import JAM
from tvmlite.auto.rules.planner import Planner
from tvmlite.auto.rules.stage import Axis, Stage
from tvmlite.auto.rules.tile_model import Tile
from tvmlite.ir import dtypes
from tvmlite.ir.buffer import Buffer
from tvmlite.schedule.handles import BlockRV, LoopRV

_UNROLLED_WINDOW = 9  # terms
_SHORT_STEP = 16  # multiply-adds, beside which the loop's own instructions still count


class TileLoops:
    """Splits the tile's loops off. `outside` has what is left of each spatial axis."""

    def __init__(self, plan: Planner, block: BlockRV, stage: Stage, tile: Tile) -> None:
        self.plan, self.block, self.stage, self.tile = plan, block, stage, tile
        self.outside = loops = plan.loops(block, stage)
        lanes, length = plan.lanes(stage), tile.lane_axis.size
        self.width = tile.vectors * lanes if tile.lane_axis.is_symbolic else min(tile.vectors * lanes, length)
        if self.width > lanes and self.width % lanes == 0:
            loops[tile.lane_axis], *self.unrolled, self.lane = plan.sch.split(
                loops[tile.lane_axis], [None, self.width // lanes, lanes]
            )
        else:
            loops[tile.lane_axis], columns = plan.split(loops[tile.lane_axis], self.width)
            *self.unrolled, self.lane = plan.split(columns, lanes) if self.width > lanes else [columns]
        if tile.row_axis is not None and tile.rows > 1:
            loops[tile.row_axis], rows = plan.split(loops[tile.row_axis], tile.rows)
            self.unrolled.insert(0, rows)
        self.order = list(stage.reduced)
        apart = [axis for axis in stage.reduced if axis.size <= _UNROLLED_WINDOW and not self._slides(axis)]
        if apart and self._slides(self.order[-1]) and self._is_crowded and tile.terms == 1:
            self.order.sort(key=lambda axis: axis is apart[-1])
        self.terms = [loops.pop(axis) for axis in self.order]
        self.steps: list[LoopRV] = []

    @property
    def _is_crowded(self) -> bool:
        return self.tile.rows * self.tile.vectors > self.plan.cpu.vector_registers // 2

    def _slides(self, axis: Axis) -> bool:
        """Whether steps along an axis share operands among the rows. Unrolled, they would keep those in registers."""
        own = {axis.var, self.tile.row_axis.var if self.tile.row_axis else None}
        return any(own <= index.vars for read in self.stage.inputs for index in read.indices)

    def split_slabs(self, depth: int) -> LoopRV:
        position = self.order.index(self.stage.reduced[0])
        slabs, self.terms[position] = self.plan.split(self.terms[position], depth)
        return slabs

    def nest_in(self, outer: Sequence[LoopRV]) -> None:
        products = self._split_terms(self.order[-1])
        self.plan.sch.reorder(*outer, *self.terms, *self.steps, *self.unrolled, self.lane, *products)

    def _split_terms(self, last: Axis) -> list[LoopRV]:
        """Unrolls a small window, or a few steps of a long axis. Returns the loop over one instruction's products."""
        plan, stage, terms, steps = self.plan, self.stage, self.terms, self.steps
        products: list[LoopRV] = []
        if self.tile.terms > 1:
            terms[-1], *products = plan.split(terms[-1], self.tile.terms)
        for period in [] if products else stage.periods(last):  # each quotient and remainder becomes a loop
            terms[-1:] = plan.split(terms[-1], period)
        accumulators = self.tile.rows * self.tile.vectors
        is_fixed = not any(axis.is_symbolic for axis in stage.reduced)
        budgets = (
            [1 if self._slides(last) else 4, 1, 4, _UNROLLED_WINDOW] if self._is_crowded else [_UNROLLED_WINDOW, 4, 1]
        )
        budget = plan.choose(stage, "window", budgets) if plan.extent(terms[-1]) <= _UNROLLED_WINDOW else 1
        while is_fixed and terms and plan.extent(terms[-1], *steps) <= budget:
            steps.insert(0, terms.pop())
        if terms and plan.extent(terms[-1]) > _UNROLLED_WINDOW and not steps:
            guarded = stage.sref.realize.predicate.vars
            pays = accumulators <= _SHORT_STEP and not last.is_symbolic and last.var not in guarded
            if (factor := plan.choose(stage, "unroll", [2, 4, 1] if pays else [1, 2, 4])) > 1:
                terms[-1], *self.steps = plan.split(terms[-1], factor)
        return products

    def fetch_ahead(self, buffer: Buffer) -> None:
        """A packed operand is one stream, which by itself the processor would not fetch far enough ahead."""
        plan, loop = self.plan, self.terms[-1]
        step = plan.extent(*self.steps) * self.width * self.tile.terms * dtypes.size_in_bytes(buffer.dtype)
        if ahead := plan.choose(self.stage, "ahead", [4096, 2048, 1024, 0]):
            plan.sch.prefetch(self.block, buffer, loop, distance=-(-ahead // step))

    def finish(self, slabs: Sequence[LoopRV] = ()) -> None:
        sch = self.plan.sch
        for loop in (*self.steps, *self.unrolled):
            sch.unroll(loop)
        sch.vectorize(self.lane)
        sch.annotate(self.block, JAM, 1)  # the tile is as large as it should be
        if self.stage.block.init is not None:
            sch.decompose_reduction(self.block, [*slabs, *self.terms, *self.steps][0])
