"""Common operators as tensor expressions, with the signatures, block names and loops of TVM's topi."""

from typing import Any

from tvmlite.te.products import matmul
from tvmlite.topi import generic, image, nn, tag, utils
from tvmlite.topi.creation import arange, full, full_like, one_hot
from tvmlite.topi.cumulative import cumprod, cumsum
from tvmlite.topi.elementwise import OPERATORS as _OPERATORS
from tvmlite.topi.elementwise import cast, clip, elemwise_sum, reinterpret, trilu, where
from tvmlite.topi.indexing import flip, gather, gather_nd, split, strided_slice, take
from tvmlite.topi.products import einsum, tensordot
from tvmlite.topi.reduction import all, any, argmax, argmin, max, min, prod, sum
from tvmlite.topi.sorting import argsort, sort, topk
from tvmlite.topi.transform import (
    broadcast_to,
    concatenate,
    expand_dims,
    repeat,
    reshape,
    squeeze,
    stack,
    tile,
    transpose,
)  # fmt: skip
from tvmlite.topi.utils import get_const_tuple

util = utils  # its name until TVM 0.8
x86 = generic  # scripts ask for this CPU's schedules by name

__all__ = [
    "all", "any", "arange", "argmax", "argmin", "argsort", "broadcast_to", "cast", "clip", "concatenate", "cumprod",
    "cumsum", "einsum", "elemwise_sum", "expand_dims", "flip", "full", "full_like", "gather", "gather_nd", "generic",
    "get_const_tuple", "image", "matmul", "max", "min", "nn", "one_hot", "prod", "reinterpret", "repeat", "reshape",
    "sort", "split", "squeeze", "stack", "strided_slice", "sum", "tag", "take", "tensordot", "tile", "topk",
    "transpose", "trilu", "util", "utils", "where", "x86",
]  # fmt: skip
__all__ += list(_OPERATORS)


def __getattr__(name: str) -> Any:
    """Broadcasting arithmetic and the maths functions come from one table."""
    if name not in _OPERATORS:
        raise AttributeError(f"topi has no operator {name!r}; write it with te.compute")
    return _OPERATORS[name]
