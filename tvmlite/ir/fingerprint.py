"""A hash of IR and plain data that is the same in every process."""

from __future__ import annotations

import hashlib
import pickle
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache
from typing import Any, NamedTuple

from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import PrimExpr
from tvmlite.ir.node import Node, room_to_recurse

_NAMES = ("name", "name_hint", "uid")


class Fingerprint(NamedTuple):
    text: str
    parts: list[object]  # the expressions, buffers and uids, which two values of one text have in matching order


def fingerprint(value: object, *, with_names: bool = True) -> Fingerprint:
    """Without names, values that differ only in what their variables, buffers and blocks are called have one text."""
    numbers: dict[object, str] = {}
    words: list[str] = []

    def spell(value: Any) -> None:
        kind: type = type(value)
        if kind is object or isinstance(value, PrimExpr | Buffer):  # these are told apart by identity
            if (number := numbers.get(value)) is not None:
                words.append(number)
                return
            numbers[value] = f"#{len(numbers)}"
        words.append(kind.__name__)
        if (names := _fields(kind, with_names)) is not None:
            for name in names:
                spell(getattr(value, name))
        elif isinstance(value, tuple | list | Mapping | frozenset):
            words.append(str(len(value)))
            for item in value.items() if isinstance(value, Mapping) else sorted(value) if kind is frozenset else value:
                spell(item)
        elif value is None or isinstance(value, str | int | Enum):
            words.append(repr(value))
        elif kind is not object:
            words.append(_contents(value))

    with room_to_recurse():
        spell(value)
    return Fingerprint(hashlib.sha256(ascii(words).encode()).hexdigest()[:40], list(numbers))


@cache
def _fields(kind: type, with_names: bool) -> list[str] | None:
    if not is_dataclass(kind):
        return None
    return [f.name for f in fields(kind) if with_names or f.name not in _NAMES or not issubclass(kind, Node)]


def _contents(value: object) -> str:
    """A float with its exact bits, or whatever else a user put in an annotation."""
    try:
        return pickle.dumps(value).hex()
    except (pickle.PicklingError, TypeError, AttributeError):
        return repr(value)
