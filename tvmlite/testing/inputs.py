"""Arguments to test a function on."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from tvmlite.ir import dtypes
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import BufferStore, For, LetStmt
from tvmlite.ir.traversal import all_expressions, loads_in, ordered_vars, walk
from tvmlite.testing.evaluation import Evaluator
from tvmlite.testing.memory import row_major, span

_WIDEST = 9  # integers stay below this, so that sums and short products are exact in any order


def symbols(func: PrimFunc) -> list[Var]:
    """The integers that the caller chooses: scalar parameters, and the sizes in the arrays' shapes."""
    sizes = ordered_vars(*[size for buffer in func.buffers for size in buffer.shape])
    return list(dict.fromkeys([*[param for param in func.params if dtypes.is_integer(param.dtype)], *sizes]))


def draw_arguments(func: PrimFunc, sizes: Mapping[Var, int], rng: np.random.Generator, *, tame: bool) -> list[Any]:
    """Small whole numbers, which add up exactly. Integers that may become indices fit every indexed dimension.

    `tame` inputs are for programs that the others drive out of bounds or to NaN: floats are positive, integers 0 or 1.
    """
    evaluator = Evaluator()
    for var, size in sizes.items():
        evaluator.slot(var)[0] = size

    def evaluate(expr: PrimExpr) -> Any:
        return evaluator.value(expr)()

    index_limit = _index_limit(func, evaluate)

    def values(dtype: str, shape: tuple[int, ...]) -> NDArray[Any]:
        if dtypes.is_float(dtype):
            choices = [1, 2, 3] if tame else [-4, -3, -2, -1, 0, 1, 2, 3, 4]
        elif dtype == "bool" or tame:
            choices = [0, 1][:index_limit] if dtype != "bool" else [0, 1]
        else:
            lowest = -_WIDEST // 2 if dtypes.is_signed(dtype) and index_limit is None else 0
            choices = list(range(lowest, index_limit or _WIDEST))
        return np.array(rng.choice(choices, shape), dtype)

    def argument(param: Var) -> Any:
        if param in func.buffer_map:
            return _array(func.buffer_map[param], evaluate, values)
        if param.dtype == "handle":
            raise ValueError(f"cannot make an argument for {param.name}, a handle with no shape; pass inputs=")
        return sizes[param] if param in sizes else values(param.dtype, ()).item()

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


def _index_limit(func: PrimFunc, evaluate: Callable[[PrimExpr], Any]) -> int | None:
    """The least dimension whose index depends on data; None if data steers no index and no loop."""
    stmts = list(walk(func.body))
    from_data: set[Var] = set()

    def is_data(expr: PrimExpr) -> bool:
        return not (expr.is_pure and expr.vars.isdisjoint(from_data))

    for stmt in stmts:
        bindings = {stmt.var: stmt.value} if isinstance(stmt, LetStmt) else getattr(stmt, "bindings", {})
        if isinstance(stmt, For):
            bindings = {stmt.loop_var: stmt.min + stmt.extent}
        from_data.update([var for var, value in bindings.items() if is_data(value)])
    accesses = [*loads_in(*all_expressions(func.body)), *[s.target for s in stmts if isinstance(s, BufferStore)]]
    sizes = [
        evaluate(size)
        for access in accesses
        for index, size in zip(access.indices, access.buffer.shape, strict=True)
        if is_data(index)
    ]
    return max(1, min([_WIDEST, *[size for size in sizes if isinstance(size, int)]])) if sizes else None
