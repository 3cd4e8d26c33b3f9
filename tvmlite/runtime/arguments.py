"""Checking a call's arguments against a kernel's parameters, and packing them for it."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from tvmlite.codegen.kernel import slot_vars
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import Add, FloatImm, Mul, PrimExpr, Sub, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.node import cached_on_node
from tvmlite.ir.traversal import subexpressions, substitute
from tvmlite.runtime.arrays import as_array

_OVERLAP_WORK = 10_000  # candidates that NumPy may try before two strided arrays count as overlapping

_slot_vars = cached_on_node(slot_vars)


@dataclass(frozen=True, eq=False)
class Signature:
    name: str
    header: PrimFunc  # the function with an empty body
    written: frozenset[int]  # the positions of the arrays that it writes

    @property
    def parameters(self) -> list[Buffer | Var]:
        return [self.header.buffer_map.get(param, param) for param in self.header.params]

    def __str__(self) -> str:
        parts = [f"{p.name}: {p.dtype}{list(p.shape) if isinstance(p, Buffer) else ''}" for p in self.parameters]
        return f"{self.name}({', '.join(parts)})"

    def views(self, arguments: Sequence[object]) -> list[Any]:
        """The arguments, with a NumPy view of each array."""
        parameters = self.parameters
        if len(arguments) != len(parameters):
            names = ", ".join(parameter.name for parameter in parameters)
            raise TypeError(f"{self.name} takes {len(parameters)} arguments ({names}), but {len(arguments)} were given")
        return [
            as_array(argument, p.name)
            if isinstance(p, Buffer) or (p.dtype == "handle" and not isinstance(argument, int))
            else argument
            for p, argument in zip(parameters, arguments, strict=True)
        ]

    def pack(self, views: Sequence[Any]) -> bytes:
        """The array of slots for a call, which `views` must outlive. Raises TypeError or ValueError."""
        values: dict[Var, Any] = {}
        arrays: dict[int, tuple[Buffer, NDArray[Any]]] = {}
        for position, (parameter, view) in enumerate(zip(self.parameters, views, strict=True)):
            if isinstance(parameter, Buffer):
                _check_array(parameter, view, position in self.written)
                arrays[position], values[parameter.data] = (parameter, view), view.ctypes.data
            else:
                values[parameter] = _checked_scalar(parameter, view)
        _bind_sizes([entry for buffer, array in arrays.values() for entry in _layout(buffer, array)], values)
        for (m, (a, first)), (n, (b, second)) in itertools.combinations(arrays.items(), 2):
            if not self.written.isdisjoint((m, n)) and _overlap(first, second):
                target = a if m in self.written else b
                raise ValueError(f"{a.name} and {b.name} overlap in memory, and {target.name} is written")
        slots = [
            np.array(values.get(var, 1), "uint64" if var.dtype == "handle" else var.dtype).tobytes().ljust(8, b"\0")
            for var in _slot_vars(self.header)
        ]
        return b"".join(slots)


Extent = tuple[PrimExpr, int, Callable[[], str]]  # as declared, as it is, and what to say if they differ


def _bind_sizes(extents: Sequence[Extent], values: dict[Var, Any]) -> None:
    for expected, actual, complaint in extents:
        if isinstance(expected, Var) and expected not in values:
            if dtypes.wrap(actual, expected.dtype) != actual:
                raise ValueError(f"{complaint()}, which the {expected.dtype} {expected} cannot hold; make it an int64")
            values[expected] = actual
    for expected, actual, complaint in extents:
        if values.get(cast(Var, expected), ops.as_int(expected)) != actual:
            known = {var: values[var] for var in expected.vars if var in values}
            if _without_wrapping(expected, known) != actual:
                raise ValueError(complaint() + "".join(f", with {var} = {value}" for var, value in known.items()))


def _without_wrapping(size: PrimExpr, values: dict[Var, Any]) -> int | None:
    """The value of a size; None if it overflows on the way, which would let a small array pass for a large one."""
    for step in subexpressions(size):
        if isinstance(step, Add | Sub | Mul):
            wide = ops.binary(type(step), *[ops.cast(substitute(side, values), "float64") for side in step.operands])
            if isinstance(wide, FloatImm) and abs(wide.value) > dtypes.integer_range(step.dtype)[1]:
                return None
    return ops.as_int(substitute(size, values))


def _layout(buffer: Buffer, array: NDArray[Any]) -> Iterator[Extent]:
    item = dtypes.size_in_bytes(buffer.dtype)

    def wrong_strides() -> str:
        return f"{buffer.name} must have strides {buffer.strides}, but has {tuple(s // item for s in array.strides)}"

    for size, actual in zip(_full_shape(buffer), array.shape, strict=True):
        yield size, actual, lambda: _wrong_shape(buffer, array)
    for stride, actual, length in zip(buffer.strides, array.strides, array.shape, strict=False):
        if length > 1 and array.size:
            if actual % item or actual < 0:
                raise ValueError(f"the strides of {buffer.name} must be whole elements, and not negative")
            yield stride, actual // item, wrong_strides
    yield (
        buffer.elem_offset,
        0,
        lambda: f"{buffer.name} declares an elem_offset, but an array starts at its first element",
    )


def _check_array(buffer: Buffer, array: NDArray[Any], is_written: bool) -> None:
    name = buffer.name
    if array.dtype != dtypes.element(buffer.dtype):
        raise TypeError(f"{name} must hold {dtypes.element(buffer.dtype)}, but holds {array.dtype}")
    if array.ndim != len(_full_shape(buffer)):
        raise ValueError(_wrong_shape(buffer, array))
    if is_written and not array.flags.writeable:
        raise ValueError(f"{name} is written, but the array is read-only")
    if array.flags.c_contiguous:
        return
    if not buffer.strides or (dtypes.lanes(buffer.dtype) > 1 and array.strides[-1] != array.itemsize):
        raise ValueError(f"{name} must be contiguous in row-major order; np.ascontiguousarray makes such a copy")
    if is_written and _overlaps_itself(array):
        raise ValueError(f"{name} is written, but its elements overlap each other")


def _overlaps_itself(array: NDArray[Any]) -> bool:
    """Unless each stride steps over all that the smaller ones reach, as in any slice of a dense array."""
    reach = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < reach:
            return True
        reach += stride * (size - 1)
    return False


def _overlap(first: NDArray[Any], second: NDArray[Any]) -> bool:
    with suppress(np.exceptions.TooHardError):
        return np.shares_memory(first, second, max_work=_OVERLAP_WORK)  # type: ignore[arg-type]
    return True


def _full_shape(buffer: Buffer) -> tuple[PrimExpr, ...]:
    """The lanes of a vector type are one more dimension."""
    return buffer.shape if dtypes.lanes(buffer.dtype) == 1 else (*buffer.shape, ops.const(dtypes.lanes(buffer.dtype)))


def _wrong_shape(buffer: Buffer, array: NDArray[Any]) -> str:
    return f"{buffer.name} must have shape {_full_shape(buffer)}, but has shape {array.shape}"


def _checked_scalar(parameter: Var, argument: Any) -> Any:
    name, dtype = parameter.name, parameter.dtype
    if dtype == "handle":
        return argument.ctypes.data if isinstance(argument, np.ndarray) else dtypes.wrap(argument, "uint64")
    kind = numbers.Real if dtypes.is_float(dtype) else numbers.Integral
    if not isinstance(argument, kind | np.bool_) or dtypes.lanes(dtype) > 1:
        raise TypeError(f"{name} must be a number of type {dtype}, not a {type(argument).__name__}")
    if dtypes.is_float(dtype):
        return dtypes.round_to(cast(float, argument), dtype)
    whole = int(cast(int, argument))
    if dtypes.wrap(whole, dtype) != whole:
        raise ValueError(f"{name} has type {dtype}, which cannot hold {argument}")
    return whole
