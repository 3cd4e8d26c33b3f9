"""Replacing a tile by an intrinsic's implementation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tvmlite.analysis.context import Context, function_context
from tvmlite.analysis.regions import with_inferred_regions
from tvmlite.arith.analyzer import Analyzer, negated
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer, BufferRegion
from tvmlite.ir.expr import PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import Block, BlockRealize, IfThenElse, sequence
from tvmlite.legality.intrinsics import applied_to, used_parameters
from tvmlite.legality.verdict import Tensorized
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockLike, LoopRV
from tvmlite.schedule.intrinsics import TensorIntrin, intrinsic_named
from tvmlite.schedule.primitive import primitive
from tvmlite.schedule.primitives.blockize import wrap_loop
from tvmlite.schedule.rewrite.bindings import without_fuses
from tvmlite.schedule.rewrite.matching import Match, match, pairings, stores_in
from tvmlite.schedule.sref import StmtSRef, child_blocks
from tvmlite.schedule.state import State, block_source

_CPU_SCOPES = ("global", "local")


@primitive("Tensorize")
def tensorize(
    state: State, block_or_loop: BlockLike | LoopRV, tensor_intrin: str, preserve_unit_iters: bool = True
) -> None:
    """Replace a loop, or the body of a block, by the implementation of an intrinsic that computes the same."""
    target = state.loop(block_or_loop) if isinstance(block_or_loop, LoopRV) else state.block(block_or_loop)
    try:
        intrinsic = intrinsic_named(tensor_intrin)
    except ValueError as error:
        raise ScheduleError(str(error)) from None

    def instead() -> Iterator[str]:
        for block in [target.stmt] if isinstance(target.stmt, Block) else [r.block for r in child_blocks(target.stmt)]:
            for n in range(len(next(target.find(block.uid)).loops)):
                yield f"sch.tensorize(sch.get_loops({block_source(block)})[{n}], {tensor_intrin!r})"

    state.instead, state.culprits, state.blames_first = instead, [target.stmt], True
    if isinstance(target.stmt, Block):
        state.scope_of(target)
        sref = state.sref(target.stmt)
    else:
        sref = state.sref(wrap_loop(state, state.sref(target.stmt), preserve_unit_iters))
        state.pass_through(state.func)
    try:
        state.replace(sref, _tensorized(state, sref, intrinsic, tensor_intrin))
    except ScheduleError as error:
        raise ScheduleError(f"{tensor_intrin} does not fit: {error.cause}", at=[target.stmt], instead=instead) from None


def _tensorized(state: State, sref: StmtSRef[Block], intrinsic: TensorIntrin, name: str) -> Block:
    block, desc = sref.stmt, intrinsic.desc
    known = sref.child(len(block.children) - 1).known
    wanted = stores_in(desc.body, replace(function_context(desc), outermost=Analyzer()), "the description")
    if block.alloc_buffers or block.match_buffers:
        raise ScheduleError(f"block {block.name_hint} has buffers of its own; is it tensorized already?")
    actual = stores_in(without_fuses(block.body, known), Context(Analyzer()), "the nest")
    if block.init is not None and len(wanted) > len(actual):  # the intrinsic has an init too
        if not known.can_prove(block.init_condition):
            raise ScheduleError("the intrinsic starts its sum afresh, but the reduction goes on outside the tile")
        actual = stores_in(
            sequence(without_fuses(part, known) for part in block.children), Context(Analyzer()), "the nest"
        )
        block = replace(block, init=None, body=sequence(block.children))
    found = match(desc, wanted, actual, state.choice(pairings(wanted, actual)), known)
    state.wording = lambda cause: f"{name} does not fit: {found.shortfall or cause}"
    is_whole = ops.all_of(test for test in found.conditions if not known.can_prove(test))
    if known.can_prove(negated(is_whole)):
        raise ScheduleError(f"no tile is whole, since `{is_whole}` never holds")
    _check_windows(intrinsic, found, known.assuming(is_whole))
    call = applied_to(intrinsic.impl, list(found.windows.values()))
    reads, writes = _regions(block, desc, found)
    state.hint = Tensorized(
        block.uid if ops.as_int(is_whole) == 1 else call.uid, desc, intrinsic.impl, list(found.windows.values())
    )
    if ops.as_int(is_whole) != 1:
        call = replace(call, name_hint=f"{block.name_hint}_whole", reads=reads, writes=writes)
        return replace(block, body=IfThenElse(is_whole, BlockRealize((), ops.const(True), call), block.body))
    if block.init is not None:
        start = with_inferred_regions(replace(block, body=sequence()))
        written = {region.buffer for region in writes}
        reads = tuple(region for region in (*start.reads, *reads) if region.buffer not in written)
        writes += tuple(region for region in start.writes if region.buffer not in written)
    return replace(
        block,
        reads=reads,
        writes=writes,
        body=call.body,
        alloc_buffers=call.alloc_buffers,
        match_buffers=call.match_buffers,
        annotations={**call.annotations, **block.annotations},
    )


def _check_windows(intrinsic: TensorIntrin, found: Match, known: Analyzer) -> None:
    """The implementation must be able to take each window. Lowering gives it the strides that it declares."""
    symbols: dict[PrimExpr, PrimExpr] = {}
    for taken, (described, window) in zip(intrinsic.impl.buffers, found.windows.items(), strict=True):
        source, lead = window.buffer, len(window.region) - len(described.shape)
        shape = [part.extent for part in window.region[lead:]]
        if taken.dtype != source.dtype or len(taken.shape) != len(shape):
            raise ScheduleError(
                f"its implementation takes {taken.name} as {len(taken.shape)}-dimensional {taken.dtype}, but its "
                f"description as {len(shape)}-dimensional {source.dtype}"
            )
        for scope in {described.scope(), taken.scope()} - {source.scope()}:
            if scope != "global" or source.scope().split(".")[0] not in _CPU_SCOPES:
                raise ScheduleError(f"it needs {taken.name} in scope {scope}, but {source.name} is in {source.scope()}")
        strides = zip(taken.strides, source.effective_strides()[lead:], strict=False)
        for claim, actual in [*zip(taken.shape, shape, strict=True), *[p for p in strides if isinstance(p[0], Var)]]:
            value = symbols.setdefault(claim, actual) if isinstance(claim, Var) else claim
            if not known.can_prove_equal(value, actual):
                raise ScheduleError(
                    f"its implementation declares `{claim}` in the layout of {taken.name}, which would have to be both "
                    f"{value} and {actual}"
                )


def _regions(block: Block, desc: PrimFunc, found: Match) -> tuple[tuple[BufferRegion, ...], tuple[BufferRegion, ...]]:
    """What the call reads and writes, in the order that the block had. An opaque call is judged by these."""
    read, written = used_parameters(desc)

    def ordered(parameters: Sequence[Buffer], declared: Sequence[BufferRegion]) -> tuple[BufferRegion, ...]:
        rank = {region.buffer: n for n, region in enumerate(declared)}
        return tuple(sorted([found.windows[p] for p in parameters], key=lambda window: rank.get(window.buffer, -1)))

    return ordered(read, block.reads), ordered(written, block.writes)
