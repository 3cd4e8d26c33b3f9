"""A sum across lanes keeps one partial result in each lane, and combines them once, after the loops that feed it."""

from __future__ import annotations

from tvmlite.analysis.context import ANYWHERE
from tvmlite.analysis.dependences import is_one_sum
from tvmlite.analysis.memory import touched
from tvmlite.analysis.operations import Operation, by_loop, by_memory, operations
from tvmlite.analysis.reductions import accumulation, combine, identity_of
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import decl_buffer
from tvmlite.ir.expr import Add, PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import Allocate, BufferStore, For, ForKind, Stmt, guarded, sequence
from tvmlite.ir.traversal import map_statements, walk


def hoist_lane_sums(func: PrimFunc) -> PrimFunc:
    loops = [loop for loop in walk(func.body) if isinstance(loop, For) and loop.kind == ForKind.VECTORIZED]
    written = frozenset().union(*[touched(loop).writes for loop in loops])
    for memory, users in by_memory(operations(func, written)).items():
        inside = by_loop(users)
        for op in users:
            if op.combiner and op.writes_to(memory) and (span := _summing_loops(op, inside, memory)):
                func = func.with_body(_hoisted(func.body, op, *span))
    return func


def _summing_loops(op: Operation, users: dict[object, list[Operation]], memory: Var) -> tuple[For, For] | None:
    """The lanes, and the outermost loop around them, throughout which `op` adds to one element undisturbed."""
    lanes = next((loop for loop in op.loops if loop.kind == ForKind.VECTORIZED), None)
    element, owner = _element(op), op.context.owner(memory)
    if lanes is None or owner is None or not all(index.is_pure for index in element):
        return None
    if not isinstance(op.stmt, BufferStore) or op.stmt.buffer.dtype != op.writes[0].buffer.dtype:
        return None  # a view reads the element's bits as another type
    outermost = None
    for depth in range(len(op.loops), owner[1], -1):
        loop = op.loops[depth - 1]
        inside = users[loop.uid]
        if (
            loop.kind == ForKind.PARALLEL
            or loop.extent is ANYWHERE
            or any(loop.loop_var in index.vars for index in element)
        ):
            break
        if inside[-1] is op and is_one_sum(inside, memory, depth - 1) and depth <= op.depth_of(lanes):
            outermost = loop
    return (lanes, outermost) if outermost else None


def _element(op: Operation) -> tuple[PrimExpr, ...]:
    return tuple(op.context.known_at(len(op.loops)).simplify(index) for index in op.writes[0].indices)


def _hoisted(body: Stmt, op: Operation, lanes: For, outermost: For) -> Stmt:
    assert isinstance(op.stmt, BufferStore)
    found = accumulation(op.stmt)
    assert found is not None
    buffer, element, dtype = op.writes[0].buffer, _element(op), op.stmt.value.dtype
    partial = decl_buffer((lanes.extent,), dtype, f"{buffer.name}_lanes", scope="local")

    def each_lane(make: Stmt, lane: Var) -> For:
        return lanes.fresh(loop_var=lane, body=make)

    first, last = lanes.loop_var.fresh(), lanes.loop_var.fresh()
    exists = [test for index, size in zip(element, buffer.shape, strict=True) for test in (index >= 0, index < size)]
    inner = {loop.loop_var for loop in op.loops[op.depth_of(outermost) - 1 :]}
    runs = [guard for guard in op.context.guards if guard.is_pure and guard.vars.isdisjoint(inner)]
    identity, has_terms = identity_of(found.combiner, dtype), ops.const(True)
    may_be_empty = any((ops.as_int(loop.extent) or 0) <= 0 for loop in op.loops if loop.loop_var in inner)
    if len(runs) < len(op.context.guards) or may_be_empty:
        identity = ops.const(-0.0, dtype) if found.combiner is Add and dtypes.is_float(dtype) else identity
        if not _is_private(op):  # a sum of no terms must not store, where another thread or the caller could see it
            has_terms = _bits(partial[last]) != _bits(identity)
    start = each_lane(BufferStore(partial, identity, (first,)), first)
    add = BufferStore(buffer, combine(found.combiner, buffer[element], partial[last]), element)
    total = each_lane(guarded(has_terms, add), last)

    def redirect(stmt: Stmt) -> Stmt:
        if stmt.uid is not op.stmt.uid:
            return stmt
        return BufferStore(partial, combine(found.combiner, partial[lanes.loop_var], found.term), (lanes.loop_var,))

    def wrap(stmt: Stmt) -> Stmt:
        if stmt.uid is not outermost.uid:
            return stmt
        return Allocate(
            partial, sequence([start, map_statements(stmt, redirect), guarded(ops.all_of([*runs, *exists]), total)])
        )

    return map_statements(body, wrap)


def _is_private(op: Operation) -> bool:
    depth = (op.context.owner(op.writes[0].buffer.data) or (None, 0))[1]
    return depth > 0 and all(loop.kind != ForKind.PARALLEL for loop in op.loops[depth:])


def _bits(value: PrimExpr) -> PrimExpr:
    return ops.reinterpret(f"int{dtypes.bits(value.dtype)}", value) if dtypes.is_float(value.dtype) else value
