"""A lane that is idle may load memory that was never written. That must not spoil the others."""

import numpy as np
import pytest
from programs import script

import tvmlite
from tvmlite import testing


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        *[(dtype, value) for dtype in ("int8", "int32", "uint64") for value in ("A[i] // D[i]", "A[i] % D[i]")],
        ("int32", "A[i] // (A[i] >> D[i])"),
        ("int32", "T.if_then_else(D[i] > 2, A[0], A[1])"),
        ("int32", "A[D[i] - 2]"),
        ("float32", "T.sin(A[i] * D[i]) + T.pow(A[i], D[i])"),
        ("float64", "T.atan2(A[i], D[i]) + A[i] % D[i]"),
    ],
)
def test_three_of_four_lanes(dtype, value):
    func = script(
        f'A: T.Buffer(3, "{dtype}"), C: T.Buffer(3, "{dtype}")',
        f"""
        D = T.alloc_buffer(3, "{dtype}")
        for i in T.unroll(3):
            D[i] = i + 2
        for i in T.vectorized(3):
            C[i] = {value}
        """,
    )
    a, (got, expected) = np.array([120, 90, 77], dtype), np.zeros((2, 3), dtype)
    testing.interpret(func, a, expected)
    tvmlite.build(func)(a, got)
    np.testing.assert_allclose(got, expected, rtol=1e-6)
