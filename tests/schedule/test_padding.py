import pytest
from programs import blur, check, matmul, outline, refusal, schedule, script, two_stages

from tvmlite import te, tir


def reduction(init, update):
    return script(
        'A: T.Buffer((3, 5), "float32"), S: T.Buffer((3,), "float32"), Y: T.Buffer((3,), "float32")',
        f"""
    for i, k in T.grid(3, 5):
        with T.block("Y"):
            vi, vk = T.axis.remap("SR", [i, k])
            {f"with T.init(): Y[vi] = {init}" if init else ""}
            Y[vi] = {update}
""",
    )


def padded_sum(inside="1 <= vi and vi < 9"):
    return script(
        'A: T.Buffer((10,), "float32"), Y: T.Buffer((8,), "float32")',
        f"""
    P = T.alloc_buffer((10,))
    for i in range(10):
        with T.block("P"):
            vi = T.axis.spatial(10, i)
            P[vi] = T.if_then_else({inside}, A[vi - 1], 7.0)
    for i in range(8):
        with T.block("Y"):
            vi = T.axis.spatial(8, i)
            Y[vi] = P[vi] + P[vi + 2]
""",
    )


def with_epilogue(value, update="P[vi] + A[vi, vk]", between="T.evaluate(0)"):
    return script(
        'A: T.Buffer((4, 5), "float32"), S: T.Buffer((4,), "float32"), Y: T.Buffer((4,), "float32")',
        f"""
    P = T.alloc_buffer((4,))
    for i, k in T.grid(4, 5):
        with T.block("P"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                P[vi] = 2.0
            P[vi] = {update}
    {between}
    for i in range(4):
        with T.block("Y"):
            vi = T.axis.spatial(4, i)
            Y[vi] = {value}
""",
    )


def test_pad_einsum_copies_only_what_grows():
    sch = schedule(func := matmul())
    sch.pad_einsum("C", [4, 5, 1])
    assert outline(sch) == "8 7 A_pad, 8 10 7 C, 6 10 C_pad"
    check(func, sch)


@pytest.mark.parametrize(
    ("init", "update", "is_guarded"),
    [
        ("S[vi]", "Y[vi] + A[vi, vk] * A[vi, vk]", False),
        ("1.0", "Y[vi] * A[vi, vk]", False),
        ("-9.0", "T.max(Y[vi], A[vi, vk])", False),
        ("9.0", "T.min(Y[vi], A[vi, vk])", False),
        ("", "Y[vi] + A[vi, vk]", False),
        ("0.0", "Y[vi] + T.exp(A[vi, vk])", True),
        ("0.0", "Y[vi] + A[vi, vk] * S[vi]", True),  # zero times an infinite S is not zero
        ("0.0", "Y[vi] + T.float32(vk)", True),
        ("0.0", "Y[vi] * 0.5 + A[vi, vk]", True),
    ],
)
def test_the_added_steps_of_a_reduction_change_nothing(init, update, is_guarded):
    sch = schedule(func := reduction(init, update))
    sch.pad_einsum("Y", [2, 4])
    assert "4 8 Y" in outline(sch)
    assert ("if_then_else" in str(sch.get("Y").body.value)) == is_guarded
    check(func, sch)


def test_pad_einsum_over_a_symbolic_size():
    A = te.placeholder((3, n := te.var("n")), name="A")
    k = te.reduce_axis((0, n), "k")
    sch = schedule(func := te.create_prim_func([A, te.compute((3,), lambda i: te.sum(A[i, k], axis=k), name="B")]))
    sch.pad_einsum("B", [2, 4])
    assert "4 B_pad_init, 4 (n + 3) // 4 * 4 B" in outline(sch)
    check(func, sch)


