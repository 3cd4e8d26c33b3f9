"""Building expressions: Python numbers are converted, types are matched and constants are folded."""

from __future__ import annotations

import math
import numbers
import operator
import warnings
from collections.abc import Callable, Iterable
from functools import lru_cache, reduce
from typing import Any

from tvmlite.error import InvalidIRError
from tvmlite.ir import dtypes, promotion
from tvmlite.ir.expr import (
    EQ,
    GE,
    GT,
    LE,
    LT,
    NE,
    Add,
    And,
    BinaryOp,
    Broadcast,
    Call,
    Cast,
    Comparison,
    Div,
    FloatImm,
    FloorDiv,
    FloorMod,
    IntImm,
    Max,
    Min,
    Mod,
    Mul,
    Not,
    Operand,
    Or,
    PrimExpr,
    StringImm,
    Sub,
)
from tvmlite.limits import VECTOR_LANES

_UNARY_MATHS = (
    "exp exp2 exp10 log log2 log10 log1p sqrt rsqrt sigmoid erf sin cos tan asin acos atan "
    "sinh cosh tanh asinh acosh atanh"
)
ROUNDING = ("floor", "ceil", "trunc", "round", "nearbyint")  # the last two both round half to even
FLOAT_TESTS = ("isnan", "isinf", "isfinite")
FLOAT_INTRINSICS = {
    **dict.fromkeys([*_UNARY_MATHS.split(), *ROUNDING, *FLOAT_TESTS], 1),
    **dict.fromkeys(["pow", "atan2", "hypot", "copysign", "fmod", "ldexp", "nextafter"], 2),
}
BIT_INTRINSICS = {
    **dict.fromkeys(["bitwise_not", "popcount", "clz"], 1),
    **dict.fromkeys(["bitwise_and", "bitwise_or", "bitwise_xor", "shift_left", "shift_right"], 2),
}
INTRINSICS = {**FLOAT_INTRINSICS, **BIT_INTRINSICS, "abs": 1, "likely": 1}  # name: number of operands
TRANSPARENT_CALLS = frozenset([*INTRINSICS, "if_then_else", "reinterpret", "vscale"])
VSCALES = (1, 16)  # the least and most that `vscale` may be; our vectors have fixed lengths, and we run with the least


def is_operand(value: object) -> bool:
    return isinstance(value, PrimExpr | numbers.Real) or hasattr(value, "as_expr")


def convert(value: Any) -> PrimExpr:
    """An expression for a Python number or string, or for anything with an `as_expr` method."""
    if isinstance(value, PrimExpr):
        return value
    if hasattr(value, "as_expr"):
        return convert(value.as_expr())
    return StringImm(value) if isinstance(value, str) else const(value)


def const(value: Any, dtype: str | None = None) -> PrimExpr:
    """A constant. Without a type, integers are int32 where they fit and floats are the default float."""
    if type(value) is int and dtype in (None, "int32", "int64") and -(1 << 31) <= value < 1 << 31:
        return _common_constant(value, dtype or "int32")
    if type(value) is bool and dtype is None:
        return _common_constant(value, "bool")
    if getattr(value, "shape", None) == () and hasattr(value, "item"):  # a NumPy scalar
        value, dtype = value.item(), dtype or value.dtype
    if isinstance(value, IntImm | FloatImm):
        value, dtype = value.value, dtype or value.dtype
    if not isinstance(value, int | float):
        raise InvalidIRError(f"expected a number or an expression, not a {type(value).__name__}")
    dtype = _type_of(value) if dtype is None else dtypes.normalize(dtype)
    if dtypes.lanes(dtype) > 1:
        return Broadcast(const(value, dtypes.element(dtype)), dtypes.lanes(dtype))
    if dtypes.is_float(dtype):
        return FloatImm(dtype, value)
    if isinstance(value, float) and not math.isfinite(value):
        raise InvalidIRError(f"{value} does not fit in {dtype}")
    return IntImm(dtype, int(bool(value) if dtype == "bool" else value))


