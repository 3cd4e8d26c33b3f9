"""Which memory a statement touches. Memory is named by its `data` variable, which all views of it share."""

from __future__ import annotations

from collections.abc import Set
from typing import NamedTuple

from tvmlite.ir import ops
from tvmlite.ir.buffer import READ_MASK, WRITE_MASK, Buffer
from tvmlite.ir.expr import BufferLoad, Call, Var
from tvmlite.ir.node import cached_on_node
from tvmlite.ir.stmt import Allocate, Block, BufferStore, LetStmt, Stmt, plain_nest
from tvmlite.ir.traversal import loads_in, own_expressions, subexpressions


class Touched(NamedTuple):
    reads: frozenset[Var]
    writes: frozenset[Var]
    all: frozenset[Var]
    windows: tuple[tuple[Var, Var], ...]  # those declared inside, and pointers, with their sources, inner ones first


@cached_on_node
def pointers(stmt: Stmt) -> dict[Var, int]:
    """The memory whose address `stmt` itself hands out, with a mask of what may be done through it."""
    masks: dict[Var, int] = {}
    parts = list(subexpressions(*[e for e in own_expressions(stmt) if not e.is_pure or e.dtype == "handle"]))
    for part in parts:
        if isinstance(part, Call) and part.op == "tvm_access_ptr" and isinstance(data := part.args[1], Var):
            masks[data] = masks.get(data, 0) | (ops.as_int(part.args[-1]) or READ_MASK | WRITE_MASK)
    for part in parts:
        if isinstance(part, Call) and part.op == "address_of" and isinstance(part.args[0], BufferLoad):
            masks[part.args[0].buffer.data] = READ_MASK | WRITE_MASK
        elif isinstance(part, Var) and part.dtype == "handle":
            masks.setdefault(part, READ_MASK | WRITE_MASK)
    return masks


@cached_on_node
def hands_out_pointers(stmt: Stmt) -> bool:
    _, stmt = plain_nest(stmt)
    return any(map(hands_out_pointers, stmt.children)) or bool(pointers(stmt))


@cached_on_node
def touched(stmt: Stmt) -> Touched:
    """The memory that `stmt` may read and write, found from what it does rather than what it declares."""
    loops, body = plain_nest(stmt)
    if loops:
        return touched(body)
    inner = touched_by_children(stmt)
    own = own_expressions(stmt)
    if len(inner) == 1 and not isinstance(stmt, Block) and all(e.is_pure and e.dtype != "handle" for e in own):
        return inner[0]
    reads = {load.buffer.data for load in loads_in(*own)}
    writes = {stmt.buffer.data} if isinstance(stmt, BufferStore) else set()
    reads.update([data for data, mask in pointers(stmt).items() if mask & READ_MASK], *[t.reads for t in inner])
    writes.update([data for data, mask in pointers(stmt).items() if mask & WRITE_MASK], *[t.writes for t in inner])
    windows = [pair for t in inner for pair in t.windows]
    if isinstance(stmt, LetStmt) and stmt.var.dtype == "handle":
        windows += [(stmt.var, source) for source in pointers(stmt)]
    for window in reversed(stmt.match_buffers) if isinstance(stmt, Block) else ():
        windows.append((window.buffer.data, window.source.buffer.data))
        for memory in (reads, writes):
            if window.buffer.data in memory:
                memory.add(window.source.buffer.data)
    return Touched(frozenset(reads), frozenset(writes), frozenset(reads | writes), tuple(windows))


@cached_on_node
def touched_by_children(stmt: Stmt) -> list[Touched]:
    return list(map(touched, stmt.children))


@cached_on_node
def allocated_by(stmt: Stmt) -> dict[Var, Buffer]:
    """The buffers that `stmt` itself allocates, by their memory."""
    buffers = stmt.alloc_buffers if isinstance(stmt, Block) else (stmt.buffer,) if isinstance(stmt, Allocate) else ()
    return {buffer.data: buffer for buffer in buffers}


def with_sources(memories: Set[Var], around: Stmt) -> set[Var]:
    """`memories`, and what lies beneath those that are windows declared in `around`.

    `touched` cannot see through a window that is declared outside the statement it is given.
    """
    found = set(memories)
    for window, source in touched(around).windows:
        if window in found:
            found.add(source)
    return found


def has_second_names(stmt: Stmt) -> bool:
    """Whether some memory may be reached through a window or a pointer."""
    return bool(touched(stmt).windows) or hands_out_pointers(stmt)
