"""Every access becomes one 64-bit offset into a flat buffer."""

from __future__ import annotations

from dataclasses import replace

from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import PrimExpr, Ramp
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import DeclBuffer
from tvmlite.ir.traversal import Rewriter
from tvmlite.lowering.simplify import simplify_function


def flatten_buffers(func: PrimFunc) -> PrimFunc:
    flattener = _Flattener()
    views = [flattener.declare_buffer(buffer) for buffer in func.buffers]
    body = flattener.stmt(func.body)
    for view in reversed(views):
        body = DeclBuffer(view, body)
    return simplify_function(func.with_body(body))


class _Flattener(Rewriter):
    def declare_buffer(self, buffer: Buffer) -> Buffer:
        if buffer not in self.buffers:
            size = self.expr(buffer.span("int64") + buffer.elem_offset)
            self.buffers[buffer] = replace(
                buffer,
                shape=(ops.cast(size, "int64"),),
                strides=(),
                elem_offset=ops.const(0, "int64"),
                offset_factor=1,
                axis_separators=(),
            )
        return self.buffers[buffer]

    def access(self, buffer: Buffer, indices: tuple[PrimExpr, ...]) -> tuple[Buffer, tuple[PrimExpr, ...]]:
        if indices and isinstance(ramp := indices[-1], Ramp):
            step = ops.cast(ramp.stride, "int64") * buffer.effective_strides("int64")[-1]
            offset: PrimExpr = Ramp(buffer.offset_of((*indices[:-1], ramp.base), "int64"), step, ramp.lanes)
        else:
            offset = buffer.offset_of(indices, "int64")
        return self.declare_buffer(buffer), (offset,)
