"""How many times a statement runs."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from tvmlite.analysis.context import ranges_of
from tvmlite.arith.analyzer import Analyzer
from tvmlite.arith.integer_sets import Space, UndecidedError, query
from tvmlite.arith.solve import determined
from tvmlite.ir import ops
from tvmlite.ir.expr import And, PrimExpr, Var
from tvmlite.ir.stmt import For


class Count(NamedTuple):
    number: int | None  # None if it depends on a symbolic size
    is_exact: bool  # or else an upper bound


def count_iterations(
    loops: Sequence[For], conditions: Sequence[PrimExpr], known: Analyzer, values: Sequence[PrimExpr] | None = None
) -> Count:
    """The iterations of a nest at which the conditions hold or, if given, the different `values` that those have.

    Loops that nothing ties together are counted apart.
    """
    by_var = {loop.loop_var: loop for loop in loops}
    tests = [part for condition in conditions for part in _conjuncts(known.simplify(condition))]
    groups = {var: frozenset([var]) for var in by_var}
    ties = [test.vars for test in tests] + [loop.min.vars | loop.extent.vars | {loop.loop_var} for loop in loops]
    for tie in [*ties, *[value.vars for value in values or ()]]:
        joined = frozenset().union(*[groups[var] for var in tie if var in groups])
        groups.update(dict.fromkeys(joined, joined))
    total, is_exact = 1, all(not test.vars.isdisjoint(by_var) for test in tests)
    for group in set(groups.values()):
        own = [loop for loop in loops if loop.loop_var in group]
        taken = None if values is None else [value for value in values if not value.vars.isdisjoint(group)]
        count = _count_together(own, [test for test in tests if not test.vars.isdisjoint(group)], known, taken)
        if count.number is None:
            return count
        total, is_exact = total * count.number, is_exact and count.is_exact
    return Count(total, is_exact)


def _conjuncts(test: PrimExpr) -> list[PrimExpr]:
    if isinstance(test, And):
        return _conjuncts(test.a) + _conjuncts(test.b)
    return [] if ops.as_int(test) == 1 else [test]


def _count_together(
    loops: Sequence[For], tests: Sequence[PrimExpr], known: Analyzer, values: Sequence[PrimExpr] | None
) -> Count:
    variables: list[Var] = [loop.loop_var for loop in loops]
    if values is not None and len(determined(values, ranges_of(loops), known)) == len(loops):
        values = None
    if values is not None and not values:
        some = _count_together(loops, tests, known, None)
        return Count(1 if some.number is None else min(some.number, 1), some.is_exact)
    if len(loops) == 1 and not tests and values is None and (extent := ops.as_int(loops[0].extent)) is not None:
        return Count(max(extent, 0), True)
    if any(not loop.extent.vars <= set(variables) for loop in loops):
        return Count(None, False)
    ranges = [test for loop in loops for test in (loop.min <= loop.loop_var, loop.loop_var < loop.range.stop)]
    with suppress(UndecidedError), query() as q:
        space = Space(q, variables, known)
        piece = space.piece(
            "S", "T", list(map(space.index, values or variables)), [space.condition(test) for test in (*ranges, *tests)]
        )
        if not q.parameters:
            points = q.union([piece]).range()
            return Count(
                0 if points.is_empty() else int(q.isl.Set.from_union_set(points).count_val().to_python()), True
            )
    most = 1
    for loop in loops:
        most *= int(min(max(known.bounds_of(loop.extent)[1], 0), 1 << 63))
    return Count(most, False)
