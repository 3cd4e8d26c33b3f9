"""What the rules know about one block: its own loops, how its accesses move along them, and what an instance costs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from tvmlite.analysis.context import Access
from tvmlite.arith.analyzer import Analyzer
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import BinaryOp, BufferLoad, Call, Div, FloorDiv, FloorMod, PrimExpr, Var
from tvmlite.ir.stmt import Block, BufferStore, For, ForKind
from tvmlite.ir.traversal import all_expressions, substitute, walk
from tvmlite.schedule.primitives.reduction import loop_roles
from tvmlite.schedule.rewrite.blocks import own_operations
from tvmlite.schedule.sref import StmtSRef

ASSUMED_SIZE = 256  # of a symbolic extent for which there is no hint
ROWS_AT_ONCE = 4  # of a stencil
FAR = 1 << 20  # the stride of an access that moves irregularly


@dataclass(frozen=True, eq=False)
class Axis:
    """A loop that holds one block and nothing else."""

    var: Var
    extent: PrimExpr
    size: int  # typically
    is_reduce: bool

    @property
    def is_symbolic(self) -> bool:
        return bool(self.extent.vars)


@dataclass(frozen=True, eq=False)
class Stage:
    """A block as one run of its own loops sees it. The variables of the loops that it shares count as fixed."""

    sref: StmtSRef[Block]
    typical: Mapping[str, int]  # values of symbolic sizes, by name

    @property
    def block(self) -> Block:
        return self.sref.stmt

    def estimate(self, size: PrimExpr) -> int:
        values = {var: ops.const(self.typical.get(var.name, ASSUMED_SIZE), var.dtype) for var in size.vars}
        guess = ops.as_int(substitute(size, values)) or 1
        cancels = guess <= 1 and sum(var.name not in self.typical for var in size.vars) > 1  # as in `n - m + 1`
        return ASSUMED_SIZE if cancels else max(1, guess)

    @cached_property
    def own_loops(self) -> list[For]:
        own, used = self.sref.loops[len(self.sref.alone().loops) :], set().union(*loop_roles(self.sref.realize))
        is_wrapper = len(own) > len(self.block.iter_vars) and own[0].loop_var not in used
        return own[1:] if is_wrapper and ops.as_int(own[0].extent) == 1 else own

    @property
    def outer_loops(self) -> list[For]:
        return self.sref.loops[: len(self.sref.loops) - len(self.own_loops)]

    @cached_property
    def axes(self) -> list[Axis]:
        summing = loop_roles(self.sref.realize)[1]
        known = self.sref.context.known  # in a variant for few rows, a guard cuts a loop short
        sizes = [min(self.estimate(o.extent), known.bounds_of(o.loop_var - o.min)[1] + 1) for o in self.own_loops]
        return [
            Axis(own.loop_var, own.extent, max(1, int(size)), own.loop_var in summing)
            for own, size in zip(self.own_loops, sizes, strict=True)
        ]

    @property
    def spatial(self) -> list[Axis]:
        return [axis for axis in self.axes if not axis.is_reduce]

    @property
    def reduced(self) -> list[Axis]:
        return [axis for axis in self.axes if axis.is_reduce]

    @property
    def instances(self) -> int:
        return size_of(*self.axes)

    @property
    def repeats(self) -> int:
        """How often the stage's own loops run."""
        return math.prod(self.estimate(loop.extent) for loop in self.outer_loops)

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
    def is_unscheduled(self) -> bool:
        """Whether it is a formula under plain loops, each of its own being one axis."""
        values = self.sref.realize.iter_values
        return (
            self.is_simple
            and all(loop.kind == ForKind.SERIAL and not loop.annotations for loop in self.sref.loops)
            and all(any(value is axis.var for value in values) for axis in self.axes)
            and all(isinstance(value, Var) or not value.vars.intersection(a.var for a in self.axes) for value in values)
        )

    @cached_property
    def output(self) -> Access:
        return self._by_loops(next(op for op in reversed(own_operations(self.block)) if op.writes).writes[0])

    @cached_property
    def inputs(self) -> list[Access]:
        """The reads of the body, less those of what it writes."""
        return [read for read in self.reads if read.buffer not in self._written]

    @cached_property
    def reads(self) -> list[Access]:
        found = own_operations(self.block)[self.block.init is not None :]
        return [self._by_loops(read) for op in found for read in op.reads]

    @cached_property
    def _written(self) -> set[Buffer]:
        return {write.buffer for op in own_operations(self.block) for write in op.writes}

    def _by_loops(self, access: Access) -> Access:
        return replace(access, indices=tuple(substitute(index, self._axis_values) for index in access.indices))

    @cached_property
    def _axis_values(self) -> dict[Var, PrimExpr]:
        """A window of one element is no window, so that a pointwise convolution reads like a matrix product."""
        summing = loop_roles(self.sref.realize)[1]
        once = {o.loop_var: o.min for o in self.own_loops if o.loop_var in summing and ops.as_int(o.extent) == 1}
        return {var: substitute(value, once) for var, value in self.sref.realize.bindings.items()}

    @property
    def carrying(self) -> list[Axis]:
        """The spatial axes along which the block reads other elements of what it writes, as a scan does."""
        own = [read for read in self.reads if read.buffer is self.output.buffer]
        pairs = [pair for read in own for pair in zip(read.indices, self.output.indices, strict=True)]
        return [axis for axis in self.spatial if any(a is not b and axis.var in a.vars | b.vars for a, b in pairs)]

    @cached_property
    def is_one_store(self) -> bool:
        return sum(isinstance(part, BufferStore) for part in walk(self.block.body)) == 1

    @cached_property
    def cost(self) -> int:
        """Roughly the instructions of one instance, index arithmetic aside."""
        exprs = list(all_expressions(self.block.body))
        in_indices = {part for e in exprs if isinstance(e, BufferLoad) for part in e.indices}
        return sum(_cost(e) for e in exprs if e not in in_indices) + 1

    @property
    def work(self) -> int:
        return self.repeats * self.instances * self.cost

    @cached_property
    def calls_maths(self) -> bool:
        return any(isinstance(e, Call) and e.op in ops.FLOAT_INTRINSICS for e in all_expressions(self.block.body))

    @cached_property
    def element_bytes(self) -> int:
        """The width that arithmetic is done in."""
        types = [e.dtype for e in all_expressions(self.block.body) if dtypes.is_float(e.dtype)]
        types += [access.buffer.dtype for access in (self.output, *self.inputs)]
        return max(max(dtypes.size_in_bytes(dtype), 4 * dtypes.is_float(dtype)) for dtype in types)

    def periods(self, axis: Axis) -> list[int]:
        """The constants by which the formula divides an axis, from the largest."""
        bindings = self.sref.realize.bindings
        divisions = [e for e in all_expressions(self.block.body) if isinstance(e, FloorDiv | FloorMod)]
        found = {ops.as_int(e.b) or 0 for e in divisions if substitute(e.a, bindings) is axis.var}
        return sorted((period for period in found if 1 < period < axis.size), reverse=True)

    def stride(self, access: Access, axis: Axis) -> int:
        """How many elements an access moves by for one step of an axis; 0 if it does not move."""
        if (key := (access, axis.var)) not in self._strides:
            self._strides[key] = self._stride(access, axis.var)
        return self._strides[key]

    @cached_property
    def _strides(self) -> dict[tuple[Access, Var], int]:
        return {}

    def _stride(self, access: Access, var: Var) -> int:
        known, offset, step, least = self.sref.context.known, ops.const(0, "int64"), 1, 0
        for index, size in zip(reversed(access.indices), reversed(access.buffer.shape), strict=True):
            if var in index.vars:
                offset, least = offset + ops.cast(index, "int64") * step, least or step
            step *= self.estimate(size)
        moving = known.keeping_unit_loops().exact(offset).varying({var})[0].terms if least else {}
        return abs(moving.get(var, 0)) if moving.keys() <= {var} else FAR * least

    def reach(self, buffer: Buffer, axis: Axis) -> int:
        """How many more rows of a buffer than one an instance reads, along the dimension that an axis runs over."""
        known, spans = Analyzer(), [0]
        for indices in zip(*[read.indices for read in self.inputs if read.buffer is buffer], strict=True):
            forms = [known.exact(index) for index in indices if axis.var in index.vars]
            window = sum(own.size - 1 for own in self.reduced if any(own.var in form.terms for form in forms))
            offsets = [form.constant for form in forms] or [0]
            is_irregular = len({frozenset(form.terms) for form in forms}) > 1  # as when rows are clamped
            spans.append(max(max(offsets) - min(offsets) + window, 2 * is_irregular))
        return max(spans)

    def loads_of(self, buffer: Buffer) -> float:
        """For each instance, if several rows are computed at once and share what they can."""
        reads, known = [read for read in self.inputs if read.buffer is buffer], Analyzer()
        down = self.spatial[-2].var if len(self.spatial) > 1 and len(reads) > 1 and not self.reduced else None
        rows = [{down: down + n} for n in range(ROWS_AT_ONCE)] if down is not None else [{}]
        distinct = {tuple(known.simplify(substitute(i, row)) for i in read.indices) for read in reads for row in rows}
        return len(distinct) / len(rows) if down is not None and self.reach(buffer, self.spatial[-2]) else len(reads)

    def contiguous_axis(self, access: Access) -> Axis | None:
        """The axis along which an access moves least."""
        moving = [axis for axis in self.axes if self.stride(access, axis) and axis.size > 1]
        return min(reversed(moving), key=lambda axis: self.stride(access, axis), default=None)

    def footprint(self, access: Access) -> int:
        """In elements."""
        moving = [axis for axis in self.axes if self.stride(access, axis)]
        return min(size_of(*moving), math.prod(map(self.estimate, access.buffer.shape)))

    def bytes_of(self, access: Access) -> int:
        return self.footprint(access) * dtypes.size_in_bytes(access.buffer.dtype)


def size_of(*axes: Axis) -> int:
    return math.prod(axis.size for axis in axes)


def _cost(expr: PrimExpr) -> int:
    if isinstance(expr, Call):
        return 16 if expr.op in ops.FLOAT_INTRINSICS else 2
    return 6 if isinstance(expr, Div) else int(isinstance(expr, BinaryOp | BufferLoad))
