"""The record of a schedule's steps, which can be printed, stored, edited and replayed."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tvmlite.ir.expr import Var
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import ExprRV
from tvmlite.schedule.instruction import (
    Instruction,
    InstructionKind,
    TraceError,
    handle_names,
    outputs_of,
    references,
    translated,
)
from tvmlite.schedule.trace_json import from_json, to_json
from tvmlite.schedule.trace_text import step_text
from tvmlite.script.display import show

__all__ = ["Instruction", "InstructionKind", "Trace", "TraceError"]

DecisionProvider = Callable[[Instruction, list[Any], list[Any], Any], Any]


class Trace:
    """Steps, and what each sampling step decided. A sampling step with no decision samples afresh on replay.

    Where a method takes `remove_postproc`, true leaves out `enter_postproc` and all that follows it.
    """

    def __init__(self, insts: Iterable[Instruction] = (), decisions: Mapping[Instruction, Any] | None = None) -> None:
        self.insts, self.decisions = list(insts), dict(decisions or {})

    def get_decision(self, inst: Instruction) -> Any:
        return self.decisions.get(inst)

    def append(self, inst: Instruction, decision: Any = None) -> None:
        self.insts.append(inst)
        if decision is not None:
            self.decisions[inst] = decision

    def pop(self) -> Instruction | None:
        """Remove and return the last step, if there is one."""
        if not self.insts:
            return None
        self.decisions.pop(self.insts[-1], None)
        return self.insts.pop()

    def with_decision(self, inst: Instruction, decision: Any, remove_postproc: bool = False) -> Trace:
        """A copy in which one sampling step decides otherwise."""
        if inst not in self.insts or not inst.kind.is_sampling:
            raise TraceError(f"`{inst}` is not a sampling step of this trace")
        return Trace(self.insts, {**self.decisions, inst: decision})._only(self._steps(remove_postproc))

    def simplified(self, remove_postproc: bool = False) -> Trace:
        """A copy without the queries and samples whose results nothing uses."""
        kept: list[Instruction] = []
        used: set[object] = set()
        for inst in reversed(self._steps(remove_postproc)):
            if not inst.kind.is_pure or not used.isdisjoint(inst.outputs):
                kept.append(inst)
                used.update(references(dict(inst.arguments)))
        return self._only(kept[::-1])

    def _steps(self, remove_postproc: bool) -> list[Instruction]:
        return list(itertools.takewhile(lambda i: not (remove_postproc and i.kind.name == "EnterPostproc"), self.insts))

    def _only(self, insts: list[Instruction]) -> Trace:
        return Trace(insts, {inst: self.decisions[inst] for inst in insts if self.decisions.get(inst) is not None})

    def apply_to_schedule(
        self, sch: Any, remove_postproc: bool = False, decision_provider: DecisionProvider | None = None
    ) -> None:
        """Take these steps on `sch`: all of them, or none if one is refused.

        `decision_provider(inst, inputs, attrs, decision)` returns the decision to use; None samples afresh.
        """
        made: dict[object, Any] = {}

        def counterpart(reference: Any) -> Any:
            if reference in made:
                return made[reference]
            is_size = isinstance(reference, Var) and not isinstance(reference, ExprRV)
            return sch.get_size(reference.name) if is_size else reference

        with sch._all_or_nothing():
            for number, inst in enumerate(self._steps(remove_postproc), 1):
                step = Instruction.of(inst.kind, translated(dict(inst.arguments), counterpart), ())
                decision = self.decisions.get(inst)
                if decision_provider is not None:
                    decision = decision_provider(inst, step.inputs, step.attrs, decision)
                positional, keywords = step.call()
                keywords |= {"decision": decision} if inst.kind.is_sampling else {}
                outputs = outputs_of(getattr(sch, inst.kind.method)(*positional, **keywords))
                if len(outputs) != len(inst.outputs):
                    raise ScheduleError(
                        f"step {number} of the trace, {inst.kind.method}, gave {len(inst.outputs)} result(s) when it "
                        f"was recorded and gives {len(outputs)} now; was it recorded on another program?"
                    )
                made.update(zip(inst.outputs, outputs, strict=True))

    def as_json(self, remove_postproc: bool = False) -> dict[str, Any]:
        """Plain data for `json.dumps`, with a format version."""
        return to_json(self._steps(remove_postproc), self.decisions)

    @staticmethod
    def from_json(json_obj: Any) -> Trace:
        return Trace(*from_json(json_obj))

    @staticmethod
    def apply_json_to_schedule(json_obj: Any, sch: Any) -> None:
        Trace.from_json(json_obj).apply_to_schedule(sch)

    def as_python(self, remove_postproc: bool = False) -> list[str]:
        """A line of Python for each step."""
        names = handle_names(self.insts)
        return [step_text(inst, self.decisions.get(inst), names) for inst in self._steps(remove_postproc)]

    def __repr__(self) -> str:
        body = "\n".join(f"  {line}" for line in self.as_python() or ["pass"])
        imports = "# from tvmlite.script import tir as T\n" if re.search(r"\bT\.", body) else ""
        return f"# from tvmlite import tir\n{imports}def apply_trace(sch: tir.Schedule) -> None:\n{body}"

    def show(self, *style: object, **options: object) -> None:
        show(repr(self))
