"""Caches that are indexed by a block's own axes, so that the copy also changes the layout."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

from tvmlite.analysis.memory import touched
from tvmlite.analysis.regions import with_inferred_regions
from tvmlite.arith.analyzer import Analyzer
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Buffer, BufferRegion
from tvmlite.ir.expr import BufferLoad, PrimExpr, Var
from tvmlite.ir.stmt import AxisKind, Block, BlockRealize, BufferStore, For, ForKind, IterVar, SeqStmt, Stmt, nest
from tvmlite.ir.traversal import Renewer, Rewriter, all_expressions, loads_in, substitute, walk
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockLike, BlockRV
from tvmlite.schedule.index_map import IndexMap
from tvmlite.schedule.primitive import primitive
from tvmlite.schedule.rewrite import blocks, copies
from tvmlite.schedule.sref import StmtSRef
from tvmlite.schedule.state import State


@primitive("ReIndex")
def reindex(state: State, block: BlockLike, buffer: tuple[str, int] | str | Buffer) -> BlockRV:
    """Put a copy between a block and a buffer, such that the block indexes the copy by its plain axes."""
    sref, scope = state.inner_block(block)
    old = blocks.named_buffer(sref.stmt, buffer)
    is_read = buffer[0] == "read" if isinstance(buffer, tuple | list) else old.data not in touched(sref.stmt).writes
    element = _sole_element(sref, scope, old, is_read)
    known = sref.alone().known.with_ranges(blocks.axis_ranges(sref.stmt).items())
    known = known.keeping_unit_loops()
    if (simpler := BufferLoad(old, tuple(map(known.simplify, element.indices)))).vars < element.vars:
        element = simpler if copies.stays_in_domain(sref) else element
    axes = [axis for axis in sref.stmt.iter_vars if axis.var in element.vars]
    cache = old.like(f"{old.name}_reindex", shape=[axis.dom.extent for axis in axes])
    slot = BufferLoad(cache, tuple(axis.var - axis.dom.min for axis in axes))
    staging = _Staging(sref, element, slot, is_read, f"{cache.name}_reindex" if is_read else cache.name)
    return staging.apply(state, [staging.over_domain, staging.along_loops], as_far_as_possible=False)


@primitive("ReindexCacheRead")
def reindex_cache_read(
    state: State,
    block: BlockLike,
    read_buffer_index: int | str | Buffer,
    storage_scope: str,
    index_map: IndexMap | Callable[..., Any],
) -> BlockRV:
    """Like cache_read for one block, but `index_map` says where in the cache each point finds its element.

    Of several reads of the buffer, the one that depends on the same axes as the map is cached.
    """
    return _cache_by_map(state, block, "read", read_buffer_index, storage_scope, index_map)


@primitive("ReindexCacheWrite")
def reindex_cache_write(
    state: State,
    block: BlockLike,
    write_buffer_index: int | str | Buffer,
    storage_scope: str,
    index_map: IndexMap | Callable[..., Any],
) -> BlockRV:
    """Like cache_write, but `index_map` says where in the cache each point of the block puts its element."""
    return _cache_by_map(state, block, "write", write_buffer_index, storage_scope, index_map)


def _cache_by_map(
    state: State,
    block: BlockLike,
    side: str,
    which: int | str | Buffer,
    storage_scope: str,
    index_map: IndexMap | Callable[..., Any],
) -> BlockRV:
    sref, scope = state.inner_block(block)
    old, axes = blocks.nth_buffer(sref.stmt, side, which), sref.stmt.iter_vars
    variables = [axis.var for axis in axes]
    if not isinstance(index_map, IndexMap):
        results: Sequence[Any] = blocks.called_on_axes(sref.stmt, index_map)
        index_map = IndexMap(variables, [state.integer(index, "an index") for index in results])
        state.recorded["index_map"] = index_map
    own = IndexMap(variables, index_map.applied_to(variables))
    if any(not index.is_pure or not index.vars <= set(variables) for index in own.final_indices):
        raise ScheduleError("the index map may use only the block's axes and constants", at=[sref.stmt])
    left = _other_reads(sref.stmt, old, own) if side == "read" else frozenset()
    element = _sole_element(sref, scope, old, side == "read", left)
    shape = own.tight_shape([axis.dom.stop for axis in axes], sref.alone().known)
    cache = old.like(copies.cache_for(old, storage_scope).name, shape=shape, scope=storage_scope)
    staging = _Staging(sref, element, BufferLoad(cache, tuple(own.final_indices)), side == "read", cache.name, left)
    return staging.apply(state, [staging.along_loops], as_far_as_possible=True)


def _other_reads(block: Block, buffer: Buffer, index_map: IndexMap) -> Set[BufferLoad]:
    """If just one read of a buffer depends on the axes that the map does, all the others."""
    reads = {part for part in all_expressions(block) if isinstance(part, BufferLoad) and part.buffer is buffer}
    axes, mapped = blocks.axis_ranges(block).keys(), frozenset().union(*[i.vars for i in index_map.final_indices])
    others = {read for read in reads if axes & read.vars != mapped}
    return others if len(others) == len(reads) - 1 else frozenset()


def _sole_element(
    sref: StmtSRef[Block], scope: StmtSRef[Block], buffer: Buffer, is_read: bool, left: Set[BufferLoad] = frozenset()
) -> BufferLoad:
    """The one element of `buffer` that an instance of a block uses, apart from the reads that are `left` alone."""
    block = sref.stmt
    blocks.require_plain_accesses(block, buffer, "be given another layout")
    used = [part for part in all_expressions(block) if isinstance(part, BufferLoad)]
    used += [] if is_read else [stmt.target for stmt in walk(block) if isinstance(stmt, BufferStore)]
    elements = list(dict.fromkeys(load for load in used if load.buffer is buffer and load not in left))
    if len(elements) != 1:
        listed = " and ".join(map(str, elements[:2])) or "none"
        raise ScheduleError(
            f"block {block.name_hint} must use one element of {buffer.name} at each point, but uses {listed}",
            at=[block],
        )
    (element,) = elements
    inner = copies.defined_within(scope.stmt)
    bounds = [end for axis in block.iter_vars for end in (axis.dom.min, axis.dom.extent)]
    others = sorted(var.name for var in (element.vars & inner) - blocks.axis_ranges(block).keys())
    hidden = {load.buffer.data for load in loads_in(*element.indices)} & inner
    if others or hidden or dtypes.lanes(element.dtype) > dtypes.lanes(buffer.dtype):
        raise ScheduleError(
            f"the axes of block {block.name_hint} must choose one element, but it uses {element}", at=[block]
        )
    if not all(end.is_pure and end.vars.isdisjoint(inner) for end in bounds):
        raise ScheduleError(f"the domain of block {block.name_hint} varies, so no buffer has its shape", at=[block])
    return element


_Stage = Callable[[Block, StmtSRef[Stmt]], Stmt]  # gives a copy block its loops, to stand beside that statement


@dataclass(frozen=True)
class _Staging:
    """A block that is to use `slot` of a cache where it used `element`."""

    sref: StmtSRef[Block]
    element: BufferLoad
    slot: BufferLoad
    is_read: bool
    name: str
    left: Set[BufferLoad] = frozenset()  # the other reads of the buffer

    @property
    def axes(self) -> list[IterVar]:
        used = self.element.vars | self.slot.vars
        return [replace(a, iter_type=AxisKind.SPATIAL) for a in self.sref.stmt.iter_vars if a.var in used]

    def apply(self, state: State, stages: Sequence[_Stage], as_far_as_possible: bool) -> BlockRV:
        """Propose each of the stages; failing that, to copy in before writing."""
        options = [(stage, False) for stage in stages] + [(stages[-1], True)] * (not self.is_read)
        return state.block_handle(self._edit(state, *state.choice(options), as_far_as_possible))

    def _edit(self, state: State, stage: _Stage, copies_in: bool, as_far_as_possible: bool) -> Block:
        part = self._undisturbed_part()
        redirected = _Redirect(self).stmt(self.sref.stmt)
        new_part = next(StmtSRef(part.stmt, None, 0, part.start).find(self.sref.stmt.uid)).replaced(redirected)
        siblings = [*part.above.stmt.children] if part.above and isinstance(part.above.stmt, SeqStmt) else []
        whole, position = (part.above, part.position) if siblings and part.above else (part, 0)
        body = [*siblings[:position], new_part, *siblings[position + 1 :]]
        if self.is_read:
            copy = self._copy(self.name, self.element, self.slot)
            is_input = not any(map(self._disturbs, body[:position])) and whole.above is self.sref.scope
            body.insert(0 if as_far_as_possible and is_input else position, stage(copy, part))
        else:
            copy = self._copy(self.name, self.slot, self.element)
            stop = next((n for n in range(position + 1, len(body)) if self._disturbs(body[n])), len(body))
            body.insert(stop if as_far_as_possible else position + 1, stage(copy, part))
            if copies_in:
                body.insert(position, stage(self._copy(f"{self.name}_init", self.element, self.slot), part))
        state.replace(whole, *body)
        state.allocate(state.scope_of(self.sref).stmt, self.slot.buffer)
        return copy

    def _disturbs(self, stmt: Stmt) -> bool:
        """Whether the copy may not be moved past a statement."""
        inputs = {load.buffer.data for load in loads_in(self.element)}
        is_reader = not self.is_read and self.element.buffer.data in touched(stmt).reads
        return is_reader or not inputs.isdisjoint(touched(stmt).writes)

    def _undisturbed_part(self) -> StmtSRef[Stmt]:
        """The largest nest around the block in which nothing else gets in the way of the copy."""
        part = self.sref.alone()
        while (around := part.above) and isinstance(around.stmt, SeqStmt):
            others = [other for other in around.stmt if other is not part.stmt]
            if any(map(self._disturbs, others)) or (wider := around.alone()) is around:
                break
            part = wider
        return part

    def _copy(self, name: str, source: BufferLoad, target: BufferLoad) -> Block:
        store = BufferStore(target.buffer, source, target.indices)
        return with_inferred_regions(Block(tuple(self.axes), (), (), name, store))

    def _bounds_tests(self, values: dict[Var, PrimExpr], known: Analyzer) -> list[PrimExpr]:
        """What keeps the copy inside its buffers. An index from memory that the block always uses needs no test."""
        own = [a for op in blocks.own_operations(self.sref.stmt) for a in op.accesses(self.element.buffer.data)]
        is_trusted = isinstance(self.sref.stmt.body, BufferStore) and not all(a.guards for a in own)
        is_trusted = (
            is_trusted
            and not all(i.is_pure for i in self.element.indices)
            and ops.as_int(blocks.instance_condition(self.sref)) == 1
        )
        return [
            test
            for load in reversed(loads_in(self.element))
            for index, whole in zip(load.indices, load.buffer.whole().region, strict=True)
            if index.is_pure or not is_trusted
            for test in blocks.in_range(substitute(index, values), whole, known)
        ]

    def over_domain(self, copy: Block, part: StmtSRef[Stmt]) -> Stmt:
        variables = [axis.var for axis in self.axes]

        def runs_at(values: Sequence[PrimExpr], loops: Sequence[For]) -> PrimExpr:
            return ops.all_of(self._bounds_tests(dict(zip(variables, values, strict=True)), part.known.inside(*loops)))

        def store_at(axes: Sequence[Var]) -> Stmt:
            return Rewriter(dict(zip(variables, axes, strict=True))).stmt(copy.body)

        stage, _ = copies.stage(copy.name_hint, [axis.dom for axis in self.axes], store_at, runs_at=runs_at)
        return _as_block(stage, copy, part)

    def along_loops(self, copy: Block, part: StmtSRef[Stmt]) -> Stmt:
        """The block's own loops within `part`, less those that only repeat the copy."""
        realize, own = self.sref.realize, self.sref.loops[len(part.loops) :]
        values = {axis.var: realize.bindings[axis.var] for axis in self.axes}
        variables = {loop.loop_var for loop in own}
        needed = variables & frozenset().union(*[value.vars for value in values.values()])
        tests = ops.conjuncts(realize.predicate)
        for _ in own:  # a guard or a range may tie more loops to those
            ties = [test.vars for test in tests if test.vars & needed]
            ties += [loop.min.vars | loop.extent.vars for loop in own if loop.loop_var in needed]
            needed |= variables & frozenset().union(*ties)
        loops = [_plain(loop) for loop in own if loop.loop_var in needed]
        tests = [test for test in tests if test.vars & variables <= needed]
        tests += self._bounds_tests(values, part.known.inside(*loops).assuming(*tests))
        stage = Renewer().stmt(nest(loops, BlockRealize(tuple(values.values()), ops.all_of(tests), copy)))
        return _as_block(stage, copy, part)


