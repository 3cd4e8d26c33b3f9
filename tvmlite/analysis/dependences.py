"""How the iterations of a loop share a buffer: each its own elements, one sum, or scratch that each fills first."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import replace

from tvmlite.analysis.context import Access, ranges_of, shape_vars
from tvmlite.analysis.operations import Operation, shared_depth
from tvmlite.analysis.reductions import tuple_reduction
from tvmlite.analysis.relations import AccessRelation, last_writes
from tvmlite.analysis.unfuse import Nest, unfused
from tvmlite.arith.analyzer import Analyzer
from tvmlite.arith.integer_sets import UndecidedError, query
from tvmlite.arith.intervals import Interval, Sweep, hull, in_order
from tvmlite.arith.solve import determined
from tvmlite.ir import ops
from tvmlite.ir.buffer import Range
from tvmlite.ir.expr import EQ, Or, PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import serial
from tvmlite.ir.traversal import substitute, unchanged


def is_one_sum(users: Sequence[Operation], memory: Var, outer: int) -> bool:
    """Whether these are one accumulation and at most its init, so the loops from `outer` on may run in any order."""
    *inits, update = _as_one_update(users, memory)
    if not update.combiner or update.writes[0].buffer.data is not memory or len(inits) > 1:
        return False
    return all(len(init.accesses(memory)) == 1 and init_runs_first(init, update, outer) for init in inits)


def _as_one_update(users: Sequence[Operation], memory: Var) -> Sequence[Operation]:
    """An argmax or argmin that breaks ties by index takes several statements, but is one accumulation."""
    block = users[-1].context.block
    if users[-1].combiner or block is None or any(op.context.block is not block for op in users):
        return users
    pair = tuple_reduction(block)
    inits = [op for op in users if op.context.in_init]
    if pair is None or pair.relies_on_order or not users[-1].writes_to(memory) or users[-1] in inits:
        return users
    context = users[-1].context
    unguarded = context.changed(guards=context.guards[: context.outer_guards])
    return [*inits, replace(users[-1], context=unguarded, combiner="argmax")]


def init_runs_first(init: Operation, update: Operation, outer: int) -> bool:
    """Whether the init runs just where the loops from `outer` on that do not choose the element all start."""
    same_block = init.context.in_init and init.context.block is update.context.block
    if not (
        same_block
        and init.context.loop_orders == update.context.loop_orders
        and len(init.writes) == len(update.writes) == 1
    ):
        return False
    element, known = update.writes[0].indices, update.context.known
    start = [guard for guard in init.context.guards if not any(guard is other for other in update.context.guards)]
    if (
        init.writes[0].inner_ranges
        or not all(unchanged(init.writes[0].indices, a.indices) for a in update.accesses(init.writes[0].buffer.data))
        or update.writes[0].buffer is not init.writes[0].buffer
        or not all(isinstance(g, EQ) for g in start)
    ):
        return False
    ranges = ranges_of(update.loops[outer:])
    choosing = determined(element, ranges, known)
    repeating = {var: span.min for var, span in ranges.items() if var not in choosing}
    pinned = determined([guard.operands[0] - guard.operands[1] for guard in start], ranges, known)
    gaps = [known.simplify(substitute(guard.operands[0] - guard.operands[1], repeating)) for guard in start]
    return (
        all(index.vars.isdisjoint(repeating) for index in element)
        and all(first.vars.isdisjoint(ranges) for first in repeating.values())
        and repeating.keys() <= pinned
        and all(gap.vars.isdisjoint(ranges) and known.is_nonnegative(known.exact(gap)) for gap in gaps)
        and all(
            known.can_prove(substitute(g, repeating)) for g in update.context.guards if not g.vars.isdisjoint(repeating)
        )
        and all(known.can_prove(guard.operands[0] >= guard.operands[1]) for guard in start)
        and all(
            known.can_prove(guard.operands[0] - guard.operands[1] >= gap)
            for guard, gap in zip(start, gaps, strict=True)
        )
    )


def separating_loops(users: Sequence[Operation], memory: Var, outer: int, depth: int) -> Set[Var]:
    """The loops among `outer:depth` on which two instances must agree to touch the same element of `memory`.

    The users share those loops, and the ones outside them stand still.
    """
    first = users[0]
    accesses = [(op, access) for op in users for access in op.accesses(memory)]
    indices = accesses[0][1].indices
    same_loops = len({op.context.loop_orders for op in users}) == 1
    if same_loops and all(
        not a.inner_ranges and all(x is y for x, y in zip(a.indices, indices, strict=True)) for _, a in accesses
    ):
        guards = [
            guard for guard in first.context.guards if all(any(guard is g for g in op.context.guards) for op in users)
        ]
        known = first.context.known_at(len(first.loops)).assuming(*guards)
        return determined(indices, ranges_of(first.loops[outer:]), known)
    known, unknowns, corners = first.context.known_at(depth), ranges_of(first.loops[outer:depth]), []
    for sides in zip(*[op.box(access, depth) for op, access in accesses], strict=True):
        span = hull(sides, known)
        if span.low is not None and (extent := span.length(known)) is not None and extent.vars.isdisjoint(unknowns):
            unknowns[offset := Var("offset", extent.dtype)] = Range.from_min_extent(0, extent)
            corners.append(span.low + offset)
    return determined(corners, unknowns, first.context.known_at(outer).with_ranges(unknowns.items()))


def private_depth(func: PrimFunc, users: Sequence[Operation], memory: Var, least: int) -> int:
    """The deepest loop, by its depth, to whose iterations a temporary is private; `least` if none is."""
    for depth in range(shared_depth(users), least, -1):
        try:
            if is_written_first(users, memory, depth) or (
                not (_is_carried(users, memory, depth) or _rolls(users, memory, depth))
                and is_private(func, users, memory, depth)
            ):
                return depth
        except UndecidedError:
            continue
    return least


def _is_carried(users: Sequence[Operation], memory: Var, depth: int) -> bool:
    """A quick no: a reduce loop of the block that accumulates into `memory` carries it."""
    for op in users:
        if (block := op.context.block) and op.combiner and not op.context.in_init and op.writes_to(memory):
            summed = [op.context.axes[axis.var] for axis in block.iter_vars if axis.is_reduce]
            outer = ranges_of(op.loops[:depth]).keys()
            if block.init is not None and any(
                not op.context.known.simplify(value).vars.isdisjoint(outer) for value in summed
            ):
                return True
    return False


def _rolls(users: Sequence[Operation], memory: Var, depth: int) -> bool:
    """A quick no: a writer that skips work after an outer loop's first iteration counts on what earlier ones left."""
    outer = ranges_of(users[0].loops[:depth]).keys()
    guards = [guard for op in users if op.writes_to(memory) for guard in op.context.guards if isinstance(guard, Or)]
    return any(guard.a.vars and guard.a.vars <= outer and guard.b.vars - outer for guard in guards)


