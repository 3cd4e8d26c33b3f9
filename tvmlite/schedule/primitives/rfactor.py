"""Splitting a reduction into partial results, one for each iteration of a loop, and their total."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from tvmlite.analysis.context import ranges_of
from tvmlite.analysis.memory import touched
from tvmlite.analysis.reductions import (
    IDEMPOTENT,
    Accumulation,
    accumulation,
    combine,
    identity_of,
    separate_accumulations,
    store_together,
    tuple_reduction,
)
from tvmlite.analysis.regions import with_inferred_regions
from tvmlite.arith.solve import determined
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import BufferLoad, PrimExpr, Var
from tvmlite.ir.stmt import (
    AxisKind,
    Block,
    BlockRealize,
    BufferStore,
    For,
    IterVar,
    SeqStmt,
    Stmt,
    nest,
    sequence,
    statements,
)
from tvmlite.ir.traversal import Rewriter, map_statements, substitute, vars_used
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockRV, LoopRV
from tvmlite.schedule.primitive import primitive
from tvmlite.schedule.primitives.reduction import loop_roles, predicate_at
from tvmlite.schedule.rewrite.private_copies import factor_rolled, factor_scatter, inserted
from tvmlite.schedule.rewrite.rolled import repaired_sums
from tvmlite.schedule.rewrite.tiles import copied_loops
from tvmlite.schedule.sref import StmtSRef, child_blocks
from tvmlite.schedule.state import Advice, State, loop_source


@dataclass(frozen=True, eq=False)
class _Reduction:
    """A block's body as `targets = combine(targets, terms)`, with a combiner that allows any order."""

    targets: Sequence[BufferLoad]
    terms: Sequence[PrimExpr]
    starts: Sequence[PrimExpr]  # values that a partial result may start from
    update: Callable[[Sequence[BufferLoad], Sequence[PrimExpr]], Stmt]


@primitive("RFactor")
def rfactor(state: State, loop: LoopRV, factor_axis: int) -> BlockRV:
    """Give each iteration of a reduce loop a result of its own, in a new buffer, and then combine those.

    The loop becomes spatial in the new block `<name>_rf`, and dimension `factor_axis` of the new buffer.
    """
    target = state.loop(loop)
    factored, inside = target.stmt, child_blocks(target.stmt)
    if len(inside) > 1:  # the others may be its producers
        inside = tuple(realize for realize in inside if factored.loop_var in loop_roles(realize)[1])
    if len(inside) != 1:
        raise ScheduleError(f"loop {factored.loop_var} must hold one reduction, but holds {len(inside)}", at=[factored])
    sref = state.sref(inside[0].block)
    reduction = _reduction_of(block := sref.stmt)
    rank = len(reduction.targets[0].indices)
    if not isinstance(factor_axis, int) or not -rank - 1 <= factor_axis <= rank:
        raise ScheduleError(f"factor_axis must be from {-rank - 1} to {rank}, not {factor_axis!r}", at=[block])
    axis = factor_axis % (rank + 1)
    if (pair := tuple_reduction(block)) and pair.relies_on_order:
        state.wording = lambda cause: (
            f"{cause}; block {block.name_hint} breaks ties by arrival, and so not in any order"
        )
    summed = {own.var for own in block.iter_vars if own.is_reduce}
    if not all(index.is_pure and index.vars.isdisjoint(summed) for index in reduction.targets[0].indices):
        return state.block_handle(factor_scatter(state, sref, target, axis))
    if repaired_sums(factored):
        return state.block_handle(factor_rolled(state, sref, target, axis))
    return state.block_handle(_factor(state, sref, factored, reduction, axis))


