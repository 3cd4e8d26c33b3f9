"""`T.axis`: declaring the axes of a block."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tvmlite.ir import ops
from tvmlite.ir.buffer import Range
from tvmlite.ir.stmt import AxisKind
from tvmlite.script.directives import Axis

__all__ = ["R", "S", "opaque", "reduce", "remap", "scan", "spatial"]

LETTERS = {"S": AxisKind.SPATIAL, "R": AxisKind.REDUCE}


def _declare(kind: AxisKind) -> Callable[..., Axis]:
    def axis(dom: Any, binding: Any, dtype: str | None = None) -> Axis:
        """An axis over `dom`, an extent or a pair (start, stop), that takes the value `binding`."""
        domain = (
            dom
            if isinstance(dom, Range)
            else Range.between(*dom)
            if isinstance(dom, tuple | list)
            else Range.between(0, dom)
        )
        return Axis(kind, domain, ops.integer(binding, "the value of an axis"))

    axis.__qualname__ = f"T.axis.{kind.name.lower()}"
    return axis


S = spatial = _declare(AxisKind.SPATIAL)
R = reduce = _declare(AxisKind.REDUCE)
scan = _declare(AxisKind.SCAN)
opaque = _declare(AxisKind.OPAQUE)


def remap(kinds: str, bindings: Sequence[Any], dtype: str | None = None) -> Axis | list[Axis]:
    """One axis for each loop variable, over that loop's range: S for spatial and R for reduce."""
    if not isinstance(kinds, str) or not isinstance(bindings, tuple | list) or not set(kinds) <= set(LETTERS):
        raise ValueError(
            'T.axis.remap takes the letters S and R and a list of loop variables: T.axis.remap("SR", [i, k])'
        )
    if len(kinds) != len(bindings):
        example = kinds.ljust(len(bindings), "S")[: len(bindings)]
        raise ValueError(
            f'"{kinds}" has {len(kinds)} letter(s) for {len(bindings)} loop(s); '
            f'give one each, as in T.axis.remap("{example}", {list(bindings)})'
        )
    axes = [
        Axis(LETTERS[kind], None, ops.integer(value, "the value of an axis"))
        for kind, value in zip(kinds, bindings, strict=True)
    ]
    return axes[0] if len(axes) == 1 else axes
