"""Tensor expressions: define tensors by formulas, then turn them into a function to schedule."""

from typing import Any

from tvmlite.ir.ops import const
from tvmlite.schedule.index_map import IndexMap as _IndexMap
from tvmlite.script.values import FUNCTIONS as _FUNCTIONS
from tvmlite.te.axes import reduce_axis, size_var, var
from tvmlite.te.operations import ComputeOp, ExternOp, PlaceholderOp, compute, extern, placeholder
from tvmlite.te.reducers import comm_reducer, max, min, sum
from tvmlite.te.scans import ScanOp, scan
from tvmlite.te.stages import (
    AutoInlineElemWise,
    AutoInlineInjective,
    Schedule,
    Stage,
    TensorIntrin,
    create_schedule,
    decl_tensor_intrin,
    thread_axis,
)
from tvmlite.te.tags import tag_scope
from tvmlite.te.tensor import Operation, Tensor, TensorSlice
from tvmlite.te.to_prim_func import create_prim_func

AXIS_SEPARATOR = _IndexMap.AXIS_SEPARATOR

__all__ = [
    "AXIS_SEPARATOR",
    "AutoInlineElemWise",
    "AutoInlineInjective",
    "ComputeOp",
    "ExternOp",
    "Operation",
    "PlaceholderOp",
    "ScanOp",
    "Schedule",
    "Stage",
    "Tensor",
    "TensorIntrin",
    "TensorSlice",
    "comm_reducer",
    "compute",
    "const",
    "create_prim_func",
    "create_schedule",
    "decl_tensor_intrin",
    "extern",
    "max",
    "min",
    "placeholder",
    "reduce_axis",
    "scan",
    "size_var",
    "sum",
    "tag_scope",
    "thread_axis",
    "var",
]  # fmt: skip
__all__ += [name for name in _FUNCTIONS if name not in __all__]


def __getattr__(name: str) -> Any:
    """The maths functions are those of TVMScript."""
    if name not in _FUNCTIONS:
        raise AttributeError(f"te has no name {name!r}")
    return _FUNCTIONS[name]
