"""Operations as exact relations in isl: which instance touches which element, and when."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from tvmlite.analysis.context import Access
from tvmlite.analysis.operations import Operation
from tvmlite.arith.integer_sets import NotAffineError, Query, Space
from tvmlite.ir.buffer import Buffer, Range
from tvmlite.ir.expr import PrimExpr, Var

if TYPE_CHECKING:
    import islpy as isl


class AccessRelation:
    """One access of one operation. A point of it is an instance of the operation, and an element.

    An index that is not affine may be any element of its dimension, and a guard that is not affine may
    hold or not. Either makes the touch inexact: it then has more points than really happen.
    """

    def __init__(self, query: Query, name: str, op: Operation, access: Access) -> None:
        self.name, self.op, self.access, self.is_exact = name, op, access, True
        ranges = {**{loop.loop_var: loop.range for loop in op.loops}, **access.inner_ranges}
        known = op.context.known_at(len(op.loops)).with_ranges(access.inner_ranges.items())
        self.indices = list(access.indices)
        probe = Space(query, list(ranges), known)
        for n, index in enumerate(self.indices):
            try:
                probe.index(index)
            except NotAffineError:
                self.indices[n] = any_element = Var("any", access.buffer.shape[n].dtype)
                ranges[any_element] = Range.from_min_extent(0, access.buffer.shape[n])
                self.is_exact = False
        self.inner_ranges = dict(list(ranges.items())[len(op.loops) :])  # over the elements that one instance touches
        self.space = space = Space(query, list(ranges), known)
        for depth, (var, span) in enumerate(ranges.items()):
            space.known = op.context.known_at(min(depth, len(op.loops)))  # inside a loop, it is taken to run
            space.constraints.append(space.within(var, span))
        space.known = known
        self.unstated: list[PrimExpr] = []
        for guard in (*op.context.guards, *access.guards):
            try:
                space.constraints.append(space.condition(guard))
            except NotAffineError:
                self.unstated.append(guard)
                self.is_exact = False

    def to(self, target: str, values: Iterable[PrimExpr], constraints: Sequence[str] = ()) -> str:
        """A piece of a relation from this touch's points."""
        return self.space.piece(self.name, target, [self.space.index(value) for value in values], constraints)

    def to_element(self) -> str:
        """A buffer that is allocated inside loops is another one in each of their iterations."""
        owner = self.op.context.owner(self.access.buffer.data)
        around = [loop.loop_var for loop in self.op.loops[: owner[1] if owner else 0]]
        return self.to(memory_name(self.access.buffer), [*around, *self.indices])

    def to_loops(self, target: str, depth: int | None = None) -> str:
        return self.to(target, [loop.loop_var for loop in self.op.loops[:depth]])

    def to_time(self, length: int, is_write: bool) -> str:
        """Later is lexicographically greater. An operation reads before it writes."""
        levels = zip(self.op.context.loop_orders, self.space.names.values(), strict=False)
        time = [*[str(part) for level in levels for part in level], str(self.op.order), str(int(is_write))]
        padded = ", ".join(time + ["0"] * (length - len(time)))
        return f"{self.name}[{', '.join(self.space.names.values())}] -> [{padded}]"  # the accesses bound the points

    def iteration(self, point: Sequence[int]) -> str:
        values = ", ".join(f"{loop.loop_var.name}={n}" for loop, n in zip(self.op.loops, point, strict=False))
        return f"{self.op.name} at {values}" if values else self.op.name


def memory_name(buffer: Buffer) -> str:
    return f"M{id(buffer.data)}"


def element_text(buffer: Buffer, point: Sequence[int]) -> str:
    return f"{buffer.name}[{', '.join(map(str, point[len(point) - len(buffer.shape) :])) or '()'}]"


def sizes_text(sizes: Mapping[Var, int]) -> str:
    return f" (with {', '.join(f'{var.name}={n}' for var, n in sizes.items())})" if sizes else ""


def last_writes(
    query: Query,
    reads: Sequence[AccessRelation],
    writes: Sequence[AccessRelation],
    accumulations: Sequence[AccessRelation] = (),
) -> tuple[isl.UnionMap, Callable[[], isl.UnionMap]]:
    """Where each point of the reads gets its value.

    Returns read -> the last write before it and every accumulation since, and a function that works out
    read -> element where no write precedes it.
    """
    length = 2 + 2 * max([len(relation.op.loops) for relation in (*reads, *writes, *accumulations)], default=0)
    times = [t.to_time(length, False) for t in reads] + [t.to_time(length, True) for t in (*writes, *accumulations)]
    pieces = [[relation.to_element() for relation in relations] for relations in (reads, writes, accumulations)]
    sinks, certain, possible = map(query.union, pieces)
    problem = query.isl.UnionAccessInfo.from_sink(sinks).set_must_source(certain).set_may_source(possible)
    flow = problem.set_schedule_map(query.union(times)).compute_flow()
    dependences = flow.get_may_dependence()

    def unwritten() -> isl.UnionMap:  # isl's own "no source" misses reads between strided writes
        return query.outside(sinks, dependences.intersect_domain(certain.domain()).range())

    return dependences.reverse(), unwritten
