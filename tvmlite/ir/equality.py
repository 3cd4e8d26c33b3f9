"""Structural equality: the same tree up to the names of variables, buffers and blocks."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import FloatImm, IntImm, PrimExpr, StringImm, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.node import Node, room_to_recurse
from tvmlite.ir.stmt import Allocate, Block, For, IterVar, LetStmt, MatchBufferRegion
from tvmlite.target import Target

IGNORED_FIELDS = frozenset(["uid", "name", "name_hint"])
_DECLARING = {
    (For, "loop_var"), (LetStmt, "var"), (IterVar, "var"), (Allocate, "buffer"), (MatchBufferRegion, "buffer"),
    (Block, "alloc_buffers"), (PrimFunc, "params"), (PrimFunc, "buffer_map"),
}  # fmt: skip


class _MismatchError(Exception):
    def __init__(self, a: object, b: object) -> None:
        self.a, self.b = a, b
        self.path: list[str] = []


class _Comparison:
    def __init__(self) -> None:
        self.partner: dict[Node, Node] = {}
        self.taken: set[Node] = set()
        self.equal: set[tuple[int, int]] = set()

    def compare(self, a: Any, b: Any, declares: bool) -> None:
        if isinstance(a, Node) and type(a) is type(b):
            self._nodes(a, b, declares)
        elif isinstance(a, tuple | list) and isinstance(b, tuple | list) and len(a) == len(b):
            for n, (x, y) in enumerate(zip(a, b, strict=True)):
                self._step(f"[{n}]", x, y, declares)
        elif isinstance(a, Mapping) and isinstance(b, Mapping) and len(a) == len(b):
            for key, value in a.items():
                if (other := self.partner.get(key, key)) not in b:
                    raise _MismatchError(a, b)
                self._step(f"[{key!r}]", value, b[other], declares)
        elif not _same_constant(_plain(a), _plain(b)):
            raise _MismatchError(a, b)

    def _step(self, step: str, a: Any, b: Any, declares: bool) -> None:
        try:
            self.compare(a, b, declares)
        except _MismatchError as mismatch:
            mismatch.path.append(step)
            raise

    def _nodes(self, a: Any, b: Any, declares: bool) -> None:
        if (id(a), id(b)) in self.equal:
            return
        if isinstance(a, IntImm | FloatImm | StringImm) and a is not b:
            raise _MismatchError(a, b)
        if isinstance(a, Var | Buffer):
            if a in self.partner or b in self.taken or not (declares or a is b or isinstance(a, Buffer)):
                raise _MismatchError(a, b)
            self.partner[a] = b
            self.taken.add(b)
        if not isinstance(a, FloatImm):
            names = [field.name for field in fields(a) if field.name not in IGNORED_FIELDS]
            for name in sorted(names, key=_order):
                self._step(f".{name}", getattr(a, name), getattr(b, name), declares or (type(a), name) in _DECLARING)
        if isinstance(a, PrimExpr | Buffer):
            self.equal.add((id(a), id(b)))
        elif isinstance(a, PrimFunc):
            self.partner, self.taken, self.equal = {}, set(), set()  # the next function may reuse these variables


def _plain(value: Any) -> Any:
    """An attribute as it is after printing and parsing."""
    return str(value) if isinstance(value, Target) else value


def _same_constant(a: Any, b: Any) -> bool:
    if isinstance(a, Node) != isinstance(b, Node):  # an attribute is the same as 1 or as T.int32(1)
        a, b = (x.value if isinstance(x, IntImm | FloatImm | StringImm) else x for x in (a, b))
    if isinstance(a, Node | tuple | list | Mapping) or isinstance(b, Node):
        return False
    return bool(a == b or (a != a and b != b))  # NaN is the same constant as NaN


def _order(field: str) -> int:
    """Declarations are compared before their uses."""
    declared_first = ("iter_vars", "params", "alloc_buffers", "buffer_map", "match_buffers")
    return declared_first.index(field) if field in declared_first else len(declared_first)


def _first_mismatch(lhs: object, rhs: object, map_free_vars: bool) -> _MismatchError | None:
    try:
        with room_to_recurse():
            _Comparison().compare(lhs, rhs, map_free_vars)
    except _MismatchError as mismatch:
        return mismatch
    return None


def structural_equal(lhs: object, rhs: object, map_free_vars: bool = False) -> bool:
    return _first_mismatch(lhs, rhs, map_free_vars) is None


def assert_structural_equal(lhs: object, rhs: object, map_free_vars: bool = False) -> None:
    """Raise ValueError with the path to the first difference."""
    if mismatch := _first_mismatch(lhs, rhs, map_free_vars):
        path = "".join(reversed(mismatch.path))
        raise ValueError(f"not structurally equal: {mismatch.a!r:.400} != {mismatch.b!r:.400}\nat <root>{path}")
