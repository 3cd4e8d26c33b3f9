"""sin and cos."""

import math

from tvmlite.codegen.maths import coefficients
from tvmlite.codegen.maths.builder import Builder, Routine, Value, multiply_add, nearest_integer, polynomial

# Magnitudes above 2**17 are reduced out of line.
_LARGE_EXPONENT = 17
_LARGE = 2.0**_LARGE_EXPONENT
_FIRST_TABLE_ROW = (127 + _LARGE_EXPONENT) // 8
_TABLE = "tvmlite.two_over_pi"


def sin(x: Value) -> Value:
    return _shifted_sine(abs(x), quarter_turns=0).sign_flipped(x.bits())


def cos(x: Value) -> Value:
    return _shifted_sine(abs(x), quarter_turns=1)


def _shifted_sine(magnitude: Value, quarter_turns: int) -> Value:
    """sin(magnitude + quarter_turns * pi / 2)."""
    whole, quadrant = nearest_integer(magnitude, times=2 / math.pi, bias=quarter_turns)
    result = _sine_in_quadrant(_subtract_quarter_turns(magnitude, whole), quadrant)
    return _repair_large_lanes(magnitude, result, _large_lane_routine(magnitude.builder, quarter_turns))


def _subtract_quarter_turns(x: Value, count: Value) -> Value:
    """Cody and Waite's reduction. Its first product must be exact, which takes FMA or float64."""
    if x.builder.fma:
        for part in coefficients.HALF_PI_FLOAT32:
            x = multiply_add(count, -part, x)
        return x
    x, count = x.cast("fpext", "double"), count.cast("fpext", "double")
    for part in coefficients.HALF_PI_FLOAT64:
        x = x - count * part
    return x.cast("fptrunc", "float")


def _sine_in_quadrant(angle: Value, quadrant: Value) -> Value:
    square = angle * angle
    sine = multiply_add(square * polynomial(square, coefficients.SIN), angle, angle)
    cosine = polynomial(square, (1.0, *coefficients.COS))
    return sine.replaced((quadrant << 31) < 0, cosine).sign_flipped(quadrant << 30)


def _repair_large_lanes(magnitude: Value, result: Value, repair: Routine) -> Value:
    """If any lane is large, pass every lane through `repair`."""
    builder, lanes = magnitude.builder, magnitude.builder.lanes
    builder.definitions.update(repair.definitions)
    is_large = magnitude > _LARGE
    if lanes == 1:
        builder.write(
            f"br {is_large}, label %repair, label %done",
            "repair:",
            f"%repaired = call float @{repair.symbol}({magnitude}, {result})",
            "br label %done",
        )
    else:
        builder.write(
            f"%mask = bitcast {is_large} to i{lanes}",
            f"%any_large = icmp ne i{lanes} %mask, 0",
            "br i1 %any_large, label %repair, label %done",
            "repair:",
            "%lane = phi i32 [0, %entry], [%next_lane, %repair]",
            f"%partial = phi {result.type} [{result.name}, %entry], [%repaired, %repair]",
            f"%magnitude = extractelement {magnitude}, i32 %lane",
            f"%before = extractelement {result}, i32 %lane",
            f"%after = call float @{repair.symbol}(float %magnitude, float %before)",
            f"%repaired = insertelement {result.type} %partial, float %after, i32 %lane",
            "%next_lane = add i32 %lane, 1",
            f"%finished = icmp eq i32 %next_lane, {lanes}",
            "br i1 %finished, label %done, label %repair",
        )
    builder.write("done:")
    return builder.emit("float", f"phi {result.type} [{result.name}, %entry], [%repaired, %repair]")


def _large_lane_routine(caller: Builder, quarter_turns: int) -> Routine:
    """A scalar function of (magnitude, result so far), which replaces the result if the magnitude is large."""
    builder = Builder(f"{caller.name}.large", 1, fma=caller.fma, native_half=False)
    magnitude, result = builder.parameter("float"), builder.parameter("float")
    turns = _fraction_of_turn(magnitude.bits().cast("zext", "i64"))
    quadrant = ((turns + (1 << 61)) >> 62).cast("trunc", "i32") + quarter_turns
    angle = (turns << 2).cast("sitofp", "double") * (math.pi / 2 / 2**64)
    repaired = _sine_in_quadrant(angle.cast("fptrunc", "float"), quadrant)
    return builder.finish(result.replaced((magnitude > _LARGE) & (magnitude < math.inf), repaired), "noinline cold")


def _fraction_of_turn(bits: Value) -> Value:
    """Payne and Hanek's reduction: the fractional part of x / (2 pi), in 64 bits.

    Each row of the table serves eight exponents, and omits the bits of 2 / pi that would only add whole turns.
    """
    builder = bits.builder
    shifts = (8 * row - 150 + 126 - coefficients.TWO_OVER_PI_BITS for row in range(_FIRST_TABLE_ROW, 32))
    rows = [f"i128 {(coefficients.TWO_OVER_PI >> -shift) % 2**128}" for shift in shifts]
    builder.definitions[_TABLE] = f"@{_TABLE} = internal constant [{len(rows)} x i128] [{', '.join(rows)}]"

    exponent = bits >> 23
    significand = ((bits & (2**23 - 1)) | 2**23) << (exponent & 7)
    row = ((exponent >> 3) - _FIRST_TABLE_ROW).at_least(0)  # small lanes come here too
    address = builder.emit("ptr", f"getelementptr i128, ptr @{_TABLE}, {row}")
    product = builder.emit("i128", f"load i128, {address}") * significand.cast("zext", "i128")
    return (product >> 64).cast("trunc", "i64")