def _type_of(number: float) -> str:
    if isinstance(number, bool | float):
        return "bool" if isinstance(number, bool) else promotion.default_float()
    return "int32" if -(1 << 31) <= number < 1 << 31 else "uint64" if 1 << 63 <= number < 1 << 64 else "int64"


@lru_cache(maxsize=4096)
def _common_constant(value: int, dtype: str) -> IntImm:
    """Index arithmetic makes the same few constants over and over; this keeps them alive and at hand."""
    return IntImm(dtype, value)


def as_int(value: object) -> int | None:
    """The value of an integer constant; None for any other expression."""
    return value.value if isinstance(value, IntImm) else None


def integer(value: Any, role: str) -> PrimExpr:
    """`value` as a scalar integer expression."""
    expr = convert(value)
    if expr.dtype not in dtypes.INTEGERS:
        raise InvalidIRError(f"{role} must be an integer, but `{expr}` is {expr.dtype}")
    return expr


def as_index(value: PrimExpr) -> PrimExpr:
    """An integer as int32 or int64, in which the difference of two does not wrap as readily."""
    if value.dtype not in dtypes.INTEGERS:
        return value
    return cast(value, "int64" if value.dtype == "uint64" else promotion.common_type(value.dtype, "int32"))


def lane_count(lanes: Any) -> int:
    if not isinstance(lanes, int | IntImm) or not 2 <= int(lanes) <= VECTOR_LANES:
        raise InvalidIRError(f"a vector has a constant number of lanes from 2 to {VECTOR_LANES}, not {lanes}")
    return int(lanes)


def condition(value: Any) -> PrimExpr:
    """`value` as a bool: as in Python, a number is true unless it is zero."""
    expr = convert(value)
    return expr if expr.dtype == "bool" else cast(expr, dtypes.vector("bool", dtypes.lanes(expr.dtype)))


def cast(value: Any, dtype: str) -> PrimExpr:
    if isinstance(value, PrimExpr) and value.dtype == dtype:
        return value
    dtype = dtypes.normalize(dtype)
    expr = FloatImm("float64", value) if type(value) is float else _literal_like(value, dtype)
    if expr.dtype == dtype:
        return expr
    if dtypes.lanes(dtype) > 1 and (isinstance(expr, Broadcast) or dtypes.lanes(expr.dtype) == 1):
        scalar = expr.value if isinstance(expr, Broadcast) and expr.lanes == dtypes.lanes(dtype) else expr
        return Broadcast(cast(scalar, dtypes.element(dtype)), dtypes.lanes(dtype))
    if isinstance(expr, IntImm | FloatImm) and dtypes.is_number(dtype):
        return _cast_constant(expr, dtype)
    return Cast(dtype, expr)


def _cast_constant(expr: IntImm | FloatImm, dtype: str) -> PrimExpr:
    if dtypes.is_float(dtype):
        promotion.note_conversion(expr.dtype, dtype)
        rounds_twice = isinstance(expr, IntImm) and abs(expr.value) > 1 << 53
        return Cast(dtype, expr) if rounds_twice else FloatImm(dtype, expr.value)
    if isinstance(expr, IntImm):
        return IntImm(dtype, dtypes.wrap(expr.value, dtype))
    if dtype == "bool":
        return IntImm(dtype, expr.value != 0)
    low, high = dtypes.integer_range(dtype)
    return IntImm(dtype, 0 if math.isnan(expr.value) else int(min(max(expr.value, low), high)))


def _literal_like(value: Any, dtype: str) -> PrimExpr:
    """As in NumPy, a Python number takes the type of the value that it meets, if it fits."""
    if type(value) is float and dtypes.is_float(dtype):
        return FloatImm(dtypes.element(dtype), value)
    if type(value) is int and (
        dtypes.is_float(dtype) or (dtypes.is_integer(dtype) and dtypes.wrap(value, dtype) == value)
    ):
        return const(value, dtypes.element(dtype))
    return convert(value)