def is_private(func: PrimFunc, users: Sequence[Operation], memory: Var, depth: int) -> bool:
    """Whether no value passes through `memory` from one iteration of the `depth` outer loops to another."""
    with query(shape_vars(func)) as q:
        writes = [(op, a) for op in users for a in op.writes if a.buffer.data is memory]
        reads = [(op, a) for op in users for a in op.reads if a.buffer.data is memory]
        sources = [AccessRelation(q, f"W{n}", *pair) for n, pair in enumerate(writes)]
        reads += [(write.op, write.access) for write in sources if not write.is_exact]  # it may leave the old value
        sinks = [AccessRelation(q, f"R{n}", *pair) for n, pair in enumerate(reads)]
        flow, _ = last_writes(q, sinks, sources)
        iteration = q.union([relation.to_loops("At", depth) for relation in (*sinks, *sources)])
        return bool(flow.is_subset(iteration.apply_range(iteration.reverse())))


def is_written_first(users: Sequence[Operation], memory: Var, depth: int) -> bool:
    """Whether the first user plainly fills, in each iteration of the outer loops, all that the others read."""
    writer, *others = users
    if len(writer.accesses(memory)) != 1 or writer.accesses(memory)[0] not in writer.writes:
        return False
    write = writer.accesses(memory)[0]
    return all(
        fills(writer, write, level := shared_depth([writer, op]), op.box(read, level), depth)
        for op in others
        for read in op.reads_from(memory)
    )


def fills(
    op: Operation,
    write: Access,
    level: int,
    box: Sequence[Interval],
    depth: int | None = None,
    assuming: Sequence[PrimExpr] = (),
) -> bool:
    """Whether all of `box` that is inside the buffer is written in one iteration of the `level` outer loops.

    With a `depth`, it may have been written in an earlier iteration, but in the same one of that many outer loops.
    """
    known, guards, indices = op.context.known_at(level).assuming(*assuming), op.context.guards, write.indices
    if guards:
        used = frozenset().union(*[e.vars for e in indices], *[loop.min.vars | loop.extent.vars for loop in op.loops])
        first = {
            own.loop_var: own.min for own in op.loops[level if depth is None else depth :] if own.loop_var not in used
        }
        guards = tuple(substitute(guard, first) for guard in guards)
    loops = (*op.loops[level:], *[serial(var, span.extent) for var, span in write.inner_ranges.items()])
    ((loops, guards, indices),) = unfused([Nest(loops, guards, indices)], known, in_any_order=True)
    sweep, tests = Sweep(ranges_of(loops), known), []
    if not sweep.fills_box(indices):
        return False
    for index, wanted, size in zip(indices, box, write.buffer.shape, strict=True):
        have = sweep.interval(index)
        if not _holds_all(have, wanted, size, known):
            return False
        if guards:
            tests += [index >= end for end in (wanted.low, 0) if end is not None]
            tests += [index <= end for end in (wanted.high, size - 1) if end is not None]
    return all(map(sweep.inside.assuming(*tests).can_prove, guards))


def _holds_all(have: Interval, wanted: Interval, size: PrimExpr, known: Analyzer) -> bool:
    """Whether `have` holds all of `wanted` that lies in a dimension of this size."""
    return (in_order(have.low, wanted.low, known) or in_order(have.low, ops.const(0), known)) and (
        in_order(wanted.high, have.high, known)
        or in_order(size - 1, have.high, known)
        or (wanted.high is not None and in_order(ops.minimum(wanted.high, size - 1), have.high, known))
    )
