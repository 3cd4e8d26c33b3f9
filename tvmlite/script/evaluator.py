"""Evaluating the expressions of a script.

Python values compute as in Python; once an IR value takes part, the result is IR. A decorated function
is trusted to use its surroundings. Text is data: it reaches only the attributes listed here.
"""

from __future__ import annotations

import ast
import difflib
import itertools
import operator
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from types import ModuleType, SimpleNamespace
from typing import Any

from tvmlite import limits
from tvmlite.error import DiagnosticError
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer, BufferRegion
from tvmlite.ir.expr import EQ, GE, GT, LE, LT, NE, And, BufferLoad, IntImm, Or, PrimExpr
from tvmlite.script import statements
from tvmlite.script.directives import Directive, Loop
from tvmlite.script.syntax import Source

OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow,
    ast.LShift: operator.lshift, ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor,
    ast.UAdd: operator.pos, ast.USub: operator.neg, ast.Invert: operator.invert,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Is: operator.is_, ast.IsNot: operator.is_not,
    ast.In: lambda item, items: item in items, ast.NotIn: lambda item, items: item not in items,
}  # fmt: skip
_IR_COMPARISONS = {ast.Lt: LT, ast.LtE: LE, ast.Gt: GT, ast.GtE: GE, ast.Eq: EQ, ast.NotEq: NE}

SAFE_BUILTINS: dict[str, Any] = {
    **{function.__name__: function for function in (abs, bool, float, int, len, list, max, min, tuple)},
    "range": statements.serial,
}
_SAFE_ATTRIBUTES: dict[type, tuple[str, ...]] = {
    Buffer: ("access_ptr", "data", "dtype", "elem_offset", "name", "scope", "shape", "strides", "vload", "vstore"),
    PrimExpr: ("astype", "dtype", "equal"),
}


@dataclass(frozen=True, eq=False)
class Cell:
    """A scalar that is assigned again, and so lives in a buffer."""

    buffer: Buffer


@dataclass
class Budget:
    steps: int = limits.EVALUATION_STEPS


def is_symbolic(value: object) -> bool:
    return isinstance(value, PrimExpr | BufferRegion)


