"""The name that TVM 0.24 gave to the nodes of `tir`. Here it holds all of `tir`."""

import sys

from tvmlite import tir
from tvmlite.tir import *  # noqa: F403

__all__ = []
__all__ += tir.__all__

for _part in ("expr", "stmt", "stmt_functor"):
    sys.modules[f"{__name__}.{_part}"] = getattr(tir, _part)
