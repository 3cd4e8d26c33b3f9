"""What the cache primitives share: new buffers, the stages that copy them, and facts about where those can stand."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from tvmlite.analysis.context import Access
from tvmlite.analysis.memory import allocated_by, pointers
from tvmlite.analysis.operations import Operation
from tvmlite.analysis.regions import with_inferred_regions
from tvmlite.arith.analyzer import Analyzer
from tvmlite.arith.intervals import Interval
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer, BufferRegion, Range
from tvmlite.ir.expr import BufferLoad, PrimExpr, Var
from tvmlite.ir.node import cached_on_node
from tvmlite.ir.stmt import (
    AxisKind,
    Block,
    BlockRealize,
    BufferStore,
    DeclBuffer,
    For,
    IterVar,
    LetStmt,
    Stmt,
    nest,
    serial,
)
from tvmlite.ir.traversal import Rewriter, layout_expressions, walk
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.rewrite import blocks
from tvmlite.schedule.rewrite.domains import Footprint, clipped
from tvmlite.schedule.sref import StmtSRef

_SCOPES = ("global", "shared", "warp", "local", "wmma", "texture", "m16n8k8", "metal", "amx")


def require_scope(storage_scope: str) -> None:
    if not isinstance(storage_scope, str) or storage_scope.partition(".")[0] not in _SCOPES:
        raise ScheduleError(
            f"{storage_scope!r:.60} is no storage scope; use one of {', '.join(_SCOPES[:4])}, with a tag such as "
            "global.acc if you like"
        )


def cache_for(buffer: Buffer, scope: str) -> Buffer:
    require_scope(scope)
    name = f"{buffer.name}_{scope}"
    return replace(
        buffer.like(name, scope=scope), data_alignment=buffer.data_alignment, offset_factor=buffer.offset_factor
    )


def redirected(stmt: Stmt, buffer: Buffer, cache: Buffer) -> Stmt:
    """`stmt` using a dense cache of the same shape in place of `buffer`."""
    if (buffer.strides or ops.as_int(buffer.elem_offset) != 0) and is_addressed(stmt, buffer):
        raise ScheduleError(
            f"{buffer.name} has strides or an offset and is used through its address, so a dense copy cannot stand in",
            at=[stmt],
        )
    return Rewriter(buffers={buffer: cache}).stmt(stmt)


def is_addressed(stmt: Stmt, buffer: Buffer) -> bool:
    """Whether `stmt` relies on how `buffer` lies in memory."""
    return any(
        buffer.data in pointers(part) or (isinstance(part, DeclBuffer) and part.buffer.data is buffer.data)
        for part in walk(stmt)
    )


def box_around(
    buffer: Buffer, accesses: Sequence[tuple[Operation, Access]], depth: int, known: Analyzer, all_threads: bool = False
) -> Sequence[Range]:
    """A box around what the accesses touch in one iteration of the `depth` outermost loops."""
    whole = buffer.whole().region
    if not accesses:
        return whole
    sides = Footprint(buffer, accesses, depth, known, all_threads).box
    box = [clipped(s, w, known) for s, w in zip(sides, whole, strict=True)]
    return pure_region(buffer, box)


def pure_region(buffer: Buffer, region: Sequence[Range]) -> Sequence[Range]:
    """`region`, but the whole of each dimension whose bounds are read from memory."""
    pairs = zip(region, buffer.whole().region, strict=True)
    return [part if part.min.is_pure and part.extent.is_pure else whole for part, whole in pairs]


def inside_buffer(buffer: Buffer, indices: Sequence[PrimExpr], known: Analyzer) -> PrimExpr:
    pairs = zip(indices, buffer.whole().region, strict=True)
    return ops.all_of(test for index, span in pairs for test in blocks.in_range(index, span, known))


def stage(
    name: str,
    domains: Sequence[Range],
    store_at: Callable[[tuple[Var, ...]], Stmt],
    region: Sequence[Range] | None = None,
    runs_at: Callable[[Sequence[PrimExpr], Sequence[For]], PrimExpr] = lambda *_: ops.const(True),
    loop_name: str = "ax",
) -> tuple[Stmt, Block]:
    """A new block with a spatial axis for each of the `domains`, and its loops over those or over a `region` of them.

    `store_at` gives its body for its axes, and `runs_at` its predicate for their values in those loops.
    """
    region = domains if region is None else region
    loops = [serial(Var(f"{loop_name}{n}", part.extent.dtype), part.extent) for n, part in enumerate(region)]
    values = tuple(part.min + loop.loop_var for part, loop in zip(region, loops, strict=True))
    axes = tuple(IterVar(span, Var(f"v{n}", span.extent.dtype), AxisKind.SPATIAL) for n, span in enumerate(domains))
    block = with_inferred_regions(Block(axes, (), (), name, store_at(tuple(axis.var for axis in axes))))
    return nest(loops, BlockRealize(values, runs_at(values, loops), block)), block


def copy_stage(
    name: str, source: Buffer, target: Buffer, region: Sequence[Range], known: Analyzer
) -> tuple[Stmt, Block]:
    """Loops that copy the part of `region` that lies inside the buffers, and their block."""
    return stage(
        name,
        source.whole().region,
        lambda element: BufferStore(target, BufferLoad(source, element), element),
        region,
        lambda element, loops: inside_buffer(source, element, known.inside(*loops)),
    )


def shrunk(scope: StmtSRef[Block], cache: Buffer, region: Sequence[Range], stages: Sequence[Block]) -> Block:
    """`scope` with `cache` cut down to the `region` that its copy stages cover, if all its uses plainly lie there."""
    known = scope.child(len(scope.stmt.children) - 1).known
    sizes = frozenset().union(*[size.vars for size in cache.shape])
    windows = [w for part in walk(scope.stmt) if isinstance(part, Block) for w in part.match_buffers]
    if (
        all(ops.as_int(part.min) == 0 and part.extent is size for part, size in zip(region, cache.shape, strict=True))
        or not all(part.extent.vars <= sizes for part in region)
        or is_addressed(scope.stmt, cache)
        or any(window.source.buffer is cache for window in windows)
        or not all(
            Interval.of(part).contains(side, known)
            for op in blocks.scope_operations(scope, {cache.data})
            for access in op.accesses(cache.data)
            for part, side in zip(region, op.box(access, 0), strict=True)
        )
    ):
        return scope.stmt
    small = replace(cache, shape=tuple(part.extent for part in region))
    result = _Shift(cache, small, region, {stage.uid for stage in stages}).stmt(scope.stmt)
    assert isinstance(result, Block)
    return result


class _Shift(Rewriter):
    """Moves the corner of `region` to the origin. The axes of the copy stages then count from there too."""

    def __init__(self, old: Buffer, new: Buffer, region: Sequence[Range], stages: set[object]) -> None:
        super().__init__(buffers={old: new})
        self.old, self.box, self.stages = old, region, stages
        self.known = Analyzer()

    def _shifted(self, indices: Sequence[PrimExpr]) -> tuple[PrimExpr, ...]:
        pairs = zip(indices, self.box, strict=True)
        return tuple(i if ops.as_int(part.min) == 0 else self.known.simplify(i - part.min) for i, part in pairs)

    def access(self, buffer: Buffer, indices: tuple[PrimExpr, ...]) -> tuple[Buffer, tuple[PrimExpr, ...]]:
        return super().access(buffer, self._shifted(indices) if buffer is self.old else indices)

    def region(self, region: BufferRegion) -> BufferRegion:
        moved = super().region(region)
        if region.buffer is not self.old:
            return moved
        starts = self._shifted([part.min for part in moved.region])
        return replace(moved, region=tuple(map(Range.from_min_extent, starts, [p.extent for p in moved.region])))

    def stmt(self, stmt: Stmt) -> Stmt:
        if isinstance(stmt, BlockRealize) and stmt.block.uid in self.stages:
            pairs = list(zip(stmt.block.iter_vars, self.box, strict=True))
            axes = tuple(replace(axis, dom=Range.from_min_extent(0, part.extent)) for axis, part in pairs)
            body = Rewriter({axis.var: part.min + axis.var for axis, part in pairs}).stmt(stmt.block.body)
            block = with_inferred_regions(replace(stmt.block, iter_vars=axes, body=body))
            stmt = replace(stmt, iter_values=self._shifted(stmt.iter_values), block=block)
        return super().stmt(stmt)


@cached_on_node
def defined_within(scope: Block) -> frozenset[Var]:
    """The variables and memory that the statements inside a block declare."""
    found: set[Var] = set()
    for stmt in [part for child in scope.children for part in walk(child)]:
        found.update(allocated_by(stmt))
        match stmt:
            case For():
                found.add(stmt.loop_var)
            case LetStmt():
                found.add(stmt.var)
            case Block():
                found.update(axis.var for axis in stmt.iter_vars)
                for window in stmt.match_buffers:
                    found.add(window.buffer.data)
                    found.update(e for e in layout_expressions(window.buffer) if isinstance(e, Var))
    return frozenset(found)


def stays_in_domain(sref: StmtSRef[Block]) -> bool:
    """Whether a block's bindings provably lie in the domains of its axes."""
    bindings = sref.realize.bindings
    return not any(blocks.in_range(bindings[axis.var], axis.dom, sref.known) for axis in sref.stmt.iter_vars)