def _expressions(a: Any, b: Any) -> tuple[PrimExpr, PrimExpr]:
    if type(a) in (int, float):
        b = convert(b)
        return _literal_like(a, b.dtype), b
    a = convert(a)
    return a, b if isinstance(b, PrimExpr) else _literal_like(b, a.dtype)


def match_types(a: Any, b: Any, wraps: bool = False) -> tuple[PrimExpr, PrimExpr]:
    """Both operands in their common type.

    `wraps` says that the operation is one like `+` or `&`, whose low bits do not depend on the operands' signs.
    """
    a, b = _expressions(a, b)
    if a.dtype == b.dtype:
        return a, b
    lanes = {dtypes.lanes(a.dtype), dtypes.lanes(b.dtype)} - {1}
    if len(lanes) > 1 or not (dtypes.is_number(a.dtype) and dtypes.is_number(b.dtype)):
        raise InvalidIRError(f"cannot combine {a.dtype} with {b.dtype}")
    scalar = promotion.common_type(dtypes.element(a.dtype), dtypes.element(b.dtype))
    for own, other in ((a, b), (b, a)):
        if own.dtype.startswith("uint32") and other.dtype == "int32" and _is_python_int(other, wraps):
            scalar = "uint32"
    if not wraps and (signed := _signed_beside_uint64(a, b)) is not None and not _is_python_int(signed, True):
        warnings.warn(
            f"no type holds both uint64 and {signed.dtype}, so `{signed}` becomes a uint64 even if it is negative; "
            "cast one side to the type that you mean",
            stacklevel=2,
        )
    common = dtypes.vector(scalar, max(lanes, default=1))
    return promoted(a, common), promoted(b, common)


def _is_python_int(value: PrimExpr, may_vary: bool) -> bool:
    """Whether `value` takes the unsigned type that it meets, as a Python int does in NumPy."""
    return value.value >= 0 if isinstance(value, IntImm) else may_vary and promotion.is_index(value)


def _signed_beside_uint64(a: PrimExpr, b: PrimExpr) -> PrimExpr | None:
    other = b if a.dtype.startswith("uint64") else a if b.dtype.startswith("uint64") else None
    return other if other is not None and dtypes.is_signed(other.dtype) else None


def promoted(value: Any, dtype: str) -> PrimExpr:
    """A conversion that the program leaves unsaid. Where a float is wanted, `2 ** -n` is a fraction, as in Python."""
    is_power = isinstance(value, Call) and value.op == "pow" and dtypes.is_integer(value.dtype)
    if is_power and dtypes.is_float(dtype) and not isinstance(value.args[1], IntImm):
        wide = dtypes.vector(promotion.common_type(dtypes.element(dtype), "float32"), dtypes.lanes(value.dtype))
        value = Call(wide, "pow", tuple([cast(operand, wide) for operand in value.args]))
    return cast(value, dtype)


def fitted(value: Any, dtype: str) -> PrimExpr:
    """`value` as it is stored. A Python integer must fit; a pattern of bits, such as 0xFF for an int8, only warns."""
    if type(value) is int and dtypes.is_integer(dtype) and (held := dtypes.wrap(value, dtype)) != value:
        message = f"{value if abs(value) < 1 << 80 else 'the constant'} does not fit in {dtype}"
        if not -(1 << dtypes.bits(dtype) - 1) <= value < 1 << dtypes.bits(dtype):
            raise ValueError(message)
        warnings.warn(f"{message}, and is stored as {held}", stacklevel=2)
        value = held
    return promoted(value, dtype)


def match_choice(test: Any, a: Any, b: Any) -> tuple[PrimExpr, PrimExpr, PrimExpr]:
    """The operands of a choice, with as many lanes in the values as in the condition."""
    test, (a, b) = condition(test), match_types(a, b)
    if dtypes.lanes(test.dtype) > 1:
        wide = dtypes.vector(a.dtype, dtypes.lanes(test.dtype))
        a, b = cast(a, wide), cast(b, wide)
    return test, a, b


