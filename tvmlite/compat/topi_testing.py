"""TVM's `topi.testing`: NumPy references that scripts compare their kernels with."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tvmlite.topi.nn.windows import get_pad_tuple

__all__ = [
    "conv2d_nchw_python", "conv2d_nhwc_python", "depthwise_conv2d_python_nchw", "log_softmax_python", "softmax_python",
]  # fmt: skip


def conv2d_nchw_python(
    a_np: NDArray[Any], w_np: NDArray[Any], stride: Any, padding: Any, groups: int = 1
) -> NDArray[Any]:
    top, left, bottom, right = get_pad_tuple(padding, w_np.shape[2:])
    down, across = np.broadcast_to(stride, 2)
    padded = np.pad(a_np, ((0, 0), (0, 0), (top, bottom), (left, right)))
    windows = sliding_window_view(padded, w_np.shape[2:], (2, 3))[:, :, ::down, ::across]
    pairs = zip(np.split(windows, groups, 1), np.split(w_np, groups), strict=True)
    return np.concatenate([np.einsum("nchwij,ocij->nohw", x, w, optimize=True) for x, w in pairs], 1)


def conv2d_nhwc_python(
    a_np: NDArray[Any], w_np: NDArray[Any], stride: Any, padding: Any, groups: int = 1
) -> NDArray[Any]:
    image, weights = a_np.transpose(0, 3, 1, 2), w_np.transpose(3, 2, 0, 1)
    return conv2d_nchw_python(image, weights, stride, padding, groups).transpose(0, 2, 3, 1)


def depthwise_conv2d_python_nchw(
    input_np: NDArray[Any], filter_np: NDArray[Any], stride: Any, padding: Any
) -> NDArray[Any]:
    return conv2d_nchw_python(input_np, filter_np.reshape(-1, 1, *filter_np.shape[2:]), stride, padding, len(filter_np))


def log_softmax_python(a_np: NDArray[Any], axis: int = 1) -> NDArray[Any]:
    return np.subtract(a_np, np.logaddexp.reduce(a_np, axis, keepdims=True))  # type: ignore[no-any-return]


def softmax_python(a_np: NDArray[Any], axis: int = 1) -> NDArray[Any]:
    return np.exp(log_softmax_python(a_np, axis))  # type: ignore[no-any-return]
