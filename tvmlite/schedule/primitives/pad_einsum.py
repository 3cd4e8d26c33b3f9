"""Rounding a block's axes up to multiples, by running it on padded copies of its buffers.

The added instances past a spatial axis write only padding, and those past a reduce axis add the combiner's identity.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tvmlite.analysis.reductions import accumulation, combine, identity_of
from tvmlite.analysis.regions import with_inferred_regions
from tvmlite.arith.analyzer import Analyzer
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer, Range
from tvmlite.ir.expr import BufferLoad, Call, PrimExpr, Var
from tvmlite.ir.stmt import Block, BufferStore, For, Stmt
from tvmlite.ir.traversal import Rewriter, all_expressions, loads_in, map_statements, vars_used
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockLike, IntLike
from tvmlite.schedule.primitive import primitive
from tvmlite.schedule.rewrite import blocks
from tvmlite.schedule.rewrite.copies import stage
from tvmlite.schedule.sref import StmtSRef
from tvmlite.schedule.state import State


@dataclass(frozen=True, eq=False)
class _Copy:
    source: Buffer
    padded: Buffer
    filled: tuple[PrimExpr, ...]  # the part of each dimension that holds the source's elements


@primitive("PadEinsum")
def pad_einsum(state: State, block: BlockLike, padding: Sequence[IntLike]) -> None:
    """Round the extent of each axis of a block up to a multiple of its entry in `padding`."""
    sref, scope = state.inner_block(block)
    old, known = sref.stmt, sref.alone().known
    extents = _rounded_extents(state, old, padding, known)
    store = _einsum_store(old)
    if not extents:
        return
    loops = _loops_to_extend(sref, extents)
    copies = _copies(old, store, extents, known)
    output = copies.get(store.target)
    inputs = [copy for copy in dict.fromkeys(copies.values()) if copy is not output]
    first = old.init if isinstance(old.init, BufferStore) else store
    always_runs = [blocks.instance_condition(sref), *[axis.dom.extent > 0 for axis in old.iter_vars if axis.is_reduce]]
    needs_old = store.target in loads_in(first.value) or not all(map(known.can_prove, always_runs))
    top = sref.path_from(scope.stmt)
    if free := sref.left_behind(top, {copy.source.data for copy in copies.values()}):
        raise ScheduleError(f"the padded copies would stand outside the definition of {', '.join(free)}", at=[old])

    on_copies = _Redirector(copies).stmt(old)
    assert isinstance(on_copies, Block)
    harmless, fills = _harmless_past_reduce_axes(on_copies, extents, inputs)
    axes = [replace(a, dom=Range(a.dom.min, extents[a.var])) if a.var in extents else a for a in old.iter_vars]
    new = with_inferred_regions(replace(harmless, iter_vars=tuple(axes)))

    def edit(stmt: Stmt) -> Stmt:
        if isinstance(stmt, For) and stmt.uid in loops:
            return replace(stmt, extent=loops[stmt.uid])
        return new if stmt is old else stmt

    before = [_copy_in(copy, copy.padded.name, fills) for copy in inputs]
    before += [_copy_in(output, f"{output.padded.name}_init", fills)] if output and needs_old else []
    after = (
        [_stage(output.padded.name, output.filled, output.source, partial(BufferLoad, output.padded))] if output else []
    )
    state.replace(top, *before, map_statements(top.stmt, edit), *after)
    state.allocate(scope.stmt, *[copy.padded for copy in (*inputs, *([output] if output else []))])


def _rounded_extents(state: State, block: Block, padding: Sequence[IntLike], known: Analyzer) -> dict[Var, PrimExpr]:
    """The new extents of the axes that grow."""
    if not isinstance(padding, tuple | list) or len(padding) != len(block.iter_vars):
        raise ScheduleError(
            f"padding must list a multiple for each of the {len(block.iter_vars)} axes of block {block.name_hint}, "
            f"not {padding!r:.60}",
            at=[block],
        )
    extents = {}
    for axis, entry in zip(block.iter_vars, padding, strict=True):
        if (multiple := state.constant(entry, "a multiple")) <= 0:
            raise ScheduleError(f"each multiple must be positive, not {multiple}")
        if not known.can_prove_equal(axis.dom.extent % multiple, 0):
            extents[axis.var] = ops.ceildiv(axis.dom.extent, multiple) * multiple
    return extents


def _einsum_store(block: Block) -> BufferStore:
    stores = [part for part in block.children if isinstance(part, BufferStore)]
    if (
        len(stores) != len(block.children)
        or stores[0].target is not stores[-1].target
        or block.match_buffers
        or any(isinstance(part, Call) and part.is_opaque for part in all_expressions(block))
    ):
        raise ScheduleError(
            f"block {block.name_hint} must be one plain store, and at most an init, to be padded", at=[block]
        )
    return stores[-1]


def _loops_to_extend(sref: StmtSRef[Block], extents: Mapping[Var, PrimExpr]) -> dict[object, PrimExpr]:
    """The new extents, by the uid of each axis's loop."""
    realize, own = sref.realize, {loop.loop_var: loop for loop in sref.loops[len(sref.alone().loops) :]}
    found = {}
    for axis in [axis for axis in sref.stmt.iter_vars if axis.var in extents]:
        loop = own.get(realize.bindings[axis.var])  # type: ignore[call-overload]
        others = [
            *[value for var, value in realize.bindings.items() if var is not axis.var],
            *[other.range.stop for other in sref.loops],
            *[other.dom.stop for other in sref.stmt.iter_vars],
            realize.predicate,
        ]
        if (
            loop is None
            or (ops.as_int(loop.min), ops.as_int(axis.dom.min)) != (0, 0)
            or not sref.known.can_prove_equal(loop.extent, axis.dom.extent)
            or not {loop.loop_var, axis.var}.isdisjoint(frozenset().union(*[expr.vars for expr in others]))
            or loop.loop_var in vars_used(sref.stmt)
        ):
            raise ScheduleError(
                f"axis {axis.var} must have a loop to itself, from zero, that holds only block {sref.stmt.name_hint}; "
                "pad before splitting, fusing or moving blocks",
                at=[sref.stmt],
            )
        found[loop.uid] = extents[axis.var]
    return found


