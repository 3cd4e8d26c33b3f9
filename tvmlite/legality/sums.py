"""When two sums are equal: their terms pair off one to one. This is the algebra that the judge knows.

- A sum may be regrouped, so a term that is a sum itself stands for its terms, and `a - b` for `a` and `-b`.
- A term that is the combiner's identity may be left out, even if that takes working out constants, such as `0 * 0`.
- Under min, max, and, or, a term may count any number of times.
- A masked score does not count in a max, nor does a term that it gives the weight zero, whatever that is multiplied by.
  If the mask is finite, the sum must have other terms.

`rescaling.py` has the one rule more: a common factor may be taken out.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from tvmlite.analysis.masks import is_mask, is_masked_weight, through_mask
from tvmlite.analysis.reductions import IDEMPOTENT, Combiner, combiner_of, identity_of
from tvmlite.arith.integer_sets import NotAffineError
from tvmlite.ir import ops
from tvmlite.ir.expr import Add, BufferLoad, Call, FloatImm, IntImm, Max, PrimExpr, Sub, Var
from tvmlite.ir.traversal import loads_in, rebuilt, subexpressions, unchanged
from tvmlite.legality.dataflow import Dataflow, Domain, Edge, Kind, Value

if TYPE_CHECKING:
    import islpy as isl

    from tvmlite.legality.same_values import Prover

_MAX_KINDS = 32  # of term in one sum


def unequal_sums(prover: Prover, a: Value, b: Value, pairs: isl.UnionMap) -> isl.UnionMap:
    flow, load = (prover.old, a.expr) if a.kind is Kind.SUM else (prover.new, b.expr)
    assert isinstance(load, BufferLoad)
    combiner = flow.combiner(load.buffer.data)
    assert combiner is not None
    tried: list[list[Value]] = []
    for opens_formulas in (False, True):
        sides = [
            _Terms(flow, combiner, opens_formulas).of(value, points)
            for flow, value, points in ((prover.old, a, pairs.domain()), (prover.new, b, pairs.range()))
        ]
        kinds = [[term for _, term in side] for side in sides]
        if kinds != tried and max(map(len, kinds)) <= _MAX_KINDS and not (a in kinds[0] and b in kinds[1]):
            if (pairs := _unmatched(prover, sides[0], sides[1], pairs, combiner in IDEMPOTENT)).is_empty():
                break
            tried = kinds
    return pairs


class _Terms:
    """Takes a value apart. With `opens_formulas`, even a term that holds no reduction is, if it uses the combiner."""

    def __init__(self, flow: Dataflow, combiner: Combiner, opens_formulas: bool) -> None:
        self.flow, self.combiner, self.opens_formulas = flow, combiner, opens_formulas
        self.found: list[Edge] = []  # from each point of the sum to the instances of a value that are its terms
        self._masked: list[Edge] = []  # by a finite mask
        self._holds_sum: dict[Value, bool] = {}
        self._constants: dict[Value, list[tuple[isl.UnionSet, PrimExpr]]] = {}

    def of(self, value: Value, points: isl.UnionSet) -> list[Edge]:
        self.add(value, points.identity(), ())
        for terms, masked in self._masked:
            for others, _ in self.found:
                terms = terms.subtract_domain(others.domain())
            self.found += [] if terms.is_empty() else [(terms, masked)]
        return self.found

    def add(self, value: Value, terms: isl.UnionMap, path: tuple[Value, ...]) -> None:
        if len(self.found) > _MAX_KINDS or terms.is_empty():  # the caller drops a list that long
            return
        self.flow.has_recurring_sum |= value in path  # as when a sum is copied away and back while it grows
        is_open = not path or (value not in path and (self.opens_formulas or self.holds_sum(value)))
        parts = self.parts(value) if is_open else []
        if parts and all(self.keeps_count(terms, edge) for edge, _ in parts):
            for edge, part in parts:
                self.add(part, terms.apply_range(edge), (*path, value))
            return
        identity = identity_of(self.combiner, value.expr.dtype)
        for points, constant in self.constants(value):
            if constant is identity or (self.combiner is Add and getattr(constant, "value", 1) == 0):
                terms = terms.subtract_range(points)
            elif (mask := self.mask_in(constant, value)) is not None:
                self._masked += [(terms.intersect_range(points), value)] if math.isfinite(mask.value) else []
                terms = terms.subtract_range(points)
        if not terms.is_empty():
            self.found.append((self.flow.query.merged(terms), value))

    def mask_in(self, constant: PrimExpr, term: Value) -> FloatImm | None:
        """The mask under which a term with this value does not count. A sum's start is no masked term."""
        is_start = term.kind is Kind.STORED and term.expr is constant
        mask = constant.operands[0] if is_masked_weight(constant) else constant
        counts = is_start or self.combiner is not (Max if mask is constant else Add)
        return mask if isinstance(mask, FloatImm) and is_mask(mask) and not counts else None

    def is_sum(self, value: Value) -> bool:
        load = value.expr
        return (
            value.kind is Kind.SUM
            and isinstance(load, BufferLoad)
            and self.flow.combiner(load.buffer.data) == self.combiner
        )

    def parts(self, value: Value) -> list[Edge]:
        expr, domain = value.expr, value.domain
        if domain and self.is_sum(value) and isinstance(expr, BufferLoad):
            return list(itertools.chain(*domain.sources(expr)))
        if (cases := self.flow.cases(value)) is not None:
            return cases
        if domain is None or value.kind not in (Kind.EXPRESSION, Kind.STORED):
            return []
        if isinstance(expr, Sub) and self.combiner is Add and expr.dtype != "bool":
            return [(domain.points.identity(), domain.value(part)) for part in (expr.a, ops.negate(expr.b))]
        is_combined = combiner_of(expr) == self.combiner
        return [(domain.points.identity(), domain.value(part)) for part in expr.operands] if is_combined else []

    def holds_sum(self, value: Value) -> bool:
        if value not in self._holds_sum:
            self._holds_sum[value] = False
            self._holds_sum[value] = self.is_sum(value) or any(self.holds_sum(part) for _, part in self.parts(value))
        return self._holds_sum[value]

    def keeps_count(self, terms: isl.UnionMap, edge: isl.UnionMap) -> bool:
        """A relation is a set, so no two terms of one sum may lead to the same part."""
        if self.combiner in IDEMPOTENT or terms.is_single_valued() or edge.is_injective():
            return True
        together = terms.reverse().apply_range(terms)
        return bool(together.intersect(edge.apply_range(edge.reverse())).is_subset(terms.range().identity()))

    def constants(self, value: Value) -> list[tuple[isl.UnionSet, PrimExpr]]:
        """The parts of its domain where a value is a constant, each with that constant."""
        if value not in self._constants:
            self._constants[value] = []
            self._constants[value] = list(self._find_constants(value))[:_MAX_KINDS]
        return self._constants[value]

    def _find_constants(self, value: Value) -> Iterator[tuple[isl.UnionSet, PrimExpr]]:
        expr, domain = value.expr, value.domain
        if domain is None or value.kind is Kind.SUM:
            return
        if value.kind is Kind.PAIRED:
            yield from self.constants(domain.value(expr)) if _has_mask(expr) else ()
        elif isinstance(expr, IntImm | FloatImm):
            yield domain.points, expr
        elif isinstance(expr, BufferLoad) and not self._may_hold_constants(expr.buffer.data):
            return
        elif (cases := self.flow.cases(value)) is not None:
            for edge, case in cases:
                yield from (
                    (edge.intersect_range(points).domain(), constant) for points, constant in self.constants(case)
                )
        elif 1 <= len(expr.operands) <= 2 and not (isinstance(expr, Call) and expr.is_opaque):
            choices = [[*self.constants(domain.value(own)), (domain.points, own)] for own in expr.operands]
            for choice in itertools.product(*choices):
                operands = [own for _, own in choice]
                if (masked := through_mask(expr, operands)) is not None and not unchanged(expr.operands, operands):
                    yield choice[0][0].intersect(choice[-1][0]), masked
                elif not any(map(is_masked_weight, operands)) and isinstance(
                    folded := rebuilt(expr, operands), IntImm | FloatImm
                ):
                    yield choice[0][0].intersect(choice[-1][0]), folded

    def _may_hold_constants(self, memory: Var) -> bool:
        """Of memory that the step left alone, only masks are worth the time."""
        comparison = self.flow.comparison
        is_listed = comparison.wanted is None or memory in comparison.wanted
        writers = self.flow.program.writers.get(memory, []) if is_listed else []
        return memory in comparison.rewritten or any(_has_mask(own.value) and own.value.operands for own in writers)


