"""Folding a block into its consumers, or into its producer."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace

from tvmlite.analysis.memory import touched
from tvmlite.analysis.regions import with_inferred_regions
from tvmlite.arith.analyzer import Analyzer
from tvmlite.ir import ops
from tvmlite.ir.expr import BufferLoad, PrimExpr, Var
from tvmlite.ir.stmt import Block, BlockRealize, BufferStore, Stmt
from tvmlite.ir.traversal import Replacer, Rewriter, loads_in, own_expressions, substitute, vars_used
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockLike
from tvmlite.schedule.primitive import primitive
from tvmlite.schedule.rewrite import blocks
from tvmlite.schedule.rewrite.destinations import other_destinations
from tvmlite.schedule.sref import StmtSRef, child_blocks
from tvmlite.schedule.state import Advice, State, block_source


@primitive("ComputeInline")
def compute_inline(state: State, block: BlockLike) -> None:
    """Replace every read of a block's buffer by the expression that the block stores, and drop both."""
    sref, scope = state.inner_block(block)
    producer = sref.stmt
    store = _formula(producer, "be inlined", lambda: other_destinations(state.before, producer, is_producer=True))
    if blocks.outputs_of(producer, scope.stmt):
        raise ScheduleError(
            f"{producer.name_hint} is an output block: the caller needs {store.buffer.name}, which inlining "
            "would never write",
            at=[producer],
            instead=lambda: [f"sch.reverse_compute_inline({block_source(producer, state.before)})"],
        )
    blocks.require_plain_accesses(scope.stmt, store.buffer, "be inlined")
    _require_closed(sref, scope)
    inliner = _Inliner(producer, store, sref.alone().known)
    state.replace(sref.alone())
    scope = state.sref(scope.stmt)
    if store.buffer.data in touched(scope.stmt).writes or store.buffer.data in touched(store).reads:
        raise ScheduleError(
            f"{store.buffer.name} is also written or updated elsewhere, so no one expression gives its elements",
            at=[producer],
        )
    state.replace(scope, blocks.rewrite_users(scope.stmt, store.buffer.data, inliner.inlined))
    blocks.free_buffer(state, store.buffer, scope.stmt)


def _formula(block: Block, purpose: str, instead: Advice) -> BufferStore:
    try:
        return blocks.lone_store(block, purpose)
    except ScheduleError as error:
        raise ScheduleError(error.cause, at=[block], instead=instead) from None


def _require_closed(sref: StmtSRef[Block], scope: StmtSRef[Block]) -> None:
    if free := sref.left_behind(scope.inner_body(), vars_used(sref.stmt) | touched(sref.stmt).all):
        raise ScheduleError(
            f"block {sref.stmt.name_hint} uses {', '.join(free)} directly, and would leave the place where that "
            "is defined",
            at=[sref.stmt],
        )


class _Inliner(Rewriter):
    def __init__(self, producer: Block, store: BufferStore, known: Analyzer) -> None:
        super().__init__()
        self.producer, self.store, self.known = producer, store, known
        self.axes_at(store.indices)

    def axes_at(self, indices: tuple[PrimExpr, ...]) -> Mapping[Var, PrimExpr]:
        axes = blocks.axes_from_element(self.producer, self.store.target, indices, self.known)
        if axes is None:
            raise ScheduleError(
                f"the element `{self.store.target}` does not tell the axes of block {self.producer.name_hint} apart",
                at=[self.producer],
            )
        return axes

    def compound(self, expr: PrimExpr) -> PrimExpr:
        expr = super().compound(expr)
        if isinstance(expr, BufferLoad) and expr.buffer is self.store.buffer:
            if expr.dtype != self.store.value.dtype:
                raise ScheduleError(
                    f"`{expr}` reads a vector of what block {self.producer.name_hint} stores", at=[self.producer]
                )
            return substitute(self.store.value, self.axes_at(expr.indices))
        return expr

    def inlined(self, stmt: Stmt) -> Stmt:
        return blocks.with_fresh_regions(self.header(stmt))


