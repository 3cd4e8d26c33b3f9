"""Convolutions of images. Each is two blocks: the padding, and the sums."""

from __future__ import annotations

from typing import Any

from tvmlite import te
from tvmlite.error import InvalidIRError
from tvmlite.ir.expr import PrimExpr
from tvmlite.te.tensor import Tensor
from tvmlite.topi.nn.windows import Window, image_axes, padded, windows
from tvmlite.topi.utils import require_rank, require_same_sizes

_KERNEL_LAYOUTS = {"NCHW": "OIHW", "NHWC": "HWIO"}


def _padded_image(
    name: str, image: Tensor, layout: str, kernel: Any, stride: Any, padding: Any, dilation: Any
) -> tuple[Tensor, Window, Window]:
    h, w = image_axes(layout)
    down, across = windows((image.shape[h], image.shape[w]), kernel, stride, dilation, padding)
    return padded(name, image, {h: (down.before, down.after), w: (across.before, across.after)}, 0, "i"), down, across


def conv2d(
    input: Tensor,
    filter: Tensor,
    strides: Any,
    padding: Any,
    dilation: Any,
    data_layout: str = "NCHW",
    kernel_layout: str = "",
    out_dtype: str | None = None,
) -> Tensor:
    """A convolution in NCHW or NHWC. The kernel is OIHW or HWIO to match, unless `kernel_layout` says otherwise."""
    require_rank("conv2d", 4, input, filter)
    image_axes(data_layout)
    kernel_layout = kernel_layout or _KERNEL_LAYOUTS[data_layout]
    if sorted(kernel_layout) != sorted("OIHW"):
        raise InvalidIRError(f"a kernel layout is an order of the letters OIHW, not {kernel_layout!r}")
    size = dict(zip(data_layout, input.shape, strict=True))
    taps = dict(zip(kernel_layout, filter.shape, strict=True))
    require_same_sizes(f"the input channels of {input.name} and {filter.name}", [size["C"]], [taps["I"]])
    kernel = taps["H"], taps["W"]
    image, down, across = _padded_image("pad_temp", input, data_layout, kernel, strides, padding, dilation)
    dtype = out_dtype or input.dtype
    rc, ry, rx = (te.reduce_axis((0, taps[d]), name) for d, name in zip("IHW", ("rc", "ry", "rx"), strict=True))

    def formula(*index: PrimExpr) -> Any:
        out = dict(zip(data_layout, index, strict=True))
        pixel = {"N": out["N"], "C": rc, "H": down.at(out["H"], ry), "W": across.at(out["W"], rx)}
        weight = {"O": out["C"], "I": rc, "H": ry, "W": rx}
        x, y = image(*map(pixel.get, data_layout)), filter(*map(weight.get, kernel_layout))
        return te.sum(x.astype(dtype) * y.astype(dtype), axis=[rc, ry, rx] if data_layout == "NCHW" else [ry, rx, rc])

    shape = {"N": size["N"], "C": taps["O"], "H": down.positions, "W": across.positions}
    loops = [{"N": "nn", "C": "ff", "H": "yy", "W": "xx"}[d] for d in data_layout]
    name = f"conv2d_{data_layout.lower()}"
    attrs = {"layout_free_placeholders": [filter]} if data_layout == "NHWC" else {}
    result: Tensor = te.compute([shape[d] for d in data_layout], formula, name, name, attrs, loops)
    return result


def conv2d_nchw(
    Input: Tensor, Filter: Tensor, stride: Any, padding: Any, dilation: Any, out_dtype: str | None = None
) -> Tensor:
    return conv2d(Input, Filter, stride, padding, dilation, "NCHW", out_dtype=out_dtype)


def conv2d_nhwc(
    Input: Tensor, Filter: Tensor, stride: Any, padding: Any, dilation: Any, out_dtype: str | None = "float32"
) -> Tensor:
    return conv2d(Input, Filter, stride, padding, dilation, "NHWC", out_dtype=out_dtype)


def depthwise_conv2d_nchw(
    Input: Tensor, Filter: Tensor, stride: Any, padding: Any, dilation: Any, out_dtype: str | None = None
) -> Tensor:
    """Each channel convolved with its own filters. `Filter` is (channels, filters for each, height, width)."""
    require_rank("depthwise_conv2d_nchw", 4, Input, Filter)
    channels, each, *kernel = Filter.shape
    require_same_sizes(f"the channels of {Input.name} and {Filter.name}", [Input.shape[1]], [channels])
    image, down, across = _padded_image("PaddedInput", Input, "NCHW", kernel, stride, padding, dilation)
    dtype = out_dtype or Input.dtype
    di, dj = te.reduce_axis((0, down.taps), "di"), te.reduce_axis((0, across.taps), "dj")

    def formula(b: PrimExpr, c: PrimExpr, i: PrimExpr, j: PrimExpr) -> Any:
        x, y = image(b, c // each, down.at(i, di), across.at(j, dj)), Filter(c // each, c % each, di, dj)
        return te.sum(x.astype(dtype) * y.astype(dtype), axis=[di, dj])

    shape = Input.shape[0], channels * each, down.positions, across.positions
    result: Tensor = te.compute(shape, formula, "DepthwiseConv2d", "depthwise_conv2d_nchw")
    return result
