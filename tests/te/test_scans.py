"""Recurrences."""

import numpy as np
import pytest
from te.running import numbers, run

import tvmlite
from tvmlite import te, tir

X, STATE = te.placeholder((6, 5), name="X"), te.placeholder((6, 5), name="state")
FIRST = te.compute((1, 5), lambda _, i: X[0, i], name="first")


def step(formula):
    return te.compute((6, 5), formula, name="step")


def test_a_cell_of_two_stages_is_scheduled_for_any_size():
    m, n = te.var("m"), te.var("n")
    A, state = te.placeholder((m, n), name="A"), te.placeholder((m, n), name="state")
    first = te.compute((1, n), lambda _, i: A[0, i])
    negated = te.compute((m, n), lambda t, i: -state[t - 1, i], name="negated")
    update = te.compute((m, n), lambda t, i: A[t, i] - negated[t, i], name="update")
    result = te.scan(first, update, state, inputs=[A])
    s = te.create_schedule(result.op)
    outer, inner = s[update].split(update.op.axis[1], factor=4)
    s[negated].compute_at(s[update], outer)
    s[update].parallel(outer)
    s[update].vectorize(inner)
    kernel = tvmlite.build(s, [A, result])
    for a in (numbers(7, 10), numbers(1, 3)):
        kernel(a, out := np.empty_like(a))
        np.testing.assert_array_equal(out, a.cumsum(0))


def test_two_states_a_reduction_and_a_reader():
    start, W = te.placeholder((1, 5), name="start"), te.placeholder((5, 5), name="W")
    other, k = te.placeholder((6, 5), name="other"), te.reduce_axis((0, 5), "k")
    mixed = step(lambda t, i: te.sum(STATE[t - 1, k] * W[k, i], axis=k))
    total = step(lambda t, i: other[t - 1, i] + mixed[t, i])
    hidden, sums = te.scan([start, FIRST], [mixed, total], [STATE, other])
    x, s, w = numbers(6, 5), numbers(1, 5), numbers(5, 5)
    got = run([X, start, W, hidden, sums * 2], x, s, w)
    rows = np.concatenate([s @ np.linalg.matrix_power(w, t) for t in range(6)])
    np.testing.assert_array_equal(got, [rows, (rows.cumsum(0) - s + x[0]) * 2])


def test_several_first_rows():
    two = te.compute((2, 5), lambda t, i: te.const(1, "float32"))
    result = te.scan(two, step(lambda t, i: STATE[t - 1, i] + STATE[t - 2, i]), STATE)
    assert run([result])[:, 0].tolist() == [1, 1, 2, 3, 5, 8]


def test_the_result_can_be_cached_but_not_the_state():
    update = step(lambda t, i: STATE[t - 1, i] + X[t, i])
    result = te.scan(FIRST, update, STATE)
    s = te.create_schedule((doubled := result * 2).op)
    s.cache_read(result, "local", [doubled])
    tvmlite.testing.assert_equivalent(te.create_prim_func([X, doubled]), s.to_tir([X, doubled]).mod)
    s.cache_read(STATE, "local", [update])
    with pytest.raises(tir.ScheduleError, match="would go stale"):
        s.to_tir([X, doubled])


def test_what_would_read_a_row_too_early_is_refused():
    with pytest.raises(tvmlite.TVMError, match="only the rows before t"):
        te.scan(FIRST, step(lambda t, i: STATE[t, i]), STATE)
    update = step(lambda t, i: STATE[t - 1, i] + X[t, i])
    with pytest.raises(tvmlite.TVMError, match="only a state keeps"):
        te.scan(FIRST, step(lambda t, i: update[t - 1, i]), STATE)
    with pytest.raises(tvmlite.TVMError, match=r"shape \[1, 5\]"):
        te.scan(te.placeholder((1, 4)), update, STATE)
    result = te.scan(FIRST, update, STATE)
    with pytest.raises(tvmlite.TVMError, match="use the scan's result"):
        te.create_prim_func([X, result + update])
    s = te.create_schedule(result.op)
    s[update].parallel(update.op.axis[0])
    with pytest.raises(tir.ScheduleError, match="parallel is refused"):
        s.to_tir([X, result])