def test_pad_einsum_refusals():
    sch = schedule(blur())
    assert "index by itself" in refusal(sch, sch.pad_einsum, "Y", [3, 1]).cause
    assert "each of the 2 axes" in refusal(sch, sch.pad_einsum, "Y", [3]).cause
    assert "positive" in refusal(sch, sch.pad_einsum, "Y", [0, 1]).cause
    sch = schedule(reduction("0.0", "Y[vi] + T.if_then_else(vk < vi, S[vk + 1], 0.0)"))
    assert "outside S" in refusal(sch, sch.pad_einsum, "Y", [4, 1]).cause
    sch = schedule(two_stages())
    sch.compute_at("B", sch.get_loops("C")[0])
    assert "a loop to itself" in refusal(sch, sch.pad_einsum, "C", [5, 1]).cause
    assert "before block B" in refusal(sch, sch.pad_einsum, "C", [1, 4]).cause


@pytest.mark.parametrize(
    ("inside", "nest"),
    [("1 <= vi and vi < 9", "10 P_pad_const, 8 P, 8 Y"), ("vi > 2 and vi % 2 == 0", "10 P_pad_const, 7 P, 8 Y")],
)
def test_decompose_padding_shrinks_the_copy(inside, nest):
    sch = schedule(func := padded_sum(inside))
    assert sch.can_decompose_padding("P", sch.get_loops("P")[0])
    assert outline(sch) == "10 P, 8 Y"
    assert sch.get(sch.decompose_padding("P", sch.get_loops("P")[0])).name_hint == "P_pad_const"
    assert outline(sch) == nest
    check(func, sch)


@pytest.mark.parametrize(("depth", "nest"), [(0, "3 5 P_pad_const, 3 (5 P, 3 Y)"), (1, "3 (5 P_pad_const, 5 P, 3 Y)")])
def test_decompose_padding_under_uneven_tiles(depth, nest):
    sch = schedule(func := padded_sum())
    sch.compute_at("P", sch.split(sch.get_loops("Y")[0], [None, 3])[0])
    sch.decompose_padding("P", sch.get_loops("P")[depth])
    assert outline(sch) == nest
    check(func, sch)


def test_a_fill_may_not_overwrite_the_input():
    sch = schedule(reduction("", "T.if_then_else(vi < 2, Y[vi] + 1.0, 0.0)"))
    loop = sch.get_loops("Y")[0]
    assert not sch.can_decompose_padding("Y", loop)
    refusal(sch, sch.decompose_padding, "Y", loop)
    sch = schedule(two_stages())
    assert "does not pad" in refusal(sch, sch.decompose_padding, "B", sch.get_loops("B")[0]).cause


@pytest.mark.parametrize(("tile", "rows"), [(1, 3), (3, 5), (4, 6)])
def test_a_rolling_buffer_keeps_one_window(tile, rows):
    sch = schedule(func := blur())
    outer, _ = sch.split(sch.get_loops("Y")[0], [None, tile])
    sch.compute_at("X", outer)
    sch.rolling_buffer("X", 0)
    assert [int(size) for size in sch.get("X").writes[0].buffer.shape] == [rows, 12]
    assert "i_0 < 1 or 2 <= ax0" in sch.mod.script()
    check(func, sch)
    refusal(sch, sch.parallel, outer)


def test_rolling_a_cascade_of_pools():
    def pool(source, size, stride, name):
        r, s = te.reduce_axis((0, 3), "r"), te.reduce_axis((0, 3), "s")
        return te.compute((size, size), lambda i, j: te.max(source[i * stride + r, j * stride + s], [r, s]), name=name)

    A = te.placeholder((24, 24), name="A")
    sch = schedule(func := te.create_prim_func([A, pool(pool(pool(A, 22, 1, "B"), 10, 2, "C"), 8, 1, "D")]))
    (i0, i1), (j0, j1) = (sch.split(loop, [None, 4]) for loop in sch.get_loops("D")[:2])
    sch.reorder(i0, j0, i1, j1)
    sch.compute_at("C", j0)
    sch.compute_at("B", j0)
    sch.rolling_buffer("B", 0)
    sch.rolling_buffer("C", 0)
    assert [int(sch.get(name).writes[0].buffer.shape[0]) for name in "BC"] == [13, 6]
    check(func, sch)


