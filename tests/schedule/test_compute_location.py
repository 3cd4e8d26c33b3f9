"""The compute_at pair, the inlining pair, and the two plain caches."""

import pytest
from programs import blur, check, matmul, outline, refusal, schedule, script, softmax, two_stages

import tvmlite
from tvmlite import te

BUFFERS = 'A: T.Buffer((8,), "int32"), F: T.Buffer((8,), "int32"), C: T.Buffer((8,), "int32")'


def stages(*statements, around=""):
    """A block S0, S1, ... over `v` in range(8) for each statement. B is a temporary."""
    nests = [
        f'for i in range(8):\n    with T.block("S{n}"):\n        v = T.axis.spatial(8, i)\n        {statement}'
        for n, statement in enumerate(statements)
    ]
    body = "\n".join(nests).replace("; ", "\n        ")
    body = around + f"\n{body}".replace("\n", "\n    ") if around else body
    return script(BUFFERS, f'\nB = T.alloc_buffer((8,), "int32")\n{body}'.replace("\n", "\n    "))


def pipeline(shape):
    A = te.placeholder(shape, name="A")
    B = te.compute(shape, lambda *i: A(*i) * 2.0, name="B")
    return te.create_prim_func([A, te.compute(shape, lambda *i: B(*i) + 1.0, name="C")])


@pytest.mark.parametrize(
    ("depth", "options", "nest"),
    [(0, {}, "8 (3 12 X, 12 Y)"), (1, {}, "8 12 (3 X, Y)"), (1, {"preserve_unit_loops": True}, "8 12 (3 1 X, Y)")],
)
def test_compute_at_computes_what_an_iteration_needs(depth, options, nest):
    sch = schedule(func := blur())
    sch.compute_at("X", sch.get_loops("Y")[depth], **options)
    assert outline(sch) == nest
    check(func, sch)


def test_compute_at_an_uneven_tile():
    sch = schedule(func := blur())
    sch.compute_at("X", sch.split(sch.get_loops("Y")[0], [None, 3])[0])
    assert outline(sch) == "3 (5 12 X, 3 12 Y)"
    check(func, sch)


def test_reverse_compute_at_follows_a_stencil():
    sch = schedule(func := blur())
    sch.reverse_compute_at("Y", sch.get_loops("X")[0])
    assert outline(sch) == "10 (12 X, 12 Y)"
    check(func, sch)


def test_a_producer_with_a_later_reader_fuses():
    sch = schedule(func := softmax())
    sch.compute_at("E", sch.get_loops("S")[1])
    assert outline(sch) == "6 12 M, 6 12 (E, S), 6 12 Y"
    check(func, sch)


def test_a_later_reader_that_would_miss_an_element_is_named():
    sch = schedule(stages("B[v] = A[v] + 1", "C[v] = B[v // 2]", "F[v] = B[v]"))
    error = refusal(sch, sch.compute_at, "S0", sch.get_loops("S1")[0])
    assert (
        error.cause
        == "block S2 at i=4 would read B[4], which block S0 at v=4 would no longer write, so F[4] would differ"
    )


def test_a_bad_place_lists_the_good_ones():
    sch = schedule(softmax())
    error = refusal(sch, sch.compute_at, "E", sch.get_loops("Y")[0])
    assert "block S at i=0, k=0 would read E[0, 0] before" in error.cause
    assert error.suggestions[:2] == [f"sch.compute_at('E', sch.get_loops('S')[{n}])" for n in (0, 1)]


@pytest.mark.parametrize("index", [1, -3, [0], "0"])
def test_compute_at_checks_its_index(index):
    sch = schedule(two_stages())
    assert "index must be" in refusal(sch, sch.compute_at, "B", sch.get_loops("C")[0], index=index).cause


