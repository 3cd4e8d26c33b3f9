"""A loop's extent that is computed from 32-bit sizes is checked for overflow when the kernel runs.

Each of `m` and `n` may fit where the extent `m * n` of their fused loop does not. It would wrap, and skip the work.
"""

from __future__ import annotations

from collections.abc import Iterator, Set

from tvmlite.analysis.context import function_context
from tvmlite.ir import dtypes, ops
from tvmlite.ir.expr import EQ, Add, BinaryOp, Cast, Mul, PrimExpr, Sub, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import AssertStmt, For, ForKind, IfThenElse, Stmt, sequence
from tvmlite.ir.traversal import with_children
from tvmlite.ir.verify import size_vars


def check_extents(func: PrimFunc) -> PrimFunc:
    sizes = {size for size in (*size_vars(func), *func.params) if size.dtype == "int32"}
    known, (least, most) = function_context(func).outermost, dtypes.integer_range("int32")

    def may_wrap(step: BinaryOp) -> bool:
        low, high = known.bounds_of(_widened(step))
        return low < least or high > most

    def checked(stmt: Stmt, done: Set[PrimExpr]) -> Stmt:
        """`stmt` behind the checks that it needs whichever way its branches go."""
        steps = [step for step in dict.fromkeys(_steps(stmt, sizes)) if step not in done and may_wrap(step)]
        return sequence([*map(_assertion, steps), within(stmt, {*done, *steps})])

    def within(stmt: Stmt, done: Set[PrimExpr]) -> Stmt:
        visit = checked if isinstance(stmt, IfThenElse) else within
        if _is_vectorized(stmt):
            return stmt
        trusted = [step for step in _shifts(stmt) if not known.may_wrap(step)]  # the others wrap in all their uses
        loaded = [step for step in (*_products(stmt), *trusted) if step not in done and may_wrap(step)]
        return sequence([*map(_assertion, loaded), with_children(stmt, [visit(own, done) for own in stmt.children])])

    return func.with_body(checked(func.body, set()))


def _products(stmt: Stmt) -> Iterator[BinaryOp]:
    """The products of two unknowns in a loop's own extent, as of counts that come from data."""
    for part in _always_computed(stmt.extent) if isinstance(stmt, For) else ():
        if isinstance(part, Mul) and part.dtype == "int32" and all(ops.as_int(side) is None for side in part.operands):
            yield part


def _shifts(stmt: Stmt) -> Iterator[BinaryOp]:
    """The arithmetic in a loop's start and end, where it starts further on in each outer iteration, as after a skew."""
    if isinstance(stmt, For) and stmt.min.vars and stmt.min.is_pure and stmt.extent.is_pure:
        for part in _always_computed(stmt.min + stmt.extent):
            if isinstance(part, Add | Mul) and part.dtype == "int32":
                yield part


def _steps(stmt: Stmt, sizes: Set[Var]) -> Iterator[BinaryOp]:
    """The arithmetic on sizes alone in the extents of loops that are in no branch."""
    if isinstance(stmt, For):
        for part in _always_computed(stmt.extent):
            if isinstance(part, Add | Sub | Mul) and part.dtype == "int32" and part.is_pure and part.vars <= sizes:
                yield part
    if not isinstance(stmt, IfThenElse) and not _is_vectorized(stmt):
        for child in stmt.children:
            yield from _steps(child, sizes)


def _always_computed(expr: PrimExpr) -> list[PrimExpr]:
    """The parts of `expr`, operands first, but for those in the branches of a choice."""
    found: dict[PrimExpr, None] = {}

    def visit(part: PrimExpr) -> None:
        if part not in found:
            for operand in part.operands[:1] if part.is_choice else part.operands:
                visit(operand)
            found[part] = None

    visit(expr)
    return list(found)


def _is_vectorized(stmt: Stmt) -> bool:
    return isinstance(stmt, For) and stmt.kind == ForKind.VECTORIZED


def _widened(step: BinaryOp) -> PrimExpr:
    return type(step)(ops.cast(step.a, "int64"), ops.cast(step.b, "int64"))


def _assertion(step: BinaryOp) -> Stmt:
    return AssertStmt(
        EQ(_widened(step), Cast("int64", step)),
        f"{step}, in the range of a loop, does not fit in an int32; make the sizes int64",
    )
