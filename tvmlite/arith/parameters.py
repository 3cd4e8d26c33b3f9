"""Which of a function's integer parameters are sizes, and which may hold any number."""

from __future__ import annotations

from collections.abc import Iterator, Set

from tvmlite.arith.knowledge import INDEX_TYPES
from tvmlite.ir.expr import Add, Cast, FloorDiv, Max, Min, Mul, PrimExpr, Sub, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.node import cached_on_node
from tvmlite.ir.stmt import Allocate, Block, DeclBuffer, For, LetStmt
from tvmlite.ir.traversal import layout_expressions, walk


@cached_on_node
def plain_parameters(func: PrimFunc) -> frozenset[Var]:
    """The scalar parameters that size no buffer and bound no loop, such as a seed, a key or an offset."""
    scalars = frozenset([param for param in func.params if param.dtype in INDEX_TYPES])
    if not scalars:
        return scalars
    sizes: list[PrimExpr] = []
    buffers, lets = func.buffers, []
    for stmt in walk(func.body):
        match stmt:
            case For():
                sizes += stmt.min, stmt.extent
            case Block():
                buffers += stmt.alloc_buffers
            case Allocate() | DeclBuffer():
                buffers.append(stmt.buffer)
            case LetStmt():
                lets.append(stmt)
    sizes += [size for buffer in buffers for size in layout_expressions(buffer)]
    counted = {var for size in sizes for var in _growing_with(size, scalars)}
    for let in reversed(lets):
        if let.var in counted:
            counted.update(_growing_with(let.value, scalars))
    return scalars - counted


def _growing_with(size: PrimExpr, scalars: Set[Var]) -> Iterator[Var]:
    """The variables that cannot be huge unless `size` is. A remainder, or a minimum with a bound, hides them."""
    pending = [size]
    while pending:
        if isinstance(part := pending.pop(), Var):
            yield part
        elif isinstance(part, Add | Sub | Mul | FloorDiv | Max | Cast) or (
            isinstance(part, Min) and not any(side.vars.isdisjoint(scalars) for side in part.operands)
        ):
            pending += part.operands
