import pytest
from programs import blur, check, matmul, outline, refusal, schedule, script, two_stages

from tvmlite import te, tir


def outputs(*formulas):
    A = te.placeholder((6, 4), name="A")
    tensors = [A]
    for name, formula in zip("BCD", formulas, strict=False):
        tensors.append(te.compute(A.shape, formula(*tensors), name=name))
    return te.create_prim_func(tensors)


def doubled(extent):
    A = te.placeholder((extent,), name="A")
    return te.create_prim_func([A, te.compute(A.shape, lambda i: A[i] * 2.0, name="B")])


def test_merge_takes_the_order_given_and_the_place_of_the_last_loop():
    func = outputs(*[lambda A, *_: lambda i, j: A[i, j] + 1.0] * 3)
    sch = schedule(func)
    merged = sch.merge(sch.get_loops("D")[1], sch.get_loops("B")[1])
    assert outline(sch) == "6 4 (D, B), 6 4 C"
    assert sch.get(merged).loop_var.name == "j_m"
    check(func, sch)


def test_merge_finds_a_place_and_order_that_keep_the_result():
    func = outputs(
        lambda A: lambda i, j: A[i, j] + 1.0,
        lambda A, B: lambda i, j: B[5 - i, j],
        lambda A, B, C: lambda i, j: B[i, j] * 3.0,
    )
    sch = schedule(func)
    sch.merge(sch.get_loops("D")[0], sch.get_loops("B")[0])
    assert outline(sch) == "6 (4 B, 4 D), 6 4 C"
    check(func, sch)


def test_merge_refuses_a_read_that_would_come_too_early():
    sch = schedule(outputs(lambda A: lambda i, j: A[i, j] + 1.0, lambda A, B: lambda i, j: B[5 - i, j]))
    assert "before block B" in refusal(sch, sch.merge, sch.get_loops("B")[0], sch.get_loops("C")[0]).cause


def test_merge_refuses_loops_that_do_not_correspond():
    sch = schedule(blur())
    (xi, xj), (yi, _) = sch.get_loops("X"), sch.get_loops("Y")
    assert "10 times" in refusal(sch, sch.merge, xi, yi).cause
    assert "equally deep" in refusal(sch, sch.merge, xj, yi).cause
    assert "two or more" in refusal(sch, sch.merge, xi, xi).cause


def test_merge_lines_up_loops_that_start_apart():
    func = script(
        'A: T.Buffer((9,), "int32"), B: T.Buffer((9,), "int32")',
        """
    for i in range(2, 6):
        with T.block("A"):
            v = T.axis.spatial(9, i)
            A[v] = v
    for i in range(5, 9):
        with T.block("B"):
            v = T.axis.spatial(9, i)
            B[v] = A[v - 3]""",
    )
    sch = schedule(func)
    sch.merge(*sch.get_loops("A"), *sch.get_loops("B"))
    assert outline(sch) == "4 (A, B)"
    check(func, sch)


def test_the_pieces_of_a_partition_can_be_scheduled():
    func = two_stages()
    sch = schedule(func)
    head, middle, tail = sch.loop_partition(sch.get_loops("B")[1], [1, None, 2])
    sch.vectorize(sch.split(middle, [None, 4])[1])
    sch.unroll(tail)
    sch.cache_write("B_j0", 0, "local")
    sch.parallel(sch.get_loops("B_j_common")[0])
    assert sch.get(head).loop_var.name == "j0"
    assert "B_j1_partition{2 4v B_j1}, B_j2_partition{2u B_j2}" in outline(sch)
    check(func, sch)


def test_a_partitioned_sum_starts_once():
    func = matmul()
    sch = schedule(func)
    sch.loop_partition(sch.get_loops("C")[2], [3])
    check(func, sch)


@pytest.mark.parametrize("factors", [[4, None], [None, 4], [2, None, 50]])
def test_partition_of_a_symbolic_extent(factors):
    sch = schedule(func := doubled(te.var("n")))
    assert len(sch.loop_partition(sch.get_loops("B")[0], factors)) == len(factors)
    check(func, sch)