@dataclass(frozen=True)
class Evaluator:
    source: Source
    names: ChainMap[str, Any]
    is_trusted: bool
    budget: Budget
    is_repeated: bool = False  # inside a comprehension, lambda or macro, where steps are counted

    def nested(self, names: Mapping[str, Any] | None = None, *, repeated: bool = False) -> Evaluator:
        return replace(self, names=self.names.new_child(dict(names or {})), is_repeated=self.is_repeated or repeated)

    def __call__(self, node: ast.expr, depth: int = 0) -> Any:
        try:
            self.budget.steps -= self.is_repeated
            if self.budget.steps < 0:
                raise ValueError(f"evaluating this takes more than the limit of {limits.EVALUATION_STEPS:,} steps")
            value = None if depth > limits.EXPRESSION_DEPTH else self._value(node, depth + 1)
            if max(depth, value.depth if isinstance(value, PrimExpr) else 0) > limits.EXPRESSION_DEPTH:
                raise ValueError(f"this expression is deeper than the limit of {limits.EXPRESSION_DEPTH:,} operations")
        except DiagnosticError:
            raise
        except Exception as error:  # a script may call any Python function, so anything may come
            raise self.source.error_at(node, describe(error)) from None
        return value

    def _value(self, node: ast.expr, depth: int) -> Any:
        match node:
            case ast.Name():
                return self._name(node.id)
            case ast.Constant():
                return node.value
            case ast.BinOp():
                return arithmetic(node.op, self(node.left, depth), self(node.right, depth))
            case ast.Attribute():
                return self._attribute(self(node.value, depth), node.attr)
            case ast.Tuple() | ast.List():
                items = self._items(node.elts, depth)
                return tuple(items) if isinstance(node, ast.Tuple) else items
            case ast.Call():
                return self._call(node, depth)
            case ast.Subscript():
                return self._subscript(node, depth)
            case ast.UnaryOp(op=ast.Not()):
                operand = self(node.operand, depth)
                return ops.logical_not(operand) if is_symbolic(operand) else not operand
            case ast.UnaryOp():
                return OPERATORS[type(node.op)](_operand(self(node.operand, depth)))
            case ast.BoolOp():
                return _connected(isinstance(node.op, ast.And), (self(value, depth) for value in node.values))
            case ast.Compare():
                return _connected(True, self._comparisons(node, depth))
            case ast.IfExp():
                test = self(node.test, depth)
                if is_symbolic(test):
                    return ops.if_then_else(test, self(node.body, depth), self(node.orelse, depth))
                return self(node.body if test else node.orelse, depth)
            case ast.Slice():
                return slice(*[part and self(part, depth) for part in (node.lower, node.upper, node.step)])
            case ast.Dict():
                return {
                    self(key, depth): self(value, depth)
                    for key, value in zip(node.keys, node.values, strict=True)
                    if key
                }
            case ast.JoinedStr():
                return _sized("".join([self(part, depth) for part in node.values]))
            case ast.FormattedValue(format_spec=ast.Constant(value=str(spec))):
                if len(spec) > 5:
                    raise ValueError(f"the format {spec!r:.40} is too long")
                return format(self(node.value, depth), spec)
            case ast.ListComp():
                return self.nested(repeated=True)._comprehension(node.elt, node.generators, depth)
            case ast.Lambda():
                return lambda *values, **named: self.with_arguments(node.args, values, named)(node.body, depth)
        raise ValueError("a starred value can only stand in a call, a tuple or a list")

    def _name(self, name: str) -> Any:
        if name not in self.names:
            raise ValueError(f"undefined name {name!r}{_nearest(name, self.names)}")
        value = self.names[name]
        return BufferLoad(value.buffer, ()) if isinstance(value, Cell) else value

    def _attribute(self, owner: Any, name: str) -> Any:
        is_namespace = isinstance(owner, ModuleType) and owner.__name__.startswith("tvmlite.script.")
        if self.is_trusted and not is_namespace:
            return getattr(owner, name)
        kinds = [names for kind, names in _SAFE_ATTRIBUTES.items() if isinstance(owner, kind)]
        allowed = (
            owner.__all__
            if is_namespace
            else vars(owner)
            if isinstance(owner, SimpleNamespace)
            else kinds[0]
            if kinds
            else ()
        )
        if name not in allowed:
            label = (
                {"tir": "T", "ir": "I", "axis": "T.axis"}.get(owner.__name__.rpartition(".")[2], "this")
                if is_namespace
                else f"this {type(owner).__name__}"
            )
            raise ValueError(f"{label} has no attribute {name!r} that a script can use{_nearest(name, allowed)}")
        return getattr(owner, name)

    def _items(self, nodes: Iterable[ast.expr], depth: int) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            items += _iterated(self(node.value, depth)) if isinstance(node, ast.Starred) else [self(node, depth)]
            _sized(items)
        return items

    def _call(self, node: ast.Call, depth: int) -> Any:
        function, arguments, keywords = self(node.func, depth), self._items(node.args, depth), {}
        for keyword in node.keywords:
            value = self(keyword.value, depth)
            keywords.update(value if keyword.arg is None else {keyword.arg: value})
        if any(function is f for f in (min, max, int, float, bool)) and any(
            is_symbolic(a) and not isinstance(a, IntImm) for a in arguments
        ):
            name = {"int": "int32", "float": "float32"}.get(function.__name__, function.__name__)
            raise ValueError(
                f"Python's {function.__name__} cannot see a value of the program; write T.{name}({', '.join(map(str, arguments))})"
            )
        if isinstance(function, Buffer):
            raise ValueError(
                f"a buffer is indexed with square brackets: {function.name}[{', '.join(map(str, arguments))}]"
            )
        return function(*arguments, **keywords)

    def _subscript(self, node: ast.Subscript, depth: int) -> Any:
        return self.subscripted(node, depth)[self(node.slice, depth)]

    def subscripted(self, node: ast.Subscript, depth: int = 0) -> Any:
        """What `node` indexes."""
        inner, indices = node.value, [node.slice]
        while isinstance(inner, ast.Subscript):
            inner, indices = inner.value, [inner.slice, *indices]
        if len(indices) > 1 and isinstance(inner, ast.Name) and isinstance(self.names.get(inner.id), Buffer):
            joined = ", ".join(str(self(index, depth)) for index in indices)
            raise ValueError(f"all of a buffer's indices go in one pair of brackets: {inner.id}[{joined}]")
        return self(node.value, depth)

    def _comparisons(self, node: ast.Compare, depth: int) -> Iterator[Any]:
        left = self(node.left, depth)
        for relation, right_node in zip(node.ops, node.comparators, strict=True):
            right, kind = self(right_node, depth), _IR_COMPARISONS.get(type(relation))
            if kind and (is_symbolic(left) or is_symbolic(right)):
                yield ops.binary(kind, left, right)
            elif is_symbolic(left) and isinstance(relation, ast.In | ast.NotIn):
                found = ops.any_of(ops.equal(left, item) for item in _iterated(right))
                yield found if isinstance(relation, ast.In) else ops.logical_not(found)
            else:
                yield OPERATORS[type(relation)](left, right)
            left = right

    def _comprehension(self, element: ast.expr, clauses: list[ast.comprehension], depth: int) -> list[Any]:
        if not clauses:
            return [self(element, depth)]
        results = []
        for item in _iterated(self(clauses[0].iter, depth)):
            self.budget.steps -= 1
            for target, value in unpacked(clauses[0].target, item):
                if not isinstance(target, ast.Name):
                    raise ValueError("a comprehension binds plain names")
                self.names[target.id] = value
            if all(self(test, depth) for test in clauses[0].ifs):
                results += self._comprehension(element, clauses[1:], depth)
                _sized(results)
        return results

    def with_arguments(self, signature: ast.arguments, values: tuple[Any, ...], named: Mapping[str, Any]) -> Evaluator:
        """The evaluator for the body of a lambda or macro that is called with these arguments."""
        names = [parameter.arg for parameter in signature.args]
        bound = {
            name: self(default) for name, default in zip(reversed(names), reversed(signature.defaults), strict=False)
        }
        bound.update(zip(names, values, strict=False), **named)
        if bound.keys() != set(names) or (len(values) > len(names) and not signature.vararg):
            raise ValueError(f"expected the arguments ({', '.join(names)}), but got {len(values) + len(named)}")
        if signature.vararg:
            bound[signature.vararg.arg] = values[len(names) :]
        return self.nested(bound, repeated=True)


