"""The maximum or mean of each window of a signal or an image."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tvmlite import te
from tvmlite.ir import dtypes, ops
from tvmlite.ir.expr import PrimExpr
from tvmlite.te.axes import Axis
from tvmlite.te.elementwise import tabulate
from tvmlite.te.precision import widest_integer, working_type
from tvmlite.te.reducers import lowest
from tvmlite.te.tensor import Tensor
from tvmlite.topi.nn.windows import Window, per_axis, windows, with_margins
from tvmlite.topi.utils import require_choice, require_rank, spatial_axes

Formula = Callable[..., PrimExpr]


def _pooling(rank: int, default_layout: str) -> Callable[..., Tensor]:
    def pool(
        data: Tensor,
        kernel: Any,
        stride: Any,
        dilation: Any,
        padding: Any,
        pool_type: str,
        ceil_mode: bool = False,
        layout: str = default_layout,
        count_include_pad: bool = True,
    ) -> Tensor:
        """Pooling by "max" or "avg". With `ceil_mode`, a last window may hang over the edge of the padding."""
        require_rank(f"pool{rank}d", rank + 2, data)
        axes = spatial_axes(layout, rank)
        given = dict(zip(axes, windows([data.shape[n] for n in axes], kernel, stride, dilation, padding), strict=True))
        sliding = {n: window.overhanging() if ceil_mode else window for n, window in given.items()}
        if any(ops.as_int(side) != 0 for window in sliding.values() for side in (window.before, window.after)):
            data = with_margins("pad_temp", data, sliding, lowest(data.dtype) if pool_type == "max" else 0, "ax")
        shape = [sliding[n].positions if n in axes else size for n, size in enumerate(data.shape)]
        taps = {n: te.reduce_axis((0, sliding[n].taps), f"rv{count}") for count, n in enumerate(axes)}

        def element(*index: PrimExpr) -> PrimExpr:
            return data(*[sliding[n].at(i, taps[n]) if n in axes else i for n, i in enumerate(index)])

        def count(*index: PrimExpr) -> PrimExpr:
            counts = [_taps_counted(given[n], index[n], count_include_pad, ceil_mode) for n in axes]
            return ops.maximum(ops.product(counts), 1)

        return _pooled("pool", pool_type, shape, data.dtype, list(taps.values()), element, count)

    return pool


def _adaptive_pooling(rank: int, default_layout: str) -> Callable[..., Tensor]:
    def adaptive_pool(data: Tensor, output_size: Any, pool_type: str, layout: str = default_layout) -> Tensor:
        """Pooling to a given size. The windows cover the input evenly, and overlap where the sizes do not divide."""
        require_rank("adaptive_pool", rank + 2, data)
        wanted = dict(zip(spatial_axes(layout, rank), per_axis(output_size, rank, "output size"), strict=True))
        is_even = {n: ops.as_int(data.shape[n] % count) == 0 for n, count in wanted.items()}
        taps = {
            n: te.reduce_axis((0, _longest_window(data.shape[n], count)), f"rv{number}")
            for number, (n, count) in enumerate(wanted.items())
        }

        def start(n: int, i: PrimExpr) -> PrimExpr:
            return i * taps[n].dom.extent if is_even[n] else i * data.shape[n] // wanted[n]

        def length(n: int, i: PrimExpr) -> PrimExpr:
            return taps[n].dom.extent if is_even[n] else ops.ceildiv((i + 1) * data.shape[n], wanted[n]) - start(n, i)

        return _pooled(
            "adaptive_pool",
            pool_type,
            [wanted.get(n, size) for n, size in enumerate(data.shape)],
            data.dtype,
            list(taps.values()),
            element=lambda *index: data(*[start(n, i) + taps[n] if n in wanted else i for n, i in enumerate(index)]),
            count=lambda *index: ops.product(length(n, index[n]) for n in wanted),
            where=lambda *index: ops.all_of(taps[n] < length(n, index[n]) for n in wanted if not is_even[n]),
        )

    return adaptive_pool


pool1d, pool2d, pool3d = _pooling(1, "NCW"), _pooling(2, "NCHW"), _pooling(3, "NCDHW")
adaptive_pool1d = _adaptive_pooling(1, "NCW")
adaptive_pool = _adaptive_pooling(2, "NCHW")
adaptive_pool3d = _adaptive_pooling(3, "NCDHW")


def global_pool(data: Tensor, pool_type: str, layout: str = "NCHW") -> Tensor:
    """One value for each channel of each image."""
    return adaptive_pool(data, (1, 1), pool_type, layout)


def _pooled(
    name: str,
    pool_type: str,
    shape: Sequence[PrimExpr],
    dtype: str,
    taps: Sequence[Axis],
    element: Formula,
    count: Formula,
    where: Formula = lambda *index: ops.const(True),
) -> Tensor:
    """The maximum of the elements, or their sum over their count. A mean of integers is rounded toward zero."""
    require_choice("pool_type", pool_type, ("max", "avg"))
    rule = {"schedule_rule": f"meta_schedule.{name}_{pool_type}"}
    if pool_type == "max":
        return tabulate(f"{name}_max", shape, lambda *i: te.max(element(*i), axis=taps, where=where(*i)), **rule)
    wide = working_type(dtype) if dtypes.is_float(dtype) else widest_integer(dtype)
    total = tabulate(f"{name}_sum", shape, lambda *i: te.sum(element(*i).astype(wide), axis=taps, where=where(*i)))
    return tabulate(
        f"{name}_avg", shape, lambda *i: ops.truncdiv(total(*i), count(*i).astype(wide)).astype(dtype), **rule
    )


def _longest_window(size: PrimExpr, count: PrimExpr) -> PrimExpr:
    """A window of `size / count` elements touches one more if it starts inside an element."""
    if ops.as_int(size % count) == 0:
        return size // count
    return ops.ceildiv(size, count) + 1


def _taps_counted(window: Window, position: PrimExpr, with_padding: bool, may_overhang: bool) -> PrimExpr:
    """How many taps of one window fall on the image, or on the image and its padding."""
    if not may_overhang and (with_padding or ops.as_int(window.before) == ops.as_int(window.after) == 0):
        return window.taps
    low = ops.const(0) if with_padding else window.before
    high = window.before + window.size + (window.after if with_padding else 0)
    start = position * window.stride
    first, stop = (ops.ceildiv(edge - start, window.dilation) for edge in (low, high))
    return ops.maximum(ops.minimum(stop, window.taps) - ops.maximum(first, 0), 0)
