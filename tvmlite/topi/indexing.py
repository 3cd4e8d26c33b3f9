"""Parts of a tensor: slices, and elements chosen by a tensor of indices."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from tvmlite.arith.analyzer import Analyzer
from tvmlite.error import InvalidIRError
from tvmlite.ir import dtypes, ops
from tvmlite.ir.expr import IntImm, PrimExpr, Select
from tvmlite.ir.stmt import AssertStmt
from tvmlite.te.elementwise import tabulate
from tvmlite.te.requirements import require, requiring
from tvmlite.te.slicing import sliced
from tvmlite.te.tensor import Tensor
from tvmlite.topi.transform import flattened
from tvmlite.topi.utils import checked_axes, get_const_tuple, require_choice, require_rank, require_same_sizes


def _along(axis: int, part: slice) -> list[slice]:
    return [*[slice(None)] * axis, part]


def strided_slice(
    a: Tensor,
    begin: Sequence[Any],
    end: Sequence[Any],
    strides: Sequence[Any] | None = None,
    axes: Sequence[int] | None = None,
    slice_mode: str = "end",
    assume_inbound: bool = True,
) -> Tensor:
    """`a[begin:end:strides]` along the first axes, or along `axes`. With `slice_mode="size"`, `end` holds lengths."""
    require_choice("slice_mode", slice_mode, ("end", "size"))
    if any(isinstance(part, Tensor) for part in (begin, end, strides)):
        raise InvalidIRError("the bounds of strided_slice are numbers or sizes; to index by a tensor, use take")
    given = [get_const_tuple(part) for part in (begin, end, () if strides is None else strides)]
    count = max(map(len, given))
    chosen = checked_axes(list(range(count) if axes is None else axes), a.ndim)
    if len(chosen) < count:
        raise InvalidIRError(f"strided_slice has bounds for {count} axes, but axes={axes}")
    key = [slice(None)] * a.ndim
    for n, axis in enumerate(chosen):
        start, stop, step = (part[n] if n < len(part) else None for part in given)
        if slice_mode == "size":
            key[axis] = _of_length(0 if start is None else start, stop)
        else:
            key[axis] = slice(start, stop, step)
    return sliced(a, key)


def _of_length(start: Any, length: Any) -> slice:
    """A negative length reaches to the end."""
    if length is None or (isinstance(length, int) and length < 0):
        return slice(start, None)
    passes_the_end = isinstance(start, int) and isinstance(length, int) and start < 0 <= start + length
    return slice(start, None if passes_the_end else start + length)


def split(ary: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """That many equal parts, or the parts between those indices."""
    (at,) = checked_axes(axis, ary.ndim)
    if not isinstance(indices_or_sections, numbers.Integral | IntImm):
        cuts = [None, *indices_or_sections, None]
        return [sliced(ary, _along(at, slice(*ends)), "T_split") for ends in pairwise(cuts)]
    count, size = int(indices_or_sections), ary.shape[at]
    problem = f"axis {at} of {ary.name}, of size {size}, cannot be split into {count} equal parts"
    checks = require(ops.all_of([count > 0, (size % count).equal(0)]), problem)
    length = Analyzer().simplify(size // count)

    def part(n: int) -> Tensor:
        shape = [*ary.shape[:at], length, *ary.shape[at + 1 :]]
        return tabulate("T_split_sections", shape, lambda *i: ary(*i[:at], i[at] + n * length, *i[at + 1 :]))

    return [requiring(checks, part(n)) for n in range(count)]


def flip(a: Tensor, axis: int = 0) -> Tensor:
    (at,) = checked_axes(axis, a.ndim)
    return sliced(a, _along(at, slice(None, None, -1)), "T_reverse_sequence")


def _inside(index: PrimExpr, size: PrimExpr, mode: str) -> PrimExpr:
    """An index that was read from a tensor, brought into an axis. Only "fast" trusts it."""
    if index.dtype == "uint64" and mode != "fast":  # no signed type holds it
        limit = size.astype("uint64")
        return (index % limit if mode == "wrap" else ops.minimum(index, limit - 1)).astype(size.dtype)
    is_short = not dtypes.is_float(index.dtype) and dtypes.bits(index.dtype) < 32
    index = index.astype("int32" if is_short or index.dtype == "int32" else "int64")
    if mode == "from_the_end":
        index = Select(index < 0, index + size, index)
    if mode == "fast":
        return index
    return index % size if mode == "wrap" else ops.minimum(ops.maximum(index, 0), size - 1)


def _has_elements(name: str, tensor: Tensor, axes: Sequence[int]) -> list[AssertStmt]:
    """No index can be brought into an empty axis."""
    problem = "{} needs at least one element along axis {} of {}"
    return [check for n in axes for check in require(tensor.shape[n] > 0, problem.format(name, n, tensor.name))]


def take(a: Tensor, indices: Tensor, axis: int | None = None, batch_dims: int = 0, mode: str = "clip") -> Tensor:
    """NumPy's take. An index outside the axis is clipped, or wrapped around; "fast" promises that there is none."""
    require_choice("mode", mode, ("clip", "wrap", "fast"))
    source = flattened(a) if axis is None else a
    (at,) = checked_axes(axis or 0, source.ndim)
    if isinstance(indices, numbers.Integral | PrimExpr):
        position = indices
        indices = tabulate("T_index", (), lambda: position)
    shared = batch_dims + indices.ndim if batch_dims < 0 else batch_dims
    if not 0 <= shared <= min(at, indices.ndim):
        raise InvalidIRError(f"batch_dims must be from 0 to {min(at, indices.ndim)}, not {batch_dims}")
    require_same_sizes("the batch sizes of take", source.shape[:shared], indices.shape[:shared])
    stop = at + indices.ndim - shared

    def formula(*i: PrimExpr) -> PrimExpr:
        return source(*i[:at], _inside(indices(*i[:shared], *i[at:stop]), source.shape[at], mode), *i[stop:])

    shape = [*source.shape[:at], *indices.shape[shared:], *source.shape[at + 1 :]]
    return requiring(_has_elements("take", source, [at]), tabulate("T_take", shape, formula))


