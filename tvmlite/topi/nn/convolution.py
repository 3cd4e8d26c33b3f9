"""Convolutions. Each is a block that pads and a block that sums."""

from __future__ import annotations

from typing import Any

from tvmlite import te
from tvmlite.error import InvalidIRError
from tvmlite.ir import ops
from tvmlite.ir.expr import PrimExpr
from tvmlite.te.elementwise import narrowed, tabulate
from tvmlite.te.products import product_type, sum_of_products
from tvmlite.te.tensor import Tensor
from tvmlite.topi.nn.padding import dilate, padded
from tvmlite.topi.nn.windows import per_axis, windows, with_margins
from tvmlite.topi.utils import require_rank, require_same_sizes, spatial_axes

_LOOPS = {"N": "nn", "C": "ff", "D": "zz", "H": "yy", "W": "xx"}


def conv(
    inp: Tensor,
    filt: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    data_layout: str,
    kernel_layout: str = "",
    out_dtype: str | None = None,
) -> Tensor:
    """A convolution along one to three axes. The kernel is like OIHW for NCHW and HWIO for NHWC, unless told."""
    rank = max(min(len(data_layout) - 2, 3), 1)
    name = f"{'group_' * (groups != 1)}conv{rank}d_{data_layout.lower()}"
    axes = spatial_axes(data_layout, rank)
    require_rank(f"conv{rank}d", rank + 2, inp, filt)
    space = "".join(data_layout[n] for n in axes)
    channels_first = data_layout.index("C") < axes[0]
    kernel_layout = kernel_layout or (f"OI{space}" if channels_first else f"{space}IO")
    if sorted(kernel_layout) != sorted(f"OI{space}"):
        raise InvalidIRError(f"a kernel layout is an order of the letters OI{space}, not {kernel_layout!r}")
    size = dict(zip(data_layout, inp.shape, strict=True))
    taps = dict(zip(kernel_layout, filt.shape, strict=True))
    if groups < 1 or ops.as_int(taps["O"] % groups) != 0:
        raise InvalidIRError(f"the {taps['O']} filters of {filt.name} cannot form {groups} equal group(s)")
    require_same_sizes(f"the input channels of {inp.name} and {filt.name}", [size["C"]], [taps["I"] * groups])
    sliding = windows([size[d] for d in space], [taps[d] for d in space], stride, dilation, padding)
    image = with_margins("pad_temp", inp, dict(zip(axes, sliding, strict=True)), 0, "i")
    window, dtype = dict(zip(space, sliding, strict=True)), product_type(name, out_dtype, inp, filt)
    rc = te.reduce_axis((0, taps["I"]), "rc")
    tap = {d: te.reduce_axis((0, taps[d]), f"r{_LOOPS[d][0]}") for d in space}

    def formula(*index: PrimExpr) -> Any:
        out = dict(zip(data_layout, index, strict=True))
        channel = rc if groups == 1 else out["C"] // (taps["O"] // groups) * taps["I"] + rc
        pixel = {"N": out["N"], "C": channel, **{d: window[d].at(out[d], tap[d]) for d in space}}
        weight = {"O": out["C"], "I": rc, **tap}
        factors = [image(*map(pixel.get, data_layout)), filt(*map(weight.get, kernel_layout))]
        return sum_of_products(factors, [rc, *tap.values()] if channels_first else [*tap.values(), rc], dtype)

    shape = {"N": size["N"], "C": taps["O"], **{d: window[d].positions for d in space}}
    loops = [_LOOPS[d] for d in data_layout]
    attrs = {} if channels_first else {"layout_free_placeholders": [filt]}
    return narrowed(te.compute([shape[d] for d in data_layout], formula, name, name, attrs, loops), dtype)


def conv1d(
    data: Tensor,
    kernel: Tensor,
    strides: Any = 1,
    padding: Any = "VALID",
    dilation: Any = 1,
    data_layout: str = "NCW",
    kernel_layout: str = "",
    out_dtype: str | None = None,
    *,
    groups: int = 1,
) -> Tensor:
    spatial_axes(data_layout, 1)
    return conv(data, kernel, strides, padding, dilation, groups, data_layout, kernel_layout, out_dtype)


