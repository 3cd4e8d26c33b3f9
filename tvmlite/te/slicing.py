"""NumPy's basic indexing of a whole tensor: slices, single positions, `None` and `...`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tvmlite.error import InvalidIRError
from tvmlite.ir import ops
from tvmlite.ir.expr import PrimExpr
from tvmlite.ir.stmt import AssertStmt
from tvmlite.te.axes import Axis
from tvmlite.te.elementwise import tabulate
from tvmlite.te.requirements import knowing_sizes, require, requiring
from tvmlite.te.tensor import Tensor


def sliced(tensor: Tensor, key: Sequence[Any], name: str = "T_strided_slice") -> Tensor:
    """`tensor[key]`. Constant bounds are clamped to the axis, and symbolic ones must lie in it."""
    known = knowing_sizes(tensor.shape)
    shape: list[PrimExpr] = []
    places: list[tuple[PrimExpr, int, int | None]] = []  # each axis's start, step and axis in the result
    checks: list[AssertStmt] = []
    for part in _spelled_out(tensor, key):
        if part is None:
            shape.append(ops.const(1))
            continue
        size, role = tensor.shape[len(places)], f"axis {len(places)} of {tensor.name}"
        if isinstance(part, slice):
            start, step, extent = _span(part, size, role, checks)
            places.append((known.simplify(start), step, len(shape)))
            shape.append(known.simplify(extent))
        else:
            at = _position(part, role)
            at = at + size if (ops.as_int(at) or 0) < 0 else at
            checks += require(ops.all_of([at >= 0, at < size]), f"the index {part} is outside {role}, of size {size}")
            places.append((at, 0, None))

    def formula(*index: PrimExpr) -> PrimExpr:
        return tensor(*[start if n is None else start + index[n] * step for start, step, n in places])

    return requiring(checks, tabulate(name, shape, formula))


def _spelled_out(tensor: Tensor, key: Sequence[Any]) -> list[Any]:
    """The key with a full slice for each axis that it leaves out."""
    gaps = [n for n, part in enumerate(key) if part is Ellipsis]
    missing = tensor.ndim - sum(part is not None and part is not Ellipsis for part in key)
    if len(gaps) > 1 or missing < 0:
        raise InvalidIRError(f"{tensor.name} takes at most {tensor.ndim} index(es) and one `...`")
    at = gaps[0] if gaps else len(key)
    return [*key[:at], *[slice(None)] * missing, *key[at + 1 :]]


def _position(value: Any, role: str) -> PrimExpr:
    if isinstance(value, Tensor):
        raise InvalidIRError(f"a tensor cannot index {role} in a slice; use topi.take")
    position = ops.integer(value, f"an index of {role}")
    if not position.is_pure or any(isinstance(var, Axis) for var in position.vars):
        raise InvalidIRError(
            f"a slice is a whole tensor, so `{position}` cannot index {role} in it; in a formula, give every index"
        )
    return position


def _span(part: slice, size: PrimExpr, role: str, checks: list[AssertStmt]) -> tuple[PrimExpr, int, PrimExpr]:
    """The start, step and length of a slice. Adds to `checks` what its symbolic bounds require."""
    step = 1 if part.step is None else ops.as_int(_position(part.step, role))
    if not step:
        raise InvalidIRError(f"the step along {role} must be a constant other than 0, not {part.step}")
    lowest, highest = (ops.const(0), size) if step > 0 else (ops.const(-1), size - 1)

    def bound(value: Any, is_lower: bool) -> PrimExpr:
        """Only the side that could lengthen the slice is clamped, so that `X[1:]` and `X[:-1]` have one length."""
        if value is None:
            return lowest if is_lower else highest
        given = _position(value, role)
        if (number := ops.as_int(given)) is None:
            inside = ops.all_of([lowest <= given, given <= highest])
            checks.extend(require(inside, f"the bound {given} of a slice is outside {role}, of size {size}"))
            return given
        limit = int(ops.max_value(size.dtype)) // 2  # type: ignore[call-overload]
        if ops.as_int(size) is not None:
            limit = int(size) + 1  # type: ignore[call-overload]
        elif abs(number) > limit:  # exporters write the greatest integer for "to the end"
            return highest if number > 0 else lowest
        given = ops.const(max(-limit, min(number, limit)), size.dtype)
        if number < 0:
            return ops.maximum(size + given, lowest) if is_lower else size + given
        return given if is_lower else ops.minimum(given, highest)

    start, stop = bound(part.start, step > 0), bound(part.stop, step < 0)
    length = ops.ceildiv(stop - start if step > 0 else start - stop, abs(step))
    known = knowing_sizes([size]).assuming(*[check.condition for check in checks])
    return start, step, length if known.can_prove(length >= 0) else ops.maximum(length, 0)
