"""Arithmetic on a plain scalar parameter wraps, and an offset still leaves its indices affine."""

import numpy as np
import pytest
from programs import script

import tvmlite
from tvmlite import testing, tir
from tvmlite.arith.parameters import plain_parameters

PARAMETERS = 'A: T.Buffer(64, "int32"), Y: T.Buffer(16, "int32"), p: T.int32, q: T.int32'
LOW, HIGH = -(2**31), 2**31 - 1


@pytest.mark.parametrize("loop", ["range", "T.vectorized"])
@pytest.mark.parametrize(
    ("value", "p", "q"),
    [
        ("A[p * 14 % 7 + i]", 2**30 + 5, 0),
        ("A[p + q + i]", LOW + 3, LOW),
        ("A[p * 4 + i]", 2**30 + 1, 0),
        ("A[(p + 7 * i) % 7]", HIGH - 20, 0),
        ("A[(T.int64(p + i) + 7) % 7]", HIGH - 5, 0),
        ("T.if_then_else(p + i >= p, 1, 2)", HIGH - 5, 0),
        ("T.if_then_else(p > 0 and p + i > 0, 1, 2)", HIGH - 5, 0),
    ],
)
def test_the_kernel_wraps_as_the_interpreter_does(value, p, q, loop):
    func = script(PARAMETERS, f"\n for i in {loop}(16):\n  Y[i] = {value}")
    a, (got, expected) = np.arange(64, dtype="int32"), np.zeros((2, 16), "int32")
    testing.interpret(func, a, expected, p, q)
    tvmlite.build(func)(a, got, p, q)
    np.testing.assert_array_equal(got, expected)


def test_a_count_is_trusted_like_a_size():
    func = script(PARAMETERS, "\n n = p * 4\n for i in range(n):\n  for j in range(q % 3):\n   Y[i] = A[q + j]")
    assert [var.name for var in plain_parameters(func)] == ["q"]


@pytest.mark.parametrize("offset", ["p", "p + q", "p * 4"])
def test_a_stencil_at_an_offset_is_scheduled_and_read_in_whole_vectors(offset):
    func = script(
        'A: T.Buffer(64, "int32"), Y: T.Buffer(64, "int32"), p: T.int32, q: T.int32',
        f"""
        B = T.alloc_buffer(64, "int32")
        for i in range(64):
            with T.block("B"):
                v = T.axis.spatial(64, i)
                B[v] = A[v] * 2
        for i in range(16):
            with T.block("Y"):
                v = T.axis.spatial(16, i)
                Y[{offset} + v] = B[{offset} + v] + B[{offset} + v + 1]
        """,
    )
    sch = tir.Schedule(func)
    outer, inner = sch.split(sch.get_loops("Y")[0], [None, 8])
    sch.vectorize(inner)
    assert "masked.gather" not in (text := tvmlite.build(sch.mod).get_source()) and "masked.scatter" not in text
    sch.compute_at("B", outer)
    sch.parallel(outer)
    assert int(sch.get(sch.get_loops("B")[1]).extent) == 9
    a, (got, expected) = np.arange(64, dtype="int32"), np.zeros((2, 64), "int32")
    testing.interpret(func, a, expected, 3, 2)
    tvmlite.build(sch.mod)(a, got, 3, 2)
    np.testing.assert_array_equal(got, expected)
