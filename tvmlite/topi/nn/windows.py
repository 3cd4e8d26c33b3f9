"""Padding, and the sliding windows that convolution and pooling share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tvmlite.arith import Analyzer
from tvmlite.error import InvalidIRError
from tvmlite.ir import ops
from tvmlite.ir.expr import PrimExpr
from tvmlite.te.elementwise import tabulate
from tvmlite.te.reducers import as_tuple
from tvmlite.te.tensor import Tensor


def pad(
    data: Tensor,
    pad_before: Sequence[Any],
    pad_after: Sequence[Any] | None = None,
    pad_value: Any = 0.0,
    name: str = "PadInput",
    attrs: Mapping[str, Any] | None = None,
) -> Tensor:
    """`data` with a margin on each side of each axis; the same on both unless `pad_after` is given."""
    pad_after = pad_after or pad_before
    if not len(pad_before) == len(pad_after) == data.ndim:
        raise InvalidIRError(f"pad needs {data.ndim} margins on each side of {data.name}, one for each axis")
    return padded(name, data, dict(enumerate(zip(pad_before, pad_after, strict=True))), pad_value, "i", attrs)


def padded(
    name: str,
    data: Tensor,
    margins: Mapping[int, tuple[Any, Any]],
    value: Any,
    loops: str,
    attrs: Mapping[str, Any] | None = None,
) -> Tensor:
    """`data` with the margins (before, after) along some of its axes."""
    simplify = Analyzer().simplify
    sides = [[ops.integer(side, "a margin") for side in margins.get(n, (0, 0))] for n in range(data.ndim)]

    def formula(*index: PrimExpr) -> PrimExpr:
        inside = ops.all_of(
            test
            for i, size, (before, after) in zip(index, data.shape, sides, strict=True)
            if ops.as_int(before) != 0 or ops.as_int(after) != 0
            for test in (before <= i, i < simplify(size + before))
        )
        element = data(*[i - before for i, (before, _) in zip(index, sides, strict=True)])
        return ops.if_then_else(inside, element, ops.cast(value, data.dtype))

    shape = [simplify(size + before + after) for size, (before, after) in zip(data.shape, sides, strict=True)]
    return tabulate(name, shape, formula, loops, **(attrs or {}))


@dataclass(frozen=True, eq=False)
class Window:
    """How `taps` points, `dilation` apart, slide along one padded axis of `size` elements."""

    size: PrimExpr
    taps: PrimExpr
    stride: PrimExpr
    dilation: PrimExpr
    before: PrimExpr
    after: PrimExpr

    @property
    def positions(self) -> PrimExpr:
        room = self.size + self.before + self.after - (self.taps - 1) * self.dilation - 1
        count = Analyzer().simplify(room // self.stride + 1)
        if Analyzer().can_prove(count < 1):
            raise InvalidIRError(f"a window of {self.taps} taps, {self.dilation} apart, does not fit in {self.size}")
        return count

    def at(self, position: PrimExpr, tap: PrimExpr) -> PrimExpr:
        """The index in the padded axis."""
        return position * self.stride + tap * self.dilation


def _pair(value: Any, role: str) -> list[PrimExpr]:
    values = [ops.integer(part, f"a {role}") for part in as_tuple(value)]
    if len(values) not in (1, 2) or any(Analyzer().can_prove(part < 1) for part in values):
        raise InvalidIRError(f"a {role} is one positive number or two, not {value}")
    return [values[0], values[-1]]


def windows(sizes: Sequence[PrimExpr], kernel: Any, stride: Any, dilation: Any, padding: Any) -> list[Window]:
    """The windows down and across an image.

    `padding` is one number, (down, across), (top, left, bottom, right), "VALID" or "SAME".
    """
    taps, strides, dilations = _pair(kernel, "kernel size"), _pair(stride, "stride"), _pair(dilation, "dilation")
    if padding in ("VALID", "SAME"):
        totals = [(n - 1) * gap * int(padding == "SAME") for n, gap in zip(taps, dilations, strict=True)]
        padding = [*[total - total // 2 for total in totals], *[total // 2 for total in totals]]
    if isinstance(padding, str) or len(as_tuple(padding)) not in (1, 2, 4):
        raise InvalidIRError(f'padding is 1, 2 or 4 numbers, "VALID" or "SAME", not {padding!r}')
    margins = [ops.integer(margin, "padding") for margin in as_tuple(padding) * 4]
    return [Window(sizes[n], taps[n], strides[n], dilations[n], margins[n], margins[n + 2]) for n in range(2)]


def image_axes(layout: str) -> tuple[int, int]:
    """Where height and width stand."""
    if layout not in ("NCHW", "NHWC"):
        raise InvalidIRError(f"the layout must be NCHW or NHWC, not {layout!r}")
    return layout.index("H"), layout.index("W")
