"""Binding parameters to constants, and what is then computed only once."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from programs import script

import tvmlite
from tvmlite import te, topi
from tvmlite.lowering import passes

RANDOM = np.random.default_rng(0)


def whole(*shape):
    return RANDOM.integers(-3, 4, shape).astype("float32")


def low_rank(rows=2, size=64):
    X, U, V = (te.placeholder(s, name=n) for n, s in zip("XUV", [(rows, size), (size, 4), (4, size)], strict=True))
    return te.create_prim_func([X, U, V, topi.matmul(X, topi.nn.relu(topi.matmul(U, V)))])


def result(kernel, *inputs, shape):
    kernel(*inputs, y := np.full(shape, np.nan, "float32"))
    return y


@pytest.mark.parametrize("size", [3, 64, None], ids=["in registers", "large", "symbolic"])
def test_work_on_constants_is_done_at_binding(size):
    kernel, n = tvmlite.build(low_rank(te.var("rows"), size or te.var("n"))), size or 5
    x, u, v = whole(7, n), whole(n, 4), whole(4, n)
    expected, bound = x @ np.maximum(u @ v, 0), kernel.with_constants(U=u, V=v)
    u[:] = v[:] = np.nan
    assert bound.scratch_bytes == 0
    assert_array_equal(result(bound, x, shape=(7, n)), expected)
    assert_array_equal(result(pickle.loads(pickle.dumps(bound)), x, shape=(7, n)), expected)
    assert all(array.ctypes.data % 64 == 0 for array in bound._parameters.constants.values())
    with pytest.raises(ValueError, match="X must have shape"):
        result(bound, whole(7, n + 1), shape=(7, n + 1))


def test_binding_lowers_nothing_again_and_outlives_the_library(monkeypatch):
    kernel, x, u, v = tvmlite.build(low_rank()), whole(2, 64), whole(64, 4), whole(4, 64)
    monkeypatch.setattr(passes, "lower", lambda *_: pytest.fail("lowered twice"))
    bound = kernel.with_constants(U=u).with_constants(V=v)
    del kernel
    assert bound.scratch_bytes == 0 and repr(bound).count(":") == 2
    assert_array_equal(result(bound, x, shape=(2, 64)), x @ np.maximum(u @ v, 0))


def test_a_kernel_without_its_source_still_binds():
    x, u, v = whole(2, 64), whole(64, 4), whole(4, 64)
    bound = pickle.loads(pickle.dumps(tvmlite.build(low_rank()))).with_constants(U=u, V=np.asfortranarray(v))
    assert_array_equal(result(bound, x, shape=(2, 64)), x @ np.maximum(u @ v, 0))


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (["S[i] = W[i]", "S[i] += X[i]", "Y[i] = S[i]"], lambda x, w: w + x),
        (["S[i] = W[i]", "Y[i] = S[i] * X[i]", "S[i] = W[i] * 2.0", "Y[i] += S[i]"], lambda x, w: w * x + 2 * w),
        (["S[i] = W[i]", "R[i] = S[i] + 1.0", "S[i] = X[i]", "Y[i] = S[i] * R[i]"], lambda x, w: x * (w + 1)),
        (["S[i] = X[i]", "R[i] = S[i] + W[i]", "Y[i] = R[i]"], lambda x, w: x + w),
        (["S[i] = W[i]", "S[i] += W[i]", "Y[i] = S[i]"], lambda x, w: 2 * w),
    ],
)
def test_a_temporary_that_a_call_changes_is_not_a_constant(steps, expected):
    body = "\n S = T.alloc_buffer((999,))\n R = T.alloc_buffer((999,))"
    body += "".join(f"\n for i in range(999):\n  {step}" for step in steps)
    x, w = whole(2, 999)
    bound = tvmlite.build(script(", ".join(f"{n}: T.Buffer((999,))" for n in "XWY"), body)).with_constants(W=w)
    for _ in range(2):
        assert_array_equal(result(bound, x, shape=999), expected(x, w))


def test_scalars_strides_and_derived_sizes_may_be_constants():
    body = """
    n, step = T.int32(), T.int32()
    X = T.match_buffer(x, (n,))
    W = T.match_buffer(w, (n + 1,), strides=(step,))
    Y = T.match_buffer(y, (n,))
    for i in range(n):
        Y[i] = X[i] * W[i + 1] + shift"""
    kernel = tvmlite.build(script("x: T.handle, w: T.handle, shift: T.float32, y: T.handle", body))
    x, w = whole(4), whole(10)[::-2]
    bound = kernel.with_constants(W=w, shift=0.5)
    for own in (bound, pickle.loads(pickle.dumps(bound))):
        assert_array_equal(result(own, x, shape=4), x * w[1:] + 0.5)
    with pytest.raises(ValueError, match="W must have shape"):
        result(bound, whole(5), shape=5)


def test_a_wrong_constant_is_named():
    kernel = tvmlite.build(low_rank())
    for constants, error, message in [
        ({"Q": whole(2)}, TypeError, "no parameter named 'Q'"),
        ({"U": whole(64, 5)}, ValueError, "U must have shape"),
        ({"U": [1.0]}, TypeError, "U must be an array"),
        ({kernel.entry_func._info.signature.parameters[-1].name: whole(2, 64)}, ValueError, "is written"),
    ]:
        with pytest.raises(error, match=message):
            kernel.with_constants(**constants)


def test_a_profile_has_a_row_for_each_nest_that_a_call_runs():
    kernel, x, u, v = tvmlite.build(low_rank(te.var("rows"))), whole(3, 64), whole(64, 4), whole(4, 64)
    profile = kernel.profile(x, u, v, y := np.empty_like(x))
    assert [nest.busiest.runs for nest in profile.nests] == [64 * 64 * 4, 64 * 64, 3 * 64 * 64]
    assert all(nest.seconds > 0 for nest in profile.nests) and "16,384" in str(profile)
    assert_array_equal(y, x @ np.maximum(u @ v, 0))
    assert len(kernel.with_constants(U=u, V=v).profile(x, y).nests) == 1
    with pytest.raises(ValueError, match="only machine code"):
        pickle.loads(pickle.dumps(kernel)).profile(x, u, v, y)


def test_a_profile_updates_in_place_once_and_skips_untaken_branches():
    body = "\n if k > 0:\n  for i in range(4):\n   A[i] += 1.0\n else:\n  for i in range(4):\n   A[i] = 0.0"
    profile = tvmlite.build(script("A: T.Buffer((4,)), k: T.int32", body)).profile(a := np.ones(4, "float32"), 1)
    assert a.tolist() == [2] * 4 and [nest.name for nest in profile.nests] == ["A"]
