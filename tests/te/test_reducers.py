import numpy as np
import pytest
from numpy.testing import assert_array_equal
from te.running import numbers, run

from tvmlite import te
from tvmlite.error import TVMError

X, SEED = te.placeholder((5, 9), name="X"), te.placeholder((5,), name="seed")
x, seed = numbers(5, 9), numbers(5)
k = te.reduce_axis((0, 9), "k")
horner = te.comm_reducer(lambda a, b: a * 2 + b, lambda dtype: te.const(1, dtype))
argmax = te.comm_reducer(
    lambda a, b: (te.if_then_else(a[1] >= b[1], a[0], b[0]), te.max(a[1], b[1])),
    lambda index, value: (te.const(-1, index), te.min_value(value)),
)


def rows(formula):
    return run([X, SEED, te.compute((5,), formula)], x, seed)


def horner_of(values):
    return np.polyval([1, *values], 2)


def test_the_identity_may_use_indices_and_tensors():
    add = lambda a, b: a + b  # noqa: E731
    assert_array_equal(rows(lambda i: te.comm_reducer(add, lambda _: SEED[i])(X[i, k], axis=k)), x.sum(1) + seed)
    r = te.reduce_axis((2, 9))
    assert_array_equal(rows(lambda i: te.comm_reducer(add, lambda _: X[i, r])(X[i, r], r)), x[:, 2:].sum(1) + x[:, 2])


def test_the_combiner_may_use_indices_and_tensors():
    def argmin(i):
        return te.comm_reducer(lambda at, _: te.if_then_else(X[i, at] <= X[i, k], at, k), lambda _: 0)(k, axis=k)

    assert_array_equal(rows(argmin), x.argmin(1))


def test_a_tuple_reducer_and_one_part_of_it():
    at, top = run([X, *te.compute((5,), lambda i: argmax((k.var, X[i, k]), axis=k))], x)
    assert_array_equal([at, top], [x.argmax(1), x.max(1)])
    assert_array_equal(rows(lambda i: argmax((k, X[i, k]), axis=k)[1]), x.max(1))
    later = [i + x[i, i:].argmax() for i in range(5)]
    assert_array_equal(rows(lambda i: argmax((k, X[i, k]), axis=k, where=k >= i)[0]), later)


def test_init_and_where():
    assert_array_equal(rows(lambda i: te.sum(X[i, k], k, k > i, SEED[i])), np.triu(x, 1).sum(1) + seed)
    masked = np.where(x < 2, x, -9).max(1)
    assert_array_equal(rows(lambda i: te.max(X[i, k], axis=k, where=X[i, k] < 2, init=-9)), masked)
    assert_array_equal(rows(lambda i: horner(X[i, k], k, where=k % 2 == 1)), [horner_of(row[1::2]) for row in x])


def test_where_guards_the_loads():
    assert_array_equal(rows(lambda i: te.sum(X[i, k + 3], k, where=k < 6)), x[:, 3:].sum(1))


@pytest.mark.parametrize(("reducer", "reference"), [(te.sum, np.sum), (horner, horner_of)])
@pytest.mark.parametrize(
    "span",
    [
        lambda i: (2, 7),
        lambda i: (0, i),
        lambda i: (i, i + 3),
        lambda i: (2 * i, 9 - i),
        lambda i: (i // 2, i * i // 2),
        lambda i: (i + 4, i),
        lambda i: (3, 3),
    ],
)
def test_ranges(reducer, reference, span):
    def formula(i):
        r = te.reduce_axis(span(i))
        return reducer(X[i, r], axis=r)

    assert_array_equal(rows(formula), [reference(x[i, slice(*span(i))]) for i in range(5)])


def test_a_range_may_depend_on_an_earlier_reduce_axis():
    r = te.reduce_axis((0, 5), "r")
    c = te.reduce_axis((0, r), "c")
    assert run([X, te.compute((), lambda: te.sum(X[r, c], axis=[r, c]))], x) == np.tril(x, -1).sum()


def test_a_range_may_come_from_a_tensor():
    starts, ends = np.array([0, 2, 2, 3, 8, 9], "int32"), te.placeholder((6,), "int32")

    def segment(i):
        r = te.reduce_axis((ends[i], ends[i + 1]))
        return te.sum(X[i, r], axis=r)

    expected = [x[i, starts[i] : starts[i + 1]].sum() for i in range(5)]
    assert_array_equal(run([X, ends, te.compute((5,), segment)], x, starts), expected)


def test_max_and_min_also_combine_values():
    assert_array_equal(rows(lambda i: te.max(SEED[i], X[i, 0], 1)), np.maximum(np.maximum(seed, x[:, 0]), 1))
    clamped = [x[i, np.minimum(i, range(9))].sum() for i in range(5)]
    assert_array_equal(rows(lambda i: te.sum(X[i, te.min(i, k)], k)), clamped)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda i: te.sum(X[i, k], axis=k) + 1, "whole formula"),
        (lambda i: te.sum(X[i, k], axis=i), "te.reduce_axis"),
        (lambda i: te.sum(X[i, k], axis=[k, k]), "distinct"),
        (lambda i: te.sum(X[i, k]), "axis=k"),
        (lambda i: (te.sum(X[i, k], k), te.max(X[i, k], k)), "one reduction"),
        (lambda i: argmax((k, X[i, k]), k, init=0), "its init gives 1"),
        (lambda i: X[i, k], "variable k"),
        (lambda i: X[i, te.var("stray")], "variable stray"),
        (lambda i: te.sum(X[i, (r := te.reduce_axis((0, te.var("far"))))], r), "variable far"),
        (lambda i: X[i] + 1, "2 dimension"),
        (lambda i, j: X[i, j], "1 dimension"),
    ],
)
def test_mistakes_are_named(formula, message):
    with pytest.raises(TVMError, match=message):
        rows(formula)
