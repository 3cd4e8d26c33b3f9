"""Mistakes in a program that are certain before it runs."""

from __future__ import annotations

import warnings
from contextlib import suppress

from tvmlite.analysis.bounds import may_leave_bounds, outside_buffer
from tvmlite.analysis.context import Access, shape_vars
from tvmlite.analysis.operations import Operation, operations
from tvmlite.analysis.relations import AccessRelation, element_text
from tvmlite.arith.integer_sets import UndecidedError, query
from tvmlite.error import BuildError
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import Block
from tvmlite.ir.traversal import walk


def check_program(func: PrimFunc) -> None:
    for block in walk(func.body):
        if isinstance(block, Block) and block.init is not None and not any(axis.is_reduce for axis in block.iter_vars):
            warnings.warn(
                f"block {block.name_hint} has a T.init but no reduce axis, so the init runs at every instance; "
                'should one of its axes be "R"?',
                stacklevel=5,
            )
    for op in operations(func):
        for access in (*op.reads, *op.writes):
            if may_leave_bounds(op, access):
                with suppress(UndecidedError):
                    _check_bounds(func, op, access)


def _check_bounds(func: PrimFunc, op: Operation, access: Access) -> None:
    """With symbolic sizes, an access is at fault only if it is out of bounds whenever it runs at all."""
    with query(shape_vars(func)) as q:
        relation = AccessRelation(q, "T", op, access)
        if not relation.is_exact or (stray := outside_buffer(q, relation)).is_empty():
            return
        if q.union([relation.to_element()]).params().is_subset(stray.params()):
            _, point, _, element = q.sample(stray)
            buffer = access.buffer
            raise BuildError(
                f"{relation.iteration(point)} {'writes' if access in op.writes else 'reads'} "
                f"{element_text(buffer, element)}, "
                f"but {buffer.name} has shape {list(buffer.shape)}"
            )
