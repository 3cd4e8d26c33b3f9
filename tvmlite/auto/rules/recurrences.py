"""Blocks whose steps wait for each other through memory: scans, and sums into elements that the data choose."""

from __future__ import annotations

from tvmlite.auto.rules.planner import WORTH_A_THREAD, Planner
from tvmlite.auto.rules.stage import Stage
from tvmlite.auto.rules.vectors import reorder, vectorize
from tvmlite.schedule.handles import BlockRV

_CHAINS = (4, 8, 2, 1)  # that run side by side, to hide each other's latency
_SMALL_TABLE = 1024  # elements, of which copies cost little even where the terms turn out to be few


def schedule_recurrence(plan: Planner, block: BlockRV) -> bool:
    """False if the block is none."""
    stage = plan.stage(block)
    if not all(index.is_pure for index in stage.output.indices):
        rule = _scatter
    elif stage.carrying:
        rule = _scan
    else:
        return False
    with plan.attempt():
        rule(plan, block, stage)
    return True


def _scan(plan: Planner, block: BlockRV, stage: Stage) -> None:
    """Independent scans go side by side: in lanes if they are neighbours in memory, and else a few rows at a time."""
    sch, loops, carrying = plan.sch, plan.loops(block, stage), stage.carrying
    free = [axis for axis in stage.spatial if axis not in carrying and axis.size > 1]
    if not free or stage.reduced:
        return
    side, lanes = min(free, key=lambda axis: stage.stride(stage.output, axis)), plan.lanes(stage)
    outer = [axis for axis in stage.axes if axis not in carrying and axis is not side]
    reorder(plan, loops, [*outer, side, *carrying])
    is_contiguous = stage.stride(stage.output, side) == 1
    share = -(-side.size // (plan.threads * lanes)) * lanes
    is_gathered = any(stage.stride(read, side) > 1 for read in stage.inputs)  # each lane is then a stream of its own
    width = lanes if is_gathered else min(share, plan.cpu.l1_bytes // 4 // stage.element_bytes)
    pieces, piece = plan.split(loops[side], width if is_contiguous else plan.choose(stage, "chains", _CHAINS))
    sch.reorder(*[loops[axis] for axis in carrying], piece)
    if is_contiguous:
        vectorize(plan, piece, lanes)
    else:
        sch.unroll(piece)
    cycles = stage.instances * stage.cost / (lanes if is_contiguous and not is_gathered else 2)
    plan.parallelize(stage, [*[loops[axis] for axis in outer], pieces], cycles)


def _scatter(plan: Planner, block: BlockRV, stage: Stage) -> None:
    """Each thread adds into a copy of its own. A small table gets several, since equal neighbours would wait."""
    sch, loops, first = plan.sch, plan.loops(block, stage), next(iter(stage.axes), None)
    table = stage.estimate(stage.output.buffer.span("int64"))
    is_long = stage.instances >= max(16 * plan.threads * table, WORTH_A_THREAD)
    if first is None or not first.is_reduce or not (is_long or (first.is_symbolic and table <= _SMALL_TABLE)):
        return
    fits = table * stage.element_bytes * _CHAINS[0] <= plan.cpu.l1_bytes // 2
    copies = plan.choose(stage, "copies", _CHAINS) if fits and len(stage.axes) == 1 else 1
    if plan.threads * copies == 1:
        return
    parts, _ = sch.split(loops[first], [plan.threads * copies, None])
    sch.rfactor(parts, 0)
    threads, copy = plan.split(parts, copies)
    if copies > 1:
        _, copy = sch.fission(block, copy)
        sch.reorder(sch.get_loops(block)[-1], copy)
        sch.unroll(copy)
    plan.parallelize(stage, [threads], max(stage.instances, WORTH_A_THREAD))
