import numpy as np
import pytest
from programs import check, matmul, refusal, schedule, script
from tvmlite.tir import tensor_intrin

import tvmlite
from tvmlite import te, testing, tir
from tvmlite.script import from_source

PRODUCT = """
    for i, j, k in T.grid(2, 4, 3):
        with T.block("update"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            {init}
            C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]
"""
INIT = "with T.init(): C[vi, vj] = T.float32(0)"
THROUGH_POINTERS = """
    X = T.decl_buffer((64,), "float32", data=A.data, elem_offset=A.elem_offset)
    for i, j, k in T.grid(2, 4, 3):
        C[i, j] = C[i, j] + X[i * {row} + k] * B[k, j]
"""


def tile(body, a="offset_factor=1", dtype="float32"):
    return from_source(f"""
@T.prim_func
def tile(a: T.handle, b: T.handle, c: T.handle):
    s = T.int32()
    A = T.match_buffer(a, (2, 3), "{dtype}", {a})
    B = T.match_buffer(b, (3, 4), "{dtype}", offset_factor=1)
    C = T.match_buffer(c, (2, 4), "{dtype}", offset_factor=1)
{body}""")


def register(desc=None, impl=None):
    desc = desc or tile(PRODUCT.format(init=""))
    tir.TensorIntrin.register("tile", desc, impl or desc, override=True)
    return "tile"


def tiled(func, factors=(2, 4, 3)):
    sch = schedule(func)
    pieces = [sch.split(loop, [None, n]) for loop, n in zip(sch.get_loops("C"), factors, strict=True)]
    outer, inner = zip(*pieces, strict=True)
    sch.reorder(*outer, *inner)
    return sch, outer, inner


def assert_multiplies(sch, m, n, k):
    rng = np.random.default_rng(0)
    a, b, c = (rng.integers(-4, 5, shape).astype("float32") for shape in ((m, k), (k, n), (m, n)))
    tvmlite.build(sch.mod)(a, b, c)
    np.testing.assert_array_equal(c, a @ b)


def product(value, shapes=((4, 6), (6, 8)), extra=""):
    return script(
        f'A: T.Buffer({shapes[0]}, "float32"), B: T.Buffer({shapes[1]}, "float32"), C: T.Buffer((4, 8), "float32")',
        f"""
    for i, j, k in T.grid(4, 8, 6):
        with T.block("C"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            {extra}
            C[vi, vj] = {value}
""",
    )


@pytest.mark.parametrize(
    "form", ["plain", "reordered", "fused", "fused and reordered", "block", "decomposed", "decomposed after"]
)
def test_any_nest_over_the_tile_matches(form):
    func = matmul(4, 8, 6)
    sch, outer, (target, j, k) = tiled(func)
    if form == "reordered":
        sch.reorder(k, j, target)
        target = k
    elif form == "fused":
        target, _ = sch.split(sch.fuse(target, j, k), [None, 5])
    elif form == "fused and reordered":
        high, low = sch.split(sch.fuse(target, j), [None, 3])
        sch.reorder(low, k, high)
        target = low
    elif form == "block":
        target = sch.blockize(target)
    elif form == "decomposed":
        sch.decompose_reduction("C", outer[2])
    sch.tensorize(target, register())
    if form == "decomposed after":
        sch.decompose_reduction("C_o", outer[2])
    sch.parallel(outer[0])
    assert "match_buffer" in sch.mod.script()
    check(func, sch)


def test_operands_may_commute():
    func = product("B[vk, vj] * A[vi, vk] + C[vi, vj]")
    sch, _, inner = tiled(func)
    sch.tensorize(inner[0], register())
    check(func, sch)


@pytest.mark.parametrize("sizes", [(5, 9, 7), (4, 8, 4), "symbols"])
def test_tiles_that_are_cut_short_keep_their_loops(sizes):
    func = matmul(*map(te.var, "mnk")) if sizes == "symbols" else matmul(*sizes)
    sch, _, inner = tiled(func)
    sch.tensorize(inner[0], register())
    assert sch.get(sch.get_block("C_o_whole")).match_buffers
    check(func, sch)


