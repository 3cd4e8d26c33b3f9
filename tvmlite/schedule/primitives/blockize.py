"""Wrapping loops in a block of their own.

Each axis `v` of a block inside becomes `v_o * scale + v_i`: an axis of the new block, bound to the loops that stay
outside, and one bound to the loops inside. That only renames. The one thing that moves is a reduction's init.
"""

from __future__ import annotations

import math
from collections.abc import Sequence, Set
from dataclasses import replace

from tvmlite.analysis.context import ranges_of
from tvmlite.analysis.memory import allocated_by, touched
from tvmlite.analysis.regions import with_inferred_regions
from tvmlite.arith.analyzer import Analyzer
from tvmlite.arith.intervals import Sweep
from tvmlite.arith.linear import Linear
from tvmlite.arith.solve import solve
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer, Range
from tvmlite.ir.expr import PrimExpr, Var
from tvmlite.ir.stmt import (
    AxisKind,
    Block,
    BlockRealize,
    For,
    IterVar,
    LetStmt,
    SeqStmt,
    Stmt,
    nest,
    perfect_nest,
    sequence,
    serial,
)
from tvmlite.ir.traversal import Renewer, Rewriter, substitute, vars_used, walk
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockLike, BlockRV, LoopRV
from tvmlite.schedule.primitive import primitive
from tvmlite.schedule.primitives.reduction import loop_roles
from tvmlite.schedule.rewrite.bindings import without_fuses
from tvmlite.schedule.rewrite.tiles import copied_loops, needed_loops
from tvmlite.schedule.sref import StmtSRef, child_blocks
from tvmlite.schedule.state import State


@primitive("Blockize")
def blockize(state: State, target: LoopRV | Sequence[BlockLike], preserve_unit_iters: bool = True) -> BlockRV:
    """Wrap a loop in a new block `<name>_o`, or neighbouring blocks and their loops in one `outer_<names>_`."""
    if isinstance(target, list | tuple):
        return state.block_handle(_wrap_blocks(state, target, preserve_unit_iters))
    return state.block_handle(wrap_loop(state, state.loop(target), preserve_unit_iters))  # type: ignore[arg-type]


def wrap_loop(state: State, sref: StmtSRef[For], preserve_unit_iters: bool) -> Block:
    inner = child_blocks(sref.stmt)
    if not inner:
        raise ScheduleError(f"loop {sref.stmt.loop_var} holds no block", at=[sref.stmt])
    name = f"{inner[0].block.name_hint}_o" if len(inner) == 1 else _joint_name(inner)
    outer = _with_init_outside(state, sref, name, preserve_unit_iters)
    if outer is None:
        frame = _Frame(sref, sref.stmt, preserve_unit_iters)
        outer = frame.wrapped(name, frame.divided(sref.stmt))
    state.replace(sref, outer)
    return outer.block


def _joint_name(inner: Sequence[BlockRealize]) -> str:
    return "outer_" + "".join(f"{realize.block.name_hint}_" for realize in inner)


def _wrap_blocks(state: State, blocks: Sequence[BlockLike], preserve_unit_iters: bool) -> Block:
    srefs = [state.nested_block(block) for block in blocks]
    if not srefs:
        raise ScheduleError("the list of blocks is empty")
    if len({state.scope_of(sref).stmt for sref in srefs}) > 1:
        raise ScheduleError("the blocks do not stand in one scope", at=[sref.stmt for sref in srefs])
    chosen = {sref.stmt for sref in srefs}

    def blocks_in(stmt: Stmt) -> set[Block]:
        return {stmt.block} if isinstance(stmt, BlockRealize) else {realize.block for realize in child_blocks(stmt)}

    sref = next(s for s in srefs[0].outward() if chosen <= blocks_in(s.stmt)) if len(chosen) > 1 else srefs[0].alone()
    if isinstance(sref.stmt, Block):
        raise ScheduleError(f"some of the blocks are in the init of {sref.stmt.name_hint}, and some not", at=[*chosen])
    parts = sref.stmt.seq if isinstance(sref.stmt, SeqStmt) else (sref.stmt,)
    held = [n for n, part in enumerate(parts) if chosen & blocks_in(part)]
    body = sequence(parts[held[0] : held[-1] + 1])
    if others := blocks_in(body) - chosen:
        names = ", ".join(sorted(block.name_hint for block in others))
        raise ScheduleError(f"{names} would lie inside the new block too, but is not in the list", at=list(others))
    frame = _Frame(sref, body, preserve_unit_iters)
    outer = frame.wrapped(_joint_name([each.realize for each in srefs]), frame.divided(body))
    state.replace(sref, *parts[: held[0]], outer, *parts[held[-1] + 1 :])
    return outer.block


