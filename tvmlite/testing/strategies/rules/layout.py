"""How to draw the primitives for layout, storage and padding."""

from __future__ import annotations

from tvmlite.analysis.memory import allocated_by
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import Add, BufferLoad, Cast, Sub
from tvmlite.ir.stmt import Block, BufferStore, For
from tvmlite.ir.traversal import all_expressions
from tvmlite.schedule.primitives.tabulate import sole_argument
from tvmlite.schedule.sref import StmtSRef
from tvmlite.testing.strategies.scene import Scene, rule


def _writes_temporary(sref: StmtSRef[Block]) -> bool:
    owned = [buffer for around in sref.outward() for buffer in allocated_by(around.stmt).values()]
    return bool(sref.stmt.writes) and sref.stmt.writes[0].buffer in owned


def _index_map(scene: Scene, rank: int) -> str:
    """Source for a map that splits one index, perhaps unevenly or after a shift, and then moves one."""
    names = [f"x{n}" for n in range(rank)]
    indices = list(names)
    if indices and (factor := scene.choose([None, 2, 3, 4])):
        n, shift = scene.choose(range(rank)), " + 1" * scene.rarely()
        indices[n : n + 1] = [f"(x{n}{shift}) // {factor}", f"(x{n}{shift}) % {factor}"]
    if indices:
        moved = indices.pop(scene.choose(range(len(indices))))
        indices.insert(scene.choose(range(len(indices) + 1)), moved)
    return f"lambda {', '.join(names)}: [{', '.join(indices)}]"


@rule(2)
def transform_layout(scene: Scene) -> str:
    sref = scene.choose(filter(_writes_temporary, scene.blocks))
    buffer = sref.stmt.writes[0].buffer
    pad_value = scene.choose([None, 1.0 if "float" in buffer.dtype else 1])
    return (
        f"sch.transform_layout({scene.source(sref)}, ('write', 0), {_index_map(scene, len(buffer.shape))}, {pad_value})"
    )


@rule(2)
def transform_block_layout(scene: Scene) -> str:
    sref = scene.prefer(scene.blocks, lambda sref: not sref.alone().loops)
    return f"sch.transform_block_layout({scene.source(sref)}, {_index_map(scene, len(sref.stmt.iter_vars))})"


@rule()
def set_scope(scene: Scene) -> str:
    return scene.call("set_scope", scene.prefer(scene.blocks, _writes_temporary), 0, scene.choose(["local", "shared"]))


@rule()
def set_axis_separator(scene: Scene) -> str:
    sref = scene.choose(filter(_writes_temporary, scene.blocks))
    return scene.call("set_axis_separator", sref, ("write", 0), [scene.choose([1, 0])])


@rule()
def storage_align(scene: Scene) -> str:
    sref = scene.prefer(scene.blocks, _writes_temporary)
    return scene.call("storage_align", sref, 0, scene.choose([0, -1]), scene.choose([8, 3]), scene.choose([1, 0, 2]))


@rule(2)
def pad_einsum(scene: Scene) -> str:
    sref = scene.prefer(scene.blocks, lambda sref: isinstance(sref.stmt.body, BufferStore) and not sref.alone().loops)
    return scene.call("pad_einsum", sref, [scene.choose([1, 4, 3]) for _ in sref.stmt.iter_vars])


@rule()
def decompose_padding(scene: Scene) -> str:
    def chooses(sref: StmtSRef[Block]) -> bool:
        return isinstance(store := sref.stmt.body, BufferStore) and store.value.is_choice

    sref = scene.prefer(scene.blocks, chooses)
    return scene.call("decompose_padding", sref, scene.choose(sref.loops))


@rule(2)
def rolling_buffer(scene: Scene) -> str:
    """Mostly of a temporary whose consumer reads overlapping parts, once it has moved to the loop that slides."""
    sliding = [
        (sref, loop)
        for sref in filter(_writes_temporary, scene.blocks)
        for consumer in scene.blocks
        if consumer.stmt in scene.consumers(sref)
        for loop in _sliding_loops(consumer, sref.stmt.writes[0].buffer)
    ]
    sref, loop = scene.choose(sliding)
    return f"{scene.call('compute_at', sref, loop)}\n" * (loop not in sref.loops) + scene.call(
        "rolling_buffer", sref, 0
    )


def _sliding_loops(consumer: StmtSRef[Block], buffer: Buffer) -> list[For]:
    parts = [part for read in consumer.stmt.reads if read.buffer is buffer for part in read.region]
    axes = {var for part in parts if ops.as_int(part.extent) != 1 or len(part.min.vars) > 1 for var in part.min.vars}
    bindings = consumer.realize.bindings
    values = [bindings[axis.var] for axis in consumer.stmt.iter_vars if axis.var in axes and not axis.is_reduce]
    return [loop for loop in consumer.loops if any(loop.loop_var in value.vars for value in values)]


@rule(2)
def fuse_reduction_epilogue(scene: Scene) -> str:
    def adds_a_term(pair: tuple[StmtSRef[Block], Block]) -> bool:
        return _writes_temporary(pair[0]) and isinstance(getattr(pair[1].body, "value", None), Add | Sub)

    pairs = [(sref, consumer) for sref in scene.blocks if sref.stmt.init for consumer in scene.consumers(sref)]
    return scene.call("fuse_reduction_epilogue", *scene.prefer(pairs, adds_a_term))


@rule(1)
def widen(scene: Scene) -> str:
    """Of a copy of something that a block casts."""
    casts = [
        (sref, part.value.buffer)
        for sref in scene.blocks
        for part in all_expressions(sref.stmt)
        if isinstance(part, Cast) and isinstance(part.value, BufferLoad) and part.value.dtype[-2:] != "64"
    ]
    sref, buffer = scene.choose(casts)
    wide = "float64" if "float" in buffer.dtype else "int64"
    copy = scene.call("cache_read", sref, buffer.name, "global")
    return f"{copy}\n{scene.call('widen', f'{buffer.name}_global', 0, wide)}"


@rule(1)
def tabulate(scene: Scene) -> str:
    """Of bytes, since a table for 16 bits takes long to interpret."""
    arguments = [(sref, sole_argument(sref.stmt)) for sref in scene.blocks]
    return scene.call(
        "tabulate", scene.choose([sref for sref, load in arguments if load is not None and load.dtype.endswith("8")])
    )
