"""Refusals offer fission, skew, specialize and rolling_update where they help."""

import pytest
from programs import check, matmul, outline, refusal, schedule, script

from tvmlite import te


def follow(sch, error, primitive):
    exec(next(source for source in error.suggestions if primitive in source), {"sch": sch})


def two_sweeps(first):
    body = f"""
    for i in range(1, 9):
        with T.block("B"):
            vi = T.axis.spatial((1, 9), i)
            B[vi] = {first}
        with T.block("C"):
            vi = T.axis.spatial((1, 9), i)
            C[vi] = B[vi - 1] + B[vi]
"""
    return script("A: T.Buffer((9,)), B: T.Buffer((9,)), C: T.Buffer((9,))", body)


@pytest.mark.parametrize(("first", "loops"), [("A[vi]", "8p B, 8p C"), ("B[vi - 1] + A[vi]", "8 B, 8p C")])
def test_fission_is_offered_for_a_loop_of_several_blocks(first, loops):
    sch = schedule(func := two_sweeps(first))
    follow(sch, refusal(sch, sch.parallel, sch.get_loops("B")[0]), "fission")
    assert outline(sch) == loops
    check(func, sch)


@pytest.mark.parametrize("column", ["vj + 1", "vj + 2"])
@pytest.mark.parametrize(("step", "loop"), [("parallel", 0), ("vectorize", 1)])
def test_skew_is_offered_for_a_wavefront(column, step, loop):
    body = f"""
    for i, j in T.grid(6, 7):
        with T.block("A"):
            vi, vj = T.axis.remap("SS", [i, j])
            A[vi + 1, vj + 1] = A[vi, {column}] + A[vi + 1, vj]
"""
    sch = schedule(func := script('A: T.Buffer((7, 9), "int32")', body))
    follow(sch, refusal(sch, getattr(sch, step), sch.get_loops("A")[loop]), "skew")
    check(func, sch)


def test_skew_is_not_offered_for_a_sum():
    sch = schedule(matmul())
    assert not any("skew" in source for source in refusal(sch, sch.parallel, sch.get_loops("C")[2]).suggestions)


@pytest.mark.parametrize(("step", "loop"), [("reverse_compute_at", 1), ("rolling_update", 0)])
def test_rolling_update_is_offered_for_a_sum_that_needs_a_maximum(step, loop):
    X, (m, s) = te.placeholder((3, 10), name="X"), (te.reduce_axis((0, 10), "k") for _ in range(2))
    M = te.compute((3,), lambda i: te.max(X[i, m], axis=m), name="M")
    E = te.compute(X.shape, lambda i, j: te.exp(X[i, j] - M[i]), name="E")
    sch = schedule(func := te.create_prim_func([X, te.compute((3,), lambda i: te.sum(E[i, s], s), name="Z")]))
    follow(sch, refusal(sch, getattr(sch, step), "Z", sch.get_loops("M")[loop]), "rolling_update")
    check(func, sch)


def test_specialize_is_offered_for_a_split_that_covers_only_small_sizes():
    sch = schedule(func := matmul(te.var("m"), 4, 3))
    follow(sch, refusal(sch, sch.split, sch.get_loops("C")[0], [2, 4]), "specialize")
    assert len(sch.get_loops("C_special")) == 4
    check(func, sch)
