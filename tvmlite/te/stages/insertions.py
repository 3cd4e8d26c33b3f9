"""Replaying the calls that add a stage. They come first, in the user's order, while every nest is still plain."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockRV
from tvmlite.te.axes import Axis, is_reduce_axis
from tvmlite.te.stages.axes import Step
from tvmlite.te.stages.calls import Call
from tvmlite.te.stages.nest import Nest
from tvmlite.te.stages.stage import Stage
from tvmlite.te.stages.translation import Translation


@dataclass(frozen=True, eq=False)
class Insertion:
    call: Call
    stage: Stage
    new: Stage

    def replay(self, translation: Translation) -> None:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class CacheRead(Insertion):
    value_index: int
    scope: str
    readers: Sequence[Stage]

    def replay(self, translation: Translation) -> None:
        buffer, sch = translation.buffer(self.stage, self.value_index), translation.sch
        places: dict[BlockRV, int] = {}  # where each reader has the buffer among its reads
        for reader in [reader for reader in self.readers if reader in translation.blocks]:
            found = {
                block: n
                for block in translation.blocks[reader]
                for n, region in enumerate(sch.get(block).reads)
                if region.buffer is buffer
            }
            if not found:
                raise ScheduleError(
                    f"{reader.name} does not read {self.stage.op.name} itself; after cache_read, cache_write or "
                    "rfactor, name the tensor that the call returned"
                )
            places |= found
        if places:
            block, index = next(iter(places.items()))
            translation.blocks[self.new] = [sch.cache_read(block, index, self.scope, list(places))]
            translation.axes[self.new] = self.new.origin_op.axis


@dataclass(frozen=True, eq=False)
class CacheWrite(Insertion):
    """The new stage is the block that computes, and the old stage becomes the copy."""

    scope: str
    dimensions: Sequence[Axis]

    def replay(self, translation: Translation) -> None:
        axes, writes = translation.axes[self.stage], translation.writes(self.stage)
        translation.blocks[self.new], translation.axes[self.new] = translation.blocks[self.stage], axes
        translation.blocks[self.stage] = [
            translation.sch.cache_write(block, index, self.scope) for block, index in writes
        ]
        translation.axes[self.stage] = self.dimensions


@dataclass(frozen=True, eq=False)
class RFactor(Insertion):
    steps: Sequence[Step]  # those that make the axis
    axis: Axis
    factor_axis: int
    lane: Axis  # the axis in the new stage
    summed: Axis  # and in the old

    def replay(self, translation: Translation) -> None:
        nest = Nest.at_root(translation.sch, translation.blocks[self.stage][0], translation.axes[self.stage])
        for step in self.steps:
            nest.replay(step, self.call)
        if (loop := nest.loop(self.axis)) is None:
            raise ScheduleError(f"{self.axis.name} has no loop to factor")
        spatial = [axis for axis in nest.order if not is_reduce_axis(axis)]
        nest.arrange([*spatial, *filter(is_reduce_axis, nest.order)], self.call)
        translation.blocks[self.new] = [translation.sch.rfactor(loop, min(self.factor_axis, len(spatial)))]
        translation.axes[self.new] = [self.lane if axis is self.axis else axis for axis in nest.order]
        translation.axes[self.stage] = [*spatial, self.summed]
