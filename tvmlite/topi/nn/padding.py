"""Filling the space around a tensor's elements, or between them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tvmlite.arith.analyzer import Analyzer
from tvmlite.error import InvalidIRError
from tvmlite.ir import ops
from tvmlite.ir.expr import PrimExpr
from tvmlite.te.elementwise import tabulate
from tvmlite.te.precision import element_of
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
    simplify, fill = Analyzer().simplify, element_of(data.dtype, value, "pad_value")
    sides = [[ops.integer(side, "a margin") for side in margins.get(n, (0, 0))] for n in range(data.ndim)]

    def formula(*index: PrimExpr) -> PrimExpr:
        inside = ops.all_of(
            test
            for i, size, (before, after) in zip(index, data.shape, sides, strict=True)
            if ops.as_int(before) != 0 or ops.as_int(after) != 0
            for test in (before <= i, i < simplify(size + before))
        )
        element = data(*[i - before for i, (before, _) in zip(index, sides, strict=True)])
        return ops.if_then_else(inside, element, fill)

    shape = [simplify(size + before + after) for size, (before, after) in zip(data.shape, sides, strict=True)]
    return tabulate(name, shape, formula, loops, "injective,pad", **(attrs or {}))


def dilate(data: Tensor, strides: Sequence[Any], dilation_value: Any = 0.0, name: str = "DilatedInput") -> Tensor:
    """`data` with its elements `strides` apart, and `dilation_value` between them."""
    steps = [ops.integer(stride, "a stride") for stride in strides]
    if len(steps) != data.ndim or any(Analyzer().can_prove(step < 1) for step in steps):
        raise InvalidIRError(f"dilate needs a positive stride for each of the {data.ndim} axes of {data.name}")
    fill = element_of(data.dtype, dilation_value, "dilation_value")

    def formula(*index: PrimExpr) -> PrimExpr:
        is_element = ops.all_of((i % step).equal(0) for i, step in zip(index, steps, strict=True))
        return ops.if_then_else(is_element, data(*map(ops.floordiv, index, steps)), fill)

    shape = [Analyzer().simplify((size - 1) * step + 1) for size, step in zip(data.shape, steps, strict=True)]
    return tabulate(name, shape, formula, "i", "injective,dilate")
