"""A formula is inlined where computing it again costs less than a trip through memory."""

from __future__ import annotations

import math

from tvmlite.auto.rules.planner import Planner
from tvmlite.auto.rules.stage import Stage
from tvmlite.auto.rules.tile_model import has_reuse, is_epilogue_of
from tvmlite.ir.expr import BufferLoad
from tvmlite.ir.stmt import BufferStore
from tvmlite.ir.traversal import unchanged
from tvmlite.schedule.handles import BlockRV

_ROUND_TRIP = 8  # instructions that storing an element and loading it again are worth
_MAX_COST = 400  # of a formula that is still inlined, which bounds code size
_FEW_USES = 4


def inline_cheap_stages(plan: Planner, blocks: list[BlockRV]) -> list[BlockRV]:
    """Returns the blocks that are left, and notes which of them depend on constants alone."""
    left: list[BlockRV] = []
    for block in blocks:
        stage = plan.stage(block)
        output = stage.output.buffer
        plan.note_if_constant(stage)
        if not stage.reduced and plan.is_temporary(output) and stage.cost <= _MAX_COST:
            readers = plan.readers(output)
            if readers and all(own.is_simple for own in readers) and _is_worth_inlining(plan, stage, readers, left):
                with plan.attempt():
                    plan.sch.compute_inline(block)
                    continue
        left.append(block)
    return left


def _is_plain_copy(stage: Stage) -> bool:
    store = stage.block.body
    return (
        isinstance(store, BufferStore)
        and isinstance(store.value, BufferLoad)
        and unchanged(store.value.indices, store.indices)
        and unchanged(store.value.buffer.shape, store.buffer.shape)
    )


def _is_worth_inlining(plan: Planner, stage: Stage, readers: list[Stage], earlier: list[BlockRV]) -> bool:
    reads = [reader for reader in readers for read in reader.inputs if read.buffer is stage.output.buffer]
    if _is_plain_copy(stage):  # as is a padding of no width
        return True
    if plan.is_constant(stage):  # it is computed once, so only what it would take to read matters
        fewest = sum(math.prod(plan.sizes_of(axis)[0] for axis in reader.axes) for reader in reads)
        grows = stage.bytes_of(stage.output) > 1.5 * sum(map(stage.bytes_of, stage.inputs))
        return (grows and fewest <= _FEW_USES * stage.instances) or (stage.cost <= 2 and not any(map(has_reuse, reads)))
    uses = sum(reader.instances * reader.repeats * reader.loads_of(stage.output.buffer) for reader in readers)
    extra = (uses / (stage.instances * stage.repeats) - 1) * (stage.cost - 1)
    if extra <= 0 or extra > 3 * _ROUND_TRIP:
        return extra <= 0
    sources = [plan.stage(block) for block in plan.producers(stage, earlier)]
    is_free = any(has_reuse(source) and is_epilogue_of(stage, source) for source in sources)
    return bool(plan.choose(stage, "inline", [1, 0] if extra <= _ROUND_TRIP + 4 and not is_free else [0, 1]))
