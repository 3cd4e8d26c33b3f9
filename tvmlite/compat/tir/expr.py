"""TVM's `tir.expr`: the classes of expressions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tvmlite import ir
from tvmlite.ir import expr, stmt
from tvmlite.ir.buffer import Range
from tvmlite.ir.expr import (
    EQ,
    GE,
    GT,
    LE,
    LT,
    NE,
    Add,
    And,
    Broadcast,
    BufferLoad,
    Cast,
    Div,
    FloatImm,
    FloorDiv,
    FloorMod,
    IntImm,
    Max,
    Min,
    Mod,
    Mul,
    Not,
    Or,
    PrimExpr,
    Ramp,
    Select,
    StringImm,
    Sub,
    Var,
)  # fmt: skip
from tvmlite.ir.facade import facade
from tvmlite.script.calls import shuffle as Shuffle
from tvmlite.te.reducers import CommReducer, Reduce

__all__ = [
    "EQ", "GE", "GT", "LE", "LT", "NE", "Add", "And", "Broadcast", "BufferLoad", "Call", "Cast", "CommReducer", "Div",
    "FloatImm", "FloorDiv", "FloorMod", "IntImm", "IterVar", "Max", "Min", "Mod", "Mul", "Not", "Or", "PrimExpr",
    "Ramp", "Reduce", "Select", "Shuffle", "SizeVar", "StringImm", "Sub", "Var",
]  # fmt: skip


def _call(dtype: str, op: str, args: Sequence[Any]) -> expr.Call:
    return expr.Call(dtype, op.removeprefix("tirx.").removeprefix("tir."), tuple(args))


def _iter_var(dom: Any, var: Var | str, iter_type: int, thread_tag: str = "") -> stmt.IterVar:
    span = dom if isinstance(dom, Range) else ir.Range(*dom)
    return stmt.IterVar(span, Var(var, span.extent.dtype) if isinstance(var, str) else var, stmt.AxisKind(iter_type))


Call = facade(expr.Call, _call)
IterVar = facade(stmt.IterVar, _iter_var)
SizeVar = Var  # a variable in a parameter's shape is known not to be negative anyway
