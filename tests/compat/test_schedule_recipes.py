"""`tir.schedule.analysis` and `tir.schedule.transform`."""

import importlib

import pytest
from programs import check, matmul, outline, schedule, script, two_stages
from tvmlite.meta_schedule.testing import te_workload
from tvmlite.tir.schedule import analysis
from tvmlite.tir.schedule.testing import verify_trace_roundtrip
from tvmlite.tir.schedule.transform import normalize_prim_func, tile_with_tensor_intrin
from tvmlite.tir.tensor_intrin import GEMM_4x16_F32
from tvmlite.tir.tensor_intrin.cuda import WMMA_SYNC_16x16x16_f16f16f32_INTRIN as WMMA
from tvmlite.tir.tensor_intrin.x86 import VNNI_DOT_16x4_INTRIN, dot_product_16x4_u8i8i32_desc

from tvmlite import te, testing, tir

HALVES = {"in_dtype": "float16", "out_dtype": "float32"}


def dense(m, n, k, a="uint8", b="int8", c="int32"):
    A, B, r = te.placeholder((m, k), a), te.placeholder((n, k), b), te.reduce_axis((0, k))
    C = te.compute((m, n), lambda i, j: te.sum(A[i, r].astype(c) * B[j, r].astype(c), r), "C")
    return te.create_prim_func([A, B, C])


def test_blocks_are_found_without_a_step():
    sch = schedule(two_stages())
    assert [analysis.has_block(sch, name) for name in "BCD"] == [True, True, False]
    assert [analysis.is_output_block(sch, name) for name in "BC"] == [False, True]
    assert not sch.trace.insts


def suggested(shape, indices, **extents):
    variables = [tir.Var(name, "int32") for name in extents]
    loops = [tir.For(var, 0, extents[var.name], tir.ForKind.SERIAL, tir.Evaluate(0)) for var in variables]
    return analysis.suggest_index_map(tir.decl_buffer(shape), indices(*variables), loops, predicate=True)


