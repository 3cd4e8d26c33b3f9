"""Putting a copy between a block and a buffer that it reads or writes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tvmlite.analysis.memory import touched
from tvmlite.analysis.operations import Operation
from tvmlite.analysis.regions import with_inferred_regions
from tvmlite.arith.analyzer import Analyzer
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer, Range
from tvmlite.ir.expr import BufferLoad, PrimExpr, Var
from tvmlite.ir.stmt import (
    AxisKind,
    Block,
    BlockRealize,
    BufferStore,
    For,
    IterVar,
    Stmt,
    nest,
    sequence,
    serial,
    statements,
)
from tvmlite.ir.traversal import Rewriter
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockLike, BlockRV
from tvmlite.schedule.primitive import primitive
from tvmlite.schedule.primitives import blocks, purity
from tvmlite.schedule.primitives.domains import Footprint, clipped
from tvmlite.schedule.site import Site, child_blocks
from tvmlite.schedule.state import State, refusal


@primitive("CacheRead")
def cache_read(
    state: State,
    block: BlockLike,
    read_buffer_index: int | str | Buffer,
    storage_scope: str,
    consumer_blocks: Sequence[BlockLike] | None = None,
) -> BlockRV:
    """Copy a buffer that `block` reads to a new one, and have its readers (or `consumer_blocks`) read that."""
    site, scope = state.inner_block(block)
    buffer = blocks.nth_buffer(site.stmt, "read", read_buffer_index)
    cache, memory = cache_for(buffer, storage_scope), buffer.data
    siblings = [realize.block for realize in child_blocks(scope.stmt)]
    here = siblings.index(site.stmt)
    writers = [n for n, other in enumerate(siblings) if memory in touched(other).writes]
    start, stop = (
        max([n + 1 for n in writers if n < here], default=0),
        min([n for n in writers if n >= here], default=len(siblings)),
    )
    if stop == here:
        raise ScheduleError(
            f"block {site.stmt.name_hint} also writes {buffer.name}, so a copy would go stale; use cache_write "
            "or cache_inplace",
            at=[site.stmt],
        )
    readers = _chosen(state, consumer_blocks) or [other for other in siblings[start:stop] if _reads(other, buffer)]
    users = blocks.scope_operations(scope, {memory})
    if start:
        holder, position = _meeting_point(state, siblings[start - 1], readers)
        region = _written_region(state, holder, buffer, [op for op in users if op.writes_to(memory)])
    else:
        holder, position = scope.stmt, 0
        region = next(
            (declared.region for declared in scope.stmt.reads if declared.buffer is buffer), buffer.whole().region
        )
    copy = _insert_copy(state, holder, position, cache.name, buffer, cache, region)
    _redirect(state, readers, buffer, cache)
    state.allocate(scope.stmt, cache)
    is_whole = all(
        ops.as_int(part.min) == 0 and part.extent is size for part, size in zip(region, buffer.shape, strict=True)
    )
    after_copy = statements(_body_site(state, scope.stmt).stmt)[position + 1 :]
    is_final = holder is scope.stmt and all(
        {memory, cache.data}.isdisjoint(touched(part).writes) for part in after_copy
    )
    if not (is_whole and is_final and all(state.site(reader).is_within(holder) for reader in readers)):
        state.require_same_result({memory, cache.data})
    state.disturbed |= {memory, cache.data}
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
    site, scope = state.inner_block(block)
    buffer = blocks.nth_buffer(site.stmt, "write", write_buffer_index)
    cache, memory = cache_for(buffer, storage_scope), buffer.data
    siblings = [realize.block for realize in child_blocks(scope.stmt)]
    direct = _chosen(state, consumer_blocks)
    later = [
        other
        for other in siblings[siblings.index(site.stmt) + 1 :]
        if memory in touched(other).all and other not in direct
    ]
    holder, position = (
        _meeting_point(state, site.stmt, later) if later else (scope.stmt, len(statements(scope.stmt.body)))
    )
    users = blocks.scope_operations(scope, {memory})
    own = blocks.operations_of(site.stmt, users)
    region = _written_region(state, holder, buffer, [op for op in own if op.writes_to(memory)])
    first = _position_in(state, holder, site.stmt)
    copy = _insert_copy(state, holder, position, cache.name, cache, buffer, region)
    _redirect(state, [site.stmt, *direct], buffer, cache)
    state.allocate(scope.stmt, cache)
    state.disturbed |= {memory, cache.data}
    others = [op for op in users if op not in own]
    is_plain = (
        holder is scope.stmt
        and not direct
        and _is_apart(state, site.stmt, later, scope.stmt)
        and all(op.order > own[-1].order for op in others)
    )
    starts_afresh = (
        not own[0].reads_from(memory)
        and purity.fills_buffer(own[0], own[0].writes[0])
        and len(own[0].writes) == 1
        and own[0].writes_to(memory)
    )
    if not (is_plain and starts_afresh and (len(own) == 1 or purity.defines_its_buffer(site.stmt, own, others))) and (
        violation := state.violation({memory, cache.data})
    ):
        _insert_copy(state, holder, first, f"{cache.name}_init", buffer, cache, region)
        if state.violation({memory, cache.data}):
            raise refusal(violation)
    return state.block_handle(copy)


def cache_for(buffer: Buffer, scope: str) -> Buffer:
    if not isinstance(scope, str):
        raise ScheduleError(f'a storage scope is text such as "global" or "local", not {scope!r:.60}')
    name = f"{buffer.name}_{scope}"
    return replace(
        buffer.like(name, scope=scope), data_alignment=buffer.data_alignment, offset_factor=buffer.offset_factor
    )


def _chosen(state: State, chosen: Sequence[BlockLike] | None) -> list[Block]:
    return [state.block(block).stmt for block in chosen or ()]


def _reads(block: Block, buffer: Buffer) -> bool:
    return buffer.data in touched(block).reads or any(region.buffer is buffer for region in block.reads)


def _meeting_point(state: State, writer: Block, readers: Sequence[Block]) -> tuple[For | Block, int]:
    """The innermost loop or block that holds the writer and the first reader, and where in it that reader starts."""
    site = state.site(writer)
    for around in site.outward():
        if isinstance(around.stmt, For | Block):
            inside = [reader for reader in readers if state.site(reader).is_within(around.stmt)]
            if inside:
                return around.stmt, min(_position_in(state, around.stmt, reader) for reader in inside)
    raise ScheduleError("the blocks do not stand in one scope", at=[writer, *readers])


def _position_in(state: State, holder: Stmt, block: Block) -> int:
    part = state.site(block).path_from(holder)
    return part.position if part.parent and part.parent.stmt.uid is not holder.uid else 0


def _is_apart(state: State, writer: Block, readers: Sequence[Block], scope: Block) -> bool:
    """Whether the readers all start after the writer's whole nest."""
    return all(_position_in(state, scope, reader) > _position_in(state, scope, writer) for reader in readers)


