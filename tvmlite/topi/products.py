"""Matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tvmlite import te
from tvmlite.error import InvalidIRError
from tvmlite.ir.expr import PrimExpr
from tvmlite.te.elementwise import broadcast_shape, stretched
from tvmlite.te.tensor import Tensor
from tvmlite.topi.utils import require_rank, require_same_sizes


def matrix_product(
    name: str, a: Tensor, b: Tensor, flip_a: bool, flip_b: bool, dtype: str | None, loops: Sequence[str], **attrs: Any
) -> Tensor:
    """`a @ b` over the last two axes, either pair perhaps transposed. The axes before them broadcast."""
    if min(a.ndim, b.ndim) < 2:
        raise InvalidIRError(f"{name} needs matrices, but the shapes are {list(a.shape)} and {list(b.shape)}")

    def ordered(row: PrimExpr, column: PrimExpr, flip: bool) -> tuple[PrimExpr, PrimExpr]:
        return (column, row) if flip else (row, column)

    rows, depth = ordered(a.shape[-2], a.shape[-1], flip_a)
    other_depth, columns = ordered(b.shape[-2], b.shape[-1], flip_b)
    require_same_sizes(f"the inner sizes of {a.name} and {b.name} in {name}", [depth], [other_depth])
    batch = broadcast_shape(name, a.shape[:-2], b.shape[:-2])
    k = te.reduce_axis((0, depth), "k")

    def formula(*index: PrimExpr) -> Any:
        *outer, i, j = index
        x = a(*stretched(outer, batch, a.shape[:-2]), *ordered(i, k, flip_a))
        y = b(*stretched(outer, batch, b.shape[:-2]), *ordered(k, j, flip_b))
        return te.sum(x.astype(dtype) * y.astype(dtype) if dtype else x * y, axis=k)

    product: Tensor = te.compute([*batch, rows, columns], formula, name, attrs=attrs, varargs_names=loops)
    return product


def matmul(a: Tensor, b: Tensor, transp_a: bool = False, transp_b: bool = False) -> Tensor:
    require_rank("matmul", 2, a, b)
    return matrix_product("T_matmul", a, b, transp_a, transp_b, None, ["ax0", "ax1"])
