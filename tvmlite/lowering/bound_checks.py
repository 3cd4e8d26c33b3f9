"""For `check_bounds`: each index that is not proved to lie in its buffer is tested just before it is used."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tvmlite.analysis.context import Context, function_context, window_indices
from tvmlite.analysis.operations import guarded_loads
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import Call, PrimExpr, Ramp, StringImm
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.lanes import lane_indices
from tvmlite.ir.stmt import (
    AssertStmt,
    Block,
    BlockRealize,
    BufferStore,
    Evaluate,
    IfThenElse,
    MatchBufferRegion,
    Stmt,
    While,
    guarded,
    sequence,
)
from tvmlite.ir.traversal import Rewriter, own_expressions, with_children
from tvmlite.lowering.checks import OUT_OF_BOUNDS

# A kernel returns only the number of the assertion that failed. The index goes into a table, by a call just before.
INDEX = "<index>"  # stands for it in the assertion's message
NOTE_INDEX = "tvmlite_note_index"
NOTED_INDICES = 1024

Windows = Mapping[Buffer, MatchBufferRegion]


def has_index(message: str) -> bool:
    return message.startswith(f"{OUT_OF_BOUNDS}index {INDEX}")


def place_of_index(message: str) -> int:
    return zlib.crc32(ascii(message).encode()) % NOTED_INDICES


def check_indices(func: PrimFunc) -> PrimFunc:
    return func.with_body(_checked(func.body, function_context(func), {}))


def _checked(stmt: Stmt, context: Context, windows: Windows) -> Stmt:
    if isinstance(stmt, Block):
        windows = {**windows, **{window.buffer: window for window in stmt.match_buffers}}
    inner = [_checked(child, context.within(stmt, n), windows) for n, child in enumerate(stmt.children)]
    if isinstance(stmt, Block):  # its windows open before anything in it runs, so its BlockRealize tests their starts
        return with_children(stmt, inner)
    if isinstance(stmt, BlockRealize):
        starts = [Rewriter(stmt.bindings).expr(start) for start in own_expressions(stmt.block)]
        tests = _tests_of_loads([stmt.predicate], (), context, windows)
        tests += _tests_of_loads([*stmt.iter_values, *starts], (stmt.predicate,), context, windows)
    else:
        tests = _tests_of_loads(own_expressions(stmt), (), context, windows)
    if isinstance(stmt, BufferStore):
        tests += _tests(stmt.buffer, stmt.indices, (), context, windows)
    stmt = with_children(stmt, inner)
    if isinstance(stmt, While):
        stmt = replace(stmt, body=sequence([stmt.body, *[test.fresh() for test in tests]]))
    return sequence([*tests, stmt]) if tests else stmt


def _tests_of_loads(
    exprs: Sequence[PrimExpr], guards: tuple[PrimExpr, ...], context: Context, windows: Windows
) -> list[Stmt]:
    """A test itself loads what its guards and indices do, so those loads are tested before it."""
    loads = guarded_loads(*exprs)
    loads.sort(key=lambda entry: (len(entry[1]), entry[0].depth))
    return [
        test for load, own in loads for test in _tests(load.buffer, load.indices, (*guards, *own), context, windows)
    ]


def _tests(
    buffer: Buffer, indices: Sequence[PrimExpr], guards: Sequence[PrimExpr], context: Context, windows: Windows
) -> Iterator[Stmt]:
    known = context.known.assuming(*map(context.resolve, guards))
    for element in _elements(buffer, indices):
        for axis, (index, size) in enumerate(zip(element, buffer.shape, strict=True)):
            form, length = known.exact(context.resolve(index)), known.exact(context.resolve(size))
            if not (known.is_nonnegative(form) and known.is_nonnegative(length - form - 1)):
                yield guarded(ops.all_of(guards), _test(buffer, axis, ops.cast(index, "int64")))
        if window := windows.get(buffer):
            yield from _tests(window.source.buffer, window_indices(window, element), guards, context, windows)


def _elements(buffer: Buffer, indices: Sequence[PrimExpr]) -> list[Sequence[PrimExpr]]:
    """The element of a scalar access, the two ends of a ramp, or each lane of any other vector."""
    if not indices or (lanes := dtypes.lanes((last := indices[-1]).dtype)) == 1:
        return [indices]
    if isinstance(last, Ramp):
        return [lane_indices(buffer, indices, ops.const(lane, last.base.dtype)) for lane in (0, lanes - 1)]
    picks = [Call(dtypes.element(last.dtype), "shuffle", (ops.const(1), last, ops.const(n))) for n in range(lanes)]
    return [(*indices[:-1], pick) for pick in picks]


def _test(buffer: Buffer, axis: int, index: PrimExpr) -> Stmt:
    message = f"{OUT_OF_BOUNDS}index {INDEX} on axis {axis} of {buffer.name}, which has shape {list(buffer.shape)}"
    note = Call("void", "call_extern", (StringImm(NOTE_INDEX), ops.const(place_of_index(message)), index))
    is_outside = ops.any_of([index < 0, index >= ops.cast(buffer.shape[axis], "int64")])
    return IfThenElse(is_outside, sequence([Evaluate(note), AssertStmt(ops.const(False), message)]))
