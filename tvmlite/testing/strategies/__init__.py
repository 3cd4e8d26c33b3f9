"""Hypothesis strategies. They need the `testing` extra."""

from tvmlite.testing.strategies.programs import prim_funcs
from tvmlite.testing.strategies.steps import schedules

__all__ = ["prim_funcs", "schedules"]
