"""A lowered function as an LLVM function that takes its arguments in an array."""

from __future__ import annotations

from tvmlite.analysis.context import function_context
from tvmlite.codegen.builder import Function, Module, Value, constant
from tvmlite.codegen.expressions import Scope
from tvmlite.codegen.statements import Frame, finish_with_packed_entry
from tvmlite.ir import dtypes, ops
from tvmlite.ir.expr import Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import Allocate, Stmt
from tvmlite.ir.verify import size_vars


def slot_vars(func: PrimFunc) -> list[Var]:
    """What each 8-byte slot of the array holds: the parameters, then the sizes that come from their shapes."""
    given = [func.buffer_map[param].data if param in func.buffer_map else param for param in func.params]
    return [*given, *[var for var in size_vars(func) if var not in set(given)]]


def emit_kernel(module: Module, func: PrimFunc, symbol: str) -> list[str]:
    """Define `i32 symbol(ptr slots)`, and return the messages of its assertions."""
    f, variables = Function(module), slot_vars(func)
    parameters = [Value(f"%in{n}", var.dtype) for n, var in enumerate(variables)]
    frame = Frame(f, constant(0, "int32"), [])
    frame.stmt(func.body, Scope(f, function_context(func).outermost, dict(zip(variables, parameters, strict=True))))
    finish_with_packed_entry(f, symbol, parameters, [], linkage="", are_apart=True)
    return frame.assertions


def scratch_bytes(stmt: Stmt) -> int | None:
    """The most temporary memory in use at once on one thread; None if it depends on a symbolic size."""
    inner = [scratch_bytes(child) for child in stmt.children]
    count = ops.as_int(stmt.buffer.shape[0]) if isinstance(stmt, Allocate) else 0
    if count is None or None in inner:
        return None
    own = count * dtypes.size_in_bytes(stmt.buffer.dtype) if isinstance(stmt, Allocate) else 0
    return own + max([size or 0 for size in inner], default=0)
