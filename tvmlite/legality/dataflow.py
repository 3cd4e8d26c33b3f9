"""Where each value in a program comes from, exactly. isl finds the write behind each read.

A program becomes a graph of values. Each value has many instances, the points of an integer set, and each edge is a
relation that says which instance of one value an instance of another is.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, reduce
from typing import TYPE_CHECKING, NamedTuple

from tvmlite.analysis.context import Access
from tvmlite.analysis.operations import Operation
from tvmlite.analysis.reductions import Combiner, combine, identity_of
from tvmlite.analysis.relations import AccessRelation, last_writes
from tvmlite.arith.integer_sets import NotAffineError, Query
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer, decl_buffer
from tvmlite.ir.expr import And, BufferLoad, Call, PrimExpr, Var
from tvmlite.ir.stmt import sequence
from tvmlite.legality.assignments import Assignment, every, ranges_in
from tvmlite.legality.pairing import Comparison, Program

if TYPE_CHECKING:
    import islpy as isl


class Kind(Enum):
    EXPRESSION = auto()
    STORED = auto()  # the expression that an assignment stores or adds
    PAIRED = auto()  # the same, of a paired assignment, which is not looked into
    SUM = auto()  # a load that sees terms added since the last plain write
    CONTENTS = auto()  # what an element held when the fragment started
    UNDEFINED = auto()
    UNKNOWN = auto()  # what an earlier run of the fragment left


@dataclass(frozen=True, eq=False)
class Value:
    kind: Kind
    expr: PrimExpr
    domain: Domain | None = None  # the points of the last three kinds are elements
    buffer: Buffer | None = None


Edge = tuple["isl.UnionMap", Value]


class Sources(NamedTuple):
    starts: list[Edge]  # the last plain write, or none
    terms: list[Edge]  # all that were added since


class Domain:
    """The instances of an assignment, with a further dimension for each variable that runs over elements."""

    def __init__(self, flow: Dataflow, op: Operation, access: Access) -> None:
        self.flow, self.query, self.op = flow, flow.query, op
        self.relation = AccessRelation(flow.query, flow.query.new_name(), op, access)
        self._values: dict[object, Value] = {}
        self._sources: dict[PrimExpr, Sources] = {}
        self._inner: dict[PrimExpr, Domain] = {}

    def value(self, expr: PrimExpr, kind: Kind = Kind.EXPRESSION) -> Value:
        return self._values.setdefault((kind, expr), Value(kind, expr, self))

    def to(self, name: str, values: Sequence[PrimExpr]) -> isl.UnionMap:
        """Each point -> the values there. Raises NotAffineError."""
        return self.query.union([self.relation.to(name, values)])

    def where(self, *tests: PrimExpr) -> isl.UnionSet:
        """Raises NotAffineError."""
        relation = self.relation
        return self.query.union([relation.to("At", [], list(map(relation.space.condition, tests)))]).domain()

    @cached_property
    def points(self) -> isl.UnionSet:
        return self.where()

    def is_affine(self, index: PrimExpr) -> bool:
        try:
            self.relation.space.index(index)
        except NotAffineError:
            return False
        return True

    def reads_final(self, load: BufferLoad) -> bool:
        """Whether a load sees the last write to memory that lasts throughout the fragment."""
        memory, program = load.buffer.data, self.flow.program
        return (
            memory in program.writers
            and (self.flow.comparison.wanted is None or memory in self.flow.comparison.wanted)
            and bool(self.op.reads_from(memory))
            and not (self.op.context.owner(memory) or (None, 0))[1]
            and all(map(self.is_affine, load.indices))
            and program.is_final_for(self.op, memory)
        )

    def inside(self, call: Call) -> Domain:
        """The domain of the load in an `every`."""
        if call not in self._inner:
            ranges = {**self.relation.inner_ranges, **ranges_in(call)}
            self._inner[call] = Domain(self.flow, self.op, Access(_NOTHING, (), (), ranges))
        return self._inner[call]

    def sources(self, load: BufferLoad) -> Sources:
        """For a load whose indices are affine."""
        if load not in self._sources:
            access = Access(load.buffer, load.indices, (), self.relation.inner_ranges)
            self._sources[load] = self.flow.sources(
                AccessRelation(self.query, "R", self.op, access), self.relation.name
            )
        return self._sources[load]


_NOTHING = decl_buffer(())


class Dataflow:
    """The graph of one program, built as far as it is asked for. Unless it `regroups`, a sum is a recurrence."""

    def __init__(self, query: Query, comparison: Comparison, program: Program, regroups: bool = True) -> None:
        self.query, self.comparison, self.program, self.regroups = query, comparison, program, regroups
        self.has_recurring_sum = False
        self._stored: dict[Assignment, Value] = {}
        self._contents: dict[Buffer, Value] = {}
        self._cases: dict[Value, list[Edge] | None] = {}

    def combiner(self, memory: Var) -> Combiner | None:
        writers = self.program.writers.get(memory, []) if self.regroups else []
        return next((writer.combiner for writer in writers if writer.combiner), None)

    def adds(self, assignment: Assignment) -> bool:
        return assignment.combiner is not None and assignment.combiner == self.combiner(assignment.memory)

    def domain(self, assignment: Assignment) -> Domain:
        domain = self.stored(assignment).domain
        assert domain is not None
        return domain

    def stored(self, assignment: Assignment) -> Value:
        """Where a guard or index is not affine, the assignment runs at every element, and may leave it as it is."""
        if assignment not in self._stored:
            domain, target, value = Domain(self, assignment, assignment.target), assignment.target, assignment.value
            indices = domain.relation.indices
            held: PrimExpr = BufferLoad(target.buffer, tuple(indices))
            is_kept = assignment.memory not in self.comparison.rewritten
            is_opaque = assignment in self.comparison.paired and (
                is_kept or self.adds(assignment) or not assignment.combiner
            )
            if self.adds(assignment) and assignment.combiner:
                held = identity_of(assignment.combiner, value.dtype)
            elif assignment.combiner:
                value = combine(assignment.combiner, held, value)
            tests = [
                *domain.relation.unstated,
                *[a.equal(b) for a, b in zip(target.indices, indices, strict=True) if a is not b],
            ]
            if tests:
                value = Call(value.dtype, "if_then_else", (reduce(And, tests), value, held))
                is_opaque = is_opaque and (self.adds(assignment) or is_kept)
            self._stored[assignment] = domain.value(value, Kind.PAIRED if is_opaque else Kind.STORED)
        return self._stored[assignment]

    def opened(self, value: Value) -> Value:
        """A paired value as its expression, if all that may write what it loads is listed."""
        if value.kind is not Kind.PAIRED or value.domain is None:
            return value
        wanted, op = self.comparison.wanted, value.domain.op
        is_listed = wanted is None or all(read.buffer.data in wanted for read in op.reads)
        self.comparison.lacks_writers |= not is_listed
        return value.domain.value(value.expr, Kind.STORED) if is_listed and not op.combiner else value

    def final(self, buffer: Buffer) -> Value:
        """The elements of a buffer once the fragment has run."""
        access = self.program.context.changed(windows={}, pointers={}, root=None).region_access(buffer.whole())
        domain = Domain(self, Operation(sequence(), self.program.context, 1 << 30, (), ()), access)
        return domain.value(BufferLoad(buffer, access.indices))

    def sources(self, read: AccessRelation, name: str) -> Sources:
        """`name` is that of the points that read."""
        buffer, found = read.access.buffer, Sources([], [])
        writers = {self.domain(w).relation.name: w for w in self.program.writers.get(buffer.data, [])}
        if writers:
            plain, adding = (
                [self.domain(w).relation for w in writers.values() if self.adds(w) == k] for k in (False, True)
            )
            last, find_unwritten = last_writes(self.query, [read], plain, adding)
            unwritten = find_unwritten()
            for source, relation in self.query.by_target(last, name).items():
                found[self.adds(writers[source])].append((relation, self.stored(writers[source])))
        else:
            unwritten = self.query.union([read.to_element()])
        found.starts.extend(
            (relation, self.contents(buffer)) for relation in self.query.by_target(unwritten, name).values()
        )
        return found

    def contents(self, buffer: Buffer) -> Value:
        memory, comparison = buffer.data, self.comparison
        kind = Kind.CONTENTS if comparison.keeps_contents(memory) else Kind.UNKNOWN
        kind = Kind.UNDEFINED if comparison.starts_undefined(memory) else kind
        return self._contents.setdefault(buffer, Value(kind, Call(buffer.dtype, "contents", ()), buffer=buffer))

    def cases(self, value: Value) -> list[Edge] | None:
        """For a value that only stands for others, which it is at each point: a load, or a choice by position."""
        if value not in self._cases:
            self._cases[value] = self._find_cases(value)
        return self._cases[value]

    def _find_cases(self, value: Value) -> list[Edge] | None:
        expr, domain = value.expr, value.domain
        if domain is None or value.kind not in (Kind.EXPRESSION, Kind.STORED):
            return None
        if isinstance(expr, BufferLoad):
            if not all(map(domain.is_affine, expr.indices)):
                return [(domain.points.identity(), domain.value(as_gather(expr, domain.is_affine)))]
            starts, terms = domain.sources(expr)
            if not terms:
                return starts
            summed = self.query.merged(self.query.united((relation.domain() for relation, _ in terms)))
            rest = [(relation.subtract_domain(summed), start) for relation, start in starts]
            return [
                *[edge for edge in rest if not edge[0].is_empty()],
                (summed.identity(), domain.value(expr, Kind.SUM)),
            ]
        test, *branches = expr.operands if expr.is_choice else (expr, ops.const(True), ops.const(False))
        if test.dtype != "bool" or not test.is_pure or not test.vars:
            return None
        try:
            holds = domain.where(test)
        except NotAffineError:
            return None
        parts = holds, domain.points.subtract(holds)
        return [
            (part.identity(), domain.value(e)) for part, e in zip(parts, branches, strict=True) if not part.is_empty()
        ]


def as_gather(load: BufferLoad, is_affine: Callable[[PrimExpr], bool]) -> Call:
    """A load whose place is not known is a function of its indices, and of all the elements that it may be."""
    sizes = zip(load.indices, load.buffer.whole().region, strict=True)
    anywhere = {
        n: (Var("any", span.extent.dtype), span) for n, (index, span) in enumerate(sizes) if not is_affine(index)
    }
    indices = tuple(anywhere[n][0] if n in anywhere else index for n, index in enumerate(load.indices))
    elements = every("void", Access(load.buffer, indices, (), dict(anywhere.values())), role="gather")
    return Call(load.dtype, "gather", (elements, *[load.indices[n] for n in anywhere]))
