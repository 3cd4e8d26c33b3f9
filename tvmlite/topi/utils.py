"""Shapes and axes: reading the arguments that many operators share."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tvmlite.arith.analyzer import Analyzer
from tvmlite.error import InvalidIRError
from tvmlite.ir import ops
from tvmlite.ir.expr import IntImm, PrimExpr
from tvmlite.te.elementwise import same_size
from tvmlite.te.operations import ComputeOp
from tvmlite.te.reducers import as_tuple
from tvmlite.te.stages import Schedule
from tvmlite.te.tensor import Operation, Tensor
from tvmlite.topi.tag import is_injective

__all__ = ["get_const_int", "get_const_tuple", "prod", "simplify", "traverse_inline"]

prod = ops.product


def simplify(expr: Any) -> Any:
    return Analyzer().simplify(expr) if isinstance(expr, PrimExpr) else expr


def get_const_int(expr: Any) -> int:
    if (value := Analyzer().constant(ops.integer(expr, "the argument of get_const_int"))) is None:
        raise InvalidIRError(f"expected a constant, not `{expr}`")
    return value


def traverse_inline(s: Schedule, final_op: Operation, callback: Callable[[Operation], object]) -> None:
    """Inline the injective stages that lead to `final_op`. Call back with each, and with the stages where they end."""
    seen = set[Operation]()

    def visit(op: Operation) -> None:
        if op in seen:
            return
        seen.add(op)
        if is_injective(op.tag):
            if op not in s.outputs:
                s[op].compute_inline()
            for tensor in op.input_tensors:
                if isinstance(tensor.op, ComputeOp):
                    visit(tensor.op)
        callback(op)

    visit(final_op)


def get_const_tuple(in_tuple: Iterable[Any]) -> tuple[Any, ...]:
    """A shape with its constant sizes as Python integers."""
    return tuple(size.value if isinstance(size, IntImm) else size for size in in_tuple)


def checked_axes(axes: Any, rank: int) -> list[int]:
    """One axis or several, counted from the front. None is all of them."""
    given = range(rank) if axes is None else [operator.index(axis) for axis in as_tuple(axes)]
    if not all(-rank <= axis < rank for axis in given) or len({axis % rank for axis in given}) < len(given):
        raise InvalidIRError(f"expected distinct axes of a tensor with {rank} dimension(s), not {axes}")
    return [axis % rank for axis in given]


def spatial_axes(layout: str, rank: int) -> list[int]:
    """Where the last `rank` of depth, height and width stand in a layout such as NCHW."""
    space = "DHW"[-rank:]
    if sorted(layout) != sorted(f"NC{space}"):
        raise InvalidIRError(f"the layout must be an order of the letters NC{space}, such as N{space}C, not {layout!r}")
    return [layout.index(letter) for letter in space]


def require_choice(role: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InvalidIRError(f"{role} is one of {', '.join(map(repr, choices))}, not {value!r}")


def require_rank(operator_name: str, rank: int, *tensors: Tensor) -> None:
    for tensor in tensors:
        if tensor.ndim != rank:
            raise InvalidIRError(f"{operator_name} needs {rank} dimension(s), but {tensor.name} has {tensor.ndim}")


def require_same_sizes(role: str, a: Sequence[PrimExpr], b: Sequence[PrimExpr]) -> None:
    if len(a) != len(b) or not all(map(same_size, a, b)):
        raise InvalidIRError(f"{role} must agree, but are {list(a)} and {list(b)}")