def conv1d_ncw(
    data: Tensor, kernel: Tensor, strides: Any = 1, padding: Any = "VALID", dilation: Any = 1, out_dtype: Any = None
) -> Tensor:
    return conv(data, kernel, strides, padding, dilation, 1, "NCW", out_dtype=out_dtype)


def conv1d_nwc(
    data: Tensor, kernel: Tensor, strides: Any = 1, padding: Any = "VALID", dilation: Any = 1, out_dtype: Any = None
) -> Tensor:
    return conv(data, kernel, strides, padding, dilation, 1, "NWC", out_dtype=out_dtype)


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
    spatial_axes(data_layout, 2)
    return conv(input, filter, strides, padding, dilation, 1, data_layout, kernel_layout, out_dtype)


def conv2d_nchw(
    Input: Tensor, Filter: Tensor, stride: Any, padding: Any, dilation: Any, out_dtype: str | None = None
) -> Tensor:
    return conv(Input, Filter, stride, padding, dilation, 1, "NCHW", out_dtype=out_dtype)


def conv2d_nhwc(
    Input: Tensor, Filter: Tensor, stride: Any, padding: Any, dilation: Any, out_dtype: str | None = "float32"
) -> Tensor:
    return conv(Input, Filter, stride, padding, dilation, 1, "NHWC", out_dtype=out_dtype)


def group_conv2d_nchw(
    Input: Tensor, Filter: Tensor, stride: Any, padding: Any, dilation: Any, groups: int, out_dtype: str | None = None
) -> Tensor:
    return conv(Input, Filter, stride, padding, dilation, groups, "NCHW", out_dtype=out_dtype)


def group_conv2d_nhwc(
    Input: Tensor, Filter: Tensor, stride: Any, padding: Any, dilation: Any, groups: int, out_dtype: str | None = None
) -> Tensor:
    return conv(Input, Filter, stride, padding, dilation, groups, "NHWC", out_dtype=out_dtype)


def conv3d_ncdhw(
    Input: Tensor, Filter: Tensor, stride: Any, padding: Any, dilation: Any, groups: int, out_dtype: str | None = None
) -> Tensor:
    return conv(Input, Filter, stride, padding, dilation, groups, "NCDHW", out_dtype=out_dtype)


def depthwise_conv2d_nchw(
    Input: Tensor, Filter: Tensor, stride: Any, padding: Any, dilation: Any, out_dtype: str | None = None
) -> Tensor:
    """Each channel convolved with its own filters. `Filter` is (channels, filters for each, height, width)."""
    return _depthwise(Input, Filter, stride, padding, dilation, "NCHW", out_dtype)


def depthwise_conv2d_nhwc(
    Input: Tensor,
    Filter: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    kernel_layout: str = "HWOI",
    out_dtype: str | None = None,
) -> Tensor:
    """The same with `Filter` as (height, width, channels, filters for each), or for "HWIO" the last two swapped."""
    if kernel_layout not in ("HWOI", "HWIO"):
        raise InvalidIRError(f"the kernel layout must be HWOI or HWIO, not {kernel_layout!r}")
    return _depthwise(Input, Filter, stride, padding, dilation, "NHWC", out_dtype, kernel_layout)


