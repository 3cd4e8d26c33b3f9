"""Two ways to make lists of assignments more alike before they are paired: closing sums, and undoing fuses."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from tvmlite.analysis.context import Access
from tvmlite.analysis.unfuse import Nest, unfused
from tvmlite.arith.analyzer import Analyzer
from tvmlite.ir import ops
from tvmlite.ir import stmt as s
from tvmlite.ir.buffer import Range
from tvmlite.ir.expr import Call, PrimExpr, StringImm, Var
from tvmlite.ir.stmt import perfect_nest
from tvmlite.ir.traversal import (
    substitute,
    unchanged,
)
from tvmlite.legality.assignments import (
    Assignment,
    assignment,
    made_for,
)


def with_sums_closed(old: Sequence[Assignment], new: Sequence[Assignment]) -> list[list[Assignment]]:
    """Where both programs finish a sum in its own innermost loops, as one assignment. Its terms need no pairing."""
    closed = [
        {first: own for first, then in itertools.pairwise(side) if (own := _closed(first, then))} for side in (old, new)
    ]
    shapes = [{(own.memory, *own.value.operands[1].operands[2::2]) for own in side.values()} for side in closed]
    common = {shape[0] for shape in shapes[0] & shapes[1]}
    return [
        [
            own.get(a, a) if a.memory in common else a
            for before, a in zip([None, *side], side, strict=False)
            if before not in own or a.memory not in common
        ]
        for side, own in zip((old, new), closed, strict=True)
    ]


def _closed(init: Assignment, update: Assignment) -> Assignment | None:
    context, block = update.context, update.context.block
    if not (block and update.combiner and init.context.in_init and init.context.block is block and not context.in_init):
        return None
    summed = [axis for axis in block.iter_vars if axis.is_reduce]
    depth = len(update.loops) - len(summed)
    loops = {loop.loop_var: loop for loop in update.loops[depth:]}
    own = [loops.get(context.axes[axis.var]) for axis in summed]  # type: ignore[call-overload]
    fixed = [*update.target.indices, *context.guards, init.value]
    if (
        not summed
        or depth < 0
        or perfect_nest(update.loops[depth])[1].children != (block,)  # others run between its terms
        or not all(isinstance(part, s.BufferStore) for part in (block.init, block.body))
        or len(set(own)) < len(own)
        or not all(
            loop and ops.as_int(loop.min) == 0 == ops.as_int(a.dom.min) and (ops.as_int(loop.extent) or 0) > 0
            for loop, a in zip(own, summed, strict=True)
        )
        or not all(expr.vars.isdisjoint(loops) for expr in fixed)
        or not unchanged(init.target.indices, update.target.indices)
        or init.memory is not update.memory
        or update.target.inner_ranges
        or any(owner_depth > depth for owner_depth in context.owner_depths)
    ):
        return None
    names = {
        loop.loop_var: made_for(loop.extent).setdefault(("term", n), Var("term", loop.loop_var.dtype))
        for n, loop in enumerate(own)
    }
    bounds = [part for loop in own for part in (names[loop.loop_var], loop.extent)]
    terms = Call("void", "every", (substitute(update.value, names), *bounds))
    value = Call(update.value.dtype, "sum", (StringImm(str(update.combiner)), terms, init.value))
    context = context.changed(
        loops=update.loops[:depth], loop_orders=context.loop_orders[:depth], axes=init.context.axes
    )
    return assignment(update.stmt, context, update.order, update.target, value)


def with_loops_unfused(found: Sequence[Assignment], known: Analyzer) -> list[Assignment]:
    """The same assignments, with their fused loops taken apart."""
    nests = [
        Nest(a.loops, a.context.guards, (a.value, *a.target.indices, *_extents(a.target), *a.context.axes.values()))
        for a in found
    ]
    walls = {a.loops[depth - 1].uid for a in found for depth in a.context.owner_depths if depth}
    renumbered = zip(found, nests, unfused(nests, known, walls=walls), strict=True)
    return [a if nest is old else _under(a, nest) for a, old, nest in renumbered]


def _extents(access: Access) -> Iterator[PrimExpr]:
    return (span.extent for span in access.inner_ranges.values())


def _under(old: Assignment, nest: Nest) -> Assignment:
    context, exprs = old.context, iter(nest.exprs)
    value, indices = next(exprs), tuple(next(exprs) for _ in old.target.indices)
    ranges = {var: Range.from_min_extent(0, next(exprs)) for var in old.target.inner_ranges}
    orders = dict(zip([loop.uid for loop in old.loops], context.loop_orders, strict=True))
    lasting = [{loop.uid for loop in old.loops[:depth]} for depth in context.owner_depths]
    context = context.changed(
        loops=nest.loops,
        loop_orders=tuple(orders[loop.uid] for loop in nest.loops),
        guards=nest.guards,
        axes=dict(zip(context.axes, exprs, strict=True)),
        owner_depths=tuple(sum(loop.uid in uids for loop in nest.loops) for uids in lasting),
    )
    target = Access(old.target.buffer, indices, (), ranges)
    return assignment(old.stmt, context, old.order, target, value, old.combiner, old.is_plain)
