import pytest
from programs import matmul, script, softmax, two_stages
from tvmlite.tir import analysis

import tvmlite
from tvmlite import te, tir

MIXED = script(
    "A: T.Buffer((8, 8)), C: T.Buffer((8,)), Unused: T.Buffer((1,))",
    """
    B = T.alloc_buffer((8, 8), scope="local")
    D = T.alloc_buffer((8,), "float16")
    for i in range(8):
        for j in range(i + 1):
            with T.block("B"):
                vi, vj = T.axis.remap("SS", [i, j])
                B[vi, vj] = T.exp(A[vi, vj]) * T.if_then_else(vi < vj, A[vi, vj] + 1.0 + A[0, 0], A[0, 0] * 2.0)
        with T.block("C"):
            vi = T.axis.spatial(8, i)
            for k in range(4):
                C[vi] = C[vi] + B[vi, k + 1]
            T.evaluate(D.data)
    """,
)


def test_undefined_variables_come_in_order_of_use():
    func = two_stages()
    outer = func.body.block.body[0]
    i, j = outer.loop_var, outer.body.loop_var
    assert [var.name for var in analysis.undefined_vars(j * 2 + i)] == ["j", "i"]
    assert [var.name for var in analysis.undefined_vars(outer.body)] == ["i", "A", "B"]
    assert analysis.undefined_vars(func.body, [buffer.data for buffer in func.buffers]) == []
    assert analysis.verify_well_formed(tvmlite.IRModule({"main": func})) and analysis.verify_ssa(func)
    assert not analysis.verify_well_formed(func.with_body(outer.body), assert_mode=False)
    with pytest.raises(ValueError, match="nothing there defines"):
        analysis.verify_well_formed(func.with_body(outer.body))
    assert not analysis.verify_ssa(func.with_body(tir.SeqStmt([outer, outer])))
    assert analysis.expr_deep_equal(i + 1, i + 1) and not analysis.expr_deep_equal(i + 1, 1 + i)


def test_work_is_counted_along_the_longest_path():
    assert analysis.estimate_tir_flops(matmul(3, 5, 7)) == 210
    assert analysis.estimate_tir_flops(MIXED) == 8 * (8 * 3 + 4)
    assert analysis.estimate_tir_flops(matmul(te.var("m")).with_attr("estimated_flops", 7)) == 7
    with pytest.raises(ValueError, match="`m` has no constant bound"):
        analysis.estimate_tir_flops(matmul(te.var("m")))


def test_the_anchor_is_the_largest_reduction():
    A, k, r = te.placeholder((4, 9)), te.reduce_axis((0, 2)), te.reduce_axis((0, 9))
    small = te.compute((4,), lambda i: te.sum(A[i, k], k), "small")
    large = te.compute((4,), lambda i: te.sum(A[i, r], r), "large")
    assert analysis.find_anchor_block(te.create_prim_func([A, small, large])).name_hint == "large"
    assert analysis.find_anchor_block(two_stages()) is None


def test_allocations_add_up_only_while_they_overlap():
    assert analysis.calculate_allocated_bytes(MIXED) == {"main": {"local": 256, "global": 16}}
    stage = """
    with T.block():
        X = T.alloc_buffer(({},), "int16")
        X[0] = T.int16(1)"""
    assert analysis.calculate_allocated_bytes(script("", stage.format(5) + stage.format(9))) == {"main": {"global": 18}}


def test_regions_come_from_the_body():
    block = (sch := tir.Schedule(MIXED)).get(sch.get_block("C"))
    buffers = {buffer.data: buffer for buffer in [*MIXED.buffers, *MIXED.body.block.alloc_buffers]}

    def texts(sides):
        return [sorted(map(str, side)) for side in sides]

    reads, writes, opaque = ["B[vi, 1:5]", "C[vi]"], ["C[vi]"], ["D[0:8]"]
    assert texts(analysis.get_block_access_region(block, buffers)) == [reads, writes, opaque]
    assert texts(analysis.get_block_read_write_region(block, buffers)) == [reads + opaque, writes + opaque]
    assert analysis.get_block_read_write_region(block, {}) == [[], []]


def test_the_innermost_place_around_each_buffer():
    def places(func):
        found = analysis.detect_buffer_access_lca(func).items()
        return {b.name: at.loop_var.name if isinstance(at, tir.For) else at.name_hint for b, at in found}

    assert places(MIXED) == {"A": "B", "B": "i", "C": "k", "D": "C"}
    assert places(matmul()) == {"A": "C", "B": "C", "C": "j"}
    assert places(softmax()) == {"A": "root", "M": "root", "E": "root", "S": "root", "Y": "Y"}
