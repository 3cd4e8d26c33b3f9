import numpy as np
import pytest
from programs import blur, check, matmul, outline, refusal, schedule, script, two_stages

import tvmlite
from tvmlite import te, tir
from tvmlite.ir import assert_structural_equal
from tvmlite.ir.stmt import Allocate
from tvmlite.ir.traversal import walk
from tvmlite.lowering.placement import place_temporaries


def packed(i, j):
    return j // 4, i, j % 4


def scan():
    return script(
        'A: T.Buffer((6, 6), "float32")',
        """
    for i, j in T.grid(5, 5):
        with T.block("scan"):
            vi, vj = T.axis.remap("SS", [i, j])
            A[vi + 1, vj] = A[vi + 1, vj] + A[vi, vj + 1]
""",
    )


def windowed():
    return script(
        'A: T.Buffer((4, 4), "float32"), C: T.Buffer((4, 4), "float32")',
        """
    B = T.alloc_buffer((4, 4))
    for i, j in T.grid(4, 4):
        with T.block("B"):
            vi, vj = T.axis.remap("SS", [i, j])
            W = T.match_buffer(B[vi, vj], (), offset_factor=1)
            W[()] = A[vi, vj] * 2.0
    for i, j in T.grid(4, 4):
        with T.block("C"):
            vi, vj = T.axis.remap("SS", [i, j])
            C[vi, vj] = B[vi, vj] + 1.0
""",
    )


@pytest.mark.parametrize(
    ("pad_value", "split", "nest"),
    [
        (None, False, "12 10 B, 12 10 C"),
        (0.0, False, "3 12 4 B, 12 10 C"),
        (0.0, True, "6 2 10 B, 3 12 4 buffer_B_padding, 12 10 C"),
    ],
)
def test_an_uneven_layout_of_a_temporary(pad_value, split, nest):
    sch = schedule(func := two_stages())
    if split:
        sch.split(sch.get_loops("B")[0], [None, 2])
    sch.transform_layout("B", ("write", 0), packed, pad_value=pad_value)
    assert outline(sch) == nest
    check(func, sch)


@pytest.mark.parametrize("split", [False, True])
def test_an_output_gets_its_padding(split):
    sch = schedule(matmul())
    if split:
        sch.split(sch.get_loops("C")[1], [None, 2])
    sch.transform_layout("C", "C", packed, pad_value=lambda a, b, c: (b + c).astype("float32"))
    a, b = (np.random.default_rng(0).random(shape, "float32") for shape in ((6, 7), (7, 10)))
    tvmlite.build(sch.mod)(a, b, c := np.full((3, 6, 4), np.nan, "float32"))
    want = tir.IndexMap.from_func(packed).map_ndarray(a @ b)
    want[2, :, 2:] = np.add.outer(range(6), [2, 3])
    np.testing.assert_allclose(c, want, rtol=1e-5)


def test_the_padding_of_an_input_is_an_assumption():
    sch = schedule(two_stages())
    sch.transform_layout("B", "A", packed, pad_value=0.0)
    assert outline(sch) == "3 12 4 buffer_A_assumptions, 12 10 B, 12 10 C"
    a = np.random.default_rng(0).random((12, 10), "float32")
    tvmlite.build(sch.mod)(tir.IndexMap.from_func(packed).map_ndarray(a), c := np.empty_like(a))
    np.testing.assert_allclose(c, a * 2 + 1, rtol=1e-6)


