"""The names of `T` that make values: types, arithmetic, maths and calls. `te` and `tir` share most of them."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

from tvmlite.ir import dtypes, expr, formulas, ops
from tvmlite.ir.buffer import Range
from tvmlite.ir.expr import Operand, PrimExpr
from tvmlite.script import calls
from tvmlite.script.directives import NewVar, operand

VECTOR_WIDTHS = (2, 4, 8, 16, 32, 64)


@dataclass(frozen=True)
class ScalarType:
    """`T.int32` is an annotation, `T.int32()` a new symbol, and `T.int32(x)` a constant or a cast."""

    dtype: str

    def __call__(self, value: Any = None, *details: Any, **options: Any) -> Any:
        if value is None or self.dtype == "handle":
            return NewVar(self.dtype)
        if isinstance(value, expr.StringImm) and value.value.startswith("llvm."):  # in TVM, an intrinsic's number
            return value
        if isinstance(value, str) and value.lstrip("+-") in ("inf", "nan"):
            value = float(value)
        return ops.const(value, self.dtype) if isinstance(value, int | float) else ops.cast(value, self.dtype)

    def __str__(self) -> str:
        return self.dtype


def _named(name: str, function: Callable[..., PrimExpr]) -> Callable[..., PrimExpr]:
    """Old scripts give every call a `dtype=`, which the operands settle anyway."""

    signature = inspect.signature(function)

    def call(*operands: Any, dtype: str | None = None) -> PrimExpr:
        try:
            signature.bind(*operands)
        except TypeError:
            wanted = ", ".join(signature.parameters)
            raise TypeError(f"{name} takes ({wanted}), but is given {len(operands)} value(s)") from None
        return function(*map(operand, operands))

    call.__name__ = call.__qualname__ = name
    call.__doc__ = function.__doc__
    return call


def _intrinsic(name: str) -> Callable[..., PrimExpr]:
    return lambda *operands: ops.intrinsic(name, *operands)


def _over_many(pick: Callable[[Operand, Operand], PrimExpr]) -> Callable[..., PrimExpr]:
    return lambda first, second, *others: reduce(pick, others, pick(first, second))


def cast(value: Any, dtype: Any) -> PrimExpr:
    if isinstance(value, str):
        raise TypeError(f'the value comes first in T.cast(x, "{value}"), and last in T.Cast("{value}", x)')
    return ops.cast(operand(value), dtype)


def _string(value: str) -> PrimExpr:
    if not isinstance(value, str):
        raise TypeError("T.StringImm takes text")
    return expr.StringImm(value)


def reinterpret(first: Any, value: Any = None, dtype: str | None = None) -> PrimExpr:
    return ops.reinterpret(first, value) if dtype is None else ops.reinterpret(dtype, first)


NODES = [
    expr.Add, expr.Sub, expr.Mul, expr.Div, expr.Mod, expr.FloorDiv, expr.FloorMod, expr.Min, expr.Max,
    expr.EQ, expr.NE, expr.LT, expr.LE, expr.GT, expr.GE, expr.And, expr.Or, expr.Not,
    expr.Select, expr.Cast, expr.Ramp, expr.Broadcast, expr.IntImm, expr.FloatImm,
]  # fmt: skip

_ARITHMETIC: dict[str, Callable[..., PrimExpr]] = {
    **{name: _intrinsic(name) for name in ops.INTRINSICS},
    "fabs": _intrinsic("abs"),
    "pow": ops.power,
    "power": ops.power,
    "min": _over_many(ops.minimum),
    "max": _over_many(ops.maximum),
    "all": lambda *conditions: ops.all_of(conditions),
    "any": lambda *conditions: ops.any_of(conditions),
    "floordiv": ops.floordiv,
    "floormod": ops.floormod,
    "indexdiv": ops.floordiv,
    "indexmod": ops.floormod,
    "div": ops.truncdiv,
    "truncdiv": ops.truncdiv,
    "truncmod": ops.truncmod,
    "ceildiv": formulas.ceildiv,
    "fma": formulas.fma,
    "q_multiply_shift": formulas.q_multiply_shift,
    "q_multiply_shift_per_axis": formulas.q_multiply_shift_per_axis,
    "if_then_else": ops.if_then_else,
}
FUNCTIONS: dict[str, Callable[..., PrimExpr]] = {
    **{name: _named(name, function) for name, function in _ARITHMETIC.items()},
    "cast": cast,
    "reinterpret": reinterpret,
    "min_value": ops.min_value,
    "max_value": ops.max_value,
    "infinity": lambda dtype: ops.const(float("inf"), dtype),
    **calls.CALLS,
}
_TYPES = [*dtypes.SCALARS, "handle", *[f"{scalar}x{lanes}" for scalar in dtypes.SCALARS for lanes in VECTOR_WIDTHS]]
VALUES: dict[str, Any] = {
    **{name: ScalarType(name) for name in _TYPES},
    **{re.sub("loat|(?<=u)int|nt", "", name): ScalarType(name) for name in dtypes.SCALARS},  # f32, bf16, i8, u8
    **{kind.__name__: kind for kind in NODES},
    **FUNCTIONS,
    "StringImm": _string,
    "Shuffle": calls.shuffle,
    "Return": calls.ret,
    "comm_reducer": calls.comm_reducer,
    "index_map": calls.index_map,
    "const": ops.const,
    "void": ScalarType("void"),
    "boolean": ScalarType("bool"),
    "ramp": expr.Ramp,
    "broadcast": expr.Broadcast,
    "Range": lambda start, stop=None: Range.between(0, start) if stop is None else Range.between(start, stop),
}
