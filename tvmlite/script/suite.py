"""What the parser keeps while it reads one indented run of statements."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tvmlite import limits
from tvmlite.ir import stmt as s
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import PrimExpr
from tvmlite.script.evaluator import Evaluator

Wrapper = Callable[[s.Stmt], s.Stmt]  # a let or an allocation: it wraps the statements after it
Place = tuple[object, ...]  # a node of the syntax tree, and the macro calls that led to it


@dataclass
class OpenedBlock:
    """What has been declared of a block, or of the function's root block, so far."""

    is_function: bool = False
    axes: list[s.IterVar] = field(default_factory=list)
    values: list[PrimExpr] = field(default_factory=list)
    parts: dict[str, Any] = field(default_factory=dict)
    buffers: list[Buffer] = field(default_factory=list)
    windows: list[s.MatchBufferRegion] = field(default_factory=list)


class Origin(NamedTuple):
    """Where a name for a scalar was made."""

    assignment: Place | None  # None for a parameter, a loop variable or an axis
    suite: Suite
    is_symbol: bool  # made as `n = T.int32()`, with no value


@dataclass
class Statements:
    items: list[s.Stmt | Wrapper] = field(default_factory=list)
    outer_wrappers: int = 0
    wrappers: int = 0

    def add(self, stmt: s.Stmt) -> None:
        self.items.append(stmt)

    def wrap_rest(self, wrapper: Wrapper) -> None:
        self.wrappers += 1
        if self.outer_wrappers + self.wrappers > limits.DECLARATIONS:
            raise ValueError(f"more than the limit of {limits.DECLARATIONS:,} lets and allocations are in scope here")
        self.items.append(wrapper)

    def finish(self) -> s.Stmt:
        tail: list[s.Stmt] = []
        for item in reversed(self.items):
            if callable(item):
                tail = [item(s.sequence(reversed(tail)))]
            else:
                tail.append(item)
        return s.sequence(reversed(tail))


@dataclass(eq=False)
class Suite:
    evaluate: Evaluator
    block: OpenedBlock | None = None  # set if the run stands directly in a block
    depth: int = 0
    statements: Statements = field(default_factory=Statements)
    origins: ChainMap[str, Origin | None] = field(default_factory=ChainMap)
    calls: Place = ()

    def place(self, *parts: object) -> Place:
        return (*self.calls, *parts)

    def deeper(self, levels: int = 1) -> int:
        if self.depth + levels > limits.NESTING:
            raise ValueError(f"nested deeper than the limit of {limits.NESTING} levels")
        return self.depth + levels

    def nested(self, block: OpenedBlock | None = None, levels: int = 1) -> Suite:
        statements = Statements(outer_wrappers=self.statements.outer_wrappers + self.statements.wrappers)
        return Suite(
            self.evaluate.nested(), block, self.deeper(levels), statements, self.origins.new_child(), self.calls
        )

    def define(self, name: str, value: Any, assignment: Place | None = None, is_symbol: bool = False) -> None:
        self.evaluate.names[name] = value
        self.origins[name] = Origin(assignment, self, is_symbol)

    def own_block(self, what: str) -> OpenedBlock:
        if self.block is None or self.block.is_function:
            raise ValueError(f'{what} belongs directly inside `with T.block("name"):`')
        return self.block
