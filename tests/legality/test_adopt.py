"""Functions that were written by hand, offered to `adopt`."""

import json
from dataclasses import replace

import pytest
from programs import check, matmul, refusal, schedule, script

from tvmlite import te, tir
from tvmlite.arith.analyzer import Analyzer
from tvmlite.ir import assert_structural_equal
from tvmlite.script import from_source

ARRAYS = 'A: T.Buffer((8,), "int32"), C: T.Buffer((8,), "int32")'
TWO_STAGES = """
    B = T.alloc_buffer((8,), "int32")
    for i in range(8): B[i] = A[i] * 2
    for i in range(8): C[i] = B[i] + B[7 - i]
"""
CHOICE = "\n    C[0] = T.if_then_else(A[0] > 0, A[1], 7)"
GUARDED_LOAD = "\n    C[0] = T.if_then_else(0 <= A[0] and A[0] < 8, A[A[0]], 7)"
GUARDED_CALL = '\n    C[0] = T.if_then_else(A[0] > 0, T.call_extern("int32", "rand_r", T.address_of(A[1])), 7)'
DIGITS = "\n    for i in range(8): C[i] = A[i // 2] + A[i % 4 * 2]"
GUARDED = """
    assert 0 <= A[0] and A[0] < 8, "out of range"
    C[0] = A[A[0]]
"""


def by_hand(terms="7", element="k, j"):
    return script(
        'X: T.Buffer((6, 7), "float32"), W: T.Buffer((7, 10), "float32"), Y: T.Buffer((6, 10), "float32")',
        f"""
    for i in T.parallel(6):
        for j in range(10):
            total = T.float32(0)
            for k in range({terms}):
                total = total + W[{element}] * X[i, k]
            Y[i, j] = total
""",
    )


def test_a_kernel_without_blocks_is_adopted_and_replayed():
    sch = schedule(func := matmul())
    sch.adopt(by_hand())
    check(func, sch)
    tir.Trace.apply_json_to_schedule(json.loads(json.dumps(sch.trace.as_json())), replayed := schedule(func))
    assert_structural_equal(replayed.mod, sch.mod)


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [(by_hand(terms="6"), "C[0, 0] would differ"), (by_hand(element="k, j + 1"), "outside B")],
)
def test_a_wrong_kernel_is_refused_with_its_element(wrong, cause):
    error = refusal(sch := schedule(matmul()), sch.adopt, wrong)
    assert cause in error.cause and not error.is_undecided


@pytest.mark.parametrize(
    ("before", "after", "is_same"),
    [
        (TWO_STAGES, "\n    for i in range(8): C[7 - i] = A[7 - i] * 2 + A[i] * 2", True),
        (TWO_STAGES, TWO_STAGES.replace("range(8): B", "range(7): B"), False),
        (TWO_STAGES, TWO_STAGES + "    A[0] = 0", False),
        (TWO_STAGES, TWO_STAGES.replace("for i in range(8): C", "for i in T.parallel(8): C"), True),
        ("\n    for i in range(7): A[i + 1] = A[i]", "\n    for i in T.parallel(7): A[i + 1] = A[i]", False),
        (GUARDED, "\n    C[0] = A[A[0]]", False),
        (GUARDED, '\n    x = A[A[0]]\n    assert 0 <= A[0] and A[0] < 8, "out of range"\n    C[0] = x', False),
        ("\n    x = A[0]\n    A[0] = 1\n    C[0] = x", "\n    A[0] = 1\n    C[0] = A[0]", False),
        ("\n    x = A[0]\n    A[0] = 1\n    C[0] = x", "\n    C[0] = A[0]\n    A[0] = 1", True),
        ("\n    C[0] = A[0]", '\n    C[0] = T.Cast("int32", T.Cast("int8", A[0]))', False),
        (CHOICE, "\n    if A[0] > 0: C[0] = A[1]\n    else: C[0] = 7", True),
        (CHOICE, "\n    if A[0] > 0: C[0] = 7\n    else: C[0] = A[1]", False),
        (CHOICE, CHOICE.replace("if_then_else", "Select"), True),
        (GUARDED_LOAD, GUARDED_LOAD.replace("if_then_else", "Select"), False),
        (GUARDED_CALL, GUARDED_CALL.replace("if_then_else", "Select"), False),
        (DIGITS, "\n    for i in range(8): C[i] = A[i >> 1] + A[(i & 3) << 1]", True),
        (DIGITS, "\n    for i in range(8): C[i] = A[i >> 1] + A[(i & 2) << 1]", False),
        ("\n    C[0] = 0", '\n    B = T.alloc_buffer((1,), "int32")\n    C[0] = B[0] - B[0]', False),
    ],
)
def test_only_the_same_result_is_adopted(before, after, is_same):
    sch = schedule(func := script(ARRAYS, before))
    if is_same:
        sch.adopt(script(ARRAYS, after))
        check(func, sch)
    else:
        refusal(sch, sch.adopt, script(ARRAYS, after))


