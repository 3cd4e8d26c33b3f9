"""Sums that are weighted by a row's maximum, as in attention, roll along with it, so that no row is ever stored.

for head, tile of queries in parallel:
    for tile of keys that is not masked:
        scores = Q K'         # register tiles, with the lanes along the queries
        update the maximum, and weigh the scores
        sums = sums * repair + weights V
    divide
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from tvmlite.analysis.masks import is_mask
from tvmlite.analysis.memory import touched
from tvmlite.analysis.products import is_exponential
from tvmlite.analysis.reductions import Combiner, accumulation
from tvmlite.auto.rules import operands, tile_model
from tvmlite.auto.rules.planner import Planner
from tvmlite.auto.rules.register_tiles import TileLoops
from tvmlite.auto.rules.stage import Axis, Stage, size_of
from tvmlite.auto.rules.vectors import vectorize_stage
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import Add, Max, Var
from tvmlite.ir.stmt import Block, BufferStore, ForKind
from tvmlite.ir.traversal import all_expressions
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockRV, LoopRV
from tvmlite.schedule.rewrite.blocks import own_operations

_FEW_QUERIES = 4  # fewer leave most lanes idle
_TILES_PER_PART = 4  # at least, so that combining the parts costs little
_SHORT_ROW = 1536  # keys, beside which the masked part of a long tile counts


@dataclass
class _Group:
    """A maximum, the sums that need it, and the stages that compute its scores."""

    lead: BlockRV
    stage: Stage
    sums: list[BlockRV] = field(default_factory=list)
    formulas: list[BlockRV] = field(default_factory=list)  # between the maximum and the sums
    scores: list[BlockRV] = field(default_factory=list)  # from the last to the first
    queries: Axis | None = None  # along which the rows share their values
    sharing: dict[Axis, int] = field(default_factory=dict)  # how many neighbours along an axis do so too
    features: int = 0  # the length of a row of values, if a sum is a product with those

    @property
    def blocks(self) -> list[BlockRV]:
        return [*self.scores, self.lead, *self.formulas, *self.sums]


def schedule_rolling_sums(plan: Planner, pending: list[BlockRV]) -> None:
    """Takes the blocks that it schedules off the list."""
    for block in [block for block in pending if _combiner(plan.stage(block)) is Max]:
        group = _group_of(plan, block, pending) if block in pending else None
        if group and _is_worth_rolling(plan, group):
            with plan.attempt():
                _schedule(plan, group)
                pending[:] = [other for other in pending if other not in group.blocks]


def rolled_together(plan: Planner, blocks: Sequence[BlockRV]) -> list[list[BlockRV]]:
    groups = [_group_of(plan, block, blocks) for block in blocks if _combiner(plan.stage(block)) is Max]
    return [group.blocks for group in groups if group]


def _combiner(stage: Stage) -> Combiner | None:
    found = accumulation(stage.block.body) if isinstance(stage.block.body, BufferStore) else None
    return found.combiner if found and len(stage.reduced) == 1 and stage.block.init else None


def _group_of(plan: Planner, lead: BlockRV, pending: Sequence[BlockRV]) -> _Group | None:
    """None if a whole row is needed after all, as by a softmax that is an output."""
    handles, group = {block.uid: block for block in pending}, _Group(lead, first := plan.stage(lead))
    inside, reached = {first.block.uid}, [(first, {axis: axis.var for axis in first.spatial})]
    for stage, counterparts in reached:
        for reader in [own for own in plan.readers(stage.output.buffer) if own.block.uid not in inside]:
            if reader.instances < first.instances:
                continue
            is_sum = _combiner(reader) is Add and reader.reduced[0].extent is first.reduced[0].extent
            is_formula = not reader.reduced and plan.is_temporary(reader.output.buffer)
            if reader.block.uid not in handles or not (is_sum or is_formula):
                return None
            inside.add(reader.block.uid)
            (group.sums if is_sum else group.formulas).append(handles[reader.block.uid])
            read = next(read for read in reader.inputs if read.buffer is stage.output.buffer)
            across = dict(zip(stage.output.indices, read.indices, strict=True))
            own = {axis: index for axis, var in counterparts.items() if isinstance(index := across.get(var), Var)}
            if is_sum and reader.instances > first.instances:
                _note_product(group, reader, own)
            else:
                reached.append((reader, own))
    group.sums.sort(key=pending.index)
    sources = [first]
    for source in sources:
        for block in plan.producers(source, pending):
            stage = plan.stage(block)
            is_private = all(reader.block.uid in inside for reader in plan.readers(stage.output.buffer))
            is_score = len(stage.spatial) == len(first.axes) and size_of(*stage.spatial) == first.instances
            if is_score and is_private and block not in group.scores and plan.is_temporary(stage.output.buffer):
                group.scores.append(block)
                inside.add(block.uid)
                sources += [] if stage.reduced else [stage]
    return group if group.sums else None


def _note_product(group: _Group, product: Stage, counterparts: dict[Axis, Var]) -> None:
    axes = {axis: own for axis, var in counterparts.items() for own in product.spatial if own.var is var}
    features = [own for own in product.spatial if own not in axes.values()]
    values = [read for read in product.inputs if any(product.stride(read, own) for own in features)]
    unshared = [axis for axis, own in axes.items() if not any(product.stride(read, own) for read in values)]
    group.features, group.queries = size_of(*features), max(unshared, key=lambda axis: axis.size, default=None)
    group.sharing = {axis: periods[0] for axis, own in axes.items() if (periods := product.periods(own))}


def _is_worth_rolling(plan: Planner, group: _Group) -> bool:
    stage = group.stage
    is_long = stage.reduced[0].size * stage.element_bytes > plan.cpu.l2_bytes // 2
    if not _stays_in_range(plan, group):
        return False
    has_enough_rows = size_of(*stage.spatial) >= plan.threads
    return bool(plan.choose(stage, "roll", [1, 0] if has_enough_rows and (group.features or is_long) else [0, 1]))


def _stays_in_range(plan: Planner, group: _Group) -> bool:
    """A rolled sum is scaled only at its end. That is safe for weights of at most one, in a type with a wide range."""
    bodies = [plan.stage(block).block.body for block in (*group.formulas, *group.sums)]
    has_weights = any(is_exponential(part) for body in bodies for part in all_expressions(body))
    return has_weights and all(plan.stage(block).output.buffer.dtype != "float16" for block in group.sums)


def _schedule(plan: Planner, group: _Group) -> None:
    sch, stage, queries, (keys,) = plan.sch, group.stage, group.queries, group.stage.reduced
    sizes = plan.sizes_of(queries) if queries else [1]
    is_square = queries is not None and queries.extent is keys.extent
    has_many = sizes[-1] >= _FEW_QUERIES
    has_few = not has_many or (sizes[0] == 1 and not is_square)  # one query at a time, as in decoding
    loops, within = plan.loops(group.lead, stage), list[LoopRV]()
    for axis, count in group.sharing.items() if has_few else ():
        most = max(1, size_of(*[own for own in stage.spatial if own is not queries]) // plan.threads)
        loops[axis], neighbour = plan.split(
            loops[axis], max(n for n in range(1, count + 1) if count % n == 0 and n <= most)
        )
        within.append(neighbour)
    if queries:
        vectors = plan.choose(stage, "vectors", [2, 3, 1, 4] if plan.cpu.vector_registers == 16 else [4, 2, 3, 1])
        loops[queries], query = plan.split(loops[queries], vectors * plan.lanes(stage) if has_many else sizes[-1])
        within.append(query)
    tiles, key = plan.split(loops[keys], _keys_per_tile(plan, group, has_many))
    tasks = [loops[axis] for axis in stage.spatial] or [sch.add_unit_loop(tiles)]
    sch.reorder(*tasks, tiles, *within, key)
    parts, is_long = None, plan.extent(tiles) >= _TILES_PER_PART * 2 or plan.may_be_large(stage)
    if plan.extent(*tasks) < plan.threads and is_long and not (has_many and has_few):
        parts, tiles = plan.split(tiles, max(_TILES_PER_PART, plan.extent(tiles) // (plan.threads * 4)))
    for block in group.sums:
        sch.rolling_update(block, tiles)
    for block in group.scores:
        sch.compute_at(block, tiles, preserve_unit_loops=True)
    if parts is not None:  # the threads share out the keys instead, as in FlashDecoding
        sch.rfactor(parts, 0)
    nests = [([parts] if parts else tasks, has_many)]
    if queries and has_many and has_few:
        few = sch.specialize(tasks[0], queries.extent.equal(1))[0]
        nests.append((sch.get_loops(sch.get_child_blocks(few)[0])[: len(tasks)], False))
    for own, has_lanes_of_queries in nests:
        with plan.assuming(threads=1):
            if queries and has_lanes_of_queries:
                position = stage.spatial.index(queries) + (parts is not None)  # rfactor puts an axis first
                _lanes_along_queries(plan, own[-1], group.lead, position)
            else:
                _lanes_along_rows(plan, own[-1])
        plan.parallelize(stage, own, stage.instances * 4)


def _keys_per_tile(plan: Planner, group: _Group, has_many_queries: bool) -> int:
    stage = group.stage
    if not group.features:
        return plan.choose(stage, "keys", [plan.cpu.l1_bytes // stage.element_bytes // n for n in (8, 4, 16)])
    if not has_many_queries:  # a tile of values is read in several passes, while the next is fetched
        lanes, row_bytes = plan.lanes(stage), group.features * stage.element_bytes
        return plan.choose(
            stage, "keys", [max(plan.cpu.l1_bytes // n // row_bytes // lanes, 1) * lanes for n in (3, 2, 1)]
        )
    bodies = [plan.stage(block).block.body for block in (group.lead, *group.scores)]
    has_mask = any(is_mask(part) for body in bodies for part in all_expressions(body))
    size = stage.reduced[0].size
    most = plan.choose(stage, "keys", [48, 96, 24] if has_mask and size < _SHORT_ROW else [96, 48, 144, 192])
    return most if stage.reduced[0].is_symbolic or size > 2 * most else size


def _lanes_along_queries(plan: Planner, task: LoopRV, lead: BlockRV, position: int) -> None:
    """Every temporary is transposed, so that a row's maximum and sums need no step across lanes."""
    blocks, laid_out = plan.sch.get_child_blocks(task), set[Var]()
    first = [axis.var for axis in plan.sch.get(lead).iter_vars if not axis.is_reduce][position]
    queries = _counterparts(first, [plan.sch.get(block) for block in blocks])
    for block in blocks:
        stage = plan.stage(block)
        is_private = all(own.sref.is_within(plan.sch.get(task)) for own in plan.readers(stage.output.buffer))
        if is_private and plan.is_temporary(stage.output.buffer) and stage.output.buffer.data not in laid_out:
            laid_out.add(stage.output.buffer.data)
            operands.move_last(plan, block, stage.output, _query_axis(stage, queries))
    for block, follower in zip(blocks, [*blocks[1:], None], strict=True):
        stage = plan.stage(block)
        if not tile_model.has_reuse(stage):
            vectorize_stage(plan, block)
            continue
        axis = _query_axis(stage, queries)
        for read in tile_model.lane_operands(stage, axis):
            if read.buffer.data not in laid_out:
                tile = tile_model.Tile(axis, None, 1, 1, True, 1, 1, 0)
                vectorize_stage(plan, operands.pack_panel(plan, block, stage, read, tile, task))
        stage = plan.stage(block)
        is_fused = follower is not None and _can_follow(plan, plan.stage(follower), stage)
        _tile_in_cache(plan, block, _query_axis(stage, queries), follower if is_fused else None)


