"""The operators that the speed benchmark times: a definition in te, and the same result from NumPy and PyTorch."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tvmlite import te, topi


@dataclass(frozen=True)
class Operator:
    tensors: list  # the inputs, then the output
    numpy: Callable  # (*inputs, out) -> result
    torch: Callable  # (torch, *inputs) -> result
    flops: int = 0  # left at zero where memory is the limit

    @property
    def func(self):
        return te.create_prim_func(self.tensors)


def inputs(*shapes, dtype="float32"):
    return [te.placeholder(shape, dtype, name) for name, shape in zip("ABG", shapes, strict=False)]


def gemm(m, n, k, dtype="float32"):
    A, B = inputs((m, k), (k, n), dtype=dtype)
    r = te.reduce_axis((0, k), "k")
    C = te.compute((m, n), lambda i, j: te.sum(A[i, r] * B[r, j], axis=r), name="C")
    flops = 2 * m * n * k * np.dtype(dtype).itemsize // 4  # in float32 terms, to compare with one peak
    return Operator(
        [A, B, C], lambda a, b, out: np.matmul(a, b, out=out), lambda t, a, b: a @ b, flops * (min(m, n) > 8)
    )


def batch_gemm(batch, m, n, k):
    A, B = inputs((batch, m, k), (batch, n, k))
    return Operator(
        [A, B, topi.nn.batch_matmul(A, B)],
        lambda a, b, out: np.matmul(a, b.mT, out=out),
        lambda t, a, b: a @ b.mT,
        2 * batch * m * n * k,
    )


def dense_relu(m, n, k):
    A, B, G = inputs((m, k), (n, k), (n,))
    return Operator(
        [A, B, G, topi.nn.relu(topi.add(topi.nn.dense(A, B), G))],
        lambda a, b, g, out: np.maximum(np.add(np.matmul(a, b.T, out=out), g, out=out), 0, out=out),
        lambda t, a, b, g: t.nn.functional.linear(a, b, g).relu_(),
        2 * m * n * k * (m > 8),
    )


def windows(image, size, stride, padding, fill=0):
    padded = np.pad(image, [(0, 0), (0, 0), (padding, padding), (padding, padding)], constant_values=fill)
    return sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]


def conv(channels, filters, side, size, stride=1):
    A, B = inputs((1, channels, side, side), (filters, channels, size, size))
    Y = topi.nn.conv2d(A, B, stride, size // 2, 1)
    return Operator(
        [A, B, Y],
        lambda a, b, out: np.einsum("ncyxrs,ocrs->noyx", windows(a, size, stride, size // 2), b, optimize=True),
        lambda t, a, b: t.nn.functional.conv2d(a, b, stride=stride, padding=size // 2),
        2 * math.prod(map(int, Y.shape)) * channels * size * size,
    )


def depthwise(channels, side):
    A, B = inputs((1, channels, side, side), (channels, 1, 3, 3))
    return Operator(
        [A, B, topi.nn.depthwise_conv2d_nchw(A, B, 1, 1, 1)],
        lambda a, b, out: np.einsum("ncyxrs,crs->ncyx", windows(a, 3, 1, 1), b[:, 0], optimize=True),
        lambda t, a, b: t.nn.functional.conv2d(a, b, padding=1, groups=channels),
    )


def max_pool(channels, side):
    (A,) = inputs((1, channels, side, side))
    return Operator(
        [A, topi.nn.pool2d(A, (3, 3), (2, 2), (1, 1), (1, 1, 1, 1), "max")],
        lambda a, out: windows(a, 3, 2, 1, -np.inf).max((4, 5)),
        lambda t, a: t.nn.functional.max_pool2d(a, 3, 2, 1),
    )


def softmax(rows, columns):
    (A,) = inputs((rows, columns))

    def numpy(a, out):
        np.exp(np.subtract(a, a.max(1, keepdims=True), out=out), out=out)
        return np.divide(out, out.sum(1, keepdims=True), out=out)

    return Operator([A, topi.nn.softmax(A)], numpy, lambda t, a: a.softmax(1))


def layer_norm(rows, columns):
    A, B, G = inputs((rows, columns), (columns,), (columns,))
    return Operator(
        [A, B, G, topi.nn.layer_norm(A, B, G, [1])],
        lambda a, b, g, out: (a - a.mean(1, keepdims=True)) / np.sqrt(a.var(1, keepdims=True) + 1e-5) * b + g,
        lambda t, a, b, g: t.nn.functional.layer_norm(a, (columns,), b, g),
    )


def attention(heads, length, width):
    A, B, G = inputs(*[(heads, length, width)] * 3)
    scores = topi.nn.softmax(topi.nn.batch_matmul(A, B) * width**-0.5)

    def numpy(q, k, v, out):
        weights = q @ k.mT * np.float32(width**-0.5)
        np.exp(weights - weights.max(2, keepdims=True), out=weights)
        return np.matmul(weights / weights.sum(2, keepdims=True), v, out=out)

    return Operator(
        [A, B, G, topi.nn.batch_matmul(scores, G, transpose_b=False)],
        numpy,
        lambda t, q, k, v: t.nn.functional.scaled_dot_product_attention(q[None], k[None], v[None])[0],
        4 * heads * length * length * width,
    )


def half_power(rows, columns):
    (A,) = inputs((rows, columns), dtype="float16")
    Y = te.compute(A.shape, lambda i, j: te.exp(te.log(A[i, j]) * 0.5), name="Y")
    return Operator(
        [A, Y], lambda a, out: np.exp(np.log(a) * np.float16(0.5), out=out), lambda t, a: a.log().mul_(0.5).exp_()
    )


def gelu(count):
    (A,) = inputs((count,))
    Y = te.compute(
        A.shape, lambda i: 0.5 * A[i] * (1 + te.tanh(0.7978845608 * (A[i] + 0.044715 * A[i] * A[i] * A[i]))), name="Y"
    )
    return Operator(
        [A, Y],
        lambda a, out: 0.5 * a * (1 + np.tanh(0.7978845608 * (a + 0.044715 * a * a * a))),
        lambda t, a: t.nn.functional.gelu(a, approximate="tanh"),
    )


def blur(height, width):
    (A,) = inputs((height + 2, width + 2))
    X = te.compute((height + 2, width), lambda i, j: A[i, j] + A[i, j + 1] + A[i, j + 2], name="X")
    Y = te.compute((height, width), lambda i, j: X[i, j] + X[i + 1, j] + X[i + 2, j], name="Y")

    def by_slices(a):
        across = a[:, :-2] + a[:, 1:-1] + a[:, 2:]
        return across[:-2] + across[1:-1] + across[2:]

    return Operator([A, Y], lambda a, out: by_slices(a), lambda t, a: by_slices(a))


def add(*shape):
    A, B = inputs(shape, shape)
    return Operator([A, B, topi.add(A, B)], lambda a, b, out: np.add(a, b, out=out), lambda t, a, b: a + b)


def transpose(rows, columns):
    (A,) = inputs((rows, columns))
    return Operator([A, topi.transpose(A)], lambda a, out: np.copyto(out, a.T) or out, lambda t, a: a.T.contiguous())


def total(shape, axis):
    (A,) = inputs(shape)
    return Operator([A, topi.sum(A, axis)], lambda a, out: a.sum(axis, out=out), lambda t, a: a.sum(axis))


def argmax(rows, columns):
    (A,) = inputs((rows, columns))
    return Operator([A, topi.argmax(A, 1)], lambda a, out: a.argmax(1), lambda t, a: a.argmax(1))


SUITE = {
    "gemm 1024": (gemm, 1024, 1024, 1024),
    "gemm 4096": (gemm, 4096, 4096, 4096),
    "gemm 128": (gemm, 128, 128, 128),
    "gemm prime 509x251x1021": (gemm, 509, 251, 1021),
    "gemm thin 4096x16x512": (gemm, 4096, 16, 512),
    "gemm thin 8x2048x2048": (gemm, 8, 2048, 2048),
    "gemm deep 64x64x16384": (gemm, 64, 64, 16384),
    "gemm tiny 7x9x11": (gemm, 7, 9, 11),
    "gemm float64 512": (gemm, 512, 512, 512, "float64"),
    "vector x matrix 2048": (gemm, 1, 2048, 2048),
    "matrix x vector 2048": (gemm, 2048, 1, 2048),
    "batch gemm 12x128x128x64": (batch_gemm, 12, 128, 128, 64),
    "dense relu 128x3072x768": (dense_relu, 128, 3072, 768),
    "dense relu 4x3072x768": (dense_relu, 4, 3072, 768),
    "attention 12x256x64": (attention, 12, 256, 64),
    "conv 3x3 64x56x56": (conv, 64, 64, 56, 3),
    "conv 3x3 512x7x7": (conv, 512, 512, 7, 3),
    "conv 1x1 256x14x14": (conv, 256, 1024, 14, 1),
    "conv 7x7 stride 2": (conv, 3, 64, 224, 7, 2),
    "depthwise 144x56x56": (depthwise, 144, 56),
    "max pool 64x112x112": (max_pool, 64, 112),
    "softmax 256x1024": (softmax, 256, 1024),
    "softmax 16384x10": (softmax, 16384, 10),
    "layer norm 512x768": (layer_norm, 512, 768),
    "gelu 1M": (gelu, 1 << 20),
    "float16 power 31M": (half_power, 1024, 30522),
    "blur 2048": (blur, 2048, 2048),
    "add 4M": (add, 2048, 2048),
    "add 3x5": (add, 3, 5),
    "transpose 2000x1500": (transpose, 2000, 1500),
    "sum of rows 2048": (total, (2048, 2048), 1),
    "sum of columns 2048": (total, (2048, 2048), 0),
    "sum of all 4M": (total, (2048, 2048), (0, 1)),
    "argmax 512x1000": (argmax, 512, 1000),
}
