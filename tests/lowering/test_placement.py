"""Temporaries shrink to what is live, and never lose a value that is."""

import numpy as np
import pytest
from programs import blur, check, matmul, schedule, script, two_stages

import tvmlite


def scratch(sch):
    return tvmlite.build(sch.mod).scratch_bytes


@pytest.mark.parametrize(("depth", "elements"), [(0, 10), (1, 1)])
def test_a_producer_keeps_only_what_one_iteration_needs(depth, elements):
    sch = schedule(func := two_stages(12, 10))
    sch.compute_at("B", sch.get_loops("C")[depth])
    assert scratch(sch) == 4 * elements
    check(func, sch)


def test_a_strip_keeps_its_halo():
    sch = schedule(func := blur(9, 12))
    sch.compute_at("X", strip := sch.split(sch.get_loops("Y")[0], [None, 4])[0])
    sch.parallel(strip)
    assert scratch(sch) == 4 * 6 * 12
    check(func, sch)


def test_chunks_that_straddle_rows_keep_one_run():
    sch = schedule(func := two_stages(7, 11))
    sch.compute_at("B", sch.split(sch.fuse(*sch.get_loops("C")), [None, 8])[0])
    assert scratch(sch) == 4 * 8
    check(func, sch)


def test_an_accumulator_outlives_its_reduce_loop():
    sch = schedule(func := matmul(4, 6, 8))
    i, j, k = sch.get_loops("C")
    sch.reorder(i, k, j)
    sch.reverse_compute_at(sch.cache_write("C", 0, "local"), j)
    assert scratch(sch) == 4 * 6
    check(func, sch)


def test_a_value_read_one_iteration_later_stays_outside_the_loop():
    func = script(
        "X: T.Buffer((6,)), Y: T.Buffer((6,))",
        """
        P = T.alloc_buffer((6,))
        for t in range(6):
            P[t] = X[t] * 2.0
            Y[t] = P[t] - T.if_then_else(t > 0, P[t - 1], 0.0)
        """,
    )
    assert scratch(schedule(func)) == 4 * 6
    check(func, schedule(func))


def test_each_thread_has_its_own_large_temporary():
    sch = schedule(func := two_stages(4, 20_000))
    sch.compute_at("B", row := sch.get_loops("C")[0])
    sch.parallel(row)
    check(func, sch)


@pytest.mark.parametrize("dtype", ["int32", "int64", "int16", "uint32"])
@pytest.mark.parametrize("index", ["K[v] // 2", "K[v] // 4 * 2", "K[v] // 4 + K[3 - v] // 4 + v", "K[v] // 3"])
@pytest.mark.parametrize("is_fused", [False, True])
def test_an_index_from_data_whose_range_would_overflow(dtype, index, is_fused):
    body = f"""
    X = T.alloc_buffer(8)
    for i in range(8):
        with T.block("X"):
            v = T.axis.spatial(8, i)
            X[v] = A[v] + 1.0
    for i in range(4):
        with T.block("B"):
            v = T.axis.spatial(4, i)
            B[v] = X[{index}]
    """
    sch = schedule(func := script(f'A: T.Buffer(8), K: T.Buffer(4, "{dtype}"), B: T.Buffer(4)', body))
    if is_fused:
        sch.compute_at("X", sch.get_loops("B")[0])
    inputs = [np.arange(8, dtype="float32"), np.array([9, 0, 4, 7], dtype), np.zeros(4, "float32")]
    tvmlite.testing.assert_equivalent(func, sch.mod, inputs=inputs)
