"""A long function falls into sections, since LLVM's time and ours grow faster than the length of one."""

from __future__ import annotations

from collections.abc import Sequence

from tvmlite.analysis.memory import touched
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import Allocate, AttrStmt, Stmt, sequence, statements
from tvmlite.ir.traversal import with_children
from tvmlite.lowering.marks import SECTION

_SECTION_STATEMENTS = 32


def cut_into_sections(func: PrimFunc) -> PrimFunc:
    return func.with_body(_cut(func.body))


def _cut(stmt: Stmt) -> Stmt:
    body, buffers = stmt, []
    while isinstance(body, Allocate) and all(size.is_pure for size in body.buffer.shape):
        buffers.append(body.buffer)
        body = body.body
    if len(statements(body)) > _SECTION_STATEMENTS:
        return _halved(statements(body), buffers)
    return with_children(stmt, [_cut(stmt.body)]) if isinstance(stmt, AttrStmt) else stmt


def _halved(parts: Sequence[Stmt], buffers: Sequence[Buffer]) -> Stmt:
    """A temporary that only one half uses moves into it, so a chain of n stages holds about log n at a time."""
    if len(parts) <= _SECTION_STATEMENTS:
        return AttrStmt(None, SECTION, ops.const(1), _allocating(buffers, sequence(parts)))
    halves = parts[: len(parts) // 2], parts[len(parts) // 2 :]
    first, second = (frozenset().union(*[touched(part).all for part in half]) for half in halves)
    body = sequence(
        _halved(half, [buffer for buffer in buffers if buffer.data in own])
        for half, own in zip(halves, (first - second, second - first), strict=True)
    )
    return _allocating([buffer for buffer in buffers if (buffer.data in first) == (buffer.data in second)], body)


def _allocating(buffers: Sequence[Buffer], body: Stmt) -> Stmt:
    for buffer in reversed(buffers):
        body = Allocate(buffer, body)
    return body
