"""Whatever the program and whatever is decided, the result is the original's."""

import itertools
import random
import re
import sys
from dataclasses import replace
from functools import reduce

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from programs import blur, check, matmul, outline, script, softmax

import tvmlite
from tvmlite import te, testing, topi
from tvmlite.auto.autoschedule import generate
from tvmlite.auto.hints import Hints
from tvmlite.target import Target
from tvmlite.testing import strategies


def operator(define, *shapes):
    inputs = [te.placeholder(shape, name=f"X{n}") for n, shape in enumerate(shapes)]
    return te.create_prim_func([*inputs, define(*inputs)])


PROGRAMS = {
    "matmul": lambda: matmul(13, 37, 9),
    "integer matmul": lambda: matmul(9, 20, 5, "int32"),
    "symbolic matmul": lambda: matmul(te.var("m"), te.var("n"), te.var("k")),
    "dense relu": lambda: operator(lambda x, w, b: topi.nn.relu(topi.nn.dense(x, w) + b), (18, 6), (21, 6), (21,)),
    "gram": lambda: operator(lambda x: topi.nn.dense(x, x), (17, 5)),
    "conv": lambda: operator(lambda x, w: topi.nn.conv2d(x, w, 1, 1, 1), (1, 2, 5, 6), (17, 2, 3, 3)),
    "depthwise": lambda: operator(
        lambda x, w: topi.nn.depthwise_conv2d_nchw(x, w, 2, 1, 1), (1, 2, 9, 19), (2, 1, 3, 3)
    ),
    "softmax": lambda: softmax(5, 70),
    "blur": lambda: blur(20, 19),
    "transpose": lambda: operator(topi.transpose, (70, 19)),
    "argmax": lambda: operator(lambda x: topi.argmax(x, 1), (3, 100)),
    "column sums": lambda: operator(lambda x: topi.sum(x, 0), (7, 70)),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_an_operator_is_vectorized_and_right(name):
    func = PROGRAMS[name]()
    sch = tvmlite.autoschedule(func)
    assert "Vectorize" in {instruction.kind.name for instruction in sch.trace.insts}
    check(func, sch)


@pytest.mark.parametrize("name", PROGRAMS)
def test_any_decisions_are_right(name):
    func, rng = PROGRAMS[name](), random.Random(name)
    testing.assert_equivalent(func, generate(func, Target().cpu, lambda _, options: rng.choice(options)).mod)


@settings(max_examples=40, deadline=None, database=None, derandomize=True)
@given(strategies.prim_funcs(), st.randoms())
def test_drawn_programs_keep_their_results(func, rng):
    testing.assert_equivalent(func, generate(func, Target().cpu, lambda _, options: rng.choice(options)).mod)


def test_a_row_is_finished_before_the_next_begins():
    assert outline(tvmlite.autoschedule(softmax(64, 1024))).count("(") == 1


def test_threads_are_used_only_where_they_pay(monkeypatch):
    monkeypatch.setattr(sys.modules[generate.__module__], "num_threads", lambda: 4)
    small, large = (str(tvmlite.autoschedule(matmul(size, size, size)).mod) for size in (8, 512))
    assert "T.parallel" not in small
    assert "T.parallel" in large


def test_a_program_that_cannot_be_improved_comes_back_right():
    body = """
    for i, j in T.grid(30, 40):
        with T.block("W"):
            vi, vj = T.axis.remap("SS", [i, j])
            A[vi + 1, vj + 1] = A[vi, vj + 1] - A[vi + 1, vj]
    """
    func = script('A: T.Buffer((31, 41), "int32")', body)
    check(func, tvmlite.autoschedule(func))


def test_the_trace_replays():
    sch, again = tvmlite.autoschedule(func := PROGRAMS["dense relu"]()), tvmlite.tir.Schedule(func)
    tvmlite.tir.Trace.apply_json_to_schedule(sch.trace.as_json(), again)
    tvmlite.ir.assert_structural_equal(again.mod, sch.mod)


@pytest.mark.parametrize("name", ["product", "dense relu"])
@pytest.mark.parametrize("seed", range(4))
def test_operands_beyond_the_caches_are_taken_in_slabs_and_groups(name, seed):
    func = {
        "product": lambda: matmul(211, 410, 400),
        "dense relu": lambda: operator(lambda x, w: topi.nn.relu(topi.nn.dense(x, w)), (410, 20), (410, 20)),
    }[name]()
    cpu = replace(
        Target("llvm -mcpu=haswell -mtriple=x86_64-linux-gnu").cpu, l1_bytes=512, l2_bytes=8192, l3_bytes=1 << 20
    )
    rng, asked = random.Random(seed), []

    def choose(question, options):
        asked.append(question.split(".")[1])
        return rng.choice(options) if seed and asked[-1] != "tile" else options[0]

    scheduled = tvmlite.build(generate(func, cpu, choose).mod)
    assert ("slab" if name == "product" else "group") in asked
    a, b, got = (np.random.default_rng(0).integers(-4, 5, list(map(int, x.shape))).astype("f") for x in func.buffers)
    scheduled(a, b, got)
    np.testing.assert_array_equal(got, a @ b if name == "product" else np.maximum(a @ b.T, 0))


@pytest.mark.parametrize("rows", [2, 7])
def test_a_large_operand_with_few_uses_is_read_in_place(rows):
    func = operator(lambda x, w: topi.nn.relu(topi.nn.matmul(x, w)), (rows, 1100), (1100, 1030))
    sch = tvmlite.autoschedule(func, "llvm -mcpu=haswell -mtriple=x86_64-linux-gnu")
    assert {"CacheRead", "CacheWrite"}.isdisjoint(instruction.kind.name for instruction in sch.trace.insts)
    x, w, got = (np.random.default_rng(0).integers(-4, 5, list(map(int, b.shape))).astype("f") for b in func.buffers)
    tvmlite.build(sch.mod)(x, w, got)
    np.testing.assert_array_equal(got, np.maximum(x @ w, 0))


def product_down_columns(m, n, k, dtype="float32"):
    A, B, r = te.placeholder((k, m), dtype, name="A"), te.placeholder((k, n), dtype, name="B"), te.reduce_axis((0, k))
    C = te.compute((m, n), lambda i, j: te.sum(A[r, i].astype("float32") * B[r, j].astype("float32"), r), name="C")
    return te.create_prim_func([A, B, C])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("is_symbolic", [False, True])
def test_operands_whose_terms_lie_far_apart_are_both_packed(is_symbolic, dtype):
    sizes = (m, n, k) = 301, 290, 150
    func = product_down_columns(*map(te.var, "mnk") if is_symbolic else sizes, dtype)
    cpu = replace(Target("llvm -mcpu=haswell -mtriple=x86_64-linux-gnu").cpu, l2_bytes=1 << 16)
    sch, rng = generate(func, cpu, lambda _, options: options[0]), np.random.default_rng(0)
    assert kinds(sch).count("CacheRead") == 2 and "Prefetch" in kinds(sch)
    a, b = (rng.integers(-4, 5, (k, size)).astype(dtype) for size in (m, n))
    tvmlite.build(sch.mod)(a, b, got := np.empty((m, n), "f"))
    np.testing.assert_array_equal(got, a.T.astype("f") @ b.astype("f"))


@pytest.mark.parametrize("rows", [70, te.var("n")])
def test_a_matrix_times_its_own_transpose_is_tiled(rows):
    sch = tvmlite.autoschedule(operator(lambda x: topi.nn.dense(x, x), (rows, 40)))
    assert {"ReindexCacheRead", "DecomposeReduction"} <= set(kinds(sch))
    x = np.random.default_rng(0).integers(-4, 5, (70, 40)).astype("f")
    tvmlite.build(sch.mod)(x, got := np.empty((70, 70), "f"))
    np.testing.assert_array_equal(got, x @ x.T)


@pytest.mark.parametrize(("size", "filters", "stride"), [(7, 520, 1), (40, 20, 1), (9, 30, 2)])
def test_a_pointwise_convolution_has_no_padded_copy(size, filters, stride):
    shapes = (1, 200, size, size), (filters, 200, 1, 1)
    sch = tvmlite.autoschedule(func := operator(lambda x, w: topi.nn.conv2d(x, w, stride, 0, 1), *shapes))
    assert "pad_temp" not in sch.mod.script()
    x, w, got = (np.random.default_rng(0).integers(-4, 5, list(map(int, b.shape))).astype("f") for b in func.buffers)
    tvmlite.build(sch.mod)(x, w, got)
    np.testing.assert_array_equal(got, np.einsum("nchw,fc->nfhw", x[..., ::stride, ::stride], w[..., 0, 0]))


def test_long_rows_of_a_fused_producer_are_stored_as_whole_vectors():
    def define(x):
        down = te.compute(
            (64, 250), lambda i, j: reduce(te.max, [te.min(x[i + n, j], x[i + n + 1, j]) for n in range(6)]), "down"
        )
        return te.compute((64, 248), lambda i, j: te.min(te.min(down[i, j], down[i, j + 1]), down[i, j + 2]))

    sch = tvmlite.autoschedule(func := operator(define, (70, 250)))
    assert "ComputeAt" in kinds(sch) and "// 250" not in tvmlite.lower(sch.mod).script()
    x = np.random.default_rng(0).random((70, 250), "f")
    for mod, result in zip((func, sch.mod), results := np.empty((2, 64, 248), "f"), strict=True):
        tvmlite.build(mod)(x, result)
    np.testing.assert_array_equal(*results)


def test_a_depthwise_convolution_keeps_its_tiles_before_a_pointwise_one():
    def define(x, d, w):
        return topi.nn.conv2d(topi.nn.relu(topi.nn.depthwise_conv2d_nchw(x, d, 1, 1, 1)), w, 1, 0, 1)

    func = operator(define, (1, 192, 28, 28), (192, 1, 3, 3), (32, 192, 1, 1))
    sch = tvmlite.autoschedule(func, "llvm -mcpu=haswell -mtriple=x86_64-linux-gnu", constants=["X1", "X2"])
    assert kinds(sch).count("DecomposeReduction") == 2


def test_one_row_of_a_symbolic_product_is_shared_among_the_threads(monkeypatch):
    monkeypatch.setenv("TVMLITE_NUM_THREADS", "4")
    sch = tvmlite.autoschedule(operator(topi.nn.dense, (te.var("m"), k := te.var("k")), (te.var("n"), k)))
    assert "T.parallel(n)" in sch.mod.script() and "T.parallel(m)" not in sch.mod.script()


def narrow_dense(left, right, wide, rows, columns=21, depth=12):
    X, W = te.placeholder((rows, depth), left, name="X"), te.placeholder((columns, depth), right, name="W")
    k = te.reduce_axis((0, depth), "k")
    return te.create_prim_func(
        [X, W, te.compute((rows, columns), lambda i, j: te.sum(X[i, k].astype(wide) * W[j, k].astype(wide), k))]
    )


def kinds(sch):
    return [instruction.kind.name for instruction in sch.trace.insts]


@pytest.mark.parametrize("constants", [[], ["W"]])
@pytest.mark.parametrize("rows", [1, 19, te.var("m")], ids=str)
@pytest.mark.parametrize(
    ("left", "right"), [("uint8", "int8"), ("int8", "int8"), ("uint8", "uint8"), ("int16", "int8")]
)
def test_narrow_integer_products_are_exact_at_the_ends_of_their_ranges(left, right, rows, constants):
    kernel = tvmlite.build(tvmlite.autoschedule(narrow_dense(left, right, "int32", rows), constants=constants).mod)
    rng, count = np.random.default_rng(0), rows if isinstance(rows, int) else 7
    x, w = (
        rng.choice([np.iinfo(t).min, np.iinfo(t).max, 3], (n, 12)).astype(t) for t, n in [(left, count), (right, 21)]
    )
    kernel.with_constants(W=w)(x, got := np.empty((count, 21), "int32"))
    np.testing.assert_array_equal(got, x.astype("int32") @ w.T.astype("int32"))


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        ("x86_64-linux-gnu -mcpu=haswell", "vpmaddwd"),
        ("x86_64-linux-gnu -mcpu=cascadelake", "vpdpbusd"),
        ("x86_64-linux-gnu -mcpu=alderlake", "vpdpbusd"),
        ("aarch64-linux-gnu -mcpu=neoverse-v1", "usdot"),
    ],
)
def test_narrow_integer_products_use_the_target_s_dot_product(target, instruction):
    sch = tvmlite.autoschedule(
        narrow_dense("uint8", "int8", "int32", 48, 64, 64), f"llvm -mtriple={target}", constants=["W"]
    )
    assert instruction in tvmlite.build(sch.mod, target=f"llvm -mtriple={target}").get_source("asm")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("rows", [1, 19])
