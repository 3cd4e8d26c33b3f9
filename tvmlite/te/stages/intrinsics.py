"""`te.decl_tensor_intrin`: a small computation, and statements that do the same."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tvmlite.error import InvalidIRError
from tvmlite.ir.buffer import Buffer, decl_buffer
from tvmlite.ir.expr import PrimExpr
from tvmlite.ir.stmt import Evaluate, Stmt
from tvmlite.te.operations import ComputeOp
from tvmlite.te.reducers import as_tuple
from tvmlite.te.tensor import Tensor


@dataclass(frozen=True, eq=False, repr=False)
class TensorIntrin:
    """`body` computes the outputs from nothing. `reduce_init` starts a reduction, and `reduce_update` continues it."""

    name: str
    op: ComputeOp
    buffers: Mapping[Tensor, Buffer]
    body: Stmt | None
    reduce_init: Stmt | None
    reduce_update: Stmt | None

    def __repr__(self) -> str:
        return f"TensorIntrin({self.name!r})"


def decl_tensor_intrin(
    op: ComputeOp,
    fcompute: Callable[[list[Buffer], list[Buffer]], Any],
    name: str = "tensor_intrin",
    binds: Mapping[Tensor, Buffer] | None = None,
    scalar_params: Sequence[Any] | None = None,
    default_buffer_params: Mapping[str, Any] | None = None,
) -> TensorIntrin:
    """An intrinsic for `op`. `fcompute(input_buffers, output_buffers)` gives its body, or (body, reset, update).

    `binds` gives a tensor's buffer, which may have variables for strides. Any other is dense.
    """
    if not isinstance(op, ComputeOp):
        raise InvalidIRError(f"an intrinsic is declared for the op of a te.compute, such as c.op, not {op!r:.60}")
    if scalar_params:
        raise InvalidIRError(f"{name} cannot have scalar_params; give it a tensor of no dimensions instead")
    layout = {"offset_factor": 1, **(default_buffer_params or {})}
    buffers = {
        tensor: (binds or {}).get(tensor) or decl_buffer(tensor.shape, tensor.dtype, tensor.name, **layout)
        for tensor in (*op.input_tensors, *op.outputs)
    }
    forms = as_tuple(fcompute([buffers[t] for t in op.input_tensors], [buffers[t] for t in op.outputs]))
    if len(forms) not in (1, 3) or not all(isinstance(form, Stmt | PrimExpr | None) for form in forms):
        raise InvalidIRError(f"the function of {name} must return a statement or call, or three: body, reset, update")
    body, reset, update, *_ = [Evaluate(f) if isinstance(f, PrimExpr) else f for f in (*forms, None, None)]
    if not op.reduce_axis:
        reset = update = None
    if body is None and update is None:
        raise InvalidIRError(f"{name} needs a body, or for a reduction an update")
    return TensorIntrin(name, op, buffers, body, reset, update)