def _can_follow(plan: Planner, follower: Stage, stage: Stage) -> bool:
    is_beside = follower.outer_loops == stage.outer_loops
    return is_beside and tile_model.is_epilogue_of(follower, stage) and len(plan.readers(stage.output.buffer)) == 1


def _counterparts(first: Var, blocks: Sequence[Block]) -> set[Var]:
    """The axes of these blocks that run over the same dimensions of their results as `first`."""
    written = {memory for block in blocks for memory in touched(block).writes}
    links = [
        (index, (access.buffer, n))
        for block in blocks
        for op in own_operations(block)
        for access in (*op.reads, *op.writes)
        if access.buffer.data in written
        for n, index in enumerate(access.indices)
        if isinstance(index, Var)
    ]
    found = {first}
    for _ in blocks:
        dimensions = {dimension for var, dimension in links if var in found}
        found |= {var for var, dimension in links if dimension in dimensions}
    return found


def _query_axis(stage: Stage, queries: set[Var]) -> Axis:
    values = [value for var, value in stage.sref.realize.bindings.items() if var in queries]
    axes = [axis for axis in stage.spatial if any(axis.var in value.vars for value in values)]
    if len(axes) != 1:
        raise ScheduleError(f"block {stage.block.name_hint} has no one loop over the queries")
    return axes[0]


