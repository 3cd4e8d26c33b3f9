"""Reductions computed a register tile at a time: products, convolutions, pooling and sums down columns.

for batch, group, task in parallel:
    for slab of the terms:
        pack the group's panels       # which stay in L2
        for rows in the task:         # whose operands stay in L1
            for panel in the group:
                for k: tile += ...    # unrolled rows x vectors
                epilogue(tile)
"""

from __future__ import annotations

import math
from dataclasses import replace

from tvmlite.analysis.context import Access
from tvmlite.auto.rules import tile_model
from tvmlite.auto.rules.fusion import attach_producers
from tvmlite.auto.rules.planner import Planner
from tvmlite.auto.rules.stage import Stage, size_of
from tvmlite.auto.rules.tile_model import Tile
from tvmlite.auto.rules.vectors import summed_axis, vectorize_stage
from tvmlite.ir.expr import Var
from tvmlite.ir.stmt import IterVar
from tvmlite.ir.traversal import substitute
from tvmlite.schedule.handles import BlockRV, LoopRV
from tvmlite.schedule.index_map import IndexMap

_CANDIDATES = 16
_STREAMS = (16, 8, 32, 64)  # rows that are read side by side; the prefetcher follows only so many
_UNROLLED_WINDOW = 9  # terms
_SHORT_STEP = 16  # multiply-adds, beside which the loop's own instructions still count


def candidate_tiles(plan: Planner, block: BlockRV, epilogue: BlockRV | None = None) -> list[Tile]:
    """The best tiles for a block; none if it is no reduction, or is better run along its terms."""
    stage = plan.stage(block)
    if not (stage.is_simple and stage.reduced and stage.is_one_store and stage.inputs):
        return []
    if tile_model.is_read_once_by_rows(stage, plan.cpu):
        return []
    result = stage.output if epilogue is None else _final_place(stage, plan.stage(epilogue))
    tiles, axis = tile_model.tiles(stage, result, plan.cpu, plan.threads), summed_axis(stage)
    if streamed := tile_model.streamed_axis(stage, plan.cpu):  # its sums wait in memory, so no epilogue can be fused
        tiles = [t for t in tiles if t.lane_axis is streamed and not t.packs and t.row_tasks == 1 and not epilogue]
    if not tiles or (axis and tile_model.dot_cycles(stage, axis, plan.lanes(stage), plan.threads) < tiles[0].cycles):
        return []
    by_layout = {(tile.lane_axis, tile.packs): tile for tile in reversed(tiles) if tile.cycles < 1.5 * tiles[0].cycles}
    return list(dict.fromkeys([*tiles[:3], *sorted(by_layout.values(), key=lambda tile: tile.cycles), *tiles]))[
        :_CANDIDATES
    ]


def is_epilogue_of(follower: Stage, stage: Stage) -> bool:
    """Whether `follower` is a formula that reads each result of `stage` once."""
    if not (follower.is_simple and stage.is_simple) or follower.reduced:
        return False
    reads = [read for read in follower.inputs if read.buffer is stage.output.buffer]
    own_axes = {axis.var for axis in follower.spatial}
    is_whole = follower.instances == size_of(*stage.spatial)
    return is_whole and len(reads) == 1 and not reads[0].guards and set(reads[0].indices) == own_axes


def _final_place(stage: Stage, epilogue: Stage) -> Access:
    read = next(read for read in epilogue.inputs if read.buffer is stage.output.buffer)
    values = {var: index for var, index in zip(read.indices, stage.output.indices, strict=True) if isinstance(var, Var)}
    return replace(epilogue.output, indices=tuple(substitute(index, values) for index in epilogue.output.indices))


