"""Folding the block that follows a reduction into the reduction's init."""

from __future__ import annotations

from dataclasses import replace

from tvmlite.analysis.memory import touched
from tvmlite.analysis.reductions import Combiner, accumulation, combine, identity_of
from tvmlite.analysis.regions import with_inferred_regions
from tvmlite.ir import ops
from tvmlite.ir.expr import Add, BufferLoad, Call, PrimExpr, Sub
from tvmlite.ir.stmt import Block, BufferStore, sequence
from tvmlite.ir.traversal import loads_in, substitute, vars_used
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockLike
from tvmlite.schedule.primitive import primitive
from tvmlite.schedule.rewrite import blocks, purity
from tvmlite.schedule.rewrite.domains import Domain, loops_over
from tvmlite.schedule.sref import StmtSRef
from tvmlite.schedule.state import State, block_source, loop_source


@primitive("FuseReductionEpilogue")
def fuse_reduction_epilogue(state: State, reduction_block: BlockLike, epilogue_block: BlockLike) -> None:
    """Turn `P = sum(terms)` and then `D = P + bias` into one reduction over D that starts from the bias."""
    (sref, scope), (follower, _) = state.inner_block(reduction_block), state.inner_block(epilogue_block)
    producer, consumer, func = sref.stmt, follower.stmt, state.func

    def refused(cause: str) -> ScheduleError:
        move = f"sch.reverse_compute_at({block_source(consumer, func)}, "
        return ScheduleError(
            cause,
            at=[producer, consumer],
            instead=lambda: [f"{move}{loop_source(func, loop)})" for loop in reversed(sref.loops)],
        )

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
    if axes is None or not _is_one_to_one(sref, follower, reads[0], final):
        raise refused(f"block {consumer.name_hint} must turn each element of {partial.name} into one of its own")

    if sref.path_from(scope.stmt).stmt is follower.path_from(scope.stmt).stmt:
        _move_after_nest(state, sref, follower)
    if problem := _interference(state, state.sref(producer), state.sref(consumer), final):
        raise refused(problem)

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
    state.disturbed |= touched(producer).all | touched(consumer).all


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


def _is_one_to_one(sref: StmtSRef[Block], follower: StmtSRef[Block], read: BufferLoad, final: BufferStore) -> bool:
    """Whether the epilogue's instances, what it reads, what it writes and the reduction's elements all pair off."""
    consumer, update = follower.stmt, sref.stmt.body
    assert isinstance(update, BufferStore)
    own, theirs = blocks.axis_ranges(consumer), blocks.axis_ranges(sref.stmt)
    known = follower.alone().known
    return (
        len(read.indices) == len(own)
        and set(read.indices) == own.keys()
        and all(index in theirs for index in update.indices)
        and all(
            known.can_prove_equal(own[a].min, theirs[b].min) and known.can_prove_equal(own[a].extent, theirs[b].extent)  # type: ignore[index]
            for a, b in zip(read.indices, update.indices, strict=True)
        )
        and final.buffer.dtype == read.dtype
        and all(index.is_pure for index in final.indices)
        and blocks.axes_from_element(consumer, final.target, final.indices, known) is not None
        and vars_used(consumer).isdisjoint(loop.loop_var for loop in follower.loops)
    )


def _move_after_nest(state: State, sref: StmtSRef[Block], follower: StmtSRef[Block]) -> None:
    """Give the epilogue loops of its own, after those that it shares with the reduction."""
    scope, condition = state.scope_of(sref).stmt, blocks.instance_condition(follower)
    state.replace(follower.alone())
    top = state.sref(sref.stmt).path_from(scope)
    state.replace(
        top, sequence([top.stmt, loops_over(follower.stmt, Domain({}), condition, top.known, keep_units=True)])
    )
    state.require_same_result(touched(follower.stmt).all)


def _interference(state: State, sref: StmtSRef[Block], follower: StmtSRef[Block], final: BufferStore) -> str | None:
    """Why the epilogue's reads and writes cannot happen as early as the reduction's, if they cannot."""
    producer, consumer, scope = sref.stmt, follower.stmt, state.scope_of(sref)
    (partial,), output = touched(producer).writes, final.buffer.data
    found = blocks.scope_operations(scope, touched(producer).all | touched(consumer).all)
    own, following = blocks.operations_of(producer, found), blocks.operations_of(consumer, found)
    if not own or not following:
        return f"both blocks must stand in the body of block {scope.stmt.name_hint}, not in its init"
    (last,) = following
    others = [op for op in found if op not in own and op is not last]
    for op in others:
        if op.accesses(partial):
            return f"{op.name} uses {partial.name} too, which would no longer be written"
    if last.order < own[0].order or not purity.defines_its_buffer(producer, own, [last]) or own[0].reads_from(partial):
        return f"block {producer.name_hint} must finish every element before block {consumer.name_hint} starts"
    if not (last.runs_once and purity.runs_everywhere(consumer, last)):
        return f"block {consumer.name_hint} must run once at every point of its axes"
    if output in touched(producer).reads or any(r.indices != last.writes[0].indices for r in last.reads_from(output)):
        return f"{final.buffer.name} is an input too, which the partial results would overwrite"
    first, stop = sref.path_from(scope.stmt).position, follower.path_from(scope.stmt).position
    for part in scope.stmt.body.children[first : stop + 1]:
        for op in blocks.operations_of(part, others):  # type: ignore[arg-type]
            if op.accesses(output) or any(write.buffer.data in touched(consumer).reads for write in op.writes):
                return f"{op.name} runs between the two blocks, and uses what block {consumer.name_hint} does"
    return None