def _with_init_outside(state: State, sref: StmtSRef[For], name: str, preserve_unit_iters: bool) -> BlockRealize | None:
    """The new block with the init of the reduction inside it as its own; None if there is none to move."""
    loops, leaf = perfect_nest(sref.stmt)
    if not isinstance(leaf, BlockRealize) or (init := leaf.block.init) is None:
        return None
    if not touched(init).all.isdisjoint(allocated_by(leaf.block)) or not state.choice([True, False]):
        return None
    written = {region.buffer for region in leaf.block.writes}
    reads = (*leaf.block.writes, *[region for region in leaf.block.reads if region.buffer not in written])
    update = nest(loops, replace(leaf, block=replace(leaf.block, init=None, reads=reads)))
    start = _init_nest(
        without_fuses(sref.stmt, sref.known) if set.intersection(*loop_roles(leaf)) else sref.stmt, sref.known
    )
    frame = _Frame(sref, sequence([start, update]), preserve_unit_iters, shared=sref.stmt)
    body = frame.divided(update)
    outer = frame.wrapped(name, body, frame.divided(start, suffix="_init"))
    return outer if any(axis.is_reduce for axis in outer.block.iter_vars) else None


def _init_nest(reduction: Stmt, known: Analyzer) -> Stmt:
    """A reduction's init as a block under copies of its spatial loops."""
    loops, leaf = perfect_nest(reduction)
    assert isinstance(leaf, BlockRealize)
    block, bindings = leaf.block, leaf.bindings
    assert block.init is not None
    kept = needed_loops(loops, loop_roles(leaf)[0] | vars_used(block.init))
    copies, values = copied_loops(kept)
    for loop in loops:
        values.setdefault(loop.loop_var, substitute(loop.min, values))
    axes = tuple(axis for axis in block.iter_vars if not axis.is_reduce)
    windows = tuple(window for window in block.match_buffers if window.buffer.data in touched(block.init).all)
    alone = Block(axes, block.reads, block.writes, f"{block.name_hint}_init", block.init, match_buffers=windows)
    first = {axis.var: axis.dom.min for axis in block.iter_vars if axis.is_reduce}
    tests = [*ops.conjuncts(leaf.predicate), *[loop.extent > 0 for loop in loops if loop not in kept]]
    moving = {loop.loop_var for loop in kept}  # a fused loop may drive a reduce axis too
    tests += [bindings[var].equal(start) for var, start in first.items() if not bindings[var].vars.isdisjoint(moving)]
    tests = [substitute(test, values) for test in tests]
    predicate = ops.all_of(test for test in tests if not known.inside(*copies).can_prove(test))
    renewed = Renewer({**values, **first}).stmt(alone)
    assert isinstance(renewed, Block)
    iter_values = tuple(substitute(bindings[axis.var], values) for axis in axes)
    return nest(copies, BlockRealize(iter_values, predicate, with_inferred_regions(renewed)))