def _truncated_quotient(a: int, b: int) -> int:
    return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_FOLD_ANY: dict[type[BinaryOp], Callable[[Any, Any], Any]] = {
    Add: operator.add, Sub: operator.sub, Mul: operator.mul,
    EQ: operator.eq, NE: operator.ne, LT: operator.lt, LE: operator.le, GT: operator.gt, GE: operator.ge,
}  # fmt: skip
_FOLD_INTEGERS: dict[type[BinaryOp], Callable[[int, int], int]] = {
    **_FOLD_ANY,
    Min: min,
    Max: max,
    Div: _truncated_quotient,
    Mod: lambda a, b: a - _truncated_quotient(a, b) * b if b else 0,
    FloorDiv: lambda a, b: a // b if b else 0,
    FloorMod: lambda a, b: a % b if b else 0,
}


_NEUTRAL = {Add: 0, Sub: 0, Mul: 1, FloorDiv: 1}


def binary(kind: type[BinaryOp], a: Any, b: Any) -> PrimExpr:
    """`kind(a, b)`, folded where that is exact."""
    if kind is And or kind is Or:
        return _logical(kind, condition(a), condition(b))
    if type(b) is int and isinstance(a, PrimExpr) and a.dtype == "int32":  # the commonest case, taken quickly
        if b == _NEUTRAL.get(kind):
            return a
        b = const(b)
    is_matched = isinstance(a, PrimExpr) and isinstance(b, PrimExpr) and a.dtype == b.dtype
    return _folded(kind, a, b) if is_matched else _mixed(kind, *_expressions(a, b))


def _mixed(kind: type[BinaryOp], a: PrimExpr, b: PrimExpr) -> PrimExpr:
    if not (issubclass(kind, Comparison) and (signed := _signed_beside_uint64(a, b)) is not None):
        return _folded(kind, *match_types(a, b, wraps=kind in (Add, Sub, Mul)))
    x, y = match_types(a, b, wraps=True)  # where the signed side is negative, 0 and 1 stand in for the two
    return _folded(kind, if_then_else(signed < 0, int(signed is b), x), if_then_else(signed < 0, int(signed is a), y))


def _folded(kind: type[BinaryOp], a: PrimExpr, b: PrimExpr) -> PrimExpr:
    if type(a) is IntImm and type(b) is IntImm:
        return _folded_integers(kind, a, b)
    if a.dtype != "int32" and not dtypes.is_number(a.dtype) and kind not in (EQ, NE):
        raise InvalidIRError(f"cannot do arithmetic on `{a}`, which is a {a.dtype}")
    x, y = a.value if type(a) is IntImm else None, b.value if type(b) is IntImm else None
    if x not in (0, 1) and y not in (0, 1) and type(a) is not FloatImm:
        return kind.of(a, b)
    dtype = "bool" if issubclass(kind, Comparison) else a.dtype
    if isinstance(a, FloatImm) and isinstance(b, FloatImm):
        if kind in _FOLD_ANY:
            return const(_FOLD_ANY[kind](a.value, b.value), dtype)
        if kind is Div and b.value != 0:
            return FloatImm(dtype, a.value / b.value)
    if (y == 0 and kind in (Add, Sub)) or (y == 1 and kind in (Mul, Div, FloorDiv)):
        return a
    if (x == 0 and kind is Add) or (x == 1 and kind is Mul):
        return b
    if (0 in (x, y) and kind is Mul) or (y == 1 and kind in (Mod, FloorMod)):
        return IntImm(dtype, 0)
    return kind(a, b)


@lru_cache(maxsize=4096)
def _folded_integers(kind: type[BinaryOp], a: IntImm, b: IntImm) -> PrimExpr:
    dtype = "bool" if issubclass(kind, Comparison) else a.dtype
    return const(dtypes.wrap(_FOLD_INTEGERS[kind](a.value, b.value), dtype), dtype)


