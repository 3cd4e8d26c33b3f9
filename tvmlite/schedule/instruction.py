"""One step of a trace, and the kinds of step."""

from __future__ import annotations

import difflib
import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tvmlite.error import TVMError
from tvmlite.ir.expr import PrimExpr, Var
from tvmlite.ir.traversal import substitute
from tvmlite.schedule.handles import ExprRV, Handle
from tvmlite.schedule.index_map import IndexMap

KINDS: dict[str, InstructionKind] = {}  # of every primitive, by TVM's name for it


class TraceError(TVMError, ValueError):
    """A trace that cannot be read or written."""


@dataclass(frozen=True)
class InstructionKind:
    name: str  # TVM's, such as "ComputeAt"
    method: str  # of Schedule, such as "compute_at"
    is_pure: bool  # whether it leaves the module as it is
    signature: inspect.Signature = field(compare=False, repr=False)  # of the method, without `self`

    @staticmethod
    def get(name: str) -> InstructionKind:
        name = name.replace("SBlock", "Block")
        if name not in KINDS:
            near = difflib.get_close_matches(name, KINDS)
            raise TraceError(f"there is no kind of step {name!r:.60}" + (f"; did you mean {near[0]}?" if near else ""))
        return KINDS[name]

    @property
    def parameters(self) -> list[inspect.Parameter]:
        """All but `decision`, which a trace keeps apart so that it can be changed or drawn again."""
        return [parameter for name, parameter in self.signature.parameters.items() if name != "decision"]

    @property
    def is_sampling(self) -> bool:
        return "decision" in self.signature.parameters

    @property
    def returns_list(self) -> bool:
        return str(self.signature.return_annotation).startswith("list")

    def same_as(self, other: object) -> bool:
        return self is other


def _is_input(parameter: inspect.Parameter) -> bool:
    return re.search("RV|BlockLike|IntLike", str(parameter.annotation)) is not None


def _is_spread(parameter: inspect.Parameter) -> bool:
    """Whether TVM lists the items one by one among the inputs, as it does for loops to fuse and for factors."""
    return parameter.kind is parameter.VAR_POSITIONAL or parameter.name == "factors"


class Instruction:
    """One call: every argument by its name, and the handles that came back.

    TVM divides the arguments into `inputs`, which may hold handles, and `attrs`, which cannot.
    """

    kind: InstructionKind
    arguments: Mapping[str, Any]
    outputs: tuple[Any, ...]

    def __init__(
        self, kind: InstructionKind, inputs: Sequence[Any], attrs: Sequence[Any], outputs: Sequence[Any]
    ) -> None:
        arguments, inputs, attrs = {}, list(inputs), list(attrs)
        for parameter in kind.parameters:
            given = inputs if _is_input(parameter) else attrs
            if _is_spread(parameter):
                arguments[parameter.name], inputs = inputs, []
            elif given or parameter.default is not parameter.empty:
                arguments[parameter.name] = given.pop(0) if given else parameter.default
            else:
                raise TraceError(f"{kind.name} needs a value for {parameter.name}")
        if inputs or attrs:
            raise TraceError(f"{kind.name} has no use for {[*inputs, *attrs]}")
        self.kind, self.arguments, self.outputs = kind, arguments, tuple(outputs)

    @staticmethod
    def of(kind: InstructionKind, arguments: Mapping[str, Any], outputs: Sequence[Any]) -> Instruction:
        made = object.__new__(Instruction)
        made.kind, made.arguments, made.outputs = kind, arguments, tuple(outputs)
        return made

    @property
    def inputs(self) -> list[Any]:
        given = [(p, self.arguments[p.name]) for p in self.kind.parameters if _is_input(p)]
        return [item for parameter, value in given for item in (value if _is_spread(parameter) else [value])]

    @property
    def attrs(self) -> list[Any]:
        return [self.arguments[p.name] for p in self.kind.parameters if not _is_input(p)]

    def call(self) -> tuple[list[Any], dict[str, Any]]:
        """The positional and keyword arguments that repeat this step."""
        keywords = dict(self.arguments)
        starred = [p.name for p in self.kind.parameters if p.kind is p.VAR_POSITIONAL]
        return (list(keywords.pop(starred[0])) if starred else []), keywords

    def same_as(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        from tvmlite.schedule.trace_text import step_text

        return step_text(self, None, {})


def outputs_of(result: object) -> tuple[Any, ...]:
    """The handles in what a primitive returned."""
    return tuple(result) if isinstance(result, list) else (result,) if isinstance(result, Handle | ExprRV) else ()


def references(value: Any) -> Iterator[Handle | Var]:
    """The handles and free variables in an argument."""
    match value:
        case Handle():
            yield value
        case PrimExpr():
            yield from value.vars
        case IndexMap():
            yield from set(references(value.final_indices)).difference(value.initial_indices)
            yield from references(value.inverse_index_map)
        case list() | tuple() | dict():
            for item in value.values() if isinstance(value, dict) else value:
                yield from references(item)


def translated(value: Any, counterpart: Callable[[Any], Any]) -> Any:
    """An argument with each of its `references` replaced."""
    match value:
        case Handle() | Var():
            return counterpart(value)
        case PrimExpr():
            return substitute(value, {var: counterpart(var) for var in value.vars})
        case IndexMap() if free := {var: counterpart(var) for var in references(value) if isinstance(var, Var)}:
            final = [substitute(index, free) for index in value.final_indices]
            return replace(
                value, final_indices=final, inverse_index_map=translated(value.inverse_index_map, counterpart)
            )
        case list() | tuple():
            items = [translated(item, counterpart) for item in value]
            return items if isinstance(value, list) else tuple(items)
        case dict():
            return {key: translated(item, counterpart) for key, item in value.items()}
    return value


def handle_names(insts: Sequence[Instruction]) -> dict[object, str]:
    """b0, l1, v2 and so on: a block, a loop and a value, numbered as they were made."""
    letters = {"BlockRV": "b", "LoopRV": "l"}
    made = [output for inst in insts for output in inst.outputs if output is not None]
    return {output: f"{letters.get(type(output).__name__, 'v')}{n}" for n, output in enumerate(made)}
