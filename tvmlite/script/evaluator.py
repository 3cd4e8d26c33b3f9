"""Evaluating the expressions of a script.

Python values compute as in Python; once an IR value takes part, the result is IR. A decorated function
is trusted to use its surroundings. Text is data: it reaches only the attributes listed here.
"""

from __future__ import annotations

import ast
import difflib
import inspect
import itertools
import operator
import warnings
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from types import ModuleType, SimpleNamespace, TracebackType
from typing import Any

import numpy as np

from tvmlite import limits
from tvmlite.analysis.annotations import as_data
from tvmlite.error import DiagnosticError, TVMError
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer, BufferRegion
from tvmlite.ir.expr import EQ, GE, GT, LE, LT, NE, Add, And, BufferLoad, Call, FloatImm, IntImm, Or, PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.traversal import subexpressions
from tvmlite.script import statements
from tvmlite.script.budget import Budget, check_bits, check_length, checked_size, too_deep
from tvmlite.script.calls import ModuleName
from tvmlite.script.directives import Decorator, Loop, MetaValue, operand, unwrapped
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
_CALL_STEPS = 10
_IR_COMPARISONS = {ast.Lt: LT, ast.LtE: LE, ast.Gt: GT, ast.GtE: GE, ast.Eq: EQ, ast.NotEq: NE}

SAFE_BUILTINS: dict[str, Any] = {
    **{function.__name__: function for function in (abs, bool, float, int, len, list, max, min, tuple)},
    "enumerate": lambda items, start=0: list(enumerate(_iterated(items), start)),
    "range": statements.serial,
    "reversed": lambda items: _iterated(items)[::-1],
    "sum": lambda items, start=0: sum(_iterated(items), start + 0),
    "zip": lambda *columns: list(zip(*map(_iterated, columns), strict=False)),
}
_NAMESPACE_LABELS = {"tvmlite.script.tir": "T", "tvmlite.script.ir": "I", "tvmlite.script.axis": "T.axis"}
_INSTEAD = {
    "load": "index a buffer, as in A[i]; T.decl_buffer(size, dtype, data=A.data) is a flat view of one",
    "store": "assign to a buffer, as in A[i] = x; T.decl_buffer(size, dtype, data=A.data) is a flat view of one",
    "reduce_axis": "declare the axis inside its block, as in vk = T.axis.reduce(extent, k)",
    **dict.fromkeys(["If", "Then", "Else"], "write Python's `if` and `else`"),
    "While": "write Python's `while`",
    **dict.fromkeys(["break_loop", "continue_loop"], "write Python's `break` or `continue`"),
    "sum": "add up in a loop, with an axis from T.axis.reduce and the first value in `with T.init():`",
}
_SAFE_ATTRIBUTES: dict[type, tuple[str, ...]] = {
    Buffer: ("access_ptr", "data", "dtype", "elem_offset", "name", "scope", "shape", "strides", "vload", "vstore"),
    PrimExpr: ("astype", "dtype", "equal"),
}


@dataclass(frozen=True, eq=False)
class Cell:
    """A scalar that is assigned again, and so lives in a buffer."""

    buffer: Buffer
    widen: Callable[[str], None] | None = None  # asks for a wider type; None if the script declared the type
    may_become_float: bool = False
    on_use: Callable[[], None] | None = None  # set while the buffer is yet to be allocated


@dataclass(frozen=True)
class Stale:
    """The older meaning of a name that Python would have given another value."""

    value: Any
    reason: str
    is_refused: bool = False  # and otherwise a warning


@dataclass(frozen=True)
class Unavailable:
    """What a name stands for when only running the text could tell its value."""

    reason: str


@dataclass(frozen=True)
class _Blame:
    source: Source
    node: ast.AST

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, ValueError | TypeError | OverflowError | RecursionError):
            raise self.source.error_at(self.node, _describe(error)) from None


def is_symbolic(value: object) -> bool:
    return isinstance(value, PrimExpr | BufferRegion)


def _varies(value: object) -> bool:
    return is_symbolic(value) and not isinstance(value, IntImm | FloatImm)


