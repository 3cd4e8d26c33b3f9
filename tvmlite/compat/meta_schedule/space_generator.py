"""What `tune_tir` searches."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tvmlite.schedule.schedule import Schedule

__all__ = ["PostOrderApply", "ScheduleFn"]


class ScheduleFn:
    """The schedules that a function can sample. It works in place, or returns a schedule or a list of them.

    TVM's rules, postprocessors and mutators are accepted and have no effect: the function says it all.
    """

    def __init__(
        self,
        sch_fn: Callable[[Schedule], Any],
        sch_rules: object = None,
        postprocs: object = None,
        mutator_probs: object = None,
    ) -> None:
        if not callable(sch_fn):
            raise TypeError(f"ScheduleFn takes a function of a Schedule, not {sch_fn!r:.60}")
        self.sch_fn = sch_fn


class PostOrderApply:
    """TVM's default space. Here that is the space around `autoschedule`."""
