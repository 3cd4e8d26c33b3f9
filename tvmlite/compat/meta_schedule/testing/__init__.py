"""Programs that TVM's tests of schedules and schedule rules start from."""

from tvmlite.compat.meta_schedule.testing import te_workload

__all__ = ["te_workload"]
