"""Exact sets of integer points, through isl. Each query has a fixed budget of work, so answers repeat."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from tvmlite.arith.analyzer import Analyzer, is_index_comparison, negated
from tvmlite.ir import ops
from tvmlite.ir.expr import (
    EQ,
    GE,
    GT,
    LE,
    LT,
    NE,
    And,
    Call,
    FloorDiv,
    FloorMod,
    IntImm,
    Max,
    Min,
    Not,
    Or,
    PrimExpr,
    Var,
)

if TYPE_CHECKING:
    import islpy as isl

OPERATION_BUDGET = 2_000_000

_RELATIONS: dict[type, str] = {LT: "<", LE: "<=", GT: ">", GE: ">=", EQ: "=", NE: "!="}
_local = threading.local()  # an isl context belongs to one thread


class UndecidedError(Exception):
    """A question that was answered neither yes nor no. The message says why."""


class NotAffineError(UndecidedError):
    def __init__(self, expr: PrimExpr) -> None:
        self.expr = expr

    def __str__(self) -> str:
        if isinstance(self.expr, Call) and self.expr.op == "unknown":
            return "the number of passes of a while loop is not known"
        return f"`{self.expr}` is not an affine function of the loops"


@contextmanager
def query(sizes: Iterable[Var] = ()) -> Iterator[Query]:
    """Work with isl; raises UndecidedError if the budget runs out. `sizes` are known not to be negative."""
    import islpy  # most programs never need it, and it takes a while to load

    if not hasattr(_local, "context"):
        _local.context = islpy.Context()
        _local.context.set_max_operations(OPERATION_BUDGET)
    _local.context.reset_operations()
    try:
        yield Query(islpy, _local.context, frozenset(sizes))
    except islpy.Error:
        if _has_budget(islpy):
            raise
        raise UndecidedError("the exact check ran past its budget of work") from None


def _has_budget(module: Any) -> bool:
    """Running out while parsing is reported as a syntax error, so see whether anything at all still works."""
    try:
        module.Set.read_from_str(_local.context, "{ [x] : 0 <= x < 2 }").lexmin()
    except module.Error:
        return False
    return True


class Query:
    """Writes expressions in isl's notation. Whatever does not depend on the dimensions is a parameter."""

    def __init__(self, module: Any, context: isl.Context, sizes: frozenset[Var]) -> None:
        self.isl, self.context, self.sizes = module, context, sizes
        self._parsed: dict[str, isl.UnionMap] = {}
        self.parameters: dict[PrimExpr, str] = {}

    def union(self, pieces: Iterable[str]) -> isl.UnionMap:
        """A relation from the pieces that `Space.piece` wrote."""
        relation = self._read("")
        for piece in pieces:
            relation = relation.union(self._read(piece))
        return relation

    def _read(self, piece: str) -> isl.UnionMap:
        """Parsing is slow, and two versions of a program share most of their pieces."""
        if piece not in self._parsed:
            text = f"[{', '.join(self.parameters.values())}] -> {{ {piece} }}"
            self._parsed[piece] = self.isl.UnionMap.read_from_str(self.context, text)
        return self._parsed[piece]

    def point(self, name: str, coordinates: Sequence[int]) -> isl.UnionSet:
        return self.union([f"[] -> {name}[{', '.join(map(str, coordinates))}]"]).range()

    def sample(self, relation: isl.UnionMap) -> tuple[str, list[int], str, list[int]]:
        """One early pair of a relation that is not empty: the name and coordinates of each side."""
        maps: list[isl.Map] = []
        relation.foreach_map(maps.append)
        piece = min((m for m in maps if not m.is_empty()), key=lambda m: str(m.get_space()))
        kinds = self.isl.dim_type
        points = piece.wrap().flatten()
        points = points.intersect_params(points.params().sample_point().to_set())
        dimensions = range(points.dim(kinds.set))
        # isl's lexmin fails on some sets with divisions, and its minimum on some with an empty part.
        for n in dimensions:
            least = points.dim_min_val(n)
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

    def piece(self, source: str, target: str, values: Sequence[str], constraints: Sequence[str] = ()) -> str:
        """The relation source[dimensions] -> target[values] under the constraints."""
        outputs = [f"y{n}" for n in range(len(values))]
        clauses = [*self.constraints, *constraints, *[f"{y} = {v}" for y, v in zip(outputs, values, strict=True)]]
        relation = f"{source}[{', '.join(self.names.values())}] -> {target}[{', '.join(outputs)}]"
        return f"{relation} : {' and '.join(clauses) or 'true'}"

    def index(self, expr: PrimExpr) -> str:
        form = self.known.exact(expr)
        return " + ".join([*[f"{scale}*{self._atom(atom)}" for atom, scale in form.terms.items()], str(form.constant)])

    def _atom(self, atom: PrimExpr) -> str:
        match atom:
            case Var() if atom in self.names:
                return self.names[atom]
            case FloorDiv(b=IntImm(value=divisor)) if divisor > 0:
                return f"floor(({self.index(atom.a)})/{divisor})"
            case FloorMod(b=IntImm(value=divisor)) if divisor > 0:
                return f"(({self.index(atom.a)}) mod {divisor})"
            case Min() | Max():
                return f"({type(atom).__name__.lower()}({self.index(atom.a)}, {self.index(atom.b)}))"
        if not atom.is_pure or not atom.vars.isdisjoint(self.varying):
            raise NotAffineError(atom)
        name = self.query.parameters.setdefault(atom, f"p{len(self.query.parameters)}")
        if atom in self.query.sizes and f"{name} >= 0" not in self.constraints:
            self.constraints.append(f"{name} >= 0")
        return name

    def condition(self, test: PrimExpr) -> str:
        if isinstance(test, And | Or):
            return f"({self.condition(test.a)} {type(test).__name__.lower()} {self.condition(test.b)})"
        if isinstance(test, Not) and not isinstance(negated(test.a), Not):
            return self.condition(negated(test.a))
        if (constant := ops.as_int(test)) is not None:
            return "0 = 0" if constant else "0 = 1"
        if not is_index_comparison(test):
            raise NotAffineError(test)
        return f"({self.index(test.operands[0])} {_RELATIONS[type(test)]} {self.index(test.operands[1])})"
