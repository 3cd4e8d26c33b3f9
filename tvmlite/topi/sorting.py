"""Stable sorts along one axis. NaN counts as the greatest value."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from tvmlite import ir_builder, te
from tvmlite.error import InvalidIRError
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import PrimExpr, Select
from tvmlite.ir.stmt import Stmt
from tvmlite.te.elementwise import tabulate
from tvmlite.te.precision import working_type
from tvmlite.te.requirements import require, requiring
from tvmlite.te.tensor import Tensor
from tvmlite.topi.utils import checked_axes, require_choice


def order_key(value: PrimExpr, nan_is_least: bool = False) -> PrimExpr:
    """An integer that compares as `value` does, and also gives NaN a place. -0.0 and 0.0 have one key."""
    if not dtypes.is_float(value.dtype):
        return value.astype("int32") if dtypes.is_bool(value.dtype) else value
    value = value.astype(working_type(value.dtype))
    dtype = f"int{dtypes.bits(value.dtype)}"
    bits = ops.reinterpret(dtype, value)  # a sign and a magnitude
    magnitude = bits & ops.max_value(dtype)
    nan = ops.min_value(dtype) if nan_is_least else ops.max_value(dtype)
    return Select(ops.intrinsic("isnan", value), nan, Select(bits < 0, -magnitude, magnitude))


def sort(data: Tensor, axis: int = -1, is_ascend: Any = 1) -> Tensor:
    values: Tensor = topk(data, 0, axis, "values", is_ascend)
    return values


def argsort(
    data: Tensor, valid_count: None = None, axis: int = -1, is_ascend: Any = 1, dtype: str = "float32"
) -> Tensor:
    """The indices in sorted order. As in TVM, they are float32 unless told otherwise."""
    if valid_count is not None:
        raise InvalidIRError("argsort takes no valid_count; give the other elements a value that sorts last")
    indices: Tensor = topk(data, 0, axis, "indices", is_ascend, dtype)
    return indices


def topk(
    data: Tensor, k: Any = 1, axis: int = -1, ret_type: str = "both", is_ascend: Any = False, dtype: str = "int64"
) -> Any:
    """The first `k` elements in sorted order, or all if `k` is below 1: their "values", "indices", or "both"."""
    require_choice("ret_type", ret_type, ("both", "values", "indices"))
    (at,) = checked_axes(axis, data.ndim)
    size, count = data.shape[at], ops.integer(k, "k")
    if (number := ops.as_int(count)) is not None and number < 1:
        count = size
    checks = require(count <= size, f"topk cannot take {count} of the {size} elements along axis {at} of {data.name}")
    if ret_type != "values" and (last := ops.as_int(size - 1)) and not _holds_exactly(dtype, last):
        raise InvalidIRError(f"{dtype} cannot hold the indices up to {last}; choose a wider dtype=")

    def key(*i: PrimExpr) -> PrimExpr:
        own = order_key(data(*i[:at], i[-1], *i[at:-1]))
        return own if is_ascend else ~own

    keys = tabulate("T_sort_key", [*data.shape[:at], *data.shape[at + 1 :], size], key)
    order = te.extern([keys.shape], [keys], _merge_sort, "T_sort_order", size.dtype)

    def source(*i: PrimExpr) -> Any:
        return order(*i[:at], *i[at + 1 :], i[at])

    shape = [*data.shape[:at], count, *data.shape[at + 1 :]]
    values = requiring(checks, tabulate("T_sort_values", shape, lambda *i: data(*i[:at], source(*i), *i[at + 1 :])))
    indices = requiring(checks, tabulate("T_sort_indices", shape, lambda *i: source(*i).astype(dtype)))
    return {"both": [values, indices], "values": values, "indices": indices}[ret_type]


def _holds_exactly(dtype: str, last: int) -> bool:
    """Whether a type holds every integer up to `last`. A float type that skips some misses one of the last two."""
    return all(getattr(ops.cast(ops.const(n), dtype), "value", None) == n for n in (last - 1, last))


def _merge_sort(inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> Stmt:
    """Fills each row of the output with the indices of that row of keys, in rising order.

    Each pass merges neighbouring runs into runs twice as long, from one row of `runs` into the other. The ends of
    the runs are kept in memory, so that every loop has an affine range and schedules can reason about the neighbours.
    """
    code, (keys,), (order,) = ir_builder.create(), inputs, outputs
    *outer, size = keys.shape
    with ExitStack() as loops:
        row = [loops.enter_context(code.for_range(0, n, "row", n.dtype)) for n in outer]
        runs = code.allocate(order.dtype, (2, size), "runs")
        width, heads, ends = (
            code.allocate("int64", (n,), name) for n, name in ((1, "width"), (2, "heads"), (2, "ends"))
        )
        with code.for_range(0, size, "i", size.dtype) as i:
            runs[0, i] = i
        width[0] = 1
        with code.while_loop(width[0] < size):
            for old, new in ((0, 1), (1, 0)):  # two passes, so that the result is back in the first row
                ends[1] = 0
                with code.for_range(0, size, "place", size.dtype) as place:
                    with code.if_scope(ends[1].equal(place)):  # the next two runs
                        ends[0], ends[1] = (ops.minimum(place + n * width[0], size) for n in (1, 2))
                        heads[0], heads[1] = place, ends[0]
                    left, right = (keys[(*row, runs[old, heads[n]])] for n in range(2))
                    takes_left = ops.any_of([heads[1] >= ends[1], ops.all_of([heads[0] < ends[0], left <= right])])
                    side = code.let("side", ops.if_then_else(takes_left, 0, 1))
                    runs[new, place] = runs[old, heads[side]]
                    heads[side] += 1
                width[0] *= 2
        with code.for_range(0, size, "i", size.dtype) as i:
            code.buffer_ptr(order)[(*row, i)] = runs[0, i]
    return code.get()
