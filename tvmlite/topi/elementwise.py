"""Arithmetic that broadcasts, and functions of each element."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from tvmlite.error import InvalidIRError
from tvmlite.ir import dtypes, ops
from tvmlite.ir.expr import PrimExpr, Select
from tvmlite.te import tags
from tvmlite.te.elementwise import BINARY, broadcast, map_elements, tabulate
from tvmlite.te.precision import element_of, float_type, may_have_a_fraction
from tvmlite.te.tensor import Tensor
from tvmlite.topi.utils import get_const_tuple, require_same_sizes

_UNARY: dict[str, Callable[[PrimExpr], PrimExpr]] = {
    **{name: partial(ops.intrinsic, name) for name, count in ops.FLOAT_INTRINSICS.items() if count == 1},
    "abs": abs,
    "negative": ops.negate,
    "identity": lambda x: x,
    "logical_not": ops.logical_not,
    "bitwise_not": partial(ops.intrinsic, "bitwise_not"),
    "sign": lambda x: Select(x > 0, ops.const(1, x.dtype), Select(x < 0, ops.cast(ops.const(-1), x.dtype), x)),
}


def _binary(name: str) -> Callable[[Any, Any], Any]:
    return lambda lhs, rhs: broadcast(f"T_{name}", BINARY[name], lhs, rhs)


def _unary(name: str) -> Callable[[Tensor], Tensor]:
    return lambda x: map_elements(_UNARY[name], x)


OPERATORS = {**{name: _binary(name) for name in BINARY}, **{name: _unary(name) for name in _UNARY}}


def cast(x: Any, dtype: str) -> Any:
    return x.astype(dtype) if isinstance(x, Tensor) else ops.cast(x, dtype)


def reinterpret(x: Tensor, dtype: str) -> Tensor:
    return map_elements(partial(ops.reinterpret, dtype), x)


def clip(x: Tensor, a_min: Any, a_max: Any) -> Tensor:
    """`x` within bounds, either of which may be None. Integers become floats only for a bound with a fraction."""
    low, high = get_const_tuple([a_min, a_max])
    if isinstance(low, numbers.Real) and isinstance(high, numbers.Real) and high < low:
        low = high  # as in NumPy
    steps = [(pick, bound) for pick, bound in ((ops.minimum, high), (ops.maximum, low)) if bound is not None]
    has_fraction = any(may_have_a_fraction(bound) for _, bound in steps)
    dtype = float_type(x.dtype) if has_fraction else x.dtype

    def clipped(value: PrimExpr) -> PrimExpr:
        value = value.astype(dtype)
        for pick, bound in steps:
            if dtypes.is_float(dtype):
                value = pick(value, ops.cast(bound, dtype))
            elif not isinstance(bound, numbers.Real):
                value = pick(value, bound)  # in a type that holds both
            else:  # a bound that no element can pass needs no place in their type
                least, greatest = dtypes.integer_range(dtype)
                reachable = min(bound, greatest) if pick is ops.minimum else max(bound, least)
                value = pick(value, element_of(dtype, reachable, "a bound of clip"))
        return value.astype(dtype)

    return map_elements(clipped, x)


def where(condition: Any, x: Any, y: Any) -> Any:
    return broadcast("T_where", Select, condition, x, y)


def elemwise_sum(xs: Sequence[Tensor]) -> Tensor:
    """The sum of tensors of one shape."""
    if not xs:
        raise InvalidIRError("elemwise_sum needs at least one tensor")
    for x in xs:
        require_same_sizes("the shapes in elemwise_sum", xs[0].shape, x.shape)
    total: Tensor = broadcast("T_elemwise_sum", lambda *terms: reduce(ops.add, terms), *xs)
    return total


def trilu(data: Tensor, k: Any, upper: bool) -> Tensor:
    """The upper or lower triangle of the last two axes, from `k` diagonals above the main one. The rest is zero."""
    if data.ndim < 2:
        raise InvalidIRError(f"trilu needs matrices, but {data.name} has the shape {list(data.shape)}")

    def formula(*index: PrimExpr) -> PrimExpr:
        height = index[-1] - index[-2]
        return Select(height >= k if upper else height <= k, data(*index), ops.const(0, data.dtype))

    return tabulate("trilu", data.shape, formula, "i", tags.ELEMWISE)
