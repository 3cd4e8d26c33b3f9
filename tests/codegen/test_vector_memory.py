"""Each pattern of addresses, in full and in masked vectors."""

import numpy as np
import pytest
from programs import script

import tvmlite
from tvmlite import testing

INDICES = ["i", "3", "199 - i", "2 * i", "3 * i + 1", "199 - 2 * i", "5 * i", "i // 2", "K[i] % 200"]


def vectorized(extent, dtype, statement):
    parameters = f'A: T.Buffer(200, "{dtype}"), K: T.Buffer(40, "int32"), B: T.Buffer(200, "{dtype}")'
    return script(parameters, f"\n for i in T.vectorized({extent}):\n  {statement}")


@pytest.mark.parametrize(("extent", "dtype"), [(16, "float32"), (37, "int8"), (11, "float64"), (8, "bool")])
@pytest.mark.parametrize("index", INDICES)
def test_loads(index, extent, dtype):
    func = vectorized(extent, dtype, f"B[i] = A[{index}]")
    testing.assert_equivalent(func, func)


@pytest.mark.parametrize("index", ["199 - i", "2 * i", "3 * i + 1", "199 - 4 * i", "5 * i"])
@pytest.mark.parametrize("statement", ["B[{}] = A[i]", "if A[i] > 0: B[{}] = A[i]"])
def test_stores(index, statement):
    func = vectorized(16, "float32", statement.format(index))
    testing.assert_equivalent(func, func)


def test_an_idle_lane_touches_nothing():
    func = vectorized(16, "float32", "B[i] = T.if_then_else(K[i] < 200, A[K[i]], -1.0)")
    a, k, b = np.arange(200, dtype="float32"), np.full(40, 2**30, "int32"), np.zeros(200, "float32")
    k[3] = 7
    tvmlite.build(func)(a, k, b)
    np.testing.assert_array_equal(b[:5], [-1, -1, -1, 7, -1])


@pytest.mark.parametrize(
    ("rows", "columns", "dtype"), [(32, 16, "float32"), (21, 6, "float32"), (9, 8, "float64"), (16, 16, "int8")]
)
def test_a_transposing_copy_is_done_by_shuffles(rows, columns, dtype):
    parameters = f'A: T.Buffer({columns, rows}, "{dtype}"), B: T.Buffer({rows, columns}, "{dtype}")'
    func = script(
        parameters, f"\n for i in range({rows}):\n  for j in T.vectorized({columns}):\n   B[i, j] = A[j, i] + 1"
    )
    testing.assert_equivalent(func, func)
    assert "shufflevector" in tvmlite.build(func).get_source("ll")


def test_a_run_across_rows_is_loaded_without_gathers():
    body = (
        "\n for c in range(7):\n  for i in T.vectorized(8):\n   B[c * 8 + i] = A[(c * 8 + i) // 14, (c * 8 + i) % 14]"
    )
    func = script("A: T.Buffer((4, 14)), B: T.Buffer(56)", body)
    testing.assert_equivalent(func, func)
    assert "gather" not in tvmlite.build(func).get_source("ll")
