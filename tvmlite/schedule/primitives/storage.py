"""Changing how a temporary is stored: its scope, its element type, the alignment of its rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from tvmlite.analysis.annotations import ALIGNMENT, alignments
from tvmlite.analysis.memory import allocated_by, pointers
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import BufferLoad, PrimExpr
from tvmlite.ir.stmt import Block, DeclBuffer
from tvmlite.ir.traversal import Rewriter, walk
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockLike
from tvmlite.schedule.primitive import primitive
from tvmlite.schedule.rewrite import blocks
from tvmlite.schedule.rewrite.copies import require_scope
from tvmlite.schedule.sref import StmtSRef
from tvmlite.schedule.state import State, block_source


@primitive("SetScope")
def set_scope(state: State, block: BlockLike, buffer_index: int | str | Buffer, storage_scope: str) -> None:
    """Put a temporary that `block` writes into another storage scope."""
    old = written_temporary(state, state.block(block), buffer_index, "scope")
    require_scope(storage_scope)
    if storage_scope != old.storage_scope:

        def rescoped(buffer: Buffer) -> Buffer:
            return replace(buffer, name=f"{buffer.name}_{storage_scope}", storage_scope=storage_scope)

        _rewrite(state, Rewriter(buffers=_with_views(state, old, rescoped)))


@primitive("UnsafeSetDType")
def unsafe_set_dtype(state: State, block: BlockLike, buffer_index: int | str | Buffer, dtype: str) -> None:
    """Store a temporary in another type, with a cast at each load and store. This may change the result."""
    old = written_temporary(state, state.block(block), buffer_index, "type")
    dtype = dtypes.normalize(dtype)
    if not dtypes.is_number(dtype) or dtypes.lanes(dtype) != dtypes.lanes(old.dtype):
        raise ScheduleError(f"{old.name} holds {old.dtype}, which cannot be cast to {dtype}")
    changed = _with_views(state, old, lambda buffer: replace(buffer, dtype=dtype))
    for stmt in walk(state.func.body):
        if any(buffer.data in pointers(stmt) or buffer.dtype != old.dtype for buffer in changed):
            raise ScheduleError(
                f"{old.name} is used through a pointer or as another type, where no cast fits", at=[stmt]
            )
    _rewrite(state, _Retyper(buffers=changed))


class _Retyper(Rewriter):
    """A store casts its value by itself."""

    def compound(self, expr: PrimExpr) -> PrimExpr:
        new = super().compound(expr)
        return ops.cast(new, expr.dtype) if isinstance(expr, BufferLoad) else new


@primitive("StorageAlign")
def storage_align(state: State, block: BlockLike, buffer_index: int, axis: int, factor: int, offset: int) -> None:
    """Pad a temporary, once lowering has shrunk it, so that its stride along `axis` is `offset` modulo `factor`."""
    sref = state.block(block)
    buffer = written_temporary(state, sref, buffer_index, "strides")
    axis, factor, offset = (
        state.constant(axis, "axis"),
        state.constant(factor, "factor"),
        state.constant(offset, "offset"),
    )
    if not -len(buffer.shape) <= axis < len(buffer.shape):
        raise ScheduleError(f"{buffer.name} has {len(buffer.shape)} dimension(s), so no axis {axis}", at=[sref.stmt])
    if factor <= 0:
        raise ScheduleError(f"the factor must be positive, not {factor}")
    key = ([region.buffer for region in sref.stmt.writes].index(buffer), axis % len(buffer.shape))
    entries = {**alignments(sref.stmt), key: (factor, offset)}
    notes = {**sref.stmt.annotations, ALIGNMENT: [[*where, *how] for where, how in entries.items()]}
    state.replace(sref, replace(sref.stmt, annotations=notes))


@primitive("SetAxisSeparator")
def set_axis_separator(
    state: State, block: BlockLike, buffer: tuple[str, int] | str | Buffer, axis_separators: Sequence[int] | None
) -> None:
    """Note where a buffer's dimensions divide into groups, for memory with several axes. A CPU's has only one."""
    sref = state.block(block)
    old = blocks.named_buffer(sref.stmt, buffer)
    if not isinstance(axis_separators, tuple | list | None):
        raise ScheduleError(f"axis separators are a list of positions, not {axis_separators!r:.60}")
    positions = tuple(state.constant(position, "an axis separator") for position in axis_separators or ())
    if list(positions) != sorted(positions) or not all(0 <= position <= len(old.shape) for position in positions):
        raise ScheduleError(
            f"the separators of {old.name} must rise from 0 to {len(old.shape)}, unlike {list(positions)}"
        )

    def separated(view: Buffer) -> Buffer:
        return replace(view, axis_separators=positions if len(view.shape) == len(old.shape) else (0,) * len(positions))

    _rewrite(state, Rewriter(buffers=_with_views(state, old, separated)))


def written_temporary(state: State, sref: StmtSRef[Block], which: int | str | Buffer, what: str) -> Buffer:
    """A buffer that the block writes and that the function allocates."""
    buffer = blocks.nth_buffer(sref.stmt, "write", which)
    if not any(buffer in allocated_by(around.stmt).values() for around in sref.outward()):
        raise ScheduleError(
            f"{buffer.name} is {'a parameter' if buffer in state.func.buffers else 'a view of another buffer'}, so "
            f"its {what} cannot change",
            at=[sref.stmt],
            instead=lambda: [f"sch.cache_write({block_source(sref.stmt, state.before)}, {buffer.name!r}, 'local')"],
        )
    return buffer


def _with_views(state: State, buffer: Buffer, change: Callable[[Buffer], Buffer]) -> dict[Buffer, Buffer]:
    """Replacements for a buffer, and for the windows and views onto it."""
    found = [buffer]
    for stmt in walk(state.func.body):
        if isinstance(stmt, Block):
            found += [window.buffer for window in stmt.match_buffers if window.source.buffer in found]
        elif isinstance(stmt, DeclBuffer) and any(stmt.buffer.data is other.data for other in found):
            found.append(stmt.buffer)
    return {old: change(old) for old in found}


def _rewrite(state: State, rewriter: Rewriter) -> None:
    parameters = {param: rewriter.buffers.get(buffer, buffer) for param, buffer in state.func.buffer_map.items()}
    state.func = replace(state.func, body=rewriter.stmt(state.func.body), buffer_map=parameters)
