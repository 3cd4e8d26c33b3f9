import numpy as np
import pytest

from tvmlite.error import BuildError
from tvmlite.ir.verify import verify
from tvmlite.lowering.inline_calls import inline_calls
from tvmlite.script import from_source
from tvmlite.testing import interpret

MODULE = """
@I.ir_module
class Module:
    @T.prim_func
    def main(A: T.Buffer((2, 4), "int32"), B: T.Buffer((4,), "int32"), F: T.Buffer((4,), "float32")):
        %s

    @T.prim_func
    def add(x: T.handle, amount: T.int32):
        n = T.int32()
        X = T.match_buffer(x, (n,), "int32")
        for i in range(n):
            with T.block("add"):
                v = T.axis.S(n, i)
                X[v] += amount

    @T.prim_func
    def copy(X: T.Buffer((4,), "int32"), Y: T.Buffer((4,), "int32")):
        for i in T.parallel(4):
            Y[i] = X[3 - i]

    @T.prim_func
    def twice(X: T.Buffer((4,), "int32"), amount: T.int32):
        Module.add(X, amount); Module.add(X, amount)
"""


def run(body):
    func = inline_calls(from_source(MODULE % body), "main")
    verify(func)
    a, b = np.arange(8, dtype="int32").reshape(2, 4), np.ones(4, "int32")
    interpret(func, a, b, np.zeros(4, "float32"))
    return a.ravel().tolist(), b.tolist()


def test_sizes_come_from_the_buffer_and_scalars_are_read_once():
    assert run("Module.twice(B, B[0])")[1] == [3, 3, 3, 3]


def test_a_pointer_into_a_buffer():
    assert run("for r in range(2): Module.twice(T.address_of(A[r, 0]), r)")[0] == [0, 1, 2, 3, 6, 7, 8, 9]
    assert run("Module.copy(A.data, A.access_ptr('w', offset=4))")[0] == [0, 1, 2, 3, 3, 2, 1, 0]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("Module.main(A, B, F)", "main -> main"),
        ("Module.add(B)", "1 argument"),
        ("Module.add(F, 1)", "float32"),
        ("Module.add(B, 1.5)", "float32"),
        ("Module.add(1, 1)", "pass a buffer"),
        ("Module.add(A, 1)", "nothing gives n"),
        ("Module.twice(T.address_of(B[1]), 1)", "too small"),
        ("Module.copy(B, B)", "same memory"),
    ],
)
def test_a_call_that_does_not_fit_is_refused(body, cause):
    with pytest.raises(BuildError, match=cause):
        run(body)
