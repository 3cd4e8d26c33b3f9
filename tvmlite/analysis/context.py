"""The one walker of loops and guards: all that surrounds a statement, and what its accesses then mean."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

from tvmlite.analysis.memory import allocated_by
from tvmlite.arith.analyzer import Analyzer, negated
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Buffer, BufferRegion, Range
from tvmlite.ir.expr import Call, Mul, PrimExpr, Ramp, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.lanes import lane_indices
from tvmlite.ir.node import cached_on_node
from tvmlite.ir.stmt import (
    Block,
    BlockRealize,
    For,
    IfThenElse,
    LetStmt,
    MatchBufferRegion,
    Stmt,
    While,
    serial,
)
from tvmlite.ir.traversal import substitute, updated, vars_used
from tvmlite.ir.verify import size_vars

ANYWHERE = Call("int32", "unknown", ())  # an index that nothing is known about


@dataclass(frozen=True, eq=False)
class Access:
    buffer: Buffer
    indices: tuple[PrimExpr, ...]
    guards: tuple[PrimExpr, ...] = ()  # beyond the operation's own, from if_then_else, `and` and `or`
    inner_ranges: Mapping[Var, Range] = field(default_factory=dict)  # runs over a vector's lanes or a region's elements


def ranges_of(loops: Iterable[For]) -> dict[Var, Range]:
    return {loop.loop_var: loop.range for loop in loops}


@dataclass(frozen=True, eq=False)
class Context:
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
    _learn: Callable[[], Analyzer] | None = None  # works out `as_written`, which few callers need
    _known: dict[tuple[For, ...], Analyzer] = field(default_factory=dict)

    def _with(self, **changes: object) -> Context:
        """`dataclasses.replace` without its checks, since this runs for every statement of every analysis."""
        context = object.__new__(Context)
        vars(context).update(vars(self), **changes)
        vars(context).pop("known", None)
        vars(context).pop("as_written", None)
        return context

    def known_at(self, depth: int) -> Analyzer:
        """What holds inside the `depth` outermost loops."""
        loops = self.loops[:depth]
        if loops not in self._known:
            self._known[loops] = self.outermost.inside(*loops)
        return self._known[loops]

    @cached_property
    def known(self) -> Analyzer:
        return self.known_at(len(self.loops)).assuming(*self.guards)

    @cached_property
    def as_written(self) -> Analyzer:
        """Like `known`, for expressions that still name their axes and lets. Of those it has only the bounds."""
        return self.outermost if self._learn is None else self._learn()

    def resolve(self, expr: PrimExpr) -> PrimExpr:
        return substitute(expr, self.values)

    def owner(self, memory: Var) -> tuple[Buffer, int] | None:
        """The buffer that `memory` was allocated as, and how many loops surround the allocation."""
        for buffers, depth in zip(self.owners, self.owner_depths, strict=True):
            if memory in buffers:
                return buffers[memory], depth
        return None

    def guarded(self, condition: PrimExpr, by: object = None) -> Context:
        if not (clauses := ops.conjuncts(self.resolve(condition))):
            return self
        tests = self.data_tests if self.resolve(condition).is_pure else (*self.data_tests, by)
        return self._with(
            guards=(*self.guards, *clauses), data_tests=tests, _learn=lambda: self.as_written.assuming(condition)
        )

    def within(self, stmt: Stmt, child: int = 0, order: int = 0) -> Context:
        """The context of one of the children of `stmt`, which stands here. `order` is its rank in the text."""
        match stmt:
            case For() | While():
                loop = stmt if isinstance(stmt, For) else replace(serial(Var("pass"), ANYWHERE), uid=stmt.uid)
                resolved = updated(loop, min=self.resolve(loop.min), extent=self.resolve(loop.extent))
                return self._with(
                    loops=(*self.loops, resolved),
                    loop_orders=(*self.loop_orders, order),
                    _learn=lambda: self.as_written.inside(loop),
                )
            case IfThenElse():
                return self.guarded(negated(stmt.condition) if child else stmt.condition, (stmt.uid, child))
            case LetStmt():
                value = self.resolve(stmt.value)
                loops = value.vars if value.is_pure else frozenset(ranges_of(self.loops))
                return self._binding({stmt.var: stmt.value}, {stmt.var: value})._with(
                    lets={**self.lets, stmt.var: loops}
                )
            case BlockRealize():
                axes = {var: self.resolve(value) for var, value in stmt.bindings.items()}
                context, used = self.guarded(stmt.predicate, stmt.uid), vars_used(stmt.block)
                indirect = [loops for var, loops in self.lets.items() if var in used]
                indirect += [guard.vars for guard in context.guards if not guard.is_pure]
                return context._binding(stmt.bindings, axes)._with(
                    borrowed=used.union(*indirect) if indirect else used,
                    outer_guards=len(context.guards),
                    block=stmt.block,
                    block_depth=len(self.loops),
                    axes=axes,
                    outer_axes=(*self.outer_axes, *self.axes),
                )
        context = self
        if allocated := allocated_by(stmt):
            context = self._with(owners=(*self.owners, allocated), owner_depths=(*self.owner_depths, len(self.loops)))
        if isinstance(stmt, Block) and stmt.match_buffers:
            context = context._with(windows={**self.windows, **{m.buffer.data: m for m in stmt.match_buffers}})
        if isinstance(stmt, Block) and stmt.init is not None and child == 0:
            spatial = {a.var: self.axes[a.var] for a in stmt.iter_vars if not a.is_reduce}
            context = context.guarded(stmt.init_condition)._with(axes=spatial, in_init=True, _learn=self._learn)
        return context

    def _binding(self, written: Mapping[Var, PrimExpr], resolved: Mapping[Var, PrimExpr]) -> Context:
        def learn() -> Analyzer:
            return reduce(lambda known, entry: known.with_value(*entry), written.items(), self.as_written)

        return self._with(values={**self.values, **resolved}, _learn=learn)

    def access(
        self,
        buffer: Buffer,
        indices: Sequence[PrimExpr],
        guards: Sequence[PrimExpr] = (),
        inner_ranges: Mapping[Var, Range] | None = None,
    ) -> Access:
        """An access written here, as one of the allocation beneath any views."""
        inner_ranges, indices = dict(inner_ranges or {}), list(indices)
        if indices and isinstance(ramp := indices[-1], Ramp):
            inner_ranges[lane := Var("lane", ramp.base.dtype)] = Range.from_min_extent(0, ramp.lanes)
            indices = lane_indices(buffer, indices, lane)
        elif indices and dtypes.lanes(indices[-1].dtype) > 1:
            indices[-1] = ANYWHERE
        window, owner = self.windows.get(buffer.data), self.owner(buffer.data)
        declared = window.buffer if window else owner[0] if owner else buffer
        if declared is not buffer:
            indices = _indices_in(declared, buffer, indices)
        if window is not None:
            return self.access(window.source.buffer, window_indices(window, indices), guards, inner_ranges)
        clauses = tuple([clause for guard in guards for clause in ops.conjuncts(self.resolve(guard))])
        return Access(declared, tuple([self.resolve(index) for index in indices]), clauses, inner_ranges)

    def region_access(self, region: BufferRegion) -> Access:
        inner_ranges = {
            Var("element", part.min.dtype): Range.from_min_extent(0, self.resolve(part.extent))
            for part in region.region
        }
        indices = [part.min + var for part, var in zip(region.region, inner_ranges, strict=True)]
        return self.access(region.buffer, indices, inner_ranges=inner_ranges)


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


def function_context(func: PrimFunc) -> Context:
    known = Analyzer().assuming(*[size >= 0 for size in shape_vars(func)])
    return Context(known, owners=({buffer.data: buffer for buffer in func.buffers},), owner_depths=(0,))


@cached_on_node
def shape_vars(func: PrimFunc) -> list[Var]:
    """The symbolic sizes, which are never negative."""
    sizes = {size for buffer in func.buffers for size in buffer.shape}
    sizes |= {size.a for size in sizes if isinstance(size, Mul) and (ops.as_int(size.b) or 0) > 0}
    return [var for var in dict.fromkeys([*size_vars(func), *func.params]) if var in sizes]
