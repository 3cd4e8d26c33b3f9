"""A statement together with the path that leads to it.

Statements are frozen and do not know their parents. A site is found by descending from the root, guided
by a summary cached on each node. A rewrite rebuilds only that path, so all other summaries stay valid.
"""

from __future__ import annotations

from collections.abc import Iterator, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar, cast

from tvmlite.analysis.memory import touched
from tvmlite.arith.analyzer import Analyzer, negated
from tvmlite.ir.expr import Var
from tvmlite.ir.node import cached_on_node
from tvmlite.ir.stmt import Allocate, Block, BlockRealize, DeclBuffer, For, IfThenElse, LetStmt, SeqStmt, Stmt

S = TypeVar("S", bound=Stmt, covariant=True)

UNORDERED = object()  # the key of every parallel, vectorized or bound loop
WINDOWED = object()  # and of every block with a match_buffer
UNTRACKED = object()  # and of what names a buffer without touching it: a decl_buffer, or a block's idle claim


@cached_on_node
def _own_keys(stmt: Stmt) -> tuple[object, ...]:
    if isinstance(stmt, For):
        return (stmt.uid, UNORDERED) if stmt.is_unordered else (stmt.uid,)
    if isinstance(stmt, Block):
        is_idle = any(region.buffer.data not in touched(stmt).all for region in (*stmt.reads, *stmt.writes))
        return (stmt.uid, stmt.name_hint, *[WINDOWED] * bool(stmt.match_buffers), *[UNTRACKED] * is_idle)
    return (UNTRACKED,) if isinstance(stmt, DeclBuffer) else ()


@cached_on_node
def keys_within(stmt: Stmt) -> frozenset[object]:
    """What the loops and blocks in `stmt` can be found by: their uids, and the blocks' names."""
    return frozenset(_own_keys(stmt)).union(*_keys_of_children(stmt))


@cached_on_node
def _keys_of_children(stmt: Stmt) -> list[frozenset[object]]:
    return list(map(keys_within, stmt.children))


@dataclass(frozen=True, eq=False)
class Site(Generic[S]):
    stmt: S
    parent: Site[Stmt] | None
    position: int  # among the parent's children
    outermost: Analyzer

    def child(self, position: int) -> Site[Stmt]:
        return Site(self.stmt.children[position], self, position, self.outermost)

    def find(self, key: object) -> Iterator[Site[Stmt]]:
        if key in _own_keys(self.stmt):
            yield self
        for position in [n for n, keys in enumerate(_keys_of_children(self.stmt)) if key in keys]:
            yield from self.child(position).find(key)

    def outward(self) -> Iterator[Site[Stmt]]:
        """The sites around this one, innermost first."""
        site = self.parent
        while site is not None:
            yield site
            site = site.parent

    def is_within(self, outer: Stmt) -> bool:
        return any(site.stmt.uid is outer.uid for site in self.outward())

    @cached_property
    def scope(self) -> Site[Block] | None:
        """The innermost block around this site."""
        return next((cast("Site[Block]", site) for site in self.outward() if isinstance(site.stmt, Block)), None)

    @cached_property
    def loops(self) -> list[For]:
        """The loops around this site within its scope, outermost first."""
        found: list[For] = []
        for site in self.outward():
            if isinstance(site.stmt, Block):
                break
            found += [site.stmt] if isinstance(site.stmt, For) else []
        return found[::-1]

    @property
    def realize(self) -> BlockRealize:
        """The bindings of the block at this site."""
        assert self.parent is not None and isinstance(self.parent.stmt, BlockRealize)
        return self.parent.stmt

    @cached_property
    def known(self) -> Analyzer:
        """What holds of the variables here."""
        if self.parent is None:
            return self.outermost
        known, around = self.parent.known, self.parent.stmt
        match around:
            case For():
                return known.inside(around)
            case IfThenElse():
                return known.assuming(negated(around.condition) if self.position else around.condition)
            case LetStmt():
                return known.with_value(around.var, around.value)
            case Block():
                for var, value in self.parent.realize.bindings.items():
                    known = known.with_value(var, value)
            case BlockRealize():
                return known.assuming(around.predicate)
        return known

    def alone(self) -> Site[Stmt]:
        """The largest statement within the scope that holds nothing but this one."""
        site: Site[Stmt] = self
        while site.parent is not None and isinstance(site.parent.stmt, For | BlockRealize):
            site = site.parent
        return site

    def left_behind(self, destination: Site[Stmt], used: Set[Var]) -> list[str]:
        """The names of the variables and buffers, among `used`, that are defined here but not at `destination`."""
        names = []
        for stmt in [site.stmt for site in self.outward() if not destination.is_within(site.stmt)]:
            if isinstance(stmt, For | LetStmt):
                var = stmt.loop_var if isinstance(stmt, For) else stmt.var
                names += [var.name] if var in used else []
            elif isinstance(stmt, Allocate | DeclBuffer) and stmt.buffer.data in used:
                names.append(stmt.buffer.name)
        return names

    def path_from(self, outer: Stmt) -> Site[Stmt]:
        """The statement in the body of `outer` that holds this site."""
        path: list[Site[Stmt]] = [self, *self.outward()]
        depth = next(n for n, site in enumerate(path) if site.stmt.uid is outer.uid)
        return path[depth - 2 if isinstance(path[depth - 1].stmt, SeqStmt) else depth - 1]

    def replaced(self, new: Stmt) -> Stmt:
        """The whole tree with `new` at this site."""
        site: Site[Stmt] = self
        while (parent := site.parent) is not None:
            children = parent.stmt.children
            new = parent.stmt.with_children((*children[: site.position], new, *children[site.position + 1 :]))
            site = parent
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
