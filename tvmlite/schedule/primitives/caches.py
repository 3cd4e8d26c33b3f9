"""Putting a copy between a block and a buffer that it reads or writes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tvmlite.analysis.context import Access
from tvmlite.analysis.memory import touched
from tvmlite.analysis.operations import Operation
from tvmlite.ir.buffer import Buffer, Range
from tvmlite.ir.expr import Var
from tvmlite.ir.stmt import (
    Block,
    BlockRealize,
    For,
    IfThenElse,
    Stmt,
    sequence,
    statements,
)
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockLike, BlockRV
from tvmlite.schedule.primitive import primitive
from tvmlite.schedule.rewrite import blocks, copies
from tvmlite.schedule.sref import StmtSRef, child_blocks, keys_within
from tvmlite.schedule.state import State


@primitive("CacheRead")
def cache_read(
    state: State,
    block: BlockLike,
    read_buffer_index: int | str | Buffer,
    storage_scope: str,
    consumer_blocks: Sequence[BlockLike] | None = None,
) -> BlockRV:
    """Copy a buffer that `block` reads to a new one, and have its readers (or `consumer_blocks`) read that."""
    sref, scope = state.inner_block(block)
    buffer = blocks.nth_buffer(sref.stmt, "read", read_buffer_index)
    cache, memory = copies.cache_for(buffer, storage_scope), buffer.data
    siblings = [realize.block for realize in child_blocks(scope.stmt)]
    here = siblings.index(sref.stmt)
    writers = [n for n, other in enumerate(siblings) if memory in touched(other).writes]
    start, stop = (
        max([n + 1 for n in writers if n < here], default=0),
        min([n for n in writers if n >= here], default=len(siblings)),
    )
    if stop == here:
        raise ScheduleError(
            f"block {sref.stmt.name_hint} also writes {buffer.name}, so a copy would go stale; use cache_write "
            "or cache_inplace",
            at=[sref.stmt],
        )
    readers = _chosen(state, consumer_blocks) or [other for other in siblings[start:stop] if _reads(other, buffer)]
    users = blocks.scope_operations(scope, {memory})
    if start:
        holder, position = _meeting_point(state, siblings[start - 1], readers)
        region = _region(state, holder, buffer, users, Operation.writes_to)
    else:
        holder, position = scope.stmt, 0
        declared = next((region for region in scope.stmt.reads if region.buffer is buffer), buffer.whole())
        region = copies.pure_region(buffer, declared.region)
    copy = _insert_copy(state, holder, position, cache.name, buffer, cache, region)
    _redirect(state, readers, buffer, cache)
    state.allocate(scope.stmt, cache)
    _shrink(state, holder, cache, region, [copy])
    return state.block_handle(copy)


@primitive("CacheWrite")
def cache_write(
    state: State,
    block: BlockLike,
    write_buffer_index: int | str | Buffer,
    storage_scope: str,
    consumer_blocks: Sequence[BlockLike] | None = None,
) -> BlockRV:
    """Have `block` write to a new buffer, which is then copied to the old one. `consumer_blocks` read the new one.

    Where the block needs the old contents, or leaves gaps, a block `<cache>_init` copies them in first.
    """
    sref, scope = state.inner_block(block)
    buffer = blocks.nth_buffer(sref.stmt, "write", write_buffer_index)
    cache, memory = copies.cache_for(buffer, storage_scope), buffer.data
    siblings = [realize.block for realize in child_blocks(scope.stmt)]
    direct = _chosen(state, consumer_blocks)
    later = [
        other
        for other in siblings[siblings.index(sref.stmt) + 1 :]
        if memory in touched(other).all and other not in direct
    ]
    holder, position = (
        _meeting_point(state, sref.stmt, later) if later else (scope.stmt, len(statements(scope.inner_body().stmt)))
    )
    holder, position = _before_bare_use(sref, memory, holder, position)
    if (loop := _outermost_in_variant(sref, memory)) and state.sref(loop).is_within(holder):
        holder, position = loop, _position_in(state, loop, sref.stmt) + 1
    earlier = [state.sref(other) for other in siblings[: siblings.index(sref.stmt)] if memory in touched(other).writes]
    shared = [loop for loop in sref.loops if any(loop in other.loops for other in earlier)]
    if shared and state.sref(shared[-1]).is_within(holder):  # the copies must keep pace with another writer
        holder, position = shared[-1], _position_in(state, shared[-1], sref.stmt) + 1
    users = blocks.scope_operations(scope, {memory})
    own = blocks.operations_of(sref.stmt, users)
    region = _region(state, holder, buffer, own, Operation.writes_to)
    first = _position_in(state, holder, sref.stmt)
    copy = _insert_copy(state, holder, position, cache.name, cache, buffer, region)
    _redirect(state, [sref.stmt, *direct], buffer, cache)
    state.allocate(scope.stmt, cache)
    stages = [copy]
    if state.choice([False, True]):
        stages.append(_insert_copy(state, holder, first, f"{cache.name}_init", buffer, cache, region))
    _shrink(state, holder, cache, region, stages)
    return state.block_handle(copy)


def _shrink(state: State, holder: For | Block, cache: Buffer, region: Sequence[Range], stages: Sequence[Block]) -> None:
    """A cache that is filled once in each run of its scope needs no more room than what is copied."""
    if isinstance(holder, Block):
        scope = state.sref(holder)
        state.replace(scope, copies.shrunk(scope, cache, region, stages))


def _chosen(state: State, chosen: Sequence[BlockLike] | None) -> list[Block]:
    if not isinstance(chosen, list | tuple | None):
        raise ScheduleError(f"the consumer blocks are a list, not {chosen!r:.60}")
    return [state.block(block).stmt for block in chosen or ()]


def _reads(block: Block, buffer: Buffer) -> bool:
    return buffer.data in touched(block).reads or any(region.buffer is buffer for region in block.reads)


def _meeting_point(state: State, writer: Block, readers: Sequence[Block]) -> tuple[For | Block, int]:
    """The innermost loop or block that holds the writer and the first reader, and where in it that reader starts."""
    sref = state.sref(writer)
    for around in sref.outward():
        if isinstance(around.stmt, For | Block):
            inside = [reader for reader in readers if state.sref(reader).is_within(around.stmt)]
            if inside:
                return around.stmt, min(_position_in(state, around.stmt, reader) for reader in inside)
    raise ScheduleError("the blocks do not stand in one scope", at=[writer, *readers])


def _before_bare_use(sref: StmtSRef[Block], memory: Var, holder: For | Block, position: int) -> tuple[For | Block, int]:
    """The same place, or an earlier one if a statement outside any block comes between `sref` and it."""
    for around in sref.outward():
        if isinstance(around.stmt, For | Block):
            body, start = statements(around.inner_body().stmt), _position(around, sref.stmt) + 1
            for n in range(start, position if around.stmt is holder else len(body)):
                if _is_used_outside_blocks(memory, body[n]):
                    return around.stmt, n
            if around.stmt is holder:
                break
    return holder, position


def _outermost_in_variant(sref: StmtSRef[Block], memory: Var) -> For | None:
    """The outermost loop in a branch of an `if` whose other branch writes `memory` too, as `specialize` leaves it."""
    for around in sref.outward():
        if isinstance(around.stmt, IfThenElse) and sum(memory in touched(b).writes for b in around.stmt.children) > 1:
            return next((loop for loop in sref.loops if loop.uid in keys_within(around.stmt)), None)
    return None


def _is_used_outside_blocks(memory: Var, stmt: Stmt) -> bool:
    if isinstance(stmt, BlockRealize) or memory not in touched(stmt).all:
        return False
    inside = [child for child in stmt.children if memory in touched(child).all]
    return not inside or any(_is_used_outside_blocks(memory, child) for child in inside)


def _position_in(state: State, holder: Stmt, block: Block) -> int:
    return _position(state.sref(holder), block)


def _position(holder: StmtSRef[Stmt], block: Block) -> int:
    return next((n for n, part in enumerate(statements(holder.inner_body().stmt)) if block.uid in keys_within(part)), 0)


def _region(
    state: State,
    holder: For | Block,
    buffer: Buffer,
    users: Sequence[Operation],
    accesses: Callable[[Operation, Var], list[Access]],
) -> Sequence[Range]:
    """A box around some of the users' accesses in one run of the body of `holder`."""
    inside = [op for op in users if isinstance(holder, Block) or op.depth_of(holder)]
    depth = inside[0].depth_of(holder) if inside and isinstance(holder, For) else 0
    chosen = [(op, access) for op in inside for access in accesses(op, buffer.data)]
    return copies.box_around(buffer, chosen, depth, state.sref(holder).inner_body().known)


def _insert_copy(
    state: State, holder: For | Block, position: int, name: str, source: Buffer, target: Buffer, region: Sequence[Range]
) -> Block:
    sref = state.sref(holder).inner_body()
    scope, known = state.scope_of(sref), sref.known
    if scope.stmt.iter_vars and copies.stays_in_domain(scope):  # an sref knows only constant bounds of the axes
        known = known.assuming(*[axis.var < axis.dom.stop for axis in scope.stmt.iter_vars])
    stage, block = copies.copy_stage(name, source, target, region, known)
    body = statements(sref.stmt)
    state.replace(sref, sequence([*body[:position], stage, *body[position:]]))
    return block


def _redirect(state: State, users: Sequence[Block], old: Buffer, new: Buffer) -> None:
    for block in users:
        sref = state.sref(block)
        state.replace(sref, copies.redirected(sref.stmt, old, new))
