"""Joining loop nests and cutting them apart: merge, fission, loop_partition, and two small edits to a nest."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tvmlite.analysis.memory import pointers
from tvmlite.analysis.regions import with_inferred_regions
from tvmlite.arith.analyzer import Analyzer
from tvmlite.arith.intervals import Interval
from tvmlite.ir import ops
from tvmlite.ir.buffer import BufferRegion, Range
from tvmlite.ir.expr import PrimExpr, Var
from tvmlite.ir.stmt import Block, BlockRealize, For, ForKind, SeqStmt, Stmt, nest, sequence, serial
from tvmlite.ir.traversal import Renewer, Rewriter, map_statements, substitute, walk
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockLike, IntLike, LoopRV
from tvmlite.schedule.primitive import primitive
from tvmlite.schedule.primitives.loops import replaceable
from tvmlite.schedule.rewrite.blocks import axis_ranges
from tvmlite.schedule.rewrite.distribution import distributed
from tvmlite.schedule.sref import StmtSRef, child_blocks
from tvmlite.schedule.state import State


@primitive("Merge")
def merge(state: State, *loops: LoopRV) -> LoopRV:
    """Make loops with equal ranges into one, and likewise the loops around them up to where their nests part.

    The bodies run in the order given, where the last loop stood; or else in any place and order that keeps the result.
    """
    srefs = [state.loop(loop) for loop in loops]
    if len({sref.stmt for sref in srefs}) < max(2, len(srefs)):
        raise ScheduleError("give two or more different loops", at=[sref.stmt for sref in srefs])
    tops = [sref.alone() for sref in srefs]
    parent = tops[0].above
    assert parent is not None
    if not isinstance(parent.stmt, SeqStmt) or {top.above and top.above.stmt for top in tops} != {parent.stmt}:
        raise ScheduleError(
            "the loops must lie in nests that stand side by side, each loop the whole body of the one around it",
            at=[sref.stmt for sref in srefs],
        )
    chains = [[*sref.loops[len(top.loops) :], sref.stmt] for sref, top in zip(srefs, tops, strict=True)]
    if len(set(map(len, chains))) > 1 or len({top.position for top in tops}) < len(tops):
        raise ScheduleError(
            "the loops must lie equally deep, each in a nest of its own", at=[sref.stmt for sref in srefs]
        )
    for loop in itertools.chain(*chains):
        replaceable(state, loop, "merge")
    merged, bodies = _shared_loops(chains, parent.known)
    by_position = {top.position: body for top, body in zip(tops, bodies, strict=True)}
    state.blames_first = True
    state.replace(parent, state.choice(list(_arrangements(parent.stmt, by_position, merged))))
    return state.loop_handle(merged[-1])


def _shared_loops(chains: Sequence[Sequence[For]], known: Analyzer) -> tuple[list[For], list[Stmt]]:
    """The loops that can stand for each of the chains, and the chains' bodies in terms of them."""
    merged: list[For] = []
    values: dict[Var, PrimExpr] = {}
    for first, *others in zip(*chains, strict=True):
        var = Var(f"{first.loop_var.name}_m", first.loop_var.dtype)
        new = For(var, substitute(first.min, values), substitute(first.extent, values), ForKind.SERIAL, sequence())
        for loop in (first, *others):
            if not (loop.min.is_pure and loop.extent.is_pure):
                raise ScheduleError(f"the range of loop {loop.loop_var} is read from memory", at=[loop])
            if not known.can_prove_equal(substitute(loop.extent, values), new.extent):
                raise ScheduleError(
                    f"loop {first.loop_var} runs {first.extent} times and loop {loop.loop_var} {loop.extent} times; "
                    "split or partition them to equal extents first",
                    at=[first, loop],
                )
            values[loop.loop_var] = known.simplify(substitute(loop.min, values) - new.min) + var
        merged.append(new)
        known = known.inside(new)
    return merged, [Rewriter(values).stmt(chain[-1].body) for chain in chains]


