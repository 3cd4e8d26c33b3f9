"""Shaping vectorized loops so that code generation can run their statements for all lanes at once."""

from __future__ import annotations

from dataclasses import replace

from tvmlite.analysis.context import ranges_of
from tvmlite.analysis.memory import allocated_by, pointers
from tvmlite.analysis.operations import Operation, by_loop, operations
from tvmlite.analysis.reductions import tuple_reduction
from tvmlite.arith.solve import determined
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import BufferLoad, Call, PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import AssertStmt, Block, DeclBuffer, For, ForKind, IfThenElse, Stmt, While, serial
from tvmlite.ir.traversal import Rewriter, all_expressions, map_statements, walk
from tvmlite.target import Cpu

_REGISTERS_PER_VALUE = 4  # a longer loop is cut into pieces
_FOR_MATHS = 8  # whose long chains of latencies gain more from company than spills cost


def fit_vector_loops(func: PrimFunc, cpu: Cpu) -> PrimFunc:
    """Leaves only vectorized loops from zero, of a small constant extent, whose temporaries have a lane index."""
    if not any(isinstance(loop, For) and loop.kind == ForKind.VECTORIZED for loop in walk(func.body)):
        return func
    inside = by_loop(operations(func))

    def fit(stmt: Stmt) -> Stmt:
        if not isinstance(stmt, For) or stmt.kind != ForKind.VECTORIZED:
            return stmt
        if not _fits_lanes(stmt, inside.get(stmt.uid, [])):
            return replace(stmt, kind=ForKind.SERIAL)
        return _cut(stmt, cpu)

    return func.with_body(map_statements(func.body, fit))


def _fits_lanes(loop: For, inside: list[Operation]) -> bool:
    for part in walk(loop.body):
        is_view = isinstance(part, DeclBuffer) or (
            isinstance(part, Block) and part.match_buffers and allocated_within(loop)
        )
        if isinstance(part, While | AssertStmt) or is_view or pointers(part):
            return False
    if any(dtypes.lanes(e.dtype) > 1 or (isinstance(e, Call) and e.is_opaque) for e in all_expressions(loop.body)):
        return False
    if (
        any(size.vars for buffer in allocated_within(loop) for size in buffer.shape)
        or not loop.extent.is_pure
        or not loop.min.is_pure
    ):
        return False
    for op in inside:
        inner = op.loops[op.depth_of(loop) :]
        if not all(
            bound.is_pure and loop.loop_var not in bound.vars for own in inner for bound in (own.min, own.extent)
        ):
            return False
        if op.combiner and not _has_own_or_one_element(op, loop):
            return False
        is_argmax = op.writes and op.context.block and tuple_reduction(op.context.block)
        if is_argmax and not (
            op.writes[0].buffer in allocated_within(loop)
            or determined(op.writes[0].indices, ranges_of([loop]), op.context.known)
        ):
            return False
    return bool(inside)


def allocated_within(loop: For) -> list[Buffer]:
    return [buffer for part in walk(loop.body) for buffer in allocated_by(part).values()]


def _has_own_or_one_element(op: Operation, loop: For) -> bool:
    """Whether the lanes of an accumulation all add to different elements, or all to the same."""
    indices = [op.context.known.simplify(index) for index in op.writes[0].indices]
    is_private = op.writes[0].buffer in allocated_within(loop)
    is_shared = all(index.is_pure and loop.loop_var not in index.vars for index in indices)
    return is_private or is_shared or bool(determined(indices, ranges_of([loop]), op.context.known))


def _cut(loop: For, cpu: Cpu) -> Stmt:
    sizes = [dtypes.size_in_bytes(e.dtype) for e in all_expressions(loop.body) if isinstance(e, BufferLoad)]
    native = cpu.vector_bytes // max(4, *sizes, 0)
    extent = ops.as_int(loop.extent)
    has_maths = any(isinstance(e, Call) and e.op in ops.FLOAT_INTRINSICS for e in all_expressions(loop.body))
    is_short = extent is not None and 0 < extent <= native * (_FOR_MATHS if has_maths else _REGISTERS_PER_VALUE)
    is_whole_vectors = extent is not None and is_short and extent % native == 0 and extent.bit_count() > 1
    is_short = is_short and not is_whole_vectors  # three vectors would be padded to four
    width = extent if extent is not None and is_short else native
    outer, lane = serial(loop.loop_var.fresh("_o"), ops.ceildiv(loop.extent, width)), loop.loop_var.fresh()
    position = lane if is_short else outer.loop_var * width + lane
    body = _LaneIndexer(loop, lane, width, loop.min + position).stmt(loop.body)
    if not is_short and (extent is None or extent % width):
        body = IfThenElse(position < loop.extent, body)
    lanes = replace(loop, loop_var=lane, min=ops.const(0), extent=ops.const(width), body=body)
    return lanes if is_short else replace(outer, body=lanes, kind=ForKind.UNROLLED if is_whole_vectors else outer.kind)


class _LaneIndexer(Rewriter):
    """Gives each lane its own element of every temporary. The allocation stays inside, and is made once for all."""

    def __init__(self, loop: For, lane: Var, width: int, value: PrimExpr) -> None:
        widened = {
            buffer: replace(buffer, shape=(*buffer.shape, ops.const(width)), strides=())  # no pointer sees the layout
            for buffer in allocated_within(loop)
        }
        super().__init__({loop.loop_var: value}, widened)
        self.lane, self.widened = lane, widened

    def access(self, buffer: Buffer, indices: tuple[PrimExpr, ...]) -> tuple[Buffer, tuple[PrimExpr, ...]]:
        return super().access(buffer, (*indices, self.lane) if buffer in self.widened else indices)

    def header(self, stmt: Stmt) -> Stmt:
        return super().header(replace(stmt, reads=(), writes=()) if isinstance(stmt, Block) else stmt)