@dataclass(frozen=True)
class Evaluator:
    source: Source
    names: ChainMap[str, Any]
    is_trusted: bool
    budget: Budget
    is_repeated: bool = False  # inside a comprehension, lambda or macro, where steps are counted

    def nested(self, names: Mapping[str, Any] | None = None, *, repeated: bool = False) -> Evaluator:
        return replace(self, names=self.names.new_child(dict(names or {})), is_repeated=self.is_repeated or repeated)

    def blaming(self, node: ast.AST) -> _Blame:
        """A context in which a complaint about a value becomes an error at `node`."""
        return _Blame(self.source, node)

    def __call__(self, node: ast.expr) -> Any:
        return self.value(node, 0)

    def truth(self, node: ast.expr, depth: int = 0) -> Any:
        """The value of a condition, of which it matters only whether it is true."""
        return self.value(node, depth, is_test=True)

    def value(self, node: ast.expr, depth: int, is_test: bool = False) -> Any:
        try:
            if depth > limits.EXPRESSION_DEPTH:
                raise too_deep()
            if self.is_repeated:
                self.budget.spend(1)
            value = self._value(node, depth + 1, is_test)
            if isinstance(value, PrimExpr):
                if checked_size(value) > 1 and isinstance(node, ast.Name):
                    self.budget.spend_on(value)
            elif isinstance(value, int):
                check_bits(value.bit_length())
            elif not self.is_trusted and isinstance(value, tuple | list | dict | str):
                self.budget.spend_on(value)
                value = value if isinstance(node, ast.Name) else as_data(value)  # Python may have given the name
        except DiagnosticError:
            raise
        except Exception as error:  # a script may call any Python function, so anything may come
            raise self.source.error_at(node, _describe(error)) from None
        return value

    def _value(self, node: ast.expr, depth: int, is_test: bool) -> Any:
        match node:
            case ast.Name():
                return self._name(node)
            case ast.Constant():
                return node.value
            case ast.BinOp():
                return arithmetic(node.op, self.value(node.left, depth), self.value(node.right, depth))
            case ast.Attribute():
                return self._attribute(unwrapped(self.value(node.value, depth)), node.attr)
            case ast.Tuple() | ast.List():
                items = self._items(node.elts, depth)
                return tuple(items) if isinstance(node, ast.Tuple) else items
            case ast.Call():
                return self._call(node, depth)
            case ast.Subscript():
                return self._subscript(node, depth)
            case ast.UnaryOp(op=ast.Not()):
                test = operand(self.truth(node.operand, depth))
                return ops.logical_not(test) if is_symbolic(test) else not test
            case ast.UnaryOp():
                return OPERATORS[type(node.op)](operand(self.value(node.operand, depth)))
            case ast.BoolOp():
                values = (self.value(value, depth, is_test) for value in node.values)
                return _connected(isinstance(node.op, ast.And), values, is_test)
            case ast.Compare():
                return _connected(True, self._comparisons(node, depth), is_test=True)
            case ast.IfExp():
                test = self.truth(node.test, depth)
                if is_symbolic(test):
                    return ops.if_then_else(test, self.value(node.body, depth), self.value(node.orelse, depth))
                return self.value(node.body if test else node.orelse, depth)
            case ast.Slice():
                return slice(*[part and self.value(part, depth) for part in (node.lower, node.upper, node.step)])
            case ast.Dict() if all(node.keys):
                entries = zip(filter(None, node.keys), node.values, strict=True)
                return {self.value(key, depth): self.value(value, depth) for key, value in entries}
            case ast.JoinedStr():
                return "".join([self.value(part, depth) for part in node.values])
            case ast.FormattedValue():
                spec = self.value(node.format_spec, depth) if node.format_spec else ""
                if len(spec) > 5:
                    raise ValueError(f"the format {spec!r:.40} is too long")
                value = self.value(node.value, depth)
                return format(value if node.conversion < 0 else f"{{!{node.conversion:c}}}".format(value), spec)
            case ast.ListComp():
                return self.nested(repeated=True)._comprehension(node.elt, node.generators, depth)
            case ast.Lambda():
                return self._lambda(node, depth)
            case ast.Starred():
                raise ValueError("a starred value can only stand in a call, a tuple or a list")
        raise ValueError("this kind of expression is not part of TVMScript")

    def _lambda(self, node: ast.Lambda, depth: int) -> Callable[..., Any]:
        def function(*values: Any, **named: Any) -> Any:
            return self._bound(signature, values, named).value(node.body, depth)

        function.__signature__ = signature = self._signature(node.args)  # type: ignore[attr-defined]
        return function

    def _name(self, node: ast.Name) -> Any:
        name = node.id
        try:
            value = self.names[name]
        except KeyError:
            has_form = name in ops.INTRINSICS or name in statements.__all__
            hint = f"; write T.{name}" if has_form else _nearest(name, self.names)
            raise ValueError(f"undefined name {name!r}{hint}") from None
        if isinstance(value, Unavailable) or (isinstance(value, Stale) and value.is_refused):
            raise ValueError(value.reason)
        if isinstance(value, Stale):
            warnings.warn(f"{self.source.filename}:{self.source.line_of(node)}: {value.reason}", stacklevel=1)
            value = value.value
        if isinstance(value, Cell) and value.on_use:
            value.on_use()
        return BufferLoad(value.buffer, ()) if isinstance(value, Cell) else value

    def _attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, ModuleName):
            return owner.function(name)
        module = owner.__name__ if isinstance(owner, ModuleType) else ""
        if label := _NAMESPACE_LABELS.get(module):
            if name in vars(owner).get("_NAMES", owner.__all__):
                return getattr(owner, name)
            hint = f"; {_INSTEAD[name]}" if name in _INSTEAD else _nearest(name, owner.__all__, f"{label}.")
            raise ValueError(f"{label} has no name {name!r}{hint}")
        if isinstance(owner, Buffer) and name == "view":
            return partial(statements.view, owner)
        if self.is_trusted or (module == "tvmlite.script.relax" and not name.startswith("_")):
            return getattr(owner, name)
        allowed = [field for kind, fields in _SAFE_ATTRIBUTES.items() if isinstance(owner, kind) for field in fields]
        allowed += vars(owner) if isinstance(owner, SimpleNamespace) else ()
        if name not in allowed:
            kind = type(owner).__name__
            raise ValueError(f"this {kind} has no attribute {name!r} that a script can use{_nearest(name, allowed)}")
        return getattr(owner, name)

    def _items(self, nodes: Iterable[ast.expr], depth: int) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            items += (
                _iterated(self.value(node.value, depth)) if isinstance(node, ast.Starred) else [self.value(node, depth)]
            )
            check_length(len(items))
        return items

    def _call(self, node: ast.Call, depth: int) -> Any:
        function, arguments = self.value(node.func, depth), [*map(unwrapped, self._items(node.args, depth))]
        keywords: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.value(keyword.value, depth)
            keywords.update(value if keyword.arg is None else {keyword.arg: value})
        _check_for_slips(function, arguments)
        if not self.is_trusted and (
            "key" in keywords
            or (isinstance(function, Decorator) and any(map(callable, [*arguments, *keywords.values()])))
        ):
            raise ValueError("text cannot hand a function to this call")
        match arguments:
            case [Loop() as loop] if function in (reversed, SAFE_BUILTINS["reversed"]):
                return loop.backwards()
        if any(isinstance(value, Loop) for value in arguments) and function in SAFE_BUILTINS.values():
            arguments = [_iterated(value) if isinstance(value, Loop) else value for value in arguments]
            self.budget.spend_on(arguments)
        return function(*arguments, **keywords)

    def _subscript(self, node: ast.Subscript, depth: int) -> Any:
        owner, key = unwrapped(self.subscripted(node, depth)), unwrapped(self.value(node.slice, depth))
        key = tuple(map(unwrapped, key)) if isinstance(key, tuple) else key
        if isinstance(owner, Var) and owner.dtype == "handle":
            raise ValueError(f"{owner} is a handle; index the buffer that T.match_buffer({owner}, shape, dtype) gives")
        if isinstance(owner, list | tuple | np.ndarray) and any(map(_varies, key if isinstance(key, tuple) else [key])):
            raise ValueError(
                f"a Python {type(owner).__name__} is gone when the program runs, so its index must be constant; "
                "use a T.Buffer parameter, T.alloc_buffer or T.allocate_const"
            )
        return owner[key]

    def subscripted(self, node: ast.Subscript, depth: int = 0) -> Any:
        """What `node` indexes."""
        inner, indices = node.value, [node.slice]
        while isinstance(inner, ast.Subscript):
            indices.insert(0, inner.slice)
            inner = inner.value
        if len(indices) > 1 and isinstance(inner, ast.Name) and isinstance(self.names.get(inner.id), Buffer):
            joined = ", ".join(str(self.value(index, depth)) for index in indices)
            raise ValueError(f"all of a buffer's indices go in one pair of brackets: {inner.id}[{joined}]")
        return self.value(node.value, depth)

    def _comparisons(self, node: ast.Compare, depth: int) -> Iterator[Any]:
        left = self.value(node.left, depth)
        for relation, right_node in zip(node.ops, node.comparators, strict=True):
            right, kind = self.value(right_node, depth), _IR_COMPARISONS.get(type(relation))
            if kind and (is_symbolic(left) or is_symbolic(right)):
                yield ops.binary(kind, operand(left), operand(right))
            elif is_symbolic(left) and isinstance(relation, ast.In | ast.NotIn):
                found = ops.any_of(ops.equal(left, item) for item in _iterated(right))
                yield found if isinstance(relation, ast.In) else ops.logical_not(found)
            else:
                yield OPERATORS[type(relation)](left, right)
            left = right

    def _comprehension(self, element: ast.expr, clauses: list[ast.comprehension], depth: int) -> list[Any]:
        if not clauses:
            return [self.value(element, depth)]
        results = []
        for item in _iterated(self.value(clauses[0].iter, depth)):
            self.budget.spend(1)
            for target, value in unpacked(clauses[0].target, item):
                if not isinstance(target, ast.Name):
                    raise ValueError("a comprehension binds plain names")
                self.names[target.id] = value
            if all(_decided(self.value(test, depth)) for test in clauses[0].ifs):
                results += self._comprehension(element, clauses[1:], depth)
                check_length(len(results))
        return results

    def with_arguments(self, parameters: ast.arguments, values: tuple[Any, ...], named: Mapping[str, Any]) -> Evaluator:
        """The evaluator for the body of a macro or helper that is called with these arguments."""
        return self._bound(self._signature(parameters), values, named)

    def _bound(self, signature: inspect.Signature, values: tuple[Any, ...], named: Mapping[str, Any]) -> Evaluator:
        self.budget.spend(_CALL_STEPS + len(signature.parameters))
        try:
            bound = signature.bind(*values, **named)
        except TypeError as error:
            raise TypeError(f"{error}; the parameters are ({', '.join(signature.parameters)})") from None
        bound.apply_defaults()
        return self.nested(bound.arguments, repeated=True)

    def _signature(self, node: ast.arguments) -> inspect.Signature:
        kinds, empty = inspect.Parameter, inspect.Parameter.empty
        defaults = [None] * (len(node.args) - len(node.defaults)) + node.defaults
        rows = [
            *zip(node.args, itertools.repeat(kinds.POSITIONAL_OR_KEYWORD), defaults),
            (node.vararg, kinds.VAR_POSITIONAL, None),
            *zip(node.kwonlyargs, itertools.repeat(kinds.KEYWORD_ONLY), node.kw_defaults),
            (node.kwarg, kinds.VAR_KEYWORD, None),
        ]
        return inspect.Signature(
            [kinds(name.arg, kind, default=self(value) if value else empty) for name, kind, value in rows if name]
        )


