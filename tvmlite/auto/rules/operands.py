"""Copies of a register tile's operands, in the order and the type in which the tile reads them."""

from __future__ import annotations

from collections.abc import Sequence

from tvmlite.analysis.context import Access
from tvmlite.analysis.products import is_widening
from tvmlite.auto.rules.planner import Planner
from tvmlite.auto.rules.register_tiles import TileLoops
from tvmlite.auto.rules.stage import Axis, Stage
from tvmlite.auto.rules.tile_model import PAGE_BYTES, Tile, has_reuse, is_packed_once, is_worth_transposing
from tvmlite.auto.rules.vectors import vectorize_stage
from tvmlite.ir import dtypes
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import BufferLoad, Cast, PrimExpr, Var
from tvmlite.ir.traversal import all_expressions
from tvmlite.schedule.handles import BlockRV, LoopRV
from tvmlite.schedule.index_map import IndexMap

_WORTH_COPYING = 8  # uses of each element
_ROWS_AHEAD = (6, 16, 0)


def with_operands_apart(plan: Planner, blocks: Sequence[BlockRV]) -> list[BlockRV]:
    """Both factors of a product such as `X @ X.T` are packed in their own ways, so one of them becomes a copy."""
    found: list[BlockRV] = []
    for block in blocks:
        stage = plan.stage(block)
        if (second := _second_factor(stage)) is not None:
            same_place = IndexMap([axis.var for axis in stage.block.iter_vars], second.indices)
            with plan.attempt():
                position = _position(plan, block, second.buffer)
                found.append(plan.sch.reindex_cache_read(block, position, "global", same_place))
        found.append(block)
    return found


def _second_factor(stage: Stage) -> BufferLoad | None:
    """Of a contraction that reads one buffer in two ways, and each element many times."""
    parts = all_expressions(stage.block.body) if has_reuse(stage) else ()
    loads = [part for part in parts if isinstance(part, BufferLoad) and part.buffer is not stage.output.buffer]
    if len(loads) != 2 or loads[0].buffer is not loads[1].buffer:
        return None
    is_plain = all(isinstance(index, Var) for index in loads[1].indices)
    return loads[1] if is_plain and stage.instances >= _WORTH_COPYING * stage.footprint(stage.inputs[-1]) else None


def pack_once(plan: Planner, read: Access, loops: TileLoops) -> Buffer:
    """Lay a whole operand out as one dense panel after another, in a nest of its own."""
    tile, width, indices = loops.tile, loops.width, _indices_of(read)
    copy = _copy_of(plan, loops.block, loops.stage, read, tile)
    (lane,) = [index for index, own in zip(indices, read.indices, strict=True) if own is tile.lane_axis.var]
    depths = {
        index: max([n for n, axis in enumerate(loops.order) if axis.var in own.vars], default=-1)
        for index, own in zip(indices, read.indices, strict=True)
        if index is not lane
    }
    terms = sorted([index for index in depths if depths[index] >= 0], key=depths.__getitem__)
    layout = [
        *[index for index in depths if depths[index] < 0],
        lane // width,
        *_with_lanes(terms, lane % width, tile.terms),
    ]
    plan.sch.transform_layout(copy, ("write", 0), IndexMap(indices, layout))
    return plan.stage(copy).output.buffer


def pack_panel(plan: Planner, block: BlockRV, stage: Stage, read: Access, tile: Tile, task: LoopRV) -> BlockRV:
    """Copy what one iteration of `task` reads of an operand, with the lanes last."""
    panel = _copy_of(plan, block, stage, read, tile)
    plan.sch.compute_at(panel, task, preserve_unit_loops=True)
    move_last(plan, panel, read, tile.lane_axis)
    if plan.may_crowd_l2(stage, read):
        _fetch_rows_ahead(plan, panel)
    return panel