@pytest.mark.parametrize("factors", [[], [None, None], [0, None], [8, 3], [10, None], 4, ["a"]])
def test_partition_refuses_bad_factors(factors):
    sch = schedule(doubled(10))
    assert "factor" in refusal(sch, sch.loop_partition, sch.get_loops("B")[0], factors).cause


def test_unit_loops():
    sch = schedule(func := two_stages())
    sch.add_unit_loop(sch.get_block("B"))
    sch.add_unit_loop(sch.get_loops("C")[0])
    assert outline(sch) == "12 10 1 B, 1 12 10 C"
    assert "root" in refusal(sch, sch.add_unit_loop, sch.get_block("root")).cause
    check(func, sch)


def test_the_order_of_axes_is_that_of_new_loops():
    sch = schedule(func := two_stages())
    sch.reorder_block_iter_var("B", [1, 0])
    sch.compute_at("B", sch.split(sch.get_loops("C")[0], [None, 4])[0])
    assert outline(sch) == "3 (10 4 B, 4 10 C)"
    assert "permutation" in refusal(sch, sch.reorder_block_iter_var, "B", [0, 0]).cause
    check(func, sch)


@pytest.mark.parametrize(
    ("steps", "binding"),
    [
        (lambda s, i, j: s.split(s.fuse(i, j), [None, 5]), "(i_j_fused_0 * 5 + i_j_fused_1) // 10"),
        (lambda s, i, j: s.split(s.split(i, [None, 4])[1], [None, 2]), "i_0 * 4 + i_1_0 * 2 + i_1_1"),
        (lambda s, i, j: s.split(s.split(i, [None, 4])[1], [None, 3]), "i_0 * 4 + (i_1_0 * 3 + i_1_1)"),
        (lambda s, i, j: s.fuse(*s.split(i, [None, 4])), 'remap("SS", [i_0_i_1_fused, j])'),
        (lambda s, i, j: s.split(i, [1, None]), "i_0 * 12 + i_1"),
        (lambda s, i, j: s.split(i, [1, None], preserve_unit_iters=False), 'remap("SS", [i_1, j])'),
    ],
)
def test_bindings_keep_their_history(steps, binding):
    sch = schedule(func := two_stages())
    steps(sch, *sch.get_loops("B"))
    assert binding in sch.mod.script()
    check(func, sch)


def test_the_full_tiles_of_a_partition_can_be_tensorized():
    def four(body):
        return script(
            "a: T.handle, b: T.handle",
            f"""
    A = T.match_buffer(a, (4,), offset_factor=1)
    B = T.match_buffer(b, (4,), offset_factor=1)
    with T.block("root"):
        T.reads(A[0:4])
        T.writes(B[0:4])
        {body}""",
        )

    loop = """for i in range(4):
            with T.block("B"):
                v = T.axis.spatial(4, i)
                B[v] = A[v] * 2.0"""
    vector = "B[T.Ramp(0, 1, 4)] = A[T.Ramp(0, 1, 4)] * T.Broadcast(T.float32(2), 4)"
    tir.TensorIntrin.register("double_four", four(loop), four(vector), override=True)
    sch = schedule(func := doubled(14))
    tiles, _ = sch.loop_partition(sch.get_loops("B")[0], [12, None])
    outer, inner = sch.split(tiles, [None, 4])
    sch.tensorize(inner, "double_four")
    sch.parallel(outer)
    check(func, sch)


def test_a_piece_of_a_piece_declares_what_it_spans():
    sch = schedule(func := two_stages())
    sch.loop_partition(sch.get_loops("B")[0], [2])
    sch.loop_partition(sch.get_loops("B_i1")[1], [4])
    assert str(sch.get("B_i1_j1").writes[0]) == "B[2:12, 4:10]"
    check(func, sch)


@pytest.mark.parametrize("rows", [6, te.var("rows")], ids=str)
@pytest.mark.parametrize("factor", [1 << 30, -(1 << 30), 1 << 40])
def test_a_skew_that_could_overflow_is_refused(rows, factor):
    sch = schedule(matmul(rows, 4, 3))
    i, j, _ = sch.get_loops("C")
    assert "past the range of int32" in refusal(sch, sch.skew, j, i, factor).cause


