"""rfactor where each iteration needs a private copy of all that a loop accumulates: scatters, and rolled sums."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tvmlite.analysis.memory import touched
from tvmlite.analysis.reductions import accumulation, combine, identity_of
from tvmlite.analysis.regions import with_inferred_regions
from tvmlite.ir.buffer import Buffer, Range
from tvmlite.ir.expr import Add, BufferLoad, Mul, PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import AxisKind, Block, BlockRealize, BufferStore, For, IterVar, Stmt, sequence, serial
from tvmlite.ir.traversal import Renewer, Replacer, Rewriter, map_statements, walk
from tvmlite.legality.verdict import Rescaled
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.rewrite.blocks import free_buffer
from tvmlite.schedule.rewrite.rolled import Repaired, allocating, formula_of, repaired_sums, with_base
from tvmlite.schedule.rewrite.tiles import Tile
from tvmlite.schedule.sref import StmtSRef, child_blocks
from tvmlite.schedule.state import State


def inserted(items: Sequence[PrimExpr], position: int, item: PrimExpr) -> tuple[PrimExpr, ...]:
    return *items[:position], item, *items[position:]


class _Privatizer(Rewriter):
    """Sends accesses to the copy of the present iteration of `loop`. A block that makes one gets an axis for that."""

    def __init__(self, loop: For, buffers: Sequence[Buffer], position: int) -> None:
        super().__init__()
        self.loop, self.position = loop, position
        self.copies = {b: b.like(f"{b.name}.rf", shape=inserted(b.shape, position, loop.extent)) for b in buffers}
        self.part: PrimExpr = loop.loop_var

    def axis(self, kind: AxisKind) -> IterVar:
        var = Var(f"v{self.loop.loop_var.name}", self.loop.loop_var.dtype)
        return IterVar(Range.from_min_extent(0, self.loop.extent), var, kind)

    def element(self, load: BufferLoad, part: PrimExpr) -> BufferLoad:
        return BufferLoad(self.copies[load.buffer], inserted(load.indices, self.position, part))

    def access(self, buffer: Buffer, indices: tuple[PrimExpr, ...]) -> tuple[Buffer, tuple[PrimExpr, ...]]:
        if buffer not in self.copies:
            return buffer, indices
        return self.copies[buffer], inserted(indices, self.position, self.part)

    def stmt(self, stmt: Stmt) -> Stmt:
        used = touched(stmt)
        if used.all.isdisjoint(buffer.data for buffer in self.copies):
            return stmt
        if not isinstance(stmt, BlockRealize):
            return super().stmt(stmt)
        axis, block = self.axis(AxisKind.SPATIAL), stmt.block
        self.part, self._done = axis.var, {}
        block = replace(block, init=block.init and super().stmt(block.init), body=super().stmt(block.body))
        name = block.name_hint + "_rf" * any(buffer.data in used.writes for buffer in self.copies)
        block = with_inferred_regions(replace(block, iter_vars=(axis, *block.iter_vars), name_hint=name))
        return BlockRealize((self.loop.loop_var - self.loop.min, *stmt.iter_values), stmt.predicate, block)


def factor_scatter(state: State, sref: StmtSRef[Block], loop: StmtSRef[For], position: int) -> Block:
    """For a sum whose element depends on data or on the term, as in a histogram."""
    store, name = sref.stmt.body, sref.stmt.name_hint
    if not isinstance(store, BufferStore) or sref.stmt.init is not None or not (found := accumulation(store)):
        raise ScheduleError(f"block {name} must be one store that adds to its element, with no T.init", at=[sref.stmt])
    private = _Privatizer(loop.stmt, [store.buffer], position)
    axes = [
        IterVar(span, Var(f"v_ax{n}", span.extent.dtype), AxisKind.SPATIAL)
        for n, span in enumerate(store.buffer.whole().region)
    ]
    element, each = store.buffer[tuple(axis.var for axis in axes)], Tile([], {}, [])
    identity = BufferStore(store.buffer, identity_of(found.combiner, element.dtype), element.indices)
    body = private.stmt(sequence([each.nest(f"{name}_init", axes, identity)[0], loop.stmt.body]))
    part = private.axis(AxisKind.REDUCE)
    total = BufferStore(
        store.buffer, combine(found.combiner, element, private.element(element, part.var)), element.indices
    )
    state.replace(loop, replace(loop.stmt, body=body), each.nest(name, [*axes, part], total)[0])
    state.allocate(state.scope_of(sref).stmt, *private.copies.values())
    return sref.stmt


def factor_rolled(state: State, lead: StmtSRef[Block], loop: StmtSRef[For], position: int) -> Block:
    """Each iteration rolls its own sums along its own extreme. The totals then repair each part once more."""
    sums, extreme = repaired_sums(loop.stmt), lead.stmt.body
    assert isinstance(extreme, BufferStore) and loop.above is not None
    buffers = [extreme.buffer, *[own.update.buffer for own in sums]]
    earlier = {
        store.buffer: state.sref(realize.block).alone().stmt
        for stmt in loop.above.stmt.children[: loop.position]
        for realize in ([stmt] if isinstance(stmt, BlockRealize) else child_blocks(stmt))
        if (store := formula_of(realize.block))
    }
    if not earlier.keys() >= set(buffers):
        raise ScheduleError("of a rolled sum, only the outermost reduce loop can be factored", at=[loop.stmt])
    stages: list[Buffer] = []
    for store in filter(None, [formula_of(realize.block) for realize in child_blocks(loop.stmt)]):
        stages += [store.buffer] * any(buffer.data in touched(store).reads for buffer in (*buffers, *stages))
    private = _Privatizer(loop.stmt, [*buffers, *stages], position)
    found = accumulation(extreme)
    assert found is not None

    def from_identity(stmt: Stmt) -> Stmt:
        is_seed = isinstance(stmt, BufferStore) and stmt.buffer is extreme.buffer
        return stmt.fresh(value=identity_of(found.combiner, extreme.value.dtype)) if is_seed else stmt.fresh()

    starts = [map_statements(Renewer().stmt(earlier[buffer]), from_identity) for buffer in buffers]
    parts = replace(loop.stmt, body=private.stmt(sequence([*starts, loop.stmt.body])))
    totals = [
        _Total(private, earlier[buffer], lead.stmt if own is None else own.block, own)
        for buffer, own in zip(buffers, [None, *sums], strict=True)
    ]

    def assembled(bases: Mapping[Buffer, tuple[Buffer, Buffer]]) -> PrimFunc:
        state.func = state.before
        state.replace(loop, parts, *[total.nest(bases) for total in totals])
        dropped = {earlier[own.update.buffer] for own in sums}
        state.func = state.func.with_body(map_statements(state.func.body, lambda s: sequence() if s in dropped else s))
        state.allocate(state.scope_of(lead).stmt, *private.copies.values())
        for buffer in stages:
            free_buffer(state, buffer, lead.stmt)
        return state.func

    spelled_out, old_bases = _with_bases(state.before, sums)
    state.pass_through(spelled_out)
    copies = repaired_sums(parts)
    new_bases = {own.update.buffer: own.update.buffer.like("base", dtype=own.new.dtype) for own in (*copies, *sums)}
    based = assembled({b: (new_bases[b], new_bases[private.copies[b]]) for b in buffers[1:]})
    based = allocating(_with_bases(based, copies, new_bases)[0], buffers[1], *[new_bases[b] for b in buffers[1:]])
    state.pass_through(based, Rescaled(old_bases, {buffer: [base] for buffer, base in new_bases.items()}))
    assembled({})
    return lead.stmt


def _with_bases(
    func: PrimFunc, sums: Sequence[Repaired], given: Mapping[Buffer, Buffer] | None = None
) -> tuple[PrimFunc, dict[Buffer, list[Buffer]]]:
    bases = {}
    for own in sums:
        func, base = with_base(func, own, (given or {}).get(own.update.buffer))
        bases[own.update.buffer] = [base]
    return func, bases


class _Total:
    """The nest that combines the parts of one buffer. It runs over the same elements as the nest that starts it."""

    def __init__(self, private: _Privatizer, start: Stmt, block: Block, rolled: Repaired | None) -> None:
        self.private, self.block, self.rolled = private, block, rolled
        self.start = Renewer().stmt(start)
        self.uid = object()

    def nest(self, bases: Mapping[Buffer, tuple[Buffer, Buffer]]) -> Stmt:
        (realize,) = [stmt for stmt in walk(self.start) if isinstance(stmt, BlockRealize)]
        start, part = formula_of(realize.block), self.private.axis(AxisKind.REDUCE)
        assert start is not None and isinstance(self.block.body, BufferStore)
        element = start.target
        init: Stmt | None = None
        term: PrimExpr = self.private.element(element, part.var)
        if own := self.rolled:
            here = Replacer(dict(zip(own.update.indices, element.indices, strict=True)))
            new, init = here.expr(own.new), start.fresh()
            extreme = new.operands[0]
            assert isinstance(extreme, BufferLoad)
            old, now = new.with_operands([self.private.element(extreme, part.var), new.operands[1]]), new
            if held := bases.get(element.buffer):
                old, now = held[1][term.operands], held[0][element.indices]
                init = sequence([init, BufferStore(held[0], new, element.indices)])
            term = Mul(term, Replacer({here.expr(own.old): old, new: now}).expr(here.expr(own.ratio)))
        found = accumulation(self.block.body)
        update = BufferStore(element.buffer, combine(found.combiner if found else Add, element, term), element.indices)
        block = Block((*realize.block.iter_vars, part), (), (), self.block.name_hint, update, init, uid=self.uid)
        loop = serial(self.private.loop.loop_var.fresh(), part.dom.extent)
        inner = BlockRealize((*realize.iter_values, loop.loop_var), realize.predicate, with_inferred_regions(block))
        return map_statements(self.start, lambda stmt: replace(loop, body=inner) if stmt is realize else stmt)
