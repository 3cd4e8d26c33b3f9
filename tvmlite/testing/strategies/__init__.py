"""Hypothesis strategies. They need the `testing` extra: pip install tvmlite[testing]."""

from tvmlite.testing.strategies.programs import prim_funcs

__all__ = ["prim_funcs"]
