"""Whether the iterations of a parallel, vectorized or bound loop can do without each other.

They can if, for each buffer, they either touch different elements or each use it as private scratch. Both are first
tried from the shape of the indices, then asked of isl.
"""

from __future__ import annotations

from collections.abc import Sequence, Set
from typing import NamedTuple

from tvmlite.analysis.associativity import UserCombiner
from tvmlite.analysis.bounds import may_leave_bounds
from tvmlite.analysis.context import shape_vars
from tvmlite.analysis.dependences import is_one_sum, is_private, is_written_first, separating_loops
from tvmlite.analysis.memory import touched, with_sources
from tvmlite.analysis.operations import Operation, by_memory, operations
from tvmlite.analysis.relations import AccessRelation, element_text
from tvmlite.arith.integer_sets import UndecidedError, query
from tvmlite.ir.expr import Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.node import cached_on_node
from tvmlite.ir.stmt import AssertStmt, For, ForKind, Stmt
from tvmlite.ir.traversal import loads_in, loops_and_blocks, walk
from tvmlite.legality.fragments import changed_memory
from tvmlite.legality.normal_form import is_regular
from tvmlite.legality.verdict import Kept, Objection


class Race(NamedTuple):
    text: str
    culprits: tuple[Operation, Operation]
    is_certain: bool  # or else it rests on an index or guard that may be anything


def unordered_loops(body: Stmt) -> list[For]:
    return [stmt for stmt in loops_and_blocks(body) if isinstance(stmt, For) and stmt.kind and stmt.is_unordered]


def race_objection(before: PrimFunc, after: PrimFunc, kept: Kept) -> Objection | None:
    """A loop that is parallel, vectorized or bound stays so. One that was is checked for what the step touched."""
    if not (loops := unordered_loops(after.body)):
        return None
    earlier = {loop.uid: loop for loop in unordered_loops(before.body)}
    same_loops, changed = kept
    for loop in loops:
        old = earlier.get((same_loops or {}).get(loop.uid) or loop.uid)
        if old is None or (old.kind, old.thread_binding) != (loop.kind, loop.thread_binding):
            if race := find_race(after, loop):
                return _worded(race, loop, is_new=True)
        elif (
            same_loops is None
            or _may_lose_its_sum(old, loop)
            or not same_loops.get(loop.uid, old.loop_var is loop.loop_var)
        ):
            if changed is None:
                changed = with_sources(changed_memory(before.body, after.body), after.body)
            if (race := find_race(after, loop, changed)) and not (old is loop and find_race(before, old)):
                return _worded(race, loop, is_new=False)
    return None


def _may_lose_its_sum(old: For, new: For) -> bool:
    """Lanes can share a sum only while the loops inside them keep in step, which renumbering those may change."""
    return new is not old and may_share_sums(new) and any(isinstance(part, For) for part in walk(new.body))


def _worded(race: Race, loop: For, is_new: bool) -> Objection:
    name = f"loop {loop.loop_var}"
    if not race.is_certain:
        preamble = "an index or guard reads memory or is not affine"
    elif not is_new:
        kind = f"bound to {loop.thread_binding}" if loop.thread_binding else loop.kind.name.lower()
        preamble = f"{name} is {kind}, but its iterations could no longer run at the same time"
    elif all(op.combiner or op.context.in_init for op in race.culprits):
        preamble = f"{name} carries a reduction, so its iterations need a result each, as rfactor gives"
    else:
        preamble = f"the iterations of {name} cannot run at the same time"
    culprits = (loop, *[op.context.block or op.stmt for op in race.culprits])
    return Objection(f"{preamble}: {race.text}", culprits, race.is_certain)


def find_race(func: PrimFunc, loop: For, memories: Set[Var] | None = None) -> Race | None:
    """Two iterations of `loop` that must not run at the same time, for one of `memories`. May raise UndecidedError."""
    if not is_regular(loop) and loop.kind != ForKind.VECTORIZED:  # lanes with an assert run one by one
        _require_asserts_local(func, loop)
    written = with_sources(touched(loop).writes, func.body)
    written = written if memories is None else written & memories
    if (key := frozenset(written)) not in (collected := _collected(func)):
        collected[key] = by_memory(operations(func, written)) if written else {}
    for memory, users in collected[key].items():
        if memory in written and (race := race_on(func, loop, memory, users)):
            return race
    return None


@cached_on_node
def _collected(func: PrimFunc) -> dict[frozenset[Var], dict[Var, list[Operation]]]:
    """The users of each set of buffers that was asked about, since the loops of one nest mostly write the same."""
    return {}


def _require_asserts_local(func: PrimFunc, loop: For) -> None:
    """An assert stops only its own thread in time, so it must not be what keeps a later iteration in bounds."""
    if not any(isinstance(part, AssertStmt) for part in walk(loop)):
        return
    inside = [op for op in operations(func) if op.depth_of(loop)]
    asserts = [op for op in inside if isinstance(op.stmt, AssertStmt)]
    for op, access in [(o, a) for o in inside for a in (*o.reads, *o.writes) if may_leave_bounds(o, a)]:
        tested = {
            load
            for own in asserts
            if own.order < op.order and set(own.context.guards) <= set(op.context.guards)
            for load in loads_in(own.context.resolve(own.stmt.condition))  # type: ignore[attr-defined]
        }
        if not (loaded := set(loads_in(*access.indices))) or not loaded <= tested:
            raise UndecidedError(
                f"an assert of another iteration may be what keeps {op.name} inside {access.buffer.name}"
            )


def may_share_sums(loop: For) -> bool:
    """Lanes, and the threads of a GPU block, can combine their terms into one element."""
    return loop.kind == ForKind.VECTORIZED or (loop.thread_binding or "").startswith("threadIdx")


def race_on(
    func: PrimFunc, loop: For, memory: Var, users: Sequence[Operation], may_privatize: bool = True
) -> Race | None:
    """The same for one buffer, given all the operations that touch it."""
    inside = [op for op in users if op.depth_of(loop)]
    if not inside:
        return None
    depth = inside[0].depth_of(loop)
    owner = inside[0].context.owner(memory)
    if (owner and owner[1] >= depth) or loop.loop_var in separating_loops(inside, memory, depth - 1, depth):
        return None
    is_built_in = not isinstance(inside[-1].combiner, UserCombiner)  # no instruction combines other lanes
    if may_share_sums(loop) and is_built_in and is_one_sum(inside, memory, depth - 1):
        return None
    can_be_private = (
        may_privatize and len(inside) == len(users) and memory not in {buffer.data for buffer in func.buffers}
    )
    if can_be_private and is_written_first(users, memory, depth):
        return None
    clash = _clash(func, inside, memory, depth)
    return None if clash and can_be_private and is_private(func, users, memory, depth) else clash


def _clash(func: PrimFunc, inside: Sequence[Operation], memory: Var, depth: int) -> Race | None:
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
        return Race(text, (writer.op, other.op), is_certain)
