"""Calls that leave the program: C functions."""

from __future__ import annotations

from collections.abc import Callable

from tvmlite.codegen.builder import Function, Value, constant
from tvmlite.error import BuildError
from tvmlite.ir import dtypes
from tvmlite.ir.expr import Call, PrimExpr, StringImm


def opaque_call(f: Function, call: Call, evaluate: Callable[[PrimExpr], Value]) -> Value:
    match call.op, call.args:
        case "call_extern" | "call_pure_extern", (StringImm(value=symbol), *arguments):
            f.module.externals.add(symbol)
            return f.call(call.dtype, symbol, *map(evaluate, arguments))
        case "assume" | "tvm_storage_sync" | "undef", _:
            return constant(0, call.dtype if dtypes.is_number(call.dtype) else "int32")
    raise BuildError(f"T.{call.op} can be scheduled but not built for a CPU")
