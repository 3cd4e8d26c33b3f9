"""log and log2."""

import math

from tvmlite.codegen.maths import coefficients32, coefficients64
from tvmlite.codegen.maths.notation import Number, multiply_add, polynomial
from tvmlite.codegen.maths.pairs import exact_product, exact_sum

# A float32's exponent stays at its place in the word; a later multiplication absorbs this factor and saves a shift.
EXPONENT_UNIT = 2.0**-23


def log(x: Number) -> Number:
    fraction, exponent = split(x)
    if x.is_double:
        return multiply_add(exponent, math.log(2), _log1p(fraction))
    leading = multiply_add(exponent, math.log(2) * EXPONENT_UNIT, fraction)
    return multiply_add(fraction * fraction, polynomial(fraction, coefficients32.LOG), leading)


def log2(x: Number) -> Number:
    fraction, exponent = split(x)
    if x.is_double:
        return multiply_add(_log1p(fraction), 1 / math.log(2), exponent)
    return multiply_add(fraction, polynomial(fraction, coefficients32.LOG2), exponent * EXPONENT_UNIT)


def _log1p(fraction: Number) -> Number:
    """The series in `ratio` starts with 2 ratio, which is fraction - ratio * fraction and so hardly rounded."""
    ratio = fraction / (fraction + 2.0)
    square = ratio * ratio
    return multiply_add(ratio, multiply_add(square, polynomial(square, coefficients64.LOG), -fraction), fraction)


def precise_log(x: Number) -> tuple[Number, Number]:
    """The logarithm of a float64 to about 64 bits, as a sum. Where the first part is not finite, ignore the second."""
    fraction, exponent = split(x)
    ratio = fraction / (fraction + 2.0)
    # What rounding `ratio` took from the logarithm: the remainder of the division, times the derivative.
    product, product_tail = exact_product(ratio, fraction)
    correction = (fraction - (ratio + ratio) - product - product_tail) / (ratio + 1.0)

    square, square_tail = exact_product(ratio, ratio)
    cube, cube_tail = exact_product(ratio, square)
    beyond = multiply_add(square, polynomial(square, coefficients64.POW_LOG), 2.0**-53 / 3)  # what 2 / 3 loses
    factor, factor_tail = exact_sum(x.like(2 / 3), beyond)
    higher, tail = exact_product(cube, factor)
    tail = multiply_add(multiply_add(ratio, square_tail, cube_tail), factor, multiply_add(cube, factor_tail, tail))

    high, low = coefficients64.LN2
    series, series_tail = exact_sum(ratio + ratio, higher)
    total, total_tail = exact_sum(exponent * high, series)
    return total, multiply_add(exponent, low, total_tail + (series_tail + (tail + correction)))


def split(x: Number) -> tuple[Number, Number]:
    """Write x as (1 + fraction) * 2 ** exponent, with 1 + fraction within [sqrt(1/2), sqrt(2)).

    A float32's exponent counts in EXPONENT_UNITs. Where x is not positive and finite, the exponent is its logarithm
    and the fraction is some finite number.
    """
    bits, width = x.bits(), x.format.fraction_bits
    # Converting a denormal's bits normalises it with no slow denormal arithmetic, but few CPUs convert 64-bit lanes.
    scaled, doublings = (x * 2.0**52, 52) if x.is_double else (bits.cast("sitofp", "float32"), 149)
    bits = bits.replaced(x < 2.0 ** (1 - x.format.bias), scaled.bits() - (doublings << width))
    centred = bits - x.like(math.sqrt(0.5)).bits()
    exponent_field = centred & -(1 << width)
    fraction = (bits - exponent_field).from_bits() - 1.0
    if x.is_double:  # the signed field, offset by 2048, goes where a float's last bits count ones
        exponent = ((centred >> width) ^ x.like(2.0**52 + 2048).bits()).from_bits() - (2.0**52 + 2048)
    else:
        exponent = exponent_field.cast("sitofp", "float32")
    return fraction, _with_special_cases(exponent, x)


def _with_special_cases(exponent: Number, x: Number) -> Number:
    # Only +inf and NaN survive this subtraction to win the maximum, which is cheaper than a blend.
    excess = x - (2 - 2.0**-x.format.fraction_bits) * 2.0**x.format.bias
    exponent = excess.replaced(exponent > excess, exponent).replaced(x.equals(0.0), -math.inf)
    # All ones is a NaN.
    return (exponent.bits() | (x < 0.0).cast("sext", f"int{x.format.bits}")).from_bits()