def _arrangements(around: SeqStmt, bodies: dict[int, Stmt], loops: Sequence[For]) -> Iterator[Stmt]:
    """`around` with one nest for those at the positions of `bodies`: as asked, then in the order of the text."""
    asked, textual = tuple(bodies), tuple(sorted(bodies))
    for order, place in dict.fromkeys([(asked, asked[-1]), (textual, textual[-1]), (textual, textual[0])]):
        merged = nest(loops, sequence(bodies[n] for n in order))
        yield sequence(merged if n == place else part for n, part in enumerate(around) if n == place or n not in bodies)


@primitive("Fission")
def fission(state: State, block: BlockLike, loop: LoopRV) -> list[LoopRV]:
    """Cut a loop in two just before `block`, and likewise the loops between them. It undoes `merge`."""
    sref, target = state.nested_block(block), state.loop(loop)
    name, old = sref.stmt.name_hint, target.stmt
    if old not in sref.loops or sref.above is None:
        raise ScheduleError(f"loop {old.loop_var} is not one of the loops of block {name}", at=[old, sref.stmt])
    first, second, _ = distributed(old, sref.above, takes_rest=True)
    if not (isinstance(first, For) and isinstance(second, For)):
        raise ScheduleError(f"nothing comes before block {name} in loop {old.loop_var}", at=[old, sref.stmt])
    state.replace(target, first, second)
    state.culprits = [old]
    return [state.loop_handle(first), state.loop_handle(second)]


@primitive("LoopPartition")
def loop_partition(
    state: State, loop: LoopRV, factors: Sequence[IntLike | None], preserve_unit_iters: bool = True
) -> list[LoopRV]:
    """Cut a loop into consecutive loops with these extents, each over its own copy of the body.

    None stands for the rest, which otherwise comes last. The iterations keep their order.
    """
    sref = state.loop(loop)
    old = replaceable(state, sref.stmt, "partition")
    if not (old.min.is_pure and old.extent.is_pure):
        raise ScheduleError(f"the range of loop {old.loop_var} is read from memory", at=[old])
    spans = [Range.between(*ends) for ends in itertools.pairwise(_cuts(state, sref, factors))]
    pieces = [_piece(old, f"{old.loop_var.name}{n}", span) for n, span in enumerate(spans)]
    if inside := child_blocks(old):
        name = inside[0].block.name_hint
        groups = [_group(f"{name}_{piece.loop_var.name}_partition", piece) for piece in pieces]
        state.replace(sref, _group(f"{name}_{old.loop_var.name}_common", sequence(groups)))
    else:
        state.replace(sref, *pieces)
    return [state.loop_handle(piece) for piece in pieces]


def _cuts(state: State, sref: StmtSRef[For], factors: Sequence[IntLike | None]) -> list[PrimExpr]:
    """Where the pieces start, and where the last stops. Those that a symbolic extent does not reach are empty."""
    loop, simplify = sref.stmt, sref.known.simplify
    if not isinstance(factors, list | tuple) or not factors or sum(factor is None for factor in factors) > 1:
        raise ScheduleError(
            f"the factors are a list with at most one None, such as [8, None], not {factors!r:.60}", at=[loop]
        )
    sizes = [None if factor is None else state.constant(factor, "a factor") for factor in factors]
    given = [size for size in sizes if size is not None]
    if min(given, default=1) < 1:
        raise ScheduleError(f"the factors must be positive, but they are {sizes}", at=[loop])
    if None not in sizes and ops.as_int(loop.extent) != sum(given):
        sizes.append(None)
    if None in sizes and ops.as_int(loop.extent) is not None and sref.known.can_prove(loop.extent <= sum(given)):
        raise ScheduleError(
            f"the factors add up to {sum(given)}, which leaves no rest of the extent {loop.extent}", at=[loop]
        )
    extent, cuts = ops.maximum(loop.extent, 0), [ops.const(0, loop.extent.dtype)]
    for n, size in enumerate(sizes):
        later = sum(other or 0 for other in sizes[n + 1 :])
        end = ops.maximum(extent - later, cuts[-1]) if size is None else ops.minimum(cuts[-1] + size, extent)
        cuts.append(simplify(end))
    return [simplify(loop.min + cut) for cut in cuts]


