"""The type in which two numbers are combined, and the type of a Python float that meets no typed float."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import TypeVar

from tvmlite.error import TVMError
from tvmlite.ir import dtypes
from tvmlite.ir.expr import PrimExpr, Var

R = TypeVar("R")


@cache
def common_type(a: str, b: str) -> str:
    """For two scalar types: a float beats an integer, and otherwise the result holds both, as in NumPy.

    No type holds uint64 and a signed integer. They give uint64.
    """
    if {a, b} == {"float16", "bfloat16"}:
        return "float32"
    wider = max(a, b, key=lambda t: (dtypes.is_float(t), dtypes.bits(t), not dtypes.is_signed(t)))
    is_mixed = wider.startswith("uint") and (dtypes.is_signed(a) or dtypes.is_signed(b))
    return f"int{2 * dtypes.bits(wider)}" if is_mixed and wider != "uint64" else wider


def is_index(expr: PrimExpr) -> bool:
    """Whether `expr` would be a plain int in Python: it is made of loop variables, sizes and constants."""
    is_plain = expr.dtype in ("int32", "int64") and expr.is_pure
    return is_plain and not any("holds_data" in vars(var) for var in expr.vars)


def named(name: str, value: PrimExpr) -> Var:
    """A variable for a let of `value`, which combines with other types as `value` would."""
    var = Var(name, value.dtype)
    if not is_index(value):
        vars(var)["holds_data"] = True
    return var


@dataclass
class _Floats:
    default: str
    is_default_used: bool = False
    is_single_widened: bool = False
    foreign_types: list[str] = field(default_factory=list)


_floats: ContextVar[_Floats | None] = ContextVar("floats", default=None)


def default_float() -> str:
    if (floats := _floats.get()) is None:
        return "float32"
    floats.is_default_used = True
    return floats.default


def note_conversion(source: str, target: str) -> None:
    if target.startswith("float64") and source.startswith("float32") and (floats := _floats.get()):
        floats.is_single_widened = True


def note_foreign_call(arguments: Iterable[PrimExpr]) -> None:
    """Other code takes its arguments as the types that they have, so those must not change."""
    if floats := _floats.get():
        floats.foreign_types += [argument.dtype for argument in arguments]


def keeping_digits(build: Callable[[], R]) -> R:
    """What `build` makes. If that widens a float32 to float64, it is made again with float64 as the default float.

    So `i * 0.1` is float32, as in TVM, except in float64 code, where it has all the digits that it has in Python.
    """

    def attempt(floats: _Floats) -> R:
        token = _floats.set(floats)
        try:
            return build()
        finally:
            _floats.reset(token)

    made = attempt(first := _Floats("float32"))
    if not (first.is_default_used and first.is_single_widened):
        return made
    with suppress(TVMError):  # something relies on a float32, such as a reinterpretation of its bits
        precise = attempt(second := _Floats("float64"))
        if second.foreign_types == first.foreign_types:
            return precise
    warnings.warn(
        "Python floats stay float32 in this float64 code, because a call relies on the type of one; "
        "write T.float32(...) or T.float64(...) around that call's constants",
        stacklevel=2,
    )
    return made
