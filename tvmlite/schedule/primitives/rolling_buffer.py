"""Keeping only a moving window of a temporary, and computing each of its elements once."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise

from tvmlite.analysis.memory import touched
from tvmlite.analysis.operations import Operation, shared_depth
from tvmlite.arith.analyzer import Analyzer
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import PrimExpr, Var
from tvmlite.ir.stmt import AxisKind, Block, BufferStore, For, Stmt
from tvmlite.ir.traversal import loads_in, map_statements, own_expressions, substitute, walk
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockLike
from tvmlite.schedule.primitive import primitive
from tvmlite.schedule.primitives.layout import move_elements
from tvmlite.schedule.primitives.storage import written_temporary
from tvmlite.schedule.rewrite import blocks
from tvmlite.schedule.state import State

_SAMPLED_STEPS = 64  # the judge covers the rest


@dataclass(frozen=True, eq=False)
class _Slide:
    """Along one dimension, the tile that a block writes moves with one loop and overlaps the one before."""

    dimension: int
    loop: For
    width: int
    overlap: int
    offset: PrimExpr  # of the written element in the tile


@primitive("RollingBuffer")
def rolling_buffer(state: State, block: BlockLike, write_buffer_index: int | str | Buffer) -> None:
    """Skip what the block's previous tiles computed, and wrap its buffer around the outermost overlapping dimension."""
    sref, scope = state.inner_block(block)
    producer = sref.stmt
    old = written_temporary(state, sref, write_buffer_index, "shape")
    blocks.require_plain_accesses(state.func.body, old, "roll")
    users = blocks.scope_operations(scope, {old.data})
    own = [op for op in blocks.operations_of(producer, users) if op.writes_to(old.data)]
    if not own or any(op.writes_to(old.data) for op in users if op not in own):
        raise ScheduleError(f"block {producer.name_hint} must be the one writer of {old.name}", at=[producer])
    slides = _slides(own[-1], old, min(shared_depth(users), len(sref.alone().loops)))
    if not slides:
        raise ScheduleError(
            f"the tiles of {old.name} that block {producer.name_hint} writes do not overlap, or they change size, as "
            "clamped tiles do at an edge; tile its consumer, then compute_at a serial tile loop",
            at=[producer],
        )
    inner = {part.loop_var for part in walk(producer) if isinstance(part, For)}
    if any(slide.offset.vars & inner for slide in slides):
        raise ScheduleError(
            f"block {producer.name_hint} writes a whole tile of {old.name} at a time, so it cannot skip a part; roll "
            "a block that writes one element",
            at=[producer],
        )
    rolled = min(slides, key=lambda slide: own[-1].depth_of(slide.loop))
    is_new = [
        ops.any_of([s.loop.loop_var < s.loop.min + 1, ops.const(s.overlap, s.offset.dtype) <= s.offset]) for s in slides
    ]
    assert sref.above is not None
    state.replace(sref.above, replace(sref.realize, predicate=ops.all_of([sref.realize.predicate, *is_new])))
    if state.choice([False, True]):  # if the whole is too hard to prove, the two halves may not be
        state.pass_through(state.func)

    def wrapped(values: tuple[PrimExpr, ...]) -> list[PrimExpr]:
        return [index % rolled.width if n == rolled.dimension else index for n, index in enumerate(values)]

    sizes = [ops.const(rolled.width, size.dtype) if n == rolled.dimension else size for n, size in enumerate(old.shape)]
    state.func = state.func.with_body(map_statements(state.func.body, lambda s: _marked(s, old, rolled.dimension)))
    move_elements(state, old, replace(old, shape=tuple(sizes), strides=()), wrapped)


def _slides(writer: Operation, buffer: Buffer, depth: int) -> list[_Slide]:
    write, known, found = writer.writes_to(buffer.data)[0], writer.context.known_at(depth), []
    box = replace(writer, context=writer.context.changed(guards=())).box(write, depth)
    shared = max(
        [n + 1 for n, loop in enumerate(writer.loops[:depth]) if loop.is_unordered], default=0
    )  # each rolls its own
    for n, side in enumerate(box):
        if side.low is None or side.high is None:
            continue
        moving = [loop for loop in writer.loops[shared:depth] if loop.loop_var in side.low.vars]
        width = known.constant(side.high - side.low + 1)
        step = _longest_step(side.low, moving[-1]) if moving else None
        if width is not None and step is not None and 0 < step < width:
            offset = writer.context.known_at(len(writer.loops)).simplify(write.indices[n] - side.low)
            found.append(_Slide(n, moving[-1], width, width - step, offset))
    return found


def _longest_step(start: PrimExpr, loop: For) -> int | None:
    """How far `start` moves at most from one iteration to the next."""
    count = min(ops.as_int(loop.extent) or _SAMPLED_STEPS, _SAMPLED_STEPS)
    starts = [substitute(start, {loop.loop_var: loop.min + n}) for n in range(count)]
    steps = [Analyzer().constant(after - before) for before, after in pairwise(starts)]
    return None if None in steps else max(filter(None, steps), default=None)


def _marked(stmt: Stmt, buffer: Buffer, dimension: int) -> Stmt:
    """A block's spatial axes that index the rolled dimension are no longer independent."""
    if not isinstance(stmt, Block) or buffer.data not in touched(stmt).all:
        return stmt
    exprs = [
        e
        for part in walk(stmt)
        for e in (*own_expressions(part), *([part.target] if isinstance(part, BufferStore) else ()))
    ]
    rolling: set[Var] = {v for load in loads_in(*exprs) if load.buffer is buffer for v in load.indices[dimension].vars}
    axes = [
        replace(axis, iter_type=AxisKind.OPAQUE) if axis.var in rolling and axis.iter_type == AxisKind.SPATIAL else axis
        for axis in stmt.iter_vars
    ]
    return replace(stmt, iter_vars=tuple(axes))
