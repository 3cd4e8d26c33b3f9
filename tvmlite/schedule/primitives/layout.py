"""Changing where a buffer's elements lie in memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tvmlite.analysis.memory import allocated_by, touched
from tvmlite.analysis.regions import with_inferred_regions
from tvmlite.arith.analyzer import Analyzer
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Buffer, Range
from tvmlite.ir.expr import Call, PrimExpr
from tvmlite.ir.stmt import Block, BlockRealize, For, Stmt, nest, plain_nest
from tvmlite.ir.traversal import Rewriter, with_children
from tvmlite.ir.verify import free_names, size_vars
from tvmlite.legality.verdict import Relayout
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockLike, ExprRV
from tvmlite.schedule.index_map import IndexMap, index_dtype
from tvmlite.schedule.primitive import on_state, primitive
from tvmlite.schedule.primitives.storage import set_axis_separator
from tvmlite.schedule.rewrite import blocks
from tvmlite.schedule.rewrite.layout_padding import Padding, PadValue, add_padding_block, pad_function, widen_writers
from tvmlite.schedule.sref import root_sref
from tvmlite.schedule.state import State


@primitive("TransformLayout")
def transform_layout(
    state: State,
    block: BlockLike,
    buffer: tuple[str, int] | str | Buffer,
    index_map: IndexMap | Callable[..., Any],
    pad_value: PadValue | None = None,
    *,
    assume_injective_transform: bool = False,
) -> None:
    """Store each element of a buffer at `index_map` of its indices. On a parameter, this changes the signature.

    Places where no element goes hold `pad_value`, or stay undefined without one. The map is proved to be
    one-to-one whatever `assume_injective_transform` says.
    """
    sref = state.block(block)
    old, known = blocks.named_buffer(sref.stmt, buffer), sref.start.outermost
    mapping = one_to_one(state, index_map, old.whole().region, old.name, sref.stmt)
    moves_nothing = not old.strides and tuple(mapping.final_indices) == tuple(mapping.initial_indices)
    if mapping.axis_separators and moves_nothing and pad_value is None:  # so views of the buffer stay right
        return on_state(set_axis_separator)(state, block, buffer, mapping.axis_separators)
    blocks.require_plain_accesses(state.func.body, old, "change its layout")
    is_tight = pad_value is None and not assume_injective_transform
    shape = mapping.tight_shape(old.shape, known) if is_tight else mapping.map_shape(old.shape, known)
    new = replace(old, shape=tuple(shape), strides=(), axis_separators=mapping.axis_separators)
    state.hint = Relayout(old, new, mapping.applied_to)
    if pad_value is None or (isinstance(pad_value, Call) and pad_value.op == "undef"):
        return move_elements(state, old, new, mapping.applied_to)

    padding = Padding(old, new, *mapping.inverse_within(old.shape, shape, known), pad_function(pad_value, new))
    state.recorded["pad_value"] = padding.value
    is_settled = ops.as_int(padding.test) == 0 or widen_writers(state, padding)
    move_elements(state, old, new, mapping.applied_to)
    if not is_settled:
        add_padding_block(state, padding)
    return None


def one_to_one(
    state: State, index_map: IndexMap | Callable[..., Any], domain: Sequence[Range], name: str, block: Block
) -> IndexMap:
    """The user's map in the index type of `domain`, if it sends no two points of that to one place."""
    dtype = index_dtype([span.extent for span in domain])
    if not isinstance(index_map, IndexMap):
        index_map = IndexMap.from_func(index_map, len(domain), index_dtype=dtype)
    mapping = state.recorded["index_map"] = index_map.with_dtype(dtype)
    used = frozenset().union(*[index.vars for index in mapping.final_indices]) - set(mapping.initial_indices)
    mapping = replace(mapping, final_indices=[state.integer(index, "an index") for index in mapping.final_indices])
    strangers = [var.name for var in used - {*state.func.params, *size_vars(state.func)} if not isinstance(var, ExprRV)]
    if strangers or not all(index.is_pure for index in mapping.final_indices):
        raise ScheduleError(f"`{mapping}` may use only its indices, constants and the function's sizes", at=[block])
    if collision := mapping.collision(domain, root_sref(state.func).known):
        first, second = (f"{name}[{', '.join(map(str, point))}]" for point in collision)
        raise ScheduleError(f"the map sends {first} and {second} to one place", at=[block])
    return mapping


def move_elements(state: State, old: Buffer, new: Buffer, place: Callable[[Any], list[PrimExpr]]) -> None:
    """Replace `old` by `new` throughout the function, with each element at `place` of its indices."""
    func = state.func
    buffer_map = {param: new if buffer is old else buffer for param, buffer in func.buffer_map.items()}
    body = _Relocator(old, new, place, root_sref(func).known).stmt(func.body)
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
        may_name = declares or self.old in free_names(stmt) or self.old.data in touched(stmt).all
        if not may_name and not isinstance(stmt, BlockRealize):
            return stmt
        loops, body = plain_nest(stmt)
        if loops:
            return nest(loops, self._knowing(self.known.inside(*loops)).stmt(body))
        inner = self._knowing(self.known.inside(stmt)) if isinstance(stmt, For) else self
        if isinstance(stmt, BlockRealize):
            inner = self._knowing(self.known.assuming(stmt.predicate).with_values(stmt.bindings))
        stmt = self.header(stmt)
        stmt = with_children(stmt, [inner.stmt(child) for child in stmt.children])
        is_declared = isinstance(stmt, Block) and any(r.buffer is self.old for r in (*stmt.reads, *stmt.writes))
        return self._with_new_regions(stmt) if isinstance(stmt, Block) and is_declared else stmt

    def _knowing(self, known: Analyzer) -> _Relocator:
        return _Relocator(self.old, self.new, self.place, known.keeping_unit_loops())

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
