"""Facts about blocks, and edits to them, that several families of primitives share."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import replace
from itertools import takewhile

from tvmlite.analysis.context import Context, ranges_of
from tvmlite.analysis.memory import allocated_by, pointers, touched
from tvmlite.analysis.operations import Operation, operations_in
from tvmlite.analysis.regions import with_inferred_regions
from tvmlite.arith.analyzer import INDEX_TYPES, Analyzer
from tvmlite.arith.knowledge import fits
from tvmlite.arith.solve import join_digits, solve
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer, Range
from tvmlite.ir.expr import LE, LT, BufferLoad, PrimExpr, Var
from tvmlite.ir.node import cached_on_node
from tvmlite.ir.stmt import Allocate, Block, BlockRealize, BufferStore, For, SeqStmt, Stmt, guarded
from tvmlite.ir.traversal import substitute, walk
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.sref import StmtSRef
from tvmlite.schedule.state import State


@cached_on_node
def _declared_within(stmt: Stmt) -> frozenset[Var]:
    windows = [window.buffer.data for window in stmt.match_buffers] if isinstance(stmt, Block) else []
    return frozenset([*allocated_by(stmt), *windows]).union(*map(_declared_within, stmt.children))


def memory_written(block: Block) -> frozenset[Var]:
    """What a block writes that outlives it."""
    return touched(block).writes - _declared_within(block)


def outputs_of(block: Block, scope: Block) -> list[str]:
    """The names of what `block` writes that outlives `scope`."""
    return sorted(memory.name for memory in memory_written(block) if memory not in allocated_by(scope))


def axis_ranges(block: Block) -> dict[Var, Range]:
    return {axis.var: axis.dom for axis in block.iter_vars}


def scope_operations(scope: StmtSRef[Block], memories: Set[Var], part: StmtSRef[Stmt] | None = None) -> list[Operation]:
    """The operations in a scope's body, or in a `part` of that, in terms of the scope's own axes and buffers."""
    body = scope.child(len(scope.stmt.children) - 1)
    context, way = _context_in(scope.stmt, body.known), [part, *part.outward()] if part else [body]
    for inner in reversed(list(takewhile(lambda sref: sref.stmt is not body.stmt, way))):
        context = context.within(inner.above.stmt, inner.position, -1 - len(context.loops)) if inner.above else context
    return operations_in(way[0].stmt, context, memories)


@cached_on_node
def own_operations(block: Block) -> list[Operation]:
    """A block's operations, in terms of its own axes."""
    windows = {window.buffer.data: window for window in block.match_buffers}
    context = replace(_context_in(block, Analyzer()), windows=windows, block=block)
    return [op for part in block.children for op in operations_in(part, context)]


def _context_in(block: Block, known: Analyzer) -> Context:
    return Context(known, owners=(allocated_by(block), _outer_buffers(block)), owner_depths=(0, 0))


@cached_on_node
def _outer_buffers(stmt: Stmt) -> dict[Var, Buffer]:
    """The buffers from outside that the blocks in `stmt` declare. A root declares none, but its blocks do."""
    found: dict[Var, Buffer] = {}
    for inner in map(_outer_buffers, stmt.children):
        found |= inner
    if not isinstance(stmt, Block | Allocate):
        return found
    regions = (*stmt.reads, *stmt.writes) if isinstance(stmt, Block) else ()
    found.update({region.buffer.data: region.buffer for region in regions})
    return {memory: found[memory] for memory in found.keys() - _declared_within(stmt)}


def operations_of(block: Block, among: Iterable[Operation]) -> list[Operation]:
    inside = set(walk(block))
    return [op for op in among if op.stmt in inside]


def lone_store(block: Block, purpose: str) -> BufferStore:
    """The store that is all of a block's body."""
    if block.init is not None:
        raise ScheduleError(
            f"block {block.name_hint} is a reduction, so no one expression gives an element, and it cannot {purpose}",
            at=[block],
        )
    if not isinstance(block.body, BufferStore) or block.match_buffers or block.alloc_buffers or pointers(block.body):
        raise ScheduleError(f"the body of block {block.name_hint} must be one plain store to {purpose}", at=[block])
    return block.body


