"""No index or guard may come from memory that is still unwritten, even in work whose result is dropped."""

from __future__ import annotations

from tvmlite.analysis.context import Access
from tvmlite.analysis.dependences import is_written_first
from tvmlite.analysis.operations import Operation, operations
from tvmlite.analysis.relations import AccessRelation, last_writes
from tvmlite.arith.integer_sets import query
from tvmlite.ir.expr import Call, Var
from tvmlite.ir.traversal import loads_in, subexpressions
from tvmlite.legality.argmax import PAIR
from tvmlite.legality.assignments import Assignment
from tvmlite.legality.pairing import Comparison
from tvmlite.legality.same_values import Prover
from tvmlite.legality.verdict import UnprovedError


class UnwrittenAddressError(UnprovedError):
    """The values agree, but an index or guard may be anything."""


def require_written_where_newly_an_address(comparison: Comparison) -> None:
    """For a read that stays where it was, and now gives an index. Only the whole function can tell what it finds."""
    change = comparison.change
    for old, new in [pair for pair in comparison.pairs.items() if pair[0].value is not pair[1].value]:
        for memory in [memory for memory in _addressing_memory(new) if memory not in _addressing_memory(old)]:
            if memory in change.parameters or memory in comparison.rewritten:
                continue
            users = operations(change.function, {memory})
            if not users or is_written_first(users, memory, 0):
                continue
            with query(change.sizes) as q:
                writes = [(op, write) for op in users for write in op.writes_to(memory)]
                sources = [AccessRelation(q, f"W{n}", *pair) for n, pair in enumerate(writes)]
                for op, read in [(o, a) for o in users if o.stmt.uid is old.stmt.uid for a in o.reads_from(memory)]:
                    if not last_writes(q, [AccessRelation(q, "R", op, read)], sources)[1]().is_empty():
                        raise _unwritten(op, read)


def require_written_addresses(prover: Prover) -> None:
    """For the reads that a step moved. Raises UndecidedError."""
    for new, memory in _behind_indices_and_guards(prover.comparison):
        for read in new.reads_from(memory) if _starts_unwritten(prover.comparison, new, memory) else ():
            relation = AccessRelation(prover.query, "R", new, read)
            for points, source in prover.new.sources(relation, "R").starts if not relation.unstated else ():
                if source.domain is None and not points.intersect_params(prover.facts).is_empty():
                    raise _unwritten(new, read)


def _behind_indices_and_guards(comparison: Comparison) -> list[tuple[Assignment, Var]]:
    """Who reads which memory for an index or a guard, its own or a later one's, if the step moved any of the chain."""
    program = comparison.programs[1]
    pending = [(own, memory, False) for own in program.assignments for memory in _addressing_memory(own)]
    seen: dict[tuple[Assignment, Var, bool], None] = {}
    while pending:
        reader, memory, is_moved = pending.pop()
        is_moved = is_moved or reader not in comparison.paired or memory in comparison.rewritten
        if (reader, memory, is_moved) not in seen:
            seen[reader, memory, is_moved] = None
            pending += [(own, a.buffer.data, is_moved) for own in program.writers.get(memory, []) for a in own.reads]
    return [(reader, memory) for reader, memory, is_moved in seen if is_moved]


def _starts_unwritten(comparison: Comparison, reader: Assignment, memory: Var) -> bool:
    """Whether `memory` is a temporary that only the fragment fills."""
    is_fresh = not (comparison.change.is_visible(memory) or comparison.change.repeats) and reader.context.owner(memory)
    is_listed = comparison.wanted is None or memory in comparison.wanted
    return (
        is_listed and memory in comparison.programs[1].writers and bool(is_fresh or comparison.starts_undefined(memory))
    )


def _addressing_memory(assignment: Assignment) -> list[Var]:
    indices = [index for access in (*assignment.reads, assignment.target) for index in access.indices]
    compared = [part for part in subexpressions(assignment.value) if isinstance(part, Call) and part.op == PAIR]
    return [load.buffer.data for load in loads_in(*indices, *assignment.context.guards, *compared)]


def _unwritten(reader: Operation, read: Access) -> UnwrittenAddressError:
    return UnwrittenAddressError(
        f"{reader.name} may read {read.buffer.name} before it is written, for an index or guard",
        culprits=(reader.context.block or reader.stmt,),
    )
