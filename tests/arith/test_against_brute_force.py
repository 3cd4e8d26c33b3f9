"""Each answer of the simplifier, checked at every point of a small space by the reference interpreter.

ARITH_SEEDS sets how many random cases each property gets.
"""

import itertools
import os
import random

import pytest

from tvmlite.arith import Analyzer
from tvmlite.arith.intervals import Sweep
from tvmlite.arith.solve import determined, solve
from tvmlite.interpreter.evaluation import Evaluator
from tvmlite.ir import dtypes, ops
from tvmlite.ir import expr as E
from tvmlite.ir.buffer import Range

SEEDS = range(int(os.environ.get("ARITH_FIRST", 0)), int(os.environ.get("ARITH_SEEDS", 300)))
SMALL = [1, 2, 2, 3, 4, 4, 5, 6, 8, 12, 16, 24, 0, -1, -2, -3]
HUGE = [1 << 30, (1 << 31) - 1, -(1 << 31), 1 << 16, 1664525, 3 << 28, 46341, 127, 255]
COMPARISONS = [E.LT, E.LE, E.GT, E.GE, E.EQ, E.NE]


class World:
    """Loops, sizes and assumptions. Only a world without symbolic sizes has values that wrap."""

    def __init__(self, seed, wraps=None):
        self.random = rng = random.Random(seed)
        self.wraps = rng.random() < 0.35 if wraps is None else wraps
        self.dtype = rng.choice(["int32", "int32", "int32", "int64"])
        self.evaluator, self.compiled = Evaluator(), {}
        self.sizes = [] if self.wraps else [E.Var(name, self.dtype) for name in "nm"[: rng.choice([0, 1, 1, 2])]]
        self.vars, self.ranges = list(self.sizes), {}
        self.assumptions = [size >= rng.choice([0, 1]) for size in self.sizes if rng.random() < 0.8]
        self.outermost = Analyzer().assuming(*self.assumptions)
        for name in "ijk"[: rng.choice([1, 2, 2, 3])]:
            start = self.const(rng.choice([0, 0, 0, 0, 1, -3, 5] + [46339, (1 << 31) - 20] * self.wraps))
            extent = self.const(rng.choice([1, 2, 3, 4, 4, 6, 8] if self.vars else [3, 4, 12, 17]))
            if self.vars and not self.wraps and rng.random() < 0.4:
                outer = rng.choice(self.vars)
                extent = rng.choice([outer, outer, outer + 1, (outer + 1) // 2, ops.minimum(3, outer), 4 - outer])
                start = rng.choice([start, start, start, outer])
            self.ranges[var := E.Var(name, self.dtype)] = Range(start, extent)
            self.vars.append(var)

    def const(self, value):
        return ops.const(value, self.dtype)

    def constant(self):
        return self.const(self.random.choice(HUGE if self.wraps and self.random.random() < 0.3 else SMALL))

    def integer(self, depth):
        rng = self.random
        if depth <= 0 or rng.random() < 0.1:
            return rng.choice(self.vars) if rng.random() < 0.85 else self.constant()
        a, b = self.integer(depth - 1), self.integer(depth - rng.choice([1, 2, 3]))
        size = rng.choice(self.vars)
        by = rng.choice([self.constant()] * 6 + [size, size, size + 1, size * 2, size * rng.choice(self.vars)])
        other = rng.choice(["int32", "int64"] + ["int8", "uint8", "int16", "uint32", "uint64", "bool"] * self.wraps)
        step = self.const(rng.choice([2, 3, 4]))
        kinds = [E.Add, E.Sub, E.Mul, E.FloorDiv, E.FloorMod, E.Min, E.Max, E.Div, E.Mod]
        return rng.choice(
            [
                lambda: a + b,
                lambda: a - b,
                lambda: a * by + b,
                lambda: a * by + b,
                lambda: a // by,
                lambda: a % by,
                lambda: (a * by + b) // by,
                lambda: (a * by + b) % by,
                lambda: a % (by * step) // by,
                lambda: a // by * by + rng.choice([a, a, b]) % by,
                lambda: a // (by * step) * step + a % (by * step) // by,
                lambda: a % (by * size) % by,
                lambda: (a // by // step * step + a // by % step) * by + rng.choice([a, a, b]) % by,
                lambda: a // (by * size) * size + (a // by + rng.choice([0, 0, b])) % size,
                lambda: rng.choice(kinds)(a, b),
                lambda: rng.choice(kinds)(a, by),
                lambda: rng.choice(kinds)(a.astype(other), b.astype(other)).astype(self.dtype),
                lambda: E.Select(self.condition(depth - 2), a, b),
            ]
        )()

    def condition(self, depth):
        rng = self.random
        if depth > 0 and rng.random() < 0.3:
            a, b = self.condition(depth - 1), self.condition(depth - 1)
            return rng.choice([E.And(a, b), E.Or(a, b), E.Not(a)])
        return rng.choice(COMPARISONS)(self.integer(depth), self.integer(rng.choice([0, 0, depth])))

    def value(self, expr, point):
        for var, value in point.items():
            self.evaluator.slot(var)[0] = value
        if expr not in self.compiled:
            self.compiled[expr] = self.evaluator.value(expr)
        return self.compiled[expr]()

    def points(self, ranges=None, start=None):
        if start is None:
            values = itertools.product([-1, 0, 1, 2, 5] if len(self.sizes) < 2 else [0, 1, 3], repeat=len(self.sizes))
            points = [dict(zip(self.sizes, sizes, strict=True)) for sizes in values]
            points = [point for point in points if all(self.value(test, point) for test in self.assumptions)]
        else:
            points = [start]
        for var, span in (self.ranges if ranges is None else ranges).items():
            points = [{**p, var: n} for p in points for n in range(self.value(span.min, p), self.value(span.stop, p))]
        return points

    def split(self):
        """The outer loops, which stand still, and the inner ones."""
        loops, cut = list(self.ranges.items()), self.random.randrange(len(self.ranges))
        return dict(loops[:cut]), dict(loops[cut:])

    def index(self):
        """Mostly the sums, digits and strides that schedules make."""
        rng = self.random
        if rng.random() < 0.25:
            return self.integer(2)
        scales = [1, 1, 1, -1, 2, 3, 4, 8, *self.sizes]
        total = sum([var * rng.choice(scales) for var in self.vars if rng.random() < 0.6], self.const(rng.randrange(3)))
        by = rng.choice([2, 3, 4, *self.sizes])
        return rng.choice([total, total, total, total // by, total % by])

    def describe(self, *exprs):
        ranges = {var: (span.min, span.extent) for var, span in self.ranges.items()}
        return f"{exprs} where {ranges} and {self.assumptions}"


def check_simplify(world):
    guards = [world.condition(world.random.choice([0, 1, 2])) for _ in range(world.random.choice([0, 0, 1, 2]))]
    known = world.outermost.with_ranges(world.ranges.items()).assuming(*guards)
    points = [point for point in world.points() if all(world.value(guard, point) for guard in guards)]
    points = world.random.sample(points, min(len(points), 40))
    for expr in (world.integer(2), world.integer(world.random.choice([1, 3])), world.condition(2)):
        simpler, (low, high) = known.simplify(expr), known.bounds_of(expr)
        for point in points:
            value = world.value(expr, point)
            assert world.value(simpler, point) == value, world.describe(expr, simpler, point, guards)
            assert low <= value <= high, world.describe(expr, low, high, point, guards)


def check_sweep(world):
    outer, inner = world.split()
    guards = [world.index() < world.constant()] if world.random.random() < 0.3 else []
    sweep = Sweep(inner, world.outermost.with_ranges(outer.items()), guards)
    indices = [world.index() for _ in range(world.random.choice([1, 1, 2]))]
    intervals = [sweep.interval(index) for index in indices]
    fills = not guards and sweep.fills_box(indices)
    for start in world.points(outer)[:12]:
        points = [p for p in world.points(inner, start) if all(world.value(guard, p) for guard in guards)]
        taken = {tuple(world.value(index, point) for index in indices) for point in points}
        ends = [[None if end is None else world.value(end, start) for end in (i.low, i.high)] for i in intervals]
        report = (*indices, *intervals, start, guards)
        for values in taken:
            for value, (low, high) in zip(values, ends, strict=True):
                assert (low is None or low <= value) and (high is None or value <= high), world.describe(*report)
        if fills:
            assert taken == set(itertools.product(*[range(a, b + 1) for a, b in ends])), world.describe(*report)


def check_solve(world):
    outer, inner = world.split()
    known = world.outermost.with_ranges(world.ranges.items())
    indices = [world.index() for _ in range(world.random.choice([1, 2, 3]))]
    if world.random.random() < 0.4:
        by = world.random.choice([2, 4, *world.sizes])
        indices[:1] = indices[0] // by, indices[0] % by
    values = [E.Var(f"v{n}", world.dtype) for n in range(len(indices))]
    solution = solve(zip(indices, values, strict=True), inner, known)
    assert determined(indices, inner, known) == set(solution)
    for start in world.points(outer)[:12]:
        for point in world.points(inner, start)[:60]:
            given = {value: world.value(index, point) for value, index in zip(values, indices, strict=True)}
            for var, formula in solution.items():
                assert formula.vars.isdisjoint(inner)
                assert world.value(formula, start | given) == point[var], world.describe(*indices, solution, point)


def check_plain_parameters(world):
    """Parameters that are no sizes take any value, and whatever is computed from them wraps."""
    rng, plain = world.random, [E.Var(name, world.dtype) for name in "pq"]
    world.vars += plain
    guards = [rng.choice(COMPARISONS)(rng.choice(plain) + rng.choice([0, 1]), world.constant())][: rng.randrange(2)]
    known = world.outermost.with_plain(frozenset(plain)).with_ranges(world.ranges.items()).assuming(*guards)
    low, high = dtypes.integer_range(world.dtype)
    values = [*SMALL, *HUGE, low, low + 1, high, high - 1, high // 3]
    points = [point | {var: rng.choice(values) for var in plain} for point in rng.choices(world.points(), k=30)]
    for expr in (world.integer(2), world.integer(3), world.condition(2)):
        simpler, (least, most) = known.simplify(expr), known.bounds_of(expr)
        for point in [point for point in points if all(world.value(guard, point) for guard in guards)]:
            value = world.value(expr, point)
            assert world.value(simpler, point) == value, world.describe(expr, simpler, point, guards)
            assert least <= value <= most, world.describe(expr, least, most, point, guards)


def test_plain_parameters_wrap():
    for seed in SEEDS:
        check_plain_parameters(World(seed, wraps=True))


@pytest.mark.parametrize("check", [check_simplify, check_sweep, check_solve])
def test_agrees_with_brute_force(check):
    for seed in SEEDS:
        check(World(seed))