def parameters_of(node: ast.arguments) -> list[ast.arg]:
    return [*node.args, *node.kwonlyargs, *filter(None, [node.vararg, node.kwarg])]


def _check_for_slips(function: Any, arguments: list[Any]) -> None:
    if isinstance(function, Buffer):
        raise ValueError(f"a buffer is indexed with square brackets: {function.name}[{_listed(arguments)}]")
    if isinstance(function, PrimFunc):
        raise ValueError("a function calls another of its own module as Module.name(...); to share code, use @T.macro")
    match arguments:
        case [Buffer(name=name)] if function is len:
            raise ValueError(f"a buffer has no len; write {name}.shape[0]")
        case [Buffer() | BufferRegion()] if function in (sum, SAFE_BUILTINS["sum"], min, max):
            raise ValueError(f"a buffer is reduced one element at a time; {_INSTEAD['sum']}")
    is_numeric = any(function is f for f in (min, max, int, float, bool, round))
    if (is_numeric or getattr(function, "__module__", "") == "math" or type(function).__name__ == "ufunc") and any(
        map(_varies, arguments)
    ):
        name = {"int": "int32", "float": "float32"}.get(function.__name__, function.__name__)
        name = {"maximum": "max", "minimum": "min"}.get(name, name)
        raise ValueError(
            f"Python's {function.__name__} cannot see a value of the program; write T.{name}({_listed(arguments)})"
        )


