"""The maximum or mean of each window of an image."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tvmlite import te
from tvmlite.error import InvalidIRError
from tvmlite.ir import ops
from tvmlite.ir.expr import PrimExpr
from tvmlite.te.elementwise import tabulate
from tvmlite.te.tensor import Tensor
from tvmlite.topi.nn.windows import Window, image_axes, padded, windows
from tvmlite.topi.utils import require_rank


def pool2d(
    data: Tensor,
    kernel: Any,
    stride: Any,
    dilation: Any,
    padding: Any,
    pool_type: str,
    ceil_mode: bool = False,
    layout: str = "NCHW",
    count_include_pad: bool = True,
) -> Tensor:
    """Pooling by "max" or "avg". With `ceil_mode`, a last window may hang over the edge of the padding."""
    require_rank("pool2d", 4, data)
    if pool_type not in ("max", "avg"):
        raise InvalidIRError(f'pool_type is "max" or "avg", not {pool_type!r}')
    axes = image_axes(layout)
    given = dict(zip(axes, windows([data.shape[n] for n in axes], kernel, stride, dilation, padding), strict=True))
    sliding = {n: replace(w, after=w.after + w.stride - 1) if ceil_mode else w for n, w in given.items()}
    margins = {n: (window.before, window.after) for n, window in sliding.items()}
    if any(ops.as_int(side) != 0 for sides in margins.values() for side in sides):
        data = padded("pad_temp", data, margins, ops.min_value(data.dtype) if pool_type == "max" else 0, "ax")
    shape = [sliding[n].positions if n in axes else size for n, size in enumerate(data.shape)]
    taps = {n: te.reduce_axis((0, sliding[n].taps), f"rv{count}") for count, n in enumerate(axes)}

    def pooled(*index: PrimExpr) -> Any:
        element = data(*[sliding[n].at(i, taps[n]) if n in axes else i for n, i in enumerate(index)])
        return (te.max if pool_type == "max" else te.sum)(element, axis=list(taps.values()))

    if pool_type == "max":
        return tabulate("pool_max", shape, pooled, schedule_rule="meta_schedule.pool_max")
    total = tabulate("pool_sum", shape, pooled)

    def mean(*index: PrimExpr) -> PrimExpr:
        count = ops.product(_taps_counted(given[n], index[n], count_include_pad, ceil_mode) for n in axes)
        return ops.truncdiv(total(*index), ops.cast(ops.maximum(count, 1), data.dtype))

    return tabulate("pool_avg", shape, mean, schedule_rule="meta_schedule.pool_avg")


def _taps_counted(window: Window, position: PrimExpr, with_padding: bool, may_overhang: bool) -> PrimExpr:
    """How many taps of one window fall on the image, or on the image and its padding."""
    if not may_overhang and (with_padding or ops.as_int(window.before) == ops.as_int(window.after) == 0):
        return window.taps
    low = ops.const(0) if with_padding else window.before
    high = window.before + window.size + (window.after if with_padding else 0)
    start = position * window.stride
    first, stop = (ops.ceildiv(edge - start, window.dilation) for edge in (low, high))
    return ops.maximum(ops.minimum(stop, window.taps) - ops.maximum(first, 0), 0)
