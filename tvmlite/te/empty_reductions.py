"""Reductions over a symbolic size that turns out to be 0.

A block's init runs with its first term, so without terms it writes nothing. The blocks stay as TVM writes them, since
schedules expect that. A last statement of the function works out again, in that one case, the outputs that are wrong.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field

from tvmlite.arith.analyzer import Analyzer
from tvmlite.ir import stmt as s
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import BufferLoad, Call, PrimExpr
from tvmlite.ir.traversal import loads_in, subexpressions
from tvmlite.te.nests import bare_stage, block_extents
from tvmlite.te.operations import ComputeOp
from tvmlite.te.reducers import Reduce
from tvmlite.te.tensor import Operation, Tensor, tensors_among


@dataclass
class Remedies:
    repairs: list[s.Stmt] = field(default_factory=list)  # to run after all the stages
    never_empty: set[Operation] = field(default_factory=set)  # reductions to give a guarded first term instead


def remedies(order: Sequence[Operation], parameters: Mapping[Tensor, Buffer], known: Analyzer) -> Remedies:
    """What makes the function right for each extent that can be 0. `known` holds what is true of the sizes."""
    reducing: dict[PrimExpr, list[Operation]] = {}
    for op in order:
        for extent in block_extents(op) if isinstance(op, ComputeOp) else ():
            if extent.vars and not known.can_prove(extent > 0):
                reducing.setdefault(extent, []).append(op)
    found = Remedies()
    for extent, reductions in reducing.items():
        case = _Case(order, parameters, known.assuming(extent <= 0), reductions)
        if not case.can_be_repaired:
            found.never_empty.update(case.unwritten)
        elif case.needed:
            found.repairs.append(s.IfThenElse(extent <= 0, case.repair()))
    return found


class _Case:
    """The function when one extent is 0."""

    def __init__(
        self,
        order: Sequence[Operation],
        parameters: Mapping[Tensor, Buffer],
        known: Analyzer,
        reductions: Iterable[Operation],
    ) -> None:
        self.order, self.parameters = order, parameters
        self.empty = {op for op in order if all(_is_empty(tensor, known) for tensor in op.outputs)}
        self.unwritten = set(reductions) - self.empty
        self.wrong = set(self.unwritten)
        for op in order:
            if op not in self.empty and any(tensor.op in self.wrong for tensor in op.input_tensors):
                self.wrong.add(op)
        self.needed = {tensor.op for tensor in parameters} & self.wrong
        for op in reversed(order):
            if op in self.needed and op not in self.empty:
                self.needed.update(tensor.op for tensor in self._inputs(op) if tensor not in parameters)

    def _inputs(self, op: Operation) -> Sequence[Tensor]:
        if op in self.unwritten and isinstance(op, ComputeOp) and isinstance(reduction := op.body[0], Reduce):
            return tensors_among(load.buffer for load in loads_in(*reduction.start))
        return op.input_tensors

    @property
    def can_be_repaired(self) -> bool:
        """Only formulas can be run again, and until then no wrong value may choose what memory is touched."""
        return all(isinstance(op, ComputeOp) and not _is_steered_by(op, self.wrong) for op in self.wrong | self.needed)

    def repair(self) -> s.Stmt:
        stages = [op for op in self.order if op in self.needed and isinstance(op, ComputeOp)]
        own = {t: t.like(t.name.replace(".", "_")) for op in stages for t in op.outputs if t not in self.parameters}
        buffers: dict[Buffer, Buffer] = dict([*self.parameters.items(), *own.items()])
        body = s.sequence(bare_stage(op, buffers, op in self.unwritten) for op in stages if op not in self.empty)
        for buffer in reversed(own.values()):
            body = s.Allocate(buffer, body)
        return body


def _is_empty(tensor: Tensor, known: Analyzer) -> bool:
    return any(known.can_prove(size <= 0) for size in tensor.shape)


def _is_steered_by(op: ComputeOp, sources: Set[Operation]) -> bool:
    """Whether an element of one of these is in an index, the range of a loop or an opaque call."""
    steering = [bound for axis in op.reduce_axis for bound in (axis.dom.min, axis.dom.extent)]
    for part in subexpressions(*op.body):
        if isinstance(part, BufferLoad) or (isinstance(part, Call) and part.is_opaque):
            steering += part.operands
    return any(getattr(load.buffer, "op", None) in sources for load in loads_in(*steering))
