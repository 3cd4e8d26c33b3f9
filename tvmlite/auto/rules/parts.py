"""Cutting a long function into parts that no rule would fuse. Each distinct part is then scheduled once, by itself."""

from __future__ import annotations

import bisect
from collections.abc import Iterator, Sequence

from tvmlite.auto.rules.planner import Planner
from tvmlite.auto.rules.rolling import rolled_together
from tvmlite.auto.rules.tile_model import has_reuse
from tvmlite.schedule.handles import BlockRV


def parts_of(plan: Planner, blocks: Sequence[BlockRV]) -> Iterator[Sequence[BlockRV]]:
    """A cut comes where all that is computed so far is stored anyway, because a product comes before its next use."""
    stages = [plan.stage(block) for block in blocks]
    positions = {block.uid: n for n, block in enumerate(blocks)}
    products = [n for n, stage in enumerate(stages) if has_reuse(stage)] + [len(stages)]
    start, reach = 0, 0  # no cut comes before the block at `reach`
    spans = {
        span[0]: span[-1]
        for group in rolled_together(plan, blocks)
        if (span := sorted(positions[b.uid] for b in group))
    }
    for n, stage in enumerate(stages):
        plan.note_if_constant(stage)
        uses = [positions.get(reader.block.uid, n) for reader in plan.readers(stage.output.buffer)]
        product = products[bisect.bisect_right(products, n)]
        is_operand = not plan.is_constant(stage) and stage.inputs
        reach = max(reach, n, spans.get(n, n), *[use for use in uses if use < product or not is_operand])
        if reach == n:
            yield blocks[start : n + 1]
            start = n + 1
