"""Sums and products with their rounding errors, for the routines that need more than float64's precision."""

from tvmlite.codegen.maths.notation import Number, multiply_add


def exact_sum(larger: Number, smaller: Number) -> tuple[Number, Number]:
    """The rounded sum, and what rounding lost. `larger` may also be zero."""
    total = larger + smaller
    return total, (larger - total) + smaller


def exact_product(a: Number, b: Number) -> tuple[Number, Number]:
    """The rounded product, and what rounding lost. Without FMA, by Dekker's method."""
    product = a * b
    if a.builder.fma:
        return product, multiply_add(a, b, -product)
    a_high, b_high = ((x.bits() & -(1 << 27)).from_bits() for x in (a, b))
    a_low, b_low = a - a_high, b - b_high
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
