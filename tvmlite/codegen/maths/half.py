"""Conversions to and from float16, which is held as i16. Like the hardware, they make a signalling NaN quiet."""

from tvmlite.codegen.builder import constant
from tvmlite.codegen.maths.notation import Number

_FRACTION_BITS = 10
_BIAS = 15
_SIGN = 0x8000
_INFINITY = 0x7C00
_QUIET_NAN = 0x7E00


def half_to_float(half: Number) -> Number:
    if half.builder.native_half:
        return half.cast("bitcast", "half").cast("fpext", "float32")
    word = half.cast("zext", "int32")
    magnitude = word & (_SIGN - 1)
    # Shift a denormal until its leading one sits where the implicit bit belongs.
    shift = (magnitude.intrinsic("ctlz", constant(False, "bool")) - (31 - _FRACTION_BITS)).at_least(0)
    result = (magnitude << (shift + 23 - _FRACTION_BITS)) + ((127 - _BIAS - shift) << 23)
    result = result.replaced(magnitude.equals(0), 0)
    result = result.replaced(magnitude > _INFINITY - 1, result | 0x7F800000)
    result = result.replaced(magnitude > _INFINITY, result | 0x00400000)
    return (result | ((word & _SIGN) << 16)).from_bits()


def float_to_half(x: Number) -> Number:
    if x.builder.native_half:
        return x.cast("fptrunc", "half").cast("bitcast", "int16")
    return _narrow(x.bits(), fraction_bits=23, bias=127)


def double_to_half(x: Number) -> Number:
    # Few CPUs convert directly. Rounding to odd first keeps the second rounding from meeting a false tie.
    if x.builder.native_half:
        return float_to_half(_round_to_odd(x.bits(), dropped_bits=52 - 23).from_bits().cast("fptrunc", "float32"))
    high_word = (_round_to_odd(x.bits(), dropped_bits=32) >> 32).cast("trunc", "int32")
    return _narrow(high_word, fraction_bits=52 - 32, bias=1023)


def _round_to_odd(bits: Number, *, dropped_bits: int) -> Number:
    """Clear the low bits, and set the lowest one left if any of them was set."""
    mask = (1 << dropped_bits) - 1
    return (bits | ((bits & mask) + mask)) & ~mask


def _narrow(word: Number, *, fraction_bits: int, bias: int) -> Number:
    """Round a 32-bit float of the given layout to the nearest float16, ties to even."""
    magnitude = word & 0x7FFFFFFF
    exponent = magnitude >> fraction_bits
    smallest_normal = bias - _BIAS + 1
    # A denormal result keeps only the implicit bit of its exponent, and drops more of its fraction.
    capped = exponent.at_most(smallest_normal)
    rebiased = magnitude - ((capped - 1) << fraction_bits)
    shift = (smallest_normal + fraction_bits - _FRACTION_BITS - capped).at_most(31)
    just_under_half = word.like(0x7FFFFFFF) >> (32 - shift)
    rounded = ((rebiased + just_under_half + ((rebiased >> shift) & 1)) >> shift).at_most(_INFINITY)

    is_nan = magnitude > ((2 * bias + 1) << fraction_bits)
    payload = (magnitude >> (fraction_bits - _FRACTION_BITS)) & ((1 << _FRACTION_BITS) - 1)
    return (rounded.replaced(is_nan, payload | _QUIET_NAN) | ((word >> 16) & _SIGN)).cast("trunc", "int16")
