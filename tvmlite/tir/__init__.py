"""TVM's `tir` names: the schedule, and the nodes of the IR."""

from tvmlite.ir.buffer import Buffer, decl_buffer
from tvmlite.ir.expr import Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.ops import const
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.index_map import IndexMap
from tvmlite.schedule.schedule import Schedule
from tvmlite.schedule.inspection import StmtSRef
from tvmlite.schedule.trace import Trace

__all__ = [
    "Buffer",
    "IndexMap",
    "PrimFunc",
    "Schedule",
    "ScheduleError",
    "StmtSRef",
    "Trace",
    "Var",
    "const",
    "decl_buffer",
]
