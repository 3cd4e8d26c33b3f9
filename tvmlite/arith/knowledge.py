"""What is known of integers at one point of a program, and the bounds that follow from it."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from tvmlite.arith.linear import Linear
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Range
from tvmlite.ir.expr import (
    EQ,
    GE,
    GT,
    LE,
    LT,
    NE,
    And,
    Call,
    Cast,
    Comparison,
    FloorDiv,
    FloorMod,
    IntImm,
    Max,
    Min,
    Mul,
    Not,
    Or,
    PrimExpr,
    Select,
    Var,
)
from tvmlite.ir.stmt import For

Bounds = tuple[float, float]  # inclusive; integers, or infinite

INDEX_TYPES = ("int32", "int64")
_OPPOSITE: dict[type, type[Comparison]] = {LT: GE, LE: GT, GT: LE, GE: LT, EQ: NE, NE: EQ}
_PROOF_DEPTH = 3  # how many facts one bound may chain
_CASE_COST = 0.5  # in facts, of taking the two cases of a min or max


def negated(test: PrimExpr) -> PrimExpr:
    """`not test`, pushed down to the comparisons."""
    if isinstance(test, Comparison) and not dtypes.is_float(test.a.dtype):
        return _OPPOSITE[type(test)](test.a, test.b)
    if isinstance(test, And | Or):
        return (Or if isinstance(test, And) else And)(negated(test.a), negated(test.b))
    return test.a if isinstance(test, Not) else ops.logical_not(test)


def _clauses(test: PrimExpr) -> list[PrimExpr]:
    parts = ops.conjuncts(test)
    return [c for part in parts for c in (ops.conjuncts(negated(part.a)) if isinstance(part, Not) else [part])]


def is_index_comparison(test: PrimExpr) -> bool:
    return isinstance(test, Comparison) and test.a.dtype in INDEX_TYPES


def factors(atom: PrimExpr) -> list[PrimExpr]:
    """The atoms that a product multiplies; any other atom alone."""
    if not isinstance(atom, Mul) or isinstance(atom.b, IntImm) or atom.dtype not in INDEX_TYPES:
        return [atom]
    return [factor for side in atom.operands for factor in factors(_unwidened(side))]


def _unwidened(expr: PrimExpr) -> PrimExpr:
    is_widening = isinstance(expr, Cast) and not dtypes.is_float(expr.value.dtype)
    return expr.operands[0] if is_widening and dtypes.bits(expr.operands[0].dtype) < dtypes.bits(expr.dtype) else expr


def fits(bounds: Bounds, dtype: str) -> bool:
    (least, most), (low, high) = dtypes.integer_range(dtype), bounds
    return (least <= low <= most or math.isinf(low)) and (least <= high <= most or math.isinf(high))


class Knowledge(ABC):
    """What is known at one point of a program. Adding knowledge gives a new analyzer."""

    def __init__(self) -> None:
        self._limits: dict[PrimExpr, Bounds] = {}
        self._facts: tuple[Linear, ...] = ()  # each is at least zero
        self._constrained: frozenset[Var] = frozenset()  # the variables in all that was learned
        self._rank: dict[PrimExpr, int] = {}  # outer loops first; orders the terms of a sum
        self._plain: frozenset[Var] = frozenset()  # not sizes: they may hold any value of their types
        self._forms: dict[PrimExpr, Linear] = {}
        self._exact: dict[PrimExpr, Linear] = {}
        self._atom_bounds: dict[PrimExpr, Bounds] = {}
        self._products: dict[PrimExpr, Bounds] = {}
        self._expansions: dict[PrimExpr, Linear] = {}
        self._simplified: dict[PrimExpr, PrimExpr] = {}
        self.answers: dict[object, Any] = {}  # to larger questions that were asked here, by their terms
        self.keeps_unit_loops = False

    def _clear_caches(self) -> None:
        self._forms, self._exact, self._atom_bounds, self._expansions, self._simplified = {}, {}, {}, {}, {}
        self._products = {}

    def _extended(self) -> Self:
        child = type(self)()
        child._limits, child._facts, child._rank = dict(self._limits), self._facts, self._rank
        child.keeps_unit_loops, child._plain, child._constrained = self.keeps_unit_loops, self._plain, self._constrained
        return child

    @abstractmethod
    def exact(self, expr: PrimExpr) -> Linear:
        """The value of an index as a sum."""

    @abstractmethod
    def wrapped(self, expr: PrimExpr) -> Linear:
        """The value of any integer as a sum."""

    # Learning

    def with_plain(self, variables: frozenset[Var]) -> Self:
        """Where these are no sizes, so that arithmetic on them is not trusted to stay within its type."""
        child = self._extended() if variables else self
        child._plain |= variables
        return child

    def with_ranges(self, ranges: Iterable[tuple[Var, Range]]) -> Self:
        return self._with_ranges(tuple([(var, span.min, span.extent) for var, span in ranges]))

    def inside(self, *loops: For) -> Self:
        return self._with_ranges(tuple([(loop.loop_var, loop.min, loop.extent) for loop in loops]))

    def _with_ranges(self, ranges: tuple[tuple[Var, PrimExpr, PrimExpr], ...]) -> Self:
        if not ranges or ranges in self.answers:
            return self.answers.get(ranges, self)  # type: ignore[no-any-return]
        child = self._extended()
        for var, least, count in ranges:
            child._rank.setdefault(var, len(child._rank))
            child._forget(var)
            if isinstance(least, IntImm) and isinstance(count, IntImm):
                child._limits[var] = least.value, least.value + max(count.value, 1) - 1
                continue
            start, extent = child.exact(least), child.exact(count)
            child._limits[var] = child.bounds(start)[0], child.bounds(start + extent - 1)[1]
            for fact in (extent - 1, Linear.of(var) - start, start + extent - 1 - Linear.of(var)):
                child._learn(fact)
        self.answers[ranges] = child
        return child

    def _forget(self, var: Var) -> None:
        """Drop what was known of a variable that is being bound again."""
        if var in self._limits or var in self._constrained:
            self._facts = tuple(f for f in self._facts if not any(var in atom.vars for atom in f.terms))
            self._limits = {atom: limit for atom, limit in self._limits.items() if var not in atom.vars}
        if self._forms or self._atom_bounds:
            self._clear_caches()

    def with_values(self, values: Mapping[Var, PrimExpr]) -> Self:
        """Where variables were bound to values. Only the bounds are kept, since what those load may change."""
        bounds = {var: self.bounds_of(value) for var, value in values.items() if var.dtype in INDEX_TYPES}
        child = self._extended() if bounds else self
        for var in bounds:
            child._forget(var)
        child._limits.update(bounds.items())
        if self._plain:
            child._plain |= {var for var in bounds if not self._plain.isdisjoint(values[var].vars)}
        return child

    def keeping_unit_loops(self, keeps: bool = True) -> Self:
        """An analyzer that does not put a loop's only value in the place of its variable."""
        child = self._extended()
        child.keeps_unit_loops = keeps
        return child

    def assuming(self, *conditions: PrimExpr) -> Self:
        if conditions and conditions not in self.answers and (child := self._assuming(conditions)) is not self:
            self.answers[conditions] = child
        return self.answers.get(conditions, self)  # type: ignore[no-any-return]

    def _assuming(self, conditions: Iterable[PrimExpr]) -> Self:
        clauses = [c for test in conditions for c in _clauses(test) if c.is_pure]
        facts = [fact for clause in clauses for fact in self.inequalities(clause)]
        if self._plain:
            offset = [clause for clause in clauses if not self._plain.isdisjoint(clause.vars)]
            facts += [fact for clause in offset for fact in self.inequalities(clause, self.wrapped)]
        child = self._extended() if facts else self
        for fact in facts:
            child._learn(fact)
        return child

    def inequalities(self, test: PrimExpr, value_of: Callable[[PrimExpr], Linear] | None = None) -> list[Linear]:
        """Sums that are all at least zero exactly where `test` holds; none if it has no such form."""
        if not is_index_comparison(test) or isinstance(test, NE):
            return []
        if value_of is None:
            is_guard = not self._plain or self._guards_an_offset(*test.operands)
            value_of = self.exact if is_guard else self.wrapped
        gap = value_of(test.operands[1]) - value_of(test.operands[0])
        if isinstance(test, EQ):
            return [gap, -gap]
        return [(gap if isinstance(test, LT | LE) else -gap) - isinstance(test, LT | GT)]

    def _guards_an_offset(self, *sides: PrimExpr) -> bool:
        """Whether a comparison is one like `offset + i < n`, which speaks of an index."""
        moved = [side for side in sides if not self._plain.isdisjoint(side.vars)]
        return len(moved) == 1 and not moved[0].vars <= self._plain

    def _learn(self, fact: Linear) -> None:
        if not all(atom.is_pure for atom in fact.terms):
            return
        self._constrained = self._constrained.union(*[atom.vars for atom in fact.terms])
        if len(fact.terms) > 1:
            self._facts += (fact,)
            for atom, scale in fact.terms.items():  # a product of sizes that is above an index is positive
                if scale > 0 and isinstance(atom, Mul) and (rest := self._term_bounds(fact.without(atom))[1]) < 0:
                    self._learn(Linear({atom: scale}, int(rest)))
                if scale == 1 and isinstance(atom, FloorDiv) and (divisor := ops.as_int(atom.b) or 0) > 0:
                    self._facts += (self.wrapped(atom.a).plus(fact.without(atom), divisor),)  # a tile starts inside
        elif fact.terms:
            ((atom, scale),) = fact.terms.items()
            low, high = self.bounds_of_atom(atom)
            low, high = (
                (max(low, -(fact.constant // scale)), high) if scale > 0 else (low, min(high, fact.constant // -scale))
            )
            if low <= high:
                self._limits[atom] = low, high
            if low > 0 and isinstance(atom, Mul) and all(self.bounds_of_atom(f)[0] >= 0 for f in factors(atom)):
                self._limits.update(
                    {f: (max(1, self.bounds_of_atom(f)[0]), self.bounds_of_atom(f)[1]) for f in factors(atom)}
                )
        self._clear_caches()

    # Bounds

    def bounds_of(self, expr: PrimExpr) -> Bounds:
        return self.bounds(self.wrapped(expr))

    def bounds(self, form: Linear) -> Bounds:
        if not self._facts and all(type(atom) is Var for atom in form.terms):
            return self._term_bounds(form)
        return self._least(form, _PROOF_DEPTH), -self._least(-form, _PROOF_DEPTH)

    def is_nonnegative(self, form: Linear) -> bool:
        return self._least(form, _PROOF_DEPTH, enough=0) >= 0

    def _term_bounds(self, form: Linear) -> Bounds:
        low: float = form.constant
        high: float = form.constant
        for atom, scale in form.terms.items():
            least, most = self.bounds_of_atom(atom)
            low += scale * (least if scale > 0 else most)
            high += scale * (most if scale > 0 else least)
        return low, high

    def _least(self, form: Linear, depth: float, enough: float = math.inf) -> float:
        """A lower bound: term by term, or better by way of a sum that is never greater."""
        best = self._term_bounds(form)[0]
        if depth <= 0 or best >= enough or len(form.terms) > 12:
            return best
        for fact in self._facts:
            shared = [(form.terms[atom], c) for atom, c in fact.terms.items() if form.terms.get(atom, 0) * c > 0]
            for wanted, has in dict.fromkeys((abs(a) // math.gcd(a, b), abs(b) // math.gcd(a, b)) for a, b in shared):
                reduced = (form * has).plus(fact, -wanted)
                further = depth - 1 if len(reduced.terms) <= len(form.terms) else 0  # a longer sum ends the chain
                if (low := self._least(reduced, further, enough)) > -math.inf:
                    best = max(best, -(-int(low) // has))
            if best >= enough:
                return best
        all_cases_first = sorted(
            form.terms.items(), key=lambda term: type(term[0]) is not (Min if term[1] > 0 else Max)
        )
        for atom, scale in all_cases_first if len(form.terms) > 1 else ():
            if isinstance(atom, Min | Max):
                cases = [
                    self._least(form.without(atom).plus(self.wrapped(side), scale), depth - _CASE_COST, enough)
                    for side in atom.operands
                ]
                return max(best, min(cases) if isinstance(atom, Min) == (scale > 0) else max(cases))
            if isinstance(atom, FloorDiv) and (divisor := ops.as_int(atom.b) or 0) > 0:
                dividend = self.wrapped(atom.a) - (divisor - 1 if scale > 0 else 0)  # the quotient, not rounded
                if not atom.vars.isdisjoint(v for other in form.without(atom).terms for v in other.vars):
                    low = self._least((form.without(atom) * divisor).plus(dividend, scale), depth - 1, enough)
                    return best if low == -math.inf else max(best, -(-int(low) // divisor))
        return best

    def bounds_of_atom(self, atom: PrimExpr) -> Bounds:
        if (known := self._limits.get(atom) or self._atom_bounds.get(atom)) is None:
            self._atom_bounds[atom] = dtypes.integer_range(atom.dtype)  # a fact may lead back to this atom
            known = self._atom_bounds[atom] = self._derive_bounds(atom)
        return known

    def _derive_bounds(self, atom: PrimExpr) -> Bounds:
        if atom.dtype not in INDEX_TYPES:
            return dtypes.integer_range(atom.dtype)
        match atom:
            case Var() if atom not in self._plain:
                return -math.inf, math.inf
            case Call(op="vscale"):
                return ops.VSCALES
            case Min() | Max():
                pick = min if isinstance(atom, Min) else max
                a, b = self.bounds_of(atom.a), self.bounds_of(atom.b)
                return pick(a[0], b[0]), pick(a[1], b[1])
            case Select() | Call(op="if_then_else"):
                a, b = self.bounds_of(atom.operands[1]), self.bounds_of(atom.operands[2])
                return min(a[0], b[0]), max(a[1], b[1])
            case FloorDiv() | FloorMod() if (b := self.bounds_of(atom.b))[0] >= 0:
                a = self.bounds_of(atom.a)
                if isinstance(atom, FloorMod):
                    return 0, max(0, min(b[1] - 1, a[1] if a[0] >= 0 else math.inf))
                quotients = [
                    x if math.isinf(x) else -(x < 0) if math.isinf(y) else x // max(y, 1) for x in a for y in b
                ]
                return min(quotients + [0] * (b[0] == 0)), max(quotients + [0] * (b[0] == 0))
            case Mul(b=IntImm()):  # an atom only because it may wrap
                pass
            case Mul() if fits(product := self._product_bounds(atom), atom.dtype):
                return product
        return dtypes.integer_range(atom.dtype)

    def _product_bounds(self, product: Mul) -> Bounds:
        if product not in self._products:
            corners = [x * y if x and y else 0 for x in self.bounds_of(product.a) for y in self.bounds_of(product.b)]
            self._products[product] = min(corners), max(corners)
        return self._products[product]

    def exact_factors(self, atom: PrimExpr) -> list[PrimExpr]:
        """Atoms whose true product is `atom`. A product that may wrap stays whole."""
        if not isinstance(atom, Mul) or len(factors(atom)) == 1 or not fits(self._product_bounds(atom), atom.dtype):
            return [atom]
        return [factor for side in atom.operands for factor in self.exact_factors(_unwidened(side))]
