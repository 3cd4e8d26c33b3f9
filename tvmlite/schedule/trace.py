"""The record of a schedule's steps."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class InstructionKind:
    name: str  # TVM's, such as "ComputeAt"
    method: str  # of Schedule, such as "compute_at"
    is_pure: bool  # whether it leaves the module as it is


@dataclass(frozen=True, eq=False)
class Instruction:
    """One call: every argument by its name, and the handles that came back."""

    kind: InstructionKind
    arguments: Mapping[str, Any]
    outputs: tuple[Any, ...]


class Trace:
    def __init__(self, insts: Iterable[Instruction] = ()) -> None:
        self.insts = list(insts)
