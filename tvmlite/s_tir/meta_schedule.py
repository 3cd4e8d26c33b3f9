"""Where TVM 0.24 moved `meta_schedule` to."""

import sys

from tvmlite import meta_schedule
from tvmlite.meta_schedule import *  # noqa: F403

__all__ = []
__all__ += meta_schedule.__all__

for _part in ("database", "space_generator", "tir_integration"):
    sys.modules[f"{__name__}.{_part}"] = getattr(meta_schedule, _part)
