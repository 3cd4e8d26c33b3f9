"""Online softmax and FlashAttention, from their plain formulas."""

import numpy as np
import pytest
from programs import check, refusal, schedule, script

import tvmlite
from tvmlite import te, testing, tir
from tvmlite.schedule.rewrite import repairs


def after_extreme(term, extreme=te.max, columns=21):
    X, scale = te.placeholder((3, columns), name="X"), te.placeholder((3,), name="scale")
    m, s = (te.reduce_axis((0, columns), "k") for _ in range(2))
    M = te.compute((3,), lambda i: extreme(X[i, m], axis=m), name="M")
    return te.create_prim_func(
        [X, scale, te.compute((3,), lambda i: te.sum(term(X[i, s], M[i], scale[i]), s), name="Z")]
    )


def attention(n, m, is_seen, mask=-np.inf, width=4):
    Q, K, V = (te.placeholder((size, width), name=name) for name, size in zip("QKV", (n, m, m), strict=True))
    d, (a, b, c) = te.reduce_axis((0, width), "d"), [te.reduce_axis((0, m), "j") for _ in range(3)]
    S = te.compute((n, m), lambda i, j: te.sum(Q[i, d] * K[j, d], axis=d), name="S")
    L = te.compute((n, m), lambda i, j: te.if_then_else(is_seen(i, j), S[i, j] * 0.25, mask), name="L")
    M = te.compute((n,), lambda i: te.max(L[i, a], axis=a), name="M")
    E = te.compute((n, m), lambda i, j: te.exp(L[i, j] - M[i]), name="E")
    Z = te.compute((n,), lambda i: te.sum(E[i, b], axis=b), name="Z")
    P = te.compute((n, m), lambda i, j: E[i, j] / Z[i], name="P")
    return te.create_prim_func([Q, K, V, te.compute((n, width), lambda i, k: te.sum(P[i, c] * V[c, k], c), name="O")])


def flash(func):
    sch = schedule(func)
    (i0, i1), (j0, j1) = (sch.split(loop, [None, 4]) for loop in sch.get_loops("M"))
    sch.reorder(i0, j0, i1, j1)
    for block in "ZO":
        sch.rolling_update(block, j0)
    for block in "LS":
        sch.compute_at(block, j0)
    sch.parallel(i0)
    return sch


@pytest.mark.parametrize(
    ("term", "extreme"),
    [
        (lambda x, m, k: te.exp(x - m), te.max),
        (lambda x, m, k: te.exp(m - x) * x, te.min),
        (lambda x, m, k: te.exp((x - m) * k / 4.0), te.max),
        (lambda x, m, k: tir.exp2(x * 0.5 - m * 0.5), te.max),
        (lambda x, m, k: te.exp(x - m) * te.exp((x - m) * 0.5) / (m * m + 1.0), te.max),
        (lambda x, m, k: te.if_then_else(x > 0.0, te.exp(x - m) * x + te.exp(x - m), 0.0), te.max),
        (lambda x, m, k: x * x / (m * m + 1.0), te.sum),
    ],
)
def test_a_repair_is_derived_from_the_term(term, extreme):
    sch = schedule(func := after_extreme(term, extreme))
    sch.rolling_update("Z", sch.split(sch.get_loops("M")[1], [None, 8])[0])
    check(func, sch)


@pytest.mark.parametrize(
    ("term", "extreme"),
    [
        (lambda x, m, k: (x - m) * (x - m), te.max),
        (lambda x, m, k: te.exp(x - m) + 1.0, te.max),
        (lambda x, m, k: te.exp(x * 2.0 - m), te.max),  # it may overflow for a smaller m
        (lambda x, m, k: te.exp(x - m), te.sum),
    ],
)
def test_a_term_without_a_safe_repair_is_refused(term, extreme):
    sch = schedule(after_extreme(term, extreme))
    assert "has no repair for when M changes" in refusal(sch, sch.rolling_update, "Z", sch.get_loops("M")[1]).cause


def test_the_judge_refuses_a_wrong_repair(monkeypatch):
    right = repairs.Repairable.repair
    monkeypatch.setattr(repairs.Repairable, "repair", lambda self, old, new: right(self, new, old))
    sch = schedule(after_extreme(lambda x, m, k: te.exp(x - m)))
    assert "repair" in refusal(sch, sch.rolling_update, "Z", sch.get_loops("M")[1]).cause


