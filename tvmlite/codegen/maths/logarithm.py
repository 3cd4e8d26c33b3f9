"""log and log2."""

import math

from tvmlite.codegen.maths import coefficients
from tvmlite.codegen.maths.notation import Number, multiply_add, polynomial

_SQRT_HALF_BITS = 0x3F3504F3
_SMALLEST_NORMAL_BITS = 1 << 23
_LARGEST_FLOAT = (2 - 2.0**-23) * 2.0**127

# `split` leaves the exponent at its place in the word; a later multiplication absorbs this factor and saves a shift.
EXPONENT_UNIT = 2.0**-23


def log(x: Number) -> Number:
    fraction, exponent = split(x)
    leading = multiply_add(exponent, math.log(2) * EXPONENT_UNIT, fraction)
    return multiply_add(fraction * fraction, polynomial(fraction, coefficients.LOG), leading)


def log2(x: Number) -> Number:
    fraction, exponent = split(x)
    return multiply_add(fraction, polynomial(fraction, coefficients.LOG2), exponent * EXPONENT_UNIT)


def split(x: Number) -> tuple[Number, Number]:
    """Write x as (1 + fraction) * 2 ** (exponent * EXPONENT_UNIT), with 1 + fraction within [sqrt(1/2), sqrt(2)).

    Where x is not positive and finite, the exponent is its logarithm and the fraction is some finite number.
    """
    bits = x.bits()
    # A denormal is its bits times 2**-149, so converting them normalises it with no slow denormal arithmetic.
    normalised = bits.cast("sitofp", "float32").bits() - (149 << 23)
    bits = bits.replaced(bits < _SMALLEST_NORMAL_BITS, normalised)
    exponent_field = (bits - _SQRT_HALF_BITS) & -_SMALLEST_NORMAL_BITS
    fraction = (bits - exponent_field).from_bits() - 1.0
    return fraction, _with_special_cases(exponent_field.cast("sitofp", "float32"), x)


def _with_special_cases(exponent: Number, x: Number) -> Number:
    # Only +inf and NaN survive this subtraction to win the maximum, which is cheaper than a blend.
    excess = x - _LARGEST_FLOAT
    exponent = excess.replaced(exponent > excess, exponent).replaced(x.equals(0.0), -math.inf)
    # All ones is a NaN.
    return (exponent.bits() | (x < 0.0).cast("sext", "int32")).from_bits()
