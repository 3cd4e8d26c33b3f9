"""Statements.

A program means what it does when run in order, one statement at a time. A loop's kind and a block's
axis kinds and regions are claims about that run; they never change it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from enum import IntEnum
from typing import Any, Self

from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer, BufferRegion, Range
from tvmlite.ir.expr import BufferLoad, Operand, PrimExpr, Var, node
from tvmlite.ir.node import Node, cached_attribute


@node
class Stmt(Node):
    """`dataclasses.replace` keeps `uid`, which so names a statement through all its rewrites."""

    uid: object = field(default_factory=object, kw_only=True)

    @property
    def children(self) -> tuple[Stmt, ...]:
        """The statements directly inside this one, in the order they run."""
        body: Stmt | None = getattr(self, "body", None)
        return () if body is None else (body,)

    def with_children(self, children: Sequence[Stmt]) -> Stmt:
        return self._around(body=children[0]) if children else self

    def _around(self, **children: object) -> Self:
        """`dataclasses.replace` for children alone, which need none of the constructor's checks."""
        twin = object.__new__(type(self))
        own = vars(self)
        vars(twin).update({name: own[name] for name in self.__dataclass_fields__}, **children)
        return twin

    def fresh(self, **changes: Any) -> Self:
        """A changed copy that counts as another statement."""
        return replace(self, uid=object(), **changes)


@node
class BufferStore(Stmt):
    buffer: Buffer
    value: PrimExpr
    indices: tuple[PrimExpr, ...]

    def __post_init__(self) -> None:
        indices = self.buffer.checked_indices(self.indices)
        self.__dict__.update(indices=indices, value=ops.cast(self.value, self.buffer.access_dtype(indices)))

    @cached_attribute
    def target(self) -> BufferLoad:
        """The load of the element that this statement writes."""
        return BufferLoad(self.buffer, self.indices)


@node
class Evaluate(Stmt):
    """Evaluate an expression for the effects of its opaque calls."""

    value: PrimExpr

    def __post_init__(self) -> None:
        self.__dict__["value"] = ops.convert(self.value)


@node
class AssertStmt(Stmt):
    """Stop the run with an error unless the condition holds."""

    condition: PrimExpr
    message: str


@node
class SeqStmt(Stmt):
    """Two or more statements, none of them a SeqStmt. Build one with `sequence`."""

    seq: tuple[Stmt, ...]

    @property
    def children(self) -> tuple[Stmt, ...]:
        return self.seq

    def with_children(self, children: Sequence[Stmt]) -> Stmt:
        return sequence(children)

    def __getitem__(self, index: int) -> Stmt:
        return self.seq[index]

    def __iter__(self) -> Iterator[Stmt]:
        return iter(self.seq)

    def __len__(self) -> int:
        return len(self.seq)


def is_no_op(stmt: Stmt) -> bool:
    return isinstance(stmt, Evaluate) and ops.as_int(stmt.value) is not None


def statements(stmt: Stmt) -> tuple[Stmt, ...]:
    """The parts of a sequence, or else the statement alone."""
    return stmt.seq if isinstance(stmt, SeqStmt) else (stmt,)


def sequence(stmts: Iterable[Stmt] = ()) -> Stmt:
    """One statement that runs these in order; a no-op if there are none."""
    flat: list[Stmt] = []
    for stmt in stmts:
        if type(stmt) is SeqStmt:
            flat += stmt.seq
        elif type(stmt) is not Evaluate or not is_no_op(stmt):
            flat.append(stmt)
    return SeqStmt(tuple(flat)) if len(flat) > 1 else flat[0] if flat else Evaluate(ops.const(0))


class ForKind(IntEnum):
    SERIAL = 0
    PARALLEL = 1
    VECTORIZED = 2
    UNROLLED = 3
    THREAD_BINDING = 4


@node
class For(Stmt):
    """A loop with a step of one. The parser rewrites other steps into this form."""

    loop_var: Var
    min: PrimExpr
    extent: PrimExpr
    kind: ForKind
    body: Stmt
    thread_binding: str | None = None
    annotations: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        dtype = self.loop_var.dtype
        self.__dict__.update(min=ops.cast(self.min, dtype), extent=ops.cast(self.extent, dtype))

    @cached_attribute
    def range(self) -> Range:
        return Range(self.min, self.extent)

    def with_children(self, children: Sequence[Stmt]) -> Stmt:
        return self._around(body=children[0], range=self.range)

    @property
    def is_unordered(self) -> bool:
        """Whether the loop claims that its iterations can run at the same time."""
        return self.kind not in (ForKind.SERIAL, ForKind.UNROLLED)


def serial(var: Var, extent: Operand, body: Stmt | None = None) -> For:
    """A plain loop from zero."""
    return For(var, ops.const(0), ops.convert(extent), ForKind.SERIAL, sequence() if body is None else body)


def nest(loops: Sequence[For], body: Stmt) -> Stmt:
    """`body` inside these loops, outermost first, in place of what they held."""
    for loop in reversed(loops):
        body = loop.with_children([body])
    return body


