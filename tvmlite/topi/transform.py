"""Operators that move elements and compute nothing."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from tvmlite.arith import Analyzer
from tvmlite.error import InvalidIRError
from tvmlite.ir import ops
from tvmlite.ir.buffer import decl_buffer
from tvmlite.ir.expr import PrimExpr
from tvmlite.te.elementwise import broadcast_shape, stretched, tabulate
from tvmlite.te.reducers import as_tuple
from tvmlite.te.tensor import Tensor
from tvmlite.topi.utils import checked_axes, require_rank, require_same_sizes


def ravel(index: Sequence[PrimExpr], shape: Sequence[PrimExpr]) -> PrimExpr:
    """The place of an element in row-major order."""
    place = ops.const(0)
    for i, size in zip(index, shape, strict=True):
        place = place * size + i
    return place


def unravel(place: PrimExpr, shape: Sequence[PrimExpr]) -> list[PrimExpr]:
    return [place // ops.product(shape[n + 1 :]) % size for n, size in enumerate(shape)]


def reshape(a: Tensor, newshape: Any) -> Tensor:
    """The same elements in another shape. One size may be -1, for whatever is left."""
    sizes = [ops.integer(size, "a size") for size in as_tuple(newshape)]
    count, known = ops.product(a.shape), [size for size in sizes if ops.as_int(size) != -1]
    if len(known) == len(sizes) - 1:
        sizes = [Analyzer().simplify(count // ops.product(known)) if ops.as_int(s) == -1 else s for s in sizes]
    if Analyzer().constant(count - ops.product(sizes)):
        raise InvalidIRError(f"cannot reshape {a.name} from {list(a.shape)} to {newshape}")
    return tabulate("T_reshape", sizes, lambda *index: a(*unravel(ravel(index, sizes), a.shape)))


def transpose(a: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    order = checked_axes(axes, a.ndim) if axes else list(reversed(range(a.ndim)))
    if len(order) != a.ndim:
        raise InvalidIRError(f"transpose needs an order for all {a.ndim} axes of {a.name}, not {axes}")
    shape = [a.shape[axis] for axis in order]
    return tabulate("T_transpose", shape, lambda *index: a(*[index[order.index(n)] for n in range(a.ndim)]))


def expand_dims(a: Tensor, axis: int, num_newaxis: int = 1) -> Tensor:
    (at,) = checked_axes(axis, a.ndim + 1)
    shape = [*a.shape[:at], *[1] * num_newaxis, *a.shape[at:]]
    return tabulate("T_expand_dims", shape, lambda *index: a(*index[:at], *index[at + num_newaxis :]))


def squeeze(a: Tensor, axis: Any = None) -> Tensor:
    units = [n for n, size in enumerate(a.shape) if ops.as_int(size) == 1]
    dropped = units if axis is None else checked_axes(axis, a.ndim)
    if not set(dropped) <= set(units):
        raise InvalidIRError(f"only axes of size 1 can be squeezed, but {a.name} has the shape {list(a.shape)}")
    kept = [n for n in range(a.ndim) if n not in dropped]

    def formula(*index: PrimExpr) -> PrimExpr:
        return a(*[index[kept.index(n)] if n in kept else 0 for n in range(a.ndim)])

    return tabulate("T_squeeze", [a.shape[n] for n in kept], formula)


def broadcast_to(data: Tensor, shape: Any) -> Tensor:
    sizes = decl_buffer(shape).shape
    require_same_sizes("the broadcast and the wanted shape", broadcast_shape("broadcast_to", data.shape, sizes), sizes)
    return tabulate("T_broadcast_to", sizes, lambda *index: data(*stretched(index, sizes, data.shape)))


def concatenate(a_tuple: Sequence[Tensor], axis: int = 0) -> Tensor:
    if not a_tuple:
        raise InvalidIRError("concatenate needs at least one tensor")
    first = a_tuple[0]
    (at,) = checked_axes(axis, first.ndim)
    for other in a_tuple:
        require_rank("concatenate", first.ndim, other)
        require_same_sizes(
            "the other sizes of joined tensors", *[t.shape[:at] + t.shape[at + 1 :] for t in (first, other)]
        )
    *starts, total = accumulate(tensor.shape[at] for tensor in a_tuple)

    def formula(*index: PrimExpr) -> PrimExpr:
        value = first(*index)
        for start, tensor in zip(starts, a_tuple[1:], strict=True):
            value = ops.if_then_else(
                start <= index[at], tensor(*index[:at], index[at] - start, *index[at + 1 :]), value
            )
        return value

    return tabulate("T_concat", [*first.shape[:at], total, *first.shape[at + 1 :]], formula)
