"""sin and cos."""

import math

from tvmlite.codegen.builder import Value, llvm_type
from tvmlite.codegen.maths import coefficients64
from tvmlite.codegen.maths.notation import Number, Routine, RoutineBuilder, multiply_add, nearest_integer, polynomial
from tvmlite.ir import dtypes

_WINDOW = 192  # the bits of 2 / pi that a large argument is multiplied by


def sin(x: Number) -> Number:
    return _shifted_sine(abs(x), quarter_turns=0).sign_flipped(x.bits())


def cos(x: Number) -> Number:
    return _shifted_sine(abs(x), quarter_turns=1)


def _shifted_sine(magnitude: Number, quarter_turns: int) -> Number:
    """sin(magnitude + quarter_turns * pi / 2)."""
    whole, quadrant = nearest_integer(magnitude, times=2 / math.pi, bias=quarter_turns)
    result = _sine_in_quadrant(_subtract_quarter_turns(magnitude, whole), quadrant)
    repair = _large_lane_routine(magnitude.builder, dtypes.element(result.value.dtype), quarter_turns)
    return _repair_large_lanes(magnitude, result, repair)


def _is_large(magnitude: Number) -> Number:
    """Whether it is beyond `_subtract_quarter_turns`, and must be reduced out of line."""
    return magnitude > 2.0 ** (17 if not magnitude.is_double else 32 if magnitude.builder.fma else 20)


def _subtract_quarter_turns(x: Number, count: Number) -> Number:
    """Cody and Waite's reduction. Its first products must be exact, which takes FMA, or short parts in float64."""
    coefficients, must_widen = x.format.coefficients, not (x.builder.fma or x.is_double)
    if must_widen:
        x, count = x.cast("fpext", "float64"), count.cast("fpext", "float64")
    for part in coefficients.HALF_PI if x.builder.fma else coefficients.HALF_PI_NARROW:
        x = multiply_add(count, -part, x)
    return x.cast("fptrunc", "float32") if must_widen else x


def _sine_in_quadrant(angle: Number, quadrant: Number) -> Number:
    coefficients, top, square = angle.format.coefficients, angle.format.bits - 1, angle * angle
    sine = multiply_add(square * polynomial(square, coefficients.SIN), angle, angle)
    cosine = polynomial(square, (1.0, *coefficients.COS))
    return sine.replaced((quadrant << top) < 0, cosine).sign_flipped(quadrant << top - 1)


def _repair_large_lanes(magnitude: Number, result: Number, repair: Routine) -> Number:
    """If any lane is large, pass every lane through `repair`."""
    builder, lanes, element = magnitude.builder, magnitude.builder.lanes, dtypes.element(result.value.dtype)
    builder.module.definitions.update(repair.definitions)
    is_large, before = _is_large(magnitude).value, builder.block
    if lanes > 1:
        is_large = builder.binary("icmp ne", builder.convert("bitcast", is_large, f"int{lanes}"), 0)
    builder.do(f"br {is_large}, label %repair, label %done")
    builder.start("repair")
    merge = f"phi {llvm_type(result.value.dtype)} [{result.value.name}, %{before}], [%repaired, %repair]"
    if lanes == 1:
        builder.do(f"%repaired = call {llvm_type(element)} @{repair.symbol}({magnitude}, {result})")
        builder.do("br label %done")
    else:
        lane = builder.emit("int32", f"phi i32 [0, %{before}], [%next_lane, %repair]")
        partial = builder.emit(result.value.dtype, merge)
        operands = [builder.emit(element, f"extractelement {vector}, {lane}") for vector in (magnitude, result)]
        after = builder.call(element, repair.symbol, *operands, declare=False)
        builder.do(f"%repaired = insertelement {partial}, {after}, {lane}")
        builder.do(f"%next_lane = add {lane}, 1")
        builder.do(f"br {builder.binary('icmp eq', Value('%next_lane', 'int32'), lanes)}, label %done, label %repair")
    builder.start("done")
    return Number(builder, builder.emit(result.value.dtype, merge))


def _large_lane_routine(caller: RoutineBuilder, element: str, quarter_turns: int) -> Routine:
    """A scalar function of (magnitude, result so far), which replaces the result if the magnitude is large."""
    builder = RoutineBuilder(f"{caller.name}.large", 1, fma=caller.fma, native_half=False)
    magnitude, result = builder.parameter(element), builder.parameter(element)
    turns = _fraction_of_turn(magnitude)
    quadrant = ((turns + (1 << _WINDOW - 3)) >> _WINDOW - 2).cast("trunc", f"int{magnitude.format.bits}")
    angle = _radians(turns << 2)
    repaired = _sine_in_quadrant(
        angle if result.is_double else angle.cast("fptrunc", element), quadrant + quarter_turns
    )
    return builder.returning(result.replaced(_is_large(magnitude) & (magnitude < math.inf), repaired), "noinline cold")


def _fraction_of_turn(x: Number) -> Number:
    """Payne and Hanek's reduction: the fractional part of x / (2 pi), in fixed point.

    The table is 2 / pi as one long integer. Each window into it serves eight exponents, and omits the bits that would
    only add whole turns.
    """
    builder, width, last_row = x.builder, x.format.fraction_bits, x.format.bias // 4
    dropped = coefficients64.TWO_OVER_PI_BITS - (8 * last_row - x.format.bias - width - 2 + _WINDOW)
    table = (coefficients64.TWO_OVER_PI >> dropped).to_bytes(last_row + _WINDOW // 8, "little")
    symbol, text = f"tvmlite.two_over_pi{x.format.bits}", "".join(f"\\{byte:02X}" for byte in table)
    builder.module.definitions[symbol] = f'@{symbol} = internal constant [{len(table)} x i8] c"{text}"'

    exponent = x.bits() >> width
    significand = ((x.bits() & ((1 << width) - 1)) | (1 << width)) << (exponent & 7)
    address = builder.emit("handle", f"getelementptr i8, ptr @{symbol}, {last_row - (exponent >> 3)}")
    window = Number(builder, builder.emit(f"int{_WINDOW}", f"load i{_WINDOW}, {address}, align 1"))
    return window * significand.cast("zext", f"int{_WINDOW}")


def _radians(quarter_turns: Number) -> Number:
    """A signed fraction of a quarter turn as a float64. It may start with 61 zeros, so it is converted in pieces."""
    half_pi: int = 2 ** (coefficients64.TWO_OVER_PI_BITS + 62) // coefficients64.TWO_OVER_PI
    fixed = quarter_turns.signed_shift(64) * half_pi  # in units of 2 ** (2 - _WINDOW)
    pieces = [fixed.signed_shift(_WINDOW - 48), *[(fixed >> _WINDOW - end) & (2**48 - 1) for end in (96, 144)]]
    high, middle, low = (piece.cast("trunc", "int64").cast("sitofp", "float64") for piece in pieces)
    return high * 2.0**-46 + middle * 2.0**-94 + low * 2.0**-142
