"""From tensors to a function with one block for each computed tensor."""

from __future__ import annotations

from collections.abc import Sequence

from tvmlite.analysis.reductions import combine
from tvmlite.analysis.regions import with_inferred_regions
from tvmlite.error import InvalidIRError
from tvmlite.ir import ops
from tvmlite.ir import stmt as s
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import BufferLoad, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.traversal import Rewriter
from tvmlite.ir.verify import verify
from tvmlite.te.tensor import ComputeOp, Reduce, Tensor


def create_prim_func(ops: Sequence[Tensor]) -> PrimFunc:
    """A function whose parameters are these tensors. The others that they need become temporaries."""
    order = _producers_first(ops)
    buffers: dict[Buffer, Buffer] = {tensor: tensor.like(tensor.name) for tensor in order}
    stages, uses = [], dict[str, int]()
    for tensor in order:
        if tensor.op is not None:
            repeat = uses[tensor.name] = uses.get(tensor.name, -1) + 1
            stages.append(
                _stage(tensor.op, f"{tensor.name}_{repeat}" if repeat else tensor.name, buffers[tensor], buffers)
            )
        elif tensor not in ops:
            raise InvalidIRError(f"the placeholder {tensor.name} is needed, so it must be among the function's tensors")
    buffer_map = {Var(f"var_{tensor.name}", "handle"): buffers[tensor] for tensor in ops}
    body = s.root_block(s.sequence(stages), [buffers[tensor] for tensor in order if tensor not in ops])
    func = PrimFunc(tuple(buffer_map), body, buffer_map, {"global_symbol": "main", "tir.noalias": True})
    verify(func)
    return func


def _producers_first(tensors: Sequence[Tensor]) -> list[Tensor]:
    order: dict[Tensor, None] = {}
    pending = list(reversed(tensors))
    while pending:
        op = pending[-1].op
        waiting = [tensor for tensor in (op.input_tensors if op else ()) if tensor not in order]
        if waiting:
            pending += reversed(waiting)
        else:
            order[pending.pop()] = None
    return list(order)


def _stage(op: ComputeOp, name: str, output: Buffer, buffers: dict[Buffer, Buffer]) -> s.Stmt:
    axes = [*op.axis, *op.reduce_axis]
    kinds = [s.AxisKind.SPATIAL] * len(op.axis) + [s.AxisKind.REDUCE] * len(op.reduce_axis)
    iter_vars = tuple(
        s.IterVar(axis.dom, Var(f"v_{axis.name}", axis.dtype), kind) for axis, kind in zip(axes, kinds, strict=True)
    )
    rename = Rewriter(
        {axis: own.var for axis, own in zip(axes, iter_vars, strict=True)}, {t: buffers[t] for t in op.input_tensors}
    )
    indices = rename.exprs(op.axis)
    init, value = None, op.body
    if isinstance(value, Reduce):
        init = s.BufferStore(output, value.identity, indices)
        value = combine(value.combiner, BufferLoad(output, indices), value.source)
    block = s.Block(iter_vars, (), (), name, s.BufferStore(output, rename.expr(value), indices), init)
    loops = [s.For(axis.fresh(), axis.dom.min, axis.dom.extent, s.ForKind.SERIAL, s.sequence()) for axis in axes]
    return s.nest(
        loops, s.BlockRealize(tuple(loop.loop_var for loop in loops), ops.const(True), with_inferred_regions(block))
    )
