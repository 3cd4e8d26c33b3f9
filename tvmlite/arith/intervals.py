"""The values that an index takes while some loops run and the loops around them stand still."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tvmlite.arith.analyzer import Analyzer, negated
from tvmlite.arith.linear import Linear
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Range
from tvmlite.ir.expr import FloorDiv, FloorMod, IntImm, Max, Min, Mul, PrimExpr, Var

_LONGEST = {dtype: dtypes.integer_range(dtype)[1] for dtype in ("int32", "int64")}


@dataclass(eq=False, slots=True)
class Interval:
    """From `low` to `high`, both included. None is no bound."""

    low: PrimExpr | None
    high: PrimExpr | None

    @staticmethod
    def of(span: Range) -> Interval:
        return Interval(span.min, span.stop - 1)

    def contains(self, other: Interval, known: Analyzer) -> bool:
        return (self.low is None or in_order(self.low, other.low, known)) and (
            self.high is None or in_order(other.high, self.high, known)
        )

    def as_range(self, within: Range, known: Analyzer) -> Range:
        """This interval, with the ends of `within` where it has no bound. All of that if its extent would overflow."""
        low = within.min if self.low is None else self.low
        high = within.stop - 1 if self.high is None else self.high
        extent = Interval(low, high).length(known)
        return within if extent is None else Range.from_min_extent(known.simplify(low), extent)

    def length(self, known: Analyzer) -> PrimExpr | None:
        """None if an end is missing, or if the number would overflow."""
        if self.low is None or self.high is None:
            return None
        count, exact = self.high - self.low + 1, known.exact(self.high) - known.exact(self.low) + 1
        most = dtypes.integer_range(count.dtype)[1]
        overflows = any(most < bound < math.inf for bound in (exact.constant, *known.bounds(exact)))
        return None if overflows else known.simplify(count)


def in_order(small: PrimExpr | None, large: PrimExpr | None, known: Analyzer) -> bool:
    """Whether both ends are there, and provably `small <= large`."""
    if small is None or large is None:
        return False
    return small is large or known.is_nonnegative(known.exact(large) - known.exact(small))


def hull(intervals: Iterable[Interval], known: Analyzer) -> Interval:
    first, *others = intervals
    low, high = first.low, first.high
    for other in others:
        if other.low is low and other.high is high:
            continue
        low = None if low is None or other.low is None else _outer(Min, low, other.low, known)
        high = None if high is None or other.high is None else _outer(Max, high, other.high, known)
    return Interval(low, high)


def _outer(kind: type[Min | Max], a: PrimExpr, b: PrimExpr, known: Analyzer) -> PrimExpr:
    """The least or greatest of two indices. `offset` and `offset + 1` are in order as indices, if not as integers."""
    a, b = ops.match_types(a, b)
    if (gap := known.exact(a) - known.exact(b)).terms:
        return known.simplify(ops.binary(kind, a, b))
    return known.simplify(a if (gap.constant < 0) == (kind is Min) else b)


class Sweep:
    """Lets the variables of `running` take all their values. `known` describes the point outside them.

    Guards narrow the result where they bound a sum of running variables by a constant, as the guard of
    an uneven split inside a tile does.
    """

    def __init__(self, running: Mapping[Var, Range], known: Analyzer, guards: Sequence[PrimExpr] = ()) -> None:
        self.running, self.outside = running, known
        self.inside = known.with_ranges(running.items())
        facts = [fact for guard in guards if guard.is_pure for fact in self.inside.inequalities(guard)]
        self.limits = [f for f in facts if f.terms and all(atom.vars <= running.keys() for atom in f.terms)]
        self._intervals: dict[PrimExpr, Interval] = self.inside.answers.setdefault((Sweep, len(running), *guards), {})

    def interval(self, index: PrimExpr) -> Interval:
        if index not in self._intervals:
            self._intervals[index] = self._interval(index)
        return self._intervals[index]

    def _interval(self, index: PrimExpr) -> Interval:
        form = self.inside.exact(index)
        low, high = self.extreme(form, upper=False), self.extreme(form, upper=True)
        if low is not None and high is not None and high.constant - low.constant >= _LONGEST.get(index.dtype, math.inf):
            return Interval(None, None)  # such ends tell only of a type's range, and their difference would wrap
        return Interval(self._build(low, index.dtype), self._build(high, index.dtype))

    def _build(self, form: Linear | None, dtype: str) -> PrimExpr | None:
        return None if form is None else self.outside.build(form, dtype)

    def extreme(self, form: Linear, upper: bool) -> Linear | None:
        """The greatest (or least) value of a sum, in the variables that stand still."""
        for limit in self.limits:
            scale = proportion(form, limit)
            if scale and (scale < 0) == upper and self.inside.bounds(limit)[0] < 0:
                form = form.plus(limit, -scale)  # the extreme is where the guard is only just true
        total, others = Linear(None, form.constant), []
        for atom, scale in form.terms.items():
            span = self.running.get(atom)  # type: ignore[call-overload]
            if span and isinstance(span.min, IntImm) and isinstance(span.extent, IntImm):
                total.constant += scale * (span.min.value + (span.extent.value - 1) * (upper == (scale > 0)))
            elif atom.is_pure and atom.vars.isdisjoint(self.running):
                total.terms[atom] = scale
            else:
                others.append((atom, scale))
        for atom, scale in others:
            if (end := self._extreme_of_atom(atom, upper == (scale > 0))) is None:
                return None
            total = total.plus(end, scale)
        return total

    def _extreme_of_atom(self, atom: PrimExpr, upper: bool) -> Linear | None:
        def end(expr: PrimExpr, upper: bool = upper) -> PrimExpr | None:
            return self._build(self.extreme(self.inside.exact(expr), upper), expr.dtype)

        def is_nonnegative(expr: PrimExpr) -> bool:
            return self.inside.is_nonnegative(self.inside.exact(expr))

        found: PrimExpr | None = None
        match atom:
            case Var():
                found = end(self.running[atom].stop - 1 if upper else self.running[atom].min)
            case FloorDiv() | FloorMod() if (
                atom.b.is_pure and atom.b.vars.isdisjoint(self.running) and is_nonnegative(atom.b)
            ):
                low, high = end(atom.a, False), end(atom.a, True)
                side = high if upper else low
                if isinstance(atom, FloorDiv):
                    found = None if side is None else self.inside.simplify(side // atom.b)
                elif (
                    low is not None and high is not None and self.outside.can_prove_equal(low // atom.b, high // atom.b)
                ):
                    found = (high if upper else low) % atom.b
                elif ops.as_int(atom.b) is None:
                    found = self.inside.simplify(ops.maximum(atom.b - 1, 0)) if upper else ops.const(0)
            case Min() | Max():
                sides = [side for side in (end(atom.a), end(atom.b)) if side is not None]
                if len(sides) == 2 or (sides and upper == isinstance(atom, Min)):
                    found = ops.binary(type(atom), sides[0], sides[-1])
            case Mul() if len(parts := self.inside.exact_factors(atom)) > 1 and all(map(is_nonnegative, parts)):
                ends = [end(factor) for factor in parts]
                if all(e is not None for e in ends):
                    found = ops.product(ops.cast(e, atom.dtype) for e in ends)
        if found is not None:
            return self.outside.exact(found)
        bound = self.inside.bounds(Linear.of(atom))[upper]
        return Linear(constant=int(bound)) if math.isfinite(bound) and abs(bound) < (1 << 31) - 1 else None

    def fills_box(self, indices: Sequence[PrimExpr]) -> bool:
        """Whether the indices take every combination of the values in their intervals."""
        if (key := (Sweep.fills_box, len(self.running), tuple(indices), *self.limits)) not in self.inside.answers:
            self.inside.answers[key] = self._fills_box(indices)
        return bool(self.inside.answers[key])

    def _fills_box(self, indices: Sequence[PrimExpr]) -> bool:
        used: set[Var] = set()
        for index in indices:
            moving, _ = self.inside.exact(index).varying(self.running.keys())
            reach: PrimExpr = ops.const(1)
            for atom, scale in sorted(moving.terms.items(), key=lambda term: abs(term[1])):
                if not isinstance(atom, Var) or atom in used or not self.outside.can_prove(reach >= abs(scale)):
                    return False
                extent = self.running[atom].extent
                if not (self.outside.can_prove(extent > 0) or self._is_empty_unless(extent > 0, index)):
                    return False
                used.add(atom)
                reach += (extent - 1) * abs(scale)
            if not index.is_pure:
                return False
        return all(
            span.extent.is_pure
            and (span.min.vars | span.extent.vars).isdisjoint(self.running)
            and (var in used or self.outside.can_prove(span.extent > 0))
            for var, span in self.running.items()
        )

    def _is_empty_unless(self, runs: PrimExpr, index: PrimExpr) -> bool:
        """An interval is worked out for loops that run, so it need not be empty where one does not."""
        ends = self.interval(index)
        if ends.low is None or ends.high is None:
            return False
        return self.outside.assuming(negated(runs)).can_prove(ends.high < ends.low)


def proportion(form: Linear, part: Linear) -> int:
    """The `k` for which `k` times the terms of `part` are among the terms of `form`; 0 if there is none."""
    atom, scale = next(iter(part.terms.items()))
    k = form.terms.get(atom, 0) // scale
    return k if all(form.terms.get(a) == c * k for a, c in part.terms.items()) else 0
