"""Checking a call's arguments against a kernel's parameters, and packing them for it."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from tvmlite.codegen.kernel import slot_vars
from tvmlite.error import ArgumentTypeError, ArgumentValueError
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import Add, FloatImm, Mul, PrimExpr, Sub, Var
from tvmlite.ir.function import PrimFunc, parameters_of
from tvmlite.ir.numpy_types import from_numbers, holds, numpy_dtype
from tvmlite.ir.traversal import layout_expressions, ordered_vars, subexpressions, substitute
from tvmlite.runtime.arrays import aligned_array, as_array

_OVERLAP_WORK = 10_000  # candidates that NumPy may try before two strided arrays count as overlapping


@dataclass(frozen=True, eq=False)
class Signature:
    name: str
    header: PrimFunc  # the function with an empty body
    written: frozenset[int]  # the positions of the arrays that it writes

    @property
    def parameters(self) -> list[Buffer | Var]:
        return parameters_of(self.header)

    def text(self, without: Container[int] = ()) -> str:
        shown = [p for n, p in enumerate(self.parameters) if n not in without]
        parts = [f"{p.name}: {p.dtype}{list(p.shape) if isinstance(p, Buffer) else ''}" for p in shown]
        return f"{self.name}({', '.join(parts)})"

    def __str__(self) -> str:
        return self.text()


Extent = tuple[PrimExpr, int, Callable[[], str]]  # as declared, as it is, and what to say if they differ


class Parameters:
    """A kernel's parameters, of which some may be constants. Those are checked here, once; a call gives the rest."""

    def __init__(self, signature: Signature, constants: Mapping[int, Any]) -> None:
        self.signature, self.constants, self.declared = signature, constants, signature.parameters
        self.open = [n for n in range(len(self.declared)) if n not in constants]
        self.slots = slot_vars(signature.header)
        self.sizes = {var for b in signature.header.buffers for size in layout_expressions(b) for var in size.vars}
        self.known: dict[Var, Any] = {}  # the constants' values and addresses, and the sizes that they fix
        self._unsettled = _bind_sizes(self._read(constants.items(), self.known), self.known, is_final=False)

    def view(self, position: int, argument: object) -> Any:
        """A NumPy view if the argument is an array."""
        parameter = self.declared[position]
        if isinstance(parameter, Var) and (parameter.dtype != "handle" or isinstance(argument, int)):
            return argument
        return as_array(argument, parameter.name)

    def views(self, arguments: Sequence[object]) -> list[Any]:
        if len(arguments) != len(self.open):
            names = ", ".join(self.declared[n].name for n in self.open)
            raise ArgumentTypeError(
                f"{self.signature.name} takes {len(self.open)} arguments ({names}), but {len(arguments)} were given"
            )
        return list(map(self.view, self.open, arguments))

    def values(self, views: Sequence[Any]) -> dict[Var, Any]:
        """What each of the kernel's variables is in a call. Raises TypeError or ValueError."""
        values, given = dict(self.known), list(zip(self.open, views, strict=True))
        _bind_sizes([*self._read(given, values), *self._unsettled], values)
        arrays = {n: view for n, view in given if isinstance(self.declared[n], Buffer)}
        for written in sorted(self.signature.written & arrays.keys()):
            for other in [n for n in arrays if n != written and _overlap(arrays[n], arrays[written])]:
                first, second, target = (self.declared[n].name for n in (*sorted([written, other]), written))
                raise ArgumentValueError(f"{first} and {second} overlap in memory, and {target} is written")
        return values

    def sizes_given(self, views: Mapping[int, Any]) -> dict[Var, Any]:
        """The values that follow from just some of the arguments, by position."""
        values = dict(self.known)
        _bind_sizes([*self._read(views.items(), values), *self._unsettled], values, is_final=False)
        return values

    def pack(self, views: Sequence[Any]) -> bytes:
        """The array of slots for a call, which `views` must outlive."""
        values = self.values(views)
        return b"".join([_slot(values.get(var, 1), var.dtype) for var in self.slots])

    def _read(self, given: Iterable[tuple[int, Any]], values: dict[Var, Any]) -> list[Extent]:
        """Check each argument by itself, and put its value or address in `values`."""
        extents: list[Extent] = []
        for position, view in given:
            parameter, is_written = self.declared[position], position in self.signature.written
            if isinstance(parameter, Buffer):
                _check_array(parameter, view, is_written)
                values[parameter.data] = view.ctypes.data
                extents += _layout(parameter, view)
            else:
                values[parameter] = _checked_scalar(parameter, view)
            if is_written and isinstance(view, np.ndarray) and not view.flags.writeable:
                raise ArgumentValueError(f"{parameter.name} is written, but the array is read-only")
        return extents


def _slot(value: Any, dtype: str) -> bytes:
    if dtypes.is_float(dtype):
        return from_numbers(value, dtype).tobytes().ljust(8, b"\0")
    return (int(value) % (1 << 64)).to_bytes(8, "little")


