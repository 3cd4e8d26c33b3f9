"""From one operation to its loops and blocks."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any

from tvmlite.analysis.reductions import accumulation, combine, identity_of, store_together
from tvmlite.analysis.regions import with_inferred_regions
from tvmlite.arith.analyzer import Analyzer
from tvmlite.arith.intervals import Sweep
from tvmlite.ir import ops
from tvmlite.ir import stmt as s
from tvmlite.ir.buffer import Buffer, Range
from tvmlite.ir.expr import GE, GT, LE, LT, BufferLoad, PrimExpr, Var
from tvmlite.ir.specialize import match_layout
from tvmlite.ir.traversal import Renewer, Rewriter, substitute
from tvmlite.te.axes import Axis
from tvmlite.te.operations import ComputeOp, ExternOp
from tvmlite.te.reducers import Reduce
from tvmlite.te.scans import ScanOp
from tvmlite.te.tensor import Operation

Buffers = Mapping[Buffer, Buffer]  # the buffer that holds each tensor
Namer = Callable[[str], str]  # makes a block's name unique


LAYOUT_FREE = "layout_free_placeholders"  # an attribute that lists weights; it goes to the function, not the block


def _annotations(op: Operation) -> dict[str, Any]:
    return {key: value for key, value in op.attrs.items() if key != LAYOUT_FREE}


def extern_stage(op: ExternOp, buffers: Buffers, unique: Namer) -> s.Stmt:
    """An opaque block that may read all of each input and write all of each output."""
    pairs = zip((*op.input_placeholders, *op.output_placeholders), (*op.inputs, *op.outputs), strict=True)
    actual = {stand_in: buffers[tensor] for stand_in, tensor in pairs}
    body = Renewer(match_layout(actual.items()), actual).stmt(op.body)
    reads, writes = (tuple(buffers[t].whole() for t in tensors) for tensors in (op.input_tensors, op.outputs))
    return s.BlockRealize(
        (), ops.const(True), s.Block((), reads, writes, unique(op.name), body, annotations=_annotations(op))
    )


def scan_stage(op: ScanOp, buffers: Buffers, unique: Namer, never_empty: Set[Operation]) -> s.Stmt:
    """A loop over the steps, around the nests of the cell."""
    steps = _loop(op.scan_axis, op.scan_axis.dom)
    return s.nest(
        [steps], s.sequence(compute_stage(part, buffers, unique, part in never_empty, steps) for part in op.cell)
    )


def _loop(axis: Axis, span: Range) -> s.For:
    return s.For(axis.fresh(), span.min, span.extent, s.ForKind.SERIAL, s.sequence())


def compute_stage(
    op: ComputeOp, buffers: Buffers, unique: Namer, never_empty: bool, steps: s.For | None = None
) -> s.Stmt:
    """One loop nest. It holds a block for each output, or one block for all the outputs of a reduction.

    Inside a scan, the loop of the first axis is `steps`, and is left to the caller. With `never_empty`, the
    reduce loops run at least once, even over a symbolic size of 0.
    """
    ranges, shared = {axis: axis.dom for axis in op.axis}, [steps] if steps else []
    if steps:
        ranges[op.axis[0]] = steps.range
    targets = [BufferLoad(tensor, op.axis) for tensor in op.outputs]
    parts: list[tuple[str, s.Stmt, s.Stmt | None]]
    if isinstance(reduction := op.body[0], Reduce):
        box = _bounding_box(op.axis, reduction.axis, never_empty)
        ranges |= box
        parts = [(op.name, *_reduction(reduction, targets, box))]
    else:
        parts = [
            (target.buffer.name, store_together([target], [_Tidier().expr(formula)]), None)
            for target, formula in zip(targets, op.body, strict=True)
        ]
    loops = [_loop(axis, span) for axis, span in ranges.items()][len(shared) :]
    used = {tensor: buffers[tensor] for tensor in (*op.input_tensors, *op.outputs)}

    def realize(name: str, body: s.Stmt, init: s.Stmt | None) -> s.Stmt:
        own = [s.IterVar(span, Var(f"v_{axis.name}", axis.dtype), axis.iter_type) for axis, span in ranges.items()]
        rename = Rewriter({axis: new.var for axis, new in zip(ranges, own, strict=True)}, dict(used.items()))
        values: list[PrimExpr] = [loop.loop_var for loop in (*shared, *loops)]
        if not own:  # as in TVM, a lone element still has an axis
            own, values = [s.IterVar(Range.between(0, 1), Var("vi"), s.AxisKind.SPATIAL)], [ops.const(0)]
        init = None if init is None else rename.stmt(init)
        block = s.Block(tuple(own), (), (), unique(name), rename.stmt(body), init, annotations=_annotations(op))
        return s.BlockRealize(tuple(values), ops.const(True), with_inferred_regions(block))

    return s.nest(loops, s.sequence(realize(*part) for part in parts))


def bare_stage(op: ComputeOp, buffers: Buffers, has_no_terms: bool) -> s.Stmt:
    """The same work as plain loops, with no block. A reduction is started before its loops, so those may be empty."""
    targets = [BufferLoad(tensor, op.axis) for tensor in op.outputs]
    if not isinstance(reduction := op.body[0], Reduce):
        body = _stores(targets, _Tidier().exprs(op.body))
    else:
        body = _start(reduction, targets) if has_no_terms else _reduction(reduction, targets, {})[0]
    loops = [s.For(axis, axis.dom.min, axis.dom.extent, s.ForKind.SERIAL, body) for axis in op.axis]
    return Renewer(buffers=buffers).stmt(s.nest(loops, body))


def block_extents(op: ComputeOp) -> list[PrimExpr]:
    """The extents of the reduce axes that the operation's block has."""
    return [span.extent for span in _bounding_box(op.axis, op.reduce_axis, False).values()]


