"""Blocks dissolve into plain statements: axes become their bindings, inits and predicates ifs, windows offsets."""

from __future__ import annotations

from dataclasses import replace

from tvmlite.analysis.context import window_indices
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer, BufferRegion
from tvmlite.ir.expr import Call, PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import (
    Allocate,
    AttrStmt,
    Block,
    BlockRealize,
    DeclBuffer,
    LetStmt,
    MatchBufferRegion,
    Stmt,
    guarded,
    sequence,
)
from tvmlite.ir.traversal import Rewriter, walk


def remove_blocks(func: PrimFunc) -> PrimFunc:
    return func.with_body(_Unblocker(Rewriter(), {}).stmt(func.body))


class _Unblocker(Rewriter):
    def __init__(self, outer: Rewriter, windows: dict[Buffer, MatchBufferRegion]) -> None:
        super().__init__()
        self.variables, self.buffers, self.windows = dict(outer.variables), dict(outer.buffers), dict(windows)

    def access(self, buffer: Buffer, indices: tuple[PrimExpr, ...]) -> tuple[Buffer, tuple[PrimExpr, ...]]:
        if window := self.windows.get(buffer):
            return window.source.buffer, tuple(window_indices(window, indices))
        return super().access(buffer, indices)

    def stmt(self, stmt: Stmt) -> Stmt:
        if not isinstance(stmt, BlockRealize):
            return super().stmt(stmt)
        block, inner = stmt.block, _Unblocker(self, self.windows)
        values = {var: self.expr(value) for var, value in stmt.bindings.items()}
        loaded = {var: value for var, value in values.items() if not value.is_pure}  # read once, before the body runs
        inner.variables.update({var: value for var, value in values.items() if var not in loaded})
        buffers = [inner.declare_buffer(buffer) for buffer in block.alloc_buffers]
        for window in block.match_buffers:
            inner.open(window, block, loaded)
        init = [] if block.init is None else [guarded(inner.expr(block.init_condition), inner.stmt(block.init))]
        body = sequence([*init, inner.stmt(block.body)])
        for buffer in reversed(buffers):
            body = Allocate(buffer, body)
        for var, value in reversed(loaded.items()):
            body = LetStmt(var, value, body)
        for key, value in block.annotations.items():
            if key.startswith("pragma_") and isinstance(value, int | str):
                body = AttrStmt(None, key, ops.convert(value), body)
        return guarded(self.expr(stmt.predicate), body)

    def open(self, window: MatchBufferRegion, block: Block, loaded: dict[Var, PrimExpr]) -> None:
        """Send a window's accesses to its source, and give values to the symbols of its layout."""
        source, starts = self.access(window.source.buffer, self.exprs([part.min for part in window.source.region]))
        pinned = []
        for start in starts:
            pinned.append(start if start.is_pure else Var("start", start.dtype))
            if isinstance(var := pinned[-1], Var) and var is not start:
                loaded[var] = start
        ranges = tuple(replace(whole, min=start) for whole, start in zip(source.whole().region, pinned, strict=True))
        view = window.buffer
        self.windows[view] = MatchBufferRegion(view, BufferRegion(source, ranges))
        lead = len(source.shape) - len(view.shape)
        strides = source.effective_strides()[lead:]
        extents = self.exprs([part.extent for part in window.source.region])[
            len(window.source.region) - len(view.shape) :
        ]
        offset = source.element_offset(pinned, "int64")
        layout = [
            *zip(view.shape, extents, strict=True),
            *zip(view.strides, strides, strict=False),
            (view.elem_offset, offset),
        ]
        for symbol, value in layout:
            if isinstance(symbol, Var) and symbol not in self.variables:
                self.variables[symbol] = ops.cast(value, symbol.dtype)
        first: PrimExpr = Call("handle", "address_of", (source[pinned],))
        if isinstance(view.elem_offset, Var):
            first = source.data
        elif ops.as_int(view.elem_offset) != 0:  # `data` lies that far before the first element
            first = replace(source, elem_offset=offset - self.expr(view.elem_offset)).access_ptr("rw")
        is_viewed = any(isinstance(part, DeclBuffer) and part.buffer.data is view.data for part in walk(block))
        (loaded if is_viewed and not isinstance(first, Var) else self.variables)[view.data] = first
