"""The tags of topi's operations, and the tests by which a hand-written schedule picks those to inline."""

from tvmlite.te.tags import BROADCAST, COMM_REDUCE, ELEMWISE, INJECTIVE

__all__ = ["BROADCAST", "COMM_REDUCE", "ELEMWISE", "INJECTIVE", "is_broadcast", "is_injective"]


def is_broadcast(tag: str) -> bool:
    return tag.startswith((ELEMWISE, BROADCAST))


def is_injective(tag: str) -> bool:
    return tag.startswith((ELEMWISE, BROADCAST, INJECTIVE))
