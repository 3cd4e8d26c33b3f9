"""Tensor expressions with TVM's names for their blocks. Each function returns the arguments of `create_prim_func`."""

from __future__ import annotations

from typing import Any

from tvmlite import te, topi

__all__ = ["batch_matmul_nkkm", "conv2d_nhwc", "matmul", "matmul_relu"]

Arguments = tuple[te.Tensor, te.Tensor, te.Tensor]


def matmul(n: int, m: int, k: int, in_dtype: str = "float32", out_dtype: str = "float32") -> Arguments:
    A, B = te.placeholder((n, k), in_dtype, "A"), te.placeholder((k, m), in_dtype, "B")
    r = te.reduce_axis((0, k), "k")
    return A, B, te.compute((n, m), lambda i, j: te.sum(A[i, r].astype(out_dtype) * B[r, j].astype(out_dtype), r), "C")


def matmul_relu(n: int, m: int, k: int, in_dtype: str = "float32", out_dtype: str = "float32") -> Arguments:
    A, B, C = matmul(n, m, k, in_dtype, out_dtype)
    return A, B, te.compute(C.shape, lambda i0, i1: te.max(C[i0, i1], te.const(0, out_dtype)))


def batch_matmul_nkkm(
    B: int, N: int, M: int, K: int, in_dtype: str = "float32", out_dtype: str = "float32"
) -> Arguments:
    X, Y = te.placeholder((B, N, K), in_dtype, "X"), te.placeholder((B, K, M), in_dtype, "Y")
    k = te.reduce_axis((0, K), "k")

    def element(b: Any, i: Any, j: Any) -> Any:
        return te.sum(X[b, i, k].astype(out_dtype) * Y[b, k, j].astype(out_dtype), k)

    return X, Y, te.compute((B, N, M), element, "Z")


def conv2d_nhwc(
    N: int, H: int, W: int, CI: int, CO: int, kernel_size: int, stride: int = 1, padding: int = 0, dilation: int = 1,
    groups: int = 1, in_dtype: str = "float32", out_dtype: str = "float32",
) -> Arguments:  # fmt: skip
    inputs = te.placeholder((N, H, W, CI), in_dtype, "inputs")
    weight = te.placeholder((kernel_size, kernel_size, CI // groups, CO), in_dtype, "weight")
    padded = topi.nn.pad(inputs, [0, padding, padding, 0], name="PadInput")
    rh, rw = te.reduce_axis((0, kernel_size), "rh"), te.reduce_axis((0, kernel_size), "rw")
    rc = te.reduce_axis((0, CI // groups), "rc")
    rows, columns = ((size + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1 for size in (H, W))

    def element(n: Any, h: Any, w: Any, co: Any) -> Any:
        channel = co // (CO // groups) * (CI // groups) + rc
        value = padded[n, h * stride + rh * dilation, w * stride + rw * dilation, channel]
        return te.sum(value.astype(out_dtype) * weight[rh, rw, rc, co].astype(out_dtype), [rh, rw, rc])

    return inputs, weight, te.compute((N, rows, columns, CO), element, "conv2d_nhwc")
