"""Checking the one thing that tensorize takes on trust: that an implementation does what its description says."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tvmlite.arith.analyzer import Analyzer
from tvmlite.driver import build
from tvmlite.interpreter.memory import element_name
from tvmlite.interpreter.statements import interpret
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import BufferRegion, Range, decl_buffer
from tvmlite.ir.expr import Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.numpy_types import from_numbers, to_numbers
from tvmlite.ir.stmt import BlockRealize, root_block
from tvmlite.ir.traversal import substitute
from tvmlite.legality.intrinsics import applied_to
from tvmlite.schedule.intrinsics import TensorIntrin, intrinsic_named
from tvmlite.testing.equivalence import TOLERANCE

_SYMBOLIC_SIZE = 7
_ROUNDS = 4


def assert_implements(intrinsic: str | TensorIntrin, *, sizes: Mapping[str, int] | None = None, seed: int = 0) -> None:
    """Interpret an intrinsic's description and build its implementation; raise AssertionError if they differ.

    Each operand is a window inside a wider array, which shows a wrong stride or a stray write. Integers take their
    whole range, which shows saturation. `sizes` fixes symbolic sizes by name.
    """
    intrinsic = intrinsic if isinstance(intrinsic, TensorIntrin) else intrinsic_named(intrinsic)
    windows = _windows(intrinsic.desc, sizes or {})
    described, kernel = _on_windows(intrinsic.desc, windows), build(_on_windows(intrinsic.impl, windows))
    tolerance = max([TOLERANCE.get(dtypes.element(window.buffer.dtype), 0.0) for window in windows], default=0.0)
    rng = np.random.default_rng(seed)
    for _ in range(_ROUNDS):
        expected = [_drawn(window, rng) for window in windows]
        actual = [array.copy() for array in expected]
        interpret(described, *expected)
        kernel(*actual)
        for window, *arrays in zip(windows, actual, expected, strict=True):
            got, wanted = (to_numbers(array, dtypes.element(window.buffer.dtype)) for array in arrays)
            is_float = got.dtype.kind == "f"
            agrees = np.isclose(got, wanted, tolerance, tolerance, equal_nan=True) if is_float else got == wanted
            if len(wrong := np.argwhere(~agrees)):
                at, margins = tuple(wrong[0]), [ops.as_int(part.min) or 0 for part in window.region]
                element = element_name(window.buffer.name, [int(n) - m for n, m in zip(at, margins, strict=False)])
                raise AssertionError(
                    f"{element} is {got[at]} after the implementation, but {wanted[at]} after the description; "
                    f"{len(wrong)} element(s) differ"
                )


def _windows(desc: PrimFunc, sizes: Mapping[str, int]) -> list[BufferRegion]:
    """Arrays of one rank get the same margins, since an implementation may give two of them one stride."""
    symbols = {var for buffer in desc.buffers for size in buffer.shape for var in size.vars}
    if unknown := set(sizes) - {var.name for var in symbols}:
        raise ValueError(f"the description has no size {min(unknown)!r}")
    values = {var: sizes.get(var.name, _SYMBOLIC_SIZE) for var in symbols}
    windows = []
    for buffer in desc.buffers:
        shape = [Analyzer().simplify(substitute(size, values)) for size in buffer.shape]
        wider = decl_buffer([size + 3 for size in shape], buffer.dtype, buffer.name)
        windows.append(BufferRegion(wider, tuple(Range.from_min_extent(1, size) for size in shape)))
    return windows


def _on_windows(func: PrimFunc, windows: Sequence[BufferRegion]) -> PrimFunc:
    arrays = {Var(window.buffer.name, "handle"): window.buffer for window in windows}
    call = BlockRealize((), ops.const(True), applied_to(func, windows))
    return PrimFunc(tuple(arrays), root_block(call), arrays)


def _drawn(window: BufferRegion, rng: np.random.Generator) -> NDArray[Any]:
    dtype, lanes = dtypes.element(window.buffer.dtype), dtypes.lanes(window.buffer.dtype)
    shape = [ops.as_int(size) or 0 for size in window.buffer.shape] + [lanes] * (lanes > 1)
    if dtypes.is_float(dtype):
        return from_numbers(rng.uniform(-2, 2, shape), dtype)
    return np.array(rng.integers(*dtypes.integer_range(dtype), shape, np.dtype(dtype), endpoint=True), dtype)
