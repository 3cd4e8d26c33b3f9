"""What each operation does to one lane. Values are Python numbers, and a bool is 0 or 1."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from ctypes import c_float
from functools import cache
from typing import Any

import numpy as np

from tvmlite.ir import dtypes
from tvmlite.ir import expr as E
from tvmlite.ir.numpy_types import from_numbers, numpy_dtype, to_numbers

Operation = Callable[..., Any]


@cache
def fitting(dtype: str) -> Operation:
    """Takes an exact result to the value that the type holds for it."""
    if dtype == "bool":
        return lambda x: 1 if x else 0
    if dtype == "float64":
        return float
    if dtype == "float32":
        return lambda x: c_float(x).value
    if dtype == "float16":
        return lambda x: float(np.float16(c_float(x).value))
    if dtype == "bfloat16":
        return lambda x: dtypes.round_to(x, dtype)
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return lambda x: x if low <= x <= high else (x - low) % (high - low + 1) + low


@cache
def conversion(source: str, target: str) -> Operation:
    if source == "bfloat16":
        return conversion("float32", target)
    if target == "bfloat16":
        to_single, fit = conversion(source, "float32"), fitting(target)
        return lambda x: fit(to_single(x))
    if dtypes.is_float(target):
        old, new = np.dtype(source).type, np.dtype(target).type
        return lambda x: float(new(old(x)))
    if dtypes.is_float(source) and target != "bool":
        low, high = int(np.iinfo(target).min), int(np.iinfo(target).max)
        return lambda x: 0 if x != x else int(min(max(x, low), high))
    return fitting(target)


def _toward_zero(a: int, b: int) -> int:
    return -(-a // b) if (a < 0) != (b < 0) else a // b


def _float_quotient(a: float, b: float) -> float:
    return a / b if b else float(np.divide(a, b))


_COMPARISONS: dict[type, Operation] = {
    E.EQ: operator.eq, E.NE: operator.ne, E.LT: operator.lt, E.LE: operator.le, E.GT: operator.gt, E.GE: operator.ge,
}  # fmt: skip
_ON_ANY: dict[type, Operation] = {
    E.Add: operator.add,
    E.Sub: operator.sub,
    E.Mul: operator.mul,
    E.Min: lambda a, b: a if a < b or a != a else b,
    E.Max: lambda a, b: a if a > b or a != a else b,
}
ON_INTEGERS: dict[type, Operation] = {
    **_ON_ANY,
    E.Div: lambda a, b: _toward_zero(a, b) if b else 0,
    E.Mod: lambda a, b: a - _toward_zero(a, b) * b if b else 0,
    E.FloorDiv: lambda a, b: a // b if b else 0,
    E.FloorMod: lambda a, b: a % b if b else 0,
}


@cache
def binary(kind: type, dtype: str) -> Operation:
    """The operation of a node class on operands of this type."""
    if kind in _COMPARISONS:
        compare = _COMPARISONS[kind]
        return lambda a, b: 1 if compare(a, b) else 0
    fit, number = fitting(dtype), np.float64 if dtype == "float64" else np.float32
    on_floats: dict[type, Operation] = {
        **_ON_ANY,
        E.Div: _float_quotient,
        E.Mod: np.fmod,
        E.FloorDiv: lambda a, b: number(a) // number(b),
        E.FloorMod: lambda a, b: number(a) % number(b),
    }
    exact = (on_floats if dtypes.is_float(dtype) else ON_INTEGERS)[kind]
    return lambda a, b: fit(exact(a, b))


_MATHS: dict[str, Operation] = {
    "exp10": lambda x: np.power(10.0, x),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": math.erf,
    "round": np.rint,
    "nearbyint": np.rint,
    "likely": lambda x: x,
    "abs": abs,
}  # NumPy has the others under the same name


@cache
def intrinsic(name: str, dtype: str, result: str) -> Operation:
    width, fit = dtypes.bits(dtype), fitting(result)
    mask = (1 << width) - 1
    on_bits: dict[str, Operation] = {
        "bitwise_and": operator.and_,
        "bitwise_or": operator.or_,
        "bitwise_xor": operator.xor,
        "bitwise_not": lambda x: x ^ mask,
        "popcount": lambda x: (x & mask).bit_count(),
        "clz": lambda x: width - (x & mask).bit_length(),
        "shift_left": lambda x, count: x << count & mask if 0 <= count < width else 0,
        "shift_right": lambda x, count: x >> (count if 0 <= count < width else width),
    }
    if name == "pow" and not dtypes.is_float(dtype):
        return lambda x, count: fit(pow(x, abs(count), mask + 1) if count >= 0 or abs(x) == 1 else 0)
    if name == "nextafter":
        return lambda x, goal: _next_after(x, goal, dtype)
    exact = on_bits.get(name) or _MATHS.get(name) or getattr(np, name)
    return lambda *operands: fit(exact(*operands))


def _next_after(x: float, goal: float, dtype: str) -> Any:
    if x == goal or math.isnan(x) or math.isnan(goal):
        return x if math.isnan(x) else goal
    word = f"uint{dtypes.bits(dtype)}"
    (magnitude,) = reinterpreted([abs(x)], dtype, word)
    (step,) = reinterpreted([magnitude + (1 if x == 0 or (x < goal) == (x > 0) else -1)], word, dtype)
    return math.copysign(step, x or goal)


def reinterpreted(values: list[Any], source: str, target: str) -> list[Any]:
    """The lanes of type `target` that have the same bytes as these lanes of type `source`."""
    return list(to_numbers(from_numbers(values, source).view(numpy_dtype(target)), target).tolist())