def test_what_takes_algebra_is_undecided():
    sch = schedule(script(ARRAYS, "\n    C[0] = A[0] * 2"))
    assert refusal(sch, sch.adopt, script(ARRAYS, "\n    C[0] = A[0] + A[0]")).is_undecided


def test_other_parameters_are_named():
    sch = schedule(script(ARRAYS, TWO_STAGES))
    assert "parameter A is int32[8]" in refusal(sch, sch.adopt, script(ARRAYS.replace("8", "9", 1), TWO_STAGES)).cause


def test_a_circular_buffer_is_not_taken_for_one_that_is_written_once():
    A = te.placeholder((6, 5), "int32", name="A")
    C = te.compute((6, 5), lambda i, j: A[i, j] - 1, name="C")
    sch = tir.Schedule(te.create_prim_func([A, te.compute((4, 5), lambda i, j: C[i, j] - C[i + 2, j], name="D")]))
    sch.compute_at("C", sch.get_loops("D")[0])
    sch.rolling_buffer("C", 0)
    with pytest.raises(tir.ScheduleError):
        sch.fission("D", sch.get_loops("C")[0])


def test_a_cast_that_drops_the_high_bits_of_a_constant_is_not_exact():
    x = tir.Var("x", "int32")
    wrapped = (x.astype("int64") + tir.const(6442450940, "int64")).astype("int32") % 3
    assert not Analyzer().can_prove_equal(wrapped, (x + 2) % 3)


def test_a_copy_that_is_made_again_from_changed_values_is_not_final():
    func = from_source("""
@T.prim_func
def main(A: T.Buffer((3,), "int32"), C: T.Buffer((3,), "int32")):
    B = T.alloc_buffer((3,), "int32")
    for i in range(3):
        A[0] = A[0] * 2
        for j in range(3):
            B[j] = A[j]
        with T.block("C"):
            vi = T.axis.spatial(3, i)
            C[vi] = B[0]
""")
    sch = tir.Schedule(func)
    with pytest.raises(tir.ScheduleError):
        sch.fission("C", sch.get_loops("C")[0])


def test_no_index_comes_from_unwritten_memory_even_if_its_result_is_overwritten():
    A, B = te.placeholder((5,), "int32", name="A"), te.placeholder((4,), "int32", name="B")
    sch = tir.Schedule(te.create_prim_func([A, B, te.compute((4,), lambda i: A[B[i] % 5], name="C")]))
    whole = sch.blockize(sch.get_loops("C")[0])
    with pytest.raises(tir.ScheduleError, match="before it is written"):
        sch.reverse_compute_at(whole, sch.get_loops(sch.cache_read(whole, "B", "global"))[0])


@pytest.mark.parametrize(
    "use",
    [
        """with T.block("D"):
                vk = T.axis.reduce(3, k)
                with T.init():
                    C[0] = -1
                    D[0] = 0
                if B[vk] > D[0]:
                    C[0] = vk
                    D[0] = B[vk]""",
        """with T.block("D"):
                vk = T.axis.spatial(3, k)
                X[vk] = B[vk] + 1
                C[vk] = A[X[vk] % 3]""",
    ],
    ids=["the test of an argmax", "by way of another buffer"],
)
def test_nor_does_one_that_comes_from_there_indirectly(use):
    func = from_source(f"""
@T.prim_func
def main(A: T.Buffer((3,), "int32"), C: T.Buffer((3,), "int32"), D: T.Buffer((3,), "int32")):
    B = T.alloc_buffer((3,), "int32")
    X = T.alloc_buffer((3,), "int32")
    for again in range(2):
        for i in range(3):
            with T.block("B"):
                vi = T.axis.spatial(3, 2 - i)
                B[vi] = A[vi] * 2
        for k in range(3):
            {use}
""")
    sch = tir.Schedule(func)
    with pytest.raises(tir.ScheduleError):
        sch.merge(sch.get_loops("B")[1], sch.get_loops("D")[1])


