"""A primitive proposes and the judge decides. This is the one place that asks it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import TypeVar

from tvmlite.analysis.memory import hands_out_pointers, pointers
from tvmlite.arith.integer_sets import Budget, UndecidedError
from tvmlite.error import InvalidIRError
from tvmlite.ir.expr import Call, StringImm, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import Evaluate, Stmt
from tvmlite.ir.traversal import walk
from tvmlite.legality.judge import ill_formed, judge
from tvmlite.legality.verdict import Objection, Relayout
from tvmlite.schedule.errors import UNDECIDED, ScheduleError
from tvmlite.schedule.state import NoProposalError, State

R = TypeVar("R")


def decide(propose: Callable[[State], R], state: State, is_unsafe: bool = False) -> R:
    """Run a primitive on `state`, again with its next `choice` for as long as the judge objects, and return its result.

    What an unsafe primitive proposes need only be well formed.
    """
    refusals: list[ScheduleError] = []
    with Budget() as budget:
        while True:
            try:
                result = propose(state)
            except NoProposalError:
                pass
            except (ScheduleError, UndecidedError, InvalidIRError) as error:
                refusals.append(_worded(error))
            else:
                if (objection := _objection(state, is_unsafe)) is None:
                    state.instead = tuple  # it refers to the state, and that cycle would keep all functions alive
                    return result
                refusals.append(_explained(objection, state))
            if not state.start_again():
                raise refusals[0 if state.blames_first else -1]
            budget.extend()


def _objection(state: State, is_unsafe: bool) -> Objection | None:
    if state.name is None or state.func is state.before:
        return None
    if is_unsafe:
        return ill_formed(state.func)
    calls = list(_calls_of(state.name, state.original))
    if calls and isinstance(state.hint, Relayout) and state.hint.old in state.before.buffers:
        return Objection(f"{calls[0][0]} calls {state.name}, and would still pass {state.hint.old.name} as it was")
    for (before, _), (after, hint) in pairwise([(state.before, None), *state.waypoints, (state.func, state.hint)]):
        if before is after:
            continue
        verdict = judge(before, after, hint, may_alias=_may_get_aliases(state.name, state.original))
        if isinstance(verdict, Objection):
            return verdict
    return None


def _calls_of(name: str, functions: Mapping[str, PrimFunc]) -> Iterator[tuple[str, list[Var]]]:
    """The caller of each call of a function, and the memory that each of its arguments points to."""
    for caller, func in functions.items():
        for stmt in walk(func.body) if caller != name and hands_out_pointers(func.body) else ():
            match stmt:
                case Evaluate(value=Call(op="call_function", args=[StringImm(value=callee), *rest])) if callee == name:
                    yield caller, [memory for argument in rest for memory in pointers(Evaluate(argument))]


def _may_get_aliases(name: str, functions: Mapping[str, PrimFunc]) -> bool:
    others = {key: func for key, func in functions.items() if key != name}
    return any(
        len(set(arrays)) < len(arrays) or (len(arrays) > 1 and _may_get_aliases(caller, others))
        for caller, arrays in _calls_of(name, functions)
    )


def _worded(error: Exception) -> ScheduleError:
    """Not knowing whether a step is legal is a refusal too."""
    if isinstance(error, ScheduleError):
        return error
    return ScheduleError(f"{UNDECIDED}, because {error}" if isinstance(error, UndecidedError) else str(error))


def _explained(objection: Objection, state: State) -> ScheduleError:
    wording = state.wording

    def explain() -> tuple[str, Sequence[Stmt]]:
        found = objection.explained()
        return wording(found.text if found.is_certain else f"{UNDECIDED}, because {found.text}"), found.culprits

    return ScheduleError(explain, at=state.culprits, instead=state.instead)