class _Frame:
    """The block being made. It gains its axes as the blocks inside it are divided."""

    def __init__(self, sref: StmtSRef[Stmt], body: Stmt, preserve_unit_iters: bool, shared: Stmt | None = None) -> None:
        self.loops, self.preserve_unit_iters = ranges_of(sref.loops), preserve_unit_iters
        self.outermost = sref.start.outermost
        self.inside = {
            part.loop_var if isinstance(part, For) else part.var
            for part in walk(body)
            if isinstance(part, For | LetStmt)
        }
        self.realizes = [body] if isinstance(body, BlockRealize) else child_blocks(body)
        _, leaf = perfect_nest(shared or body)
        clauses = ops.conjuncts(leaf.predicate) if isinstance(leaf, BlockRealize) else []
        self.guards = (
            [clause for clause in clauses if self._is_outside(clause)] if all(c.is_pure for c in clauses) else []
        )
        self.known = sref.start.outermost.inside(*sref.loops).assuming(*self.guards)
        self.axes: list[tuple[IterVar, PrimExpr]] = []
        self.extents: dict[Var, PrimExpr] = {}  # of the divided axes of the blocks inside

    def _is_outside(self, expr: PrimExpr) -> bool:
        return expr.is_pure and expr.vars.isdisjoint(self.inside)

    def divided(self, stmt: Stmt, loops: Sequence[For] = (), suffix: str = "") -> Stmt:
        """`stmt` with the axes of its blocks divided."""
        if not isinstance(stmt, BlockRealize):
            inner = [*loops, stmt] if isinstance(stmt, For) else loops
            return stmt.with_children([self.divided(child, inner, suffix) for child in stmt.children])
        block, taken = stmt.block, set[Var]()
        clauses = [clause for clause in ops.conjuncts(stmt.predicate) if clause not in set(self.guards)]
        sweep = Sweep(ranges_of(loops), self.known, clauses)
        axes: list[tuple[IterVar, PrimExpr]] = []
        values: dict[Var, PrimExpr] = {}
        for axis, binding in zip(block.iter_vars, stmt.iter_values, strict=True):
            var = axis.var.fresh(f"_i{suffix}")
            starts_init = axis.is_reduce and block.init is not None  # so it must keep its whole value
            if starts_init or (parts := self._parts(binding, sweep)) is None:
                values[axis.var] = var
                axes.append((replace(axis, var=var), binding))
                continue
            outside, within, span = parts
            value, extent = span.min, ops.as_int(span.extent)
            scale = math.gcd(*outside.terms.values()) or 1
            scale = extent if extent and scale % extent == 0 else scale
            if extent == 1:
                outside, value = outside + self.known.exact(value), ops.const(0, binding.dtype)
            outer = self._axis(axis, Analyzer().build(outside // scale, binding.dtype), taken, is_whole=extent == 1)
            is_used = ops.as_int(outer.dom.extent) != 1 or (extent == 1 and self.preserve_unit_iters)
            base = (outer.var if is_used else outer.dom.min) * scale
            values[axis.var] = base + value if extent == 1 else base + var + value
            if extent != 1:
                self.extents[var], dom = span.extent, Range.from_min_extent(0, span.extent)
                axes.append((IterVar(dom, var, axis.iter_type), within - span.min))
        ranges = [(axis.var, axis.dom) for axis, _ in (*self.axes, *axes) if (ops.as_int(axis.dom.extent) or 0) > 1]
        renamed = _Tidier(values, self.outermost.with_ranges(ranges)).stmt(replace(block, iter_vars=()))
        assert isinstance(renamed, Block)
        return replace(
            stmt,
            iter_values=tuple(value for _, value in axes),
            predicate=ops.all_of(clauses),
            block=replace(renamed, iter_vars=tuple(axis for axis, _ in axes)),
        )

    def _parts(self, binding: PrimExpr, sweep: Sweep) -> tuple[Linear, PrimExpr, Range] | None:
        """A binding as a sum over the loops outside, one over those inside, and the range of the second."""
        for known in (Analyzer(), sweep.inside)[not self.preserve_unit_iters :] if binding.is_pure else ():
            outside, rest = known.exact(binding).partition(lambda atom, _: self._is_outside(atom))
            within = known.build(rest, binding.dtype) if outside.terms or known is sweep.inside else binding
            ends = sweep.interval(within)
            if within.vars <= sweep.running.keys() and ends.low is not None and ends.high is not None:
                span = ends.as_range(Range(ends.low, ends.high), self.known)
                if (span.min.vars | span.extent.vars).isdisjoint({*self.loops, *self.inside}):
                    return outside, within, span
        return None

    def _axis(self, like: IterVar, binding: PrimExpr, taken: set[Var], is_whole: bool) -> IterVar:
        """The new block's axis with this binding. The blocks inside share it, but the axes of one block do not."""
        for axis, value in self.axes:
            if value is binding and axis.iter_type == like.iter_type and axis.var not in taken:
                break
        else:
            dom = self._range(binding)
            is_loose = is_whole and ops.as_int(dom.extent) is None
            axis = IterVar(like.dom if is_loose else dom, like.var.fresh("_o"), like.iter_type)
            self.axes.append((axis, binding))
        taken.add(axis.var)
        return axis

    def _range(self, binding: PrimExpr) -> Range:
        low, high = self.known.bounds_of(binding)
        if 0 <= high - low < 1 << 24:
            return Range.from_min_extent(ops.const(int(low), binding.dtype), int(high - low) + 1)
        anything = Range.from_min_extent(0, ops.max_value(binding.dtype))
        return Sweep(self.loops, self.outermost, self.guards).interval(binding).as_range(anything, self.outermost)

    def wrapped(self, name: str, body: Stmt, init: Stmt | None = None) -> BlockRealize:
        """The new block. What still uses the loops outside, as a tail's guard does, is put in terms of its axes."""
        block = Block((), (), (), name, body, init)
        values = self._loop_values(vars_used(block) & self.loops.keys())
        ranges = [(axis.var, axis.dom) for axis, _ in self.axes if (ops.as_int(axis.dom.extent) or 0) > 1]
        tidied = _Tidier(values, self.outermost.with_ranges(ranges)).stmt(block)
        assert isinstance(tidied, Block)
        regions = with_inferred_regions(
            replace(tidied, init=init and self._over_axes(tidied.children[0]), body=self._over_axes(tidied.body))
        )
        axes = tuple(axis for axis, _ in self.axes)
        block = replace(tidied, iter_vars=axes, reads=regions.reads, writes=regions.writes)
        return BlockRealize(tuple(value for _, value in self.axes), ops.all_of(self.guards), block)

    def _over_axes(self, stmt: Stmt) -> Stmt:
        """Each block under loops over its divided axes, whose domains are tighter than a guarded loop's range."""
        if not isinstance(stmt, BlockRealize):
            return stmt.with_children([self._over_axes(child) for child in stmt.children])
        loops = {var: serial(var.fresh(), self.extents[var]) for var in stmt.bindings if var in self.extents}
        values = tuple(loops[var].loop_var if var in loops else value for var, value in stmt.bindings.items())
        return nest(list(loops.values()), replace(stmt, iter_values=values))

    def _loop_values(self, needed: Set[Var]) -> dict[Var, PrimExpr]:
        solved = solve([(value, axis.var) for axis, value in self.axes], self.loops, self.known) if needed else {}
        values: dict[Var, PrimExpr] = {}
        for var in [var for var in self.loops if var in needed]:
            if var not in solved or not solved[var].vars.isdisjoint(self.loops):
                roles = {n for realize in self.realizes for n, used in enumerate(loop_roles(realize)) if var in used}
                kind = AxisKind.SPATIAL if roles == {0} else AxisKind.REDUCE if roles == {1} else AxisKind.OPAQUE
                solved[var] = axis = Var(f"v{var.name}_o", var.dtype)
                self.axes.append((IterVar(self._range(var), axis, kind), var))
            values[var] = solved[var]
        return values


class _Tidier(Rewriter):
    """Substitutes, and simplifies the indices that this changes."""

    def __init__(self, values: dict[Var, PrimExpr], known: Analyzer) -> None:
        super().__init__(values)
        self.known, self.introduced = known, frozenset().union(*[value.vars for value in values.values()])

    def _tidy(self, index: PrimExpr) -> PrimExpr:
        return index if index.vars.isdisjoint(self.introduced) or not index.is_pure else self.known.simplify(index)

    def access(self, buffer: Buffer, indices: tuple[PrimExpr, ...]) -> tuple[Buffer, tuple[PrimExpr, ...]]:
        return super().access(buffer, tuple(map(self._tidy, indices)))

    def range(self, part: Range) -> Range:
        return Range(self._tidy(self.expr(part.min)), self._tidy(self.expr(part.extent)))
