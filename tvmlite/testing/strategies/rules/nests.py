"""How to draw the primitives that join, cut and annotate nests."""

from __future__ import annotations

import itertools

from tvmlite.ir import ops
from tvmlite.ir.stmt import Block, For
from tvmlite.ir.traversal import unchanged
from tvmlite.ir.verify import size_vars
from tvmlite.schedule.sref import StmtSRef, child_blocks
from tvmlite.testing.strategies.scene import Scene, rule


@rule(2)
def merge(scene: Scene) -> str:
    def are_alike(pair: tuple[StmtSRef[For], StmtSRef[For]]) -> bool:
        nests = [[*sref.loops, sref.stmt] for sref in pair]
        return pair[0].scope is pair[1].scope and unchanged(*[tuple(a.extent for a in n) for n in nests])

    return scene.call("merge", *scene.prefer(list(itertools.permutations(scene.loops, 2)), are_alike))


@rule(2)
def loop_partition(scene: Scene) -> str:
    loop = scene.prefer(scene.loops, lambda sref: (ops.as_int(sref.stmt.extent) or 3) > 2)
    return scene.call("loop_partition", loop, scene.choose([[1, None], [None, 1], [2], [1, None, 1], [None, 2]]))


@rule(1)
def add_unit_loop(scene: Scene) -> str:
    return scene.call("add_unit_loop", scene.choose([*scene.loops, *scene.blocks]))


@rule(1)
def reorder_block_iter_var(scene: Scene) -> str:
    block = scene.choose(scene.blocks)
    left = list(range(len(block.stmt.iter_vars)))
    return scene.call("reorder_block_iter_var", block, [left.pop(scene.choose(range(len(left)))) for _ in list(left)])


def _loops_and_blocks(scene: Scene) -> list[StmtSRef[For | Block]]:
    return [*scene.loops, *scene.blocks]


@rule(1)
def annotate(scene: Scene) -> str:
    key, value = scene.choose(
        [("note", "text"), ("sizes", [1, 2]), ("pragma_auto_unroll_max_step", 16), ("jam", 2), ("stream_stores", 1)]
    )
    return scene.call("annotate", scene.choose(_loops_and_blocks(scene)), key, value)


@rule(1)
def unannotate(scene: Scene) -> str:
    sref = scene.choose(sref for sref in _loops_and_blocks(scene) if sref.stmt.annotations)
    return scene.call("unannotate", sref, scene.choose(sref.stmt.annotations))


@rule(1)
def annotate_buffer_access(scene: Scene) -> str:
    block, n = scene.choose((sref, n) for sref in scene.blocks for n in range(len(sref.stmt.reads)))
    ranges = [(0, scene.choose([1, 2]))] * len(block.stmt.reads[n].buffer.shape)
    return f"sch.annotate_buffer_access({scene.source(block)}, {n}, 'read', lambda *axes: {ranges})"


@rule(2)
def fission(scene: Scene) -> str:
    pairs = [
        (sref, loop) for sref in scene.blocks for loop in sref.loops if child_blocks(loop)[0].block is not sref.stmt
    ]
    return scene.call("fission", *scene.choose(pairs))


@rule(2)
def skew(scene: Scene) -> str:
    """Mostly with the interchange that a skew is for."""
    inner = scene.choose(sref for sref in scene.loops if sref.loops)
    outer = scene.choose(inner.loops[::-1])
    step = scene.call("skew", inner, outer, scene.choose([1, 1, 2, -1]))
    return step if scene.rarely() else f"{step}\n{scene.call('reorder', inner, outer)}"


@rule(1)
def specialize(scene: Scene) -> str:
    sref = scene.choose(scene.loops)
    name = scene.choose(var.name for var in (*size_vars(scene.func), *[loop.loop_var for loop in sref.loops]))
    return scene.call("specialize", sref, f"{name} {scene.choose(['< 1', '== 1', '>= 6', '% 2 == 0'])}")


@rule(1)
def prefetch(scene: Scene) -> str:
    block, n = scene.choose((sref, n) for sref in scene.blocks for n in range(len(sref.stmt.reads)))
    return scene.call("prefetch", block, n, scene.choose(block.loops), distance=scene.choose([1, 8]))
