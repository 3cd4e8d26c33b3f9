"""Exact sets of integer points, through isl. The work is counted against a budget, so answers repeat."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import TYPE_CHECKING, Any, TypeVar

from tvmlite.arith.analyzer import INDEX_TYPES, Analyzer, is_index_comparison, negated
from tvmlite.arith.linear import Linear
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Range
from tvmlite.ir.expr import (
    EQ,
    GE,
    GT,
    LT,
    NE,
    And,
    Call,
    Cast,
    FloorDiv,
    FloorMod,
    IntImm,
    Max,
    Min,
    Mul,
    Not,
    Or,
    PrimExpr,
    Var,
)

if TYPE_CHECKING:
    import islpy as isl

_Part = TypeVar("_Part", "isl.UnionSet", "isl.UnionMap")
OPERATION_BUDGET = 2_000_000
_PAIRING_BUDGET = 1500  # of the pieces of large relations
_QUERIES_PER_BUDGET = 50  # each query adds that part of a budget, so that a large program is not short of work
_MAX_SIZE = 100  # of a set, in pieces and their divisions
_MAX_DIVISIONS = 10  # in one piece
_MAX_CASES = 8  # of a loop that multiplies a size

_NARROW_TYPES = ("int8", "uint8", "int16", "uint16")  # a cast to one wraps, which isl can state
_local = threading.local()  # an isl context belongs to one thread


class UndecidedError(Exception):
    """A question that was answered neither yes nor no. The message says why."""


class BudgetError(UndecidedError):
    def __str__(self) -> str:
        return "the exact check ran past its budget of work"


class NotAffineError(UndecidedError):
    def __init__(self, expr: PrimExpr) -> None:
        self.expr = expr

    def __str__(self) -> str:
        if isinstance(self.expr, Call) and self.expr.op == "unknown":
            return "the number of passes of a while loop is not known"
        return f"`{self.expr}` is not an affine function of the loops"


class Budget:
    """The work that all the queries inside a `with` may do together. A query outside any has a budget of its own."""

    def __init__(self) -> None:
        self.operations, self.pairings, self._share = OPERATION_BUDGET, _PAIRING_BUDGET, 1.0

    def extend(self) -> None:
        """For another try after one that failed. Each gets half of what the last did, so the total has a bound."""
        self.pairings = max(self.pairings, int(_PAIRING_BUDGET * self._share))
        self._share /= 2
        self.operations += int(OPERATION_BUDGET * self._share)

    def __enter__(self) -> Budget:
        self._outer, _local.budget = getattr(_local, "budget", None), self
        return self

    def __exit__(self, *_: object) -> None:
        _local.budget = self._outer


@contextmanager
def query(sizes: Iterable[Var] = ()) -> Iterator[Query]:
    """Work with isl; raises BudgetError if the budget runs out. `sizes` are known not to be negative."""
    import islpy  # most programs never need it, and it takes a while to load

    if not hasattr(_local, "context"):
        _local.context, _local.counted = islpy.Context(), None
    budget = getattr(_local, "budget", None) or Budget()
    if budget is not _local.counted:
        _local.context.reset_operations()
        _local.counted = budget
    budget.operations += OPERATION_BUDGET // _QUERIES_PER_BUDGET
    _local.context.set_max_operations(budget.operations)
    try:
        yield Query(islpy, _local.context, frozenset(sizes), budget)
    except islpy.Error as error:
        if _has_budget(islpy):
            raise UndecidedError("isl could not carry out the exact check") from error
        raise BudgetError from None


def _has_budget(module: Any) -> bool:
    """Running out while parsing is reported as a syntax error, so see whether anything at all still works."""
    try:
        module.Set.read_from_str(_local.context, "{ [x] : 0 <= x < 2 }").lexmin()
    except module.Error:
        return False
    return True


class Query:
    """Writes expressions in isl's notation. Whatever does not depend on the dimensions is a parameter."""

    def __init__(self, module: Any, context: isl.Context, sizes: frozenset[Var], budget: Budget) -> None:
        self.isl, self.context, self.sizes, self.budget = module, context, sizes, budget
        self._parsed: dict[str, isl.UnionMap] = {}
        self._numbers = itertools.count()
        self.parameters: dict[PrimExpr, str] = {}

    def union(self, pieces: Iterable[str]) -> isl.UnionMap:
        """A relation from the pieces that `Space.piece` wrote."""
        return self.united(list(map(self._read, pieces)) or [self._read("")])

    def _read(self, piece: str) -> isl.UnionMap:
        """Parsing is slow, and two versions of a program share most of their pieces."""
        if piece not in self._parsed:
            text = f"[{', '.join(self.parameters.values())}] -> {{ {piece} }}"
            self._parsed[piece] = self.isl.UnionMap.read_from_str(self.context, text)
        return self._parsed[piece]

    def united(self, parts: Iterable[_Part]) -> _Part:
        """The union of one or more sets, or of relations."""
        return reduce(lambda a, b: a.union(b), parts)

    def merged(self, part: _Part) -> _Part:
        """The same points in as few pieces as isl finds. It crashes if the budget ends meanwhile, so that waits."""
        self.small(part)
        self.context.set_max_operations(0)
        try:
            return part.coalesce()
        finally:
            self.context.set_max_operations(self.budget.operations)

    def without(self, part: _Part, other: _Part) -> _Part:
        return self.small(part).subtract(self.small(other))

    def outside(self, relation: isl.UnionMap, points: isl.UnionSet) -> isl.UnionMap:
        """The part of a relation that starts at none of the points."""
        return relation.subtract_domain(self.small_if_unbounded(points))

    def is_within(self, part: _Part, other: _Part) -> bool:
        return bool(part.is_subset(self.small(other, _MAX_SIZE // 2)))

    def is_one_to_one(self, relation: isl.UnionMap) -> bool:
        """isl takes each piece with each other, and counts little of that."""
        pairings = len(self._divisions(relation)) ** 2
        if pairings > _MAX_SIZE:
            self.budget.pairings -= pairings
            if self.budget.pairings < 0:
                raise BudgetError
        return bool(relation.is_single_valued() and relation.is_injective())

    def small(self, part: _Part, most: int = _MAX_SIZE) -> _Part:
        """The time of a difference or a merge grows far faster with pieces and divisions than isl's count shows."""
        divisions = self._divisions(part)
        if len(divisions) + sum(divisions) > most or max(divisions, default=0) > _MAX_DIVISIONS:
            raise BudgetError
        return part

    def small_if_unbounded(self, part: _Part) -> _Part:
        """Symbolic sizes make a difference slower again, by a factor of a hundred for the same size of set."""
        return part if self.sizes.isdisjoint(self.parameters) else self.small(part, _MAX_SIZE // 2)

    def _divisions(self, part: Any) -> list[int]:
        """How many each piece of a set or relation has."""
        sets: list[isl.Set] = []
        (part.wrap() if hasattr(part, "wrap") else part).foreach_set(sets.append)
        return [piece.dim(self.isl.dim_type.div) for own in sets for piece in own.get_basic_sets()]

    def new_name(self) -> str:
        return f"S{next(self._numbers)}"

    def by_target(self, relation: isl.UnionMap, source: str) -> dict[str, isl.UnionMap]:
        """The parts of a relation that are not empty, by the name of their targets, with their sources renamed."""
        maps: list[isl.Map] = []
        self.merged(relation).foreach_map(maps.append)
        kinds = self.isl.dim_type
        named = {
            str(m.get_tuple_name(kinds.out)): m.set_tuple_name(kinds.in_, source) for m in maps if not m.is_empty()
        }
        return {name: self.isl.UnionMap.from_map(named[name]) for name in sorted(named)}

    def sizes_in(self, relation: isl.UnionMap) -> tuple[isl.UnionMap, dict[Var, int]]:
        """The part of a relation that is not empty at some small values of the parameters, and those values."""
        kind, values = self.isl.dim_type.param, relation.params()
        for test in [f"{name} {limit}" for limit in ("<= 64", ">= 1", "<= 8") for name in self.parameters.values()]:
            if not (smaller := values.intersect(self._read(f"[] -> [] : {test}").params())).is_empty():
                values = smaller
        point, names = values.sample_point(), {name: atom for atom, name in self.parameters.items()}
        atoms = [names[str(values.get_dim_name(kind, n))] for n in range(values.dim(kind))]
        found = {a: point.get_coordinate_val(kind, n).to_python() for n, a in enumerate(atoms) if isinstance(a, Var)}
        return relation.intersect_params(point.to_set()), found

    def listed(self, points: isl.UnionSet, sizes: Mapping[PrimExpr, int], most: int) -> list[tuple[int, ...]]:
        """The points of a set at given values of all the parameters, in order."""
        fixed = " and ".join(f"{self.parameters[atom]} = {value}" for atom, value in sizes.items())
        points = points.intersect_params(self._read(f"[] -> [] : {fixed}").params()) if fixed else points
        if not points.is_empty() and self.isl.Set.from_union_set(points.project_out_all_params()).count_val() > most:
            raise UndecidedError("there are too many points")
        found: list[isl.Point] = []
        points.foreach_point(found.append)
        kind = self.isl.dim_type.set
        return sorted(
            tuple(point.get_coordinate_val(kind, n).to_python() for n in range(point.get_space().dim(kind)))
            for point in found
        )

    def point(self, name: str, coordinates: Sequence[int]) -> isl.UnionSet:
        return self.union([f"[] -> {name}[{', '.join(map(str, coordinates))}]"]).range()

    def sample(self, relation: isl.UnionMap, late: bool = False) -> tuple[str, list[int], str, list[int]]:
        """One early, or late, pair of a relation that is not empty: the name and coordinates of each side."""
        maps: list[isl.Map] = []
        relation.foreach_map(maps.append)
        piece = min((m for m in maps if not m.is_empty()), key=lambda m: str(m.get_space()))
        kinds = self.isl.dim_type
        points = piece.wrap().flatten()
        points = points.intersect_params(points.params().sample_point().to_set())
        dimensions = range(points.dim(kinds.set))
        # isl's lexmin fails on some sets with divisions, and its minimum on some with an empty part.
        for n in dimensions:
            least = points.dim_max_val(n) if late else points.dim_min_val(n)
            if least.is_int() and not (fixed := points.fix_val(kinds.set, n, least)).is_empty():
                points = fixed
        point = points.sample_point()
        values = [point.get_coordinate_val(kinds.set, n).to_python() for n in dimensions]
        cut = piece.dim(kinds.in_)
        return piece.get_tuple_name(kinds.in_) or "", values[:cut], piece.get_tuple_name(kinds.out) or "", values[cut:]


class Space:
    """Points whose coordinates are the given variables. `known` holds their ranges."""

    def __init__(self, query: Query, dimensions: Sequence[Var], known: Analyzer, unknown: Iterable[Var] = ()) -> None:
        self.query, self.known = query, known
        self.names = {var: f"x{n}" for n, var in enumerate(dimensions)}
        self.varying = frozenset([*dimensions, *unknown])
        self.constraints: list[str] = []
        self._products: dict[PrimExpr, str] = {}  # each with the name that the constraints define it by

    def piece(self, source: str, target: str, values: Sequence[str], constraints: Sequence[str] = ()) -> str:
        """The relation source[dimensions] -> target[values] under the constraints."""
        outputs = [f"y{n}" for n in range(len(values))]
        clauses = [*self.constraints, *constraints, *[f"{y} = {v}" for y, v in zip(outputs, values, strict=True)]]
        relation = f"{source}[{', '.join(self.names.values())}] -> {target}[{', '.join(outputs)}]"
        hidden = f"exists {', '.join(self._products.values())} : " * bool(self._products)
        return f"{relation} : {hidden}{' and '.join(clauses) or 'true'}"

    def index(self, expr: PrimExpr) -> str:
        return self._sum(self.known.exact(expr))

    def _sum(self, form: Linear) -> str:
        return " + ".join([*[f"{scale}*{self._atom(atom)}" for atom, scale in form.terms.items()], str(form.constant)])

    def within(self, var: Var, span: Range) -> str:
        position, exact = Linear({var: 1}), self.known.exact
        return (
            f"{self._nonnegative(position - exact(span.min))} and {self._nonnegative(exact(span.stop) - position - 1)}"
        )

    def _nonnegative(self, form: Linear) -> str:
        """With no min, max or quotient where it can do without, since isl would make a case or a variable of each."""
        exact = self.known.exact
        for atom, scale in form.terms.items():
            rest = form - Linear({atom: scale})
            match atom:
                case Min() | Max() if atom.dtype in INDEX_TYPES:
                    word = " and " if isinstance(atom, Min) == (scale > 0) else " or "
                    return f"({word.join(self._nonnegative(rest + exact(side) * scale) for side in atom.operands)})"
                case FloorDiv(b=IntImm(value=divisor)) if divisor > 0 and abs(scale) == 1 and atom.dtype in INDEX_TYPES:
                    return self._nonnegative(rest * divisor + exact(atom.a) * scale + (divisor - 1) * (scale < 0))
        return f"{self._sum(form)} >= 0"

    def _atom(self, atom: PrimExpr) -> str:
        match atom:
            case Var() if atom in self.names:
                return self.names[atom]
            case _ if atom.dtype not in (*INDEX_TYPES, *_NARROW_TYPES):
                pass
            case FloorDiv(b=IntImm(value=divisor)) if divisor > 0:
                return f"floor(({self.index(atom.a)})/{divisor})"
            case FloorMod(b=IntImm(value=divisor)) if divisor > 0:
                return f"(({self.index(atom.a)}) mod {divisor})"
            case Cast() if atom.dtype in _NARROW_TYPES and dtypes.is_integer(atom.value.dtype) and atom.is_pure:
                low, high = dtypes.integer_range(atom.dtype)
                return f"((({self.index(atom.value)} + {-low}) mod {high - low + 1}) + {low})"
            case Min() | Max():
                return f"({type(atom).__name__.lower()}({self.index(atom.a)}, {self.index(atom.b)}))"
            case Mul() if self._varies(atom) and (name := self._name_by_cases(atom)):
                return name
        if not atom.is_pure or self._varies(atom):
            raise NotAffineError(atom)
        name = self.query.parameters.setdefault(atom, f"p{len(self.query.parameters)}")
        if atom in self.query.sizes and f"{name} >= 0" not in self.constraints:
            self.constraints.append(f"{name} >= 0")
        return name

    def _varies(self, expr: PrimExpr) -> bool:
        return not expr.vars.isdisjoint(self.varying)

    def _name_by_cases(self, product: Mul) -> str | None:
        """A short loop times a size is affine in each iteration, as when a symbolic loop is split into four parts."""
        parts = self.known.exact_factors(product)
        for loop, size in itertools.permutations(parts) if len(parts) == 2 and product not in self._products else ():
            low, high = self.known.bounds_of(loop)
            if isinstance(loop, Var) and loop in self.names and high - low < _MAX_CASES and not self._varies(size):
                step, name = self.index(size), f"e{len(self._products)}"
                cases = [f"{self.names[loop]} = {n} and {name} = {n}*({step})" for n in range(int(low), int(high) + 1)]
                self._products[product] = name
                self.constraints.append(f"({' or '.join(cases)})")
        return self._products.get(product)

    def condition(self, test: PrimExpr) -> str:
        if isinstance(test, And | Or):
            return f"({self.condition(test.a)} {type(test).__name__.lower()} {self.condition(test.b)})"
        if isinstance(test, Not) and not isinstance(negated(test.a), Not):
            return self.condition(negated(test.a))
        if (constant := ops.as_int(test)) is not None:
            return "0 = 0" if constant else "0 = 1"
        if not is_index_comparison(test):
            raise NotAffineError(test)
        difference = self.known.exact(test.operands[0]) - self.known.exact(test.operands[1])
        if isinstance(test, EQ | NE):
            return f"({self._sum(difference)} {'=' if isinstance(test, EQ) else '!='} 0)"
        excess = difference if isinstance(test, GT | GE) else -difference
        return f"({self._nonnegative(excess - isinstance(test, LT | GT))})"
