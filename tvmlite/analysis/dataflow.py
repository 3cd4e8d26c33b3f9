"""The rule of legality: a rewrite keeps the result if every live read still sees the value it saw before.

A value is named by the statement that computes it and that statement's identity (its block's axes), not
by when or how often it is computed. So the rule allows reordering, recomputation, and dropping work that
nobody needs. Three refinements:

- A sum is named by its first value and the set of terms added since, so terms may be added in any order.
- A copy that only one of the two programs has is seen through, so caches may come and go.
- A read is live if its value reaches a parameter's final contents. A dead one need only stay in bounds.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from tvmlite.analysis.bounds import may_leave_bounds, outside_buffer
from tvmlite.analysis.context import function_context, shape_vars
from tvmlite.analysis.memory import touched, with_sources
from tvmlite.analysis.operations import Operation, operations
from tvmlite.analysis.relations import AccessRelation, element_text, last_writes, memory_name
from tvmlite.analysis.unfuse import unfused
from tvmlite.arith.integer_sets import Query, UndecidedError, query
from tvmlite.ir import ops
from tvmlite.ir.expr import BufferLoad, PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import BufferStore, sequence
from tvmlite.ir.traversal import substitute

if TYPE_CHECKING:
    import islpy as isl

_ROUNDS = 12  # of following values backwards, before giving up on precision


@dataclass(frozen=True)
class Violation:
    """A concrete reason why a program is wrong, in the user's names."""

    text: str
    culprits: tuple[Operation, ...]
    is_certain: bool = True


class _Writer(NamedTuple):
    op: Operation
    text: str
    runs: bool  # in the new program


class _AmbiguousError(UndecidedError):
    """One name stands for two values, as in a time loop that no block axis is bound to."""


def changed_read(before: PrimFunc, after: PrimFunc, memories: Set[Var]) -> Violation | None:
    """A live read that sees another value in `after`; None if there is none. May raise UndecidedError.

    `memories` must hold all that the moved or changed statements touch. Statements correspond by `uid`.
    """
    before, after = unfused(before, after, memories)
    old, new, memories = _relevant_operations(before, after, memories)
    try:
        return _compare(before, after, old, new, memories, with_loops=False)
    except _AmbiguousError:
        return _compare(before, after, old, new, memories, with_loops=True)


def _relevant_operations(
    before: PrimFunc, after: PrimFunc, memories: Set[Var]
) -> tuple[list[Operation], list[Operation], Set[Var]]:
    """Whether two runs of one instance agree depends on their inputs, so a repeated statement brings its own."""
    while True:
        memories = with_sources(memories, before.body) | with_sources(memories, after.body)
        old, new = operations(before, memories), operations(after, memories)
        repeated = _repeated(old) + _repeated(new)
        wider = {*memories, *[access.buffer.data for op in repeated for access in (*op.reads, *op.writes)]}
        wider.update(*[touched(op.context.block).all for op in repeated if op.context.block])  # through lets and ifs
        if len(wider) == len(memories):
            return old, new, memories
        memories = wider


def _repeated(found: Sequence[Operation]) -> list[Operation]:
    uids = [op.stmt.uid for op in found]
    return [op for op in found if not op.runs_once or uids.count(op.stmt.uid) > 1]


def _compare(
    before: PrimFunc,
    after: PrimFunc,
    old_ops: list[Operation],
    new_ops: list[Operation],
    memories: Set[Var],
    with_loops: bool,
) -> Violation | None:
    with query(shape_vars(before)) as q:
        names = _Names(old_ops, new_ops, with_loops)
        old, new = _Flow(q, before, old_ops, memories, names), _Flow(q, after, new_ops, memories, names)
        _require_same_unknown_guards([*old.writes, *new.writes])
        expected, values = new.read_names.apply_range(old.values_by_name()).coalesce(), new.values.coalesce()
        was_undefined = expected.intersect_range(old.undefined).domain()
        missing, extra = expected.subtract(values), values.subtract(expected)
        wrong = missing.domain().union(extra.domain()).union(new.counted_twice.domain()).subtract(was_undefined)
        if not wrong.is_empty() and not (wrong := wrong.intersect(new.live_reads)).is_empty():
            found: Violation | None = new.explain(
                *[pairs.intersect_domain(wrong) for pairs in (missing, extra, new.counted_twice)]
            )
        else:
            found = new.stray_access(old)
        if found and not all(isinstance(parameter, Var) for parameter in q.parameters):
            return replace(found, is_certain=False)  # isl takes `n * m` for a number of its own
        return found


