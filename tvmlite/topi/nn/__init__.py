"""The layers of neural networks."""

from typing import Any

from tvmlite.topi.nn.activation import flatten, gelu, leaky_relu, prelu, relu, silu, softplus, upsampling
from tvmlite.topi.nn.convolution import (
    conv,
    conv1d,
    conv1d_ncw,
    conv1d_nwc,
    conv1d_transpose_ncw,
    conv2d,
    conv2d_nchw,
    conv2d_nhwc,
    conv2d_transpose_nchw,
    conv3d_ncdhw,
    depthwise_conv2d_nchw,
    depthwise_conv2d_nhwc,
    group_conv2d_nchw,
    group_conv2d_nhwc,
)  # fmt: skip
from tvmlite.topi.nn.linear import batch_matmul, dense, matmul
from tvmlite.topi.nn.normalization import batch_norm, group_norm, instance_norm, layer_norm, rms_norm
from tvmlite.topi.nn.padding import dilate, pad
from tvmlite.topi.nn.pooling import adaptive_pool, adaptive_pool1d, adaptive_pool3d, global_pool, pool1d, pool2d, pool3d
from tvmlite.topi.nn.probabilities import log_softmax, softmax
from tvmlite.topi.nn.windows import get_pad_tuple

__all__ = [
    "adaptive_pool", "adaptive_pool1d", "adaptive_pool3d", "batch_matmul", "batch_norm", "conv", "conv1d", "conv1d_ncw",
    "conv1d_nwc", "conv1d_transpose_ncw", "conv2d", "conv2d_nchw", "conv2d_nhwc", "conv2d_transpose_nchw",
    "conv3d_ncdhw", "dense", "depthwise_conv2d_nchw", "depthwise_conv2d_nhwc", "dilate", "flatten", "gelu",
    "get_pad_tuple", "global_pool", "group_conv2d_nchw", "group_conv2d_nhwc", "group_norm", "instance_norm",
    "layer_norm", "leaky_relu", "log_softmax", "matmul", "pad", "pool1d", "pool2d", "pool3d", "prelu", "relu",
    "rms_norm", "silu", "softmax", "softplus", "upsampling",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    raise AttributeError(f"topi.nn has no operator {name!r}; write it with te.compute")
