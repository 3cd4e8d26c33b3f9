"""Register tiles: small accumulators that stay in registers once every index into them is a constant."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tvmlite.analysis.memory import touched
from tvmlite.analysis.reductions import accumulation
from tvmlite.ir import dtypes, ops
from tvmlite.ir.stmt import Allocate, BufferStore, For, ForKind, Stmt
from tvmlite.ir.traversal import loads_in, own_expressions
from tvmlite.target import Cpu


def register_tile(allocation: Allocate, cpu: Cpu) -> tuple[int, set[object]] | None:
    """How many registers an accumulator fills, and the uids of the loops to unroll for that; None if it is no tile."""
    memory, registers, to_unroll, accumulates = allocation.buffer.data, 0, set(), False
    if any(size.vars for size in allocation.buffer.shape):
        return None
    for stmt, loops in _users(allocation.body, allocation, ()):
        own = [load.indices for load in loads_in(*own_expressions(stmt)) if load.buffer.data is memory]
        if isinstance(stmt, BufferStore) and stmt.buffer.data is memory:
            own.append(stmt.indices)
            accumulates |= accumulation(stmt) is not None
        for indices in own:
            used = frozenset().union(*[index.vars for index in indices])
            indexing = [loop for loop in loops if loop.loop_var in used]
            if (
                len(indexing) < len(used)
                or not all(index.is_pure for index in indices)
                or any(loop.extent.vars or loop.kind == ForKind.PARALLEL for loop in indexing)
            ):
                return None
            to_unroll |= {loop.uid for loop in indexing if loop.kind != ForKind.VECTORIZED}
            count = math.prod(_registers(loop, allocation.buffer.dtype, cpu) for loop in indexing)
            is_scalar_copy = (
                not (isinstance(stmt, BufferStore) and accumulation(stmt)) and count <= 2 * cpu.vector_registers
            )
            registers = max(registers, 0 if is_scalar_copy else count)
    return (registers, to_unroll) if accumulates and 0 < registers <= cpu.vector_registers else None


def _registers(loop: For, dtype: str, cpu: Cpu) -> int:
    extent = ops.as_int(loop.extent) or 1 << 30
    return -(-extent * dtypes.size_in_bytes(dtype) // cpu.vector_bytes) if loop.kind == ForKind.VECTORIZED else extent


def _users(stmt: Stmt, allocation: Allocate, loops: tuple[For, ...]) -> Iterator[tuple[Stmt, tuple[For, ...]]]:
    if allocation.buffer.data in touched(stmt).all:
        yield stmt, loops
        for child in stmt.children:
            yield from _users(child, allocation, (*loops, stmt) if isinstance(stmt, For) else loops)
