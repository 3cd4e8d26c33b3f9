"""TVM's `tir.schedule`: the schedule, its handles and its trace."""

from tvmlite.compat.tir.schedule import analysis, schedule, state, testing, transform
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockRV, ExprRV, LoopRV
from tvmlite.schedule.inspection import BlockScope, Dependency, ScheduleDebugMask, ScheduleState
from tvmlite.schedule.schedule import Schedule
from tvmlite.schedule.scopes import DepKind
from tvmlite.schedule.sref import StmtSRef
from tvmlite.schedule.trace import Instruction, InstructionKind, Trace, TraceError

SBlockRV, SBlockScope = BlockRV, BlockScope

__all__ = [
    "BlockRV", "BlockScope", "DepKind", "Dependency", "ExprRV", "Instruction", "InstructionKind", "LoopRV", "SBlockRV",
    "SBlockScope", "Schedule", "ScheduleDebugMask", "ScheduleError", "ScheduleState", "StmtSRef", "Trace", "TraceError",
    "analysis", "schedule", "state", "testing", "transform",
]  # fmt: skip
