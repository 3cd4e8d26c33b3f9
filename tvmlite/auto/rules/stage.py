"""What the rules know about one block: its axes, how its accesses move along them, and what an instance costs."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

from tvmlite.analysis.context import Access
from tvmlite.arith.analyzer import Analyzer
from tvmlite.ir import dtypes, ops
from tvmlite.ir.expr import BinaryOp, BufferLoad, Call, Div, PrimExpr, Var
from tvmlite.ir.stmt import Block, BufferStore, IterVar
from tvmlite.ir.traversal import all_expressions, substitute, walk
from tvmlite.schedule.rewrite.blocks import own_operations

ASSUMED_SIZE = 256  # of a symbolic extent
FAR = 1 << 20  # the stride of an access that moves irregularly


def estimate(extent: PrimExpr) -> int:
    return max(1, ops.as_int(substitute(extent, dict.fromkeys(extent.vars, ASSUMED_SIZE))) or 1)


@dataclass(frozen=True, eq=False)
class Stage:
    block: Block

    @cached_property
    def is_simple(self) -> bool:
        """Whether the block is a formula: stores of scalars, with no loops, blocks or pointers inside."""
        found = own_operations(self.block)
        exprs = list(all_expressions(self.block))
        return (
            any(op.writes for op in found)
            and not any(op.loops or op.context.block is not self.block for op in found)
            and not any(dtypes.lanes(e.dtype) > 1 or e.dtype == "handle" for e in exprs)
        )

    @property
    def spatial(self) -> list[IterVar]:
        return [axis for axis in self.block.iter_vars if not axis.is_reduce]

    @property
    def reduced(self) -> list[IterVar]:
        return [axis for axis in self.block.iter_vars if axis.is_reduce]

    @property
    def instances(self) -> int:
        return size_of(*self.block.iter_vars)

    @cached_property
    def output(self) -> Access:
        return next(op for op in reversed(own_operations(self.block)) if op.writes).writes[0]

    @cached_property
    def inputs(self) -> list[Access]:
        """The reads of the body, less those of what it writes."""
        found = own_operations(self.block)[self.block.init is not None :]
        written = {write.buffer for op in found for write in op.writes}
        return [read for op in found for read in op.reads if read.buffer not in written]

    @cached_property
    def is_one_store(self) -> bool:
        return sum(isinstance(part, BufferStore) for part in walk(self.block.body)) == 1

    @cached_property
    def cost(self) -> int:
        """Roughly the instructions of one instance, index arithmetic aside."""
        exprs = list(all_expressions(self.block.body))
        in_indices = {part for e in exprs if isinstance(e, BufferLoad) for part in e.indices}
        return sum(_cost(e) for e in exprs if e not in in_indices) + 1

    @cached_property
    def calls_maths(self) -> bool:
        return any(isinstance(e, Call) and e.op in ops.FLOAT_INTRINSICS for e in all_expressions(self.block.body))

    @cached_property
    def element_bytes(self) -> int:
        """The width that arithmetic is done in."""
        widths = [dtypes.size_in_bytes(access.buffer.dtype) for access in (self.output, *self.inputs)]
        has_floats = any(dtypes.is_float(access.buffer.dtype) for access in (self.output, *self.inputs))
        return max(*widths, 4 if has_floats else 1)

    def stride(self, access: Access, axis: IterVar) -> int:
        """How many elements an access moves by for one step of an axis; 0 if it does not move."""
        return _stride(access, axis.var)

    def contiguous_axis(self, access: Access) -> IterVar | None:
        """The axis along which an access moves least."""
        moving = [axis for axis in self.block.iter_vars if self.stride(access, axis) and size_of(axis) > 1]
        return min(reversed(moving), key=lambda axis: self.stride(access, axis), default=None)

    def footprint(self, access: Access) -> int:
        return min(
            size_of(*[axis for axis in self.block.iter_vars if self.stride(access, axis)]),
            estimate(access.buffer.span("int64")),
        )


def size_of(*axes: IterVar) -> int:
    return math.prod(estimate(axis.dom.extent) for axis in axes)


def _cost(expr: PrimExpr) -> int:
    if isinstance(expr, Call):
        return 16 if expr.op in ops.FLOAT_INTRINSICS else 2
    return 6 if isinstance(expr, Div) else int(isinstance(expr, BinaryOp | BufferLoad))


def _stride(access: Access, var: Var) -> int:
    total, step = 0, 1
    for index, size in zip(reversed(access.indices), reversed(access.buffer.shape), strict=True):
        if var in index.vars:
            moving = Analyzer().exact(index).varying({var})[0]
            total += step * abs(moving.terms[var]) if moving.terms.keys() == {var} else FAR * step
        step *= estimate(size)
    return total
