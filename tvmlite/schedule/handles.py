"""What a user holds on to between steps. A handle names a statement by its uid, so it survives rewrites."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from tvmlite.ir.expr import PrimExpr, Var, node


@dataclass(frozen=True, eq=False)
class Handle:
    function: str
    uid: object
    name: str  # when the handle was made

    def same_as(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


class BlockRV(Handle):
    """A block of a schedule."""


class LoopRV(Handle):
    """A loop of a schedule."""


@node
class ExprRV(Var):
    """A number that a schedule sampled. A trace records the handle, so a replay can sample another."""

    value: int = 0


BlockLike: TypeAlias = BlockRV | str
IntLike: TypeAlias = int | PrimExpr
