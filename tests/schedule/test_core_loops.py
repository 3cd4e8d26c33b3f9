"""split, fuse, reorder and the loop kinds."""

import pytest
from programs import blur, check, matmul, outline, refusal, schedule, script, two_stages

import tvmlite
from tvmlite import te


def in_place(statement):
    return script(
        'A: T.Buffer((7, 9), "int32")',
        f"""
    for i, j in T.grid(6, 8):
        with T.block("W"):
            vi, vj = T.axis.remap("SS", [i, j])
            {statement}
""",
    )


def fold(update):
    return script(
        'A: T.Buffer((4, 6), "int32"), S: T.Buffer((), "int32")',
        f"""
    for i, j in T.grid(4, 6):
        with T.block("S"):
            vi, vj = T.axis.remap("RR", [i, j])
            with T.init():
                S[()] = 1
            S[()] = {update}
""",
    )


def argmax(keeps):
    return script(
        'A: T.Buffer((3, 12), "int32"), At: T.Buffer((3,), "int32"), Top: T.Buffer((3,), "int32")',
        f"""
    for i, k in T.grid(3, 12):
        with T.block("M"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                At[vi] = -1
                Top[vi] = -100
            at: T.int32 = T.Select({keeps}, At[vi], vk)
            top: T.int32 = T.max(Top[vi], A[vi, vk] % 3)
            At[vi] = at
            Top[vi] = top
""",
    )


BY_INDEX = "Top[vi] > A[vi, vk] % 3 or (Top[vi] == A[vi, vk] % 3 and At[vi] < vk)"
BY_ARRIVAL = "Top[vi] >= A[vi, vk] % 3"


@pytest.mark.parametrize(
    ("factors", "nest"),
    [([None, 5], "6 2 5 7 C"), ([None, 4], "6 3 4 7 C"), ([4, None], "6 4 3 7 C"), ([2, 2, 3], "6 2 2 3 7 C")],
)
def test_split(factors, nest):
    sch = schedule(func := matmul())
    sch.split(sch.get_loops("C")[1], factors)
    assert outline(sch) == nest
    check(func, sch)


@pytest.mark.parametrize("factors", [[3, 3], [None, None], [0, None], [], "4", [None, 1.5]])
def test_split_refuses_factors_that_do_not_cover_the_loop(factors):
    sch = schedule(matmul())
    refusal(sch, sch.split, sch.get_loops("C")[1], factors)


def test_fuse_across_spatial_and_reduce_loops():
    sch = schedule(func := matmul())
    assert sch.get(sch.fuse(*sch.get_loops("C"))).loop_var.name == "i_j_k_fused"
    assert outline(sch) == "420 C"
    check(func, sch)


def test_fuse_takes_directly_nested_loops():
    sch = schedule(matmul())
    i, j, k = sch.get_loops("C")
    assert "directly nested" in refusal(sch, sch.fuse, i, k).cause
    refusal(sch, sch.fuse, j, i)


def test_chunks_of_fused_symbolic_loops_are_independent():
    sch = schedule(func := two_stages(te.var("n"), te.var("m")))
    outer, inner = sch.split(sch.fuse(*sch.get_loops("C")), [None, 8])
    sch.parallel(outer)
    sch.vectorize(inner)
    check(func, sch)


@pytest.mark.parametrize(
    "func",
    [in_place("A[vi + 1, vj + 1] = A[vi, vj] + 1"), fold("S[()] + A[vi, vj]"), fold("T.min(A[vi, vj], S[()])")],
)
def test_reorder_keeps_dependences_and_sums(func):
    sch = schedule(func)
    sch.reorder(*sch.get_loops(sch.get_child_blocks("root")[0])[::-1])
    check(func, sch)


