"""Which parameters of a function are its outputs: those whose earlier contents make no difference."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from tvmlite.analysis.context import shape_vars
from tvmlite.analysis.memory import pointers, touched
from tvmlite.analysis.operations import Operation, by_memory, operations
from tvmlite.analysis.relations import AccessRelation, last_writes
from tvmlite.arith.integer_sets import UndecidedError, query
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import EQ, Var
from tvmlite.ir.function import PrimFunc, parameters_of
from tvmlite.ir.stmt import BufferStore


def find_outputs(func: PrimFunc) -> dict[int, bool]:
    """The position of each array that is written and never read before that, and whether it is plainly filled."""
    written = touched(func.body).writes & {buffer.data for buffer in func.buffers}
    users = by_memory(operations(func, written)) if written else {}
    outputs = {}
    for position, buffer in enumerate(parameters_of(func)):
        if isinstance(buffer, Buffer) and buffer.data in written and (own := users.get(buffer.data)):
            is_filled = _is_filled_first(buffer, own)
            if is_filled or not _reads_earlier_contents(func, buffer.data, own):
                outputs[position] = is_filled
    return outputs


def _is_filled_first(buffer: Buffer, users: Sequence[Operation]) -> bool:
    """Whether the first user stores to every element under a loop for each axis, each before it is read."""
    first = users[0]
    if not isinstance(first.stmt, BufferStore) or first.reads_from(buffer.data) or pointers(first.stmt):
        return False
    (write,), loops = first.writes, {loop.loop_var: loop for loop in first.loops}
    spatial = [loops.pop(index, None) for index in write.indices]  # type: ignore[call-overload]
    if not all(
        (ops.as_int(loop.min) == 0 and loop.extent is size) if loop else (ops.as_int(size), ops.as_int(index)) == (1, 0)
        for loop, index, size in zip(spatial, write.indices, buffer.shape, strict=True)
    ):
        return False
    # Any other loop is a reduction's, with the store as its init.
    starts = {EQ(var, loop.min) for var, loop in loops.items() if (ops.as_int(loop.extent) or 0) > 0}
    if set(first.context.guards) != starts or len(starts) < len(loops):
        return False
    inside = [op for op in users if op.loops and first.loops and op.loops[0].uid is first.loops[0].uid]
    return all(read.indices == write.indices for op in inside for read in op.reads_from(buffer.data)) and all(
        op.context.loop_orders == first.context.loop_orders for op in inside
    )


def _reads_earlier_contents(func: PrimFunc, memory: Var, users: Sequence[Operation]) -> bool:
    """True unless it is proved not to."""
    if not any(op.reads_from(memory) for op in users):
        return False
    with suppress(UndecidedError), query(shape_vars(func)) as q:
        pairs = [(op, access) for op in users for access in op.accesses(memory)]
        relations = [AccessRelation(q, f"T{n}", *pair) for n, pair in enumerate(pairs)]
        reads = [relation for relation in relations if relation.access in relation.op.reads]
        writes = [relation for relation in relations if relation.access in relation.op.writes and relation.is_exact]
        return not last_writes(q, reads, writes)[1]().is_empty()
    return True
