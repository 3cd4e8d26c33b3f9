"""The one walker of loops and guards: all that surrounds a statement, and what its accesses then mean."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tvmlite.analysis.memory import allocated_by, pointers, touched
from tvmlite.arith.analyzer import Analyzer, negated
from tvmlite.arith.parameters import plain_parameters
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Buffer, BufferRegion, Range
from tvmlite.ir.expr import BufferLoad, Call, Mul, Operand, PrimExpr, Ramp, StringImm, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.lanes import lane_indices
from tvmlite.ir.node import cached_attribute, cached_on_node
from tvmlite.ir.stmt import Block, BlockRealize, For, IfThenElse, LetStmt, MatchBufferRegion, Stmt, While, serial
from tvmlite.ir.traversal import loads_in, subexpressions, substitute, updated
from tvmlite.ir.verify import size_vars

ANYWHERE = Call("int32", "unknown", ())  # a number that nothing is known about


def unknown(dtype: str, *arguments: Operand) -> PrimExpr:
    """A value of which just one thing is known: it is the same for the same arguments."""
    return Call(dtype, "unknown", tuple(map(ops.convert, arguments)))


@dataclass(eq=False, slots=True)
class Access:
    """Elements of an allocation, with indices in terms of loop variables."""

    buffer: Buffer
    indices: tuple[PrimExpr, ...]
    guards: tuple[PrimExpr, ...] = ()  # beyond the statement's own, from if_then_else, `and` and `or`
    inner_ranges: Mapping[Var, Range] = field(default_factory=dict)  # over a vector's lanes or a region's elements


def ranges_of(loops: Iterable[For]) -> dict[Var, Range]:
    return {loop.loop_var: loop.range for loop in loops}


@dataclass(eq=False)
class Context:
    """Everything that surrounds a statement. Axes and lets are resolved, so that only loop variables are left."""

    outermost: Analyzer  # what is known outside all the loops
    loops: tuple[For, ...] = ()
    loop_orders: tuple[int, ...] = ()  # the rank of each loop in the text
    guards: tuple[PrimExpr, ...] = ()
    values: Mapping[Var, PrimExpr] = field(default_factory=dict)  # of axes, lets and the layout symbols of windows
    windows: Mapping[Var, MatchBufferRegion] = field(default_factory=dict)
    pointers: Mapping[Var, LetStmt] = field(default_factory=dict)  # the lets that hold an address
    owners: tuple[Mapping[Var, Buffer], ...] = ()  # what each enclosing statement allocates
    owner_depths: tuple[int, ...] = ()
    root: Stmt | None = None  # the function's body
    block: Block | None = None
    axes: Mapping[Var, PrimExpr] = field(default_factory=dict)  # of that block; in its init, the spatial ones
    in_init: bool = False
    outer_guards: int = 0  # how many of the guards stand outside the block
    _learn: Callable[[], Analyzer] | None = None  # works out `as_written`, which few callers need
    _known: dict[tuple[For, ...], Analyzer] = field(default_factory=dict)

    def changed(self, **changes: object) -> Context:
        """`dataclasses.replace` without its checks, since this runs for every statement of every analysis."""
        context = object.__new__(Context)
        context.__dict__ = fields = self.__dict__ | changes
        fields.pop("known", None)
        fields.pop("as_written", None)
        return context

    # What is known

    def known_at(self, depth: int) -> Analyzer:
        """What holds inside the `depth` outermost loops."""
        loops = self.loops[:depth]
        if loops not in self._known:
            self._known[loops] = self.outermost.inside(*loops)
        return self._known[loops]

    @cached_attribute
    def known(self) -> Analyzer:
        return self.known_at(len(self.loops)).assuming(*self.guards)

    @cached_attribute
    def as_written(self) -> Analyzer:
        """Like `known`, for expressions that still name their axes and lets. Of those it has only the bounds."""
        return self.outermost if self._learn is None else self._learn()

    def resolve(self, expr: PrimExpr) -> PrimExpr:
        return substitute(expr, self.values) if self.values else expr

    # Going in

    def guarded(self, condition: PrimExpr) -> Context:
        if ops.as_int(condition) == 1 or not (clauses := ops.conjuncts(self.resolve(condition))):
            return self
        return self.changed(guards=(*self.guards, *clauses), _learn=lambda: self.as_written.assuming(condition))

    def inside(self, loops: Sequence[For], order: int = 0) -> Context:
        """The context inside a perfect nest that stands here. `order` is the rank of its first loop in the text."""
        if not loops:
            return self
        resolved = loops
        if self.values:
            resolved = [updated(loop, min=self.resolve(loop.min), extent=self.resolve(loop.extent)) for loop in loops]
        return self.changed(
            loops=(*self.loops, *resolved),
            loop_orders=(*self.loop_orders, *range(order, order + len(loops))),
            _learn=lambda: self.as_written.inside(*loops),
        )

    def along(self, path: Iterable[tuple[Stmt, int]]) -> Context:
        """The context at the end of a path that starts here: of statements, each with the child that is entered."""
        context, loops = self, []
        for stmt, child in path:
            if isinstance(stmt, For):
                loops.append(stmt)
            else:
                context, loops = context.inside(loops).within(stmt, child), []
        return context.inside(loops)

    def within(self, stmt: Stmt, child: int = 0, order: int = 0) -> Context:
        """The context of one of the children of `stmt`, which stands here. `order` is its rank in the text."""
        if isinstance(stmt, For):
            return self.inside([stmt], order)
        if isinstance(stmt, While):
            return self.inside([replace(serial(Var("pass"), ANYWHERE), uid=stmt.uid)], order)
        if isinstance(stmt, BlockRealize):
            context = self.guarded(stmt.predicate)
            axes = {var: self._held(value, stmt) for var, value in stmt.bindings.items()}
            return context._binding(stmt.bindings, axes, block=stmt.block, axes=axes, outer_guards=len(context.guards))
        if isinstance(stmt, IfThenElse):
            return self.guarded(negated(stmt.condition) if child else stmt.condition)
        if isinstance(stmt, LetStmt):
            if stmt.var.dtype == "handle":
                return self.changed(pointers={**self.pointers, stmt.var: stmt})
            return self._binding({stmt.var: stmt.value}, {stmt.var: self._held(stmt.value, stmt)})
        context = self
        if allocated := allocated_by(stmt):
            context = self.changed(owners=(*self.owners, allocated), owner_depths=(*self.owner_depths, len(self.loops)))
        if isinstance(stmt, Block):
            for window in stmt.match_buffers:
                context = context._with_window(window, stmt)
            if stmt.init is not None and child == 0:
                spatial = {a.var: self.axes[a.var] for a in stmt.iter_vars if not a.is_reduce}
                context = context.guarded(stmt.init_condition).changed(axes=spatial, in_init=True, _learn=self._learn)
        return context

    def _binding(self, written: Mapping[Var, PrimExpr], resolved: Mapping[Var, PrimExpr], **more: object) -> Context:
        return self.changed(
            values={**self.values, **resolved}, _learn=lambda: self.as_written.with_values(written), **more
        )

    def _held(self, value: PrimExpr, holder: Stmt) -> PrimExpr:
        """What a name for `value` stands for inside `holder`. Loading it again there might give something else."""
        if self.is_steady(resolved := self.resolve(value), holder):
            return resolved
        return unknown(value.dtype, Var("held"), *[loop.loop_var for loop in self.loops])

    def is_steady(self, value: PrimExpr, stmt: Stmt) -> bool:
        """Whether `value` stays the same while `stmt` runs."""
        if value.is_pure:
            return True
        if any(isinstance(part, Call) and part.is_opaque and part.op != "unknown" for part in subexpressions(value)):
            return False
        loaded = self.beneath(load.buffer.data for load in loads_in(value))
        return loaded.isdisjoint(self.beneath(touched(stmt).writes))

    def _with_window(self, window: MatchBufferRegion, block: Block) -> Context:
        view, source = window.buffer, window.source
        spans = tuple(Range(self._held(part.min, block), self.resolve(part.extent)) for part in source.region)
        lead, layout = len(spans) - len(view.shape), list[tuple[PrimExpr, PrimExpr]]()
        layout += zip(view.shape, [span.extent for span in spans[lead:]], strict=True)
        layout += zip(view.strides, source.buffer.effective_strides()[lead:], strict=False)
        if isinstance(view.elem_offset, Var):
            layout.append((view.elem_offset, source.buffer.element_offset([span.min for span in spans])))
        symbols = {
            symbol: ops.cast(self.resolve(value), symbol.dtype)
            for symbol, value in layout
            if isinstance(symbol, Var) and symbol not in value.vars
        }
        pinned = MatchBufferRegion(view, BufferRegion(source.buffer, spans))
        return self.changed(windows={**self.windows, view.data: pinned}, values={**symbols, **self.values})

    # Memory

    def owner(self, memory: Var) -> tuple[Buffer, int] | None:
        """The buffer that `memory` was allocated as, and how many loops surround the allocation."""
        for n, buffers in enumerate(self.owners):
            if memory in buffers:
                return buffers[memory], self.owner_depths[n]
        return None

    def beneath(self, names: Iterable[Var]) -> set[Var]:
        """The allocations that these may be, seen through windows and pointers."""
        found = set()
        for name in names:
            sources = [self.windows[name].source.buffer.data] if name in self.windows else []
            sources += pointers(self.pointers[name]) if name in self.pointers else []
            found |= self.beneath(sources) if sources else {name}
        return found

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
            indices[-1] = unknown("int32", indices[-1])
        if let := self.pointers.get(buffer.data):
            buffer, indices = self._through_pointer(let, buffer, indices)
            if buffer.data is not let.var:
                return self.access(buffer, indices, guards, inner_ranges)
        window, owner = self.windows.get(buffer.data), self.owner(buffer.data)
        declared = window.buffer if window else owner[0] if owner else buffer
        may_overlap = buffer.strides and self.root and buffer.data in touched(self.root).writes and window is None
        if declared is not buffer or (may_overlap and _overlaps_itself(buffer, buffer.data in self.owners[0])):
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

    def _through_pointer(self, let: LetStmt, view: Buffer, indices: list[PrimExpr]) -> tuple[Buffer, list[PrimExpr]]:
        """The same access, of a view of what `let` points into."""
        match let.value:
            case Call(op="address_of", args=[BufferLoad(buffer=source, indices=at)]) if (
                source.dtype == view.dtype and all(index.is_pure for index in at)
            ):
                return replace(
                    view, data=source.data, elem_offset=view.elem_offset + source.element_offset(at)
                ), indices
        somewhere = unknown("int32", let.value, view.elem_offset)
        return replace(view, data=next(iter(pointers(let)), let.var), elem_offset=somewhere), indices


def window_indices(window: MatchBufferRegion, indices: Sequence[PrimExpr]) -> list[PrimExpr]:
    """Indices of a window as indices of its source. The source may have more, leading, dimensions."""
    starts = [part.min for part in window.source.region]
    lead = len(starts) - len(indices)
    return starts[:lead] + [_moved(index, start) for start, index in zip(starts[lead:], indices, strict=True)]


def _moved(index: PrimExpr, start: PrimExpr) -> PrimExpr:
    return Ramp(start + index.base, index.stride, index.lanes) if isinstance(index, Ramp) else start + index


def _indices_in(owner: Buffer, view: Buffer, indices: Sequence[PrimExpr]) -> list[PrimExpr]:
    offset = view.element_offset(indices) - owner.elem_offset
    if owner.strides or dtypes.size_in_bytes(owner.dtype) != dtypes.size_in_bytes(view.dtype):
        return [unknown("int32", StringImm(view.dtype), n, offset) for n in range(len(owner.shape))]
    return [
        offset // stride % size if n else offset // stride
        for n, (stride, size) in enumerate(zip(owner.effective_strides(), owner.shape, strict=True))
    ]


def _overlaps_itself(buffer: Buffer, is_argument: bool) -> bool:
    """Whether the strides may put two elements in one place. A caller's array is believed where its sizes decide."""
    known = Analyzer().assuming(*[size > 0 for size in buffer.shape])
    steps = [(stride, size) for stride, size in zip(buffer.strides, buffer.shape, strict=True) if ops.as_int(size) != 1]
    reach = ops.const(1, "int64")
    for stride, size in sorted(steps, key=lambda step: -abs(known.bounds_of(step[0])[1]))[::-1]:
        distance = stride if (number := ops.as_int(stride)) is None else ops.const(abs(number))
        if known.can_prove(reach > distance) if is_argument else not known.can_prove(reach <= distance):
            return True
        reach += (ops.cast(size, "int64") - 1) * distance
    return False


@cached_on_node
def function_context(func: PrimFunc) -> Context:
    return Context(
        Analyzer().with_plain(plain_parameters(func)).assuming(*[size >= 0 for size in shape_vars(func)]),
        owners=({buffer.data: buffer for buffer in func.buffers},),
        owner_depths=(0,),
        root=func.body,
    )


@cached_on_node
def shape_vars(func: PrimFunc) -> list[Var]:
    """The symbolic sizes, which are never negative."""
    sizes = {size for buffer in func.buffer_map.values() for size in buffer.shape if size.vars}
    sizes |= {size.a for size in sizes if isinstance(size, Mul) and (ops.as_int(size.b) or 0) > 0}
    return [var for var in dict.fromkeys([*size_vars(func), *func.params]) if var in sizes] if sizes else []
