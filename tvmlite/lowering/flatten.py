"""Every access becomes one 64-bit offset into a flat buffer."""

from __future__ import annotations

import math
from dataclasses import replace

from tvmlite.arith.analyzer import Analyzer
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import PrimExpr, Ramp
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import Allocate, DeclBuffer
from tvmlite.ir.traversal import Rewriter, walk
from tvmlite.lowering.simplify import simplify_function

_TOO_MANY_BYTES = 1 << 62


def flatten_buffers(func: PrimFunc) -> PrimFunc:
    flattener = _Flattener({part.buffer for part in walk(func.body) if isinstance(part, Allocate)})
    views = [flattener.declare_buffer(buffer) for buffer in func.buffers]
    body = flattener.stmt(func.body)
    for view in reversed(views):
        body = DeclBuffer(view, body)
    return simplify_function(func.with_body(body))


def without_overflow(size: PrimExpr, buffer: Buffer) -> PrimExpr:
    """A size that would wrap around becomes one that no allocator grants."""
    most, known = _TOO_MANY_BYTES // dtypes.size_in_bytes(buffer.dtype), Analyzer()
    factors = (buffer.shape[0], buffer.strides[0]) if buffer.strides else buffer.shape
    if math.prod(max(known.bounds_of(factor)[1], 0) for factor in factors) < most:
        return size
    estimate = ops.product(ops.cast(factor, "float64") for factor in factors)
    return ops.if_then_else(estimate < float(most), size, ops.const(most, "int64"))


class _Flattener(Rewriter):
    def __init__(self, temporaries: set[Buffer]) -> None:
        super().__init__()
        self.temporaries = temporaries

    def declare_buffer(self, buffer: Buffer) -> Buffer:
        if buffer not in self.buffers:
            size = ops.cast(buffer.span("int64") + buffer.elem_offset, "int64")
            size = self.expr(without_overflow(size, buffer) if buffer in self.temporaries else size)
            self.buffers[buffer] = replace(
                buffer,
                shape=(size,),
                strides=(),
                elem_offset=ops.const(0, "int64"),
                offset_factor=1,
                axis_separators=(),
            )
        return self.buffers[buffer]

    def access(self, buffer: Buffer, indices: tuple[PrimExpr, ...]) -> tuple[Buffer, tuple[PrimExpr, ...]]:
        if indices and isinstance(ramp := indices[-1], Ramp):
            step = ops.cast(ramp.stride, "int64") * buffer.effective_strides("int64")[-1]
            offset: PrimExpr = Ramp(buffer.element_offset((*indices[:-1], ramp.base), "int64"), step, ramp.lanes)
        else:
            offset = buffer.element_offset(indices, "int64")
        return self.declare_buffer(buffer), (offset,)
