"""The state that a primitive works on. It becomes the schedule's module only if the primitive returns."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, replace
from itertools import combinations
from random import Random
from typing import Any, TypeVar

from tvmlite.analysis.dataflow import Violation, changed_read
from tvmlite.analysis.independence import find_race
from tvmlite.analysis.memory import touched, with_sources
from tvmlite.error import InvalidIRError
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import Block, For, Stmt, sequence
from tvmlite.ir.traversal import substitute
from tvmlite.ir.verify import verify
from tvmlite.schedule.errors import UNDECIDED, ScheduleError
from tvmlite.schedule.handles import BlockLike, BlockRV, ExprRV, Handle, IntLike, Location, LoopRV
from tvmlite.schedule.sref import (
    UNORDERED,
    UNTRACKED,
    WINDOWED,
    StmtSRef,
    body_blocks,
    child_blocks,
    keys_within,
    root_sref,
)
from tvmlite.schedule.trace import Instruction

S = TypeVar("S", bound=Stmt)
Functions = dict[str, PrimFunc]
Advice = Callable[[], Iterable[str]]


@dataclass(frozen=True)
class Step:
    instruction: Instruction
    before: Functions


class State:
    def __init__(
        self, functions: Functions, default: str | None, history: Sequence[Step], handles: Set[object], seed: int
    ) -> None:
        self.original, self.functions = functions, dict(functions)
        self.default, self.history, self.handles = default, history, handles
        self.seed = seed  # all the randomness is one number, so a refused step uses none of it up
        self.name: str | None = None  # of the function that this step's arguments point into
        self.disturbed: set[Var] = set()  # memory whose accesses moved, so unordered loops need a new check
        self.is_compared = False  # whether the exact check ran
        self.instead: Advice = tuple  # what to suggest if that check fails
        self.recorded: dict[str, Any] = {}  # by name, the form of an argument that the trace should keep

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
        return list(root_sref(self.func).find(key))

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
        for sref in root_sref(self.func).find(handle.uid):
            return sref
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

    def allocate(self, scope: Block, *buffers: Buffer) -> None:
        sref = self.sref(scope)
        self.replace(sref, replace(sref.stmt, alloc_buffers=(*sref.stmt.alloc_buffers, *buffers)))

    # Legality

    def violation(self, memories: Set[Var], after: PrimFunc | None = None) -> Violation | None:
        """How the state breaks the rule of legality, given all the memory that changed statements touch."""
        self.is_compared = True
        return changed_read(self.before, after or self.func, memories)

    def require_same_result(self, memories: Set[Var], instead: Advice = tuple, after: PrimFunc | None = None) -> None:
        if violation := self.violation(memories, after):
            raise refusal(violation, instead=instead)

    def refuse_stranded_names(self) -> None:
        """Primitives follow accesses, so one may part a declaration from what merely names it."""
        if self.name is not None and self.func is not self.before and UNTRACKED in keys_within(self.before.body):
            try:
                verify(self.func)
            except InvalidIRError as error:
                raise ScheduleError(f"afterwards {error}; use the buffer itself, in place of a view or claim") from None

    def refuse_hidden_aliases(self) -> None:
        """Proofs from structure go by the names of buffers, so they fail where one memory has two."""
        if not self.disturbed or self.is_compared:
            return
        for sref in root_sref(self.before).find(WINDOWED):
            body = sequence(sref.stmt.children)
            if not keys_within(body) or all(now.stmt is sref.stmt for now in self.find(sref.stmt.uid)):
                continue
            beneath = {name: with_sources({name}, self.before.body) for name in touched(body).all}
            outer = [name for name in beneath if len(with_sources({name}, body)) == 1]  # no window of an inner block
            for pair in combinations(sorted(outer, key=lambda name: name.name), 2):
                if beneath[pair[0]] & beneath[pair[1]] and not touched(body).writes.isdisjoint(pair):
                    raise ScheduleError(f"{UNDECIDED}, because {pair[0]} and {pair[1]} share memory", at=[sref.stmt])

    def recheck_unordered_loops(self) -> None:
        """A loop that was marked parallel, vectorized or bound must stay so, whatever step came after.

        One that the step left as it was, outside any block that could have moved, needs no new look.
        """
        srefs = self.find(UNORDERED) if self.disturbed else []
        earlier = {sref.stmt for sref in root_sref(self.before).find(UNORDERED)} if srefs else set()
        disturbed = with_sources(self.disturbed, self.func.body) if srefs else set()
        for loop in [sref.stmt for sref in srefs if sref.stmt not in earlier or (sref.scope and sref.scope.scope)]:
            if not disturbed.isdisjoint(with_sources(touched(loop).writes, self.func.body)) and (
                race := find_race(self.func, loop, self.disturbed)
            ):
                kind = f"bound to {loop.thread_binding}" if loop.thread_binding else loop.kind.name.lower()
                preamble = f"loop {loop.loop_var} is {kind}, but its iterations could no longer run at the same time: "
                raise refusal(race, preamble, [loop], self.instead)


def refusal(
    violation: Violation, preamble: str = "", at: Sequence[Stmt] = (), instead: Advice = tuple
) -> ScheduleError:
    blocks = [op.context.block or op.stmt for op in violation.culprits]
    if not violation.is_certain:
        preamble = f"{UNDECIDED}, because an index or guard reads memory or is not affine: "
    return ScheduleError(preamble + violation.text, at=[*at, *blocks], instead=instead)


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
