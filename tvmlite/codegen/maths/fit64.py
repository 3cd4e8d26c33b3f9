"""Derives coefficients64.py and prints it. Nothing imports this at run time."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal, getcontext
from fractions import Fraction

import numpy as np

from tvmlite.codegen.maths.fit32 import chebyshev_points, minimax, parts, pi, print_heading, print_tuple

_DIGITS = 80
_POINTS = 300
_TERMS = 200  # of a power series; enough for erf(6)
_TWO_OVER_PI_BITS = 1184


@dataclass(frozen=True)
class Fit:
    """Approximates `exact(x)` by `given(x)` plus multiples of `x ** power`."""

    name: str
    formula: str
    exact: Callable[[Decimal], Decimal]
    given: Callable[[Decimal], Decimal | int]
    powers: Sequence[int]
    interval: tuple[float, float]
    # What the error is measured against, given the exact value.
    unit: Callable[[Decimal], Decimal] = Decimal.copy_abs


def _sine_series(x: Decimal, first: int) -> Decimal:
    return sum(((-1) ** k * x ** (2 * k + first) / math.factorial(2 * k + first) for k in range(30)), Decimal())


def _fits() -> Iterator[Fit]:
    ln2, root_pi = Decimal(2).ln(), (Decimal(pi().numerator) / pi().denominator).sqrt()

    def erf(x: Decimal) -> Decimal:
        return 2 / root_pi * sum((-x * x) ** k * x / (math.factorial(k) * (2 * k + 1)) for k in range(_TERMS))

    def exp2(x: Decimal) -> Decimal:
        return (x * ln2).exp()

    def log_of_ratio(x: Decimal) -> Decimal:
        return ((1 + x) / (1 - x)).ln()

    # The margins cover a quotient that rounds to the neighbouring integer.
    half_ln2, quarter_pi, ratio = math.log(2) / 2 + 1e-6, math.pi / 4 + 1e-5, 3 - 2 * math.sqrt(2)
    around_zero, log = (-half_ln2, half_ln2), "log((1 + x) / (1 - x))"
    yield Fit("EXPM1", "exp(x) = 1 + x + x^2 P(x)", lambda x: x.exp() - 1, lambda x: x, range(2, 12), around_zero)
    yield Fit("EXP2", "2^x = 1 + x P(x)", exp2, lambda x: 1, range(1, 12), (-0.5, 0.5))
    yield Fit("LOG", f"{log} = 2 x + x^3 P(x^2)", log_of_ratio, lambda x: 2 * x, range(3, 16, 2), (0, ratio))
    yield Fit("ERF", "erf(x) = x + x P(x^2)", erf, lambda x: x, range(1, 24, 2), (0, 1))
    yield Fit(
        "LOG2_ERFC",
        "log2(erfc(1 + x)) = P(x)",
        lambda x: (1 - erf(1 + x)).ln() / ln2,
        lambda x: 0,
        range(16),
        (0, 5),
        lambda value: exp2(-value),
    )
    yield Fit(
        "SIN", "sin(x) = x + x^3 P(x^2)", lambda x: _sine_series(x, 1), lambda x: x, range(3, 14, 2), (0, quarter_pi)
    )
    yield Fit(
        "COS", "cos(x) = 1 + x^2 P(x^2)", lambda x: _sine_series(x, 0), lambda x: 1, range(2, 15, 2), (0, quarter_pi)
    )
    yield Fit(
        "POW_LOG",
        f"{log} = 2 x + 2 x^3 / 3 + x^5 P(x^2)",
        log_of_ratio,
        lambda x: 2 * x + 2 * x**3 / 3,
        range(5, 18, 2),
        (0, ratio),
    )


def _solve(fit: Fit) -> list[float]:
    """Round one coefficient at a time, lowest first, and refit the rest to make up for it.

    The residual is exact. The solver works in float64, so it only finds corrections, in an orthogonal basis.
    """
    points = [Decimal(x) for x in chebyshev_points(fit.interval, _POINTS)]
    exact = [fit.exact(x) for x in points]
    basis = np.array([[x**power / fit.unit(y) for power in fit.powers] for x, y in zip(points, exact, strict=True)])
    target = np.array([(y - fit.given(x)) / fit.unit(y) for x, y in zip(points, exact, strict=True)])
    found = np.array([Decimal()] * len(fit.powers))
    for column in range(len(found)):
        orthogonal, triangular = np.linalg.qr(basis[:, column:].astype(np.float64))
        for _ in range(2 if column else 4):
            residual = (target - basis @ found).astype(np.float64)
            found[column:] += [Decimal(step) for step in np.linalg.solve(triangular, minimax(orthogonal, residual))]
        found[column] = Decimal(float(found[column]))
    return [float(coefficient) for coefficient in found]


def main() -> None:
    getcontext().prec = _DIGITS
    print_heading("fit64")
    for fit in _fits():
        print_tuple(fit.name, f"{fit.formula} on [{fit.interval[0]:.3g}, {fit.interval[1]:.3g}]", _solve(fit))
    print_tuple("LN2", "log(2) as 42 bits and the rest", parts(Fraction(Decimal(2).ln()), (42, 53)))
    print_tuple("HALF_PI", "pi / 2 as a sum of float64 values", parts(pi() / 2, (53, 53, 53)))
    print_tuple("HALF_PI_NARROW", "pi / 2 as three times 33 bits and the rest", parts(pi() / 2, (33, 33, 33, 53)))
    digits = f"{int(2**_TWO_OVER_PI_BITS * 2 / pi()):X}"
    print(f"\n# 2 / pi in fixed point\nTWO_OVER_PI_BITS = {_TWO_OVER_PI_BITS}\nTWO_OVER_PI = int(")
    print(*(f'    "{digits[n : n + 100]}"' for n in range(0, len(digits), 100)), sep="\n", end=",\n    16,\n)\n")


if __name__ == "__main__":
    main()
