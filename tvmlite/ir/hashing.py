"""A hash that agrees with structural equality, and is the same in every process."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from tvmlite.ir.buffer import Buffer
from tvmlite.ir.equality import IGNORED_FIELDS
from tvmlite.ir.expr import FloatImm, IntImm, PrimExpr, StringImm, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.node import Node, room_to_recurse


def structural_hash(node: object, map_free_vars: bool = False) -> int:
    """Equal for any two values that `structural_equal` finds equal, with or without `map_free_vars`."""
    with room_to_recurse():
        return _hash_of_node(node, {}, is_attribute=True)


def _hash_of_node(value: Any, seen: dict[Node, int], is_attribute: bool) -> int:
    """In an attribute, a constant is the same as its Python value."""
    if is_attribute and isinstance(value, IntImm | FloatImm | StringImm):
        value = value.value
    if isinstance(value, Mapping):
        entries = sorted(value.items(), key=lambda entry: entry[0] if isinstance(entry[0], str) else "")
        return _hash(sorted([_hash_of_node(entry, seen, is_attribute=True) for entry in entries]))
    if isinstance(value, tuple | list):
        return _hash([_hash_of_node(item, seen, is_attribute) for item in value])
    if not isinstance(value, Node):
        is_whole = isinstance(value, int) or (isinstance(value, float) and value.is_integer())
        return _hash(int(value) if is_whole else str(value))
    if value in seen:
        return seen[value]
    parts: list[object] = [type(value).__name__, len(seen) if isinstance(value, Var | Buffer) else None]
    seen = {} if isinstance(value, PrimFunc) else seen
    for name in [field.name for field in fields(value) if field.name not in IGNORED_FIELDS]:  # type: ignore[arg-type]
        part = [value.buffer_map.get(p) for p in value.params] if name == "buffer_map" else getattr(value, name)  # type: ignore[attr-defined]
        parts.append(_hash_of_node(part, seen, is_attribute=name == "node"))
    found = _hash(parts)
    if isinstance(value, PrimExpr | Buffer):
        seen[value] = found
    return found


def _hash(value: object) -> int:
    return int.from_bytes(hashlib.blake2b(ascii(value).encode(), digest_size=8).digest())
