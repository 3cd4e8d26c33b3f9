"""Walking and rewriting trees. A rewrite returns the very same node wherever nothing changed."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer, BufferRegion, Range
from tvmlite.ir.expr import BinaryOp, BufferLoad, Cast, Operand, PrimExpr, Var
from tvmlite.ir.node import Node, cached_on_node
from tvmlite.ir.stmt import (
    Allocate,
    AssertStmt,
    AttrStmt,
    Block,
    BlockRealize,
    BufferStore,
    DeclBuffer,
    Evaluate,
    For,
    IfThenElse,
    LetStmt,
    Stmt,
    While,
    perfect_nest,
)

N = TypeVar("N", bound=Node)


def walk(stmt: Stmt) -> Iterator[Stmt]:
    """Every statement in `stmt`, parents first."""
    pending = [stmt]
    while pending:
        yield (current := pending.pop())
        pending += reversed(current.children)


def loops_and_blocks(stmt: Stmt) -> tuple[For | Block, ...]:
    """The same, of the statements that a schedule has handles for."""
    loops, body = perfect_nest(stmt)
    return (*loops, body, *_named_below(body)) if isinstance(body, Block) else (*loops, *_named_below(body))


@cached_on_node
def _named_below(stmt: Stmt) -> tuple[For | Block, ...]:
    return tuple([part for child in stmt.children for part in loops_and_blocks(child)])


def subexpressions(*exprs: PrimExpr, skips_pure: bool = False) -> Iterator[PrimExpr]:
    """Each distinct subexpression once, parents first and left to right."""
    pending, seen = list(reversed(exprs)), set()
    while pending:
        if (current := pending.pop()) not in seen and not (skips_pure and current.is_pure):
            seen.add(current)
            yield current
            pending += reversed(current.operands)


def loads_in(*exprs: PrimExpr) -> list[BufferLoad]:
    return [part for part in subexpressions(*exprs, skips_pure=True) if isinstance(part, BufferLoad)]


def ordered_vars(*exprs: PrimExpr) -> list[Var]:
    return [part for part in subexpressions(*exprs) if isinstance(part, Var)]


def own_expressions(stmt: Stmt) -> tuple[PrimExpr, ...]:
    """The expressions that `stmt` itself evaluates, leaving out those of its children."""
    find = _OWN_EXPRESSIONS.get(type(stmt))
    return find(stmt) if find else ()


_OWN_EXPRESSIONS: dict[type[Stmt], Callable[[Any], tuple[PrimExpr, ...]]] = {
    For: operator.attrgetter("min", "extent"),
    BufferStore: lambda store: (store.value, *store.indices),
    BlockRealize: lambda realize: (*realize.iter_values, realize.predicate),
    Block: lambda block: tuple([part.min for window in block.match_buffers for part in window.source.region]),
    **dict.fromkeys([Evaluate, LetStmt], lambda stmt: (stmt.value,)),
    **dict.fromkeys([IfThenElse, While, AssertStmt], lambda stmt: (stmt.condition,)),
}


def with_own_expressions(stmt: Stmt, change: Callable[[PrimExpr], PrimExpr]) -> Stmt:
    """`stmt` with each expression that it evaluates and that loads or calls changed as a whole."""
    changed = {expr: change(expr) for expr in dict.fromkeys(own_expressions(stmt)) if not expr.is_pure}
    return Replacer(changed).header(stmt) if changed else stmt


def all_expressions(stmt: Stmt) -> Iterator[PrimExpr]:
    """Each distinct expression that is evaluated anywhere in `stmt`."""
    return subexpressions(*[expr for part in walk(stmt) for expr in own_expressions(part)])


def layout_expressions(buffer: Buffer) -> tuple[PrimExpr, ...]:
    return *buffer.shape, *buffer.strides, buffer.elem_offset


@cached_on_node
def vars_used(stmt: Stmt) -> frozenset[Var]:
    """The variables that `stmt` evaluates, bound inside it or not."""
    own = [expr.vars for expr in own_expressions(stmt)]
    return frozenset().union(*own, *[vars_used(child) for child in stmt.children])


def unchanged(old: Any, new: Any) -> bool:
    if isinstance(old, tuple):
        return len(old) == len(new) and all(map(operator.is_, old, new))
    return old is new


def updated(node: N, **fields: Any) -> N:
    """`dataclasses.replace`, but the node itself if no field changes."""
    for name, value in fields.items():
        if (old := getattr(node, name)) is not value and not unchanged(old, value):
            return replace(node, **fields)  # type: ignore[type-var]
    return node


def with_children(stmt: Stmt, children: Sequence[Stmt]) -> Stmt:
    return stmt if unchanged(stmt.children, children) else stmt.with_children(children)


def map_statements(stmt: Stmt, rewrite: Callable[[Stmt], Stmt]) -> Stmt:
    """Apply `rewrite` to every statement, children first."""
    return rewrite(with_children(stmt, [map_statements(child, rewrite) for child in stmt.children]))


def rebuilt(expr: PrimExpr, operands: Sequence[PrimExpr]) -> PrimExpr:
    """`expr` over other operands, with any constants that they bring folded."""
    if unchanged(expr.operands, operands):
        return expr
    if isinstance(expr, BinaryOp):
        return ops.binary(type(expr), operands[0], operands[1])
    if isinstance(expr, Cast) and operands[0].dtype == expr.value.dtype:
        return ops.cast(operands[0], expr.dtype)
    return expr.with_operands(operands)


class Rewriter:
    """Copies a tree. Subclasses override the methods for what they change.

    `variables` and `buffers` hold replacements, which apply to uses and to declarations alike.
    """

    def __init__(
        self, variables: Mapping[Var, Operand] | None = None, buffers: Mapping[Buffer, Buffer] | None = None
    ) -> None:
        self.buffers = dict(buffers) if buffers else {}
        self.variables: dict[Var, PrimExpr] = {}
        for old, new in self.buffers.items():
            self.variables[old.data] = new.data
        for var, value in variables.items() if variables else ():
            self.variables[var] = ops.cast(value, var.dtype)
        self._done: dict[PrimExpr, PrimExpr] = {}

    def expr(self, expr: PrimExpr) -> PrimExpr:
        if isinstance(expr, Var):
            return self.variables.get(expr, expr)
        if (done := self._done.get(expr)) is None:
            done = self._done[expr] = self.compound(expr)
        return done

    def compound(self, expr: PrimExpr) -> PrimExpr:
        """Rewrite an expression that is no variable. Called once for each distinct one."""
        if isinstance(expr, BinaryOp):
            a, b = self.expr(expr.a), self.expr(expr.b)
            return expr if a is expr.a and b is expr.b else ops.binary(type(expr), a, b)
        if isinstance(expr, BufferLoad):
            return BufferLoad(*self.access(expr.buffer, self.exprs(expr.indices)))
        if not expr.operands:
            return expr
        return rebuilt(expr, self.exprs(expr.operands))

    def exprs(self, exprs: Sequence[PrimExpr]) -> tuple[PrimExpr, ...]:
        return tuple([self.expr(expr) for expr in exprs])

    def access(self, buffer: Buffer, indices: tuple[PrimExpr, ...]) -> tuple[Buffer, tuple[PrimExpr, ...]]:
        """Where a load or store goes. The indices are already rewritten."""
        return self.buffers.get(buffer, buffer), indices

    def declare_var(self, var: Var) -> Var:
        new = self.variables.get(var, var)
        return new if isinstance(new, Var) else var

    def declare_buffer(self, buffer: Buffer) -> Buffer:
        if buffer not in self.buffers:
            self.buffers[buffer] = updated(
                buffer,
                shape=self.exprs(buffer.shape),
                strides=self.exprs(buffer.strides),
                elem_offset=self.expr(buffer.elem_offset),
                data=self.declare_var(buffer.data),
            )
        return self.buffers[buffer]

    def range(self, part: Range) -> Range:
        return updated(part, min=self.expr(part.min), extent=self.expr(part.extent))

    def region(self, region: BufferRegion) -> BufferRegion:
        ranges = tuple([self.range(part) for part in region.region])
        return updated(region, buffer=self.buffers.get(region.buffer, region.buffer), region=ranges)

    def stmt(self, stmt: Stmt) -> Stmt:
        stmt = self.header(stmt)
        return with_children(stmt, [self.stmt(child) for child in stmt.children])

    def header(self, stmt: Stmt) -> Stmt:
        """Rewrite all of a statement but its children."""
        match stmt:
            case BufferStore():
                buffer, indices = self.access(stmt.buffer, self.exprs(stmt.indices))
                return updated(stmt, buffer=buffer, indices=indices, value=self.expr(stmt.value))
            case For():
                start, extent = self.expr(stmt.min), self.expr(stmt.extent)
                return updated(stmt, min=start, extent=extent, loop_var=self.declare_var(stmt.loop_var))
            case LetStmt():
                return updated(stmt, value=self.expr(stmt.value), var=self.declare_var(stmt.var))
            case Evaluate() | AttrStmt():
                return updated(stmt, value=self.expr(stmt.value))
            case IfThenElse() | While() | AssertStmt():
                return updated(stmt, condition=self.expr(stmt.condition))
            case Allocate() | DeclBuffer():
                return updated(stmt, buffer=self.declare_buffer(stmt.buffer))
            case BlockRealize():
                return updated(stmt, iter_values=self.exprs(stmt.iter_values), predicate=self.expr(stmt.predicate))
            case Block():
                return self._block_header(stmt)
        return stmt

    def _block_header(self, block: Block) -> Block:
        return updated(
            block,
            iter_vars=tuple(
                [updated(axis, dom=self.range(axis.dom), var=self.declare_var(axis.var)) for axis in block.iter_vars]
            ),
            alloc_buffers=tuple([self.declare_buffer(buffer) for buffer in block.alloc_buffers]),
            match_buffers=tuple(
                [
                    updated(match, source=self.region(match.source), buffer=self.declare_buffer(match.buffer))
                    for match in block.match_buffers
                ]
            ),
            reads=tuple([self.region(region) for region in block.reads]),
            writes=tuple([self.region(region) for region in block.writes]),
        )


class Replacer(Rewriter):
    """Replaces whole subexpressions."""

    def __init__(self, replacements: Mapping[PrimExpr, PrimExpr]) -> None:
        super().__init__()
        self.replacements = replacements

    def expr(self, expr: PrimExpr) -> PrimExpr:
        return self.replacements[expr] if expr in self.replacements else super().expr(expr)


def substitute(expr: PrimExpr, values: Mapping[Var, Operand]) -> PrimExpr:
    """`expr` with variables replaced, all at once."""
    if expr.vars.isdisjoint(values):
        return expr
    if isinstance(expr, Var):
        return ops.cast(values[expr], expr.dtype)
    changes = {var: values[var] for var in expr.vars if values.get(var, var) is not var}
    return Rewriter(changes).expr(expr) if changes else expr


class Renewer(Rewriter):
    """Copies a tree with new loops, blocks, variables and buffers, so that both can stand in one function.

    A store keeps its `uid`: the copy is the same computation in another place.
    """

    def declare_var(self, var: Var) -> Var:
        self.variables[var] = new = var.fresh()
        self._done.clear()
        return new

    def declare_buffer(self, buffer: Buffer) -> Buffer:
        self.buffers.pop(buffer, None)
        return super().declare_buffer(buffer)

    def header(self, stmt: Stmt) -> Stmt:
        if isinstance(stmt, DeclBuffer):  # a view declares no memory of its own
            self.buffers[stmt.buffer] = Rewriter(self.variables).declare_buffer(stmt.buffer)
            return replace(stmt, buffer=self.buffers[stmt.buffer])
        stmt = super().header(stmt)
        return stmt.fresh() if isinstance(stmt, For | Block | BlockRealize) else stmt
