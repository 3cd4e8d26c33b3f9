"""Changing what loops and blocks say about themselves. Nothing here changes what runs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tvmlite.analysis.annotations import PREFETCH
from tvmlite.arith.analyzer import Analyzer
from tvmlite.ir.buffer import Buffer, BufferRegion, Range
from tvmlite.ir.expr import PrimExpr
from tvmlite.ir.stmt import Block, For
from tvmlite.ir.traversal import substitute
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockLike, ExprRV, IntLike, LoopRV
from tvmlite.schedule.index_map import IndexMap
from tvmlite.schedule.primitive import primitive
from tvmlite.schedule.rewrite import blocks
from tvmlite.schedule.sref import StmtSRef
from tvmlite.schedule.state import State
from tvmlite.script.directives import plain_value


@primitive("Annotate")
def annotate(state: State, block_or_loop: BlockLike | LoopRV, ann_key: str, ann_val: Any) -> None:
    """Attach a number, text, list or dict to a block or loop. A key that is there already keeps its value."""
    sref = _annotated(state, block_or_loop, ann_key)
    try:
        value = plain_value(_with_samples(ann_val))
    except (TypeError, ValueError):
        raise ScheduleError(
            f"an annotation is a number, text, or a list or dict of them, not {ann_val!r:.60}", at=[sref.stmt]
        ) from None
    if ann_key not in sref.stmt.annotations:
        state.replace(sref, replace(sref.stmt, annotations={**sref.stmt.annotations, ann_key: value}))


@primitive("Unannotate")
def unannotate(state: State, block_or_loop: BlockLike | LoopRV, ann_key: str) -> None:
    """Remove an annotation from a block or loop."""
    sref = _annotated(state, block_or_loop, ann_key)
    rest = {key: value for key, value in sref.stmt.annotations.items() if key != ann_key}
    if ann_key not in sref.stmt.annotations:
        raise ScheduleError(f"there is no annotation {ann_key!r} here, only {list(rest)}", at=[sref.stmt])
    state.replace(sref, replace(sref.stmt, annotations=rest))


@primitive("Prefetch")
def prefetch(state: State, block: BlockLike, buffer: int | str | Buffer, loop: LoopRV, distance: IntLike = 1) -> None:
    """Have each iteration of `loop` fetch what `block` will read of `buffer` that many iterations later."""
    sref, target = state.nested_block(block), state.loop(loop)
    name, ahead = blocks.nth_buffer(sref.stmt, "read", buffer).name, state.constant(distance, "the distance")
    if not sref.is_within(target.stmt) or ahead < 0:
        raise ScheduleError(
            f"the loop must stand around block {sref.stmt.name_hint}, and the distance must not be negative",
            at=[sref.stmt, target.stmt],
        )
    noted = {**target.stmt.annotations.get(PREFETCH, {}), name: ahead}
    state.replace(target, replace(target.stmt, annotations={**target.stmt.annotations, PREFETCH: noted}))


def _annotated(state: State, block_or_loop: BlockLike | LoopRV, key: str) -> StmtSRef[For | Block]:
    if not isinstance(key, str):
        raise ScheduleError(f"the key of an annotation is text, not {key!r:.60}")
    return state.loop(block_or_loop) if isinstance(block_or_loop, LoopRV) else state.block(block_or_loop)


def _with_samples(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [_with_samples(item) for item in value]
    if isinstance(value, Mapping):
        return {key: _with_samples(item) for key, item in value.items()}
    if not isinstance(value, PrimExpr):
        return value
    value = substitute(value, {var: var.value for var in value.vars if isinstance(var, ExprRV)})
    if value.vars:
        raise ScheduleError(f"an annotation is a constant or a sampled value, but `{value}` is neither")
    return value


@primitive("AnnotateBufferAccess")
def annotate_buffer_access(
    state: State, block: BlockLike, buffer_index: int, buf_type: str, gen_new_ranges: Callable[..., Any] | IndexMap
) -> None:
    """Declare the region of a buffer that a block reads or writes, as a function of its axes.

    The function gives an index or a pair (start, stop) for each dimension. An IndexMap gives all the pairs in a row.
    """
    sref = state.nested_block(block)
    old = sref.stmt
    buffer = blocks.nth_buffer(old, buf_type, buffer_index)
    if not isinstance(gen_new_ranges, IndexMap):
        ends = [end for part in blocks.called_on_axes(old, gen_new_ranges) for end in _ends(state, part)]
        gen_new_ranges = state.recorded["gen_new_ranges"] = IndexMap([axis.var for axis in old.iter_vars], ends)
    ends = gen_new_ranges.applied_to([axis.var for axis in old.iter_vars])
    if len(ends) != 2 * len(buffer.shape):
        raise ScheduleError(f"{buffer.name} has {len(buffer.shape)} dimension(s), not {len(ends) // 2}", at=[old])
    simplify = Analyzer().simplify
    ranges = [Range.from_min_extent(simplify(a), simplify(b - a)) for a, b in zip(ends[::2], ends[1::2], strict=True)]
    regions = list(old.reads if buf_type == "read" else old.writes)
    position = [region.buffer for region in regions].index(buffer)
    regions[position] = BufferRegion(buffer, tuple(ranges))
    key = f"explicit_{buf_type}_region"
    marked = listed if isinstance(listed := old.annotations.get(key), list) else []
    new = replace(old, annotations={**old.annotations, key: marked if position in marked else [*marked, position]})
    state.replace(sref, _declaring(new, buf_type, regions))


def _ends(state: State, part: Any) -> list[PrimExpr]:
    ends = [state.integer(end, "a bound") for end in (part if isinstance(part, tuple | list) else [part])]
    if len(ends) not in (1, 2):
        raise ScheduleError(f"a range is an index or a pair (start, stop), not {part!r:.60}")
    return [*ends, ends[0] + 1][:2]


@primitive("UnsafeHideBufferAccess")
def unsafe_hide_buffer_access(state: State, block: BlockLike, buf_type: str, buf_index_array: Sequence[int]) -> None:
    """Drop regions from a block's T.reads or T.writes. What an opaque call does to them is then unknown to all."""
    sref = state.block(block)
    if not isinstance(buf_index_array, list | tuple):
        raise ScheduleError(f"the regions to hide are a list of positions, not {buf_index_array!r:.60}")
    hidden = [state.constant(n, "a position") for n in buf_index_array]
    for n in hidden or [0]:
        blocks.nth_buffer(sref.stmt, buf_type, n)
    regions = sref.stmt.reads if buf_type == "read" else sref.stmt.writes
    state.replace(sref, _declaring(sref.stmt, buf_type, [r for n, r in enumerate(regions) if n not in hidden]))


def _declaring(block: Block, side: str, regions: Sequence[BufferRegion]) -> Block:
    return replace(block, reads=tuple(regions)) if side == "read" else replace(block, writes=tuple(regions))
