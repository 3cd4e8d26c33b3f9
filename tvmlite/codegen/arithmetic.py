"""Operations on values, scalar or vector, with the exact meaning that the IR gives them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tvmlite.analysis.reductions import Combiner
from tvmlite.codegen import maths
from tvmlite.codegen.builder import Function, Value, constant, type_suffix
from tvmlite.ir import dtypes, ops
from tvmlite.ir import expr as e

_FLOAT_OPCODES = {e.Add: "fadd", e.Sub: "fsub", e.Mul: "fmul", e.Div: "fdiv", e.Mod: "frem"}
_FLOAT_COMPARISONS = {e.EQ: "oeq", e.NE: "une", e.LT: "olt", e.LE: "ole", e.GT: "ogt", e.GE: "oge"}
_INTEGER_OPCODES = {e.Add: "add", e.Sub: "sub", e.Mul: "mul", e.And: "and", e.Or: "or"}
_BOOL_OPCODES = {**_INTEGER_OPCODES, e.Add: "or", e.Max: "or", e.Min: "and"}
_BITWISE = {"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor"}
_LLVM_INTRINSICS = {
    "sqrt": "sqrt",
    "floor": "floor",
    "ceil": "ceil",
    "trunc": "trunc",
    "round": "nearbyint",
    "nearbyint": "nearbyint",
    "abs": "fabs",
    "copysign": "copysign",
}
_SATURATED_BY_HAND = ("int8", "uint8", "int16", "uint16", "int32")


def _is_half(value: Value) -> bool:
    """Whether this is a 16-bit float, on which each operation is done in float32 and then rounded."""
    return dtypes.element(value.dtype) in ("float16", "bfloat16")


def _like(value: Value, scalar: str) -> str:
    return dtypes.vector(scalar, value.lanes)


def cast(f: Function, value: Value, scalar: str) -> Value:
    source, dtype = dtypes.element(value.dtype), _like(value, scalar)
    if source == scalar:
        return value
    if source == "bfloat16":
        word = f.binary("shl", f.convert("zext", value, _like(value, "uint32")), 16)
        return cast(f, f.convert("bitcast", word, _like(value, "float32")), scalar)
    if scalar == "bfloat16":
        return _to_bfloat16(f, cast(f, value, "float32"))
    if source == "float16":
        return cast(f, _routine(f, "half_to_float", "float32", value), scalar)
    if scalar == "float16":
        if source == "float64":
            return _routine(f, "double_to_half", scalar, value)
        return _routine(f, "float_to_half", scalar, cast(f, value, "float32"))
    if scalar == "bool":
        return f.binary("fcmp une" if dtypes.is_float(source) else "icmp ne", value, 0)
    is_wider = dtypes.bits(scalar) > dtypes.bits(source)
    if dtypes.is_float(source) and dtypes.is_float(scalar):
        return f.convert("fpext" if is_wider else "fptrunc", value, dtype)
    if dtypes.is_float(source) and value.lanes > 1 and f.module.cpu.is_x86 and scalar in _SATURATED_BY_HAND:
        return _saturated(f, value, dtype)
    if dtypes.is_float(source):
        return f.call(
            dtype,
            f"llvm.fpto{'s' if dtypes.is_signed(scalar) else 'u'}i.sat.{type_suffix(dtype)}.{type_suffix(value.dtype)}",
            value,
        )
    if dtypes.is_float(scalar):
        return f.convert("sitofp" if dtypes.is_signed(source) else "uitofp", value, dtype)
    if dtypes.bits(scalar) == dtypes.bits(source):
        return Value(value.name, dtype)
    return f.convert("trunc" if not is_wider else "sext" if dtypes.is_signed(source) else "zext", value, dtype)


def _to_bfloat16(f: Function, single: Value) -> Value:
    """The high half, rounded to nearest even. A NaN is made quiet, since its low bits may be all that it has."""
    word = f.convert("bitcast", single, _like(single, "uint32"))
    bias = f.binary("add", f.binary("and", f.binary("lshr", word, 16), 1), 0x7FFF)
    word = f.select(f.binary("fcmp uno", single, single), f.binary("or", word, 1 << 22), f.binary("add", word, bias))
    return f.convert("trunc", f.binary("lshr", word, 16), _like(single, "bfloat16"))


def retyped(f: Function, value: Value) -> Value:
    """Call this on bits that were made as another type.

    With AVX-512 VBMI, LLVM 22 never finishes an operation on the bytes of a broadcast word. A fence hides where
    the bytes came from, and costs no instruction.
    """
    is_long_bytes = dtypes.bits(value.dtype) == 8 and value.lanes > 32 and value.lanes % 4 == 0
    if not is_long_bytes or "avx512vbmi" not in f.module.cpu.features:
        return value
    words = f.convert("bitcast", value, dtypes.vector("float32", value.lanes // 4))
    return f.convert("bitcast", f.intrinsic("arithmetic.fence", words), value.dtype)


def binary(f: Function, kind: Combiner, a: Value, b: Value) -> Value:
    if isinstance(kind, str):
        return intrinsic(f, kind, [a, b])
    assert isinstance(kind, type)  # lowering never leaves a user's own combiner across lanes
    if _is_half(a):
        result = binary(f, kind, cast(f, a, "float32"), cast(f, b, "float32"))
        return result if issubclass(kind, e.Comparison) else cast(f, result, dtypes.element(a.dtype))
    return _float_binary(f, kind, a, b) if dtypes.is_float(a.dtype) else _integer_binary(f, kind, a, b)


def _float_binary(f: Function, kind: type[e.BinaryOp], a: Value, b: Value) -> Value:
    if kind in _FLOAT_OPCODES:
        return f.binary(_FLOAT_OPCODES[kind], a, b)
    if issubclass(kind, e.Comparison):
        return f.binary(f"fcmp {_FLOAT_COMPARISONS[kind]}", a, b)
    if kind in (e.Min, e.Max):
        return f.intrinsic("minimum" if kind is e.Min else "maximum", a, b, flags="nsz")  # either zero will do
    return _float_floor_division(f, kind, a, b)


def _float_floor_division(f: Function, kind: type[e.BinaryOp], a: Value, b: Value) -> Value:
    """Python's `//` and `%`. They start from the exact remainder, since `a / b` may round up to a whole number."""
    remainder, zero = f.binary("frem", a, b), constant(0, a.dtype)
    signs_differ = f.binary("xor", f.binary("fcmp olt", remainder, zero), f.binary("fcmp olt", b, zero))
    is_exact = f.binary("fcmp oeq", remainder, zero)
    if kind is e.FloorMod:
        moved = f.select(signs_differ, f.binary("fadd", remainder, b), remainder)
        return f.select(is_exact, f.intrinsic("copysign", zero, b), moved)
    near, ratio = f.binary("fdiv", f.binary("fsub", a, remainder), b), f.binary("fdiv", a, b)
    near = f.select(is_exact, near, f.select(signs_differ, f.binary("fsub", near, 1), near))
    floor = f.intrinsic("floor", near)
    whole = f.select(f.binary("fcmp ogt", f.binary("fsub", near, floor), 0.5), f.binary("fadd", floor, 1), floor)
    return f.select(f.binary("fcmp oeq", b, zero), ratio, f.intrinsic("copysign", whole, ratio))


