"""A schedule chosen by analysis alone: inline, then from the last block to the first, tile or stream and fuse."""

from __future__ import annotations

from collections.abc import Iterable

from tvmlite import cache
from tvmlite.analysis.annotations import function_key
from tvmlite.auto.hints import Hints, Sizes
from tvmlite.auto.rules.contraction import FEW_ROWS, candidate_tiles, rows_that_may_be_few, schedule_tiles, with_terms
from tvmlite.auto.rules.inlining import inline_cheap_stages
from tvmlite.auto.rules.operands import with_operands_apart
from tvmlite.auto.rules.parts import parts_of
from tvmlite.auto.rules.planner import Chooser, Planner
from tvmlite.auto.rules.recurrences import schedule_recurrence
from tvmlite.auto.rules.rolling import schedule_rolling_sums
from tvmlite.auto.rules.stage import Axis
from tvmlite.auto.rules.streaming import schedule_stream
from tvmlite.auto.rules.tables import schedule_lookup
from tvmlite.auto.rules.tile_model import is_epilogue_of
from tvmlite.ir.function import IRModule, PrimFunc, as_module
from tvmlite.ir.node import room_to_recurse
from tvmlite.ir.stmt import BlockRealize, ForKind
from tvmlite.progress import progress
from tvmlite.runtime import num_threads
from tvmlite.schedule.handles import BlockRV
from tvmlite.schedule.instruction import KINDS
from tvmlite.schedule.schedule import Schedule
from tvmlite.schedule.sref import root_sref
from tvmlite.target import Cpu, Target

__all__ = ["Chooser", "autoschedule", "generate"]

_NO_HINTS = Hints()
_MOST_BLOCKS = 32  # that are scheduled in one piece, with a trace that lists every step


def autoschedule(
    func: PrimFunc | IRModule,
    target: str | Target | None = "llvm",
    *,
    constants: Iterable[str] | None = None,
    sizes: Sizes | None = None,
) -> Schedule:
    """A good schedule, at once and without running anything. What it cannot improve, it leaves as it is.

    Work on the arrays named in `constants` alone gets nests of its own, which `with_constants` runs once. `sizes` gives
    one typical value, or several, for symbolic sizes; the schedule is right for any.
    """
    mod, cpu = as_module(func), Target(target).cpu
    hints = Hints.checked(mod, constants, sizes)
    sch = cache.remembered(
        ("autoschedule", mod, cpu, num_threads(), hints),
        lambda: generate(mod, cpu, lambda name, options: options[0], hints),
        shared=[kind for _, kind in sorted(KINDS.items()) if hasattr(Schedule, kind.method)],
    )
    sch.seed(None)
    return sch


def generate(func: PrimFunc | IRModule, cpu: Cpu, choose: Chooser, hints: Hints = _NO_HINTS) -> Schedule:
    """The schedule for one set of decisions. `choose` is offered each decision's options, best first."""
    sch = Schedule(func)
    threads = num_threads()
    for name, function in sch.mod.functions.items():
        if isinstance(function.body, BlockRealize) and _is_named_once(sch, function.body.block.name_hint, name):
            plan = Planner(sch, sch.get_block(function.body.block.name_hint, name), cpu, threads, choose, hints)
            with room_to_recurse():
                _schedule_function(plan)
            sch = plan.sch
    return sch


def _is_named_once(sch: Schedule, block: str, function: str) -> bool:
    return len(list(root_sref(sch.mod[function]).find(block))) == 1


def _schedule_function(plan: Planner) -> None:
    blocks = plan.sch.get_child_blocks(plan.root)
    fresh = [block for block in blocks if plan.stage(block).is_unscheduled]
    for block in [block for block in blocks if not plan.stage(block).is_unscheduled]:
        _mark_loops(plan, block)
    if len(blocks) > _MOST_BLOCKS and len(fresh) == len(blocks) and not any(plan.stage(b).outer_loops for b in blocks):
        fresh = _schedule_parts(plan, fresh)
    _schedule_blocks(plan, fresh)


