"""Two lists of assignments side by side, with those that a step left in place paired off.

Paired assignments write the same elements at the same times. A proof shows once that each pair stores equal values, and
may take that for granted wherever one is read, by induction on time. So it never looks past them.
"""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Sequence, Set

from tvmlite.analysis.dependences import separating_loops
from tvmlite.analysis.memory import touched
from tvmlite.analysis.operations import Operation, by_memory, shared_depth
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import PrimExpr, Var
from tvmlite.ir.node import cached_attribute
from tvmlite.ir.stmt import BufferStore, Stmt
from tvmlite.ir.traversal import loads_in
from tvmlite.legality.alignment import with_loops_unfused, with_sums_closed
from tvmlite.legality.assignments import ASSERTED, EFFECTS, Assignment
from tvmlite.legality.fragments import Change, Fragment, changed_memory, swapped_memory
from tvmlite.legality.normal_form import assignments, is_regular
from tvmlite.legality.verdict import require


class Program:
    """One side of a comparison."""

    def __init__(self, fragment: Fragment, found: Sequence[Assignment]) -> None:
        self.context, self.assignments = fragment.context, found
        self.writers: dict[Var, list[Assignment]] = {}
        for assignment in found:
            self.writers.setdefault(assignment.memory, []).append(assignment)

    def is_final_for(self, reader: Operation, memory: Var) -> bool:
        """Whether it is plain that nothing writes an element of `memory` once `reader` has read it."""
        return all(
            w.order < reader.order and (not shared_depth([w, reader]) or stay_apart(w, reader, memory))
            for w in self.writers.get(memory, [])
        )


def stay_apart(a: Operation, b: Operation, memory: Var) -> bool:
    """Whether each element of `memory` is touched in just one iteration of the loops that the two share."""
    depth = shared_depth([a, b])
    return separating_loops([a, b], memory, 0, depth) >= {loop.loop_var for loop in a.loops[:depth]}


