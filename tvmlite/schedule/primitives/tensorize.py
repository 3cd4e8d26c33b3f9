"""Replacing a tile by an intrinsic's implementation."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tvmlite.analysis.context import Context, function_context, shape_vars
from tvmlite.analysis.memory import touched
from tvmlite.analysis.operations import Operation
from tvmlite.analysis.regions import with_inferred_regions
from tvmlite.analysis.relations import AccessRelation, element_text
from tvmlite.arith.analyzer import Analyzer, negated
from tvmlite.arith.integer_sets import query
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer, BufferRegion
from tvmlite.ir.expr import Call, PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import Block, BlockRealize, IfThenElse, MatchBufferRegion, Stmt, root_block, sequence
from tvmlite.ir.traversal import Renewer, map_statements
from tvmlite.ir.verify import size_vars
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockLike, LoopRV
from tvmlite.schedule.intrinsics import TensorIntrin, intrinsic_named
from tvmlite.schedule.primitive import primitive
from tvmlite.schedule.primitives.blockize import wrap_loop
from tvmlite.schedule.rewrite.matching import Match, match, stores_in
from tvmlite.schedule.rewrite.untangle import untangled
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

    if isinstance(target.stmt, Block):
        state.scope_of(target)
        sref = state.sref(target.stmt)
    else:
        sref = state.sref(wrap_loop(state, state.sref(target.stmt), preserve_unit_iters))
    try:
        state.replace(sref, _tensorized(state, sref, intrinsic))
    except ScheduleError as error:
        raise ScheduleError(f"{tensor_intrin} does not fit: {error.cause}", at=[target.stmt], instead=instead) from None
    state.disturbed |= touched(sref.stmt).all


def _tensorized(state: State, sref: StmtSRef[Block], intrinsic: TensorIntrin) -> Block:
    block, desc = sref.stmt, intrinsic.desc
    known = sref.child(len(block.children) - 1).known
    wanted = stores_in(desc.body, replace(function_context(desc), outermost=Analyzer()), "the description")
    if block.alloc_buffers or block.match_buffers:
        raise ScheduleError(f"block {block.name_hint} has buffers of its own; is it tensorized already?")
    actual = stores_in(untangled(block.body, sref), Context(Analyzer()), "the nest")
    if block.init is not None and len(wanted) > len(actual):  # the intrinsic has an init too
        if not known.can_prove(block.init_condition):
            raise ScheduleError("the intrinsic starts its sum afresh, but the reduction goes on outside the tile")
        actual = stores_in(sequence(untangled(part, sref) for part in block.children), Context(Analyzer()), "the nest")
        block = replace(block, init=None, body=sequence(block.children))
    found = match(desc, wanted, actual, known)
    is_whole = ops.all_of(test for test in found.conditions if not known.can_prove(test))
    if known.can_prove(negated(is_whole)):
        raise ScheduleError(f"no tile is whole, since `{is_whole}` never holds")
    _check_windows(intrinsic, wanted, found, known.assuming(is_whole))
    _require_apart(state.func, sref, found, touched(desc.body).writes, is_whole)

    call = applied_to(intrinsic.impl, list(found.windows.values()))
    reads, writes = _regions(block, wanted, found)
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


def _is_filled(parameter: Buffer, wanted: Sequence[Operation], written: bool) -> bool:
    """Whether one access of the description plainly reaches every element of a parameter."""
    for op in wanted:
        for access in op.writes_to(parameter.data) if written else op.accesses(parameter.data):
            if not op.context.guards and not access.guards and op.sweep(access, 0).fills_box(access.indices):
                ends = zip(op.box(access, 0), parameter.shape, strict=True)
                if all(ops.as_int(end.low) == 0 and end.high is Analyzer().simplify(size - 1) for end, size in ends):
                    return True
    return False


def _check_windows(intrinsic: TensorIntrin, wanted: Sequence[Operation], found: Match, known: Analyzer) -> None:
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
        spans = zip(window.region, source.shape, strict=True)
        inside = ops.all_of(test for part, size in spans for test in (part.min >= 0, part.stop <= size))
        if not _is_filled(described, wanted, written=False) and not known.can_prove(inside):
            raise ScheduleError(f"its {taken.name} would be `{window}`, which may reach outside {source.name}")


def _require_apart(
    func: PrimFunc, sref: StmtSRef[Block], found: Match, written: frozenset[Var], when: PrimExpr
) -> None:
    """An implementation is free to read and write in any order, so what it writes must overlap no other operand."""
    context = sref.context
    call = Operation(sref.stmt, context.guarded(when), 0, (), ())
    operands = [(parameter, context.region_access(window)) for parameter, window in found.windows.items()]
    for (first, a), (second, b) in itertools.combinations(operands, 2):
        if a.buffer.data is b.buffer.data and not written.isdisjoint([first.data, second.data]):
            with query(shape_vars(func)) as q:
                x, y = (
                    q.union([relation.to_loops("At")]).reverse().apply_range(q.union([relation.to_element()]))
                    for relation in (AccessRelation(q, "A", call, a), AccessRelation(q, "B", call, b))
                )
                if not (both := x.intersect(y)).is_empty():
                    raise ScheduleError(
                        f"its {first.name} and {second.name} would overlap at "
                        f"{element_text(a.buffer, q.sample(both)[3])}, and it writes one of them"
                    )


def _regions(
    block: Block, wanted: Sequence[Operation], found: Match
) -> tuple[tuple[BufferRegion, ...], tuple[BufferRegion, ...]]:
    """What the call reads and writes, in the order that the block had. An opaque call is judged by these."""
    written = [p for p in found.windows if any(op.writes_to(p.data) for op in wanted)]
    read = [
        p
        for p in found.windows
        if any(op.reads_from(p.data) for op in wanted) or not _is_filled(p, wanted, written=True)
    ]

    def ordered(parameters: Sequence[Buffer], declared: Sequence[BufferRegion]) -> tuple[BufferRegion, ...]:
        rank = {region.buffer: n for n, region in enumerate(declared)}
        return tuple(sorted([found.windows[p] for p in parameters], key=lambda window: rank.get(window.buffer, -1)))

    return ordered(read, block.reads), ordered(written, block.writes)


def applied_to(impl: PrimFunc, windows: Sequence[BufferRegion]) -> Block:
    """A new copy of the implementation, as a block whose parameters are windows."""
    is_wide = any(part.min.dtype == "int64" for window in windows for part in window.region)
    copier = _Copier()
    copier.variables.update({var: Var(var.name, "int64" if is_wide else var.dtype) for var in size_vars(impl)})
    views = []
    for parameter, window in zip(impl.buffers, windows, strict=True):
        for size, part in zip(reversed(parameter.shape), reversed(window.region), strict=False):
            if isinstance(size, Var):
                copier.variables[size] = part.extent
        view = replace(copier.declare_buffer(parameter), storage_scope=window.buffer.scope())
        if is_wide:
            shape, strides = (tuple(ops.cast(n, "int64") for n in sizes) for sizes in (view.shape, view.strides))
            view = replace(view, shape=shape, strides=strides, elem_offset=ops.cast(view.elem_offset, "int64"))
        copier.buffers[parameter] = view
        views.append(MatchBufferRegion(view, window))
    body = map_statements(copier.stmt(impl.body), Stmt.fresh)
    is_root = isinstance(body, BlockRealize) and not body.block.iter_vars and body.block.init is None
    root = body.block if isinstance(body, BlockRealize) and is_root else root_block(body).block
    return replace(root, match_buffers=(*views, *root.match_buffers))


class _Copier(Renewer):
    def compound(self, expr: PrimExpr) -> PrimExpr:
        """A function outside keeps its signature, even where the strides passed to it have become 64-bit."""
        if isinstance(expr, Call) and expr.op.startswith("call_"):
            return expr.with_operands([ops.cast(self.expr(argument), argument.dtype) for argument in expr.args])
        return super().compound(expr)