def _factor(state: State, sref: StmtSRef[Block], factored: For, reduction: _Reduction, axis: int) -> Block:
    block, scope = sref.stmt, state.scope_of(sref)
    summing = _summing_loops(
        sref, factored, lambda: (f"sch.rfactor({loop_source(state.before, other)}, 0)" for other in sref.loops)
    )
    top = min([sref.alone(), state.sref(summing[0]).alone()], key=lambda own: len(own.loops))
    chain = sref.loops[len(top.loops) :]
    buffers = [
        t.buffer.like(f"{t.buffer.name}.rf", shape=inserted(t.buffer.shape, axis, factored.extent))
        for t in reduction.targets
    ]
    lane = Var(f"v{factored.loop_var.name}", factored.loop_var.dtype)
    partials = [
        BufferLoad(b, inserted(t.indices, axis, lane - factored.min))
        for b, t in zip(buffers, reduction.targets, strict=True)
    ]
    partial = _partial_block(sref, factored, lane, reduction, partials)
    others = {own.loop_var: own.min for own in summing if own is not factored}
    copies, renamed = copied_loops([own for own in chain if own.loop_var not in others])
    spatial = [a for a in block.iter_vars if not a.is_reduce]
    total = replace(
        block,
        iter_vars=(IterVar(factored.range, lane, AxisKind.REDUCE), *spatial),
        body=reduction.update(reduction.targets, partials),
    )
    fresh = Rewriter(
        {a.var: a.var.fresh() for a in total.iter_vars} | {a.var: a.dom.min for a in block.iter_vars if a.is_reduce}
    )
    renewed = fresh.stmt(total)
    assert isinstance(renewed, Block)
    values = [factored.loop_var, *[sref.realize.bindings[a.var] for a in spatial]]
    runs = predicate_at(sref, others)
    known = top.known.inside(*[own for own in chain if own.loop_var not in others]).assuming(runs)
    nonempty = [own.extent > 0 for own in summing if own is not factored and not known.can_prove(own.extent > 0)]
    write_back = BlockRealize(
        tuple(substitute(v, renamed) for v in values),
        substitute(ops.all_of([runs, *nonempty]), renamed),
        _reading_in_order(renewed, buffers),
    )
    partial_nest = map_statements(top.stmt, lambda stmt: partial if stmt is sref.realize else stmt)
    if top.stmt is sref.alone().stmt and (outermost := _loop_to_precede(sref, reduction)):
        outer, names = copied_loops(top.loops)
        state.replace(top, nest(copies, write_back))
        outermost = state.sref(outermost.stmt)
        state.replace(outermost, nest(outer, Rewriter(names).stmt(partial_nest)), outermost.stmt)
    else:
        state.replace(top, partial_nest, nest(copies, write_back))
    state.allocate(scope.stmt, *buffers)
    return partial.block


def _loop_to_precede(sref: StmtSRef[Block], reduction: _Reduction) -> StmtSRef[Stmt] | None:
    """The outermost of the loops that a block shares with others, if its partial results can be made before it."""
    shared = sref.alone().loops
    if not shared or child_blocks(shared[0])[0] is not sref.realize:
        return None
    path = list(takewhile(lambda around: around.stmt is not shared[0], sref.outward()))
    if not all(isinstance(around.stmt, For | SeqStmt | BlockRealize) for around in path):
        return None
    inputs = touched(sref.stmt).reads - {target.buffer.data for target in reduction.targets}
    ranges = ranges_of(sref.loops)
    element = [substitute(index, sref.realize.bindings) for index in reduction.targets[0].indices]
    is_free = (
        inputs.isdisjoint(touched(shared[0]).writes)
        and all(loop.min.is_pure and loop.extent.is_pure for loop in sref.loops)
        and determined(element, ranges, sref.known) >= {loop.loop_var for loop in shared}
    )
    return path[-1].above if is_free else None


def _reading_in_order(block: Block, buffers: Sequence[Buffer]) -> Block:
    """`block` with its regions inferred, and the reads of `buffers` first and in that order."""
    block, rank = with_inferred_regions(block), {buffer: n for n, buffer in enumerate(buffers)}
    return replace(block, reads=tuple(sorted(block.reads, key=lambda read: rank.get(read.buffer, len(rank)))))


def _reduction_of(block: Block) -> _Reduction:
    inits = [part for part in statements(block.init) if isinstance(part, BufferStore)] if block.init else []
    if (block.init and len(inits) != len(statements(block.init))) or block.match_buffers or block.alloc_buffers:
        raise ScheduleError(
            f"block {block.name_hint} is not a reduction with a T.init made of plain stores", at=[block]
        )
    seeds = {init.target: init.value for init in inits}
    if (sums := _accumulations(block)) and (
        not block.init or (seeds.keys() == sums.keys() and len(inits) == len(sums))
    ):

        def update(targets: Sequence[BufferLoad], terms: Sequence[PrimExpr]) -> Stmt:
            triples = zip(sums.values(), targets, terms, strict=True)
            return store_together(targets, [combine(own.combiner, target, term) for own, target, term in triples])

        terms = [own.term for own in sums.values()]
        return _Reduction(
            list(sums), terms, [_start(own, seeds.get(target, target)) for target, own in sums.items()], update
        )
    pair = tuple_reduction(block)
    starts = {target: seed for target, seed in seeds.items() if seed.is_pure and not seed.vars}
    if pair and starts.keys() == {own.target for own in pair.stores}:
        targets = [own.target for own in pair.stores]
        return _Reduction(targets, pair.terms, [starts[target] for target in targets], pair.update)
    raise ScheduleError(
        f"the update of block {block.name_hint} is not known to give the same result in any order; "
        "that takes a combiner that can be proved associative and commutative, "
        "or an argmax or argmin that breaks ties by index",
        at=[block],
    )


