"""The state that a primitive works on. It becomes the schedule's module only if the judge accepts it."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, replace
from random import Random
from typing import Any, TypeVar

from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import PrimExpr
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import Block, For, Stmt, sequence
from tvmlite.ir.traversal import substitute
from tvmlite.legality.verdict import Hint
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockLike, BlockRV, ExprRV, Handle, IntLike, Location, LoopRV
from tvmlite.schedule.sref import (
    StmtSRef,
    body_blocks,
    child_blocks,
    keys_within,
    root_sref,
)
from tvmlite.schedule.trace import Instruction

S = TypeVar("S", bound=Stmt)
V = TypeVar("V")
Functions = dict[str, PrimFunc]
Advice = Callable[[], Iterable[str]]


class NoProposalError(Exception):
    """The option that a primitive was given leads to nothing new."""


@dataclass(frozen=True)
class Step:
    instruction: Instruction
    before: Functions


class State:
    def __init__(
        self, functions: Functions, default: str | None, history: Sequence[Step], handles: Set[object], seed: int
    ) -> None:
        self.original, self.default, self.history, self.handles = functions, default, history, handles
        self.seed = seed  # all the randomness is one number, so a refused step uses none of it up
        self.name: str | None = None  # of the function that this step's arguments point into
        self.blames_first = False  # if no proposal works, whether to say why of the first or of the last
        self._choices: list[int] = []  # the option to take at each `choice` of this proposal
        self._found_in: PrimFunc | None = None
        self._found: dict[object, list[Any]] = {}
        self._start()

    def _start(self) -> None:
        self.functions = dict(self.original)
        self.hint: Hint = None
        self.waypoints: list[tuple[PrimFunc, Hint]] = []
        self.recorded: dict[str, Any] = {}  # by name, the form of an argument that the trace should keep
        self.instead: Advice = tuple  # if the judge objects: what to suggest,
        self.culprits: Sequence[Stmt] = ()  # what else to mark,
        self.wording: Callable[[str], str] = str  # and how to put it
        self._counts: list[int] = []

    # Other proposals

    def choice(self, options: Sequence[V]) -> V:
        """The first option. If the judge objects to what comes of it, the primitive runs again and gets the next."""
        self._counts.append(len(options))
        self._choices += [0] * (len(self._counts) - len(self._choices))
        return options[self._choices[len(self._counts) - 1]]

    def start_again(self) -> bool:
        """Drop the proposal, and go on to the next options; False if there are none."""
        choices = self._choices[: len(self._counts)]
        while choices and choices[-1] + 1 == self._counts[len(choices) - 1]:
            choices.pop()
        if choices:
            self._choices = [*choices[:-1], choices[-1] + 1]
            self._start()
        return bool(choices)

    # From arguments to srefs

    def select(self, name: str | None = None) -> None:
        name = name or self.name or self.default
        if name is None or name not in self.functions:
            problem = "say which function, with sch.work_on(name)" if name is None else f"there is no function {name!r}"
            raise ScheduleError(f"{problem}; the module has {', '.join(self.functions) or 'none'}")
        if self.name not in (None, name):
            raise ScheduleError(f"the arguments belong to two functions, {self.name} and {name}")
        self.name = name

    @property
    def func(self) -> PrimFunc:
        assert self.name is not None
        return self.functions[self.name]

    @func.setter
    def func(self, func: PrimFunc) -> None:
        assert self.name is not None
        self.functions[self.name] = func

    @property
    def before(self) -> PrimFunc:
        """The function as it was when the step began."""
        assert self.name is not None
        return self.original[self.name]

    def find(self, key: object) -> list[Any]:
        """The srefs of a loop or block, by its uid or name. They keep what they work out until the function changes."""
        func = self.func
        if self._found_in is not func:
            self._found_in, self._root, self._found = func, root_sref(func), {}
        if key not in self._found:
            self._found[key] = list(self._root.find(key))
        return self._found[key]

    def sref(self, stmt: S) -> StmtSRef[S]:
        """Where a loop or block stands now."""
        (sref,) = self.find(stmt.uid)
        return sref  # type: ignore[no-any-return]

    def block(self, block: BlockLike, func_name: str | None = None) -> StmtSRef[Block]:
        if not isinstance(block, str):
            return self._resolve(block, BlockRV)
        self.select(func_name)
        found: list[StmtSRef[Block]] = self.find(block)
        if len(found) > 1:
            raise ScheduleError(
                f"{len(found)} blocks are named {block!r}; keep the handle of the one you mean, or reach it by "
                "get_child_blocks",
                at=[sref.stmt for sref in found],
            )
        if not found:
            raise self._unknown_block(block)
        return found[0]

    def nested_block(self, block: BlockLike) -> StmtSRef[Block]:
        """Any block but the root."""
        self.scope_of(sref := self.block(block))
        return sref

    def inner_block(self, block: BlockLike) -> tuple[StmtSRef[Block], StmtSRef[Block]]:
        """A block and the scope in whose body it stands, for a step that adds to that body or moves within it."""
        sref = self.block(block)
        scope = self.scope_of(sref)
        if scope.stmt.init is not None and sref.stmt.uid in keys_within(scope.stmt.init):
            raise ScheduleError(
                f"block {sref.stmt.name_hint} stands in the T.init of block {scope.stmt.name_hint}; "
                "take that out with decompose_reduction first",
                at=[sref.stmt],
            )
        return sref, scope

    def scope_of(self, sref: StmtSRef[Stmt]) -> StmtSRef[Block]:
        if sref.scope is None:
            raise ScheduleError("this is the function's root, which stands in no loop or block", at=[sref.stmt])
        return sref.scope

    def loop(self, loop: LoopRV) -> StmtSRef[For]:
        if isinstance(loop, LoopRV) and isinstance(loop.uid, Location):
            raise ScheduleError(f"the sampled location is {loop.name!r}, which is no loop; only compute_at takes it")
        return self._resolve(loop, LoopRV)

    def _resolve(self, handle: object, kind: type[Handle]) -> StmtSRef[Any]:
        what = "loop" if kind is LoopRV else "block"
        if not isinstance(handle, kind):
            raise ScheduleError(
                f"expected a {what}, as from sch.get_{'loops' if kind is LoopRV else 'block'}(...), but got "
                f"{handle!r:.80}"
            )
        if handle not in self.handles:
            raise ScheduleError(f"the handle of {what} {handle.name} is not one of this schedule's")
        self.select(handle.function)
        for sref in self.find(handle.uid):
            return sref  # type: ignore[no-any-return]
        number, step = self._last_step_with(handle.uid)
        made = ", ".join(output.name for output in step.instruction.outputs)
        raise ScheduleError(
            f"{what} {handle.name} no longer exists: step {number}, {step.instruction.kind.method}, "
            f"{f'replaced it with {made}' if made else 'removed it'}"
        )

    def _last_step_with(self, key: object) -> tuple[int, Step]:
        """Steps are numbered from one, without those that only look."""
        steps = reversed(list(enumerate([step for step in self.history if not step.instruction.kind.is_pure], 1)))
        return next((n, step) for n, step in steps if key in keys_within(step.before[self.name or ""].body))

    def _unknown_block(self, name: str) -> ScheduleError:
        names = sorted(key for key in keys_within(self.func.body) if isinstance(key, str))
        close = difflib.get_close_matches(name.lower(), {other.lower() for other in names}, n=5, cutoff=0.5)
        near = [other for match in close for other in names if other.lower() == match]
        cause = f"there is no block named {name!r}"
        if any(name in keys_within(step.before[self.name or ""].body) for step in self.history):
            number, step = self._last_step_with(name)
            old = next(root_sref(step.before[self.name or ""]).find(name))
            renamed = [sref.stmt.name_hint for sref in self.find(old.stmt.uid)]
            fate = f"renamed it to {renamed[0]!r}" if renamed else "removed it"
            cause += f": step {number}, {step.instruction.kind.method}, {fate}"
            near = [*renamed, *near]
        listed = ", ".join(dict.fromkeys(near or names[:20]))
        return ScheduleError(
            f"{cause}; the {'nearest names' if near else 'blocks'} are: {listed or 'none'}",
            instead=lambda: [f"sch.get_block({n!r})" for n in near],
        )

    def integer(self, value: IntLike, role: str) -> PrimExpr:
        """A number or expression, with sampled handles replaced by their values."""
        if not ops.is_operand(value):
            raise ScheduleError(f"{role} must be an integer, not {value!r:.60}")
        expr = ops.integer(value, role)
        return substitute(expr, {var: var.value for var in expr.vars if isinstance(var, ExprRV)})

    def constant(self, value: IntLike, role: str) -> int:
        if (number := ops.as_int(self.integer(value, role))) is None:
            raise ScheduleError(f"{role} must be a constant, not {value}")
        return number

    def random(self) -> Random:
        generator = Random(self.seed)
        self.seed = generator.getrandbits(64)
        return generator

    # From statements to handles, and to the source that finds them

    def block_handle(self, block: Block) -> BlockRV:
        return BlockRV(self.name or "", block.uid, block.name_hint)

    def loop_handle(self, loop: For) -> LoopRV:
        return LoopRV(self.name or "", loop.uid, loop.loop_var.name)

    # Edits

    def replace(self, sref: StmtSRef[Stmt], *new: Stmt) -> None:
        """Put statements, or none, at an sref of the present function."""
        self.func = self.func.with_body(sref.replaced(new[0] if len(new) == 1 else sequence(new)))

    def pass_through(self, func: PrimFunc, hint: Hint = None) -> None:
        """Have the step judged in parts: as far as `func`, with this hint, and from there on."""
        self.waypoints.append((func, hint))

    def allocate(self, scope: Block, *buffers: Buffer) -> None:
        sref = self.sref(scope)
        self.replace(sref, replace(sref.stmt, alloc_buffers=(*sref.stmt.alloc_buffers, *buffers)))


def block_source(block: Block, func: PrimFunc | None = None) -> str:
    """Python source for a block: its name or, if another block of `func` has that too, its place in its scope."""
    root = root_sref(func) if func else None
    if root is None or len(list(root.find(block.name_hint))) < 2 or not (scope := next(root.find(block.uid)).scope):
        return repr(block.name_hint)
    if block.uid not in (uids := [realize.block.uid for realize in body_blocks(scope.stmt)]):
        return repr(block.name_hint)
    return f"sch.get_child_blocks({block_source(scope.stmt, func)})[{uids.index(block.uid)}]"


def loop_source(func: PrimFunc, loop: For) -> str:
    """Python source for a loop that holds a block."""
    sref = next(root_sref(func).find(loop.uid))
    return f"sch.get_loops({block_source(child_blocks(sref.stmt)[0].block, func)})[{len(sref.loops)}]"