def _integer_binary(f: Function, kind: type[e.BinaryOp], a: Value, b: Value) -> Value:
    sign = "s" if dtypes.is_signed(a.dtype) else "u"
    if opcode := (_BOOL_OPCODES if dtypes.is_bool(a.dtype) else _INTEGER_OPCODES).get(kind):
        return f.binary(opcode, a, b)
    if issubclass(kind, e.Comparison):
        return f.binary(f"icmp {sign * (kind not in (e.EQ, e.NE))}{kind.__name__.lower()}", a, b)
    if kind in (e.Min, e.Max):
        return f.intrinsic(f"{sign}{kind.__name__.lower()}", a, b)
    zero, one = constant(0, a.dtype), constant(1, a.dtype)
    b = f.frozen(b)  # one undef lane in a divisor would void the whole division
    by_zero = f.binary("icmp eq", b, zero)
    by_minus_one = (
        f.binary("icmp eq", b, -1) if sign == "s" else constant(0, by_zero.dtype)
    )  # the least integer over -1 traps
    divisor = f.select(f.binary("or", by_zero, by_minus_one), one, b)
    remainder = f.binary(f"{sign}rem", a, divisor)
    is_rounded_up = f.binary(
        "and", f.binary("icmp ne", remainder, zero), f.binary("icmp slt", f.binary("xor", remainder, b), zero)
    )
    adjust = is_rounded_up if kind in (e.FloorDiv, e.FloorMod) and sign == "s" else constant(0, by_zero.dtype)
    if kind in (e.Mod, e.FloorMod):
        return f.binary("add", remainder, f.select(adjust, b, zero))
    quotient = f.binary("sub", f.binary(f"{sign}div", a, divisor), f.select(adjust, one, zero))
    return f.select(by_zero, zero, f.select(by_minus_one, f.binary("sub", zero, a), quotient))


