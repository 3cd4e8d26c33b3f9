"""Reading coefficients and bounds out of expressions that are linear in some variables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tvmlite.arith.analyzer import Analyzer, factors
from tvmlite.arith.intervals import Interval, proportion
from tvmlite.arith.linear import Linear
from tvmlite.compat.arith.sets import IntervalSet, relaxed
from tvmlite.ir import ops
from tvmlite.ir.expr import Operand, PrimExpr, Var


def detect_linear_equation(expr: Operand, var_list: Sequence[Var]) -> list[PrimExpr]:
    """The coefficient of each variable and then the rest of `expr`; an empty list if it is not linear in them."""
    known, value = Analyzer(), ops.integer(expr, "a linear expression")
    coefficients = {var: Linear() for var in var_list}
    moving, rest = known.exact(value).varying(coefficients.keys())
    for atom, scale in moving.terms.items():
        fixed = [factor for factor in factors(atom) if factor.vars.isdisjoint(coefficients)]
        match [factor for factor in factors(atom) if not factor.vars.isdisjoint(coefficients)]:
            case [Var() as var]:
                coefficients[var] = coefficients[var].plus(known.monomial(fixed, value.dtype), scale)
            case _:
                return []
    return [known.build(form, value.dtype) for form in (*coefficients.values(), rest)]


def detect_clip_bound(expr: PrimExpr, var_list: Sequence[Var]) -> list[PrimExpr | None]:
    """The least and the greatest value that a conjunction allows each variable, or None for no limit.

    The list is empty unless each clause bounds just one of the variables.
    """
    known, spans = Analyzer(), {var: Interval(None, None) for var in var_list}
    for clause in ops.conjuncts(expr):
        used = [var for var in spans if var in clause.vars]
        if len(used) != 1 or (span := clipped(spans[used[0]], used[0], clause, known)) is None:
            return []
        spans[used[0]] = span
    return [end for span in spans.values() for end in (span.low, span.high)]


def deduce_bound(
    var: Var, cond: PrimExpr, hint_map: Mapping[Var, IntervalSet], relax_map: Mapping[Var, IntervalSet]
) -> IntervalSet:
    """Values of `var` at which `cond` holds wherever the variables of `relax_map` are in their sets.

    The set is empty if none can be deduced. TVM needs `hint_map` for the signs of symbolic coefficients of `var`.
    Here the coefficient must be a constant.
    """
    span = clipped(Interval(None, None), var, cond, known := Analyzer())
    if span is None:
        return IntervalSet.nothing()
    low = None if span.low is None else relaxed(span.low, relax_map, known).max_value
    high = None if span.high is None else relaxed(span.high, relax_map, known).min_value
    found = IntervalSet.of(Interval(low, high))
    return IntervalSet.nothing() if found.is_nothing() else found


def clipped(span: Interval, index: PrimExpr, test: PrimExpr, known: Analyzer) -> Interval | None:
    """The part of `span` at whose values of `index` the comparison holds; None if it is no bound on `index`."""
    if not (facts := known.inequalities(test)) or not (form := known.exact(index)).terms:
        return None
    low, high = span.low, span.high
    for fact in facts:
        scale = proportion(fact, form)
        rest = known.build(fact.plus(form, -scale), index.dtype)
        if not scale or not rest.vars.isdisjoint(index.vars):
            return None
        if scale > 0:
            end = ops.ceildiv(0 - rest, scale)
            low = known.simplify(end if low is None else ops.maximum(low, end))
        else:
            high = known.simplify(rest // -scale if high is None else ops.minimum(high, rest // -scale))
    return Interval(low, high)
