"""Fission, skewing, variants, prefetches, triangular nests, and the reductions that take a proof."""

from contextlib import suppress

import pytest
from programs import blur, check, matmul, outline, refusal, schedule, script, two_stages

import tvmlite
from tvmlite import te, tir
from tvmlite.ir import assert_structural_equal
from tvmlite.script import from_source


def replayed(func, sch):
    tir.Trace.apply_json_to_schedule(sch.trace.as_json(), from_json := schedule(func))
    exec(str(sch.trace), namespace := {"tir": tir, "T": tvmlite.script.tir})
    namespace["apply_trace"](from_text := schedule(func))
    for again in (from_json, from_text):
        assert_structural_equal(again.mod, sch.mod)
    check(func, sch)


def block_of(statement, kinds="SR", loops="for i, j in T.grid(6, 8):", init=""):
    start = f"with T.init(): {init}" if init else ""
    body = f"""
    {loops}
            with T.block("x"):
                vi, vj = T.axis.remap("{kinds}", [i, j])
                {start}
                {statement}
"""
    return script('A: T.Buffer((9, 9), "int32"), x: T.Buffer((9,), "int32")', body)


def test_fission_undoes_compute_at():
    sch = schedule(func := two_stages())
    sch.compute_at("B", sch.get_loops("C")[1])
    first, second = sch.fission("C", sch.get_loops("C")[0])
    sch.parallel(first)
    sch.unroll(second)
    assert outline(sch) == "12p 10 B, 12u 10 C"
    assert "nothing comes before" in refusal(sch, sch.fission, "C", second).cause
    replayed(func, sch)


def test_fission_gives_each_part_a_let_of_its_own():
    body = """
    for i in range(8):
        shift = A[0] % 2
        with T.block("B"):
            B[i] = A[i] + shift
        with T.block("C"):
            C[i] = A[i] - shift"""
    sch = schedule(func := script(", ".join(f'{name}: T.Buffer((8,), "int32")' for name in "ABC"), body))
    sch.fission("C", sch.get_loops("C")[0])
    assert_structural_equal(from_source(sch.mod.script()), sch.mod)
    check(func, sch)


def test_reorder_gives_what_stands_between_loops_of_its_own():
    sch = schedule(func := matmul())
    _, j, k = sch.get_loops("C")
    sch.decompose_reduction("C", k)
    sch.reorder(k, j)
    assert outline(sch) == "6 (10 C_init, 7 10 C_update)"
    replayed(func, sch)


@pytest.mark.parametrize("factor", [1, 2])
def test_a_skewed_wavefront_is_parallel(factor):
    sch = schedule(func := block_of("A[vi + 1, vj + 1] = A[vi, vj + 1] + A[vi + 1, vj]", "SS"))
    i, j = sch.get_loops("x")
    refusal(sch, sch.parallel, i)
    sch.reorder(sch.skew(j, i, factor), i)
    sch.parallel(i)
    replayed(func, sch)


def test_a_triangle_turns_and_tiles():
    triangle = "for i in range(9):\n        for j in range(i):"
    sch = schedule(func := block_of("x[vi] = x[vi] - A[vi, vj] * x[vj]", loops=triangle))
    (i0, i1), (j0, j1) = (sch.split(loop, [None, 4]) for loop in sch.get_loops("x"))
    sch.reorder(i0, j0, i1, j1)
    replayed(func, sch)


def test_a_variant_knows_its_case():
    sch = schedule(func := matmul(m := te.var("m"), 4, 3))
    one, many = sch.specialize(sch.get_loops("C")[0], m == 1)
    tiles, rows = sch.split(many, [None, 4])
    full, _ = sch.specialize(rows, sch.get(tiles).loop_var * 4 + 4 <= m)
    assert int(sch.get(one).extent) == 1 and "T.where" not in sch.get(full).script()
    assert "neither a size" in refusal(sch, sch.specialize, full, te.var("other") > 0).cause
    replayed(func, sch)


def test_a_prefetch_fetches_each_line_of_a_later_row():
    sch = schedule(func := matmul(2, 64, 8))
    _, j, k = sch.get_loops("C")
    sch.reorder(k, j)
    sch.prefetch("C", "B", k, distance=2)
    assert tvmlite.lower(sch.mod).script().count("llvm.prefetch") == 2 * 4  # the first term is peeled off
    replayed(func, sch)


