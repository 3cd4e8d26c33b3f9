"""What a drawing rule sees, and how one is declared."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, TypeVar

from hypothesis import strategies as st

from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import Block, For, Stmt
from tvmlite.schedule.scopes import DepKind, block_scope
from tvmlite.schedule.sref import StmtSRef, child_blocks, root_sref
from tvmlite.schedule.state import block_source, loop_source

V = TypeVar("V")
Pick = Callable[[int], int]  # gives a number below its argument; examples shrink toward 0


def picking(draw: st.DrawFn) -> Pick:
    return lambda count: draw(st.sampled_from(range(count)))


class NothingToChooseError(Exception):
    """The rule does not apply to this program."""


class Scene:
    """A function in the middle of a schedule, and a source of choices."""

    def __init__(self, func: PrimFunc, pick: Pick) -> None:
        self.func, self._pick = func, pick

    def choose(self, options: Iterable[V]) -> V:
        """One of the options; put the simplest first. If there are none, another rule gets the turn."""
        if not (listed := list(options)):
            raise NothingToChooseError
        return listed[self._pick(len(listed))]

    def rarely(self) -> bool:
        return self._pick(8) == 7

    def prefer(self, options: Sequence[V], is_promising: Callable[[V], object]) -> V:
        """Mostly a promising option. Now and then any, since the refusals need testing too."""
        return self.choose(options if self.rarely() else filter(is_promising, options))

    @cached_property
    def _srefs(self) -> list[StmtSRef[Any]]:
        def below(sref: StmtSRef[Stmt]) -> list[StmtSRef[Stmt]]:
            return [sref, *[inner for n in range(len(sref.stmt.children)) for inner in below(sref.child(n))]]

        return below(root_sref(self.func))

    @cached_property
    def blocks(self) -> list[StmtSRef[Block]]:
        """All the blocks but the root."""
        return [sref for sref in self._srefs if isinstance(sref.stmt, Block) and sref.scope]

    @cached_property
    def loops(self) -> list[StmtSRef[For]]:
        """The loops that `get_loops` can reach."""
        return [sref for sref in self._srefs if isinstance(sref.stmt, For) and child_blocks(sref.stmt)]

    def producers(self, block: StmtSRef[Block]) -> list[Block]:
        return [src for src, dst in self._flows(block) if dst is block.stmt]

    def consumers(self, block: StmtSRef[Block]) -> list[Block]:
        return [dst for src, dst in self._flows(block) if src is block.stmt]

    def _flows(self, block: StmtSRef[Block]) -> list[tuple[Block, Block]]:
        dependences = block_scope(block.scope.stmt)[block.stmt.uid] if block.scope else []
        return [(d.src, d.dst) for d in dependences if d.kind == DepKind.RAW]

    def source(self, target: StmtSRef[Block] | StmtSRef[For] | Block | For) -> str:
        """Python source, using only `sch`, for a block or loop."""
        stmt = target.stmt if isinstance(target, StmtSRef) else target
        return block_source(stmt, self.func) if isinstance(stmt, Block) else loop_source(self.func, stmt)

    def call(self, primitive: str, *arguments: object, **keywords: object) -> str:
        """The source of a step. Blocks and loops, alone or in lists, become source; anything else its `repr`."""
        named = [f"{name}={self._argument(value)}" for name, value in keywords.items()]
        return f"sch.{primitive}({', '.join([*map(self._argument, arguments), *named])})"

    def _argument(self, value: object) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(self._argument, value))}]"
        return self.source(value) if isinstance(value, StmtSRef | Block | For) else repr(value)


Rule = Callable[[Scene], str]
RULES: dict[Rule, int] = {}  # with their weights


def rule(weight: int = 1) -> Callable[[Rule], Rule]:
    """Declare how to draw a step: a function from a scene to Python source, of one or more lines, that uses `sch`.

    The step may be refused, but mostly should not be. `weight` is how often it is tried; `split` has 6.
    """

    def declare(draw: Rule) -> Rule:
        RULES[draw] = weight
        return draw

    return declare