def gather(data: Tensor, axis: int, indices: Tensor) -> Tensor:
    """`data` with the index along `axis` read from `indices`. A negative one counts from the end; all are clipped."""
    require_rank("gather", data.ndim, indices)
    (at,) = checked_axes(axis, data.ndim)
    fits = ops.all_of(indices.shape[n] <= data.shape[n] for n in range(data.ndim) if n != at)
    checks = require(fits, f"in gather, {indices.name} may be longer than {data.name} only along axis {at}")

    def formula(*i: PrimExpr) -> PrimExpr:
        return data(*i[:at], _inside(indices(*i), data.shape[at], "from_the_end"), *i[at + 1 :])

    return requiring([*checks, *_has_elements("gather", data, [at])], tabulate("T_gather", indices.shape, formula))


def gather_nd(a: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    """`a[indices[0], indices[1], ...]` after the batch axes, with indices as in `gather`."""
    count = ops.as_int(indices.shape[0]) if indices.ndim else None
    if count is None or not 0 <= batch_dims <= min(a.ndim - count, indices.ndim - 1):
        raise InvalidIRError(f"the first axis of {indices.name} must have one index for each axis of {a.name} it picks")
    require_same_sizes("the batch sizes of gather_nd", a.shape[:batch_dims], indices.shape[1 : batch_dims + 1])
    axes, outer = range(batch_dims, batch_dims + count), indices.ndim - 1

    def formula(*i: PrimExpr) -> PrimExpr:
        picked = [_inside(indices(n, *i[:outer]), a.shape[axis], "from_the_end") for n, axis in enumerate(axes)]
        return a(*i[:batch_dims], *picked, *i[outer:])

    shape = [*indices.shape[1:], *a.shape[axes.stop :]]
    return requiring(_has_elements("gather_nd", a, axes), tabulate("T_gather_nd", shape, formula))
