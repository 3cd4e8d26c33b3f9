"""Conditions on sizes. Constant sizes are checked at once, and symbolic ones when the kernel is called."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from tvmlite.arith.analyzer import Analyzer
from tvmlite.error import InvalidIRError
from tvmlite.ir import ops
from tvmlite.ir.expr import PrimExpr, Var
from tvmlite.ir.stmt import AssertStmt
from tvmlite.te.tensor import Operation, Tensor


def require(condition: PrimExpr, message: str) -> tuple[AssertStmt, ...]:
    """What is left to check at the call: nothing, or one assert. Raises if the condition never holds."""
    holds = Analyzer().constant(condition)
    if holds == 0:
        raise InvalidIRError(message)
    return () if holds else (AssertStmt(condition, message),)


def requiring(checks: Iterable[AssertStmt], tensor: Tensor) -> Tensor:
    """`tensor`, which nothing reads yet, with checks that any function that computes it makes first."""
    return replace(tensor.op, requirements=(*tensor.op.requirements, *checks)).output(tensor.value_index)


def knowing_sizes(sizes: Iterable[PrimExpr]) -> Analyzer:
    """An analyzer that knows that a symbol that is a whole dimension is not negative."""
    return Analyzer().assuming(*[size >= 0 for size in sizes if isinstance(size, Var)])


def checks_at_the_call(operations: Iterable[Operation], known: Analyzer) -> tuple[list[AssertStmt], Analyzer]:
    """The requirements that do not follow from what is known or from those before them, and what is known after."""
    checks = []
    for check in dict.fromkeys(check for op in operations for check in op.requirements):
        if not known.can_prove(check.condition):
            checks.append(check)
            known = known.assuming(*ops.conjuncts(check.condition))
    return checks, known
