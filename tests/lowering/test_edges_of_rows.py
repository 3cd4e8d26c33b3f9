"""Rows that do not fill their last vector, loops that a guard cuts short, and temporaries that share memory."""

import numpy as np
import pytest
from programs import check, schedule, script

import tvmlite
from tvmlite import te


def vectorized(func, block, width, rows=1):
    sch = schedule(func)
    i, j = sch.get_loops(block)
    (_, row), (pieces, lane) = sch.split(i, [None, rows]), sch.split(j, [None, width])
    sch.reorder(pieces, row)
    sch.unroll(row)
    sch.vectorize(lane)
    return sch


def formula(shape, define):
    A = te.placeholder(shape, "int32", name="A")
    return te.create_prim_func([A, te.compute(shape, lambda i, j: define(A, i, j), name="B")])


@pytest.mark.parametrize(("width", "rows"), [(4, 1), (8, 3), (32, 1)])
def test_a_row_of_any_length_is_right_and_nothing_beyond_it_is_written(width, rows):
    func = formula((5, te.var("n")), lambda A, i, j: te.if_then_else(j > i, A[i, j] * j, -1))
    kernel = tvmlite.build(vectorized(func, "B", width, rows).mod)
    for n in [*range(20), 63, 64, 65, 71, 72, 73]:
        a, memory = np.arange(5 * n, dtype="int32").reshape(5, n), np.full(5 * n + 80, 7, "int32")
        kernel(a, b := memory[40:-40].reshape(5, n))
        i, j = np.indices(a.shape)
        np.testing.assert_array_equal(b, np.where(j > i, a * j, -1))
        assert set(memory[:40]) == set(memory[-40:]) == {7}


def test_the_last_vector_of_a_long_row_has_no_mask():
    sch = vectorized(func := formula((3, 37), lambda A, i, j: A[i, j] + 1), "B", 8)
    assert "masked" not in tvmlite.build(sch.mod).get_source("ll")
    check(func, sch)


@pytest.mark.parametrize("store", ["A[vi, vj] = A[vi, vj] * 2", "A[vi, vj % 8] = vj", "A[0, vi + vj] = vi"])
def test_a_store_that_must_not_run_twice_does_not(store):
    body = f"""
    for i, j_0 in T.grid(3, 5):
        for j_1 in T.vectorized(8):
            with T.block("A"):
                vi = T.axis.opaque(3, i)
                vj = T.axis.opaque(37, j_0 * 8 + j_1)
                T.where(j_0 * 8 + j_1 < 37)
                {store}
    """
    check(func := script('A: T.Buffer((3, 40), "int32")', body), schedule(func))


def test_a_loop_ends_where_its_guard_does():
    sch = schedule(func := formula((2, te.var("n")), lambda A, i, j: A[i, j] + j))
    sch.split(sch.get_loops("B")[1], [None, 100])
    assert "T.min(" in tvmlite.lower(sch.mod).script() and " if " not in tvmlite.lower(sch.mod).script()
    check(func, sch)


def test_the_stages_of_a_tile_take_turns_in_memory():
    A = B = te.placeholder((2, 2048), "int32", name="A")
    for n in range(7):
        B = te.compute(A.shape, lambda i, j, B=B: B[i, 2047 - j] + B[i, j] * 2, name=f"B{n}")
    sch = schedule(func := te.create_prim_func([A, B]))
    for n in reversed(range(6)):
        sch.compute_at(f"B{n}", sch.get_loops("B6")[0])
    assert tvmlite.build(sch.mod).scratch_bytes == 2 * 2048 * 4
    check(func, sch)


def test_a_loop_that_starts_beyond_its_type_wraps_throughout_or_is_reported():
    def skewed(factor):
        body = f"""
    m = T.int32()
    A = T.match_buffer(a, (m, 4), "int32")
    for i in range(m):
        for j in range(i * {factor}, i * {factor} + 4):
            A[i, j - i * {factor}] = 1
        """
        return script("a: T.handle", body)

    tvmlite.build(skewed(2**30))(a := np.zeros((9, 4), "int32"))
    assert a.all()
    with pytest.raises(tvmlite.TVMError, match="does not fit in an int32"):
        tvmlite.build(skewed(2**20))(np.zeros((5000, 4), "int32"))
