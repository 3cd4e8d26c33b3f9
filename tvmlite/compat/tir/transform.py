"""TVM's `tir.transform`: the way to write a pass. TVM's own passes are steps of its lowering, and ours has others."""

from typing import Any

from tvmlite.compat.transform import Pass as PrimFuncPass
from tvmlite.compat.transform import prim_func_pass

__all__ = ["PrimFuncPass", "prim_func_pass"]


def __getattr__(name: str) -> Any:
    raise AttributeError(
        f"tvmlite.tir.transform.{name} is not part of tvmlite: tvmlite.lower runs all the passes, and "
        "tir.transform.prim_func_pass makes one of your own"
    )
