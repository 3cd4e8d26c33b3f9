"""TVM 0.24 split `tir` into `s_tir` and `tirx`. Here both hold all of it."""

import importlib
from typing import Any

from tvmlite.compat import tir
from tvmlite.compat.tir import *  # noqa: F403
from tvmlite.compat.tir.schedule import SBlockScope
from tvmlite.compat.tir.stmt_functor import renew_defs

__all__ = ["SBlockScope", "renew_defs"]
__all__ += tir.__all__
__path__: list[str] = []  # so that paths may lie under this one


def __getattr__(name: str) -> Any:
    return importlib.import_module("tvmlite.compat.meta_schedule") if name == "meta_schedule" else getattr(tir, name)