def test_reorder_names_a_broken_dependence():
    sch = schedule(in_place("A[vi + 1, vj] = A[vi, vj + 1] + 1"))
    error = refusal(sch, sch.reorder, *sch.get_loops("W")[::-1])
    witness = "block W at j={0}, i=1 would read A[1, {1}] before block W at j={1}, i=0 writes it"
    assert error.cause.partition(", so ")[0] in [witness.format(j, j + 1) for j in range(4)]
    assert not error.is_undecided


def test_reorder_refuses_a_fold_that_depends_on_order():
    sch = schedule(fold("S[()] * 3 + A[vi, vj]"))
    refusal(sch, sch.reorder, *sch.get_loops("S")[::-1])


def test_reorder_works_out_the_ranges_of_a_triangle():
    func = script(
        'A: T.Buffer((5, 5), "int32")',
        """
    for i in range(5):
        for j in range(i):
            with T.block("A"):
                vi, vj = T.axis.spatial(5, i), T.axis.spatial(5, j)
                A[vi, vj] = 1
""",
    )
    sch = schedule(func)
    sch.reorder(*sch.get_loops("A")[::-1])
    assert outline(sch) == "4 4 - j A"
    check(func, sch)


@pytest.mark.parametrize(
    "step", ["sch.reorder(inner, outer)", "sch.vectorize(inner)", "sch.bind(inner, 'threadIdx.x')"]
)
def test_an_argmax_takes_any_order_only_if_it_breaks_ties_by_index(step):
    def attempt(func):
        sch = schedule(func)
        outer, inner = sch.split(sch.get_loops("M")[1], [None, 4])
        exec(step, {"sch": sch, "outer": outer, "inner": inner})
        check(func, sch)

    attempt(argmax(BY_INDEX))
    with pytest.raises(tvmlite.tir.ScheduleError):
        attempt(argmax(BY_ARRIVAL))


def test_an_argmax_that_breaks_ties_by_arrival_is_factored_only_in_rising_order():
    text = argmax(BY_ARRIVAL).script().replace("i, k in T.grid(3, 12)", "i, low, high in T.grid(3, 4, 3)")
    text = text.replace('T.axis.remap("SR", [i, k])', "T.axis.spatial(3, i), T.axis.reduce(12, high * 4 + low)")
    sch = schedule(tvmlite.script.from_source(text))
    assert "any order" in refusal(sch, sch.rfactor, sch.get_loops("M")[1], 0).cause


def test_loop_kinds():
    sch = schedule(func := matmul())
    i, j, k = sch.get_loops("C")
    sch.reorder(k, j)
    sch.parallel(i)
    sch.unroll(k)
    sch.vectorize(j)
    assert outline(sch) == "6p 7u 10v C"
    check(func, sch)


@pytest.mark.parametrize("step", ["sch.vectorize(k)", "sch.bind(k, 'threadIdx.x')"])
def test_lanes_and_gpu_threads_share_a_sum(step):
    sch = schedule(func := matmul())
    exec(step, {"sch": sch, "k": sch.get_loops("C")[2]})
    check(func, sch)


@pytest.mark.parametrize("arguments", [("parallel",), ("bind", "blockIdx.x"), ("bind", "vthread.x")])
def test_a_reduction_on_the_pool_is_offered_rfactor(arguments):
    sch = schedule(func := matmul())
    error = refusal(sch, getattr(sch, arguments[0]), sch.get_loops("C")[2], *arguments[1:])
    assert "carries a reduction" in error.cause
    assert "rfactor" in error.suggestions[0]
    exec(error.suggestions[0], {"sch": sch})
    check(func, sch)


@pytest.mark.parametrize("step", ["parallel", "vectorize"])
def test_a_recurrence_stays_in_order(step):
    sch = schedule(in_place("A[vi, vj + 1] = A[vi, vj] + 1"))
    error = refusal(sch, getattr(sch, step), sch.get_loops("W")[1])
    assert "writes A[0, 1], which block W at i=0, j=1 reads" in error.cause
    assert error.suggestions == [f"sch.{step}(sch.get_loops('W')[0])"]


