"""Rows that do not fill their last vector, loops that a guard cuts short, and temporaries that share memory."""

import numpy as np
import pytest
from programs import check, schedule, script

import tvmlite
from tvmlite import te
from tvmlite.lowering.idle_lanes import run_idle_lanes
from tvmlite.lowering.trim import trim_loops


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


def filled(body, *scalars, params=""):
    """What a program leaves in 40 zeros."""
    tvmlite.build(script(f'{params}A: T.Buffer((40,), "int32")', body))(*scalars, a := np.zeros(40, "int32"))
    return a.tolist()


@pytest.mark.parametrize(
    ("guard", "counts"),
    [
        ("k <= 2147483647", [4] * 40),
        ('T.Cast("int64", k) < T.int64(2**32 + 3)', [4] * 40),
        ('T.Cast("int64", i) * T.int64(2 * 10**9) + k < T.int64(4 * 10**9 + 20)', [3] * 20 + [2] * 20),
    ],
)
def test_a_guard_beyond_the_type_of_its_loop_does_not_shorten_it(guard, counts):
    body = f"""
    for i, k in T.grid(4, 40):
        if {guard}:
            A[k] = A[k] + 1
    """
    assert filled(body) == counts


@pytest.mark.parametrize("end", ["lane", "twice"])
def test_lanes_whose_guards_end_at_different_steps_share_a_loop(end):
    body = f"""
    for lane in T.vectorized(8):
        twice = lane * 2
        for k in range(40):
            if k < {end}:
                A[lane] = A[lane] + 1
    """
    assert filled(body)[:8] == [lane * (1 if end == "lane" else 2) for lane in range(8)]


@pytest.mark.parametrize(
    ("dtype", "guard", "n", "ones"),
    [
        ("int32", "a * 8 + b <= n", 2**31 - 1, 40),
        ("int32", "a * 8 + b < n", -(2**31), 0),
        ("int64", 'T.Cast("int64", a * 8 + b) < n', 2**32 + 3, 40),
        ("int64", 'T.Cast("int64", a * 8 + b) < n', 11 - 2**32, 0),
        ("uint32", 'T.Cast("int64", a * 8 + b) < T.Cast("int64", n)', 2**32 - 1, 40),
    ],
)
def test_a_row_whose_end_is_beyond_the_type_of_its_positions(dtype, guard, n, ones):
    body = f"""
    for a in range(5):
        for b in T.vectorized(8):
            if {guard}:
                A[a * 8 + b] = 1
    """
    assert filled(body, n, params=f"n: T.{dtype}, ") == [1] * ones + [0] * (40 - ones)


@pytest.mark.parametrize(
    ("where", "row", "value"),
    [
        ("j < 5 and A[j + 35] == 0", "0", "j"),
        ("j < 5", "j", "j"),
        ("j < 5", "A[j + 35]", "j"),
        ("j < 5", "0", 'T.call_extern("int32", "abs", j)'),
    ],
    ids=["load in the guard", "diagonal", "scatter", "call"],
)
def test_lanes_that_would_do_more_than_fill_padding_stay_idle(where, row, value):
    body = f"""
    B = T.alloc_buffer((5, 5), "int32")
    for j in T.vectorized(8):
        with T.block("B"):
            T.where({where})
            B[{row}, j] = {value}
    for j in range(5):
        A[j] = B[{row}, j]
    """
    func = script('A: T.Buffer((40,), "int32")', body)
    assert run_idle_lanes(func) is func
    assert filled(body)[:5] == [0, 1, 2, 3, 4]


def test_a_product_in_a_branch_that_is_not_taken_may_overflow():
    body = """
    for i in range(T.if_then_else(n < 6, n * n, 3)):
        A[i] = 1
    """
    assert sum(filled(body, 100_000, params="n: T.int32, ")) == 3


def test_a_sum_whose_count_of_terms_is_a_loaded_zero_stores_nothing():
    body = """
    for i in range(N[0]):
        for j in T.vectorized(8):
            B[0] = B[0] + T.Cast("float32", j)
    """
    kernel = tvmlite.build(script('N: T.Buffer((1,), "int32"), B: T.Buffer((1,), "float32")', body))
    kernel(np.array([0], "int32"), b := np.array([-0.0], "float32"))
    assert np.signbit(b[0])
    kernel(np.array([2], "int32"), b)
    assert b[0] == 56


def test_a_loop_that_makes_a_call_outside_its_guard_keeps_its_length():
    body = """
    for k in range(40):
        if T.call_extern("int32", "rand") >= 0:
            if k < 3:
                A[k] = 1
    """
    func = script('A: T.Buffer((40,), "int32")', body)
    assert "range(40)" in trim_loops(func).script()


@pytest.mark.parametrize("joint", [":\n            if", " and"])
def test_a_call_in_a_guard_is_made_in_every_iteration(joint, capfd):
    body = f"""
    for k in range(40):
        if T.call_extern("int32", "putchar", 46) >= 0{joint} k < 3:
                A[k] = 1
    T.call_extern("int32", "fflush", T.int64(0))
    """
    tvmlite.build(script('A: T.Buffer(3, "int32")', body))(np.zeros(3, "int32"))
    assert capfd.readouterr().out == "." * 40
