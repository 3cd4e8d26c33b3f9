"""What the judge is told, and what it answers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple, TypeAlias

from tvmlite.arith.integer_sets import UndecidedError
from tvmlite.ir.buffer import Buffer, BufferRegion
from tvmlite.ir.expr import PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import Stmt


class Proof(Enum):
    SAME_ORDER = "the same statements run in the same order"
    SAME_DEFINITIONS = "each buffer has the same definition"
    SAME_VALUES = "each value comes from the same inputs"
    SAME_AS_PROVED = "the same change was proved under other names"


@dataclass(frozen=True)
class Objection:
    """Why a function is refused, in the user's names. It is certain if it has a witness; else the case is undecided."""

    text: str
    culprits: tuple[Stmt, ...] = ()
    is_certain: bool = True
    find_witness: Callable[[], Objection | None] | None = None  # takes time, so it waits until someone is to be told

    def explained(self) -> Objection:
        return (self.find_witness and self.find_witness()) or self


Verdict: TypeAlias = Proof | Objection
SameLoops: TypeAlias = Mapping[object, object]  # by uid, each loop's old self; None if it now counts other things


class Kept(NamedTuple):
    """What a proof found to be as it was, so that it needs no new check for races."""

    loops: SameLoops | None = None  # if the statements keep their order
    memory_but: Set[Var] | None = None  # all memory but this is read and written just as it was


@dataclass
class UnprovedError(UndecidedError):
    """A proof failed. If it did so at elements of the result, those are the places to look for a witness."""

    reason: str
    buffer: Buffer | None = None
    elements: Sequence[Sequence[int]] = ()
    sizes: Mapping[Var, int] = field(default_factory=dict)
    culprits: tuple[Stmt, ...] = ()

    def __str__(self) -> str:
        return self.reason


def require(holds: object, reason: str = "") -> None:
    if not holds:
        raise UnprovedError(reason)


# Hints. The judge checks each, so a wrong one can cause a refusal, and never an acceptance.


@dataclass(frozen=True, eq=False)
class Relayout:
    """Each element of `old` now lies in `new`, at `place` of its indices."""

    old: Buffer
    new: Buffer
    place: Callable[[Sequence[PrimExpr]], Sequence[PrimExpr]]


@dataclass(frozen=True, eq=False)
class Tensorized:
    """The block with this uid runs an intrinsic's implementation on these windows."""

    block: object
    description: PrimFunc
    implementation: PrimFunc
    windows: Sequence[BufferRegion]


@dataclass(frozen=True, eq=False)
class Rescaled:
    """In each function, the sums whose terms have a common factor, and the buffers that it depends on."""

    before: Mapping[Buffer, Sequence[Buffer]]
    after: Mapping[Buffer, Sequence[Buffer]]


@dataclass(frozen=True, eq=False)
class Repeated:
    """The change is the one that led to `scheduled` in accepted steps, with these in place of its parameters."""

    scheduled: PrimFunc
    arguments: Sequence[Buffer | Var]


Hint: TypeAlias = Relayout | Tensorized | Rescaled | Repeated | None
