"""The third proof: both programs are followed back from their results, operator by operator, to the same inputs.

Recurrences are proved by induction, as in Verdoolaege, Janssens and Bruynooghe, "Equivalence checking of static affine
programs using widening to handle recurrences". Sums are in `sums.py`.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from tvmlite.analysis.products import is_widening
from tvmlite.analysis.relations import element_text, memory_name
from tvmlite.arith.analyzer import INDEX_TYPES, Analyzer
from tvmlite.arith.integer_sets import BudgetError, NotAffineError, Query, Space
from tvmlite.ir import ops
from tvmlite.ir.expr import EQ, GE, NE, Add, BufferLoad, Call, Max, Min, Mul, PrimExpr
from tvmlite.legality.assignments import ASSERTED, EFFECTS, is_same_operator
from tvmlite.legality.dataflow import Dataflow, Domain, Kind, Value
from tvmlite.legality.pairing import Comparison
from tvmlite.legality.sums import unequal_sums
from tvmlite.legality.verdict import UnprovedError

if TYPE_CHECKING:
    import islpy as isl

_COMMUTING = (Add, Mul, Min, Max, EQ, NE)
_VISITS = 100  # to the value of each assignment, on average
_WIDENINGS = 6


class _WidenError(Exception):
    """A recurrence came back to a pair of values at points that its induction does not cover."""

    def __init__(self, values: tuple[Value, Value], pairs: isl.UnionMap) -> None:
        self.values, self.pairs = values, pairs


class Prover:
    def __init__(self, query: Query, comparison: Comparison, regroups: bool | None = None) -> None:
        regroups = comparison.moves_terms if regroups is None else regroups
        self.query, self.comparison, self.none = query, comparison, query.union([])
        self.old, self.new = (Dataflow(query, comparison, program, regroups) for program in comparison.programs)
        self._finds_all = False
        self._visits_left = _VISITS * (10 + len(comparison.programs[1].assignments))
        self._assumed: dict[tuple[Value, Value], isl.UnionMap] = {}
        self._proved: dict[tuple[Value, Value], isl.UnionMap] = {}
        self._relied_on: set[tuple[Value, Value]] = set()
        space = Space(query, [], Analyzer())
        for fact in (
            *comparison.change.facts,
            *[GE(size, ops.const(0, size.dtype)) for size in comparison.change.sizes],
        ):
            with suppress(NotAffineError):
                space.constraints.append(space.condition(fact))
        self.facts = query.union([space.piece("S", "S", [])]).params()

    def prove(self) -> None:
        """Raises UndecidedError."""
        try:
            self._prove()
        except UnprovedError:
            if not (self.old.has_recurring_sum or self.new.has_recurring_sum):
                raise
            Prover(self.query, self.comparison, regroups=False).prove()

    def _prove(self) -> None:
        for old, was, new, now in self.comparison.obligations():
            x, y = self.old.domain(old), self.new.domain(new)
            if not self.unequal(x.value(was), y.value(now), self._everywhere(x, y)).is_empty():
                raise UnprovedError(f"{new.name} may compute other values")
        for buffer in sorted(self.comparison.results(), key=lambda own: own is not ASSERTED):
            a, b = self.old.final(buffer), self.new.final(buffer)
            assert a.domain and b.domain
            wrong = self.unequal(a, b, self._everywhere(a.domain, b.domain))
            if not wrong.is_empty():
                wrong, sizes = self.query.sizes_in(wrong)
                elements = [self.query.sample(wrong, late)[1] for late in (False, True)]
                reason = (
                    _HIDDEN.get(buffer)
                    or f"no proof was found that {element_text(buffer, elements[0])} keeps its value"
                )
                raise UnprovedError(reason, buffer, elements, sizes)

    def _everywhere(self, a: Domain, b: Domain) -> isl.UnionMap:
        return self._in_step(a, b).intersect_domain(a.points).intersect_params(self.facts)

    def _in_step(self, a: Domain, b: Domain) -> isl.UnionMap:
        """Each point of `a` -> the point of `b` with the same coordinates."""
        point = ", ".join(a.relation.space.names.values())
        return self.query.union([f"{a.relation.name}[{point}] -> {b.relation.name}[{point}]"])

    def all_unequal(self, a: Value, b: Value, pairs: isl.UnionMap) -> isl.UnionMap:
        """Like `unequal`, but it goes on after the first difference, so that at all other pairs the two are equal."""
        was, self._finds_all = self._finds_all, True
        try:
            return self.unequal(a, b, pairs)
        finally:
            self._finds_all = was

    def _gathered(self, parts: Iterable[isl.UnionMap]) -> isl.UnionMap:
        wrong = (self.query.small(part) for part in parts if not part.is_empty())
        return self.query.united([self.none, *(wrong if self._finds_all else itertools.islice(wrong, 1))])

    def unequal(self, a: Value, b: Value, pairs: isl.UnionMap) -> isl.UnionMap:
        """Some of the pairs of points at which `a` and `b` are not shown to be equal; none if there are none."""
        if a.kind is Kind.UNDEFINED or pairs.is_empty():
            return self.none
        if a.kind in (Kind.STORED, Kind.SUM) or b.kind in (Kind.STORED, Kind.SUM):
            return self._by_induction(a, b, pairs)
        return self._unequal(a, b, pairs)

    def _unequal(self, a: Value, b: Value, pairs: isl.UnionMap) -> isl.UnionMap:
        if self._load_alike(a, b, pairs):
            return self._operands(a, b, b.expr.operands, pairs)
        if Kind.UNKNOWN in (a.kind, b.kind):
            return pairs
        if (cases := self.old.cases(a)) is not None:
            found = (edge.apply_range(self.unequal(case, b, pairs.apply_domain(edge))) for edge, case in cases)
            return self._gathered(found).intersect(pairs)
        if (cases := self.new.cases(b)) is not None:
            found = (self.unequal(a, case, pairs.apply_range(edge)).apply_range(edge.reverse()) for edge, case in cases)
            return self._gathered(found).intersect(pairs)
        if (a.kind is Kind.PAIRED) != (b.kind is Kind.PAIRED) and a.domain and b.domain:
            x, y = self.old.opened(a), self.new.opened(b)
            if x is not a or y is not b:
                return self.unequal(x, y, pairs)
        if Kind.SUM in (a.kind, b.kind):
            return unequal_sums(self, a, b, pairs)
        if a.domain is None or b.domain is None:
            return self._inputs(a, b, pairs)
        if Kind.PAIRED in (a.kind, b.kind):
            is_pair = a.kind is b.kind and self.comparison.pairs.get(a.domain.op) is b.domain.op  # type: ignore[call-overload]
            return self._without(pairs, self._in_step(a.domain, b.domain)) if is_pair else pairs
        return self._expressions(a, a.domain, b, b.domain, pairs)

    def _load_alike(self, a: Value, b: Value, pairs: isl.UnionMap) -> bool:
        """Memory that was not rewritten holds the same for paired assignments at one point, and once it is final."""
        x, y, old, new = a.expr, b.expr, a.domain, b.domain
        if not (isinstance(x, BufferLoad) and isinstance(y, BufferLoad) and old and new):
            return False
        if x.buffer is not y.buffer or x.buffer.data in self.comparison.rewritten or Kind.PAIRED in (a.kind, b.kind):
            return False
        if (
            a.kind is b.kind is Kind.EXPRESSION
            and self.comparison.pairs.get(old.op) is new.op  # type: ignore[call-overload]
            and len(old.relation.space.names) == len(new.relation.space.names)
            and pairs.is_subset(self._in_step(old, new))
        ):
            return True
        return (
            old.reads_final(x)
            and new.reads_final(y)
            and pairs.is_subset(old.to("At", x.indices).apply_range(new.to("At", y.indices).reverse()))
        )

    def _inputs(self, a: Value, b: Value, pairs: isl.UnionMap) -> isl.UnionMap:
        if not (a.kind is b.kind is Kind.CONTENTS and a.buffer and a.buffer is b.buffer):
            return pairs
        element = f"{memory_name(a.buffer)}[{', '.join(f'x{n}' for n in range(len(a.buffer.shape)))}]"
        return self._without(pairs, self.query.union([f"{element} -> {element}"]))

    def _without(self, pairs: isl.UnionMap, equal: isl.UnionMap) -> isl.UnionMap:
        return self.none if self.query.is_within(pairs, equal) else self.query.without(pairs, equal)

    def _expressions(self, a: Value, old: Domain, b: Value, new: Domain, pairs: isl.UnionMap) -> isl.UnionMap:
        x, y = a.expr, b.expr
        if x is y and x.is_pure and x.vars.isdisjoint({*old.relation.space.names, *new.relation.space.names}):
            return self.none
        if all(e.dtype in INDEX_TYPES and e.is_pure for e in (x, y)) and old.is_affine(x) and new.is_affine(y):
            return self._without(pairs, old.to("Is", [x]).apply_range(new.to("Is", [y]).reverse()))
        if x.dtype != y.dtype and is_widening(y):  # under a cast, a number may be held in a wider type
            return self.unequal(a, new.value(y.operands[0]), pairs)
        if not is_same_operator(x, y):
            return pairs
        if isinstance(x, Call) and isinstance(y, Call) and x.op == "every":
            return self._every(old, x, new, y, pairs)
        wrong = self._operands(a, b, y.operands, pairs)
        if isinstance(x, _COMMUTING) and not wrong.is_empty():
            return self._operands(a, b, y.operands[::-1], wrong if self._finds_all else pairs)
        return wrong

    def _operands(self, a: Value, b: Value, operands: Sequence[PrimExpr], pairs: isl.UnionMap) -> isl.UnionMap:
        assert a.domain and b.domain
        old, new, both = a.domain, b.domain, zip(a.expr.operands, operands, strict=True)
        return self._gathered(self.unequal(old.value(x), new.value(y), pairs) for x, y in both)

    def _every(self, old: Domain, x: Call, new: Domain, y: Call, pairs: isl.UnionMap) -> isl.UnionMap:
        """Equally many elements, and each equal to its counterpart."""
        wrong = [
            self.unequal(old.value(m), new.value(n), pairs) for m, n in zip(x.args[2::2], y.args[2::2], strict=True)
        ]
        a, b = old.inside(x), new.inside(y)
        outward = [
            inner.to(outer.relation.name, list(outer.relation.space.names)) for inner, outer in ((a, old), (b, new))
        ]
        abreast = a.to("At", x.args[1::2]).apply_range(b.to("At", y.args[1::2]).reverse())
        elements = outward[0].apply_range(pairs).apply_range(outward[1].reverse()).intersect(abreast)
        found = self.unequal(a.value(x.args[0]), b.value(y.args[0]), elements)
        return self.query.united([found.apply_domain(outward[0]).apply_range(outward[1]), *wrong])

    def _by_induction(self, a: Value, b: Value, pairs: isl.UnionMap) -> isl.UnionMap:
        """Where two values lead back to themselves, they do so at earlier points, where they may be taken as equal."""
        key, self._visits_left = (a, b), self._visits_left - 1
        if self._visits_left < 0:
            raise BudgetError
        if key in self._proved and self.query.small_if_unbounded(pairs).is_subset(self._proved[key]):
            return self.none
        if key in self._assumed:
            if not self.query.small_if_unbounded(pairs).is_subset(self._assumed[key]):
                raise _WidenError(key, pairs)
            self._relied_on.add(key)
            return self.none
        outer, claim = self._relied_on, self.query.merged(pairs)
        for attempt in range(_WIDENINGS):
            self._assumed[key], self._relied_on = claim, set()
            try:
                wrong = self._unequal(a, b, claim)
            except _WidenError as wider:
                if wider.values != key:
                    raise
                claim = self._widened(a, b, claim, wider.pairs)
                continue
            finally:
                del self._assumed[key]
                relied_on, self._relied_on = self._relied_on, outer
            outer |= relied_on - {key}
            if not wrong.is_empty():
                return pairs if key in relied_on or attempt else wrong
            if relied_on <= {key}:
                self._proved[key] = self.query.merged(self._proved.get(key, self.none).union(claim))
            return self.none
        return pairs

    def _widened(self, a: Value, b: Value, claim: isl.UnionMap, more: isl.UnionMap) -> isl.UnionMap:
        """All the pairs of points that satisfy the equations which these do."""
        both = claim.union(more)
        hull = both.affine_hull().intersect_params(both.params())
        hull = hull.intersect_domain(a.domain.points) if a.domain else hull
        return self.query.merged((hull.intersect_range(b.domain.points) if b.domain else hull).union(both))


_HIDDEN = {
    ASSERTED: "an assert would test something else, or would not come between the same writes",
    EFFECTS: "the calls that have effects, or the while loops, would not be the same",
}
