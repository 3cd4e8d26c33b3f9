"""The annotations that lowering reads."""

from __future__ import annotations

from typing import TypeVar

from tvmlite.error import InvalidIRError
from tvmlite.ir import ops
from tvmlite.ir.expr import StringImm
from tvmlite.ir.node import cached_on_node
from tvmlite.ir.stmt import Block, For, Stmt

V = TypeVar("V")

ALIGNMENT = "buffer_dim_align"
IMPORT_LLVM = "pragma_import_llvm"


class PathFromData(str):
    """The name of a file, found in a script's text or a JSON trace. Those are data, so the file is never opened."""


def names_file(text: str) -> bool:
    """As in TVM, what a function imports is LLVM text or the path of a .ll file."""
    return text.endswith(".ll") and "\n" not in text


def as_data(value: V) -> V | PathFromData:
    return PathFromData(value) if isinstance(value, str) and names_file(value) else value


@cached_on_node
def check_annotations(stmt: Stmt) -> None:
    """Raise InvalidIRError for one that lowering would not understand."""
    if isinstance(stmt, For | Block) and stmt.annotations:
        if not isinstance(text := stmt.annotations.get(IMPORT_LLVM, ""), str | StringImm):
            raise InvalidIRError(f"{IMPORT_LLVM} must be LLVM IR as text, not {text!r:.60}")
        if isinstance(stmt, Block):
            alignments(stmt)
    for child in stmt.children:
        check_annotations(child)


def alignments(block: Block) -> dict[tuple[int, int], tuple[int, int]]:
    """(index among the block's writes, axis) -> (factor, offset): that stride is to be `offset` modulo `factor`."""
    noted, found = block.annotations.get(ALIGNMENT, ()), {}
    for entry in noted if isinstance(noted, tuple | list) else [noted]:
        match [n if isinstance(n, int) else ops.as_int(n) for n in entry] if isinstance(entry, tuple | list) else None:
            case [int(index), int(axis), int(factor), int(offset)] if factor > 0:
                found[index, axis] = (factor, offset)
            case _:
                raise InvalidIRError(
                    f"{ALIGNMENT} of block {block.name_hint} must be a list of [write index, axis, factor, offset] "
                    f"with positive factors, not {noted!r:.60}"
                )
    return found