@pytest.mark.parametrize(
    ("update", "init"),
    [
        ("x[vi] - A[vi, vj] * 3", "x[vi] = 9"),
        ("T.if_then_else(A[vi, vj] > 0, x[vi] + A[vi, vj], x[vi])", "x[vi] = 0"),
        ("x[vi] + A[vi, vj]", ""),
        ("x[vi] + A[vi, vj]", "x[vi] = x[vi] * 2"),
        ("(x[vi] + 1) * (A[vi, vj] + 1) - 1", "x[vi] = 2"),
        ("T.Select(x[vi] < A[vi, vj], A[vi, vj], x[vi])", "x[vi] = 1"),
    ],
)
def test_rfactor_takes(update, init):
    sch = schedule(func := block_of(f"x[vi] = {update}", init=init))
    outer, lanes = sch.split(sch.get_loops("x")[1], [None, 3])
    sch.rfactor(outer, 0)
    sch.parallel(outer)
    with suppress(tir.ScheduleError):  # lanes cannot share a user's combiner
        sch.vectorize(lanes)
    check(func, sch)


@pytest.mark.parametrize("update", ["A[vi, vj] - x[vi]", "x[vi] * A[vi, vj] + 1", "(x[vi] + A[vi, vj]) // 2"])
def test_rfactor_refuses(update):
    sch = schedule(block_of(f"x[vi] = {update}", init="x[vi] = 0"))
    assert "any order" in refusal(sch, sch.rfactor, sch.get_loops("x")[1], 0).cause


def test_a_sum_of_logarithms_is_proved_associative():
    X, k = te.placeholder((12,), name="X"), te.reduce_axis((0, 12), "k")
    fold = te.comm_reducer(lambda a, b: te.log(te.exp(a) + te.exp(b)), lambda dtype: tir.const(-1e30, dtype))
    sch = schedule(func := te.create_prim_func([X, te.compute((1,), lambda i: fold(X[k], axis=k), name="Y")]))
    sch.rfactor(sch.split(sch.get_loops("Y")[1], [None, 4])[0], 0)
    check(func, sch)


@pytest.mark.parametrize("element", ["A[vi, vj] % 9", "(vi + vj) // 2"])
def test_a_scatter_gets_private_copies(element):
    sch = schedule(func := block_of(f"x[{element}] += vj", "RR"))
    (suggestion, *_) = refusal(sch, sch.parallel, sch.get_loops("x")[0]).suggestions
    exec(suggestion, {"sch": sch})
    assert outline(sch) == "6p (9 x_init_rf, 8 x_rf), 9 6 x"
    check(func, sch)


def test_rfactor_after_a_producer_moved_in():
    A, k = te.placeholder((3, 10), name="A"), te.reduce_axis((0, 10), "k")
    B = te.compute(A.shape, lambda i, j: A[i, j] * 2.0, name="B")
    sch = schedule(func := te.create_prim_func([A, te.compute((3,), lambda i: te.sum(B[i, k], k), name="C")]))
    outer, _ = sch.split(sch.get_loops("C")[1], [None, 4])
    sch.compute_at("B", outer)
    sch.rfactor(outer, 0)
    sch.parallel(outer)
    check(func, sch)


def test_a_parallel_strip_rolls_its_own_lines():
    sch = schedule(func := blur(rows=12))
    strip, row = sch.split(sch.get_loops("Y")[0], [None, 6])
    sch.parallel(strip)
    sch.compute_at("X", row)
    sch.rolling_buffer("X", 0)
    assert sch.report().blocks[0].runs == 2 * 8 * 12
    check(func, sch)


def test_what_lowering_decides_can_be_seen_and_undone():
    A = te.placeholder((16, 16), name="A")
    sch = schedule(func := te.create_prim_func([A, te.compute(A.shape, lambda i, j: A[j, i], name="B")]))
    i, j = sch.get_loops("B")
    columns, lanes = sch.split(j, [None, 8])
    sch.reorder(columns, i)
    sch.vectorize(lanes)
    assert sch.report().blocks[0].notes == ("transpose_squares=True",)
    sch.annotate("B", "transpose_squares", False)
    assert sch.report().blocks[0].notes == ()
    assert "from 1 to" in refusal(sch, sch.annotate, "B", "jam", 0).cause
    check(func, sch)


def test_idle_lanes_are_not_reported():
    sch = schedule(two_stages(columns=3))
    sch.vectorize(sch.split(sch.get_loops("B")[1], [None, 8])[1])
    assert sch.report().blocks[0].lanes == 3
