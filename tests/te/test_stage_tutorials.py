"""Schedules of the kinds that TVM's tutorials taught before 0.20."""

import re

import numpy as np
import pytest
from programs import check, outline
from te.running import numbers

import tvmlite
from tvmlite import te


def run(s, args, *inputs, shape):
    out = np.full(shape, 77, "float32")
    tvmlite.build(s, args, target="llvm")(*inputs, out)
    return out


def nest(s, args):
    """The outline of a schedule that keeps the result."""
    sch = s.to_tir(args)
    check(te.create_prim_func(args), sch)
    return outline(sch)


def tiled_and_fused(stage, i, j):
    _, _, xi, yi = stage.tile(i, j, x_factor=10, y_factor=5)
    stage.fuse(xi, yi)


def tiled_and_reordered(stage, i, j):
    xo, yo, xi, yi = stage.tile(i, j, x_factor=10, y_factor=5)
    stage.reorder(xi, yo, xo, yi)


def bound(stage, i, j):
    bx, tx = stage.split(i, factor=64)
    stage.bind(bx, te.thread_axis("blockIdx.x"))
    stage.bind(tx, te.thread_axis("threadIdx.x"))


@pytest.mark.parametrize(
    "steps",
    [
        lambda stage, i, j: stage.split(i, factor=32),
        lambda stage, i, j: stage.split(i, nparts=32),
        lambda stage, i, j: stage.vectorize(stage.split(stage.fuse(i, j), factor=8)[1]),
        tiled_and_fused,
        tiled_and_reordered,
        bound,
    ],
)
def test_loop_primitives_on_symbolic_shapes(steps):
    m, n = te.var("m"), te.var("n")
    A, B = te.placeholder((m, n), name="A"), te.placeholder((m, n), name="B")
    C = te.compute((m, n), lambda i, j: A[i, j] * B[i, j], name="C")
    s = te.create_schedule([C.op])
    steps(s[C], *C.op.axis)
    a = numbers(67, 13)
    np.testing.assert_array_equal(run(s, [A, B, C], a, a + 1, shape=a.shape), a * (a + 1))


@pytest.mark.parametrize(
    ("place", "expected"),
    [
        (lambda s, B, C: s[B].compute_at(s[C], C.op.axis[0]), "m (B, C), m B_global"),
        (lambda s, B, C: s[B].compute_inline(), "m C, m B_global"),
        (lambda s, B, C: (s[B].compute_at(s[C], C.op.axis[0]), s[B].compute_root()), "m B, m C"),
    ],
)
def test_an_argument_may_be_attached_or_inlined_and_is_still_written(place, expected):
    A = te.placeholder((te.var("m"),), name="A")
    B = te.compute(A.shape, lambda i: A[i] + 1, name="B")
    C = te.compute(A.shape, lambda i: B[i] * 2, name="C")
    s = te.create_schedule(C.op)
    place(s, B, C)
    assert outline(s.to_tir([A, B, C])) == expected
    a, b = numbers(9), np.empty(9, "float32")
    np.testing.assert_array_equal(run(s, [A, B, C], a, b, shape=9), (a + 1) * 2)
    np.testing.assert_array_equal(b, a + 1)


@pytest.mark.parametrize("sizes", [(te.var("n"), te.var("m")), (37, 50)], ids=["symbolic", "constant"])
@pytest.mark.parametrize("across_threads", [False, True])
def test_reduction_by_rfactor(sizes, across_threads):
    A, k = te.placeholder(sizes, name="A"), te.reduce_axis((0, sizes[1]), "k")
    B = te.compute(sizes[:1], lambda i: te.sum(A[i, k], axis=k), name="B")
    s = te.create_schedule(B.op)
    _, ki = s[B].split(B.op.reduce_axis[0], factor=16)
    BF = s.rfactor(B, ki)
    assert (BF.name, int(BF.shape[0])) == ("B.rf", 16)
    if across_threads:
        xo, xi = s[B].split(s[B].op.axis[0], factor=32)
        s[B].bind(xo, te.thread_axis("blockIdx.x"))
        s[B].bind(xi, te.thread_axis("threadIdx.y"))
        tx = te.thread_axis("threadIdx.x")
        s[B].bind(s[B].op.reduce_axis[0], tx)
        s[BF].compute_at(s[B], s[B].op.reduce_axis[0])
        s[B].set_store_predicate(tx.var.equal(0))
    a = numbers(37, 50)
    np.testing.assert_array_equal(run(s, [A, B], a, shape=37), a.sum(1))


