"""Checking programs and schedules. `tvmlite.testing.strategies` adds Hypothesis strategies."""

import importlib
from typing import Any

from tvmlite.interpreter.memory import ExecutionError
from tvmlite.interpreter.statements import interpret
from tvmlite.testing.equivalence import assert_allclose, assert_equivalent
from tvmlite.testing.intrinsics import assert_implements

__all__ = ["ExecutionError", "assert_allclose", "assert_equivalent", "assert_implements", "interpret"]

# Public too, but not in __all__, since only these need pytest.
_FOR_PYTEST = (
    "CompareBeforeAfter", "assert_prim_expr_equal", "device_enabled", "enabled_targets", "fixture", "main", "parameter",
    "parameters", "parametrize_targets", "requires_cuda", "requires_gpu", "requires_llvm", "requires_tensorcore",
    "requires_x86", "skip_if_32bit", "uses_gpu",
)  # fmt: skip


def __getattr__(name: str) -> Any:
    if name in _FOR_PYTEST:
        return getattr(importlib.import_module("tvmlite.testing.suites"), name)
    raise AttributeError(f"module 'tvmlite.testing' has no attribute {name!r}")