def _as_block(stage: Stmt, copy: Block, beside: StmtSRef[Stmt]) -> Stmt:
    """A stage whose block counts as `copy`, so that the handle of that finds it."""
    made = next(StmtSRef(stage, None, 0, beside.start).find(copy.name_hint))
    return made.replaced(replace(made.stmt, uid=copy.uid))


def _plain(loop: For) -> For:
    return replace(loop, kind=ForKind.SERIAL, thread_binding=None, annotations={})


class _Redirect(Rewriter):
    """Sends a block's loads of a buffer to the cache, and for a write cache its stores too."""

    def __init__(self, staging: _Staging) -> None:
        super().__init__()
        self.old, self.slot, self.is_read = staging.element.buffer, staging.slot, staging.is_read
        self.left = staging.left

    def compound(self, expr: PrimExpr) -> PrimExpr:
        is_cached = isinstance(expr, BufferLoad) and expr.buffer is self.old and expr not in self.left
        return self.slot if is_cached else super().compound(expr)

    def header(self, stmt: Stmt) -> Stmt:
        stmt = super().header(stmt)
        if isinstance(stmt, BufferStore) and stmt.buffer is self.old and not self.is_read:
            return replace(stmt, buffer=self.slot.buffer, indices=self.slot.indices)
        if isinstance(stmt, Block):
            writes = stmt.writes if self.is_read else self._regions(stmt.writes)
            return replace(stmt, reads=self._regions(stmt.reads), writes=writes)
        return stmt

    def _regions(self, regions: Sequence[BufferRegion]) -> tuple[BufferRegion, ...]:
        kept = [region for region in regions if region.buffer is self.old and self.left]
        return (*[BufferRegion.of(self.slot) if region.buffer is self.old else region for region in regions], *kept)