def test_nor_does_an_index_move_to_where_its_source_is_still_made_of_unwritten_memory():
    start = """
    X, Y = T.alloc_buffer((8,), "int32"), T.alloc_buffer((8,), "int32")
    for i in range(8):
        X[i] = A[i]
        for j in range(8): Y[j] = X[j]
    """
    use = "for j in range(8): C[j] = A[Y[j] % 8]"
    sch = schedule(script(ARRAYS, start + use))
    refusal(sch, sch.adopt, script(ARRAYS, f"{start}    {use}"))


def test_a_proof_with_too_many_cases_is_given_up():
    body = """
    for k in range(8):
        with T.block("C"):
            vk = T.axis.reduce(8, k)
            C[A[vk] % 5] = C[A[vk] % 5] + 1"""
    sch = schedule(script(ARRAYS.replace("(8,)", "(16,)"), body.replace("8", "16")))
    sch.transform_block_layout("C", lambda k: [k % 3, k // 3])
    assert "budget" in refusal(sch, sch.reindex_cache_write, "C", 0, "local", lambda a, b: (b // 2, a, b % 2)).cause


def test_a_copy_does_not_fill_the_gaps_between_wrapping_writes():
    def ring(body):
        return script('A: T.Buffer((8,), "int32"), C: T.Buffer((256,), "int32")', body)

    writes = "\n    for i, j in T.grid(4, 2): {}[T.int32(T.uint8((i * 2 + j) * 64))] = A[i * 2 + j]"
    copied = f'\n    X = T.alloc_buffer((256,), "int32"){writes.format("X")}\n    for k in range(256): C[k] = X[k]'
    sch = schedule(ring(writes.format("C")))
    refusal(sch, sch.adopt, ring(copied))


def test_a_store_that_puts_back_the_old_value_still_races():
    guarded = "\n    for i in T.parallel(4):\n        if i == 0: C[0] = 1\n    for j in range(8): C[j] += A[j]"
    chosen = """
    for i in T.parallel(4): C[0] = T.if_then_else(i == 0, 1, C[0])
    for j, k in T.grid(4, 2): C[j * 2 + k] += A[j * 2 + k]"""
    sch = schedule(script(ARRAYS, guarded))
    assert "cannot run at the same time" in refusal(sch, sch.adopt, script(ARRAYS, chosen)).cause
    sch.adopt(script(ARRAYS, chosen.replace("T.parallel", "range")))
    check(script(ARRAYS, guarded), sch)


@pytest.mark.parametrize("is_complete", [False, True])
def test_a_value_becomes_an_index_only_if_it_is_always_written(is_complete):
    body = f"""
    B = T.alloc_buffer((8,), "uint8")
    for i in range(8):
        for j in range({8 if is_complete else "i + 1"}): B[j] = A[j]
        with T.block("row"):
            for j in range(8):
                with T.block("C"):
                    vj = T.axis.spatial(8, j)
                    C[vj] = B[vj] * 3"""
    sch = schedule(func := script(ARRAYS, body))
    if is_complete:
        sch.tabulate("C")
        check(func, sch)
    else:
        assert "before it is written" in refusal(sch, sch.tabulate, "C").cause


def test_a_block_that_names_a_loop_is_not_judged_by_its_bindings_alone():
    func = script(
        ARRAYS,
        """
    for i, j in T.grid(2, 2):
        with T.block("C"):
            C[0] = C[0] * 3 + i * 2 + j""",
    )
    outer = func.body.block.body
    swapped = replace(outer.body, body=replace(outer, body=outer.body.body))
    sch = schedule(func)
    refusal(sch, sch.adopt, func.with_body(func.body.with_children([replace(func.body.block, body=swapped)])))
