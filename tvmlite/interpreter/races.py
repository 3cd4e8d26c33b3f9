"""Finding races between the iterations of a loop that claims they can run at once.

A race makes a value undefined, so it is reported only if that value matters. A read that a *later* iteration
spoils has already been used by then: it is noted, and the program runs again with that read undefined.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tvmlite.interpreter.memory import Memory, Undefined
from tvmlite.ir import expr as E
from tvmlite.ir.stmt import Block, BufferStore, For, ForKind, IfThenElse, LetStmt
from tvmlite.ir.traversal import loads_in, own_expressions, subexpressions, substitute, walk

# By run of a loop, iteration, allocation, cell, and whether the iteration has overwritten that itself.
Spoiled = dict[tuple[int, int, int, int, bool], Undefined]
Describe = Callable[[], str]

INIT, ARG_EXTREMUM = "init", "argmin or argmax"
_COMMUTATIVE = {E.Add, E.Mul, E.Min, E.Max, E.And, E.Or, "bitwise_and", "bitwise_or", "bitwise_xor"}


@dataclass(slots=True)
class _History:
    """What the iterations so far did to one cell."""

    writer: int | None = None  # the last iteration to write it
    combiner: object = None  # of the reduction that it holds, if it holds one
    is_own: bool = False  # the writer overwrote it, rather than adding to what was there
    is_pooled: bool = False  # it holds terms from several iterations
    varies: bool = False  # not every write stored the same value
    clash: str = ""  # describes two iterations that both overwrote it
    shared_reads: set[int] = field(default_factory=set)  # iterations that read a value from outside themselves
    own_reads: set[int] = field(default_factory=set)


class RaceDetector:
    """Watches one run of one loop."""

    def __init__(self, loop: For, number: int, spoiled: Spoiled) -> None:
        self.loop, self.number, self.spoiled = loop, number, spoiled
        self.may_reduce = loop.kind == ForKind.VECTORIZED or (loop.thread_binding or "").startswith("threadIdx")
        self.iteration = 0
        self.is_cooperating = False  # inside a loop over the same threads, whose work they share
        self.histories: dict[tuple[Memory, int], _History] = {}

    def read(self, memory: Memory, cell: int, combiner: object, element: Describe) -> Undefined | None:
        """Note a read, which is an accumulator's if it has a combiner. Returns what it gives if it races."""
        history = self._history(memory, cell)
        key = self.number, self.iteration, memory.number, cell, history.is_own and history.writer == self.iteration
        if known := self.spoiled.get(key):
            return known
        if self._accumulates(history, combiner):
            return None
        if history.writer is not None and (history.writer != self.iteration or history.is_pooled):
            writer = "other iterations write" if history.is_pooled else f"{self._name(history.writer)} writes"
            return Undefined(self._race(f"{self._name(self.iteration)} reads {element()}, which {writer}"))
        (history.own_reads if history.is_own else history.shared_reads).add(self.iteration)
        return None

    def write(self, memory: Memory, cell: int, value: Any, combiner: object, element: Describe) -> None:
        history, now = self._history(memory, cell), self.iteration
        accumulates = combiner is not INIT and self._accumulates(history, combiner)
        if history.writer is not None and not history.varies:
            history.varies = value != memory.cells[cell]
        if history.writer != now:
            is_private = (memory.is_temporary or self.is_cooperating) and not accumulates
            for is_own, readers in ((False, history.shared_reads), (True, set() if is_private else history.own_reads)):
                for reader in readers - {now}:
                    cause = self._race(f"{self._name(reader)} reads {element()}, which {self._name(now)} writes")
                    self.spoiled.setdefault((self.number, reader, memory.number, cell, is_own), Undefined(cause))
            history.shared_reads &= {now}
            if history.writer is not None and accumulates:
                history.is_pooled = True
            elif history.writer is not None and not history.clash and not self.is_cooperating:
                history.clash = f"{self._name(history.writer)} and {self._name(now)} both write {element()}"
            history.is_own = False
        if not accumulates:
            history.is_own, history.is_pooled = True, False
        history.writer, history.combiner = now, combiner if accumulates or combiner is INIT else None

    def finish(self) -> None:
        """Which of several writers came last is anyone's guess, unless they only recomputed a temporary."""
        for (memory, cell), history in self.histories.items():
            if history.clash and (history.varies or not memory.is_temporary):
                memory.cells[cell] = Undefined(self._race(history.clash))

    def _history(self, memory: Memory, cell: int) -> _History:
        return self.histories.get((memory, cell)) or self.histories.setdefault((memory, cell), _History())

    def _accumulates(self, history: _History, combiner: object) -> bool:
        if combiner is None or not self.may_reduce:
            return False
        return history.writer is None or history.combiner in (INIT, combiner)

    def _name(self, iteration: int) -> str:
        return f"{self.loop.loop_var.name} = {iteration}"

    def _race(self, what: str) -> str:
        kind = self.loop.thread_binding or self.loop.kind.name.lower()
        return f"race in the {kind} loop {self.loop.loop_var.name}: {what}"


def combiner_of(store: BufferStore) -> object:
    """The commutative operation that `store` folds a term into its element with, if it does."""

    def operation(expr: E.PrimExpr) -> object:
        return expr.op if isinstance(expr, E.Call) else type(expr)

    combiner = E.Add if isinstance(store.value, E.Sub) else operation(store.value)
    if combiner not in _COMMUTATIVE:
        return None
    pending, terms = [store.value], []
    while pending:
        if operation(expr := pending.pop()) == combiner:
            pending += expr.operands
        elif combiner is E.Add and isinstance(expr, E.Sub) and expr.b is not store.target:
            pending.append(expr.a)
            terms.append(expr.b)
        else:
            terms.append(expr)
    others = [term for term in terms if term is not store.target]
    is_fold = len(others) == len(terms) - 1 and not any(load is store.target for load in loads_in(*others))
    return combiner if is_fold else None


def arg_extremum_targets(block: Block) -> list[E.BufferLoad]:
    """The two accumulators of an argmin or argmax whose choices look at both, as breaking ties must."""
    if not any(axis.is_reduce for axis in block.iter_vars):
        return []
    lets: dict[E.Var, E.PrimExpr] = {}
    targets, conditions = [], []
    for stmt in walk(block.body):
        for part in subexpressions(*[substitute(expr, lets) for expr in own_expressions(stmt)]):
            if part.is_choice:
                conditions.append(part.operands[0])
        if isinstance(stmt, LetStmt):
            lets[stmt.var] = substitute(stmt.value, lets)
        elif isinstance(stmt, IfThenElse):
            conditions.append(substitute(stmt.condition, lets))
        elif isinstance(stmt, BufferStore):
            targets.append(stmt.target)
    return targets if len(set(targets)) == 2 and set(targets) <= set(loads_in(*conditions)) else []