def describe(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "this calls itself without end"
    return str(error) if isinstance(error, ValueError | TypeError) else f"{type(error).__name__}: {error}"


def unpacked(target: ast.expr, value: Any) -> Iterator[tuple[ast.expr, Any]]:
    """Pair the parts of a target such as `a, (b, c)` with their values."""
    if not isinstance(target, ast.Tuple | ast.List):
        yield target, value
        return
    values = value if isinstance(value, tuple | list) else [value]
    if len(values) != len(target.elts):
        raise ValueError(f"there are {len(target.elts)} name(s) for {len(values)} value(s)")
    for part, item in zip(target.elts, values, strict=True):
        yield from unpacked(part, item)


def arithmetic(sign: ast.operator, a: Any, b: Any) -> Any:
    a, b = _operand(a), _operand(b)
    if isinstance(a, int) and isinstance(b, int):
        bits = {ast.Pow: a.bit_length() * b * (abs(a) > 1), ast.LShift: b, ast.Mult: a.bit_length() + b.bit_length()}
        if bits.get(type(sign), 0) > limits.CONSTANT_BITS:
            raise ValueError(f"this constant has more than the limit of {limits.CONSTANT_BITS:,} bits")
    for items, count in ((a, b), (b, a)):
        if isinstance(items, str | tuple | list):
            if isinstance(sign, ast.Mod):
                raise ValueError("use an f-string to format text")
            if isinstance(sign, ast.Mult) and isinstance(count, int | IntImm):
                _sized(range(min(len(items) * int(count), limits.SEQUENCE_LENGTH + 1)))
    return _sized(OPERATORS[type(sign)](a, b))


def _operand(value: Any) -> Any:
    if isinstance(value, Buffer):
        raise ValueError(f"{value.name} is a whole buffer; compute on one element at a time, as in {value.name}[i]")
    if isinstance(value, Directive):
        raise ValueError(f"this is no value; use it {value.usage}")
    return value.as_expr() if isinstance(value, BufferRegion) else value


def _connected(is_and: bool, values: Iterable[Any]) -> Any:
    """`and` or `or` over values that are evaluated only until a Python value decides."""
    symbolic, last = [], None
    for last in values:
        if is_symbolic(last):
            symbolic.append(last)
        elif bool(last) != is_and:
            return ops.const(not is_and) if symbolic else last
    return reduce(lambda a, b: ops.binary(And if is_and else Or, a, b), symbolic) if symbolic else last


def _iterated(value: Any) -> list[Any]:
    if isinstance(value, Loop) and any(is_symbolic(x) and not isinstance(x, IntImm) for x in (value.start, value.stop)):
        raise ValueError("a comprehension runs while the script is parsed, so its range must be constant")
    items: list[Any] = _sized(list(itertools.islice(value, limits.SEQUENCE_LENGTH + 1)))
    return items


def _sized(value: Any) -> Any:
    if isinstance(value, str | tuple | list | range) and len(value) > limits.SEQUENCE_LENGTH:
        raise ValueError(f"this is longer than the limit of {limits.SEQUENCE_LENGTH:,} items")
    return value


def _nearest(name: str, known: Iterable[str]) -> str:
    near = difflib.get_close_matches(name[:80], list(known), n=1)
    return f"; did you mean {near[0]!r}?" if near else ""
