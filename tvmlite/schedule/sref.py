"""A statement together with the path that leads to it.

Statements are frozen and do not know their parents. An sref is found by descending from the root, guided
by a summary cached on each node. A rewrite rebuilds only that path, so all other summaries stay valid.
"""

from __future__ import annotations

from collections.abc import Iterator, Set
from dataclasses import dataclass
from typing import Generic, TypeVar, cast

from tvmlite.analysis.context import Context, function_context
from tvmlite.arith.analyzer import Analyzer
from tvmlite.ir.expr import Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.node import cached_attribute, cached_on_node
from tvmlite.ir.stmt import (
    Allocate,
    Block,
    BlockRealize,
    DeclBuffer,
    For,
    LetStmt,
    SeqStmt,
    Stmt,
    perfect_nest,
    statements,
)
from tvmlite.ir.traversal import walk

S = TypeVar("S", bound=Stmt, covariant=True)


def _own_keys(stmt: Stmt) -> tuple[object, ...]:
    return (stmt.uid,) if isinstance(stmt, For) else (stmt.uid, stmt.name_hint) if isinstance(stmt, Block) else ()


@cached_on_node
def keys_within(stmt: Stmt) -> frozenset[object]:
    """What the loops and blocks in `stmt` can be found by: their uids, and the blocks' names."""
    loops, body = perfect_nest(stmt)
    if loops:
        return keys_within(body).union([loop.uid for loop in loops])
    return frozenset(_own_keys(stmt)).union(*_keys_of_children(stmt))


@cached_on_node
def _keys_of_children(stmt: Stmt) -> list[frozenset[object]]:
    return list(map(keys_within, stmt.children))


@dataclass(eq=False)
class StmtSRef(Generic[S]):
    stmt: S
    above: StmtSRef[Stmt] | None  # of any kind; TVM's `parent` is the next loop or block
    position: int  # among the children of the statement above
    start: Context  # of the root

    def child(self, position: int) -> StmtSRef[Stmt]:
        return StmtSRef(self.stmt.children[position], self, position, self.start)

    def find(self, key: object) -> Iterator[StmtSRef[Stmt]]:
        pending: list[StmtSRef[Stmt]] = [self]
        while pending:
            sref = pending.pop()
            if key in _own_keys(sref.stmt):
                yield sref
            if len(children := sref.stmt.children) == 1:  # there is no choice to make, so no summary is needed
                pending.append(StmtSRef(children[0], sref, 0, self.start))
            else:
                pending += [sref.child(n) for n, keys in enumerate(_keys_of_children(sref.stmt)) if key in keys][::-1]

    def outward(self) -> Iterator[StmtSRef[Stmt]]:
        """The srefs around this one, innermost first."""
        sref = self.above
        while sref is not None:
            yield sref
            sref = sref.above

    def is_within(self, outer: Stmt) -> bool:
        return any(sref.stmt.uid is outer.uid for sref in self.outward())

    @cached_attribute
    def scope(self) -> StmtSRef[Block] | None:
        """The innermost block around this sref."""
        return next((cast("StmtSRef[Block]", sref) for sref in self.outward() if isinstance(sref.stmt, Block)), None)

    @cached_attribute
    def loops(self) -> list[For]:
        """The loops around this sref within its scope, outermost first."""
        found: list[For] = []
        for sref in self.outward():
            if isinstance(sref.stmt, Block):
                break
            found += [sref.stmt] if isinstance(sref.stmt, For) else []
        return found[::-1]

    @property
    def realize(self) -> BlockRealize:
        """The bindings of the block at this sref."""
        assert self.above is not None and isinstance(self.above.stmt, BlockRealize)
        return self.above.stmt

    @cached_attribute
    def context(self) -> Context:
        sref: StmtSRef[Stmt] = self
        loops: list[For] = []
        while sref.above is not None and isinstance(sref.above.stmt, For):
            loops.insert(0, sref.above.stmt)
            sref = sref.above
        if loops:
            return sref.context.inside(loops)
        return self.start if self.above is None else self.above.context.within(self.above.stmt, self.position)

    @property
    def known(self) -> Analyzer:
        """What holds of the variables here."""
        return self.context.as_written

    def alone(self) -> StmtSRef[Stmt]:
        """The largest statement within the scope that holds nothing but this one."""
        sref: StmtSRef[Stmt] = self
        while sref.above is not None and isinstance(sref.above.stmt, For | BlockRealize):
            sref = sref.above
        return sref

    def left_behind(self, destination: StmtSRef[Stmt], used: Set[Var]) -> list[str]:
        """The names of the variables and buffers, among `used`, that are defined here but not at `destination`."""
        names = []
        for stmt in [sref.stmt for sref in self.outward() if not destination.is_within(sref.stmt)]:
            if isinstance(stmt, For | LetStmt):
                var = stmt.loop_var if isinstance(stmt, For) else stmt.var
                names += [var.name] if var in used else []
            elif isinstance(stmt, Allocate | DeclBuffer) and stmt.buffer.data in used:
                names.append(stmt.buffer.name)
        return names

    def inner_body(self) -> StmtSRef[Stmt]:
        """The body of this loop or block, inside any allocations and views that it starts with, such as a table."""
        body = self.child(len(self.stmt.children) - 1)
        while isinstance((parts := statements(body.stmt) or [body.stmt])[-1], Allocate | DeclBuffer):
            if any(isinstance(stmt, Block) for part in parts[:-1] for stmt in walk(part)):
                break
            body = body.child(len(body.stmt.children) - 1)
        return body

    def path_from(self, outer: Stmt) -> StmtSRef[Stmt]:
        """The statement in the body of `outer` that holds this sref."""
        path: list[StmtSRef[Stmt]] = [self, *self.outward()]
        depth = next(n for n, sref in enumerate(path) if sref.stmt.uid is outer.uid)
        return path[depth - 2 if isinstance(path[depth - 1].stmt, SeqStmt) else depth - 1]

    def replaced(self, new: Stmt) -> Stmt:
        """The whole tree with `new` at this sref."""
        sref: StmtSRef[Stmt] = self
        while (parent := sref.above) is not None:
            children = parent.stmt.children
            new = parent.stmt.with_children((*children[: sref.position], new, *children[sref.position + 1 :]))
            sref = parent
        return new


@cached_on_node
def child_blocks(stmt: Stmt) -> tuple[BlockRealize, ...]:
    """The blocks in `stmt` that no other block in it encloses."""
    return tuple(
        b for child in stmt.children for b in ((child,) if isinstance(child, BlockRealize) else child_blocks(child))
    )


def body_blocks(stmt: Block | For) -> tuple[BlockRealize, ...]:
    """The child blocks that are not in an init."""
    return (stmt.body,) if isinstance(stmt.body, BlockRealize) else child_blocks(stmt.body)


def root_sref(func: PrimFunc) -> StmtSRef[Stmt]:
    return StmtSRef(func.body, None, 0, function_context(func))
