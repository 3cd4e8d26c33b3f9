"""The variables of a formula: sizes, and indices that know their range."""

from __future__ import annotations

from typing import Any

from tvmlite.error import InvalidIRError
from tvmlite.ir.buffer import Range
from tvmlite.ir.expr import Var, node
from tvmlite.ir.stmt import AxisKind


@node
class Axis(Var):
    """An index with a range: an axis of a tensor, or one that is reduced over."""

    dom: Range = None  # type: ignore[assignment]
    iter_type: AxisKind = AxisKind.SPATIAL

    @property
    def var(self) -> Var:
        return self


def is_reduce_axis(value: object) -> bool:
    return isinstance(value, Axis) and value.iter_type == AxisKind.REDUCE


def var(name: str = "tindex", dtype: str = "int32") -> Var:
    """A symbol. It gets its value from the shape of an argument, or from being a parameter itself."""
    return Var(name, dtype)


def size_var(name: str = "size", dtype: str = "int32") -> Var:
    """A symbol for a size; the same as `var`."""
    return Var(name, dtype)


def reduce_axis(dom: Any, name: str = "rv") -> Axis:
    """An index to reduce over, from `dom[0]` up to `dom[1]`. Either end may depend on the output's index."""
    if not (isinstance(dom, Range) or (isinstance(dom, tuple | list) and len(dom) == 2)):
        raise InvalidIRError(f"the range of the reduce axis {name} is a pair (start, stop), not {dom!r}")
    span = dom if isinstance(dom, Range) else Range.between(*dom)
    return Axis(name, span.min.dtype, span, AxisKind.REDUCE)
