"""The loops that stand for a stage's axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from tvmlite.ir import ops
from tvmlite.ir.stmt import Block
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockRV, LoopRV
from tvmlite.schedule.schedule import Schedule
from tvmlite.schedule.sref import StmtSRef, root_sref
from tvmlite.te.axes import Axis
from tvmlite.te.stages.axes import Step, position
from tvmlite.te.stages.calls import Call


def sref_of(sch: Schedule, block: BlockRV) -> StmtSRef[Block]:
    return cast("StmtSRef[Block]", next(root_sref(sch.mod["main"]).find(block.uid)))


@dataclass(eq=False)
class Nest:
    """An axis has no loop (None) where the attached region leaves it one value, or folds it into a later axis."""

    sch: Schedule
    block: BlockRV
    loops: dict[Axis, LoopRV | None]
    order: list[Axis]  # the axes that have a loop, as those are nested now
    host: LoopRV | None = None  # the loop that the stage is attached at

    @staticmethod
    def at_root(sch: Schedule, block: BlockRV, axes: Sequence[Axis]) -> Nest:
        loops: dict[Axis, LoopRV | None] = dict(zip(axes, sch.get_loops(block), strict=False))
        return Nest(sch, block, loops, list(loops))

    @staticmethod
    def attached(sch: Schedule, block: BlockRV, axes: Sequence[Axis], host: LoopRV) -> Nest:
        """Move a block into `host`. Its new loops are told apart by the block axes that they drive."""
        before = sref_of(sch, block)
        driven = {
            axis: [n for n, value in enumerate(before.realize.iter_values) if loop.loop_var in value.vars]
            for axis, loop in zip(axes, before.loops, strict=False)
        }
        sch.compute_at(block, host)
        sref, nest = sref_of(sch, block), Nest(sch, block, dict.fromkeys(driven), [], host)
        depth = [loop.uid for loop in sref.loops].index(host.uid) + 1
        for loop, handle in list(zip(sref.loops, sch.get_loops(block), strict=True))[depth:]:
            for axis, places in reversed(driven.items()):
                if nest.loops[axis] is None and any(loop.loop_var in sref.realize.iter_values[n].vars for n in places):
                    nest.loops[axis] = handle
                    nest.order.append(axis)
                    break
        return nest

    def loop(self, axis: Axis) -> LoopRV | None:
        if axis not in self.loops:
            raise ScheduleError(f"the range of {axis.name} is read from memory, so it has no loop to schedule")
        return self.loops[axis]

    def loops_of(self, axes: Sequence[Axis]) -> list[LoopRV]:
        return [loop for axis in axes if (loop := self.loops.get(axis))]

    def loop_around(self, leaves: Sequence[Axis], axis: Axis) -> LoopRV | None:
        """The innermost loop whose body runs once for each value of `axis`."""
        self.loop(axis)
        return [self.host, *self.loops_of(leaves[: (position(leaves, axis) or 0) + 1])][-1]

    def replay(self, step: Step, reorder: Call) -> None:
        with step.call.blamed():
            old = [axis for axis in step.old if self.loop(axis)]
        if not old:
            self.loops |= dict.fromkeys(step.new)
            return
        at = position(self.order, old[0]) or 0
        others = [[axis for axis in part if axis not in set(old)] for part in (self.order[:at], self.order[at:])]
        self.arrange([*others[0], *old, *others[1]], reorder)
        with step.call.blamed():
            loops = self.loops_of(old)
            if step.factors:
                factors = [factor if factor is None else ops.as_int(factor) or factor for factor in step.factors]
                loops = self.sch.split(loops[0], factors)
            elif len(loops) > 1:
                loops = [self.sch.fuse(*loops)]
        self.loops |= zip(step.new, loops, strict=True)
        self.order = [*others[0], *step.new, *others[1]]

    def arrange(self, axes: Sequence[Axis], call: Call) -> None:
        """Nest the loops in this order."""
        wanted = [axis for axis in axes if self.loops.get(axis)]
        if moved := [n for n, axis in enumerate(wanted) if axis is not self.order[n]]:
            with call.blamed():
                self.sch.reorder(*self.loops_of(wanted[moved[0] : moved[-1] + 1]))
        self.order = wanted