def _require_same_unknown_guards(writes: Iterable[AccessRelation]) -> None:
    """A guard that isl cannot state may hold or not, so a statement must stand under the same ones in both programs."""
    seen: dict[object, object] = {}
    for write in writes:
        context = write.op.context
        outer = set(context.guards[: context.outer_guards]).intersection(write.unstated)
        tests = context.data_tests, {guard for guard in outer if guard.is_pure}
        if seen.setdefault(write.op.stmt.uid, tests) != tests:
            raise UndecidedError(f"{write.op.name} would enter or leave a guard that reads memory or is not affine")


class _Names:
    """How both programs name values: V3[1, 2] is what statement 3 computes when its identity is (1, 2)."""

    def __init__(self, old: Sequence[Operation], new: Sequence[Operation], with_loops: bool) -> None:
        self.by_uid: dict[object, list[Operation]] = {}
        for op in (*old, *new):
            self.by_uid.setdefault(op.stmt.uid, []).append(op)
        self.numbers = {uid: n for n, uid in enumerate(self.by_uid)}
        self.in_both = {op.stmt.uid for op in old} & {op.stmt.uid for op in new}
        self.with_loops, self.old_loops = with_loops, {loop.uid for op in old for loop in op.loops}
        self.combiners: dict[Var, set[object]] = {}
        for op in (*old, *new):
            if op.combiner:
                self.combiners.setdefault(op.writes[0].buffer.data, set()).add(op.combiner)
        self.mixed = {
            op.stmt.uid for op in (*old, *new) if op.combiner and len(self.combiners[op.writes[0].buffer.data]) > 1
        }

    def identity(self, op: Operation) -> list[PrimExpr]:
        versions = self.by_uid[op.stmt.uid] if self.with_loops else []
        shared = (
            [loop.loop_var for loop in versions[0].loops if all(v.depth_of(loop) for v in versions)] if versions else []
        )
        first = self.by_uid[op.stmt.uid][0].identity  # loops that name an instance may have been reordered
        order = first if first.keys() == op.identity.keys() else op.identity
        return [*[op.identity[var] for var in order], *shared]

    def accumulates(self, op: Operation) -> bool:
        versions = self.by_uid[op.stmt.uid]
        return all(version.combiner for version in versions) and op.stmt.uid not in self.mixed

    def is_transparent(self, op: Operation) -> bool:
        is_copy = isinstance(op.stmt, BufferStore) and isinstance(op.stmt.value, BufferLoad) and len(op.reads) == 1
        return is_copy and op.stmt.uid not in self.in_both and not op.reads[0].inner_ranges

    def describe(self, name: str, point: Sequence[int]) -> tuple[Operation, str]:
        op = list(self.by_uid.values())[int(name[1:])][0]
        values = ", ".join(f"{var.name}={n}" for var, n in zip(op.identity, point, strict=False))
        return op, f"{op.name} at {values}" if values else op.name


