import json

import pytest
from programs import blur, check, matmul, outline, refusal, schedule, script, two_stages

from tvmlite import te, tir
from tvmlite.ir import assert_structural_equal


def one_block(statement, extent=8, size=8):
    return script(
        f'A: T.Buffer(({size},), "int32"), B: T.Buffer(({size},), "int32")',
        f"""
    for i in range({extent}):
        with T.block("B"):
            v = T.axis.spatial({extent}, i)
            {statement}""",
    )


def shapes(sch, scope="root"):
    return {buffer.name: [int(size) for size in buffer.shape] for buffer in sch.get(scope).alloc_buffers}


def test_reindex_orders_a_buffer_by_the_axes():
    sch = schedule(func := matmul())
    sch.reindex("C", ("read", 1))
    sch.reindex("C", ("write", 0))
    assert shapes(sch) == {"B_reindex": [10, 7], "C_reindex": [6, 10]}
    assert outline(sch) == "10 7 B_reindex_reindex, 6 10 7 C, 6 10 C_reindex"
    check(func, sch)


@pytest.mark.parametrize(
    "statement",
    ["B[v] = T.if_then_else(v > 0, A[v - 1], 0)", "B[v] = A[A[v] % 8] + 0", "B[7 - v] = A[v // 2]"],
    ids=["padded", "two elements", "flipped"],
)
@pytest.mark.parametrize("side", ["read", "write"])
def test_reindex_stays_in_bounds(statement, side):
    sch = schedule(func := one_block(statement))
    if side == "read" and "A[A" in statement:
        assert "one element of A" in refusal(sch, sch.reindex, "B", (side, 0)).cause
    else:
        sch.reindex("B", (side, 0))
        check(func, sch)


def test_reindex_of_a_gather():
    sch = schedule(func := one_block("B[v] = A[v * v % 8]"))
    sch.reindex("B", "A")
    assert "B[v] = A_reindex[v]" in sch.mod.script()
    check(func, sch)


