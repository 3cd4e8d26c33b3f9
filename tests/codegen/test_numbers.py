"""Machine code agrees with the interpreter on awkward values, in scalar and in vector form."""

import itertools

import numpy as np
import pytest
from programs import script

import tvmlite
from tvmlite import testing
from tvmlite.ir import dtypes

ANY_TYPE = ["a + b", "a * b", "T.min(a, b)", "T.max(a, b)", "a < b", "a != b", "a >= b", "T.Select(a == b, a, b)"]
NUMBERS = ["a - b", "a // b", "a % b", "T.abs(a)", "-a", "T.if_then_else(a > b and b != 0, a, b)"]
INTEGERS = ["T.truncdiv(a, b)", "T.truncmod(a, b)", "a << b", "a >> b", "a & b", "a ^ b", "~a", "a // 8", "a % 7"]
FLOATS = ["a / b", "T.floor(a)", "T.ceil(a)", "T.round(a)", "T.sqrt(a)", "T.isnan(a)", "T.isinf(a)", "T.max(a, 0)"]


def awkward(dtype):
    if dtypes.is_float(dtype):
        return np.array([0, -0.0, 1, -1, 2.5, -3.5, 0.1, 300, -7e3, np.inf, -np.inf, np.nan, 1e-7], dtype)
    low, high = dtypes.integer_range(dtype)
    return np.array([n for n in (0, 1, -1, 2, 7, -7, 31, 64, 100, low, high, high - 1) if low <= n <= high], dtype)


def agree(dtype, result, formulas, loop):
    a, b = map(np.array, zip(*itertools.product(awkward(dtype), repeat=2), strict=True))
    inputs = f'A: T.Buffer({len(a)}, "{dtype}"), B: T.Buffer({len(a)}, "{dtype}")'
    stores = "".join(f"\n  Y[{n}, i] = {formula}" for n, formula in enumerate(formulas))
    func = script(
        f'{inputs}, Y: T.Buffer({len(formulas), len(a)}, "{result}")',
        f"\n for i in {loop}({len(a)}):\n  a = A[i]\n  b = B[i]{stores}",
    )
    got, want = np.zeros((2, len(formulas), len(a)), result)
    tvmlite.build(func)(a, b, got)
    testing.interpret(func, a, b, want)
    for formula, row, expected in zip(formulas, got, want, strict=True):
        np.testing.assert_array_equal(row, expected, err_msg=formula)


@pytest.mark.parametrize("loop", ["range", "T.vectorized"])
@pytest.mark.parametrize("dtype", dtypes.SCALARS)
def test_arithmetic(dtype, loop):
    more = [] if dtype == "bool" else NUMBERS + (FLOATS if dtypes.is_float(dtype) else INTEGERS)
    agree(dtype, dtype, ANY_TYPE + more, loop)


@pytest.mark.parametrize("loop", ["range", "T.vectorized"])
@pytest.mark.parametrize("dtype", dtypes.SCALARS)
def test_casts(dtype, loop):
    agree(dtype, "float64", [f'T.Cast("{other}", a)' for other in dtypes.SCALARS], loop)
