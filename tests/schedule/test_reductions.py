"""decompose_reduction and rfactor."""

import pytest
from programs import check, matmul, outline, refusal, schedule, script, two_stages

from tvmlite import te, testing, topi


def row_fold(update="S[vi] + A[vi, vk]", init="2", between=("for k in range(6):",)):
    lines = ["for i in range(4):", *between, 'with T.block("S"):']
    body = ["vi, vk = T.axis.remap('SR', [i, k])", "with T.init():", f"    S[vi] = {init}", f"S[vi] = {update}"]
    text = [f"{'    ' * n}{line}" for n, line in enumerate(lines)] + ["    " * len(lines) + line for line in body]
    return script('A: T.Buffer((4, 6), "int32"), S: T.Buffer((5,), "int32")', "\n    ".join(["", *text]))


@pytest.mark.parametrize(
    ("depth", "nest"),
    [(0, "6 10 C_init, 6 10 7 C_update"), (1, "6 (10 C_init, 10 7 C_update)"), (2, "6 10 (C_init, 7 C_update)")],
)
def test_decompose_reduction(depth, nest):
    sch = schedule(func := matmul())
    block = sch.get_block("C")
    init = sch.decompose_reduction(block, sch.get_loops(block)[depth])
    assert (sch.get(init).name_hint, sch.get(block).name_hint, outline(sch)) == ("C_init", "C_update", nest)
    check(func, sch)


def test_the_init_stays_outside_the_reduce_loops():
    sch = schedule(matmul())
    _, inner = sch.split(sch.get_loops("C")[2], [None, 2])
    error = refusal(sch, sch.decompose_reduction, "C", inner)
    assert error.suggestions[0] == "sch.decompose_reduction('C', sch.get_loops('C')[2])"


def test_the_init_stays_outside_a_loop_that_is_partly_a_reduce_loop():
    sch = schedule(matmul())
    i, j, k = sch.get_loops("C")
    sch.reorder(sch.fuse(j, k), i)
    assert not refusal(sch, sch.decompose_reduction, "C", i).is_undecided


def test_only_a_reduction_is_decomposed_or_factored():
    sch = schedule(two_stages())
    refusal(sch, sch.decompose_reduction, "B", loop := sch.get_loops("B")[0])
    refusal(sch, sch.decompose_reduction, "root", loop)
    refusal(sch, sch.rfactor, loop, 0)


def test_the_init_keeps_an_if_between_the_loops():
    sch = schedule(func := row_fold(between=("if i != 1:", "for k in range(6):")))
    sch.decompose_reduction("S", sch.get_loops("S")[0])
    check(func, sch)


def test_the_init_does_not_pass_a_read_of_its_element():
    sch = schedule(func := row_fold("S[vi] + S[vi + 1]"))
    i, k = sch.get_loops("S")
    assert "would read S[1]" in refusal(sch, sch.decompose_reduction, "S", i).cause
    sch.decompose_reduction("S", k)
    check(func, sch)


@pytest.mark.parametrize("update", ["S[vi] + A[vi, vk]", "A[vi, vk] * S[vi]", "T.max(S[vi], A[vi, vk])"])
@pytest.mark.parametrize("which", [0, 1])
def test_rfactor_counts_the_init_once(update, which):
    sch = schedule(func := row_fold(update))
    loops = sch.split(sch.get_loops("S")[1], [None, 4])
    assert sch.get(sch.rfactor(loops[which], 0)).name_hint == "S_rf"
    assert outline(sch) == f"4 2 4 S_rf, 4 {(2, 4)[which]} S"
    check(func, sch)


@pytest.mark.parametrize("which", [0, 1])
def test_rfactor_over_a_symbolic_extent(which):
    sch = schedule(func := matmul(3, 2, te.var("n")))
    sch.rfactor(sch.split(sch.get_loops("C")[2], [None, 4])[which], 0)
    check(func, sch)


def test_rfactor_leaves_an_empty_sum_alone():
    A = te.placeholder((3, n := te.var("n")), name="A")
    k, r = te.reduce_axis((0, 3), "k"), te.reduce_axis((0, n), "r")
    sch = schedule(func := te.create_prim_func([A, te.compute((), lambda: te.sum(A[k, r], axis=[k, r]), name="S")]))
    sch.rfactor(sch.get_loops("S")[0], 0)
    testing.assert_equivalent(func, sch.mod, sizes={"n": 0})


def test_rfactor_of_an_argmax():
    A = te.placeholder((3, 12), "int32", name="A")
    sch = schedule(func := te.create_prim_func([A, topi.argmax(A, axis=1)]))
    sch.rfactor(sch.split(sch.get_loops(sch.get_child_blocks("root")[0])[1], [None, 4])[1], 0)
    check(func, sch)


