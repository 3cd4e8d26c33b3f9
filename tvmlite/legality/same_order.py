"""The first proof: the same statements touch each element in the same order. It needs no isl.

Either the loops are only numbered anew, as by split and fuse, or they trade places without passing a dependence.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tvmlite.analysis.context import Context
from tvmlite.analysis.dependences import is_one_sum, is_written_first, separating_loops
from tvmlite.analysis.operations import by_memory, operations_in
from tvmlite.arith.analyzer import INDEX_TYPES, Analyzer
from tvmlite.arith.solve import determined
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import BufferLoad, Call, PrimExpr, Var
from tvmlite.ir.stmt import AssertStmt, BlockRealize, For, perfect_nest, plain_nest
from tvmlite.ir.traversal import layout_expressions, loads_in, own_expressions, substitute, unchanged, walk
from tvmlite.ir.verify import free_names
from tvmlite.legality.assignments import Assignment, ranges_in
from tvmlite.legality.fragments import Change
from tvmlite.legality.normal_form import is_regular
from tvmlite.legality.pairing import Comparison
from tvmlite.legality.verdict import Kept, Relayout, SameLoops


def is_harmless_interchange(change: Change) -> bool:
    """Whether the fragments are one body under the same loops, and the loops that passed each other carry nothing."""
    (old, body), (new, other) = perfect_nest(change.before.stmt), perfect_nest(change.after.stmt)
    ranges = [{loop.loop_var: (id(loop.min), id(loop.extent)) for loop in loops} for loops in (old, new)]
    if body is not other or ranges[0] != ranges[1] or not len(old) == len(new) == len(ranges[0]) or change.reallocated:
        return False
    if not all(loop.min.is_pure and loop.extent.is_pure for loop in old):
        return False
    if not is_regular(body) and any(isinstance(part, AssertStmt) for part in walk(body)):
        return False
    found = operations_in(*change.before)
    written = {write.buffer.data for op in found for write in op.writes}
    for memory, users in by_memory(found).items():
        owner = users[0].context.owner(memory)
        if memory not in written or (owner and owner[1]) or is_one_sum(users, memory, 0):
            continue
        separating = separating_loops(users, memory, 0, len(old))
        if not unchanged(*[tuple(var for var in side if var not in separating) for side in ranges]) and not (
            owner and not change.is_visible(memory) and is_written_first(users, memory, len(old))
        ):
            return False
    return True


def renumbering_around_block(change: Change) -> Kept | None:
    """None unless the fragments run the same instances of one block in the same order. What it does is no matter."""
    (old, a), (new, b) = plain_nest(change.before.stmt), plain_nest(change.after.stmt)
    if not (isinstance(a, BlockRealize) and isinstance(b, BlockRealize) and a.block is b.block) or (
        change.reallocated
        or not free_names(a.block).isdisjoint(loop.loop_var for loop in (*old, *new))
        or not all(expr.is_pure for expr in (*own_expressions(a), *own_expressions(b)))
    ):
        return None
    x, y = change.before.context.inside(old).within(a), change.after.context.inside(new).within(b)
    for scope, same_loops in _matches(_Scope.outside(change), (x.loops, y.loops), (0, 0)):
        axes = [scope.in_common(x.axes[var], y.axes[var]) for var in x.axes]
        guards = _common_guards(x, y, scope)
        if guards is not None and all(_are_same_number(*pair, scope.known, guards) for pair in axes):
            return Kept(same_loops)
    return None


def renumbering(comparison: Comparison, relayout: Relayout | None = None) -> Kept | None:
    """None unless the fragments differ only in how their loops count."""
    old, new = comparison.lists
    if len(old) != len(new) or not (comparison.wanted is None or _sees_all(comparison)):
        return None
    if relayout and not _is_one_to_one(relayout, comparison.change.before.context.outermost):
        return None
    matcher = _Matcher(comparison, relayout)
    if not matcher.lists(old, new, 0, 0, _Scope.outside(comparison.change)):
        return None
    return Kept() if comparison.hides_races else Kept(matcher.same_loops)


def _sees_all(comparison: Comparison) -> bool:
    """The assignments that were left out keep their order with those that changed, but the rest are not compared."""
    wanted = comparison.wanted or set()
    old, new = comparison.lists
    is_inside = [all(access.buffer.data in wanted for access in (*a.reads, *a.writes)) for a in (*old, *new)]
    return all(
        inside or (a.stmt.uid is b.stmt.uid and [o.uid for o in a.loops] == [o.uid for o in b.loops])
        for a, b, inside in zip(old, new, map(min, is_inside, is_inside[len(old) :]), strict=True)
    )


def _is_one_to_one(relayout: Relayout, known: Analyzer) -> bool:
    ranges = {Var("index", span.extent.dtype): span for span in relayout.old.whole().region}
    known, places = known.with_ranges(ranges.items()), relayout.place(list(ranges))
    return (
        len(places) == len(relayout.new.shape)
        and relayout.old.dtype == relayout.new.dtype
        and not relayout.new.strides
        and all(place.is_pure for place in places)
        and all(known.can_prove(place >= 0) for place in places)
        and all(known.can_prove(place < size) for place, size in zip(places, relayout.new.shape, strict=True))
        and len(determined(places, ranges, known)) == len(ranges)
    )


class _Scope(NamedTuple):
    """How the loops matched so far correspond. Each pair has an entry for the old side and one for the new."""

    known: Analyzer
    values: tuple[dict[Var, PrimExpr], dict[Var, PrimExpr]]  # of a side's variables, in those that both now use
    limits: tuple[tuple[PrimExpr, ...], tuple[PrimExpr, ...]]  # where a side's loops have not run out
    levels: tuple[dict[int, int], dict[int, int]]  # by depth, how many matched groups of loops lie above
    level: int

    @staticmethod
    def outside(change: Change) -> _Scope:
        return _Scope(change.before.context.outermost, ({}, {}), ((), ()), ({0: 0}, {0: 0}), 0)

    def in_common(self, old: PrimExpr, new: PrimExpr) -> tuple[PrimExpr, PrimExpr]:
        """An expression of each side, in the variables that both now use."""
        return substitute(old, self.values[0]), substitute(new, self.values[1])


@dataclass
class _Matcher:
    comparison: Comparison
    relayout: Relayout | None
    same_loops: dict[object, object] = field(default_factory=dict)
    partners: dict[tuple[int, Var], Var] = field(default_factory=dict)  # of memory, both ways

    def lists(self, old: Sequence[Assignment], new: Sequence[Assignment], a: int, b: int, scope: _Scope) -> bool:
        """Match assignments that share their first `a` and `b` loops."""
        olds, news = _by_next_loop(old, a), _by_next_loop(new, b)
        return len(olds) == len(news) and all(self.nests(x, y, a, b, scope) for x, y in zip(olds, news, strict=True))

    def nests(self, old: Sequence[Assignment], new: Sequence[Assignment], a: int, b: int, scope: _Scope) -> bool:
        chains = _shared_loops(old, a), _shared_loops(new, b)
        for inner, same_loops in _matches(scope, chains, (a, b)):
            if (
                self.assignments(old[0], new[0], inner)
                if len(old) == len(new) == 1
                else len(old) == len(new) and self.lists(old, new, a + len(chains[0]), b + len(chains[1]), inner)
            ):
                self.same_loops.update(same_loops)
                return True
        return False

    def assignments(self, old: Assignment, new: Assignment, scope: _Scope) -> bool:
        if old.combiner != new.combiner or len(old.data_guards) != len(new.data_guards):
            return False
        if (guards := _common_guards(old.context, new.context, scope)) is None:
            return False
        same, data_guards = _Equality(self, old, new, scope, guards), zip(old.data_guards, new.data_guards, strict=True)
        pairs = [(_target(old), _target(new)), (old.value, new.value), *data_guards]
        return all(same.holds(*scope.in_common(*pair)) for pair in pairs)

    def buffers(self, old: tuple[Assignment, Buffer], new: tuple[Assignment, Buffer], scope: _Scope) -> bool:
        """Memory that a fragment allocates may have another name, and may last longer, if it has one partner."""
        (a, x), (b, y) = old, new
        outer = [side.context.owner(own.data) for side, own in ((self.change.before, x), (self.change.after, y))]
        inner = a.context.owner(x.data), b.context.owner(y.data)
        is_scratch = all(outer) and not (
            self.change.repeats or self.change.is_visible(x.data) or self.change.is_visible(y.data)
        )
        if is_scratch and y.data in self.change.reallocated and not self.relayout:
            return self._are_partners(x, y)
        if is_scratch and not self._are_partners(x, y):
            return False
        if any(outer) or not (inner[0] and inner[1]):
            return x.data is y.data and bool(outer[0]) == bool(outer[1]) and bool(inner[0]) == bool(inner[1])
        lifetimes = [levels.get(owner[1]) for levels, owner in zip(scope.levels, inner, strict=True) if owner]
        return (
            lifetimes[0] is not None
            and lifetimes[1] is not None
            and lifetimes[1] <= lifetimes[0]
            and self._are_partners(x, y)
        )

    def _are_partners(self, old: Buffer, new: Buffer) -> bool:
        a, b = old.data, new.data
        return self.partners.setdefault((0, a), b) is b and self.partners.setdefault((1, b), a) is a

    @property
    def change(self) -> Change:
        return self.comparison.change


def _target(assignment: Assignment) -> PrimExpr:
    target = assignment.target
    load = BufferLoad(target.buffer, target.indices)
    bounds = [part for var, span in target.inner_ranges.items() for part in (var, span.extent)]
    return Call("void", "every", (load, *bounds)) if bounds else load


def _by_next_loop(found: Sequence[Assignment], depth: int) -> list[list[Assignment]]:
    runs = itertools.groupby(found, lambda a: a.context.loop_orders[depth : depth + 1] or a)
    return [list(run) for _, run in runs]


def _shared_loops(found: Sequence[Assignment], depth: int) -> list[For]:
    levels = zip(found[0].context.loop_orders[depth:], found[-1].context.loop_orders[depth:], strict=False)
    return list(found[0].loops[depth : depth + sum(a == b for a, b in levels)])


_Group = tuple[Sequence[For], Sequence[For]]


def _matches(scope: _Scope, chains: _Group, depths: tuple[int, int]) -> Iterator[tuple[_Scope, SameLoops]]:
    """Each way in which two perfect nests count the same things: the scope inside them, and what each loop was."""
    for groups in _groupings(*[[loop for loop in chain if ops.as_int(loop.extent) != 1] for chain in chains]):
        if inner := _entered(scope, chains, groups, depths):
            yield (
                inner,
                {own.uid: old[0].uid if len(old) == len(new) == 1 else None for old, new in groups for own in new},
            )


def _groupings(old: Sequence[For], new: Sequence[For]) -> Iterator[list[_Group]]:
    """Ways to match two perfect nests: loop for loop at both ends, and all of the middle as one number."""
    tried = set()
    for is_like in (lambda a, b: a.loop_var is b.loop_var, lambda a, b: a.extent is b.extent, lambda a, b: False):
        first = sum(1 for _ in itertools.takewhile(bool, map(is_like, old, new)))
        last = sum(1 for _ in itertools.takewhile(bool, map(is_like, reversed(old[first:]), reversed(new[first:]))))
        middle = old[first : len(old) - last], new[first : len(new) - last]
        ends = [
            ([a], [b])
            for a, b in (
                *zip(old[:first], new, strict=False),
                *zip(old[len(old) - last :], new[len(new) - last :], strict=True),
            )
        ]
        if (first, last) not in tried:
            tried.add((first, last))
            yield [*ends[:first], *[middle] * any(middle), *ends[first:]]


def _entered(scope: _Scope, chains: _Group, groups: Sequence[_Group], depths: tuple[int, int]) -> _Scope | None:
    """The scope inside two perfect nests, if each group of loops counts the same things on both sides."""
    values = dict(scope.values[0]), dict(scope.values[1])
    limits, known = list(scope.limits), scope.known
    units = [{loop.loop_var: loop.min for loop in chain if ops.as_int(loop.extent) == 1} for chain in chains]

    def settle_units() -> None:
        """A loop that runs once stands for its start."""
        for side in [side for side in (0, 1) if units[side]]:
            waiting = {loop.loop_var for later in groups for loop in later[side]} - values[side].keys()
            for var in [var for var, start in units[side].items() if waiting.isdisjoint(start.vars)]:
                values[side][var] = substitute(units[side].pop(var), values[side])

    for group in groups:
        settle_units()
        loops = [[_with_values(loop, own) for loop in part] for part, own in zip(group, values, strict=True)]
        if (lead := _leading_side(loops[0], loops[1], known)) is None:
            return None
        side, has_rest = lead
        leaders, others = loops[side], loops[1 - side]
        if any(values[1 - side].get(loop.loop_var) is loop.loop_var for loop in leaders):
            return None  # the other side has that variable for another loop
        position = _position(leaders, known)
        known = known.inside(*leaders)
        values[side].update({loop.loop_var: loop.loop_var for loop in leaders})
        for n, loop in enumerate(others):
            digits = position % _count(others[n:], known) if n else position
            digit = digits // _count(rest, known) if (rest := others[n + 1 :]) else digits
            values[1 - side][loop.loop_var] = ops.cast(loop.min + digit, loop.loop_var.dtype)
        if has_rest:
            limits[1 - side] += (position < (others[0].extent if len(others) == 1 else _count(others, scope.known)),)
    settle_units()
    old, new = (
        scope.levels[side] | _levels(chains[side], [group[side] for group in groups], depths[side], scope.level)
        for side in (0, 1)
    )
    return _Scope(known, values, (limits[0], limits[1]), (old, new), scope.level + len(groups))


def _levels(chain: Sequence[For], groups: Sequence[Sequence[For]], depth: int, level: int) -> dict[int, int]:
    """For each depth of a nest that cuts no group in two, how many groups lie above it."""
    firsts, lasts = ({group[end] for group in groups if group} for end in (0, -1))
    found, is_between = {depth: level}, True
    for below, loop in enumerate(chain, depth + 1):
        level, is_between = level + (loop in lasts), loop in lasts or (is_between and loop not in firsts)
        if is_between:
            found[below] = level
    return found


def _position(loops: Sequence[For], known: Analyzer) -> PrimExpr:
    """How many iterations of a perfect nest come before the present one."""
    if len(loops) == 1 and loops[0].loop_var.dtype in INDEX_TYPES:
        return loops[0].loop_var - loops[0].min
    position = ops.const(0, _count(loops, known).dtype)
    for loop in loops:
        position = position * loop.extent + (loop.loop_var - loop.min)
    return position


def _with_values(loop: For, values: dict[Var, PrimExpr]) -> For:
    if not (loop.min.vars or loop.extent.vars):
        return loop
    return loop.fresh(min=substitute(loop.min, values), extent=substitute(loop.extent, values))


def _count(loops: Sequence[For], known: Analyzer) -> PrimExpr:
    extents = [
        loop.extent
        if not loop.extent.vars and (ops.as_int(loop.extent) or 0) > 0
        else known.simplify(ops.maximum(loop.extent, 0))
        for loop in loops
    ]
    is_large = math.prod(ops.as_int(extent) or 1 for extent in extents) >= 1 << 31
    return ops.product(ops.cast(extent, "int64") if is_large else extent for extent in extents)


def _leading_side(old: Sequence[For], new: Sequence[For], known: Analyzer) -> tuple[int, bool] | None:
    """The side whose loops run at least as often as the other's, and whether they may run more often."""
    for loops in (old, new):
        if any(not (loop.min.vars | loop.extent.vars).isdisjoint(own.loop_var for own in loops) for loop in loops):
            return None
    if len(old) == len(new) and all(a.extent is b.extent for a, b in zip(old, new, strict=True)):
        return 1, False
    counts = _count(old, known), _count(new, known)
    if known.can_prove_equal(*counts):
        return 1, False
    for side, (longer, shorter) in ((1, (new, old)), (0, (old, new))):
        running = known.assuming(*[loop.extent > 0 for loop in shorter])
        needed = _count(shorter, running)
        rounded_up = [  # n / f rounded up, times f, which is not linear if f is symbolic
            running.can_prove_equal(loop.extent, ops.ceildiv(needed, rest))
            and all(running.can_prove(own.extent > 0) for own in longer if own is not loop)
            for loop in longer
            if ops.as_int(rest := ops.product(own.extent for own in longer if own is not loop)) is None
        ]
        if any(rounded_up) or running.can_prove(_count(longer, running) >= needed):
            return side, True
    return None


