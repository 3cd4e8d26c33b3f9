"""Tensors made from a rule."""

from __future__ import annotations

import math
from typing import Any

from tvmlite.error import InvalidIRError
from tvmlite.ir import dtypes, ops
from tvmlite.ir.expr import PrimExpr, Select
from tvmlite.te.elementwise import tabulate
from tvmlite.te.precision import element_of
from tvmlite.te.reducers import as_tuple
from tvmlite.te.tensor import Tensor
from tvmlite.topi.utils import checked_axes, get_const_tuple


def full(shape: Any, dtype: str, fill_value: Any) -> Tensor:
    return tabulate("T_full", as_tuple(shape), lambda *_: element_of(dtype, fill_value, "fill_value"))


def full_like(x: Tensor, fill_value: Any) -> Tensor:
    return tabulate("T_full_like", x.shape, lambda *_: element_of(x.dtype, fill_value, "fill_value"))


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: str = "float32") -> Tensor:
    """From `start` up to `stop`, or from 0 up to `start`. The ends may be symbolic integers."""
    start, stop, step = get_const_tuple((0, start, step) if stop is None else (start, stop, step))
    if isinstance(step, PrimExpr) or step == 0:
        raise InvalidIRError(f"the step of arange must be a number other than 0, not {step}")
    if isinstance(span := stop - start, PrimExpr):
        count = ops.ceildiv(ops.integer(span if step > 0 else -span, "a symbolic range"), abs(step))
        count = count if count is stop else ops.maximum(count, 0)
    else:
        count = ops.const(max(math.ceil(span / step), 0))
    is_whole = not any(dtypes.is_float(ops.convert(part).dtype) for part in (start, step))
    exact = "int64" if is_whole else "float64"
    return tabulate("T_arange", [count], lambda i: (i.astype(exact) * step + start).astype(dtype))


def one_hot(indices: Tensor, on_value: Any, off_value: Any, depth: Any, axis: int, dtype: str) -> Tensor:
    """A new axis of `depth` elements, with `on_value` at each index and `off_value` elsewhere."""
    (at,) = checked_axes(axis, indices.ndim + 1)
    on, off = element_of(dtype, on_value, "on_value"), element_of(dtype, off_value, "off_value")
    shape = [*indices.shape[:at], depth, *indices.shape[at:]]
    return tabulate("T_one_hot", shape, lambda *i: Select(indices(*i[:at], *i[at + 1 :]).equal(i[at]), on, off))
