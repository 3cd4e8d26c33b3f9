"""The names that stood directly under `tvm` until 0.7, when they moved to `te` and `tir`."""

from __future__ import annotations  # noqa: I001

from contextlib import AbstractContextManager, nullcontext

from tvmlite import ir_builder
from tvmlite.ir.buffer import decl_buffer
from tvmlite.runtime.conversion import convert
from tvmlite.te import (
    all, any, call_extern, call_pure_extern, comm_reducer, compute, const, create_schedule, decl_tensor_intrin, exp,
    extern, floordiv, floormod, if_then_else, log, max, max_value, min, min_value, placeholder, reduce_axis, sigmoid,
    size_var, sqrt, sum, tanh, thread_axis, var,
)  # fmt: skip

__all__ = [
    "all", "any", "build_config", "call_extern", "call_pure_extern", "comm_reducer", "compute", "const", "convert",
    "create_schedule", "decl_buffer", "decl_tensor_intrin", "exp", "extern", "floordiv", "floormod", "if_then_else",
    "ir_builder", "log", "max", "max_value", "min", "min_value", "placeholder", "reduce_axis", "sigmoid", "size_var",
    "sqrt", "sum", "tanh", "thread_axis", "var",
]  # fmt: skip


def build_config(**options: object) -> AbstractContextManager[None]:
    """The `with` block that scripts declare intrinsics and build in. Its options tuned TVM's passes, and are ignored.

    No `offset_factor` is needed: the buffers of an intrinsic may start at any element.
    """
    return nullcontext()
