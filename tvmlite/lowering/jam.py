"""A register tile that is too small for this CPU is computed together with its neighbours.

A multiply-add takes several cycles, and a core starts two in each, so it needs about a dozen separate
sums in flight. A tile written for narrower vectors has too few. Interleaving independent iterations of
the loop around it (unroll and jam) supplies them and shares loads, and no sum changes its order.
"""

from __future__ import annotations

from dataclasses import replace

from tvmlite.analysis.annotations import JAM, Choices
from tvmlite.analysis.memory import allocated_by, pointers
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import Allocate, DeclBuffer, For, ForKind, IfThenElse, SeqStmt, Stmt
from tvmlite.ir.traversal import Rewriter, own_expressions, walk, with_children
from tvmlite.lowering.loop_kinds import is_independent
from tvmlite.lowering.marks import JAMMED
from tvmlite.lowering.tiles import register_tile
from tvmlite.target import Cpu

_ENOUGH_SUMS = 10


def jam_register_tiles(func: PrimFunc, cpu: Cpu, choices: Choices) -> PrimFunc:
    def visit(stmt: Stmt) -> Stmt:
        if isinstance(stmt, For) and (factor := _factor(stmt, cpu, choices)) > 1 and is_independent(func, stmt):
            return _jammed(stmt, factor)
        return with_children(stmt, [visit(child) for child in stmt.children])

    return func.with_body(visit(func.body))


def _factor(loop: For, cpu: Cpu, choices: Choices) -> int:
    extent = ops.as_int(loop.extent)
    if loop.kind != ForKind.SERIAL or extent is None or not isinstance(loop.body, Allocate) or not loop.min.is_pure:
        return 1
    parts = list(walk(loop.body))
    tiles = [register_tile(part, cpu) for part in parts if isinstance(part, Allocate)]
    sums = sum(tile.registers for tile in tiles if tile)
    has_lanes = any(isinstance(part, For) and part.kind == ForKind.VECTORIZED for part in parts)
    is_plain = not any(
        isinstance(p, DeclBuffer) or pointers(p) or (isinstance(p, For) and p.kind == ForKind.PARALLEL) for p in parts
    )
    asked = [choices[part.uid][JAM] for part in parts if JAM in choices.get(part.uid, ())]
    if not (all(tiles) and has_lanes and is_plain) or (sums >= _ENOUGH_SUMS and not asked):
        return 1
    if asked:
        return asked[0] if extent % asked[0] == 0 else 1
    room = cpu.vector_registers * 3 // 4  # the others hold operands
    return max(factor for factor in range(1, 5) if factor == 1 or (extent % factor == 0 and factor * sums <= room))


def _jammed(loop: For, factor: int) -> Stmt:
    copy = loop.loop_var.fresh("_copy")
    body = _CopyIndexer(loop, copy, factor).stmt(loop.body)

    def sink(stmt: Stmt) -> Stmt:
        is_shared = all(expr.is_pure and copy not in expr.vars for expr in own_expressions(stmt))
        if (
            isinstance(stmt, SeqStmt | Allocate | IfThenElse | For)
            and is_shared
            and getattr(stmt, "kind", None) != ForKind.VECTORIZED
        ):
            return with_children(stmt, [sink(child) for child in stmt.children])
        return For(copy, ops.const(0), ops.const(factor), ForKind.UNROLLED, stmt)

    return replace(
        loop,
        min=ops.const(0),
        extent=loop.extent // factor,
        body=sink(body),
        annotations={**loop.annotations, JAMMED: factor},
    )


class _CopyIndexer(Rewriter):
    """Gives each copy its own part of every temporary."""

    def __init__(self, loop: For, copy: Var, factor: int) -> None:
        tiles = [buffer for part in walk(loop.body) for buffer in allocated_by(part).values()]
        stacked = {buffer: replace(buffer, shape=(ops.const(factor), *buffer.shape)) for buffer in tiles}
        super().__init__({loop.loop_var: loop.min + loop.loop_var * factor + copy}, stacked)
        self.copy, self.stacked = copy, stacked

    def access(self, buffer: Buffer, indices: tuple[PrimExpr, ...]) -> tuple[Buffer, tuple[PrimExpr, ...]]:
        return super().access(buffer, (self.copy, *indices) if buffer in self.stacked else indices)
