"""The elements that a region covers while some variables run over their ranges."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tvmlite.analysis.context import ranges_of
from tvmlite.analysis.unfuse import Nest, unfused
from tvmlite.arith import analyzer
from tvmlite.arith.intervals import Interval, Sweep
from tvmlite.compat.arith.analyzer import Analyzer, core_of
from tvmlite.compat.arith.patterns import clipped
from tvmlite.compat.arith.sets import IntervalSet
from tvmlite.ir import ops
from tvmlite.ir.buffer import Range
from tvmlite.ir.expr import Operand, PrimExpr, Var
from tvmlite.ir.stmt import serial


def estimate_region_upper_bound(
    region: Sequence[Range], var_dom: Mapping[Var, Range], predicate: Operand = True, analyzer: Analyzer | None = None
) -> list[IntervalSet]:
    """A box that holds every element that is covered."""
    if (exact := estimate_region_strict_bound(region, var_dom, predicate, analyzer)) is not None:
        return exact
    sweep = Sweep(var_dom, core_of(analyzer), ops.conjuncts(ops.condition(predicate)))
    return [IntervalSet.of(Interval(sweep.interval(r.min).low, sweep.interval(r.stop - 1).high)) for r in region]


def estimate_region_strict_bound(
    region: Sequence[Range], var_dom: Mapping[Var, Range], predicate: Operand = True, analyzer: Analyzer | None = None
) -> list[IntervalSet] | None:
    """The box of exactly the elements that are covered; None unless they provably fill one."""
    inner = {Var("element", span.min.dtype): Range.from_min_extent(0, span.extent) for span in region}
    indices = [span.min + var for span, var in zip(region, inner, strict=True)]
    box = filled_box(indices, {**var_dom, **inner}, predicate, core_of(analyzer))
    return None if box is None else list(map(IntervalSet.of, box))


estimate_region_lower_bound = estimate_region_strict_bound


def filled_box(
    indices: Sequence[PrimExpr], ranges: Mapping[Var, Range], predicate: Operand, known: analyzer.Analyzer
) -> list[Interval] | None:
    """The box that the indices provably fill where the predicate holds, or None."""
    known = known.assuming(*[span.extent > 0 for span in ranges.values() if span.extent.vars.isdisjoint(ranges)])
    loops = tuple(replace(serial(var, span.extent), min=span.min) for var, span in ranges.items())
    guards = tuple(ops.conjuncts(ops.condition(predicate)))
    ((loops, guards, digits),) = unfused([Nest(loops, guards, tuple(indices))], known)
    sweep = Sweep(ranges_of(loops), known)
    if not sweep.fills_box(digits):
        return None
    box = [sweep.interval(digit) for digit in digits]
    for guard in [guard for guard in guards if not sweep.inside.can_prove(guard)]:
        trials = [clipped(span, digit, guard, sweep.inside) for span, digit in zip(box, digits, strict=True)]
        n, span = next(((n, span) for n, span in enumerate(trials) if span is not None), (0, None))
        if span is None or any(end is None or end.vars & sweep.running.keys() for end in (span.low, span.high)):
            return None
        box[n] = span
    return box