def test_an_intrinsic_with_an_init_needs_the_whole_reduction():
    name = register(tile(PRODUCT.format(init=INIT)))
    sch, _, inner = tiled(matmul(4, 8, 3))
    sch.tensorize(inner[0], name)
    assert sch.get(sch.get_block("C_o")).init is None
    check(matmul(4, 8, 3), sch)
    sch, _, inner = tiled(matmul(4, 8, 6))
    assert "afresh" in refusal(sch, sch.tensorize, inner[0], name).cause


@pytest.mark.parametrize(
    ("func", "cause"),
    [
        (product("C[vi, vj] - A[vi, vk] * B[vk, vj]"), "computes"),
        (product("C[vi, vj] + A[vi, vk] * B[vj, vk]", ((4, 6), (8, 6))), "4 x 3 elements of B"),
        (product("C[vi, vj] + A[vi, 5 - vk] * B[vk, vj]"), "moves by"),
        (product("C[vi, vj] + A[vi, vk * 2] * B[vk, vj]", ((4, 12), (6, 8))), "2 x 5 elements of A"),
        (product("C[vi, vj] + A[vi, vk] * B[vk, vj]", extra="T.where(i != k)"), "guard"),
        (matmul(4, 8, 6, "float64"), "float64"),
        (matmul(1, 8, 6), "1 x 4 elements of C"),
    ],
)
def test_another_computation_is_refused(func, cause):
    sch, _, inner = tiled(func)
    assert cause in refusal(sch, sch.tensorize, inner[0], register()).cause


@pytest.mark.parametrize(("shift", "is_apart"), [(4, True), (2, False), (0, False)])
def test_what_is_written_must_overlap_no_other_operand(shift, is_apart):
    def copy(parameters, store):
        return script(parameters, f"""
    for i in range(4):
        with T.block("copy"):
            vi = T.axis.spatial(4, i)
            {store}
""")  # fmt: skip

    name = register(copy('X: T.Buffer((4,), "int32"), Y: T.Buffer((4,), "int32")', "Y[vi] = X[vi] * 2"))
    sch = schedule(func := copy('A: T.Buffer((8,), "int32")', f"A[vi + {shift}] = A[vi] * 2"))
    if is_apart:
        sch.tensorize(sch.get_loops("copy")[0], name)
        check(func, sch)
    else:
        assert "overlap" in refusal(sch, sch.tensorize, sch.get_loops("copy")[0], name).cause


def test_an_order_that_matters_must_agree():
    def scan(index):
        return script('A: T.Buffer((5,), "float32")', f"""
    for i in range(4):
        with T.block("A"):
            vi = T.axis.spatial(4, {index})
            A[vi + 1] = A[vi] * 2.0
""")  # fmt: skip

    name, forward, backward = register(scan("i")), schedule(scan("i")), schedule(scan("3 - i"))
    forward.tensorize(forward.get_loops("A")[0], name)
    check(scan("i"), forward)
    assert "would differ" in refusal(backward, backward.tensorize, backward.get_loops("A")[0], name).cause


def test_the_wrong_loop_names_both_extents_and_the_right_loop():
    sch, _, inner = tiled(matmul(4, 8, 6))
    error = refusal(sch, sch.tensorize, inner[1], register())
    assert "1 x 4" in error.cause
    assert "2 x 4" in error.cause
    assert error.suggestions == ["sch.tensorize(sch.get_loops('C')[3], 'tile')"]


@pytest.mark.parametrize("factors", [(4, 4, 3), (2, 8, 3), (2, 4, 6), (2, 4, 2)])
def test_a_tile_of_another_size_is_refused(factors):
    sch, _, inner = tiled(matmul(4, 8, 6), factors)
    assert "the nest covers" in refusal(sch, sch.tensorize, inner[0], register()).cause


