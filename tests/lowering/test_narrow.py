"""A lowered function is easy to read, and still the same program."""

import numpy as np
from programs import matmul, script

import tvmlite
from tvmlite import tir
from tvmlite.ir import assert_structural_equal
from tvmlite.lowering.narrow import narrow_offsets
from tvmlite.script import from_source


def test_small_buffers_have_plain_offsets():
    sch = tir.Schedule(matmul(6, 8, 5))
    sch.split(sch.get_loops("C")[1], [None, 3])
    func = narrow_offsets(tvmlite.lower(sch.mod)["main"])
    assert "int64" not in func.script()
    assert_structural_equal(from_source(func.script()), func)
    a, b = np.arange(30, dtype="float32").reshape(6, 5), np.arange(40, dtype="float32").reshape(5, 8)
    tvmlite.build(func)(a, b, c := np.zeros((6, 8), "float32"))
    np.testing.assert_array_equal(c, a @ b)


def test_a_large_buffer_keeps_its_wide_offsets_but_not_the_casts_of_constants():
    body = "\n for i in range(100000):\n  A[i, 1] = 1"
    func = narrow_offsets(tvmlite.lower(script('A: T.Buffer((100000, 100000), "int8")', body))["main"])
    assert '[T.Cast("int64", i) * 100000 + 1]' in func.script()
    assert_structural_equal(from_source(func.script()), func)
