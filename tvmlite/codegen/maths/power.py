"""pow, with the special cases of C."""

import math

from tvmlite.codegen.maths import coefficients, logarithm
from tvmlite.codegen.maths.notation import Number, multiply_add, nearest_integer, polynomial

_ALL_EVEN_FROM = 2.0**24


def power(x: Number, y: Number) -> Number:
    # The product magnifies the logarithm's error up to 150 times, so both are in float64.
    result = _exp2(_log2(abs(x)) * y.cast("fpext", "float64")).cast("fptrunc", "float32")

    # Infinity and NaN count as even integers here, which also keeps the conversion defined.
    bounded = abs(y)
    bounded = y.like(_ALL_EVEN_FROM).replaced(bounded < _ALL_EVEN_FROM, bounded)
    truncated = bounded.cast("fptosi", "int32")
    is_integer = truncated.cast("sitofp", "float32").equals(bounded)
    result = result.replaced(is_integer, result.sign_flipped(x.bits() & (truncated << 31)))
    result = result.replaced((x < 0.0) & (x > -math.inf) & ~is_integer, math.nan)

    is_one = y.equals(0.0) | x.equals(1.0) | (x.equals(-1.0) & abs(y).equals(math.inf))
    return result.replaced(is_one, 1.0)


def _log2(x: Number) -> Number:
    fraction, exponent = (part.cast("fpext", "float64") for part in logarithm.split(x))
    ratio = fraction / (fraction + 2.0)
    series = polynomial(ratio * ratio, coefficients.POW_LOG2)
    return multiply_add(ratio, series, exponent * logarithm.EXPONENT_UNIT)


def _exp2(x: Number) -> Number:
    x = x.at_least(-200.0).at_most(200.0)  # beyond float32, well within float64
    whole, exponent = nearest_integer(x, bias=1023)
    return polynomial(x - whole, (1.0, *coefficients.POW_EXP2)) * (exponent << 52).from_bits()
