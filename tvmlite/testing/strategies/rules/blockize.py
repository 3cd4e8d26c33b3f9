"""How to draw blockize."""

from __future__ import annotations

from tvmlite.schedule.sref import child_blocks
from tvmlite.testing.strategies.scene import Scene, rule


@rule(2)
def blockize(scene: Scene) -> str:
    if not scene.rarely():
        return scene.call("blockize", scene.choose(scene.loops), preserve_unit_iters=not scene.rarely())
    first = scene.choose(scene.blocks)
    neighbours = [realize.block for realize in child_blocks((first.scope or first).stmt)]
    start = neighbours.index(first.stmt)
    return scene.call("blockize", neighbours[start : start + scene.choose([2, 1, 3])])
