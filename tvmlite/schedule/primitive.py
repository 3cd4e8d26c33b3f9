"""Declaring a primitive: one function on a state. Its tracing, atomicity and error naming follow from that."""

from __future__ import annotations

import inspect
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import numpy as np

from tvmlite.ir.buffer import Buffer
from tvmlite.ir.function import IRModule, PrimFunc, as_module
from tvmlite.ir.node import room_to_recurse
from tvmlite.ir.verify import verify
from tvmlite.schedule.commit import decide
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import Handle
from tvmlite.schedule.instruction import KINDS, Instruction, InstructionKind, outputs_of
from tvmlite.schedule.scopes import verify_tree
from tvmlite.schedule.state import State, Step
from tvmlite.schedule.trace import Trace

__all__ = ["KINDS", "Steps", "on_state", "primitive", "would_accept"]

P = ParamSpec("P")
R = TypeVar("R")
_AS_GIVEN = Handle | int | None


class Steps:
    """A module and the steps that led to it."""

    def __init__(self, mod: PrimFunc | IRModule, seed: int | None, debug: bool) -> None:
        self._mod = replace(as_module(mod))
        for func in self._mod.functions.values():
            verify(func)
        names = list(self._mod.functions)
        self._default = "main" if "main" in names else names[0] if len(names) == 1 else None
        self._history: list[Step] = []
        self._decisions: dict[Instruction, Any] = {}
        self._handles: set[object] = set()
        self._debug = debug
        self.seed(seed)

    @property
    def mod(self) -> IRModule:
        """The module as it is now. Later steps do not change a module that was taken earlier."""
        return replace(self._mod)

    @property
    def _first_functions(self) -> Mapping[str, PrimFunc]:
        return self._history[0].before if self._history else self._mod.functions

    @property
    def trace(self) -> Trace:
        """The steps so far. Editing the trace does not change the schedule."""
        return Trace((step.instruction for step in self._history), self._decisions)

    def seed(self, seed: int | None) -> None:
        """Make the samples that follow repeatable. None, or TVM's -1, takes a seed from the system."""
        if not (seed is None or isinstance(seed, int | np.integer)):
            raise TypeError(f"a seed is an integer or None, not {seed!r:.60}")
        self._seed = random.SystemRandom().getrandbits(64) if seed is None or seed == -1 else int(seed)

    def fork_seed(self) -> int:
        """A seed for another schedule, drawn from this one's."""
        state = self._state()
        forked = state.random().randrange(1, 1 << 31)
        self._seed = state.seed
        return forked

    def copy(self) -> Self:
        """An independent schedule in the same state, with a forked seed. The handles made so far work in both."""
        twin = self._twin()
        twin.seed(self.fork_seed())
        return twin

    def _twin(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        twin._history, twin._decisions, twin._handles = list(self._history), dict(self._decisions), set(self._handles)
        return twin

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        before = self._twin()
        try:
            yield
        except BaseException:
            vars(self).update(vars(before))
            raise

    def _state(self) -> State:
        return State(self._mod.functions, self._default, self._history, self._handles, self._seed)

    def _commit(self, state: State, kind: InstructionKind, arguments: dict[str, Any], result: object) -> None:
        if self._debug and state.name is not None:
            verify_tree(state.func)
        decision = arguments.pop("decision", None)
        instruction = Instruction.of(kind, arguments, outputs_of(result))
        if decision is not None:
            self._decisions[instruction] = decision
        self._history.append(Step(instruction, self._mod.functions))
        self._handles.update(instruction.outputs)
        self._mod, self._default, self._seed = IRModule(state.functions, self._mod.attrs), state.default, state.seed


def primitive(
    name: str, *, pure: bool = False
) -> Callable[[Callable[Concatenate[State, P], R]], Callable[Concatenate[Steps, P], R]]:
    """Make a function of a state into a method of Schedule. `name` is TVM's, and a pure one only looks.

    One with a `decision` parameter samples, and puts what it decided in `state.recorded`.
    """

    def declare(apply: Callable[Concatenate[State, P], R]) -> Callable[Concatenate[Steps, P], R]:
        signature = inspect.signature(apply)
        signature = signature.replace(parameters=list(signature.parameters.values())[1:])
        KINDS[name] = kind = InstructionKind(name, apply.__name__, pure, signature)
        defaults = {name: parameter.default for name, parameter in signature.parameters.items()}
        is_variadic = any(own.kind is own.VAR_POSITIONAL for own in signature.parameters.values())  # it comes first

        @wraps(apply)
        def method(sch: Steps, /, *args: P.args, **kwargs: P.kwargs) -> R:
            state = sch._state()
            try:
                with room_to_recurse():
                    result = decide(lambda own: apply(own, *args, **kwargs), state, kind.method.startswith("unsafe_"))
                    given = {**dict(zip(defaults, [args] if is_variadic else args, strict=False)), **kwargs}
                    sch._commit(state, kind, _plain({**defaults, **given, **state.recorded}), result)
            except ScheduleError as error:
                error.raised_by(kind.method, state.before if state.name else None, sch._twin())
                raise error.with_traceback(None) from None
            return result

        return method

    return declare


def on_state(method: Callable[Concatenate[Steps, P], R]) -> Callable[Concatenate[State, P], R]:
    """The function that a primitive was declared from, to use as a part of another."""
    return inspect.unwrap(method)  # type: ignore[no-any-return]


def would_accept(state: State, method: Callable[..., object], *arguments: object) -> bool:
    """Try a primitive on a state of its own."""
    trial = State(state.functions, state.name, state.history, {*state.handles, *arguments}, state.seed)
    try:
        decide(lambda own: on_state(method)(own, *arguments), trial)
    except ScheduleError:
        return False
    return True


def _plain(value: Any) -> Any:
    """An argument as the trace keeps it: in Python's own types, and safe from the caller's later changes."""
    if isinstance(value, _AS_GIVEN):
        return value
    if isinstance(value, list | tuple | range):
        items = [_plain(item) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return value.name if isinstance(value, Buffer) else value
