import pytest
from programs import check, matmul, outline, refusal, schedule, script, two_stages

from tvmlite import te
from tvmlite.ir import assert_structural_equal


def tiled(func, factors=(2, 5, 7)):
    sch = schedule(func)
    outer, inner = zip(
        *[sch.split(loop, [None, n]) for loop, n in zip(sch.get_loops("C"), factors, strict=True)], strict=True
    )
    sch.reorder(*outer, *inner)
    return sch, outer, inner


def test_the_axes_are_divided_and_the_init_moves_out():
    func = script(
        'A: T.Buffer((8, 6), "float32"), B: T.Buffer((8,), "float32")',
        """
    for i_0, k, i_1 in T.grid(2, 6, 4):
        with T.block("B"):
            vi = T.axis.spatial(8, i_0 * 4 + i_1)
            vk = T.axis.reduce(6, k)
            with T.init():
                B[vi] = T.float32(0)
            B[vi] = B[vi] + A[vi, vk]
""",
    )
    expected = script(
        'A: T.Buffer((8, 6), "float32"), B: T.Buffer((8,), "float32")',
        """
    for i_0, k in T.grid(2, 6):
        with T.block("B_o"):
            vi_o, vk_o = T.axis.remap("SR", [i_0, k])
            T.reads(A[vi_o * 4 : vi_o * 4 + 4, vk_o])
            T.writes(B[vi_o * 4 : vi_o * 4 + 4])
            with T.init():
                for i_1 in range(4):
                    with T.block("B_init"):
                        vi_i = T.axis.spatial(4, i_1)
                        B[vi_o * 4 + vi_i] = T.float32(0)
            for i_1 in range(4):
                with T.block("B"):
                    vi_i = T.axis.spatial(4, i_1)
                    B[vi_o * 4 + vi_i] = B[vi_o * 4 + vi_i] + A[vi_o * 4 + vi_i, vk_o]
""",
    )
    sch = schedule(func)
    assert sch.get(sch.blockize(sch.get_loops("B")[2])).name_hint == "B_o"
    assert_structural_equal(sch.mod["main"], expected)
    assert len(sch.get_loops("B_init")) == 1


@pytest.mark.parametrize("factors", [(2, 5, 7), (4, 3, 2)])
@pytest.mark.parametrize("depth", [0, 3, 4, 5])
def test_any_loop_of_a_tiled_reduction(factors, depth):
    sch, outer, inner = tiled(matmul(), factors)
    sch.blockize([*outer, *inner][depth], preserve_unit_iters=depth % 2 == 0)
    check(matmul(), sch)


@pytest.mark.parametrize("factor", [5, 7, 20])
def test_a_fused_loop_cut_anywhere(factor):
    sch = schedule(matmul())
    _, inner = sch.split(sch.fuse(*sch.get_loops("C")), [None, factor])
    sch.blockize(inner)
    check(matmul(), sch)


def test_symbolic_sizes():
    func = matmul(te.var("m"), te.var("n"), te.var("k"))
    sch, outer, inner = tiled(func, (2, 4, 3))
    sch.blockize(inner[0])
    sch.parallel(outer[0])
    check(func, sch)


def test_an_init_that_cannot_move_stays_inside():
    func = script(
        'A: T.Buffer((5, 3), "float32"), B: T.Buffer((6,), "float32")',
        """
    for i, k in T.grid(5, 3):
        with T.block("B"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                B[vi + 1] = B[vi]
            B[vi + 1] = B[vi + 1] + A[vi, vk]
""",
    )
    sch = schedule(func)
    outer = sch.blockize(sch.get_loops("B")[0])
    assert sch.get(outer).init is None
    check(func, sch)


def test_a_list_of_blocks():
    sch = schedule(two_stages())
    sch.compute_at("B", sch.get_loops("C")[0])
    outer = sch.blockize([sch.get_block("B"), sch.get_block("C")])
    assert outline(sch) == "12 outer_B_C_{10 B, 10 C}"
    sch.parallel(sch.get_loops(outer)[0])
    check(two_stages(), sch)


def test_a_list_must_leave_no_block_out():
    sch = schedule(two_stages())
    sch.cache_read("C", 0, "local")
    assert "B_local" in refusal(sch, sch.blockize, ["B", "C"]).cause
    assert "empty" in refusal(sch, sch.blockize, []).cause
    assert "expected a loop" in refusal(sch, sch.blockize, 3).cause


def test_a_block_inside_an_init_cannot_be_cached_in_the_body():
    sch, _, inner = tiled(matmul())
    sch.blockize(inner[0])
    assert "decompose_reduction" in refusal(sch, sch.cache_write, "C_init", 0, "local").cause


def test_an_init_is_not_wrapped_together_with_its_body():
    sch = schedule(matmul())
    sch.blockize(sch.get_loops("C")[1])
    assert "in the init of C_o" in refusal(sch, sch.blockize, ["C_init", "C"]).cause
