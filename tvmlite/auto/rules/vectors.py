"""Vectorizing a block within the loops that it has to itself."""

from __future__ import annotations

import math

from tvmlite.analysis.annotations import STREAM_STORES, TRANSPOSE_SQUARES
from tvmlite.analysis.memory import touched
from tvmlite.auto.rules.planner import Planner
from tvmlite.auto.rules.stage import ROWS_AT_ONCE, Axis, Stage
from tvmlite.ir import dtypes
from tvmlite.lowering.streams import LEAST_RUN_BYTES, is_worth_streaming
from tvmlite.schedule.handles import BlockRV, LoopRV

_LONG_ROW = 4  # vectors; lowering starts longer rows of a tile at whole cache lines, so they are not one run
_NEAR = 4  # a stride that shuffles still serve well
_TRANSPOSED_RUNS = (64, 16, 32, 128, 256)  # elements read from each row before moving on
_UNROLLED_TERMS = 16


def vectorize_stage(plan: Planner, block: BlockRV) -> list[LoopRV]:
    """Returns the block's own spatial loops that are left outside, outermost first."""
    stage = plan.stage(block)
    loops = plan.loops(block, stage)
    outer = list(loops.values())[:1]
    if stage.instances > 1:
        with plan.attempt():
            outer = (_reduction if stage.reduced else _formula)(plan, block, stage, loops)
    return outer


def vectorize(plan: Planner, loop: LoopRV, lanes: int) -> list[LoopRV]:
    """Returns the loop over vectors, if more than one is needed."""
    is_one = not plan.sch.get(loop).extent.vars and plan.extent(loop) <= lanes
    *outer, inner = [loop] if is_one else plan.split(loop, lanes)
    plan.sch.vectorize(inner)
    return outer


def _formula(plan: Planner, block: BlockRV, stage: Stage, loops: dict[Axis, LoopRV]) -> list[LoopRV]:
    sch, lanes = plan.sch, plan.lanes(stage)
    order = sorted(loops, key=lambda axis: (axis.size > 1, -stage.stride(stage.output, axis) * (axis.size > 1)))
    reorder(plan, loops, order)
    runs = _runs(stage, order)
    crossing = [stage.contiguous_axis(read) for read in stage.inputs if stage.stride(read, order[-1]) > _NEAR]
    across = next((run for run in runs[:-1] if run[-1] in crossing and math.prod(a.size for a in run) > _NEAR), None)
    outer = [loops[axis] for run in runs[:-1] if run is not across for axis in run]
    is_padded = stage.outer_loops and plan.is_temporary(stage.output.buffer) and order[-1].size > _LONG_ROW * lanes
    *more, columns = [loops[axis] for axis in runs[-1]] if is_padded else _merged(plan, loops, runs[-1], lanes)
    if across is not None:
        *above, rows = _merged(plan, loops, across, lanes)
        return _transposition(plan, block, stage, [*outer, *above, *more], rows, columns)
    period = runs[-1][-1].size if len(runs[-1]) > 1 and runs[-1][-1].size <= _NEAR else 1
    height = _rows_at_once(plan, stage, order[-2]) if len(runs) > 1 and len(runs[-1]) == 1 else 1
    _choose_stores(plan, block, stage, plan.extent(columns) if height == 1 else 0)
    width = math.lcm(lanes * vectors_at_once(plan, stage, plan.extent(columns)), period)
    if height == 1:
        return [*outer, *more, *vectorize(plan, columns, width)]
    (outer[-1], row), (pieces, lane) = plan.split(outer[-1], height), plan.split(columns, width)
    sch.reorder(pieces, row)
    sch.unroll(row)
    sch.vectorize(lane)
    return [*outer, pieces]


def _transposition(
    plan: Planner, block: BlockRV, stage: Stage, outer: list[LoopRV], rows: LoopRV, columns: LoopRV
) -> list[LoopRV]:
    """In squares, so that both sides move whole vectors."""
    pieces: list[LoopRV] = []
    if min(plan.extent(columns), plan.extent(rows)) > _TRANSPOSED_RUNS[0]:
        *pieces, rows = plan.split(rows, plan.choose(stage, "run", _TRANSPOSED_RUNS))
    squares, lane = plan.split(columns, plan.lanes(stage))
    plan.sch.reorder(*outer, *pieces, squares, rows, lane)
    plan.sch.vectorize(lane)
    plan.sch.annotate(block, TRANSPOSE_SQUARES, 1)
    return [*outer, *pieces, squares]


def _moving(axes: list[Axis]) -> list[Axis]:
    return [axis for axis in axes if axis.size > 1]


def vectors_at_once(plan: Planner, stage: Stage, length: int) -> int:
    """A polynomial is one long chain of latencies, and narrow results are best packed into a whole vector."""
    narrowing = stage.element_bytes // dtypes.size_in_bytes(stage.output.buffer.dtype)
    is_long = length >= 64 * plan.lanes(stage)
    best = (8 if is_long else 4) if stage.calls_maths else min(narrowing, 4)
    return plan.choose(stage, "vectors", [best, 2, 1, 4]) if length > plan.lanes(stage) else 1


def _rows_at_once(plan: Planner, stage: Stage, axis: Axis) -> int:
    """Neighbouring rows of a stencil share most of their loads."""
    is_stencil = any(stage.reach(read.buffer, axis) for read in stage.inputs) and axis.size >= 8
    return plan.choose(stage, "rows", [ROWS_AT_ONCE, 2, 1]) if is_stencil and not stage.calls_maths else 1


