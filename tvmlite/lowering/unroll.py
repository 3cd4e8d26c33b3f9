"""Unrolling: where the schedule or a pragma asks for it, and where it keeps a tile in registers."""

from __future__ import annotations

import math
from dataclasses import replace

from tvmlite import limits
from tvmlite.analysis.context import function_context
from tvmlite.ir import dtypes, ops
from tvmlite.ir.expr import Call, PrimExpr
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.node import cached_on_node
from tvmlite.ir.stmt import Allocate, AttrStmt, For, ForKind, Stmt, sequence
from tvmlite.ir.traversal import Rewriter, own_expressions, subexpressions, with_children
from tvmlite.lowering.marks import SQUARE
from tvmlite.lowering.simplify import simplified
from tvmlite.lowering.tiles import register_tile
from tvmlite.target import Cpu

_PRAGMA = "pragma_auto_unroll_max_step"
_ROUTINE = 50


def unroll_loops(func: PrimFunc, cpu: Cpu) -> PrimFunc:
    tile_loops: set[object] = set()

    def visit(stmt: Stmt, max_steps: int) -> Stmt:
        if isinstance(stmt, Allocate) and (tile := register_tile(stmt, cpu)):
            tile_loops.update(tile.loops_to_unroll)
        elif isinstance(stmt, AttrStmt) and stmt.attr_key == _PRAGMA:
            max_steps = ops.as_int(stmt.value) or 0
        elif isinstance(stmt, For) and isinstance(steps := stmt.annotations.get(_PRAGMA), int):
            max_steps = steps
        stmt = with_children(stmt, [visit(child, max_steps) for child in stmt.children])
        if not isinstance(stmt, For) or stmt.is_unordered or SQUARE in stmt.annotations:
            return stmt
        extent = ops.as_int(stmt.extent)
        is_asked = stmt.kind == ForKind.UNROLLED or stmt.uid in tile_loops
        by_pragma = 0 if _has_loop(stmt.body) else max_steps
        allowed = min(math.inf if is_asked else by_pragma, limits.UNROLLED_STATEMENTS)
        if extent is None or extent * _steps(stmt.body) > allowed or not stmt.min.is_pure:
            return replace(stmt, kind=ForKind.SERIAL)
        if extent * _operations(stmt.body) > limits.UNROLLED_OPERATIONS:
            return replace(stmt, kind=ForKind.SERIAL)
        return sequence(Rewriter({stmt.loop_var: stmt.min + n}).stmt(stmt.body) for n in range(extent))

    return func.with_body(simplified(visit(func.body, 0), function_context(func).outermost))


@cached_on_node
def _steps(stmt: Stmt) -> int:
    return sum([_steps(child) for child in stmt.children]) or 1


@cached_on_node
def _operations(stmt: Stmt) -> int:
    """A maths routine counts for the instructions that it brings with it."""
    own = [_ROUTINE if _is_maths(e) else bool(e.operands) for e in subexpressions(*own_expressions(stmt))]
    return sum(own) + sum([_operations(child) for child in stmt.children])


def _is_maths(expr: PrimExpr) -> bool:
    return isinstance(expr, Call) and dtypes.is_float(expr.dtype) and expr.op != "if_then_else"


@cached_on_node
def _has_loop(stmt: Stmt) -> bool:
    return (isinstance(stmt, For) and stmt.kind != ForKind.VECTORIZED) or any(
        [_has_loop(child) for child in stmt.children]
    )
