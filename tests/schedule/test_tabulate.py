"""A table gives exactly what the formula gives, for every bit pattern."""

import numpy as np
import pytest
from programs import check

import tvmlite
from tvmlite import te, tir


def formula(dtype, size, define):
    A = te.placeholder((size,), dtype, name="A")
    return te.create_prim_func([A, te.compute((size,), lambda i: define(A, i), name="B")])


def curve(A, i):
    x = A[i].astype("float32")
    return te.exp(te.log(x) * 0.45) - x


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "float16"])
def test_every_value_is_looked_up_right(dtype):
    values = np.arange(1 << 16).astype(f"u{np.dtype(dtype).itemsize}").view(dtype)
    sch = tir.Schedule(func := formula(dtype, values.size, curve))
    assert sch.get(sch.tabulate("B")).name_hint == "B_table"
    results = np.empty((2, values.size), "float32")
    for mod, result in zip((func, sch.mod), results, strict=True):
        tvmlite.build(mod)(values, result)
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize(
    ("dtype", "define"),
    [("int32", curve), ("int8", lambda A, i: A[i] + i), ("int8", lambda A, i: A[i] * A[4 - i])],
    ids=["wide", "an axis", "two elements"],
)
def test_anything_else_is_refused(dtype, define):
    with pytest.raises(tir.ScheduleError, match="one element of 8 or 16 bits"):
        tir.Schedule(formula(dtype, 5, define)).tabulate("B")


@pytest.mark.parametrize(("size", "has_table"), [(100, False), (5000, True)])
def test_autoschedule_makes_a_table_only_for_many_elements(size, has_table):
    sch = tvmlite.autoschedule(func := formula("uint8", size, lambda A, i: te.tanh(te.exp(A[i] * -0.01))))
    assert ("B_table" in sch.mod.script()) == has_table
    check(func, sch)