def _logical(kind: type[BinaryOp], a: PrimExpr, b: PrimExpr) -> PrimExpr:
    neutral = int(kind is And)
    for constant, other in ((a, b), (b, a)):
        if isinstance(constant, IntImm) and other.dtype == "bool":
            return other if constant.value == neutral else constant
    return kind(a, b)


# fmt: off
def add(a: Operand, b: Operand) -> PrimExpr: return binary(Add, a, b)
def subtract(a: Operand, b: Operand) -> PrimExpr: return binary(Sub, counted(a) if is_truth(b) else a, b)
def multiply(a: Operand, b: Operand) -> PrimExpr: return binary(Mul, a, b)
def truncdiv(a: Operand, b: Operand) -> PrimExpr: return binary(Div, a, b)
def truncmod(a: Operand, b: Operand) -> PrimExpr: return binary(Mod, a, b)
def floordiv(a: Operand, b: Operand) -> PrimExpr: return binary(FloorDiv, a, b)
def floormod(a: Operand, b: Operand) -> PrimExpr: return binary(FloorMod, a, b)
def minimum(a: Operand, b: Operand) -> PrimExpr: return binary(Min, a, b)
def maximum(a: Operand, b: Operand) -> PrimExpr: return binary(Max, a, b)
def equal(a: Operand, b: Operand) -> PrimExpr: return binary(EQ, a, b)
# fmt: on


def ceildiv(a: Operand, b: Operand) -> PrimExpr:
    """For an extent and a positive divisor. `formulas.ceildiv` takes any numbers."""
    return floordiv(add(a, subtract(b, 1)), b)


def is_truth(value: object) -> bool:
    return dtypes.is_bool(value.dtype) if isinstance(value, PrimExpr) else type(value) is bool


def counted(value: Any) -> Any:
    """A bool as the integer that it is in Python; any other value as it is."""
    return cast(value, dtypes.vector("int32", dtypes.lanes(convert(value).dtype))) if is_truth(value) else value


def true_divide(a: Operand, b: Operand) -> PrimExpr:
    a, b = match_types(a, b)
    if not dtypes.is_float(a.dtype):
        raise InvalidIRError(f"`/` on integers is ambiguous: write `{a} // {b}`, or cast one side to a float type")
    return binary(Div, a, b)


def negate(a: PrimExpr) -> PrimExpr:
    return multiply(a, -1) if dtypes.is_float(a.dtype) or dtypes.is_signed(a.dtype) else subtract(0, a)


def logical_not(a: Operand) -> PrimExpr:
    a = condition(a)
    return IntImm("bool", not a.value) if isinstance(a, IntImm) else Not(a)


def all_of(conditions: Iterable[Operand]) -> PrimExpr:
    return reduce(lambda a, b: binary(And, a, b), conditions, const(True))


def any_of(conditions: Iterable[Operand]) -> PrimExpr:
    return reduce(lambda a, b: binary(Or, a, b), conditions, const(False))


def conjuncts(test: PrimExpr) -> list[PrimExpr]:
    """The clauses of `a and b and ...`; none for a constant true."""
    found, pending = [], [test]
    while pending:
        if isinstance(clause := pending.pop(), And) or (isinstance(clause, Call) and clause.op == "likely"):
            pending += reversed(clause.operands)
        elif as_int(clause) != 1:
            found.append(clause)
    return found


def product(factors: Iterable[Operand]) -> PrimExpr:
    return reduce(multiply, factors, const(1))


def if_then_else(cond: Operand, t: Operand, f: Operand) -> PrimExpr:
    """`t` where `cond` holds and `f` elsewhere. Only the chosen one is evaluated, so it can guard a load."""
    cond, t, f = match_choice(cond, t, f)
    if isinstance(cond, IntImm):
        return t if cond.value else f
    return Call(t.dtype, "if_then_else", (cond, t, f))


