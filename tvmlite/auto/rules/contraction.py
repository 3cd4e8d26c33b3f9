"""Reductions computed a register tile at a time: products, convolutions, pooling and sums down columns.

pack the constant operands, and rows whose terms lie far apart
for batch, block of rows, group in parallel:
    for slab of the terms:
        pack the group's other panels # which stay in L2
        for rows in the block:        # whose operands stay in L1
            for panel in the group:
                for k: tile += ...    # unrolled rows x vectors
                epilogue(tile)
"""

from __future__ import annotations

import math
from dataclasses import replace

from tvmlite.analysis.context import Access
from tvmlite.auto.rules import operands, tile_model
from tvmlite.auto.rules.fusion import attach_producers
from tvmlite.auto.rules.planner import Planner
from tvmlite.auto.rules.register_tiles import TileLoops
from tvmlite.auto.rules.stage import Axis, Stage, size_of
from tvmlite.auto.rules.tile_model import Tile, is_packed_once
from tvmlite.auto.rules.vectors import has_short_rows, summed_axis, vectorize_stage
from tvmlite.ir import ops
from tvmlite.ir.expr import Var
from tvmlite.ir.traversal import substitute
from tvmlite.schedule.handles import BlockRV, LoopRV

FEW_ROWS = 4
_CANDIDATES = 16
_STREAMS = (16, 8, 32, 64)  # rows that are read side by side; the prefetcher follows only so many
_HIDES_FETCHING = 32  # uses of each weight
_LONG_RUN = 64  # results in a row, of which a transposition leaves few over
_FUSED_SHARE = 1 / 30  # a producer runs far less efficiently than a tile, so little of it may be repeated


def candidate_tiles(plan: Planner, block: BlockRV, epilogue: BlockRV | None = None) -> list[Tile]:
    """The best tiles for a block; none if it is no reduction, or is better run along its terms."""
    stage = plan.stage(block)
    if not (stage.is_simple and stage.reduced and stage.is_one_store and stage.inputs) or plan.is_constant(stage):
        return []
    if not tile_model.has_reuse(stage) and has_short_rows(stage, plan.lanes(stage)):
        return []
    largest = max(stage.inputs, key=stage.footprint)
    if tile_model.is_read_once_by_rows(stage, plan.cpu) and not is_packed_once(plan, stage, largest):
        return []
    tiles, axis = tile_model.tiles(plan, stage, _final_place(plan, stage, epilogue)), summed_axis(stage)
    if epilogue is not None and plan.stage(epilogue).calls_maths:  # only a power of two is evaluated side by side
        tiles = [tile for tile in tiles if tile.vectors.bit_count() == 1]
    if streamed := tile_model.streamed_axis(plan, stage):
        tiles = [t for t in tiles if t.lane_axis is streamed and not t.packs and t.row_tasks == 1 and not epilogue]
    if not tiles or (axis and tile_model.dot_cycles(plan, stage, axis) < tiles[0].cycles):
        return []
    by_layout = {(tile.lane_axis, tile.packs): tile for tile in reversed(tiles) if tile.cycles < 1.5 * tiles[0].cycles}
    ranked = dict.fromkeys([*tiles[:3], *sorted(by_layout.values(), key=lambda tile: tile.cycles), *tiles])
    return list(ranked)[:_CANDIDATES]


def _final_place(plan: Planner, stage: Stage, epilogue: BlockRV | None) -> Access:
    if epilogue is None:
        return stage.output
    follower = plan.stage(epilogue)
    read = next(read for read in follower.inputs if read.buffer is stage.output.buffer)
    values = {var: index for var, index in zip(read.indices, stage.output.indices, strict=True) if isinstance(var, Var)}
    return replace(follower.output, indices=tuple(substitute(index, values) for index in follower.output.indices))


def rows_that_may_be_few(plan: Planner, stage: Stage) -> Axis | None:
    """Packing an operand on each call pays only if it serves several rows. This is their axis, if that is in doubt."""
    if stage.outer_loops or not tile_model.has_reuse(stage):
        return None
    for axis in [axis for axis in stage.spatial if isinstance(axis.extent, Var)][:1]:
        sizes, shared = plan.sizes_of(axis), [read for read in stage.inputs if not stage.stride(read, axis)]
        others = [own for own in stage.spatial if not any(stage.stride(read, own) for read in shared)]
        is_packed = shared and not any(is_packed_once(plan, stage, read) for read in shared)
        if is_packed and size_of(*others) == axis.size and sizes[0] < FEW_ROWS <= sizes[-1]:
            return axis
    return None


