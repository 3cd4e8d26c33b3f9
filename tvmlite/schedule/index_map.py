"""Maps from one tuple of indices to another, which describe layouts."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeAlias

from tvmlite.arith.analyzer import Analyzer
from tvmlite.arith.integer_sets import Space, query
from tvmlite.arith.intervals import Sweep
from tvmlite.arith.solve import determined, solve
from tvmlite.error import InvalidIRError
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Range
from tvmlite.ir.expr import (
    NE,
    Add,
    BinaryOp,
    Cast,
    FloorDiv,
    FloorMod,
    IntImm,
    Max,
    Min,
    Mul,
    Operand,
    PrimExpr,
    Sub,
    Var,
)
from tvmlite.ir.traversal import rebuilt, substitute

Shape: TypeAlias = "Sequence[Operand | Range]"

_UFUNCS: dict[object, str] = {
    Add: "add", Sub: "subtract", Mul: "multiply", FloorDiv: "floor_divide", FloorMod: "mod", Min: "minimum",
    Max: "maximum", "bitwise_and": "bitwise_and", "bitwise_or": "bitwise_or", "bitwise_xor": "bitwise_xor",
    "shift_left": "left_shift", "shift_right": "right_shift",
}  # fmt: skip


@dataclass(frozen=True, eq=False)
class IndexMap:
    """`final_indices` as a function of `initial_indices`. `axis_separators` are positions among the final ones."""

    initial_indices: Sequence[Var]
    final_indices: Sequence[PrimExpr]
    inverse_index_map: IndexMap | None = None
    axis_separators: tuple[int, ...] = ()

    AXIS_SEPARATOR: ClassVar[str] = "axis_separator"

    @staticmethod
    def from_func(
        mapping_function: Callable[..., Any],
        ndim: int | None = None,
        inverse_index_map: Callable[..., Any] | IndexMap | None = None,
        *,
        index_dtype: str = "int64",
    ) -> IndexMap:
        """The map that a function such as `lambda i, j: (j // 16, i, j % 16)` describes. `*args` needs `ndim`."""
        positional, named = _parameters(mapping_function, ndim, index_dtype)
        result = mapping_function(*positional, **named)
        indices: list[PrimExpr] = []
        separators = []
        for part in result if isinstance(result, tuple | list) else [result]:
            if isinstance(part, str) and part == IndexMap.AXIS_SEPARATOR:
                separators.append(len(indices))
            else:
                indices.append(ops.convert(part))
        if callable(inverse_index_map):
            inverse_index_map = IndexMap.from_func(inverse_index_map, len(indices), index_dtype=index_dtype)
        return IndexMap([*positional, *named.values()], indices, inverse_index_map, tuple(separators))

    @staticmethod
    def from_func_with_separators(
        mapping_function: Callable[..., Any],
        ndim: int | None = None,
        inverse_index_map: Callable[..., Any] | IndexMap | None = None,
        *,
        index_dtype: str = "int64",
    ) -> tuple[IndexMap, list[int]]:
        """The same, and where among the indices the function put `IndexMap.AXIS_SEPARATOR`."""
        mapping = IndexMap.from_func(mapping_function, ndim, inverse_index_map, index_dtype=index_dtype)
        return mapping, list(mapping.axis_separators)

    def map_indices(self, indices: Sequence[Operand], analyzer: Analyzer | None = None) -> list[PrimExpr]:
        """Where the map sends one point."""
        return [(analyzer or Analyzer()).simplify(index) for index in self.applied_to(indices)]

    def map_shape(self, shape: Shape, analyzer: Analyzer | None = None) -> list[PrimExpr]:
        """A shape that holds the image of `shape`. An index `x % n` gets all n places, even if x stays below n."""
        fitted = self._fitted(shape)
        return [
            index.b if isinstance(index, FloorMod) and not index.b.vars else size
            for index, size in zip(fitted.final_indices, fitted.tight_shape(shape, analyzer), strict=True)
        ]

    def inverse(self, shape: Shape, analyzer: Analyzer | None = None) -> IndexMap:
        """The map back, if this one sends `shape` onto all of its new shape."""
        back, is_padding = self.non_surjective_inverse(shape, analyzer)
        if ops.as_int(is_padding) != 0:
            raise InvalidIRError(f"`{self}` leaves padding where `{is_padding}`; use non_surjective_inverse")
        return back

    def non_surjective_inverse(self, shape: Shape, analyzer: Analyzer | None = None) -> tuple[IndexMap, PrimExpr]:
        """The map back, and a test on its initial indices that holds where no point of `shape` is sent."""
        known = analyzer or Analyzer()
        return self._fitted(shape).inverse_within(shape, self.map_shape(shape, known), known)

    def is_equivalent_to(self, other_map: IndexMap, analyzer: Analyzer | None = None) -> bool:
        """Whether both maps provably send every point to the same place."""
        one, other = self.with_dtype("int64"), other_map.with_dtype("int64")
        return (
            len(one.initial_indices) == len(other.initial_indices)
            and len(one.final_indices) == len(other.final_indices)
            and all(
                map((analyzer or Analyzer()).can_prove_equal, one.final_indices, other.applied_to(one.initial_indices))
            )
        )

    def map_ndarray(self, arr_src: Any) -> Any:
        """A copy of a tensor or NumPy array in the new layout, with zeros as padding."""
        import numpy as np

        source = arr_src if isinstance(arr_src, np.ndarray) else arr_src.numpy()
        result = np.zeros([_evaluated(size, {}) for size in self.map_shape(source.shape)], source.dtype)
        grid: dict[Var, Any] = dict(zip(self.initial_indices, np.indices(source.shape, sparse=True), strict=True))
        result[tuple(np.broadcast_to(_evaluated(i, grid), source.shape) for i in self.final_indices)] = source
        return result if source is arr_src else type(arr_src)(result)

    map_tensor = map_ndarray

    # What the primitives use

    def applied_to(self, indices: Sequence[Operand]) -> list[PrimExpr]:
        self._require_rank(len(indices))
        values = dict(zip(self.initial_indices, indices, strict=True))
        return [substitute(index, values) for index in self.final_indices]

    def with_dtype(self, dtype: str) -> IndexMap:
        """The same map, worked out in another integer type."""
        indices = [ops.integer(index, "an index") for index in self.final_indices]
        if all(part.dtype == dtype for part in (*self.initial_indices, *indices)):
            return self
        variables = {var: Var(var.name, dtype) for var in self.initial_indices}
        return replace(
            self,
            initial_indices=list(variables.values()),
            final_indices=[_retyped(index, variables, dtype) for index in indices],
        )

    def tight_shape(self, shape: Shape, known: Analyzer | None = None) -> list[PrimExpr]:
        """The smallest shape that holds the image of `shape`."""
        sweep, sizes = Sweep(self._ranges(shape), known or Analyzer()), []
        for index in self.final_indices:
            span = sweep.interval(index)
            if span.low is None or span.high is None or not sweep.inside.can_prove(span.low >= 0):
                raise InvalidIRError(f"the index `{index}` may be negative or has no bound")
            sizes.append(sweep.outside.simplify(span.high + 1))
        return sizes

    def collision(self, shape: Shape, known: Analyzer) -> tuple[list[int], list[int]] | None:
        """Two points of `shape` that the map sends to one place. May raise UndecidedError."""
        ranges = self._ranges(shape)
        known = known.with_ranges(ranges.items())
        if len(determined(self.final_indices, ranges, known)) == len(ranges) or self._given_inverse(known):
            return None
        with query() as q:
            space = Space(q, self.initial_indices, known)
            inside = [space.within(var, r) for var, r in ranges.items()]
            image = q.union([space.piece("Old", "New", [space.index(index) for index in self.final_indices], inside)])
            pairs = image.apply_range(image.reverse()).subtract(image.domain().identity())
            if pairs.is_empty():
                return None
            _, first, _, second = q.sample(pairs)
            return first, second

    def inverse_within(self, shape: Shape, new_shape: Shape, known: Analyzer) -> tuple[IndexMap, PrimExpr]:
        """`non_surjective_inverse`, for a given new shape."""
        ranges = self._ranges(shape)
        axes = [
            Var(index.name if isinstance(index, Var) else f"axis{n}", index.dtype)
            for n, index in enumerate(self.final_indices)
        ]
        there = known.with_ranges(zip(axes, map(_as_range, new_shape), strict=True))
        sources = self._solved(axes, ranges, known.with_ranges(ranges.items()))
        named = there.keeping_unit_loops()
        sources = [named.simplify(source) for source in sources]

        pairs = list(zip(sources, ranges.values(), strict=True))
        beyond = [test for source, span in pairs for test in _outside(source, span, there)]
        there = there.assuming(*[test for source, span in pairs for test in (span.min <= source, source < span.stop)])
        skipped = [there.simplify(NE(image, axis)) for image, axis in zip(self.applied_to(sources), axes, strict=True)]
        return IndexMap(axes, sources), ops.any_of([*beyond, *skipped])

    def _solved(self, axes: Sequence[Var], ranges: Mapping[Var, Range], known: Analyzer) -> list[PrimExpr]:
        if given := self._given_inverse(known):
            return given.applied_to(axes)
        equations = list(zip(self.final_indices, axes, strict=True))
        plain = {index: axis for index, axis in equations if isinstance(index, Var) and index in ranges}
        values = solve(equations, ranges, known) | plain
        if lost := [var.name for var in ranges if var not in values]:
            raise InvalidIRError(f"cannot work {', '.join(lost)} back out of `{self}`, which is no split or fusion")
        return [values[var] for var in ranges]

    def _given_inverse(self, known: Analyzer) -> IndexMap | None:
        """The user's inverse, if it provably is one."""
        if self.inverse_index_map is None or not self.initial_indices:
            return None
        back = self.inverse_index_map.with_dtype(self.initial_indices[0].dtype)
        self._require_rank(len(sources := back.applied_to(self.final_indices)))
        return back if all(map(known.can_prove_equal, sources, self.initial_indices)) else None

    def _fitted(self, shape: Shape) -> IndexMap:
        return self.with_dtype(index_dtype([_as_range(size).extent for size in shape]))

    def _ranges(self, shape: Shape) -> dict[Var, Range]:
        self._require_rank(len(shape))
        return dict(zip(self.initial_indices, map(_as_range, shape), strict=True))

    def _require_rank(self, count: int) -> None:
        if count != len(self.initial_indices):
            raise InvalidIRError(f"the map takes {len(self.initial_indices)} indices, not {count}")

    def __repr__(self) -> str:
        parts = [str(index) for index in self.final_indices]
        for position in reversed(self.axis_separators):
            parts.insert(position, repr(self.AXIS_SEPARATOR))
        return f"lambda {', '.join(map(str, self.initial_indices))}: ({', '.join(parts)},)"


