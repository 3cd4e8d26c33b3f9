"""Inlining all the stages of one kind, by one call."""

from __future__ import annotations

from collections.abc import Callable

from tvmlite.ir.expr import BufferLoad
from tvmlite.ir.traversal import loads_in, unchanged
from tvmlite.te.operations import ComputeOp, ExternOp
from tvmlite.te.scans import ScanOp
from tvmlite.te.stages.schedule import Schedule


def AutoInlineInjective(sch: Schedule) -> None:  # noqa: N802
    """Inline each stage that is no reduction, is no output and has not been scheduled."""
    _inline_all(sch, lambda op, load: True)


def AutoInlineElemWise(sch: Schedule) -> None:  # noqa: N802
    """The same, for only the stages that read their inputs at the index that they write."""
    _inline_all(sch, lambda op, load: unchanged(op.axis, load.indices))


def _inline_all(sch: Schedule, allows: Callable[[ComputeOp, BufferLoad], bool]) -> None:
    whole = [stage.op for stage in sch.stages if isinstance(stage.op, ExternOp | ScanOp)]  # these need real buffers
    kept = {*sch.outputs, *[tensor.op for op in whole for tensor in op.input_tensors]}
    kept |= {part for op in whole if isinstance(op, ScanOp) for part in op.cell}
    hosts = {stage.placement.arguments[0] for stage in sch.stages if stage.placement and stage.placement.arguments}
    for stage in sch.stages:
        op = stage.op
        is_free = op not in kept and stage not in hosts and not stage.is_scheduled
        if not is_free or not isinstance(op, ComputeOp) or op.is_reduction:
            continue
        if all(allows(op, load) for load in loads_in(*op.body)):
            stage.compute_inline()
