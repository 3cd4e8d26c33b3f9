"""Uneven tiles, register tiles and sums across lanes: right, and in the shape that makes them fast."""

import numpy as np
import pytest
from programs import check, matmul, schedule, script, softmax

import tvmlite
from tvmlite import te
from tvmlite.ir.stmt import Allocate, For, ForKind, IfThenElse
from tvmlite.ir.traversal import walk

AVX512 = "llvm -mtriple=x86_64-linux-gnu -mcpu=skylake-avx512"
AVX2 = "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell"


def tiled(m, n, k, rows=6):
    sch = schedule(func := matmul(m, n, k))
    i, j, k = sch.get_loops("C")
    (i0, i1), (j0, j1, j2), (k0, k1) = sch.split(i, [None, rows]), sch.split(j, [None, 4, 16]), sch.split(k, [None, 2])
    sch.reorder(j0, i0, j1, k0, k1, i1, j2)
    sch.reverse_compute_at(store := sch.cache_write("C", 0, "local"), j1)
    sch.vectorize(sch.get_loops(store)[-1])
    for loop in (k1, i1):
        sch.unroll(loop)
    sch.vectorize(j2)
    sch.parallel(j0)
    sch.decompose_reduction("C", k0)
    return func, sch


def lowered(sch, kind, target="llvm"):
    return [stmt for stmt in walk(tvmlite.lower(sch.mod, target=target)["main"].body) if isinstance(stmt, kind)]


@pytest.mark.parametrize("shape", [(12, 128, 8), (13, 137, 7), (5, 17, 3), (7, 200, 1)])
def test_tiles_with_any_tails_multiply(shape):
    m, n, k = shape
    a, b = (np.random.default_rng(0).integers(-3, 4, size).astype("float32") for size in [(m, k), (k, n)])
    tvmlite.build(tiled(*shape)[1].mod)(a, b, c := np.full((m, n), np.nan, "float32"))
    np.testing.assert_array_equal(c, a @ b)


def test_full_tiles_carry_no_guard():
    sch = tiled(100, 777, 51)[1]
    long_sums = [loop for loop in lowered(sch, For) if loop.loop_var.name == "k_0"]
    assert any(not any(isinstance(stmt, IfThenElse) for stmt in walk(loop)) for loop in long_sums)
    assert len(long_sums) <= 6


@pytest.mark.parametrize(("target", "accumulators"), [(AVX512, 4 * 6 * 16), (AVX2, 6 * 16)])
def test_a_tile_is_widened_only_where_registers_are_idle(target, accumulators):
    sch = tiled(12, 128, 64)[1]
    assert [int(tile.buffer.shape[0]) for tile in lowered(sch, Allocate, target)] == [accumulators]


@pytest.mark.parametrize("target", [AVX512, AVX2])
def test_the_inner_loop_keeps_its_sums_in_registers(target):
    blocks = tvmlite.build(tiled(60, 256, 64)[1].mod, target=target).get_source("asm").split(".LBB")
    inner = max(blocks, key=lambda block: block.count("vfmadd"))
    assert inner.count("vfmadd") >= 24
    assert "(%rsp)" not in "".join(line for line in inner.splitlines() if "mm" in line)


@pytest.mark.parametrize("columns", [64, 70, 5])
def test_a_sum_across_lanes_is_combined_once(columns):
    sch = schedule(func := softmax(3, columns))
    for name in "MS":
        sch.vectorize(sch.split(sch.get_loops(name)[1], [None, 8])[1])
    check(func, sch)
    assert {stmt.buffer.name for stmt in lowered(sch, Allocate)} >= {"M_lanes", "S_lanes"}


def test_symbolic_sizes_are_vectorized_with_a_masked_tail():
    A = te.placeholder((te.var("n"), te.var("m")), name="A")
    sch = schedule(func := te.create_prim_func([A, te.compute(A.shape, lambda i, j: A[i, j] + 1.0, name="B")]))
    sch.vectorize(sch.get_loops("B")[1])
    check(func, sch)
    assert "llvm.masked.store" in tvmlite.build(sch.mod).get_source("ll")


def test_a_hand_written_parallel_loop_that_races_runs_in_order():
    func = script("A: T.Buffer((64,))", "\n for i in T.parallel(63):\n  A[i + 1] = A[i] + 1.0")
    with pytest.warns(UserWarning, match=r"runs in order.*A\[1\]"):
        kernel = tvmlite.build(func)
    kernel(a := np.zeros(64, "float32"))
    np.testing.assert_array_equal(a, np.arange(64))


def test_a_parallel_loop_inside_another_is_serial():
    sch = schedule(func := matmul())
    for loop in sch.get_loops("C")[:2]:
        sch.parallel(loop)
    assert sum(loop.kind == ForKind.PARALLEL for loop in lowered(sch, For)) == 1
    check(func, sch)


def test_a_window_inside_a_vectorized_loop_follows_the_lanes():
    body = """
    for i in T.vectorized(8):
        with T.block("row"):
            vi = T.axis.spatial(8, i)
            row = T.match_buffer(A[vi, 0:2], (2,), offset_factor=1)
            B[vi] = row[0] - row[1]
    """
    func = script("A: T.Buffer((8, 2)), B: T.Buffer((8,))", body)
    check(func, schedule(func))


def test_a_lowered_function_with_edges_and_unrolled_loops_can_be_built():
    func, sch = tiled(13, 37, 5)
    tvmlite.testing.assert_equivalent(func, tvmlite.lower(sch.mod))


@pytest.mark.parametrize(("rows", "copies"), [(4, 4), (97, 1)])
def test_a_vectorized_loop_around_another_is_unrolled_only_if_short(rows, copies):
    body = f"\n for i in T.vectorized({rows}):\n  for j in T.vectorized(4):\n   A[i, j] += 1.0"
    sch = schedule(func := script(f"A: T.Buffer(({rows}, 4))", body))
    assert sum(loop.kind == ForKind.VECTORIZED for loop in lowered(sch, For)) == copies
    check(func, sch)
