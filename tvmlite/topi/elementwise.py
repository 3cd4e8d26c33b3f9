"""Arithmetic that broadcasts, and functions of each element."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from tvmlite.ir import ops
from tvmlite.ir.expr import PrimExpr, Select
from tvmlite.te.elementwise import BINARY, broadcast, map_elements, tabulate
from tvmlite.te.reducers import as_tuple
from tvmlite.te.tensor import Tensor

_UNARY: dict[str, Callable[[PrimExpr], PrimExpr]] = {
    **{name: partial(ops.intrinsic, name) for name, count in ops.FLOAT_INTRINSICS.items() if count == 1},
    "abs": abs,
    "negative": ops.negate,
    "identity": lambda x: x,
    "logical_not": ops.logical_not,
}


def _binary(name: str) -> Callable[[Any, Any], Any]:
    return lambda lhs, rhs: broadcast(f"T_{name}", BINARY[name], lhs, rhs)


def _unary(name: str) -> Callable[[Tensor], Tensor]:
    return lambda x: map_elements(_UNARY[name], x)


OPERATORS = {**{name: _binary(name) for name in BINARY}, **{name: _unary(name) for name in _UNARY}}


def cast(x: Any, dtype: str) -> Any:
    return x.astype(dtype) if isinstance(x, Tensor) else ops.cast(x, dtype)


def clip(x: Tensor, a_min: Any, a_max: Any) -> Tensor:
    return map_elements(lambda v: ops.maximum(ops.minimum(v, ops.cast(a_max, x.dtype)), ops.cast(a_min, x.dtype)), x)


def where(condition: Any, x: Any, y: Any) -> Any:
    return broadcast("T_where", Select, condition, x, y)


def full(shape: Any, dtype: str, fill_value: Any) -> Tensor:
    return tabulate("T_full", as_tuple(shape), lambda *_: ops.cast(fill_value, dtype))


def full_like(x: Tensor, fill_value: Any) -> Tensor:
    return tabulate("T_full_like", x.shape, lambda *_: ops.cast(fill_value, x.dtype))
