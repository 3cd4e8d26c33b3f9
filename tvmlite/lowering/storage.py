"""Temporaries that are never in use together take turns in one piece of memory, which then stays in cache."""

from __future__ import annotations

from dataclasses import dataclass

from tvmlite.analysis.memory import hands_out_pointers, touched
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import Allocate, DeclBuffer, Stmt, statements
from tvmlite.ir.traversal import Rewriter, walk, with_children

_LEAST_BYTES = 4096  # a smaller one may live in registers


@dataclass
class _Slot:
    tenants: list[Buffer]
    free_from: int


def share_storage(func: PrimFunc) -> PrimFunc:
    """The buffers are flat by now."""
    return func if hands_out_pointers(func.body) else func.with_body(_shared(func.body))


def _shared(stmt: Stmt) -> Stmt:
    buffers, body = list[Buffer](), stmt
    while isinstance(body, Allocate):
        buffers.append(body.buffer)
        body = body.body
    body = with_children(body, [_shared(child) for child in body.children])
    large = [buffer for buffer in buffers if _length(buffer) * dtypes.size_in_bytes(buffer.dtype) >= _LEAST_BYTES]
    has_views = len(large) > 1 and any(isinstance(part, DeclBuffer) for part in walk(body))
    moved: dict[Buffer, Buffer] = {}
    for slot in _slots(large, body) if len(large) > 1 and not has_views else ():
        moved |= dict.fromkeys(slot.tenants, max(slot.tenants, key=_length))
    body = Rewriter(buffers=moved).stmt(body) if moved else body
    for buffer in reversed([buffer for buffer in buffers if moved.get(buffer, buffer) is buffer]):
        body = Allocate(buffer, body)
    return body


def _slots(buffers: list[Buffer], body: Stmt) -> list[_Slot]:
    used = [touched(part).all for part in statements(body)]
    lives = {buffer: [n for n, memory in enumerate(used) if buffer.data in memory] or [0] for buffer in buffers}
    slots: list[_Slot] = []
    for buffer in sorted(buffers, key=lambda own: lives[own][0]):
        free = [s for s in slots if s.free_from <= lives[buffer][0] and s.tenants[0].dtype == buffer.dtype]
        slot = max(free, key=lambda own: own.free_from, default=_Slot([], 0))
        slots += [] if slot.tenants else [slot]
        slot.tenants.append(buffer)
        slot.free_from = lives[buffer][-1] + 1
    return slots


def _length(buffer: Buffer) -> int:
    return ops.as_int(buffer.shape[0]) or 0
