"""The names of `T` that make values: types, arithmetic, maths and calls. `te` and `tir` share most of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

from tvmlite.ir import dtypes, expr, ops
from tvmlite.ir.buffer import Range
from tvmlite.ir.expr import BufferLoad, Call, Operand, PrimExpr
from tvmlite.script.directives import NewVar

VECTOR_WIDTHS = (2, 4, 8, 16, 32, 64)


@dataclass(frozen=True)
class ScalarType:
    """`T.int32` is an annotation, `T.int32()` a new symbol, and `T.int32(x)` a constant or a cast."""

    dtype: str

    def __call__(self, value: Any = None, *details: Any, **options: Any) -> Any:
        if value is None or self.dtype == "handle":
            return NewVar(self.dtype)
        if isinstance(value, str) and value.lstrip("+-") in ("inf", "nan"):
            value = float(value)
        return ops.const(value, self.dtype) if isinstance(value, int | float) else ops.cast(value, self.dtype)

    def __str__(self) -> str:
        return self.dtype


def _named(name: str, function: Callable[..., PrimExpr]) -> Callable[..., PrimExpr]:
    """Old scripts give every call a `dtype=`, which the operands settle anyway."""

    def call(*operands: Any, dtype: str | None = None) -> PrimExpr:
        return function(*operands)

    call.__name__ = call.__qualname__ = name
    call.__doc__ = function.__doc__
    return call


def _intrinsic(name: str) -> Callable[..., PrimExpr]:
    return lambda *operands: ops.intrinsic(name, *operands)


def _over_many(pick: Callable[[Operand, Operand], PrimExpr]) -> Callable[..., PrimExpr]:
    return lambda first, second, *others: reduce(pick, others, pick(first, second))


def call_extern(*arguments: Any, dtype: str | None = None) -> PrimExpr:
    """`call_extern(dtype, "symbol", arguments...)` calls a C function."""
    dtype, rest = (arguments[0], arguments[1:]) if dtype is None else (dtype, arguments)
    if not rest or not isinstance(rest[0], str | expr.StringImm):
        raise TypeError('write T.call_extern("int32", "function_name", arguments...)')
    return Call(dtype, "call_extern", rest)


def address_of(element: Any, dtype: str = "handle") -> PrimExpr:
    """A pointer to a buffer's element."""
    if not isinstance(element, BufferLoad):
        raise TypeError("T.address_of takes an element, such as A[0]")
    return Call("handle", "address_of", (element,))


def tvm_access_ptr(
    element_type: Any, data: Any, offset: Any, extent: Any, mask: Any, dtype: str = "handle"
) -> PrimExpr:
    """What `buffer.access_ptr` stands for."""
    element = Call(element_type, "type_annotation", ()) if isinstance(element_type, str) else element_type
    return Call("handle", "tvm_access_ptr", (element, data, offset, extent, mask))


def reinterpret(first: Any, value: Any = None, dtype: str | None = None) -> PrimExpr:
    return ops.reinterpret(first, value) if dtype is None else ops.reinterpret(dtype, first)


NODES = [
    expr.Add, expr.Sub, expr.Mul, expr.Div, expr.Mod, expr.FloorDiv, expr.FloorMod, expr.Min, expr.Max,
    expr.EQ, expr.NE, expr.LT, expr.LE, expr.GT, expr.GE, expr.And, expr.Or, expr.Not,
    expr.Select, expr.Cast, expr.Ramp, expr.Broadcast, expr.IntImm, expr.FloatImm, expr.StringImm,
]  # fmt: skip

_ARITHMETIC: dict[str, Callable[..., PrimExpr]] = {
    **{name: _intrinsic(name) for name in ops.INTRINSICS},
    "fabs": _intrinsic("abs"),
    "power": _intrinsic("pow"),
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
    "ceildiv": ops.ceildiv,
    "if_then_else": ops.if_then_else,
}
FUNCTIONS: dict[str, Callable[..., PrimExpr]] = {
    **{name: _named(name, function) for name, function in _ARITHMETIC.items()},
    "cast": ops.cast,
    "reinterpret": reinterpret,
    "min_value": ops.min_value,
    "max_value": ops.max_value,
    "infinity": lambda dtype: ops.const(float("inf"), dtype),
    "call_extern": call_extern,
    "address_of": address_of,
    "tvm_access_ptr": tvm_access_ptr,
    "type_annotation": lambda dtype: Call(dtype, "type_annotation", ()),
}
_TYPES = [*dtypes.SCALARS, "handle", *[f"{scalar}x{lanes}" for scalar in dtypes.SCALARS for lanes in VECTOR_WIDTHS]]
VALUES: dict[str, Any] = {
    **{name: ScalarType(name) for name in _TYPES},
    **{kind.__name__: kind for kind in NODES},
    **FUNCTIONS,
    "boolean": ScalarType("bool"),
    "ramp": expr.Ramp,
    "broadcast": expr.Broadcast,
    "Range": lambda start, stop=None: Range.between(0, start) if stop is None else Range.between(start, stop),
}
