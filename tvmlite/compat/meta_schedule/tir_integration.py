"""Tuning one function for a number of trials."""

from __future__ import annotations

import math
import os
import warnings
from dataclasses import dataclass
from typing import Any

from tvmlite.auto.space import AUTOSCHEDULE, sampled_space
from tvmlite.auto.tuning import Tuner
from tvmlite.compat.meta_schedule.database import Database, JSONDatabase, MemoryDatabase
from tvmlite.compat.meta_schedule.space_generator import PostOrderApply, ScheduleFn
from tvmlite.ir.function import IRModule, PrimFunc
from tvmlite.schedule.schedule import Schedule
from tvmlite.target.options import TargetLike

__all__ = ["TuneConfig", "compile_tir", "tune_tir"]

_PARTS_OF_TVM = frozenset(
    ["builder", "runner", "cost_model", "measure_callbacks", "task_scheduler", "strategy", "num_tuning_cores",
     "max_trials_per_task", "module_equality", "special_space"]
)  # fmt: skip


@dataclass(frozen=True)
class TuneConfig:
    """How TVM 0.9 took the number of trials. Given one, `tune_tir` returns the best schedule, as it did then."""

    max_trials_global: int
    num_trials_per_iter: int = 64
    max_trials_per_task: int | None = None
    strategy: str = "evolutionary"


def tune_tir(
    mod: PrimFunc | IRModule,
    target: TargetLike,
    work_dir: str | os.PathLike[str],
    max_trials_global: int | None = None,
    *,
    config: TuneConfig | None = None,
    num_trials_per_iter: int = 64,
    database: Database | str = "json",
    space: Any = "post-order-apply",
    seed: int | None = None,
    task_name: str = "main",
    **parts: object,
) -> Any:
    """Measure up to `max_trials_global` new schedules. The model learns from each trial, so there are no batches."""
    if config is not None:
        max_trials_global = config.max_trials_global
    if unknown := parts.keys() - _PARTS_OF_TVM:
        raise TypeError(f"tune_tir has no argument {min(unknown)!r}")
    if parts:
        warnings.warn(f"tvmlite has its own search and runner, and ignores {', '.join(parts)}", stacklevel=2)
    if not isinstance(max_trials_global, int) or max_trials_global < 0:
        raise ValueError(f"max_trials_global is a count of trials, not {max_trials_global!r:.60}")
    if isinstance(space, ScheduleFn) or callable(space):
        searched = sampled_space(getattr(space, "sch_fn", space))
    elif isinstance(space, PostOrderApply) or space == "post-order-apply":
        searched = AUTOSCHEDULE
    else:
        raise ValueError(f'space is a ScheduleFn, a function of a Schedule or "post-order-apply", not {space!r:.60}')
    if not isinstance(database, Database):
        if database not in ("json", "memory"):
            raise ValueError(f'database is a Database, "json" or "memory", not {database!r:.60}')
        database = JSONDatabase(work_dir=work_dir) if database == "json" else MemoryDatabase()
    Tuner(mod, target, database, searched, seed).run(math.inf, max_trials_global)
    return database if config is None else compile_tir(database, mod, target)


def compile_tir(database: Database, mod: PrimFunc | IRModule, target: TargetLike) -> Schedule | None:
    """The best schedule in the database; as in TVM, None if it has none for this program."""
    return database.query_schedule(mod, target)