def _lanes_along_rows(plan: Planner, task: LoopRV) -> None:
    """With few queries, each product runs along what is contiguous in its keys or values, and memory sets the pace."""
    streams: dict[Buffer, tuple[BlockRV, int]] = {}
    for block in plan.sch.get_child_blocks(task):
        stage = plan.stage(block)
        largest = max(stage.inputs, key=stage.footprint, default=stage.output)
        along = stage.contiguous_axis(largest)
        if stage.reduced and along is not None and not along.is_reduce:
            _tile_in_cache(plan, block, along, None)
        else:
            vectorize_stage(plan, block)
        tiles = stage.outer_loops[-1].loop_var
        moving = [n for n, index in enumerate(largest.indices) if tiles in index.vars]
        if moving and not plan.is_temporary(largest.buffer) and stage.outer_loops[-1] is not plan.sch.get(task):
            streams[largest.buffer] = block, moving[0]
    for buffer, (block, dimension) in streams.items():
        _fetch_next_tile(plan, block, buffer, dimension)


def _fetch_next_tile(plan: Planner, block: BlockRV, buffer: Buffer, dimension: int) -> None:
    """Each step along the keys fetches its counterpart in the next tile, so that the fetches are spread out."""
    stage = plan.stage(block)
    index = next(read for read in stage.inputs if read.buffer is buffer).indices[dimension]
    loops = [loop for axis, loop in plan.loops(block, stage).items() if axis.var in index.vars]
    is_far = math.prod(map(stage.estimate, buffer.shape)) * stage.element_bytes > plan.cpu.l3_bytes // 4
    if loops and plan.sch.get(loops[0]).kind == ForKind.SERIAL and plan.choose(stage, "ahead", [is_far, not is_far]):
        plan.sch.prefetch(block, buffer, loops[0], distance=plan.extent(loops[0]))


def _tile_in_cache(plan: Planner, block: BlockRV, lane_axis: Axis, epilogue: BlockRV | None) -> None:
    stage = plan.stage(block)
    tile = plan.pick(stage, "tile", tile_model.tiles_in_cache(plan, stage, lane_axis)[:4])
    loops = TileLoops(plan, block, stage, tile)
    loops.nest_in(outer := list(loops.outside.values()))
    if epilogue is not None:
        plan.sch.reverse_compute_at(epilogue, outer[-1], preserve_unit_loops=True)
    loops.finish()
