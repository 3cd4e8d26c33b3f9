"""The annotations that lowering reads."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias, TypeVar

from tvmlite.error import InvalidIRError
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import BufferLoad, StringImm, Var
from tvmlite.ir.fingerprint import fingerprint
from tvmlite.ir.function import PrimFunc, parameters_of
from tvmlite.ir.node import cached_on_node
from tvmlite.ir.stmt import Block, BlockRealize, For, Stmt
from tvmlite.ir.traversal import all_expressions, loops_and_blocks, map_statements

V = TypeVar("V")
Choices: TypeAlias = Mapping[object, Mapping[str, int]]
_MOST_JAMMED = 16

ALIGNMENT = "buffer_dim_align"
IMPORT_LLVM = "pragma_import_llvm"
PREFETCH = "prefetch"  # of a loop: by the name of a buffer, how many iterations ahead it is fetched
JAM = "jam"  # of a block: how many of its register tiles are computed together
STREAM_STORES = "stream_stores"  # of a block: whether its stores bypass the cache
TRANSPOSE_SQUARES = "transpose_squares"  # of a block: whether what it reads crosswise is transposed in registers
CHOICES = (JAM, STREAM_STORES, TRANSPOSE_SQUARES)  # lowering decides these itself where a block does not


class PathFromData(str):
    """The name of a file, found in a script's text or a JSON trace. Those are data, so the file is never opened."""


def names_file(text: str) -> bool:
    """As in TVM, what a function imports is LLVM text or the path of a .ll file."""
    return text.endswith(".ll") and "\n" not in text


def as_data(value: V) -> V | PathFromData:
    return PathFromData(value) if isinstance(value, str) and names_file(value) else value


def check_annotations(body: Stmt) -> None:
    """Raise InvalidIRError for one that lowering would not understand."""
    for stmt in [stmt for stmt in loops_and_blocks(body) if stmt.annotations]:
        if not isinstance(text := stmt.annotations.get(IMPORT_LLVM, ""), str | StringImm):
            raise InvalidIRError(f"{IMPORT_LLVM} must be LLVM IR as text, not {text!r:.60}")
        if isinstance(stmt, Block):
            alignments(stmt)
        distances = stmt.annotations.get(PREFETCH, {})
        if not (isinstance(distances, Mapping) and all(isinstance(n, int) and n >= 0 for n in distances.values())):
            raise InvalidIRError(f"{PREFETCH} must be a dict of distances by buffer, not {distances!r:.60}")
        for key in CHOICES:
            least, most = (1, _MOST_JAMMED) if key == JAM else (0, 1)
            if not (isinstance(choice := stmt.annotations.get(key, least), int) and least <= choice <= most):
                raise InvalidIRError(f"{key} must be an integer from {least} to {most}, not {choice!r:.60}")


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


def choices_by_store(stmt: Stmt, outer: Mapping[str, int] | None = None) -> Choices:
    """What the blocks around each store have chosen, by its uid."""
    own = {key: stmt.annotations[key] for key in CHOICES if key in stmt.annotations} if isinstance(stmt, Block) else {}
    chosen = {**(outer or {}), **own}
    if not stmt.children:
        return {stmt.uid: chosen} if chosen else {}
    return {uid: found for child in stmt.children for uid, found in choices_by_store(child, chosen).items()}


def with_fetches_renamed(stmt: Stmt, new_names: Callable[[For, str], Iterable[str]]) -> Stmt:
    """A prefetch knows its buffer by name."""

    def rename(loop: Stmt) -> Stmt:
        if not isinstance(loop, For) or PREFETCH not in loop.annotations:
            return loop
        distances = {new: ahead for old, ahead in loop.annotations[PREFETCH].items() for new in new_names(loop, old)}
        return replace(loop, annotations={**loop.annotations, PREFETCH: distances})

    return map_statements(stmt, rename)


def anonymous_key(parameters: Sequence[Buffer | Var], body: Stmt) -> str:
    """The same for two bodies that differ only in what their variables, buffers and blocks are called."""

    def positions(loop: For, name: str) -> list[str]:
        loaded = dict.fromkeys(part.buffer for part in all_expressions(loop) if isinstance(part, BufferLoad))
        return [str(n) for n, buffer in enumerate(loaded) if buffer.name == name]

    return fingerprint((parameters, with_fetches_renamed(body, positions)), with_names=False).text


@cached_on_node
def function_key(func: PrimFunc) -> str:
    """Of its parameters and the statements of its root block. Its temporaries show where those use them."""
    return anonymous_key(
        parameters_of(func), func.body.block.body if isinstance(func.body, BlockRealize) else func.body
    )
