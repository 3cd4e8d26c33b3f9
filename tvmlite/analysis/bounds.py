"""Accesses that reach outside their buffers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tvmlite.analysis.context import Access
from tvmlite.analysis.operations import Operation
from tvmlite.analysis.relations import AccessRelation, memory_name
from tvmlite.arith.analyzer import Analyzer
from tvmlite.arith.integer_sets import Query

if TYPE_CHECKING:
    import islpy as isl


def may_leave_bounds(op: Operation, access: Access, known: Analyzer | None = None) -> bool:
    """False if simple bounds show that the access stays inside its buffer."""
    known = known or op.context.known
    if access.inner_ranges or access.guards:
        known = known.with_ranges(access.inner_ranges.items()).assuming(*access.guards)
    return not all(
        known.is_nonnegative(form := known.exact(index)) and known.is_nonnegative(known.exact(size) - form - 1)
        for index, size in zip(access.indices, access.buffer.shape, strict=True)
    )


def outside_buffer(query: Query, relation: AccessRelation) -> isl.UnionMap:
    """The points of a touch that lie outside its buffer -> their elements."""
    buffer = relation.access.buffer
    beyond = [f"y{n} < 0 or y{n} >= {relation.space.index(size)}" for n, size in enumerate(buffer.shape)]
    return query.union([relation.to(memory_name(buffer), relation.indices, [f"({' or '.join(beyond) or '0 = 1'})"])])
