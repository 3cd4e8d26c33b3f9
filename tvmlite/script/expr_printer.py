"""Expressions as Python text that evaluates back to the same nodes."""

from __future__ import annotations

import json
import keyword
import math
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tvmlite.ir import dtypes, ops
from tvmlite.ir import expr as e
from tvmlite.ir.buffer import Buffer, BufferRegion, Range

_COMPARISON, _ATOM = 4, 9
_SIGNS: dict[type, tuple[str, int]] = {
    e.Or: ("or", 1), e.And: ("and", 2),
    e.LT: ("<", 4), e.LE: ("<=", 4), e.GT: (">", 4), e.GE: (">=", 4), e.EQ: ("==", 4), e.NE: ("!=", 4),
    e.Add: ("+", 5), e.Sub: ("-", 5), e.Mul: ("*", 6), e.Div: ("/", 6), e.FloorDiv: ("//", 6), e.FloorMod: ("%", 6),
}  # fmt: skip
_RESERVED = frozenset(["T", "I", "range", *keyword.kwlist])


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else ascii(text)


def identifier(text: str) -> str:
    """A valid Python name that looks like `text`."""
    name = "".join(c if f"_{c}".isidentifier() else "_" for c in unicodedata.normalize("NFKC", text))
    name = name if name.isidentifier() else f"v{name}"
    return f"{name}_" if name in _RESERVED else name


def tuple_text(items: Iterable[str]) -> str:
    parts = list(items)
    return f"({', '.join(parts)}{',' * (len(parts) == 1)})"


class ExprPrinter:
    """Gives each variable and buffer a name that nothing else in scope has."""

    def __init__(self) -> None:
        self.names: dict[e.Var | Buffer, str] = {}
        self.taken: dict[str, None] = {}  # in the order of declaration, so that a scope can drop its own

    def declare(self, item: e.Var | Buffer) -> str:
        name = base = identifier(item.name)
        count = 0
        while name in self.taken:
            name = f"{base}_{(count := count + 1)}"
        self.taken[name], self.names[item] = None, name
        if isinstance(item, Buffer):
            self.names.setdefault(item.data, f"{name}.data")
        return name

    def name(self, item: e.Var | Buffer) -> str:
        return self.names.get(item) or identifier(item.name)

    def exprs(self, exprs: Iterable[e.PrimExpr]) -> str:
        return ", ".join([self.expr(expr) for expr in exprs])

    def expr(self, expr: e.PrimExpr, binds_tighter_than: int = 0) -> str:
        text, precedence = self._expr(expr)
        return text if precedence > binds_tighter_than else f"({text})"

    def _expr(self, expr: e.PrimExpr) -> tuple[str, int]:
        if isinstance(expr, e.BinaryOp):
            return self._binary(expr)
        if isinstance(expr, e.Not) and not isinstance(expr.a, e.IntImm):
            return f"not {self.expr(expr.a, _COMPARISON - 1)}", 3
        return self._atom(expr), _ATOM

    def _binary(self, expr: e.BinaryOp) -> tuple[str, int]:
        kind, is_float = type(expr), dtypes.is_float(expr.dtype)
        survives_folding = ops.binary(kind, expr.a, expr.b) is expr
        if survives_folding and kind in _SIGNS and (kind is not e.Div or is_float):
            sign, precedence = _SIGNS[kind]
            left = self.expr(expr.a, precedence if precedence == _COMPARISON else precedence - 1)
            return f"{left} {sign} {self.expr(expr.b, precedence)}", precedence
        name = kind.__name__.lower() if survives_folding and kind in (e.Min, e.Max) else kind.__name__
        return f"T.{name}({self.exprs(expr.operands)})", _ATOM

    def _atom(self, expr: e.PrimExpr) -> str:
        match expr:
            case e.Var():
                return self.name(expr)
            case e.IntImm():
                return (
                    str(expr.value)
                    if expr.dtype == "int32"
                    else f"T.{expr.dtype}({bool(expr) if expr.dtype == 'bool' else expr.value})"
                )
            case e.FloatImm():
                shortest = float(str(np.dtype(expr.dtype).type(expr.value)))
                value = shortest if dtypes.round_to(shortest, expr.dtype) == expr.value else expr.value
                return f"T.{expr.dtype}({value if math.isfinite(value) else quoted(str(value))})"
            case e.StringImm():
                return quoted(expr.value)
            case e.BufferLoad():
                return f"{self.name(expr.buffer)}[{self.exprs(expr.indices) or '()'}]"
            case e.Cast():
                return f'T.Cast("{expr.dtype}", {self.expr(expr.value)})'
            case e.Ramp() | e.Broadcast():
                return f"T.{type(expr).__name__}({self.exprs(expr.operands)}, {expr.lanes})"
            case e.Call():
                is_typed = expr.op not in (*ops.INTRINSICS, "if_then_else", "address_of", "tvm_access_ptr")
                return f"T.{expr.op}({', '.join([quoted(expr.dtype)] * is_typed + [self.expr(a) for a in expr.args])})"
        return f"T.{type(expr).__name__}({self.exprs(expr.operands)})"

    def bounds(self, span: Range, separator: str = ", ") -> str:
        """The start and stop that `Range.between` turns back into `span`."""
        stop = span.stop
        if Range.between(span.min, stop).extent is not span.extent:
            stop = e.Add(span.min, span.extent)
        return f"{self.expr(span.min)}{separator}{self.expr(stop)}"

    def region(self, region: BufferRegion) -> str:
        parts = [
            self.expr(part.min) if ops.as_int(part.extent) == 1 else self.bounds(part, ":") for part in region.region
        ]
        return f"{self.name(region.buffer)}[{', '.join(parts) or '()'}]"

    def value(self, value: Any) -> str:
        """An attribute or annotation."""
        match value:
            case e.PrimExpr():
                return self.expr(value)
            case str():
                return quoted(value)
            case float() if not math.isfinite(value):
                return f'float("{value}")'
            case Mapping():
                return "{" + ", ".join(f"{self.value(key)}: {self.value(item)}" for key, item in value.items()) + "}"
            case tuple() | list():
                return f"[{', '.join(map(self.value, value))}]"
            case bool() | int() | float() | None:
                return repr(value)
        return quoted(str(value))
