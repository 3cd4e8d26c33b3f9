"""TVM's `meta_schedule` names, on top of `tvmlite.tune`."""

from tvmlite.compat.meta_schedule import database, parts, space_generator, tir_integration
from tvmlite.compat.meta_schedule.database import Database
from tvmlite.compat.meta_schedule.space_generator import ScheduleFn
from tvmlite.compat.meta_schedule.tir_integration import TuneConfig, compile_tir, tune_tir

builder = cost_model = mutator = postproc = runner = schedule_rule = search_strategy = parts

__all__ = [
    "Database", "ScheduleFn", "TuneConfig", "builder", "compile_tir", "cost_model", "database", "mutator", "postproc",
    "runner", "schedule_rule", "search_strategy", "space_generator", "tir_integration", "tune_tir",
]  # fmt: skip
