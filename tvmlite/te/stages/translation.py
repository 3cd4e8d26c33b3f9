"""The block schedule that a translation is building, and which of its blocks stand for which stage."""

from __future__ import annotations

from collections.abc import Sequence

from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import Var
from tvmlite.schedule.handles import BlockRV
from tvmlite.schedule.schedule import Schedule
from tvmlite.schedule.sref import child_blocks
from tvmlite.te.axes import Axis
from tvmlite.te.operations import ComputeOp, PlaceholderOp
from tvmlite.te.scans import ScanOp
from tvmlite.te.stages.stage import Stage
from tvmlite.te.tensor import Tensor, producers_first
from tvmlite.te.to_prim_func import Binds, create_prim_func


class Translation:
    """Stages that the arguments do not need are absent from `blocks`."""

    def __init__(self, stages: Sequence[Stage], args: Sequence[Tensor | Var], binds: Binds | None) -> None:
        func = create_prim_func(args, binds=binds)
        self.sch = Schedule(func)
        self.blocks: dict[Stage, list[BlockRV]] = {}  # one for each output, or one for all
        self.axes: dict[Stage, Sequence[Axis]] = {}  # of the loops around those blocks, until the stage is placed
        self.inputs: dict[Stage, Buffer] = {}
        self.parameters = set(func.buffers)
        tensors = [arg for arg in args if isinstance(arg, Tensor)]
        by_op = {stage.origin_op: stage for stage in stages}
        names = (realize.block.name_hint for realize in child_blocks(func.body.children[0]))
        for op in producers_first(tensor.op for tensor in tensors):
            count = op.num_outputs if isinstance(op, ComputeOp) and not op.is_reduction else 1
            own = [] if isinstance(op, PlaceholderOp | ScanOp) else [next(names) for _ in range(count)]
            if op in by_op:
                self.blocks[by_op[op]] = [self.sch.get_block(name) for name in own]
                self.axes[by_op[op]] = (*op.axis, *op.reduce_axis)
            if isinstance(op, ScanOp) and op in by_op:
                for state, update in zip(op.state_placeholder, op.update, strict=True):
                    self.inputs[by_op[state.op]] = self.buffer(by_op[update.op], update.value_index)
        for tensor, buffer in zip(tensors, func.buffers, strict=True):
            if isinstance(tensor.op, PlaceholderOp) and tensor.op in by_op:
                self.inputs[by_op[tensor.op]] = buffer

    def writes(self, stage: Stage) -> list[tuple[BlockRV, int]]:
        """For each output of a stage, the block that writes it and its index among that block's writes."""
        return [(block, n) for block in self.blocks[stage] for n in range(len(self.sch.get(block).writes))]

    def written(self, block: BlockRV, index: int) -> Buffer:
        buffer: Buffer = self.sch.get(block).writes[index].buffer
        return buffer

    def buffer(self, stage: Stage, value_index: int) -> Buffer:
        if isinstance(stage.op, ScanOp):
            state = stage.op.state_placeholder[value_index]
            return next(buffer for owner, buffer in self.inputs.items() if owner.op is state.op)
        return self.inputs.get(stage) or self.written(*self.writes(stage)[value_index])
