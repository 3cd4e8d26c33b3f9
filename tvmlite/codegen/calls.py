"""Opaque calls: C functions, LLVM's intrinsics, and the operations that move lanes about."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tvmlite.codegen.builder import Function, Value, constant, escaped, llvm_type
from tvmlite.codegen.dot_products import add_dot_products
from tvmlite.codegen.foreign import check_intrinsic_call
from tvmlite.error import BuildError
from tvmlite.ir import dtypes
from tvmlite.ir.expr import Call, PrimExpr, StringImm
from tvmlite.ir.lanes import picked_lanes


def opaque_call(f: Function, call: Call, evaluate: Callable[[PrimExpr], Value]) -> Value:
    match call.op, call.args:
        case "call_extern" | "call_pure_extern" | "call_llvm_intrin" | "call_llvm_pure_intrin", (StringImm(), *_):
            return _foreign_call(f, call, [evaluate(argument) for argument in call.args[1:]])
        case "assume" | "tvm_storage_sync" | "undef", _:
            return constant(0, call.dtype if dtypes.is_number(call.dtype) else "int32")
        case "dp4a", (a, b, total):
            return add_dot_products(f, evaluate(total), evaluate(a), evaluate(b))
    if (picks := picked_lanes(call)) is None:
        raise BuildError(f"T.{call.op} can be scheduled but not built for a CPU")
    values = {vector: evaluate(vector) for vector in dict.fromkeys(vector for vector, _ in picks)}
    lanes = [values[vector] if values[vector].lanes == 1 else f.lane(values[vector], n) for vector, n in picks]
    return f.gathered(lanes) if len(lanes) > 1 else lanes[0]  # LLVM makes one shuffle of these


def _foreign_type(dtype: str) -> str:
    """Other code takes a 16-bit float as a number, not as its bits."""
    return llvm_type(dtype).replace("i16", {"float16": "half", "bfloat16": "bfloat"}.get(dtypes.element(dtype), "i16"))


def _foreign_call(f: Function, call: Call, arguments: Sequence[Value]) -> Value:
    assert isinstance(call.args[0], StringImm)
    symbol, result = call.args[0].value, _foreign_type(call.dtype)
    is_llvm = call.op.startswith("call_llvm") or symbol.startswith("llvm.")
    passed = [_passed(f, argument, is_llvm) for argument in arguments]
    name = f'@"{escaped(symbol)}"'
    if is_llvm:  # left undeclared, so that LLVM works out an overloaded name from the types
        check_intrinsic_call(symbol, result, passed)
        f.module.calls_intrinsics = True
    else:
        f.module.externals.add(symbol)
        f.module.definitions.setdefault(symbol, f"declare {result} {name}({', '.join(kind for kind, _ in passed)})")
    instruction = f"call {result} {name}({', '.join(map(' '.join, passed))})"
    f.effects += "pure" not in call.op
    if call.dtype == "void":
        f.do(instruction)
        return constant(0, "int32")
    value = f.emit(call.dtype, instruction)
    is_held_so = result == llvm_type(call.dtype)
    return value if is_held_so else f.emit(call.dtype, f"bitcast {result} {value.name} to {llvm_type(call.dtype)}")


def _passed(f: Function, value: Value, is_llvm: bool) -> tuple[str, str]:
    """An argument's type and name. C expects its caller to widen a small integer."""
    kind = _foreign_type(value.dtype)
    if kind != llvm_type(value.dtype):
        return kind, f.emit(value.dtype, f"bitcast {value} to {kind}").name
    if not is_llvm and kind in ("i1", "i8", "i16"):
        return f"{kind} {'signext' if dtypes.is_signed(value.dtype) else 'zeroext'}", value.name
    return kind, value.name
