"""What the simplifier must manage. That it is never wrong is checked against brute force."""

import math

import pytest

from tvmlite.arith import Analyzer
from tvmlite.arith.intervals import Sweep
from tvmlite.arith.solve import determined
from tvmlite.ir import ops
from tvmlite.ir.buffer import Range
from tvmlite.ir.expr import Var

f, a, b, i, j, m, n = map(Var, "fabijmn")


def ranges(extents):
    return {var: Range.from_min_extent(0, extent) for var, extent in extents.items()}


def knowing(extents):
    return Analyzer().assuming(m > 0, n > 0).with_ranges(ranges(extents).items())


def digits(known, x, radices, style):
    """The ways that fusions and index maps spell the digits of x."""
    weights = [math.prod(radices[k + 1 :]) for k in range(len(radices))]
    found = []
    for k, (radix, weight) in enumerate(zip(radices, weights, strict=True)):
        if style == "divide first":
            digit = x // weight % radix if k else x // weight
        elif style == "modulo first":
            digit = x % (weight * radix) // weight if k else x // weight
        else:
            digit = x
            for inner in reversed(radices[k + 1 :]):
                digit = digit // inner
            digit = digit % radix if k else digit
        found.append(known.simplify(digit))
    return found


def flattened(found, radices):
    total = found[0]
    for digit, radix in zip(found[1:], radices[1:], strict=True):
        total = total * radix + digit
    return total


@pytest.mark.parametrize("style", ["divide first", "modulo first", "one at a time"])
@pytest.mark.parametrize("x", [f, a * 2048 + b, a * 6 + i, f + 5], ids=str)
@pytest.mark.parametrize(
    "radices",
    [(9, 12), (9, 3, 4), (9, 16, 3), (9, 3, 16), (9, 5, 7, 2), (9, 4, 8, 6, 2), (9, 30522), (9, n), (9, m, n),
     (9, n, 4), (9, 4, n), (9, n + 2), (9, 3, m, n), (9, (n + 3) // 4, 4), (9, m + 1, n + 2)],
    ids=str,
)  # fmt: skip
def test_digits_fold_back(radices, x, style):
    known = knowing({f: 100_000, a: 50, b: 2048, i: 6})
    assert known.simplify(flattened(digits(known, x, radices, style), radices)) is known.simplify(x)


@pytest.mark.parametrize("style", ["divide first", "modulo first", "one at a time"])
def test_digits_take_tvms_form(style):
    assert list(map(str, digits(knowing({f: 24}), f, (2, 3, 4), style))) == ["f // 12", "f % 12 // 4", "f % 4"]


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        (f // 12 * 3 + f % 12 // 4, f // 4),
        (f % 24 // 12 * 3 + f % 12 // 4, f % 24 // 4),
        (f % 12 // 4 * 4 + f % 4, f % 12),
        ((a * 8 + i) // 32, a // 4),
        ((a * 8 + i) % 8, i),
        ((a * n + j) // n, a),
        ((a * (n + 2) + j) % (n + 2), j),
        (ops.minimum(j, n), j),
        (ops.if_then_else(j < n, a, i), a),
    ],
    ids=str,
)
def test_simplifies(expr, expected):
    assert knowing({f: 1000, a: 50, i: 8, j: n}).simplify(expr) is expected


def test_a_product_that_may_wrap_is_not_taken_apart():
    known = knowing({a: 1 << 20, b: 1 << 20}).assuming(b > 0)
    assert known.simplify(a * b // b) is not a
    narrow = (a.astype("int8") * b.astype("int8")).astype("int32")
    assert 'T.Cast("int8", a) * T.Cast("int8", b)' in str(known.simplify(narrow * i))


def test_a_remainder_of_any_integer_does_not_become_a_product():
    """`x // n * n` wraps near the least int32, which a widened sum of offsets would not undo."""
    known, x = knowing({i: n * 4, j: n}), (j.astype("int64") + 6442450940).astype("int32")
    wide = n.astype("int64")
    assert "% n" in str(known.simplify((i // n).astype("int64") * (wide + (0 - wide) % 8) + (x % n).astype("int64")))


def test_a_hash_of_a_symbolic_range_wraps():
    known = knowing({j: n})
    assert known.constant(j * 1664525 % 5) is None and not known.can_prove(j * 1664525 >= 0)


def test_a_fact_about_a_quotient_of_its_own_variable():
    known = knowing({a: 50, b: 50}).assuming(a + a // 4 <= b)
    assert known.can_prove(a // 4 <= b) and not known.can_prove(a < b)


def test_a_variable_bound_again_loses_its_facts():
    assert not knowing({a: 50}).assuming(a < n).with_values({a: b}).can_prove(a < n)


def test_a_loop_that_may_be_empty_fills_a_box_only_by_tiling_it():
    sweep = Sweep(ranges({a: n, i: 4}), Analyzer())
    assert sweep.fills_box([a * 4 + i])
    assert not sweep.fills_box([a * 2 + i]) and not sweep.fills_box([a * 5 + i])
    outside = Analyzer().with_ranges([(i, Range.between(-3, 1))])  # j runs only where i is 0
    assert not Sweep({j: Range(i, i + 1)}, outside).fills_box([j - i])


@pytest.mark.parametrize(
    ("indices", "expected"),
    [
        ([a * 8 + i], {a, i}),
        ([a * 7 + i], set()),
        ([a * n + j], {a, j}),
        ([a * (n + 2) + j], {a, j}),
        ([f // 12, f % 12 // 4, f % 4], {f}),
        ([f // 12, f % 4], set()),
        ([f // n, f % n], {f}),
        ([f // (m * n), f % (m * n) // n, f % n], {f}),
        ([(a * 8 + i) // 12, (a * 8 + i) % 12], {a, i}),
        ([(a * 8 + i) // 6, (a * 8 + i) % 6 // 2, i % 2], {a, i}),
        ([a + i, i], {a, i}),
    ],
    ids=lambda value: str(sorted(map(str, value))),
)
def test_determined(indices, expected):
    extents = {f: 1000, a: 50, i: 8, j: n}
    assert determined(indices, ranges(extents), knowing(extents)) == expected
