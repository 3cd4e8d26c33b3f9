"""Computing a block's index arithmetic ahead, into tables."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Set
from dataclasses import replace

from tvmlite.analysis.memory import touched
from tvmlite.ir import dtypes
from tvmlite.ir.buffer import Buffer, decl_buffer
from tvmlite.ir.expr import BufferLoad, PrimExpr, Var
from tvmlite.ir.stmt import Block, BufferStore, IterVar, Stmt
from tvmlite.ir.traversal import Rewriter, ordered_vars, substitute, walk
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockLike, BlockRV
from tvmlite.schedule.primitive import primitive
from tvmlite.schedule.rewrite import copies
from tvmlite.schedule.state import State


@primitive("CacheIndex")
def cache_index(state: State, block: BlockLike, storage_scope: str, cse_thresh: int = 0) -> list[BlockRV]:
    """Tabulate the largest expressions of a block's axes that it computes at least `cse_thresh` times."""
    sref, scope = state.inner_block(block)
    copies.require_scope(storage_scope)
    old, inner = sref.stmt, copies.defined_within(scope.stmt)
    axes = {
        axis.var: axis
        for axis in old.iter_vars
        if all(end.is_pure and end.vars.isdisjoint(inner) for end in (axis.dom.min, axis.dom.extent))
    }
    finder = _Finder(axes.keys(), inner - axes.keys(), touched(old).writes)
    for stmt in walk(old.body):
        if isinstance(stmt, BufferStore):
            finder.visit(stmt.value)
    if not (chosen := finder.repeated(state.constant(cse_thresh, "cse_thresh"))):
        raise ScheduleError(
            f"block {old.name_hint} computes no expression of its axes alone {max(1, cse_thresh)} time(s) or more",
            at=[old],
        )
    stages, lookups = [], {}
    for n, expr in enumerate(chosen):
        own = [axes[var] for var in ordered_vars(expr) if var in axes]
        shape = [axis.dom.extent for axis in own]
        table = decl_buffer(shape, expr.dtype, f"index_var_{n}", strides=[1] * (len(own) == 1), scope=storage_scope)
        stages.append(_filling(f"index_{n}", table, expr, own))
        lookups[expr] = BufferLoad(table, tuple(axis.var - axis.dom.min for axis in own))
    state.replace(sref, replace(old, body=_Lookups(lookups, finder.written).stmt(old.body)))
    top = state.sref(old).path_from(scope.stmt)
    state.replace(top, *[stage for stage, _ in stages], top.stmt)
    state.allocate(scope.stmt, *[lookup.buffer for lookup in lookups.values()])
    return [state.block_handle(filler) for _, filler in stages]


class _Finder:
    """Counts the largest expressions that the axes determine. Indices of what the block writes are left readable."""

    def __init__(self, axes: Set[Var], unavailable: Set[Var], written: Set[Var]) -> None:
        self.axes, self.unavailable, self.written = axes, unavailable, written
        self.counts: Counter[PrimExpr] = Counter()
        self.sizes: dict[PrimExpr, int] = {}

    def visit(self, expr: PrimExpr, times: int = 1) -> None:
        if expr.vars.isdisjoint(self.axes) or (isinstance(expr, BufferLoad) and expr.buffer.data in self.written):
            return
        is_number = dtypes.lanes(expr.dtype) == 1 and expr.dtype not in ("bool", "handle")
        if is_number and expr.operands and expr.is_pure and expr.vars.isdisjoint(self.unavailable):
            self.counts[expr] += times
        else:
            for operand in expr.operands:
                self.visit(operand, times)

    def size(self, expr: PrimExpr) -> int:
        if expr not in self.sizes:
            self.sizes[expr] = 1 + sum(map(self.size, expr.operands))
        return self.sizes[expr]

    def repeated(self, least: int) -> list[PrimExpr]:
        """Largest first. One that is too rare passes its count on to its parts."""
        chosen = []
        while self.counts:
            if (times := self.counts.pop(expr := max(self.counts, key=self.size))) >= least:
                chosen.append(expr)
            else:
                for operand in expr.operands:
                    self.visit(operand, times)
        return chosen


def _filling(name: str, table: Buffer, expr: PrimExpr, axes: list[IterVar]) -> tuple[Stmt, Block]:
    def entry(element: tuple[Var, ...]) -> Stmt:
        values = {axis.var: axis.dom.min + index for axis, index in zip(axes, element, strict=True)}
        return BufferStore(table, substitute(expr, values), element)

    return copies.stage(name, table.whole().region, entry)


class _Lookups(Rewriter):
    def __init__(self, lookups: Mapping[PrimExpr, BufferLoad], written: Set[Var]) -> None:
        super().__init__()
        self.lookups, self.written = lookups, written

    def compound(self, expr: PrimExpr) -> PrimExpr:
        if isinstance(expr, BufferLoad) and expr.buffer.data in self.written:
            return expr
        return self.lookups[expr] if expr in self.lookups else super().compound(expr)

    def header(self, stmt: Stmt) -> Stmt:
        return replace(stmt, value=self.expr(stmt.value)) if isinstance(stmt, BufferStore) else stmt