def schedule_tiles(
    plan: Planner, block: BlockRV, tiles: list[Tile], epilogue: BlockRV | None, pending: list[BlockRV]
) -> None:
    sch, stage = plan.sch, plan.stage(block)
    tile, lanes = plan.pick(stage, "tile", tiles), plan.lanes(stage)
    loops = dict(zip(stage.block.iter_vars, plan.own_loops(block), strict=True))
    slab = _slab_depth(plan, stage, tile) if epilogue is None else 0
    if epilogue is None and stage.block.init is not None and not slab:
        epilogue = sch.cache_write(block, 0, "local")
    if epilogue is not None:
        _move_last(plan, block, stage.output, tile.lane_axis)

    panel, columns = plan.split(loops[tile.lane_axis], tile.vectors * lanes)
    vectors, lane = plan.split(columns, lanes)
    unrolled = [vectors]
    if tile.row_axis is not None:
        loops[tile.row_axis], rows = plan.split(loops[tile.row_axis], tile.rows)
        unrolled.insert(0, rows)
    choosing = tile_model.panel_axes(stage, tile.lane_axis)
    outer = [loops[axis] for axis in choosing]
    sharing = [loops[axis] for axis in stage.spatial if axis is not tile.lane_axis and axis not in choosing]
    group = _group_size(plan, stage, tile, slab)
    if tile.row_axis in choosing:  # no panel serves two rows, so stream along the rows instead
        tasks, inner = outer, [*sharing, panel]
    else:
        tasks, inner = [*outer, panel], sharing
        if tile.row_tasks > 1 and inner:
            widest = max(range(len(inner)), key=lambda n: plan.extent(inner[n]))
            task, inner[widest] = sch.split(inner[widest], [tile.row_tasks, None])
            tasks.append(task)
        if group > 1:
            tasks[len(outer)], member = plan.split(panel, group)
            inner.append(member)
    slabs: list[LoopRV] = []
    if slab:
        *slabs, loops[stage.reduced[0]] = plan.split(loops[stage.reduced[0]], slab)
    terms, steps = _reduce_loops(plan, stage, tile, loops)
    sch.reorder(*tasks, *slabs, *inner, *terms, *steps, *unrolled, lane)

    if epilogue is not None:
        sch.reverse_compute_at(epilogue, [*tasks, *inner][-1], preserve_unit_loops=True)
    panels = [
        _pack(plan, block, read, tile.lane_axis, [*tasks, *slabs][-1])
        for read in tile_model.lane_operands(stage, tile.lane_axis)
        if tile.packs
    ]
    for loop in (*steps, *unrolled):
        sch.unroll(loop)
    sch.vectorize(lane)
    if stage.block.init is not None:
        sch.decompose_reduction(block, [*slabs, *terms, *steps][0])
    for other in (*panels, *filter(None, [epilogue])):
        vectorize_stage(plan, other, plan.own_loops(other))
    for packed in panels if group > 1 else ():
        _separate_panels(plan, packed, tile.vectors * lanes)
    attach_producers(
        plan, tasks[: len(tasks) - (tile.row_axis in choosing and len(tasks) > 1)], pending, stage.instances
    )
    plan.parallelize(stage, tasks, tile.cycles * plan.threads)


