"""Tags: labels on operations, by which a hand-written schedule tells what kind each is."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

ELEMWISE = "elemwise"
BROADCAST = "broadcast"
INJECTIVE = "injective"
COMM_REDUCE = "comm_reduce"

current_tag = ContextVar("current_tag", default="")


@contextmanager
def tag_scope(tag: str) -> Iterator[None]:
    """A `with` block or a decorator, in which an operation that is given no tag gets this one."""
    token = current_tag.set(tag)
    try:
        yield
    finally:
        current_tag.reset(token)
