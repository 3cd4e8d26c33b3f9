"""TVM's `meta_schedule` names, on top of `tvmlite.tune`."""

from tvmlite.compat.meta_schedule import database, space_generator, tir_integration
from tvmlite.compat.meta_schedule.database import Database
from tvmlite.compat.meta_schedule.parts import builder, cost_model, runner, search_strategy
from tvmlite.compat.meta_schedule.space_generator import ScheduleFn
from tvmlite.compat.meta_schedule.tir_integration import TuneConfig, compile_tir, tune_tir

__all__ = [
    "Database", "ScheduleFn", "TuneConfig", "builder", "compile_tir", "cost_model", "database", "runner",
    "search_strategy", "space_generator", "tir_integration", "tune_tir",
]  # fmt: skip
