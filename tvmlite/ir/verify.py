"""The rules that a whole function must keep. Each node checks its own operands when it is made."""

from __future__ import annotations

from collections.abc import Iterable

from tvmlite.error import InvalidIRError
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import BufferLoad, PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.node import room_to_recurse
from tvmlite.ir.stmt import Allocate, Block, BufferStore, DeclBuffer, For, LetStmt, Stmt
from tvmlite.ir.traversal import layout_expressions, ordered_vars, own_expressions, subexpressions


def size_vars(func: PrimFunc) -> list[Var]:
    """The variables that stand alone in a parameter's shape, strides or offset, and so come from the arguments."""
    found = [expr for buffer in func.buffers for expr in layout_expressions(buffer) if isinstance(expr, Var)]
    return ordered_vars(*found)


def verify(func: PrimFunc) -> None:
    """Raise InvalidIRError unless all that is used is in scope, and each loop and block stands in one place."""
    verifier = _Verifier()
    verifier.in_scope |= {*func.params, *size_vars(func), *func.buffers, *[buffer.data for buffer in func.buffers]}
    for buffer in func.buffers:
        verifier.uses(layout_expressions(buffer), f"the shape of {buffer.name}")
    with room_to_recurse():
        verifier.stmt(func.body, "the function")


class _Verifier:
    def __init__(self) -> None:
        self.in_scope: set[Var | Buffer] = set()
        self.placed: set[object] = set()

    def require(self, used: Var | Buffer, place: str) -> None:
        if used not in self.in_scope:
            kind = "variable" if isinstance(used, Var) else "buffer"
            raise InvalidIRError(f"{place} uses the {kind} {used.name}, which nothing there defines")

    def uses(self, exprs: Iterable[PrimExpr], place: str) -> None:
        for expr in subexpressions(*exprs):
            if isinstance(expr, Var | BufferLoad):
                self.require(expr.buffer if isinstance(expr, BufferLoad) else expr, place)

    def stmt(self, stmt: Stmt, place: str) -> None:
        if isinstance(stmt, For | Block):
            if stmt.uid in self.placed:
                raise InvalidIRError(f"one loop or block object stands twice in {place}")
            self.placed.add(stmt.uid)
        if isinstance(stmt, Block):
            place = f"block {stmt.name_hint}"
        else:
            self.uses(own_expressions(stmt), place)
        if isinstance(stmt, BufferStore):
            self.require(stmt.buffer, place)
        declared = {name for name in _declarations(stmt) if name not in self.in_scope}
        self.in_scope |= declared
        if isinstance(stmt, Block):
            regions = [*stmt.reads, *stmt.writes, *[match.source for match in stmt.match_buffers]]
            for region in regions:
                self.require(region.buffer, place)
            ranges = [*[axis.dom for axis in stmt.iter_vars], *[part for region in regions for part in region.region]]
            self.uses([bound for part in ranges for bound in (part.min, part.extent)], place)
        for buffer in declared:
            if isinstance(buffer, Buffer):
                self.uses([*buffer.shape, *buffer.strides, buffer.data], f"buffer {buffer.name}")
        for child in stmt.children:
            self.stmt(child, place)
        self.in_scope -= declared


def _declarations(stmt: Stmt) -> list[Var | Buffer]:
    match stmt:
        case For():
            return [stmt.loop_var]
        case LetStmt():
            return [stmt.var]
        case Allocate():
            return [stmt.buffer, stmt.buffer.data]
        case DeclBuffer():
            return [stmt.buffer]
        case Block():
            windows = [match.buffer for match in stmt.match_buffers]
            buffers = [*stmt.alloc_buffers, *windows]
            matched = [expr for buffer in windows for expr in layout_expressions(buffer) if isinstance(expr, Var)]
            return [*[axis.var for axis in stmt.iter_vars], *buffers, *[buffer.data for buffer in buffers], *matched]
    return []
