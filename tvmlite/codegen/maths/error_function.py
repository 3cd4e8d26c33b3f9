"""erf."""

from tvmlite.codegen.maths.exponential import normal_exp2
from tvmlite.codegen.maths.notation import Number, multiply_add, polynomial


def erf(x: Number) -> Number:
    coefficients = x.format.coefficients
    magnitude = abs(x).at_most(6.0 if x.is_double else 4.0)  # erf rounds to 1 from 5.93 on, or from 3.92
    near_zero = multiply_add(magnitude, polynomial(magnitude * magnitude, coefficients.ERF), magnitude)
    tail = 1.0 - normal_exp2(polynomial(magnitude - 1.0, coefficients.LOG2_ERFC))
    return near_zero.replaced(magnitude > 1.0, tail).sign_flipped(x.bits())