def nth_buffer(block: Block, side: str, which: int | str | Buffer) -> Buffer:
    """One of the buffers that a block reads or writes, by its position, its name or itself."""
    if side not in ("read", "write"):
        raise ScheduleError(f'a buffer is ("read", index) or ("write", index), not ({side!r}, ...)')
    buffers = [region.buffer for region in (block.reads if side == "read" else block.writes)]
    for n, buffer in enumerate(buffers):
        if which is buffer or (isinstance(which, int | str) and which in (n, buffer.name)):
            return buffer
    listed = ", ".join(f"{n}: {buffer.name}" for n, buffer in enumerate(buffers)) or "nothing"
    raise ScheduleError(f"block {block.name_hint} has no {side} buffer {which!r}; it {side}s {listed}", at=[block])


def named_buffer(block: Block, which: tuple[str, int] | str | Buffer) -> Buffer:
    """A buffer of a block, as ("read", 0) or ("write", 0), by name, or itself."""
    if isinstance(which, tuple | list) and len(which) == 2:
        return nth_buffer(block, which[0], which[1])
    is_written = any(which is region.buffer or which == region.buffer.name for region in block.writes)
    return nth_buffer(block, "write" if is_written else "read", which)


def require_plain_accesses(stmt: Stmt, buffer: Buffer, purpose: str) -> None:
    """Refuse if `buffer` is reached through a pointer, window or view, whose indices no rewrite can see."""
    for part in _users(stmt, buffer.data):
        views = [w.source.buffer for w in part.match_buffers] if isinstance(part, Block) else []
        other_view = getattr(part, "buffer", buffer)
        if (
            buffer in views
            or buffer.data in pointers(part)
            or (other_view is not buffer and other_view.data is buffer.data)
        ):
            raise ScheduleError(
                f"{buffer.name} is used through a pointer or a match_buffer, so it cannot {purpose}", at=[part]
            )


def _users(stmt: Stmt, memory: Var) -> Iterable[Stmt]:
    if memory in touched(stmt).all:
        yield stmt
        for child in stmt.children:
            yield from _users(child, memory)


def rewrite_users(stmt: Stmt, memory: Var, rewrite: Callable[[Stmt], Stmt]) -> Stmt:
    """Apply `rewrite`, children first, to the statements that touch `memory`. The others are shared."""
    if memory not in touched(stmt).all:
        return stmt
    children = [rewrite_users(child, memory, rewrite) for child in stmt.children]
    return rewrite(stmt.with_children(children))


def with_fresh_regions(stmt: Stmt) -> Stmt:
    """A block with its regions inferred again, unless it is a root that declares none; else the statement itself."""
    is_declared = isinstance(stmt, Block) and (stmt.reads or stmt.writes or stmt.iter_vars)
    return with_inferred_regions(stmt) if isinstance(stmt, Block) and is_declared else stmt


def refresh_enclosing_regions(state: State, block: Block) -> None:
    """After an edit inside `block`, bring the regions of the blocks around it up to date."""
    sref = state.sref(block).scope
    while sref is not None and sref.scope is not None:
        state.replace(sref, with_fresh_regions(sref.stmt))
        sref = state.sref(sref.stmt).scope


def free_buffer(state: State, buffer: Buffer, near: Block) -> None:
    """Drop the allocation of a buffer that nothing uses any more. `near` is a block that it is visible in."""
    start = state.sref(near)
    for sref in (start, *start.outward()):
        if isinstance(sref.stmt, Block) and buffer in sref.stmt.alloc_buffers:
            state.replace(
                sref, replace(sref.stmt, alloc_buffers=tuple(b for b in sref.stmt.alloc_buffers if b is not buffer))
            )


def in_range(value: PrimExpr, span: Range, known: Analyzer) -> list[PrimExpr]:
    """The tests that `value` lies in `span`, less those that always hold."""
    return open_clauses([span.min <= value, value < span.stop], known)


