"""What the cache primitives share: new buffers, the stages that copy them, and facts about where those can stand."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import replace

from tvmlite.analysis.context import Access
from tvmlite.analysis.memory import allocated_by, pointers, touched
from tvmlite.analysis.operations import Operation
from tvmlite.analysis.regions import with_inferred_regions
from tvmlite.arith.analyzer import Analyzer
from tvmlite.arith.integer_sets import UndecidedError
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
from tvmlite.schedule.rewrite import blocks, purity
from tvmlite.schedule.rewrite.domains import Footprint, clipped
from tvmlite.schedule.sref import StmtSRef, child_blocks
from tvmlite.schedule.state import State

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


def memory_beneath(scope: StmtSRef[Block], buffer: Buffer) -> set[Var]:
    """The memory of `buffer` and, if it is a window, of its sources. Refuses if the scope reaches it in two ways."""
    around = [sref.stmt for sref in (scope, *scope.outward()) if isinstance(sref.stmt, Block)]
    sources = {window.buffer.data: window.source.buffer.data for block in around for window in block.match_buffers}

    def chain(memory: Var) -> set[Var]:
        return {memory, *(chain(sources[memory]) if memory in sources else ())}

    own, used = chain(buffer.data), touched(scope.stmt.body)
    aliases = {memory for memory in used.all if not own.isdisjoint(chain(memory))}
    views = [sref.stmt.buffer for sref in scope.outward() if isinstance(sref.stmt, DeclBuffer)]
    views += [part.buffer for part in walk(scope.stmt.body) if isinstance(part, DeclBuffer) and child_blocks(part)]
    if (len(aliases) > 1 or any(view.data in own for view in views)) and not aliases.isdisjoint(used.writes):
        raise ScheduleError(
            f"{buffer.name} shares its memory with another buffer, and a cache of one would hide writes from the other",
            at=[scope.stmt],
        )
    return own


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


def provably_same(state: State, memories: Set[Var]) -> bool:
    """Whether the state is known to keep the result, for a caller that has something else to try."""
    try:
        return state.violation(memories) is None
    except UndecidedError:
        return False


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


def same_region(a: Sequence[Range], b: Sequence[Range]) -> bool:
    return all(x.min is y.min and x.extent is y.extent for x, y in zip(a, b, strict=True))


def loops_for(region: Sequence[Range]) -> list[For]:
    return [serial(Var(f"ax{n}", part.extent.dtype), part.extent) for n, part in enumerate(region)]


def inside_buffer(buffer: Buffer, indices: Sequence[PrimExpr], known: Analyzer) -> PrimExpr:
    pairs = zip(indices, buffer.whole().region, strict=True)
    return ops.all_of(test for index, span in pairs for test in blocks.in_range(index, span, known))


def copy_stage(
    name: str, source: Buffer, target: Buffer, region: Sequence[Range], known: Analyzer
) -> tuple[Stmt, Block]:
    """Loops that copy the part of `region` that lies inside the buffers, and their block."""
    loops = loops_for(region)
    values: list[PrimExpr] = [part.min + loop.loop_var for part, loop in zip(region, loops, strict=True)]
    whole = source.whole().region
    axes = tuple(IterVar(span, Var(f"v{n}", span.extent.dtype), AxisKind.SPATIAL) for n, span in enumerate(whole))
    element = tuple(axis.var for axis in axes)
    block = with_inferred_regions(Block(axes, (), (), name, BufferStore(target, BufferLoad(source, element), element)))
    return nest(loops, BlockRealize(tuple(values), inside_buffer(source, values, known.inside(*loops)), block)), block


def shrunk(scope: StmtSRef[Block], cache: Buffer, region: Sequence[Range], stages: Sequence[Block]) -> Block:
    """`scope` with `cache` cut down to the `region` that its copy stages cover, if all its uses plainly lie there."""
    known = scope.child(len(scope.stmt.children) - 1).known
    sizes = frozenset().union(*[size.vars for size in cache.shape])
    windows = [w for part in walk(scope.stmt) if isinstance(part, Block) for w in part.match_buffers]
    if (
        same_region(region, cache.whole().region)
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


def runs_unconditionally(sref: StmtSRef[Block]) -> bool:
    """Whether a block's body is one statement that runs at every point of its domain."""
    assert sref.scope is not None
    if not isinstance(store := sref.stmt.body, BufferStore):
        return False
    found = [op for op in blocks.scope_operations(sref.scope, {store.buffer.data}) if op.stmt is store]
    return bool(found) and purity.runs_everywhere(sref.stmt, found[0])
