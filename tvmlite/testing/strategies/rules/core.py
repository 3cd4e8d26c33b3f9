"""How to draw the commonest primitives."""

from __future__ import annotations

from tvmlite.analysis.memory import touched
from tvmlite.ir import ops
from tvmlite.ir.expr import Add
from tvmlite.ir.stmt import Block, BufferStore, For, ForKind
from tvmlite.schedule.primitives.reduction import loop_roles
from tvmlite.schedule.rewrite.blocks import outputs_of
from tvmlite.schedule.sref import StmtSRef, child_blocks
from tvmlite.testing.strategies.scene import Scene, rule

_SCOPES = ("global", "local", "shared")
_THREADS = ("threadIdx.x", "blockIdx.x", "threadIdx.x", "threadIdx.y", "blockIdx.y", "vthread.x")


def _is_plain(loop: For) -> bool:
    return loop.kind == ForKind.SERIAL and not loop.annotations


def _reduces(loop: For) -> bool:
    return any(loop.loop_var in loop_roles(realize)[1] for realize in child_blocks(loop))


def _perfect_nest(loop: For) -> list[For]:
    return [loop, *(_perfect_nest(loop.body) if isinstance(loop.body, For) else [])]


def _is_temporary(block: StmtSRef[Block]) -> bool:
    return block.scope is not None and not outputs_of(block.stmt, block.scope.stmt)


def _is_formula(block: Block) -> bool:
    return block.init is None and isinstance(block.body, BufferStore)


@rule(6)
def split(scene: Scene) -> str:
    loop = scene.prefer(scene.loops, lambda sref: _is_plain(sref.stmt) and ops.as_int(sref.stmt.extent) != 1)
    a = scene.choose([2, 3, 4, 2, 4, 5, 8, 1])
    factors = scene.choose([[None, a], [None, a], [None, a], [a, None], [None, 2, a]])
    return scene.call("split", loop, factors, **({"preserve_unit_iters": False} if scene.rarely() else {}))


@rule(4)
def fuse(scene: Scene) -> str:
    nests = [nest for sref in scene.loops if len(nest := _perfect_nest(sref.stmt)) > 1]
    nest = scene.prefer(nests, lambda nest: _is_plain(nest[0]) and _is_plain(nest[1]))
    return scene.call("fuse", *nest[: scene.choose([2, 2, 3, 4])])


@rule(5)
def reorder(scene: Scene) -> str:
    if scene.rarely():  # other statements may stand between the two
        inner_loop = scene.choose(sref for sref in scene.loops if sref.loops)
        return scene.call("reorder", inner_loop, scene.choose(inner_loop.loops))
    outer, *inner = scene.choose(nest for sref in scene.loops if len(nest := _perfect_nest(sref.stmt)) > 1)
    order = [outer]
    for _ in range(min(len(inner), scene.choose([1, 1, 2, 4]))):
        order.insert(scene.choose(range(len(order))), inner.pop(scene.choose(range(len(inner)))))
    return scene.call("reorder", *order)


@rule(2)
def parallel(scene: Scene) -> str:
    return scene.call("parallel", scene.prefer(scene.loops, lambda sref: not _reduces(sref.stmt)))


@rule(3)
def vectorize(scene: Scene) -> str:
    is_choosy = scene.choose([True, True, False])
    loop = scene.prefer(scene.loops, lambda sref: not (is_choosy and isinstance(sref.stmt.body, For)))
    return scene.call("vectorize", loop)


@rule(1)
def unroll(scene: Scene) -> str:
    return scene.call("unroll", scene.choose(scene.loops))


@rule(2)
def bind(scene: Scene) -> str:
    thread = scene.choose(_THREADS)
    loop = scene.prefer(scene.loops, lambda sref: thread.startswith("threadIdx") or not _reduces(sref.stmt))
    return scene.call("bind", loop, thread)


def _move(scene: Scene, primitive: str, block: StmtSRef[Block], others: list[Block]) -> str:
    near = [sref for sref in scene.loops if any(realize.block in others for realize in child_blocks(sref.stmt))]
    options: dict[str, object] = scene.choose([{}, {}, {}, {}, {}, {"preserve_unit_loops": True}, {"index": -2}])
    return scene.call(primitive, block, scene.choose(scene.loops if scene.rarely() else near), **options)


@rule(7)
def compute_at(scene: Scene) -> str:
    block = scene.prefer(scene.blocks, lambda sref: _is_temporary(sref) and scene.consumers(sref))
    return _move(scene, "compute_at", block, scene.consumers(block))


@rule(6)
def reverse_compute_at(scene: Scene) -> str:
    block = scene.prefer(scene.blocks, scene.producers)
    return _move(scene, "reverse_compute_at", block, scene.producers(block))


@rule(2)
def compute_inline(scene: Scene) -> str:
    block = scene.prefer(scene.blocks, lambda sref: _is_formula(sref.stmt) and _is_temporary(sref))
    return scene.call("compute_inline", block)


@rule(2)
def reverse_compute_inline(scene: Scene) -> str:
    def follows_a_formula(sref: StmtSRef[Block]) -> bool:
        return _is_formula(sref.stmt) and any(map(_is_formula, scene.producers(sref)[-1:]))

    return scene.call("reverse_compute_inline", scene.prefer(scene.blocks, follows_a_formula))


@rule(3)
def cache_read(scene: Scene) -> str:
    reads = [(sref, n) for sref in scene.blocks for n in range(len(sref.stmt.reads))]
    block, n = scene.prefer(reads, lambda r: r[0].stmt.reads[r[1]].buffer.data not in touched(r[0].stmt).writes)
    options = {"consumer_blocks": [block]} if scene.rarely() else {}
    return scene.call("cache_read", block, n, scene.choose(_SCOPES), **options)


@rule(3)
def cache_write(scene: Scene) -> str:
    block, n = scene.choose((sref, n) for sref in scene.blocks for n in range(len(sref.stmt.writes)))
    options = {"consumer_blocks": scene.consumers(block)[:1]} if scene.rarely() else {}
    return scene.call("cache_write", block, n, scene.choose(_SCOPES), **options)


@rule(3)
def decompose_reduction(scene: Scene) -> str:
    block = scene.choose(sref for sref in scene.blocks if sref.stmt.init is not None)
    loop = scene.prefer(block.loops, lambda loop: not any(map(_reduces, block.loops[: block.loops.index(loop)])))
    return scene.call("decompose_reduction", block, loop)


@rule(4)
def rfactor(scene: Scene) -> str:
    block = scene.choose(sref for sref in scene.blocks if any(axis.is_reduce for axis in sref.stmt.iter_vars))
    spatial, summing = loop_roles(block.realize)
    loop = scene.prefer(block.loops, lambda loop: loop.loop_var in summing - spatial)
    return scene.call("rfactor", loop, scene.choose([0, -1]))


@rule(4)
def rolling_update(scene: Scene) -> str:
    def needs(sref: StmtSRef[Block], loop: For) -> bool:
        """Whether a block reads what the loop writes, or what a formula makes of that."""
        sources = [sref.stmt, *filter(_is_formula, scene.producers(sref))]
        return any(not touched(loop).writes.isdisjoint(touched(block).reads) for block in sources)

    sums = [sref for sref in scene.blocks if isinstance(getattr(sref.stmt.body, "value", None), Add) and sref.stmt.init]
    loops = [sref.stmt for sref in scene.loops if _reduces(sref.stmt)]
    pairs = [(sref, loop) for sref in sums for loop in loops if loop not in sref.loops and needs(sref, loop)]
    return scene.call("rolling_update", *scene.choose(pairs))
