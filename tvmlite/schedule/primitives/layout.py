"""Changing where a buffer's elements lie in memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tvmlite.analysis.memory import allocated_by, touched
from tvmlite.analysis.regions import with_inferred_regions
from tvmlite.arith.analyzer import Analyzer
from tvmlite.ir import dtypes
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import PrimExpr
from tvmlite.ir.stmt import Block, BlockRealize, For, Stmt
from tvmlite.ir.traversal import Rewriter, with_children
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockLike
from tvmlite.schedule.index_map import IndexMap
from tvmlite.schedule.primitive import primitive
from tvmlite.schedule.primitives import blocks
from tvmlite.schedule.state import State, root_site


@primitive("TransformLayout")
def transform_layout(
    state: State, block: BlockLike, buffer: tuple[str, int] | str | Buffer, index_map: IndexMap | Callable[..., Any]
) -> None:
    """Store each element of a buffer at `index_map` of its indices. On a parameter, this changes the signature."""
    site = state.block(block)
    old = blocks.named_buffer(site.stmt, buffer)
    dtype = old.shape[0].dtype if old.shape else "int32"
    mapping = (
        index_map
        if isinstance(index_map, IndexMap)
        else IndexMap.from_func(index_map, len(old.shape), index_dtype=dtype)
    )
    blocks.require_plain_accesses(state.func.body, old, "change its layout")
    if collision := mapping.collision(old.shape, site.outermost):
        first, second = (f"{old.name}[{', '.join(map(str, point))}]" for point in collision)
        raise ScheduleError(f"the map sends {first} and {second} to one place", at=[site.stmt])
    new = replace(old, shape=tuple(mapping.map_shape(old.shape, site.outermost)), strides=(), axis_separators=())
    move_elements(state, old, new, mapping.map_indices)


def move_elements(state: State, old: Buffer, new: Buffer, place: Callable[[Any], list[PrimExpr]]) -> None:
    """Replace `old` by `new` throughout the function, with each element at `place` of its indices."""
    func = state.func
    buffer_map = {param: new if buffer is old else buffer for param, buffer in func.buffer_map.items()}
    body = _Relocator(old, new, place, root_site(func).known).stmt(func.body)
    state.func = replace(func, body=body, buffer_map=buffer_map)


class _Relocator(Rewriter):
    def __init__(self, old: Buffer, new: Buffer, place: Callable[[Any], list[PrimExpr]], known: Analyzer) -> None:
        super().__init__()
        self.old, self.new, self.place, self.known = old, new, place, known

    def access(self, buffer: Buffer, indices: tuple[PrimExpr, ...]) -> tuple[Buffer, tuple[PrimExpr, ...]]:
        if buffer is not self.old:
            return buffer, indices
        if any(dtypes.lanes(index.dtype) > 1 for index in indices):
            raise ScheduleError(f"{buffer.name} is accessed a vector at a time, which a new layout would scatter")
        return self.new, tuple(self.known.simplify(index) for index in self.place(indices))

    def declare_buffer(self, buffer: Buffer) -> Buffer:
        return self.new if buffer is self.old else buffer

    def stmt(self, stmt: Stmt) -> Stmt:
        declares = self.old.data in allocated_by(stmt)
        if isinstance(stmt, Block) and any(window.buffer is self.old for window in stmt.match_buffers):
            raise ScheduleError(f"{self.old.name} is a window onto another buffer; change that one", at=[stmt])
        if self.old.data not in touched(stmt).all and not declares and not isinstance(stmt, BlockRealize):
            return stmt
        inner = self
        if isinstance(stmt, For | BlockRealize):
            known = self.known.inside(stmt) if isinstance(stmt, For) else self.known.assuming(stmt.predicate)
            for var, value in stmt.bindings.items() if isinstance(stmt, BlockRealize) else ():
                known = known.with_value(var, value)
            known.keeps_unit_loops = True
            inner = _Relocator(self.old, self.new, self.place, known)
        stmt = self.header(stmt)
        stmt = with_children(stmt, [inner.stmt(child) for child in stmt.children])
        is_declared = isinstance(stmt, Block) and any(r.buffer is self.old for r in (*stmt.reads, *stmt.writes))
        return self._with_new_regions(stmt) if isinstance(stmt, Block) and is_declared else stmt

    def _with_new_regions(self, block: Block) -> Block:
        inferred = with_inferred_regions(block)
        found = [{region.buffer: region for region in regions} for regions in (inferred.reads, inferred.writes)]
        reads, writes = (
            tuple(
                own.get(self.new, found[1].get(self.new, self.new.whole())) if r.buffer is self.old else r
                for r in regions
            )
            for regions, own in zip((block.reads, block.writes), found, strict=True)
        )
        return replace(block, reads=reads, writes=writes)
