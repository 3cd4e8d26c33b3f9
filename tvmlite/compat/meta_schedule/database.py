"""TVM's view of a tuning database."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from tvmlite.auto import database
from tvmlite.auto.machine import describe
from tvmlite.auto.tuning import key_for, replayed
from tvmlite.ir.function import IRModule, PrimFunc, as_module
from tvmlite.schedule.schedule import Schedule
from tvmlite.schedule.trace import Trace
from tvmlite.target import Target
from tvmlite.target.options import TargetLike

__all__ = ["Database", "JSONDatabase", "MemoryDatabase", "TuningRecord"]


class TuningRecord(NamedTuple):
    trace: Trace
    run_secs: list[float]


class Database(database.Database):
    def query_schedule(
        self, mod: PrimFunc | IRModule, target: TargetLike = None, workload_name: str = "main"
    ) -> Schedule | None:
        """The best schedule of this program that was measured on a machine like this one."""
        key = key_for(as_module(mod), Target(target).cpu, describe()[0])
        records = database.best_first([record for record in self.records() if record.key == key])
        return next(filter(None, (replayed(record, as_module(mod)) for record in records)), None)

    def get_all_tuning_records(self) -> list[TuningRecord]:
        """The trials that ran, oldest first."""
        return [TuningRecord(Trace.from_json(r.trace), [r.seconds]) for r in self.records() if not r.error]


class MemoryDatabase(Database):
    def __init__(self) -> None:
        super().__init__()


class JSONDatabase(Database):
    """The file that `tune_tir` keeps in `work_dir`. `tvmlite.tune` reads and writes the same format."""

    def __init__(self, *, work_dir: str | os.PathLike[str]) -> None:
        super().__init__(Path(work_dir, "tvmlite-tuning.jsonl"))
