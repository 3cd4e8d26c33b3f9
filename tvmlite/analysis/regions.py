"""Working out a block's T.reads and T.writes. These document a block; legality never rests on them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tvmlite.analysis.context import window_indices
from tvmlite.analysis.memory import allocated_by, pointers
from tvmlite.arith.analyzer import Analyzer, negated
from tvmlite.arith.intervals import Interval, Sweep, hull
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import READ_MASK, WRITE_MASK, Buffer, BufferRegion, Range
from tvmlite.ir.expr import BufferLoad, PrimExpr, Ramp, Var
from tvmlite.ir.stmt import Block, BlockRealize, BufferStore, DeclBuffer, For, IfThenElse, LetStmt, Stmt
from tvmlite.ir.traversal import loads_in, own_expressions, subexpressions, substitute

Boxes = dict[Buffer, list[tuple[Range, ...]]]
_MAX_DEPTH = 12  # a bound that is more involved than this gives way to the whole dimension


def with_inferred_regions(block: Block, buffers: Mapping[Var, Buffer] | None = None) -> Block:
    """`block` with the regions that its body touches, in order of first use.

    `buffers` tells what raw pointers point to; by default, the buffers that the block declares already.
    """
    declared = {region.buffer.data: region.buffer for region in (*block.reads, *block.writes)}
    finder = _RegionFinder(block, declared if buffers is None else buffers)
    for part in block.children:
        finder.visit(part, {}, {})
    reads = {b: boxes for b, boxes in finder.reads.items() if block.init is None or b not in finder.writes}
    return replace(block, reads=_merged(reads), writes=_merged(finder.writes))


def _merged(found: Boxes) -> tuple[BufferRegion, ...]:
    known = Analyzer()

    def merge(parts: tuple[Range, ...], whole: Range) -> Range:
        if all(part.min is parts[0].min and part.extent is parts[0].extent for part in parts):
            return parts[0]
        span = hull([Interval.of(part) for part in parts], known).as_range(whole, known)
        return whole if span.extent.depth > _MAX_DEPTH else span

    return tuple(
        BufferRegion(buffer, tuple(map(merge, zip(*boxes, strict=True), buffer.whole().region)))
        for buffer, boxes in found.items()
    )


class _RegionFinder:
    def __init__(self, block: Block, buffers: Mapping[Var, Buffer]) -> None:
        self.reads: Boxes = {}
        self.writes: Boxes = {}
        self.windows = {window.buffer.data: window for window in block.match_buffers}
        self.buffers = buffers
        self.local = set(allocated_by(block))
        self.unknown: set[Var] = set()
        self.views: set[Buffer] = set()

    def visit(self, stmt: Stmt, loops: dict[Var, Range], values: dict[Var, PrimExpr]) -> None:
        def record(into: Boxes, region: BufferRegion) -> None:
            self.record(into, region, loops, values)

        if isinstance(stmt, BufferStore):
            record(self.writes, _region_of(stmt.target))
        masks = pointers(stmt)
        for part in subexpressions(*own_expressions(stmt)):
            if isinstance(part, BufferLoad):
                record(self.reads, _region_of(part))
            memory = part.buffer.data if isinstance(part, BufferLoad) else part
            if not isinstance(memory, Var) or not (mask := masks.get(memory)):
                continue
            if buffer := self.windows[memory].buffer if memory in self.windows else self.buffers.get(memory):
                for into in [self.reads] * bool(mask & READ_MASK) + [self.writes] * bool(mask & WRITE_MASK):
                    record(into, buffer.whole())
        self.local.update(allocated_by(stmt))
        match stmt:
            case For():
                loops = {**loops, stmt.loop_var: Range(substitute(stmt.min, values), substitute(stmt.extent, values))}
            case LetStmt():
                if (value := substitute(stmt.value, values)).depth > _MAX_DEPTH:  # a chain of lets may double at each
                    self.unknown.add(stmt.var)
                else:
                    values = {**values, stmt.var: value}
            case IfThenElse():
                test = substitute(stmt.condition, values)
                for branch, holds in zip(stmt.children, (test, negated(test)), strict=False):
                    self.visit(branch, _narrowed(loops, holds), values)
                return
            case DeclBuffer():
                self.views.add(stmt.buffer)
            case BlockRealize(block=inner):
                values = {**values, **{var: substitute(value, values) for var, value in stmt.bindings.items()}}
                for into, regions in ((self.reads, inner.reads), (self.writes, inner.writes)):
                    for region in regions:
                        record(into, region)
                return
        for child in stmt.children:
            self.visit(child, loops, values)

    def record(self, into: Boxes, region: BufferRegion, loops: dict[Var, Range], values: dict[Var, PrimExpr]) -> None:
        buffer, spans = region.buffer, region.region
        if buffer.data in self.local:
            return
        if window := self.windows.get(buffer.data):
            spans = spans if buffer is window.buffer else window.buffer.whole().region
            starts = window_indices(window, [span.min for span in spans])
            extents = [part.extent for part in (*window.source.region[: len(starts) - len(spans)], *spans)]
            source = BufferRegion(window.source.buffer, tuple(map(Range.from_min_extent, starts, extents)))
            self.record(into, source, loops, values)
        elif buffer in self.views:
            if owner := self.buffers.get(buffer.data):
                into.setdefault(owner, []).append(owner.whole().region)
        else:
            spans = tuple(Range(substitute(s.min, values), substitute(s.extent, values)) for s in spans)
            box = []
            for span, whole in zip(spans, buffer.whole().region, strict=True):
                swept = _swept(span, whole, loops)
                box.append(swept if self.is_visible(swept.min) and self.is_visible(swept.extent) else whole)
            into.setdefault(buffer, []).append(tuple(box))

    def is_visible(self, bound: PrimExpr) -> bool:
        """Whether a bound can be written in the block's header, outside what the block itself declares."""
        return self.unknown.isdisjoint(bound.vars) and not any(
            load.buffer.data in self.local or load.buffer.data in self.windows or load.buffer in self.views
            for load in ([] if bound.is_pure else loads_in(bound))
        )


def _narrowed(loops: dict[Var, Range], test: PrimExpr) -> dict[Var, Range]:
    """The constant ranges among `loops`, less the ends at which `test` fails."""
    if not test.is_pure or test.vars.isdisjoint(loops):
        return loops
    known, found = Analyzer().with_ranges(loops.items()).assuming(test), dict(loops)
    for var in test.vars & loops.keys():
        low, high = known.bounds_of(var)
        if None not in (ops.as_int(loops[var].min), ops.as_int(loops[var].extent)) and low <= high:
            found[var] = Range.between(ops.const(int(low), var.dtype), int(high) + 1)
    return found


def _swept(span: Range, whole: Range, loops: dict[Var, Range]) -> Range:
    if (span.min.vars | span.extent.vars).isdisjoint(loops):
        return span
    known = Analyzer()
    sweep = Sweep(loops, known)
    return Interval(sweep.interval(span.min).low, sweep.interval(span.stop - 1).high).as_range(whole, known)


def _region_of(load: BufferLoad) -> BufferRegion:
    if any(dtypes.lanes(index.dtype) > 1 and not isinstance(index, Ramp) for index in load.indices):
        return load.buffer.whole()
    return BufferRegion.of(load)
