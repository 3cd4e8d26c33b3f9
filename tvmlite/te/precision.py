"""The types that operators work in, so that no sum stalls and no constant wraps."""

from __future__ import annotations

import math
import numbers
from functools import reduce
from typing import Any

from tvmlite.error import InvalidIRError
from tvmlite.ir import dtypes, ops, promotion
from tvmlite.ir.expr import FloatImm, PrimExpr


def common_type(*types: str) -> str:
    """The type of a product of values of these types."""
    return dtypes.vector(reduce(promotion.common_type, map(dtypes.element, types)), max(map(dtypes.lanes, types)))


def working_type(dtype: str) -> str:
    """float32 for the 16-bit floats, in which a sum of ones would stop growing at 2048 or 256."""
    return (
        dtypes.vector("float32", dtypes.lanes(dtype)) if dtypes.is_float(dtype) and dtypes.bits(dtype) < 32 else dtype
    )


def float_type(dtype: str) -> str:
    """The type of a function such as `exp` of this type."""
    return dtype if dtypes.is_float(dtype) else "float32"


def widest_integer(dtype: str) -> str:
    return dtypes.vector("uint64" if dtype.startswith("uint") else "int64", dtypes.lanes(dtype))


def total_type(dtype: str) -> str:
    """The type of the sum of many elements. As in NumPy, bools and short integers get 64 bits."""
    return dtype if dtypes.is_float(dtype) or dtypes.bits(dtype) >= 32 else widest_integer(dtype)


def may_have_a_fraction(value: Any) -> bool:
    if isinstance(value, numbers.Real):
        return not (isinstance(value, numbers.Integral) or math.isinf(value) or float(value).is_integer())
    expr = ops.convert(value)
    return may_have_a_fraction(expr.value) if isinstance(expr, FloatImm) else dtypes.is_float(expr.dtype)


def element_of(dtype: str, value: Any, role: str) -> PrimExpr:
    """`value` as an element of a tensor. A Python number must lie in the range of an integer type."""
    if isinstance(value, numbers.Real) and dtypes.is_integer(dtype := dtypes.normalize(dtype)):
        low, high = dtypes.integer_range(dtype)
        if not low <= value <= high:  # type: ignore[operator]
            raise InvalidIRError(f"{role} is {value}, which does not fit in {dtype}")
        return ops.const(int(value), dtype)  # type: ignore[call-overload]
    return ops.cast(value, dtype)
