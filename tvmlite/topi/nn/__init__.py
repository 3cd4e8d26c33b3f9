"""The layers of neural networks."""

from typing import Any

from tvmlite.topi.nn.activation import flatten, leaky_relu, relu
from tvmlite.topi.nn.convolution import conv2d, conv2d_nchw, conv2d_nhwc, depthwise_conv2d_nchw
from tvmlite.topi.nn.linear import batch_matmul, dense, matmul
from tvmlite.topi.nn.normalization import layer_norm, log_softmax, softmax
from tvmlite.topi.nn.pooling import pool2d
from tvmlite.topi.nn.windows import pad

__all__ = [
    "batch_matmul", "conv2d", "conv2d_nchw", "conv2d_nhwc", "dense", "depthwise_conv2d_nchw", "flatten", "layer_norm",
    "leaky_relu", "log_softmax", "matmul", "pad", "pool2d", "relu", "softmax",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    raise AttributeError(f"topi.nn has no operator {name!r}; write it with te.compute")
