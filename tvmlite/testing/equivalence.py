"""Checking that two functions compute the same."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tvmlite.interpreter.inputs import VALUE_RANGES, copy_of, draw_arguments, symbols
from tvmlite.interpreter.memory import ExecutionError, element_name
from tvmlite.interpreter.statements import interpret, main_function
from tvmlite.ir import dtypes
from tvmlite.ir.expr import Var
from tvmlite.ir.function import IRModule, PrimFunc
from tvmlite.ir.numpy_types import to_numbers
from tvmlite.ir.traversal import all_expressions

Case = tuple[list[Any], list[Any]]  # arguments, and what the original leaves in them

TOLERANCE = {"bfloat16": 1e-1, "float16": 2e-2, "float32": 1e-4, "float64": 1e-10}
_UNEVEN_SIZES = (7, 5, 11, 3)  # no split divides these
_FALLBACK_SIZES = (8, 16, 4, 32, 2, 1)  # for a function that assumes more of its sizes


def assert_allclose(actual: ArrayLike, desired: ArrayLike, rtol: float = 1e-7, atol: float = 1e-7) -> None:
    """NumPy's check, except that the shapes must be equal."""
    actual, desired = np.asanyarray(actual), np.asanyarray(desired)
    if actual.shape != desired.shape:
        raise AssertionError(f"the shapes differ: {actual.shape} is not {desired.shape}")
    np.testing.assert_allclose(actual, desired, rtol=rtol, atol=atol)


def assert_equivalent(
    before: PrimFunc | IRModule,
    after: PrimFunc | IRModule,
    *,
    inputs: Sequence[Any] | None = None,
    sizes: Mapping[str, int] | None = None,
    seed: int = 0,
    build: bool = True,
) -> None:
    """Interpret `before`; interpret and build `after`; raise AssertionError at the first element that differs.

    The arguments are copies of `inputs`, or else drawn from `seed`. `sizes` fixes symbolic sizes and integer parameters
    by name. Integers must agree exactly, and floats up to rounding. A fault in `before` raises ExecutionError.
    """
    Reference(before, inputs, sizes, seed).check(after, build)


class Reference:
    """A function with what it gives on some inputs, to check any number of others against."""

    def __init__(
        self,
        func: PrimFunc | IRModule,
        inputs: Sequence[Any] | None = None,
        sizes: Mapping[str, int] | None = None,
        seed: int = 0,
    ) -> None:
        self.func = func = main_function(func)
        self.cases = [_case(func, inputs)] if inputs is not None else list(_drawn_cases(func, sizes or {}, seed))

    def check(self, other: PrimFunc | IRModule, build: bool = True) -> None:
        before, after = self.func, main_function(other)
        if _signature(before) != _signature(after):
            raise AssertionError(f"the parameters differ: {_signature(before)} became {_signature(after)}")
        _compare(before, self.cases, "interpreted", lambda *arguments: interpret(after, *arguments))
        if build:
            from tvmlite.driver import build as build_kernel  # interpreting alone need not load LLVM

            _compare(before, self.cases, "compiled", build_kernel(after))


def _signature(func: PrimFunc) -> list[str]:
    buffers = [func.buffer_map.get(param) for param in func.params]
    return [
        param.dtype if buffer is None else f"{buffer.dtype}{['?' if size.vars else size for size in buffer.shape]}"
        for param, buffer in zip(func.params, buffers, strict=True)
    ]


def _case(func: PrimFunc, arguments: Sequence[Any]) -> Case:
    expected = [copy_of(argument) for argument in arguments]
    interpret(func, *expected)
    return list(arguments), expected


def _drawn_cases(func: PrimFunc, fixed: Mapping[str, int], seed: int) -> Iterator[Case]:
    """One case for constant shapes. Symbolic sizes get one with uneven values, and one with even values."""
    rng, variables = np.random.default_rng(seed), symbols(func)
    if unknown := set(fixed) - {var.name for var in variables}:
        raise ValueError(f"the function has no size {min(unknown)!r}; it has {[var.name for var in variables]}")
    choices = [_UNEVEN_SIZES, *[(size,) for size in _FALLBACK_SIZES]]
    is_open = any(var.name not in fixed for var in variables)
    faults, found = [], 0
    for choice in choices if is_open else choices[:1]:
        sizes = {var: fixed.get(var.name, choice[n % len(choice)]) for n, var in enumerate(variables)}
        try:
            case = _telling_case(func, sizes, rng)
        except ExecutionError as fault:
            faults.append(fault)
            continue
        yield case
        if (found := found + 1) == 2:
            return
    if not found:
        raise faults[0]


def _telling_case(func: PrimFunc, sizes: Mapping[Var, int], rng: np.random.Generator) -> Case:
    """The most varied inputs that the function runs on; if possible, without NaNs, which would hide a difference."""
    cases, faults = [], []
    for integers in VALUE_RANGES:
        try:
            cases.append(case := _case(func, draw_arguments(func, sizes, integers, rng)))
        except ExecutionError as fault:
            faults.append(fault)
            continue
        if _count_nonfinite(func, case) == 0 or len(cases) == 2:
            break
    if not cases:
        raise faults[-1]
    return min(cases, key=lambda case: _count_nonfinite(func, case))


def _count_nonfinite(func: PrimFunc, case: Case) -> int:
    return sum(int(np.count_nonzero(~np.isfinite(result))) for result in _as_numbers(func, case[1]))


def _as_numbers(func: PrimFunc, arguments: Sequence[Any]) -> list[Any]:
    """An array of bfloat16 may hold bits, which NumPy would compare as integers."""
    return [
        to_numbers(argument, dtypes.element(func.buffer_map[param].dtype))
        if param in func.buffer_map and isinstance(argument, np.ndarray)
        else argument
        for param, argument in zip(func.params, arguments, strict=True)
    ]


def _compare(before: PrimFunc, cases: Sequence[Case], how: str, run: Callable[..., object]) -> None:
    used = {dtypes.element(expr.dtype) for expr in all_expressions(before.body)}
    tolerance = max([TOLERANCE.get(dtype, 0.0) for dtype in used], default=0.0)
    for arguments, expected in cases:
        actual = [copy_of(argument) for argument in arguments]
        try:
            run(*actual)
        except ExecutionError as fault:
            raise AssertionError(f"the new function fails when {how}: {fault}") from None
        for param, got, wanted in zip(
            before.params, _as_numbers(before, actual), _as_numbers(before, expected), strict=True
        ):
            if isinstance(wanted, np.ndarray) and len(wrong := np.argwhere(_differs(got, wanted, tolerance))):
                at = tuple(wrong[0])
                raise AssertionError(
                    f"{element_name(before.buffer_map.get(param, param).name, at)} is {got[at]} when the new function "
                    f"is {how}, but {wanted[at]} in the original; {len(wrong)} of {wanted.size} elements differ, "
                    f"in an array of shape {wanted.shape}"
                )


def _differs(got: NDArray[Any], wanted: NDArray[Any], tolerance: float) -> NDArray[np.bool_]:
    if wanted.dtype.kind != "f":
        return np.asarray(got != wanted)
    got, wanted = got.astype("float64"), wanted.astype("float64")
    # A sum that cancels keeps the rounding error of its terms, whose size the other elements suggest.
    magnitudes = np.abs(wanted[np.isfinite(wanted)])
    typical = max(1.0, float(np.median(magnitudes))) if magnitudes.size else 1.0
    return np.asarray(~np.isclose(got, wanted, rtol=tolerance, atol=tolerance * typical, equal_nan=True))