def _written_region(state: State, holder: For | Block, buffer: Buffer, writers: Sequence[Operation]) -> Sequence[Range]:
    """A box around what is written in one run of the body of `holder`."""
    inside = [op for op in writers if isinstance(holder, Block) or op.depth_of(holder)]
    if not inside:
        return buffer.whole().region
    depth = inside[0].depth_of(holder) if isinstance(holder, For) else 0
    known = _body_site(state, holder).known
    box = Footprint(buffer, [(op, write) for op in inside for write in op.writes_to(buffer.data)], depth, known).box
    return [clipped(side, whole, known) for side, whole in zip(box, buffer.whole().region, strict=True)]


def _body_site(state: State, holder: For | Block) -> Site[Stmt]:
    site = state.site(holder)
    return site.child(len(site.stmt.children) - 1)


def _insert_copy(
    state: State, holder: For | Block, position: int, name: str, source: Buffer, target: Buffer, region: Sequence[Range]
) -> Block:
    site = _body_site(state, holder)
    stage, block = copy_stage(name, source, target, region, site.known)
    body = statements(site.stmt)
    state.replace(site, sequence([*body[:position], stage, *body[position:]]))
    return block


def copy_stage(
    name: str, source: Buffer, target: Buffer, region: Sequence[Range], known: Analyzer
) -> tuple[Stmt, Block]:
    """Loops that copy the part of `region` that lies inside the buffers, and their block."""
    loops = [serial(Var(f"ax{n}", part.extent.dtype), part.extent) for n, part in enumerate(region)]
    values: list[PrimExpr] = [part.min + loop.loop_var for part, loop in zip(region, loops, strict=True)]
    whole = source.whole().region
    axes = tuple(IterVar(span, Var(f"v{n}", span.extent.dtype), AxisKind.SPATIAL) for n, span in enumerate(whole))
    element = tuple(axis.var for axis in axes)
    block = with_inferred_regions(Block(axes, (), (), name, BufferStore(target, BufferLoad(source, element), element)))
    known = known.inside(*loops)
    guards = [test for value, span in zip(values, whole, strict=True) for test in blocks.in_range(value, span, known)]
    return nest(loops, BlockRealize(tuple(values), ops.all_of(guards), block)), block


def _redirect(state: State, users: Sequence[Block], old: Buffer, new: Buffer) -> None:
    for block in users:
        site = state.site(block)
        state.replace(site, Rewriter(buffers={old: new}).stmt(site.stmt))
