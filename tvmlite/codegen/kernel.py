"""Pieces and kernels as LLVM functions. Each is `i32 symbol(ptr slots)`, and takes its arguments in that array."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import NamedTuple

from tvmlite.analysis.context import function_context
from tvmlite.codegen.builder import Function, Module, Value, constant, llvm_type
from tvmlite.codegen.expressions import Scope
from tvmlite.codegen.statements import FIRST_ASSERTION, OUT_OF_MEMORY, Frame, finish_with_packed_entry
from tvmlite.ir import dtypes, ops
from tvmlite.ir.expr import Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import Allocate, Stmt
from tvmlite.ir.verify import size_vars
from tvmlite.lowering.bound_checks import NOTE_INDEX, NOTED_INDICES
from tvmlite.lowering.pieces import Region

BORROWED = "tvmlite_borrowed"  # a table that the loader fills with the addresses of another library's pieces
INDICES = "tvmlite_indices"  # the table of indices that were out of bounds

_STACK_BYTES = 32 << 10  # for the temporaries that pass between pieces
_LAST_HEAP_SLOT, _HEAP_SLOTS = 4095, 1024  # the pieces' own slots count up from zero


class PieceCall(NamedTuple):
    callee: str | int  # a symbol, or a place in the table of borrowed pieces
    arguments: Sequence[Var]
    earlier_assertions: int  # how many the pieces before it have, since the kernel numbers them all in one list


def slot_vars(func: PrimFunc) -> list[Var]:
    """What each 8-byte slot of the array holds: the parameters, then the sizes that come from their shapes."""
    given = [func.buffer_map[param].data if param in func.buffer_map else param for param in func.params]
    return [*given, *[var for var in size_vars(func) if var not in set(given)]]


def emit_piece(module: Module, func: PrimFunc, symbol: str) -> list[str]:
    """Define a lowered function, and return the messages of its assertions."""
    f, variables = Function(module), slot_vars(func)
    parameters = [Value(f"%in{n}", var.dtype) for n, var in enumerate(variables)]
    frame = Frame(f, constant(0, "int32"), [])
    frame.stmt(func.body, Scope(f, function_context(func).outermost, dict(zip(variables, parameters, strict=True))))
    finish_with_packed_entry(f, symbol, parameters, [], linkage="", are_apart=True)
    if NOTE_INDEX in module.externals:
        module.externals.remove(NOTE_INDEX)
        module.definitions[NOTE_INDEX] = f"""
            @{INDICES} = weak global [{NOTED_INDICES} x i64] zeroinitializer
            define internal void @{NOTE_INDEX}(i32 %place, i64 %index) cold nounwind {{
              %address = getelementptr i64, ptr @{INDICES}, i32 %place
              store atomic i64 %index, ptr %address monotonic, align 8
              ret void
            }}"""
    return frame.assertions


def declare_borrowed(module: Module, count: int) -> None:
    module.definitions[BORROWED] = f"@{BORROWED} = global [{count} x ptr] zeroinitializer"


def emit_kernel(
    module: Module,
    func: PrimFunc,
    symbol: str,
    regions: Sequence[Region],
    calls: Sequence[PieceCall],
    clock: Var | None = None,
) -> None:
    """Define a kernel that allocates the regions and calls the pieces until one fails.

    `clock` is an array of timespecs, to be filled before the first piece and after each.
    """
    f, places = Function(module), {var: n for n, var in enumerate(slot_vars(func))}
    status, outgoing = f.alloca(4), f.alloca(8 * max([1, *[len(call.arguments) for call in calls]]))

    def slot(array: Value, n: int) -> Value:
        return f.emit("handle", f"getelementptr i64, {array}, i64 {n}")

    def argument(var: Var) -> Value:
        return f.emit(var.dtype, f"load {llvm_type(var.dtype)}, {slot(Value('%slots', 'handle'), places[var])}")

    def leave_if(test: Value, result: Value) -> None:
        f.do(f"store {result}, {status}")
        f.do(f"br {test}, label %leave, label %{(onward := f.fresh('onward'))}")
        f.start(onward)

    def read_clock(n: int) -> None:
        if clock is not None:
            f.call("int32", "clock_gettime", constant(time.CLOCK_MONOTONIC, "int32"), slot(argument(clock), 2 * n))

    sizes = {var: argument(var) for var in places if any(var in region.size.vars for region in regions)}
    memory, held = _allocate(Scope(f, function_context(func).outermost, sizes), regions)
    for _, block in held:
        leave_if(f.emit("bool", f"icmp eq {block}, null"), constant(OUT_OF_MEMORY, "int32"))
    read_clock(0)
    for number, call in enumerate(calls, 1):
        for n, var in enumerate(call.arguments):
            if var in memory or var in places:
                f.do(f"store {memory.get(var) or argument(var)}, {slot(outgoing, n)}")
        if isinstance(call.callee, str):
            result = f.call("int32", call.callee, outgoing, declare=False)
        else:
            address = f.emit("handle", f"load ptr, {slot(Value(f'@{BORROWED}', 'handle'), call.callee)}")
            result = f.emit("int32", f"call i32 {address.name}({outgoing})")
        is_assertion = f.binary("icmp sge", result, FIRST_ASSERTION)
        renumbered = f.select(is_assertion, f.binary("add", result, call.earlier_assertions), result)
        leave_if(f.binary("icmp ne", result, 0), renumbered)
        read_clock(number)
    f.do(f"store i32 0, {status}")
    f.do("br label %leave")
    f.start("leave")
    for place, block in held:
        with f.only_if(f.emit("bool", f"icmp ne {block}, null")):
            f.call("void", "tvmlite_release", place, block)
    f.do(f"ret {f.emit('int32', f'load i32, {status}')}")
    f.finish(symbol, f'define i32 @"{symbol}"(ptr %slots)')


def _allocate(scope: Scope, regions: Sequence[Region]) -> tuple[dict[Var, Value], list[tuple[Value, Value]]]:
    """Each temporary's address, and the slots and blocks that came from the heap. A block is null if that failed."""
    f, memory, held, stack_used = scope.f, dict[Var, Value](), list[tuple[Value, Value]](), 0
    for region in regions:
        if (size := ops.as_int(region.size)) is not None and stack_used + size <= _STACK_BYTES:
            block, stack_used = f.alloca(size), stack_used + max(size, 64)
        else:
            place = constant(_LAST_HEAP_SLOT - len(held) % _HEAP_SLOTS, "int32")
            held.append((place, block := f.call("handle", "tvmlite_acquire", place, scope(region.size))))
        memory |= dict.fromkeys(region.tenants, block)
    return memory, held


def scratch_bytes(stmt: Stmt) -> int | None:
    """The most temporary memory in use at once on one thread; None if it depends on a symbolic size."""
    inner = [scratch_bytes(child) for child in stmt.children]
    count = ops.as_int(stmt.buffer.shape[0]) if isinstance(stmt, Allocate) else 0
    if count is None or None in inner:
        return None
    own = count * dtypes.size_in_bytes(stmt.buffer.dtype) if isinstance(stmt, Allocate) else 0
    return own + max([size or 0 for size in inner], default=0)
