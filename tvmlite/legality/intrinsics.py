"""A tensorized block is judged by the intrinsic's description. That the implementation follows it is taken on trust."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

from tvmlite.analysis.bounds import may_leave_bounds
from tvmlite.analysis.context import Context, function_context, shape_vars
from tvmlite.analysis.dependences import fills
from tvmlite.analysis.memory import touched
from tvmlite.analysis.operations import Operation, operations
from tvmlite.analysis.relations import AccessRelation, element_text
from tvmlite.arith.integer_sets import query
from tvmlite.arith.intervals import Interval
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer, BufferRegion
from tvmlite.ir.equality import structural_equal
from tvmlite.ir.expr import Call, PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import Block, BlockRealize, MatchBufferRegion, Stmt, root_block
from tvmlite.ir.traversal import Renewer, map_statements, with_children
from tvmlite.ir.verify import size_vars
from tvmlite.legality.verdict import Tensorized, UnprovedError, require


def as_described(func: PrimFunc, hint: Tensorized) -> PrimFunc:
    """`func` with the description in the place of the implementation. Raises UndecidedError if that is not sound."""

    def visit(stmt: Stmt, context: Context) -> Stmt:
        if isinstance(stmt, Block) and stmt.uid is hint.block:
            require(structural_equal(stmt, _running(stmt, hint.implementation, hint)), "the block is not the intrinsic")
            _require_declared(stmt, hint)
            _require_usable(func, Operation(stmt, context, 0, (), ()), hint)
            return _running(stmt, hint.description, hint)
        return with_children(stmt, [visit(child, context.within(stmt, n)) for n, child in enumerate(stmt.children)])

    return func.with_body(visit(func.body, function_context(func)))


def _running(block: Block, func: PrimFunc, hint: Tensorized) -> Block:
    call = applied_to(func, hint.windows)
    return replace(block, body=call.body, alloc_buffers=call.alloc_buffers, match_buffers=call.match_buffers)


def used_parameters(description: PrimFunc) -> tuple[list[Buffer], list[Buffer]]:
    """Those whose contents matter, which includes any that is written only in part, and those that are written."""
    used = touched(description.body)
    read = [own for own in description.buffers if own.data in used.reads or not _is_filled(own, description, True)]
    return read, [own for own in description.buffers if own.data in used.writes]


def _is_filled(parameter: Buffer, description: PrimFunc, by_writing: bool) -> bool:
    """Whether one access of the description plainly reaches every element of a parameter."""
    box = [Interval.of(span) for span in parameter.whole().region]
    nonempty = [size > 0 for buffer in description.buffers for size in buffer.shape]
    return any(
        not access.guards and fills(op, access, 0, box, assuming=() if by_writing else nonempty)
        for op in operations(description)
        for access in (op.writes_to if by_writing else op.accesses)(parameter.data)
    )


def _require_declared(block: Block, hint: Tensorized) -> None:
    """Later steps know an opaque implementation only by the regions of its block."""
    windows = dict(zip(hint.description.buffers, hint.windows, strict=True))
    read, written = ({windows[own] for own in side} for side in used_parameters(hint.description))
    reads = {*block.reads, *(block.writes if block.init else ())}
    require(read <= reads and written <= set(block.writes), "the block does not declare what the intrinsic touches")


def _require_usable(func: PrimFunc, call: Operation, hint: Tensorized) -> None:
    """An implementation may touch all of its operands in any order, so they must exist, apart from its results."""
    written = touched(hint.description.body).writes
    operands = dict(zip(hint.description.buffers, map(call.context.region_access, hint.windows), strict=True))
    for (parameter, access), window in zip(operands.items(), hint.windows, strict=True):
        if may_leave_bounds(call, access) and not _is_filled(parameter, hint.description, False):
            raise UnprovedError(
                f"its {parameter.name} would be `{window}`, which may reach outside {window.buffer.name}"
            )
    for (first, a), (second, b) in itertools.combinations(operands.items(), 2):
        if a.buffer.data is b.buffer.data and not written.isdisjoint([first.data, second.data]):
            with query(shape_vars(func)) as q:
                x, y = (
                    q.union([relation.to_loops("At")]).reverse().apply_range(q.union([relation.to_element()]))
                    for relation in (AccessRelation(q, "A", call, a), AccessRelation(q, "B", call, b))
                )
                if not (both := x.intersect(y)).is_empty():
                    raise UnprovedError(
                        f"its {first.name} and {second.name} would overlap at "
                        f"{element_text(a.buffer, q.sample(both)[3])}, and it writes one of them"
                    )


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
