"""What the statement-like names of `T` return. They only describe; the parser acts on them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from tvmlite import limits
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer, BufferRegion, Range
from tvmlite.ir.expr import PrimExpr, Var
from tvmlite.ir.stmt import AxisKind, ForKind, Stmt

V = TypeVar("V")

_made: ContextVar[list[Any] | None] = ContextVar("made", default=None)


@contextmanager
def collecting() -> Iterator[list[Any]]:
    """The statements that are made meanwhile, by whatever Python code."""
    made: list[Any] = []
    token = _made.set(made)
    try:
        yield made
    finally:
        _made.reset(token)


def emitted(statement: V) -> V:
    if (made := _made.get()) is not None:
        made.append(statement)
    return statement


class Decorator:
    """It reads the source of the Python function that it is given, so text may never give it one."""


class Directive:
    usage = "on a line of its own"


@dataclass(frozen=True, eq=False)
class Loop(Directive):
    usage = "in `for i in ...:`"
    start: Any
    stop: Any
    step: Any = 1
    kind: ForKind = ForKind.SERIAL
    thread: str | None = None
    annotations: Mapping[str, Any] = field(default_factory=dict)

    def __iter__(self) -> Iterator[int]:
        """In a comprehension, a loop runs while the script is parsed."""
        values = range(self.start, self.stop, self.step)
        if len(values[: limits.SEQUENCE_LENGTH + 1]) > limits.SEQUENCE_LENGTH:
            raise ValueError(f"this range is longer than the limit of {limits.SEQUENCE_LENGTH:,} items")
        return iter(values)

    def backwards(self) -> Loop:
        last = self.start + (-((self.start - self.stop) // self.step) - 1) * self.step
        return replace(self, start=last, stop=self.start - self.step, step=-self.step)


@dataclass(frozen=True, eq=False)
class Grid(Directive):
    usage = "in `for i, j in T.grid(...):`"
    loops: tuple[Loop, ...]


@dataclass(frozen=True, eq=False)
class OpenBlock(Directive):
    usage = 'as `with T.block("name"):`'
    name: str


class OpenInit(Directive):
    usage = "as `with T.init():`"


@dataclass(frozen=True, eq=False)
class Axis(Directive):
    usage = "as `vi = T.axis...`"
    kind: AxisKind
    domain: Range | None  # None: that of the loop it is bound to
    value: PrimExpr


@dataclass(frozen=True, eq=False)
class BlockPart(Directive):
    """T.reads, T.writes, T.where or T.block_attr."""

    name: str
    value: Any


@dataclass(frozen=True, eq=False)
class FuncAttrs(Directive):
    attrs: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class NewBuffer(Directive):
    """A buffer that waits for its name."""

    usage = "as `A = T...(shape, dtype)`"
    options: Mapping[str, Any]  # of decl_buffer
    role: str  # "type", "scratch", "match" or "view"
    source: Var | BufferRegion | None = None


@dataclass(frozen=True, eq=False)
class NewVar(Directive):
    """A variable that waits for its name: a symbol, or with a value, a let."""

    usage = "as `n = T.int32()`"
    dtype: str | None
    value: PrimExpr | None = None
    thread: str | None = None


@dataclass(frozen=True, eq=False)
class Launch(Directive):
    usage = 'as `tx = T.launch_thread("threadIdx.x", extent)`'
    thread: Var | str
    extent: PrimExpr


@dataclass(frozen=True, eq=False)
class Scope(Directive):
    """A statement around the body of a `with`, or else around the rest of the enclosing statements."""

    wrap: Callable[[Stmt], Stmt]
    value: Var | Buffer | None = None


@dataclass(frozen=True, eq=False)
class MetaValue(Directive):
    """A value that a name stands for while parsing, with no let."""

    usage = "as `x = T.meta_var(...)`"
    value: Any


def unwrapped(value: Any) -> Any:
    """`T.meta_var` matters only to an assignment, but a helper may return one anywhere."""
    return value.value if isinstance(value, MetaValue) else value


def operand(value: Any) -> Any:
    """`value`, if it is something to compute with."""
    value = unwrapped(value)
    if isinstance(value, Buffer):
        raise ValueError(f"{value.name} is a whole buffer; compute on one element at a time, as in {value.name}[i]")
    if isinstance(value, Directive):
        raise ValueError(f"this is no value; use this {value.usage}")
    return value.as_expr() if isinstance(value, BufferRegion) else value


def plain_attrs(attrs: Any) -> dict[str, Any]:
    """Attributes with constants as Python values, so that `True` and `T.bool(True)` are one thing."""
    if not isinstance(attrs, Mapping) or not all(isinstance(key, str) for key in attrs):
        raise TypeError('attributes are a dict with text keys, such as {"name": 1}')
    return {key: plain_value(value) for key, value in attrs.items()}


def plain_value(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [plain_value(item) for item in value]
    if isinstance(value, Mapping):
        return plain_attrs(value)
    if value is None or isinstance(value, str | int | float):
        return value
    expr = value.data if isinstance(value, Buffer) else ops.convert(value)
    if not isinstance(constant := getattr(expr, "value", None), str | int | float):
        return expr
    return bool(constant) if expr.dtype == "bool" else constant