@primitive("ReverseComputeInline")
def reverse_compute_inline(state: State, block: BlockLike) -> None:
    """Fold a block into the one that produces its input, which then stores the final value."""
    sref, scope = state.inner_block(block)
    consumer = sref.stmt

    def instead() -> Iterator[str]:
        return other_destinations(state.before, consumer, is_producer=False)

    store = _formula(consumer, "be inlined", instead)
    _require_closed(sref, scope)
    outermost = _last_producer(sref, scope.stmt)
    realize = _innermost_writer(outermost, touched(consumer).reads)
    producer = realize.block
    produced = _formula(producer, f"take in block {consumer.name_hint}", instead)
    buffer = produced.buffer
    if blocks.outputs_of(producer, scope.stmt):
        raise ScheduleError(
            f"{producer.name_hint} is an output block: the caller needs {buffer.name}, which would no longer be "
            "written",
            at=[producer, consumer],
        )
    for other in child_blocks(scope.stmt):
        if buffer.data in touched(other).all and other.block not in (outermost.block, consumer):
            raise ScheduleError(
                f"block {other.block.name_hint} uses {buffer.name} too, which would no longer be written",
                at=[other.block, consumer],
                instead=lambda: [f"sch.compute_inline({block_source(producer, state.before)})"],
            )
    load, *more = [load for load in loads_in(*own_expressions(store)) if load.buffer is buffer] or [produced.target]
    known = state.sref(producer).child(0).known
    axes = blocks.axes_from_element(consumer, load, produced.indices, sref.alone().known)
    if (
        more
        or axes is None
        or buffer.data in touched(produced).reads
        or load.dtype != produced.value.dtype
        or store.buffer is buffer
    ):
        raise ScheduleError(
            f"each instance of block {consumer.name_hint} must read one element of {buffer.name}, and each another",
            at=[consumer],
            instead=lambda: [f"sch.compute_inline({block_source(producer, state.before)})"],
        )
    tests = [
        *[test for axis in consumer.iter_vars for test in blocks.in_range(axes[axis.var], axis.dom, known)],
        *[substitute(index, axes).equal(at) for index, at in zip(load.indices, produced.indices, strict=True)],
        substitute(blocks.instance_condition(sref), axes),
    ]
    condition = ops.all_of(known.simplify(test) for test in tests)

    state.replace(sref.alone())
    holder = state.sref(producer)
    value = Var("value", load.dtype)
    fused = Rewriter({**axes, value: produced.value}).stmt(Replacer({load: value}).stmt(store))
    assert holder.above is not None
    predicate = _narrowed(holder.above, blocks.open_clauses([substitute(condition, realize.bindings)], holder.known))
    state.replace(
        holder.above, replace(realize, predicate=predicate, block=with_inferred_regions(replace(producer, body=fused)))
    )
    blocks.refresh_enclosing_regions(state, producer)
    if buffer.data in touched(state.sref(scope.stmt).stmt).all:
        raise ScheduleError(f"{buffer.name} is used outside the two blocks too", at=[producer, consumer])
    blocks.free_buffer(state, buffer, producer)


def _last_producer(sref: StmtSRef[Block], scope: Block) -> BlockRealize:
    siblings, inputs = child_blocks(scope), touched(sref.stmt).reads
    for realize in reversed(siblings[: siblings.index(sref.realize)]):
        if not inputs.isdisjoint(touched(realize).writes):
            return realize
    raise ScheduleError(f"no earlier block writes what block {sref.stmt.name_hint} reads", at=[sref.stmt])


def _innermost_writer(realize: BlockRealize, memories: Set[Var]) -> BlockRealize:
    """The block that does the writing for a blockized one."""
    writers = [inner for inner in child_blocks(realize.block) if not memories.isdisjoint(touched(inner).writes)]
    return _innermost_writer(writers[0], memories) if len(writers) == 1 else realize


def _narrowed(sref: StmtSRef[Stmt], clauses: Sequence[PrimExpr]) -> PrimExpr:
    """The predicate at `sref` with more clauses, less those of its own that they imply."""
    assert isinstance(sref.stmt, BlockRealize)
    if not clauses:
        return sref.stmt.predicate
    own, known = ops.conjuncts(sref.stmt.predicate), sref.known.assuming(*clauses)
    is_pure = all(test.is_pure for test in (*own, *clauses))  # else an earlier clause may guard a later one's load
    return ops.all_of([*[test for test in own if not (is_pure and known.can_prove(test))], *clauses])
