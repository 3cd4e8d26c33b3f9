"""Reshaping loops: split, fuse and skew. All three keep the order of the iterations."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from tvmlite.analysis.memory import touched, with_sources
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Range
from tvmlite.ir.expr import PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import Block, For, ForKind, Stmt, nest, serial
from tvmlite.ir.traversal import Rewriter
from tvmlite.ir.verify import free_names
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import IntLike, LoopRV
from tvmlite.schedule.primitive import primitive
from tvmlite.schedule.rewrite.bindings import tidy_bindings
from tvmlite.schedule.rewrite.blocks import guard_leaves
from tvmlite.schedule.sref import StmtSRef, child_blocks
from tvmlite.schedule.state import State, loop_source

_TRUSTED_SKEW = 16
_USER_FRAME = 6  # as seen from `replaceable`


@primitive("Split")
def split(
    state: State,
    loop: LoopRV,
    factors: Sequence[IntLike | None],
    preserve_unit_iters: bool = True,
    disable_predication: bool = False,
) -> list[LoopRV]:
    """Split a loop into nested loops with these extents. One may be None; what overshoots is guarded.

    The iterations keep their order.
    """
    sref = state.loop(loop)
    old = replaceable(state, sref.stmt, "split")
    extents = _extents(state, sref, factors)
    dtype = _counter_type(old.loop_var.dtype, extents)
    loops = [serial(Var(f"{old.loop_var.name}_{n}", dtype), extent) for n, extent in enumerate(extents)]
    position: PrimExpr = ops.const(0, dtype)
    for new in loops:
        position = position * new.extent + new.loop_var
    body, value, test = old.body, old.min + position, position < old.extent
    if factors[0] is None and _was_skewed(state, old):  # tiles that moved with its start would undo the skew
        size = ops.product(extents[1:])
        tiles = Range.between(old.min // size, (old.range.stop - 1) // size + 1)
        loops[0] = replace(loops[0], min=sref.known.simplify(tiles.min), extent=sref.known.simplify(tiles.extent))
        value, test = position, ops.all_of([old.min <= position, position < old.range.stop])
    if not sref.known.inside(*loops).can_prove(test):
        if disable_predication:
            raise ScheduleError(
                f"the split may overshoot the extent {old.extent}, so it needs its guard; full tiles run "
                "without one anyway",
                at=[old],
            )
        body = guard_leaves(body, test)
    _replace_loops(state, sref, loops, body, {old.loop_var: value}, preserve_unit_iters)
    return [state.loop_handle(new) for new in loops]


def _was_skewed(state: State, loop: For) -> bool:
    made = [step.instruction.outputs[0] for step in state.history if step.instruction.kind.name == "Skew"]
    return any(handle.uid is loop.uid for handle in made)


def _split_where_short(func: PrimFunc, loop: For, factors: Sequence[PrimExpr]) -> Iterator[str]:
    """The factors do cover a variant of the loop for small sizes."""
    if loop.extent.vars and child_blocks(loop):
        test, sizes = f"{loop.extent} <= {ops.product(factors)}", [ops.as_int(factor) for factor in factors]
        yield f"sch.split(sch.specialize({loop_source(func, loop)}, {test!r})[0], {sizes})"


def _extents(state: State, sref: StmtSRef[For], factors: Sequence[IntLike | None]) -> list[PrimExpr]:
    loop = sref.stmt
    if not isinstance(factors, list | tuple) or not factors or sum(factor is None for factor in factors) > 1:
        raise ScheduleError(
            f"the factors are a list with at most one None, such as [None, 8], not {factors!r:.60}", at=[loop]
        )
    given = [state.integer(factor, "a factor") for factor in factors if factor is not None]
    if not all(factor.vars or sref.known.can_prove(factor > 0) for factor in given):
        raise ScheduleError(f"the factors must be positive, but they are {list(factors)}", at=[loop])
    given = [factor if factor.vars else sref.known.simplify(factor) for factor in given]
    covered = ops.product(ops.cast(factor, _counter_type(loop.extent.dtype, given)) for factor in given)
    if len(given) == len(factors) and not sref.known.can_prove(covered >= loop.extent):
        for n, factor in enumerate(given):  # one may be what None would stand for, as in [ceildiv(n, lanes), lanes]
            others = ops.product(given[:n] + given[n + 1 :])
            if ops.as_int(others) is None and sref.known.can_prove_equal(factor, ops.ceildiv(loop.extent, others)):
                return _extents(state, sref, [*given[:n], None, *given[n + 1 :]])
        raise ScheduleError(
            f"the factors multiply to {covered}, which may be less than the extent {loop.extent}; put None for "
            "one of them",
            at=[loop],
            instead=lambda: _split_where_short(state.before, loop, given),
        )
    if len(given) < len(factors):
        if not sref.known.assuming(loop.extent > 0).can_prove(covered > 0):
            raise ScheduleError(f"the factors must be positive, but `{covered}` may not be", at=[loop])
        given.insert(
            [factor is None for factor in factors].index(True), sref.known.simplify(ops.ceildiv(loop.extent, covered))
        )
    return given


def _counter_type(dtype: str, extents: Sequence[PrimExpr]) -> str:
    """`dtype`, or int64 if the product of the extents needs it."""
    count = 1
    for extent in extents:
        count *= ops.as_int(extent) or 1
    if count >= 1 << 62:
        raise ScheduleError(f"the loops would run {count} times, more than an int64 can count")
    return dtype if count <= dtypes.integer_range(dtype)[1] else "int64"


@primitive("Fuse")
def fuse(state: State, *loops: LoopRV, preserve_unit_iters: bool = True) -> LoopRV:
    """Fuse loops, each the whole body of the one before, into one. The iterations keep their order."""
    if not loops:
        raise ScheduleError("give the loops to fuse")
    srefs = [state.loop(loop) for loop in loops]
    chain = list(map(partial(replaceable, state, verb="fuse"), [sref.stmt for sref in srefs]))
    for n, inner in enumerate(chain[1:]):
        if chain[n].body is not inner:
            raise ScheduleError(
                f"loop {inner.loop_var} is not the whole body of loop {chain[n].loop_var}; fuse takes directly "
                "nested loops, outermost first",
                at=[chain[n], inner],
            )
        _require_fixed_bounds(inner, chain[: n + 1])
    known = srefs[0].known
    dtype = _counter_type(
        max((loop.loop_var.dtype for loop in chain), key=dtypes.bits), [loop.extent for loop in chain]
    )
    extents = [known.simplify(ops.maximum(ops.cast(loop.extent, dtype), 0)) for loop in chain]
    fused = serial(
        Var("_".join([*[loop.loop_var.name for loop in chain], "fused"]), dtype), known.simplify(ops.product(extents))
    )
    values = {}
    for n, loop in enumerate(chain):
        digits = fused.loop_var % ops.product(extents[n:]) if n else fused.loop_var
        is_unit = ops.as_int(extents[n]) == 1
        values[loop.loop_var] = loop.min + (0 if is_unit else digits // ops.product(extents[n + 1 :]))
    _replace_loops(state, srefs[0], [fused], chain[-1].body, values, preserve_unit_iters)
    return state.loop_handle(fused)


def replaceable(state: State, loop: For, verb: str) -> For:
    if loop.annotations or loop.thread_binding is not None:
        raise ScheduleError(
            f"loop {loop.loop_var} is annotated or bound to a thread, which the new loops would lose; {verb} it first",
            at=[loop],
        )
    if not (loop.min.is_pure and loop.extent.is_pure):
        bounds = touched(serial(loop.loop_var, loop.min + loop.extent)).reads
        if with_sources(bounds, state.func.body) & with_sources(touched(loop).writes, state.func.body):
            raise ScheduleError(f"loop {loop.loop_var} writes what its own bounds read", at=[loop])
    if loop.kind != ForKind.SERIAL:
        warnings.warn(
            f"{verb} makes the {loop.kind.name.lower()} loop {loop.loop_var} serial again", stacklevel=_USER_FRAME
        )
    return loop


def _require_fixed_bounds(loop: For, others: Sequence[For]) -> None:
    for other in others:
        if other.loop_var in loop.min.vars | loop.extent.vars:
            raise ScheduleError(f"the range of loop {loop.loop_var} depends on {other.loop_var}", at=[loop, other])
    if others and not (loop.min.is_pure and loop.extent.is_pure):
        raise ScheduleError(f"the range of loop {loop.loop_var} is read from memory", at=[loop])


class _Renumberer(Rewriter):
    """Most blocks use no loop variable directly, and are shared without a look inside."""

    def stmt(self, stmt: Stmt) -> Stmt:
        return stmt if isinstance(stmt, Block) and free_names(stmt).isdisjoint(self.variables) else super().stmt(stmt)


def _replace_loops(
    state: State,
    sref: StmtSRef[For],
    loops: Sequence[For],
    body: Stmt,
    values: Mapping[Var, PrimExpr],
    keep_units: bool,
) -> None:
    known = sref.known.inside(*loops)
    known = known.keeping_unit_loops(keep_units)
    body = tidy_bindings(_Renumberer(values).stmt(body), known, {loop.loop_var for loop in loops})
    state.replace(sref, nest(loops, body))


@primitive("Skew")
def skew(state: State, inner: LoopRV, outer: LoopRV, factor: IntLike = 1) -> LoopRV:
    """Renumber `inner` as `inner + factor * outer`. The iterations keep their order, until the loops are reordered."""
    sref, around = state.loop(inner), state.loop(outer).stmt
    if not sref.is_within(around):
        raise ScheduleError(
            f"loop {sref.stmt.loop_var} must stand inside loop {around.loop_var}", at=[sref.stmt, around]
        )
    old = replaceable(state, sref.stmt, "skew")
    slope = state.constant(factor, "the factor")
    if not _stays_in_type(sref, around, slope):
        raise ScheduleError(
            f"with the factor {slope}, loop {old.loop_var} may count past the range of {old.loop_var.dtype}", at=[old]
        )
    shift = ops.cast(around.loop_var, old.loop_var.dtype) * slope
    new = For(old.loop_var.fresh("_skewed"), sref.known.simplify(old.min + shift), old.extent, ForKind.SERIAL, old.body)
    _replace_loops(state, sref, [new], old.body, {old.loop_var: new.loop_var - shift}, keep_units=True)
    return state.loop_handle(new)


def _stays_in_type(sref: StmtSRef[For], around: For, slope: int) -> bool:
    """A small multiple of a symbolic size is trusted to fit, as it is in `range(n * 4)`."""
    loop, (lowest, highest) = sref.stmt, dtypes.integer_range(sref.stmt.loop_var.dtype)
    if (loop.extent.vars or around.extent.vars) and abs(slope) <= _TRUSTED_SKEW:
        return True
    shift = ops.cast(around.loop_var, "int64") * slope
    start = ops.cast(loop.min, "int64") + shift
    ends = shift, start, start + ops.cast(loop.extent, "int64")
    return all(sref.known.can_prove(test) for end in ends for test in (end >= lowest, end <= highest))
