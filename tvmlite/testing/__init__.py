"""Checking programs and schedules. `tvmlite.testing.strategies` adds Hypothesis strategies."""

from tvmlite.testing.equivalence import assert_allclose, assert_equivalent
from tvmlite.testing.interpreter import interpret
from tvmlite.testing.intrinsics import assert_implements
from tvmlite.testing.memory import ExecutionError

__all__ = ["ExecutionError", "assert_allclose", "assert_equivalent", "assert_implements", "interpret"]
