"""Fully connected layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tvmlite.ir.buffer import decl_buffer
from tvmlite.te.elementwise import narrowed
from tvmlite.te.products import matrix_product, product_type
from tvmlite.te.tensor import Tensor
from tvmlite.topi.utils import require_rank, require_same_sizes


def _letters(*transposed: bool) -> str:
    return "".join("T" if flag else "N" for flag in transposed)


def matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    bias: Tensor | None = None,
    out_dtype: str | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Tensor:
    """`tensor_a @ tensor_b + bias`, of type `out_dtype`."""
    name = f"T_matmul_{_letters(transpose_a, transpose_b)}"
    dtype = product_type(name, out_dtype, tensor_a, tensor_b, bias)
    product = matrix_product(
        name, tensor_a, tensor_b, transpose_a, transpose_b, dtype, "i", layout_free_placeholders=[tensor_b]
    )
    return narrowed(product if bias is None else product + bias.astype(product.dtype), dtype)


def dense(data: Tensor, weight: Tensor, bias: Tensor | None = None, out_dtype: str | None = None) -> Tensor:
    """`data @ weight.T + bias`."""
    return matmul(data, weight, bias, out_dtype, transpose_b=True)


def batch_matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    oshape: Sequence[Any] | None = None,
    out_dtype: str | None = None,
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Tensor:
    """A product for each item of the batch. As in TVM, the second matrix is transposed unless told otherwise."""
    require_rank("batch_matmul", 3, tensor_a, tensor_b)
    name = f"T_batch_matmul_{_letters(transpose_a, transpose_b)}"
    dtype = product_type(name, out_dtype, tensor_a, tensor_b)
    product = matrix_product(
        name, tensor_a, tensor_b, transpose_a, transpose_b, dtype, ["b", "i", "j"], layout_free_placeholders=[tensor_b]
    )
    if oshape is not None:
        require_same_sizes("oshape and the shape of the product", decl_buffer(oshape).shape, product.shape)
    return narrowed(product, dtype)