@pytest.mark.parametrize(
    "step",
    [
        lambda sch: sch.reindex("B", ("write", 0)),
        lambda sch: sch.reindex_cache_write("B", 0, "local", lambda v: (v % 2, v // 2)),
        lambda sch: sch.write_at(sch.split(sch.get_loops("B")[0], [None, 3])[0], "B", 0, "local"),
    ],
)
def test_an_update_gets_the_old_contents(step):
    sch = schedule(func := one_block("B[v] = B[v] * 3 + A[v]"))
    step(sch)
    assert "_init" in outline(sch)
    check(func, sch)


@pytest.mark.parametrize(
    "step",
    [
        lambda sch: sch.cache_write("C_i1", 0, "local"),
        lambda sch: sch.reindex("C_i1", ("write", 0)),
        lambda sch: sch.write_at(sch.get_loops("C_i1")[0], "C_i1", 0, "local"),
    ],
)
def test_a_cache_does_not_outlive_its_scope(step):
    sch = schedule(func := matmul())
    i, j, k = sch.get_loops("C")
    sch.reorder(k, i, j)
    sch.loop_partition(i, [2])
    step(sch)
    check(func, sch)


def test_reindexed_copies_keep_pace_with_a_neighbour():
    sch = schedule(func := two_stages())
    sch.compute_at("B", sch.split(sch.get_loops("C")[0], [None, 5])[0])
    sch.reindex_cache_read("C", 0, "local", lambda i, j: (j, i))
    sch.reindex("B", ("write", 0))
    assert outline(sch).startswith("3 (5 10 B, ") and outline(sch).endswith("5 10 B_local, 5 10 C)")
    check(func, sch)


def test_a_packed_panel_replays_from_json():
    sch = schedule(func := matmul())
    sch.reindex_cache_read("C", 1, "global", lambda i, j, k: (j // 4, k, j % 4))
    assert shapes(sch) == {"B_global": [3, 7, 4]}
    check(func, sch)
    replay = schedule(func)
    tir.Trace.apply_json_to_schedule(json.loads(json.dumps(sch.trace.as_json())), replay)
    assert_structural_equal(replay.mod, sch.mod)


def test_bad_maps_are_refused():
    sch = schedule(two_stages())
    assert "would differ" in refusal(sch, sch.reindex_cache_read, "C", 0, "local", lambda i, j: i + j).cause
    assert "negative" in refusal(sch, sch.reindex_cache_read, "C", 0, "local", lambda i, j: (i - 1, j)).cause
    assert "2 axes" in refusal(sch, sch.reindex_cache_write, "C", 0, "local", lambda i: i).cause


def test_tiles_are_copied_in_and_out():
    sch = schedule(func := matmul())
    i, j, k = sch.get_loops("C")
    outer, inner = sch.split(j, [None, 4])
    sch.reorder(outer, k, inner)
    sch.read_at(outer, "C", 1, "local")
    sch.write_at(outer, "C", 0, "local")
    sch.parallel(i)
    assert outline(sch) == "6p 3 (B_local{7 4 }, 7 4 C, C_local{1 4 })"
    check(func, sch)


def test_read_at_follows_the_producer_and_needs_a_loop_of_the_block():
    sch = schedule(func := blur())
    assert "not one of the loops" in refusal(sch, sch.read_at, sch.get_loops("X")[0], "Y", 0, "local").cause
    sch.compute_at("X", row := sch.get_loops("Y")[0])
    sch.read_at(row, "Y", 0, "local")
    assert outline(sch) == "8 (3 12 X, X_local{3 12 }, 12 Y)"
    check(func, sch)


def test_cache_inplace_copies_all_that_an_instance_touches():
    sch = schedule(func := one_block("B[v + 1] = B[v] + A[v]", extent=7))
    sch.split(sch.get_loops("B")[0], [None, 4])
    assert "stale" in refusal(sch, sch.read_at, sch.get_loops("B")[0], "B", "B", "local").cause
    assert refusal(sch, sch.cache_inplace, "B", "A", "local").suggestions == ["sch.cache_read('B', 'A', 'local')"]
    assert len(sch.cache_inplace("B", "B", "local")) == 2
    assert outline(sch) == "2 4 (2 B_local, B, 2 B_local)"
    check(func, sch)


@pytest.mark.parametrize(("least", "table"), [(0, "v0 // 3 + 1"), (2, "= v0 // 3\n")])
def test_cache_index_tabulates_what_repeats(least, table):
    sch = schedule(func := one_block("B[v] = A[v // 3 + 1] - A[v // 3]"))
    assert "3 time" in refusal(sch, sch.cache_index, "B", "global", 3).cause
    assert len(sch.cache_index("B", "global", least)) == (1 if least else 2)
    assert table in sch.mod.script()
    check(func, sch)


def test_a_cache_shrinks_to_what_is_copied():
    sch = schedule(func := one_block("B[v + 3] = A[v]", extent=4))
    sch.cache_write("B", 0, "local")
    assert shapes(sch) == {"B_local": [4]}
    assert "B[v0 + 3] = B_local[v0]" in sch.mod.script().replace("3 + v0", "v0 + 3")
    check(func, sch)


def test_cache_write_of_an_update_whose_init_shares_its_loops():
    sch = schedule(func := matmul())
    sch.decompose_reduction("C", sch.get_loops("C")[1])
    sch.cache_write("C_update", 0, "local")
    assert outline(sch) == "6 (10 C_init, 1 10 C_local_init, 10 7 C_update, 1 10 C_local)"
    check(func, sch)


def test_only_the_chosen_consumers_use_a_cache():
    A = te.placeholder((6,), name="A")
    B = te.compute((6,), lambda i: A[i] + 1.0, name="B")
    C, D = (te.compute((6,), lambda i: B[i] * 2.0, name=name) for name in "CD")
    for primitive, block in (("cache_read", "C"), ("cache_write", "B")):
        sch = schedule(func := te.create_prim_func([A, C, D]))
        getattr(sch, primitive)(block, "B", "local", consumer_blocks=["D"])
        assert [sch.get(name).reads[0].buffer.name for name in "CD"] == ["B", "B_local"]
        check(func, sch)


OPAQUE = """
    A = T.match_buffer(a, (8,), "int32"{layout})
    with T.block("root"):
        with T.block("call"):
            T.reads(A[0:8])
            T.writes(A[0:8])
            T.evaluate(T.call_extern("int32", "update", A.data))"""


def test_an_opaque_call_is_given_the_cache():
    sch = schedule(script("a: T.handle", OPAQUE.format(layout="")))
    sch.cache_write("call", 0, "local")
    assert outline(sch) == "8 A_local_init, call, 8 A_local"
    assert "A_local.data" in sch.mod.script()


def test_a_dense_cache_cannot_stand_in_for_a_strided_address():
    sch = schedule(script("a: T.handle", OPAQUE.format(layout=", strides=[2]")))
    assert "strides" in refusal(sch, sch.cache_inplace, "call", 0, "local").cause


WINDOW = """
    for i in range(2):
        with T.block("row"):
            r = T.axis.spatial(2, i)
            W = T.match_buffer(A[r * 4 : r * 4 + 4], (4,), "int32")
            for j in range(4):
                with T.block("W"):
                    v = T.axis.spatial(4, j)
                    W[v] = W[v] * 2 + {term}"""

WRITE_CACHES = [
    lambda sch, loop: sch.cache_write("W", 0, "local"),
    lambda sch, loop: sch.reindex("W", ("write", 0)),
    lambda sch, loop: sch.write_at(loop, "W", 0, "local"),
    lambda sch, loop: sch.cache_inplace("W", 0, "local"),
]


@pytest.mark.parametrize("step", WRITE_CACHES)
def test_a_window_can_be_cached_unless_that_hides_a_write_from_its_source(step):
    sch = schedule(func := script('A: T.Buffer((8,), "int32")', WINDOW.format(term="1")))
    step(sch, *sch.get_loops("W"))
    check(func, sch)
    sch = schedule(func := script('A: T.Buffer((8,), "int32")', WINDOW.format(term="A[0]")))
    if step in WRITE_CACHES[:2]:  # these copy back only after the whole loop
        assert "would read A[0]" in refusal(sch, step, sch, *sch.get_loops("W")).cause
    else:
        step(sch, *sch.get_loops("W"))
        check(func, sch)


def test_the_map_chooses_among_several_reads_of_a_buffer():
    X, k = te.placeholder((6, 5), name="X"), te.reduce_axis((0, 5), "k")
    sch = schedule(func := te.create_prim_func([X, te.compute((6, 6), lambda i, j: te.sum(X[i, k] * X[j, k], k), "G")]))
    error = refusal(sch, sch.reindex_cache_read, "G", 0, "global", lambda i, j, k: (i, j, k))
    assert "must use one element" in error.cause
    sch.reindex_cache_read("G", 0, "global", lambda i, j, k: (k, j))
    assert "X[v_i, v_k] * X_global[v_k, v_j]" in sch.mod.script()
    check(func, sch)