def _accumulations(block: Block) -> dict[BufferLoad, Accumulation] | None:
    if not isinstance(block.body, BufferStore):
        return separate_accumulations(block)
    found = accumulation(block.body)
    return {block.body.target: found} if found else None


def _start(own: Accumulation, seed: PrimExpr) -> PrimExpr:
    """What each partial result starts from: the init's value, if that may count more than once."""
    may_repeat = seed.is_pure and not seed.vars and own.combiner in IDEMPOTENT
    return seed if may_repeat else identity_of(own.combiner, seed.dtype)


def _summing_loops(sref: StmtSRef[Block], factored: For, instead: Advice) -> list[For]:
    """The reduce loops, if they are such that the partial results have a shape and a start."""
    realize, block = sref.realize, sref.stmt
    spatial_vars, reduce_vars = loop_roles(realize)
    if ops.as_int(factored.extent) == 1 and factored.loop_var not in spatial_vars:
        reduce_vars.add(factored.loop_var)  # a binding need not mention a unit loop
    summing = [loop for loop in sref.loops if loop.loop_var in reduce_vars]

    def refuse(cause: str) -> ScheduleError:
        return ScheduleError(cause, at=[factored, block], instead=instead)

    if factored not in summing:
        raise refuse(f"loop {factored.loop_var} is not a reduce loop of block {block.name_hint}")
    for loop in summing:
        if loop.loop_var in spatial_vars:
            raise refuse(f"loop {loop.loop_var} runs over spatial and reduce axes at once")
    variables = ranges_of(sref.loops).keys()
    if not all((loop.min.vars | loop.extent.vars).isdisjoint(variables) and loop.extent.is_pure for loop in summing):
        raise refuse("the range of a reduce loop depends on another loop")
    if not vars_used(block).isdisjoint(variables) or not realize.predicate.is_pure:
        raise refuse(f"block {block.name_hint} uses a loop variable directly, or its guard reads memory")
    return summing


def _partial_block(
    sref: StmtSRef[Block], factored: For, lane: Var, reduction: _Reduction, partials: Sequence[BufferLoad]
) -> BlockRealize:
    """The block with the factored loop as a spatial axis. An axis made of that loop and others is taken apart."""
    block, bindings = sref.stmt, sref.realize.bindings
    axes = [IterVar(factored.range, lane, AxisKind.SPATIAL)]
    loop_axes: dict[Var, PrimExpr] = {factored.loop_var: lane}
    taken_apart: dict[Var, PrimExpr] = {}
    bound: list[PrimExpr] = [factored.loop_var]
    for axis in block.iter_vars:
        value = bindings[axis.var]
        if factored.loop_var not in value.vars:
            axes.append(axis)
            bound.append(value)
            continue
        for loop in [loop for loop in sref.loops if loop.loop_var in value.vars and loop.loop_var not in loop_axes]:
            loop_axes[loop.loop_var] = var = Var(f"v{loop.loop_var.name}", loop.loop_var.dtype)
            axes.append(IterVar(loop.range, var, AxisKind.REDUCE))
            bound.append(loop.loop_var)
        taken_apart[axis.var] = substitute(value, loop_axes)
    terms = [substitute(term, taken_apart) for term in reduction.terms]

    def stores(values: Sequence[PrimExpr]) -> Stmt:
        return sequence(BufferStore(p.buffer, value, p.indices) for p, value in zip(partials, values, strict=True))

    has_sum = any(axis.is_reduce for axis in axes)
    body, init = (reduction.update(partials, terms), stores(reduction.starts)) if has_sum else (stores(terms), None)
    partial = Block(tuple(axes), (), (), f"{block.name_hint}_rf", body, init, annotations=block.annotations)
    return BlockRealize(
        tuple(bound), sref.realize.predicate, _reading_in_order(partial, [r.buffer for r in block.reads])
    )