def _fetch_rows_ahead(plan: Planner, panel: BlockRV) -> None:
    """The processor follows no stream across a page, so each short row of the source would wait for memory."""
    copy = plan.stage(panel)
    source, moving = copy.inputs[0], [axis for axis in copy.spatial if axis.size > 1]
    if len(moving) < 2 or not (copy.stride(source, moving[-1]) == copy.stride(copy.output, moving[-1]) == 1):
        return
    *_, rows, columns = moving
    per_page = PAGE_BYTES // dtypes.size_in_bytes(source.buffer.dtype)
    is_scattered = 2 * columns.size <= min(per_page, copy.stride(source, rows)) and rows.size > 2 * _ROWS_AHEAD[0]
    if is_scattered and (ahead := plan.choose(copy, "ahead", _ROWS_AHEAD)):
        plan.sch.prefetch(panel, 0, plan.loops(panel, copy)[rows], distance=ahead)


def shape_panels(plan: Planner, panel: BlockRV, tile: Tile, width: int | None) -> None:
    """Make each panel of a group dense by itself, and put the terms that a lane takes at once side by side."""
    *others, last = indices = _indices_of(plan.stage(panel).output)
    if width or tile.terms > 1:
        layout = [
            *([last // width] if width else []),
            *_with_lanes(others, last % width if width else last, tile.terms),
        ]
        plan.sch.transform_layout(panel, ("write", 0), IndexMap(indices, layout))


def _with_lanes(terms: Sequence[PrimExpr], lane: PrimExpr, count: int) -> list[PrimExpr]:
    return [*terms[:-1], terms[-1] // count, lane, terms[-1] % count] if count > 1 else [*terms, lane]


def pack_rows(plan: Planner, block: BlockRV, stage: Stage, read: Access, tile: Tile) -> None:
    """An operand that is broadcast is widened or transposed beforehand, if it serves many results."""
    is_transposed = is_worth_transposing(plan, stage, read)
    if is_transposed or _wider_type(plan, stage, read, tile):
        copy = _copy_of(plan, block, stage, read, tile)
        if is_transposed:
            terms = [axis for axis in stage.reduced if axis.size > 1 and stage.stride(read, axis)]
            move_last(plan, copy, read, terms[-1])
        own = plan.stage(copy)
        plan.parallelize(own, vectorize_stage(plan, copy), own.instances * own.cost / plan.lanes(own))


def _copy_of(plan: Planner, block: BlockRV, stage: Stage, read: Access, tile: Tile) -> BlockRV:
    copy = plan.sch.cache_read(block, _position(plan, block, read.buffer), "global", consumer_blocks=[block])
    if dtype := _wider_type(plan, stage, read, tile):
        plan.sch.widen(copy, 0, dtype)
    return copy


def _position(plan: Planner, block: BlockRV, buffer: Buffer) -> int:
    return [region.buffer.data for region in plan.sch.get(block).reads].index(buffer.data)


def _wider_type(plan: Planner, stage: Stage, read: Access, tile: Tile) -> str | None:
    """The type that the tile's instructions take, if the operand has another. A weight with few uses stays small."""
    parts = list(all_expressions(stage.block.body))
    loads = {part for part in parts if isinstance(part, BufferLoad) and part.buffer is read.buffer}
    casts = [part for part in parts if isinstance(part, Cast) and part.value in loads and is_widening(part)]
    uses = (
        plan.fewest_uses(stage, read) if is_packed_once(plan, stage, read) else stage.instances // stage.footprint(read)
    )
    if len(casts) != 1 or len(loads) != 1 or uses < _WORTH_COPYING:
        return None
    dtype = f"int{32 // tile.terms}" if tile.terms > 1 else casts[0].dtype
    return dtype if dtypes.bits(dtype) > dtypes.bits(read.buffer.dtype) else None


def move_last(plan: Planner, block: BlockRV, access: Access, axis: Axis) -> None:
    """Lay out what a block writes so that `axis` runs along its last dimension."""
    indices = _indices_of(access)
    order = sorted(range(len(indices)), key=lambda n: axis.var in access.indices[n].vars)
    if order != sorted(order):
        plan.sch.transform_layout(block, ("write", 0), IndexMap(indices, [indices[n] for n in order]))


def _indices_of(access: Access) -> list[Var]:
    return [Var(f"i{n}", size.dtype) for n, size in enumerate(access.buffer.shape)]
