"""pow, with the special cases of C."""

import math

from tvmlite.codegen.maths import coefficients32, logarithm
from tvmlite.codegen.maths.exponential import exp_of_sum
from tvmlite.codegen.maths.notation import Number, multiply_add, nearest_integer, polynomial
from tvmlite.codegen.maths.pairs import exact_product


def power(x: Number, y: Number) -> Number:
    result = (_in_pairs if x.is_double else _in_float64)(abs(x), y)

    # Infinity and NaN count as even integers here. Adding the shifter rounds, and leaves the parity in the last bit.
    all_whole_from = 2.0**y.format.fraction_bits
    bounded = y.like(2 * all_whole_from).replaced(abs(y) < 2 * all_whole_from, abs(y))
    shifter = y.like(0.0).replaced(bounded < all_whole_from, all_whole_from)
    shifted = bounded + shifter
    is_integer = (shifted - shifter).equals(bounded)
    result = result.replaced(is_integer, result.sign_flipped(x.bits() & (shifted.bits() << (y.format.bits - 1))))
    result = result.replaced((x < 0.0) & (x > -math.inf) & ~is_integer, math.nan)

    is_one = y.equals(0.0) | x.equals(1.0) | (x.equals(-1.0) & abs(y).equals(math.inf))
    return result.replaced(is_one, 1.0)


def _in_pairs(x: Number, y: Number) -> Number:
    """The product magnifies the logarithm's error up to 745 times, so both are sums of two float64 values."""
    log, log_tail = logarithm.precise_log(x)
    product, product_tail = exact_product(log, y)
    return exp_of_sum(product, multiply_add(log_tail, y, product_tail))


def _in_float64(x: Number, y: Number) -> Number:
    """The product magnifies the logarithm's error up to 150 times, so both are in float64."""
    return _exp2(_log2(x) * y.cast("fpext", "float64")).cast("fptrunc", "float32")


def _log2(x: Number) -> Number:
    fraction, exponent = (part.cast("fpext", "float64") for part in logarithm.split(x))
    ratio = fraction / (fraction + 2.0)
    series = polynomial(ratio * ratio, coefficients32.POW_LOG2)
    return multiply_add(ratio, series, exponent * logarithm.EXPONENT_UNIT)


def _exp2(x: Number) -> Number:
    x = x.at_least(-200.0).at_most(200.0)  # beyond float32, well within float64
    whole, exponent = nearest_integer(x, bias=1023)
    return polynomial(x - whole, (1.0, *coefficients32.POW_EXP2)) * (exponent << 52).from_bits()
