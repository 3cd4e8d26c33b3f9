"""Caches of just what one iteration of a loop, or one instance of a block, uses."""

from __future__ import annotations

from collections.abc import Sequence

from tvmlite.analysis.memory import touched
from tvmlite.analysis.regions import with_inferred_regions
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer, Range
from tvmlite.ir.expr import Var
from tvmlite.ir.stmt import (
    AxisKind,
    Block,
    BlockRealize,
    For,
    IterVar,
    Stmt,
    guarded,
    nest,
    perfect_nest,
    statements,
)
from tvmlite.ir.traversal import Rewriter, ordered_vars
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockLike, BlockRV, LoopRV
from tvmlite.schedule.primitive import primitive
from tvmlite.schedule.rewrite import blocks, copies
from tvmlite.schedule.sref import StmtSRef
from tvmlite.schedule.state import State


@primitive("ReadAt")
def read_at(
    state: State, loop: LoopRV, block: BlockLike, read_buffer_index: int | str | Buffer, storage_scope: str
) -> BlockRV:
    """In each iteration of `loop`, copy what is read there of one of a block's buffers to a cache, and read that."""
    return _cache_at(state, loop, block, "read", read_buffer_index, storage_scope)


@primitive("WriteAt")
def write_at(
    state: State, loop: LoopRV, block: BlockLike, write_buffer_index: int | str | Buffer, storage_scope: str
) -> BlockRV:
    """In each iteration of `loop`, write one of a block's buffers to a cache, and then copy that part out."""
    return _cache_at(state, loop, block, "write", write_buffer_index, storage_scope)


def _cache_at(
    state: State, loop: LoopRV, block: BlockLike, side: str, which: int | str | Buffer, storage_scope: str
) -> BlockRV:
    holder, (sref, scope) = state.loop(loop), state.inner_block(block)
    if holder.stmt not in sref.loops:
        raise ScheduleError(
            f"loop {holder.stmt.loop_var} is not one of the loops of block {sref.stmt.name_hint}",
            at=[holder.stmt, sref.stmt],
        )
    buffer = blocks.nth_buffer(sref.stmt, side, which)
    cache, parts = copies.cache_for(buffer, storage_scope), list(statements(holder.stmt.body))
    here = parts.index(sref.path_from(holder.stmt).stmt)
    if side == "read" and buffer.data in touched(parts[here]).writes:
        raise ScheduleError(
            f"{buffer.name} is also written while block {sref.stmt.name_hint} reads it in one iteration of "
            f"{holder.stmt.loop_var}, so a copy would go stale",
            at=[sref.stmt],
        )
    start, stop = _users(parts, here, buffer.data, side)
    parts[start:stop] = [copies.redirected(part, buffer, cache) for part in parts[start:stop]]
    state.replace(holder.child(0), *parts)
    state.allocate(scope.stmt, cache)
    holder = state.sref(holder.stmt)
    users = blocks.scope_operations(state.sref(scope.stmt), {cache.data})
    depth, known = users[0].depth_of(holder.stmt) if users else 0, holder.child(0).known
    reads = [(op, read) for op in users for read in op.reads_from(cache.data)]
    writes = [(op, write) for op in users for write in op.writes_to(cache.data)]
    body, before, after = holder.child(0), parts[:start], parts[stop:]
    if side == "read":
        region = copies.box_around(cache, reads, depth, known, all_threads=True)
        state.replace(body, *before, copy := _tile_copy(cache.name, buffer, cache, region, holder), *parts[start:])
        return state.block_handle(copy.block)
    copies_in = state.choice([False, True])
    region = copies.box_around(cache, reads + writes if copies_in else writes, depth, known)
    first = [_tile_copy(f"{cache.name}_init", buffer, cache, region, holder)] if copies_in else []
    copy = _tile_copy(cache.name, cache, buffer, region, holder)
    state.replace(body, *before, *first, *parts[start:stop], copy, *after)
    return state.block_handle(copy.block)


def _users(parts: Sequence[Stmt], here: int, memory: Var, side: str) -> tuple[int, int]:
    """The run of statements that share a cache with the one at `here`: all the writers, or the readers between two."""
    writers = [n for n, part in enumerate(parts) if memory in touched(part).writes]
    if side == "write":
        return min([here, *writers]), max([here, *writers]) + 1
    start, stop = (
        max([n for n in writers if n < here], default=-1),
        min([n for n in writers if n > here] + [len(parts)]),
    )
    readers = [here, *[n for n in range(start + 1, stop) if memory in touched(parts[n]).reads]]
    return min(readers), max(readers) + 1


def _tile_copy(
    name: str, source: Buffer, target: Buffer, region: Sequence[Range], holder: StmtSRef[For]
) -> BlockRealize:
    """One block that copies a whole region, with an axis for each loop that the region depends on."""
    loops, copy = perfect_nest(copies.copy_stage(name, source, target, region, holder.child(0).known)[0])
    assert isinstance(copy, BlockRealize)
    body = nest(loops, guarded(copy.predicate, Rewriter(copy.bindings).stmt(copy.block.body)))
    ranges = {loop.loop_var: loop.range for loop in (*holder.loops, holder.stmt)}
    outer = [var for var in ordered_vars(*[end for part in region for end in (part.min, part.extent)]) if var in ranges]
    axes = tuple(IterVar(ranges[var], Var(f"v{n}", var.dtype), AxisKind.SPATIAL) for n, var in enumerate(outer))
    body = Rewriter({var: axis.var for var, axis in zip(outer, axes, strict=True)}).stmt(body)
    block = with_inferred_regions(Block(axes, (), (), name, body, annotations={"auto_copy": True}))
    return BlockRealize(tuple(outer), ops.const(True), block)


@primitive("CacheInplace")
def cache_inplace(
    state: State, block: BlockLike, read_buffer_index: int | str | Buffer, storage_scope: str
) -> list[BlockRV]:
    """Have each instance of a block that updates a buffer work on a copy. Gives the blocks that copy in and out."""
    sref, scope = state.inner_block(block)
    buffer = blocks.nth_buffer(sref.stmt, "read", read_buffer_index)
    if not any(region.buffer is buffer for region in sref.stmt.writes):
        raise ScheduleError(
            f"block {sref.stmt.name_hint} only reads {buffer.name}; use cache_read",
            at=[sref.stmt],
            instead=lambda: [f"sch.cache_read({sref.stmt.name_hint!r}, {buffer.name!r}, {storage_scope!r})"],
        )
    realize, cache = sref.realize, copies.cache_for(buffer, storage_scope)
    if not all(expr.is_pure for expr in (realize.predicate, *realize.iter_values)):
        raise ScheduleError(f"the bindings of block {sref.stmt.name_hint} are read from memory", at=[sref.stmt])
    own = [(op, access) for op in blocks.own_operations(sref.stmt) for access in op.accesses(buffer.data)]
    bind = Rewriter(realize.bindings)
    region = [bind.range(part) for part in copies.box_around(buffer, own, 0, sref.alone().known)]
    (copy_in, first), (copy_out, last) = (
        copies.copy_stage(cache.name, *ends, region, sref.known) for ends in ((buffer, cache), (cache, buffer))
    )
    if ops.as_int(realize.predicate) != 1:
        copy_in, copy_out = (blocks.guard_leaves(stage, realize.predicate) for stage in (copy_in, copy_out))
    assert sref.above is not None
    state.replace(sref.above, copy_in, copies.redirected(realize, buffer, cache), copy_out)
    state.allocate(scope.stmt, cache)
    return [state.block_handle(first), state.block_handle(last)]
