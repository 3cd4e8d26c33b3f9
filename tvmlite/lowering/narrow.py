"""Offsets in 32 bits again where that is plainly enough, since a person reads those without the casts."""

from __future__ import annotations

from dataclasses import replace

from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import Add, Cast, IntImm, Mul, PrimExpr, Ramp, Sub
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.traversal import Rewriter


def narrow_offsets(func: PrimFunc) -> PrimFunc:
    """For a flattened function. An offset into a buffer of fewer than 2**31 elements is decided by its low 32 bits."""
    return func.with_body(_Narrower().stmt(func.body))


class _Narrower(Rewriter):
    def declare_buffer(self, buffer: Buffer) -> Buffer:
        (size,) = buffer.shape
        is_new = buffer not in self.buffers  # the copies of a loop declare one buffer several times
        if is_new and isinstance(size, IntImm) and dtypes.wrap(size.value, "int32") == size.value:
            self.buffers[buffer] = replace(buffer, shape=(ops.const(size.value),), elem_offset=ops.const(0))
        return super().declare_buffer(buffer)

    def access(self, buffer: Buffer, indices: tuple[PrimExpr, ...]) -> tuple[Buffer, tuple[PrimExpr, ...]]:
        buffer, (offset,) = super().access(buffer, indices)
        narrow = _low_bits(offset) if buffer.shape[0].dtype == "int32" else None
        return buffer, (offset if narrow is None else narrow,)


def _low_bits(offset: PrimExpr) -> PrimExpr | None:
    if isinstance(offset, IntImm):
        return ops.cast(offset, "int32")
    if isinstance(offset, Cast) and offset.value.dtype == "int32":
        return offset.value
    if isinstance(offset, Add | Sub | Mul | Ramp):
        a, b = map(_low_bits, offset.operands)
        return None if a is None or b is None else offset.with_operands([a, b])
    return None
