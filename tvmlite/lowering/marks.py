"""The annotations by which lowering tells code generation how to emit a loop."""

from __future__ import annotations

from dataclasses import replace

from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import AttrStmt, For, Stmt
from tvmlite.ir.traversal import map_statements

SQUARE = "tvmlite.square"  # a loop over the rows of one square
STREAM = "tvmlite.stream"  # a vectorized loop whose store bypasses the cache
JAMMED = "tvmlite.jammed"  # a loop of which each iteration does the work of this many
SECTION = "tvmlite_section"  # the key of an AttrStmt whose body becomes a function of its own

_MARKS = frozenset([SQUARE, STREAM, JAMMED])


def clear_marks(func: PrimFunc) -> PrimFunc:
    """Code generation trusts a mark, and one that came with the program may be for another CPU, or for other loops."""

    def clear(stmt: Stmt) -> Stmt:
        if isinstance(stmt, AttrStmt) and stmt.attr_key == SECTION:
            return stmt.body
        if not isinstance(stmt, For) or _MARKS.isdisjoint(stmt.annotations):
            return stmt
        return replace(stmt, annotations={key: value for key, value in stmt.annotations.items() if key not in _MARKS})

    return func.with_body(map_statements(func.body, clear))
