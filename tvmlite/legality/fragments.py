"""Finding the part of a function that a step changed. If that part does what it did, so does the whole."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from itertools import chain, takewhile
from typing import NamedTuple, cast

from tvmlite.analysis.context import Context, function_context, shape_vars
from tvmlite.analysis.memory import hands_out_pointers, touched, with_sources
from tvmlite.ir.expr import LE, LT, PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.node import cached_attribute
from tvmlite.ir.stmt import (
    Block,
    BlockRealize,
    BufferStore,
    Evaluate,
    For,
    IfThenElse,
    LetStmt,
    SeqStmt,
    Stmt,
    plain_nest,
    sequence,
    statements,
)
from tvmlite.ir.traversal import Replacer, loads_in, own_expressions, unchanged, with_own_expressions
from tvmlite.ir.verify import size_vars

_IDLE_FIELDS = {  # that say nothing of what a statement itself computes
    "uid", "body", "init", "block", "then_case", "else_case", "name_hint", "annotations", "alloc_buffers",
}  # fmt: skip


class Fragment(NamedTuple):
    """A statement to compare. Its context has no loops or guards: the variables outside it count as sizes."""

    stmt: Stmt
    context: Context


@dataclass(frozen=True, eq=False)
class Change:
    """Two fragments, and what is the same around both."""

    before: Fragment
    after: Fragment
    function: PrimFunc  # as it was before
    outside: Sequence[Stmt] = ()  # the statements beside the fragments, and the headers around them
    loops: Sequence[For] = ()  # around them
    guards: Sequence[PrimExpr] = ()
    reallocated: Set[Var] = frozenset()  # what is allocated around them in only one of the functions

    @property
    def repeats(self) -> bool:
        return bool(self.loops)

    @property
    def facts(self) -> list[PrimExpr]:
        """What holds of the variables outside the fragments."""
        ends = [(LE(loop.min, loop.loop_var), LT(loop.loop_var, loop.range.stop)) for loop in self.loops]
        return [*chain.from_iterable(ends), *self.guards]

    @cached_attribute
    def parameters(self) -> set[Var]:
        return {buffer.data for buffer in self.function.buffers}

    @property
    def sizes(self) -> Sequence[Var]:
        return shape_vars(self.function)

    @cached_attribute
    def _used_outside(self) -> set[Var]:
        used = frozenset().union(*[touched(stmt).all for stmt in self.outside])
        return with_sources(used, self.function.body)

    def is_visible(self, memory: Var) -> bool:
        """Whether anything but the fragments can see `memory`."""
        return memory in self.parameters or memory in self._used_outside

    def with_statements(self, before: Stmt, after: Stmt) -> Change:
        return replace(self, before=self.before._replace(stmt=before), after=self.after._replace(stmt=after))


def whole(before: PrimFunc, after: PrimFunc) -> Change:
    old, new = (Fragment(func.body, function_context(func)) for func in (before, after))
    return Change(old, new, before)


def narrowed(change: Change) -> Change | None:
    """The smallest pair of fragments that holds all the differences; None if there is none in what they compute."""
    old, new = change.before.stmt, change.after.stmt
    path: list[tuple[Stmt, Stmt, int]] = []  # the header on each side, and which of its children is entered
    outside: list[Stmt] = []
    reallocated: set[Var] = set()
    while old is not new:
        if isinstance(old, SeqStmt) or isinstance(new, SeqStmt):
            olds, news, same = without_same_ends(statements(old), statements(new))
            outside += same
            old, new = sequence(olds), sequence(news)
            if len(olds) != 1 or len(news) != 1:
                break
        if isinstance(new, IfThenElse) and new.else_case is old and new.condition.is_pure:  # a special case was added
            outside += [] if new.condition.vars <= {*change.function.params, *size_vars(change.function)} else [old]
            path.append((new, new, 0))
            new = new.then_case
            continue
        if shared := _same_loops(old, new):
            path += [(*pair, 0) for pair in shared]
            old, new = (loop.body for loop in shared[-1])
            continue
        pairs = list(zip(old.children, new.children, strict=False))
        differing = [n for n, (a, b) in enumerate(pairs) if a is not b] or [0]
        if not _same_header(old, new) or len(differing) > 1 or not _can_enter(old):
            break
        if not reallocated.isdisjoint(_reallocated(old, new)):  # an allocation moved, and lasts for another time
            break
        (n,), headers = differing, _with_loads_named(old, new)
        if headers[0] is not old:
            outside += map(Evaluate, own_expressions(old))
        outside += [a for other, (a, _) in enumerate(pairs) if other != n]
        reallocated |= _reallocated(old, new)
        path.append((*headers, n))
        old, new = pairs[n]
    if old is new and not reallocated:
        return None
    old_context = change.before.context.along([(header, n) for header, _, n in path])
    new_context = change.after.context.along([(header, n) for _, header, n in path])
    found = Change(
        Fragment(old, _flattened(old_context, old_context)),
        Fragment(new, _flattened(new_context, old_context)),
        change.function,
        outside,
        old_context.loops,
        old_context.guards,
        reallocated,
    )
    return change if any(map(found.is_visible, reallocated)) else _with_bounds_named(found)


def without_same_ends(
    olds: Sequence[Stmt], news: Sequence[Stmt]
) -> tuple[Sequence[Stmt], Sequence[Stmt], Sequence[Stmt]]:
    shorter, first, last = min(len(olds), len(news)), 0, 0
    while first < shorter and olds[first] is news[first]:
        first += 1
    while first + last < shorter and olds[-1 - last] is news[-1 - last]:
        last += 1
    stop = len(olds) - last
    return olds[first:stop], news[first : len(news) - last], (*olds[:first], *olds[stop:])


def _same_loops(old: Stmt, new: Stmt) -> list[tuple[For, For]]:
    """The outer loops that two nests share."""
    pairs = zip(plain_nest(old)[0], plain_nest(new)[0], strict=False)
    return list(takewhile(lambda pair: pair[0] is not pair[1] and _same_header(*pair), pairs))


def _same_header(old: Stmt, new: Stmt) -> bool:
    """Whether two statements run their children alike. Only an opaque call depends on a block's regions."""
    if type(old) is For and type(new) is For:
        return old.loop_var is new.loop_var and old.min is new.min and old.extent is new.extent
    if type(old) is not type(new) or not old.children or len(old.children) != len(new.children):
        return False
    if isinstance(old, BlockRealize) and not unchanged(old.block.iter_vars, cast(BlockRealize, new).block.iter_vars):
        return False
    was, now = vars(old), vars(new)
    differing = {name for name in old.__dataclass_fields__.keys() - _IDLE_FIELDS if not unchanged(was[name], now[name])}
    return not differing or (differing <= {"reads", "writes"} and not hands_out_pointers(old))


