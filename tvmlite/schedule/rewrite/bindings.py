"""Tidying the bindings of blocks after their loops were split or fused.

The simplifier would dissolve `(4 * a + b) // 8` into `a // 2`. Here a binding keeps showing its history, as in TVM:
it is a sum of digits, largest first, and what was fused or is held in range by a guard stays one number.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Set
from dataclasses import replace
from typing import NamedTuple

from tvmlite.analysis.unfuse import Nest, unfused
from tvmlite.arith.analyzer import Analyzer
from tvmlite.arith.linear import Linear
from tvmlite.ir import dtypes, ops
from tvmlite.ir.expr import LT, Add, FloorDiv, FloorMod, IntImm, Mul, PrimExpr, Sub, Var
from tvmlite.ir.stmt import BlockRealize, For, Stmt, nest, perfect_nest
from tvmlite.ir.traversal import vars_used, with_children

Terms = frozenset[tuple[PrimExpr, int]]


def tidy_bindings(stmt: Stmt, known: Analyzer, changed: Set[Var]) -> Stmt:
    """Tidy the bindings in `stmt` that use the `changed` loop variables."""
    if changed.isdisjoint(vars_used(stmt)):
        return stmt
    if isinstance(stmt, BlockRealize):
        plain = _Tidier(known)
        guarded = [plain.form(test.a) for test in ops.conjuncts(stmt.predicate) if isinstance(test, LT)]
        tidier = _Tidier(known, plain, {frozenset(form.terms.items()) for form in guarded}) if guarded else plain
        values = [value if changed.isdisjoint(value.vars) else tidier.tidy(value) for value in stmt.iter_values]
        stmt = replace(stmt, iter_values=tuple(values))
    inside = known.inside(stmt) if isinstance(stmt, For) else known
    return with_children(stmt, [tidy_bindings(child, inside, changed) for child in stmt.children])


class _Digit(NamedTuple):
    """`number % high // low`, for a number that is never negative."""

    number: PrimExpr
    low: float
    high: float  # infinite for the leading digit of a symbolic number


class _Tidier:
    def __init__(self, known: Analyzer, plain: _Tidier | None = None, guarded: Set[Terms] = frozenset()) -> None:
        self.known, self.plain, self.guarded = known, plain, guarded
        self.digits: dict[PrimExpr, _Digit] = {}
        self.forms: dict[PrimExpr, Linear] = {}

    def tidy(self, expr: PrimExpr) -> PrimExpr:
        form = self._as_sum(expr)
        largest = dtypes.integer_range(expr.dtype)[1]
        if abs(form.constant) > largest or not all(0 < scale <= largest for scale in form.terms.values()):
            return expr
        total: PrimExpr = ops.const(0, expr.dtype)
        for atom, scale in sorted(form.terms.items(), key=lambda term: -term[1]):
            total += atom * scale
        return total + form.constant if form.constant >= 0 else total - -form.constant

    def form(self, expr: PrimExpr) -> Linear:
        if expr not in self.forms:
            is_whole = self.plain and frozenset(self.plain.form(expr).terms.items()) in self.guarded
            self.forms[expr] = Linear.of(self.tidy(expr)) if is_whole and expr.operands else self._as_sum(expr)
        return self.forms[expr]

    def _as_sum(self, expr: PrimExpr) -> Linear:
        match expr:
            case IntImm():
                return Linear(constant=expr.value)
            case Var() if self.known.keeps_unit_loops:
                return Linear.of(expr)
            case Add() | Sub():
                return self._joined(self.form(expr.a).plus(self.form(expr.b), 1 if isinstance(expr, Add) else -1))
            case Mul(b=IntImm(value=scale)):
                return self.form(expr.a) * scale
            case Mul():
                return Linear.of(self.tidy(expr.a) * self.tidy(expr.b))
            case FloorDiv(b=IntImm(value=by)) | FloorMod(b=IntImm(value=by)) if by > 0:
                if digit := self._as_digit(self.tidy(expr.a)):
                    number, low, high = digit
                    cut = low * by
                    if high == self._count(number) or high % cut == 0:
                        cut = min(cut, high)
                        return self._digit(*((number, cut, high) if isinstance(expr, FloorDiv) else (number, low, cut)))
        simpler = self.known.simplify(expr)
        return Linear(constant=simpler.value) if isinstance(simpler, IntImm) else Linear.of(simpler)

    def _count(self, number: PrimExpr) -> float | None:
        """One more than the largest value of a number; None if it may be negative."""
        least, most = self.known.bounds_of(number)
        return None if least < 0 else int(most) + 1 if math.isfinite(most) else math.inf

    def _as_digit(self, expr: PrimExpr) -> _Digit | None:
        return self.digits.get(expr) or (_Digit(expr, 1, count) if (count := self._count(expr)) else None)

    def _digit(self, number: PrimExpr, low: float, high: float) -> Linear:
        is_leading = high == self._count(number)
        if low == high:
            return Linear()
        if low == 1 and is_leading:
            return self.form(number)
        self.digits[atom := (number if is_leading else number % int(high)) // int(low)] = _Digit(number, low, high)
        return Linear.of(atom)

    def _joined(self, form: Linear) -> Linear:
        """Put neighbouring digits of one number together."""
        for upper, lower in itertools.permutations([atom for atom in form.terms if atom in self.digits], 2):
            a, b, scale = self.digits[upper], self.digits[lower], form.terms[lower]
            if a.number is b.number and a.low == b.high and form.terms[upper] * b.low == scale * b.high:
                rest = form.without(upper).without(lower)
                return self._joined(rest.plus(self._digit(a.number, b.low, a.high), scale))
        return form


def without_fuses(stmt: Stmt, known: Analyzer) -> Stmt:
    """A perfect nest around one block, with its fused loops taken apart. The instances may come in another order."""
    loops, leaf = perfect_nest(stmt)
    if not isinstance(leaf, BlockRealize) or vars_used(leaf.block) & {loop.loop_var for loop in loops}:
        return stmt
    (plain,) = unfused(
        [Nest(tuple(loops), tuple(ops.conjuncts(leaf.predicate)), leaf.iter_values)], known, in_any_order=True
    )
    return nest(
        [loop.fresh() for loop in plain.loops],
        replace(leaf, iter_values=plain.exprs, predicate=ops.all_of(plain.guards)),
    )
