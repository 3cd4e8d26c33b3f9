"""A program as a flat list of operations: who accesses which element, under which loops and guards.

Blocks, lets and views are seen through, so every index is a function of loop variables and names an
element of a real allocation. All the other analyses start from this list.
"""

from __future__ import annotations

from collections.abc import Iterable, Set
from dataclasses import dataclass

from tvmlite.analysis.context import Access, Context, function_context, ranges_of
from tvmlite.analysis.memory import pointers, touched, touched_by_children, with_sources
from tvmlite.analysis.reductions import Combiner, accumulation
from tvmlite.arith.analyzer import negated
from tvmlite.arith.intervals import Interval, Sweep
from tvmlite.ir.buffer import READ_MASK, WRITE_MASK
from tvmlite.ir.expr import And, BufferLoad, Call, Or, PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.node import cached_attribute, cached_on_node
from tvmlite.ir.stmt import (
    Block,
    BufferStore,
    For,
    LetStmt,
    SeqStmt,
    Stmt,
    While,
    plain_nest,
)
from tvmlite.ir.traversal import own_expressions

_MAX_GUARDS = 64


@dataclass(eq=False)
class Operation:
    """A statement that touches memory by itself: a store, an opaque call, or a let or `if` that loads."""

    stmt: Stmt
    context: Context
    order: int  # its rank in the program's text
    reads: tuple[Access, ...]
    writes: tuple[Access, ...]
    combiner: Combiner | None = None  # for an accumulation; then reads[0] is the accumulator

    @property
    def loops(self) -> tuple[For, ...]:
        return self.context.loops

    @property
    def name(self) -> str:
        block = self.context.block
        if block is not None and (block.name_hint != "root" or block.iter_vars):
            return f"{'the init of ' * self.context.in_init}block {block.name_hint}"
        return f"the store to {self.stmt.buffer.name}" if isinstance(self.stmt, BufferStore) else "the function"

    def accesses(self, memory: Var) -> list[Access]:
        return [access for access in (*self.reads, *self.writes) if access.buffer.data is memory]

    def reads_from(self, memory: Var) -> list[Access]:
        return [access for access in self.reads if access.buffer.data is memory]

    def writes_to(self, memory: Var) -> list[Access]:
        return [access for access in self.writes if access.buffer.data is memory]

    def depth_of(self, loop: For) -> int:
        """How many of this operation's loops reach down to `loop`; 0 if it is not inside it."""
        return next((n + 1 for n, own in enumerate(self.loops) if own.uid is loop.uid), 0)

    def sweep(self, access: Access, depth: int) -> Sweep:
        """Runs all but the `depth` outermost loops."""
        running = {**ranges_of(self.loops[depth:]), **access.inner_ranges}
        return Sweep(running, self.context.known_at(depth), (*self.context.guards, *access.guards))

    def box(self, access: Access, depth: int) -> list[Interval]:
        """Bounds on what an access touches during one iteration of the `depth` outermost loops."""
        key = (depth, access.indices, access.guards, *access.inner_ranges)
        if key not in self._boxes:
            sweep = self.sweep(access, depth)
            self._boxes[key] = [sweep.interval(index) for index in access.indices]
        return self._boxes[key]

    @cached_attribute
    def _boxes(self) -> dict[object, list[Interval]]:
        return {}


def by_memory(found: Iterable[Operation]) -> dict[Var, list[Operation]]:
    """The operations that touch each piece of memory."""
    users: dict[Var, list[Operation]] = {}
    for op in found:
        for memory in dict.fromkeys(access.buffer.data for access in (*op.reads, *op.writes)):
            users.setdefault(memory, []).append(op)
    return users


def by_loop(found: Iterable[Operation]) -> dict[object, list[Operation]]:
    """The operations inside each loop, by its uid."""
    inside: dict[object, list[Operation]] = {}
    for op in found:
        for loop in op.loops:
            inside.setdefault(loop.uid, []).append(op)
    return inside


def shared_depth(operations: Iterable[Operation]) -> int:
    """How many outer loops all these operations have in common."""
    levels = zip(*[op.context.loop_orders for op in operations], strict=False)
    return sum(len(set(level)) == 1 for level in levels)


def operations(func: PrimFunc, memories: Set[Var] | None = None) -> list[Operation]:
    """The operations that touch any of `memories` (by default, all), in the order of the text."""
    return operations_in(func.body, function_context(func), memories and with_sources(memories, func.body))


def operations_in(stmt: Stmt, context: Context, memories: Set[Var] | None = None) -> list[Operation]:
    collector = _Collector()
    everything = touched(stmt).all
    collector.visit(stmt, context, everything | context.beneath(everything) if memories is None else memories)
    return collector.found


