"""Computing producers inside the loops of what they feed, so that their values are still in cache."""

from __future__ import annotations

from collections.abc import Sequence

from tvmlite.auto.rules.planner import Planner
from tvmlite.auto.rules.tile_model import has_reuse
from tvmlite.auto.rules.vectors import vectorize_stage
from tvmlite.schedule.handles import BlockRV, LoopRV

_SPARE_PERCENT = (30, -1, 0, 100)  # of the consumer's work that recomputation may add; below zero, no fusion


def attach_producers(plan: Planner, loops: Sequence[LoopRV], pending: list[BlockRV], consumer_work: float) -> float:
    """Move pending blocks to the deepest of `loops` at which little is recomputed, and take them off the list.

    Returns the work that they bring, in scalar instructions.
    """
    sch, brought = plan.sch, 0.0
    inside = {sch.get(block).uid for block in sch.get_child_blocks(loops[0])} if loops else set()
    for block in reversed(pending.copy() if loops else []):
        stage, readers = plan.stage(block), {plan.sch.get(c).uid for c in plan.sch.get_consumers(block)}
        if not readers or not readers <= inside or not stage.is_simple or has_reuse(stage):
            continue
        spare = plan.choose(stage, "recompute", _SPARE_PERCENT) / 100
        for loop in reversed(loops) if spare >= 0 else ():
            before = plan.sch.copy()
            with plan.attempt():
                plan.sch.compute_at(block, loop, preserve_unit_loops=True)
                work = plan.extent(*plan.sch.get_loops(block)) * stage.cost
                if work - stage.instances * stage.cost <= spare * max(consumer_work, stage.instances * stage.cost):
                    vectorize_stage(plan, block, plan.own_loops(block))
                    inside.add(stage.block.uid)
                    pending.remove(block)
                    brought += work
                    break
            plan.sch = before
    return brought
