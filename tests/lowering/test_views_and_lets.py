"""Hand-written programs whose views, lets and strides the passes must not see through too eagerly."""

import numpy as np
import pytest
from programs import script

import tvmlite
from tvmlite import testing


def test_idle_lanes_of_a_wider_view_stay_inside_a_stack_buffer():
    body = """
    L = T.decl_buffer((32000,), "int8")
    V = T.decl_buffer((4000,), "int64", data=L.data)
    for i in range(32000):
        L[i] = A[i]
    for j in T.vectorized(8):
        B[j] = T.if_then_else(B[j] > 0, V[j * 3999], T.int64(0))
    """
    kernel = tvmlite.build(script('A: T.Buffer(32000, "int8"), B: T.Buffer(8, "int64")', body))
    assert "llvm.masked.gather" in kernel.get_source("ll")  # a stray read need not fault
    a, b = np.arange(32000).astype("int8"), np.array([1, 1, 0, 0, 0, 0, 0, 0])
    kernel(a, b)
    np.testing.assert_array_equal(b, [*a.view("int64")[[0, 3999]], 0, 0, 0, 0, 0, 0])


def test_a_sum_across_lanes_into_a_view_of_another_type():
    body = """
    V = T.decl_buffer((2,), "int32", data=B.data)
    for k in range(4):
        for j in T.vectorized(8):
            V[1] += A[k * 8 + j]
    """
    a, b = np.arange(32, dtype="int32"), np.ones(2, "float32")
    want = b.view("int32") + np.array([0, a.sum()])
    tvmlite.build(script('A: T.Buffer(32, "int32"), B: T.Buffer(2)', body))(a, b)
    np.testing.assert_array_equal(b.view("int32"), want)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "float32"])
def test_a_guard_on_a_let_stays_beneath_it(dtype):
    body = """
    for i in range(5):
        limit = K[i]
        for j in range(4):
            if i * 4 + j < T.Cast("int32", limit):
                B[i, j] = 1.0
    """
    func = script(f'K: T.Buffer(5, "{dtype}"), B: T.Buffer((5, 4))', body)
    testing.assert_equivalent(func, func, inputs=[np.array([9, 6, 0, 20, 17], dtype), np.zeros((5, 4), "float32")])


def test_a_strided_temporary_is_private_to_each_lane():
    body = """
    for i in T.vectorized(8):
        with T.block("pairs"):
            L = T.alloc_buffer((2, 2), strides=(4, 1))
            for x, y in T.grid(2, 2):
                L[x, y] = A[i, x * 2 + y]
            B[i] = L[0, 0] * L[1, 1] - L[0, 1] * L[1, 0]
    """
    func = script("A: T.Buffer((8, 4)), B: T.Buffer(8)", body)
    testing.assert_equivalent(func, func)


def in_a_window(loop, statements):
    body = f"""
    with T.block("window"):
        W = T.match_buffer(B[8:24], (16,), "int32")
        V = T.decl_buffer((16,), "int32", data=W.data)
        for i in {loop}(15):
            {statements}
    """
    kernel = tvmlite.build(script('A: T.Buffer(15, "int32"), B: T.Buffer(32, "int32")', body))
    kernel(a := np.zeros(15, "int32"), b := np.zeros(32, "int32"))
    return kernel, a, b[8:24]


@pytest.mark.parametrize("loop", ["T.parallel", "T.vectorized"])
@pytest.mark.parametrize("statement", ["W[i + 1] = W[i] + 1", "V[i + 1] = B[i + 8] + 1"])
def test_a_race_through_a_window_is_seen(loop, statement):
    with pytest.warns(UserWarning, match="runs in order"):
        np.testing.assert_array_equal(in_a_window(loop, statement)[2], np.arange(16))


def test_a_loop_that_touches_only_a_window_is_vectorized():
    kernel, _, window = in_a_window("T.vectorized", "W[i] = W[i] + i")
    np.testing.assert_array_equal(window, [*range(15), 0])
    assert "llvm.masked.store" in kernel.get_source("ll")


def test_a_view_and_its_source_are_not_taken_to_be_apart_on_threads():
    _, a, _ = in_a_window("T.parallel", "B[i + 8] = 1; V[i] = 7; A[i] = B[i + 8]")
    np.testing.assert_array_equal(a, np.full(15, 7))
