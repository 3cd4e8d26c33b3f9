"""The arguments that candidates are timed and checked on."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from tvmlite.interpreter.memory import row_major, span
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import BufferLoad, Cast, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.numpy_types import from_numbers, numpy_dtype, to_numbers
from tvmlite.ir.stmt import BlockRealize, BufferStore, For, LetStmt
from tvmlite.ir.traversal import all_expressions, own_expressions, walk

_ALIGNMENT = 64
_PERIOD = 262_139  # of the random values, which repeat to fill a large array quickly; a prime, so no two rows agree


class Arguments:
    """Aligned arrays: floats between 0.1 and 1, and integers that are safe as indices.

    `values` are for the function at these sizes, and `unsized` for the function that is specialized to them.
    """

    def __init__(self, func: PrimFunc, sizes: Mapping[Var, int] | None = None) -> None:
        sizes = sizes or {}
        fixed = func.specialize(sizes) if sizes else func
        self._limit = integer_limit(fixed)
        arrays = {param: _allocated(buffer) for param, buffer in fixed.buffer_map.items()}
        self._types = {n: dtypes.element(fixed.buffer_map[p].dtype) for n, p in enumerate(func.params) if p in arrays}
        self.values: list[Any] = [arrays[p][1] if p in arrays else sizes.get(p, 0.5) for p in func.params]
        self.unsized = [value for p, value in zip(func.params, self.values, strict=True) if p not in sizes]
        self.memories = {n: arrays[param][0] for n, param in enumerate(func.params) if param in arrays}
        for position in self.memories:
            self.reset(position)

    def reset(self, position: int) -> None:
        """Give an array its first contents again."""
        memory, generator = self.memories[position], np.random.default_rng(position)
        count = min(memory.size, _PERIOD)
        if dtypes.is_float(self._types[position]):
            pattern = from_numbers(generator.uniform(0.1, 1, count), self._types[position])
        else:
            most = 1 if memory.dtype.kind == "b" else np.iinfo(memory.dtype).max
            pattern = generator.integers(min(self._limit, most + 1), size=count).astype(memory.dtype)
        for start in range(0, memory.size, _PERIOD):
            memory[start : start + _PERIOD] = pattern[: memory.size - start]

    def sample(self, position: int, most: int) -> NDArray[Any]:
        """A copy of evenly spaced elements of an array."""
        memory = self.memories[position]
        return to_numbers(memory[:: memory.size // most | 1].copy(), self._types[position])


def _allocated(buffer: Buffer) -> tuple[NDArray[Any], NDArray[Any]]:
    """Flat memory, and the buffer's view of it."""
    dtype, lanes = numpy_dtype(dtypes.element(buffer.dtype)), dtypes.lanes(buffer.dtype)
    shape = [ops.as_int(size) or 0 for size in buffer.shape]
    strides = row_major(shape)
    for n, stride in enumerate(buffer.strides):
        strides[n] = ops.as_int(stride) or strides[n]
    if lanes > 1:
        shape, strides = [*shape, lanes], [*[stride * lanes for stride in strides], 1]
    size = span(shape, strides) * dtype.itemsize
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    memory = raw[-raw.ctypes.data % _ALIGNMENT :][:size].view(dtype)
    return memory, as_strided(memory, shape, [stride * dtype.itemsize for stride in strides])


def integer_limit(func: PrimFunc) -> int:
    """Integer inputs lie below this: the shortest dimension that one indexes, or 1 if indices are derived from them."""
    derived: set[Var] = set()
    for stmt in walk(func.body):
        values = own_expressions(stmt)
        if any(not value.is_pure or not derived.isdisjoint(value.vars) for value in values):
            match stmt:
                case LetStmt(var=var) | For(loop_var=var):
                    derived.add(var)
                case BlockRealize():
                    derived.update(stmt.bindings)
    accesses = [stmt.target for stmt in walk(func.body) if isinstance(stmt, BufferStore)]
    limits = []
    for access in [*accesses, *[expr for expr in all_expressions(func.body) if isinstance(expr, BufferLoad)]]:
        for index, size in zip(access.indices, access.buffer.shape, strict=True):
            source = index.value if isinstance(index, Cast) else index
            if isinstance(source, BufferLoad) and source.buffer in func.buffers:
                limits.append(ops.as_int(size) or 1)
            elif not index.is_pure or not derived.isdisjoint(index.vars):
                limits.append(1)
    return min(limits, default=8)
