"""Shapes and axes: reading the arguments that many operators share."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any

from tvmlite.error import InvalidIRError
from tvmlite.ir.expr import IntImm, PrimExpr
from tvmlite.te.elementwise import same_size
from tvmlite.te.reducers import as_tuple
from tvmlite.te.tensor import Tensor

__all__ = ["get_const_tuple"]


def get_const_tuple(in_tuple: Iterable[Any]) -> tuple[Any, ...]:
    """A shape with its constant sizes as Python integers."""
    return tuple(size.value if isinstance(size, IntImm) else size for size in in_tuple)


def checked_axes(axes: Any, rank: int) -> list[int]:
    """One axis or several, counted from the front. None is all of them."""
    given = range(rank) if axes is None else [operator.index(axis) for axis in as_tuple(axes)]
    if not all(-rank <= axis < rank for axis in given) or len({axis % rank for axis in given}) < len(given):
        raise InvalidIRError(f"expected distinct axes of a tensor with {rank} dimension(s), not {axes}")
    return [axis % rank for axis in given]


def require_rank(operator_name: str, rank: int, *tensors: Tensor) -> None:
    for tensor in tensors:
        if tensor.ndim != rank:
            raise InvalidIRError(f"{operator_name} needs {rank} dimension(s), but {tensor.name} has {tensor.ndim}")


def require_same_sizes(role: str, a: Sequence[PrimExpr], b: Sequence[PrimExpr]) -> None:
    if len(a) != len(b) or not all(map(same_size, a, b)):
        raise InvalidIRError(f"{role} must agree, but are {list(a)} and {list(b)}")