def _depthwise(
    data: Tensor,
    weight: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    layout: str,
    out_dtype: str | None,
    kernel_layout: str = "OIHW",
) -> Tensor:
    name = f"depthwise_conv2d_{layout.lower()}"
    require_rank(name, 4, data, weight)
    size, taps = dict(zip(layout, data.shape, strict=True)), dict(zip(kernel_layout, weight.shape, strict=True))
    require_same_sizes(f"the channels of {data.name} and {weight.name}", [size["C"]], [taps["O"]])
    down, across = sliding = windows([size["H"], size["W"]], [taps["H"], taps["W"]], stride, dilation, padding)
    image = with_margins("PaddedInput", data, dict(zip(spatial_axes(layout, 2), sliding, strict=True)), 0, "i")
    dtype, each = product_type(name, out_dtype, data, weight), taps["I"]
    di, dj = te.reduce_axis((0, down.taps), "di"), te.reduce_axis((0, across.taps), "dj")

    def formula(*index: PrimExpr) -> Any:
        out = dict(zip(layout, index, strict=True))
        pixel = {"N": out["N"], "C": out["C"] // each, "H": down.at(out["H"], di), "W": across.at(out["W"], dj)}
        tap = {"O": pixel["C"], "I": out["C"] % each, "H": di, "W": dj}
        return sum_of_products([image(*map(pixel.get, layout)), weight(*map(tap.get, kernel_layout))], [di, dj], dtype)

    shape = {"N": size["N"], "C": size["C"] * each, "H": down.positions, "W": across.positions}
    loops = [{"N": "b", "C": "c", "H": "i", "W": "j"}[d] for d in layout]
    return narrowed(te.compute([shape[d] for d in layout], formula, "DepthwiseConv2d", name, None, loops), dtype)


def conv1d_transpose_ncw(
    data: Tensor, kernel: Tensor, stride: Any, padding: Any, out_dtype: str | None, output_padding: Any
) -> Tensor:
    return _transposed("NCW", data, kernel, stride, padding, out_dtype, output_padding)


def conv2d_transpose_nchw(
    Input: Tensor, Filter: Tensor, strides: Any, padding: Any, out_dtype: str | None, output_padding: Any
) -> Tensor:
    """The gradient of a convolution by its input. `Filter` is (input channels, output channels, height, width)."""
    return _transposed("NCHW", Input, Filter, strides, padding, out_dtype, output_padding)


def _transposed(
    layout: str, data: Tensor, weight: Tensor, stride: Any, padding: Any, out_dtype: str | None, output_padding: Any
) -> Tensor:
    """A plain convolution of the input spread out by the stride, with the kernel reversed."""
    rank = len(layout) - 2
    require_rank(name := f"conv{rank}d_transpose_{layout.lower()}", rank + 2, data, weight)
    require_same_sizes(f"the input channels of {data.name} and {weight.name}", data.shape[1:2], weight.shape[:1])
    dtype = product_type(name, out_dtype, data, weight)
    sliding = windows(data.shape[2:], weight.shape[2:], stride, 1, padding)
    extra = per_axis(output_padding, rank, "output_padding", least=0)
    spread = dilate(data, [1, 1, *[window.stride for window in sliding]], name="data_dilate")
    margins = {
        n + 2: (window.taps - 1 - window.before, window.taps - 1 - window.after + extra[n])
        for n, window in enumerate(sliding)
    }

    def reverse(out: PrimExpr, channel: PrimExpr, *taps: PrimExpr) -> PrimExpr:
        return weight(channel, out, *[size - 1 - tap for size, tap in zip(weight.shape[2:], taps, strict=True)])

    kernel = tabulate("kernel_transform", [weight.shape[1], weight.shape[0], *weight.shape[2:]], reverse, "i")
    image = padded("data_pad", spread, margins, 0, "i")
    summed = [te.reduce_axis((0, n), f"d{d.lower()}") for n, d in zip(kernel.shape[1:], layout[1:], strict=True)]

    def formula(b: PrimExpr, c: PrimExpr, *place: PrimExpr) -> Any:
        pixel = image(b, summed[0], *map(ops.add, place, summed[1:]))
        return sum_of_products([pixel, kernel(c, *summed)], summed, dtype)

    sizes = [window.positions for window in windows(image.shape[2:], weight.shape[2:], 1, 1, 0)]
    shape, loops = [data.shape[0], weight.shape[1], *sizes], list(layout[2:].lower())
    return narrowed(te.compute(shape, formula, "compute", name, None, loops), dtype)
