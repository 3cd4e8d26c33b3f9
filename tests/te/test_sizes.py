"""Symbolic sizes at their edges: conditions that are checked at the call, and reductions of nothing."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from te.running import numbers

import tvmlite
from tvmlite import te, tir, topi
from tvmlite.error import TVMError
from tvmlite.ir import assert_structural_equal
from tvmlite.ir.stmt import BlockRealize, For, statements
from tvmlite.script import from_source
from tvmlite.testing import interpret

n, m = te.var("n"), te.var("m")


def runners(tensors):
    func = te.create_prim_func(tensors)
    assert_structural_equal(from_source(func.script()), func)
    return partial(interpret, func), tvmlite.build(func), tvmlite.build(tvmlite.autoschedule(func).mod)


@pytest.mark.parametrize(
    ("operator", "reference"),
    [
        (lambda X: topi.sum(X, 1), lambda x: x.sum(1)),
        (lambda X: topi.max(X * 2, 1), lambda x: (x * 2).max(1, initial=-np.inf)),
        (lambda X: topi.nn.softmax(X @ X.T + topi.arange(3)), lambda x: softmax(x @ x.T + np.arange(3))),
        (lambda X: topi.cumsum(topi.sum(X, 1) + 1), lambda x: (x.sum(1) + 1).cumsum()),
        (lambda X: topi.sum(X, 1) + topi.cumsum(topi.arange(3)), lambda x: x.sum(1) + np.arange(3).cumsum()),
        (
            lambda X: topi.take(topi.arange(5, 15), topi.sum(topi.greater(X, 0), 1), mode="fast"),
            lambda x: 5 + (x > 0).sum(1),
        ),
    ],
    ids=["sum", "max", "feeds-other-stages", "feeds-a-scan", "beside-a-scan", "feeds-an-index"],
)
def test_a_reduction_of_nothing_is_its_start(operator, reference):
    X = te.placeholder((3, n), name="X")
    for run in runners([X, operator(X)]):
        for x in (numbers(3, 0), numbers(3, 5)):
            run(x, y := np.full(reference(x).shape, 99, "float32"))
            assert_allclose(y, reference(x), rtol=1e-5, atol=1e-9)


def softmax(x):
    return np.exp(x - x.max(1, keepdims=True)) / np.exp(x - x.max(1, keepdims=True)).sum(1, keepdims=True)


def test_either_of_two_sizes_may_be_zero():
    A, B = te.placeholder((n,), name="A"), te.placeholder((m,), name="B")
    Total = topi.sum(A) + 1
    for run in runners([A, B, Total, topi.prod(B + Total) * Total]):
        for a, b in [(numbers(rows), numbers(columns)) for rows in (0, 3) for columns in (0, 2)]:
            run(a, b, total := np.full((), 99, "float32"), y := np.full((), 99, "float32"))
            assert (total, y) == (a.sum() + 1, (b + total).prod() * total)


def test_a_stage_schedule_sums_nothing_to_zero():
    A, k = te.placeholder((n, m), name="A"), te.reduce_axis((0, m), "k")
    B = te.compute((n,), lambda i: te.sum(A[i, k], axis=k), name="B")
    s = te.create_schedule(B.op)
    s.rfactor(B, s[B].split(k, factor=4)[1])
    s[B].parallel(s[B].op.axis[0])
    kernel = tvmlite.build(s, [A, B])
    for a in (numbers(3, 0), numbers(3, 9)):
        kernel(a, b := np.full(3, 99, "float32"))
        assert_array_equal(b, a.sum(1))


def test_sizes_that_need_no_care_add_no_statement():
    X = te.placeholder((n, 8), name="X")
    func = te.create_prim_func([X, topi.reshape(topi.nn.softmax(X @ X.T) @ X, (-1, 4))[:, 1:]])
    assert all(isinstance(part, For | BlockRealize) for part in statements(func.body.block.body))


def test_a_scan_is_at_least_as_long_as_its_init():
    First, State = te.placeholder((2, 4), name="First"), te.placeholder((n, 4), name="State")
    step = te.compute((n, 4), lambda t, i: State[t - 1, i] + State[t - 2, i])
    for run in runners([First, te.scan(First, step, State)]):
        first, memory = np.ones((2, 4), "float32"), np.zeros((5, 4), "float32")
        with pytest.raises(Exception, match="at least that of its init"):
            run(first, memory[:1])
        assert not memory.any()
        run(first, memory)
        assert_array_equal(memory[:, 0], [1, 1, 2, 3, 5])
    Short = te.placeholder((1, 4))
    with pytest.raises(TVMError, match="at least that of its init"):
        te.scan(First, te.compute((1, 4), lambda t, i: Short[t - 1, i]), Short)


@pytest.mark.parametrize(
    ("operator", "reference", "good", "bad", "message"),
    [
        (lambda X: topi.reshape(X, (m, 4)), lambda x: x.reshape(3, 4), 12, 13, "cannot reshape"),
        (lambda X: topi.reshape(X, (-1, 4)), lambda x: x.reshape(3, 4), 12, 13, "cannot reshape"),
        (lambda X: topi.split(X, 2)[1], lambda x: x[3:], 6, 7, "equal parts"),
        (lambda X: topi.squeeze(X, 0), np.squeeze, 1, 2, "size 1"),
        (lambda X: topi.topk(X, 2, ret_type="values"), lambda x: np.sort(x)[:-3:-1], 9, 1, "cannot take 2"),
        (topi.argmax, lambda x: np.int32(x.argmax()), 9, 0, "no elements"),
        (lambda X: X[:m], lambda x: x[:3], 5, 2, "bound m of a slice"),
        (lambda X: X[-3, None], lambda x: x[-3, None], 5, 2, "index -3"),
    ],
)
def test_sizes_are_checked_at_the_call(operator, reference, good, bad, message):
    X, expected = te.placeholder((n,), name="X"), reference(numbers(good))
    for run in runners([X, operator(X)]):
        run(numbers(good), y := np.zeros(expected.shape, expected.dtype))
        assert_array_equal(y, expected)
        with pytest.raises(Exception, match=message):
            run(numbers(bad), y)


def test_binds_gives_a_parameter_strides():
    X = te.placeholder((3, 4), name="X")
    strided = tir.decl_buffer(X.shape, name="X", strides=[te.var("down"), te.var("across")])
    Y, x = X + 1, numbers(6, 12)[::2, ::3]
    for listed in (X, strided):
        sch = te.create_schedule(Y.op).to_tir([listed, Y], {X: strided})
        tvmlite.build(sch.mod)(x, y := np.zeros((3, 4), "float32"))
        assert_array_equal(y, x + 1)
    with pytest.raises(TVMError, match=r"shape \[3, 4\]"):
        te.create_prim_func([X, Y], binds={X: tir.decl_buffer((3, 5))})
    with pytest.raises(TVMError, match="not one of the function's tensors"):
        te.create_prim_func([X, Y + 1], binds={Y: strided})
