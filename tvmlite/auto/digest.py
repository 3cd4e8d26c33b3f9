"""A name for a program's structure that is the same in every process."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import fields
from enum import Enum
from typing import Any

from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import PrimExpr
from tvmlite.ir.function import IRModule
from tvmlite.ir.node import Node, room_to_recurse

_IGNORED = frozenset(["uid", "name", "name_hint"])


def digest(mod: IRModule) -> str:
    """Equal for modules that differ only in the names of variables, buffers, blocks and global symbols."""
    numbers: dict[Node, int] = {}
    words: list[str] = []

    def spell(value: Any) -> None:
        if isinstance(value, Node) and value in numbers:
            words.append(f"#{numbers[value]}")
        elif isinstance(value, Node):
            if isinstance(value, PrimExpr | Buffer):  # other nodes mean the same whether they are shared or copied
                numbers[value] = len(numbers)
            words.append(type(value).__name__)
            spell([getattr(value, f.name) for f in fields(value) if f.name not in _IGNORED])  # type: ignore[arg-type]
        elif isinstance(value, Mapping):
            spell(sorted(value.items(), key=lambda entry: entry[0] if isinstance(entry[0], str) else ""))
        elif isinstance(value, tuple | list):
            words.append(f"[{len(value)}")
            for item in value:
                spell(item)
        else:
            words.append(repr(value.value if isinstance(value, Enum) else value))

    with room_to_recurse():
        spell([func.without_attr("global_symbol") for func in mod.functions.values()])
    return hashlib.sha256(" ".join(words).encode()).hexdigest()[:32]
