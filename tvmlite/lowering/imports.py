"""The LLVM text that a function imports moves to its attributes, where no rewrite of its loops can lose it."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from tvmlite.analysis.annotations import IMPORT_LLVM, PathFromData, names_file
from tvmlite.error import BuildError
from tvmlite.ir.expr import StringImm
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import AttrStmt, Block, For, Stmt
from tvmlite.ir.traversal import map_statements

IMPORTS = "llvm_imports"


def gather_imports(func: PrimFunc) -> PrimFunc:
    texts: list[str] = []

    def take(stmt: Stmt) -> Stmt:
        if isinstance(stmt, AttrStmt) and stmt.attr_key == IMPORT_LLVM:
            texts.append(_text(stmt.value))
            return stmt.body
        if isinstance(stmt, For | Block) and IMPORT_LLVM in stmt.annotations:
            texts.append(_text(stmt.annotations[IMPORT_LLVM]))
            return replace(stmt, annotations={key: v for key, v in stmt.annotations.items() if key != IMPORT_LLVM})
        return stmt

    body = map_statements(func.body, take)
    return func.with_body(body).with_attr(IMPORTS, (*func.attrs.get(IMPORTS, ()), *texts)) if texts else func


def _text(value: object) -> str:
    given = value.value if isinstance(value, StringImm) else value
    if not isinstance(given, str):
        raise BuildError(f"{IMPORT_LLVM} takes LLVM IR as text, not {given!r:.60}")
    if isinstance(given, PathFromData):
        raise BuildError(
            f"{IMPORT_LLVM} names the file {given!r:.200}, but text and JSON traces are data and open no file; "
            "put the LLVM text itself in the annotation, or annotate from Python"
        )
    try:
        return Path(given).read_text("utf-8") if names_file(given) else given
    except (OSError, ValueError) as error:
        raise BuildError(f"{IMPORT_LLVM} names a file that cannot be read: {error}") from None
