"""The simplifier: what can be said of an integer expression, given loop ranges and conditions that hold.

Integers wrap, and sums and products may be rearranged all the same. Rules about division and order
apply only to an operand whose bounds fit its type. Where a bound rests on a symbolic size, the operand
is taken not to overflow.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import reduce

from tvmlite.arith.linear import Linear
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Range
from tvmlite.ir.expr import (
    EQ,
    GE,
    GT,
    LE,
    LT,
    NE,
    Add,
    And,
    BinaryOp,
    Call,
    Cast,
    Comparison,
    Div,
    FloorDiv,
    FloorMod,
    IntImm,
    Max,
    Min,
    Mod,
    Mul,
    Not,
    Operand,
    Or,
    PrimExpr,
    Select,
    Sub,
    Var,
)
from tvmlite.ir.stmt import For
from tvmlite.ir.traversal import rebuilt

Bounds = tuple[float, float]  # inclusive; integers, or infinite

INDEX_TYPES = ("int32", "int64")
_OPPOSITE: dict[type, type[Comparison]] = {LT: GE, LE: GT, GT: LE, GE: LT, EQ: NE, NE: EQ}
_PROOF_DEPTH = 3  # how many facts one bound may chain
_MAX_PRODUCT_TERMS = 64


def negated(test: PrimExpr) -> PrimExpr:
    """`not test`, pushed down to the comparisons."""
    if isinstance(test, Comparison) and not dtypes.is_float(test.a.dtype):
        return _OPPOSITE[type(test)](test.a, test.b)
    if isinstance(test, And | Or):
        return (Or if isinstance(test, And) else And)(negated(test.a), negated(test.b))
    return test.a if isinstance(test, Not) else ops.logical_not(test)


def is_index_comparison(test: PrimExpr) -> bool:
    return isinstance(test, Comparison) and test.a.dtype in INDEX_TYPES


def factors(atom: PrimExpr) -> list[PrimExpr]:
    """The atoms that a product multiplies; any other atom alone."""
    if not isinstance(atom, Mul) or isinstance(atom.b, IntImm):
        return [atom]
    widened = [isinstance(side, Cast) and (side.value.dtype, side.dtype) == INDEX_TYPES for side in atom.operands]
    return [
        f
        for side, wide in zip(atom.operands, widened, strict=True)
        for f in factors(side.operands[0] if wide else side)
    ]


class Analyzer:
    """What is known at one point of a program. Adding knowledge gives a new analyzer."""

    def __init__(self) -> None:
        self._limits: dict[PrimExpr, Bounds] = {}
        self._facts: tuple[Linear, ...] = ()  # each is at least zero
        self._rank: dict[PrimExpr, int] = {}  # outer loops first; orders the terms of a sum
        self._forms: dict[PrimExpr, Linear] = {}
        self._atom_bounds: dict[PrimExpr, Bounds] = {}
        self._simplified: dict[PrimExpr, PrimExpr] = {}
        self.keeps_unit_loops = False

    def _extended(self) -> Analyzer:
        child = Analyzer()
        child._limits, child._facts, child._rank = dict(self._limits), self._facts, self._rank
        child.keeps_unit_loops = self.keeps_unit_loops
        return child

    # Knowledge

    def with_ranges(self, ranges: Iterable[tuple[Var, Range]]) -> Analyzer:
        child = self._extended()
        for var, span in ranges:
            child._rank.setdefault(var, len(child._rank))
            child._forget(var)
            if isinstance(span.min, IntImm) and isinstance(span.extent, IntImm):
                child._limits[var] = span.min.value, span.min.value + max(span.extent.value, 1) - 1
                continue
            start, extent = child.exact(span.min), child.exact(span.extent)
            child._limits[var] = child.bounds(start)[0], child.bounds(start + extent - 1)[1]
            for fact in (extent - 1, Linear.of(var) - start, start + extent - 1 - Linear.of(var)):
                child._learn(fact)
        return child

    def _forget(self, var: Var) -> None:
        if var in self._limits:
            self._facts = tuple(f for f in self._facts if not any(var in atom.vars for atom in f.terms))
            self._limits = {atom: limit for atom, limit in self._limits.items() if var not in atom.vars}

    def inside(self, *loops: For) -> Analyzer:
        return self.with_ranges((loop.loop_var, loop.range) for loop in loops)

    def with_value(self, var: Var, value: PrimExpr) -> Analyzer:
        """Where `var` was bound to `value`. Only the bounds are kept, since what it loads may change."""
        if var.dtype not in INDEX_TYPES:
            return self
        child = self._extended()
        child._limits[var] = self.bounds_of(value)
        return child

    def assuming(self, *conditions: PrimExpr) -> Analyzer:
        clauses = [c for test in conditions for c in ops.conjuncts(test) if c.is_pure]
        facts = [fact for clause in clauses for fact in self.inequalities(clause)]
        child = self._extended() if facts else self
        for fact in facts:
            child._learn(fact)
        return child

    def inequalities(self, test: PrimExpr) -> list[Linear]:
        """Sums that are all at least zero exactly where `test` holds; none if it has no such form."""
        if not is_index_comparison(test) or isinstance(test, NE):
            return []
        gap = self.exact(test.operands[1]) - self.exact(test.operands[0])
        if isinstance(test, EQ):
            return [gap, -gap]
        return [(gap if isinstance(test, LT | LE) else -gap) - isinstance(test, LT | GT)]

    def _learn(self, fact: Linear) -> None:
        if not all(atom.is_pure for atom in fact.terms):
            return
        if len(fact.terms) > 1:
            self._facts += (fact,)
        elif fact.terms:
            ((atom, scale),) = fact.terms.items()
            low, high = self._bounds_of_atom(atom)
            low, high = (
                (max(low, -(fact.constant // scale)), high) if scale > 0 else (low, min(high, fact.constant // -scale))
            )
            if low <= high:
                self._limits[atom] = low, high
            if low > 0 and isinstance(atom, Mul) and all(self._bounds_of_atom(f)[0] >= 0 for f in factors(atom)):
                self._limits.update(
                    {f: (max(1, self._bounds_of_atom(f)[0]), self._bounds_of_atom(f)[1]) for f in factors(atom)}
                )
        self._forms, self._atom_bounds = {}, {}

    # Questions

    def can_prove(self, test: PrimExpr) -> bool:
        return ops.as_int(self.simplify(test)) == 1

    def can_prove_equal(self, a: Operand, b: Operand) -> bool:
        return a is b or self.can_prove(ops.equal(a, b))

    def constant(self, expr: PrimExpr) -> int | None:
        return ops.as_int(self.simplify(expr))

    def bounds_of(self, expr: PrimExpr) -> Bounds:
        return self.bounds(self.exact(expr))

    def bounds(self, form: Linear) -> Bounds:
        if not self._facts and all(type(atom) is Var for atom in form.terms):
            return self._term_bounds(form)
        return self._least(form, _PROOF_DEPTH), -self._least(-form, _PROOF_DEPTH)

    def is_nonnegative(self, form: Linear) -> bool:
        return self._least(form, _PROOF_DEPTH, enough=0) >= 0

    def _term_bounds(self, form: Linear) -> Bounds:
        low: float = form.constant
        high: float = form.constant
        for atom, scale in form.terms.items():
            least, most = self._bounds_of_atom(atom)
            low += scale * (least if scale > 0 else most)
            high += scale * (most if scale > 0 else least)
        return low, high

    def _least(self, form: Linear, depth: int, enough: float = math.inf) -> float:
        """A lower bound: term by term, or better by way of a sum that is never greater."""
        best = self._term_bounds(form)[0]
        if depth == 0 or best >= enough or len(form.terms) > 12:
            return best
        for fact in self._facts:
            shared = [(form.terms[atom], c) for atom, c in fact.terms.items() if form.terms.get(atom, 0) * c > 0]
            for wanted, has in dict.fromkeys((abs(a) // math.gcd(a, b), abs(b) // math.gcd(a, b)) for a, b in shared):
                reduced = (form * has).plus(fact, -wanted)
                if (
                    len(reduced.terms) <= len(form.terms)
                    and (low := self._least(reduced, depth - 1, enough)) > -math.inf
                ):
                    best = max(best, -(-int(low) // has))
            if best >= enough:
                return best
        for atom, scale in form.terms.items() if len(form.terms) > 1 else ():
            if isinstance(atom, Min | Max):
                cases = [
                    self._least(form.without(atom).plus(self.exact(side), scale), depth - 1, enough)
                    for side in atom.operands
                ]
                return max(best, min(cases) if isinstance(atom, Min) == (scale > 0) else max(cases))
            if isinstance(atom, FloorDiv) and (divisor := ops.as_int(atom.b) or 0) > 0:
                dividend = self.exact(atom.a) - (divisor - 1 if scale > 0 else 0)  # the quotient, not rounded
                if not atom.vars.isdisjoint(v for other in form.without(atom).terms for v in other.vars):
                    low = self._least((form.without(atom) * divisor).plus(dividend, scale), depth - 1, enough)
                    return best if low == -math.inf else max(best, -(-int(low) // divisor))
        return best

    def _bounds_of_atom(self, atom: PrimExpr) -> Bounds:
        if (known := self._limits.get(atom) or self._atom_bounds.get(atom)) is None:
            known = self._atom_bounds[atom] = self._derive_bounds(atom)
        return known

    def _derive_bounds(self, atom: PrimExpr) -> Bounds:
        if atom.dtype not in INDEX_TYPES:
            return dtypes.integer_range(atom.dtype)
        match atom:
            case Var():
                return -math.inf, math.inf
            case Min() | Max():
                pick = min if isinstance(atom, Min) else max
                a, b = self.bounds_of(atom.a), self.bounds_of(atom.b)
                return pick(a[0], b[0]), pick(a[1], b[1])
            case Select() | Call(op="if_then_else"):
                a, b = self.bounds_of(atom.operands[1]), self.bounds_of(atom.operands[2])
                return min(a[0], b[0]), max(a[1], b[1])
            case FloorDiv() | FloorMod() if (b := self.bounds_of(atom.b))[0] >= 0:
                a = self.bounds_of(atom.a)
                if isinstance(atom, FloorMod):
                    return 0, max(0, min(b[1] - 1, a[1] if a[0] >= 0 else math.inf))
                quotients = [
                    x if math.isinf(x) else -(x < 0) if math.isinf(y) else x // max(y, 1) for x in a for y in b
                ]
                return min(quotients + [0] * (b[0] == 0)), max(quotients + [0] * (b[0] == 0))
            case Mul():
                corners = [x * y if x and y else 0 for x in self.bounds_of(atom.a) for y in self.bounds_of(atom.b)]
                if _fits((min(corners), max(corners)), atom.dtype):
                    return min(corners), max(corners)
        return dtypes.integer_range(atom.dtype)

    # Expressions to sums and back

    def exact(self, expr: PrimExpr) -> Linear:
        """The value of `expr` as a sum. If it may wrap, the whole of it is one atom."""
        form = self._form(expr)
        if form.sole_atom is expr or _fits(self._term_bounds(form), expr.dtype):
            return form
        return Linear.of(self.build(form, expr.dtype))

    def _form(self, expr: PrimExpr) -> Linear:
        """A sum that equals `expr` once wrapped to its type."""
        if (form := self._forms.get(expr)) is None:
            form = self._forms[expr] = self._derive_form(expr)
        return form

    def _derive_form(self, expr: PrimExpr) -> Linear:
        if isinstance(expr, IntImm):
            return Linear(constant=expr.value)
        if isinstance(expr, Var):
            low, high = self._bounds_of_atom(expr)
            return Linear(constant=int(low)) if low == high and not self.keeps_unit_loops else Linear.of(expr)
        if expr.dtype in INDEX_TYPES:
            match expr:
                case Add() | Sub():
                    return self._recombined(self._sum(expr), expr.dtype)
                case Mul():
                    return self._product(self._form(expr.a), self._form(expr.b), expr.dtype)
                case FloorDiv() | FloorMod() | Div() | Mod():
                    return self._division(type(expr), self.exact(expr.a), self.exact(expr.b), expr.dtype)
                case Min() | Max():
                    return self._extreme(type(expr), self.exact(expr.a), self.exact(expr.b), expr.dtype)
                case Cast() if not dtypes.is_float(expr.value.dtype) and expr.value.dtype != "uint64":
                    inner = self.exact(expr.value)
                    if _fits(self._term_bounds(inner), expr.dtype):
                        return inner
        simpler = self._simplify_operands(expr)
        return Linear.of(simpler) if type(simpler) is type(expr) else self._form(simpler)

    def _sum(self, expr: PrimExpr) -> Linear:
        parts = []
        while isinstance(expr, Add | Sub):  # along the left spine, so that a long sum takes linear time
            parts.append((self._form(expr.b), 1 if isinstance(expr, Add) else -1))
            expr = expr.a
        total = Linear().plus(self._form(expr), 1)
        for part, sign in reversed(parts):
            total.constant += sign * part.constant
            for atom, scale in part.terms.items():
                total.terms[atom] = total.terms.get(atom, 0) + sign * scale
        return total.partition(lambda _, scale: scale == 0)[1]

    def build(self, form: Linear, dtype: str) -> PrimExpr:
        """A sum as an expression: larger coefficients first, and subtractions last."""
        total: PrimExpr | None = None
        constant = dtypes.wrap(form.constant, dtype)
        for atom, scale in sorted(form.terms.items(), key=lambda t: (t[1] < 0, -abs(t[1]), self._order(t[0]))):
            if scale < 0 and (total is None or constant > 0):
                total, constant = IntImm(dtype, constant) if total is None else total + constant, 0
            term = ops.cast(atom, dtype) * IntImm(dtype, dtypes.wrap(abs(scale), dtype))
            total = term if total is None else total + term if scale > 0 else total - term
        if total is None:
            return IntImm(dtype, constant)
        return (
            total + IntImm(dtype, constant) if constant >= 0 else total - IntImm(dtype, dtypes.wrap(-constant, dtype))
        )

    def _order(self, atom: PrimExpr) -> tuple[int, int]:
        own = self._rank.setdefault(atom, len(self._rank))
        return min([self._rank.get(var, own) for var in atom.vars], default=own), own

    def _product(self, a: Linear, b: Linear, dtype: str) -> Linear:
        if not a.terms or not b.terms:
            return b * a.constant if not a.terms else a * b.constant
        if len(a.terms) * len(b.terms) > _MAX_PRODUCT_TERMS or max(atom.depth for atom in (*a.terms, *b.terms)) > 12:
            return Linear.of(Mul(self.build(a, dtype), self.build(b, dtype)))
        total = (a * b.constant).plus(b - b.constant, a.constant)
        for x, x_scale in a.terms.items():
            for y, y_scale in b.terms.items():
                total = total.plus(self.monomial(factors(x) + factors(y), dtype), x_scale * y_scale)
        return total

    def monomial(self, atoms: list[PrimExpr], dtype: str) -> Linear:
        ordered = [ops.cast(atom, dtype) for atom in sorted(atoms, key=self._order)]
        if len(atoms) < 2:
            return Linear.of(atoms[0]) if atoms else Linear(constant=1)
        return Linear.of(reduce(Mul, ordered))

    def _extreme(self, kind: type[BinaryOp], a: Linear, b: Linear, dtype: str) -> Linear:
        for small, large in ((a, b), (b, a)):
            if self.is_nonnegative(large - small):
                return small if kind is Min else large
        return Linear.of(kind(self.build(a, dtype), self.build(b, dtype)))

    def _division(self, kind: type[BinaryOp], x: Linear, y: Linear, dtype: str) -> Linear:
        rounds_down = kind in (FloorDiv, FloorMod) or self.is_nonnegative(x)
        if rounds_down and self.is_nonnegative(y - 1):
            quotient, remainder = self._divide_by_symbol(x, y, dtype) if y.terms else self._divide(x, y.constant, dtype)
            return quotient if kind in (FloorDiv, Div) else remainder
        folded = ops.binary(kind, self.build(x, dtype), self.build(y, dtype))
        return Linear.of(folded) if type(folded) is kind else self._form(folded)

    def _divide(self, x: Linear, divisor: int, dtype: str) -> tuple[Linear, Linear]:
        """The quotient and remainder by a positive constant."""
        whole, rest = x.multiples(divisor)
        low, high = self.bounds(rest)
        if math.isfinite(low) and math.isfinite(high) and low // divisor == high // divisor:
            return whole + int(low // divisor), rest - int(low // divisor) * divisor
        if not _fits((low, high), dtype):
            whole, rest = Linear(), x
        for step in sorted({math.gcd(divisor, scale) for scale in rest.terms.values()} - {1, divisor}, reverse=True):
            coarse, fine = rest.multiples(step)  # (8a + b) // 32 is a // 4 if b < 8
            if self.is_nonnegative(fine) and self.is_nonnegative(-fine + step - 1):
                quotient, remainder = self._divide(coarse, divisor // step, dtype)
                return whole + quotient, remainder * step + fine
        dividend, by = self.build(rest, dtype), IntImm(dtype, divisor)
        quotient, remainder = Linear.of(FloorDiv(dividend, by)), Linear.of(FloorMod(dividend, by))
        inner = rest.sole_atom
        if isinstance(inner, FloorDiv | FloorMod) and (other := ops.as_int(inner.b) or 0) > 0 and rest.constant == 0:
            if isinstance(inner, FloorMod) and other % divisor == 0:  # x % 12 % 4 is x % 4
                remainder = self._divide(self.exact(inner.a), divisor, dtype)[1]
            elif isinstance(inner, FloorDiv) and _fits((0, other * divisor), dtype):  # x // 4 % 3 is x % 12 // 4
                quotient, digits = self._divide(self.exact(inner.a), other * divisor, dtype)
                remainder = self._divide(digits, other, dtype)[0]
        return whole + quotient, remainder

    def _divide_by_symbol(self, x: Linear, y: Linear, dtype: str) -> tuple[Linear, Linear]:
        whole, rest = Linear(), x
        if (divisor := y.sole_atom) is not None and y.constant == 0:
            for atom, scale in x.terms.items():
                if (others := _factors_without(atom, divisor)) is not None:
                    whole, rest = whole.plus(self.monomial(others, dtype), scale), rest.without(atom)
        if self.is_nonnegative(rest) and self.is_nonnegative(y - 1 - rest):
            return whole, rest
        operands = self.build(rest, dtype), self.build(y, dtype)
        return whole + Linear.of(FloorDiv(*operands)), Linear.of(FloorMod(*operands))

    def _recombined(self, form: Linear, dtype: str) -> Linear:
        """Put digits back together: `x // n * n` is `x - x % n`, which pays if the remainder cancels."""
        for atom, scale in form.terms.items():
            for part in factors(atom):
                if not isinstance(part, FloorDiv):
                    continue
                if (divisor := ops.as_int(part.b)) is None:
                    others = _factors_without(atom, Mul(part, part.b))
                elif divisor > 0 and scale % divisor == 0:
                    others = _factors_without(atom, part)
                else:
                    continue
                if others is not None and self.is_nonnegative(self.exact(part.b) - 1):
                    rounded = self.exact(part.a) - self._form(FloorMod(part.a, part.b))
                    trial = form.without(atom).plus(
                        self._product(rounded, self.monomial(others, dtype), dtype), scale // (divisor or 1)
                    )
                    if _weight(trial) < _weight(form):
                        return self._recombined(trial, dtype)
        return form

    # Simplification

    def simplify(self, expr: PrimExpr) -> PrimExpr:
        """An expression with the same value wherever this analyzer's knowledge holds."""
        if (simpler := self._simplified.get(expr)) is None:
            if expr.dtype in INDEX_TYPES:
                simpler = self.build(self._form(expr), expr.dtype)
            else:
                simpler = self._decide(expr) if is_index_comparison(expr) else self._simplify_operands(expr)
            self._simplified[expr] = simpler
        return simpler

    def _decide(self, test: PrimExpr) -> PrimExpr:
        sides = self.inequalities(negated(test) if isinstance(test, NE) else test)
        if all(self.is_nonnegative(side) for side in sides):
            return ops.const(not isinstance(test, NE))
        if any(self.is_nonnegative(-side - 1) for side in sides):
            return ops.const(isinstance(test, NE))
        return self._simplify_operands(test)

    def _simplify_operands(self, expr: PrimExpr) -> PrimExpr:
        match expr:
            case And() | Or():
                first = self.simplify(expr.a)
                rest = self.assuming(first if isinstance(expr, And) else negated(first))
                return ops.binary(type(expr), first, rest.simplify(expr.b))
            case Not():
                return negated(self.simplify(expr.a))
            case Call(op="likely"):
                return self.simplify(expr.args[0])
            case Select() | Call(op="if_then_else") if isinstance(test := self.simplify(expr.operands[0]), IntImm):
                return self.simplify(expr.operands[1 if test.value else 2])
        return rebuilt(expr, [self.simplify(operand) for operand in expr.operands])


def _fits(bounds: Bounds, dtype: str) -> bool:
    least, most = dtypes.integer_range(dtype)
    return all(math.isinf(bound) or least <= bound <= most for bound in bounds)


def _factors_without(product: PrimExpr, divisor: PrimExpr) -> list[PrimExpr] | None:
    remaining = factors(product)
    for factor in factors(divisor):
        at = [n for n, other in enumerate(remaining) if other is factor]
        if not at:
            return None
        del remaining[at[0]]
    return remaining


def _weight(form: Linear) -> tuple[int, int]:
    return sum(isinstance(f, FloorDiv | FloorMod) for atom in form.terms for f in factors(atom)), len(form.terms)
