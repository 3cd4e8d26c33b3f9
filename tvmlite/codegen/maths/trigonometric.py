"""sin and cos."""

import math

from tvmlite.codegen.builder import Value, llvm_type
from tvmlite.codegen.maths import coefficients
from tvmlite.codegen.maths.notation import Number, Routine, RoutineBuilder, multiply_add, nearest_integer, polynomial

# Magnitudes above 2**17 are reduced out of line.
_LARGE_EXPONENT = 17
_LARGE = 2.0**_LARGE_EXPONENT
_FIRST_TABLE_ROW = (127 + _LARGE_EXPONENT) // 8
_TABLE = "tvmlite.two_over_pi"


def sin(x: Number) -> Number:
    return _shifted_sine(abs(x), quarter_turns=0).sign_flipped(x.bits())


def cos(x: Number) -> Number:
    return _shifted_sine(abs(x), quarter_turns=1)


def _shifted_sine(magnitude: Number, quarter_turns: int) -> Number:
    """sin(magnitude + quarter_turns * pi / 2)."""
    whole, quadrant = nearest_integer(magnitude, times=2 / math.pi, bias=quarter_turns)
    result = _sine_in_quadrant(_subtract_quarter_turns(magnitude, whole), quadrant)
    return _repair_large_lanes(magnitude, result, _large_lane_routine(magnitude.builder, quarter_turns))


def _subtract_quarter_turns(x: Number, count: Number) -> Number:
    """Cody and Waite's reduction. Its first product must be exact, which takes FMA or float64."""
    if x.builder.fma:
        for part in coefficients.HALF_PI_FLOAT32:
            x = multiply_add(count, -part, x)
        return x
    x, count = x.cast("fpext", "float64"), count.cast("fpext", "float64")
    for part in coefficients.HALF_PI_FLOAT64:
        x = x - count * part
    return x.cast("fptrunc", "float32")


def _sine_in_quadrant(angle: Number, quadrant: Number) -> Number:
    square = angle * angle
    sine = multiply_add(square * polynomial(square, coefficients.SIN), angle, angle)
    cosine = polynomial(square, (1.0, *coefficients.COS))
    return sine.replaced((quadrant << 31) < 0, cosine).sign_flipped(quadrant << 30)


def _repair_large_lanes(magnitude: Number, result: Number, repair: Routine) -> Number:
    """If any lane is large, pass every lane through `repair`."""
    builder, lanes = magnitude.builder, magnitude.builder.lanes
    builder.module.definitions.update(repair.definitions)
    is_large, before = (magnitude > _LARGE).value, builder.block
    if lanes > 1:
        is_large = builder.binary("icmp ne", builder.convert("bitcast", is_large, f"int{lanes}"), 0)
    builder.do(f"br {is_large}, label %repair, label %done")
    builder.start("repair")
    merge = f"phi {llvm_type(result.value.dtype)} [{result.value.name}, %{before}], [%repaired, %repair]"
    if lanes == 1:
        builder.do(f"%repaired = call float @{repair.symbol}({magnitude}, {result})")
        builder.do("br label %done")
    else:
        lane = builder.emit("int32", f"phi i32 [0, %{before}], [%next_lane, %repair]")
        partial = builder.emit(result.value.dtype, merge)
        operands = [builder.emit("float32", f"extractelement {vector}, {lane}") for vector in (magnitude, result)]
        after = builder.call("float32", repair.symbol, *operands, declare=False)
        builder.do(f"%repaired = insertelement {partial}, {after}, {lane}")
        builder.do(f"%next_lane = add {lane}, 1")
        builder.do(f"br {builder.binary('icmp eq', Value('%next_lane', 'int32'), lanes)}, label %done, label %repair")
    builder.start("done")
    return Number(builder, builder.emit(result.value.dtype, merge))


def _large_lane_routine(caller: RoutineBuilder, quarter_turns: int) -> Routine:
    """A scalar function of (magnitude, result so far), which replaces the result if the magnitude is large."""
    builder = RoutineBuilder(f"{caller.name}.large", 1, fma=caller.fma, native_half=False)
    magnitude, result = builder.parameter("float32"), builder.parameter("float32")
    turns = _fraction_of_turn(magnitude.bits().cast("zext", "int64"))
    quadrant = ((turns + (1 << 61)) >> 62).cast("trunc", "int32") + quarter_turns
    angle = (turns << 2).cast("sitofp", "float64") * (math.pi / 2 / 2**64)
    repaired = _sine_in_quadrant(angle.cast("fptrunc", "float32"), quadrant)
    return builder.returning(result.replaced((magnitude > _LARGE) & (magnitude < math.inf), repaired), "noinline cold")


def _fraction_of_turn(bits: Number) -> Number:
    """Payne and Hanek's reduction: the fractional part of x / (2 pi), in 64 bits.

    Each row of the table serves eight exponents, and omits the bits of 2 / pi that would only add whole turns.
    """
    builder = bits.builder
    shifts = (8 * row - 150 + 126 - coefficients.TWO_OVER_PI_BITS for row in range(_FIRST_TABLE_ROW, 32))
    rows = [f"i128 {(coefficients.TWO_OVER_PI >> -shift) % 2**128}" for shift in shifts]
    builder.module.definitions[_TABLE] = f"@{_TABLE} = internal constant [{len(rows)} x i128] [{', '.join(rows)}]"

    exponent = bits >> 23
    significand = ((bits & (2**23 - 1)) | 2**23) << (exponent & 7)
    row = ((exponent >> 3) - _FIRST_TABLE_ROW).at_least(0)  # small lanes come here too
    address = builder.emit("handle", f"getelementptr i128, ptr @{_TABLE}, {row}")
    product = Number(builder, builder.emit("int128", f"load i128, {address}")) * significand.cast("zext", "int128")
    return (product >> 64).cast("trunc", "int64")
