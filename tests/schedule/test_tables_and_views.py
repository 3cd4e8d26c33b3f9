"""Steps on blocks that read a constant table or a view, and splits by the length of a scalable vector."""

import pytest
from programs import check, matmul, refusal, schedule, script

from tvmlite import tir
from tvmlite.script import tir as T

WEIGHTED = """
    B = T.alloc_buffer((3,), "int32")
    table = T.allocate_const([5, -2, 9], "int32", [3])
    Weights = T.decl_buffer((3,), "int32", data=table)
    for i in range(3):
        with T.block("B"):
            vi = T.axis.spatial(3, i)
            B[vi] = A[vi] * Weights[vi]
    for i in range(3):
        with T.block("C"):
            vi = T.axis.spatial(3, i)
            C[vi] = B[2 - vi]
"""


@pytest.mark.parametrize(
    "step",
    [
        lambda sch: sch.cache_read("B", "Weights", "global"),
        lambda sch: sch.cache_read("C", "B", "local"),
        lambda sch: sch.cache_write("B", 0, "local"),
        lambda sch: sch.compute_inline("B"),
        lambda sch: sch.reverse_compute_inline("C"),
        lambda sch: sch.compute_at("B", sch.get_loops("C")[0]),
    ],
)
def test_a_block_may_read_a_constant_table(step):
    step(sch := schedule(func := script('A: T.Buffer((3,), "int32"), C: T.Buffer((3,), "int32")', WEIGHTED)))
    check(func, sch)


def test_axes_may_be_separated_but_not_moved_under_a_view():
    body = """
    for i, j in T.grid(3, 5):
        with T.block("A"):
            vi, vj = T.axis.remap("SS", [i, j])
            Cell = T.match_buffer(A[vi, vj], (), offset_factor=1)
            Cell[()] = Cell[()] - 1.0
"""
    sch, separator = schedule(func := script("A: T.Buffer((3, 5))", body)), tir.IndexMap.AXIS_SEPARATOR
    assert "match_buffer" in refusal(sch, sch.transform_layout, "A", "A", lambda i, j: [j, separator, i]).cause
    sch.transform_layout("A", "A", lambda i, j: [i, separator, j])
    assert list(sch.mod["main"].buffers[0].axis_separators) == [1]
    check(func, sch)


@pytest.mark.parametrize("outer", [None, T.ceildiv(10, 4 * T.vscale())], ids=str)
def test_a_loop_may_be_split_by_vscale(outer):
    sch = schedule(func := matmul(2, 10, 2))
    _, lanes = sch.split(sch.get_loops("C")[1], [outer, 4 * T.vscale()])
    assert "vscale" in str(sch.get(lanes).extent)
    check(func, sch)
