"""Expressions.

Expressions are interned: two that are built alike are one object. So `is` compares structure, any
expression can key a dictionary, and a repeated subexpression is stored and analysed once.

The classes here take operands as they are. The operators and the functions in `ops` also convert
Python numbers, match types and fold constants.
"""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias, TypeVar, cast, dataclass_transform
from weakref import WeakValueDictionary

from tvmlite.error import InvalidIRError
from tvmlite.ir import dtypes
from tvmlite.ir.node import Node, cached_attribute

if TYPE_CHECKING:
    from tvmlite.ir.buffer import Buffer

Operand: TypeAlias = "PrimExpr | int | float"
C = TypeVar("C")

_interned: WeakValueDictionary[tuple[object, ...], Any] = WeakValueDictionary()
_recent: deque[PrimExpr] = deque(maxlen=256)  # kept alive, since one analysis often builds what the last one dropped


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def node(cls: type[C]) -> type[C]:
    """Declare an IR node: a frozen record that is compared by identity."""
    return dataclass(frozen=True, eq=False, repr=False, init=getattr(cls, "has_identity", True))(cls)


class PrimExpr(Node):
    """A value: a number, a vector of numbers, a pointer or a string."""

    has_identity: ClassVar[bool] = False
    __array_ufunc__: ClassVar[None] = None  # NumPy scalars defer to our reflected operators
    __match_args__: ClassVar[tuple[str, ...]] = ()  # the names of the fields
    if TYPE_CHECKING:

        @property
        def dtype(self) -> str: ...

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        """Interns here, since a metaclass would slow every `isinstance`."""
        if cls.has_identity:
            return object.__new__(cls)
        arguments = cls.canonical(*arguments, **keywords)
        key = (cls, *arguments)
        if cls is FloatImm or cls is StringImm:  # -0.0 equals 0.0, and text from data equals any other
            key = (cls, arguments[0], arguments[1].hex() if cls is FloatImm else type(arguments[0]))
        found: Self | None = _interned.get(key)
        return cls._made(key, dict(zip(cls.__match_args__, arguments, strict=True))) if found is None else found

    @classmethod
    def _made(cls, key: tuple[object, ...], fields: dict[str, Any]) -> Self:
        made = object.__new__(cls)
        object.__setattr__(made, "__dict__", fields)
        made.__post_init__()
        _recent.append(made)
        return cast(Self, _interned.setdefault(key, made))

    def __post_init__(self) -> None:
        """Notes the facts that follow from the fields."""

    @classmethod
    def canonical(cls, *arguments: Any, **keywords: Any) -> tuple[Any, ...]:
        """The constructor's arguments, checked and in the form that is stored."""
        return (*arguments, *keywords.values())

    @property
    def operands(self) -> tuple[PrimExpr, ...]:
        return ()

    def with_operands(self, operands: Sequence[PrimExpr]) -> PrimExpr:
        return type(self)(*operands)

    @cached_attribute
    def vars(self) -> frozenset[Var]:
        """The variables in this expression."""
        return frozenset().union(*[operand.vars for operand in self.operands])

    @cached_attribute
    def is_pure(self) -> bool:
        """Whether the value depends on variables alone: no load and no opaque call."""
        return all([operand.is_pure for operand in self.operands])

    @cached_attribute
    def depth(self) -> int:
        return 1 + max([operand.depth for operand in self.operands], default=0)

    @property
    def is_choice(self) -> bool:
        """Whether the operands are a condition and two values to choose between."""
        return isinstance(self, Select) or (isinstance(self, Call) and self.op == "if_then_else")

    def _note_facts(self) -> None:
        """Work these out as the tree grows. Asked of a deep one later, they would recurse too far."""
        self.__dict__.update(vars=self.vars, is_pure=self.is_pure, depth=self.depth)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple([getattr(self, f.name) for f in fields(self)])  # type: ignore[arg-type]

    def __bool__(self) -> bool:
        raise InvalidIRError(
            f"`{self}` has no truth value until the program runs; "
            "use all(a, b), any(a, b), if_then_else(c, a, b), max(a, b) or min(a, b) from T or te"
        )

    def astype(self, dtype: str) -> PrimExpr:
        return ops.cast(self, dtype)

    def equal(self, other: Operand) -> PrimExpr:
        return ops.equal(self, other)

    # fmt: off
    __hash__: ClassVar[Any] = object.__hash__
    def __add__(self, other: Operand) -> PrimExpr: return ops.binary(Add, self, other)
    def __radd__(self, other: Operand) -> PrimExpr: return ops.add(other, self)
    def __sub__(self, other: Operand) -> PrimExpr: return ops.subtract(self, other)
    def __rsub__(self, other: Operand) -> PrimExpr: return ops.subtract(other, self)
    def __mul__(self, other: Operand) -> PrimExpr: return ops.binary(Mul, self, other)
    def __rmul__(self, other: Operand) -> PrimExpr: return ops.multiply(other, self)
    def __truediv__(self, other: Operand) -> PrimExpr: return ops.true_divide(self, other)
    def __rtruediv__(self, other: Operand) -> PrimExpr: return ops.true_divide(other, self)
    def __floordiv__(self, other: Operand) -> PrimExpr: return ops.floordiv(self, other)
    def __rfloordiv__(self, other: Operand) -> PrimExpr: return ops.floordiv(other, self)
    def __mod__(self, other: Operand) -> PrimExpr: return ops.floormod(self, other)
    def __rmod__(self, other: Operand) -> PrimExpr: return ops.floormod(other, self)
    def __pow__(self, other: Operand) -> PrimExpr: return ops.power(self, other)
    def __rpow__(self, other: Operand) -> PrimExpr: return ops.power(other, self)
    def __neg__(self) -> PrimExpr: return ops.negate(self)
    def __pos__(self) -> PrimExpr: return self
    def __abs__(self) -> PrimExpr: return ops.intrinsic("abs", self)
    def __invert__(self) -> PrimExpr: return ops.intrinsic("bitwise_not", self)
    def __and__(self, other: Operand) -> PrimExpr: return ops.intrinsic("bitwise_and", self, other)
    def __rand__(self, other: Operand) -> PrimExpr: return ops.intrinsic("bitwise_and", other, self)
    def __or__(self, other: Operand) -> PrimExpr: return ops.intrinsic("bitwise_or", self, other)
    def __ror__(self, other: Operand) -> PrimExpr: return ops.intrinsic("bitwise_or", other, self)
    def __xor__(self, other: Operand) -> PrimExpr: return ops.intrinsic("bitwise_xor", self, other)
    def __rxor__(self, other: Operand) -> PrimExpr: return ops.intrinsic("bitwise_xor", other, self)
    def __lshift__(self, other: Operand) -> PrimExpr: return ops.intrinsic("shift_left", self, other)
    def __rlshift__(self, other: Operand) -> PrimExpr: return ops.intrinsic("shift_left", other, self)
    def __rshift__(self, other: Operand) -> PrimExpr: return ops.intrinsic("shift_right", self, other)
    def __rrshift__(self, other: Operand) -> PrimExpr: return ops.intrinsic("shift_right", other, self)
    def __lt__(self, other: Operand) -> PrimExpr: return ops.binary(LT, self, other)
    def __le__(self, other: Operand) -> PrimExpr: return ops.binary(LE, self, other)
    def __gt__(self, other: Operand) -> PrimExpr: return ops.binary(GT, self, other)
    def __ge__(self, other: Operand) -> PrimExpr: return ops.binary(GE, self, other)
    def __eq__(self, other: Any) -> Any: return ops.equal(self, other) if _peers(self, other) else NotImplemented
    def __ne__(self, other: Any) -> Any: return ops.binary(NE, self, other) if _peers(self, other) else NotImplemented
    # fmt: on


