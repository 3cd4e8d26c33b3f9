"""Folding the block that follows a reduction into the reduction's init."""

from __future__ import annotations

from dataclasses import replace

from tvmlite.analysis.memory import touched
from tvmlite.analysis.reductions import Combiner, accumulation, combine, identity_of
from tvmlite.analysis.regions import with_inferred_regions
from tvmlite.ir import ops
from tvmlite.ir.expr import Add, BufferLoad, Call, PrimExpr, Sub
from tvmlite.ir.stmt import BufferStore
from tvmlite.ir.traversal import loads_in, substitute
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockLike
from tvmlite.schedule.primitive import primitive
from tvmlite.schedule.rewrite import blocks
from tvmlite.schedule.state import State, block_source, loop_source


@primitive("FuseReductionEpilogue")
def fuse_reduction_epilogue(state: State, reduction_block: BlockLike, epilogue_block: BlockLike) -> None:
    """Turn `P = sum(terms)` and then `D = P + bias` into one reduction over D that starts from the bias."""
    (sref, scope), (follower, _) = state.inner_block(reduction_block), state.inner_block(epilogue_block)
    producer, consumer, func = sref.stmt, follower.stmt, state.func

    def instead() -> list[str]:
        move = f"sch.reverse_compute_at({block_source(consumer, func)}, "
        return [f"{move}{loop_source(func, loop)})" for loop in reversed(sref.loops)]

    def refused(cause: str) -> ScheduleError:
        return ScheduleError(cause, at=[producer, consumer], instead=instead)

    state.instead, state.culprits = instead, [producer, consumer]
    update, init, final = producer.body, producer.init, blocks.lone_store(consumer, "be an epilogue")
    if not (isinstance(update, BufferStore) and isinstance(init, BufferStore) and (found := accumulation(update))):
        raise ScheduleError(f"block {producer.name_hint} must be a reduction with an init", at=[producer])
    partial = update.buffer
    reads = [load for load in loads_in(final.value, *final.indices) if load.buffer is partial]
    if len(reads) != 1 or final.buffer is partial or not follower.scope or follower.scope.stmt is not scope.stmt:
        raise refused(f"block {consumer.name_hint} must read one element of {partial.name}, in the same scope")
    if blocks.outputs_of(producer, scope.stmt):
        raise refused(f"{producer.name_hint} is an output block: {partial.name} would no longer be written")
    axes = blocks.axes_from_element(consumer, reads[0], update.indices, follower.alone().known)
    start = _moved_inside(final.value, reads[0], found.combiner)
    if start is None or reads[0] in loads_in(start, *final.indices):
        raise refused(
            f"`{final.value}` must apply once, to the finished reduction; only a further term of the reduction "
            "itself, such as a bias added to a sum, can move into its init"
        )
    if axes is None or final.buffer.dtype != reads[0].dtype:
        raise refused(f"block {consumer.name_hint} must turn each element of {partial.name} into one of its own")

    target = substitute(final.target, axes)
    assert isinstance(target, BufferLoad)
    first = substitute(start, axes)
    if init.value is not identity_of(found.combiner, init.value.dtype):
        first = combine(found.combiner, init.value, first)
    fused = replace(
        producer,
        init=replace(init, buffer=target.buffer, indices=target.indices, value=first),
        body=replace(
            update, buffer=target.buffer, indices=target.indices, value=combine(found.combiner, target, found.term)
        ),
    )
    state.replace(state.sref(consumer).alone())
    state.replace(state.sref(producer), with_inferred_regions(fused))
    if partial.data in touched(state.sref(scope.stmt).stmt).all:
        raise refused(f"another block uses {partial.name} too, which would no longer be written")


def _moved_inside(value: PrimExpr, total: PrimExpr, combiner: Combiner) -> PrimExpr | None:
    """`rest` such that `value` is `combine(total, rest)`; None if there is no such thing."""
    if value is total:
        return identity_of(combiner, value.dtype)
    is_difference = isinstance(value, Sub) and combiner is Add and value.dtype != "bool"
    if not is_difference and (value.op if isinstance(value, Call) else type(value)) != combiner:
        return None
    a, b = value.operands
    for inner, other in [(a, ops.negate(b))] if is_difference else [(a, b), (b, a)]:
        if (rest := _moved_inside(inner, total, combiner)) is not None:
            return other if inner is total else combine(combiner, rest, other)
    return None
