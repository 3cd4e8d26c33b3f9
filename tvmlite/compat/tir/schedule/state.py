"""TVM's `tir.schedule.state`."""

from tvmlite.schedule.flags import CachedFlags
from tvmlite.schedule.inspection import ScheduleDebugMask, ScheduleState

__all__ = ["CachedFlags", "ScheduleDebugMask", "ScheduleState"]
