"""Full tiles run without guards. A loop is separated into the iterations where a guard surely holds and the rest.

This serves the guards of uneven splits, the if_then_else of padding, and the test for a reduction's first step.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tvmlite.analysis.context import function_context
from tvmlite.arith.analyzer import INDEX_TYPES, Analyzer, is_index_comparison, negated
from tvmlite.arith.intervals import Sweep
from tvmlite.arith.linear import Linear
from tvmlite.ir import ops
from tvmlite.ir.buffer import Range
from tvmlite.ir.expr import EQ, Or, PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.node import cached_on_node
from tvmlite.ir.stmt import Allocate, For, ForKind, IfThenElse, LetStmt, SeqStmt, Stmt, sequence
from tvmlite.ir.traversal import own_expressions, subexpressions, walk, with_children
from tvmlite.lowering.simplify import simplified

_EDGE_LEVELS = 2  # an edge of an edge is not separated further, so n tails make about n * n / 2 copies
_MAX_STATEMENTS = 400  # in a body that is still copied
_LONG = 24  # iterations


class _Group(NamedTuple):
    """Facts with the same terms, under which some tests always go their usual way."""

    facts: list[Linear]
    tests: set[PrimExpr]

    def concerns(self, stmt: Stmt) -> bool:
        return any(not self.tests.isdisjoint(ops.conjuncts(test)) for test, _ in _tests(stmt, {}))


def separate_edges(func: PrimFunc) -> PrimFunc:
    return func.with_body(_separated(func.body, function_context(func).outermost, _EDGE_LEVELS))


def _separated(stmt: Stmt, known: Analyzer, levels: int) -> Stmt:
    if not levels or not _has_tests(stmt):
        return stmt
    if isinstance(stmt, For):
        return stmt if stmt.kind == ForKind.VECTORIZED else _loop(stmt, known, levels)
    if isinstance(stmt, IfThenElse):
        branches = zip(stmt.children, (stmt.condition, negated(stmt.condition)), strict=False)
        return with_children(stmt, [_separated(child, known.assuming(test), levels) for child, test in branches])
    return with_children(stmt, [_separated(child, known, levels) for child in stmt.children])


def _loop(loop: For, known: Analyzer, levels: int) -> Stmt:
    inside = known.inside(loop)
    is_worth_it = loop.kind != ForKind.UNROLLED and sum(1 for _ in walk(loop)) <= _MAX_STATEMENTS
    groups = _full_tile_conditions(loop, inside) if is_worth_it else []
    start, extent = ops.as_int(loop.min), ops.as_int(loop.extent)
    own = next((group for group in groups if all(fact.terms.keys() == {loop.loop_var} for fact in group.facts)), None)
    if own is None or start is None or extent is None or loop.kind != ForKind.SERIAL:
        return replace(loop, body=_branches(loop.body, groups[:3], inside, levels))
    low, high = inside.assuming(_test(own.facts, inside)).bounds_of(loop.loop_var)
    pieces = []
    for first, stop in itertools.pairwise([start, int(low), int(high) + 1, start + extent]):
        piece = simplified(loop.fresh(min=ops.const(first), extent=ops.const(stop - first)), known)
        is_whole = stop - first == extent
        pieces.append(piece if is_whole else _separated(piece, known, levels - (first != low or stop != high + 1)))
    return sequence(pieces)


def _branches(body: Stmt, groups: list[_Group], known: Analyzer, levels: int) -> Stmt:
    if not groups or not levels:
        return _separated(body, known, levels)
    test = known.simplify(_test(groups[0].facts, known))
    if ops.as_int(test) is not None or not groups[0].concerns(body):
        return _branches(body, groups[1:], known, levels)
    if _has_long_part_beside(body, groups[0]):  # which need not be copied
        return with_children(body, [_branches(child, groups, known, levels) for child in body.children])
    full, edge = known.assuming(test), known.assuming(negated(test))
    return IfThenElse(
        test,
        _branches(simplified(body, full), groups[1:], full, levels),
        _branches(simplified(body, edge), groups[1:], edge, levels - 1),
    )


def _has_long_part_beside(stmt: Stmt, group: _Group) -> bool:
    if isinstance(stmt, Allocate):
        return _has_long_part_beside(stmt.body, group)
    return isinstance(stmt, SeqStmt) and any(_is_long(part) and not group.concerns(part) for part in stmt.seq)


@cached_on_node
def _is_long(stmt: Stmt) -> bool:
    """Whether it has a loop beside which a branch costs nothing."""
    is_loop = isinstance(stmt, For) and stmt.kind == ForKind.SERIAL and (ops.as_int(stmt.extent) or _LONG) >= _LONG
    return is_loop or any([_is_long(c) for c in stmt.children])


def _test(facts: list[Linear], known: Analyzer) -> PrimExpr:
    sides = [fact.partition(lambda _, scale: scale < 0) for fact in facts]
    return ops.all_of(known.build(-negative, "int64") <= known.build(rest, "int64") for negative, rest in sides)


def _full_tile_conditions(loop: For, known: Analyzer) -> list[_Group]:
    """Facts about an iteration under which guards within it always go one way, grouped by their terms."""
    groups: dict[object, dict[bool, Linear]] = {}
    unborn = {part.var for part in walk(loop.body) if isinstance(part, LetStmt)}  # when an iteration starts
    tests: dict[object, set[PrimExpr]] = {}
    later = [part for part in walk(loop.body) if isinstance(part, For) and part.kind == ForKind.SERIAL]
    deciding = {part.loop_var for part in later if _is_long(part.body)}  # they can test for themselves
    for test, running in _tests(loop.body, {}):
        sweep = Sweep(running, known)
        for clause, fact in [(own, f) for own in ops.conjuncts(test) for f in _usual_facts(own, sweep.inside)]:
            worst = sweep.extreme(fact, upper=False)
            moving = worst.varying({loop.loop_var})[0] if worst else Linear()
            if (
                worst is None
                or not moving.terms
                or not deciding.isdisjoint(fact.terms)
                or known.bounds(worst)[1] < 0
                or not all(atom.is_pure and atom.vars.isdisjoint(unborn) for atom in worst.terms)
            ):
                continue
            key = frozenset((atom, abs(scale)) for atom, scale in worst.terms.items())
            sides, is_upper = groups.setdefault(key, {}), next(iter(moving.terms.values())) < 0
            tests.setdefault(key, set()).add(clause)
            if known.bounds(worst)[0] < 0 and (is_upper not in sides or known.is_nonnegative(sides[is_upper] - worst)):
                sides[is_upper] = worst
    found = [_Group(list(sides.values()), tests[terms]) for terms, sides in groups.items() if sides]
    return [
        own
        for own in found
        if ops.as_int(known.assuming(_test(own.facts[:1], known)).simplify(_test(own.facts, known))) != 0
    ]


def _usual_facts(test: PrimExpr, known: Analyzer) -> Iterator[Linear]:
    """Sums that are at least zero where a test goes its usual way: a bound holds, and a first step is past."""
    for clause in ops.conjuncts(negated(test) if isinstance(test, Or) else test):
        if isinstance(clause, EQ) and is_index_comparison(clause):
            yield from [side - 1 for side in known.inequalities(clause) if known.is_nonnegative(side)]
        else:
            yield from known.inequalities(clause)


def _tests(stmt: Stmt, running: dict[Var, Range]) -> Iterator[tuple[PrimExpr, dict[Var, Range]]]:
    yield from ((test, running) for test in _own_tests(stmt))
    if isinstance(stmt, For):
        running = {**running, stmt.loop_var: stmt.range}
    if not isinstance(stmt, LetStmt) or stmt.var.dtype not in INDEX_TYPES:
        for child in filter(_has_tests, stmt.children):
            yield from _tests(child, running)


@cached_on_node
def _own_tests(stmt: Stmt) -> list[PrimExpr]:
    choices = [e for e in subexpressions(*own_expressions(stmt)) if e.is_choice]
    tests = [stmt.condition] if isinstance(stmt, IfThenElse) else []
    return [test for test in (*tests, *[choice.operands[0] for choice in choices]) if test.dtype == "bool"]


@cached_on_node
def _has_tests(stmt: Stmt) -> bool:
    return bool(_own_tests(stmt)) or any([_has_tests(child) for child in stmt.children])