def _has_mask(expr: PrimExpr) -> bool:
    return any(map(is_mask, subexpressions(expr)))


def _unmatched(prover: Prover, old: list[Edge], new: list[Edge], pairs: isl.UnionMap, may_repeat: bool) -> isl.UnionMap:
    """The pairs of sums in which some term is left without an equal partner."""
    for terms, value in old:
        pairs = pairs.subtract_domain(terms.domain()) if value.kind is Kind.UNDEFINED else pairs
    sums = pairs.wrap().identity()
    everything = [
        [side.apply_range(terms).wrap() for terms, _ in own]
        for side, own in ((pairs.domain_map(), old), (pairs.range_map(), new))
    ]
    left = [list(side) for side in everything]
    free = everything if may_repeat else left
    candidates = sorted(
        itertools.product(range(len(old)), range(len(new))), key=lambda at: _unlikeness(old[at[0]][1], new[at[1]][1])
    )
    for m, n in candidates:
        (x_terms, x), (y_terms, y) = old[m], new[n]
        for guess in guesses(x, y):
            is_done = [left[0][m].is_empty(), left[1][n].is_empty()]
            if all(is_done) or (any(is_done) and not may_repeat):
                break
            tried = pairs.apply_domain(x_terms).apply_range(y_terms)
            tried = prover.query.merged(tried if guess is None else tried.intersect(guess))
            wrong = prover.all_unequal(x, y, tried)
            equal = tried if wrong.is_empty() else prover.query.merged(prover.query.without(tried, wrong))
            links = prover.query.small(sums.product(equal).intersect_domain(free[0][m]).intersect_range(free[1][n]))
            if may_repeat or prover.query.is_one_to_one(links):
                left[0][m] = prover.query.without(left[0][m], links.domain())
                left[1][n] = prover.query.without(left[1][n], links.range())
    rest = [points.unwrap().domain().unwrap() for side in left for points in side if not points.is_empty()]
    return prover.query.united([prover.none, *rest])


