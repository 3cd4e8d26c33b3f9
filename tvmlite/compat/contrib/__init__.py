"""TVM's helpers for files, compilers and archives."""

import sys
from types import ModuleType

from tvmlite.compat.contrib import cc, clang, tar, utils

util = utils  # its name until 0.8

__all__ = ["cc", "clang", "tar", "util", "utils"]


def __getattr__(name: str) -> ModuleType:
    """`paths` enters the modules that are absent, which import and then say what to use instead."""
    if (module := sys.modules.get(f"tvmlite.contrib.{name}")) is None:
        raise AttributeError(f"contrib has no module {name!r}")
    return module
