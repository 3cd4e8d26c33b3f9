"""A window whose layout shows, through a pointer or a long vector, gets the layout that it declares.

Where its source is laid out otherwise, the block works on a copy. No strides declare a dense array.
"""

from __future__ import annotations

import math
from dataclasses import replace

from tvmlite.analysis.context import window_indices
from tvmlite.analysis.memory import pointers, touched
from tvmlite.arith.analyzer import Analyzer
from tvmlite.error import BuildError
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer, BufferRegion, decl_buffer
from tvmlite.ir.equality import structural_equal
from tvmlite.ir.expr import PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.lanes import runs_over_rows
from tvmlite.ir.stmt import (
    Block,
    BlockRealize,
    BufferStore,
    DeclBuffer,
    MatchBufferRegion,
    Stmt,
    guarded,
    nest,
    sequence,
    serial,
)
from tvmlite.ir.traversal import layout_expressions, loads_in, own_expressions, substitute, walk, with_children


def honour_window_layouts(func: PrimFunc) -> PrimFunc:
    given = {part: part for buffer in func.buffers for expr in layout_expressions(buffer) for part in expr.vars}
    return func.with_body(_visit(func.body, {**given, **{param: param for param in func.params}}, {}))


def shows_layout(block: Block, view: Buffer) -> bool:
    """Whether anything in the block depends on where the window's elements lie."""
    for part in walk(block):
        loads = [*loads_in(*own_expressions(part)), *([part.target] if isinstance(part, BufferStore) else [])]
        if view.data in pointers(part) or (isinstance(part, DeclBuffer) and part.buffer.data is view.data):
            return True
        if any(load.buffer is view and runs_over_rows(view, load.indices) for load in loads):
            return True
    return False


def _visit(stmt: Stmt, symbols: dict[Var, PrimExpr], beneath: dict[Buffer, Buffer]) -> Stmt:
    """`symbols` has the layout symbols that are bound already, and `beneath` each window with its true layout."""
    if isinstance(stmt, BlockRealize) and stmt.block.match_buffers:
        block, symbols, beneath = stmt.block, dict(symbols), dict(beneath)
        for n, window in enumerate(block.match_buffers):
            view, actual = window.buffer, _true_layout(window, beneath)
            for size, extent in zip(view.shape, actual.shape, strict=True):
                symbols.update({size: extent} if isinstance(size, Var) and size not in symbols else {})
            if shows_layout(stmt.block, view) and not _is_as_declared(view, actual, symbols):
                block = _on_a_copy(block, n, _declared_layout(view, actual, symbols))
                actual = _true_layout(block.match_buffers[n], beneath)
            beneath[view] = actual
            for stride, value in zip(view.strides, actual.strides, strict=False):
                symbols.update({stride: value} if isinstance(stride, Var) and stride not in symbols else {})
        stmt = replace(stmt, block=block)
    return with_children(stmt, [_visit(child, symbols, beneath) for child in stmt.children])


def _true_layout(window: MatchBufferRegion, beneath: dict[Buffer, Buffer]) -> Buffer:
    source, region = beneath.get(window.source.buffer, window.source.buffer), window.source.region
    lead = len(region) - len(window.buffer.shape)
    return replace(
        window.buffer,
        shape=tuple(part.extent for part in region[lead:]),
        strides=source.effective_strides()[lead:],
        elem_offset=source.element_offset([part.min for part in region]),
    )


def _claims(view: Buffer, symbols: dict[Var, PrimExpr]) -> list[PrimExpr | None]:
    """The strides that a window insists on; None where it takes any."""
    free = {stride for stride in view.strides if isinstance(stride, Var) and stride not in symbols}
    return [None if stride in free else substitute(stride, symbols) for stride in view.effective_strides()]


def _is_as_declared(view: Buffer, actual: Buffer, symbols: dict[Var, PrimExpr]) -> bool:
    known = Analyzer()
    return (
        not isinstance(view.elem_offset, Var) or known.can_prove_equal(actual.elem_offset % view.offset_factor, 0)
    ) and all(
        claim is None or ops.as_int(size) == 1 or known.can_prove_equal(claim, stride)
        for size, claim, stride in zip(actual.shape, _claims(view, symbols), actual.strides, strict=True)
    )


def _declared_layout(view: Buffer, actual: Buffer, symbols: dict[Var, PrimExpr]) -> Buffer:
    """A temporary with the window's strides, behind a dimension of one whose stride is its whole span."""
    known, claims, span = Analyzer(), _claims(view, symbols), ops.const(1)
    strides = [span] * len(claims)
    for n in sorted(range(len(claims)), key=lambda n: (claims[n] is None, ops.as_int(claims[n]) or math.inf, -n)):
        strides[n] = span if (claim := claims[n]) is None else claim
        if ops.as_int(actual.shape[n]) != 1 and known.can_prove(strides[n] < span):
            raise BuildError(f"the strides {list(view.strides)} of {view.name} put two of its elements in one place")
        span = known.simplify(span + (actual.shape[n] - 1) * strides[n])
    return decl_buffer(
        (1, *actual.shape), view.dtype, f"{view.name}_copy", strides=[span, *strides], scope=view.scope()
    )


def _on_a_copy(block: Block, position: int, copy: Buffer) -> Block:
    window = block.match_buffers[position]
    view, source = window.buffer, window.source.buffer
    loops = [serial(Var(f"ax{n}", size.dtype), size) for n, size in enumerate(copy.shape[1:])]
    inner = (ops.const(0), *[loop.loop_var for loop in loops])
    outer = tuple(window_indices(window, inner[1:]))
    inside = ops.all_of(test for at, size in zip(outer, source.shape, strict=True) for test in (at >= 0, at < size))
    if not all(index.is_pure for index in outer):
        raise BuildError(f"{view.name} is laid out otherwise than it declares; declare its strides as symbols")

    def around(part: Stmt) -> Stmt:
        if view.data not in touched(part).all:
            return part
        if source.data in touched(part).all and not touched(part).writes.isdisjoint([source.data, view.data]):
            raise BuildError(
                f"block {block.name_hint} uses {source.name} both directly and as {view.name}, which is laid out "
                "otherwise than it declares; declare its strides as symbols"
            )
        load, save = BufferStore(copy, source[outer], inner), BufferStore(source, copy[inner], outer)
        is_written = view.data in touched(part).writes and _declares_write(block, window.source)
        return sequence(
            [nest([loop.fresh() for loop in loops], guarded(inside, load)), part]
            + [nest([loop.fresh() for loop in loops], guarded(inside, save))] * is_written
        )

    windows = list(block.match_buffers)
    windows[position] = MatchBufferRegion(view, copy.whole())
    block = replace(block, alloc_buffers=(*block.alloc_buffers, copy), match_buffers=tuple(windows))
    return with_children(block, [around(part) for part in block.children])  # type: ignore[return-value]


def _declares_write(block: Block, region: BufferRegion) -> bool:
    """A bare pointer does not say whether it is written through, but the block's regions do."""
    is_read, is_written = (any(structural_equal(region, r) for r in side) for side in (block.reads, block.writes))
    may_be_written = not block.writes or any(part.buffer is region.buffer for part in block.writes)
    return is_written or (may_be_written and not is_read)
