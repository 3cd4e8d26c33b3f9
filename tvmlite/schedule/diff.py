"""What the last step changed."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence

from tvmlite.ir.function import PrimFunc
from tvmlite.schedule.state import Step
from tvmlite.script.display import Listing


def last_change(history: Sequence[Step], after: Mapping[str, PrimFunc]) -> Listing:
    """A unified diff of the script, across the last step that changed it."""
    for step in reversed(history):
        lines: list[str] = []
        for name, old in step.before.items():
            if old is not after[name]:
                texts = old.script().splitlines(), after[name].script().splitlines()
                labels = [f"{name}, {when} {step.instruction.kind.method}" for when in ("before", "after")]
                lines += difflib.unified_diff(*texts, labels[0], labels[1], lineterm="")
        if lines:
            return Listing("\n".join(lines), "diff")
    return Listing("no step has changed the module", "text")
