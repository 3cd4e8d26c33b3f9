"""Fixing a function's symbolic sizes and scalar parameters."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from tvmlite.error import InvalidIRError
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import IntImm, PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.node import room_to_recurse
from tvmlite.ir.stmt import AssertStmt, IfThenElse, Stmt, sequence
from tvmlite.ir.traversal import Rewriter, map_statements, substitute
from tvmlite.ir.verify import size_vars, verify


def specialize(func: PrimFunc, param_map: Mapping[Var, Any]) -> PrimFunc:
    """`func` with values for some variables. A scalar parameter that gets one leaves the signature."""
    scalars = {*[param for param in func.params if param not in func.buffer_map], *size_vars(func)}
    given: dict[Var, PrimExpr] = {}
    pairs = []
    for key, value in param_map.items():
        if key in func.buffer_map and isinstance(value, Buffer):
            pairs.append((func.buffer_map[key], value))
        elif key in func.buffer_map:
            raise InvalidIRError(f"{key.name} is an array, so its value is a buffer such as tir.decl_buffer(shape)")
        elif key in scalars:
            given[key] = _scalar(key, value)
        else:
            raise InvalidIRError(f"{key!r} is neither one of the function's params nor a size of one")
    values = match_layout(pairs, given)
    rewriter = Rewriter(values)
    buffer_map = {param: rewriter.declare_buffer(buffer) for param, buffer in func.buffer_map.items()}
    for buffer in buffer_map.values():
        if any((ops.as_int(size) or 0) < 0 for size in buffer.shape):
            raise InvalidIRError(f"{buffer.name} would have a negative size: {list(buffer.shape)}")
    with room_to_recurse():
        body = map_statements(rewriter.stmt(func.body), _unless_settled)
    params = tuple(param for param in func.params if values.get(param, param) is param)
    result = replace(func, params=params, body=body, buffer_map=buffer_map)
    verify(result)
    return result


def _unless_settled(stmt: Stmt) -> Stmt:
    """Nothing, in place of an assert that now always holds or a branch that is now never taken."""
    holds = isinstance(stmt, AssertStmt) and ops.as_int(stmt.condition) == 1
    is_dead = isinstance(stmt, IfThenElse) and stmt.else_case is None and ops.as_int(stmt.condition) == 0
    return sequence() if holds or is_dead else stmt


def _scalar(var: Var, value: Any) -> PrimExpr:
    if isinstance(value, Buffer) or not ops.is_operand(value):
        raise InvalidIRError(f"{var.name} is a scalar, so its value is a number, not a {type(value).__name__}")
    expr = ops.convert(value)
    if dtypes.is_float(expr.dtype) and not dtypes.is_float(var.dtype):
        raise InvalidIRError(f"{var.name} is {var.dtype}, so it cannot be {value}")
    return ops.const(expr.value, var.dtype) if isinstance(expr, IntImm) else ops.cast(value, var.dtype)


def match_layout(
    pairs: Iterable[tuple[Buffer, Buffer]], given: Mapping[Var, PrimExpr] | None = None
) -> dict[Var, PrimExpr]:
    """Values for variables, beyond those given, that lay out the first buffer of each pair like the second."""
    equations = []
    for general, specific in pairs:
        if len(general.shape) != len(specific.shape):
            raise InvalidIRError(f"{general.name} has {len(general.shape)} dimension(s), not {len(specific.shape)}")
        layouts = [
            (
                *buffer.shape,
                buffer.elem_offset,
                *(buffer.effective_strides() if general.strides or specific.strides else ()),
            )
            for buffer in (general, specific)
        ]
        equations += [(general.name, left, right) for left, right in zip(*layouts, strict=True)]
    values = dict(given or {})
    for _, left, right in equations:
        if isinstance(left, Var):
            values.setdefault(left, _scalar(left, right))
    for name, left, right in equations:
        if (found := substitute(left, values)) is not ops.cast(right, left.dtype):
            reason = "" if found is left else f", which is {found},"
            raise InvalidIRError(f"the layout of {name} has {left}{reason} where {right} is given")
    return values
