"""Binding the interpreter's arguments to a function's parameters, and copying the results back."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from tvmlite.interpreter import scalars
from tvmlite.interpreter.evaluation import Evaluator
from tvmlite.interpreter.memory import Memory, Undefined, View, element_name, span
from tvmlite.ir import dtypes
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.numpy_types import from_numbers, holds, to_numbers


@dataclass(frozen=True)
class ArrayParameter:
    name: str
    array: NDArray[Any]  # the caller's memory, which lies in the cells in row-major order
    memory: Memory
    original: list[Any]

    def result(self) -> list[tuple[NDArray[Any], NDArray[Any]]]:
        """The array and its new contents; nothing if it is as it was, since an input may be read-only."""
        cells = self.memory.cells
        if all(new is old for new, old in zip(cells, self.original, strict=True)):
            return []
        for position, value in enumerate(cells):
            if type(value) is Undefined:
                element = element_name(self.name, np.unravel_index(position, self.array.shape))
                raise value.fault(f"the final value of {element} depends on it")
        return [(self.array, from_numbers(cells, self.memory.dtype).view(self.array.dtype).reshape(self.array.shape))]


def bind_arguments(func: PrimFunc, arguments: Sequence[Any], evaluator: Evaluator) -> list[ArrayParameter]:
    if len(arguments) != len(func.params):
        names = ", ".join(func.buffer_map.get(param, param).name for param in func.params)
        raise TypeError(f"the function takes {len(func.params)} argument(s) ({names}), not {len(arguments)}")
    parameters: dict[object, ArrayParameter] = {}
    layout: list[tuple[str, PrimExpr, int]] = []
    for param, argument in zip(func.params, arguments, strict=True):
        if param.dtype != "handle":
            evaluator.slot(param)[0] = _scalar(param, argument)
            continue
        buffer = func.buffer_map.get(param)
        name = (buffer or param).name
        array = flat = _array(name, argument)
        strides: list[int] = []
        if buffer is not None:
            shape = _checked_shape(buffer, array)
            if buffer.strides:
                flat, strides = _strided(buffer, array)
            layout += [(f"{name}.shape[{n}]", size, shape[n]) for n, size in enumerate(buffer.shape)]
            layout += [(f"{name}.strides[{n}]", step, strides[n]) for n, step in enumerate(buffer.strides)]
            layout.append((f"{name}.elem_offset", buffer.elem_offset, 0))
        key = (flat.ctypes.data, flat.shape, flat.strides, flat.dtype)  # one array may be passed twice
        if key not in parameters:
            dtype = flat.dtype.name if buffer is None else dtypes.element(buffer.dtype)
            cells = to_numbers(flat, dtype).ravel().tolist()
            memory = Memory(-2 - len(parameters), dtype, cells, is_temporary=False)
            parameters[key] = ArrayParameter(name, flat, memory, list(cells))
        evaluator.slot(param)[0] = memory = parameters[key].memory
        if buffer is not None:
            evaluator.slot(buffer.data)[0] = memory
            evaluator.views[buffer][0] = View.of(memory, 0, shape, strides)
    _bind_layout(layout, evaluator)
    return list(parameters.values())


def _scalar(param: Var, argument: Any) -> Any:
    is_float = dtypes.is_float(param.dtype)
    kind: Any = numbers.Real if is_float else numbers.Integral
    if not isinstance(argument, kind | np.bool_):
        raise TypeError(f"{param.name} is a scalar of type {param.dtype}, but was given a {type(argument).__name__}")
    if is_float:
        return scalars.conversion("float64", param.dtype)(argument)
    if scalars.fitting(param.dtype)(int(argument)) != argument:
        raise ValueError(f"{param.name} is given {argument}, which does not fit in {param.dtype}")
    return int(argument)


def _array(name: str, argument: Any) -> NDArray[Any]:
    if not hasattr(argument, "__dlpack__"):
        raise TypeError(f"{name} is an array, but was given a {type(argument).__name__}")
    return argument if isinstance(argument, np.ndarray) else np.from_dlpack(argument)


def _checked_shape(buffer: Buffer, array: NDArray[Any]) -> tuple[int, ...]:
    """The array's shape without the last dimension, if that holds the lanes of a vector type."""
    rank, lanes = len(buffer.shape), dtypes.lanes(buffer.dtype)
    if not holds(array.dtype, dtypes.element(buffer.dtype)):
        raise TypeError(f"{buffer.name} holds {buffer.dtype}, but was given an array of {array.dtype}")
    if array.ndim < rank or array.shape[rank:] != ((lanes,) if lanes > 1 else ()):
        raise ValueError(f"{buffer.name} has shape {list(buffer.shape)}, but was given one of {array.shape}")
    return array.shape[:rank]


def _strided(buffer: Buffer, array: NDArray[Any]) -> tuple[NDArray[Any], list[int]]:
    """All the memory that the array reaches over, and its strides in the buffer's elements."""
    if any(stride < 0 for stride in array.strides):
        raise ValueError(f"{buffer.name} was given an array with a negative stride")
    length = span(array.shape, [stride // array.itemsize for stride in array.strides])
    strides = [stride // dtypes.size_in_bytes(buffer.dtype) for stride in array.strides[: len(buffer.shape)]]
    return as_strided(array, (length,), (array.itemsize,)), strides


def _bind_layout(layout: Sequence[tuple[str, PrimExpr, int]], evaluator: Evaluator) -> None:
    """Give each symbol the first size that it stands for, then check all sizes."""
    for _, expr, actual in layout:
        if isinstance(expr, Var) and type(evaluator.slot(expr)[0]) is Undefined:
            evaluator.slot(expr)[0] = actual
    for what, expr, actual in layout:
        expected = evaluator.value(expr)()
        if type(expected) is Undefined:
            raise ValueError(f"{what} is `{expr}`, which no argument determines")
        if expected != actual:
            raise ValueError(f"{what} must be {expected}, but is {actual}")
