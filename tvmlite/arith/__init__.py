"""Reasoning about integers: simplification, bounds, equations and exact sets."""

from tvmlite.arith.analyzer import Analyzer

__all__ = ["Analyzer"]
