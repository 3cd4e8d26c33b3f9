"""Integer expressions as sums of atoms and back, with the rules for products, quotients and remainders."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections import Counter
from functools import lru_cache, reduce

from tvmlite.arith.knowledge import INDEX_TYPES, Knowledge, factors, fits
from tvmlite.arith.linear import Linear
from tvmlite.ir import dtypes, ops
from tvmlite.ir.expr import (
    Add,
    BinaryOp,
    Call,
    Cast,
    Div,
    FloorDiv,
    FloorMod,
    IntImm,
    Max,
    Min,
    Mod,
    Mul,
    PrimExpr,
    Sub,
    Var,
)
from tvmlite.ir.node import cached_on_node

_MAX_PRODUCT_TERMS = 64
_MAX_SHIFT = 12  # a longer one is more likely part of a hash than of an index


class Sums(Knowledge):
    @abstractmethod
    def _simplify_operands(self, expr: PrimExpr) -> PrimExpr:
        """Simplify what no rule here applies to."""

    @abstractmethod
    def _recombined(self, form: Linear, dtype: str) -> Linear:
        """Put digits back together."""

    def exact(self, expr: PrimExpr) -> Linear:
        """The value of an index as a sum. It is `wrapped`, except that `offset + i` stays a sum for a plain `offset`.

        What is made of plain variables may wrap, and is one atom then. Adding the rest to it wraps only for an index
        that is outside its buffer.
        """
        whole = self.wrapped(expr)
        if not self._plain or self._plain.isdisjoint(expr.vars):
            return whole
        offset, rest = self._form(expr).varying(self._plain)
        if self._may_wrap(rest, expr.dtype):
            return whole
        return rest + (Linear.of(self.build(offset, expr.dtype)) if self._may_wrap(offset, expr.dtype) else offset)

    def may_wrap(self, expr: PrimExpr) -> bool:
        """Whether the outermost sum or product of `expr` may overflow."""
        return self._may_wrap(self._form(expr), expr.dtype)

    def wrapped(self, expr: PrimExpr) -> Linear:
        """The value of `expr` as a sum. If it may wrap, the whole of it is one atom."""
        if type(expr) is IntImm:
            return Linear(constant=expr.value)
        if (form := self._exact.get(expr)) is None:
            form = self._form(expr)
            if self._plain and self._widens_an_offset(expr):
                form = Linear.of(expr)
            elif form.sole_atom is not expr and self._may_wrap(form, expr.dtype):
                form = Linear.of(self.build(form, expr.dtype))
            self._exact[expr] = form
        return form

    def _widens_an_offset(self, expr: PrimExpr) -> bool:
        """Whether the form of `expr` takes `int64(offset + i)` apart, which is right for an index alone."""
        if self._plain.isdisjoint(expr.vars):
            return False
        if isinstance(expr, Cast) and self._guards_an_offset(expr.value):
            return dtypes.is_integer(expr.value.dtype) and self.may_wrap(expr.value)
        return isinstance(expr, Add | Sub | Mul) and any([self._widens_an_offset(side) for side in expr.operands])

    def _may_wrap(self, form: Linear, dtype: str) -> bool:
        """Symbolic sizes are trusted not to overflow, except beside a huge number, or times the odd one of a hash."""
        low, high = bounds = self._term_bounds(form)
        if math.isinf(low) or math.isinf(high):
            large, huge = 1 << dtypes.bits(dtype) // 2, 1 << dtypes.bits(dtype) * 3 // 4
            if abs(form.constant) > huge * 64 or any(
                abs(scale) > (large if scale % 2 else huge) for scale in form.terms.values()
            ):
                return True
            if self._plain and (offset := form.varying(self._plain)[0]).terms:
                return not fits(self._term_bounds(offset * 2), dtype)  # half of the range is left for the sizes
        return not fits(bounds, dtype)

    def _form(self, expr: PrimExpr) -> Linear:
        """A sum that equals `expr` once wrapped to its type."""
        if type(expr) is IntImm:
            return Linear(constant=expr.value)
        if (form := self._forms.get(expr)) is None:
            form = _plain_sum(expr) if expr.dtype in INDEX_TYPES else None
            if form is None or not (self.keeps_unit_loops or all(map(self.varies, expr.vars))):
                self._forms[expr] = Linear.of(expr)  # a fact may lead back to this expression
                form = self._derive_form(expr)
            self._forms[expr] = form
        return form

    def _derive_form(self, expr: PrimExpr) -> Linear:
        if isinstance(expr, Var):
            low, high = self.bounds_of_atom(expr)
            return Linear(constant=int(low)) if low == high and not self.keeps_unit_loops else Linear.of(expr)
        if expr.dtype in INDEX_TYPES:
            match expr:
                case Add() | Sub():
                    return self._recombined(self._sum(expr), expr.dtype)
                case Mul():
                    return self._product(self._form(expr.a), self._form(expr.b), expr.dtype)
                case FloorDiv() | FloorMod() | Div() | Mod():
                    return self._division(type(expr), self.wrapped(expr.a), self.wrapped(expr.b), expr.dtype)
                case Call() if expr.is_pure and (same := _as_arithmetic(expr)) is not None and self._is_tame(expr):
                    return self._form(same)
                case Min() | Max():
                    return self._extreme(type(expr), self.wrapped(expr.a), self.wrapped(expr.b), expr.dtype)
                case Cast() if not dtypes.is_float(expr.value.dtype) and expr.value.dtype != "uint64":
                    inner = (self.exact if self._guards_an_offset(expr.value) else self.wrapped)(expr.value)
                    wider = inner.partition(lambda atom, _: dtypes.bits(atom.dtype) > dtypes.bits(expr.dtype))[0]
                    if not self._may_wrap(inner, expr.dtype) and all(map(math.isfinite, self.bounds(wider))):
                        return inner
        simpler = self._simplify_operands(expr)
        return Linear.of(simpler) if type(simpler) is type(expr) else self._form(simpler)

    def _is_tame(self, shift: Call) -> bool:
        """Hashes are written with shifts and masks, so arithmetic on sizes is not trusted under those."""
        is_digit = isinstance(shift.args[0], Var) and shift.op != "shift_left"
        return is_digit or all(map(math.isfinite, self.bounds_of(shift.args[0])))

    def varies(self, var: Var) -> bool:
        low, high = self.bounds_of_atom(var)
        return low != high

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

        if not form.terms:
            return _number(form.constant, dtype)
        total: PrimExpr | None = None
        constant = dtypes.wrap(form.constant, dtype)
        for atom, scale in sorted(form.terms.items(), key=lambda t: (t[1] < 0, -abs(t[1]), self._order(t[0]))):
            if scale < 0 and (total is None or constant > 0):
                total, constant = _number(constant, dtype) if total is None else total + constant, 0
            term = ops.cast(atom, dtype)
            term = term if abs(scale) == 1 else ops.binary(Mul, term, _number(abs(scale), dtype))
            total = term if total is None else ops.binary(Add if scale > 0 else Sub, total, term)
        assert total is not None
        return ops.binary(Add if constant > 0 else Sub, total, _number(abs(constant), dtype)) if constant else total

    def _order(self, atom: PrimExpr) -> tuple[int, int]:
        own = self._rank.setdefault(atom, len(self._rank))
        if isinstance(atom, Var):
            return own, own
        return min([self._rank.get(var, own) for var in atom.vars], default=own), own

    def _product(self, a: Linear, b: Linear, dtype: str) -> Linear:
        if not a.terms or not b.terms:
            return b * a.constant if not a.terms else a * b.constant
        if len(a.terms) * len(b.terms) > _MAX_PRODUCT_TERMS or max(atom.depth for atom in (*a.terms, *b.terms)) > 12:
            return Linear.of(Mul(self.build(a, dtype), self.build(b, dtype)))
        total = (a * b.constant).plus(b - b.constant, a.constant)
        for x, x_scale in a.terms.items():
            for y, y_scale in b.terms.items():
                product = self.monomial(self.exact_factors(x) + self.exact_factors(y), dtype)
                total = total.plus(product, x_scale * y_scale)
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
        sign = 1 if kind is Max else -1
        for own, other in ((a, b), (b, a)):  # max(max(x, 0) - 1, 0) is max(x - 1, 0)
            for inner in [atom for atom, scale in own.terms.items() if type(atom) is kind and scale == 1]:
                parts = [own.without(inner) + self.wrapped(side) for side in inner.operands]
                for kept, idle in (parts, parts[::-1]):
                    if self.is_nonnegative((other - idle) * sign) and not self._may_wrap(kept, dtype):
                        return self._extreme(kind, *((kept, b) if own is a else (a, kept)), dtype)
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
        if not fits((low, high), dtype):
            whole, rest = Linear(), x
        elif carried := {atom: scale // divisor for atom, scale in rest.terms.items() if scale > divisor}:
            left = rest.plus(Linear(carried), -divisor)  # 45 * a // 2 is 22 * a if a < 2
            if self.is_nonnegative(left) and self.is_nonnegative(-left + divisor - 1):
                return whole + Linear(carried), left
        for step in sorted({math.gcd(divisor, scale) for scale in rest.terms.values()} - {1, divisor}, reverse=True):
            coarse, fine = rest.multiples(step)  # (8a + b) // 32 is a // 4 if b < 8
            if self.is_nonnegative(fine) and self.is_nonnegative(-fine + step - 1):
                quotient, remainder = self._divide(coarse, divisor // step, dtype)
                return whole + quotient, remainder * step + fine
        dividend, by = self.build(rest, dtype), IntImm(dtype, divisor)
        quotient, remainder = Linear.of(FloorDiv(dividend, by)), Linear.of(FloorMod(dividend, by))
        inner = rest.sole_atom
        if rest.constant or inner is None or dtypes.bits(inner.dtype) > dtypes.bits(dtype):
            return whole + quotient, remainder
        if isinstance(inner, FloorDiv | FloorMod) and (other := ops.as_int(inner.b) or 0) > 0:
            if isinstance(inner, FloorMod) and other % divisor == 0:  # x % 12 % 4 is x % 4
                remainder = self._divide(self.wrapped(inner.a), divisor, dtype)[1]
            elif isinstance(inner, FloorDiv) and fits((0, other * divisor), dtype):  # x // 4 % 3 is x % 12 // 4
                quotient, digits = self._divide(self.wrapped(inner.a), other * divisor, dtype)
                remainder = self._divide(digits, other, dtype)[0]
        return whole + quotient, remainder

    def _divide_by_symbol(self, x: Linear, y: Linear, dtype: str) -> tuple[Linear, Linear]:
        """The quotient and remainder by a positive sum."""
        whole = self._multiples_of(x, y, dtype)
        rest = x - self._product(whole, y, dtype)
        if whole.terms and not (self._is_exact_product(whole, y, dtype) and fits(self.bounds(rest), dtype)):
            whole, rest = Linear(), x
        for borrowed in (0, 1):  # (m * n - 1) // n is m - 1
            if self.is_nonnegative(left := rest.plus(y, borrowed)) and self.is_nonnegative(y - 1 - left):
                return whole - borrowed, left
        operands = self.build(rest, dtype), self.build(y, dtype)
        remainder, inner = Linear.of(FloorMod(*operands)), operands[0]
        if isinstance(inner, FloorMod) and self.is_nonnegative((modulus := self.wrapped(inner.b)) - 1):
            times = self._multiples_of(modulus, y, dtype)
            left = modulus - self._product(times, y, dtype)
            if not (left.terms or left.constant) and self._is_exact_product(times, y, dtype):  # x % (m * n) % n
                remainder = self._divide_by_symbol(self.wrapped(inner.a), y, dtype)[1]
        return whole + Linear.of(FloorDiv(*operands)), remainder

    def _multiples_of(self, x: Linear, y: Linear, dtype: str) -> Linear:
        """How many times `y` goes into `x`, judging by its leading term, as in long division."""
        lead = max(y.terms, key=lambda atom: len(factors(atom)))
        times = Linear()
        for atom, scale in x.terms.items():
            others = _without(self.exact_factors(atom), self.exact_factors(lead))
            if others is not None and scale % y.terms[lead] == 0:
                times = times.plus(self.monomial(others, dtype), scale // y.terms[lead])
        return times

    def _is_exact_product(self, a: Linear, b: Linear, dtype: str) -> bool:
        """Whether `_product` gives the true product, and not only one that is the same once wrapped."""
        if not a.terms or not b.terms:
            return True
        pairs = [(Linear.of(x), Linear.of(y)) for x in a.terms for y in b.terms]
        parts = [self._product(x, y, dtype) for x, y in pairs] + [a, b]
        products = [atom for part in [*parts, self._product(a, b, dtype)] for atom in part.terms]
        return all(
            dtypes.bits(atom.dtype) <= dtypes.bits(dtype) and len(self.exact_factors(atom)) == len(factors(atom))
            for atom in products
        )


@lru_cache(maxsize=4096)
def _number(value: int, dtype: str) -> PrimExpr:
    return ops.const(dtypes.wrap(value, dtype), dtype)


@cached_on_node
def _plain_sum(expr: PrimExpr) -> Linear | None:
    """The form of a short sum of multiples of variables, which is the same whatever is known."""
    if type(expr) is Var or type(expr) is IntImm:
        return Linear.of(expr) if isinstance(expr, Var) else Linear(constant=expr.value)
    if type(expr) not in (Add, Sub, Mul) or len(expr.vars) > _MAX_PRODUCT_TERMS:
        return None
    a, b = _plain_sum(expr.operands[0]), _plain_sum(expr.operands[1])
    if a is None or b is None:
        return None
    if type(expr) is Mul:
        return None if b.terms else a * b.constant
    return a + b if type(expr) is Add else a - b


def _as_arithmetic(call: Call) -> PrimExpr | None:
    """A shift by a constant, or a mask of low bits, as the product, quotient or remainder that it is."""
    last = ops.as_int(call.args[-1]) if call.args else None
    if last is None or last < 0:
        return None
    if call.op in ("shift_left", "shift_right") and last < _MAX_SHIFT:
        return call.args[0] * (1 << last) if call.op == "shift_left" else call.args[0] // (1 << last)
    is_low_bits = call.op == "bitwise_and" and last & (last + 1) == 0 and last < 1 << _MAX_SHIFT
    return call.args[0] % (last + 1) if is_low_bits else None


def _without(product: list[PrimExpr], divisor: list[PrimExpr]) -> list[PrimExpr] | None:
    """The factors left once those of `divisor` are taken out; None if one is missing."""
    remaining, wanted = Counter(product), Counter(divisor)
    return list((remaining - wanted).elements()) if wanted <= remaining else None
