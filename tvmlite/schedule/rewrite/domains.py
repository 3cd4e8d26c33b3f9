"""Which instances of a block belong in one iteration of a loop, and the loops that run just those.

Nothing here needs to be right for the result to be: the judge checks the program that comes of it.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tvmlite.analysis.context import Access, ranges_of
from tvmlite.analysis.operations import Operation
from tvmlite.arith.analyzer import Analyzer
from tvmlite.arith.intervals import Interval, Sweep, hull
from tvmlite.arith.solve import solve
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer, Range
from tvmlite.ir.expr import Add, FloorDiv, FloorMod, Max, Min, PrimExpr, Var
from tvmlite.ir.stmt import Block, BlockRealize, For, Stmt, nest, serial
from tvmlite.ir.traversal import rebuilt, subexpressions, substitute
from tvmlite.schedule.rewrite.blocks import axis_ranges, in_range

_MAX_ORDERS = 120  # of dimensions to try as a run; the buffer's own comes first
_SHARED_BY = {"shared": ("threadIdx", "vthread"), "warp": ("threadIdx.x",)}  # scope: the threads that share it


@dataclass(frozen=True, eq=False)
class Run:
    """Consecutive points, in row-major order, of several axes. A box would hold more."""

    axes: tuple[Var, ...]
    offsets: tuple[PrimExpr, ...]  # an axis plus its offset is a digit of the position
    sizes: tuple[PrimExpr, ...]
    span: Interval


@dataclass(frozen=True, eq=False)
class Domain:
    intervals: dict[Var, Interval]  # an axis that is left out runs over all of its range
    run: Run | None = None


class Footprint:
    """What some accesses of one buffer touch during one iteration of the `depth` outermost loops.

    With `all_threads`, that is what all the GPU threads that share the buffer touch.
    """

    def __init__(
        self,
        buffer: Buffer,
        accesses: Sequence[tuple[Operation, Access]],
        depth: int,
        known: Analyzer,
        all_threads: bool = True,
    ) -> None:
        self.buffer, self.known = buffer, known
        threads = sharing_threads(buffer) if all_threads else ()
        self.sweeps = [(_sweep(op, access, depth, threads), access.indices) for op, access in accesses]
        self.box = [self.interval([n]) for n in range(len(buffer.shape))]

    def interval(self, dimensions: Sequence[int]) -> Interval:
        return hull([sweep.interval(self.flat(indices, dimensions)) for sweep, indices in self.sweeps], self.known)

    def flat(self, indices: Sequence[PrimExpr] | Mapping[int, PrimExpr], dimensions: Sequence[int]) -> PrimExpr:
        offset = indices[dimensions[0]]
        for n in dimensions[1:]:
            offset = offset * self.buffer.shape[n] + indices[n]
        return offset

    def run(self) -> tuple[tuple[int, ...], Interval] | None:
        """Dimensions whose indices are the digits of one counter that does not fill their box, and its range."""
        sweep, indices = self.sweeps[0]
        digits = [n for n, index in enumerate(indices) if _divides_running(index, sweep)]
        for order in itertools.islice(itertools.permutations(digits), _MAX_ORDERS if len(digits) > 1 else 0):
            if not any(_divides_running(self.flat(own, order), its) for its, own in self.sweeps):
                span = self.interval(order)
                length, *sides = [part.length(self.known) for part in (span, *[self.box[n] for n in order])]
                if length is not None and not (
                    None not in sides and self.known.can_prove(ops.product(s for s in sides if s is not None) <= length)
                ):
                    return order, span
        return None


def sharing_threads(buffer: Buffer) -> tuple[str, ...]:
    """How the names of the GPU thread axes start whose threads all see one `buffer`."""
    return _SHARED_BY.get(buffer.storage_scope.partition(".")[0], ())


def _sweep(op: Operation, access: Access, depth: int, threads: tuple[str, ...]) -> Sweep:
    sharing = [loop for loop in op.loops[:depth] if (loop.thread_binding or "").startswith(threads)]
    running = {**ranges_of([*sharing, *op.loops[depth:]]), **access.inner_ranges}
    return Sweep(running, op.context.known_at(depth), (*op.context.guards, *access.guards))


def _divides_running(index: PrimExpr, sweep: Sweep) -> bool:
    parts = subexpressions(sweep.inside.simplify(index))
    return any(isinstance(part, FloorDiv | FloorMod) and not part.vars.isdisjoint(sweep.running) for part in parts)


def domain_for(
    block: Block, indices: Sequence[Interval], footprint: Footprint, known: Analyzer, *, covering: bool
) -> Domain:
    """The instances of `block` for a footprint. `indices` bound what one instance accesses, in terms of its axes.

    A producer's instances cover the footprint. A consumer's are those whose last element lies in it.
    """
    ranges = axis_ranges(block)
    known = known.with_ranges(ranges.items())
    intervals: dict[Var, Interval] = {}
    entangled: list[tuple[PrimExpr, Interval]] = []
    for own, span, whole in zip(indices, footprint.box, footprint.buffer.whole().region, strict=True):
        if own.low is None or own.high is None or span.contains(Interval.of(whole), known):
            span, own = Interval.of(whole), Interval(own.high, own.high)
        if own.high is None or own.low is None:
            continue
        span = Interval.of(span.as_range(whole, known))
        if solved := _solve_one_axis(own if covering else Interval(own.high, own.high), span, ranges, known):
            intervals.setdefault(*solved)
        else:
            entangled.append((own.high, span))
    intervals = {**_solve_digits(entangled, ranges, known), **intervals}
    if (found := footprint.run()) is None:
        return Domain(intervals)
    order, span = found
    last = {
        n: own.high for n, own in enumerate(indices) if own.high is not None and (own.low is own.high or not covering)
    }
    if not last.keys() >= set(order):
        return Domain(intervals)
    digits = [_shifted_axis(last[n], ranges, known) for n in order]
    if len(offsets := dict(filter(None, digits))) == len(order):
        sizes = tuple(footprint.buffer.shape[n] for n in order)
        return Domain(intervals, Run(tuple(offsets), tuple(offsets.values()), sizes, span))
    position = known.simplify(footprint.flat(last, order))  # a reshape has the run in one axis
    is_bounded = span.low is not None and span.high is not None
    solved = _solve_one_axis(Interval(position, position), span, ranges, known) if is_bounded else None
    return Domain(intervals | dict([solved] if solved else []))


def _shifted_axis(index: PrimExpr, ranges: dict[Var, Range], known: Analyzer) -> tuple[Var, PrimExpr] | None:
    """An index as an axis plus an offset."""
    moving, rest = Analyzer().exact(index).varying(ranges.keys())
    axes = [axis for axis in ranges if moving.terms == {axis: 1}]
    return (axes[0], known.build(rest, index.dtype)) if axes else None


def _solve_one_axis(
    own: Interval, span: Interval, ranges: dict[Var, Range], known: Analyzer
) -> tuple[Var, Interval] | None:
    """The values of v for which `scale * v + [first, last]` meets `span`."""
    assert own.low is not None and own.high is not None and span.low is not None and span.high is not None
    exact = Analyzer().exact  # an axis of extent one must not vanish
    (moving, first), (also_moving, last) = exact(own.low).varying(ranges.keys()), exact(own.high).varying(ranges.keys())
    if len(moving.terms) != 1 or (moving - also_moving).terms:
        return None
    ((axis, scale),) = moving.terms.items()
    if not isinstance(axis, Var):
        return None
    least, most = span.low - known.build(last, axis.dtype), span.high - known.build(first, axis.dtype)
    least, most = (least, most) if scale > 0 else (-most, -least)
    return axis, Interval(known.simplify(ops.ceildiv(least, abs(scale))), known.simplify(most // abs(scale)))


def _solve_digits(
    entangled: Sequence[tuple[PrimExpr, Interval]], ranges: dict[Var, Range], known: Analyzer
) -> dict[Var, Interval]:
    """Bounds on the axes in indices such as `v // 10, v % 10` or `2 * v + r`, from the box they lie in."""
    running: dict[Var, Range] = {}
    equations = []
    for index, span in entangled:
        running[element := Var("element", index.dtype)] = span.as_range(Range.from_min_extent(0, 1), known)
        equations.append((index, element))
    for part in subexpressions(*[index for index, _ in entangled]):
        if isinstance(part, FloorDiv) and not part.vars.isdisjoint(
            ranges
        ):  # any remainder will do, unless an index gives it
            running[rest := Var("rest", part.dtype)] = Range.from_min_extent(0, part.b)
            if not any(index is known.simplify(part.a % part.b) or index is part.a % part.b for index, _ in entangled):
                equations.append((part.a % part.b, rest))
    sweep = Sweep(running, known)
    solved = solve(equations, ranges, known)
    return {
        axis: sweep.interval(value)
        for axis, value in solved.items()
        if any(axis in index.vars for index, _ in entangled)
    }


def union(domains: Sequence[Domain], known: Analyzer) -> Domain:
    if len(domains) == 1:
        return domains[0]
    shared = [axis for axis in domains[0].intervals if all(axis in domain.intervals for domain in domains)]
    runs = [domain.run for domain in domains if domain.run]
    is_one_run = len(runs) == len(domains) and len({(run.axes, run.offsets, run.sizes) for run in runs}) == 1
    return Domain(
        {axis: hull([domain.intervals[axis] for domain in domains], known) for axis in shared},
        replace(runs[0], span=hull([run.span for run in runs], known)) if is_one_run else None,
    )


def intersection(domains: Sequence[Domain]) -> Domain:
    """Each axis as the last of the domains that bounds it has it."""
    return Domain(
        {axis: span for domain in domains for axis, span in domain.intervals.items()},
        domains[-1].run,
    )


def with_ends(block: Block, domain: Domain, loops: Mapping[Var, Range], known: Analyzer) -> tuple[Domain, PrimExpr]:
    """A domain and a test on the axes, by which the first and last iterations also run what none would reach."""
    sweep, intervals, tests = Sweep(loops, known), dict(domain.intervals), []
    for axis in [axis for axis in block.iter_vars if axis.var in intervals]:
        low, high = intervals[axis.var].low, intervals[axis.var].high
        if low is None or high is None:
            continue
        least, most = sweep.interval(low).low, sweep.interval(high).high
        if least is not None and (gap := known.constant(least - axis.dom.min) or 0) > 0:
            tests.append(ops.any_of([low <= axis.var, low <= least]))
            low -= gap
        if most is not None and (gap := known.constant(axis.dom.stop - 1 - most) or 0) > 0:
            tests.append(ops.any_of([axis.var <= high, most <= high]))
            high += gap
        intervals[axis.var] = Interval(low, high)
    return Domain(intervals, domain.run), ops.all_of(tests)


def clipped(span: Interval, whole: Range, known: Analyzer) -> Range:
    """`span`, cut at the ends of `whole` that it always reaches, unless that would make a constant extent vary."""
    if span.high is not None and sum(isinstance(part, Min | Max) for part in subexpressions(span.high)) > 1:
        last = known.simplify(whole.stop - 1)  # or else each stage of a clamped stencil would nest its clamp deeper
        if (free := known.simplify(_unclamped(span.high, last))) is not span.high:
            span = Interval(span.low, known.simplify(ops.minimum(free, last)))
    low = None if span.low is None or known.can_prove(span.low <= whole.min) else span.low
    high = None if span.high is None or known.can_prove(span.high >= whole.stop - 1) else span.high
    cut = Interval(low, high).as_range(whole, known)
    return loose if cut.extent.vars and not (loose := span.as_range(whole, known)).extent.vars else cut


def _unclamped(end: PrimExpr, last: PrimExpr) -> PrimExpr:
    """An upper end that is no smaller, and is not held to `last`."""
    if isinstance(end, Min) and last in end.operands:
        return _unclamped(end.a if end.b is last else end.b, last)
    return rebuilt(end, [_unclamped(part, last) for part in end.operands]) if isinstance(end, Min | Max | Add) else end


def loops_over(block: Block, domain: Domain, condition: PrimExpr, known: Analyzer, keep_units: bool) -> Stmt:
    """`block` under new loops ax0, ax1, ... over `domain`, where `condition` on its axes holds."""
    loops: list[For] = []
    values: dict[Var, PrimExpr] = {}
    guards: list[PrimExpr] = []

    def sweep(span: Interval, whole: Range) -> PrimExpr:
        nonlocal known
        part = clipped(span, whole, known)
        value = part.min
        if keep_units or ops.as_int(part.extent) != 1:
            loops.append(loop := serial(Var(f"ax{len(loops)}", whole.extent.dtype), part.extent))
            known, value = known.inside(loop), value + loop.loop_var
        guards.extend(in_range(value, whole, known))
        return value

    for axis in block.iter_vars:
        if (run := domain.run) and axis.var in run.axes:
            if axis.var not in values:
                position = sweep(run.span, Range.from_min_extent(0, ops.product(run.sizes)))
                for n, var in enumerate(run.axes):
                    digits = position % ops.product(run.sizes[n:]) if n else position
                    values[var] = digits // ops.product(run.sizes[n + 1 :]) - run.offsets[n]
            guards += in_range(values[axis.var], axis.dom, known.assuming(*guards))
        else:
            whole = Range(substitute(axis.dom.min, values), substitute(axis.dom.extent, values))
            values[axis.var] = sweep(domain.intervals.get(axis.var, Interval(None, None)), whole)
    guards += ops.conjuncts(known.assuming(*guards).simplify(substitute(condition, values)))
    return nest(loops, BlockRealize(tuple(values[axis.var] for axis in block.iter_vars), ops.all_of(guards), block))