def _copies(
    block: Block, store: BufferStore, extents: Mapping[Var, PrimExpr], known: Analyzer
) -> dict[PrimExpr, _Copy]:
    """A padded copy for each access that a padded axis indexes."""
    ranges, copies = blocks.axis_ranges(block), {}
    by_layout: dict[object, _Copy] = {}
    for axis in block.iter_vars:
        if axis.var in extents and (axis.var in store.indices) == axis.is_reduce:
            raise ScheduleError(f"`{store.target}` must be indexed by the spatial axes, and by no other", at=[block])
    for load in dict.fromkeys([store.target, *[e for e in all_expressions(block) if isinstance(e, BufferLoad)]]):
        buffer = load.buffer
        if load.vars.isdisjoint(extents):
            continue
        for index in load.indices:
            if index not in extents and (not index.vars.isdisjoint(extents) or not index.is_pure):
                raise ScheduleError(f"a padded axis must be an index by itself, unlike in `{load}`", at=[block])
        if buffer.data is store.buffer.data and load is not store.target:
            raise ScheduleError(f"block {block.name_hint} writes `{store.target}` but also reads `{load}`", at=[block])
        shape, filled = list(buffer.shape), list(buffer.shape)
        for n, index in enumerate(load.indices):
            if isinstance(index, Var) and index in ranges and (index in extents or load is store.target):
                shape[n] = extents.get(index, shape[n])
                filled[n] = known.simplify(ops.minimum(filled[n], ranges[index].stop))
        key = (buffer, *shape, *filled)
        copies[load] = by_layout.setdefault(
            key, _Copy(buffer, buffer.like(f"{buffer.name}_pad", shape=shape), tuple(filled))
        )
    return copies  # type: ignore[return-value]


class _Redirector(Rewriter):
    def __init__(self, copies: Mapping[PrimExpr, _Copy]) -> None:
        super().__init__()
        self.copies = copies

    def access(self, buffer: Buffer, indices: tuple[PrimExpr, ...]) -> tuple[Buffer, tuple[PrimExpr, ...]]:
        copy = self.copies.get(BufferLoad(buffer, indices))
        return copy.padded if copy else buffer, indices


def _harmless_past_reduce_axes(
    block: Block, extents: Mapping[Var, PrimExpr], inputs: Sequence[_Copy]
) -> tuple[Block, dict[Buffer, PrimExpr]]:
    """The block, and what to pad its inputs with, such that the added steps of a reduction change nothing."""
    summed = [axis for axis in block.iter_vars if axis.is_reduce and axis.var in extents]
    store = block.body
    assert isinstance(store, BufferStore)
    if not summed:
        return block, {}
    is_real = ops.all_of(axis.var < axis.dom.extent for axis in summed)
    if (found := accumulation(store)) is None:
        return replace(block, body=replace(store, value=ops.if_then_else(is_real, store.value, store.target))), {}
    identity = identity_of(found.combiner, found.term.dtype)
    padded = [copy.padded for copy in inputs]
    for fills in ({}, {buffer: identity for buffer in padded if buffer.dtype == identity.dtype}):
        if all(_PastTheEnd(axis.var, padded, fills).expr(found.term) is identity for axis in summed):
            return block, fills
    value = combine(found.combiner, store.target, ops.if_then_else(is_real, found.term, identity))
    return replace(block, body=replace(store, value=value)), {}


class _PastTheEnd(Rewriter):
    """Works out an expression for the added values of one axis, folding only what is exact."""

    def __init__(self, axis: Var, padded: Sequence[Buffer], fills: Mapping[Buffer, PrimExpr]) -> None:
        super().__init__()
        self.axis, self.padded, self.fills = axis, padded, fills

    def compound(self, expr: PrimExpr) -> PrimExpr:
        if isinstance(expr, BufferLoad) and expr.buffer in self.padded and self.axis in expr.indices:
            return self.fills.get(expr.buffer, ops.const(0, expr.dtype))
        return super().compound(expr)


def _copy_in(copy: _Copy, name: str, fills: Mapping[Buffer, PrimExpr]) -> Stmt:
    def padded(element: tuple[Var, ...]) -> PrimExpr:
        ends = zip(element, copy.filled, copy.padded.shape, strict=True)
        is_real = ops.all_of(var < end for var, end, size in ends if end is not size)
        return ops.if_then_else(is_real, copy.source[element], fills.get(copy.padded, ops.const(0, copy.padded.dtype)))

    return _stage(name, copy.padded.shape, copy.padded, padded)


def _stage(
    name: str, shape: Sequence[PrimExpr], target: Buffer, value_at: Callable[[tuple[Var, ...]], PrimExpr]
) -> Stmt:
    domains = [Range.from_min_extent(0, size) for size in shape]
    return stage(name, domains, lambda element: BufferStore(target, value_at(element), element), loop_name="i")[0]
