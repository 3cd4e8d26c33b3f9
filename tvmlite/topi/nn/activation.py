"""The steps between layers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tvmlite import te
from tvmlite.error import InvalidIRError
from tvmlite.ir import ops
from tvmlite.ir.expr import PrimExpr, Select
from tvmlite.te import tags
from tvmlite.te.elementwise import map_elements, tabulate
from tvmlite.te.precision import float_type, working_type
from tvmlite.te.tensor import Tensor
from tvmlite.topi.image import resize2d
from tvmlite.topi.transform import count_of, unravel
from tvmlite.topi.utils import checked_axes, require_choice, require_rank, require_same_sizes, spatial_axes


def relu(x: Tensor) -> Tensor:
    return map_elements(lambda value: ops.maximum(value, 0), x)


def leaky_relu(x: Tensor, alpha: float) -> Tensor:
    return map_elements(lambda value: Select(value > 0, value, value * alpha), x)


def prelu(x: Tensor, slope: Tensor, axis: int = 1) -> Tensor:
    """`leaky_relu` with a slope for each channel."""
    (at,) = checked_axes(axis, x.ndim)
    require_same_sizes(f"the shape of {slope.name} and the channels of {x.name}", slope.shape, [x.shape[at]])
    return tabulate("compute", x.shape, lambda *i: Select(x(*i) > 0, x(*i), x(*i) * slope(i[at])), "i", tags.BROADCAST)


def _smooth(function: Callable[[PrimExpr], PrimExpr], x: Tensor) -> Tensor:
    """A function of several steps, rounded to a 16-bit float only after the last."""
    dtype = float_type(x.dtype)
    return map_elements(lambda value: function(value.astype(working_type(dtype))).astype(dtype), x)


def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    """`x` times the normal distribution function of `x`: exact as in BERT, or by "tanh" as in GPT-2."""
    require_choice("approximate", approximate, ("none", "tanh"))
    if approximate == "tanh":
        return _smooth(lambda v: v * 0.5 * (1.0 + te.tanh(math.sqrt(2 / math.pi) * (v + 0.044715 * v * v * v))), x)
    return _smooth(lambda v: v * 0.5 * (1.0 + te.erf(v * math.sqrt(0.5))), x)


def silu(x: Tensor) -> Tensor:
    return _smooth(lambda v: v * te.sigmoid(v), x)


def softplus(x: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, or just `x` where `beta * x` is above the threshold."""
    return _smooth(lambda v: Select(v * beta > threshold, v, te.log1p(te.exp(v * beta)) / beta), x)


def flatten(data: Tensor) -> Tensor:
    """A matrix with one row for each item of the batch."""
    if not data.shape:
        raise InvalidIRError(f"flatten needs a batch axis, but {data.name} has no dimensions")
    batch, *item = data.shape
    rows: Tensor = te.compute((batch, count_of(item)), lambda i, j: data(i, *unravel(j, item)), tag=tags.INJECTIVE)
    return rows


def upsampling(
    data: Tensor,
    scale_h: Any,
    scale_w: Any,
    layout: str = "NCHW",
    method: str = "nearest_neighbor",
    align_corners: bool = False,
    output_shape: Any = None,
) -> Tensor:
    """`image.resize2d` by a factor. The method is "nearest_neighbor", "bilinear" or "bicubic"."""
    require_rank("upsampling", 4, data)

    def scaled(size: PrimExpr, factor: Any) -> Any:
        if not isinstance(factor, float) or factor.is_integer():
            return size * (int(factor) if isinstance(factor, float) else factor)
        return te.round(size.astype("float64") * factor).astype(size.dtype) if size.vars else round(int(size) * factor)  # type: ignore[call-overload]

    axes = spatial_axes(layout, 2)
    size = (
        [output_shape[n] for n in axes]
        if output_shape
        else [scaled(data.shape[n], f) for n, f in zip(axes, (scale_h, scale_w), strict=True)]
    )
    mode = "align_corners" if align_corners else "asymmetric"
    return resize2d(data, None, size, layout, method.removeprefix("bi"), mode, output_shape=output_shape)
