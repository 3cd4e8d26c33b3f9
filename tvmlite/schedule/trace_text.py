"""A step as a line of Python."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from tvmlite.ir.expr import Logical, Not, PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.schedule.handles import ExprRV, Handle
from tvmlite.schedule.index_map import IndexMap
from tvmlite.schedule.instruction import Instruction
from tvmlite.script.expr_printer import ExprPrinter, identifier, quoted, tuple_text


def step_text(inst: Instruction, decision: Any, names: Mapping[object, str]) -> str:
    """A handle that has no name is written `_`."""
    printer = _Arguments(names)
    positional, keywords = inst.call()
    if decision is not None:
        keywords["decision"] = decision
    arguments = [*map(printer.value, positional), *[printer.keyword(key, value) for key, value in keywords.items()]]
    call = f"sch.{inst.kind.method}({', '.join(arguments)})"
    targets = ", ".join(names.get(output, "_") for output in inst.outputs)
    return f"{targets}{',' * (inst.kind.returns_list and len(inst.outputs) == 1)} = {call}" if targets else call


class _Arguments(ExprPrinter):
    """Unlike TVMScript, this text is run by Python itself, where `and` and `not` cannot build expressions."""

    def __init__(self, handles: Mapping[object, str]) -> None:
        super().__init__()
        self.handles = handles

    def name(self, item: Any) -> str:
        if isinstance(item, Handle | ExprRV):
            return self.handles.get(item, "_")
        is_size = isinstance(item, Var) and item not in self.names
        return f"sch.get_size({quoted(item.name)})" if is_size else super().name(item)

    def expr(self, expr: PrimExpr, binds_tighter_than: int = 0) -> str:
        if isinstance(expr, Logical | Not):
            return f"T.{type(expr).__name__}({self.exprs(expr.operands)})"
        return super().expr(expr, binds_tighter_than)

    def keyword(self, key: str, value: Any) -> str:
        """A map is written as a bare lambda where the primitive would make the same map of that."""
        is_bare = key in ("index_map", "pad_value") and isinstance(value, IndexMap) and not value.inverse_index_map
        return f"{key}={self._function(value) if is_bare else self.value(value)}"

    def value(self, value: Any) -> str:
        match value:
            case Handle():
                return self.name(value)
            case IndexMap():
                dtype = quoted(value.initial_indices[0].dtype if value.initial_indices else "int32")
                inverse = f", inverse_index_map={self._function(back)}" if (back := value.inverse_index_map) else ""
                return f"tir.IndexMap.from_func({self._function(value)}{inverse}, index_dtype={dtype})"
            case PrimFunc():
                return f"tir.from_source({quoted(value.script())})"
            case tuple():
                return tuple_text(map(self.value, value))
            case float() if not math.isfinite(value):
                return f'float("{value}")'
            case _ if callable(value):
                return repr(value)
        return super().value(value)

    def _function(self, mapping: IndexMap) -> str:
        used = set(self.handles.values()) | {"sch", "tir"}
        for var in mapping.initial_indices:
            name = identifier(var.name)
            while name in used:
                name += "_"
            used.add(name)
            self.names[var] = name
        results = [self.expr(index) for index in mapping.final_indices]
        for position in reversed(mapping.axis_separators):
            results.insert(position, "tir.IndexMap.AXIS_SEPARATOR")
        return f"lambda {', '.join(map(self.name, mapping.initial_indices))}: ({', '.join(results)},)"
