"""exp and exp2, and the functions built on them: sigmoid and tanh."""

import math

from tvmlite.codegen.maths.notation import Number, multiply_add, nearest_integer, polynomial
from tvmlite.codegen.maths.pairs import exact_sum

_LN2 = math.log(2)


def exp(x: Number) -> Number:
    x = _clamped(x, _LN2)
    if x.is_double or not x.builder.fma:
        return _accurate_exp(x)
    # exp(x / 2) is a normal number even where exp(x) is denormal or overflows, so squaring it covers both ends.
    remainder, exponent = _reduce(x, doublings=2, bias=x.format.bias)
    root = polynomial(remainder, (1.0, 0.5, *x.format.coefficients.EXP_OF_HALF)) * _power_of_two(exponent)
    return root * root


def exp2(x: Number) -> Number:
    x = _clamped(x, 1.0)
    whole, exponent = nearest_integer(x, bias=2 * x.format.bias)
    return _scale_in_halves(polynomial(x - whole, (1.0, *x.format.coefficients.EXP2)), exponent)


def normal_exp2(x: Number) -> Number:
    """exp2 where the result is a normal number."""
    whole, exponent = nearest_integer(x, bias=x.format.bias)
    return polynomial(x - whole, (1.0, *x.format.coefficients.EXP2)) * _power_of_two(exponent)


def exp_of_sum(x: Number, tail: Number) -> Number:
    """exp(x + tail) for a tiny tail, with hardly more error than that of its last rounding."""
    clamped, (high, low) = _clamped(x, _LN2), x.format.coefficients.LN2
    tail = x.like(0.0).replaced(clamped.equals(x), tail)  # beside an infinity it is NaN
    whole, exponent = nearest_integer(clamped, times=1 / _LN2, bias=2 * x.format.bias)
    coarse, fine = multiply_add(whole, -high, clamped), multiply_add(whole, -low, tail)
    remainder = coarse + fine
    leading, lost = exact_sum(x.like(1.0), coarse)
    rest = multiply_add(remainder * remainder, polynomial(remainder, x.format.coefficients.EXPM1), lost + fine)
    return _scale_in_halves(leading + rest, exponent)


def sigmoid(x: Number) -> Number:
    # exp(-|x|) cannot overflow, which keeps the denormal results of very negative x.
    decay = _accurate_exp((-abs(x)).at_least(-2 * x.format.bias * _LN2))
    return decay.replaced(x > 0.0, 1.0) / (decay + 1.0)


def tanh(x: Number) -> Number:
    magnitude = abs(x).at_most(20.0 if x.is_double else 10.0)  # tanh rounds to 1 from 19.07 on, or from 9.02
    remainder, exponent = _reduce(magnitude + magnitude, doublings=1, bias=x.format.bias)
    scale = _power_of_two(exponent)
    reduced = multiply_add(remainder * polynomial(remainder, x.format.coefficients.EXPM1), remainder, remainder)
    expm1 = multiply_add(reduced, scale, scale - 1.0)
    return (expm1 / (expm1 + 2.0)).sign_flipped(x.bits())


def _clamped(x: Number, doubling: float) -> Number:
    """So low a bound makes the scale exactly zero, and masked inputs such as -inf never go through an underflow."""
    return x.at_least(-2 * x.format.bias * doubling).at_most((x.format.bias + 3) * doubling)


def _accurate_exp(clamped: Number) -> Number:
    """Three instructions more than squaring, for under half the error."""
    remainder, exponent = _reduce(clamped, doublings=1, bias=2 * clamped.format.bias)
    return _scale_in_halves(polynomial(remainder, (1.0, 1.0, *clamped.format.coefficients.EXPM1)), exponent)


def _reduce(x: Number, *, doublings: int, bias: int) -> tuple[Number, Number]:
    """Write x as remainder + n * doublings * ln 2; return the remainder and a word with n + bias in its low bits."""
    whole, exponent = nearest_integer(x, times=1 / (doublings * _LN2), bias=bias)
    for part in x.format.coefficients.LN2:  # the first is so short that its product is exact even without FMA
        x = multiply_add(whole, -doublings * part, x)
    return x, exponent


def _power_of_two(biased_exponent: Number) -> Number:
    return (biased_exponent << biased_exponent.format.fraction_bits).from_bits()


def _scale_in_halves(x: Number, twice_biased_exponent: Number) -> Number:
    """Multiply by a power of two that may itself lie outside the type."""
    first = twice_biased_exponent >> 1
    return x * _power_of_two(first) * _power_of_two(twice_biased_exponent - first)
