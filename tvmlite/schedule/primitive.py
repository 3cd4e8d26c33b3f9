"""Declaring a primitive: one function on a draft. Its tracing, atomicity and error naming follow from that."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from tvmlite.arith.integer_sets import UndecidedError
from tvmlite.error import InvalidIRError
from tvmlite.ir.function import IRModule, PrimFunc, as_module
from tvmlite.ir.node import room_to_recurse
from tvmlite.ir.verify import verify
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import ExprRV, Handle
from tvmlite.schedule.sref import verify_tree
from tvmlite.schedule.state import State, Step
from tvmlite.schedule.trace import Instruction, InstructionKind, Trace

P = ParamSpec("P")
R = TypeVar("R")

KINDS: dict[str, InstructionKind] = {}  # of every primitive, by TVM's name for it


class Steps:
    """A module and the steps that led to it."""

    def __init__(self, mod: PrimFunc | IRModule, debug: bool) -> None:
        self._mod = replace(as_module(mod))
        for func in self._mod.functions.values():
            verify(func)
        names = list(self._mod.functions)
        self._default = "main" if "main" in names else names[0] if len(names) == 1 else None
        self._history: list[Step] = []
        self._handles: set[object] = set()
        self._debug = debug

    @property
    def mod(self) -> IRModule:
        """The module as it is now. Later steps do not change a module that was taken earlier."""
        return replace(self._mod)

    @property
    def trace(self) -> Trace:
        return Trace(step.instruction for step in self._history)

    def copy(self) -> Any:
        """An independent schedule in the same state. The handles made so far work in both."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _history=list(self._history), _handles=set(self._handles))
        return twin

    def _draft(self) -> State:
        return State(self._mod.functions, self._default, self._history, self._handles)

    def _commit(self, state: State, instruction: Instruction) -> None:
        if self._debug and state.name is not None:
            verify_tree(state.func)
        self._history.append(Step(instruction, self._mod.functions))
        self._handles.update(instruction.outputs)
        self._mod = replace(self._mod, functions=state.functions)


def primitive(
    name: str, *, pure: bool = False
) -> Callable[[Callable[Concatenate[State, P], R]], Callable[Concatenate[Steps, P], R]]:
    """Make a function of a draft into a method of Schedule. `name` is TVM's, and a pure one only looks."""

    def declare(apply: Callable[Concatenate[State, P], R]) -> Callable[Concatenate[Steps, P], R]:
        KINDS[name] = kind = InstructionKind(name, apply.__name__, pure)
        signature = inspect.signature(apply)

        @wraps(apply)
        def method(sch: Steps, /, *args: P.args, **kwargs: P.kwargs) -> R:
            state = sch._draft()
            try:
                with room_to_recurse():
                    result = _refusing(lambda: apply(state, *args, **kwargs), state)
                    call = signature.bind(state, *args, **kwargs)
                    call.apply_defaults()
                    arguments = {
                        key: list(v) if isinstance(v, list) else v
                        for key, v in call.arguments.items()
                        if v is not state
                    }
                    sch._commit(state, Instruction(kind, arguments, _outputs(result)))
            except ScheduleError as error:
                error.raised_by(kind.method, state.before if state.name else None, sch.copy())
                raise error.with_traceback(None) from None
            return result

        return method

    return declare


def _refusing(apply: Callable[[], R], state: State) -> R:
    """Run a step. Not knowing whether it is legal is a refusal too."""
    try:
        result = apply()
        state.recheck_unordered_loops()
    except UndecidedError as error:
        raise ScheduleError(f"could not decide whether this keeps the result, because {error}") from None
    except InvalidIRError as error:
        raise ScheduleError(str(error)) from None
    return result


def _outputs(result: object) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, list) else (result,) if isinstance(result, Handle | ExprRV) else ()
