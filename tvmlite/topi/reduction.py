"""Reductions along axes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from tvmlite import te
from tvmlite.ir import dtypes, ops
from tvmlite.ir.expr import And, Or, PrimExpr, Select
from tvmlite.te import reducers
from tvmlite.te.elementwise import narrowed, tabulate
from tvmlite.te.precision import total_type, working_type
from tvmlite.te.reducers import Reducer
from tvmlite.te.requirements import require, requiring
from tvmlite.te.tensor import Tensor
from tvmlite.topi.sorting import order_key
from tvmlite.topi.transform import ravel
from tvmlite.topi.utils import checked_axes


def reduce_along(
    name: str,
    reducer: Reducer,
    shape: Sequence[PrimExpr],
    element: Callable[..., Any],
    axes: Sequence[int],
    keepdims: bool = False,
) -> Tensor:
    """The reduction of `element(*index)` over some axes of `shape`; of a tuple, the first part."""
    inner = {n: te.reduce_axis((0, shape[n]), f"k{n}") for n in sorted(axes)}
    kept = [n for n in range(len(shape)) if keepdims or n not in inner]

    def formula(*index: PrimExpr) -> Any:
        place = dict(zip(kept, index, strict=True)) | inner
        return reducer(element(*[place[n] for n in range(len(shape))]), axis=list(inner.values()))

    return tabulate(name, [1 if n in inner else shape[n] for n in kept], formula)


def _along_axes(reducer: Reducer, result_type: Callable[[str], str], may_round: bool = False) -> Callable[..., Tensor]:
    def reduction(data: Tensor, axis: Any = None, keepdims: bool = False, *, dtype: str | None = None) -> Tensor:
        """Reduce along one axis, several, or all of them. `dtype` chooses the type of the result."""
        axes, wanted = checked_axes(axis, data.ndim), dtypes.normalize(dtype or result_type(data.dtype))
        working = working_type(wanted) if may_round else wanted
        name = f"{data.op.name}_red"
        return narrowed(
            reduce_along(name, reducer, data.shape, lambda *i: data(*i).astype(working), axes, keepdims), wanted
        )

    return reduction


sum = _along_axes(reducers.sum, total_type, may_round=True)
prod = _along_axes(reducers.prod, total_type, may_round=True)
max = _along_axes(reducers.max, lambda dtype: dtype)
min = _along_axes(reducers.min, lambda dtype: dtype)
all = _along_axes(reducers.every, lambda dtype: "bool")
any = _along_axes(reducers.some, lambda dtype: "bool")


def argmax(data: Tensor, axis: Any = None, keepdims: bool = False, select_last_index: bool = False) -> Tensor:
    """The index of the greatest element; along several axes, its place among them in row-major order."""
    return _index_of_best(data, axis, keepdims, select_last_index, greatest=True)


def argmin(data: Tensor, axis: Any = None, keepdims: bool = False, select_last_index: bool = False) -> Tensor:
    """The index of the least element; along several axes, its place among them in row-major order."""
    return _index_of_best(data, axis, keepdims, select_last_index, greatest=False)


def _index_of_best(data: Tensor, axis: Any, keepdims: bool, last: bool, greatest: bool) -> Tensor:
    axes = sorted(checked_axes(axis, data.ndim))
    sizes = [data.shape[n] for n in axes]
    checks = require(ops.all_of(size > 0 for size in sizes), f"{data.name} has no elements to find the index of")
    beats, comes_first = operator.gt if greatest else operator.lt, operator.gt if last else operator.lt

    def combine(held: Sequence[PrimExpr], new: Sequence[PrimExpr]) -> tuple[PrimExpr, PrimExpr]:
        better = beats(held[1], new[1])
        stays = Or(better, And(held[1].equal(new[1]), comes_first(held[0], new[0])))
        return Select(stays, held[0], new[0]), Select(better, held[1], new[1])

    def identity(index_type: str, dtype: str) -> tuple[Any, Any]:
        """It must lose even to the worst value, or a row of those would have no index."""
        return -1 if last else ops.max_value(index_type), (ops.min_value if greatest else ops.max_value)(dtype)

    def element(*index: PrimExpr) -> tuple[PrimExpr, PrimExpr]:
        """Floats are compared by a key, since with NaN among them the answer would depend on the order."""
        return ravel([index[n] for n in axes], sizes), order_key(data(*index), nan_is_least=not greatest)

    reducer = te.comm_reducer(combine, identity)
    at = reduce_along(f"{data.op.name}_red_temp", reducer, data.shape, element, axes, keepdims)
    return requiring(checks, tabulate(f"{data.op.name}_red", at.shape, at))
