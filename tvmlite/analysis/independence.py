"""Whether the iterations of a loop can do without each other.

They can if, for each buffer, they either touch different elements or each use it as private scratch.
Both are first tried from the shape of the indices, then asked of isl.
"""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import replace

from tvmlite.analysis.context import Access, ranges_of, shape_vars
from tvmlite.analysis.dataflow import Violation
from tvmlite.analysis.memory import touched, with_sources
from tvmlite.analysis.operations import Operation, by_memory, operations, shared_depth
from tvmlite.analysis.reductions import tuple_reduction
from tvmlite.analysis.relations import AccessRelation, element_text, last_writes
from tvmlite.arith.integer_sets import UndecidedError, query
from tvmlite.arith.intervals import Interval, Sweep, hull
from tvmlite.arith.solve import determined
from tvmlite.ir import ops
from tvmlite.ir.buffer import Range
from tvmlite.ir.expr import EQ, Or, PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import For, ForKind
from tvmlite.ir.traversal import substitute, unchanged


def may_share_sums(loop: For) -> bool:
    """Lanes, and the threads of a GPU block, can combine their terms into one element."""
    return loop.kind == ForKind.VECTORIZED or (loop.thread_binding or "").startswith("threadIdx")


def find_race(func: PrimFunc, loop: For, memories: Set[Var] | None = None) -> Violation | None:
    """Two iterations of `loop` that must not run at the same time. May raise UndecidedError."""
    written = with_sources(touched(loop).writes, func.body)
    if memories is not None:
        written &= with_sources(memories, func.body)
    for memory, users in by_memory(operations(func, written)).items():
        if memory in written and (race := race_on(func, loop, memory, users)):
            return race
    return None


def race_on(
    func: PrimFunc, loop: For, memory: Var, users: Sequence[Operation], may_privatize: bool = True
) -> Violation | None:
    """The same for one buffer, given all the operations that touch it."""
    inside = [op for op in users if op.depth_of(loop)]
    if not inside:
        return None
    depth = inside[0].depth_of(loop)
    owner = inside[0].context.owner(memory)
    if (owner and owner[1] >= depth) or loop.loop_var in separating_loops(inside, memory, depth - 1, depth):
        return None
    if may_share_sums(loop) and is_one_sum(inside, memory, depth - 1):
        return None
    can_be_private = (
        may_privatize and len(inside) == len(users) and memory not in {buffer.data for buffer in func.buffers}
    )
    if can_be_private and is_written_first(users, memory, depth):
        return None
    clash = _clash(func, inside, memory, depth)
    return None if clash and can_be_private and is_private(func, users, memory, depth) else clash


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
    unguarded = replace(context, guards=context.guards[: context.outer_guards])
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


def separating_loops(users: Sequence[Operation], memory: Var, outer: int, depth: int) -> set[Var]:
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


def _clash(func: PrimFunc, inside: Sequence[Operation], memory: Var, depth: int) -> Violation | None:
    with query(shape_vars(func)) as q:
        pairs = [(op, access) for op in inside for access in op.accesses(memory)]
        relations = [AccessRelation(q, f"T{n}", op, access) for n, (op, access) in enumerate(pairs)]
        elements = [relation.to_element() for relation in relations]
        is_write = [relation.access in relation.op.writes for relation in relations]
        iterations = [relation.to_loops("At", depth) for relation in relations]
        outer = "".join(f"o{n}, " for n in range(depth - 1))
        element, iteration, apart = map(q.union, (elements, iterations, [f"At[{outer}a] -> At[{outer}b] : a != b"]))
        written = q.union([piece for piece, write in zip(elements, is_write, strict=True) if write])
        clashes = written.apply_range(element.reverse()).intersect(
            iteration.apply_range(apart).apply_range(iteration.reverse())
        )
        if clashes.is_empty():
            return None
        writer_name, writer_at, other_name, other_at = q.sample(clashes)
        writer, other = relations[int(writer_name[1:])], relations[int(other_name[1:])]
        here = q.point(writer_name, writer_at)
        shared = element_text(writer.access.buffer, q.sample(element.intersect_domain(here))[3])
        is_certain = writer.is_exact and other.is_exact
        verb = "writes too" if is_write[int(other_name[1:])] else "reads"
        text = (
            f"{writer.iteration(writer_at)} {'writes' if is_certain else 'may write'} {shared}, which "
            f"{other.iteration(other_at)} {verb}"
        )
        return Violation(text, (writer.op, other.op), is_certain)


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
        if (block := op.context.block) and op.combiner and op.writes[0].buffer.data is memory:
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
    for op in others:
        level = shared_depth([writer, op])
        filled = filled_box(writer, write, level, depth)
        if filled is None:
            return False
        known = op.context.known_at(level)
        for read in (access for access in op.reads if access.buffer.data is memory):
            if not all(have.contains(need, known) for have, need in zip(filled, op.box(read, level), strict=True)):
                return False
    return True


def filled_box(op: Operation, write: Access, level: int, depth: int) -> list[Interval] | None:
    """A box whose every element inside the buffer is written by the end of an iteration of the `level` outer loops.

    It may have been written in an earlier iteration, but in the same one of the `depth` outer loops.
    """
    used = frozenset().union(
        *[index.vars for index in write.indices], *[loop.min.vars | loop.extent.vars for loop in op.loops]
    )
    first_pass = {loop.loop_var: loop.min for loop in op.loops[depth:] if loop.loop_var not in used}
    guards = [substitute(guard, first_pass) for guard in op.context.guards]
    unguarded = replace(op, context=replace(op.context, guards=())) if guards else op
    sweep: Sweep = unguarded.sweep(write, level)
    in_buffer: list[PrimExpr] = [
        ops.all_of([index >= 0, index < size])
        for index, size in zip(write.indices, write.buffer.shape, strict=True)
        if guards
    ]
    digits, indices = sweep.unfused(write.indices)
    if not digits.fills_box(indices) or not all(map(sweep.inside.assuming(*in_buffer).can_prove, guards)):
        return None
    return [digits.interval(index) for index in indices]
