"""Register tiles: small accumulators that stay in registers once every index into them is a constant."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tvmlite.analysis.memory import pointers, touched
from tvmlite.analysis.reductions import accumulation
from tvmlite.arith.analyzer import Analyzer
from tvmlite.ir import dtypes, ops
from tvmlite.ir.expr import PrimExpr
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import Allocate, BufferStore, DeclBuffer, For, ForKind, Stmt
from tvmlite.ir.traversal import Rewriter, loads_in, map_statements, own_expressions
from tvmlite.target import Cpu


@dataclass(frozen=True, eq=False)
class _Use:
    indices: tuple[PrimExpr, ...]
    loops: tuple[For, ...]  # that the indices depend on
    accumulates: bool


@dataclass(frozen=True, eq=False)
class RegisterTile:
    registers: int
    uses: tuple[_Use, ...]

    @property
    def loops_to_unroll(self) -> set[object]:
        return {loop.uid for use in self.uses for loop in use.loops if loop.kind != ForKind.VECTORIZED}

    def elements_in_use(self) -> frozenset[int] | None:
        """The offsets that anything touches, once the tile is flat; None if that is not plain to see."""
        found: set[int] = set()
        for use in self.uses:
            form = Analyzer().exact(use.indices[0])
            if not form.terms.keys() <= {loop.loop_var for loop in use.loops}:
                return None
            steps = [[form.terms.get(loop.loop_var, 0) * n for n in _iterations(loop)] for loop in use.loops]
            found.update(form.constant + sum(point) for point in itertools.product(*steps))
        return frozenset(found)


def register_tile(allocation: Allocate, cpu: Cpu) -> RegisterTile | None:
    """The allocation as a tile, if it is accumulated into and fits the registers."""
    buffer, uses, registers = allocation.buffer, [], 0
    if any(size.vars for size in buffer.shape) or buffer.strides:
        return None
    for stmt, loops in _users(allocation.body, allocation, ()):
        if buffer.data in pointers(stmt) or isinstance(stmt, DeclBuffer):
            return None
        accesses = [load for load in loads_in(*own_expressions(stmt)) if load.buffer.data is buffer.data]
        is_store = isinstance(stmt, BufferStore) and stmt.buffer.data is buffer.data
        for access in [*accesses, stmt.target] if isinstance(stmt, BufferStore) and is_store else accesses:
            used = frozenset().union(*[index.vars for index in access.indices])
            indexing = tuple(loop for loop in loops if loop.loop_var in used)
            is_fixed = len(indexing) == len(used) and all(map(_iterations, indexing))
            if not is_fixed or not all(index.is_pure and dtypes.lanes(index.dtype) == 1 for index in access.indices):
                return None
            uses.append(
                use := _Use(
                    access.indices, indexing, isinstance(stmt, BufferStore) and is_store and bool(accumulation(stmt))
                )
            )
            count = math.prod(_copies(loop, buffer.dtype, cpu) for loop in indexing)
            if count > cpu.vector_registers * (1 if use.accumulates else 4):
                return None
            registers = max(registers, count * use.accumulates)
    return RegisterTile(registers, tuple(uses)) if registers else None


def pad_register_tiles(func: PrimFunc, cpu: Cpu) -> PrimFunc:
    """Rows of a tile start at whole vectors, so that no vector straddles two of them."""

    def pad(stmt: Stmt) -> Stmt:
        if not isinstance(stmt, Allocate) or not stmt.buffer.shape or not (tile := register_tile(stmt, cpu)):
            return stmt
        widths = [
            len(_iterations(loop))
            for use in tile.uses
            if use.accumulates
            for loop in use.loops
            if loop.kind == ForKind.VECTORIZED
        ]
        *outer, last = stmt.buffer.shape
        step = vector_width(max(widths)) if widths else 1
        padded = replace(stmt.buffer, shape=(*outer, ops.ceildiv(last, step) * step))
        return stmt if padded.shape[-1] is last else Rewriter(buffers={stmt.buffer: padded}).stmt(stmt)

    return func.with_body(map_statements(func.body, pad))


def vector_width(extent: int) -> int:
    """The lanes that a vectorized loop takes: a power of two."""
    return max(2, 1 << (extent - 1).bit_length())


def _iterations(loop: For) -> range:
    """Empty unless they are constant and run on one thread."""
    start, extent = ops.as_int(loop.min), ops.as_int(loop.extent)
    return (
        range(0) if start is None or extent is None or loop.kind == ForKind.PARALLEL else range(start, start + extent)
    )


def _copies(loop: For, dtype: str, cpu: Cpu) -> int:
    count = len(_iterations(loop))
    return -(-count * dtypes.size_in_bytes(dtype) // cpu.vector_bytes) if loop.kind == ForKind.VECTORIZED else count


def _users(stmt: Stmt, allocation: Allocate, loops: tuple[For, ...]) -> Iterator[tuple[Stmt, tuple[For, ...]]]:
    if allocation.buffer.data in touched(stmt).all:
        yield stmt, loops
        for child in stmt.children:
            yield from _users(child, allocation, (*loops, stmt) if isinstance(stmt, For) else loops)
