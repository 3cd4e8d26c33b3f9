"""Recurrences: tensors whose rows are computed one after another, each from those before."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tvmlite.arith.analyzer import Analyzer
from tvmlite.error import InvalidIRError
from tvmlite.ir.buffer import Buffer, Range
from tvmlite.ir.traversal import loads_in
from tvmlite.te.axes import Axis
from tvmlite.te.elementwise import same_size
from tvmlite.te.operations import ComputeOp, PlaceholderOp, compute
from tvmlite.te.reducers import as_tuple
from tvmlite.te.requirements import require
from tvmlite.te.tags import current_tag
from tvmlite.te.tensor import Operation, Tensor, producers_first, tensors_among


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ScanOp(Operation):
    """Each output shares its memory with its init, its update and its state."""

    scan_axis: Axis
    init: tuple[Tensor, ...]
    update: tuple[Tensor, ...]
    state_placeholder: tuple[Tensor, ...]
    cell: tuple[ComputeOp, ...]  # what runs in each step, producers first

    @property
    def input_tensors(self) -> Sequence[Tensor]:
        """The updates come last, so that all that the cell needs is computed before its first step."""
        outside = [tensor for op in self.cell for tensor in op.input_tensors if tensor.op not in self.cell]
        return tensors_among([*self.init, *self.state_placeholder, *outside, *self.update])

    def output_buffers(self) -> Sequence[Buffer]:
        return self.state_placeholder

    def aliases(self) -> dict[Tensor, Tensor]:
        groups = (self.init, self.update, self.state_placeholder)
        return {tensor: output for group in groups for tensor, output in zip(group, self.outputs, strict=True)}


def scan(
    init: Any,
    update: Any,
    state_placeholder: Any,
    inputs: Any = None,
    name: str = "scan",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """The tensor that starts with the rows of `init` and goes on with those of `update`.

    `update` reads the earlier rows through `state_placeholder`. Lists give a list. `inputs` is not needed.
    """
    inits, updates, states = groups = [as_tuple(group) for group in (init, update, state_placeholder)]
    tensors = [tensor for group in groups for tensor in group]
    if not all(isinstance(tensor, Tensor) and tensor.ndim for tensor in tensors):
        raise InvalidIRError(f"{name} takes tensors whose first dimension is the step")
    if not 0 < len(inits) == len(updates) == len(states) or len({*updates, *states}) != 2 * len(states):
        raise InvalidIRError(f"{name} needs one init, and an update and a placeholder of its own, for each state")
    for first, rest, state in zip(inits, updates, states, strict=True):
        if not isinstance(state.op, PlaceholderOp):
            raise InvalidIRError(f"the state of {name} must be a te.placeholder, which {state.name} is not")
        for tensor, rows in ((first, inits[0]), (rest, states[0]), (state, states[0])):
            shape = [rows.shape[0], *state.shape[1:]]
            if (tensor.dtype, tensor.ndim) != (state.dtype, state.ndim) or not all(map(same_size, tensor.shape, shape)):
                raise InvalidIRError(f"in {name}, {tensor.name} must be {state.dtype} with the shape {shape}")
    given, length = inits[0].shape[0], states[0].shape[0]
    steps = Range.between(given, length)
    cell = _cell(updates, states, steps)
    if any(op in cell or any(state.op is op for state in states) for op in producers_first(t.op for t in inits)):
        raise InvalidIRError(f"the init of {name} cannot read its state")
    op = ScanOp(
        name=name,
        tag=tag or current_tag.get(),
        attrs=dict(attrs or {}),
        requirements=require(
            given <= length, f"the length of {name}, {length}, must be at least that of its init, {given}"
        ),
        scan_axis=Axis(f"{name}_idx", steps.min.dtype, steps),
        init=tuple(t if isinstance(t.op, ComputeOp) and inits.count(t) == 1 else _copy(t, name) for t in inits),
        update=updates,
        state_placeholder=states,
        cell=cell,
    )
    return op.output(0) if len(states) == 1 else list(op.outputs)


def _copy(tensor: Tensor, name: str) -> Any:
    return compute(tensor.shape, tensor, f"{name}_init")


def _cell(updates: Sequence[Tensor], states: Sequence[Tensor], steps: Range) -> tuple[ComputeOp, ...]:
    """The updates, and the operations between the states and them. Each computes one of its rows in a step."""
    cell: list[ComputeOp] = []
    for op in producers_first(tensor.op for tensor in updates):
        if any(t in updates for t in op.outputs) or any(t in states or t.op in cell for t in op.input_tensors):
            if not (isinstance(op, ComputeOp) and op.axis and same_size(op.axis[0].dom.extent, states[0].shape[0])):
                raise InvalidIRError(
                    f"{op.name} is part of a scan, so it must be a te.compute with a row for each step"
                )
            _check_reads(op, states, cell, steps)
            cell.append(op)
    return tuple(cell)


def _check_reads(op: ComputeOp, states: Sequence[Tensor], cell: Sequence[Operation], steps: Range) -> None:
    step = op.axis[0]
    known = Analyzer().with_ranges([(step, steps), *[(axis, axis.dom) for axis in (*op.axis[1:], *op.reduce_axis)]])
    for load in loads_in(*op.body):
        if load.buffer in states and not known.can_prove(load.indices[0] < step):
            raise InvalidIRError(f"{op.name} reads {load}, but only the rows before {step} of a state are ready")
        if getattr(load.buffer, "op", None) in cell and known.constant(load.indices[0] - step) != 0:
            raise InvalidIRError(f"{op.name} reads {load}, but only a state keeps rows other than {step}")
