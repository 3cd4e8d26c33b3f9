import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from te.running import numbers, run

from tvmlite import te
from tvmlite.error import TVMError
from tvmlite.testing import interpret

BOUNDS = [None, -9, -4, -1, 0, 2, 4, 9, 2**63 - 1]


@pytest.mark.parametrize("step", [1, 3, -1, -2])
def test_every_slice_is_numpys(step):
    keys = [slice(start, stop, step) for start, stop in itertools.product(BOUNDS, BOUNDS)]
    for size, lengths in ((4, [4]), (te.var("n"), [0, 1, 4])):
        X = te.placeholder((size,), name="X")
        func = te.create_prim_func([X, *[X[key] for key in keys]])
        for x in [np.arange(length, dtype="float32") for length in lengths]:
            interpret(func, x, *(parts := [np.full_like(x[key], 99) for key in keys]))
            assert [part.tolist() for part in parts] == [x[key].tolist() for key in keys]


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: x[1:, :2] - x[:-1, -2:],
        lambda x: x[..., 3, None] * x[None, -1, :, 0, None],
        lambda x: x[1][::2],
        lambda x: x.T**2,
        lambda x: x @ x[0, 0, :],
        lambda x: x[0, :, 0] @ x,
        lambda x: x[0, 0, :] @ x[1, 1, :],
        lambda x: x[:, None] @ x[0, :].T,
    ],
)
def test_formulas_mean_what_they_do_in_numpy(formula):
    x, X = numbers(2, 3, 4), te.placeholder((2, 3, 4), name="X")
    assert_array_equal(run([X, formula(X)], x), formula(x), strict=True)


def test_neighbours_along_a_symbolic_axis_have_one_length():
    X, x = te.placeholder((te.var("n"),), name="X"), numbers(6)
    interpret(te.create_prim_func([X, X[1:] - X[:-1]]), x, y := np.empty(5, "float32"))
    assert_array_equal(y, np.diff(x))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda X: X[2, :], "index 2 is outside axis 0 of X"),
        (lambda X: X[:, :, :], "at most 2"),
        (lambda X: X[::0], "other than 0"),
        (lambda X: X[:1.5], "must be an integer"),
        (lambda X: X[X.astype("int32"), :], "topi.take"),
        (lambda X: te.compute((2,), lambda i: X[i, :]), "give every index"),
        (lambda X: X @ X, "inner sizes"),
        (lambda X: X.astype("int32") / 2, "integers"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(TVMError, match=message):
        mistake(te.placeholder((2, 3), name="X"))