def open_clauses(tests: Iterable[PrimExpr], known: Analyzer) -> list[PrimExpr]:
    """The clauses of `tests` that may fail, simplified, and with `0 <= i - 4` spelled `4 <= i`."""
    clauses = [clause for test in tests for clause in ops.conjuncts(known.simplify(test))]
    return [_with_one_constant(clause, known) for clause in clauses]


def _with_one_constant(test: PrimExpr, known: Analyzer) -> PrimExpr:
    if not isinstance(test, LT | LE) or test.a.dtype not in INDEX_TYPES or (test.a.vars and test.b.vars):
        return test
    a, b = known.exact(test.a), known.exact(test.b)
    moving = a if a.terms else b
    if not moving.constant or min(moving.terms.values(), default=-1) < 0:
        return test
    sides = [side - moving.constant for side in (a, b)]
    if not all(fits(known.bounds(side), test.a.dtype) for side in sides):
        return test
    return test.with_operands([known.build(side, test.a.dtype) for side in sides])


def instance_condition(sref: StmtSRef[Block]) -> PrimExpr:
    """Which points of its domain a block runs at, as a test on its axes; true if that cannot be worked out."""
    realize, ranges = sref.realize, ranges_of(sref.loops)
    values = solve([(value, var) for var, value in realize.bindings.items()], ranges, sref.known)
    tests = [
        *ops.conjuncts(realize.predicate),
        *[value.equal(var) for var, value in realize.bindings.items()],
        *[test for var, span in ranges.items() for test in (span.min <= var, var < span.stop)],
    ]
    known = sref.alone().known.with_ranges(axis_ranges(sref.stmt).items())
    solved = [substitute(test, values) for test in tests]
    return ops.all_of(known.simplify(test) for test in solved if test.vars.isdisjoint(ranges))


def axes_from_element(
    block: Block, element: BufferLoad, indices: Sequence[PrimExpr], known: Analyzer
) -> Mapping[Var, PrimExpr] | None:
    """The axes at which a block's access `element` is at `indices`; None unless the access determines them."""
    ranges = axis_ranges(block)
    if all(isinstance(index, Var) for index in element.indices) and len(set(element.indices)) == len(ranges) == len(
        indices
    ):
        plain = dict(zip(element.indices, indices, strict=True))
        if plain.keys() == ranges.keys():
            return {var: plain[var] for var in ranges}
    equations = join_digits(zip(element.indices, indices, strict=True))
    values = solve(equations, ranges, known.with_ranges(ranges.items()))
    values.update(
        {
            index: at
            for index, at in zip(element.indices, indices, strict=True)
            if isinstance(index, Var) and index in ranges
        }
    )
    return values if len(values) == len(ranges) else None


def guard_leaves(stmt: Stmt, test: PrimExpr) -> Stmt:
    """`stmt` running only where `test` holds. A block takes the test as its predicate."""
    if isinstance(stmt, BlockRealize) and all(value.is_pure for value in stmt.iter_values):
        return replace(
            stmt, predicate=ops.all_of([stmt.predicate, test] if stmt.predicate.is_pure else [test, stmt.predicate])
        )
    if isinstance(stmt, SeqStmt) or (isinstance(stmt, For) and stmt.min.is_pure and stmt.extent.is_pure):
        return stmt.with_children([guard_leaves(child, test) for child in stmt.children])
    return guarded(test, stmt)


def called_on_axes(block: Block, function: Callable[..., object]) -> Sequence[object]:
    """What a user's function gives for a block's axes, as a sequence."""
    axes = [axis.var for axis in block.iter_vars]
    try:
        inspect.signature(function).bind(*axes)
    except TypeError:
        raise ScheduleError(
            f"expected a function of the {len(axes)} axes of block {block.name_hint}, not {function!r:.60}", at=[block]
        ) from None
    result = function(*axes)
    return result if isinstance(result, tuple | list) else [result]
