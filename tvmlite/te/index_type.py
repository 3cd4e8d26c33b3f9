"""Giving all of a function's sizes, loops and indices one integer type."""

from __future__ import annotations

from dataclasses import replace

from tvmlite.error import InvalidIRError
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Buffer, Range
from tvmlite.ir.expr import PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import Block, BlockRealize, For, LetStmt, Stmt
from tvmlite.ir.traversal import Rewriter, walk
from tvmlite.ir.verify import size_vars


def with_index_type(func: PrimFunc, dtype: str) -> PrimFunc:
    """The arrays keep their element types."""
    if (dtype := dtypes.normalize(dtype)) not in ("int32", "int64"):
        raise InvalidIRError(f"an index type is int32 or int64, not {dtype}")
    indices = size_vars(func)
    for stmt in walk(func.body):
        if isinstance(stmt, For):
            indices.append(stmt.loop_var)
        elif isinstance(stmt, Block):
            indices += [axis.var for axis in stmt.iter_vars]
    retyper = _Retyper(dtype)
    retyper.variables.update({var: Var(var.name, dtype) for var in indices})
    buffer_map = {param: retyper.declare_buffer(buffer) for param, buffer in func.buffer_map.items()}
    params = tuple(map(retyper.declare_var, func.params))
    return replace(func, params=params, buffer_map=buffer_map, body=retyper.stmt(func.body))


class _Retyper(Rewriter):
    def __init__(self, dtype: str) -> None:
        super().__init__()
        self.dtype = dtype

    def index(self, expr: PrimExpr) -> PrimExpr:
        """Constants change type here. The rest follows from its variables."""
        value = ops.as_int(expr)
        return expr if value is None else ops.const(value, self.dtype)

    def access(self, buffer: Buffer, indices: tuple[PrimExpr, ...]) -> tuple[Buffer, tuple[PrimExpr, ...]]:
        return super().access(buffer, tuple(map(self.index, indices)))

    def range(self, part: Range) -> Range:
        return Range.from_min_extent(self.index(self.expr(part.min)), self.index(self.expr(part.extent)))

    def declare_buffer(self, buffer: Buffer) -> Buffer:
        new = super().declare_buffer(buffer)
        self.buffers[buffer] = replace(
            new, shape=tuple(map(self.index, new.shape)), elem_offset=self.index(new.elem_offset)
        )
        return self.buffers[buffer]

    def header(self, stmt: Stmt) -> Stmt:
        stmt = super().header(stmt)
        return replace(stmt, value=ops.cast(stmt.value, stmt.var.dtype)) if isinstance(stmt, LetStmt) else stmt

    def stmt(self, stmt: Stmt) -> Stmt:
        if not isinstance(stmt, BlockRealize):
            return super().stmt(stmt)
        block = self.stmt(stmt.block)  # in one step with the bindings, which are cast to the types of its axes
        assert isinstance(block, Block)
        return replace(stmt, iter_values=self.exprs(stmt.iter_values), predicate=self.expr(stmt.predicate), block=block)
