"""What a user holds on to between steps. A handle names a statement by its uid, so it survives rewrites."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import TypeAlias

from tvmlite.ir.expr import PrimExpr, Var, node
from tvmlite.schedule.errors import ScheduleError


@dataclass(frozen=True, eq=False)
class Handle:
    """With no arguments, a placeholder for a trace that is put together by hand or read from JSON."""

    function: str = ""
    uid: object = None
    name: str = ""  # when the handle was made

    def same_as(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


class BlockRV(Handle):
    """A block of a schedule."""


class LoopRV(Handle):
    """A loop of a schedule or, from `sample_compute_location`, a Location."""


class Location(Enum):
    """The places for a block that are not loops, with the decisions that choose them."""

    INLINE = -2
    ROOT = -1


@node
class ExprRV(Var):
    """A number that a schedule sampled. A trace records the handle, so a replay can sample another."""

    value: int = 0


class UnknownHandleError(ScheduleError, IndexError):
    """A handle that was removed, or that another schedule made. TVM raises IndexError for it."""


BlockLike: TypeAlias = BlockRV | str
IntLike: TypeAlias = int | PrimExpr
