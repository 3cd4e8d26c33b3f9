"""Keeping what a script computes while it is parsed within `limits`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tvmlite import limits
from tvmlite.ir.expr import PrimExpr

_FREE_WEIGHT = 256  # a value up to this size costs nothing to use
_WEIGHT_PER_STEP = 4
_CHARACTERS_PER_ITEM = 100


@dataclass
class Budget:
    """Work that is not in proportion to the length of the text: repetition, and the reuse of large values."""

    steps: int = limits.EVALUATION_STEPS

    def spend(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise ValueError(f"evaluating this takes more than the limit of {limits.EVALUATION_STEPS:,} steps")

    def spend_on(self, value: Any) -> None:
        """Pay for all of a value, counting a shared part each time that it appears."""
        weight, pending = 0, [value]
        while pending and weight <= self.steps * _WEIGHT_PER_STEP + _FREE_WEIGHT:
            item = pending.pop()
            if isinstance(item, tuple | list | dict):
                pending += item.items() if isinstance(item, dict) else item
                weight += len(item)
            elif isinstance(item, PrimExpr):
                weight += checked_size(item)
            elif isinstance(item, str):
                weight += len(item) // _CHARACTERS_PER_ITEM
        if weight > _FREE_WEIGHT:
            self.spend(weight // _WEIGHT_PER_STEP + 1)


def checked_size(expr: PrimExpr) -> int:
    """The number of operations in `expr` as it prints. Found without recursion, since its depth is not known yet."""
    pending = [expr]
    while "size" not in expr.__dict__:
        operands = pending[-1].operands
        if unknown := [operand for operand in operands if "size" not in operand.__dict__]:
            pending += unknown
            continue
        part, size = pending.pop(), 1 + sum([operand.__dict__["size"] for operand in operands])
        if part.depth > limits.EXPRESSION_DEPTH:
            raise too_deep()
        if size > limits.EXPRESSION_SIZE:
            raise ValueError(f"this expression has more than the limit of {limits.EXPRESSION_SIZE:,} operations")
        part.__dict__["size"] = size
    known: int = expr.__dict__["size"]
    return known


def too_deep() -> ValueError:
    return ValueError(f"this expression is deeper than the limit of {limits.EXPRESSION_DEPTH:,} operations")


def check_bits(bits: int) -> None:
    if bits > limits.CONSTANT_BITS:
        raise ValueError(f"this constant has more than the limit of {limits.CONSTANT_BITS:,} bits")


def check_length(length: int) -> None:
    if length > limits.SEQUENCE_LENGTH:
        raise ValueError(f"this is longer than the limit of {limits.SEQUENCE_LENGTH:,} items")
