"""Cutting a function between its top-level nests."""

import io
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from programs import script

import tvmlite
from tvmlite import te
from tvmlite.lowering import passes


def layers(count, size):
    Y = X = te.placeholder((size,), name="X")
    weights = [te.placeholder((size,), name=f"W{n}") for n in range(count)]
    for n, W in enumerate(weights):
        Z = te.compute((size,), lambda i, Y=Y, W=W: Y[size - 1 - i] * W[i], name=f"Z{n}")
        Y = te.compute((size,), lambda i, Y=Y, Z=Z: Y[i] - Z[i], name=f"Y{n}")
    return te.create_prim_func([X, *weights, Y])


@pytest.mark.parametrize("size", [20_000, te.var("n")])
def test_like_layers_are_lowered_once_and_share_their_memory(size, monkeypatch):
    lowered, lower = [], passes.lower
    monkeypatch.setattr(passes, "lower", lambda func, cpu: lowered.append(func) or lower(func, cpu))
    kernel = tvmlite.build(layers(12, size))
    assert len(lowered) == 2 and kernel.scratch_bytes in (None, 3 * 4 * 20_000)
    x, *weights = np.random.default_rng(0).integers(-1, 2, (13, 20_000)).astype("float32")
    kernel(x, *weights, y := np.empty_like(x))
    for w in weights:
        x = x - x[::-1] * w
    assert_array_equal(y, x)


def test_nests_that_differ_in_a_constant_or_in_what_they_share_are_not_confused():
    stores = ["B[i] = A[i] * A[i] + 1.0", "C[i] = A[i] * B[i] + 1.0", "B[i] = A[i] * C[i] + 2.0"]
    body = "".join(f"\n for i in range(4):\n  {store}" for store in stores)
    a, b, c = np.full((3, 4), 3, "float32")
    tvmlite.build(script("A: T.Buffer((4,)), B: T.Buffer((4,)), C: T.Buffer((4,))", body))(a, b, c)
    assert (b[0], c[0]) == (95, 31)


@pytest.mark.parametrize("reader", ["for i in range(n):", "    for i in range(n * (r == 1)):"], ids=["shared", "own"])
def test_a_branch_that_is_not_taken_allocates_nothing(reader):
    body = f"""
    n = T.int64()
    X = T.match_buffer(x, (n,), "int8", strides=(0,))
    Square = T.alloc_buffer((n, n), "int8")
    if n < 9:
        for r in range(2):
            for i, j in T.grid(n * (r == 0), n):
                Square[i, j] = X[i] + X[j]
        {reader}
                Y[0] += Square[i, i]
    else:
        Y[0] = -X[0]"""
    kernel = tvmlite.build(script('x: T.handle, Y: T.Buffer((1,), "int8")', body))
    for n, expected in [(3, 6), (1 << 30, -1)]:
        kernel(np.broadcast_to(np.int8(1), n), y := np.zeros(1, "int8"))
        assert y[0] == expected


def test_each_piece_reports_its_own_assertion():
    body = "".join(f'\n for i in range(2):\n  assert {name}[i] > 0.0, "{name} is not positive"' for name in "AB")
    kernel, ones = tvmlite.build(script("A: T.Buffer((2,)), B: T.Buffer((2,))", body)), np.ones(2, "float32")
    for name, arguments in [("A", (-ones, -ones)), ("B", (ones, -ones))]:
        with pytest.raises(tvmlite.TVMError, match=f"{name} is not"):
            kernel(*arguments)


def test_padded_rows_pass_between_pieces():
    X = te.placeholder((40, 40), name="X")
    B = te.compute(X.shape, lambda i, j: X[i, j] * 2, name="B")
    sch = tvmlite.tir.Schedule(te.create_prim_func([X, te.compute(X.shape, lambda i, j: B[j, i], name="C")]))
    sch.storage_align("B", 0, 0, 16, 1)
    kernel, x = tvmlite.build(sch.mod), np.arange(1600, dtype="float32").reshape(40, 40)
    kernel(x, y := np.empty_like(x))
    kernel.with_constants(X=x)(z := np.empty_like(x))
    assert kernel.scratch_bytes == 40 * 49 * 4
    assert_array_equal([y, z], [2 * x.T] * 2)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_only_on_a_terminal(is_terminal, monkeypatch):
    class Stream(io.StringIO):
        def isatty(self):
            return is_terminal

    monkeypatch.setattr("tvmlite.progress._SILENT_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", stream := Stream())
    tvmlite.build(layers(1, 999))
    assert ("compiling" in stream.getvalue()) == is_terminal
