"""A schedule chosen by analysis alone: inline, then from the last block to the first, tile or stream and fuse."""

from __future__ import annotations

from collections.abc import Iterable

from tvmlite.auto.hints import Hints, Sizes
from tvmlite.auto.rules.contraction import candidate_tiles, is_epilogue_of, schedule_tiles
from tvmlite.auto.rules.inlining import inline_cheap_stages
from tvmlite.auto.rules.planner import Chooser, Planner
from tvmlite.auto.rules.streaming import schedule_stream
from tvmlite.ir.function import IRModule, PrimFunc, as_module
from tvmlite.ir.node import room_to_recurse
from tvmlite.ir.stmt import BlockRealize, ForKind
from tvmlite.runtime import num_threads
from tvmlite.schedule.handles import BlockRV
from tvmlite.schedule.schedule import Schedule
from tvmlite.schedule.sref import root_sref
from tvmlite.target import Cpu, Target

__all__ = ["Chooser", "autoschedule", "generate"]

_NO_HINTS = Hints()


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
    hints = Hints.checked(as_module(func), constants, sizes)
    return generate(func, Target(target).cpu, lambda name, options: options[0], hints)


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
    fresh = [block for block in blocks if _is_unscheduled(plan, block)]
    for block in blocks:
        if block not in fresh:
            _mark_loops(plan, block)
    pending = inline_cheap_stages(plan, fresh)
    while pending:
        block = pending.pop()
        if not _tile(plan, block, pending):
            left = list(pending)
            with plan.attempt():
                schedule_stream(plan, block, left)
                pending = left


def _tile(plan: Planner, block: BlockRV, pending: list[BlockRV]) -> bool:
    """Tile `block`, or the reduction that it is the epilogue of."""
    options: list[tuple[BlockRV, BlockRV | None]] = [(block, None)]
    producers = {plan.sch.get(producer).uid for producer in plan.sch.get_producers(block)}
    for other in [other for other in pending if plan.sch.get(other).uid in producers]:
        if len(plan.sch.get_consumers(other)) == 1 and is_epilogue_of(plan.stage(block), plan.stage(other)):
            options.append((other, block))
    for reduction, epilogue in reversed(options):
        if tiles := candidate_tiles(plan, reduction, epilogue):
            left = [other for other in pending if other is not reduction]
            with plan.attempt():
                schedule_tiles(plan, reduction, tiles, epilogue, left)
                pending[:] = left
                return True
    return False


def _is_unscheduled(plan: Planner, block: BlockRV) -> bool:
    """Whether a block is a formula under plain loops of its own, one for each axis."""
    stage, sref = plan.stage(block), next(root_sref(plan.sch.mod[block.function]).find(block.uid))
    loops, values = sref.loops, sref.realize.iter_values
    return (
        stage.is_simple
        and len(loops) == len(values) == len(plan.own_loops(block))
        and all(
            loop.loop_var is value and loop.kind == ForKind.SERIAL and not loop.annotations
            for loop, value in zip(loops, values, strict=True)
        )
    )


def _mark_loops(plan: Planner, block: BlockRV) -> None:
    """For any other nest, threads on its outermost loop if that is allowed and nobody has decided otherwise."""
    loops = plan.sch.get_loops(block)
    if loops and all(plan.sch.get(loop).kind == ForKind.SERIAL for loop in loops):
        plan.parallelize(plan.stage(block), loops[:1], plan.extent(*loops) * plan.stage(block).cost / 2)
