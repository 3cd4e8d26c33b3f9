"""No access of the new program leaves its buffer, given that none of the old one did."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from tvmlite.analysis.bounds import may_leave_bounds, outside_buffer
from tvmlite.analysis.context import Access
from tvmlite.analysis.operations import shared_depth
from tvmlite.analysis.relations import AccessRelation, element_text, sizes_text
from tvmlite.arith.analyzer import INDEX_TYPES
from tvmlite.ir import ops
from tvmlite.ir.buffer import Range, decl_buffer
from tvmlite.ir.expr import Call, PrimExpr, Var
from tvmlite.ir.traversal import Replacer, subexpressions
from tvmlite.legality.assignments import ASSERTED, Assignment
from tvmlite.legality.dataflow import Domain
from tvmlite.legality.pairing import Comparison
from tvmlite.legality.same_values import Prover
from tvmlite.legality.sums import guesses
from tvmlite.legality.verdict import UnprovedError

if TYPE_CHECKING:
    import islpy as isl

Doubt = tuple[Assignment, Access]


class OutOfBoundsError(UnprovedError):
    """An access that leaves its buffer whatever the data."""


def doubtful_accesses(comparison: Comparison) -> list[Doubt]:
    """The accesses that the old program did not make in the same way, and that simple bounds do not keep inside."""
    partners = {} if ASSERTED.data in comparison.rewritten else {new: old for old, new in comparison.pairs.items()}
    found = []
    for new in comparison.programs[1].assignments:
        old = partners.get(new)
        if old is None or old.value is not new.value:
            made = {_key(access) for access in (*old.reads, old.target)} if old else set()
            own = {_key(access): access for access in (*new.reads, new.target)}
            found += [(new, own[key]) for key in own if key not in made and may_leave_bounds(new, own[key])]
    return found


def _key(access: Access) -> object:
    return access.buffer, *map(id, (*access.indices, *access.guards, *[s.extent for s in access.inner_ranges.values()]))


def require_inside(prover: Prover, doubts: Sequence[Doubt]) -> None:
    """Raises UndecidedError. The values of the two programs must be known to agree."""
    for new, access in doubts:
        relation = AccessRelation(prover.query, "T", new, access)
        stray = outside_buffer(prover.query, relation).intersect_params(prover.facts)
        if not stray.is_empty():
            stray = stray.intersect_params(_sizes_that_work(prover))
        is_placed = [index is placed for index, placed in zip(access.indices, relation.indices, strict=True)]
        if relation.is_exact and not stray.is_empty() and not _follows_assert(prover.new.program.writers, new):
            example, sizes = prover.query.sizes_in(stray)
            _, point, _, element = prover.query.sample(example)
            where = f"{element_text(access.buffer, element)} outside {access.buffer.name}"
            text = f"{relation.iteration(point)} would touch {where}{sizes_text(sizes)}"
            if all(isinstance(atom, Var) for atom in prover.query.parameters):  # isl takes `n * m` for any number
                raise OutOfBoundsError(text, culprits=(new.context.block or new.stmt,))
        for n, placed in enumerate(is_placed):
            if (not placed or not stray.is_empty()) and not _is_inside(prover, new, access, n):
                raise UnprovedError(
                    f"{new.name} may touch an element outside {access.buffer.name}",
                    culprits=(new.context.block or new.stmt,),
                )


def _follows_assert(writers: dict[Var, list[Assignment]], assignment: Assignment) -> bool:
    return any(
        own.order < assignment.order or shared_depth([own, assignment]) for own in writers.get(ASSERTED.data, [])
    )


def _sizes_that_work(prover: Prover) -> isl.Set:
    """All values of the sizes but those at which the old program is sure to leave a buffer."""
    sizes, program = prover.facts, prover.old.program
    for old in [old for old in program.assignments if not _follows_assert(program.writers, old)]:
        for access in [access for access in (*old.reads, old.target) if may_leave_bounds(old, access)]:
            if not (relation := AccessRelation(prover.query, "T", old, access)).unstated:
                sizes = sizes.subtract(outside_buffer(prover.query, relation).params())
    return sizes


def _is_inside(prover: Prover, new: Assignment, access: Access, n: int) -> bool:
    """Whether each value of an index follows from one that the old program used, after the same tests and asserts."""
    index, size = access.indices[n], access.buffer.shape[n]
    if not may_leave_bounds(new, _one_index(access, index, size)):
        return True
    domain = Domain(prover.new, new, _one_index(access))
    left = domain.points.intersect_params(prover.facts)
    for old, own, old_index, part in _precedents(prover.comparison, new, access, n):
        other = Domain(prover.old, old, _one_index(own))
        tests = other.relation.unstated, domain.relation.unstated if other.relation.unstated else []
        a, b = (
            side.value(Call("void", "access", (value, ASSERTED[()], *guards)))
            for side, value, guards in zip((other, domain), (old_index, part), tests, strict=True)
        )
        for guess in guesses(a, b):
            pairs = prover.query.isl.UnionMap.from_domain_and_range(other.points, left)
            pairs = pairs if guess is None else pairs.intersect(guess)
            if (left := left.subtract(pairs.subtract(prover.all_unequal(a, b, pairs)).range())).is_empty():
                return True
    return False


def _one_index(access: Access, index: PrimExpr | None = None, size: PrimExpr | None = None) -> Access:
    indices, shape = ((), ()) if index is None else ((index,), (size,))
    return Access(decl_buffer(shape), indices, access.guards, access.inner_ranges)


def _precedents(
    comparison: Comparison, new: Assignment, access: Access, n: int
) -> Iterator[tuple[Assignment, Access, PrimExpr, PrimExpr]]:
    """An old index, and a part of the new one that keeps that inside if it takes only values that the old one may."""
    index, size = access.indices[n], access.buffer.shape[n]
    parts = [
        index,
        *[part for part in list(subexpressions(index))[1:] if not part.is_pure and part.dtype in INDEX_TYPES],
    ]
    candidates = [(old, own) for old in comparison.programs[0].assignments for own in (*old.reads, old.target)]
    for old, own in sorted(
        candidates, key=lambda c: (c[1].buffer is not access.buffer, c[0].stmt.uid is not new.stmt.uid)
    ):
        for old_index, old_size in zip(own.indices, own.buffer.shape, strict=True):
            is_doubtful = may_leave_bounds(old, _one_index(own, old_index, old_size))
            for part in parts if is_doubtful or own.buffer is access.buffer else ():
                any_value = Var("index", part.dtype)
                ranges = {**access.inner_ranges, any_value: Range.from_min_extent(ops.const(0, part.dtype), old_size)}
                trial = Access(decl_buffer([size]), (Replacer({part: any_value}).expr(index),), (), ranges)
                if not may_leave_bounds(new, trial):
                    yield old, own, old_index, part
