"""TVM's intervals, whose ends are expressions or infinite."""

from __future__ import annotations

from collections.abc import Mapping

from tvmlite.arith.analyzer import Analyzer
from tvmlite.arith.intervals import Interval, Sweep
from tvmlite.ir import ops
from tvmlite.ir.buffer import Range
from tvmlite.ir.expr import Broadcast, Operand, PrimExpr, Ramp, Var

_BELOW_ALL, _ABOVE_ALL = Var("neg_inf", "handle"), Var("pos_inf", "handle")


def neg_inf() -> PrimExpr:
    return _BELOW_ALL


def pos_inf() -> PrimExpr:
    return _ABOVE_ALL


class IntervalSet:
    """The integers from `min_value` to `max_value`, both included."""

    def __init__(self, min_value: Operand, max_value: Operand) -> None:
        self.min_value, self.max_value = ops.convert(min_value), ops.convert(max_value)

    @staticmethod
    def of(interval: Interval) -> IntervalSet:
        low, high = interval.low, interval.high
        return IntervalSet(_BELOW_ALL if low is None else low, _ABOVE_ALL if high is None else high)

    @staticmethod
    def nothing() -> IntervalSet:
        return IntervalSet(_ABOVE_ALL, _BELOW_ALL)

    @staticmethod
    def single_point(point: Operand) -> IntervalSet:
        return IntervalSet(point, point)

    @staticmethod
    def vector(vec: PrimExpr) -> IntervalSet:
        """An interval that holds each lane."""
        if isinstance(vec, Ramp):
            lane = Var("lane", vec.base.dtype)
            return relaxed(vec.base + vec.stride * lane, {lane: IntervalSet(0, vec.lanes - 1)}, Analyzer())
        return IntervalSet.single_point(ops.integer(vec.value if isinstance(vec, Broadcast) else vec, "a lane"))

    def is_nothing(self) -> bool:
        return self.min_value is _ABOVE_ALL or self.max_value is _BELOW_ALL

    def is_everything(self) -> bool:
        return self.min_value is _BELOW_ALL and self.max_value is _ABOVE_ALL

    def __repr__(self) -> str:
        return f"IntervalSet({self.min_value}, {self.max_value})"


IntSet = IntervalSet


def relaxed(expr: PrimExpr, domains: Mapping[Var, IntervalSet], known: Analyzer) -> IntervalSet:
    """An interval that holds every value of `expr` while the variables take all the values of their domains."""
    if any(domains[var].is_nothing() for var in expr.vars if var in domains):
        return IntervalSet.nothing()
    stand_ins: set[Var] = set()  # an infinite end is a new symbol, and a bound that uses one is no bound

    def finite(end: PrimExpr, var: Var) -> PrimExpr:
        if end is _BELOW_ALL or end is _ABOVE_ALL:
            stand_ins.add(end := var.fresh())
        return ops.cast(end, var.dtype)

    ranges = {
        var: Range.between(finite(domain.min_value, var), finite(domain.max_value, var) + 1)
        for var, domain in domains.items()
        if not domain.is_nothing()
    }
    found = Sweep(ranges, known).interval(expr)
    low, high = (None if end is None or end.vars & stand_ins else end for end in (found.low, found.high))
    return IntervalSet.of(Interval(low, high))