def _choose_stores(plan: Planner, block: BlockRV, stage: Stage, run: int) -> None:
    """Those of a large output bypass the cache, if they come in long runs."""
    output = stage.output.buffer
    if not is_worth_streaming(plan.func, output, plan.cpu) or (plan.is_temporary(output) and stage.outer_loops):
        return
    pays = run * dtypes.size_in_bytes(output.dtype) >= LEAST_RUN_BYTES and not plan.readers(output)
    plan.sch.annotate(block, STREAM_STORES, plan.choose(stage, "stream", [int(pays), 1 - pays]))


def _runs(stage: Stage, order: list[Axis]) -> list[list[Axis]]:
    """The axes in groups that act as one, outermost first."""
    runs: list[list[Axis]] = []
    for axis in reversed(order):
        if runs and axis.size > 1 and _continues(stage, axis, runs[0]):
            runs[0].insert(0, axis)
        else:
            runs.insert(0, [axis])
    return runs


def _continues(stage: Stage, axis: Axis, run: list[Axis]) -> bool:
    """Whether every access goes on along `axis` just where it ends along `run`, or repeats with a short period."""
    accesses, is_short = [stage.output, *stage.inputs], len(run) == 1 and run[0].size <= _NEAR
    return (
        not any(own.is_symbolic for own in run)
        and not any(access.guards for access in accesses)
        and stage.sref.realize.predicate.vars.isdisjoint(own.var for own in run)
        and all(
            stage.stride(a, axis) == stage.stride(a, run[0]) * run[0].size or (is_short and not stage.stride(a, axis))
            for a in accesses
        )
    )


def _merged(plan: Planner, loops: dict[Axis, LoopRV], run: list[Axis], lanes: int) -> list[LoopRV]:
    """One loop for the end of a run whose last axis does not fill whole vectors."""
    own = [loops[axis] for axis in run]
    if len(run) == 1 or run[-1].size % lanes == 0:
        return own
    count = 2 if run[-1].size <= _NEAR else len(run)
    with plan.attempt():
        return [*own[:-count], plan.sch.fuse(*own[-count:])]
    return own


def summed_axis(stage: Stage) -> Axis | None:
    """The reduce axis along which the largest input is contiguous, if there is one."""
    largest = max(stage.inputs, key=stage.footprint, default=None)
    axis = stage.contiguous_axis(largest) if largest else None
    return axis if axis is not None and axis.is_reduce else None


def has_short_rows(stage: Stage, lanes: int) -> bool:
    """Whether the results' last axis is too short for a vector, but goes on along the next, as colours do."""
    order = _moving(sorted(stage.spatial, key=lambda axis: -stage.stride(stage.output, axis)))
    return len(order) > 1 and order[-1].size < min(lanes, _NEAR + 1) and len(_runs(stage, order)[-1]) > 1


def _reduction(plan: Planner, block: BlockRV, stage: Stage, loops: dict[Axis, LoopRV]) -> list[LoopRV]:
    """Lanes run along the terms if those are contiguous, and else along the results."""
    sch, lanes, axis = plan.sch, plan.lanes(stage), summed_axis(stage)
    largest = max(stage.inputs, key=stage.footprint, default=stage.output)
    spatial = sorted(stage.spatial, key=lambda own: (own.size > 1, -stage.stride(largest, own) * (own.size > 1)))
    along = stage.contiguous_axis(stage.output)
    if axis is not None and (axis.size >= lanes // 2 or along is None):
        widest = max(count for count in (1, 2, 4) if count == 1 or axis.size >= 4 * count * lanes)
        counts = [widest, 2, 4, 1]  # several sums hide each other's latency
        reorder(plan, loops, order := [*spatial, *[own for own in stage.reduced if own is not axis], axis])
        if stage.block.init is not None and touched(stage.block.init).reads:  # lanes cannot share a rescaling
            sch.decompose_reduction(block, loops[next(own for own in order if own.is_reduce)])
        vectorize(plan, loops[axis], lanes * plan.choose(stage, "sums", counts))
        return [loops[own] for own in spatial]
    if along is None:
        return [loops[own] for own in spatial]
    run = _runs(stage, _moving(spatial))[-1][-2:] if has_short_rows(stage, lanes) else [along]
    outer, terms = [loops[own] for own in spatial if own not in run], [loops[own] for own in stage.reduced]
    columns = sch.fuse(*[loops[own] for own in run]) if len(run) > 1 else loops[along]
    if plan.extent(columns) <= 4 * lanes and not along.is_symbolic:  # the sums stay in registers
        sch.reorder(*outer, *terms, columns)
        sch.vectorize(columns)
        return outer
    if plan.extent(*terms) <= _UNROLLED_TERMS and not any(own.is_symbolic for own in stage.reduced):
        pieces, lane = plan.split(columns, lanes)
        inner, steps = [], terms
    else:
        share = -(-plan.extent(columns) // (plan.threads * lanes)) * lanes
        in_cache = plan.cpu.l1_bytes // 4 // stage.element_bytes
        pieces, piece = plan.split(columns, max(4 * lanes, min(share, in_cache)))
        vectors, lane = plan.split(piece, lanes)
        last, *steps = plan.split(terms[-1], plan.choose(stage, "rows", [4, 8, 2, 1]))  # for each load and store
        inner = [*terms[:-1], last, vectors]
    sch.reorder(*outer, pieces, *inner, *steps, lane)
    for step in steps:
        sch.unroll(step)
    sch.vectorize(lane)
    return [*outer, pieces]


def reorder(plan: Planner, loops: dict[Axis, LoopRV], order: list[Axis]) -> None:
    if order != list(loops):
        plan.sch.reorder(*[loops[axis] for axis in order])