def reinterpret(dtype: str, value: Operand) -> PrimExpr:
    """The same bits as another type."""
    dtype, value = dtypes.normalize(dtype), convert(value)
    if dtypes.bits(dtype) * dtypes.lanes(dtype) != dtypes.bits(value.dtype) * dtypes.lanes(value.dtype):
        raise InvalidIRError(f"cannot reinterpret {value.dtype} as {dtype}: their sizes differ")
    return value if value.dtype == dtype else Call(dtype, "reinterpret", (value,))


def intrinsic(name: str, *operands: Operand) -> PrimExpr:
    """A call of one of INTRINSICS. Maths on integers is done in the default float, except for their powers."""
    if len(operands) != INTRINSICS[name]:
        raise InvalidIRError(f"{name} takes {INTRINSICS[name]} operand(s), not {len(operands)}")
    if name == "ldexp":
        return _ldexp(*map(convert, operands))
    args = _intrinsic_operands(name, *operands) if len(operands) == 2 else (convert(operands[0]),)
    dtype = args[0].dtype
    lanes = dtypes.lanes(dtype)
    if not dtypes.is_number(dtype) or (name in BIT_INTRINSICS and dtypes.is_float(dtype)):
        raise InvalidIRError(f"{name} does not work on {dtype}")
    if name in _FOLD_COUNTED and isinstance(args[0], IntImm) and isinstance(args[1], IntImm) and args[1].value >= 0:
        return IntImm(dtype, dtypes.wrap(_FOLD_COUNTED[name](args[0].value, args[1].value), dtype))
    if name in FLOAT_INTRINSICS and not dtypes.is_float(dtype) and name != "pow":
        if name in ROUNDING:
            return args[0]
        dtype = dtypes.vector(promotion.default_float(), lanes)
    args = tuple([promoted(argument, dtype) for argument in args])
    return Call(dtypes.vector("bool", lanes) if name in FLOAT_TESTS else dtype, name, args)


def power(base: Operand, exponent: Operand) -> PrimExpr:
    """`base ** exponent`. As in Python, an integer to a constant negative power is a float."""
    base, exponent = _expressions(base, exponent)
    if (as_int(exponent) or 0) < 0 and not dtypes.is_float(base.dtype):
        exponent = cast(exponent, promotion.default_float())
    return intrinsic("pow", base, exponent)


_FOLD_COUNTED: dict[str, Callable[[int, int], int]] = {
    "pow": lambda x, count: pow(x, count, 1 << 64),
    "shift_left": lambda x, count: x << min(count, 64),
    "shift_right": operator.rshift,
}  # the operations whose second operand is a count


def _intrinsic_operands(name: str, a: Any, b: Any) -> tuple[PrimExpr, ...]:
    if name not in _FOLD_COUNTED:
        return match_types(a, b, wraps=name in BIT_INTRINSICS)
    a, count = _expressions(counted(a) if is_truth(b) else a, b)
    if _signed_beside_uint64(a, count) is a:  # the count must not take away the sign
        count = cast(minimum(count, (1 << 63) - 2 + (count & 1)), count.dtype.removeprefix("u"))
    return match_types(a, count, wraps=not dtypes.is_signed(a.dtype))


def _ldexp(x: PrimExpr, exponent: PrimExpr) -> PrimExpr:
    lanes = max(dtypes.lanes(x.dtype), dtypes.lanes(exponent.dtype))
    dtype = dtypes.vector(x.dtype if dtypes.is_float(x.dtype) else promotion.default_float(), lanes)
    if dtypes.element(exponent.dtype) in ("uint32", "int64", "uint64"):  # by way of a float, which saturates
        exponent = cast(exponent, dtypes.vector("float32", lanes))
    return Call(dtype, "ldexp", (cast(x, dtype), cast(exponent, dtypes.vector("int32", lanes))))


def min_value(dtype: str) -> PrimExpr:
    """The least finite value of a type."""
    return const(dtypes.finite_range(dtypes.normalize(dtype))[0], dtype)


def max_value(dtype: str) -> PrimExpr:
    """The greatest finite value of a type."""
    return const(dtypes.finite_range(dtypes.normalize(dtype))[1], dtype)