def intrinsic(f: Function, name: str, args: Sequence[Value]) -> Value:
    x = args[0]
    if name == "likely":
        return x
    if not dtypes.is_float(x.dtype):
        return _integer_intrinsic(f, name, args)
    if name == "nextafter":
        return _next_after(f, *args)
    if _is_half(x):
        result = intrinsic(f, name, [cast(f, a, "float32") if _is_half(a) else a for a in args])
        return result if name in ops.FLOAT_TESTS else cast(f, result, dtypes.element(x.dtype))
    is_single = dtypes.bits(x.dtype) == 32
    if name == "pow" and args[1] == constant(2, x.dtype):  # one instruction instead of a hundred, and as exact
        return f.binary("fmul", x, x)
    if name == "pow" and args[1] == constant(-1, x.dtype):
        return f.binary("fdiv", constant(1, x.dtype), x)
    if name in maths.ROUTINES:  # these may branch on all their lanes at once
        return _routine(f, name, dtypes.element(x.dtype), *map(f.frozen, args))
    if name in _LLVM_INTRINSICS:
        return f.intrinsic(_LLVM_INTRINSICS[name], *args)
    one = constant(1, x.dtype)
    match name:
        case "rsqrt":
            return f.binary("fdiv", one, f.intrinsic("sqrt", x))
        case "exp10":
            return intrinsic(f, "pow", [constant(10, x.dtype), x])
        case "isnan":
            return f.binary("fcmp uno", x, x)
        case "isinf" | "isfinite":
            return f.binary("fcmp oeq" if name == "isinf" else "fcmp olt", f.intrinsic("fabs", x), math.inf)
    if x.lanes > 1:
        return f.gathered([intrinsic(f, name, [f.lane(argument, n) for argument in args]) for n in range(x.lanes)])
    return f.call(x.dtype, name + "f" * is_single, *map(f.frozen, args))  # libm, whose parameters are noundef


def _next_after(f: Function, x: Value, goal: Value) -> Value:
    """Floats of one sign are in the order of their bits."""
    zero, word = constant(0, x.dtype), _like(x, f"int{dtypes.bits(x.dtype)}")
    grows = f.binary("icmp eq", binary(f, e.LT, x, goal), binary(f, e.GT, x, zero))
    moved = f.binary("add", f.convert("bitcast", x, word), f.select(grows, constant(1, word), constant(-1, word)))
    sign = f.binary("and", f.convert("bitcast", goal, word), dtypes.integer_range(word)[0])
    step = f.convert("bitcast", f.select(binary(f, e.EQ, x, zero), f.binary("or", sign, 1), moved), x.dtype)
    differ = f.binary("or", binary(f, e.LT, x, goal), binary(f, e.GT, x, goal))
    return f.select(differ, step, f.select(binary(f, e.NE, x, x), x, goal))


