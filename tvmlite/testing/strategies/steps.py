"""Random schedules: steps drawn by the rules, of which those that are accepted make a script."""

from __future__ import annotations

import warnings
from collections.abc import Collection

from hypothesis import strategies as st

import tvmlite.testing.strategies.rules  # noqa: F401  (declares them)
from tvmlite.interpreter.statements import main_function
from tvmlite.ir.function import IRModule, PrimFunc
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.schedule import Schedule
from tvmlite.testing.strategies.scene import RULES, NothingToChooseError, Pick, Rule, Scene, picking

_TRIES = 4  # to find a rule that applies


class DrawnSchedule(Schedule):
    """A schedule whose `repr`, which Hypothesis shows for a failing example, is a script that makes it again."""

    def __init__(self, func: PrimFunc | IRModule) -> None:
        super().__init__(func, seed=0, debug_mask="all")
        self.original = main_function(func)
        self.steps: tuple[str, ...] = ()

    def after(self, step: str) -> DrawnSchedule:
        """A copy that has taken a step, given as source. Any error but a refusal carries the script as a note."""
        twin: DrawnSchedule = self.copy()
        twin.steps += (step,)
        try:
            with warnings.catch_warnings(action="ignore"):
                exec(step, {"sch": twin})
        except ScheduleError:
            raise
        except Exception as error:
            error.add_note(repr(twin))
            raise
        return twin

    def __repr__(self) -> str:
        text = self.original.script().replace("\\", "\\\\").replace("'''", r"\'\'\'")
        lines = ["import tvmlite", f"func = tvmlite.script.from_source('''\n{text}\n''')"]
        return "\n".join(["", *lines, "sch = tvmlite.tir.Schedule(func, seed=0)", *self.steps, ""])


def weighted_rules(names: Collection[str] | None = None) -> list[Rule]:
    """The rules, or those with these names, each as often as its weight."""
    known = {draw.__name__ for draw in RULES}
    if names is not None and (not names or not known.issuperset(names)):
        raise ValueError(f"primitives must be some of {', '.join(sorted(known))}, not {names!r}")
    ordered = sorted(RULES, key=lambda draw: (draw.__name__ != "split", draw.__module__, draw.__name__))
    return [draw for draw in ordered if names is None or draw.__name__ in names for _ in range(RULES[draw])]


def draw_step(sch: Schedule, rules: list[Rule], pick: Pick) -> str:
    """The source of a step that is likely to be accepted; empty if no rule was found to apply."""
    scene = Scene(main_function(sch.mod), pick)
    for _ in range(_TRIES):
        try:
            return scene.choose(rules)(scene)
        except NothingToChooseError:
            continue
    return ""


def schedules(
    func: PrimFunc | IRModule, *, max_steps: int = 10, primitives: Collection[str] | None = None
) -> st.SearchStrategy[Schedule]:
    """Schedules of `func` with up to `max_steps` accepted steps, from all primitives or those named.

    The `repr` of each is a script that can be pasted and run.
    """
    rules = weighted_rules(primitives)

    @st.composite
    def further(draw: st.DrawFn, sch: DrawnSchedule) -> DrawnSchedule | None:
        """One step is one draw, so that shrinking can drop any of them."""
        if not picking(draw)(max_steps + 1):
            return None
        try:
            return sch.after(step) if (step := draw_step(sch, rules, picking(draw))) else sch
        except ScheduleError:
            return sch

    @st.composite
    def drawn(draw: st.DrawFn) -> Schedule:
        sch = DrawnSchedule(func)
        for _ in range(max_steps):
            if (longer := draw(further(sch))) is None:
                break
            sch = longer
        return sch

    return drawn()
