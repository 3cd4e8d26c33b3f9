"""TVM's `tir` names: the schedule, the nodes of the IR, and the functions that build expressions."""

from typing import Any

from tvmlite import ir_builder
from tvmlite.compat.tir import analysis, expr, schedule, stmt, stmt_functor, transform
from tvmlite.compat.tir.expr import *  # noqa: F403
from tvmlite.compat.tir.schedule import BlockScope, DepKind, Schedule, ScheduleError, ScheduleState, StmtSRef, Trace
from tvmlite.compat.tir.stmt import *  # noqa: F403
from tvmlite.driver import build
from tvmlite.ir.buffer import Buffer, decl_buffer
from tvmlite.ir.ops import add, const, convert, multiply, subtract
from tvmlite.schedule.index_map import IndexMap
from tvmlite.schedule.intrinsics import TensorIntrin
from tvmlite.script.text import from_source
from tvmlite.script.values import FUNCTIONS as _FUNCTIONS
from tvmlite.te.reducers import comm_reducer, max, min, sum

BlockDependenceInfo = SBlockDependenceInfo = ScheduleState

__all__ = [
    "BlockDependenceInfo",
    "BlockScope",
    "Buffer",
    "DepKind",
    "IndexMap",
    "SBlockDependenceInfo",
    "Schedule",
    "ScheduleError",
    "ScheduleState",
    "StmtSRef",
    "TensorIntrin",
    "Trace",
    "add",
    "analysis",
    "build",
    "comm_reducer",
    "const",
    "convert",
    "decl_buffer",
    "expr",
    "from_source",
    "ir_builder",
    "max",
    "min",
    "multiply",
    "schedule",
    "stmt",
    "stmt_functor",
    "subtract",
    "sum",
    "transform",
]  # fmt: skip
__all__ += expr.__all__
__all__ += stmt.__all__
__all__ += [name for name in _FUNCTIONS if name not in __all__]


def __getattr__(name: str) -> Any:
    """The maths functions are those of TVMScript."""
    if name not in _FUNCTIONS:
        raise AttributeError(f"tir has no name {name!r}")
    return _FUNCTIONS[name]
