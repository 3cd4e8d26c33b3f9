"""What all IR nodes share: they are frozen, so facts about one can be cached on it for good."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, TypeVar

N = TypeVar("N", bound="Node")
R = TypeVar("R")


_UNKNOWN: Any = object()


class Node:
    def same_as(self, other: object) -> bool:
        return self is other

    def script(self, *style: object, **options: object) -> str:
        """This node as TVMScript. TVM's formatting options are accepted and have no effect."""
        from tvmlite.script.printer import to_script

        return to_script(self)

    def show(self, *style: object, **options: object) -> None:
        from tvmlite.script.display import show

        show(self.script())

    def __repr__(self) -> str:
        return self.script()

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]


if TYPE_CHECKING or sys.version_info >= (3, 12):
    cached_attribute = cached_property
else:

    class cached_attribute(cached_property):  # noqa: N801
        """Without the lock that Python 3.11 takes, which costs more than most of our facts do."""

        def __get__(self, instance, owner=None):
            return self if instance is None else instance.__dict__.setdefault(self.attrname, self.func(instance))


def cached_on_node(compute: Callable[[N], R]) -> Callable[[N], R]:
    """Compute a fact once for each node. A rewrite shares the subtrees it leaves alone, and so their facts."""
    key = f"{compute.__module__}.{compute.__qualname__}"

    @wraps(compute)
    def lookup(node: N) -> R:
        fact: R = node.__dict__.get(key, _UNKNOWN)
        if fact is _UNKNOWN:
            fact = node.__dict__[key] = compute(node)
        return fact

    return lookup


_RECURSION_LIMIT = 25_000
_limits_to_restore: list[int] = []
_limit_lock = threading.Lock()


@contextmanager
def room_to_recurse() -> Iterator[None]:
    """Let a traversal go as deep as the deepest tree that the parser admits."""
    with _limit_lock:
        _limits_to_restore.append(sys.getrecursionlimit())
        sys.setrecursionlimit(max(_RECURSION_LIMIT, _limits_to_restore[-1]))
    try:
        yield
    finally:
        with _limit_lock:
            sys.setrecursionlimit(_limits_to_restore.pop())
