"""A program as a flat list of operations: who accesses which element, under which loops and guards.

Blocks, lets and views are seen through, so every index is a function of loop variables and names an
element of a real allocation. All the other analyses start from this list.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property

from tvmlite.analysis.memory import allocated_by, pointers, touched, touched_by_children, with_sources
from tvmlite.analysis.reductions import Combiner, accumulation
from tvmlite.arith.analyzer import Analyzer, is_index_comparison, negated
from tvmlite.arith.intervals import Interval, Sweep
from tvmlite.arith.solve import determined
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import READ_MASK, WRITE_MASK, Buffer, BufferRegion, Range
from tvmlite.ir.expr import EQ, And, BufferLoad, Call, Mul, Or, PrimExpr, Ramp, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.lanes import lane_indices
from tvmlite.ir.node import cached_on_node
from tvmlite.ir.stmt import (
    Block,
    BlockRealize,
    BufferStore,
    For,
    IfThenElse,
    LetStmt,
    MatchBufferRegion,
    SeqStmt,
    Stmt,
    While,
    serial,
)
from tvmlite.ir.traversal import own_expressions, substitute, updated, vars_used
from tvmlite.ir.verify import size_vars

ANYWHERE = Call("int32", "unknown", ())  # an index that nothing is known about
_MAX_GUARDS = 64


@dataclass(frozen=True, eq=False)
class Access:
    buffer: Buffer
    indices: tuple[PrimExpr, ...]
    guards: tuple[PrimExpr, ...] = ()  # beyond the operation's own, from if_then_else, `and` and `or`
    spread: Mapping[Var, Range] = field(default_factory=dict)  # runs over a vector's lanes or a region's elements


@dataclass(frozen=True, eq=False)
class Operation:
    """A statement that touches memory by itself: a store, an opaque call, or a let or `if` that loads."""

    stmt: Stmt
    place: Place
    order: int  # its rank in the program's text
    reads: tuple[Access, ...]
    writes: tuple[Access, ...]
    combiner: Combiner | None = None  # for an accumulation; then reads[0] is the accumulator

    @property
    def loops(self) -> tuple[For, ...]:
        return self.place.loops

    @property
    def name(self) -> str:
        block = self.place.block
        return "the function" if block is None else f"{'the init of ' * self.place.in_init}block {block.name_hint}"

    @cached_property
    def identity(self) -> dict[Var, PrimExpr]:
        """What tells this operation's instances apart, however it is scheduled: its block's axes, mainly."""
        used = self.place.borrowed
        direct = [
            loop.loop_var for n, loop in enumerate(self.loops) if n >= self.place.block_depth or loop.loop_var in used
        ]
        outer = [var for var in self.place.outer_axes if var in used]
        return {**self.place.axes, **{var: self.place.values[var] for var in outer}, **{var: var for var in direct}}

    @cached_property
    def runs_once(self) -> bool:
        """Whether no instance is repeated, as far as the shape of the bindings shows."""
        ranges = ranges_of(self.loops)
        equalities = [
            guard.a - guard.b for guard in self.place.guards if isinstance(guard, EQ) and is_index_comparison(guard)
        ]
        return len(determined([*self.identity.values(), *equalities], ranges, self.place.known)) == len(ranges)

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
        running = {**ranges_of(self.loops[depth:]), **access.spread}
        return Sweep(running, self.place.known_at(depth), (*self.place.guards, *access.guards))

    def box(self, access: Access, depth: int) -> list[Interval]:
        """Bounds on what an access touches during one iteration of the `depth` outermost loops."""
        key = (depth, access.indices, access.guards, *access.spread)
        if key not in self._boxes:
            sweep = self.sweep(access, depth)
            self._boxes[key] = [sweep.interval(index) for index in access.indices]
        return self._boxes[key]

    @cached_property
    def _boxes(self) -> dict[object, list[Interval]]:
        return {}


def ranges_of(loops: Iterable[For]) -> dict[Var, Range]:
    return {loop.loop_var: loop.range for loop in loops}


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
    levels = zip(*[op.place.loop_orders for op in operations], strict=False)
    return sum(len(set(level)) == 1 for level in levels)


@dataclass(frozen=True, eq=False)
class Place:
    """Everything that surrounds a statement."""

    outermost: Analyzer
    loops: tuple[For, ...] = ()  # with their bounds in terms of outer loops
    loop_orders: tuple[int, ...] = ()
    guards: tuple[PrimExpr, ...] = ()
    values: Mapping[Var, PrimExpr] = field(default_factory=dict)  # of axes and lets
    windows: Mapping[Var, MatchBufferRegion] = field(default_factory=dict)
    owners: tuple[Mapping[Var, Buffer], ...] = ()
    owner_depths: tuple[int, ...] = ()
    block: Block | None = None
    block_depth: int = 0
    axes: Mapping[Var, PrimExpr] = field(default_factory=dict)
    outer_axes: tuple[Var, ...] = ()
    in_init: bool = False
    lets: Mapping[Var, frozenset[Var]] = field(default_factory=dict)  # with the loops that each may vary with
    borrowed: frozenset[Var] = frozenset()  # what the block depends on, apart from its axes and what it reads
    outer_guards: int = 0  # how many of the guards stand outside the block
    data_tests: tuple[object, ...] = ()  # the uids of the statements whose guards read memory
    _known: dict[tuple[For, ...], Analyzer] = field(default_factory=dict)

    def _with(self, **changes: object) -> Place:
        """`dataclasses.replace` without its checks, since this runs for every statement of every analysis."""
        place = object.__new__(Place)
        vars(place).update(vars(self), **changes)
        vars(place).pop("known", None)
        return place

    def known_at(self, depth: int) -> Analyzer:
        """What holds inside the `depth` outermost loops."""
        loops = self.loops[:depth]
        if loops not in self._known:
            self._known[loops] = self.outermost.inside(*loops)
        return self._known[loops]

    @cached_property
    def known(self) -> Analyzer:
        return self.known_at(len(self.loops)).assuming(*self.guards)

    def resolve(self, expr: PrimExpr) -> PrimExpr:
        return substitute(expr, self.values)

    def owner(self, memory: Var) -> tuple[Buffer, int] | None:
        """The buffer that `memory` was allocated as, and how many loops surround the allocation."""
        for buffers, depth in zip(self.owners, self.owner_depths, strict=True):
            if memory in buffers:
                return buffers[memory], depth
        return None

    def guarded(self, condition: PrimExpr, by: object = None) -> Place:
        if not (clauses := ops.conjuncts(condition := self.resolve(condition))):
            return self
        tests = self.data_tests if condition.is_pure else (*self.data_tests, by)
        return self._with(guards=(*self.guards, *clauses), data_tests=tests)

    def within(self, stmt: Stmt, child: int = 0, order: int = 0) -> Place:
        """The place of one of the children of `stmt`, which stands here."""
        place = self
        if allocated := allocated_by(stmt):
            place = self._with(owners=(*self.owners, allocated), owner_depths=(*self.owner_depths, len(self.loops)))
        match stmt:
            case For() | While():
                loop = stmt if isinstance(stmt, For) else replace(serial(Var("pass"), ANYWHERE), uid=stmt.uid)
                loop = updated(loop, min=self.resolve(loop.min), extent=self.resolve(loop.extent))
                return self._with(loops=(*self.loops, loop), loop_orders=(*self.loop_orders, order))
            case IfThenElse():
                return self.guarded(negated(stmt.condition) if child else stmt.condition, (stmt.uid, child))
            case LetStmt():
                value = self.resolve(stmt.value)
                loops = value.vars if value.is_pure else frozenset(ranges_of(self.loops))
                return self._with(values={**self.values, stmt.var: value}, lets={**self.lets, stmt.var: loops})
            case BlockRealize():
                axes = {var: self.resolve(value) for var, value in stmt.bindings.items()}
                place, used = self.guarded(stmt.predicate, stmt.uid), vars_used(stmt.block)
                indirect = [loops for var, loops in self.lets.items() if var in used]
                indirect += [guard.vars for guard in place.guards if not guard.is_pure]
                return place._with(
                    borrowed=used.union(*indirect) if indirect else used,
                    outer_guards=len(place.guards),
                    values={**self.values, **axes},
                    block=stmt.block,
                    block_depth=len(self.loops),
                    axes=axes,
                    outer_axes=(*self.outer_axes, *self.axes),
                )
            case Block():
                if stmt.match_buffers:
                    place = place._with(windows={**self.windows, **{m.buffer.data: m for m in stmt.match_buffers}})
                if stmt.init is not None and child == 0:
                    spatial = {a.var: self.axes[a.var] for a in stmt.iter_vars if not a.is_reduce}
                    place = place.guarded(stmt.init_condition)._with(axes=spatial, in_init=True)
        return place

    def access(
        self,
        buffer: Buffer,
        indices: Sequence[PrimExpr],
        guards: Sequence[PrimExpr] = (),
        spread: Mapping[Var, Range] | None = None,
    ) -> Access:
        """An access written at this place, as one of the allocation beneath any views."""
        spread, indices = dict(spread or {}), list(indices)
        if indices and isinstance(ramp := indices[-1], Ramp):
            spread[lane := Var("lane", ramp.base.dtype)] = Range.from_min_extent(0, ramp.lanes)
            indices = lane_indices(buffer, indices, lane)
        elif indices and dtypes.lanes(indices[-1].dtype) > 1:
            indices[-1] = ANYWHERE
        window, owner = self.windows.get(buffer.data), self.owner(buffer.data)
        declared = window.buffer if window else owner[0] if owner else buffer
        if declared is not buffer:
            indices = _indices_in(declared, buffer, indices)
        if window is not None:
            return self.access(window.source.buffer, window_indices(window, indices), guards, spread)
        clauses = tuple([clause for guard in guards for clause in ops.conjuncts(self.resolve(guard))])
        return Access(declared, tuple([self.resolve(index) for index in indices]), clauses, spread)

    def region_access(self, region: BufferRegion) -> Access:
        spread = {
            Var("element", part.min.dtype): Range.from_min_extent(0, self.resolve(part.extent))
            for part in region.region
        }
        indices = [part.min + var for part, var in zip(region.region, spread, strict=True)]
        return self.access(region.buffer, indices, spread=spread)


def window_indices(window: MatchBufferRegion, indices: Sequence[PrimExpr]) -> list[PrimExpr]:
    """Indices of a window as indices of its source. The source may have more, leading, dimensions."""
    starts = [part.min for part in window.source.region]
    lead = len(starts) - len(indices)
    return starts[:lead] + [_moved(index, start) for start, index in zip(starts[lead:], indices, strict=True)]


def _moved(index: PrimExpr, start: PrimExpr) -> PrimExpr:
    return Ramp(start + index.base, index.stride, index.lanes) if isinstance(index, Ramp) else start + index


def _indices_in(owner: Buffer, view: Buffer, indices: Sequence[PrimExpr]) -> list[PrimExpr]:
    if owner.strides or dtypes.size_in_bytes(owner.dtype) != dtypes.size_in_bytes(view.dtype):
        return [ANYWHERE] * len(owner.shape)
    offset = view.offset_of(indices) - owner.elem_offset
    return [
        offset // stride % size if n else offset // stride
        for n, (stride, size) in enumerate(zip(owner.effective_strides(), owner.shape, strict=True))
    ]


def function_place(func: PrimFunc) -> Place:
    known = Analyzer().assuming(*[size >= 0 for size in shape_vars(func)])
    return Place(known, owners=({buffer.data: buffer for buffer in func.buffers},), owner_depths=(0,))


@cached_on_node
def shape_vars(func: PrimFunc) -> list[Var]:
    """The symbolic sizes, which are never negative."""
    sizes = {size for buffer in func.buffers for size in buffer.shape}
    sizes |= {size.a for size in sizes if isinstance(size, Mul) and (ops.as_int(size.b) or 0) > 0}
    return [var for var in dict.fromkeys([*size_vars(func), *func.params]) if var in sizes]


def operations(func: PrimFunc, memories: Set[Var] | None = None) -> list[Operation]:
    """The operations that touch any of `memories` (by default, all), in the order of the text."""
    return operations_in(func.body, function_place(func), memories and with_sources(memories, func.body))


def operations_in(stmt: Stmt, place: Place, memories: Set[Var] | None = None) -> list[Operation]:
    collector = _Collector()
    collector.visit(stmt, place, touched(stmt).all if memories is None else memories)
    return collector.found


class _Collector:
    def __init__(self) -> None:
        self.found: list[Operation] = []
        self.count = 0

    def visit(self, stmt: Stmt, place: Place, wanted: Set[Var]) -> None:
        self.count = order = self.count + 1
        if isinstance(stmt, SeqStmt):
            for n in [n for n, memory in enumerate(touched_by_children(stmt)) if not wanted.isdisjoint(memory.all)]:
                self.visit(stmt.seq[n], place, wanted)
            return
        if isinstance(stmt, BufferStore) or not all(e.is_pure and e.dtype != "handle" for e in own_expressions(stmt)):
            here = place.within(stmt, 0, order) if isinstance(stmt, While) else place
            op = _operation(stmt, here, order)
            if any(access.buffer.data in wanted for access in (*op.reads, *op.writes)):
                self.found.append(op)
        for window in stmt.match_buffers if isinstance(stmt, Block) else ():
            if window.source.buffer.data in wanted:
                wanted = {*wanted, window.buffer.data}
        for n, child in enumerate(stmt.children):
            if not wanted.isdisjoint(touched(child).all):
                self.visit(child, place.within(stmt, n, order), wanted)


def _operation(stmt: Stmt, place: Place, order: int) -> Operation:
    loads, writes, combiner = _guarded_loads(stmt), [], None
    if isinstance(stmt, BufferStore):
        writes.append(place.access(stmt.buffer, stmt.indices))
        if found := accumulation(stmt):
            combiner, loads = found.combiner, sorted(loads, key=lambda entry: entry[0] is not stmt.target)
    reads = [place.access(load.buffer, load.indices, guards) for load, guards in loads]
    if combiner and sum(read.buffer is writes[0].buffer for read in reads) > 1:
        combiner = None  # the term reads the accumulator through a window
    for memory, mask in pointers(stmt).items():
        declared_reads, declared_writes = _declared(place, memory, mask)
        reads, writes = reads + declared_reads, writes + declared_writes
    return Operation(stmt, place, order, tuple(reads), tuple(writes), combiner)


def _declared(place: Place, memory: Var, mask: int) -> tuple[list[Access], list[Access]]:
    """What an opaque call reads and writes through a pointer: what its block declares, else all it can reach."""
    window, owner = place.windows.get(memory), place.owner(memory)
    if (buffer := window.buffer if window else owner[0] if owner else None) is None:
        return [], []
    whole = place.region_access(buffer.whole())
    reads, writes = [
        [access for access in map(place.region_access, regions) if access.buffer is whole.buffer]
        for regions in ((place.block.reads, place.block.writes) if place.block else ((), ()))
    ]
    if place.block and place.block.init is not None and not place.in_init:
        reads = reads + writes  # a block with an init leaves its accumulator out of its reads
    if not reads and not writes:
        return [whole], [whole] * bool(mask & WRITE_MASK)
    return (reads or [whole] * (mask == READ_MASK)), writes * bool(mask & WRITE_MASK)


@cached_on_node
def _guarded_loads(stmt: Stmt) -> list[tuple[BufferLoad, tuple[PrimExpr, ...]]]:
    """The loads that `stmt` itself makes, each with the conditions under which it is evaluated."""
    pending: list[tuple[PrimExpr, tuple[PrimExpr, ...]]] = [(expr, ()) for expr in reversed(own_expressions(stmt))]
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