def test_a_layout_follows_the_loops():
    def same(found, expected):
        return found.is_equivalent_to(tir.IndexMap.from_func(expected))

    tiles = suggested([8, 256], lambda i, j: [i // 16 * 4 + j // 16, i % 16 * 16 + j % 16], i=32, j=64)
    assert same(tiles, lambda x, y: [x // 4, y // 16, x % 4, y % 16])
    assert same(suggested([8], lambda i, j: [j % 4 * 2 + i], i=2, j=32), lambda x: [x % 2, x // 2])
    assert suggested([8, 8], lambda i, j: [i + j, i], i=4, j=4) is None

    def winograd(f, i, k0, k1):
        return [f // 336 * 2 + f % 16 // 8, f % 336 // 112 * 2 + f % 8 // 4, f % 4 * 32 + i, k0 * 32 + k1]

    found = suggested(shape := [6, 6, 128, 128], winograd, f=1008, i=32, k0=4, k1=32)
    assert same(found, lambda a, b, c, d: (a // 2, b // 2, a % 2, b % 2 * 4 + c // 32, c % 32, d // 32, d % 32))
    back = found.inverse(shape)
    assert same(back, lambda a, b, c, d, e, f, g: (a * 2 + c, b * 2 + d // 4, d % 4 * 32 + e, f * 32 + g))


def test_loops_are_paired_by_their_axes_in_any_order():
    sch = schedule(dense(3, 32, 12))
    i, j, k = sch.get_loops("C")
    sch.reorder(k, i, j)
    info = analysis.get_tensorize_loop_mapping(sch, sch.get_block("C"), dot_product_16x4_u8i8i32_desc)
    assert {sch.get(sref): info.desc_loop_indexer[loop] for sref, loop in info.loop_map.items()} == {
        sch.get(j): 0,
        sch.get(k): 1,
    }
    assert info.block_iter_paddings is None


def test_uneven_loops_need_padding():
    func, desc = te.create_prim_func(te_workload.matmul_relu(127, 256, 65, **HALVES)), tir.TensorIntrin.get(WMMA).desc
    sch = schedule(func)
    assert analysis.get_tensorize_loop_mapping(sch, "C", desc) is None
    assert tile_with_tensor_intrin(sch, "C", WMMA) is None and sch.mod["main"] is func
    assert analysis.get_tensorize_loop_mapping(sch, "C", desc, True).block_iter_paddings == [16, 1, 16]


@pytest.mark.parametrize(
    ("tensors", "block", "expected"),
    [
        (
            te_workload.conv2d_nhwc(4, 16, 16, 64, 64, 3, 1, 1, **HALVES),
            "conv2d_nhwc",
            lambda n, h, w, c, rh, rw, rc: (n * 256 + h * 16 + w, c, rh * 192 + rw * 64 + rc),
        ),
        (te_workload.batch_matmul_nkkm(1, 32, 32, 32, **HALVES), "Z", lambda b, i, j, k: (b, i, j, k)),
        (te_workload.matmul(1, 32, 32, **HALVES), "C", lambda i, j, k: (i, j, k)),
        (te_workload.matmul(32, 32, 32), "C", None),
    ],
)
def test_axes_are_fused_by_the_buffers_that_they_index(tensors, block, expected):
    sch = schedule(te.create_prim_func(tensors))
    info = analysis.get_auto_tensorize_mapping_info(sch, block, tir.TensorIntrin.get(WMMA).desc)
    assert info is None if expected is None else tir.IndexMap.from_func(expected).is_equivalent_to(*info.mappings)


@pytest.mark.parametrize(("n", "k"), [(32, 12), (30, 10)])
def test_a_tiled_block_can_be_tensorized(n, k):
    sch = schedule(func := dense(3, n, k))
    tile = tile_with_tensor_intrin(sch, sch.get_block("C"), VNNI_DOT_16x4_INTRIN, allow_padding=True)
    assert "3 2 3 16 4 C" in outline(sch)
    sch.decompose_reduction("C", sch.get_loops("C")[2])
    sch.tensorize(tile, VNNI_DOT_16x4_INTRIN)
    check(func, sch)
    verify_trace_roundtrip(sch, func)


def test_a_neighbour_is_computed_in_the_padded_copy():
    sch = schedule(func := te.create_prim_func(te_workload.matmul_relu(15, 16, 16, **HALVES)))
    tile_with_tensor_intrin(sch, "C", WMMA, allow_padding=True)
    assert not analysis.has_block(sch, "compute")
    check(func, sch)


def test_a_tiling_that_is_refused_changes_nothing():
    func = script(
        'A: T.Buffer((4,), "uint8"), B: T.Buffer((33, 9), "int32")',
        """
    for i, k in T.grid(32, 8):
        with T.block("B"):
            vi, vk = T.axis.remap("SR", [i, k])
            B[vi + 1, vk] = B[vi, vk + 1] * 3
    """,
    )
    sch = schedule(func)
    with pytest.raises(tir.ScheduleError):
        tile_with_tensor_intrin(sch, "B", VNNI_DOT_16x4_INTRIN)
    assert sch.mod["main"] is func and not sch.trace.insts


def test_an_intrinsic_of_any_depth_takes_the_whole_loop():
    sch = schedule(func := matmul(8, 32, 7))
    tile = tile_with_tensor_intrin(sch, "C", GEMM_4x16_F32)
    sch.decompose_reduction("C", tile)
    sch.tensorize(tile, GEMM_4x16_F32)
    check(func, sch)


def test_normalizing_drops_unit_axes():
    sch = schedule(func := te.create_prim_func(te_workload.matmul_relu(1, 1, 5)))
    product, relu = normalize_prim_func(sch)
    assert (product.name, product.dom_kind(), product.dom(), product.is_reduction()) == ("C", "SR", [1, 5], True)
    assert relu.is_injective() and outline(sch) == "1 5 C, 1 compute"
    check(func, sch)
    sch.split(product.iters[1].loop_rv, [None, 2])
    assert normalize_prim_func(sch) is None
    X = te.placeholder(())
    (scalar,) = normalize_prim_func(schedule(te.create_prim_func([X, te.compute((), lambda: X() + 1.0)])))
    assert scalar.dom() == [1]


@pytest.mark.parametrize("module", ["arm_cpu", "hexagon"])
def test_each_dot_product_does_what_it_describes(module):
    names = importlib.import_module(f"tvmlite.tir.tensor_intrin.{module}")
    for name in [name for name in names.__all__ if not name.startswith("DP4A")]:
        A, B, C = tir.TensorIntrin.get(intrinsic := getattr(names, name)).desc.buffers
        sch = schedule(func := dense(2, int(B.shape[0]), 8, A.dtype, B.dtype, C.dtype))
        tile = tile_with_tensor_intrin(sch, "C", intrinsic)
        sch.decompose_reduction("C", sch.get_loops("C")[2])
        sch.tensorize(tile, intrinsic)
        testing.assert_equivalent(func, sch.mod)


def test_a_gpu_dot_product_runs_on_the_cpu():
    from tvmlite.tir.tensor_intrin.rocm import AMDGPU_SDOT4_INTRIN

    sch = schedule(func := dense(4, 4, 16, "int8"))
    _, j, k = sch.get_loops(block := sch.get_block("C"))
    outer, inner = sch.split(k, [None, 4])
    sch.reverse_compute_at(sch.cache_write(block, 0, "local"), j)
    for operand in range(2):
        sch.compute_at(sch.cache_read(block, operand, "shared"), outer, True)
    sch.decompose_reduction(block, outer)
    sch.tensorize(inner, AMDGPU_SDOT4_INTRIN)
    check(func, sch)
