"""Giving a block new axes, and new loops that run over them in order."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tvmlite.arith.analyzer import Analyzer, negated
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer, Range
from tvmlite.ir.expr import PrimExpr, Var
from tvmlite.ir.stmt import AxisKind, Block, IterVar, nest, serial
from tvmlite.ir.traversal import Rewriter, substitute, vars_used
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockLike
from tvmlite.schedule.index_map import IndexMap
from tvmlite.schedule.primitive import primitive
from tvmlite.schedule.primitives.layout import one_to_one
from tvmlite.schedule.rewrite import blocks
from tvmlite.schedule.sref import StmtSRef
from tvmlite.schedule.state import State


@primitive("TransformBlockLayout")
def transform_block_layout(state: State, block: BlockLike, index_map: IndexMap | Callable[..., Any]) -> None:
    """Make `index_map` of a block's axes its new axes, each under a loop of its own."""
    sref = state.nested_block(block)
    old, top = sref.stmt, sref.alone()
    _require_own_nest(sref)
    domain = [axis.dom for axis in old.iter_vars]
    mapping = one_to_one(state, index_map, domain, old.name_hint, old)
    extents = mapping.tight_shape(domain, top.known)
    inverse, is_padding = mapping.inverse_within(domain, extents, top.known)
    kinds = [_kind(old, index) for index in mapping.applied_to([axis.var for axis in old.iter_vars])]
    _require_init_first(old, mapping, kinds, top.known)

    loops = [serial(Var(f"ax{n}", extent.dtype), extent) for n, extent in enumerate(extents)]
    counters = tuple(loop.loop_var for loop in loops)
    values = dict(zip(blocks.axis_ranges(old), inverse.applied_to(counters), strict=True))
    is_real = negated(substitute(is_padding, dict(zip(inverse.initial_indices, counters, strict=True))))
    where = top.known.inside(*loops).simplify(
        ops.all_of([is_real, substitute(blocks.instance_condition(sref), values)])
    )
    axes = tuple(
        IterVar(loop.range, Var(f"v{n}", loop.loop_var.dtype), kind)
        for n, (loop, kind) in enumerate(zip(loops, kinds, strict=True))
    )
    sources = dict(zip(values, inverse.applied_to([axis.var for axis in axes]), strict=True))
    known = top.known.with_ranges((axis.var, axis.dom) for axis in axes)
    new = Reindexer(sources, known).stmt(replace(old, iter_vars=axes))
    assert isinstance(new, Block)
    state.replace(top, nest(loops, replace(sref.realize, iter_values=counters, predicate=where, block=new)))


def _require_own_nest(sref: StmtSRef[Block]) -> None:
    block, shared = sref.stmt, sref.alone().loops
    used = frozenset().union(*[value.vars for value in sref.realize.iter_values])
    for loop in sref.loops:
        if loop.loop_var in vars_used(block) or any(loop.loop_var in a.dom.stop.vars for a in block.iter_vars):
            raise ScheduleError(
                f"block {block.name_hint} uses loop {loop.loop_var} other than through an axis", at=[block]
            )
        if loop in shared and loop.loop_var in used:
            raise ScheduleError(
                f"loop {loop.loop_var} would be replaced, but it holds more than block {block.name_hint}; change the "
                "block's layout before moving other blocks into its loops",
                at=[loop, block],
            )
    if not all(axis.dom.stop.vars.isdisjoint(blocks.axis_ranges(block)) for axis in block.iter_vars):
        raise ScheduleError(f"the range of one axis of block {block.name_hint} depends on another", at=[block])
    if not all(expr.is_pure for expr in (*sref.realize.iter_values, sref.realize.predicate)):
        raise ScheduleError(f"which instances of block {block.name_hint} run depends on data", at=[block])


def _kind(block: Block, index: PrimExpr) -> AxisKind:
    used = [axis for axis in block.iter_vars if axis.var in index.vars]
    kinds = {axis.iter_type for axis in used}
    if len(kinds) > 1:
        raise ScheduleError(
            f"the new axis `{index}` mixes axes of different kinds, such as spatial and reduce", at=[block]
        )
    return kinds.pop() if kinds else AxisKind.SPATIAL


def _require_init_first(block: Block, mapping: IndexMap, kinds: list[AxisKind], known: Analyzer) -> None:
    """The init runs where the reduce axes are at their start, so the old start must be the new one."""
    start = mapping.map_indices([axis.dom.min if axis.is_reduce else axis.var for axis in block.iter_vars], known)
    if block.init is not None and any(
        ops.as_int(i) != 0 for i, k in zip(start, kinds, strict=True) if k == AxisKind.REDUCE
    ):
        raise ScheduleError(
            f"the map must send the start of the reduce axes of block {block.name_hint} to zero, where its init runs",
            at=[block],
        )


class Reindexer(Rewriter):
    def __init__(self, sources: dict[Var, PrimExpr], known: Analyzer) -> None:
        super().__init__(sources)
        self.known = known.keeping_unit_loops()

    def access(self, buffer: Buffer, indices: tuple[PrimExpr, ...]) -> tuple[Buffer, tuple[PrimExpr, ...]]:
        return buffer, tuple(map(self.known.simplify, indices))

    def range(self, part: Range) -> Range:
        new = super().range(part)
        return part if new is part else Range(self.known.simplify(new.min), new.extent)