class _Collector:
    def __init__(self) -> None:
        self.found: list[Operation] = []
        self.count = 0

    def visit(self, stmt: Stmt, context: Context, wanted: Set[Var]) -> None:
        loops, stmt = plain_nest(stmt)
        context = context.inside(loops, self.count + 1)
        self.count = order = self.count + len(loops) + 1
        if isinstance(stmt, SeqStmt):
            for n in [n for n, memory in enumerate(touched_by_children(stmt)) if not wanted.isdisjoint(memory.all)]:
                self.visit(stmt.seq[n], context, wanted)
            return
        if isinstance(stmt, BufferStore) or not all(e.is_pure and e.dtype != "handle" for e in own_expressions(stmt)):
            here = context.within(stmt, 0, order) if isinstance(stmt, While) else context
            op = _operation(stmt, here, order)
            if any(access.buffer.data in wanted for access in (*op.reads, *op.writes)):
                self.found.append(op)
        for window in stmt.match_buffers if isinstance(stmt, Block) else ():
            if window.source.buffer.data in wanted:
                wanted = {*wanted, window.buffer.data}
        if isinstance(stmt, LetStmt) and stmt.var.dtype == "handle" and not wanted.isdisjoint(pointers(stmt)):
            wanted = {*wanted, stmt.var}
        for n, child in enumerate(stmt.children):
            if not wanted.isdisjoint(touched(child).all):
                self.visit(child, context.within(stmt, n, order), wanted)


def _operation(stmt: Stmt, context: Context, order: int) -> Operation:
    loads, writes, combiner = _loads_of(stmt), [], None
    if isinstance(stmt, BufferStore):
        writes.append(context.access(stmt.buffer, stmt.indices))
        if found := accumulation(stmt):
            combiner, loads = found.combiner, sorted(loads, key=lambda entry: entry[0] is not stmt.target)
    reads = [context.access(load.buffer, load.indices, guards) for load, guards in loads]
    if combiner and sum(read.buffer is writes[0].buffer for read in reads) > 1:
        combiner = None  # the term reads the accumulator through a window
    undirected = [name for name in touched(stmt).all if len(context.beneath([name])) > 1] if context.pointers else []
    for memory, mask in (pointers(stmt) | dict.fromkeys(undirected, READ_MASK | WRITE_MASK)).items():
        declared_reads, declared_writes = declared_accesses(context, memory, mask)
        reads, writes = reads + declared_reads, writes + declared_writes
    return Operation(stmt, context, order, tuple(reads), tuple(writes), combiner)


def declared_accesses(context: Context, memory: Var, mask: int) -> tuple[list[Access], list[Access]]:
    """What an opaque call reads and writes through a pointer: what its block declares, else all it can reach."""
    if let := context.pointers.get(memory):
        found = [declared_accesses(context, source, mask) for source in pointers(let)]
        return [read for reads, _ in found for read in reads], [write for _, writes in found for write in writes]
    window, owner = context.windows.get(memory), context.owner(memory)
    if (buffer := window.buffer if window else owner[0] if owner else None) is None:
        return [], []
    whole = context.region_access(buffer.whole())
    reads, writes = [
        [access for access in map(context.region_access, regions) if access.buffer is whole.buffer]
        for regions in ((context.block.reads, context.block.writes) if context.block else ((), ()))
    ]
    if context.block and context.block.init is not None and not context.in_init:
        reads = reads + writes  # a block with an init leaves its accumulator out of its reads
    if not reads and not writes:
        return [whole], [whole] * bool(mask & WRITE_MASK)
    return (reads or [whole] * (mask == READ_MASK)), writes * bool(mask & WRITE_MASK)


@cached_on_node
def _loads_of(stmt: Stmt) -> list[tuple[BufferLoad, tuple[PrimExpr, ...]]]:
    return guarded_loads(*own_expressions(stmt))


def guarded_loads(*exprs: PrimExpr) -> list[tuple[BufferLoad, tuple[PrimExpr, ...]]]:
    """The loads in some expressions, each with the conditions under which it is evaluated."""
    pending: list[tuple[PrimExpr, tuple[PrimExpr, ...]]] = [(expr, ()) for expr in reversed(exprs)]
    seen: dict[tuple[PrimExpr, tuple[PrimExpr, ...]], None] = {}
    while pending:
        expr, guards = entry = pending.pop()
        if expr.is_pure or entry in seen:
            continue
        seen[entry] = None
        operands = expr.args[0].operands if isinstance(expr, Call) and expr.op == "address_of" else expr.operands
        conditions = _lazy_conditions(expr) if len(guards) < _MAX_GUARDS else {}
        pending += reversed(
            [(e, (*guards, conditions[n]) if n in conditions else guards) for n, e in enumerate(operands)]
        )
    return [(expr, guards) for expr, guards in seen if isinstance(expr, BufferLoad)]


def _lazy_conditions(expr: PrimExpr) -> dict[int, PrimExpr]:
    """For each operand that is not always evaluated, when it is."""
    if isinstance(expr, Call) and expr.op == "if_then_else" and expr.args[0].dtype == "bool":
        return {1: expr.args[0], 2: negated(expr.args[0])}
    if isinstance(expr, And | Or) and expr.dtype == "bool":
        return {1: expr.a if isinstance(expr, And) else negated(expr.a)}
    return {}
