"""Putting the digits of an index back together, as when a fused loop's indices are flattened."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import combinations

from tvmlite.arith.knowledge import INDEX_TYPES, factors, fits
from tvmlite.arith.linear import Linear
from tvmlite.arith.sums import Sums
from tvmlite.ir import dtypes
from tvmlite.ir.expr import (
    FloorDiv,
    FloorMod,
    PrimExpr,
)

_MAX_DEPTH = 24  # of a digit that is worth expanding


class Digits(Sums):
    def _recombined(self, form: Linear, dtype: str) -> Linear:
        """Put digits back together, wherever that leaves fewer divisions."""
        divided = [atom for atom in form.terms if _divisions(atom)]
        if not divided or len(form.terms) < 2:
            return form
        weight = _weight(form)
        for trial in self._rewritten_quotients(form, dtype):
            if _weight(trial) < weight:
                return self._recombined(trial, dtype)
        if any(not a.vars.isdisjoint(b.vars) for a, b in combinations(divided, 2)):
            trial = self._expanded(form, dtype)
            if _weight(trial)[0] < weight[0]:
                return self._recombined(trial, dtype)
        return form

    def _rewritten_quotients(self, form: Linear, dtype: str) -> Iterator[Linear]:
        """Sums equal to `form`, each with one quotient put in terms of a remainder, which may then cancel."""
        for atom, scale in form.terms.items():
            for part in factors(atom):
                if not isinstance(part, FloorDiv) or part.dtype not in INDEX_TYPES:
                    continue
                x, y = self.wrapped(part.a), self.wrapped(part.b)
                if not self.is_nonnegative(y - 1):
                    continue
                for times, quotient in self._quotient_identities(part, x, y, form, scale):
                    scaled = self._product(Linear.of(part), times, dtype)
                    count = self._multiples_of(Linear({atom: scale}), scaled, dtype)
                    if count.terms or count.constant:
                        yield form - self._product(scaled - quotient, count, dtype)

    def _quotient_identities(
        self, part: FloorDiv, x: Linear, y: Linear, form: Linear, scale: int
    ) -> Iterator[tuple[Linear, Linear]]:
        """Pairs (k, s) where `x // y * k` is s."""
        remainder = self._division(FloorMod, x, y, part.dtype)
        yield y, x - remainder
        ratios = {scale // other for other in form.terms.values() if scale % other == 0}
        for k in sorted(ratios) if not y.terms else ():
            if 1 < k < y.constant and y.constant % k == 0:  # x // 12 * 3 is x // 4 - x % 12 // 4
                high, low = (self._divide(side, y.constant // k, part.dtype)[0] for side in (x, remainder))
                yield Linear(constant=k), high - low

    def _expanded(self, form: Linear, dtype: str) -> Linear:
        """The same sum in quotients alone, none nested. Digits then cancel in pairs, however they were spelled."""
        total = Linear(constant=form.constant)
        for atom, scale in form.terms.items():
            product = Linear(constant=1)
            for factor in self.exact_factors(atom):
                expansion = self._expanded_digit(factor)
                if not self._is_exact_product(product, expansion, dtype):
                    product = Linear.of(atom)
                    break
                product = self._product(product, expansion, dtype)
            total = total.plus(product, scale)
        return total

    def _expanded_digit(self, digit: PrimExpr) -> Linear:
        if (expansion := self._expansions.get(digit)) is not None:
            return expansion
        self._expansions[digit] = Linear.of(digit)
        dtype = digit.dtype
        if isinstance(digit, FloorDiv | FloorMod) and dtype in INDEX_TYPES and digit.depth <= _MAX_DEPTH:
            x, y = self._expanded(self.wrapped(digit.a), dtype), self.wrapped(digit.b)
            quotient = self._flat_quotient(x, y, dtype) if self.is_nonnegative(y - 1) else None
            least = dtypes.integer_range(dtype)[0]  # near that, `x // y * y` would wrap where `x % y` does not
            may_round_out = bool(y.terms) and -math.inf < self.bounds(x)[0] < least // 2
            if quotient is not None and isinstance(digit, FloorDiv):
                self._expansions[digit] = quotient
            elif quotient is not None and self._is_exact_product(quotient, y, dtype) and not may_round_out:
                self._expansions[digit] = x - self._product(quotient, y, dtype)
        return self._expansions[digit]

    def _flat_quotient(self, x: Linear, y: Linear, dtype: str) -> Linear | None:
        """`x // y`, using that `(p + z // c) // y` is `(p * c + z) // (c * y)`. None if something may wrap."""
        whole = self._multiples_of(x, y, dtype) if y.terms else x.multiples(y.constant)[0]
        if not self._is_exact_product(whole, y, dtype):
            return None
        rest = x - self._product(whole, y, dtype)
        for atom, scale in rest.terms.items():
            if scale == 1 and isinstance(atom, FloorDiv) and self.is_nonnegative((c := self.wrapped(atom.b)) - 1):
                p = rest.without(atom)
                if not (self._is_exact_product(p, c, dtype) and self._is_exact_product(y, c, dtype)):
                    return None
                dividend = self._product(p, c, dtype) + self.wrapped(atom.a)
                quotient = self._flat_quotient(dividend, self._product(y, c, dtype), dtype)
                return quotient and whole + quotient
        if not (fits(self._term_bounds(rest), dtype) and fits(self._term_bounds(y), dtype)):
            return None
        return whole + self._division(FloorDiv, rest, y, dtype)


def _divisions(atom: PrimExpr) -> int:
    return sum(isinstance(factor, FloorDiv | FloorMod) for factor in factors(atom))


def _weight(form: Linear) -> tuple[int, int]:
    return sum(map(_divisions, form.terms)), len(form.terms)
