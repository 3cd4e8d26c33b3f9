"""The LLVM text that a function imports moves to its attributes, where no rewrite of its loops can lose it."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from tvmlite.error import BuildError
from tvmlite.ir.expr import StringImm
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import AttrStmt, Block, For, Stmt
from tvmlite.ir.traversal import map_statements

IMPORTS = "llvm_imports"
_PRAGMA = "pragma_import_llvm"


def gather_imports(func: PrimFunc) -> PrimFunc:
    texts: list[str] = []

    def take(stmt: Stmt) -> Stmt:
        if isinstance(stmt, AttrStmt) and stmt.attr_key == _PRAGMA:
            texts.append(_text(stmt.value))
            return stmt.body
        if isinstance(stmt, For | Block) and _PRAGMA in stmt.annotations:
            texts.append(_text(stmt.annotations[_PRAGMA]))
            return replace(stmt, annotations={key: v for key, v in stmt.annotations.items() if key != _PRAGMA})
        return stmt

    body = map_statements(func.body, take)
    return func.with_body(body).with_attr(IMPORTS, (*func.attrs.get(IMPORTS, ()), *texts)) if texts else func


def _text(value: object) -> str:
    """As in TVM, the value is the text itself or the path of a .ll file."""
    given = value.value if isinstance(value, StringImm) else value
    if not isinstance(given, str):
        raise BuildError(f"{_PRAGMA} takes LLVM IR as text, not {given!r:.60}")
    try:
        return Path(given).read_text("utf-8") if given.endswith(".ll") and "\n" not in given else given
    except (OSError, ValueError) as error:
        raise BuildError(f"{_PRAGMA} names a file that cannot be read: {error}") from None
