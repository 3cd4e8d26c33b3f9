"""The sliding windows that convolution and pooling share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tvmlite.arith.analyzer import Analyzer
from tvmlite.error import InvalidIRError
from tvmlite.ir import ops
from tvmlite.ir.expr import PrimExpr
from tvmlite.te.reducers import as_tuple
from tvmlite.te.tensor import Tensor
from tvmlite.topi.nn.padding import padded
from tvmlite.topi.utils import get_const_tuple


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
    def span(self) -> PrimExpr:
        return (self.taps - 1) * self.dilation + 1

    @property
    def positions(self) -> PrimExpr:
        count = Analyzer().simplify((self.size + self.before + self.after - self.span) // self.stride + 1)
        if Analyzer().can_prove(count < 1):
            raise InvalidIRError(f"a window of {self.taps} taps, {self.dilation} apart, does not fit in {self.size}")
        return count

    def at(self, position: PrimExpr, tap: PrimExpr) -> PrimExpr:
        """The index in the padded axis."""
        return position * self.stride + tap * self.dilation

    def overhanging(self) -> Window:
        """With more padding for one last window, unless that would start after the last element."""
        reach = ops.minimum(self.after + self.stride - 1, self.span - 1)
        return replace(self, after=ops.maximum(self.after, reach))


def per_axis(value: Any, count: int, role: str, least: int = 1) -> list[PrimExpr]:
    """One number for all the axes, or one for each."""
    values = [ops.integer(part, f"the {role}") for part in as_tuple(value)]
    if len(values) not in (1, count) or any(Analyzer().can_prove(part < least) for part in values):
        raise InvalidIRError(f"the {role} is one number or one for each of {count} axes, at least {least}, not {value}")
    return (values * count)[:count]


def _margins(padding: Any, spans: Sequence[PrimExpr]) -> list[PrimExpr]:
    """The margin before each axis, then the margin after each."""
    count = len(spans)
    if padding in ("VALID", "SAME"):
        totals = [(span - 1) * int(padding == "SAME") for span in spans]
        padding = [*[total - total // 2 for total in totals], *[total // 2 for total in totals]]
    if isinstance(padding, str) or len(as_tuple(padding)) not in (1, count, 2 * count):
        choices = ", ".join(map(str, sorted({1, count})))
        raise InvalidIRError(f'padding is {choices} or {2 * count} numbers, "VALID" or "SAME", not {padding!r}')
    return [ops.integer(margin, "padding") for margin in as_tuple(padding) * 2 * count][: 2 * count]


def get_pad_tuple(padding: Any, kernel: Any) -> tuple[Any, ...]:
    """`padding` as (top, left, bottom, right)."""
    return get_const_tuple(_margins(padding, per_axis(kernel, 2, "kernel size")))


def windows(sizes: Sequence[PrimExpr], kernel: Any, stride: Any, dilation: Any, padding: Any) -> list[Window]:
    """The window along each of some axes.

    `padding` is one number, one for each axis, those before and then those after the axes, "VALID" or "SAME".
    """
    count = len(sizes)
    taps, strides = per_axis(kernel, count, "kernel size"), per_axis(stride, count, "stride")
    gaps = per_axis(dilation, count, "dilation")
    margins = _margins(padding, [(n - 1) * gap + 1 for n, gap in zip(taps, gaps, strict=True)])
    return [Window(sizes[n], taps[n], strides[n], gaps[n], margins[n], margins[n + count]) for n in range(count)]


def with_margins(name: str, data: Tensor, sliding: Mapping[int, Window], value: Any, loops: str) -> Tensor:
    """`data` padded for the windows along some of its axes."""
    return padded(name, data, {n: (window.before, window.after) for n, window in sliding.items()}, value, loops)