def test_a_writer_whose_order_matters_keeps_its_loops():
    func = script(
        'A: T.Buffer((6,), "int32"), C: T.Buffer((6,), "int32")',
        """
    B = T.alloc_buffer((6,), "int32")
    for i in range(6):
        with T.block("B"):
            vi = T.axis.spatial(6, i)
            B[vi] = A[vi] + T.if_then_else(vi > 0, B[vi - 1], 0)
    for i in range(6):
        with T.block("C"):
            vi = T.axis.spatial(6, i)
            C[vi] = B[vi]
""",
    )
    sch = schedule(func)
    sch.transform_layout("B", "B", lambda i: (i % 4, i // 4), pad_value=0)
    assert outline(sch) == "6 B, 4 2 buffer_B_padding, 6 C"
    check(func, sch)


@pytest.mark.parametrize(
    ("index_map", "keywords", "cause"),
    [
        (lambda i, j: (i, j % 5), {}, r"B[0, 0] and B[0, 5] to one place"),
        (lambda i, j: (i + j,), {"assume_injective_transform": True}, "to one place"),
        (lambda i: (i,), {}, "takes 1 indices, not 2"),
        (lambda i, j: (i - 1, j), {}, "may be negative"),
        (lambda i, j: (i * 0.5, j), {}, "must be an integer"),
        (lambda i, j: (i + te.var("n"), j), {}, "only its indices"),
        ("ji", {}, "an index map is a function"),
        (packed, {"pad_value": 0}, "B holds float32"),
        (packed, {"pad_value": lambda i: 0.0}, "takes 1 indices, not 3"),
    ],
)
def test_bad_layouts_are_refused(index_map, keywords, cause):
    sch = schedule(two_stages())
    assert cause in refusal(sch, sch.transform_layout, "B", "B", index_map, **keywords).cause


def test_a_map_takes_the_index_type_of_the_buffer():
    by_function, by_map = schedule(two_stages()), schedule(two_stages())
    by_function.transform_layout("B", "B", packed, 0.0)
    by_map.transform_layout("B", "B", tir.IndexMap.from_func(packed, index_dtype="int64"), 0.0)
    assert_structural_equal(by_function.mod, by_map.mod)


def test_maps_and_pad_values_survive_a_trace():
    sch = schedule(func := two_stages())
    sch.transform_layout("B", "B", lambda i, j: (j // 4, i, tir.IndexMap.AXIS_SEPARATOR, j % 4), lambda *_: 1.5)
    sch.transform_block_layout("C", lambda i, j: (i * 10 + j,))
    assert sch.get("B").writes[0].buffer.axis_separators == (2,)
    tir.Trace.apply_json_to_schedule(sch.trace.as_json(), replayed := schedule(func))
    assert_structural_equal(replayed.mod, sch.mod)
    check(func, sch)


@pytest.mark.parametrize(
    ("index_map", "nest"),
    [
        (lambda i, j, k: (k, i * 10 + j), "7 60 C"),
        (lambda i, j, k: (j // 4, k // 2, i, k % 2, j % 4), "3 4 6 2 4 C"),
        (lambda i, j, k: (5 - i, j, k), "6 10 7 C"),
    ],
)
def test_a_block_gets_new_axes(index_map, nest):
    sch = schedule(func := matmul())
    sch.split(sch.get_loops("C")[0], [None, 4])
    sch.transform_block_layout("C", index_map)
    assert outline(sch) == nest
    check(func, sch)


def test_a_block_inside_an_init_gets_new_axes():
    sch = schedule(func := matmul())
    sch.blockize(sch.get_loops("C")[1])
    sch.transform_block_layout("C_init", lambda j: (j % 2, j // 2))
    assert "2 5 C_init" in outline(sch)
    check(func, sch)


def test_new_axes_over_symbolic_sizes():
    A = te.placeholder((3, te.var("n")), name="A")
    sch = schedule(func := te.create_prim_func([A, te.compute(A.shape, lambda i, j: A[i, j] + 1.0, name="B")]))
    sch.transform_block_layout("B", lambda i, j: (i * A.shape[1] + j,))
    assert outline(sch) == "n * 3 B"
    check(func, sch)


def test_new_axes_must_keep_the_result():
    sch = schedule(matmul())
    assert "mixes" in refusal(sch, sch.transform_block_layout, "C", lambda i, j, k: (i, j * 7 + k)).cause
    assert "init" in refusal(sch, sch.transform_block_layout, "C", lambda i, j, k: (i, j, 6 - k)).cause
    sch = schedule(scan())
    assert "A[2, 0] would differ" in refusal(sch, sch.transform_block_layout, "scan", lambda i, j: (j, i)).cause
    sch.transform_block_layout("scan", lambda i, j: (i, j % 2, j // 2))
    check(scan(), sch)
    sch = schedule(two_stages())
    sch.compute_at("B", sch.get_loops("C")[0])
    assert "holds more than" in refusal(sch, sch.transform_block_layout, "C", lambda i, j: (j, i)).cause


@pytest.mark.parametrize(("axis", "strides"), [(0, [17, 1]), (-1, [12, 1])])
def test_storage_align_pads_the_compacted_buffer(axis, strides):
    sch = schedule(func := blur())
    sch.compute_at("X", sch.get_loops("Y")[0])
    sch.storage_align("X", 0, axis, 4, 3)
    sch.storage_align("X", 0, axis, 8, 1)
    (buffer,) = [s.buffer for s in walk(place_temporaries(sch.mod["main"]).body) if isinstance(s, Allocate)]
    assert ([int(n) for n in buffer.shape], [int(n) for n in buffer.strides]) == ([3, 12], strides)
    check(func, sch)


def test_vectors_follow_a_padded_last_axis():
    sch = schedule(func := two_stages(4, 16))
    sch.storage_align("B", 0, 1, 4, 3)
    sch.vectorize(sch.get_loops("B")[1])
    sch.vectorize(sch.get_loops("C")[1])
    assert tvmlite.build(sch.mod).scratch_bytes >= 4 * 16 * 3 * 4
    check(func, sch)


def test_scope_and_separators_reach_windows():
    sch = schedule(windowed())
    sch.set_scope("B", 0, "shared")
    sch.set_axis_separator("B", ("write", 0), [1])
    (window,) = sch.get("B").match_buffers
    assert (window.source.buffer.name, window.buffer.scope()) == ("B_shared", "shared")
    assert (window.source.buffer.axis_separators, window.buffer.axis_separators) == ((1,), (0,))
    check(windowed(), sch)


def test_another_dtype_rounds_the_temporary():
    sch = schedule(windowed())
    sch.unsafe_set_dtype("B", 0, "float16")
    a = np.random.default_rng(0).random((4, 4), "float32")
    tvmlite.build(sch.mod)(a, c := np.empty_like(a))
    np.testing.assert_array_equal(c, (a * 2).astype("float16").astype("float32") + 1)


@pytest.mark.parametrize(
    ("step", "arguments", "cause"),
    [
        ("set_scope", ("C", 0, "local"), "a parameter"),
        ("set_scope", ("B", 1, "local"), "no write buffer 1"),
        ("set_scope", ("B", 0, "nowhere"), "no storage scope"),
        ("unsafe_set_dtype", ("C", 0, "float16"), "a parameter"),
        ("unsafe_set_dtype", ("B", 0, "float17"), "float17"),
        ("storage_align", ("B", 0, 2, 8, 1), "no axis 2"),
        ("storage_align", ("B", 0, 0, 0, 1), "positive"),
        ("set_axis_separator", ("B", "B", [3]), "must rise"),
    ],
)
def test_bad_storage_is_refused(step, arguments, cause):
    sch = schedule(two_stages())
    assert cause in refusal(sch, getattr(sch, step), *arguments).cause


def test_new_axes_do_not_run_a_block_where_its_loop_was_empty():
    body = """
    for j in range(3):
        with T.block("outer"):
            for again in range(T.max(j - 1, 0), j):
                with T.block("B"):
                    v = T.axis.spatial(3, j)
                    B[v] = A[v] + 1.0
    """
    sch = schedule(script("A: T.Buffer(3), B: T.Buffer(3)", body))
    assert "B[0]" in refusal(sch, sch.transform_block_layout, "B", lambda v: [v]).cause