def with_terms(plan: Planner, block: BlockRV) -> BlockRV:
    """A sum of no terms leaves an output alone, which a copy from registers would not. So that case is set apart."""
    stage = plan.stage(block)
    tests = [axis.extent > 0 for axis in stage.reduced if not stage.sref.alone().known.can_prove(axis.extent > 0)]
    if tests and not plan.is_temporary(stage.output.buffer):
        return plan.variants([block], ops.all_of(tests))[0]
    return block


def schedule_tiles(
    plan: Planner, block: BlockRV, tiles: list[Tile], epilogue: BlockRV | None, pending: list[BlockRV]
) -> None:
    sch, stage = plan.sch, plan.stage(block)
    tile = plan.pick(stage, "tile", tiles)
    result, slab = _final_place(plan, stage, epilogue), _slab_depth(plan, stage, tile)
    is_crossed = stage.stride(result, tile.lane_axis) != 1
    loops = TileLoops(plan, block, stage, tile)
    if epilogue is None and stage.block.init is not None and (is_crossed or not slab):
        epilogue = sch.cache_write(block, 0, "local")
    if epilogue is not None:
        operands.move_last(plan, block, stage.output, tile.lane_axis)
    moving = list({read.buffer: read for read in tile_model.lane_operands(stage, tile.lane_axis)}.values())
    packed = {r: operands.pack_once(plan, r, loops) for r in moving if tile.packs and is_packed_once(plan, stage, r)}
    for read in [read for read in stage.inputs if not stage.stride(read, tile.lane_axis)]:
        operands.pack_rows(plan, block, stage, read, tile)

    group = _group_size(plan, stage, tile, slab)
    tasks, inner = _outer_loops(plan, stage, tile, loops, group)
    slabs = [loops.split_slabs(slab)] if slab else []
    loops.nest_in([*tasks, *slabs, *inner])
    if epilogue is not None:
        depth = 0 if slab else len(inner) - (_crossing_depth(plan, stage, tile, inner) if is_crossed else 0)
        plan.sch.reverse_compute_at(epilogue, [*tasks, *inner[:depth]][-1], preserve_unit_loops=True)
    place = [*tasks, *slabs][-1]
    panels = [
        operands.pack_panel(plan, block, stage, read, tile, place)
        for read in moving
        if tile.packs and read not in packed
    ]
    for read in [read for read in packed if stage.bytes_of(read) > plan.cpu.l2_bytes and loops.terms]:
        if plan.fewest_uses(stage, read) < _HIDES_FETCHING:
            loops.fetch_ahead(packed[read])
    loops.finish(slabs)
    for other in (*panels, *filter(None, [epilogue])):
        vectorize_stage(plan, other)
    for panel in panels:
        operands.shape_panels(plan, panel, tile, loops.width if group > 1 else None)
    is_streamed = tile.row_axis in tile_model.panel_axes(stage, tile.lane_axis) and len(tasks) > 1
    attach_producers(plan, tasks[: len(tasks) - is_streamed], pending, stage.instances * _FUSED_SHARE, _fills_tiles)
    plan.parallelize(stage, tasks, tile.cycles * plan.threads)


def _fills_tiles(stage: Stage) -> bool:
    """A sliding window does too. One panel's worth of it would be too narrow to share its loads."""
    slides = any(stage.reach(read.buffer, axis) for read in stage.inputs for axis in stage.spatial)
    return tile_model.has_reuse(stage) or (bool(stage.reduced) and slides)


