"""Blocks dissolve into plain statements: axes become their bindings, inits and predicates ifs, windows offsets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tvmlite.analysis.memory import pointers
from tvmlite.analysis.operations import window_indices
from tvmlite.arith.analyzer import Analyzer
from tvmlite.error import BuildError
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer, BufferRegion
from tvmlite.ir.expr import Call, PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import Allocate, AttrStmt, Block, BlockRealize, LetStmt, MatchBufferRegion, Stmt, guarded, sequence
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
        offset = source.offset_of(pinned, "int64")
        layout = [
            *zip(view.shape, extents, strict=True),
            *zip(view.strides, strides, strict=False),
            (view.elem_offset, offset),
        ]
        for symbol, value in layout:
            if isinstance(symbol, Var) and symbol not in self.variables:
                self.variables[symbol] = ops.cast(value, symbol.dtype)
        if any(view.data in pointers(part) for part in walk(block)):
            _check_strides(view, self.exprs(view.effective_strides()), strides, block)
        is_offset_known = isinstance(view.elem_offset, Var)
        self.variables[view.data] = source.data if is_offset_known else Call("handle", "address_of", (source[pinned],))


def _check_strides(view: Buffer, claimed: Sequence[PrimExpr], actual: Sequence[PrimExpr], block: Block) -> None:
    """A pointer into a window is only as good as the strides that the window declares."""
    for size, claim, stride in zip(view.shape, claimed, actual, strict=True):
        if view.strides and ops.as_int(size) != 1 and not Analyzer().can_prove_equal(claim, stride):
            raise BuildError(
                f"block {block.name_hint} passes on a pointer to {view.name} with strides {list(claimed)}, but "
                "they are "
                f"{list(actual)}; declare them as symbols, as in T.match_buffer(..., strides=[s, 1])"
            )