def test_a_scatter_is_undecided():
    sch = schedule(in_place("A[A[6, vi] % 6, vj] = vi"))
    assert refusal(sch, sch.parallel, sch.get_loops("W")[0]).is_undecided


def test_a_temporary_that_each_iteration_fills_is_private():
    sch = schedule(func := blur())
    sch.parallel(row := sch.get_loops("Y")[0])
    sch.compute_at("X", row)
    assert outline(sch) == "8p (3 12 X, 12 Y)"
    check(func, sch)


def test_a_temporary_that_iterations_pass_on_is_not_private_whichever_step_comes_first():
    sch = schedule(blur())
    row, twin = sch.get_loops("X")[0], sch.copy()
    sch.parallel(row)
    assert "loop i is parallel" in refusal(sch, sch.reverse_compute_at, "Y", row).cause
    twin.reverse_compute_at("Y", twin.get_loops("X")[0])
    refusal(twin, twin.parallel, twin.get_loops("X")[0])


@pytest.mark.parametrize("axis", ["threadIdx.w", "x", 0, None])
def test_bind_knows_its_axes(axis):
    sch = schedule(matmul())
    assert "threadIdx.x" in refusal(sch, sch.bind, sch.get_loops("C")[0], axis).cause


def thread_tiled(func):
    sch = schedule(func)
    i, j, k = sch.get_loops("C")
    (by, ty), (bx, tx) = sch.split(i, [None, 4]), sch.split(j, [None, 4])
    sch.reorder(by, bx, ty, tx)
    for loop, axis in [(by, "blockIdx.y"), (bx, "blockIdx.x"), (ty, "threadIdx.y"), (tx, "threadIdx.x")]:
        sch.bind(loop, axis)
    return sch, tx, k


@pytest.mark.parametrize("scope", ["local", "shared"])
def test_each_thread_writes_back_its_own_result(scope):
    sch, tx, _ = thread_tiled(func := matmul(7, 10, 9))
    sch.reverse_compute_at(sch.cache_write("C", 0, scope), tx)
    assert outline(sch) == f"2t 3t 4t 4t (9 C, C_{scope})"
    assert 'thread="blockIdx.y"' in sch.mod.script()
    assert tvmlite.build(sch.mod).scratch_bytes == 4
    check(func, sch)


def test_a_cooperative_fetch_covers_all_threads_and_a_local_one_its_own():
    sch, _, k = thread_tiled(func := matmul(7, 10, 9))
    k0, k1 = sch.split(k, [None, 4])
    sch.compute_at(fetch := sch.cache_read("C", 0, "shared"), k0)
    sch.bind(sch.split(sch.fuse(*sch.get_loops(fetch)[-2:]), [None, 4])[1], "threadIdx.x")
    sch.compute_at(sch.cache_read("C", 0, "local"), k1)
    assert outline(sch) == "2t 3t 4t 4t 3 (4 4t A_shared, 4 (A_shared_local, C))"
    check(func, sch)


def test_bindings_of_symbolic_size_keep_their_history():
    sch = schedule(func := two_stages(te.var("n"), 32))
    sch.split(sch.fuse(*sch.get_loops("B")), [None, 8])
    assert "T.axis.spatial(n, (i_j_fused_0 * 8 + i_j_fused_1) // 32)" in sch.mod.script()
    check(func, sch)


@pytest.mark.parametrize(("bound", "written"), [("N", "N"), ("N", "W"), ("W", "N")])
def test_a_loop_that_writes_its_own_bound_is_not_split(bound, written):
    body = f"""
    with T.block("outer"):
        W = T.match_buffer(N[0:4], (4,), "int32")
        for i in range({bound}[0] % 4):
            with T.block("B"):
                {written}[i] = 0
    """
    sch = tvmlite.tir.Schedule(script('N: T.Buffer(4, "int32")', body))
    with pytest.raises(tvmlite.tir.ScheduleError, match="writes what its own bounds read"):
        sch.split(sch.get_loops("B")[0], [None, 2])