@pytest.mark.parametrize("slope", [1, 2])
def test_a_skewed_loop_is_tiled_across_time_steps(slope):
    body = "\n    for t in range(5):\n        for i in range(1, 11):\n            with T.block('b'):"
    func = script('A: T.Buffer((12,), "int32")', body + " A[i] = A[i - 1] + A[i + 1] * 3")
    sch = schedule(func)
    t, i = sch.get_loops("b")
    sch.reorder(sch.split(sch.skew(i, t, slope), [None, 4])[0], t)
    check(func, sch)


@pytest.mark.parametrize("parts", [2, 4])
def test_a_symbolic_sum_is_factored_into_a_fixed_number_of_parts(parts):
    A = te.placeholder((n := te.var("n"),), "int32", name="A")
    k = te.reduce_axis((0, n), "k")
    sch = schedule(func := te.create_prim_func([A, te.compute((1,), lambda i: te.sum(A[k], k), name="B")]))
    partial = sch.rfactor(sch.split(sch.get_loops("B")[1], [parts, None])[0], 0)
    sch.parallel(sch.get_loops(partial)[1])
    check(func, sch)


def test_parts_of_a_symbolic_loop_that_leave_a_gap_are_refused():
    parameters = "a: T.handle"
    start = "\n    n = T.int32()\n    A = T.match_buffer(a, (n,))\n    "
    parts = "for p, i in T.grid(2, {0}):\n        if (1 - p) * ({0}) + i < n: A[(1 - p) * ({0}) + i] += 1"
    sch = schedule(script(parameters, start + "for i in range(n): A[i] += 1"))
    refusal(sch, sch.adopt, script(parameters, start + parts.format("n // 2")))
    sch.adopt(script(parameters, start + parts.format("(n + 1) // 2")))


def test_a_rolled_buffer_in_strips_that_isl_cannot_follow_still_builds():
    A, k = te.placeholder((18, 13), "int32", name="A"), te.reduce_axis((0, 2), "k")
    B = te.compute((18, 12), lambda i, j: te.sum(A[i, j + k], k), name="B")
    func = te.create_prim_func([A, te.compute((14, 9), lambda i, j: B[i, j] * 5 + B[i + 2, j + 2], name="C")])
    sch = schedule(func)
    strips, row = sch.split(sch.get_loops("C")[0], [None, 4])
    sch.parallel(strips)
    sch.compute_at("B", row)
    sch.rolling_buffer("B", 0)
    sch.skew(sch.get_loops("B")[4], sch.get_loops("B")[2], -1)
    with pytest.warns(UserWarning, match="serial again"):
        sch.split(strips, [None, 2])
    check(func, sch)


def test_an_unused_read_of_a_strip_s_own_buffer_is_no_race():
    A = te.placeholder((18, 13), "int32", name="A")
    B = te.compute(A.shape, lambda i, j: A[i, j] * 3, name="B")
    C = te.compute((14, 9), lambda i, j: te.if_then_else(i > 0, B[i - 1, j], 0) + B[i + 1, j], name="C")
    sch = schedule(func := te.create_prim_func([A, C]))
    strips, row = sch.split(sch.get_loops("C")[0], [None, 5])
    sch.parallel(strips)
    sch.compute_at("B", row)
    sch.rolling_buffer("B", 0)
    sch.cache_write("B", 0, "local")
    check(func, sch)


def test_a_user_s_combiner_that_one_lane_alone_applies_is_vectorized():
    body = """
    for k in range(8):
        with T.block("B"):
            vk = T.axis.reduce(8, k)
            if vk == 3:
                B[0] = B[0] + A[vk] + B[0] * A[vk]"""
    sch = schedule(func := script('A: T.Buffer(8, "int32"), B: T.Buffer(1, "int32")', body))
    sch.vectorize(sch.get_loops("B")[0])
    check(func, sch)
