"""A prefetch that cannot be placed is left out."""

from tvmlite import te, tir
from tvmlite.testing import assert_equivalent


def test_a_loop_inside_lanes_may_be_marked_for_prefetching():
    A = te.placeholder((8, 5), "int32", name="A")
    sch = tir.Schedule(func := te.create_prim_func([A, te.compute((8, 5), lambda i, j: A[i, j] + 1, name="B")]))
    sch.vectorize(sch.get_loops("B")[0])
    sch.prefetch("B", "A", sch.get_loops("B")[1])
    assert_equivalent(func, sch.mod)


def test_a_loop_around_a_skewed_nest_may_be_marked_for_prefetching():
    A = te.placeholder((3, 5, 4), "int32", name="A")
    sch = tir.Schedule(func := te.create_prim_func([A, te.compute((3, 5, 4), lambda i, j, _: A[i, j, 0], name="B")]))
    i, j, k = sch.get_loops("B")
    sch.reorder(k, j)
    sch.skew(j, k, -1)
    sch.prefetch("B", "A", i)
    assert_equivalent(func, sch.mod)
