"""Undoing the fuses and splits of a nest. Its result stays, and proofs about it get far cheaper."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from tvmlite.analysis.context import Context
from tvmlite.analysis.independence import is_one_sum, separating_loops
from tvmlite.analysis.memory import pointers, touched
from tvmlite.analysis.operations import by_memory, operations_in
from tvmlite.arith.analyzer import Analyzer
from tvmlite.arith.linear import Linear
from tvmlite.ir import ops
from tvmlite.ir.expr import LT, FloorDiv, FloorMod, PrimExpr, Var
from tvmlite.ir.stmt import Block, BlockRealize, BufferStore, DeclBuffer, For, Stmt, nest, serial
from tvmlite.ir.traversal import subexpressions, substitute, vars_used, walk
from tvmlite.schedule.sref import StmtSRef


def plain_nest(stmt: Stmt) -> tuple[list[For], Stmt]:
    """The loops that each hold just the next, and what the last holds."""
    loops = []
    while isinstance(stmt, For):
        loops.append(stmt)
        stmt = stmt.body
    return loops, stmt


def untangled(stmt: Stmt, around: StmtSRef[Stmt]) -> Stmt:
    """A nest around one block, with as few divisions in its bindings as cutting its loops anew can leave."""
    loops, leaf = plain_nest(stmt)
    is_box = all(ops.as_int(loop.min) == 0 and (ops.as_int(loop.extent) or 0) > 0 for loop in loops)
    if not is_box or not isinstance(leaf, BlockRealize) or vars_used(leaf.block) & {loop.loop_var for loop in loops}:
        return stmt
    joined = partial(_joined, in_any_order=any(_divisions(leaf)) and _runs_in_any_order(stmt, loops, around))
    for step in (joined, _shortened, _cut):
        while found := step(loops, leaf):
            loops, leaf = found
    return nest(loops, leaf)


_Nest = tuple[list[For], BlockRealize]


def _runs_in_any_order(stmt: Stmt, loops: Sequence[For], around: StmtSRef[Stmt]) -> bool:
    """Whether each buffer that the nest writes is one sum, or has an element to each instance."""
    parts = list(walk(stmt))  # the loops, the realize, the block, and what that holds
    inner, outer = parts[len(loops) + 2 :], [*parts, around.stmt, *[sref.stmt for sref in around.outward()]]
    if not all(isinstance(part, BufferStore) and not pointers(part) for part in inner) or any(map(_makes_views, outer)):
        return False
    written = touched(stmt).writes
    return all(
        is_one_sum(users, memory, 0) or len(separating_loops(users, memory, 0, len(loops))) == len(loops)
        for memory, users in by_memory(operations_in(stmt, Context(around.known), written)).items()
        if memory in written
    )


def _makes_views(stmt: Stmt) -> bool:
    return isinstance(stmt, DeclBuffer) or (isinstance(stmt, Block) and bool(stmt.match_buffers))


def _divisions(leaf: BlockRealize) -> Iterator[tuple[Linear, int]]:
    for part in subexpressions(*leaf.iter_values, leaf.predicate):
        if isinstance(part, FloorDiv | FloorMod) and (divisor := ops.as_int(part.b)):
            yield Analyzer().exact(part.a), divisor


def _extent(loop: For) -> int:
    return ops.as_int(loop.extent) or 0


def _over(loops: list[For], leaf: BlockRealize, values: dict[Var, PrimExpr]) -> _Nest:
    known = Analyzer().inside(*loops)
    *bindings, test = (known.simplify(substitute(part, values)) for part in (*leaf.iter_values, leaf.predicate))
    return loops, replace(leaf, iter_values=tuple(bindings), predicate=test)


def _joined(loops: Sequence[For], leaf: BlockRealize, in_any_order: bool) -> _Nest | None:
    """Two loops that are divided as one number become one."""
    for high, low in itertools.permutations(loops, 2) if in_any_order else itertools.pairwise(loops):
        a, b, step = high.loop_var, low.loop_var, _extent(low)
        if any(b in form.terms and form.terms.get(a) == form.terms[b] * step for form, _ in _divisions(leaf)):
            both = serial(a.fresh(), _extent(high) * step)
            rest = [both if loop is high else loop for loop in loops if loop is not low]
            return _over(rest, leaf, {a: both.loop_var // step, b: both.loop_var % step})
    return None


def _shortened(loops: Sequence[For], leaf: BlockRealize) -> _Nest | None:
    for clause in ops.conjuncts(leaf.predicate):
        for n, loop in enumerate(loops):
            if isinstance(clause, LT) and clause.a is loop.loop_var and 0 < (ops.as_int(clause.b) or 0) < _extent(loop):
                return _over([*loops[:n], replace(loop, extent=clause.b), *loops[n + 1 :]], leaf, {})
    return None


def _cut(loops: Sequence[For], leaf: BlockRealize) -> _Nest | None:
    """A loop that is divided becomes one over the quotient and one over the remainder."""
    for form, divisor in _divisions(leaf):
        for n, loop in enumerate(loops):
            var, extent = loop.loop_var, _extent(loop)
            if form.terms.get(var) == 1 and 1 < divisor < extent and extent % divisor == 0:
                high, low = serial(var.fresh("_0"), extent // divisor), serial(var.fresh("_1"), divisor)
                return _over(
                    [*loops[:n], high, low, *loops[n + 1 :]], leaf, {var: high.loop_var * divisor + low.loop_var}
                )
    return None
