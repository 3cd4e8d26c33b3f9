"""Programs with bare statements, asserts, changing scalars, wrapping integers and second names for memory."""

import numpy as np
import pytest
from programs import check, refusal, schedule, script

import tvmlite
from tvmlite import te

AB = 'A: T.Buffer((8,), "float32"), B: T.Buffer((8,), "float32")'
PLUS_FIVE = """
    for i in range(8):
        with T.block("B"):
            vi = T.axis.spatial(8, i)
            B[vi] = A[vi] + 5.0
"""


@pytest.mark.parametrize("bare", ["A[0] = B[7]", "B[3] = 0.0"])
def test_a_cache_is_written_back_before_a_bare_statement(bare):
    sch = schedule(func := script(AB, f"{PLUS_FIVE}    {bare}"))
    sch.cache_write("B", 0, "local")
    check(func, sch)


def test_work_stays_below_its_assert():
    second = PLUS_FIVE.replace('"B"', '"C"').replace("B[vi] = A[vi] + 5.0", "C[vi] = B[vi] + A[k]")
    body = f'{PLUS_FIVE}    assert 0 <= k and k < 8, "no such entry"{second}'
    sch = schedule(script(f'{AB}, C: T.Buffer((8,), "float32"), k: T.int32', body))
    assert "outside A (with k=8)" in refusal(sch, sch.reverse_compute_at, "C", sch.get_loops("B")[0]).cause


def test_two_loads_of_a_scalar_that_changed_differ():
    body = """
    at = 0
    start = at
    for _ in range(Steps[0]):
        at = at + 1
    for i in range(8):
        with T.block("A"):
            vi = T.axis.spatial(8, i)
            A[vi + at - start] = A[vi] + 1.0
"""
    sch = schedule(script('A: T.Buffer((16,), "float32"), Steps: T.Buffer((1,), "int32")', body))
    refusal(sch, sch.vectorize, sch.get_loops("A")[0])


def test_a_view_of_an_address_is_the_same_memory():
    view = '\n    second = T.address_of(A[1])\n    B = T.decl_buffer((8,), "float32", data=second)'
    sch = schedule(script('A: T.Buffer((9,), "float32")', view + PLUS_FIVE))
    refusal(sch, sch.vectorize, sch.get_loops("B")[0])


def test_a_narrowing_cast_in_an_index_wraps():
    func = script(f"{AB}, key: T.int64", '\n    for i in range(8): B[i] = A[T.Cast("int32", key + T.Cast("int64", i))]')
    tvmlite.build(func)(a := np.arange(8, dtype="float32"), b := np.zeros(8, "float32"), 1 << 32)
    assert a.tolist() == b.tolist()


@pytest.mark.parametrize("counts", ["m, n", "Sizes[0], Sizes[1]"])
def test_a_fused_extent_past_int32_skips_no_work(counts):
    body = f"""
    rows, columns = {counts}
    for i, j in T.grid(rows, columns):
        with T.block("count"):
            Count[0] = Count[0] + T.int64(1)
"""
    sch = schedule(
        script('Count: T.Buffer((1,), "int64"), Sizes: T.Buffer((2,), "int32"), m: T.int32, n: T.int32', body)
    )
    sch.fuse(*sch.get_loops("count"))
    with pytest.raises(tvmlite.TVMError, match="does not fit in an int32"):
        tvmlite.build(sch.mod)(np.zeros(1, "int64"), np.int32([1 << 16, 1 << 16]), 1 << 16, 1 << 16)


def test_a_shape_does_not_match_by_wrapping():
    func = script("a: T.handle, m: T.int32, n: T.int32", '\n    A = T.match_buffer(a, (m * n,), "int8")\n    A[0] = 1')
    with pytest.raises(ValueError, match="must have shape"):
        tvmlite.build(func)(np.zeros(65536, "int8"), 65536, 65537)


def test_an_inlined_product_cancels_against_itself():
    X, Y = te.placeholder((16,), name="X"), te.placeholder((16,), name="Y")
    P, Q = te.compute((16,), lambda i: X[i] * X[i], name="P"), te.compute((16,), lambda i: Y[i] * Y[i], name="Q")
    func = te.create_prim_func([X, Y, te.compute((16,), lambda i: te.sqrt(P[i] - Q[i]), name="R")])
    x, r = np.linspace(1.1, 9.7, 16, dtype="float32"), np.ones(16, "float32")
    tvmlite.build(tvmlite.autoschedule(func).mod)(x, x, r)
    assert not r.any()


def test_a_sum_of_no_terms_stores_nothing():
    body = """
    for k in T.vectorized(8):
        if A[k] > 0.0:
            B[0] = B[0] + A[k]
"""
    tvmlite.build(script(AB, body))(np.zeros(8, "float32"), b := np.full(8, -0.0, "float32"))
    assert np.signbit(b[0])


def test_an_annotation_that_lowering_would_not_understand_is_refused():
    sch = schedule(script(AB, PLUS_FIVE))
    assert "buffer_dim_align" in refusal(sch, sch.annotate, "B", "buffer_dim_align", 16).cause


def test_a_relu_joins_the_fused_tiles_of_a_symbolic_matmul():
    m, n, k = te.var("m"), te.var("n"), te.var("k")
    A, B, r = te.placeholder((m, k), name="A"), te.placeholder((k, n), name="B"), te.reduce_axis((0, k), "r")
    C = te.compute((m, n), lambda i, j: te.sum(A[i, r] * B[r, j], axis=r), name="C")
    sch = schedule(func := te.create_prim_func([A, B, te.compute((m, n), lambda i, j: te.max(C[i, j], 0.0), name="D")]))
    i, j, terms = sch.get_loops("C")
    (io, ii), (jo, ji) = sch.split(i, [None, 4]), sch.split(j, [None, 8])
    sch.reorder(io, jo, terms, ii, ji)
    sch.reverse_compute_at(sch.cache_write("C", 0, "local"), tile := sch.fuse(io, jo))
    sch.reverse_compute_at("D", tile)
    check(func, sch)


@pytest.mark.parametrize("size", [40, te.var("n")])
def test_a_chain_of_clamped_stencils_fuses(size):
    def stencil(X, name):
        return te.compute((size,), lambda i: X[te.max(i - 1, 0)] + X[te.min(i + 1, size - 1)], name=name)

    last = first = te.placeholder((size,), name="A")
    for n in range(12):
        last = stencil(last, f"S{n}")
    sch = schedule(func := te.create_prim_func([first, last]))
    tile, _ = sch.split(sch.get_loops("S11")[0], [None, 8])
    for n in reversed(range(11)):
        sch.compute_at(f"S{n}", tile)
    check(func, sch)
