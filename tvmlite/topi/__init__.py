"""Common operators as tensor expressions, with the signatures, block names and loops of TVM's topi."""

from typing import Any

from tvmlite.topi import nn, utils
from tvmlite.topi.elementwise import OPERATORS as _OPERATORS
from tvmlite.topi.elementwise import cast, clip, full, full_like, where
from tvmlite.topi.products import matmul
from tvmlite.topi.reduction import all, any, argmax, argmin, max, min, prod, sum
from tvmlite.topi.transform import broadcast_to, concatenate, expand_dims, reshape, squeeze, transpose

__all__ = [
    "all", "any", "argmax", "argmin", "broadcast_to", "cast", "clip", "concatenate", "expand_dims", "full", "full_like",
    "matmul", "max", "min", "nn", "prod", "reshape", "squeeze", "sum", "transpose", "utils", "where",
]  # fmt: skip
__all__ += list(_OPERATORS)


def __getattr__(name: str) -> Any:
    """Broadcasting arithmetic and the maths functions come from one table."""
    if name not in _OPERATORS:
        raise AttributeError(f"topi has no operator {name!r}; write it with te.compute")
    return _OPERATORS[name]
