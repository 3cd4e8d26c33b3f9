"""Functions that stand for a formula of simpler operations, and so need no node of their own."""

from __future__ import annotations

from tvmlite.ir import dtypes, ops
from tvmlite.ir.expr import Add, Mul, Operand, PrimExpr, Select
from tvmlite.ir.promotion import is_index


def ceildiv(a: Operand, b: Operand) -> PrimExpr:
    """The quotient rounded up, whatever the signs."""
    a, b = ops.match_types(a, b)
    if dtypes.is_float(a.dtype):
        return -(-a // b)
    if not (is_index(a) and is_index(b)) or None not in (ops.as_int(a), ops.as_int(b)):
        return a // b + ops.cast(a % b != 0, a.dtype)  # data may be too large to add anything to
    if _is_positive(b):
        return ops.ceildiv(a, b)
    return (
        (a + b + 1) // b
        if ops.as_int(b)
        else (a + b - Select(b < 0, ops.const(-1, b.dtype), ops.const(1, b.dtype))) // b
    )


def _is_positive(expr: PrimExpr) -> bool:
    if isinstance(expr, Add | Mul):
        return _is_positive(expr.a) and _is_positive(expr.b)
    return getattr(expr, "op", None) == "vscale" or (ops.as_int(expr) or 0) > 0


def fma(x: Operand, y: Operand, z: Operand) -> PrimExpr:
    """`x * y + z`. As in TVM, whether it rounds once or twice is not promised."""
    return ops.multiply(x, y) + z


def q_multiply_shift(x: Operand, y: Operand, q: Operand, s: Operand) -> PrimExpr:
    """`x * y / 2**q * 2**s` as an int32, with the product held in 64 bits and halves rounded up."""
    product, shift = _as(ops.convert(x), "int64") * y, _as(ops.convert(q), "int64") - s
    left, right = ops.maximum(-shift, 0), ops.maximum(shift, 0)
    return _as(((product << left) + (1 << right >> 1)) >> right, "int32")


def q_multiply_shift_per_axis(
    x: Operand,
    y: Operand,
    ls: Operand,
    rs: Operand,
    q: Operand,
    is_lshift_required: Operand,
    is_rshift_required: Operand,
) -> PrimExpr:
    """`q_multiply_shift` with the left and the right shift given apart."""
    shift = ops.if_then_else(is_lshift_required, ls, 0) - ops.if_then_else(is_rshift_required, rs, 0)
    return q_multiply_shift(x, y, q, shift)


def _as(value: PrimExpr, scalar: str) -> PrimExpr:
    return ops.cast(value, dtypes.vector(scalar, dtypes.lanes(value.dtype)))
