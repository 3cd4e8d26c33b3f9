"""A loop ends where its guards let nothing more run, as in the last tile of an uneven split."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import replace
from typing import TypeAlias

from tvmlite.analysis.context import function_context
from tvmlite.arith.analyzer import Analyzer, negated
from tvmlite.arith.linear import Linear
from tvmlite.ir import dtypes, ops
from tvmlite.ir.expr import Call, PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import Allocate, Block, BlockRealize, For, ForKind, IfThenElse, LetStmt, SeqStmt, Stmt
from tvmlite.ir.traversal import own_expressions, subexpressions, walk, with_children

_Needs: TypeAlias = dict[frozenset[tuple[PrimExpr, int]], Linear]  # sums that are not negative if anything runs
_LONGEST_TILE = 16  # a shorter loop may be unrolled to keep a tile in registers, which takes a constant extent


def trim_loops(func: PrimFunc) -> PrimFunc:
    return func.with_body(_trimmed(func.body, function_context(func).outermost, set())[0])


def _trimmed(stmt: Stmt, known: Analyzer, by_lane: Set[Var]) -> tuple[Stmt, _Needs]:
    if isinstance(stmt, For):
        by_lane = _lane_vars(stmt) if stmt.kind == ForKind.VECTORIZED else by_lane
        body, needs = _trimmed(stmt.body, known.inside(stmt), by_lane)
        return _loop(stmt if body is stmt.body else replace(stmt, body=body), needs, known, by_lane)
    if isinstance(stmt, IfThenElse):
        tests = (stmt.condition, negated(stmt.condition))
        parts = [
            _trimmed(child, known.assuming(test), by_lane) for child, test in zip(stmt.children, tests, strict=False)
        ]
        needs = {} if stmt.else_case else parts[0][1] | _facts(stmt.condition)
    else:
        parts = [_trimmed(child, known, by_lane) for child in stmt.children]
        needs = _facts(stmt.predicate) if isinstance(stmt, BlockRealize) else {}
    if isinstance(stmt, SeqStmt | Allocate) and parts:
        shared = [key for key in parts[0][1] if all(key in own for _, own in parts)]
        needs = {key: max((own[key] for _, own in parts), key=lambda fact: fact.constant) for key in shared}
    if needs and any(isinstance(part, Call) and part.is_opaque for part in subexpressions(*own_expressions(stmt))):
        needs = {}  # the call is made even where nothing else runs
    return with_children(stmt, [part for part, _ in parts]), needs


def _lane_vars(lanes: For) -> set[Var]:
    """The variables that may differ between lanes, which all have to go through an inner loop together."""
    parts = list(walk(lanes.body))
    axes = {axis.var for part in parts if isinstance(part, Block) for axis in part.iter_vars}
    return {lanes.loop_var, *axes, *[part.var for part in parts if isinstance(part, LetStmt)]}


def _facts(test: PrimExpr) -> _Needs:
    """A sum that the test widens is left out, since it may not fit the type of its variables."""
    return {
        frozenset(fact.terms.items()): fact
        for clause in ops.conjuncts(test)
        if clause.is_pure
        for fact in Analyzer().inequalities(clause)
        if all(isinstance(atom, Var) and atom.dtype == clause.operands[0].dtype for atom in fact.terms)
    }


def _loop(loop: For, needs: _Needs, known: Analyzer, by_lane: Set[Var]) -> tuple[For, _Needs]:
    var, start, whole = loop.loop_var, ops.as_int(loop.min), ops.as_int(loop.extent)
    has_loops = any(isinstance(part, For) and part.kind == ForKind.SERIAL for part in walk(loop.body))
    outer: _Needs = {}
    for fact in needs.values() if start is not None and loop.extent.is_pure else ():
        scale = -fact.terms.get(var, 0)
        if scale >= 0:
            first = fact.without(var) - scale * (start or 0)
            outer[frozenset(first.terms.items())] = first
        if scale > 0 and whole is not None and loop.kind == ForKind.SERIAL and _fits(first, var, known):
            count = known.simplify(ops.minimum(loop.extent, known.build(first, var.dtype) // scale + 1))
            if count.vars.isdisjoint(by_lane) and (not count.vars or whole > _LONGEST_TILE or has_loops):
                loop = replace(loop, extent=count)
    return loop, outer


def _fits(form: Linear, var: Var, known: Analyzer) -> bool:
    """Sizes less positions cannot overflow the type that they all have."""
    sizes = [atom for atom, scale in form.terms.items() if scale > 0]
    is_alike = all(atom.dtype == var.dtype and known.can_prove(atom >= 0) for atom in form.terms)
    least, most = dtypes.integer_range(var.dtype)
    return is_alike and sum(form.terms[size] for size in sizes) <= 1 and least <= form.constant < (0 if sizes else most)