class _Flow:
    """Where every read of one program gets its value."""

    def __init__(self, q: Query, func: PrimFunc, found: list[Operation], memories: Set[Var], names: _Names) -> None:
        self.query, self.names = q, names
        self.has_repeats = bool(_repeated(found))
        self.reads: list[AccessRelation] = []
        self.writes: list[AccessRelation] = []
        self._read_names: list[str] = []
        self._roots: list[AccessRelation] = []  # reads that count as live whatever follows
        for op in found:
            self._add(op, memories)
        parameters = [buffer for buffer in func.buffers if buffer.data in memories]
        end = function_context(func)
        for buffer in parameters:
            caller = Operation(sequence(), end, 1 << 30, (end.region_access(buffer.whole()),), ())
            self._roots.append(self._add_read(caller, 0, f"final_{memory_name(buffer)}", []))

        plain, summed = ([w for w in self.writes if names.accumulates(w.op) == wanted] for wanted in (False, True))
        last, unwritten = last_writes(q, self.reads, plain, summed)
        self.sources = last.apply_range(self._instances(self.writes))  # read -> instance of an operation
        inputs = q.union([r.to_element() for r in self.reads if r.access.buffer in parameters]).range()
        self.undefined = q.union(["[] -> Undefined[]"]).range()
        self.initial = unwritten.intersect_range(inputs).union(
            q.isl.UnionMap.from_domain_and_range(unwritten.subtract_range(inputs).domain(), self.undefined)
        )
        self.read_names = q.union(self._read_names)

    def _add(self, op: Operation, memories: Set[Var]) -> None:
        number, identity = (
            self.names.numbers[op.stmt.uid],
            [] if self.names.is_transparent(op) else self.names.identity(op),
        )
        first = len(self.reads)
        for n, access in enumerate(op.reads):
            if access.buffer.data in memories and not (n == 0 and self.names.accumulates(op)):
                self._add_read(op, n, f"read{number}_{n}", identity)
        for n, access in enumerate(op.writes):
            if access.buffer.data in memories:
                self.writes.append(write := AccessRelation(self.query, f"W{len(self.writes)}", op, access))
                if not write.is_exact and not self.names.accumulates(op):  # it may leave the old value
                    self._add_read(op, len(op.reads) + n, f"kept{number}_{n}", identity)
        is_store = isinstance(op.stmt, BufferStore) and op.writes[0].buffer.data in memories
        if not is_store or not all(index.is_pure for access in (*op.reads, *op.writes) for index in access.indices):
            self._roots += self.reads[first:]

    def _add_read(self, op: Operation, n: int, name: str, identity: list[PrimExpr]) -> AccessRelation:
        self.reads.append(read := AccessRelation(self.query, f"R{len(self.reads)}", op, (*op.reads, *op.writes)[n]))
        if not self.names.is_transparent(op):
            self._read_names.append(read.to(name, [*identity, *read.offsets]))
        elif not read.is_exact:
            raise UndecidedError(f"the copy made by {op.name} has an index or guard that is not affine")
        return read

    def _instances(self, relations: Iterable[AccessRelation]) -> isl.UnionMap:
        return self.query.union([relation.to_loops(f"S{relation.op.order}") for relation in relations])

    @cached_property
    def value_names(self) -> isl.UnionMap:
        """Instance of an operation -> the name of its value."""
        writes = [w for w in self.writes if not self.names.is_transparent(w.op)]
        named = [w.to(f"V{self.names.numbers[w.op.stmt.uid]}", self.names.identity(w.op)) for w in writes]
        return self._instances(writes).reverse().apply_range(self.query.union(named))

    @cached_property
    def origins(self) -> isl.UnionMap:
        """Read -> the instances and initial elements that make its value, with copies seen through."""
        found = self.sources.union(self.initial)
        copies = self._instances(r for r in self.reads if self.names.is_transparent(r.op))
        copied = copies.reverse().apply_range(found)
        found = found.intersect_domain(self.read_names.domain())
        for _ in range(_ROUNDS):
            if (through := found.apply_range(copied)).is_empty():
                return found
            found = found.subtract_range(copies.range()).union(through).coalesce()
        raise UndecidedError("a value is copied back and forth between iterations")

    @cached_property
    def values(self) -> isl.UnionMap:
        """Read -> the names of what makes its value."""
        return self.origins.apply_range(self.value_names).union(self.origins.intersect_range(self.initial.range()))

    @cached_property
    def counted_twice(self) -> isl.UnionMap:
        """Read -> a term that its sum holds more than once."""
        if not self.has_repeats:
            return self.query.union([])
        summed = self._instances(w for w in self.writes if self.names.accumulates(w.op)).range()
        terms = self.origins.intersect_range(summed)
        twins = self.value_names.apply_range(self.value_names.reverse()).subtract(summed.identity())
        return terms.apply_range(twins).intersect(terms).apply_range(self.value_names)

    @cached_property
    def live_reads(self) -> isl.UnionSet:
        """At least the reads whose value reaches the result."""
        instances = self._instances(self.reads)
        step = self.sources.apply_range(instances.reverse())
        live = newly = self._instances(self._roots).domain()
        for rounds in range(3 * _ROUNDS):
            newly = newly.apply(step)
            if rounds >= _ROUNDS:  # a recurrence: take all the instances of what is still growing
                newly = instances.domain().intersect(newly.subtract(live).universe())
            if (newly := newly.subtract(live).coalesce()).is_empty():
                return live
            live = live.union(newly).coalesce()
        return instances.domain()

    def values_by_name(self) -> isl.UnionMap:
        """Name of a read -> the names of what makes its value."""
        if not self.has_repeats:
            return self.values.apply_domain(self.read_names)
        for only_live in (False, True):
            names = self.read_names.intersect_domain(self.live_reads) if only_live else self.read_names
            by_name = self.values.apply_domain(names)
            if names.apply_range(by_name).is_subset(self.values) and self.counted_twice.apply_domain(names).is_empty():
                return by_name
        raise _AmbiguousError("a block runs more than once with the same axes and different inputs")

    def stray_access(self, old: _Flow) -> Violation | None:
        """An instance that the old program did not run, and that reaches outside a buffer."""
        for relation in (*self.reads, *self.writes):
            op = relation.op
            if op.writes and may_leave_bounds(op, relation.access):
                added = self.value_names.subtract_range(old.value_names.range()).domain()
                points = self._instances([relation]).intersect_range(added).domain()
                stray = (
                    outside_buffer(self.query, relation)
                    if relation.is_exact
                    else self.query.union([relation.to_element()])
                )
                if self.names.is_transparent(op) or not points.is_empty():
                    stray = stray if self.names.is_transparent(op) else stray.intersect_domain(points)
                    if not stray.is_empty():
                        _, point, _, element = self.query.sample(stray)
                        where = (
                            element_text(relation.access.buffer, element)
                            if relation.is_exact
                            else "an element that may be"
                        )
                        return Violation(
                            f"{relation.iteration(point)} would touch {where} outside {relation.access.buffer.name}",
                            (op,),
                            relation.is_exact,
                        )
        return None

    def explain(self, missing: isl.UnionMap, extra: isl.UnionMap, twice: isl.UnionMap) -> Violation:
        q = self.query
        wrong = next(pairs for pairs in (missing, extra, twice) if not pairs.is_empty())
        read_name, point, _, _ = q.sample(wrong)
        read, here = self.reads[int(read_name[1:])], q.point(read_name, point)
        element = element_text(read.access.buffer, q.sample(q.union([read.to_element()]).intersect_domain(here))[3])
        is_final = not (read.op.writes or read.op.context.block)
        text = (
            f"the function would return {element}"
            if is_final
            else f"{self._instance(read, point)} would read {element}"
        )
        lost, seen, doubled = (self._writer(pairs.intersect_domain(here)) for pairs in (missing, extra, twice))
        if lost and seen:
            text += f" as left by {seen.text}, not by {lost.text}"
        elif lost:
            text += f" before {lost.text} writes it" if lost.runs else f", which {lost.text} would no longer write"
        elif seen:
            text += f" after {seen.text} has overwritten it"
        else:
            text += f" with the term from {doubled.text} added twice" if doubled else " before it is written"
        is_certain = all(t.is_exact for t in (read, *self.writes) if t.access.buffer.data is read.access.buffer.data)
        return Violation(text, (read.op, *[writer.op for writer in (lost, seen, doubled) if writer]), is_certain)

    def _writer(self, pairs: isl.UnionMap) -> _Writer | None:
        """What computes one of the values that `pairs` lead to."""
        if pairs.is_empty() or not (sample := self.query.sample(pairs))[2].startswith("V"):
            return None
        name, identity = sample[2:]
        if (instances := self.value_names.intersect_range(self.query.point(name, identity))).is_empty():
            return _Writer(*self.names.describe(name, identity), runs=False)
        statement, point, _, _ = self.query.sample(instances)
        write = next(write for write in self.writes if f"S{write.op.order}" == statement)
        return _Writer(write.op, self._instance(write, point), runs=True)

    def _instance(self, relation: AccessRelation, point: Sequence[int]) -> str:
        """By its loops, unless the step made some of them, so that the user has not seen them."""
        op = relation.op
        if all(loop.uid in self.names.old_loops for loop in op.loops) or not op.context.axes:
            return relation.iteration(point)
        at = {loop.loop_var: n for loop, n in zip(op.loops, point, strict=False)}
        axes = [f"{var.name}={_plain(substitute(value, at))}" for var, value in op.context.axes.items()]
        return f"{op.name} at {', '.join(axes)}"


def _plain(value: PrimExpr) -> object:
    return value if (number := ops.as_int(value)) is None else number
