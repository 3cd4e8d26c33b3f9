"""TVM's `tir.stmt`: the classes of statements, and of functions. They take lists and Python numbers, as TVM's do."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any

from tvmlite.ir import buffer, function, ops, stmt
from tvmlite.ir.buffer import Buffer, decl_buffer
from tvmlite.ir.expr import Operand, StringImm, Var
from tvmlite.ir.facade import facade
from tvmlite.ir.stmt import BufferStore, DeclBuffer, Evaluate, ForKind, MatchBufferRegion, Stmt

__all__ = [
    "Allocate", "AssertStmt", "AttrStmt", "Block", "BlockRealize", "BufferRegion", "BufferStore", "DeclBuffer",
    "Evaluate", "For", "ForKind", "IfThenElse", "LetStmt", "MatchBufferRegion", "PrimFunc", "SBlock", "SBlockRealize",
    "SeqStmt", "Stmt", "While", "stmt_list", "stmt_seq",
]  # fmt: skip

_CONVERSIONS: dict[str, Any] = {
    "tuple": lambda items: tuple(items or ()),
    "Mapping": lambda entries: dict(entries or {}),
    "PrimExpr": ops.convert,
    "ForKind": ForKind,
}


def _lenient(kind: Any) -> Any:
    """`kind`, with each argument converted to the type of its field."""
    types = {part.name: str(part.type).partition("[")[0] for part in fields(kind) if not part.kw_only}

    def construct(*arguments: Any, **keywords: Any) -> Any:
        if len(arguments) > len(types):
            raise TypeError(f"{kind.__name__} takes {', '.join(types)}, but is given {len(arguments)} arguments")
        given = dict(**dict(zip(types, arguments, strict=False)), **keywords)
        return kind(**{key: _CONVERSIONS.get(types.get(key, ""), lambda v: v)(value) for key, value in given.items()})

    return facade(kind, construct)


def _assertion(condition: Operand, message: str | StringImm, body: Stmt | None = None) -> Stmt:
    check = stmt.AssertStmt(ops.condition(condition), message if isinstance(message, str) else message.value)
    return check if body is None else stmt.sequence([check, body])


def _allocation(buffer_var: Var, dtype: str, extents: Sequence[Operand], condition: Any, body: Stmt) -> Stmt:
    """The memory is there whether or not `condition` holds, which no correct program can tell."""
    return stmt.Allocate(decl_buffer(list(extents), dtype, buffer_var.name, buffer_var), body)


def _function(
    params: Iterable[Var | Buffer],
    body: Stmt,
    ret_type: object = None,
    buffer_map: Mapping[Var, Buffer] | None = None,
    attrs: Mapping[str, Any] | None = None,
) -> function.PrimFunc:
    given = [(Var(f"{p.name}_handle", "handle"), p) if isinstance(p, Buffer) else (p, None) for p in params]
    buffers = {**(buffer_map or {}), **{var: array for var, array in given if array is not None}}
    return function.PrimFunc(tuple(var for var, _ in given), body, buffers).with_attrs(attrs or {})


def stmt_seq(*args: Stmt | Operand) -> Stmt:
    """One statement that runs these in order."""
    return stmt.sequence(part if isinstance(part, Stmt) else Evaluate(ops.convert(part)) for part in args)


def stmt_list(body: Stmt) -> list[Stmt]:
    return list(stmt.statements(body))


Allocate = facade(stmt.Allocate, _allocation)
AssertStmt = facade(stmt.AssertStmt, _assertion)
AttrStmt = _lenient(stmt.AttrStmt)
Block = SBlock = _lenient(stmt.Block)
BlockRealize = SBlockRealize = _lenient(stmt.BlockRealize)
BufferRegion = _lenient(buffer.BufferRegion)
For = _lenient(stmt.For)
IfThenElse = _lenient(stmt.IfThenElse)
LetStmt = _lenient(stmt.LetStmt)
PrimFunc = facade(function.PrimFunc, _function)
SeqStmt = facade(stmt.SeqStmt, lambda seq: stmt.sequence(seq))
While = _lenient(stmt.While)
