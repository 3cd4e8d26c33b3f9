"""Vectorizing a block within the loops that it has to itself."""

from __future__ import annotations

from collections.abc import Sequence

from tvmlite.auto.rules.planner import Planner
from tvmlite.auto.rules.stage import Stage, size_of
from tvmlite.ir.stmt import IterVar
from tvmlite.schedule.handles import BlockRV, LoopRV

_NEAR = 4  # a stride that shuffles still serve well
_TRANSPOSED_RUNS = (64, 16, 32, 128, 256)  # elements read from each row before moving on


def vectorize_stage(plan: Planner, block: BlockRV, loops: Sequence[LoopRV]) -> list[LoopRV]:
    """`loops` are one for each axis. Returns the spatial loops left outside, outermost first."""
    stage, outer = plan.stage(block), list(loops[:1])
    if len(loops) == len(stage.block.iter_vars) and loops:
        by_axis = dict(zip(stage.block.iter_vars, loops, strict=True))
        with plan.attempt():
            outer = (_reduction if stage.reduced else _formula)(plan, stage, by_axis)
    elif loops and not stage.reduced:
        with plan.attempt():
            outer = [*loops[:-1], _vectorize(plan, loops[-1], plan.lanes(stage))]
    return outer


def _vectorize(plan: Planner, loop: LoopRV, lanes: int) -> LoopRV:
    outer, inner = plan.split(loop, lanes)
    plan.sch.vectorize(inner)
    return outer


def _formula(plan: Planner, stage: Stage, loops: dict[IterVar, LoopRV]) -> list[LoopRV]:
    sch, lanes = plan.sch, plan.lanes(stage)
    order = sorted(loops, key=lambda axis: (plan.extent(loops[axis]) > 1, -stage.stride(stage.output, axis)))
    if order != list(loops):
        sch.reorder(*[loops[axis] for axis in order])
    runs: list[list[IterVar]] = []  # of axes that act as one, outermost first
    for axis in reversed(order):
        if runs and _continues(plan, stage, loops, axis, runs[0]):
            runs[0].insert(0, axis)
        else:
            runs.insert(0, [axis])

    def merged(run: list[IterVar]) -> list[LoopRV]:
        """One loop for a run whose last axis does not fill whole vectors."""
        own = [loops[axis] for axis in run]
        return [sch.fuse(*own)] if len(run) > 1 and plan.extent(own[-1]) % lanes else own

    crossing = [stage.contiguous_axis(read) for read in stage.inputs if stage.stride(read, order[-1]) > _NEAR]
    across = next(
        (run for run in runs[:-1] if run[-1] in crossing and plan.extent(*[loops[a] for a in run]) > _NEAR), None
    )
    outer = [loops[axis] for run in runs[:-1] if run is not across for axis in run]
    *more, columns = merged(runs[-1])
    if across is None:
        counts = [4, 2, 1] if stage.calls_maths else [1, 2, 4]  # a polynomial is one long chain of latencies
        vectors = plan.choose(stage, "vectors", counts if plan.extent(columns) >= 4 * lanes else [1])
        return [*outer, *more, _vectorize(plan, columns, lanes * vectors)]
    *above, rows = merged(across)  # a transposition: work in squares, so that both sides move whole vectors
    is_long = plan.extent(columns) > _TRANSPOSED_RUNS[0]
    *pieces, row = plan.split(rows, plan.choose(stage, "run", _TRANSPOSED_RUNS)) if is_long else [rows]
    blocks, column = plan.split(columns, lanes)
    outer += [*above, *more, *pieces, blocks]
    sch.reorder(*outer, row, column)
    sch.vectorize(column)
    return outer


def _continues(plan: Planner, stage: Stage, loops: dict[IterVar, LoopRV], axis: IterVar, run: list[IterVar]) -> bool:
    """Whether every access goes on along `axis` just where it ends along the axes of `run`."""
    is_whole = all(not a.dom.extent.vars and plan.extent(loops[a]) == size_of(a) for a in (axis, *run))
    accesses = [stage.output, *stage.inputs]
    return (
        is_whole
        and not any(access.guards for access in accesses)
        and all(stage.stride(a, axis) == stage.stride(a, run[0]) * size_of(run[0]) for a in accesses)
    )


def summed_axis(stage: Stage) -> IterVar | None:
    """The reduce axis along which the largest input is contiguous, if there is one."""
    largest = max(stage.inputs, key=stage.footprint, default=None)
    axis = stage.contiguous_axis(largest) if largest else None
    return axis if axis is not None and axis.is_reduce else None


def _reduction(plan: Planner, stage: Stage, loops: dict[IterVar, LoopRV]) -> list[LoopRV]:
    """Lanes run along the terms if those are contiguous, and else along the results."""
    sch, lanes, axis = plan.sch, plan.lanes(stage), summed_axis(stage)
    largest = max(stage.inputs, key=stage.footprint, default=stage.output)
    spatial = sorted(stage.spatial, key=lambda own: -stage.stride(largest, own))
    along = stage.contiguous_axis(stage.output)
    can_span_results = along is not None and plan.extent(loops[along]) > 1
    if axis is not None and (size_of(axis) >= lanes // 2 or not can_span_results):
        widest = max(count for count in (1, 2, 4) if count == 1 or size_of(axis) >= 4 * count * lanes)
        width = lanes * plan.choose(stage, "sums", [widest, 2, 4, 1])  # several sums hide each other's latency
        sch.reorder(*[loops[own] for own in (*spatial, *[r for r in stage.reduced if r is not axis], axis)])
        _vectorize(plan, loops[axis], width)
        return [loops[own] for own in spatial]
    if along is None or not can_span_results:
        return [loops[own] for own in spatial]
    share = -(-plan.extent(loops[along]) // (plan.threads * lanes)) * lanes
    in_cache = plan.cpu.l1_bytes // 4 // stage.element_bytes
    pieces, piece = plan.split(loops[along], max(4 * lanes, min(share, in_cache)))
    vectors, lane = plan.split(piece, lanes)
    *terms, last = [loops[own] for own in stage.reduced]
    last, steps = plan.split(last, plan.choose(stage, "rows", [4, 8, 2, 1]))  # several rows for each load and store
    outer = [*[loops[own] for own in spatial if own is not along], pieces]
    sch.reorder(*outer, *terms, last, vectors, steps, lane)
    sch.unroll(steps)
    sch.vectorize(lane)
    return outer