def _schedule_parts(plan: Planner, blocks: list[BlockRV]) -> list[BlockRV]:
    """Each step then works on a short function, and like layers share theirs. Returns the blocks that are left."""
    done: dict[object, Schedule] = {}
    parts, left = list(parts_of(plan, blocks)), list[BlockRV]()
    with progress("scheduling", len(parts), "part") as advance:
        for part in parts:
            left += [] if len(parts) > 1 and _schedule_part(plan, part[0], part[-1], done) else part
            advance()
    return left


def _schedule_part(plan: Planner, first: BlockRV, last: BlockRV, done: dict[object, Schedule]) -> bool:
    with plan.attempt():
        own = plan.for_part(func := plan.sch.get_part(first, last))
        key = function_key(func), *[b.data in own.constants for b in func.buffers]
        if key not in done:
            _schedule_blocks(own, own.sch.get_child_blocks(own.root))
            done[key] = own.sch
        plan.sch.adopt_part(first, last, done[key])
        return True
    return False


def _schedule_blocks(plan: Planner, fresh: list[BlockRV]) -> None:
    pending = with_operands_apart(plan, inline_cheap_stages(plan, fresh))
    schedule_rolling_sums(plan, pending)
    _schedule_from_last(plan, pending)


def _schedule_from_last(plan: Planner, pending: list[BlockRV]) -> None:
    while pending:
        block = pending.pop()
        if not (schedule_recurrence(plan, block) or schedule_lookup(plan, block) or _tile(plan, block, pending)):
            left = list(pending)
            with plan.attempt():
                schedule_stream(plan, block, left)
                pending[:] = left


def _tile(plan: Planner, block: BlockRV, pending: list[BlockRV]) -> bool:
    """Tile `block`, or the reduction that it is the epilogue of."""
    stage = plan.stage(block)
    options: list[tuple[BlockRV, BlockRV | None]] = [(block, None)]
    for other in plan.producers(stage, pending):
        source = plan.stage(other)
        is_private = len(plan.readers(source.output.buffer)) == 1 and plan.is_temporary(source.output.buffer)
        if is_private and is_epilogue_of(stage, source) and source.outer_loops == stage.outer_loops:
            options.append((other, block))
    for reduction, epilogue in reversed(options):
        left = [other for other in pending if other is not reduction]
        if rows := rows_that_may_be_few(plan, plan.stage(reduction)):
            with plan.attempt():
                _schedule_variants(plan, [reduction, *filter(None, [epilogue])], rows)
                pending[:] = left
                return True
        if tiles := candidate_tiles(plan, reduction, epilogue):
            with plan.attempt():
                if (own := with_terms(plan, reduction)) is not reduction:
                    tiles = candidate_tiles(plan, own)
                schedule_tiles(plan, own, tiles, epilogue, left)
                pending[:] = left
                return True
    return False


def _schedule_variants(plan: Planner, blocks: list[BlockRV], rows: Axis) -> None:
    name, sizes = next(iter(rows.extent.vars)).name, plan.sizes_of(rows)
    few = plan.variants(blocks, rows.extent < FEW_ROWS)
    for own, are_few in ((few, True), (blocks, False)):
        with plan.assuming({name: [size for size in sizes if (size < FEW_ROWS) == are_few]}):
            _schedule_from_last(plan, own)


def _mark_loops(plan: Planner, block: BlockRV) -> None:
    """For any other nest, threads on its outermost loop if that is allowed and nobody has decided otherwise."""
    loops = plan.sch.get_loops(block)
    if loops and all(plan.sch.get(loop).kind == ForKind.SERIAL for loop in loops):
        plan.parallelize(plan.stage(block), loops[:1], plan.extent(*loops) * plan.stage(block).cost / 2)