def _integer_power(f: Function, x: Value, count: Value) -> Value:
    """By squaring, once for each bit; LLVM drops the steps that a constant count does not need."""
    total, square = constant(1, x.dtype), x
    for bit in range(dtypes.bits(x.dtype)):
        is_set = f.binary("icmp ne", f.binary("and", count, 1 << bit), 0)
        total, square = f.select(is_set, f.binary("mul", total, square), total), f.binary("mul", square, square)
    if not dtypes.is_signed(x.dtype):
        return total
    is_fraction = f.binary("and", f.binary("icmp slt", count, 0), f.binary("icmp ugt", f.binary("add", x, 1), 2))
    return f.select(is_fraction, constant(0, x.dtype), total)


def _integer_intrinsic(f: Function, name: str, args: Sequence[Value]) -> Value:
    x, width, is_signed = args[0], dtypes.bits(args[0].dtype), dtypes.is_signed(args[0].dtype)
    match name:
        case "abs":
            return f.intrinsic("abs", x, constant(0, "bool")) if is_signed else x
        case "pow":
            return _integer_power(f, *args)
        case "bitwise_not":
            return f.binary("xor", x, -1)
        case "popcount":
            return f.intrinsic("ctpop", x)
        case "clz":
            return f.intrinsic("ctlz", x, constant(0, "bool"))
        case "shift_right" if is_signed:
            return f.binary("ashr", x, f.intrinsic("umin", args[1], constant(width - 1, x.dtype)))
        case "shift_left" | "shift_right":  # a count past the width shifts everything out
            shifted = f.binary("shl" if name == "shift_left" else "lshr", x, args[1])
            return f.select(f.binary("icmp ule", args[1], width - 1), shifted, constant(0, x.dtype))
    return f.binary(_BITWISE[name], x, args[1])


def across_lanes(f: Function, combiner: Combiner, vector: Value) -> Value:
    """All the lanes combined, by halving. Their number is a power of two."""
    while (half := vector.lanes // 2) > 1:
        vector = binary(
            f, combiner, f.shuffle(vector, None, range(half)), f.shuffle(vector, None, range(half, 2 * half))
        )
    return binary(f, combiner, f.lane(vector, 0), f.lane(vector, 1))


def _routine(f: Function, name: str, scalar: str, *arguments: Value) -> Value:
    """A call of one of our own maths routines."""
    cpu, lanes = f.module.cpu, arguments[0].lanes
    if lanes > maths.MAX_LANES:
        return f.gathered([_routine(f, name, scalar, *[f.lane(a, n) for a in arguments]) for n in range(lanes)])
    found = maths.routine(name, lanes, fma=cpu.has_fma, native_half=cpu.converts_half, double=scalar == "float64")
    f.module.definitions.update(found.definitions)
    return f.call(dtypes.vector(scalar, lanes), found.symbol, *arguments, declare=False)


def _saturated(f: Function, value: Value, dtype: str) -> Value:
    """What LLVM's saturating conversion gives, which on x86 it would work out one lane at a time."""
    low, high = dtypes.integer_range(dtypes.element(dtype))
    number = f.select(f.binary("fcmp ord", value, value), value, constant(0, value.dtype)) if low else value
    number = f.select(f.binary("fcmp ogt", number, low), number, constant(low, value.dtype))
    words = dtypes.vector("int32", value.lanes)
    if dtype == words:  # its largest value is no float32
        return f.select(
            f.binary("fcmp olt", number, high + 1), f.convert("fptosi", number, words), constant(high, words)
        )
    number = f.select(f.binary("fcmp olt", number, high), number, constant(high, value.dtype))
    return f.convert("trunc", f.convert("fptosi", number, words), dtype)
