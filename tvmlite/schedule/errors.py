"""The one error of scheduling: a refusal that says why, and what would work."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from typing import Any

from tvmlite.error import TVMError
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.node import room_to_recurse
from tvmlite.ir.stmt import Stmt
from tvmlite.script.printer import to_lines

UNDECIDED = "could not decide whether this keeps the result"

_EXCERPT_LINES = 24
_MAX_SUGGESTIONS = 6
_MAX_TRIALS = 24


class ScheduleError(TVMError):
    """A step that was refused. The schedule is as it was before the step.

    `instead` yields Python source that might do what the user wanted, using only `sch`. It is called on
    demand, and only what then works on a copy of the schedule becomes one of the `suggestions`. Finding a witness takes
    time too, so `cause` may be a function that gives the text and more culprits when someone first asks.
    """

    def __init__(
        self,
        cause: str | Callable[[], tuple[str, Sequence[Stmt]]],
        *,
        at: Sequence[Stmt] = (),
        instead: Callable[[], Iterable[str]] = tuple,
    ) -> None:
        super().__init__()
        self.primitive, self._at, self._instead = "", at, instead
        self._explain = cache(cause if callable(cause) else lambda: (cause, ()))
        self._func: PrimFunc | None = None
        self._schedule: Any = None

    @cached_property
    def cause(self) -> str:
        with room_to_recurse():
            return self._explain()[0]

    @cached_property
    def args(self) -> tuple[str]:  # type: ignore[override]
        return (self.cause,)

    def __repr__(self) -> str:
        return f"ScheduleError({self.cause!r})"

    def raised_by(self, primitive: str, func: PrimFunc | None, schedule: Any) -> None:
        self.primitive, self._func, self._schedule = primitive, func, schedule

    @property
    def is_undecided(self) -> bool:
        """Whether the step may be legal after all: the checks found neither a proof nor a witness."""
        return UNDECIDED in self.cause

    @cached_property
    def suggestions(self) -> list[str]:
        working: list[str] = []
        for trial, source in enumerate(dict.fromkeys(self._instead()) if self._schedule else ()):
            if len(working) == _MAX_SUGGESTIONS or trial == _MAX_TRIALS:
                break
            try:
                with warnings.catch_warnings(action="ignore"):
                    exec(source, {"sch": self._schedule.copy()})
            except ScheduleError:
                continue
            working.append(source)
        return working

    def __str__(self) -> str:
        parts = [f"{self.primitive} is refused: {self.cause}" if self.primitive else self.cause]
        if self._func is not None and (
            lines := _excerpt(self._func, {stmt.uid for stmt in (*self._at, *self._explain()[1])})
        ):
            parts.append("\n".join(lines))
        if self.suggestions:
            parts.append(
                "\n    ".join(
                    [
                        "This would work:" if len(self.suggestions) == 1 else "Each of these would work:",
                        *self.suggestions,
                    ]
                )
            )
        return "\n\n".join(parts)

    def __reduce__(self) -> tuple[Any, ...]:
        return ScheduleError, (self.cause,), {"primitive": self.primitive, "suggestions": self.suggestions}


def _excerpt(func: PrimFunc, culprits: set[object]) -> list[str]:
    """The culprits, marked, with the headers that enclose them and as much of what follows as fits."""
    lines = [line for line in to_lines(func) if not line.text.lstrip().startswith(("T.reads(", "T.writes("))]
    marked = [n for n, line in enumerate(lines) if not culprits.isdisjoint(line.uids)]
    depths = [len(line.text) - len(line.text.lstrip()) for line in lines]
    priority = dict.fromkeys(marked, 0)
    for n in marked:
        depth = depths[n]
        for above in range(n - 1, 1, -1):
            if depths[above] < depth:
                depth, priority[above] = depths[above], min(priority.get(above, 3), 3)
        for below in range(n + 1, min(len(lines), n + _EXCERPT_LINES)):
            if depths[below] <= depths[n]:
                break
            priority[below] = min(priority.get(below, below - n), below - n)
    shown = sorted(sorted(priority, key=priority.__getitem__)[: _EXCERPT_LINES - 4])
    text = []
    for previous, n in zip([None, *shown], shown, strict=False):
        if previous is not None and n > previous + 1:
            text.append(" " * (depths[n] + 2) + "...")
        text.append(f"{'>' if n in marked else ' '} {lines[n].text[:160]}")
    return text[:_EXCERPT_LINES]