def perfect_nest(stmt: Stmt) -> tuple[list[For], Stmt]:
    """The loops that each hold just the next, and what the last holds."""
    loops = []
    while isinstance(stmt, For):
        loops.append(stmt)
        stmt = stmt.body
    return loops, stmt


def plain_nest(stmt: Stmt) -> tuple[list[For], Stmt]:
    """The same, as far as the bounds of the loops load nothing. Most analyses pass such a nest in one step."""
    loops = []
    while isinstance(stmt, For) and stmt.min.is_pure and stmt.extent.is_pure:
        loops.append(stmt)
        stmt = stmt.body
    return loops, stmt


@node
class While(Stmt):
    condition: PrimExpr
    body: Stmt


@node
class IfThenElse(Stmt):
    condition: PrimExpr
    then_case: Stmt
    else_case: Stmt | None = None

    @property
    def children(self) -> tuple[Stmt, ...]:
        return (self.then_case,) if self.else_case is None else (self.then_case, self.else_case)

    def with_children(self, children: Sequence[Stmt]) -> Stmt:
        return replace(self, then_case=children[0], else_case=children[1] if len(children) > 1 else None)


def guarded(condition: PrimExpr, body: Stmt) -> Stmt:
    return body if ops.as_int(condition) == 1 else IfThenElse(condition, body)


@node
class LetStmt(Stmt):
    var: Var
    value: PrimExpr
    body: Stmt


@node
class AttrStmt(Stmt):
    """A note on its body, such as a pragma."""

    node: Any
    attr_key: str
    value: PrimExpr
    body: Stmt


@node
class Allocate(Stmt):
    """Memory for `buffer` that lasts while the body runs, and starts undefined."""

    buffer: Buffer
    body: Stmt


@node
class DeclBuffer(Stmt):
    """`buffer` as another view of the memory that its `data` points to."""

    buffer: Buffer
    body: Stmt


class AxisKind(IntEnum):
    SPATIAL = 0
    THREAD = 1
    REDUCE = 2
    SCAN = 3
    OPAQUE = 4


@node
class IterVar(Node):
    """An axis of a block."""

    dom: Range
    var: Var
    iter_type: AxisKind

    DataPar, ThreadIndex, CommReduce, Ordered, Opaque = AxisKind

    @property
    def is_reduce(self) -> bool:
        return self.iter_type == AxisKind.REDUCE

    def as_expr(self) -> PrimExpr:
        return self.var


@node
class MatchBufferRegion(Node):
    """`buffer` as a window onto `source`. It also binds the variables in its shape, strides and offset."""

    buffer: Buffer
    source: BufferRegion


@node
class Block(Stmt):
    """A computation over its own axes, apart from the loops that happen to drive it.

    `init` runs before the body at the instances where every reduce axis is at the start of its domain.
    """

    iter_vars: tuple[IterVar, ...]
    reads: tuple[BufferRegion, ...]
    writes: tuple[BufferRegion, ...]
    name_hint: str
    body: Stmt
    init: Stmt | None = None
    alloc_buffers: tuple[Buffer, ...] = ()
    match_buffers: tuple[MatchBufferRegion, ...] = ()
    annotations: Mapping[str, Any] = field(default_factory=dict)

    @property
    def children(self) -> tuple[Stmt, ...]:
        return (self.body,) if self.init is None else (self.init, self.body)

    def with_children(self, children: Sequence[Stmt]) -> Stmt:
        return self._around(init=children[0] if len(children) > 1 else None, body=children[-1])

    @cached_attribute
    def init_condition(self) -> PrimExpr:
        return ops.all_of(axis.var.equal(axis.dom.min) for axis in self.iter_vars if axis.is_reduce)


@node
class BlockRealize(Stmt):
    """Run the instance of `block` whose axes equal `iter_values`, if `predicate` holds."""

    iter_values: tuple[PrimExpr, ...]
    predicate: PrimExpr
    block: Block

    def __post_init__(self) -> None:
        pairs = zip(self.iter_values, self.block.iter_vars, strict=True)
        values = tuple([ops.cast(value, axis.var.dtype) for value, axis in pairs])
        self.__dict__.update(iter_values=values, predicate=ops.condition(self.predicate))

    @property
    def children(self) -> tuple[Stmt, ...]:
        return (self.block,)

    def with_children(self, children: Sequence[Stmt]) -> Stmt:
        block = children[0]
        return self._around(block=block) if isinstance(block, Block) else block

    @cached_attribute
    def bindings(self) -> Mapping[Var, PrimExpr]:
        return {axis.var: value for axis, value in zip(self.block.iter_vars, self.iter_values, strict=True)}


def root_block(body: Stmt, alloc_buffers: Iterable[Buffer] = ()) -> BlockRealize:
    """The block that holds a function's temporaries and loop nests."""
    return BlockRealize((), ops.const(True), Block((), (), (), "root", body, alloc_buffers=tuple(alloc_buffers)))
