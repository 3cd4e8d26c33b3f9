"""A costly function of one narrow number is looked up, if there are far more elements than it has values."""

from __future__ import annotations

from tvmlite.auto.rules.planner import Planner
from tvmlite.auto.rules.streaming import schedule_stream
from tvmlite.ir import dtypes
from tvmlite.schedule.handles import BlockRV
from tvmlite.schedule.primitives.tabulate import sole_argument

_LOOKUP_COST = 2  # instructions for each element, which no vector shares
_USES_PER_ENTRY = 16


def schedule_lookup(plan: Planner, block: BlockRV) -> bool:
    """False if the block is better computed."""
    stage = plan.stage(block)
    argument = sole_argument(stage.block)
    if argument is None or stage.outer_loops or not stage.axes or plan.is_constant(stage):
        return False
    is_costly = stage.cost > _LOOKUP_COST * plan.lanes(stage)
    if stage.instances < _USES_PER_ENTRY << dtypes.bits(argument.dtype):
        return False
    if plan.choose(stage, "table", [is_costly, not is_costly] if stage.calls_maths else [0]):
        with plan.attempt():
            schedule_stream(plan, plan.sch.tabulate(block), [])
            *outer, last = plan.loops(block, stage).values()
            pieces, step = plan.split(last, plan.choose(stage, "unroll", [4, 8, 16]))
            plan.sch.unroll(step)
            plan.parallelize(stage, [*outer, pieces], stage.instances)
            return True
    return False
