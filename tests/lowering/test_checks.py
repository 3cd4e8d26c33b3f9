"""Mistakes that `build` finds before anything runs."""

import numpy as np
import pytest
from programs import script

import tvmlite


def test_a_certain_access_out_of_bounds_is_refused_with_its_index():
    with pytest.raises(tvmlite.TVMError, match=r"i=7 reads A\[8\], but A has shape \[8\]"):
        tvmlite.build(script("A: T.Buffer((8,)), B: T.Buffer((8,))", "\n for i in range(8):\n  B[i] = A[i + 1]"))


def test_a_guarded_access_is_in_bounds():
    body = "\n for i in range(8):\n  B[i] = T.if_then_else(i < 7, A[i + 1], 0.0)"
    tvmlite.build(script("A: T.Buffer((8,)), B: T.Buffer((8,))", body))(
        np.ones(8, "float32"), b := np.empty(8, "float32")
    )
    np.testing.assert_array_equal(b, [1] * 7 + [0])


def test_an_init_with_no_reduce_axis_is_warned_about():
    body = """
    for i, k in T.grid(4, 4):
        with T.block("S"):
            vi, vk = T.axis.remap("SS", [i, k])
            with T.init():
                S[vi] = 0.0
            S[vi] += A[vi, vk]
    """
    with pytest.warns(UserWarning, match="block S has a T.init but no reduce axis"):
        tvmlite.build(script("A: T.Buffer((4, 4)), S: T.Buffer((4,))", body))


COUNTS = 'At: T.Buffer((64,), "int32"), Counts: T.Buffer((64, 4), "int32")'


def test_an_update_on_threads_of_an_element_that_data_chooses_is_warned_about():
    with pytest.warns(UserWarning, match="loop i is parallel.*Counts"):
        tvmlite.build(script(COUNTS, "\n for i in T.parallel(64): Counts[0, At[i]] += 1"))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("store", ["Counts[i, At[i]] += 1", "Counts[At[i], 0] = i"], ids=["own row", "scatter"])
def test_other_indices_from_data_are_believed(store):
    at, counts = np.arange(64, dtype="int32") % (4 if "+=" in store else 64), np.zeros((64, 4), "int32")
    tvmlite.build(script(COUNTS, f"\n for i in T.parallel(64): {store}"))(at, counts)
    assert counts.sum() == (64 if "+=" in store else at.sum())
