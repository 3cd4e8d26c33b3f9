"""Without ml_dtypes, an array of bfloat16 is a uint16 array of the bits."""

import sys

import numpy as np
from programs import script

import tvmlite
from tvmlite import testing
from tvmlite.ir.numpy_types import from_numbers, numpy_dtype, to_numbers


def test_without_ml_dtypes(monkeypatch, request):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    numpy_dtype.cache_clear()
    request.addfinalizer(numpy_dtype.cache_clear)
    func = script(
        'A: T.Buffer(3, "bfloat16"), Y: T.Buffer(3, "bfloat16"), x: T.bfloat16',
        "\n for i in T.vectorized(3):\n  Y[i] = A[i] + x",
    )
    a = from_numbers([256, 258, -0.5], "bfloat16")
    assert a.dtype == np.uint16
    for run in (tvmlite.build(func), lambda *arguments: testing.interpret(func, *arguments)):
        run(a, y := np.zeros_like(a), 1.0)
        assert to_numbers(y, "bfloat16").tolist() == [256, 260, 0.5]  # both ties go to the even neighbour