def _unlikeness(x: Value, y: Value) -> tuple[bool, bool]:
    is_same_store = x.domain is not None and y.domain is not None and x.domain.op.stmt.uid is y.domain.op.stmt.uid
    return type(x.expr) is not type(y.expr), not is_same_store


def guesses(x: Value, y: Value) -> Iterator[isl.UnionMap | None]:
    """Which instances of two values may go together: those with the same loads, axes or loops, or else any."""
    if x.domain and y.domain and Kind.PAIRED not in (x.kind, y.kind):
        for keys in (_same_loads(x.expr, y.expr), _reduce_axes(x.domain, y.domain), _namesakes(x.domain, y.domain)):
            if keys:
                with suppress(NotAffineError):
                    old, new = (own.to("Key", [pair[n] for pair in keys]) for n, own in enumerate((x.domain, y.domain)))
                    yield old.apply_range(new.reverse())
    yield None


def _same_loads(old: PrimExpr, new: PrimExpr) -> list[tuple[PrimExpr, PrimExpr]]:
    loads = loads_in(old), loads_in(new)
    if [load.buffer for load in loads[0]] != [load.buffer for load in loads[1]]:
        return []
    return [pair for a, b in zip(*loads, strict=True) for pair in zip(a.indices, b.indices, strict=True)]


def _reduce_axes(old: Domain, new: Domain) -> list[tuple[PrimExpr, PrimExpr]]:
    contexts = old.op.context, new.op.context
    axes = [
        [own.axes[axis.var] for axis in own.block.iter_vars if axis.is_reduce and axis.var in own.axes]
        if own.block
        else []
        for own in contexts
    ]
    return list(zip(*axes, strict=True)) if len(axes[0]) == len(axes[1]) else []


def _namesakes(old: Domain, new: Domain) -> list[tuple[PrimExpr, PrimExpr]]:
    loops = {loop.loop_var.name: loop.loop_var for loop in new.op.loops}
    return [(loop.loop_var, loops[loop.loop_var.name]) for loop in old.op.loops if loop.loop_var.name in loops]
