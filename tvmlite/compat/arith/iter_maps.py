"""TVM's iterator maps: an index as a sum of the digits of loop variables, which is what splits and fuses make."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import reduce
from typing import NamedTuple

from tvmlite.arith import analyzer
from tvmlite.arith.linear import Linear
from tvmlite.arith.solve import determined
from tvmlite.compat.arith.analyzer import Analyzer, core_of
from tvmlite.compat.arith.regions import filled_box
from tvmlite.ir import ops
from tvmlite.ir.buffer import Range
from tvmlite.ir.expr import Add, FloorDiv, FloorMod, IntImm, Mul, Operand, PrimExpr, Sub, Var


class IterMapLevel(IntEnum):
    Bijective = 0
    Surjective = 1
    NoCheck = 3


@dataclass(frozen=True, eq=False)
class IterMark:
    """A number from 0 up to `extent`: a loop variable, or several that were split from one."""

    source: PrimExpr | IterSumExpr
    extent: PrimExpr


@dataclass(frozen=True, eq=False)
class IterSplitExpr:
    """One digit: `source // lower_factor % extent * scale`."""

    source: IterMark
    lower_factor: PrimExpr
    extent: PrimExpr
    scale: PrimExpr


@dataclass(frozen=True, eq=False)
class IterSumExpr:
    """The sum of some digits, largest scale first, and of `base`."""

    args: Sequence[IterSplitExpr]
    base: PrimExpr


class IterMapResult(NamedTuple):
    indices: list[IterSumExpr]  # empty if there are errors
    errors: list[str]


class _Reader:
    def __init__(self, ranges: Mapping[Var, Range], known: analyzer.Analyzer) -> None:
        self.ranges, self.known = ranges, known.with_ranges(ranges.items())
        self.marks: dict[PrimExpr, IterMark] = {}

    def sum(self, index: PrimExpr) -> IterSumExpr:
        """The terms that are no digits stay in the base."""
        digits, base = [], index
        for atom, scale in self.form(index).terms.items():
            moving = [factor for factor in analyzer.factors(atom) if not factor.vars.isdisjoint(self.ranges)]
            if len(moving) == 1 and (digit := self.digit(moving[0])):
                fixed = [factor for factor in analyzer.factors(atom) if factor is not moving[0]]
                digits.append(replace(digit, scale=ops.product([*fixed, ops.const(scale, index.dtype)])))
                base -= (moving[0] - self.start(moving[0])) * digits[-1].scale
        digits.sort(key=lambda digit: (-len(digit.scale.vars), -abs(ops.as_int(digit.scale) or 0)))
        return IterSumExpr(reduce(self.joined, digits, []), self.known.simplify(base))

    def form(self, index: PrimExpr) -> Linear:
        """Term by term, since the simplifier may trade two digits of a variable for fewer that overlap."""
        match index:
            case Add() | Sub():
                return self.form(index.a).plus(self.form(index.b), 1 if isinstance(index, Add) else -1)
            case Mul(a=IntImm(value=scale), b=term) | Mul(a=term, b=IntImm(value=scale)):
                return self.form(term) * scale
        return self.known.exact(index)

    def joined(self, higher: list[IterSplitExpr], low: IterSplitExpr) -> list[IterSplitExpr]:
        """`low` after the other digits, or as part of the last if it continues that."""
        if higher and (high := higher[-1]).source is low.source:
            pairs = (high.lower_factor, low.lower_factor), (high.scale, low.scale)
            if all(self.known.can_prove_equal(above, below * low.extent) for above, below in pairs):
                return [*higher[:-1], replace(low, extent=high.extent * low.extent)]
        return [*higher, low]

    def start(self, atom: PrimExpr) -> Operand:
        return self.ranges[atom].min if isinstance(atom, Var) else 0

    def digit(self, atom: PrimExpr) -> IterSplitExpr | None:
        if isinstance(atom, Var):
            return self.whole(atom - self.start(atom), atom - self.start(atom), self.ranges[atom].extent)
        if not isinstance(atom, FloorDiv | FloorMod) or not atom.b.vars.isdisjoint(self.ranges):
            return None
        if (inner := self.dividend(atom.a)) is None or not self.known.can_prove(atom.b > 0):
            return None
        is_top = self.known.can_prove(inner.lower_factor * inner.extent >= inner.source.extent)
        if not is_top and not self.known.can_prove_equal(inner.extent % atom.b, 0):
            return None
        if isinstance(atom, FloorMod):
            return replace(inner, extent=atom.b)
        extent = self.known.simplify(ops.ceildiv(inner.extent, atom.b))
        return replace(inner, lower_factor=inner.lower_factor * atom.b, extent=extent)

    def dividend(self, expr: PrimExpr) -> IterSplitExpr | None:
        """A sum as a single digit, if it starts at zero."""
        total = self.sum(expr)
        if ops.as_int(total.base) != 0 or not all(self.known.can_prove(digit.scale > 0) for digit in total.args):
            return None
        if len(total.args) == 1 and ops.as_int(total.args[0].scale) == 1:
            return total.args[0]
        last = sum([(digit.extent - 1) * digit.scale for digit in total.args], total.base)
        return self.whole(expr, total, self.known.simplify(last + 1))

    def whole(self, key: PrimExpr, source: PrimExpr | IterSumExpr, extent: PrimExpr) -> IterSplitExpr:
        one = ops.const(1, key.dtype)
        return IterSplitExpr(self.marks.setdefault(key, IterMark(source, extent)), one, extent, one)


def normalize_to_iter_sum(
    index: Operand, input_iters: Mapping[Var, Range], analyzer: Analyzer | None = None
) -> IterSumExpr:
    """`index` as a sum of digits. Whatever is not a digit stays in its `base`."""
    return _Reader(input_iters, core_of(analyzer)).sum(ops.integer(index, "an index"))


def normalize_iter_map_to_expr(expr: IterSumExpr | IterSplitExpr | IterMark | PrimExpr) -> PrimExpr:
    """The plain expression that a sum or a digit stands for."""
    match expr:
        case IterSumExpr():
            return sum(map(normalize_iter_map_to_expr, expr.args), ops.const(0)) + expr.base
        case IterSplitExpr():
            above = normalize_iter_map_to_expr(expr.source) // expr.lower_factor
            is_top = Analyzer().can_prove(expr.lower_factor * expr.extent >= expr.source.extent)
            return (above if is_top else above % expr.extent) * expr.scale
    return normalize_iter_map_to_expr(expr.source) if isinstance(expr, IterMark) else expr


def detect_iter_map(
    indices: Sequence[Operand],
    input_iters: Mapping[Var, Range],
    predicate: Operand = True,
    check_level: IterMapLevel | str = IterMapLevel.Surjective,
    simplify_trivial_iterators: bool = True,
    analyzer: Analyzer | None = None,
) -> IterMapResult:
    """The indices as sums of digits, if they fill a box and, at the level "bijective", reach each point once."""
    levels = {level.name.lower(): level for level in IterMapLevel}
    level = IterMapLevel(levels.get(check_level, check_level))  # type: ignore[arg-type]
    outside = core_of(analyzer).keeping_unit_loops(not simplify_trivial_iterators)
    reader, values = _Reader(input_iters, outside), [ops.integer(index, "an index") for index in indices]
    sums = [reader.sum(value) for value in values]
    errors = [f"`{s.base}` is no digit of an iterator" for s in sums if not s.base.vars.isdisjoint(input_iters)]
    if level != IterMapLevel.NoCheck and not errors:
        steps = [math.gcd(*[ops.as_int(digit.scale) or 1 for digit in s.args]) or 1 for s in sums]
        dense = [reader.known.simplify((v - s.base) // step) for v, s, step in zip(values, sums, steps, strict=True)]
        if filled_box(dense, input_iters, predicate, core_of(analyzer)) is None:
            errors.append("the indices do not fill a box")
        if level == IterMapLevel.Bijective and len(determined(values, input_iters, reader.known)) < len(input_iters):
            errors.append("the indices do not tell all iterations apart")
    return IterMapResult([] if errors else sums, errors)


def iter_map_simplify(
    indices: Sequence[Operand],
    input_iters: Mapping[Var, Range],
    predicate: Operand = True,
    check_level: IterMapLevel | str = IterMapLevel.Surjective,
    simplify_trivial_iterators: bool = True,
    analyzer: Analyzer | None = None,
) -> list[PrimExpr]:
    """The indices, simplified for where the predicate holds. They may be any indices, whatever `check_level` is."""
    known = core_of(analyzer).keeping_unit_loops(not simplify_trivial_iterators).with_ranges(input_iters.items())
    return [known.assuming(ops.condition(predicate)).simplify(ops.convert(index)) for index in indices]
