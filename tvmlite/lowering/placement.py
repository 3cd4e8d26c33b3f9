"""Each temporary moves into the deepest loop whose iterations it is private to, and shrinks to what one touches."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter

from tvmlite.analysis.annotations import alignments
from tvmlite.analysis.dependences import private_depth
from tvmlite.analysis.memory import allocated_by, pointers
from tvmlite.analysis.operations import Operation, by_memory, operations
from tvmlite.arith.analyzer import Analyzer
from tvmlite.arith.intervals import hull
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Buffer, BufferRegion, Range
from tvmlite.ir.expr import FloorMod, PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import Allocate, Block, DeclBuffer, For, Stmt, While
from tvmlite.ir.traversal import Rewriter, subexpressions, walk

Indices = Sequence[PrimExpr]
_LINE_BYTES = 64


@dataclass(frozen=True, eq=False)
class _Plan:
    buffer: Buffer
    relocate: Callable[[Indices], Indices]


def place_temporaries(func: PrimFunc, aligns_rows: bool = False) -> PrimFunc:
    parts = list(walk(func.body))
    temporaries = {memory: buffer for part in parts for memory, buffer in allocated_by(part).items()}
    keeps_layout = {memory for part in parts for memory in pointers(part)} | {
        p.buffer.data for p in parts if isinstance(p, DeclBuffer)
    }
    windows = [window for part in parts if isinstance(part, Block) for window in part.match_buffers]
    keeps_rank = {window.source.buffer.data for window in windows}
    strides = [stride for window in windows for stride in window.buffer.strides]  # a shared symbol is a claim too
    keeps_layout |= {
        w.source.buffer.data
        for w in windows
        if w.buffer.data in keeps_layout
        and any(strides.count(s) > 1 or not isinstance(s, Var) for s in w.buffer.strides[:-1])
    }
    aligned = stride_rules(parts)
    keeps_rank |= aligned.keys()
    whiles, placer = {part.uid for part in parts if isinstance(part, While)}, _Placer()
    for memory, users in by_memory(operations(func, temporaries.keys())).items():
        owner = users[0].context.owner(memory)
        if memory in temporaries and memory not in keeps_layout and owner and not temporaries[memory].strides:
            buffer, least = owner
            depth = private_depth(func, users, memory, least)
            while depth > least and users[0].loops[depth - 1].uid in whiles:
                depth -= 1
            plan = _compacted(buffer, users, depth, may_merge=memory not in keeps_rank)
            rules = _whole_lines(plan.buffer) if aligns_rows and depth and memory not in keeps_rank else {}
            placer.plans[buffer] = replace(plan, buffer=with_aligned_strides(plan.buffer, aligned.get(memory, rules)))
            if depth > least:
                placer.sunk.setdefault(users[0].loops[depth - 1].uid, []).append(buffer)
    placer.moved = {buffer for buffers in placer.sunk.values() for buffer in buffers}
    return func.with_body(placer.stmt(func.body))


def stride_rules(parts: Sequence[Stmt]) -> dict[Var, dict[int, tuple[int, int]]]:
    """What `storage_align` asked for: by memory and axis, a factor and an offset."""
    found: dict[Var, dict[int, tuple[int, int]]] = {}
    for block in [part for part in parts if isinstance(part, Block) and part.annotations]:
        for (index, axis), rule in alignments(block).items():
            if 0 <= index < len(block.writes):
                found.setdefault(block.writes[index].buffer.data, {})[axis] = rule
    return found


def _whole_lines(buffer: Buffer) -> dict[int, tuple[int, int]]:
    """The long rows of a tile start on cache lines, so that no vector which is stored there straddles two."""
    per_line = _LINE_BYTES // dtypes.size_in_bytes(buffer.dtype) or 1
    length = ops.as_int(buffer.shape[-1]) or 0 if len(buffer.shape) > 1 else 0
    return {len(buffer.shape) - 2: (per_line, 0)} if length > 4 * per_line and length % per_line else {}


def with_aligned_strides(buffer: Buffer, rules: dict[int, tuple[int, int]]) -> Buffer:
    """`buffer` with the least strides that obey the rules."""
    strides: list[PrimExpr] = []
    stride = ops.const(1, "int64")
    for axis in reversed(range(len(buffer.shape))) if rules else ():
        factor, offset = rules.get(axis, (1, 0))
        strides.insert(0, stride + (offset - stride) % factor)
        stride = strides[0] * buffer.shape[axis]
    return replace(buffer, strides=tuple(strides))


def _compacted(buffer: Buffer, users: Sequence[Operation], depth: int, may_merge: bool) -> _Plan:
    """A box around what one iteration touches or, if it is smaller, a run in row-major order."""
    known = users[0].context.known_at(depth)
    outer = {loop.loop_var for loop in users[0].loops[:depth]}
    sweeps = [(op.sweep(access, depth), access.indices) for op in users for access in op.accesses(buffer.data)]

    def window(index_of: Callable[[Indices], PrimExpr], size: PrimExpr) -> Range:
        whole = Range.from_min_extent(0, size)
        part = hull([sweep.interval(index_of(indices)) for sweep, indices in sweeps], known).as_range(whole, known)
        most = known.bounds_of(part.extent)[1]
        extent = (
            part.extent
            if part.extent.vars.isdisjoint(outer)
            else ops.const(int(most), size.dtype)
            if most < 1 << 31
            else size
        )
        is_useless = extent is size or (extent.vars - size.vars and not size.vars) or known.can_prove(extent >= size)
        return whole if is_useless or not extent.is_pure else Range(part.min, known.simplify(ops.maximum(extent, 1)))

    box = [window(itemgetter(n), size) for n, size in enumerate(buffer.shape)]
    plan = _Plan(
        replace(buffer, shape=tuple(part.extent for part in box)),
        lambda indices: [i - part.min for i, part in zip(indices, box, strict=True)],
    )
    wide = [n for n, part in enumerate(box) if ops.as_int(part.extent) != 1]
    is_fused = any(isinstance(e, FloorMod) for _, indices in sweeps[:1] for e in subexpressions(*indices))
    for order in (
        itertools.islice(itertools.permutations(wide), 24) if may_merge and is_fused and depth and len(wide) > 1 else ()
    ):
        run = window(
            partial(_offset, buffer, order), buffer.like("", shape=[buffer.shape[n] for n in order]).span("int64")
        )
        if _size(run.extent) < _size(plan.buffer.span("int64")):
            plan = _Plan(replace(buffer, shape=(run.extent,)), partial(_position_in_run, buffer, order, run.min))
    return plan


def _offset(buffer: Buffer, order: Sequence[int], indices: Indices) -> PrimExpr:
    """An element's row-major position among these dimensions."""
    return buffer.like("", shape=[buffer.shape[n] for n in order]).element_offset([indices[n] for n in order], "int64")


