"""Blocks that use each input about once: formulas, and reductions along contiguous rows."""

from __future__ import annotations

from tvmlite.auto.rules.fusion import attach_producers, may_move
from tvmlite.auto.rules.planner import WORTH_A_THREAD, Planner
from tvmlite.auto.rules.stage import Axis, Stage, size_of
from tvmlite.auto.rules.tile_model import has_reuse
from tvmlite.auto.rules.vectors import summed_axis, vectorize, vectorize_stage, vectors_at_once
from tvmlite.schedule.handles import BlockRV, LoopRV

_LEAST_STRIP, _TALLEST_STRIP = 32, 128  # rows
_ROWS_OF_SUMS = 8  # that are taken together, so that one need not wait for the total of its lanes
_TASK_ELEMENTS = 1 << 14  # of an array whose length is not known


def schedule_stream(plan: Planner, block: BlockRV, pending: list[BlockRV]) -> None:
    stage = plan.stage(block)
    work = float(stage.instances * stage.cost)
    is_large = work / plan.lanes(stage) > WORTH_A_THREAD or plan.may_be_large(stage)
    if stage.reduced and size_of(*stage.spatial) < plan.threads and is_large:
        block = _partial_results(plan, block, stage)
        stage = plan.stage(block)
    elif stage.reduced and not stage.is_one_store and _lanes_of_results(plan, block, stage):
        return
    rows = stage.spatial if stage.reduced else stage.spatial[:-1]
    can_fuse = any(may_move(plan, plan.stage(other), pending) for other in plan.producers(stage, pending))
    is_enough = size_of(*rows) >= plan.threads or not is_large
    if can_fuse and rows and is_enough and rows == stage.axes[: len(rows)] and not plan.is_constant(stage):
        before, count = plan.sch.copy(), len(pending)
        outer = _strips(plan, stage, plan.loops(block, stage), rows, pending)
        work += attach_producers(plan, outer, pending, work)
        if len(pending) < count:
            vectorize_stage(plan, block)
            plan.parallelize(stage, outer, work / plan.lanes(stage))
            return
        plan.sch = before
    if len(stage.axes) == 1 and not stage.reduced and plan.may_be_large(stage) and plan.threads > 1:
        tasks, elements = plan.split(
            plan.loops(block, stage)[stage.axes[0]], _TASK_ELEMENTS
        )  # a short array is one task
        vectorize(plan, elements, plan.lanes(stage) * vectors_at_once(plan, stage, _TASK_ELEMENTS))
        plan.parallelize(stage, [tasks], work)
    else:
        plan.parallelize(stage, _longer_first(plan, vectorize_stage(plan, block)), work / plan.lanes(stage))


def _longer_first(plan: Planner, loops: list[LoopRV]) -> list[LoopRV]:
    """The threads share only one loop of unknown extent, so that must not be one that is likely to run once."""
    if len(loops) > 1 and plan.extent(loops[0]) == 1 and all(map(plan.is_symbolic, loops[:2])):
        with plan.attempt():
            plan.sch.reorder(loops[1], loops[0])
            return [loops[1], loops[0], *loops[2:]]
    return loops


def _strips(
    plan: Planner, stage: Stage, loops: dict[Axis, LoopRV], rows: list[Axis], pending: list[BlockRV]
) -> list[LoopRV]:
    """The loops over rows or, where neighbouring rows share inputs, over tiles that are large beside their halos."""
    halos = {axis: _halo(plan, stage, axis, pending, {}) for axis in rows}
    down = next((axis for axis in rows if halos[axis]), None)
    if down is None:
        *outer, last = [loops[axis] for axis in rows]
        has_sums = _follows_sums(plan, stage, pending)
        fitting = plan.cpu.l1_bytes * 3 // 8 // (stage.instances // size_of(*rows) * stage.element_bytes)
        most = min(fitting, size_of(*rows) // (8 * plan.threads), _ROWS_OF_SUMS) if has_sums else 1
        most //= 1 + stage.axes[-1].is_symbolic  # the rows may be long
        height = plan.choose(stage, "strip", [max(most, 1), 1, 2, 4, 8])
        return [*outer, plan.split(last, height)[0] if height > 1 else last]
    best = min(max(_LEAST_STRIP, 4 * halos[down] // 16 * 16), _TALLEST_STRIP)
    height = plan.choose(stage, "strip", [best, best * 2, best // 2, best // 4])
    outer = [loops[axis] for axis in rows[: rows.index(down)]]
    strips, row = plan.split(loops[down], height)
    across = stage.axes[stage.axes.index(down) + 1 :][:1]
    strip_bytes = size_of(*stage.spatial[rows.index(down) + 1 :]) * stage.element_bytes * (height + halos[down])
    counts = [-(-strip_bytes // (plan.cpu.l2_bytes // share)) for share in (4, 8, 2, 16)]
    if not across or across[0].is_reduce or (count := plan.choose(stage, "columns", [*counts, 1])) == 1:
        return [*outer, strips]
    step = 4 * plan.lanes(stage)
    tiles, _ = plan.split(loops[across[0]], -(-across[0].size // (count * step)) * step)
    plan.sch.reorder(tiles, row)
    return [*outer, strips, tiles]


def _follows_sums(plan: Planner, stage: Stage, pending: list[BlockRV]) -> bool:
    """Whether a stage reads a statistic of its row, which has fewer elements than it."""
    sources = [plan.stage(block) for block in plan.producers(stage, pending)]
    return any(size_of(*source.spatial) < stage.instances and not has_reuse(source) for source in sources)


def _halo(plan: Planner, stage: Stage, axis: Axis, pending: list[BlockRV], found: dict[Axis, int]) -> int:
    """How many more rows than its own a stage needs of the earliest that feeds it."""
    if axis not in found:
        found[axis] = max([stage.reach(read.buffer, axis) for read in stage.inputs], default=0)
        for source in [plan.stage(block) for block in plan.producers(stage, pending)]:
            read = next((read for read in stage.inputs if read.buffer is source.output.buffer), source.output)
            moved = [
                own for own, index in zip(source.output.indices, read.indices, strict=False) if axis.var in index.vars
            ]
            for along in [other for other in source.spatial if any(other.var is own for own in moved)]:
                further = 0 if has_reuse(source) else _halo(plan, source, along, pending, found)
                found[axis] = max(found[axis], stage.reach(read.buffer, axis) + further)
    return found[axis]


def _lanes_of_results(plan: Planner, block: BlockRV, stage: Stage) -> bool:
    """An argmax cannot be combined across lanes in one step, so each lane keeps a result of its own."""
    axis, loops = summed_axis(stage), list(plan.loops(block, stage).values())
    if axis is not stage.axes[-1] or len(stage.reduced) > 1 or axis.size < 4 * plan.lanes(stage):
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
    axis = next((own for own in stage.reduced if own.size >= 4 * plan.threads), None)
    if axis is not None:
        with plan.attempt():
            loops, lanes = plan.loops(block, stage), 4 * plan.lanes(stage) if axis is stage.reduced[-1] else 1
            part = -(-axis.size // (4 * plan.threads * lanes)) * lanes
            parts, terms = plan.split(loops[axis], _TASK_ELEMENTS if axis.is_symbolic and lanes > 1 else part)
            partial = plan.sch.rfactor(parts, 0)
            plan.sch.reorder(parts, *[terms if own is axis else loop for own, loop in loops.items()])
            return partial
    return block