def _can_enter(stmt: Stmt) -> bool:
    """An address that depends on data has no name to stand for it."""
    is_pointer = isinstance(stmt, LetStmt) and stmt.var.dtype == "handle"
    return not is_pointer or all(index.is_pure for load in loads_in(*own_expressions(stmt)) for index in load.indices)


def _with_loads_named(old: Stmt, new: Stmt) -> tuple[Stmt, Stmt]:
    """Two like headers, with a variable for each value that they load. To what they hold, that is one more size."""
    if isinstance(old, LetStmt) and old.var.dtype == "handle":
        return replace(old), new
    names = {expr: Var("loaded", expr.dtype) for expr in own_expressions(old) if not expr.is_pure}
    if not names:
        return old, new
    return with_own_expressions(old, names.__getitem__), with_own_expressions(new, names.__getitem__)


def _with_bounds_named(change: Change) -> Change:
    """Likewise for what one loop's own bounds load, as for a row of a sparse matrix, if nothing overwrites that."""
    (old, context), new = change.before, change.after.stmt
    loads = loads_in(old.min, old.extent) if isinstance(old, For) and not context.windows else []
    if not loads or not all(context.is_steady(expr, stmt) for expr in own_expressions(old) for stmt in (old, new)):
        return change
    replacer = Replacer({load: Var(f"{load.buffer.name}_loaded", load.dtype) for load in loads})
    return change.with_statements(replacer.stmt(old), replacer.stmt(new))


def _reallocated(old: Stmt, new: Stmt) -> set[Var]:
    if isinstance(old, Block) and isinstance(new, Block) and old.alloc_buffers is not new.alloc_buffers:
        return {buffer.data for buffer in set(old.alloc_buffers).symmetric_difference(new.alloc_buffers)}
    return set()


def _flattened(context: Context, twin: Context) -> Context:
    return context.changed(
        outermost=twin.known,
        loops=(),
        loop_orders=(),
        guards=(),
        outer_guards=0,
        owner_depths=(0,) * len(context.owners),
        _known={(): twin.known},
    )


def swapped_memory(old: PrimExpr, new: PrimExpr) -> set[Var]:
    """If all that sets two values apart is some of their loads, what those read. If not, nothing."""
    pairs = zip(loads_in(old), loads_in(new), strict=False)
    swaps: dict[PrimExpr, PrimExpr] = {a: b for a, b in pairs if a is not b}
    if any(a.dtype != b.dtype for a, b in swaps.items()) or Replacer(swaps).expr(old) is not new:
        return set()
    return {load.buffer.data for load in loads_in(*swaps, *swaps.values())}


def changed_memory(old: Stmt, new: Stmt) -> set[Var]:
    """What is touched by the statements that the two do not share, in the same order under the same headers.

    Of a store that only has other loads in the place of some, it is what those touch.
    """
    if old is new:
        return set()
    if isinstance(old, BufferStore) and isinstance(new, BufferStore) and old.target is new.target:
        return swapped_memory(old.value, new.value) or {*touched(old).all, *touched(new).all}
    if shared := _same_loops(old, new):
        return changed_memory(*[loop.body for loop in shared[-1]])
    if not (isinstance(old, SeqStmt) or isinstance(new, SeqStmt)):
        if not _same_header(old, new):
            return {*touched(old).all, *touched(new).all}
        return _reallocated(old, new).union(*map(changed_memory, old.children, new.children))
    olds, news, _ = without_same_ends(statements(old), statements(new))
    positions, found, taken = {stmt.uid: n for n, stmt in enumerate(news)}, set[Var](), 0
    for stmt in olds:
        if (position := positions.get(stmt.uid, -1)) < taken:
            found |= touched(stmt).all
        else:
            found.update(changed_memory(stmt, news[position]), *[touched(other).all for other in news[taken:position]])
            taken = position + 1
    return found.union(*[touched(other).all for other in news[taken:]])
