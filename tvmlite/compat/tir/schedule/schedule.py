"""TVM's `tir.schedule.schedule`."""

from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockRV, ExprRV, LoopRV
from tvmlite.schedule.schedule import Schedule

__all__ = ["BlockRV", "ExprRV", "LoopRV", "Schedule", "ScheduleError"]