def test_scopes():
    name = register(tile(PRODUCT.format(init=""), 'scope="shared"'))
    sch, outer, inner = tiled(matmul(4, 8, 6))
    assert "scope shared" in refusal(sch, sch.tensorize, inner[0], name).cause
    sch.compute_at(sch.cache_read("C", 0, "shared"), outer[2])
    sch.tensorize(inner[0], name)
    check(matmul(4, 8, 6), sch)


@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize(
    ("layout", "row"),
    [
        ("offset_factor=1", "3"),
        ("offset_factor=1, strides=[6, 1]", "6"),
        ("offset_factor=1, strides=[16, 1]", "16"),
        ("offset_factor=4, strides=[s, 1]", "s"),
        ("strides=[s, 1]", "s"),
        ("elem_offset=2, strides=[s, 1]", "s"),
    ],
)
def test_an_implementation_gets_the_layout_that_it_declares(layout, row, cached):
    impl = tile(THROUGH_POINTERS.format(row=row), layout)
    sch, outer, inner = tiled(matmul(4, 8, 6))
    if cached:
        sch.compute_at(sch.cache_read("C", 0, "local"), outer[2])
    sch.tensorize(inner[0], register(impl=impl))
    if not cached:
        sch.parallel(outer[0])
    assert_multiplies(sch, 4, 8, 6)


def test_registration():
    desc = tile(PRODUCT.format(init=""))
    assert tir.TensorIntrin.get(register(desc)).desc is desc
    assert tir.TensorIntrin.get("absent", allow_missing=True) is None
    with pytest.raises(ValueError, match="already registered"):
        tir.TensorIntrin.register("tile", desc, desc)
    with pytest.raises(ValueError, match="takes 3 array"):
        tir.TensorIntrin.register("other", desc, script('A: T.Buffer((1,), "int32")', " A[0] = 0"))
    sch = schedule(matmul())
    assert "no intrinsic is registered" in refusal(sch, sch.tensorize, "C", "absent").cause


def test_an_implementation_is_checked_against_its_description():
    testing.assert_implements(register(impl=tile(THROUGH_POINTERS.format(row="s"), "strides=[s, 1]")))
    with pytest.raises(AssertionError, match=r"C\[1, 0\] is"):
        testing.assert_implements(register(impl=tile(THROUGH_POINTERS.format(row="3"), "strides=[s, 1]")))


@pytest.mark.parametrize("name", [getattr(tensor_intrin, name) for name in tensor_intrin.__all__ if name[0].isupper()])
def test_the_ready_intrinsics_do_what_they_say(name):
    testing.assert_implements(name)


@pytest.mark.parametrize("index_type", ["int32", "int64"])
def test_the_gemm_kernel_on_a_ragged_product(index_type):
    sch, outer, inner = tiled(matmul(*[tir.const(n, index_type) for n in (20, 40, 24)]), (6, 16, 12))
    sch.reverse_compute_at(sch.cache_write("C", 0, "local"), outer[1])
    sch.tensorize(inner[0], tensor_intrin.GEMM_6x16_F32)
    sch.parallel(outer[0])
    assert_multiplies(sch, 20, 40, 24)
    assert "gather" not in tvmlite.build(sch.mod).get_source("ll")


@pytest.mark.parametrize("packed", [False, True])
def test_the_dot_product_in_a_quantized_product(packed):
    A, B, k = te.placeholder((3, 8), "uint8", "A"), te.placeholder((32, 8), "int8", "B"), te.reduce_axis((0, 8), "k")
    C = te.compute((3, 32), lambda i, j: te.sum(A[i, k].astype("int32") * B[j, k].astype("int32"), k), "C")
    func = te.create_prim_func([A, B, C])
    sch, _, inner = tiled(func, (1, 16, 4))
    if packed:
        sch.transform_layout(
            sch.cache_read("C", 1, "global"), ("write", 0), lambda j, k: (j // 16, k // 4, j % 16, k % 4)
        )
    sch.tensorize(inner[1], tensor_intrin.x86.VNNI_DOT_16x4_INTRIN)
    assert ("_copy" in tvmlite.lower(sch.mod).script()) != packed
    check(func, sch)
