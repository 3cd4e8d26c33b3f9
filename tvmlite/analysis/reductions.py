"""Recognising updates whose order does not matter."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import reduce

from tvmlite.ir import dtypes, ops
from tvmlite.ir.expr import Add, And, BinaryOp, Call, Max, Min, Mul, Or, PrimExpr
from tvmlite.ir.node import cached_on_node
from tvmlite.ir.stmt import BufferStore
from tvmlite.ir.traversal import loads_in

Combiner = type[BinaryOp] | str  # a node class, or the name of an intrinsic

_COMMUTATIVE: tuple[Combiner, ...] = (Add, Mul, Min, Max, And, Or, "bitwise_and", "bitwise_or", "bitwise_xor")


@dataclass(frozen=True, eq=False)
class Accumulation:
    """A store `X[i] = combine(X[i], term)` whose combiner is associative and commutative."""

    combiner: Combiner
    term: PrimExpr


def combine(combiner: Combiner, a: PrimExpr, b: PrimExpr) -> PrimExpr:
    return ops.intrinsic(combiner, a, b) if isinstance(combiner, str) else combiner(a, b)


def identity_of(combiner: Combiner, dtype: str) -> PrimExpr:
    """The value that the combiner ignores."""
    low, high = (-math.inf, math.inf) if dtypes.is_float(dtype) else dtypes.integer_range(dtype)
    if combiner == "bitwise_and":
        return ops.const(dtypes.wrap(-1, dtype), dtype)
    values: dict[Combiner, float] = {Mul: 1, And: 1, Min: high, Max: low}
    return ops.const(values.get(combiner, 0), dtype)


@cached_on_node
def accumulation(store: BufferStore) -> Accumulation | None:
    combiner = _combiner_of(store.value)
    if combiner not in _COMMUTATIVE:
        return None
    operands = _flattened(store.value, combiner)
    terms = [operand for operand in operands if operand is not store.target]
    if len(terms) != len(operands) - 1 or any(
        load.buffer.data is store.buffer.data for load in loads_in(*terms, *store.indices)
    ):
        return None
    return Accumulation(combiner, reduce(lambda a, b: combine(combiner, a, b), terms))


def _combiner_of(expr: PrimExpr) -> Combiner:
    return expr.op if isinstance(expr, Call) else type(expr) if isinstance(expr, BinaryOp) else ""


def _flattened(expr: PrimExpr, combiner: Combiner, budget: int = 64) -> list[PrimExpr]:
    """The operands of a chain of one combiner. The budget keeps a much shared subexpression from blowing up."""
    pending, operands = [expr], []
    while pending:
        current = pending.pop()
        if _combiner_of(current) == combiner and (budget := budget - 1) >= 0:
            pending += reversed(current.operands)
        else:
            operands.append(current)
    return operands