def test_the_output_block_rule():
    sch = schedule(stages("C[v] = A[v] + 1", "F[v] = C[v]"))
    assert "the caller needs all" in refusal(sch, sch.compute_at, "S0", sch.get_loops("S1")[0]).cause
    assert "output block" in refusal(sch, sch.compute_inline, "S0").cause
    assert "output block" in refusal(sch, sch.reverse_compute_inline, "S1").cause


def test_a_write_back_is_offered_reverse_compute_at():
    sch = schedule(func := matmul())
    error = refusal(sch, sch.compute_at, sch.cache_write("C", 0, "local"), sch.get_loops("C")[1])
    exec(error.suggestions[0], {"sch": sch})
    assert outline(sch) == "6 10 (7 C, C_local)"
    check(func, sch)


def test_a_block_does_not_pass_a_write_to_its_input():
    sch = schedule(stages("B[v] = A[v] + 1", "A[v] = 0", "C[v] = B[v] + A[v]"))
    assert "has overwritten it" in refusal(sch, sch.compute_at, "S0", sch.get_loops("S2")[0]).cause
    refusal(sch, sch.compute_inline, "S0")


def test_a_consumer_does_not_pass_a_reader_of_its_output():
    sch = schedule(stages("B[v] = A[v] + 1", "F[v] = C[v]", "C[v] = B[v] * 2"))
    refusal(sch, sch.reverse_compute_at, "S2", sch.get_loops("S0")[0])
    refusal(sch, sch.reverse_compute_inline, "S2")


def test_a_consumer_waits_for_all_of_its_inputs():
    sch = schedule(stages("B[v] = A[v] + 1", "C[v] = B[v] + B[7 - v]"))
    sch.split(sch.get_loops("S0")[0], [None, 2])
    refusal(sch, sch.reverse_compute_inline, "S1")
    sch = schedule(softmax())
    assert "S[0]" in refusal(sch, sch.reverse_compute_at, "Y", sch.get_loops("E")[0]).cause


def test_an_update_is_not_recomputed():
    sch = schedule(stages("B[v] = A[v]", "B[v] = B[v] + F[v]", "C[v] = B[v] + B[T.min(v + 1, 7)]"))
    assert "twice" in refusal(sch, sch.compute_at, "S1", sch.get_loops("S2")[0]).cause


def test_a_moved_block_keeps_its_guard():
    sch = schedule(func := stages("B[v] = A[v] + 1", "T.where(i % 3 == 1); C[v] = B[v]"))
    sch.reverse_compute_at("S1", sch.get_loops("S0")[0])
    check(func, sch)


def test_a_moved_block_does_not_reach_out_of_bounds():
    sch = schedule(stages("T.where(i < 7); B[v] = A[v + 1]", "C[v] = T.Select(v < 7, B[v], 0)"))
    sch.compute_at("S0", sch.get_loops("S1")[0])
    tvmlite.build(sch.mod)
    assert "T.where(i < 7)" in sch.mod.script()


def test_an_instance_that_nothing_reads_stays_in_bounds_too():
    sch = schedule(func := stages("T.where(i % 2 == 0); B[v] = A[v + v % 2 * 8]", "C[v] = B[v // 2 * 2]"))
    sch.compute_at("S0", sch.split(sch.get_loops("S1")[0], [None, 4])[0])
    check(func, sch)


def test_a_buffer_that_is_read_through_a_window_is_not_inlined():
    sch = schedule(stages("B[v] = A[v] + 1", 'W = T.match_buffer(B[v], (), "int32"); C[v] = W[()]'))
    assert "match_buffer" in refusal(sch, sch.compute_inline, "S0").cause


@pytest.mark.parametrize("guard", ["F[i] > 0", "i * i < 9"])
def test_a_block_does_not_lose_a_guard_that_is_not_affine(guard):
    func = stages("B[v] = A[v] + 1", f"T.where({guard}); C[v] = B[v]")
    moved, inlined = schedule(func), schedule(func)
    moved.reverse_compute_at("S1", moved.get_loops("S0")[0])
    inlined.reverse_compute_inline("S1")
    for sch in (moved, inlined):
        assert "T.where" in sch.mod.script()
        check(func, sch)