def index_dtype(sizes: Sequence[PrimExpr]) -> str:
    return "int64" if any(size.dtype == "int64" for size in sizes) else "int32"


def _parameters(function: Callable[..., Any], ndim: int | None, dtype: str) -> tuple[list[Var], dict[str, Var]]:
    """Variables for a function's arguments. Those with defaults keep them."""
    if not callable(function):
        raise InvalidIRError(f"an index map is a function such as `lambda i, j: (j, i)`, not {function!r:.60}")
    spec = inspect.getfullargspec(inspect.unwrap(function))
    names = spec.args[: len(spec.args) - len(spec.defaults or ())]
    keywords = [name for name in spec.kwonlyargs if name not in (spec.kwonlydefaults or ())]
    if spec.varargs:
        if ndim is None:
            raise InvalidIRError(f"an index map with *{spec.varargs} needs ndim")
        names += [f"{spec.varargs}_{n}" for n in range(ndim - len(names) - len(keywords))]
    return [Var(name, dtype) for name in names], {name: Var(name, dtype) for name in keywords}


def _as_range(size: Operand | Range) -> Range:
    return size if isinstance(size, Range) else Range.from_min_extent(0, size)


def _retyped(index: PrimExpr, variables: Mapping[Var, Var], dtype: str) -> PrimExpr:
    match index:
        case Var() if index in variables:
            return variables[index]
        case IntImm():
            return ops.const(index.value, dtype)
        case Cast() if index.dtype in ("int32", "int64") and dtypes.is_integer(index.value.dtype):
            return _retyped(index.value, variables, dtype)
        case BinaryOp():
            return rebuilt(index, [_retyped(operand, variables, dtype) for operand in index.operands])
    return ops.cast(substitute(index, variables), dtype)