def _piece(loop: For, name: str, span: Range) -> For:
    var = Var(name, loop.loop_var.dtype)

    def renamed(stmt: Stmt) -> Stmt:
        if isinstance(stmt, Block):
            return stmt.fresh(name_hint=f"{stmt.name_hint}_{name}")
        return _narrowed(stmt, var, span) if isinstance(stmt, BlockRealize) else stmt.fresh()

    body = map_statements(Renewer({loop.loop_var: var}).stmt(loop.body), renamed)
    return For(var, span.min, span.extent, ForKind.SERIAL, body)


def _narrowed(realize: BlockRealize, var: Var, span: Range) -> BlockRealize:
    """A spatial axis that just follows the loop gets the piece's range, and, as in TVM, plain regions then span it.

    A reduce axis keeps its domain, since that says where the init runs. An opaque call keeps its exact regions.
    """
    block = realize.block
    known = Analyzer()
    following = [
        axis
        for axis, value in zip(block.iter_vars, realize.iter_values, strict=True)
        if value is var and not axis.is_reduce and Interval.of(axis.dom).contains(Interval.of(span), known)
    ]
    if not following or span.min.vars or span.extent.vars or child_blocks(block):
        return realize
    block = replace(block, iter_vars=tuple(replace(a, dom=span) if a in following else a for a in block.iter_vars))
    if any(map(pointers, walk(block))):
        return replace(realize, block=block)
    ranges: Mapping[Any, Range] = axis_ranges(block)
    inferred = with_inferred_regions(block)

    def spanning(declared: Sequence[BufferRegion], actual: Sequence[BufferRegion]) -> tuple[BufferRegion, ...]:
        boxes = {
            region.buffer: BufferRegion(region.buffer, tuple(ranges[part.min] for part in region.region))
            for region in actual
            if all(part.min in ranges and ops.as_int(part.extent) == 1 for part in region.region)
        }
        return tuple(boxes.get(region.buffer, region) for region in declared)

    reads, writes = spanning(block.reads, inferred.reads), spanning(block.writes, inferred.writes)
    return replace(realize, block=replace(block, reads=reads, writes=writes))


def _group(name: str, body: Stmt) -> BlockRealize:
    return BlockRealize((), ops.const(True), Block((), (), (), name, body))


@primitive("AddUnitLoop")
def add_unit_loop(state: State, block_or_loop: BlockLike | LoopRV) -> LoopRV:
    """Put a loop that runs once around a block or loop."""
    sref = state.loop(block_or_loop) if isinstance(block_or_loop, LoopRV) else state.nested_block(block_or_loop).above
    assert sref is not None
    state.replace(sref, unit := serial(Var("u"), 1, sref.stmt))
    return state.loop_handle(unit)


@primitive("ReorderBlockIterVar")
def reorder_block_iter_var(state: State, block: BlockLike, new_order: Sequence[int]) -> None:
    """List a block's axes in another order: the nth is the one that stood at `new_order[n]`. The loops stay."""
    sref = state.nested_block(block)
    old = sref.stmt
    order = [state.constant(n, "a position") for n in new_order] if isinstance(new_order, list | tuple) else [-1]
    if sorted(order) != list(range(len(old.iter_vars))):
        raise ScheduleError(
            f"the new order must be a permutation of {list(range(len(old.iter_vars)))}, not {new_order!r:.60}", at=[old]
        )
    axes = tuple(old.iter_vars[n] for n in order)
    for axis, later in itertools.combinations(axes, 2):
        if later.var in axis.dom.min.vars | axis.dom.extent.vars:
            raise ScheduleError(f"the domain of axis {axis.var} depends on {later.var}", at=[old])
    values = tuple(sref.realize.iter_values[n] for n in order)
    assert sref.above is not None
    state.replace(sref.above, replace(sref.realize, iter_values=values, block=replace(old, iter_vars=axes)))
