"""The rules that a whole function must keep. Each node checks its own operands when it is made."""

from __future__ import annotations

from collections.abc import Iterable

from tvmlite.error import InvalidIRError
from tvmlite.ir.buffer import Buffer, BufferRegion
from tvmlite.ir.expr import BufferLoad, PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.node import cached_on_node, room_to_recurse
from tvmlite.ir.stmt import Allocate, Block, BufferStore, DeclBuffer, For, LetStmt, Stmt, plain_nest
from tvmlite.ir.traversal import layout_expressions, loops_and_blocks, own_expressions

Names = frozenset[Var | Buffer]
_NO_NAMES: Names = frozenset()
_DECLARING = For | LetStmt | Block | Allocate | DeclBuffer


@cached_on_node
def size_vars(func: PrimFunc) -> list[Var]:
    """The variables that stand alone in a parameter's shape, strides or offset, and so come from the arguments."""
    symbolic = [buffer for buffer in func.buffers if _names_in_layout(buffer)]
    return list(dict.fromkeys([e for buffer in symbolic for e in layout_expressions(buffer) if isinstance(e, Var)]))


def verify(func: PrimFunc) -> None:
    """Raise InvalidIRError unless all that is used is in scope, and each loop and block stands in one place.

    What it needs is cached on the nodes, so after a rewrite it looks only at the new ones.
    """
    buffers = func.buffers
    given = {*func.params, *size_vars(func), *buffers, *[buffer.data for buffer in buffers]}
    with room_to_recurse():
        for buffer in buffers:
            if missing := _names_in_layout(buffer) - given:
                raise _undefined(missing, f"the shape of {buffer.name}")
        if missing := free_names(func.body) - given:
            raise _undefined(*_user_of(missing, func.body, "the function"))
        named = loops_and_blocks(func.body)
    if len({stmt.uid for stmt in named}) < len(named):
        raise InvalidIRError("one loop or block object stands twice in the function")


def _undefined(names: Names, user: str) -> InvalidIRError:
    name = min(names, key=lambda name: (isinstance(name, Var), name.name))
    kind = "variable" if isinstance(name, Var) else "buffer"
    return InvalidIRError(f"{user} uses the {kind} {name.name}, which nothing there defines")


def _user_of(missing: Names, stmt: Stmt, user: str) -> tuple[Names, str]:
    user = f"block {stmt.name_hint}" if isinstance(stmt, Block) else user
    for child in stmt.children:
        if inside := (missing - _declarations(stmt)) & free_names(child):
            return _user_of(inside, child, user)
    return missing, user


@cached_on_node
def free_names(stmt: Stmt) -> Names:
    """The variables and buffers that `stmt` uses and does not declare."""
    loops, body = plain_nest(stmt)
    if loops:
        names = free_names(body)
        for loop in reversed(loops):
            names = names.difference([loop.loop_var]).union(loop.min.vars, loop.extent.vars)
        return names
    inside = list(map(free_names, stmt.children))
    outside = _NO_NAMES if isinstance(stmt, Block) else _names_in(own_expressions(stmt))
    if not isinstance(stmt, _DECLARING):
        return outside.union(*inside, [stmt.buffer] if isinstance(stmt, BufferStore) else ())
    if isinstance(stmt, Block):
        inside += map(_names_of_region, (*stmt.reads, *stmt.writes, *[w.source for w in stmt.match_buffers]))
        inside += [_names_in((axis.dom.min, axis.dom.extent)) for axis in stmt.iter_vars]
    inside += map(_needs, _buffers_of(stmt))
    return outside | (_NO_NAMES.union(*inside) - _declarations(stmt))


def _names_in(exprs: Iterable[PrimExpr]) -> Names:
    return _NO_NAMES.union(*[expr.vars if expr.is_pure else _names_of(expr) for expr in exprs])


@cached_on_node
def _names_of(expr: PrimExpr) -> Names:
    return _names_in(expr.operands).union([expr.buffer] if isinstance(expr, BufferLoad) else [])


@cached_on_node
def _names_of_region(region: BufferRegion) -> Names:
    return _names_in([end for part in region.region for end in (part.min, part.extent)]) | {region.buffer}


@cached_on_node
def _names_in_layout(buffer: Buffer) -> Names:
    return _names_in(layout_expressions(buffer))


@cached_on_node
def _needs(buffer: Buffer) -> Names:
    return _names_in([*buffer.shape, *buffer.strides, buffer.data])


def _buffers_of(stmt: Stmt) -> list[Buffer]:
    if isinstance(stmt, Block):
        return [*stmt.alloc_buffers, *[window.buffer for window in stmt.match_buffers]]
    return [stmt.buffer] if isinstance(stmt, Allocate | DeclBuffer) else []


def _declarations(stmt: Stmt) -> Names:
    if isinstance(stmt, For | LetStmt):
        return frozenset([stmt.loop_var if isinstance(stmt, For) else stmt.var])
    buffers = _buffers_of(stmt)
    names: list[Var | Buffer] = [*buffers, *[buffer.data for buffer in buffers if not isinstance(stmt, DeclBuffer)]]
    if isinstance(stmt, Block):
        names += [axis.var for axis in stmt.iter_vars]
        names += [e for window in stmt.match_buffers for e in layout_expressions(window.buffer) if isinstance(e, Var)]
    return frozenset(names)