def _bind_sizes(extents: Sequence[Extent], values: dict[Var, Any], is_final: bool = True) -> list[Extent]:
    """Unless it is final, returns the extents that depend on sizes which are not yet known."""
    for expected, actual, complaint in extents:
        if isinstance(expected, Var) and expected not in values:
            if dtypes.wrap(actual, expected.dtype) != actual:
                raise ArgumentValueError(
                    f"{complaint()}, which the {expected.dtype} {expected} cannot hold; make it an int64"
                )
            values[expected] = actual
    unsettled = []
    for extent in extents:
        expected, actual, complaint = extent
        if values.get(cast(Var, expected), ops.as_int(expected)) != actual:
            known = {var: values[var] for var in ordered_vars(expected) if var in values}
            if not is_final and len(known) < len(expected.vars):
                unsettled.append(extent)
            elif size_value(expected, known) != actual:
                raise ArgumentValueError(
                    complaint() + "".join(f", with {var} = {value}" for var, value in known.items())
                )
    return unsettled


def size_value(size: PrimExpr, values: Mapping[Var, Any]) -> int | None:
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

    for size, actual in zip(full_shape(buffer), array.shape, strict=True):
        yield size, actual, lambda: _wrong_shape(buffer, array)
    for stride, actual, length in zip(buffer.strides, array.strides, array.shape, strict=False):
        if length > 1 and array.size:
            if actual % item:
                raise ArgumentValueError(f"the strides of {buffer.name} must be whole elements")
            yield stride, actual // item, wrong_strides
    yield (
        buffer.elem_offset,
        0,
        lambda: f"{buffer.name} declares an elem_offset, but an array starts at its first element",
    )


def _check_array(buffer: Buffer, array: NDArray[Any], is_written: bool) -> None:
    name = buffer.name
    if not holds(array.dtype, dtypes.element(buffer.dtype)):
        raise ArgumentTypeError(f"{name} must hold {dtypes.element(buffer.dtype)}, but holds {array.dtype}")
    if array.ndim != len(full_shape(buffer)):
        raise ArgumentValueError(_wrong_shape(buffer, array))
    if array.flags.c_contiguous:
        return
    if not buffer.strides or (dtypes.lanes(buffer.dtype) > 1 and array.strides[-1] != array.itemsize):
        raise ArgumentValueError(
            f"{name} must be contiguous in row-major order; np.ascontiguousarray makes such a copy"
        )
    if is_written and _overlaps_itself(array):
        raise ArgumentValueError(f"{name} is written, but its elements overlap each other")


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


def full_shape(buffer: Buffer) -> tuple[PrimExpr, ...]:
    """The lanes of a vector type are one more dimension."""
    return buffer.shape if dtypes.lanes(buffer.dtype) == 1 else (*buffer.shape, ops.const(dtypes.lanes(buffer.dtype)))


def _wrong_shape(buffer: Buffer, array: NDArray[Any]) -> str:
    return f"{buffer.name} must have shape {full_shape(buffer)}, but has shape {array.shape}"


def _checked_scalar(parameter: Var, argument: Any) -> Any:
    name, dtype = parameter.name, parameter.dtype
    if dtype == "handle":
        return argument.ctypes.data if isinstance(argument, np.ndarray) else dtypes.wrap(argument, "uint64")
    kind = numbers.Real if dtypes.is_float(dtype) else numbers.Integral
    if not isinstance(argument, kind | np.bool_) or dtypes.lanes(dtype) > 1:
        raise ArgumentTypeError(f"{name} must be a number of type {dtype}, not a {type(argument).__name__}")
    if dtypes.is_float(dtype):
        return dtypes.round_to(cast(float, argument), dtype)
    whole = int(cast(int, argument))
    if dtypes.wrap(whole, dtype) != whole:
        raise ArgumentValueError(f"{name} has type {dtype}, which cannot hold {argument}")
    return whole


def snapshot(view: Any, strides: Sequence[int] = ()) -> Any:
    """A copy of an argument. That of an array starts on a cache line, and is dense unless it is given strides."""
    if not isinstance(view, np.ndarray):
        return view
    copy = aligned_array(view.shape, view.dtype, strides)
    copy[...] = view
    return copy


class ArrayLayout(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...]  # in bytes; none for a dense array


def layout_for(buffer: Buffer, values: Mapping[Var, Any]) -> ArrayLayout:
    """How to allocate an array that fits a buffer at the given sizes. A stride that is left open is the dense one."""
    sizes = {var: values[var] for size in layout_expressions(buffer) for var in size.vars if var in values}
    shape = [size_value(size, sizes) for size in full_shape(buffer)]
    if any(size is None or size < 0 for size in shape):
        given = ", ".join(f"{var} = {value}" for var, value in sizes.items())
        raise ArgumentValueError(f"{buffer.name} has shape {full_shape(buffer)}, which is impossible with {given}")
    whole, dtype = tuple(size or 0 for size in shape), numpy_dtype(dtypes.element(buffer.dtype))
    steps = [math.prod(whole[n + 1 :]) * dtype.itemsize for n in range(len(whole))]
    for n, stride in enumerate(buffer.strides):
        if (step := size_value(stride, sizes)) is not None:
            steps[n] = step * dtypes.size_in_bytes(buffer.dtype)
    return ArrayLayout(whole, dtype, tuple(steps) if buffer.strides else ())