def _peers(expr: PrimExpr, other: object) -> bool:
    """Python also uses `==` to search a list, which may hold both handles and numbers."""
    if isinstance(other, PrimExpr):
        return (expr.dtype == "handle") == (other.dtype == "handle")
    return ops.is_operand(other)


@node
class Var(PrimExpr):
    """A variable. Two with the same name are still different variables."""

    name: str
    dtype: str = "int32"
    has_identity: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self.__dict__.update(dtype=dtypes.normalize(self.dtype), is_pure=True, depth=1)

    @property
    def name_hint(self) -> str:
        return self.name

    @cached_attribute
    def vars(self) -> frozenset[Var]:
        return frozenset([self])

    def fresh(self, suffix: str = "") -> Var:
        return Var(self.name + suffix, self.dtype)


@node
class IntImm(PrimExpr):
    """An integer or bool constant."""

    dtype: str
    value: int

    @classmethod
    def canonical(cls, dtype: str, value: int) -> tuple[Any, ...]:
        dtype, value = dtypes.normalize(dtype), operator.index(value)
        if dtypes.is_float(dtype) or dtype not in dtypes.SCALARS:
            raise InvalidIRError(f"an integer constant cannot have type {dtype}")
        if dtypes.wrap(value, dtype) != value:
            raise InvalidIRError(f"{value if abs(value) < 1 << 80 else 'the constant'} does not fit in {dtype}")
        return dtype, int(value)

    def __index__(self) -> int:
        return self.value

    def __bool__(self) -> bool:
        return self.value != 0