def _position_in_run(buffer: Buffer, order: Sequence[int], start: PrimExpr, indices: Indices) -> Indices:
    return [_offset(buffer, order, indices) - start]


def _size(count: PrimExpr) -> float:
    return Analyzer().bounds_of(count)[1]


class _Placer(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.plans: dict[Buffer, _Plan] = {}
        self.sunk: dict[object, list[Buffer]] = {}  # by the uid of the loop that they go into
        self.moved: set[Buffer] = set()

    def access(self, buffer: Buffer, indices: tuple[PrimExpr, ...]) -> tuple[Buffer, tuple[PrimExpr, ...]]:
        plan = self.plans.get(buffer)
        return (plan.buffer, tuple(plan.relocate(indices))) if plan else (buffer, indices)

    def region(self, region: BufferRegion) -> BufferRegion:
        region = super().region(region)
        if (plan := self.plans.get(region.buffer)) is None:
            return region
        if len(plan.buffer.shape) != len(region.region):
            return plan.buffer.whole()
        starts = plan.relocate([part.min for part in region.region])
        return BufferRegion(
            plan.buffer,
            tuple(Range.from_min_extent(s, part.extent) for s, part in zip(starts, region.region, strict=True)),
        )

    def declare_buffer(self, buffer: Buffer) -> Buffer:
        return self.plans[buffer].buffer if buffer in self.plans else buffer

    def stmt(self, stmt: Stmt) -> Stmt:
        if isinstance(stmt, Allocate) and stmt.buffer in self.moved:
            return self.stmt(stmt.body)
        if isinstance(stmt, Block) and stmt.alloc_buffers:
            stmt = replace(
                stmt, alloc_buffers=tuple(buffer for buffer in stmt.alloc_buffers if buffer not in self.moved)
            )
        stmt = super().stmt(stmt)
        if isinstance(stmt, For):
            for buffer in reversed(self.sunk.get(stmt.uid, [])):
                stmt = replace(stmt, body=Allocate(self.plans[buffer].buffer, stmt.body))
        return stmt
