import subprocess
import sys

import numpy as np
import pytest

from tvmlite.script import from_source
from tvmlite.testing import ExecutionError, assert_allclose, assert_equivalent

GATHER = """
@T.prim_func
def main(a: T.handle, J: T.Buffer((6,), "int32"), b: T.handle):
    n = T.int32()
    A = T.match_buffer(a, (3, n), "float32")
    B = T.match_buffer(b, (6, n), "float32")
    for i, j in T.grid(6, n):
        B[i, j] = T.log(A[J[i], j])
"""


def check(old, new, **options):
    assert_equivalent(from_source(GATHER), from_source(GATHER.replace(old, new)), **{"build": False, **options})


def test_inputs_are_safe_as_indices():
    check("i, j in T.grid(6, n)", "j, i in T.grid(n, 6)")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("J[i]", "J[0]", r"B\[\d, \d\] is .* in the original"),
        ("T.grid(6, n)", "T.grid(6, n // 4 * 4)", r"B\[0, [456]\]"),
        ("T.grid(6, n)", "T.grid(6, n + 1)", "fails when interpreted.*out of bounds"),
        ('(6,), "int32"', '(6,), "int64"', "parameters differ"),
    ],
)
def test_differences_are_named(old, new, message):
    with pytest.raises(AssertionError, match=message):
        check(old, new)


def test_sizes_and_inputs_can_be_given():
    check("T.grid(6, n)", "T.grid(6, n // 4 * 4)", sizes={"n": 8})
    inputs = [np.ones((3, 2), "float32") * 2, np.zeros(6, "int32"), np.zeros((6, 2), "float32")]
    check("J[i]", "J[0]", inputs=inputs)
    assert not inputs[2].any()
    with pytest.raises(ValueError, match="no size 'm'"):
        check("", "", sizes={"m": 8})


def test_a_fault_in_the_original_is_not_blamed_on_the_new_function():
    with pytest.raises(ExecutionError, match="out of bounds"):
        assert_equivalent(from_source(GATHER.replace("J[i]", "i")), from_source(GATHER), build=False)


def test_assert_allclose_does_not_broadcast():
    assert_allclose([1.0, 2.0], [1.0, 2.0 + 1e-8])
    for wrong in ([1.0, 1.1], 1.0):
        with pytest.raises(AssertionError):
            assert_allclose([1.0, 1.0], wrong)


def test_hypothesis_is_optional():
    subprocess.run(
        [sys.executable, "-c", "import sys, tvmlite.testing; assert 'hypothesis' not in sys.modules"], check=True
    )


def test_bfloat16_is_compared_as_numbers():
    def shifted(amount):
        signature = 'A: T.Buffer((8,), "bfloat16"), B: T.Buffer((8,), "bfloat16")'
        return from_source(
            f"@T.prim_func\ndef main({signature}):\n    for i in range(8):\n        B[i] = A[i] + T.bfloat16({amount})"
        )

    assert_equivalent(shifted(8), shifted(8.0625))
    with pytest.raises(AssertionError, match=r"B\[0\] is \d+\.0 "):
        assert_equivalent(shifted(8), shifted(12))
