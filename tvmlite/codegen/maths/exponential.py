"""exp and exp2, and the functions built on them: sigmoid and tanh."""

import math

from tvmlite.codegen.maths import coefficients
from tvmlite.codegen.maths.notation import Number, multiply_add, nearest_integer, polynomial

_LN2 = math.log(2)
# 16 bits, so that its product with any exponent is exact even without FMA.
_LN2_HIGH = round(_LN2 * 2**16) / 2**16
_LN2_LOW = _LN2 - _LN2_HIGH

_BIAS = 127
# Clamping this low makes the scale exactly zero, so masked inputs such as -inf never go through an underflow.
_LOWEST_EXPONENT = -2 * _BIAS
_HIGHEST_EXPONENT = 130


def exp(x: Number) -> Number:
    x = x.at_least(_LOWEST_EXPONENT * _LN2).at_most(_HIGHEST_EXPONENT * _LN2)
    if not x.builder.fma:
        return _accurate_exp(x)
    # exp(x / 2) is a normal number even where exp(x) is denormal or overflows, so squaring it covers both ends.
    remainder, exponent = _reduce(x, doublings=2, bias=_BIAS)
    root = polynomial(remainder, (1.0, 0.5, *coefficients.EXP_OF_HALF)) * _power_of_two(exponent)
    return root * root


def exp2(x: Number) -> Number:
    x = x.at_least(_LOWEST_EXPONENT).at_most(_HIGHEST_EXPONENT)
    whole, exponent = nearest_integer(x, bias=2 * _BIAS)
    return _scale_in_halves(polynomial(x - whole, (1.0, *coefficients.EXP2)), exponent)


def normal_exp2(x: Number) -> Number:
    """exp2 for -126 <= x <= 127."""
    whole, exponent = nearest_integer(x, bias=_BIAS)
    return polynomial(x - whole, (1.0, *coefficients.EXP2)) * _power_of_two(exponent)


def sigmoid(x: Number) -> Number:
    # exp(-|x|) cannot overflow, which keeps the denormal results of very negative x.
    decay = _accurate_exp((-abs(x)).at_least(_LOWEST_EXPONENT * _LN2))
    return decay.replaced(x > 0.0, 1.0) / (decay + 1.0)


def tanh(x: Number) -> Number:
    magnitude = abs(x).at_most(10.0)  # tanh rounds to 1 from 9.02 on
    remainder, exponent = _reduce(magnitude + magnitude, doublings=1, bias=_BIAS)
    scale = _power_of_two(exponent)
    reduced = multiply_add(remainder * polynomial(remainder, coefficients.EXPM1), remainder, remainder)
    expm1 = multiply_add(reduced, scale, scale - 1.0)
    return (expm1 / (expm1 + 2.0)).sign_flipped(x.bits())


def _accurate_exp(clamped: Number) -> Number:
    """Three instructions more than squaring, for under half the error."""
    remainder, exponent = _reduce(clamped, doublings=1, bias=2 * _BIAS)
    return _scale_in_halves(polynomial(remainder, (1.0, 1.0, *coefficients.EXPM1)), exponent)


def _reduce(x: Number, *, doublings: int, bias: int) -> tuple[Number, Number]:
    """Write x as remainder + n * doublings * ln 2; return the remainder and a word with n + bias in its low bits."""
    whole, exponent = nearest_integer(x, times=1 / (doublings * _LN2), bias=bias)
    coarse = multiply_add(whole, -doublings * _LN2_HIGH, x)
    return multiply_add(whole, -doublings * _LN2_LOW, coarse), exponent


def _power_of_two(biased_exponent: Number) -> Number:
    return (biased_exponent << 23).from_bits()


def _scale_in_halves(x: Number, twice_biased_exponent: Number) -> Number:
    """Multiply by a power of two that may itself lie outside float32."""
    first = twice_biased_exponent >> 1
    return x * _power_of_two(first) * _power_of_two(twice_biased_exponent - first)
