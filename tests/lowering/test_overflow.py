"""Sizes that fit in 32 bits, in extents that do not."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from programs import schedule, script

import tvmlite

HEAD = """
    m, n, s0, s1 = T.int32(), T.int32(), T.int32(), T.int32()
    A = T.match_buffer(a, (m, n), "int32", strides=(s0, s1))
"""
PARAMETERS = 'a: T.handle, B: T.Buffer((), "int32")'


def run(kernel, m, n):
    """The kernel's result for an array of ones that takes no memory."""
    kernel(as_strided(np.ones(1, "int32"), (m, n), (0, 0)), total := np.zeros((), "int32"))
    return total


@pytest.mark.parametrize(
    ("step", "shape", "culprit"),
    [
        (lambda sch, i, j: sch.fuse(i, j), (50021, 43003), r"[mn] \* [mn]"),
        (lambda sch, i, j: sch.split(j, [None, 64]), (1, 2**31 - 1), r"n \+ 63"),
    ],
    ids=["fuse", "split"],
)
def test_an_extent_that_would_wrap_is_an_error(step, shape, culprit):
    body = """
    for i, j in T.grid(m, n):
        with T.block("B"):
            vi, vj = T.axis.remap("RR", [i, j])
            B[()] += A[vi, vj]
    """
    sch = schedule(script(PARAMETERS, HEAD + body))
    step(sch, *sch.get_loops("B"))
    kernel = tvmlite.build(sch.mod)
    assert run(kernel, 7, 100) == 700
    with pytest.raises(tvmlite.TVMError, match=f"{culprit}, in the range of a loop, does not fit in an int32"):
        run(kernel, *shape)


def test_a_branch_that_is_not_taken_is_not_checked():
    body = """
    if m < 100:
        for i in range(m * m):
            B[()] += A[0, 0]
    """
    kernel = tvmlite.build(script(PARAMETERS, HEAD + body))
    assert (run(kernel, 9, 1), run(kernel, 100_000, 1)) == (81, 0)
