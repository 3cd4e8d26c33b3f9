"""Stage schedules, which TVM had until 0.20. Calls are recorded, then replayed as block primitives."""

from tvmlite.te.stages.axes import thread_axis
from tvmlite.te.stages.inlining import AutoInlineElemWise, AutoInlineInjective
from tvmlite.te.stages.intrinsics import TensorIntrin, decl_tensor_intrin
from tvmlite.te.stages.schedule import Schedule, create_schedule
from tvmlite.te.stages.stage import Stage

__all__ = [
    "AutoInlineElemWise",
    "AutoInlineInjective",
    "Schedule",
    "Stage",
    "TensorIntrin",
    "create_schedule",
    "decl_tensor_intrin",
    "thread_axis",
]
