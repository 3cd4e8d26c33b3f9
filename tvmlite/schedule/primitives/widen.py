"""Holding a temporary in a wider type, so that its readers need not convert it again and again."""

from __future__ import annotations

from tvmlite.analysis.products import is_widening
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import BufferLoad, Cast, PrimExpr, Var
from tvmlite.ir.traversal import Rewriter
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockLike
from tvmlite.schedule.primitive import primitive
from tvmlite.schedule.primitives.storage import written_temporary
from tvmlite.schedule.rewrite import blocks
from tvmlite.schedule.state import State


@primitive("Widen")
def widen(state: State, block: BlockLike, buffer_index: int | str | Buffer, dtype: str) -> None:
    """Store the temporary that `block` writes as `dtype`, which holds all its values. Reads must be casts."""
    sref = state.nested_block(block)
    old = written_temporary(state, sref, buffer_index, "type")
    blocks.require_plain_accesses(state.func.body, old, "change its type")
    if dtype not in dtypes.SCALARS or dtypes.lanes(old.dtype) > 1 or not is_widening(Cast(dtype, Var("x", old.dtype))):
        raise ScheduleError(f"{dtype!r:.60} is no type that holds every {old.dtype}", at=[sref.stmt])
    widener = _Widener(old, old.like(old.name, dtype=dtype))
    state.func = state.func.with_body(blocks.rewrite_users(state.func.body, old.data, widener.header))


class _Widener(Rewriter):
    def __init__(self, old: Buffer, new: Buffer) -> None:
        super().__init__(buffers={old: new})
        self.old = old

    def compound(self, expr: PrimExpr) -> PrimExpr:
        if isinstance(expr, Cast) and isinstance(expr.value, BufferLoad) and expr.value.buffer is self.old:
            load = super().compound(expr.value)
            return ops.cast(load, expr.dtype)
        if isinstance(expr, BufferLoad) and expr.buffer is self.old:
            raise ScheduleError(f"`{expr}` is used as {expr.dtype}, and not through a cast")
        return super().compound(expr)