class Comparison:
    """With `wanted`, just the assignments that touch that memory: all the others are the same in both fragments."""

    def __init__(self, change: Change, wanted: Set[Var] | None) -> None:
        self.change, self.wanted, self.closes_sums = change, wanted, True
        self.lacks_writers = False  # set by a proof that could have used an assignment that is not listed
        self.lists = [assignments(side, change.function.buffers, wanted) for side in (change.before, change.after)]

    @staticmethod
    def of(change: Change) -> Comparison:
        (old, context), (new, _) = change.before, change.after
        if not (is_regular(old) and is_regular(new)) or context.windows or context.pointers:
            return Comparison(change, None)
        return Comparison(change, changed_memory(old, new) | change.reallocated)

    @cached_attribute
    def programs(self) -> tuple[Program, Program]:
        old, new = with_sums_closed(*self.lists) if self.closes_sums else self.lists
        both = with_loops_unfused([*old, *new], self.change.before.context.outermost)
        return Program(self.change.before, both[: len(old)]), Program(self.change.after, both[len(old) :])

    @cached_attribute
    def pairs(self) -> dict[Assignment, Assignment]:
        numbers: dict[object, int] = {}
        old, new = (program.assignments for program in self.programs)
        keys = [[numbers.setdefault(_schedule_of(a), len(numbers)) for a in side] for side in (old, new)]
        runs = difflib.SequenceMatcher(None, keys[0], keys[1], autojunk=False).get_matching_blocks()
        found = [(old[a + n], new[b + n]) for a, b, count in runs for n in range(count)]
        return {a: b for a, b in found if a.memory not in self.change.reallocated}

    def without_pairs(self) -> Comparison:
        """Pairing is a guess, which is wrong where a value changes that the result does not need."""
        twin = Comparison(self.change, None)
        twin.pairs, twin.closes_sums = {}, False
        return twin

    @cached_attribute
    def paired(self) -> set[Assignment]:
        return {*self.pairs, *self.pairs.values()}

    @cached_attribute
    def rewritten(self) -> dict[Var, Buffer]:
        """The memory that unpaired assignments write. Any other gets the same values at the same times."""
        require(self.wanted is None or self.changed_memory <= self.wanted)
        return {a.memory: a.target.buffer for a in self._unpaired}

    @cached_attribute
    def changed_memory(self) -> Set[Var]:
        """What unpaired assignments and the edits in paired ones touch. All else is read and written as it was."""
        found = set(by_memory(self._unpaired))
        for old, new in self.pairs.items():
            if old.value is not new.value:
                found.update(swapped_memory(old.value, new.value) or by_memory([old, new]))
        return found

    @cached_attribute
    def _unpaired(self) -> list[Assignment]:
        return [a for program in self.programs for a in program.assignments if a not in self.paired]

    @cached_attribute
    def moves_terms(self) -> bool:
        """If not, it is quicker to follow each sum as a recurrence than to take it apart."""
        return any(a.combiner and a not in self.paired for program in self.programs for a in program.assignments)

    @property
    def hides_races(self) -> bool:
        """Whether the new fragment may race although its list is the old one's.

        The lists show a guard both for an init, which lanes can share, and for a store that puts back the old value.
        """
        had_init, has_init = ({a.memory for a in side if a.context.in_init} for side in self.lists)
        return not had_init <= has_init or any(_may_put_back(a.stmt) for a in self.lists[1])

    def require_writers(self, memory: Var) -> None:
        """Raises UndecidedError if assignments that write `memory` may be missing from the lists."""
        is_listed = (
            self.wanted is None or memory in self.wanted or memory not in touched(self.change.before.stmt).writes
        )
        self.lacks_writers |= not is_listed
        require(is_listed)

    def is_result(self, memory: Var) -> bool:
        """Whether what the fragments leave in `memory` can be seen afterwards."""
        is_allocated = any(a.context.owner(memory) for p in self.programs for a in p.writers.get(memory, [])[:1])
        return self.change.is_visible(memory) or not is_allocated

    def keeps_contents(self, memory: Var) -> bool:
        """Whether `memory` is there, and holds the same, when each of the fragments starts."""
        if self.change.is_visible(memory) or memory in (ASSERTED.data, EFFECTS.data):
            return True
        if memory in self.rewritten:
            return self.is_result(memory)
        return all(program.context.owner(memory) for program in self.programs) or memory in self._unowned

    @cached_attribute
    def _unowned(self) -> set[Var]:
        users = [a for program in self.programs for a in program.assignments]
        return {read.buffer.data for a in users for read in a.reads if not a.context.owner(read.buffer.data)}

    def starts_undefined(self, memory: Var) -> bool:
        """In a loop, memory from outside the fragment holds what the last iteration left."""
        is_carried = self.change.repeats and self.programs[0].context.owner(memory)
        return not self.keeps_contents(memory) and not is_carried

    def results(self) -> list[Buffer]:
        return [buffer for memory, buffer in self.rewritten.items() if self.is_result(memory)]

    def obligations(self) -> Iterator[tuple[Assignment, PrimExpr, Assignment, PrimExpr]]:
        """Expressions of paired assignments that must be shown equal, since they differ or read rewritten memory."""
        for old, new in self.pairs.items():
            if old.value is not new.value or any(
                read.buffer.data in self.rewritten for read in old.reads[bool(old.combiner) :]
            ):
                yield old, old.value, new, new.value
                yield from ((old, e, new, e) for e in (*old.target.indices, *old.context.guards) if not e.is_pure)


def _may_put_back(stmt: Stmt) -> bool:
    return isinstance(stmt, BufferStore) and stmt.value.is_choice and stmt.target in loads_in(stmt.value)


def _schedule_of(assignment: Assignment) -> object:
    """Which elements an assignment writes and when."""
    target, context = assignment.target, assignment.context
    loops = [(loop.uid, id(loop.loop_var), id(loop.min), id(loop.extent)) for loop in context.loops]
    lifetime = (context.owner(assignment.memory) or (None, 0))[1]
    exprs = [*target.indices, *[span.extent for span in target.inner_ranges.values()], *context.guards]
    return target.buffer, lifetime, assignment.combiner, *loops, *map(id, exprs)
