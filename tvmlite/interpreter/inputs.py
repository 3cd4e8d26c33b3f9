"""Arguments to test a function on."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from tvmlite.interpreter.evaluation import Evaluator
from tvmlite.interpreter.memory import row_major, span
from tvmlite.ir import dtypes
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.numpy_types import from_numbers, to_numbers
from tvmlite.ir.traversal import ordered_vars

# Whole numbers add up exactly in any order. Each range is tamer than the last: safer as indices, or under a logarithm.
VALUE_RANGES = (range(-4, 9), range(9), range(4), range(2), range(1))


def symbols(func: PrimFunc) -> list[Var]:
    """The integers that the caller chooses: scalar parameters, and the sizes in the arrays' shapes."""
    sizes = ordered_vars(*[size for buffer in func.buffers for size in buffer.shape])
    return list(dict.fromkeys([*[param for param in func.params if dtypes.is_integer(param.dtype)], *sizes]))


def draw_arguments(func: PrimFunc, sizes: Mapping[Var, int], integers: range, rng: np.random.Generator) -> list[Any]:
    """Arguments with integers from the given range. Floats are positive unless that has negative numbers."""
    evaluator = Evaluator()
    for var, size in sizes.items():
        evaluator.slot(var)[0] = size

    def evaluate(expr: PrimExpr) -> Any:
        return evaluator.value(expr)()

    def values(dtype: str, shape: tuple[int, ...]) -> NDArray[Any]:
        choices = integers if dtypes.is_signed(dtype) else range(integers.stop)
        if dtypes.is_float(dtype):
            choices = range(-4, 5) if integers.start < 0 else range(1, 5)
        return from_numbers(rng.choice(range(2) if dtype == "bool" else choices, shape), dtype)

    def argument(param: Var) -> Any:
        if param in func.buffer_map:
            return _array(func.buffer_map[param], evaluate, values)
        if param.dtype == "handle":
            raise ValueError(f"cannot make an argument for {param.name}, a handle with no shape; pass inputs=")
        return sizes[param] if param in sizes else to_numbers(values(param.dtype, ()), param.dtype).item()

    return [argument(param) for param in func.params]


def _array(
    buffer: Buffer, evaluate: Callable[[PrimExpr], Any], values: Callable[[str, tuple[int, ...]], NDArray[Any]]
) -> NDArray[Any]:
    dtype, lanes = dtypes.element(buffer.dtype), dtypes.lanes(buffer.dtype)
    shape = [max(0, evaluate(size)) for size in buffer.shape]
    strides = row_major(shape)
    for n, stride in enumerate(map(evaluate, buffer.strides)):
        strides[n] = stride if isinstance(stride, int) else strides[n]
    if lanes > 1:
        shape, strides = [*shape, lanes], [*[stride * lanes for stride in strides], 1]
    memory = values(dtype, (span(shape, strides),))
    return as_strided(memory, shape, [stride * memory.itemsize for stride in strides])


def copy_of(argument: Any) -> Any:
    """An array with the same contents and strides."""
    if not isinstance(argument, np.ndarray):
        return argument
    if argument.flags.c_contiguous or min(argument.strides) < 0:
        return argument.copy()
    memory = np.zeros(span(argument.shape, argument.strides) // argument.itemsize + 1, argument.dtype)
    copy = as_strided(memory, argument.shape, argument.strides)
    copy[...] = argument
    return copy