@node
class FloatImm(PrimExpr):
    """A float constant, already rounded to its type."""

    dtype: str
    value: float

    @classmethod
    def canonical(cls, dtype: str, value: float) -> tuple[Any, ...]:
        dtype = dtypes.normalize(dtype)
        if dtype not in dtypes.FLOATS:
            raise InvalidIRError(f"a float constant cannot have type {dtype}")
        return dtype, dtypes.round_to(value, dtype)

    def __float__(self) -> float:
        return self.value


@node
class StringImm(PrimExpr):
    value: str
    dtype: ClassVar[str] = "handle"


@node
class Cast(PrimExpr):
    """A conversion. Floats become integers by truncation, saturating, with NaN as zero."""

    dtype: str
    value: PrimExpr

    @classmethod
    def canonical(cls, dtype: str, value: Operand) -> tuple[Any, ...]:
        dtype, value = dtypes.normalize(dtype), ops.convert(value)
        if dtypes.lanes(dtype) != dtypes.lanes(value.dtype) or not all(map(dtypes.is_number, (dtype, value.dtype))):
            raise InvalidIRError(f"cannot cast {value.dtype} to {dtype}")
        promotion.note_conversion(value.dtype, dtype)
        return dtype, value

    def __post_init__(self) -> None:
        self._note_facts()

    @property
    def operands(self) -> tuple[PrimExpr, ...]:
        return (self.value,)

    def with_operands(self, operands: Sequence[PrimExpr]) -> PrimExpr:
        return Cast(dtypes.vector(self.dtype, dtypes.lanes(operands[0].dtype)), operands[0])


@node
class BinaryOp(PrimExpr):
    """An operation on two values of one type."""

    a: PrimExpr
    b: PrimExpr

    @classmethod
    def canonical(cls, a: Operand, b: Operand) -> tuple[Any, ...]:
        is_matched = isinstance(a, PrimExpr) and isinstance(b, PrimExpr) and a.dtype == b.dtype
        return (a, b) if is_matched else ops.match_types(a, b)

    @classmethod
    def of(cls, a: PrimExpr, b: PrimExpr) -> Self:
        """The constructor, for operands that are known to be of one type."""
        found: Self | None = _interned.get(key := (cls, a, b))
        return cls._made(key, {"a": a, "b": b}) if found is None else found

    def __post_init__(self) -> None:
        a, b = self.a, self.b
        depth = 1 + max(a.depth, b.depth)
        self.__dict__.update(dtype=a.dtype, vars=a.vars | b.vars, is_pure=a.is_pure and b.is_pure, depth=depth)

    @property
    def operands(self) -> tuple[PrimExpr, ...]:
        return self.a, self.b


# fmt: off
class Add(BinaryOp): """On bools, `or`."""
class Sub(BinaryOp): """On bools, `!=`."""
class Mul(BinaryOp): """On bools, `and`."""
class Div(BinaryOp): """Float division, or integer division that rounds toward zero. An integer over zero is 0."""
class Mod(BinaryOp): """The remainder of rounding toward zero. An integer modulo zero is 0."""
class FloorDiv(BinaryOp): """Python's `//`, which rounds down. An integer over zero is 0."""
class FloorMod(BinaryOp): """The remainder of FloorDiv. An integer modulo zero is 0."""
class Min(BinaryOp): """NaN if either operand is."""
class Max(BinaryOp): """NaN if either operand is."""
# fmt: on


class Comparison(BinaryOp):
    def __post_init__(self) -> None:
        super().__post_init__()
        self.__dict__["dtype"] = dtypes.vector("bool", dtypes.lanes(self.a.dtype))


class EQ(Comparison):
    def __bool__(self) -> bool:
        """Python asks this when it searches a list, and there it means the same expression."""
        return self.a is self.b


class NE(Comparison):
    def __bool__(self) -> bool:
        return self.a is not self.b


# fmt: off
class LT(Comparison): """a < b"""
class LE(Comparison): """a <= b"""
class GT(Comparison): """a > b"""
class GE(Comparison): """a >= b"""
# fmt: on


class Logical(BinaryOp):
    """`and` or `or`. As in Python, `b` is evaluated only where `a` does not decide."""

    @classmethod
    def canonical(cls, a: Operand, b: Operand) -> tuple[Any, ...]:
        return ops.match_types(ops.condition(a), ops.condition(b))


# fmt: off
class And(Logical): """a and b"""
class Or(Logical): """a or b"""
# fmt: on


