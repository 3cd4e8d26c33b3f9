"""`check_bounds`, and the checks of sizes that every kernel makes."""

import numpy as np
import pytest
from programs import matmul, script

import tvmlite

PARAMETERS = 'A: T.Buffer((3, 4)), I: T.Buffer((4,), "int32"), Y: T.Buffer((4,))'
WINDOW = """for i in range(4):
  with T.block("Y"):
   W = T.match_buffer(A[1, I[i] : I[i] + 1], (1,))
   Y[i] = W[0]"""
BINDING = """for i in range(4):
  with T.block("Y"):
   v = T.axis.spatial(4, I[I[i]])
   Y[v] = 1.0"""


@pytest.mark.parametrize(
    ("body", "place"),
    [
        ("for i in range(4): Y[i] = A[1, I[i]]", "axis 1 of A"),
        ("for i in T.vectorized(4): Y[i] = A[1, I[i]]", "axis 1 of A"),
        ("for i in T.parallel(4): Y[I[i]] = 1.0", "axis 0 of Y"),
        ("for i in range(4): Y[i] = A[1, I[I[i]]]", "axis 0 of I"),
        ("for i in range(4): Y[i] = T.if_then_else(A[0, I[i]] > 0.0, A[1, I[i]], 0.0)", "axis 1 of A"),
        ("Y[0:4] = A[1, I[0:4]]", "axis 1 of A"),
        (
            "n = T.alloc_buffer((1,), 'int32')\n n[0] = 0\n while n[0] < 4 and Y[I[n[0]]] < 9.0: n[0] += 1",
            "axis 0 of Y",
        ),
        (WINDOW, "axis 1 of A"),
        (BINDING, "axis 0 of I"),
    ],
)
def test_a_stray_index_is_named_with_its_buffer(body, place):
    kernel = tvmlite.build(script(PARAMETERS, f"\n {body}"), check_bounds=True)
    a, memory = np.ones((3, 4), "float32"), np.zeros(12, "float32")
    kernel(a, np.int32([3, 2, 1, 0]), memory[4:8])
    for stray in (4, -1, 2**31 - 1):
        with pytest.raises(IndexError, match=f"index {stray} on {place}"):
            kernel(a, np.int32([0, 1, stray, 3]), memory[4:8])
    assert not memory[:4].any() and not memory[8:].any()


def test_a_load_that_is_not_evaluated_is_not_checked():
    body = "\n for i in range(4): Y[i] = T.if_then_else(I[i] < 4, A[0, I[i]], 7.0)"
    kernel = tvmlite.build(script(PARAMETERS, body), check_bounds=True)
    kernel(np.ones((3, 4), "float32"), np.int32([0, 99, 3, 4]), y := np.zeros(4, "float32"))
    assert y.tolist() == [1, 7, 1, 7]


def test_what_is_proved_safe_pays_nothing():
    mod = tvmlite.autoschedule(matmul(13, 50, 9)).mod
    assert tvmlite.lower(mod, check_bounds=True).script() == tvmlite.lower(mod).script()


@pytest.mark.parametrize(
    ("index", "holds"),
    [
        ("i", lambda m, n: m <= n),
        ("2 * i + 1", lambda m, n: 2 * m <= n),
        ("i // 3", lambda m, n: m <= 3 * n),
        ("n - 1 - i % 2", lambda m, n: min(m, 2) <= n),
        ("T.min(i, n - 1)", lambda m, n: n > 0 or m == 0),
    ],
)
def test_sizes_are_checked_exactly_at_every_call(index, holds):
    body = f"""
    m, n = T.int32(), T.int32()
    X = T.match_buffer(x, (n,))
    Y = T.match_buffer(y, (m,))
    for i in range(m):
        Y[i] = X[{index}]"""
    kernel = tvmlite.build(script("x: T.handle, y: T.handle", body))
    for m, n in np.ndindex(8, 8):
        x, y = np.ones(n, "float32"), np.zeros(m, "float32")
        if holds(m, n):
            kernel(x, y)
        else:
            with pytest.raises(IndexError, match=rf"read outside X.*n = {n}, m = {m}"):
                kernel(x, y)
        assert (y == holds(m, n)).all()


def test_like_nests_name_their_own_buffers():
    body = "".join(f"\n for i in range({n}): {name}[i] = 1.0" for name, n in ["Am", "Bn"])
    kernel = tvmlite.build(script("A: T.Buffer((4,)), B: T.Buffer((4,)), m: T.int32, n: T.int32", body))
    with pytest.raises(IndexError, match="write outside B"):
        kernel(*np.zeros((2, 4), "float32"), 4, 5)


def test_checks_survive_binding_and_export(tmp_path):
    body = "\n S = T.alloc_buffer((999,))\n for i in range(999): S[i] = A[0, 0]\n for i in range(4): Y[i] = S[I[i]]"
    library, a = tvmlite.build(script(PARAMETERS, body), check_bounds=True), np.ones((3, 4), "float32")
    library.export_library(tmp_path / "checked.o")
    for kernel in (library, tvmlite.runtime.load_module(tmp_path / "checked.o")):
        with pytest.raises(IndexError, match="index 999 on axis 0 of S"):
            kernel.with_constants(A=a)(np.int32([0, 999, 0, 0]), np.zeros(4, "float32"))
