"""A vectorized store whose inputs run the other way is cut into squares, which are transposed in registers."""

from __future__ import annotations

from dataclasses import replace

from tvmlite.analysis.annotations import TRANSPOSE_SQUARES, Choices
from tvmlite.analysis.memory import touched
from tvmlite.arith.analyzer import Analyzer
from tvmlite.ir import ops
from tvmlite.ir.expr import And, BufferLoad, Call, Or
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import BufferStore, For, ForKind, Stmt, sequence, serial
from tvmlite.ir.traversal import Rewriter, loads_in, map_statements, subexpressions
from tvmlite.lowering.marks import SQUARE
from tvmlite.lowering.tiles import vector_width

_LEAST_SIDE, _GREATEST_SIDE = 4, 16


def cut_into_squares(func: PrimFunc, choices: Choices) -> PrimFunc:
    return func.with_body(map_statements(func.body, lambda stmt: _cut(stmt, choices)))


def _cut(loop: Stmt, choices: Choices) -> Stmt:
    if not isinstance(loop, For) or loop.is_unordered or not crossing_loads(loop):
        return loop
    assert isinstance(loop.body, For)
    if not choices.get(loop.body.body.uid, {}).get(TRANSPOSE_SQUARES, True):
        return loop
    side, extent = vector_width(ops.as_int(loop.body.extent) or 1), ops.as_int(loop.extent)
    if not _LEAST_SIDE <= side <= _GREATEST_SIDE or (extent is not None and extent < side):
        return loop
    squares, row = (
        replace(loop, min=ops.const(0), extent=ops.maximum(loop.extent, 0) // side),
        loop.loop_var.fresh("_row"),
    )
    body = Rewriter({loop.loop_var: loop.min + loop.loop_var * side + row}).stmt(loop.body)
    square = replace(serial(row, side, body), annotations={SQUARE: True})
    done = squares.extent * side
    rest = replace(loop, min=loop.min + done, extent=loop.extent - done)
    return sequence([replace(squares, body=square), *[rest] * (ops.as_int(rest.extent) != 0)])


def crossing_loads(loop: For) -> list[BufferLoad]:
    """The loads of `for row: for lane in vectorized: store` that are contiguous along rows but not along lanes."""
    lanes = loop.body
    if not (
        isinstance(lanes, For) and lanes.kind == ForKind.VECTORIZED and isinstance(store := lanes.body, BufferStore)
    ):
        return []
    is_lazy = any(
        isinstance(e, And | Or) or (isinstance(e, Call) and e.op == "if_then_else") for e in subexpressions(store.value)
    )
    if is_lazy or not (loop.min.is_pure and loop.extent.is_pure):
        return []
    row, lane, known = loop.loop_var, lanes.loop_var, Analyzer()

    def crosses(load: BufferLoad) -> bool:
        form = known.exact(load.indices[0])
        along_rows, along_lanes = form.varying({row})[0], form.varying({lane})[0]
        is_far = bool(along_lanes.terms) and not 0 < abs(along_lanes.terms.get(lane, 0)) < _LEAST_SIDE
        return (
            load.indices[0].is_pure
            and along_rows.terms == {row: 1}
            and is_far
            and load.buffer.data not in touched(store).writes
        )

    return [load for load in loads_in(store.value) if crosses(load)]
