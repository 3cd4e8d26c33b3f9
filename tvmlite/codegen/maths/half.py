"""Conversions to and from float16, which is held as i16. Like the hardware, they make a signalling NaN quiet."""

from tvmlite.codegen.maths.builder import Value

_FRACTION_BITS = 10
_BIAS = 15
_SIGN = 0x8000
_INFINITY = 0x7C00
_QUIET_NAN = 0x7E00


def half_to_float(half: Value) -> Value:
    if half.builder.native_half:
        return half.from_bits().cast("fpext", "float")
    word = half.cast("zext", "i32")
    magnitude = word & (_SIGN - 1)
    # Shift a denormal until its leading one sits where the implicit bit belongs.
    shift = (half.builder.intrinsic("ctlz", magnitude, flag=False) - (31 - _FRACTION_BITS)).at_least(0)
    result = (magnitude << (shift + 23 - _FRACTION_BITS)) + ((127 - _BIAS - shift) << 23)
    result = result.replaced(magnitude.equals(0), 0)
    result = result.replaced(magnitude > _INFINITY - 1, result | 0x7F800000)
    result = result.replaced(magnitude > _INFINITY, result | 0x00400000)
    return (result | ((word & _SIGN) << 16)).from_bits()


def float_to_half(x: Value) -> Value:
    if x.builder.native_half:
        return x.cast("fptrunc", "half").bits()
    return _narrow(x.bits(), fraction_bits=23, bias=127)


def double_to_half(x: Value) -> Value:
    # Few CPUs convert directly. Rounding to odd first keeps the second rounding from meeting a false tie.
    if x.builder.native_half:
        return float_to_half(_round_to_odd(x.bits(), dropped_bits=52 - 23).from_bits().cast("fptrunc", "float"))
    high_word = (_round_to_odd(x.bits(), dropped_bits=32) >> 32).cast("trunc", "i32")
    return _narrow(high_word, fraction_bits=52 - 32, bias=1023)


def _round_to_odd(bits: Value, *, dropped_bits: int) -> Value:
    """Clear the low bits, and set the lowest one left if any of them was set."""
    mask = (1 << dropped_bits) - 1
    return (bits | ((bits & mask) + mask)) & ~mask


def _narrow(word: Value, *, fraction_bits: int, bias: int) -> Value:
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
    return (rounded.replaced(is_nan, payload | _QUIET_NAN) | ((word >> 16) & _SIGN)).cast("trunc", "i16")