def _outer_loops(
    plan: Planner, stage: Stage, tile: Tile, loops: TileLoops, group: int
) -> tuple[list[LoopRV], list[LoopRV]]:
    """The loops over tasks, and those over the tiles of one task."""
    choosing, panel = tile_model.panel_axes(stage, tile.lane_axis), loops.outside[tile.lane_axis]
    tasks = [loops.outside[axis] for axis in choosing]
    inner = [loops.outside[axis] for axis in stage.spatial if axis is not tile.lane_axis and axis not in choosing]
    batches = [
        axis for axis in stage.spatial if axis.is_symbolic and axis not in (tile.lane_axis, tile.row_axis, *choosing)
    ]
    tasks = [*[loops.outside[axis] for axis in batches], *tasks]
    inner = [loop for loop in inner if loop not in tasks]
    if tile.row_axis in choosing:  # no panel serves two rows, so stream along the rows instead
        return tasks, [*inner, panel]
    if tile.row_tasks > 1 and inner:
        widest = max(range(len(inner)), key=lambda n: plan.extent(inner[n]))
        task, inner[widest] = plan.split(inner[widest], math.ceil(plan.extent(inner[widest]) / tile.row_tasks))
        tasks.append(task)
    panel, *member = plan.split(panel, group) if group > 1 else [panel]
    return [*tasks, panel], [*inner, *member]


def _crossing_depth(plan: Planner, stage: Stage, tile: Tile, inner: list[LoopRV]) -> int:
    """Results that must be transposed wait for this many of the loops around the tile, to fill whole squares."""
    if any(axis.is_symbolic for axis in stage.spatial):
        return 0
    counts = range(1, len(inner) + 1)
    enough = next((n for n in counts if plan.extent(*inner[-n:]) * tile.rows >= _LONG_RUN), len(inner))
    fits = plan.extent(*inner[-enough:]) * tile.rows * tile.vectors * plan.cpu.vector_bytes <= plan.cpu.l2_bytes // 4
    return plan.choose(stage, "wait", [enough * fits, 0, enough])


def _slab_depth(plan: Planner, stage: Stage, tile: Tile) -> int:
    """How much of the first reduce axis to take at a time, so that a panel stays in cache; 0 for all of it."""
    if tile_model.streamed_axis(plan, stage):
        return plan.choose(stage, "slab", _STREAMS)
    panel_bytes = size_of(*stage.reduced) * tile.vectors * plan.cpu.vector_bytes // tile.terms
    is_shared = size_of(*stage.spatial) > 2 * tile.rows * size_of(tile.lane_axis)
    if (
        not (tile.packs and is_shared)
        or any(a.is_symbolic for a in stage.axes)
        or panel_bytes <= plan.cpu.l2_bytes // 4
    ):
        return 0
    is_alone = all(is_packed_once(plan, stage, read) for read in tile_model.lane_operands(stage, tile.lane_axis))
    shares = (4, 8, 16) if is_alone else (8, 16, 4)  # of L2; what is packed there displaces as much again
    counts = [math.ceil(panel_bytes / (plan.cpu.l2_bytes // share)) for share in shares]
    step = math.lcm(tile.terms, *stage.periods(stage.reduced[0]))
    whole = stage.reduced[0].size
    depths = [math.ceil(whole / count / step) * step for count in counts]
    depths = [next((n for n in range(depth, depth // 2, -step) if whole % n == 0), depth) for depth in depths]
    return plan.choose(stage, "slab", [*depths, 0] if panel_bytes > plan.cpu.l2_bytes // 2 else [0, *depths])


def _group_size(plan: Planner, stage: Stage, tile: Tile, slab: int) -> int:
    """How many panels to take at once, so that rows which come from beyond L2 are fetched once for them all."""
    panels = math.ceil(tile.lane_axis.size / (tile.vectors * plan.lanes(stage)))
    if tile_model.streamed_axis(plan, stage):
        return math.ceil(panels / plan.threads)
    moving = tile_model.lane_operands(stage, tile.lane_axis)
    batches = size_of(*tile_model.panel_axes(stage, tile.lane_axis))
    row_bytes = sum(stage.bytes_of(read) for read in stage.inputs if read not in moving) // batches
    if not tile.packs or tile.lane_axis.is_symbolic or row_bytes <= plan.cpu.l2_bytes // 2:
        return 1
    depth = size_of(*stage.reduced[1:]) * (slab or stage.reduced[0].size)
    room = plan.cpu.l2_bytes // 2 // (depth * tile.vectors * plan.cpu.vector_bytes)

    def is_balanced(size: int) -> bool:
        tasks = batches * tile.row_tasks * panels / size
        return tasks >= 6 * plan.threads or (panels % size == 0 and tasks % plan.threads == 0)

    sizes = [size for size in (8, 4, 2) if size <= min(room, panels) and is_balanced(size)]
    return plan.choose(stage, "group", [*sizes, 1] if row_bytes > plan.cpu.l3_bytes // 8 else [1, *sizes])
