"""A loop that `prefetch` marked starts each iteration by fetching the cache lines that a later one will read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tvmlite.analysis.annotations import PREFETCH
from tvmlite.analysis.context import ranges_of
from tvmlite.analysis.memory import allocated_by
from tvmlite.arith.analyzer import Analyzer
from tvmlite.ir import dtypes, ops
from tvmlite.ir.expr import BufferLoad, Call, PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import Evaluate, For, ForKind, LetStmt, Stmt, nest, sequence, serial
from tvmlite.ir.traversal import loads_in, map_statements, own_expressions, substitute, walk

_LINE_BYTES = 64
_UNROLLED_LINES = 16


def insert_prefetches(func: PrimFunc) -> PrimFunc:
    """The buffers are flat by now. A prefetch never faults, so none is guarded. Vectorized loops make none."""

    in_lanes = {
        part.uid
        for loop in walk(func.body)
        if isinstance(loop, For) and loop.kind == ForKind.VECTORIZED
        for part in walk(loop)
    }

    def insert(loop: Stmt) -> Stmt:
        if not isinstance(loop, For) or PREFETCH not in loop.annotations:
            return loop
        distances, fetches = loop.annotations[PREFETCH], dict[object, Stmt]()
        unborn = {part.var for part in walk(loop) if isinstance(part, LetStmt)}
        unborn.update(memory for part in walk(loop) for memory in allocated_by(part))
        for load, loops in _loads(loop.body, ()) if loop.uid not in in_lanes else ():
            offset = load.indices[0]
            needs = offset.vars.union([load.buffer.data], *[own.min.vars | own.extent.vars for own in loops])
            is_known = offset.is_pure and all(own.min.is_pure and own.extent.is_pure for own in loops)
            ends = [own.min.vars | own.extent.vars for own in loops if own.loop_var in offset.vars]
            is_box = all(own.isdisjoint(ranges_of(loops)) for own in ends)
            if (
                load.buffer.name in distances
                and is_known
                and is_box
                and needs.isdisjoint(unborn)
                and dtypes.lanes(offset.dtype) == 1
            ):
                later = substitute(offset, {loop.loop_var: loop.loop_var + distances[load.buffer.name]})
                key, fetch = _fetch(load, later, loops)
                fetches.setdefault(key, fetch)
        annotations = {key: value for key, value in loop.annotations.items() if key != PREFETCH}
        return replace(loop, body=sequence([*fetches.values(), loop.body]), annotations=annotations)

    return func.with_body(map_statements(func.body, insert))


def _loads(stmt: Stmt, loops: tuple[For, ...]) -> Iterator[tuple[BufferLoad, tuple[For, ...]]]:
    yield from ((load, loops) for load in loads_in(*own_expressions(stmt)))
    for child in stmt.children:
        yield from _loads(child, (*loops, stmt) if isinstance(stmt, For) else loops)


def _fetch(load: BufferLoad, offset: PrimExpr, loops: Sequence[For]) -> tuple[object, Stmt]:
    """Loops over the lines. Those that make one dense run become one loop that steps a line at a time."""
    known, per_line = Analyzer(), _LINE_BYTES // dtypes.size_in_bytes(load.buffer.dtype)
    steps = known.exact(offset).terms
    kept, run = [loop for loop in loops if loop.loop_var in offset.vars], ops.const(1, "int64")
    for loop in sorted(kept, key=lambda own: abs(steps.get(own.loop_var, 1 << 62))):
        step = steps.get(loop.loop_var, 0)
        if step > 0 and known.can_prove(ops.maximum(run, per_line) >= step):
            kept.remove(loop)
            offset, run = substitute(offset, {loop.loop_var: loop.min}), run + ops.cast(loop.extent - 1, "int64") * step
    lines = serial(Var("line", "int64"), known.simplify(ops.ceildiv(run, per_line)))
    values = {loop.loop_var: loop.loop_var.fresh() for loop in kept}
    at = known.simplify(substitute(offset, values) + lines.loop_var * per_line)
    address = load.buffer.access_ptr("r", offset=at, extent=1)
    outer = [
        For(values[o.loop_var], substitute(o.min, values), substitute(o.extent, values), ForKind.SERIAL, o.body)
        for o in kept
    ]
    all_loops = [
        replace(o, kind=ForKind.UNROLLED) if 0 < (ops.as_int(o.extent) or 0) <= _UNROLLED_LINES else o
        for o in (*outer, lines)
    ]
    form = known.exact(offset)
    key = load.buffer, frozenset(form.varying(ranges_of(loops).keys())[1].terms.items()), form.constant // per_line
    return key, nest(
        all_loops,
        Evaluate(Call("void", "call_llvm_intrin", tuple(map(ops.convert, ("llvm.prefetch", address, 0, 3, 1))))),
    )
