"""Blocks that use each input about once: formulas, and reductions along contiguous rows."""

from __future__ import annotations

from tvmlite.auto.rules.fusion import attach_producers
from tvmlite.auto.rules.planner import WORTH_A_THREAD, Planner
from tvmlite.auto.rules.stage import Stage, size_of
from tvmlite.auto.rules.vectors import summed_axis, vectorize_stage
from tvmlite.schedule.handles import BlockRV, LoopRV

_STRIP_ROWS = (16, 32, 8, 64)


def schedule_stream(plan: Planner, block: BlockRV, pending: list[BlockRV]) -> None:
    stage = plan.stage(block)
    work = float(stage.instances * stage.cost)
    if stage.reduced and size_of(*stage.spatial) < plan.threads and work / plan.lanes(stage) > WORTH_A_THREAD:
        block = _partial_results(plan, block, stage)
        stage = plan.stage(block)
    elif stage.reduced and not stage.is_one_store and _lanes_of_results(plan, block, stage):
        return
    loops = plan.own_loops(block)
    producers = {plan.sch.get(producer).uid for producer in plan.sch.get_producers(block)}
    rows = 0
    if any(plan.sch.get(other).uid in producers for other in pending):
        rows = len(stage.spatial) if stage.reduced else max(len(stage.spatial) - 1, 0)
    if rows and not any(axis.is_reduce for axis in stage.block.iter_vars[:rows]):
        before, count = plan.sch.copy(), len(pending)
        outer, loops_left = _strips(plan, stage, loops, rows)
        work += attach_producers(plan, outer, pending, work)
        if len(pending) < count:
            vectorize_stage(plan, block, loops_left)
            plan.parallelize(stage, outer, work / plan.lanes(stage))
            return
        plan.sch = before
    outer = vectorize_stage(plan, block, loops)
    plan.parallelize(stage, outer, work / plan.lanes(stage))


def _strips(plan: Planner, stage: Stage, loops: list[LoopRV], rows: int) -> tuple[list[LoopRV], list[LoopRV]]:
    """Loops over rows, or over strips of them where neighbouring rows share inputs; and a loop for each axis within."""
    last = stage.block.iter_vars[rows - 1]
    indices = [
        {read.indices[n] for read in stage.inputs if read.buffer is own.buffer}
        for own in stage.inputs
        for n, index in enumerate(own.indices)
        if last.var in index.vars
    ]
    has_halo = any(len(seen) > 1 or len(next(iter(seen)).vars) > 1 for seen in indices)
    height = plan.choose(stage, "strip", _STRIP_ROWS) if has_halo else 1
    pieces = [plan.split(loop, height if n == rows - 1 else 1) for n, loop in enumerate(loops[:rows])]
    outer, inner = [piece[0] for piece in pieces], [piece[1] for piece in pieces]
    plan.sch.reorder(*outer, *inner)
    return outer, [*inner, *loops[rows:]]


def _lanes_of_results(plan: Planner, block: BlockRV, stage: Stage) -> bool:
    """An argmax cannot be combined across lanes in one step, so each lane keeps a result of its own."""
    axis, loops = summed_axis(stage), plan.own_loops(block)
    if axis is not stage.block.iter_vars[-1] or len(stage.reduced) > 1 or size_of(axis) < 4 * plan.lanes(stage):
        return False
    with plan.attempt():
        sch = plan.sch
        _, lane = plan.split(loops[-1], plan.lanes(stage) * plan.choose(stage, "sums", [2, 1, 4]))
        sch.rfactor(lane, -1)
        vectors, lane = plan.split(lane, plan.lanes(stage))  # LLVM packs and unpacks a mask of several vectors
        sch.unroll(vectors)
        sch.vectorize(lane)
        if stage.spatial:
            sch.reverse_compute_at(block, loops[-2])
            plan.parallelize(stage, loops[:-1], stage.instances * stage.cost / plan.lanes(stage))
        return True
    return False


def _partial_results(plan: Planner, block: BlockRV, stage: Stage) -> BlockRV:
    """With too few results to go round, each thread reduces a part of the terms."""
    loops = dict(zip(stage.block.iter_vars, plan.own_loops(block), strict=True))
    axis = next((own for own in stage.reduced if size_of(own) >= 4 * plan.threads), None)
    if axis is not None:
        with plan.attempt():
            lanes = 4 * plan.lanes(stage) if axis is stage.reduced[-1] else 1
            part = -(-size_of(axis) // (4 * plan.threads * lanes)) * lanes
            parts, _ = plan.split(loops[axis], part)
            partial = plan.sch.rfactor(parts, 0)
            plan.sch.reorder(
                parts, *[loop for loop in plan.own_loops(partial) if plan.sch.get(loop) is not plan.sch.get(parts)]
            )
            return partial
    return block
