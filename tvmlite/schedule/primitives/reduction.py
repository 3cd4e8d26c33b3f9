"""Taking the init out of a reduction."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from tvmlite.analysis.memory import touched
from tvmlite.analysis.regions import with_inferred_regions
from tvmlite.arith.analyzer import negated
from tvmlite.ir import ops
from tvmlite.ir.expr import PrimExpr, Var
from tvmlite.ir.stmt import Block, BlockRealize, For, IfThenElse, nest
from tvmlite.ir.traversal import Renewer, Rewriter, substitute, vars_used
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockLike, BlockRV, LoopRV
from tvmlite.schedule.primitive import primitive
from tvmlite.schedule.rewrite.tiles import copied_loops, needed_loops
from tvmlite.schedule.sref import StmtSRef
from tvmlite.schedule.state import State, block_source


@primitive("DecomposeReduction")
def decompose_reduction(state: State, block: BlockLike, loop: LoopRV) -> BlockRV:
    """Take the init out of a reduction, as a block `<name>_init` just before `loop`. The rest is `<name>_update`."""
    sref, target = state.nested_block(block), state.loop(loop)
    realize, reduction, loops = sref.realize, sref.stmt, sref.loops

    def instead() -> Iterator[str]:
        name = block_source(reduction, state.before)
        return (f"sch.decompose_reduction({name}, sch.get_loops({name})[{n}])" for n in reversed(range(len(loops))))

    if reduction.init is None:
        raise ScheduleError(f"block {reduction.name_hint} has no T.init", at=[reduction])
    if target.stmt not in loops:
        raise ScheduleError(
            f"loop {target.stmt.loop_var} is not one of the loops of block {reduction.name_hint}",
            at=[target.stmt, reduction],
            instead=instead,
        )
    depth = loops.index(target.stmt)
    spatial_vars, reduce_vars = loop_roles(realize)
    for outer in loops[:depth]:
        if outer.loop_var in reduce_vars - spatial_vars and ops.as_int(outer.extent) != 1:
            raise ScheduleError(
                f"the init would run again in each iteration of the reduce loop {outer.loop_var}; choose that "
                "loop or one outside it",
                at=[outer, target.stmt],
                instead=instead,
            )

    kept = needed_loops(loops[depth:], spatial_vars)
    first = {other.loop_var: other.min for other in loops[depth:] if other not in kept}
    copies, renamed = copied_loops(kept, "_init")
    init = _init_block(sref, renamed, first)
    if tests := _branch_conditions(sref, target.stmt):
        tests = [substitute(substitute(test, first), renamed) for test in tests]
        init = replace(init, predicate=ops.all_of([*tests, init.predicate]))
    if nonempty := [
        other.extent > 0
        for other in loops[depth:]
        if other not in kept and not target.known.can_prove(other.extent > 0)
    ]:
        init = replace(
            init,
            predicate=ops.all_of(
                [init.predicate, *[substitute(substitute(test, first), renamed) for test in nonempty]]
            ),
        )
    written = {region.buffer for region in reduction.writes}
    reads = (*reduction.writes, *[region for region in reduction.reads if region.buffer not in written])
    update = replace(reduction, name_hint=f"{reduction.name_hint}_update", init=None, reads=reads)
    moved = nest(copies, init)
    if free := sref.left_behind(target, vars_used(moved) | touched(moved).all):
        raise ScheduleError(
            f"the init uses {', '.join(free)}, which is defined inside loop {target.stmt.loop_var}",
            at=[reduction],
            instead=instead,
        )
    state.instead = instead
    state.replace(sref, update)
    target = state.sref(target.stmt)
    state.replace(target, moved, target.stmt)
    return state.block_handle(init.block)


def _branch_conditions(sref: StmtSRef[Block], loop: For) -> list[PrimExpr]:
    """What the ifs between a loop and a block inside it require, outermost first."""
    return [
        negated(inner.above.stmt.condition) if inner.position else inner.above.stmt.condition
        for inner in reversed([sref, *sref.outward()])
        if inner.above and isinstance(inner.above.stmt, IfThenElse) and inner.is_within(loop)
    ]


def loop_roles(realize: BlockRealize) -> tuple[set[Var], set[Var]]:
    """The variables in the bindings of a block's spatial axes, and in those of its reduce axes."""
    roles: tuple[set[Var], set[Var]] = set(), set()
    for axis, value in zip(realize.block.iter_vars, realize.iter_values, strict=True):
        roles[axis.is_reduce].update(value.vars)
    return roles


def predicate_at(sref: StmtSRef[Block], first: Mapping[Var, PrimExpr]) -> PrimExpr:
    """A block's predicate with some loops at their first iteration, less the clauses that then always hold."""
    assert sref.above is not None
    known = sref.above.known
    clauses = [(clause, substitute(clause, first)) for clause in ops.conjuncts(sref.realize.predicate)]
    return ops.all_of(new for old, new in clauses if new is old or not known.can_prove(new))


def _init_block(sref: StmtSRef[Block], renamed: Mapping[Var, PrimExpr], first: Mapping[Var, PrimExpr]) -> BlockRealize:
    reduction, bindings = sref.stmt, sref.realize.bindings
    assert reduction.init is not None
    axes = tuple(axis for axis in reduction.iter_vars if not axis.is_reduce)
    starts = {axis.var: axis.dom.min for axis in reduction.iter_vars if axis.is_reduce}
    body = Rewriter({**starts, **renamed, **first}).stmt(reduction.init)
    windows = tuple(window for window in reduction.match_buffers if window.buffer.data in touched(body).all)
    if not touched(body).all.isdisjoint(b.data for b in reduction.alloc_buffers):
        raise ScheduleError(f"the init of block {reduction.name_hint} uses a buffer of the block's own", at=[reduction])
    block = Block(
        axes,
        reduction.reads,
        reduction.writes,
        f"{reduction.name_hint}_init",
        body,
        match_buffers=windows,
        annotations=reduction.annotations,
    )
    renewed = Renewer().stmt(with_inferred_regions(block))
    assert isinstance(renewed, Block)
    values = tuple(substitute(bindings[axis.var], renamed) for axis in axes)
    return BlockRealize(values, substitute(predicate_at(sref, first), renamed), renewed)
