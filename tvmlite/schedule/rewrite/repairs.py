"""How a sum's terms depend on a value that is still changing, and how to repair the sum when it has changed.

A term has a repair if it is a part without the value, times factors that are the same for all terms, times weights
`exp(k * (x - m))`, where `m` is the largest or least `x`. A weight of a running `m` cannot overflow.
"""

from __future__ import annotations

from collections.abc import Set
from functools import reduce
from typing import NamedTuple

from tvmlite.analysis.products import Powers, addends, factored, is_exponential, is_widening, multiplied, total
from tvmlite.ir import dtypes, ops
from tvmlite.ir.expr import BufferLoad, Cast, Max, Min, Mul, PrimExpr, Select, Sub, Var
from tvmlite.ir.traversal import Replacer, Rewriter, loads_in, subexpressions, substitute


class NoRepairError(Exception):
    """Holds the part of the term that has none."""


class Extreme(NamedTuple):
    """The largest or least `term`."""

    value: BufferLoad
    term: PrimExpr
    combiner: object

    @property
    def finite(self) -> PrimExpr:
        """While all terms so far are masked the value is infinite, and a weight would be NaN."""
        lowest, highest = (ops.const(end, self.value.dtype) for end in dtypes.finite_range(self.value.dtype))
        return Max(self.value, lowest) if self.combiner is Max else Min(self.value, highest)


class Repairable(NamedTuple):
    """A term as `rolling` times the `outer` factors. The variable `base` stands for the extreme in its weights."""

    rolling: PrimExpr
    outer: Powers
    base: Var
    weights: list[PrimExpr]
    as_written: PrimExpr  # the whole term, with no other change than `base`
    may_skip: bool  # whether a term may be zero without using the factors

    def finished(self, running: PrimExpr) -> PrimExpr:
        """The sum of the whole terms. If all were skipped the factors may be anything, such as a division by zero."""
        zero, value = ops.const(0, running.dtype), multiplied(running, self.outer)
        return Select(running.equal(zero), zero, value) if self.outer and self.may_skip else value

    def repair(self, old: PrimExpr, new: PrimExpr) -> PrimExpr:
        """What turns a term for the `old` extreme into the term for the `new`. It is finite, as the sum may be zero."""
        ratios = []
        for factor, power in factored(self.rolling, lambda e: self.base in e.vars).powers.items():
            change = _at_difference(factor.operands[0], self.base, *((new, old) if power > 0 else (old, new)))
            ratios += [factor.with_operands([change])] * abs(power)
        ratio = reduce(Mul, [ops.cast(part, self.rolling.dtype) for part in ratios])
        return Min(ratio, ops.const(dtypes.finite_range(ratio.dtype)[1], ratio.dtype))


def repairable(term: PrimExpr, extreme: Extreme | None, changing: Set[Var], summed: Set[Var]) -> Repairable:
    """`changing` is the memory that is not final yet, and `summed` are the reduce axes. Raises NoRepairError."""

    def mentions(expr: PrimExpr) -> bool:
        return any(load.buffer.data in changing for load in loads_in(expr))

    base = Var("base", extreme.value.dtype if extreme else term.dtype)
    weights: list[PrimExpr] = []
    with_base: dict[PrimExpr, PrimExpr] = {}

    class Weigher(Rewriter):
        def compound(self, expr: PrimExpr) -> PrimExpr:
            if not (is_exponential(expr) and mentions(expr)) or expr.vars.isdisjoint(summed):
                return super().compound(expr)
            parts = addends(expr.operands[0], mentions)
            varying = [n for n, (_, part) in enumerate(parts) if not part.vars.isdisjoint(summed)]
            for n, (sign, part) in enumerate(parts) if extreme and len(varying) == 1 else ():
                assert extreme
                scaled = Replacer({extreme.value: base}).expr(part)
                score = parts[varying[0]]
                if (
                    _is_scaling(scaled, base)
                    and score[0] == -sign
                    and score[1] is substitute(scaled, {base: extreme.term})
                ):
                    ends = (extreme.term, base) if sign < 0 else (base, extreme.term)
                    parts[varying[0]] = 1, _at_difference(scaled, base, *ends)
                    del parts[n]
                    with_base[expr] = Replacer({extreme.value: base}).expr(expr)
                    weights.append(expr.with_operands([total(own for own in parts if not mentions(own[1]))]))
                    return expr.with_operands([total(parts)])
            raise NoRepairError(expr)

    rolling, outer = factored(Weigher().expr(term), mentions)
    inner = factored(rolling, lambda e: base in e.vars).powers
    for factor in (*outer, *inner):
        if not factor.vars.isdisjoint(summed) or (base in factor.vars and not is_exponential(factor)):
            raise NoRepairError(substitute(factor, {base: extreme.value}) if extreme else factor)
    if extreme and outer.get(extreme.value, 0) < 0:  # it is there to keep the sum in range
        raise NoRepairError(1 / extreme.value)
    for part in subexpressions(term) if outer else ():  # unscaled, only a weight is sure to fit a narrower type
        is_narrowed = isinstance(part, Cast) and mentions(part) and not is_widening(part)
        if is_narrowed and not any(map(is_exponential, subexpressions(part))):
            raise NoRepairError(part)
    may_skip = any(part.is_choice and mentions(part) for part in subexpressions(term))
    return Repairable(rolling, outer, base, weights, Replacer(with_base).expr(term), may_skip)


def _at_difference(scaled: PrimExpr, var: Var, a: PrimExpr, b: PrimExpr) -> PrimExpr:
    """`scaled` with `a - b` for `var`. Where that is widened first, so are the two."""
    casts = [part for part in subexpressions(scaled) if is_widening(part) and part.operands[0] is var]
    return Replacer({own: Sub(a.astype(own.dtype), b.astype(own.dtype)) for own in (var, *casts)}).expr(scaled)


def _is_scaling(expr: PrimExpr, var: Var) -> bool:
    """Whether `expr` is `var` times something else."""
    return factored(expr, lambda part: var in part.vars).powers == {var: 1}
