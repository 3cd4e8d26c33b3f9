"""Masks: a score is replaced by minus infinity or the lowest float, so that its weight `exp(score)` is exactly zero."""

from __future__ import annotations

from collections.abc import Sequence

from tvmlite.analysis.products import is_exponential
from tvmlite.arith.analyzer import negated
from tvmlite.ir import dtypes, ops
from tvmlite.ir.expr import Add, Call, Cast, Div, FloatImm, Mul, PrimExpr, Sub

_SCALES = (1e-3, 1e3)
_BELOW_ANY_SCORE = -1e30  # even once it is scaled, which the lowest float16 is not


def is_mask(expr: PrimExpr) -> bool:
    return isinstance(expr, FloatImm) and expr.value <= dtypes.finite_range(expr.dtype)[0]


def is_masked_weight(expr: PrimExpr) -> bool:
    """What `through_mask` gives for the zero weight. Its one operand is the mask."""
    return isinstance(expr, Call) and expr.op == "masked"


def through_mask(expr: PrimExpr, operands: Sequence[PrimExpr]) -> PrimExpr | None:
    """What `expr` is on these operands, if that is a mask or a masked weight whatever the others are."""
    first, last = operands[0], operands[-1]
    if is_exponential(expr) and is_mask(first):
        return Call(expr.dtype, "masked", (first,))
    if is_masked_weight(first) and (
        isinstance(expr, Mul | Div) or (isinstance(expr, Cast) and dtypes.is_float(expr.dtype))
    ):
        return first
    if is_masked_weight(last) and isinstance(expr, Mul):
        return last
    is_scaled = isinstance(last, FloatImm) and _SCALES[0] <= last.value <= _SCALES[1]
    is_scaled &= isinstance(first, FloatImm) and first.value < _BELOW_ANY_SCORE
    if is_mask(first) and (isinstance(expr, Add | Sub) or (isinstance(expr, Mul | Div) and is_scaled)):
        return None if isinstance(expr, Sub) and is_mask(last) else first
    return last if is_mask(last) and isinstance(expr, Add) else None


def where_unmasked(score: PrimExpr) -> list[PrimExpr]:
    """Tests that all hold wherever `score` is no mask."""
    if score.is_choice:
        test, a, b = score.operands
        if is_mask(a) or is_mask(b):
            return [*ops.conjuncts(negated(test) if is_mask(a) else test), *where_unmasked(b if is_mask(a) else a)]
    elif isinstance(score, Add | Sub | Mul | Div):
        mask, found = ops.const(float("-inf"), score.dtype) if dtypes.is_float(score.dtype) else score, []
        for side, operands in ((score.a, (mask, score.b)), (score.b, (score.a, mask))):
            found += where_unmasked(side) if through_mask(score, operands) is mask else []
        return found
    return []