def _common_guards(old: Context, new: Context, scope: _Scope) -> list[PrimExpr] | None:
    """The guards that load nothing, if they hold at the same points on both sides."""
    was, now = (
        [*[substitute(guard, values) for guard in context.guards if guard.is_pure], *limits]
        for context, values, limits in zip((old, new), scope.values, scope.limits, strict=True)
    )
    return was if _are_equivalent(was, now, scope.known) else None


def _are_same_number(a: PrimExpr, b: PrimExpr, known: Analyzer, guards: Sequence[PrimExpr]) -> bool:
    is_index = a.dtype in INDEX_TYPES and b.dtype in INDEX_TYPES
    return a is b or (is_index and (known.can_prove_equal(a, b) or known.assuming(*guards).can_prove_equal(a, b)))


def _are_equivalent(old: Sequence[PrimExpr], new: Sequence[PrimExpr], known: Analyzer) -> bool:
    if set(old) == set(new):
        return True
    sides = [dict.fromkeys(c for guard in side for c in ops.conjuncts(known.simplify(guard))) for side in (old, new)]
    return all(
        known.assuming(*given).can_prove(clause)
        for given, wanted in (sides, sides[::-1])
        for clause in wanted.keys() - given.keys()
    )


class _Equality:
    """Whether two expressions are the same but for the names of memory and the spelling of indices."""

    def __init__(
        self, matcher: _Matcher, old: Assignment, new: Assignment, scope: _Scope, guards: Sequence[PrimExpr]
    ) -> None:
        self.matcher, self.old, self.new, self.scope, self.guards = matcher, old, new, scope, guards
        self.bound: dict[Var, PrimExpr] = {}  # the new side's variables of `every`, as the old side's
        self.known, self.done = scope.known, set[tuple[PrimExpr, PrimExpr]]()

    def holds(self, a: PrimExpr, b: PrimExpr) -> bool:
        if (a, b) not in self.done and not self.compare(a, b):
            return False
        self.done.add((a, b))
        return True

    def compare(self, a: PrimExpr, b: PrimExpr) -> bool:
        if a.is_pure and b.is_pure:
            b = substitute(b, self.bound)
            if a.dtype == b.dtype and _are_same_number(a, b, self.known, self.guards):
                return True
        if a.dtype != b.dtype or type(a) is not type(b):
            return False
        if isinstance(a, BufferLoad) and isinstance(b, BufferLoad):
            return self.loads(a, b)
        operands = a.operands, b.operands
        if isinstance(a, Call) and isinstance(b, Call):
            if a.op != b.op or len(a.args) != len(b.args):
                return False
            if a.op == "every":
                self.done.clear()
                self.bound.update(zip(ranges_in(b), ranges_in(a), strict=True))
                self.known = self.known.with_ranges(ranges_in(a).items()) if len(a.args) > 1 else self.known
            if a.op == "assert":  # all the stores before it are the same, so it sees the same parameters
                operands = a.args[:3], b.args[:3]
        for x, y in zip(*operands, strict=True):  # plain calls, since some Pythons limit recursion through C
            if not self.holds(x, y):
                return False
        return bool(a.operands) or a is b

    def loads(self, a: BufferLoad, b: BufferLoad) -> bool:
        indices: Sequence[PrimExpr] = a.indices
        if (relayout := self.matcher.relayout) and (a.buffer is relayout.old or b.buffer is relayout.new):
            if a.buffer is not relayout.old or b.buffer is not relayout.new:
                return False
            indices = relayout.place(indices)
        elif a.buffer is not b.buffer and not (
            len(a.indices) == len(b.indices)
            and all(map(self.holds, layout_expressions(a.buffer), layout_expressions(b.buffer)))
        ):
            return False
        return self.matcher.buffers((self.old, a.buffer), (self.new, b.buffer), self.scope) and all(
            self.holds(x, y) or self.indices(x, y) for x, y in zip(indices, b.indices, strict=True)
        )

    def indices(self, a: PrimExpr, b: PrimExpr) -> bool:
        """Indices may differ in type. One that loads is compared whole, once the loads are known to be alike."""
        are_alike = all(self.holds(load, load) for load in loads_in(a, b))
        return are_alike and _are_same_number(a, substitute(b, self.bound), self.known, self.guards)
