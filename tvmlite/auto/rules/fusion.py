"""Computing producers inside the loops of what they feed, so that their values are still in cache."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tvmlite.analysis.memory import touched
from tvmlite.auto.rules.planner import Planner
from tvmlite.auto.rules.stage import Stage
from tvmlite.auto.rules.tile_model import has_reuse, is_epilogue_of
from tvmlite.auto.rules.vectors import vectorize_stage
from tvmlite.schedule.handles import BlockRV, LoopRV

_SPARE_PERCENT = (30, -1, 0, 100)  # of the consumer's work that recomputation may add; below zero, no fusion


def attach_producers(
    plan: Planner,
    loops: Sequence[LoopRV],
    pending: list[BlockRV],
    consumer_work: float,
    is_tiled: Callable[[Stage], bool] = has_reuse,
) -> float:
    """Move pending blocks to the deepest of `loops` at which little is recomputed, and take them off the list.

    Returns the work that they bring, in scalar instructions. `is_tiled` says which are better off in register tiles.
    """
    brought, moved, tried = 0.0, list[BlockRV](), set[object]()
    places = loops[plan.task_depth(loops) - 1 :]
    while loops:
        nest = plan.sch.get(loops[0])
        wanted = touched(nest).reads
        fresh = [b for b in plan.writers(wanted - touched(nest).writes, pending) if b.uid not in tried]
        if not fresh:
            break
        tried.add((block := fresh[-1]).uid)
        stage = plan.stage(block)
        is_private = all(reader.sref.is_within(nest) for reader in plan.readers(stage.output.buffer))
        if (
            is_private
            and may_move(plan, stage, pending, is_tiled)
            and (work := _attach(plan, block, places, consumer_work + brought / 8))
        ):
            pending.remove(block)
            moved.append(block)
            brought += work
    for block in moved:
        vectorize_stage(plan, block)
    return brought


def may_move(
    plan: Planner, stage: Stage, pending: Sequence[BlockRV], is_tiled: Callable[[Stage], bool] = has_reuse
) -> bool:
    """Constants are computed once. A product gets loops of its own, in which its epilogue comes nearly free."""
    sources = [plan.stage(block) for block in plan.producers(stage, pending)]
    is_epilogue = any(is_tiled(source) and is_epilogue_of(stage, source) for source in sources)
    return not (is_tiled(stage) or plan.is_constant(stage) or is_epilogue or stage.carrying)


def _attach(plan: Planner, block: BlockRV, loops: Sequence[LoopRV], consumer_work: float) -> float:
    stage = plan.stage(block)
    spare, own_work = plan.choose(stage, "recompute", _SPARE_PERCENT) / 100, stage.work
    for loop in reversed(loops) if spare >= 0 else ():
        before = plan.sch.copy()
        with plan.attempt():
            plan.sch.compute_at(block, loop, preserve_unit_loops=True)
            if (work := plan.stage(block).work) - own_work <= spare * max(consumer_work, own_work):
                return work / stage.repeats
        plan.sch = before
    return 0