def _slab_depth(plan: Planner, stage: Stage, tile: Tile) -> int:
    """How much of the first reduce axis to take at a time, so that a panel stays in cache; 0 for all of it.

    Between slabs the sums wait in the output itself, so the lanes must run along that.
    """
    if tile_model.streamed_axis(stage, plan.cpu):
        return plan.choose(stage, "slab", _STREAMS)
    first, is_in_place = stage.reduced[0], stage.stride(stage.output, tile.lane_axis) == 1
    panel_bytes = size_of(*stage.reduced) * tile.vectors * plan.cpu.vector_bytes
    if not (tile.packs and is_in_place) or first.dom.extent.vars or panel_bytes <= plan.cpu.l2_bytes // 4:
        return 0
    counts = [math.ceil(panel_bytes / (plan.cpu.l2_bytes // share)) for share in (16, 8, 4)]
    return plan.choose(stage, "slab", [*[math.ceil(size_of(first) / count) for count in counts], 0])


def _group_size(plan: Planner, stage: Stage, tile: Tile, slab: int) -> int:
    """How many panels to take at once, so that rows which come from beyond L2 are fetched once for them all."""
    panels = math.ceil(size_of(tile.lane_axis) / (tile.vectors * plan.lanes(stage)))
    if tile_model.streamed_axis(stage, plan.cpu):
        return math.ceil(panels / plan.threads)
    moving = tile_model.lane_operands(stage, tile.lane_axis)
    batches = size_of(*tile_model.panel_axes(stage, tile.lane_axis))
    row_bytes = sum(stage.footprint(read) for read in stage.inputs if read not in moving) * stage.element_bytes
    if not tile.packs or tile.lane_axis.dom.extent.vars or row_bytes // batches <= plan.cpu.l2_bytes // 2:
        return 1
    depth = size_of(*stage.reduced[1:]) * (slab or size_of(stage.reduced[0]))
    room = plan.cpu.l2_bytes // 2 // (depth * tile.vectors * plan.cpu.vector_bytes)

    def is_balanced(size: int) -> bool:
        tasks = batches * tile.row_tasks * panels / size
        return tasks >= 6 * plan.threads or (panels % size == 0 and tasks % plan.threads == 0)

    sizes = [size for size in (8, 4, 2) if size <= min(room, panels) and is_balanced(size)]
    return plan.choose(stage, "group", [*sizes, 1] if row_bytes // batches > plan.cpu.l3_bytes // 8 else [1, *sizes])


def _reduce_loops(
    plan: Planner, stage: Stage, tile: Tile, loops: dict[IterVar, LoopRV]
) -> tuple[list[LoopRV], list[LoopRV]]:
    """The reduce loops that stay loops, and those to unroll: a small window, or a few steps of a long axis."""
    terms, accumulators = [loops[axis] for axis in stage.reduced], tile.rows * tile.vectors
    steps: list[LoopRV] = []
    is_fixed = not any(axis.dom.extent.vars for axis in stage.reduced)
    is_crowded = accumulators > plan.cpu.vector_registers // 2  # unrolled steps would keep shared operands in registers
    budgets = [1, 4, _UNROLLED_WINDOW] if is_crowded else [_UNROLLED_WINDOW, 4, 1]
    budget = plan.choose(stage, "window", budgets) if plan.extent(terms[-1]) <= _UNROLLED_WINDOW else 1
    while is_fixed and terms and plan.extent(terms[-1], *steps) <= budget:
        steps.insert(0, terms.pop())
    if terms and plan.extent(terms[-1]) > _UNROLLED_WINDOW and not steps:
        factor = plan.choose(stage, "unroll", [2, 4, 1] if accumulators <= _SHORT_STEP else [1, 2, 4])
        if factor > 1:
            terms[-1], step = plan.split(terms[-1], factor)
            steps.append(step)
    return terms, steps


def _pack(plan: Planner, block: BlockRV, read: Access, lane_axis: IterVar, task: LoopRV) -> BlockRV:
    panel = plan.sch.cache_read(block, _position(plan, block, read), "global", consumer_blocks=[block])
    plan.sch.compute_at(panel, task, preserve_unit_loops=True)
    _move_last(plan, panel, read, lane_axis)
    return panel


def _separate_panels(plan: Planner, packed: BlockRV, width: int) -> None:
    """Make each panel of a group dense by itself."""
    *others, last = indices = _indices_of(plan.stage(packed).output)
    plan.sch.transform_layout(packed, ("write", 0), IndexMap(indices, [last // width, *others, last % width]))


def _indices_of(access: Access) -> list[Var]:
    return [Var(f"i{n}", size.dtype) for n, size in enumerate(access.buffer.shape)]


def _position(plan: Planner, block: BlockRV, read: Access) -> int:
    return [region.buffer.data for region in plan.sch.get(block).reads].index(read.buffer.data)


def _move_last(plan: Planner, block: BlockRV, access: Access, axis: IterVar) -> None:
    """Lay out what a block writes so that `axis` runs along its last dimension."""
    indices = _indices_of(access)
    order = sorted(range(len(indices)), key=lambda n: access.indices[n] is axis.var)
    if order != sorted(order):
        plan.sch.transform_layout(block, ("write", 0), IndexMap(indices, [indices[n] for n in order]))