def test_a_narrow_weight_is_widened_beforehand_only_if_it_has_many_uses(dtype, rows):
    sch = tvmlite.autoschedule(func := narrow_dense(dtype, dtype, "float32", rows), constants=["W"])
    assert temporaries(sch)["W_global"].dtype == ("float32" if rows > 1 else dtype)
    check(func, sch)


def temporaries(sch):
    return {buffer.name: buffer for buffer in sch.mod["main"].body.block.alloc_buffers}


def test_four_bit_weights_are_decoded_in_registers():
    def define(x, w, s):
        def weight(j, c):
            return ((w[j, c // 2] >> (c % 2 * 4).astype("uint8")) & tvmlite.tir.const(15, "uint8")) * s[j, c // 8]

        return topi.nn.dense(x, te.compute((20, 32), weight, name="decoded"))

    inputs = [
        te.placeholder((1, 32), name="X"),
        te.placeholder((20, 16), "uint8", "W"),
        te.placeholder((20, 4), name="S"),
    ]
    sch = tvmlite.autoschedule(func := te.create_prim_func([*inputs, define(*inputs)]), constants=["W", "S"])
    assert "decoded" not in temporaries(sch)
    check(func, sch)


@pytest.mark.parametrize("constants", [[], ["X1"]])
def test_one_schedule_serves_every_number_of_rows(constants):
    func = operator(lambda x, w: topi.nn.relu(topi.nn.dense(x, w)), (te.var("m"), 10), (37, 10))
    sch, rng = tvmlite.autoschedule(func, constants=constants), np.random.default_rng(0)
    assert ("Specialize" in kinds(sch)) == (not constants)
    kernel, w = tvmlite.build(sch.mod), rng.integers(-4, 5, (37, 10)).astype("f")
    for rows in [0, 1, 3, 4, 5, 6, 7, 25]:
        kernel(x := rng.integers(-4, 5, (rows, 10)).astype("f"), w, got := np.empty((rows, 37), "f"))
        np.testing.assert_array_equal(got, np.maximum(x @ w.T, 0))


def test_a_product_of_symbolic_sizes_is_right_at_each_edge():
    func, rng = operator(topi.matmul, (te.var("m"), k := te.var("k")), (k, te.var("n"))), np.random.default_rng(0)
    kernel = tvmlite.build(tvmlite.autoschedule(func).mod)
    for m, n, k in itertools.product([1, 4, 13], [1, 7, 33, 70], [0, 1, 9]):
        a, b = rng.integers(-4, 5, (m, k)).astype("f"), rng.integers(-4, 5, (k, n)).astype("f")
        kernel(a, b, got := np.full((m, n), np.nan, "f"))
        np.testing.assert_array_equal(got, a @ b)


def attention(queries, keys, is_causal, sharing=1, width=10, groups=2):
    def define(q, k, v):
        d, j, heads = te.reduce_axis((0, width), "d"), te.reduce_axis((0, keys), "j"), q.shape[0]
        dots = te.compute((heads, queries, keys), lambda h, a, b: te.sum(q[h, a, d] * k[h // sharing, b, d], d))
        masked = te.compute(dots.shape, lambda h, a, b: te.if_then_else(b <= a, dots[h, a, b], -np.inf))
        weights, values = topi.nn.softmax(masked if is_causal else dots), v * 2.0
        return te.compute(q.shape, lambda h, a, c: te.sum(weights[h, a, j] * values[h // sharing, j, c], j))

    return operator(define, (groups * sharing, queries, width), *[(groups, keys, width)] * 2)


@pytest.mark.parametrize(
    ("queries", "keys", "is_causal", "sharing"),
    [
        (37, 201, False, 1),
        (7, 7, True, 1),
        (150, 150, True, 2),
        (1, 333, False, 3),
        (te.var("n"), te.var("m"), True, 1),
    ],
    ids=str,
)
def test_attention_is_rolled_and_right(queries, keys, is_causal, sharing):
    sch, rng = tvmlite.autoschedule(attention(queries, keys, is_causal, sharing)), np.random.default_rng(0)
    assert kinds(sch).count("RollingUpdate") == 2
    kernel = tvmlite.build(sch.mod)
    for n, m in [(queries, keys)] if isinstance(keys, int) else [(1, 1), (1, 130), (2, 5), (17, 17), (101, 99)]:
        q, (k, v) = rng.standard_normal((2 * sharing, n, 10), "f"), rng.standard_normal((2, 2, m, 10), "f")
        kernel(q, k, v, got := np.empty_like(q))
        weights = np.exp(q @ k.repeat(sharing, 0).mT) * (np.tri(n, m) if is_causal else 1)
        np.testing.assert_allclose(got, weights / weights.sum(2, keepdims=True) @ v.repeat(sharing, 0) * 2, atol=1e-4)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_histogram_gets_private_copies(threads, monkeypatch):
    monkeypatch.setattr(sys.modules[generate.__module__], "num_threads", lambda: threads)
    body = """
    for i in range(50_001):
        with T.block("count"):
            vi = T.axis.reduce(50_001, i)
            H[T.Cast("int32", X[vi])] = H[T.Cast("int32", X[vi])] + 1
    """
    sch = tvmlite.autoschedule(script('X: T.Buffer((50_001,), "uint8"), H: T.Buffer((256,), "int32")', body))
    assert {"RFactor", "Unroll"} <= set(kinds(sch)) and ("Parallel" in kinds(sch)) == (threads > 1)
    tvmlite.build(sch.mod)(
        x := np.random.default_rng(0).integers(0, 256, 50_001, "uint8"), got := np.ones(256, "int32")
    )
    np.testing.assert_array_equal(got, np.bincount(x) + 1)


@pytest.mark.parametrize("axis", [0, 1])
def test_independent_scans_go_side_by_side(axis):
    sch = tvmlite.autoschedule(func := operator(lambda x: topi.cumsum(x, axis), (19, 37)))
    assert max(sch.report().blocks, key=lambda block: (block.runs, "update" in block.name)).lanes > 1
    check(func, sch)


@pytest.mark.parametrize("seed", range(3))
def test_a_chain_of_stencils_is_right_in_tiles(seed):
    def chain(x):
        for _ in range(4):
            x = x[1:-1, 1:-1] + x[:-2, 1:-1] - x[2:, 1:-1] + x[1:-1, :-2] - x[1:-1, 2:]
        return x

    cpu, rng = replace(Target().cpu, l2_bytes=1 << 16), random.Random(seed)
    sch = generate(operator(chain, (83, 307)), cpu, lambda _, options: rng.choice(options) if seed else options[0])
    tvmlite.build(sch.mod)(
        x := np.random.default_rng(0).integers(-4, 5, (83, 307)).astype("f"), got := np.empty((75, 299), "f")
    )
    np.testing.assert_array_equal(got, chain(x))


def perceptron(layers):
    x = y = te.placeholder((te.var("rows"), 24), name="X")
    weights = [te.placeholder((24, 24), name=f"W{n}") for n in range(layers)]
    for w in weights:
        y = topi.nn.relu(topi.nn.dense(y, w) - 1.0)
    return te.create_prim_func([x, *weights, y]), [w.name for w in weights]


def test_like_layers_are_scheduled_and_compiled_once():
    (func, names), asked = perceptron(12), []
    sch = generate(func, Target().cpu, lambda name, options: asked.append(name) or options[0], Hints(frozenset(names)))
    assert kinds(sch).count("AdoptPart") == 12 and sum(name.endswith(".tile") for name in asked) == 1
    kernel, rng = tvmlite.build(sch.mod), np.random.default_rng(0)
    assert len(re.findall(r"^define .*@.?tvmlite_piece_\w+\W?\(", kernel.get_source("ll"), re.MULTILINE)) <= 4
    weights, x = rng.normal(0.05, 0.2, (12, 24, 24)).astype("f"), rng.uniform(0, 9, (7, 24)).astype("f")
    kernel(x, *weights, got := np.empty_like(x))
    np.testing.assert_allclose(got, reduce(lambda y, w: np.maximum(y @ w.T - 1, 0), weights, x), rtol=1e-3, atol=1e-3)


def test_what_lowering_would_decide_stands_in_the_trace():
    haswell = "llvm -mcpu=haswell -mtriple=x86_64-linux-gnu"
    for key, func in {
        "jam": matmul(64, 64, 64),
        "transpose_squares": operator(topi.transpose, (64, 64)),
        "stream_stores": operator(topi.negative, (4096, 4096)),
    }.items():
        assert f'"{key}"' in str(tvmlite.autoschedule(func, haswell).trace)


def test_weights_that_are_zeroed_after_the_softmax_leave_a_masked_row_zero():
    def define(scores, values, seen):
        return topi.where(seen > 0, topi.nn.softmax(topi.where(seen > 0, scores, -np.inf)), 0.0) @ values

    sch = tvmlite.autoschedule(operator(define, (8, 16), (16, 8), (8, 16)))
    assert "RollingUpdate" in kinds(sch)
    got = tvmlite.jit(sch)(np.ones((8, 16), "f"), np.ones((16, 8), "f"), np.tri(8, 16, -1, "f"))
    np.testing.assert_allclose(got[:, 0], [0] + [1] * 7, rtol=1e-6)


def test_a_norm_that_is_scaled_against_overflow_stays_finite():
    def define(x):
        scaled = x / (largest := topi.max(x, 1, True))
        return topi.sqrt(topi.sum(scaled * scaled, 1, True)) * largest

    x = np.ones((4, 250_000), "f") * np.float32([[1], [1e18], [1e25], [1e-25]])
    np.testing.assert_allclose(tvmlite.jit(operator(define, x.shape))(x), x[:, :1] * 500, rtol=1e-5)


@pytest.mark.parametrize("keys", [2000, te.var("m")], ids=str)
def test_heads_that_share_all_their_keys_share_them_out_among_the_threads(keys, monkeypatch):
    monkeypatch.setattr(sys.modules[generate.__module__], "num_threads", lambda: 4)
    sch = generate(attention(1, keys, False, 8, 32, groups=1), Target().cpu, lambda _, options: options[0])
    assert {"RFactor", "Parallel"} <= set(kinds(sch))
    rng = np.random.default_rng(0)
    for m in [keys] if isinstance(keys, int) else [1, 385, 1000]:
        q, (k, v) = rng.standard_normal((8, 1, 32), "f") / 4, rng.standard_normal((2, 1, m, 32), "f")
        weights = np.exp(q @ k.repeat(8, 0).mT)
        expected = weights / weights.sum(2, keepdims=True) @ v.repeat(8, 0) * 2
        np.testing.assert_allclose(tvmlite.jit(sch)(q, k, v), expected, atol=1e-4)


def test_sizes_that_cancel_are_not_taken_to_be_small(monkeypatch):
    monkeypatch.setattr(sys.modules[generate.__module__], "num_threads", lambda: 2)

    def define(x, w):
        k = te.reduce_axis((0, w.shape[0]), "k")
        return te.compute((x.shape[0] - w.shape[0] + 1,), lambda i: te.sum(x[i + k] * w[k], k))

    sch = generate(operator(define, (te.var("n"),), (te.var("m"),)), Target().cpu, lambda _, options: options[0])
    assert "Parallel" in kinds(sch)
    x, w = np.arange(300, dtype="f") % 7, np.arange(31, dtype="f") % 3
    np.testing.assert_array_equal(tvmlite.jit(sch)(x, w), np.correlate(x, w))
