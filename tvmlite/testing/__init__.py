"""Checking programs and schedules. `tvmlite.testing.strategies` adds Hypothesis strategies."""

from tvmlite.testing.equivalence import assert_allclose, assert_equivalent
from tvmlite.testing.interpreter import interpret
from tvmlite.testing.memory import ExecutionError

__all__ = ["ExecutionError", "assert_allclose", "assert_equivalent", "interpret"]