def test_rolling_under_an_upscale_with_uneven_steps():
    A, r, s = te.placeholder((16, 16, 2), name="A"), te.reduce_axis((0, 3), "r"), te.reduce_axis((0, 3), "s")
    B = te.compute((14, 14, 2), lambda i, j, c: te.max(A[i + r, j + s, c], [r, s]), name="B")
    C = te.compute((24, 24, 2), lambda i, j, c: te.max(B[i // 2 + r, j // 2 + s, c], [r, s]), name="C")
    sch = schedule(func := te.create_prim_func([A, C]))
    (i0, i1), (j0, j1) = (sch.split(loop, [None, 5]) for loop in sch.get_loops("C")[:2])
    sch.reorder(i0, j0, i1, j1)
    sch.compute_at("B", j0)
    sch.rolling_buffer("B", 0)
    assert int(sch.get("B").writes[0].buffer.shape[0]) == 5
    check(func, sch)


def test_an_undefined_pad_value_leaves_the_gaps_unwritten():
    sch = schedule(func := blur())
    sch.transform_layout("X", ("write", 0), lambda i, j: (i, j // 5, j % 5), pad_value=tir.undef())
    assert outline(sch) == outline(schedule(func))
    check(func, sch)


def test_rolling_buffer_refusals():
    sch = schedule(blur())
    assert "do not overlap" in refusal(sch, sch.rolling_buffer, "X", 0).cause
    assert "a parameter" in refusal(sch, sch.rolling_buffer, "Y", 0).cause
    outer, _ = sch.split(sch.get_loops("Y")[0], [None, 4])
    sch.compute_at("X", outer)
    sch.parallel(outer)
    assert "do not overlap" in refusal(sch, sch.rolling_buffer, "X", 0).cause


@pytest.mark.parametrize("shares_loop", [False, True])
@pytest.mark.parametrize(
    ("value", "update"),
    [
        ("P[vi] + S[vi]", "P[vi] + A[vi, vk]"),
        ("Y[vi] + P[vi] - S[3 - vi]", "P[vi] + A[vi, vk]"),
        ("T.max(S[vi], P[vi])", "T.max(P[vi], A[vi, vk])"),
    ],
)
def test_a_further_term_moves_into_the_init(value, update, shares_loop):
    sch = schedule(func := with_epilogue(value, update))
    if shares_loop:
        sch.reverse_compute_at("Y", sch.get_loops("P")[0])
    sch.fuse_reduction_epilogue("P", "Y")
    assert outline(sch) == "4 5 P"
    check(func, sch)


@pytest.mark.parametrize(
    ("value", "between", "cause"),
    [
        ("T.max(P[vi] + S[vi], 0.0)", "T.evaluate(0)", "must apply once"),
        ("S[vi] - P[vi]", "T.evaluate(0)", "must apply once"),
        ("P[vi] + P[vi]", "T.evaluate(0)", "must apply once"),
        ("P[0] + S[vi]", "T.evaluate(0)", "each element"),
        ("P[vi] + S[vi]", "S[0] = 1.0", "Y[0]"),
        ("P[vi] + S[vi]", "A[0, 0] = Y[1]", "would read Y[1] after"),
        ("P[vi] + S[vi]", "A[0, 0] = P[1]", "uses P too"),
    ],
)
def test_other_epilogues_are_refused(value, between, cause):
    sch = schedule(with_epilogue(value, between=between))
    assert cause in refusal(sch, sch.fuse_reduction_epilogue, "P", "Y").cause


def test_a_refused_clamp_suggests_moving_it():
    sch = schedule(with_epilogue("T.max(P[vi], 0.0)"))
    error = refusal(sch, sch.fuse_reduction_epilogue, "P", "Y")
    assert "sch.reverse_compute_at('Y', sch.get_loops('P')[0])" in error.suggestions


def test_a_block_that_writes_whole_tiles_is_not_rolled():
    sch = schedule(blur())
    sch.read_at(sch.get_loops("Y")[0], "Y", 0, "local")
    assert "a whole tile" in refusal(sch, sch.rolling_buffer, "X_local", 0).cause
