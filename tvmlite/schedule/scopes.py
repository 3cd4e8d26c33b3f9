"""The dependences between the blocks of a scope, and a check of the tree that finds loops and blocks."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

from tvmlite.analysis.memory import touched
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.node import cached_on_node
from tvmlite.ir.stmt import Block, BlockRealize, For
from tvmlite.ir.traversal import walk
from tvmlite.ir.verify import verify
from tvmlite.schedule.sref import child_blocks, root_sref


class DepKind(IntEnum):
    RAW = 0
    WAW = 1
    WAR = 2
    OPAQUE = 3


class Dependence(NamedTuple):
    src: Block
    dst: Block
    kind: DepKind


@cached_on_node
def block_scope(scope: Block) -> dict[object, list[Dependence]]:
    """For each block directly in `scope`, by uid, its dependences on and from the others, by whole buffers."""
    blocks = [(realize.block, touched(realize)) for realize in child_blocks(scope)]
    found: dict[object, list[Dependence]] = {block.uid: [] for block, _ in blocks}
    users: dict[object, list[int]] = {}
    for n, (block, own) in enumerate(blocks):
        for earlier, its in [blocks[m] for m in sorted({m for memory in own.all for m in users.get(memory, ())})]:
            shared = its.writes & own.reads, its.writes & own.writes, its.reads & own.writes
            for kind in [kind for kind, memories in zip(DepKind, shared, strict=False) if memories]:
                found[earlier.uid].append(dependence := Dependence(earlier, block, kind))
                found[block.uid].append(dependence)
        for memory in own.all:
            users.setdefault(memory, []).append(n)
    return found


def verify_tree(func: PrimFunc) -> None:
    """Check the IR's rules, and that the cached summaries lead to each loop and block exactly once."""
    try:
        verify(func)
    except ValueError as error:
        raise AssertionError(f"a step left the function ill-formed: {error}") from error
    root = root_sref(func)
    for stmt in walk(func.body):
        if isinstance(stmt, For | Block):
            (sref,) = root.find(stmt.uid)
            assert sref.stmt is stmt
            assert isinstance(stmt, For) or (sref.above and isinstance(sref.above.stmt, BlockRealize))