def test_blocks_move_within_a_test_that_reads_memory():
    sch = schedule(func := stages("B[v] = A[v] + 1", "C[v] = B[v] + C[v]", around="if F[0] != 100:"))
    sch.reverse_compute_at("S1", sch.get_loops("S0")[0])
    check(func, sch)


def test_a_block_is_inlined_inside_a_while_loop():
    func = stages("B[v] = A[v] + 1", "C[v] = B[v]", "F[v] = F[v] - 1", around="while F[0] % 3 != 0:")
    (sch := schedule(func)).reverse_compute_inline("S1")
    check(func, sch)


def test_a_block_stays_with_the_let_that_it_uses():
    func = script(
        BUFFERS,
        """
    B = T.alloc_buffer((8,), "int32")
    for i in range(8):
        x = A[i]
        with T.block("B"):
            v = T.axis.spatial(8, i)
            B[v] = x
    for i in range(8):
        with T.block("C"):
            v = T.axis.spatial(8, i)
            C[v] = B[v]
""",
    )
    sch = schedule(func)
    assert "uses x directly" in refusal(sch, sch.compute_inline, "B").cause
    assert "uses x directly" in refusal(sch, sch.compute_at, "B", sch.get_loops("C")[0]).cause


@pytest.mark.parametrize("writer", ["B[v] = A[v]", "x = A[v]; B[v] = x", "x = t; B[v] = x"])
def test_a_value_from_the_last_time_step_is_not_this_step_s(writer):
    reader = "T.where(t > 0); C[v] = B[v]"
    sch = schedule(stages(reader, "A[v] = A[v] + 1", writer, around="for t in range(3):"))
    refusal(sch, sch.reverse_compute_at, "S0", sch.get_loops("S2")[1])


@pytest.mark.parametrize("shape", [(5, 7), (3, 5, 7), (3, 1, 7), (2, 3, 5, 7), (te.var("n"), 7)], ids=str)
@pytest.mark.parametrize(("step", "moved", "host"), [("compute_at", "B", "C"), ("reverse_compute_at", "C", "B")])
def test_a_chunk_of_fused_loops_is_one_run(shape, step, moved, host):
    sch = schedule(func := pipeline(shape))
    getattr(sch, step)(moved, sch.split(sch.fuse(*sch.get_loops(host)), [None, 4])[0])
    assert outline(sch).endswith(" (4 B, 4 C)")
    assert tvmlite.build(sch.mod).scratch_bytes == 16
    check(func, sch)


def test_a_run_through_a_stencil():
    sch = schedule(func := blur())
    sch.reverse_compute_at("Y", sch.split(sch.fuse(*sch.get_loops("X")), [None, 5])[0])
    assert outline(sch) == "24 (5 X, 5 Y)"
    check(func, sch)