def test_rfactor_refuses_a_fold_whose_order_matters():
    sch = schedule(row_fold("S[vi] * 3 + A[vi, vk]"))
    assert "any order" in refusal(sch, sch.rfactor, sch.get_loops("S")[1], 0).cause


@pytest.mark.parametrize(
    "func", [row_fold(init="S[vi + 1]"), row_fold(between=("for k in range(6):", "for again in range(2):"))]
)
def test_rfactor_keeps_an_init_that_reads_the_result_or_runs_twice(func):
    sch = schedule(func)
    sch.rfactor(sch.get_loops("S")[1], 0)
    check(func, sch)


def test_rfactor_of_a_spatial_loop_offers_the_reduce_loop():
    sch = schedule(matmul())
    assert refusal(sch, sch.rfactor, sch.get_loops("C")[0], 0).suggestions == ["sch.rfactor(sch.get_loops('C')[2], 0)"]
    assert "from -3 to 2" in refusal(sch, sch.rfactor, sch.get_loops("C")[2], 3).cause


def test_an_epilogue_is_fused_ahead_of_a_reader_in_its_loop():
    A, B, k = te.placeholder((4, 6), name="A"), te.placeholder((4,), name="B"), te.reduce_axis((0, 6), "k")
    S = te.compute((4,), lambda i: te.sum(A[i, k], axis=k), name="S")
    E = te.compute((4,), lambda i: S[i] + B[i], name="E")
    sch = schedule(func := te.create_prim_func([A, B, te.compute((4,), lambda i: E[i] * 2.0, name="Y")]))
    for block in "EY":
        sch.reverse_compute_at(block, sch.get_loops("S")[0])
    sch.fuse_reduction_epilogue("S", "E")
    check(func, sch)


def moments(second="Q[vi] + A[vi, vk] * A[vi, vk]"):
    return script(
        'A: T.Buffer((4, 6), "int32"), S: T.Buffer((4,), "int32"), Q: T.Buffer((4,), "int32")',
        f"""
    for i, k in T.grid(4, 6):
        with T.block("S"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                S[vi] = 1
                Q[vi] = 2
            s: T.int32 = S[vi] + A[vi, vk]
            q: T.int32 = {second}
            S[vi] = s
            Q[vi] = q""",
    )


@pytest.mark.parametrize("second", ["Q[vi] + A[vi, vk] * A[vi, vk]", "T.max(Q[vi], A[vi, vk])"])
def test_several_reductions_of_one_block_are_factored_together(second):
    sch = schedule(func := moments(second))
    sch.rfactor(sch.split(sch.get_loops("S")[1], [None, 4])[1], 0)
    assert [region.buffer.name for region in sch.get("S").reads] == ["S.rf", "Q.rf"]
    check(func, sch)


@pytest.mark.parametrize("second", ["Q[vi] + S[vi]", "Q[vi] + s", "Q[vi] * 2 + A[vi, vk]"])
def test_reductions_that_feed_one_another_are_not_factored(second):
    sch = schedule(moments(second))
    refusal(sch, sch.rfactor, sch.get_loops("S")[1], 0)


def test_a_unit_loop_that_no_binding_mentions_is_factored():
    sch = schedule(func := row_fold())
    sch.rfactor(sch.split(sch.get_loops("S")[1], [None, 1], preserve_unit_iters=False)[1], 0)
    assert outline(sch) == "4 6 1 S_rf, 4 1 S"
    check(func, sch)


@pytest.mark.parametrize(
    ("shared", "nest"),
    [(["C"], "4 6 B, 4 6 S_rf, 4 (6 S, C)"), (["C", "B"], "4 (6 B, 6 S_rf, 6 S, C)")],
)
def test_partial_results_are_made_before_shared_loops_if_their_inputs_are_ready(shared, nest):
    A, k = te.placeholder((4, 6), name="A"), te.reduce_axis((0, 6), "k")
    B = te.compute(A.shape, lambda i, j: A[i, j] * 2.0, name="B")
    S = te.compute((4,), lambda i: te.sum(B[i, k], axis=k), name="S")
    sch = schedule(func := te.create_prim_func([A, te.compute((4,), lambda i: S[i] + 1.0, name="C")]))
    i, k = sch.get_loops("S")
    for name in shared:
        (sch.compute_at if name == "B" else sch.reverse_compute_at)(name, i)
    sch.rfactor(k, 0)
    assert outline(sch) == nest
    check(func, sch)
