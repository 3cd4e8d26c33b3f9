"""TVM's view of a schedule from the inside: srefs that follow it, and the scopes of blocks."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import IntFlag
from typing import Any, NamedTuple, Protocol, cast

from tvmlite.ir.function import IRModule, PrimFunc, as_module
from tvmlite.ir.stmt import Block, BlockRealize, For, SeqStmt, Stmt
from tvmlite.ir.traversal import map_statements, walk
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.flags import CachedFlags, flags_of
from tvmlite.schedule.scopes import DepKind, block_scope
from tvmlite.schedule.sref import StmtSRef, keys_within, root_sref


class ScheduleDebugMask(IntFlag):
    VERIFY_SREF_TREE = 1
    VERIFY_CACHED_FLAGS = 2


def is_debugging(debug_mask: str | int) -> bool:
    if not isinstance(debug_mask, int) and debug_mask not in ("all", "none"):
        raise ValueError(f'debug_mask is "all", "none" or an integer, not {debug_mask!r:.60}')
    return debug_mask not in ("none", 0)


class _Owner(Protocol):
    _mod: IRModule


class FollowingSRef(StmtSRef[Any]):
    """The sref that users hold. It shows its statement as that is now, or None once it is gone."""

    def __init__(self, owner: _Owner, function: str, uid: object) -> None:
        vars(self).update(owner=owner, function=function, uid=uid)

    def now(self) -> StmtSRef[Any] | None:
        return next(root_sref(self.owner._mod[self.function]).find(self.uid), None)

    def __getattr__(self, field: str) -> Any:
        if field not in StmtSRef.__dataclass_fields__:
            raise AttributeError(f"an sref has no attribute {field!r}")
        return getattr(self.now(), field, None)

    def to(self, stmt: Stmt) -> FollowingSRef:
        return FollowingSRef(self.owner, self.function, stmt.uid)

    @property
    def parent(self) -> FollowingSRef | None:
        """The innermost loop or block around this one."""
        around = [sref.stmt for sref in self.outward() if isinstance(sref.stmt, For | Block)]
        return self.to(around[0]) if around else None

    @property
    def seq_index(self) -> int:
        """The position among its siblings; -1 for an only child."""
        sref = self.above if isinstance(self.stmt, Block) else self
        return sref.position if sref and sref.above and isinstance(sref.above.stmt, SeqStmt) else -1

    def same_as(self, other: object) -> bool:
        return self == other

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FollowingSRef) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self.uid)

    def __repr__(self) -> str:
        stmt = self.stmt
        return f"StmtSRef({stmt.loop_var if isinstance(stmt, For) else getattr(stmt, 'name_hint', None)})"


class Dependency(NamedTuple):
    src: FollowingSRef
    dst: FollowingSRef
    kind: DepKind


@dataclass(frozen=True)
class BlockScope:
    """The dependences between the blocks directly inside a block, by whole buffers."""

    root: FollowingSRef

    def get_deps_by_src(self, block: FollowingSRef) -> list[Dependency]:
        return [dependency for dependency in self._touching(block) if dependency.src.uid is block.uid]

    def get_deps_by_dst(self, block: FollowingSRef) -> list[Dependency]:
        return [dependency for dependency in self._touching(block) if dependency.dst.uid is block.uid]

    def _touching(self, block: FollowingSRef) -> list[Dependency]:
        scope = self.root.stmt
        found = block_scope(scope).get(block.uid, []) if isinstance(scope, Block) else []
        return [Dependency(self.root.to(src), self.root.to(dst), kind) for src, dst, kind in found]


class ScheduleState:
    """A module, with references to its loops and blocks."""

    def __init__(self, mod: PrimFunc | IRModule, *, debug_mask: str | int = "none", enable_check: bool = True) -> None:
        is_debugging(debug_mask)  # an sref is looked up afresh each time, so there is no tree to go stale
        self._mod = replace(as_module(mod))
        self._owner: _Owner = self

    @staticmethod
    def following(owner: _Owner) -> ScheduleState:
        state = ScheduleState(IRModule())
        state._owner = owner
        return state

    @property
    def mod(self) -> IRModule:
        return replace(self._owner._mod)

    def get_sref(self, stmt: Stmt, func_name: str | None = None) -> FollowingSRef | None:
        """The reference to a loop or block; None if the module does not hold it."""
        for name, func in self._owner._mod.functions.items():
            if func_name in (None, name) and stmt.uid in keys_within(func.body):
                return FollowingSRef(self._owner, name, stmt.uid)
        return None

    def get_block_scope(self, block_sref: FollowingSRef) -> BlockScope:
        if not isinstance(getattr(block_sref, "stmt", None), Block):
            raise ScheduleError(f"a scope belongs to the sref of a block, not to {block_sref!r:.60}")
        return BlockScope(block_sref)

    get_sblock_scope = get_block_scope

    def _get_cached_flags(self, block_sref: FollowingSRef) -> CachedFlags:
        """TVM's name, though nothing is cached: the flags are worked out from the block as it is now."""
        sref = self.get_block_scope(block_sref).root.now()
        return flags_of(cast("StmtSRef[Block]", sref))

    def replace(
        self, src_sref: FollowingSRef, tgt_stmt: Stmt, block_sref_reuse: Mapping[Block, Block] | None = None
    ) -> None:
        """Put a block for a block, or a loop or BlockRealize for a loop. Nothing checks that the result is kept.

        The srefs of loops with the same variable carry over, and those of the blocks in `block_sref_reuse`.
        """
        if self._owner is not self:
            raise ScheduleError("a Schedule changes only by its primitives; edit tir.ScheduleState(sch.mod) instead")
        sref = src_sref.now()
        if sref is None or not isinstance(tgt_stmt, Block if isinstance(sref.stmt, Block) else For | BlockRealize):
            raise ScheduleError(f"cannot put a {type(tgt_stmt).__name__} in the place of {src_sref}")
        uids: dict[object, object] = {new.uid: old.uid for old, new in (block_sref_reuse or {}).items()}
        uids |= {loop.loop_var: loop.uid for loop in walk(sref.stmt) if isinstance(loop, For)}

        def inherit(stmt: Stmt) -> Stmt:
            uid = uids.get(stmt.loop_var if isinstance(stmt, For) else stmt.uid, stmt.uid)
            return stmt if uid is stmt.uid else replace(stmt, uid=uid)

        func = self._mod[src_sref.function].with_body(sref.replaced(map_statements(tgt_stmt, inherit)))
        self._mod = replace(self._mod, functions={**self._mod.functions, src_sref.function: func})
