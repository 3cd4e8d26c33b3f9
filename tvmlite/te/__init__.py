"""Tensor expressions: define tensors by formulas, then turn them into a function to schedule."""

from typing import Any

from tvmlite.script.values import FUNCTIONS as _FUNCTIONS
from tvmlite.te.reducers import max, min, sum
from tvmlite.te.tensor import Tensor, compute, placeholder, reduce_axis
from tvmlite.te.to_prim_func import create_prim_func

__all__ = ["Tensor", "compute", "create_prim_func", "max", "min", "placeholder", "reduce_axis", "sum"]
__all__ += [name for name in _FUNCTIONS if name not in __all__]


def __getattr__(name: str) -> Any:
    """The maths functions are those of TVMScript."""
    if name not in _FUNCTIONS:
        raise AttributeError(f"te has no name {name!r}")
    return _FUNCTIONS[name]
