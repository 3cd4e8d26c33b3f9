"""Checking a call's arguments against a kernel's parameters, and packing them for it."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from tvmlite.codegen.kernel import slot_vars
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.traversal import substitute


@dataclass(frozen=True, eq=False)
class Signature:
    name: str
    header: PrimFunc  # the function with an empty body
    written: frozenset[int]  # the positions of the arrays that it writes

    @property
    def parameters(self) -> list[Buffer | Var]:
        return [self.header.buffer_map.get(param, param) for param in self.header.params]

    def pack(self, arguments: Sequence[object]) -> tuple[bytes, list[NDArray[Any]]]:
        """The array of slots for a call, and the views that must outlive it. Raises TypeError or ValueError."""
        parameters = self.parameters
        if len(arguments) != len(parameters):
            names = ", ".join(parameter.name for parameter in parameters)
            raise TypeError(f"{self.name} takes {len(parameters)} arguments ({names}), but {len(arguments)} were given")
        values: dict[Var, Any] = {}
        arrays: dict[int, tuple[Buffer, NDArray[Any]]] = {}
        for position, (parameter, argument) in enumerate(zip(parameters, arguments, strict=True)):
            if isinstance(parameter, Buffer):
                arrays[position] = parameter, (array := _checked_array(parameter, argument, position in self.written))
                values[parameter.data] = array.__array_interface__["data"][0]
            else:
                values[parameter] = _checked_scalar(parameter, argument)
        layouts = [entry for buffer, array in arrays.values() for entry in _layout(buffer, array)]
        for expected, actual, _ in layouts:
            if isinstance(expected, Var) and dtypes.wrap(actual, expected.dtype) == actual:
                values.setdefault(expected, actual)
        for expected, actual, complaint in layouts:
            known = {var: values[var] for var in expected.vars if var in values}
            if ops.as_int(substitute(expected, known)) != actual:
                raise ValueError(complaint() + "".join(f", with {var} = {value}" for var, value in known.items()))
        for (m, (a, first)), (n, (b, second)) in itertools.combinations(arrays.items(), 2):
            if not self.written.isdisjoint((m, n)) and np.may_share_memory(first, second):
                raise ValueError(
                    f"{a.name} and {b.name} overlap in memory, and {(a if m in self.written else b).name} is written"
                )
        slots = [
            np.array(values.get(var, 1), "uint64" if var.dtype == "handle" else var.dtype).tobytes().ljust(8, b"\0")
            for var in slot_vars(self.header)
        ]
        return b"".join(slots), [array for _, array in arrays.values()]


def as_array(argument: Any, name: str) -> NDArray[Any]:
    """A view of a NumPy array, a DLPack tensor or a buffer object. Never a copy."""
    if isinstance(argument, np.ndarray):
        return argument
    try:
        return np.from_dlpack(argument) if hasattr(argument, "__dlpack__") else np.asarray(memoryview(argument))
    except (TypeError, BufferError, RuntimeError) as error:
        reason = f": {error}" if hasattr(argument, "__dlpack__") else ""
        raise TypeError(f"{name} must be an array in CPU memory, not this {type(argument).__name__}{reason}") from None


def _checked_array(buffer: Buffer, argument: object, is_written: bool) -> NDArray[Any]:
    array, name = as_array(argument, buffer.name), buffer.name
    if array.dtype != np.dtype(dtypes.element(buffer.dtype)):
        raise TypeError(f"{name} must hold {dtypes.element(buffer.dtype)}, but holds {array.dtype}")
    if array.ndim != len(_full_shape(buffer)):
        raise ValueError(_shape_complaint(buffer, array))
    if not buffer.strides and not array.flags.c_contiguous:
        raise ValueError(f"{name} must be contiguous in row-major order; np.ascontiguousarray makes such a copy")
    if is_written and not array.flags.writeable:
        raise ValueError(f"{name} is written, but the array is read-only")
    if (
        is_written
        and any(stride == 0 and size > 1 for stride, size in zip(array.strides, array.shape, strict=True))
        and array.size
    ):
        raise ValueError(f"{name} is written, but its elements overlap each other")
    return array


def _full_shape(buffer: Buffer) -> tuple[PrimExpr, ...]:
    """The lanes of a vector type are one more dimension."""
    return buffer.shape if dtypes.lanes(buffer.dtype) == 1 else (*buffer.shape, ops.const(dtypes.lanes(buffer.dtype)))


def _shape_complaint(buffer: Buffer, array: NDArray[Any]) -> str:
    return f"{buffer.name} must have shape {_full_shape(buffer)}, but has shape {array.shape}"


def _layout(buffer: Buffer, array: NDArray[Any]) -> list[tuple[PrimExpr, int, Any]]:
    """Each size, stride and offset as declared, as it is, and what to say if they differ."""
    entries = [
        (size, actual, lambda: _shape_complaint(buffer, array))
        for size, actual in zip(_full_shape(buffer), array.shape, strict=True)
    ]
    item = dtypes.size_in_bytes(buffer.dtype)
    for stride, actual, size in zip(buffer.strides, array.strides, array.shape, strict=False):
        if actual % item:
            raise ValueError(f"the strides of {buffer.name} are not whole elements")
        if size > 1 and array.size:
            entries.append(
                (
                    stride,
                    actual // item,
                    lambda: (
                        f"{buffer.name} must have strides {buffer.strides}, but has "
                        f"{tuple(s // item for s in array.strides)}"
                    ),
                )
            )
    return [
        *entries,
        (
            buffer.elem_offset,
            0,
            lambda: f"{buffer.name} declares an elem_offset, but an array starts at its first element",
        ),
    ]


def _checked_scalar(parameter: Var, argument: Any) -> Any:
    if parameter.dtype == "handle":
        return (
            argument if isinstance(argument, int) else as_array(argument, parameter.name).__array_interface__["data"][0]
        )
    if (
        not isinstance(argument, (numbers.Real if dtypes.is_float(parameter.dtype) else numbers.Integral, np.bool_))
        or dtypes.lanes(parameter.dtype) > 1
    ):
        raise TypeError(f"{parameter.name} must be a {parameter.dtype}, not a {type(argument).__name__}")
    if dtypes.is_float(parameter.dtype):
        return dtypes.round_to(float(argument), parameter.dtype)
    whole = int(cast(int, argument))
    if dtypes.wrap(whole, parameter.dtype) != whole:
        raise ValueError(f"{parameter.name} is a {parameter.dtype}, which cannot hold {argument}")
    return whole
