"""Sums of products: what `@`, dense layers, convolutions and einsum have in common."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from tvmlite.error import InvalidIRError
from tvmlite.ir import dtypes, ops
from tvmlite.ir.expr import PrimExpr
from tvmlite.te import reducers
from tvmlite.te.axes import Axis, reduce_axis
from tvmlite.te.elementwise import broadcast_shape, narrowed, note_on_namesakes, same_size, stretched
from tvmlite.te.operations import compute
from tvmlite.te.precision import common_type, working_type
from tvmlite.te.tensor import Tensor


def product_type(name: str, out_dtype: str | None, data: Tensor, *weights: Tensor | None) -> str:
    """The type of a layer's result: `out_dtype`, or that of float data, or else one that holds the weights too."""
    operands = [data, *[tensor for tensor in weights if tensor is not None]]
    if others := [type(operand).__name__ for operand in operands if not isinstance(operand, Tensor)]:
        raise TypeError(f"{name} takes te tensors, not {others[0]}; bind a placeholder's array with jit's constants")
    if out_dtype is None or out_dtype == "":
        return data.dtype if dtypes.is_float(data.dtype) else common_type(*[tensor.dtype for tensor in operands])
    dtype = dtypes.normalize(out_dtype)
    for tensor in operands:
        if dtypes.is_float(tensor.dtype) and not dtypes.is_float(dtype):
            raise InvalidIRError(
                f"{name} in {dtype} would truncate the {tensor.dtype} elements of {tensor.name}; "
                "cast that tensor or the result yourself"
            )
    return dtype


def sum_of_products(factors: Sequence[PrimExpr], axes: Sequence[Axis], dtype: str) -> Any:
    """The formula for a result of type `dtype`. It is wider for a 16-bit float, so `narrowed` must follow."""
    term = reduce(ops.multiply, [factor.astype(working_type(dtype)) for factor in factors])
    if not axes:
        return term
    return (reducers.some if dtypes.is_bool(dtype) else reducers.sum)(term, axis=list(axes))


def matrix_product(
    name: str, a: Tensor, b: Tensor, flip_a: bool, flip_b: bool, dtype: str, loops: str | list[str], **attrs: Any
) -> Tensor:
    """`a @ b` by `sum_of_products`, either pair of last axes perhaps transposed. The axes before them broadcast.

    As in NumPy, a vector stands for one row on the left or one column on the right, and the result lacks that axis.
    `loops` are the names of the loops, or what they all start with.
    """
    if not (a.ndim and b.ndim):
        raise InvalidIRError(
            f"{name} needs vectors or matrices, but the shapes are {list(a.shape)} and {list(b.shape)}"
        )

    def turned(pair: Sequence[PrimExpr], flip: bool) -> Sequence[PrimExpr]:
        return pair[::-1] if flip else pair

    *rows, depth = turned(a.shape[-2:], flip_a)
    other_depth, *columns = turned(b.shape[-2:], flip_b)
    if not same_size(depth, other_depth):
        raise InvalidIRError(
            f"the inner sizes of {a.name} and {b.name} in {name} must agree, but are {depth} and {other_depth}"
            + note_on_namesakes(depth, other_depth)
        )
    batch = broadcast_shape(name, a.shape[:-2], b.shape[:-2])
    shape, k = [*batch, *rows, *columns], reduce_axis((0, depth), "k")

    def formula(*index: PrimExpr) -> Any:
        outer, inner = index[: len(batch)], index[len(batch) :]
        x = a(*stretched(outer, batch, a.shape[:-2]), *turned([*inner[: len(rows)], k], flip_a))
        y = b(*stretched(outer, batch, b.shape[:-2]), *turned([k, *inner[len(rows) :]], flip_b))
        return sum_of_products([x, y], [k], dtype)

    names = [f"{loops}{n}" for n in range(len(shape))] if isinstance(loops, str) else loops
    product: Tensor = compute(shape, formula, name, "matmul", attrs, names)
    return product


def matmul(a: Tensor, b: Tensor, transp_a: bool = False, transp_b: bool = False) -> Tensor:
    """NumPy's `a @ b`, of either operand or its transpose."""
    dtype = common_type(a.dtype, b.dtype)
    return narrowed(matrix_product("T_matmul", a, b, transp_a, transp_b, dtype, "ax"), dtype)
