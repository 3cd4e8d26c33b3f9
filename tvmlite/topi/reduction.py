"""Reductions along axes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from tvmlite import te
from tvmlite.ir import dtypes, ops
from tvmlite.ir.expr import And, Or, PrimExpr, Select
from tvmlite.te.elementwise import BINARY, tabulate
from tvmlite.te.reducers import Reducer
from tvmlite.te.tensor import Tensor
from tvmlite.topi.transform import ravel
from tvmlite.topi.utils import checked_axes


def reduce_along(
    name: str,
    reducer: Reducer,
    shape: Sequence[PrimExpr],
    element: Callable[..., Any],
    axes: Sequence[int],
    keepdims: bool = False,
) -> Any:
    """The reduction of `element(*index)` over some axes of `shape`: a tensor, or a tuple of them."""
    inner = {n: te.reduce_axis((0, shape[n]), f"k{n}") for n in sorted(axes)}
    kept = [n for n in range(len(shape)) if keepdims or n not in inner]

    def formula(*index: PrimExpr) -> Any:
        place = dict(zip(kept, index, strict=True)) | inner
        return reducer(element(*[place[n] for n in range(len(shape))]), axis=list(inner.values()))

    return tabulate(name, [1 if n in inner else shape[n] for n in kept], formula)


def _along_axes(reducer: Reducer) -> Callable[..., Tensor]:
    def reduction(data: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
        """Reduce along one axis, several, or all of them."""
        axes = checked_axes(axis, data.ndim)
        result: Tensor = reduce_along(f"{data.op.name}_red", reducer, data.shape, data, axes, keepdims)
        return result

    return reduction


sum = _along_axes(te.sum)
max = _along_axes(te.max)
min = _along_axes(te.min)
prod = _along_axes(te.comm_reducer(ops.multiply, lambda dtype: 1, "prod"))
all = _along_axes(te.comm_reducer(BINARY["logical_and"], lambda dtype: True, "all"))
any = _along_axes(te.comm_reducer(BINARY["logical_or"], lambda dtype: False, "any"))


def argmax(data: Tensor, axis: Any = None, keepdims: bool = False, select_last_index: bool = False) -> Tensor:
    """The index of the greatest element; along several axes, its place among them in row-major order."""
    return _index_of_best(data, axis, keepdims, select_last_index, greatest=True)


def argmin(data: Tensor, axis: Any = None, keepdims: bool = False, select_last_index: bool = False) -> Tensor:
    """The index of the least element; along several axes, its place among them in row-major order."""
    return _index_of_best(data, axis, keepdims, select_last_index, greatest=False)


def _index_of_best(data: Tensor, axis: Any, keepdims: bool, last: bool, greatest: bool) -> Tensor:
    axes = sorted(checked_axes(axis, data.ndim))
    beats, comes_first = operator.gt if greatest else operator.lt, operator.gt if last else operator.lt

    def combine(held: Sequence[PrimExpr], new: Sequence[PrimExpr]) -> tuple[PrimExpr, PrimExpr]:
        better = beats(held[1], new[1])
        stays = Or(better, And(held[1].equal(new[1]), comes_first(held[0], new[0])))
        return Select(stays, held[0], new[0]), Select(better, held[1], new[1])

    def identity(index_type: str, dtype: str) -> tuple[Any, Any]:
        """It must lose even to the worst value, or a row of those would have no index."""
        low, high = (-math.inf, math.inf) if dtypes.is_float(dtype) else dtypes.integer_range(dtype)
        return -1 if last else ops.max_value(index_type), ops.const(low if greatest else high, dtype)

    def element(*index: PrimExpr) -> tuple[PrimExpr, PrimExpr]:
        return ravel([index[n] for n in axes], [data.shape[n] for n in axes]), data(*index)

    reducer = te.comm_reducer(combine, identity)
    at = reduce_along(f"{data.op.name}_red_temp", reducer, data.shape, element, axes, keepdims)[0]
    return tabulate(f"{data.op.name}_red", at.shape, at)
