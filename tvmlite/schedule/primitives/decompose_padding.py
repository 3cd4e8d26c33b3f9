"""Splitting a block that pads, `B[v] = if_then_else(inside, x, constant)`, into a fill and a copy with no test."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tvmlite.analysis.regions import with_inferred_regions
from tvmlite.arith.analyzer import Analyzer, is_index_comparison, negated
from tvmlite.ir import ops
from tvmlite.ir.buffer import Range
from tvmlite.ir.expr import GE, GT, PrimExpr, Var
from tvmlite.ir.stmt import Block, BlockRealize, BufferStore, For, LetStmt, Stmt, nest, sequence
from tvmlite.ir.traversal import Renewer, map_statements, substitute, vars_used, walk
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockLike, BlockRV, LoopRV
from tvmlite.schedule.primitive import primitive, would_accept
from tvmlite.schedule.primitives.block_layout import Reindexer
from tvmlite.schedule.rewrite import blocks
from tvmlite.schedule.sref import StmtSRef
from tvmlite.schedule.state import State, block_source, loop_source


@primitive("DecomposePadding")
def decompose_padding(state: State, block: BlockLike, loop: LoopRV) -> BlockRV:
    """Fill with the constant just before `loop`, and leave the block only the instances that are inside."""
    return state.block_handle(_decompose(state, state.block(block), state.loop(loop)))


@primitive("CanDecomposePadding", pure=True)
def can_decompose_padding(state: State, block: BlockLike, loop: LoopRV) -> bool:
    """Whether `decompose_padding` would be accepted."""
    state.block(block), state.loop(loop)
    return would_accept(state, decompose_padding, block, loop)


def _decompose(state: State, sref: StmtSRef[Block], outer: StmtSRef[For]) -> Block:
    block = sref.stmt
    store = blocks.lone_store(block, "be split into a fill and a copy")
    inside, value, constant = _padding_pattern(block, store)
    loops = _loops_from(outer, sref)
    units = {loop.loop_var: loop.min for loop in outer.loops if ops.as_int(loop.extent) == 1}
    realize = replace(sref.realize, iter_values=tuple(substitute(v, units) for v in sref.realize.iter_values))

    copy, pad = replace(store, value=value), store.fresh(value=constant)
    filler = with_inferred_regions(replace(block, name_hint=f"{block.name_hint}_pad_const", body=pad))
    fill = Renewer().stmt(nest(loops, replace(realize, block=filler)))

    def with_fill(new: BlockRealize, shorter: dict[object, PrimExpr]) -> Stmt:
        def edit(stmt: Stmt) -> Stmt:
            if isinstance(stmt, For) and stmt.uid in shorter:
                return replace(stmt, min=ops.const(0), extent=shorter[stmt.uid])
            return new if stmt is sref.realize else stmt

        return sequence([fill, map_statements(outer.stmt, edit)])

    call = f"sch.decompose_padding({block_source(block, state.before)}, "
    state.instead = lambda: [f"{call}{loop_source(state.before, inner)})" for inner in loops[1:]]
    own = [loop for loop in loops if loop not in sref.alone().loops]
    state.replace(outer, with_fill(*_interior(sref, replace(realize, block=replace(block, body=copy)), own, inside)))
    return next(part for part in walk(fill) if isinstance(part, Block))


def _padding_pattern(block: Block, store: BufferStore) -> tuple[PrimExpr, PrimExpr, PrimExpr]:
    """Where the block is inside, what it stores there, and what it stores elsewhere."""
    choice = store.value
    if choice.is_choice:
        test, first, second = choice.operands
        for inside, value, constant in ((test, first, second), (negated(test), second, first)):
            if test.dtype == "bool" and test.is_pure and constant.is_pure and not constant.vars:
                return inside, value, constant
    raise ScheduleError(
        f"block {block.name_hint} does not pad: it must store T.if_then_else(test on its axes, value, constant)",
        at=[block],
    )


def _loops_from(outer: StmtSRef[For], sref: StmtSRef[Block]) -> list[For]:
    """The loops from `outer` down to the block."""
    loop, block = outer.stmt, sref.stmt
    if loop not in sref.loops:
        raise ScheduleError(f"loop {loop.loop_var} is not a loop of block {block.name_hint}", at=[loop, block])
    if any(isinstance(around.stmt, LetStmt) for around in sref.outward() if around.is_within(loop)):
        raise ScheduleError(f"a let stands between loop {loop.loop_var} and block {block.name_hint}", at=[loop, block])
    return sref.loops[len(outer.loops) :]


def _interior(
    sref: StmtSRef[Block], realize: BlockRealize, own_loops: Sequence[For], inside: PrimExpr
) -> tuple[BlockRealize, dict[object, PrimExpr]]:
    """The block where `inside` holds, with axes from zero; and new extents for the loops that can shrink with them."""
    block, outside = realize.block, sref.alone().known
    ranges, loops = blocks.axis_ranges(block), {loop.loop_var: loop for loop in own_loops}
    axes, values, shorter = [], [], {}
    shifted_axes: dict[Var, PrimExpr] = {}
    shifted_loops: dict[Var, PrimExpr] = {}
    for axis, value in zip(block.iter_vars, realize.iter_values, strict=True):
        span = _narrowed(axis.var, ranges, inside, outside)
        axes.append(axis if span is axis.dom else replace(axis, dom=Range.from_min_extent(0, span.extent)))
        if span is not axis.dom:
            shifted_axes[axis.var] = axis.var + span.min
            loop = loops.get(value) if isinstance(value, Var) else None
            if loop is not None and _runs_only_axis(loop, axis.dom, realize, sref.loops):
                shorter[loop.uid], shifted_loops[loop.loop_var] = span.extent, value + span.min
            else:
                value = outside.simplify(value - span.min) if value.vars else value - span.min
        values.append(value)
    known = outside.inside(
        *[
            replace(loop, min=ops.const(0), extent=shorter[loop.uid]) if loop.uid in shorter else loop
            for loop in sref.loops[len(sref.alone().loops) :]
        ]
    )
    tests = [_rising(substitute(test, realize.bindings)) for test in ops.conjuncts(inside)]
    tests = [substitute(test, shifted_loops) for test in (*tests, *ops.conjuncts(realize.predicate))]
    new = Reindexer(shifted_axes, Analyzer()).stmt(block)
    assert isinstance(new, Block)
    new = with_inferred_regions(replace(new, iter_vars=tuple(axes)))
    predicate = ops.all_of(test for test in tests if not known.can_prove(test))
    return replace(realize, iter_values=tuple(values), predicate=predicate, block=new), shorter


def _narrowed(axis: Var, ranges: dict[Var, Range], inside: PrimExpr, known: Analyzer) -> Range:
    """The part of an axis's range that the clauses of `inside` on it alone allow; the range itself if that is all."""
    whole = ranges[axis]
    low, stop = whole.min, whole.stop
    for fact in [fact for test in ops.conjuncts(inside) for fact in Analyzer().inequalities(test)]:
        moving, rest = fact.varying(ranges.keys())
        if moving.terms == {axis: 1}:
            low = known.simplify(ops.maximum(low, known.build(-rest, axis.dtype)))
        elif moving.terms == {axis: -1}:
            stop = known.simplify(ops.minimum(stop, known.build(rest + 1, axis.dtype)))
    is_whole = known.can_prove_equal(low, whole.min) and known.can_prove_equal(stop, whole.stop)
    return whole if is_whole or known.can_prove(stop <= low) else Range(low, known.simplify(stop - low))


def _runs_only_axis(loop: For, span: Range, realize: BlockRealize, loops: Sequence[For]) -> bool:
    uses = [*realize.iter_values, *[other.range.stop for other in loops]]
    return (
        (loop.min, loop.extent) == (span.min, span.extent)
        and sum(loop.loop_var in expr.vars for expr in uses) == 1
        and loop.loop_var not in vars_used(realize.block)
    )


def _rising(test: PrimExpr) -> PrimExpr:
    """`a >= b` as `b <= a`, which is how TVM has it."""
    if isinstance(test, GE | GT) and is_index_comparison(test):
        return test.b <= test.a if isinstance(test, GE) else test.b < test.a
    return test