def _outside(index: PrimExpr, span: Range, known: Analyzer) -> list[PrimExpr]:
    """The tests that `index` lies below and above `span`, less those that never hold."""
    low, high = span.min, span.stop
    while isinstance(index, FloorDiv) and known.can_prove(index.b > 0):
        low, high, index = low * index.b, high * index.b, index.a
    tests = []
    if not known.can_prove(low <= index):
        tests.append(_past(index, low, known, is_above=False))
    if not known.can_prove(index < high):
        tests.append(_past(index, high, known, is_above=True))
    return tests


def _past(index: PrimExpr, limit: PrimExpr, known: Analyzer, is_above: bool) -> PrimExpr:
    """`limit <= index` or `index < limit`, digit by digit as TVM has it: `14 <= 4 * i + j` is `i == 3 and 2 <= j`."""
    form, bound = known.exact(index), known.constant(limit)
    if bound is None or not form.terms:
        return limit <= index if is_above else index < limit
    form, bound = form - form.constant, bound - form.constant
    top, scale = max(form.terms.items(), key=lambda term: term[1])
    rest, end = form.without(top), known.bounds_of(top)[is_above]
    low, high = known.bounds(rest)
    if rest.terms and low >= 0 and high < scale and end == (bound - (not is_above)) // scale and bound % scale:
        lower_digits = known.build(rest, index.dtype)
        return ops.all_of(
            [top.equal(int(end)), _past(lower_digits, ops.const(bound % scale, index.dtype), known, is_above)]
        )
    index = known.build(form, index.dtype)
    if not is_above:
        return index < bound
    return index.equal(bound) if known.bounds(form)[1] == bound else ops.const(bound, index.dtype) <= index


def _evaluated(index: PrimExpr, values: Mapping[Var, Any]) -> Any:
    import numpy as np

    if isinstance(index, IntImm):
        return index.value
    if isinstance(index, Var) and index in values:
        return values[index]
    if isinstance(index, Cast):
        return np.asarray(_evaluated(index.value, values)).astype(index.dtype)
    if (name := _UFUNCS.get(getattr(index, "op", type(index)))) is None:
        raise InvalidIRError(f"cannot work out `{index}` for an array")
    return getattr(np, name)(*[_evaluated(operand, values) for operand in index.operands])