def _listed(values: list[Any]) -> str:
    return f"{', '.join(map(str, values)):.200}"


def _decided(test: Any) -> bool:
    if is_symbolic(test) and not isinstance(test, IntImm):
        raise ValueError("a comprehension runs while the script is parsed, so its condition must be constant")
    return bool(test)


def _describe(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "this calls itself without end, or is nested too deeply"
    return str(error) if isinstance(error, ValueError | TypeError | TVMError) else f"{type(error).__name__}: {error}"


def unpacked(target: ast.expr, value: Any) -> Iterator[tuple[ast.expr, Any]]:
    """Pair the parts of a target such as `a, (b, *c)` with their values."""
    if not isinstance(target, ast.Tuple | ast.List):
        yield target, value
        return
    if isinstance(value, MetaValue) and isinstance(value.value, tuple | list):
        value = [MetaValue(item) for item in value.value]
    parts, values = list(target.elts), list(value) if isinstance(value, tuple | list) else [value]
    for n, part in enumerate(parts):
        if isinstance(part, ast.Starred) and (count := len(values) - len(parts) + 1) >= 0:
            parts[n], values[n : n + count] = part.value, [values[n : n + count]]
            break
    if len(values) != len(parts):
        raise ValueError(f"there are {len(parts)} name(s) for {len(values)} value(s)")
    for part, item in zip(parts, values, strict=True):
        yield from unpacked(part, item)


def arithmetic(sign: ast.operator, a: Any, b: Any) -> Any:
    a, b = operand(a), operand(b)
    if isinstance(a, int) and isinstance(b, int) and isinstance(sign, ast.Pow | ast.LShift):
        check_bits(b if isinstance(sign, ast.LShift) else (a.bit_length() - 1) * b * (abs(a) > 1))
    for items, count in ((a, b), (b, a)):
        if isinstance(items, str | tuple | list):
            if isinstance(sign, ast.Mod):
                raise ValueError("use an f-string to format text")
            if isinstance(sign, ast.Mult) and isinstance(count, int | IntImm):
                check_length(len(items) * int(count))
    if isinstance(sign, ast.Add) and ops.is_truth(a) and ops.is_truth(b) and not (_is_element(a) and _is_element(b)):
        a = ops.counted(a) if is_symbolic(a) or is_symbolic(b) else a
    result = OPERATORS[type(sign)](a, b)
    if isinstance(result, tuple | list | str):
        check_length(len(result))
    return result


def _is_element(value: Any) -> bool:
    """The sum of arrays' bools is their `or`, as in NumPy. Any other bools are counted, as in Python."""
    return isinstance(value, Add) or (
        isinstance(value, BufferLoad) and bool(value.indices or value.buffer.scope() != "local")
    )


def _connected(is_and: bool, values: Iterable[Any], is_test: bool) -> Any:
    """`and` or `or` over values that are evaluated only until a Python value decides."""
    symbolic, last = [], None
    for last in values:
        if is_symbolic(last):
            symbolic.append(operand(last))
        elif bool(last) != is_and:
            break
    if not symbolic:
        return last
    if not is_symbolic(last):
        symbolic.append(last if isinstance(last, int | float) else bool(last))
    if is_test or all(map(ops.is_truth, symbolic)):
        return reduce(lambda a, b: ops.binary(And if is_and else Or, a, b), symbolic)
    if any(isinstance(part, Call) and part.is_opaque for part in subexpressions(*symbolic[:-1])):
        raise ValueError("`and` or `or` on numbers would make this call twice; give its result a name first")
    return reduce(lambda b, a: ops.if_then_else(a, *((b, a) if is_and else (a, b))), reversed(symbolic))


def _iterated(value: Any) -> list[Any]:
    if isinstance(value, Loop) and any(is_symbolic(x) and not isinstance(x, IntImm) for x in (value.start, value.stop)):
        raise ValueError("a comprehension runs while the script is parsed, so its range must be constant")
    items = list(itertools.islice(unwrapped(value), limits.SEQUENCE_LENGTH + 1))
    check_length(len(items))
    return items


def _nearest(name: str, known: Iterable[str], prefix: str = "") -> str:
    near = difflib.get_close_matches(name[:80], list(itertools.islice(known, 2000)), n=1, cutoff=0.7)
    return f"; did you mean {prefix}{near[0]}?" if near else ""
