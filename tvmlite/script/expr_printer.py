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
from tvmlite.script import calls

_COMPARISON, _ATOM = 4, 9
_SIGNS: dict[type, tuple[str, int]] = {
    e.Or: ("or", 1), e.And: ("and", 2),
    e.LT: ("<", 4), e.LE: ("<=", 4), e.GT: (">", 4), e.GE: (">=", 4), e.EQ: ("==", 4), e.NE: ("!=", 4),
    e.Add: ("+", 5), e.Sub: ("-", 5), e.Mul: ("*", 6), e.Div: ("/", 6), e.FloorDiv: ("//", 6), e.FloorMod: ("%", 6),
}  # fmt: skip
_UNTYPED_CALLS = {"dp4a", *ops.INTRINSICS, "if_then_else", "address_of", "tvm_access_ptr", "ret"}
_TYPED_CALLS = {*calls.EXTERN_CALLS, *calls.LLVM_CALLS, "reinterpret", "type_annotation"}
_RESERVED = frozenset(["T", "I", "Module", "range", "__debug__", *keyword.kwlist])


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


def _as_literal(expr: e.PrimExpr, other: e.PrimExpr) -> str | None:
    """An int64 constant as a plain number, if it will take its type from the operand beside it."""
    is_implied = isinstance(expr, e.IntImm) and expr.dtype == "int64" and not isinstance(other, e.IntImm)
    return str(ops.as_int(expr)) if is_implied else None


class ExprPrinter:
    """Gives each variable and buffer a name that nothing else in scope has."""

    def __init__(self) -> None:
        self.names: dict[e.PrimExpr | Buffer, str] = {}
        self.taken: dict[str, None] = {}  # in the order of declaration, so that a scope can drop its own
        self.last_suffix: dict[str, int] = {}
        self.function_names: dict[str, str] = {}
        self.reserved: set[str] = set()  # in all scopes

    def unused_name(self, wanted: str) -> str:
        name = base = identifier(wanted)
        count = self.last_suffix.get(base, 0)
        count *= f"{base}_{count}" in self.taken  # carry on from the last, while that is in scope
        while name in self.taken or name in self.reserved:
            name = f"{base}_{(count := count + 1)}"
        self.taken[name], self.last_suffix[base] = None, count
        return name

    def declare(self, item: e.Var | Buffer) -> str:
        self.names[item] = name = self.unused_name(item.name)
        if isinstance(item, Buffer):
            self.names.setdefault(item.data, f"{name}.data")
        return name

    def name(self, item: e.PrimExpr | Buffer) -> str:
        return self.names.get(item) or identifier(getattr(item, "name", "x"))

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
        survives_folding = dtypes.is_number(expr.a.dtype) and ops.binary(kind, expr.a, expr.b) is expr
        counts_bools = kind in (e.Add, e.Sub) and dtypes.is_bool(expr.dtype)  # as `+` or `-`, it would
        a, b = _as_literal(expr.a, expr.b), _as_literal(expr.b, expr.a)
        if survives_folding and kind in _SIGNS and (kind is not e.Div or is_float) and not counts_bools:
            sign, precedence = _SIGNS[kind]
            left = a or self.expr(expr.a, precedence if precedence == _COMPARISON else precedence - 1)
            return f"{left} {sign} {b or self.expr(expr.b, precedence)}", precedence
        name = kind.__name__.lower() if survives_folding and kind in (e.Min, e.Max) else kind.__name__
        return f"T.{name}({a or self.expr(expr.a)}, {b or self.expr(expr.b)})", _ATOM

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
                shortest = float(str(np.dtype(expr.dtype.replace("bfloat16", "float32")).type(expr.value)))
                is_in_range = abs(shortest) <= dtypes.finite_range(expr.dtype)[1]  # or TVM would not read it
                value = shortest if is_in_range and dtypes.round_to(shortest, expr.dtype) == expr.value else expr.value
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
                return self._call(expr)
        return f"T.{type(expr).__name__}({self.exprs(expr.operands)})"

    def _call(self, call: e.Call) -> str:
        op, args, dtype = call.op, call.args, quoted(call.dtype)
        match op, args:
            case "call_function", [e.StringImm(value=name), *rest]:
                return f"Module.{self.function_names.get(name) or identifier(name)}({self.exprs(rest)})"
            case "shuffle", [e.IntImm(value=count), *rest]:
                return f"T.Shuffle([{self.exprs(rest[:count])}], [{self.exprs(rest[count:])}])"
            case "index_map", [e.IntImm(value=count), *rest]:
                return f"T.index_map({self._lambda(['int32'] * count, rest)})"
            case "comm_reducer", _:
                results, identities = args[: len(args) // 2], args[len(args) // 2 :]
                combiner = self._lambda([value.dtype for value in identities] * 2, results)
                return f"T.comm_reducer({combiner}, [{self.exprs(identities)}])"
            case "lambda_parameter", _:
                return self.name(call)
        if op in calls.LLVM_CALLS and calls.starts_with_count(args[1:]):  # or it would be dropped as one
            args = (args[0], ops.const(len(args) - 1, "uint32"), *args[1:])
        if op in _UNTYPED_CALLS or calls.RESULT_TYPES.get(op) == call.dtype:
            return f"T.{op}({self.exprs(args)})"
        is_typed = op in _TYPED_CALLS or (op in calls.RESULT_TYPES and calls.RESULT_TYPES[op] is None)
        function, leading = (op, [dtype]) if is_typed else ("call_intrin", [dtype, quoted(f"tir.{op}")])
        return f"T.{function}({', '.join([*leading, *[self.expr(argument) for argument in args]])})"

    def _lambda(self, types: list[str], results: Iterable[e.PrimExpr]) -> str:
        names = [self.unused_name(f"x{n}") for n in range(len(types))]
        self.names.update({calls.lambda_parameter(n, dtype): names[n] for n, dtype in enumerate(types)})
        text = f"lambda {', '.join(names)}: {tuple_text(map(self.expr, results))}"
        for name in names:
            del self.taken[name]
        return text

    def bounds(self, span: Range, separator: str = ", ") -> str:
        """The start and stop that `Range.between` turns back into `span`."""
        stop = span.extent.a if isinstance(span.extent, e.Sub) and span.extent.b is span.min else span.stop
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
                return f'T.float64("{value}")'
            case Mapping():
                return "{" + ", ".join(f"{self.value(key)}: {self.value(item)}" for key, item in value.items()) + "}"
            case tuple() | list():
                return f"[{', '.join(map(self.value, value))}]"
            case bool() | int() | float() | None:
                return repr(value)
        return quoted(str(value))