def _bounding_box(outer: Sequence[Axis], axes: Sequence[Axis], never_empty: bool) -> dict[Axis, Range]:
    """For each reduce axis, a fixed range that covers its own at every output index; nothing if there is none.

    `init` runs at the box's first point, so a box that we widen is never left empty.
    """
    known, box = Analyzer(), dict[Axis, Range]()
    for axis in axes:
        running: dict[Var, Range] = {**{other: other.dom for other in outer}, **dict(box.items())}
        span = axis.dom
        if not (span.min.is_pure and span.extent.is_pure):
            return {}
        if not (span.min.vars | span.extent.vars).isdisjoint(running):
            sweep = Sweep(running, known)
            low, high = sweep.interval(span.min).low, sweep.interval(span.stop).high
            if low is None or high is None:
                return {}
            span = Range.from_min_extent(known.simplify(low), sweep.inside.simplify(ops.maximum(high - low, 1)))
        elif (count := ops.as_int(span.extent)) is not None and count < 1:
            span = Range.from_min_extent(span.min, 1)
        elif count is None and never_empty:
            span = Range.from_min_extent(span.min, ops.maximum(span.extent, 1))
        box[axis] = span
    return box


def _stores(targets: Sequence[BufferLoad], values: Sequence[PrimExpr]) -> s.Stmt:
    return s.sequence(store_together([target], [value]) for target, value in zip(targets, values, strict=True))


def _start(reduction: Reduce, targets: Sequence[BufferLoad]) -> s.Stmt:
    start = _Tidier().exprs(reduction.start)
    for axis in reversed(reduction.axis):
        start = tuple(substitute(value, {axis: axis.dom.min}) for value in start)
    return _stores(targets, start)


def _reduction(
    reduction: Reduce, targets: Sequence[BufferLoad], box: Mapping[Axis, Range]
) -> tuple[s.Stmt, s.Stmt | None]:
    """The body and init of a reduction's block. Without a box, the block has no reduce axes and loops by itself."""
    tidy, combiner, init = _Tidier(), reduction.combiner, _start(reduction, targets)

    def update(terms: Sequence[PrimExpr]) -> s.Stmt:
        arguments = dict(zip((*combiner.lhs, *combiner.rhs), (*targets, *terms), strict=True))
        return store_together(targets, [substitute(result, arguments) for result in combiner.result])

    condition = ops.all_of([*_inside_own_ranges(box), tidy.expr(reduction.condition)])
    body = update(tidy.exprs(reduction.source))
    if ops.as_int(condition) != 1 and isinstance(body, s.BufferStore) and (known := accumulation(body)):
        # A skipped element adds the identity. That keeps the plain form of an accumulation, which vectorizes.
        term = ops.if_then_else(condition, known.term, identity_of(known.combiner, known.term.dtype))
        body = store_together(targets, [combine(known.combiner, targets[0], term)])
    else:
        body = s.guarded(condition, body)
    if box:
        return body, init
    loops = [s.For(axis, axis.dom.min, axis.dom.extent, s.ForKind.SERIAL, body) for axis in reduction.axis]
    return s.sequence([init, Renewer().stmt(s.nest(loops, body))]), None


def _inside_own_ranges(box: Mapping[Axis, Range]) -> list[PrimExpr]:
    widened = [axis for axis, span in box.items() if span is not axis.dom]
    known = Analyzer().with_ranges(box.items())
    tests = [test for axis in widened for test in (axis.dom.min <= axis, axis < known.simplify(axis.dom.stop))]
    return [test for test in tests if not known.can_prove(test)]


class _Tidier(Rewriter):
    """Writes a formula as TVM would: indices simplified, and the lesser side of a comparison first."""

    def __init__(self) -> None:
        super().__init__()
        self.known = Analyzer()

    def compound(self, expr: PrimExpr) -> PrimExpr:
        if isinstance(expr, GT | GE):
            expr = (LT if isinstance(expr, GT) else LE)(expr.b, expr.a)
        return super().compound(expr)

    def access(self, buffer: Buffer, indices: tuple[PrimExpr, ...]) -> tuple[Buffer, tuple[PrimExpr, ...]]:
        return buffer, tuple(map(self.known.simplify, indices))
