"""sum, max and min over reduce axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tvmlite.analysis.reductions import combine
from tvmlite.ir import ops
from tvmlite.ir.expr import Add, BinaryOp, Max, Min, PrimExpr
from tvmlite.te.tensor import Axis, Reduce


def _reducer(combiner: type[BinaryOp], identity: Callable[[str], PrimExpr]) -> Callable[..., PrimExpr]:
    def reducer(expr: Any, *others: Any, axis: Any = None) -> PrimExpr:
        """Reduce over `axis`; with no axis, combine the operands."""
        if axis is None and len(others) == 1 and isinstance(others[0], list | tuple):
            axis, others = others[0], ()
        source = ops.convert(expr)
        if axis is None:
            return combine(combiner, source, reducer(*others)) if others else source
        axes: tuple[Axis, ...] = tuple(axis) if isinstance(axis, list | tuple) else (axis,)
        return Reduce(combiner, identity(source.dtype), source, axes)

    return reducer


sum = _reducer(Add, lambda dtype: ops.const(0, dtype))
max = _reducer(Max, ops.min_value)
min = _reducer(Min, ops.max_value)
