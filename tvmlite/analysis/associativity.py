"""Proving that a user's combiner is associative and commutative, and finding its identity. Nothing is sampled.

A formula of arithmetic is multiplied out to a normal form. One that only compares and chooses is the same function of
any values in the same order, so three values in all their orders are every case.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from typing import Any, TypeAlias

from tvmlite.ir import dtypes, expr, ops
from tvmlite.ir.expr import Add, Call, FloatImm, IntImm, Mul, PrimExpr, Select, Sub, Var
from tvmlite.ir.node import cached_on_node
from tvmlite.ir.traversal import subexpressions, substitute

Monomial: TypeAlias = frozenset[tuple[object, int]]  # atoms, with their powers
Polynomial: TypeAlias = Mapping[Monomial, Fraction]

_MAX_NODES, _MAX_MONOMIALS = 40, 200
_CHOOSING: dict[object, Callable[..., Any]] = {
    expr.LT: operator.lt, expr.LE: operator.le, expr.GT: operator.gt, expr.GE: operator.ge, expr.EQ: operator.eq,
    expr.NE: operator.ne, expr.Min: min, expr.Max: max, expr.And: operator.and_, expr.Or: operator.or_,
    expr.Not: operator.not_, Select: lambda test, a, b: a if test else b,
}  # fmt: skip


@cache
def operands_of(dtype: str) -> tuple[Var, Var, Var]:
    """A combiner is written in the first two."""
    return Var("a", dtype), Var("b", dtype), Var("c", dtype)


@dataclass(frozen=True, eq=False)
class UserCombiner:
    formula: PrimExpr
    identity: PrimExpr

    def __call__(self, a: PrimExpr, b: PrimExpr) -> PrimExpr:
        return substitute(self.formula, dict(zip(operands_of(self.formula.dtype), (a, b), strict=False)))


@cached_on_node
def proved_combiner(formula: PrimExpr) -> UserCombiner | None:
    dtype, (a, b, c) = formula.dtype, operands_of(formula.dtype)
    if formula.vars != {a, b} or not formula.is_pure or sum(1 for _ in subexpressions(formula)) > _MAX_NODES:
        return None
    f = UserCombiner(formula, a)
    if dtype == "bool" or not (_are_equal(f(a, b), f(b, a)) and _are_equal(f(f(a, b), c), f(a, f(b, c)))):
        return None
    low, high = (-math.inf, math.inf) if dtypes.is_float(dtype) else dtypes.integer_range(dtype)
    if _only_chooses(formula):
        return UserCombiner(formula, ops.const(low if _chosen(formula, {a: 0, b: 1}) else high, dtype))
    numbers = [0, 1, *[-1] * (low < 0), *[low] * math.isinf(low)]
    identities = [e for e in (ops.const(n, dtype) for n in numbers) if _are_equal(substitute(formula, {a: e}), b)]
    return UserCombiner(formula, identities[0]) if identities else None


def _are_equal(x: PrimExpr, y: PrimExpr) -> bool:
    if _only_chooses(x) and _only_chooses(y):
        orders = [
            dict(zip(operands_of(x.dtype), ranks, strict=True)) for ranks in itertools.product(range(3), repeat=3)
        ]
        return all(_chosen(x, order) == _chosen(y, order) for order in orders)
    try:
        return _expanded(x) == _expanded(y)
    except OverflowError:
        return False


def _kind(part: PrimExpr) -> object:
    return Select if isinstance(part, Call) and part.op == "if_then_else" else type(part)


def _only_chooses(formula: PrimExpr) -> bool:
    return all(isinstance(part, Var) or _kind(part) in _CHOOSING for part in subexpressions(formula))


def _chosen(formula: PrimExpr, ranks: Mapping[Var, int]) -> Any:
    if isinstance(formula, Var):
        return ranks[formula]
    return _CHOOSING[_kind(formula)](*[_chosen(operand, ranks) for operand in formula.operands])


def _expanded(formula: PrimExpr) -> Polynomial:
    """Integers wrap, which keeps all the laws that this uses. Raises OverflowError if it grows too long."""
    match formula:
        case IntImm() | FloatImm() if math.isfinite(formula.value):
            return {frozenset(): Fraction(formula.value)} if formula.value else {}
        case Call(op="exp", args=[FloatImm(value=value)]) if value == -math.inf:
            return {}
        case Call(op="exp", args=[Call(op="log", args=[inner])]):
            return _expanded(inner)
        case Add() | Sub():
            sign = 1 if isinstance(formula, Add) else -1
            return _collected(
                [*_expanded(formula.a).items(), *[(m, sign * n) for m, n in _expanded(formula.b).items()]]
            )
        case Mul():
            pairs = itertools.product(_expanded(formula.a).items(), _expanded(formula.b).items())
            return _collected([(_times(x, y), m * n) for (x, m), (y, n) in pairs])
        case Call(op="log", args=[inner]):  # log(exp(x)) is x
            for part in subexpressions(inner):
                if isinstance(part, Call) and part.op == "exp" and _expanded(part) == _expanded(inner):
                    return _expanded(part.args[0])
    operands = tuple(frozenset(_expanded(operand).items()) for operand in formula.operands)
    name = formula.op if isinstance(formula, Call) else type(formula) if operands else id(formula)
    return {frozenset([((name, formula.dtype, operands), 1)]): Fraction(1)}


def _times(x: Monomial, y: Monomial) -> Monomial:
    powers = dict(x)
    for atom, power in y:
        powers[atom] = powers.get(atom, 0) + power
    return frozenset(powers.items())


def _collected(terms: list[tuple[Monomial, Fraction]]) -> Polynomial:
    if len(terms) > _MAX_MONOMIALS:
        raise OverflowError
    found: dict[Monomial, Fraction] = {}
    for monomial, scale in terms:
        found[monomial] = found.get(monomial, Fraction(0)) + scale
    return {monomial: scale for monomial, scale in found.items() if scale}
