"""Derives coefficients32.py and prints it. Nothing imports this at run time."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

_LN2 = math.log(2)
_POINTS = 4000
_ITERATIONS = 400


@dataclass(frozen=True)
class Fit:
    """Approximates `exact(x)` by `given(x)` plus multiples of `x ** power`."""

    name: str
    formula: str
    exact: Callable[[Array], Array]
    given: Callable[[Array], Array]
    powers: Sequence[int]
    interval: tuple[float, float]
    # What the error is measured against, given the exact value.
    unit: Callable[[Array], Array] = np.abs
    dtype: type[np.floating] = np.float32


def _binade(value: Array) -> Array:
    """Proportional to one ULP of `value`."""
    return np.exp2(np.floor(np.log2(np.abs(value))))


def _fits() -> Iterator[Fit]:
    one, zero, identity = np.ones_like, np.zeros_like, np.positive
    erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)
    # The margins cover a quotient that rounds to the neighbouring integer.
    half_ln2, quarter_pi = _LN2 / 2 + 1e-4, math.pi / 4 + 0.02
    mantissa = (math.sqrt(0.5) - 1, math.sqrt(2) - 1)

    yield Fit("EXPM1", "exp(x) = 1 + x + x^2 P(x)", np.expm1, identity, range(2, 7), (-half_ln2, half_ln2))
    yield Fit(
        "EXP_OF_HALF",
        "exp(x / 2) = 1 + x / 2 + x^2 P(x)",
        lambda x: np.exp(x / 2),
        lambda x: 1 + x / 2,
        range(2, 7),
        (-2 * half_ln2, 2 * half_ln2),
    )
    yield Fit("EXP2", "2^x = 1 + x P(x)", np.exp2, one, range(1, 7), (-0.5, 0.5))
    yield Fit("LOG", "log(1 + x) = x + x^2 P(x)", np.log1p, identity, range(2, 9), mantissa, _binade)
    yield Fit("LOG2", "log2(1 + x) = x P(x)", lambda x: np.log1p(x) / _LN2, zero, range(1, 10), mantissa)
    yield Fit("ERF", "erf(x) = x + x P(x^2)", erf, identity, range(1, 14, 2), (0, 1))
    yield Fit(
        "LOG2_ERFC",
        "log2(erfc(1 + x)) = P(x)",
        lambda x: np.log2(erfc(1 + x)),
        zero,
        range(7),
        (0, 3),
        lambda value: np.exp2(-value),
    )
    yield Fit("SIN", "sin(x) = x + x^3 P(x^2)", np.sin, identity, range(3, 8, 2), (0, quarter_pi))
    yield Fit("COS", "cos(x) = 1 + x^2 P(x^2)", np.cos, one, range(2, 9, 2), (0, quarter_pi))
    yield Fit(
        "POW_LOG2",
        "log2((1 + x) / (1 - x)) = x P(x^2)",
        lambda x: 2 * np.arctanh(x) / _LN2,
        zero,
        range(1, 10, 2),
        (0, 3 - 2 * math.sqrt(2)),
        dtype=np.float64,
    )
    yield Fit("POW_EXP2", "2^x = 1 + x P(x)", np.exp2, one, range(1, 8), (-0.5, 0.5), dtype=np.float64)


def minimax(basis: Array, target: Array) -> Array:
    """Lawson's algorithm: least squares, reweighted towards the points with the largest error."""
    weights = np.ones_like(target)
    for _ in range(_ITERATIONS):
        root = np.sqrt(weights)
        solution = np.linalg.lstsq(basis * root[:, None], target * root)[0]
        weights *= np.abs(basis @ solution - target)
        weights /= weights.max()
    return np.asarray(solution, np.float64)


def chebyshev_points(interval: tuple[float, float], count: int) -> Array:
    low, high = interval
    return np.asarray(low + (high - low) * (1 - np.cos(np.pi * (np.arange(count) + 0.5) / count)) / 2)


def _solve(fit: Fit) -> list[float]:
    """Round one coefficient at a time, lowest first, and refit the rest to make up for it."""
    x = chebyshev_points(fit.interval, _POINTS)
    exact = fit.exact(x)
    unit = fit.unit(exact)
    target = (exact - fit.given(x)) / unit
    basis = np.stack([x**power / unit for power in fit.powers], axis=1)
    found: list[float] = []
    for column in range(len(fit.powers)):
        found.append(float(fit.dtype(minimax(basis[:, column:], target)[0])))
        target = target - found[-1] * basis[:, column]
    return found


def pi() -> Fraction:
    """Machin's formula, to over 1,300 bits."""

    def arccot(n: int) -> Fraction:
        return sum((Fraction((-1) ** k, (2 * k + 1) * n ** (2 * k + 1)) for k in range(300)), Fraction())

    return 16 * arccot(5) - 4 * arccot(239)


def parts(value: Fraction, widths: Sequence[int]) -> Iterator[float]:
    """Floats with the given numbers of significant bits, whose sum approaches `value`."""
    for width in widths:
        step = Fraction(2) ** (math.frexp(value)[1] - width)
        part = round(value / step) * step
        value -= part
        yield float(part)


def print_heading(module: str) -> None:
    command = f"python -m tvmlite.codegen.maths.{module}"
    print(f'"""Written by `{command}`. Each polynomial P lists its constant term first."""')


def print_tuple(name: str, comment: str, values: Iterable[float]) -> None:
    print(f"\n# {comment}\n{name} = (", *(f"    {value!r}," for value in values), ")", sep="\n")


def main() -> None:
    print_heading("fit32")
    for fit in _fits():
        print_tuple(fit.name, f"{fit.formula} on [{fit.interval[0]:.3g}, {fit.interval[1]:.3g}]", _solve(fit))
    print_tuple("LN2", "log(2) as 16 bits and the rest", parts(Fraction(_LN2), (16, 24)))
    print_tuple("HALF_PI", "pi / 2 as a sum of float32 values", parts(pi() / 2, (24, 24, 24)))
    print_tuple("HALF_PI_NARROW", "pi / 2 as 33 bits and the rest, in float64", parts(pi() / 2, (33, 53)))


if __name__ == "__main__":
    main()