@node
class Not(PrimExpr):
    a: PrimExpr

    @classmethod
    def canonical(cls, a: Operand) -> tuple[Any, ...]:
        return (ops.condition(a),)

    @property
    def dtype(self) -> str:
        return self.a.dtype

    @property
    def operands(self) -> tuple[PrimExpr, ...]:
        return (self.a,)


@node
class Select(PrimExpr):
    """One of two values, both of which are evaluated. `if_then_else` evaluates only the one it takes."""

    condition: PrimExpr
    true_value: PrimExpr
    false_value: PrimExpr

    @classmethod
    def canonical(cls, condition: Operand, true_value: Operand, false_value: Operand) -> tuple[Any, ...]:
        return ops.match_choice(condition, true_value, false_value)

    def __post_init__(self) -> None:
        self.__dict__["dtype"] = self.true_value.dtype
        self._note_facts()

    @property
    def operands(self) -> tuple[PrimExpr, ...]:
        return self.condition, self.true_value, self.false_value


@node
class Ramp(PrimExpr):
    """The vector base, base + stride, base + 2 * stride, ..."""

    base: PrimExpr
    stride: PrimExpr
    lanes: int

    @classmethod
    def canonical(cls, base: Operand, stride: Operand, lanes: int) -> tuple[Any, ...]:
        base, stride = ops.match_types(base, stride)
        if base.dtype not in dtypes.INTEGERS:
            raise InvalidIRError(f"a ramp's base and stride are scalar integers, not {base.dtype}")
        return base, stride, ops.lane_count(lanes)

    @property
    def dtype(self) -> str:
        return dtypes.vector(self.base.dtype, self.lanes)

    @property
    def operands(self) -> tuple[PrimExpr, ...]:
        return self.base, self.stride

    def with_operands(self, operands: Sequence[PrimExpr]) -> PrimExpr:
        return Ramp(operands[0], operands[1], self.lanes)


@node
class Broadcast(PrimExpr):
    """A vector with the same value in every lane."""

    value: PrimExpr
    lanes: int

    @classmethod
    def canonical(cls, value: Operand, lanes: int) -> tuple[Any, ...]:
        value = ops.convert(value)
        if value.dtype not in dtypes.SCALARS:
            raise InvalidIRError(f"only a scalar number can be broadcast, not {value.dtype}")
        return value, ops.lane_count(lanes)

    @property
    def dtype(self) -> str:
        return dtypes.vector(self.value.dtype, self.lanes)

    @property
    def operands(self) -> tuple[PrimExpr, ...]:
        return (self.value,)

    def with_operands(self, operands: Sequence[PrimExpr]) -> PrimExpr:
        return Broadcast(operands[0], self.lanes)


@node
class BufferLoad(PrimExpr):
    buffer: Buffer
    indices: tuple[PrimExpr, ...]

    @classmethod
    def canonical(cls, buffer: Buffer, indices: Sequence[Operand]) -> tuple[Any, ...]:
        return buffer, buffer.checked_indices(indices)

    def __post_init__(self) -> None:
        self.__dict__.update(dtype=self.buffer.access_dtype(self.indices), is_pure=False)

    @property
    def operands(self) -> tuple[PrimExpr, ...]:
        return self.indices

    def with_operands(self, operands: Sequence[PrimExpr]) -> PrimExpr:
        return BufferLoad(self.buffer, tuple(operands))


@node
class Call(PrimExpr):
    """A call of one of `ops.INTRINSICS`, which are pure, or an opaque call such as `call_extern`."""

    dtype: str
    op: str
    args: tuple[PrimExpr, ...]

    @classmethod
    def canonical(cls, dtype: str, op: str, args: Sequence[Operand]) -> tuple[Any, ...]:
        return dtypes.normalize(dtype), op, tuple([ops.convert(argument) for argument in args])

    def __post_init__(self) -> None:
        if self.is_opaque:
            self.__dict__["is_pure"] = False
        self._note_facts()

    @property
    def is_opaque(self) -> bool:
        return self.op not in ops.TRANSPARENT_CALLS

    @property
    def operands(self) -> tuple[PrimExpr, ...]:
        return self.args

    def with_operands(self, operands: Sequence[PrimExpr]) -> PrimExpr:
        if self.op == "if_then_else":
            return ops.if_then_else(*operands)
        return (
            ops.intrinsic(self.op, *operands) if self.op in ops.INTRINSICS else Call(self.dtype, self.op, (*operands,))
        )


from tvmlite.ir import ops, promotion  # noqa: E402  (the operators above and the functions there refer to each other)
