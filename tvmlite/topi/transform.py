"""Operators that move elements and compute nothing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from tvmlite.arith.analyzer import Analyzer
from tvmlite.error import InvalidIRError
from tvmlite.ir import ops
from tvmlite.ir.buffer import decl_buffer
from tvmlite.ir.expr import PrimExpr
from tvmlite.te.elementwise import broadcast_shape, same_size, stretched, tabulate
from tvmlite.te.reducers import as_tuple
from tvmlite.te.requirements import require, requiring
from tvmlite.te.tensor import Tensor
from tvmlite.topi.utils import checked_axes, require_rank, require_same_sizes


def count_of(shape: Sequence[PrimExpr]) -> PrimExpr:
    """The number of elements, as an int64 if the constant sizes alone are too much for an int32."""
    is_large = math.prod(ops.as_int(size) or 1 for size in shape) >= 1 << 31
    return ops.product(size.astype("int64") if is_large else size for size in shape)


def ravel(index: Sequence[PrimExpr], shape: Sequence[PrimExpr]) -> PrimExpr:
    """The place of an element in row-major order."""
    place = ops.const(0, count_of(shape).dtype)
    for i, size in zip(index, shape, strict=True):
        place = place * size + i
    return place


def unravel(place: PrimExpr, shape: Sequence[PrimExpr]) -> list[PrimExpr]:
    return [place // count_of(shape[n + 1 :]) % size for n, size in enumerate(shape)]


def reshape(a: Tensor, newshape: Any) -> Tensor:
    """The same elements in another shape. One size may be -1, for whatever is left."""
    sizes = [ops.integer(size, "a size") for size in as_tuple(newshape)]
    count, known = count_of(a.shape), [size for size in sizes if ops.as_int(size) != -1]
    if len(known) == len(sizes) - 1:
        sizes = [Analyzer().simplify(count // count_of(known)) if ops.as_int(s) == -1 else s for s in sizes]
    problem = f"cannot reshape {a.name} from {list(a.shape)} to {list(as_tuple(newshape))}"
    if len(known) < len(sizes) - 1 or Analyzer().constant(count - count_of(sizes)):
        raise InvalidIRError(problem)
    old, new = (ops.product(size.astype("int64") for size in shape) for shape in (a.shape, sizes))  # these cannot wrap
    checks = () if same_size(count, count_of(sizes)) else require(old.equal(new), problem)
    return requiring(checks, tabulate("T_reshape", sizes, lambda *index: a(*unravel(ravel(index, sizes), a.shape))))


def flattened(a: Tensor) -> Tensor:
    return a if a.ndim == 1 else reshape(a, -1)


def transpose(a: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    order = checked_axes(axes, a.ndim) if axes else list(reversed(range(a.ndim)))
    if len(order) != a.ndim:
        raise InvalidIRError(f"transpose needs an order for all {a.ndim} axes of {a.name}, not {axes}")
    shape = [a.shape[axis] for axis in order]
    return tabulate("T_transpose", shape, lambda *index: a(*[index[order.index(n)] for n in range(a.ndim)]))


def expand_dims(a: Tensor, axis: int, num_newaxis: int = 1) -> Tensor:
    (at,) = checked_axes(axis, a.ndim + 1)
    if num_newaxis < 0:
        raise InvalidIRError(f"expand_dims cannot add {num_newaxis} axes")
    shape = [*a.shape[:at], *[1] * num_newaxis, *a.shape[at:]]
    return tabulate("T_expand_dims", shape, lambda *index: a(*index[:at], *index[at + num_newaxis :]))


def squeeze(a: Tensor, axis: Any = None) -> Tensor:
    units = [n for n, size in enumerate(a.shape) if ops.as_int(size) == 1]
    dropped = units if axis is None else checked_axes(axis, a.ndim)
    problem = f"only axes of size 1 can be squeezed, but {a.name} has the shape {list(a.shape)}"
    checks = require(ops.all_of(a.shape[n].equal(1) for n in dropped), problem)
    kept = [n for n in range(a.ndim) if n not in dropped]

    def formula(*index: PrimExpr) -> PrimExpr:
        return a(*[index[kept.index(n)] if n in kept else 0 for n in range(a.ndim)])

    return requiring(checks, tabulate("T_squeeze", [a.shape[n] for n in kept], formula))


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


def stack(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Tensors of one shape, joined along a new axis."""
    if not tensors:
        raise InvalidIRError("stack needs at least one tensor")
    first = tensors[0]
    (at,) = checked_axes(axis, first.ndim + 1)
    for other in tensors:
        require_same_sizes("the shapes of stacked tensors", first.shape, other.shape)

    def formula(*index: PrimExpr) -> PrimExpr:
        value, *others = [tensor(*index[:at], *index[at + 1 :]) for tensor in tensors]
        for n, element in enumerate(others, 1):
            value = ops.if_then_else(index[at].equal(n), element, value)
        return value

    return tabulate("T_stack", [*first.shape[:at], len(tensors), *first.shape[at:]], formula)


def tile(a: Tensor, reps: Any) -> Tensor:
    """Copies of `a` side by side, `reps` of them along each of the last axes."""
    counts = [*[1] * (a.ndim - len(as_tuple(reps))), *as_tuple(reps)]
    added = len(counts) - a.ndim
    shape = [*counts[:added], *map(ops.multiply, a.shape, counts[added:])]
    return tabulate("T_tile", shape, lambda *index: a(*map(ops.floormod, index[added:], a.shape)))


def repeat(a: Tensor, repeats: Any, axis: int | None = None) -> Tensor:
    """Each element `repeats` times in a row along an axis. No axis flattens the data."""
    source = flattened(a) if axis is None else a
    (at,) = checked_axes(axis or 0, source.ndim)
    shape = [*source.shape[:at], source.shape[at] * repeats, *source.shape[at + 1 :]]
    return tabulate("T_repeat", shape, lambda *i: source(*i[:at], i[at] // repeats, *i[at + 1 :]))