def test_a_run_through_a_reshape():
    A = te.placeholder((8, 12), name="A")
    B = te.compute(A.shape, lambda i, j: A[i, j] * 2.0, name="B")
    sch = schedule(func := te.create_prim_func([A, te.compute((96,), lambda i: B[i // 12, i % 12], name="C")]))
    sch.reverse_compute_at("C", sch.split(sch.fuse(*sch.get_loops("B")), [None, 5])[0])
    assert outline(sch) == "20 (5 B, 5 C)"
    check(func, sch)


@pytest.mark.parametrize(
    ("step", "block", "left"), [("compute_inline", "S0", "8 S1"), ("reverse_compute_inline", "S1", "8 S0")]
)
def test_inlining(step, block, left):
    sch = schedule(func := stages("B[v] = A[v] + 1", "C[v] = B[7 - v] * 2"))
    getattr(sch, step)(block)
    assert outline(sch) == left
    assert "alloc_buffer" not in sch.mod.script()
    check(func, sch)


def test_inlining_refuses_a_reduction_and_offers_to_move_it():
    sch = schedule(softmax())
    assert refusal(sch, sch.compute_inline, "S").suggestions[0] == "sch.compute_at('S', sch.get_loops('Y')[0])"
    assert "reverse_compute_at" in refusal(sch, sch.reverse_compute_inline, "Y").suggestions[0]


def test_inlining_refuses_a_second_writer_or_reader():
    sch = schedule(stages("B[v] = A[v]", "T.where(i < 2); B[v] = 0", "C[v] = B[v]"))
    refusal(sch, sch.compute_inline, "S0")
    sch = schedule(stages("B[v] = A[v]", "C[v] = B[v]", "F[v] = B[v]"))
    assert refusal(sch, sch.reverse_compute_inline, "S1").suggestions == ["sch.compute_inline('S0')"]


def test_caches():
    sch = schedule(func := matmul())
    sch.compute_at(sch.cache_read("C", 1, "local"), sch.get_loops("C")[1])
    sch.reverse_compute_at(sch.cache_write("C", 0, "local"), sch.get_loops("C")[0])
    assert outline(sch) == "6 (10 (7 B_local, 7 C), 10 C_local)"
    check(func, sch)


@pytest.mark.parametrize("statement", ["C[v] = C[v] + A[v]", "T.where(i % 2 == 0); C[v] = A[v]"])
def test_cache_write_keeps_what_the_block_needs_or_skips(statement):
    sch = schedule(func := stages(statement))
    sch.cache_write("S0", 0, "local")
    check(func, sch)


def test_cache_read_does_not_go_stale():
    sch = schedule(stages("C[v] = A[v]", "A[v] = 1", "F[v] = A[v]"))
    refusal(sch, sch.cache_read, "S0", 0, "local", consumer_blocks=["S0", "S2"])
    assert "it reads 0: A" in refusal(sch, sch.cache_read, "S0", 1, "local").cause


def realize_of(sch, name):
    found = []
    tvmlite.tir.stmt_functor.post_order_visit(sch.mod["main"].body, found.append)
    return next(s for s in found if isinstance(s, tvmlite.tir.BlockRealize) and s.block.name_hint == name)


def doubled_then(shape, read, size=(8, 8)):
    A = te.placeholder(size, name="A")
    B = te.compute(size, lambda i, j: A[i, j] * 2.0, name="B")
    return te.create_prim_func([A, te.compute(shape, lambda *at: B[read(*at)] + 1.0, name="C")])


def test_a_guard_has_its_constants_on_one_side():
    sch = schedule(func := doubled_then((3, 6), lambda i, j: (i + 4, j + 2)))
    sch.reverse_compute_inline("C")
    assert str(realize_of(sch, "B").predicate) == "4 <= i and i < 7 and 2 <= j"
    check(func, sch)


def test_a_narrower_guard_replaces_that_of_a_split():
    sch = schedule(func := doubled_then((7, 8), lambda i, j: (i, j)))
    sch.split(sch.get_loops("B")[0], [None, 3])
    sch.reverse_compute_inline("C")
    assert str(realize_of(sch, "B").predicate) == "i_0 * 3 + i_1 < 7"
    check(func, sch)


def test_inlining_a_reshape_keeps_the_digits_of_one_number():
    func = script(
        'A: T.Buffer((8, 8), "int32"), C: T.Buffer((4, 8, 2), "int32")',
        """
    B = T.alloc_buffer((8, 8), "int32")
    for i, j in T.grid(8, 8):
        with T.block("B"):
            v_i, v_j = T.axis.remap("SS", [i, j])
            B[v_i, v_j] = A[v_i, v_j] * 2
    for i, j, k in T.grid(4, 8, 2):
        with T.block("C"):
            a, b, c = T.axis.remap("SSS", [i, j, k])
            C[a, b, c] = B[((a * 8 + b) * 2 + c) // 8, ((a * 8 + b) * 2 + c) % 8]""",
    )
    sch = schedule(func)
    sch.reverse_compute_inline("C")
    number = "(v_j + v_i * 8)"
    assert str(sch.get("B").body.target) == f"C[{number} // 16, {number} // 2 % 8, {number} % 2]"
    check(func, sch)


@pytest.mark.parametrize("shape", [(8, 8), (7, 5)])
def test_a_consumer_is_inlined_into_a_blockized_producer(shape):
    sch = schedule(func := doubled_then(shape, lambda i, j: (i, j)))
    outer = sch.blockize(sch.get_loops("B")[1])
    sch.reverse_compute_inline("C")
    assert outline(sch) == "8 B_o{8 B}"
    assert [region.buffer.name for region in sch.get(outer).writes] == ["C"]
    check(func, sch)


def test_a_group_of_channels_starts_at_a_plain_multiple():
    A = te.placeholder((45,), name="A")
    B = te.compute((45,), lambda i: A[i] * 2.0, name="B")
    sch = schedule(func := te.create_prim_func([A, te.compute((720,), lambda c: B[c // 16], name="C")]))
    sch.compute_at("B", sch.split(sch.get_loops("C")[0], [2, 360])[0])
    assert str(realize_of(sch, "B").iter_values[0]) == "c_0 * 22 + ax0"
    check(func, sch)


@pytest.mark.parametrize("is_reverse", [False, True])
def test_a_block_moves_under_a_fused_loop_of_symbolic_size(is_reverse):
    sch = schedule(func := two_stages(te.var("n"), te.var("m")))
    fused = sch.fuse(*sch.get_loops("B" if is_reverse else "C"))
    sch.reverse_compute_at("C", fused) if is_reverse else sch.compute_at("B", fused)
    assert outline(sch) == "n * m (B, C)"
    assert "T.where" not in sch.mod.script()
    check(func, sch)


def test_a_sum_follows_its_terms_under_a_fused_loop_of_symbolic_size():
    n, k = te.var("n"), te.reduce_axis((0, 3), "k")
    A = te.placeholder((4, n, 3), name="A")
    B = te.compute(A.shape, lambda i, j, r: A[i, j, r] * 2.0, name="B")
    sch = schedule(func := te.create_prim_func([A, te.compute((4, n), lambda i, j: te.sum(B[i, j, k], k), name="C")]))
    sch.reverse_compute_at("C", sch.fuse(*sch.get_loops("B")[:2]))
    assert outline(sch) == "n * 4 (3 B, 3 C)"
    check(func, sch)


def test_a_move_under_a_fused_loop_of_symbolic_size_is_still_checked():
    A = te.placeholder((n := te.var("n"), n), name="A")
    B = te.compute(A.shape, lambda i, j: A[i, j] * 2.0, name="B")
    C = te.compute(A.shape, lambda i, j: B[i, j] + 1.0, name="C")
    sch = schedule(te.create_prim_func([A, te.compute(A.shape, lambda i, j: B[j, i] + C[i, j], name="D")]))
    sch.reverse_compute_at("C", fused := sch.fuse(*sch.get_loops("B")))
    assert not refusal(sch, sch.reverse_compute_at, "D", fused).is_undecided


def test_an_epilogue_follows_fused_tiles_without_the_exact_check(monkeypatch):
    sch = schedule(func := two_stages())
    (a, b), (c, d) = (sch.split(loop, [None, 2]) for loop in sch.get_loops("B"))
    sch.reorder(a, c, b, d)
    with monkeypatch.context() as patch:
        patch.setattr("tvmlite.legality.judge.query", None)
        sch.reverse_compute_at("C", sch.fuse(a, c))
    assert outline(sch) == "30 (2 2 B, 2 2 C)"
    check(func, sch)