def test_gemm_with_array_packing_and_a_write_cache():
    M, N, K, bn = 64, 96, 20, 32
    A, B, k = te.placeholder((M, K), name="A"), te.placeholder((K, N), name="B"), te.reduce_axis((0, K), "k")
    packed = te.compute((N / bn, K, bn), lambda big, k, little: B[k, big * bn + little], name="packedB")
    C = te.compute(
        (M, N), lambda m, n: te.sum(A[m, k] * packed[n // bn, k, tvmlite.tir.indexmod(n, bn)], axis=k), name="C"
    )
    s = te.create_schedule(C.op)
    CC = s.cache_write(C, "global")
    mo, no, _, ni = s[C].tile(C.op.axis[0], C.op.axis[1], bn, bn)
    s[CC].compute_at(s[C], no)
    mc, nc = s[CC].op.axis
    (kaxis,) = s[CC].op.reduce_axis
    ko, ki = s[CC].split(kaxis, factor=4)
    s[CC].reorder(ko, mc, ki, nc)
    s[CC].vectorize(nc)
    s[CC].unroll(ki)
    s[C].vectorize(ni)
    s[C].parallel(mo)
    big, _, little = s[packed].op.axis
    s[packed].vectorize(little)
    s[packed].parallel(big)
    assert outline(s.to_tir([A, B, C])) == "3p 20 32v packedB, 2p 3 (5 32 4u 32v C, 32 32v C_global)"
    a, b = numbers(M, K), numbers(K, N)
    np.testing.assert_array_equal(run(s, [A, B, C], a, b, shape=(M, N)), a @ b)


def test_convolution_with_shared_and_local_caches_and_virtual_threads():
    batch, channels, filters, size, tile, threads, step, vthreads = 32, 8, 32, 3, 4, 4, 4, 2
    A = te.placeholder((size, size, channels, batch), name="A")
    W = te.placeholder((3, 3, channels, filters), name="W")
    Apad = te.compute(
        (size + 2, size + 2, channels, batch),
        lambda y, x, c, n: te.if_then_else(
            te.all(y >= 1, y - 1 < size, x >= 1, x - 1 < size), A[y - 1, x - 1, c, n], te.const(0.0, "float32")
        ),
        name="Apad",
    )
    rc, ry, rx = te.reduce_axis((0, channels), "rc"), te.reduce_axis((0, 3), "ry"), te.reduce_axis((0, 3), "rx")
    B = te.compute(
        (size, size, filters, batch),
        lambda y, x, f, n: te.sum(Apad[y + ry, x + rx, rc, n] * W[ry, rx, rc, f], axis=[ry, rx, rc]),
        name="B",
    )
    s = te.create_schedule(B.op)
    s[Apad].compute_inline()
    AA, WW = s.cache_read(Apad, "shared", [B]), s.cache_read(W, "shared", [B])
    AL, WL = s.cache_read(AA, "local", [B]), s.cache_read(WW, "local", [B])
    BL = s.cache_write(B, "local")
    thread_x, thread_y = (te.thread_axis((0, threads), f"threadIdx.{c}") for c in "xy")

    hi, wi, fi, ni = s[B].op.axis
    s[B].bind(bz := s[B].fuse(hi, wi), te.thread_axis("blockIdx.z"))
    by, fi = s[B].split(fi, factor=tile * threads)
    bx, ni = s[B].split(ni, factor=tile * threads)
    s[B].bind(by, te.thread_axis("blockIdx.y"))
    s[B].bind(bx, te.thread_axis("blockIdx.x"))
    tyz, fi = s[B].split(fi, nparts=vthreads)
    txz, ni = s[B].split(ni, nparts=vthreads)
    ty, fi = s[B].split(fi, nparts=threads)
    tx, ni = s[B].split(ni, nparts=threads)
    s[B].reorder(bz, by, bx, tyz, txz, ty, tx, fi, ni)
    s[B].bind(tyz, te.thread_axis((0, vthreads), "vthread", name="vy"))
    s[B].bind(txz, te.thread_axis((0, vthreads), "vthread", name="vx"))
    s[B].bind(ty, thread_y)
    s[B].bind(tx, thread_x)

    s[BL].compute_at(s[B], tx)
    _, _, fi, ni = s[BL].op.axis
    ry, rx, rc = s[BL].op.reduce_axis
    rco, rci = s[BL].split(rc, factor=step)
    s[BL].reorder(rco, ry, rx, rci, fi, ni)
    for shared, local in ((AA, AL), (WW, WL)):
        s[shared].compute_at(s[BL], rx)
        s[local].compute_at(s[BL], rci)
        yi, xi, ci, ni = s[shared].op.axis
        ty, ci = s[shared].split(ci, nparts=threads)
        tx, ni = s[shared].split(ni, nparts=threads)
        _, ni = s[shared].split(ni, factor=4)
        s[shared].reorder(ty, tx, yi, xi, ci, ni)
        s[shared].bind(ty, thread_y)
        s[shared].bind(tx, thread_x)
        s[shared].vectorize(ni)

    assert "4t 4t 1 1 4v Apad_shared" in outline(s.to_tir([A, W, B]))  # the threads fetch one 4 x 16 tile together
    a, w = numbers(size, size, channels, batch), numbers(3, 3, channels, filters)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(a, [(1, 1), (1, 1), (0, 0), (0, 0)]), (3, 3), (0, 1))
    expected = np.einsum("yxcnij,ijcf->yxfn", windows, w)
    np.testing.assert_array_equal(run(s, [A, W, B], a, w, shape=expected.shape), expected)


def test_an_operation_with_two_outputs_is_attached_as_one():
    A = te.placeholder((5, 6), name="A")
    B0, B1 = te.compute(A.shape, lambda i, j: (A[i, j] + 2, A[i, j] * 3), name="B")
    C = te.compute(A.shape, lambda i, j: B0[i, j] - B1[i, j], name="C")
    s = te.create_schedule(C.op)
    s[B0].split(B0.op.axis[1], factor=3)
    assert nest(s, [A, C]) == "5 2 3 (B_v0, B_v1), 5 6 C"
    s[B0].compute_at(s[C], C.op.axis[0])
    assert nest(s, [A, C]) == "5 (2 3 B_v0, 2 3 B_v1, 6 C)"


def test_argmax_by_rfactor_and_write_cache():
    argmax = te.comm_reducer(
        lambda x, y: (te.if_then_else(x[1] >= y[1], x[0], y[0]), te.if_then_else(x[1] >= y[1], x[1], y[1])),
        lambda index, value: (te.const(-1, index), te.min_value(value)),
    )
    A, k = te.placeholder((4, 12), name="A"), te.reduce_axis((0, 12), "k")
    At, Best = te.compute((4,), lambda i: argmax((k.var, A[i, k]), axis=k), name="T")
    s = te.create_schedule(At.op)
    cached, _ = s.cache_write([At, Best], "local")
    s.rfactor(cached, s[cached].split(k, factor=4)[0])
    s[At].split(At.op.axis[0], factor=2)
    assert re.sub("{.*?}", "", nest(s, [A, At, Best])) == "3 4 4 T_rf, 4 3 T, 2 2 T_v0_local, 2 2 T_v1_local"


def test_the_oldest_spellings():
    n = tvmlite.runtime.convert(12)
    A, k = tvmlite.placeholder((n, tvmlite.var("m")), name="A"), tvmlite.reduce_axis((0, n), name="k")
    B = tvmlite.compute(
        A.shape[1:], lambda j: tvmlite.sum(tvmlite.log(tvmlite.exp(A[k, j])) + tvmlite.const(1, "float32"), axis=k)
    )
    a = numbers(12, 5)
    with tvmlite.build_config(offset_factor=1):
        out = run(tvmlite.create_schedule(B.op), [A, B], a, shape=5)
    np.testing.assert_allclose(out, (a + 1).sum(0), atol=1e-4)
