"""A trace as plain JSON data. Reading it looks names up in fixed tables, and runs nothing."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from tvmlite.analysis.annotations import as_data
from tvmlite.error import DiagnosticError
from tvmlite.ir.expr import Call, PrimExpr, StringImm, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.node import room_to_recurse
from tvmlite.schedule.handles import BlockRV, ExprRV, Handle, LoopRV
from tvmlite.schedule.index_map import IndexMap
from tvmlite.schedule.instruction import Instruction, InstructionKind, TraceError, handle_names
from tvmlite.script.text import from_source
from tvmlite.script.values import NODES

FORMAT, VERSION = "tvmlite-trace", 1
_NODES: dict[str, Any] = {kind.__name__: kind for kind in [*NODES, Call, StringImm]}
_HINTS: dict[type, str] = {
    str: "; pass it through json.loads first",
    list: "; TVM's JSON is not read, but the Python that it prints for a trace runs",
}


def to_json(insts: Sequence[Instruction], decisions: Mapping[Instruction, Any]) -> dict[str, Any]:
    writer, steps = _Writer(handle_names(insts)), []
    for number, inst in enumerate(insts, 1):
        try:
            arguments = {key: writer.value(value) for key, value in inst.arguments.items()}
        except TraceError as error:
            raise TraceError(f"step {number}, {inst.kind.method}, cannot be stored: {error}") from None
        outputs = [writer.handles.get(output) for output in inst.outputs]
        decision = {"decision": writer.value(decisions[inst])} if inst in decisions else {}
        steps.append({"kind": inst.kind.name, "arguments": arguments, "outputs": outputs, **decision})
    return {"format": FORMAT, "version": VERSION, "steps": steps}


class _Writer:
    """Numbers, text and lists stand for themselves. Anything else is an object with one key, which says what it is."""

    def __init__(self, handles: Mapping[object, str]) -> None:
        self.handles = handles
        self.indices: dict[Var, int] = {}  # of the index map that is being written

    def value(self, value: Any) -> Any:
        match value:
            case float() if not math.isfinite(value):
                return {"float": str(value)}
            case None | bool() | int() | float() | str():
                return value
            case list():
                return [self.value(item) for item in value]
            case tuple():
                return {"tuple": self.value(list(value))}
            case dict():
                return {"dict": [[self.value(key), self.value(item)] for key, item in value.items()]}
            case Handle() | ExprRV() if value in self.handles:
                return {"handle": self.handles[value]}
            case Handle() | ExprRV():
                raise TraceError(f"no step of the trace makes {value!r}")
            case Var():
                return {"index": self.indices[value]} if value in self.indices else {"size": [value.name, value.dtype]}
            case PrimFunc():
                return {"function": value.script()}
            case IndexMap():
                self.indices = {var: n for n, var in enumerate(value.initial_indices)}
                indices = [[var.name, var.dtype] for var in value.initial_indices]
                parts = [list(value.final_indices), list(value.axis_separators), value.inverse_index_map]
                return {"index_map": [indices, *self.value(parts)]}
            case PrimExpr() if type(value).__name__ in _NODES:
                operands = [getattr(value, part.name) for part in fields(value)]  # type: ignore[arg-type]
                return {type(value).__name__: self.value(operands)}
        raise TraceError(f"{value!r:.60} is a {type(value).__name__}, which is not plain data")


def from_json(data: Any) -> tuple[list[Instruction], dict[Instruction, Any]]:
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise TraceError(f"this is not what Trace.as_json returns: {data!r:.60}{_HINTS.get(type(data), '')}")
    if data.get("version") != VERSION:
        raise TraceError(
            f"the trace has format version {data.get('version')!r:.20}, and this tvmlite reads version {VERSION}; "
            "a later release may read it"
        )
    if not isinstance(data.get("steps"), list):
        raise TraceError('the trace has no list of "steps"')
    reader, insts, decisions = _Reader(), [], {}
    for number, step in enumerate(data["steps"], 1):
        try:
            with room_to_recurse():
                insts.append(inst := reader.step(step))
                if step.get("decision") is not None:
                    decisions[inst] = reader.value(step["decision"])
        except RecursionError:
            raise TraceError(f"step {number} of the trace is nested too deeply") from None
        except (
            TypeError,
            ValueError,
            OverflowError,
            DiagnosticError,
        ) as error:  # the IR's constructors check their own operands
            raise TraceError(f"step {number} of the trace cannot be read: {error}") from None
    return insts, decisions


class _Reader:
    def __init__(self) -> None:
        self.handles: dict[str, Any] = {}
        self.indices: list[Var] = []

    def step(self, step: Any) -> Instruction:
        match step:
            case {"kind": str(name), "arguments": dict(given), "outputs": list(outputs)}:
                kind = InstructionKind.get(name)
            case _:
                raise TraceError(f'expected an object with "kind", "arguments" and "outputs", not {step!r:.60}')
        if unknown := given.keys() - {parameter.name for parameter in kind.parameters}:
            raise TraceError(f"{kind.method} has no argument {min(unknown)!r:.60}")
        if step.get("decision") is not None and not kind.is_sampling:
            raise TraceError(f"{kind.method} takes no decision")
        arguments = {}
        for parameter in kind.parameters:
            value = self.value(given[parameter.name]) if parameter.name in given else parameter.default
            is_starred = parameter.kind is parameter.VAR_POSITIONAL
            if value is parameter.empty or (is_starred and not isinstance(value, list | tuple)):
                raise TraceError(f"{kind.method} needs {'a list of ' * is_starred}{parameter.name}")
            arguments[parameter.name] = value
        return Instruction.of(kind, arguments, [self.output(name) for name in outputs])

    def output(self, name: Any) -> Any:
        if name is None:
            return None
        if not (isinstance(name, str) and re.fullmatch(r"[blv]\d+", name)) or name in self.handles:
            raise TraceError(f"an output is a new name such as b0, l1 or v2, not {name!r:.60}")
        self.handles[name] = ExprRV(name) if name[0] == "v" else (BlockRV if name[0] == "b" else LoopRV)(name=name)
        return self.handles[name]

    def value(self, data: Any) -> Any:
        if data is None or isinstance(data, bool | int | float | str):
            return as_data(data)
        if isinstance(data, list):
            return [self.value(item) for item in data]
        match next(iter(data.items())) if isinstance(data, dict) and len(data) == 1 else None:
            case "float", str(text):
                return float(text)
            case "function", str(text):
                return from_source(text)
            case "tuple", list(items):
                return tuple(self.value(items))
            case "dict", list(pairs):
                return dict(self.value(pairs))
            case "handle", str(name):
                if name not in self.handles:
                    raise TraceError(f"no earlier step makes {name!r:.60}")
                return self.handles[name]
            case "index", int(position) if 0 <= position < len(self.indices):
                return self.indices[position]
            case "size", [str(name), str(dtype)]:
                return Var(name, dtype)
            case "index_map", [list(indices), list(results), list(separators), inverse]:
                return self._index_map(indices, results, separators, self.value(inverse))
            case str(name), list(parts) if name in _NODES and len(parts) == len(fields(_NODES[name])):
                return _NODES[name](*self.value(parts))
        raise TraceError(f"{data!r:.60} is not a value")

    def _index_map(self, indices: list[Any], results: list[Any], separators: list[Any], inverse: Any) -> IndexMap:
        self.indices = variables = [self.value({"size": index}) for index in indices]
        final, self.indices = self.value(results), []
        if not all(isinstance(index, PrimExpr) for index in final) or not all(type(n) is int for n in separators):
            raise TraceError("an index map gives expressions, and its separators are integers")
        if not isinstance(inverse, IndexMap | None):
            raise TraceError("the inverse of an index map is another, or null")
        return IndexMap(variables, final, inverse, tuple(separators))