@pytest.mark.parametrize(
    ("is_seen", "mask", "most"),
    [
        (lambda i, j: j <= i, -np.inf, 0.6),
        (lambda i, j: j <= i, te.min_value("float32"), 0.6),
        (lambda i, j: te.all(j <= i, i - 6 < j), -np.inf, 0.4),
        (lambda i, j: j < i, te.min_value("float32"), 1),  # a row with nothing but this mask is a plain mean
        (lambda i, j: j <= i, -5.0, 1),
    ],
)
def test_masked_tiles_are_skipped(is_seen, mask, most):
    sch = flash(func := attention(30, 30, is_seen, mask))
    assert most - 0.2 < next(block.runs for block in sch.report().blocks if block.name == "L") / 900 <= most
    check(func, sch)


def test_attention_of_any_length():
    sch = flash(func := attention(te.var("n"), te.var("m"), lambda i, j: j <= i))
    assert next(block.runs for block in sch.report(sizes={"n": 40, "m": 40}).blocks if block.name == "L") < 1000
    check(func, sch)


def test_a_row_may_start_with_minus_infinity():
    sch = schedule(func := after_extreme(lambda x, m, k: te.exp(x - m)))
    sch.rolling_update("Z", sch.split(sch.get_loops("M")[1], [None, 4])[0])
    x = np.linspace(-300, 300, 63, dtype="float32").reshape(3, 21)
    x[:, :9] = -np.inf
    testing.assert_equivalent(func, sch.mod, inputs=[x, np.ones(3, "float32"), np.zeros(3, "float32")])


def test_one_long_row_uses_all_threads():
    sch = schedule(func := attention(2, 50, lambda i, j: j % 7 != 3))
    parts, tiles, _ = sch.split(sch.get_loops("M")[1], [3, None, 4])
    for block in "ZO":
        sch.rolling_update(block, tiles)
    sch.rfactor(parts, 0)
    sch.parallel(parts)
    sch.decompose_reduction("O_rf", sch.get_loops("O_rf")[3])
    check(func, sch)
    tir.Trace.apply_json_to_schedule(sch.trace.as_json(), again := schedule(func))
    tvmlite.ir.assert_structural_equal(again.mod, sch.mod)


def after_a_max(term, dtype="float32"):
    X, (m, s) = te.placeholder((2, 12), dtype, name="X"), (te.reduce_axis((0, 12), "k") for _ in range(2))
    M = te.compute((2,), lambda i: te.max(X[i, m], axis=m), name="M")
    sch = schedule(te.create_prim_func([X, te.compute((2,), lambda i: te.sum(term(X[i, s], M[i]), s), name="Z")]))
    return sch, sch.split(sch.get_loops("M")[1], [None, 4])[0]


def wide(x):
    return x.astype("float32")


@pytest.mark.parametrize(
    "term",
    [lambda x, m: wide(te.exp(x - m)), lambda x, m: te.exp(wide(x - m)), lambda x, m: te.exp(wide(x) - wide(m))],
)
@pytest.mark.parametrize("is_factored", [False, True])
def test_narrow_scores_roll_into_a_wide_sum(term, is_factored):
    sch, tiles = after_a_max(term, "float16")
    sch.rolling_update("Z", tiles)
    if is_factored:
        sch.rfactor(tiles, 0)
    x = np.random.default_rng(0).uniform(-3, 3, (2, 12)).astype("float16")
    x[0, :5] = -np.inf
    np.testing.assert_allclose(tvmlite.jit(sch)(x), np.exp(wide(x) - x.max(1, keepdims=True)).sum(1), rtol=2e-3)


def test_a_division_that_no_term_makes_is_not_made():
    sch, tiles = after_a_max(lambda x, m: te.if_then_else(x > 0.0, x / (m * m + m), 0.0))
    sch.rolling_update("Z", tiles)
    np.testing.assert_allclose(tvmlite.jit(sch)(np.float32([[0] * 12, [1] * 12])), [0, 6])


@pytest.mark.parametrize("term", [lambda x, m: (x / m) * (x / m), lambda x, m: wide((x / (m + 1)).astype("float16"))])
def test_scaling_that_keeps_the_terms_in_range_is_not_put_off(term):
    sch, tiles = after_a_max(term)
    assert "has no repair" in refusal(sch, sch.rolling_update, "Z", tiles).cause


def test_a_float16_mask_that_is_scaled_down_is_an_ordinary_number():
    def largest(count):
        score = "T.if_then_else(k < 4, A[k], T.float16(-65504)) * T.float16(0.002) + B[k]"
        return script(
            'A: T.Buffer(8, "float16"), B: T.Buffer(8, "float16"), C: T.Buffer(1, "float16")',
            f"\n    C[0] = T.float16('-inf')\n    for k in range({count}): C[0] = T.max(C[0], {score})",
        )

    sch = schedule(largest(8))
    refusal(sch, sch.adopt, largest(4))
