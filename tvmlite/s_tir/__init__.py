"""TVM 0.24 split `tir` into `s_tir` and `tirx`. Here both hold all of it."""

import importlib
import sys
from typing import Any

from tvmlite import tir
from tvmlite.tir import *  # noqa: F403
from tvmlite.tir.schedule import SBlockScope
from tvmlite.tir.stmt_functor import renew_defs

__all__ = ["SBlockScope", "renew_defs"]
__all__ += tir.__all__

for _part in ("expr", "stmt", "stmt_functor", "schedule", "schedule.schedule", "schedule.state", "schedule.testing"):
    sys.modules[f"{__name__}.{_part}"] = sys.modules[f"tvmlite.tir.{_part}"]


def __getattr__(name: str) -> Any:
    return importlib.import_module(f"{__name__}.{name}") if name == "meta_schedule" else getattr(tir, name)
