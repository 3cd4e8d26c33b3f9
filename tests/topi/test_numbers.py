"""Types and extreme values: where a plain formula would wrap, stall or lose a NaN."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from te.running import numbers

import tvmlite
from tvmlite import te, topi
from tvmlite.error import TVMError
from tvmlite.topi import nn


def built(operator, *arrays, schedule=False):
    inputs = [te.placeholder(array.shape, array.dtype, f"X{n}") for n, array in enumerate(arrays)]
    func = te.create_prim_func([*inputs, Y := operator(*inputs)])
    y = np.full(topi.get_const_tuple(Y.shape), 77, Y.dtype)
    tvmlite.build(tvmlite.autoschedule(func).mod if schedule else func)(*arrays, y)
    return y


ONES, BYTES = np.ones((2, 5000), "float16"), np.full((1, 2, 7, 7), 200, "uint8")


@pytest.mark.parametrize(
    ("operator", "arrays", "expected"),
    [
        (lambda X: topi.sum(X, 1), [ONES], np.float16([5000, 5000])),
        (lambda X: topi.sum(X.astype("bfloat16")).astype("float32"), [ONES[:, :512].copy()], np.float32(1024)),
        (lambda X: topi.cumsum(X, 1)[:, -1], [ONES], np.float16([5000, 5000])),
        (lambda X: X @ X.T, [ONES], np.full((2, 2), 5000, "float16")),
        (lambda X: nn.dense(X, X, X[:, 0] * 4), [ONES], np.full((2, 2), 5004, "float16")),
        (lambda X: nn.conv1d(X[None], X[None]), [ONES], np.float16([[[10000]]])),
        (lambda X: nn.softmax(X)[:, 0], [ONES], np.float16([1 / 5000] * 2)),
        (lambda X: nn.log_softmax(X)[:, 0], [ONES], np.float16([-np.log(5000)] * 2)),
        (lambda X: nn.rms_norm(X * 300, None, 1)[:, 0], [ONES], np.float16([1, 1])),
        (topi.sum, [BYTES], np.uint64(19600)),
        (lambda X: topi.sum(X, dtype="uint8"), [BYTES], np.uint8(19600 % 256)),
        (topi.sum, [BYTES > 0], np.int64(98)),
        (lambda X: X**5, [np.int64([1001])], np.int64([1001**5])),
        (lambda X: topi.greater(X, 0) - topi.less(X, 0), [np.int8([-5, 0, 5])], np.int32([-1, 0, 1])),
        (nn.dense, [np.uint8([[200, 1]]), np.int8([[-1, 100]])], np.int16([[-100]])),
        (lambda X: te.compute((2,), lambda i: X[i] * (i * 0.1)), [np.float64([1, 3])], np.float64([0, 3 * 0.1])),
        (topi.prod, [np.int8([100, -100])], np.int64(-10000)),
        (lambda X: nn.pool2d(X, 7, 1, 1, 0, "avg"), [BYTES], BYTES[..., :1, :1]),
        (lambda X: nn.global_pool(X, "avg"), [BYTES.astype("float16") * 10], np.full((1, 2, 1, 1), 2000, "float16")),
        (nn.softmax, [np.uint8([0, 200])], np.float32([0, 1])),
        (lambda X: nn.layer_norm(X, None, None, 0, 0.0), [np.uint8([0, 1])], np.float32([-1, 1])),
        (nn.dense, [np.int32([[1, 2]]), np.float32([[0.5, 0.25]])], np.float32([[1]])),
        (nn.dense, [np.int32([[1, 2]]), np.int32([[1, 1]]), np.float32([0.5])], np.float32([[3.5]])),
        (nn.conv1d, [np.uint8([[[1, 2]]]), np.float32([[[0.5, 0.25]]])], np.float32([[[1]]])),
        (lambda X: topi.clip(X, 0, 255), [np.int8([-5, 100])], np.int8([0, 100])),
        (lambda X: topi.clip(X, -np.inf, 6.0), [np.uint8([5, 100])], np.uint8([5, 6])),
        (lambda X: topi.clip(X, 0.5, None), [np.int8([-5, 100])], np.float32([0.5, 100])),
        (lambda X: topi.clip(X, 0, te.const(255)), [np.int8([-5, 100])], np.int8([0, 100])),
        (lambda X: topi.max(X, 1), [np.float32([[-np.inf] * 3])], np.float32([-np.inf])),
        (lambda X: topi.min(X, 1), [np.float16([[np.inf] * 3])], np.float16([np.inf])),
        (lambda X: nn.pool1d(X, 2, 1, 1, 1, "max"), [np.float32([[[-np.inf]]])], np.float32([[[-np.inf] * 2]])),
    ],
)
def test_value_and_type(operator, arrays, expected):
    y = built(operator, *arrays)
    assert y.dtype == expected.dtype
    assert_array_equal(y, expected)


def test_a_formula_counts_bools():
    k = te.reduce_axis((0, 3))
    assert built(lambda X: te.compute((), lambda: te.sum(X[k] > 0, axis=k)), np.float32([1, 0, 2])) == 2


@pytest.mark.parametrize("schedule", [False, True])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_first_nan_is_both_extremes(dtype, schedule):
    x = numbers(6, 40, dtype=dtype)
    x[0, 0] = x[1, 17] = x[2, 30] = np.nan
    x[2, 5], x[3, 7], x[3, 9], x[4], x[4, ::2] = -np.nan, np.inf, -np.inf, 0.0, -0.0
    assert_array_equal(built(lambda X: topi.argmax(X, 1), x, schedule=schedule), x.argmax(1))
    assert_array_equal(built(lambda X: topi.argmin(X, 1), x, schedule=schedule), x.argmin(1))


@pytest.mark.parametrize("dtype", ["float16", "float64", "int8", "uint64", "bool"])
def test_sorts_are_stable_and_put_nan_last(dtype):
    x = numbers(37, 3, dtype="int8").astype(dtype)
    if "float" in dtype:
        x[3], x[20], x[5], x[9] = np.nan, -np.nan, np.inf, -0.0
    assert_array_equal(built(lambda X: topi.argsort(X, axis=0, dtype="int64"), x), x.argsort(0, stable=True))
    falling = 36 - x[::-1].argsort(0, stable=True)[::-1]
    assert_array_equal(built(lambda X: topi.topk(X, 9, 0)[1], x, schedule=True), falling[:9])


def test_more_elements_than_an_int32_counts():
    Y = topi.reshape(te.placeholder((1 << 16, 1 << 16), "int8"), (-1, 2))
    assert topi.get_const_tuple(Y.shape) == (1 << 31, 2)


K = te.reduce_axis((0, 2))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda X: topi.full_like(X, 300), "fill_value is 300, which does not fit in int8"),
        (lambda X: nn.pad(X, (1, 1), pad_value=-200), "pad_value"),
        (lambda X: topi.clip(X, 200, 300), "bound of clip is 200"),
        (lambda X: nn.dense(X, X * 0.5, out_dtype="int32"), "would truncate"),
        (lambda X: te.sum(X[0, K], axis=K, init=0.5), "truncated"),
        (lambda X: te.sum(X[0, K], axis=K, init=300), "does not fit"),
        (lambda X: te.comm_reducer(lambda a, b: a * 0.5 + b, lambda t: 0)(X[0, K], axis=K), "truncated"),
        (lambda X: topi.argsort(X, dtype="int8"), "cannot hold the indices"),
    ],
)
def test_what_would_wrap_or_truncate_is_refused(mistake, message):
    with pytest.raises(TVMError, match=message):
        mistake(te.placeholder((2, 200), "int8"))
