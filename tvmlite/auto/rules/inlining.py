"""A formula is inlined where computing it again costs less than a trip through memory."""

from __future__ import annotations

from tvmlite.auto.rules.planner import Planner
from tvmlite.auto.rules.stage import Stage
from tvmlite.schedule.handles import BlockRV

_ROUND_TRIP = 8  # instructions that storing an element and loading it again are worth
_MAX_COST = 400  # of a formula that is still inlined, which bounds code size


def inline_cheap_stages(plan: Planner, blocks: list[BlockRV]) -> list[BlockRV]:
    """Returns the blocks that are left."""
    outputs = {plan.sch.get(block).uid for block in plan.sch.get_output_blocks(plan.root)}
    left = []
    for block in blocks:
        stage = plan.stage(block)
        if stage.is_simple and not stage.reduced and stage.block.uid not in outputs and stage.cost <= _MAX_COST:
            readers = [plan.stage(consumer) for consumer in plan.sch.get_consumers(block)]
            if readers and all(reader.is_simple for reader in readers) and _is_worth_inlining(plan, stage, readers):
                with plan.attempt():
                    plan.sch.compute_inline(block)
                    continue
        left.append(block)
    return left


def _is_worth_inlining(plan: Planner, stage: Stage, readers: list[Stage]) -> bool:
    uses = sum(reader.instances for reader in readers for read in reader.inputs if read.buffer is stage.output.buffer)
    extra = (uses / stage.instances - 1) * (stage.cost - 1)
    if extra <= 0 or extra > 3 * _ROUND_TRIP:
        return extra <= 0
    return bool(plan.choose(stage, "inline", [1, 0] if extra <= _ROUND_TRIP + 4 else [0, 1]))
