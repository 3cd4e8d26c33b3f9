"""Maps from one tuple of indices to another, which describe layouts."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tvmlite.arith.analyzer import Analyzer
from tvmlite.arith.integer_sets import Space, query
from tvmlite.arith.intervals import Sweep
from tvmlite.arith.solve import determined
from tvmlite.error import InvalidIRError
from tvmlite.ir import ops
from tvmlite.ir.buffer import Range
from tvmlite.ir.expr import Operand, PrimExpr, Var
from tvmlite.ir.traversal import substitute


@dataclass(frozen=True, eq=False)
class IndexMap:
    initial_indices: Sequence[Var]
    final_indices: Sequence[PrimExpr]

    @staticmethod
    def from_func(
        mapping_function: Callable[..., Any], ndim: int | None = None, *, index_dtype: str = "int32"
    ) -> IndexMap:
        """The map that a function such as `lambda i, j: (j // 16, i, j % 16)` describes. `*args` needs `ndim`."""
        spec = inspect.getfullargspec(mapping_function)
        names = spec.args[: len(spec.args) - len(spec.defaults or ())]
        if spec.varargs and ndim is not None:
            names += [f"{spec.varargs}_{n}" for n in range(ndim - len(names))]
        variables = [Var(name, index_dtype) for name in names]
        result = mapping_function(*variables)
        return IndexMap(
            variables,
            [ops.integer(index, "an index") for index in (result if isinstance(result, tuple | list) else [result])],
        )

    def map_indices(self, indices: Sequence[Operand]) -> list[PrimExpr]:
        if len(indices) != len(self.initial_indices):
            raise InvalidIRError(f"the map takes {len(self.initial_indices)} indices, not {len(indices)}")
        return [
            substitute(index, dict(zip(self.initial_indices, indices, strict=True))) for index in self.final_indices
        ]

    def ranges(self, shape: Sequence[Operand]) -> dict[Var, Range]:
        self.map_indices(shape)
        return {var: Range.from_min_extent(0, size) for var, size in zip(self.initial_indices, shape, strict=True)}

    def map_shape(self, shape: Sequence[Operand], known: Analyzer | None = None) -> list[PrimExpr]:
        """The smallest shape that holds the image of `shape`."""
        sweep, sizes = Sweep(self.ranges(shape), known or Analyzer()), []
        for index in self.final_indices:
            span = sweep.interval(index)
            if span.low is None or span.high is None or not sweep.inside.can_prove(span.low >= 0):
                raise InvalidIRError(f"the index `{index}` may be negative or has no bound")
            sizes.append(sweep.outside.simplify(span.high + 1))
        return sizes

    def collision(self, shape: Sequence[Operand], known: Analyzer) -> tuple[list[int], list[int]] | None:
        """Two points of `shape` that the map sends to one place. May raise UndecidedError."""
        ranges = self.ranges(shape)
        known = known.with_ranges(ranges.items())
        if len(determined(self.final_indices, ranges, known)) == len(ranges):
            return None
        with query() as q:
            space = Space(q, self.initial_indices, known)
            inside = [f"0 <= {space.names[var]} < {space.index(span.extent)}" for var, span in ranges.items()]
            image = q.union([space.piece("Old", "New", [space.index(index) for index in self.final_indices], inside)])
            pairs = image.apply_range(image.reverse()).subtract(image.domain().identity())
            if pairs.is_empty():
                return None
            _, first, _, second = q.sample(pairs)
            return first, second

    def __repr__(self) -> str:
        return f"lambda {', '.join(map(str, self.initial_indices))}: ({', '.join(map(str, self.final_indices))},)"
