"""Loops in which sums are repaired as they grow: skipping their masked tiles, and spelling them out for the judge."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tvmlite.analysis.context import ranges_of
from tvmlite.analysis.memory import touched
from tvmlite.analysis.products import is_widening
from tvmlite.analysis.reductions import accumulation
from tvmlite.arith.analyzer import Analyzer
from tvmlite.arith.intervals import Sweep
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import BufferLoad, Max, Min, Mul, PrimExpr, Sub, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import Block, BufferStore, For, Stmt, sequence
from tvmlite.ir.traversal import Replacer, Rewriter, loads_in, subexpressions, substitute
from tvmlite.schedule.rewrite.blocks import rewrite_users
from tvmlite.schedule.sref import child_blocks, root_sref


def formula_of(block: Block) -> BufferStore | None:
    """The one store of a block that gives each point of its axes an element of its own."""
    store = block.body
    if block.init or not isinstance(store, BufferStore) or store.buffer.data in touched(store).reads:
        return None
    axes = {axis.var for axis in block.iter_vars}
    return store if set(store.indices) == axes and len(store.indices) == len(axes) else None


class Expander(Rewriter):
    """Puts formulas in the place of the loads of their buffers. They are given in the order in which they run."""

    def __init__(self, formulas: Sequence[BufferStore]) -> None:
        super().__init__()
        self.in_order, self.formulas = list(formulas), {store.buffer: store for store in formulas}

    def compound(self, expr: PrimExpr) -> PrimExpr:
        expr = super().compound(expr)
        if isinstance(expr, BufferLoad) and (store := self.formulas.get(expr.buffer)):
            at = {var: index for var, index in zip(store.indices, expr.indices, strict=True) if isinstance(var, Var)}
            return substitute(Expander(self.in_order[: self.in_order.index(store)]).expr(store.value), at)
        return expr


class Repaired(NamedTuple):
    """A block whose init multiplies its sum by `ratio`, a function of the extreme as it was, and as it is now."""

    block: Block
    update: BufferStore
    ratio: PrimExpr
    old: PrimExpr
    new: PrimExpr
    expander: Expander  # for the stages of the loop that read the new extreme


def repaired_sums(loop: Stmt) -> list[Repaired]:
    """Those that stand as `rolling_update` left them."""
    blocks, found = [realize.block for realize in child_blocks(loop)], []
    extremes = {b.body.buffer for b in blocks if isinstance(b.body, BufferStore) and _is_extreme(b.body)}
    stages = [s for s in map(formula_of, blocks) if s and any(load.buffer in extremes for load in loads_in(s.value))]
    expander = Expander([store for store in stages if not _is_clamp(store.value)])
    saved = {store.buffer for store in stages if _is_clamp(store.value)}
    for block in blocks:
        match block.init, block.body:
            case BufferStore(value=Mul(a=held, b=scale)), BufferStore() as update if held is update.target:
                ratio = expander.expr(scale)
                for change in [part for part in subexpressions(ratio) if isinstance(part, Sub)]:
                    old, new = sorted([e.operands[0] if is_widening(e) else e for e in change.operands], key=_is_clamp)
                    if isinstance(old, BufferLoad) and old.buffer in saved and _is_clamp(new):
                        found.append(Repaired(block, update, ratio, old, new, expander))
                        break
    return found


def _is_extreme(store: BufferStore) -> bool:
    return (found := accumulation(store)) is not None and found.combiner in (Max, Min)


def _is_clamp(expr: PrimExpr) -> bool:
    return isinstance(expr, Max | Min) and isinstance(expr.a, BufferLoad) and not expr.b.operands


def with_base(func: PrimFunc, rolled: Repaired, base: Buffer | None = None) -> tuple[PrimFunc, Buffer]:
    """`func` with a new buffer that says, for each element of the sum, which extreme its terms are weighted by."""
    update = rolled.update
    base = base or update.buffer.like(f"{update.buffer.name}_base", dtype=rolled.new.dtype)
    held = base[update.indices]

    def spell_out(stmt: Stmt) -> Stmt:
        if stmt.uid is rolled.block.uid:
            assert isinstance(stmt, Block)
            rescale = BufferStore(
                update.buffer, Mul(update.target, Replacer({rolled.old: held}).expr(rolled.ratio)), update.indices
            )
            body = replace(update, value=Replacer({rolled.new: held}).expr(rolled.expander.expr(update.value)))
            return replace(stmt, init=sequence([rescale, BufferStore(base, rolled.new, update.indices)]), body=body)
        if isinstance(stmt, Block) and (start := formula_of(stmt)) and start.buffer is update.buffer:
            extreme = Replacer(dict(zip(update.indices, start.indices, strict=True))).expr(rolled.new)
            return replace(stmt, body=sequence([start, BufferStore(base, extreme, start.indices)]))
        return stmt

    return allocating(
        func.with_body(rewrite_users(func.body, update.buffer.data, spell_out)), update.buffer, base
    ), base


def allocating(func: PrimFunc, beside: Buffer, *buffers: Buffer) -> PrimFunc:
    def add(stmt: Stmt) -> Stmt:
        is_owner = isinstance(stmt, Block) and beside in stmt.alloc_buffers
        return (
            replace(stmt, alloc_buffers=(*stmt.alloc_buffers, *buffers))
            if isinstance(stmt, Block) and is_owner
            else stmt
        )

    return func.with_body(rewrite_users(func.body, beside.data, add))


def without_masked_tiles(func: PrimFunc, loop: For, inner: Sequence[For], tests: Sequence[PrimExpr]) -> For:
    """`loop` over just the iterations in which each test may hold somewhere in the `inner` loops."""
    known: Analyzer = next(root_sref(func).find(loop.uid)).known
    sweep, var = Sweep(ranges_of(inner), known.inside(loop)), loop.loop_var
    first, stop = loop.min, loop.min + loop.extent
    for fact in [fact for test in tests if test.is_pure for fact in sweep.inside.inequalities(test)]:
        moving, rest = best.varying({var}) if (best := sweep.extreme(fact, upper=True)) else (None, None)
        if moving and rest and moving.terms.keys() == {var}:
            scale, room = moving.terms[var], known.build(rest, var.dtype)
            first = ops.maximum(first, ops.ceildiv(0 - room, scale)) if scale > 0 else first
            stop = ops.minimum(stop, room // -scale + 1) if scale < 0 else stop
    first, stop = known.simplify(first), known.simplify(stop)
    return replace(loop, min=first, extent=known.simplify(stop - first))
