import math
import textwrap

import numpy as np
import pytest

from tvmlite.script import from_source
from tvmlite.testing import ExecutionError, interpret

A_AND_B = 'A: T.Buffer((4,), "float32"), B: T.Buffer((4,), "float32")'
TEMPORARY = 'X = T.alloc_buffer((4,), "float32")\n'
LOOPS = {
    "parallel": "T.parallel(4)",
    "vectorized": "T.vectorized(4)",
    "threads": 'T.thread_binding(4, thread="threadIdx.x")',
    "blocks": 'T.thread_binding(4, thread="blockIdx.x")',
}


def function(body, parameters=A_AND_B):
    return from_source(f"@T.prim_func\ndef main({parameters}):\n{textwrap.indent(body, '    ')}\n")


def run(body):
    a, b = np.array([1, 2, 3, 4], "float32"), np.zeros(4, "float32")
    interpret(function(body), a, b)
    return b.tolist()


def evaluated(formula, a, b, result=None):
    out = np.zeros(len(a), result or a.dtype)
    types = {"A": a.dtype, "B": b.dtype, "C": out.dtype}
    parameters = ", ".join(f'{name}: T.Buffer(({len(a)},), "{dtype}")' for name, dtype in types.items())
    interpret(function(f"for i in range({len(a)}):\n  C[i] = {formula.format('A[i]', 'B[i]')}", parameters), a, b, out)
    return out


def all_pairs(values, dtype):
    values = np.array(values).astype(dtype)
    return np.repeat(values, len(values)), np.tile(values, len(values))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"])
def test_integers_behave_as_numpy(dtype):
    a, b = all_pairs([0, 1, -1, 2, 7, -7, 8, 33, 64, np.iinfo(dtype).max // 2 + 1, np.iinfo(dtype).min], dtype)
    with np.errstate(all="ignore"):
        for operator in ["+", "-", "*", "//", "%", "<<", ">>", "&", "|", "^", "+ ~", "<"]:
            expected = eval(f"a {operator} b").astype(dtype)
            np.testing.assert_array_equal(evaluated(f"{{}} {operator} {{}}", a, b), expected, operator)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_floats_behave_as_numpy(dtype):
    a, b = all_pairs([0, 0.1, -1.5, 2.5, 3, 60000, math.inf, -math.inf, math.nan], dtype)
    with np.errstate(all="ignore"):
        expected = {
            "{} + {}": a + b,
            "{0} * {1} - {0}": a * b - a,
            "{} / {}": a / b,
            "{} // {}": a // b,
            "{} % {}": a % b,
            "T.max({}, {})": np.maximum(a, b),
            "T.min({}, {})": np.minimum(a, b),
            "T.round({})": np.rint(a),
            "T.sqrt({})": np.sqrt(a),
        }
    for formula, values in expected.items():
        np.testing.assert_array_equal(evaluated(formula, a, b), values, formula)


def test_casts_saturate_and_truncating_division_rounds_to_zero():
    a = np.array([math.nan, 300, -300, -1.9, math.inf], "float32")
    assert evaluated('T.Cast("int8", {})', a, a, "int8").tolist() == [0, 127, -128, -1, 127]
    a, b = np.array([7, -7, 7, 5], "int32"), np.array([2, 2, -2, 0], "int32")
    assert evaluated("T.truncdiv({}, {})", a, b).tolist() == [3, -3, -3, 0]
    assert evaluated("T.truncmod({}, {})", a, b).tolist() == [1, -1, 1, 0]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("B[0:4] = A[T.Ramp(3, -1, 4)] * T.Broadcast(T.float32(2), 4)", [8, 6, 4, 2]),
        ("B[0:4] = A[0:4]\nB[1:4] = B[0:3]", [1, 1, 2, 3]),
        ("B[0:4] = T.if_then_else(T.Ramp(0, 1, 4) < 2, A[T.Ramp(2, 1, 4)], T.float32(9))", [3, 4, 9, 9]),
        ("while B[0] < 10:\n  x: T.float32 = A[2]\n  B[0] = B[0] + x", [12, 0, 0, 0]),
        ('V = T.decl_buffer((2, 2), "float32", data=A.data)\nB[0] = V[1, 0]', [3, 0, 0, 0]),
        ('V = T.decl_buffer((1,), "float32x4", data=A.data)\nB[0:4] = V[0]', [1, 2, 3, 4]),
        ('V = T.decl_buffer((16,), "uint8", data=A.data)\nB[0] = V[3]\nV[3] = 64\nB[1] = A[0]', [63, 4, 0, 0]),
        ('p = T.allocate([2], "float32")\nV = T.decl_buffer((2,), data=p)\nV[1] = A[3]\nB[0] = V[1]', [4, 0, 0, 0]),
        ("for i in range(4):\n  if i < 3 and A[i + 1] > 2:\n    B[i] = 1\n  else:\n    B[i] = 2", [2, 1, 1, 2]),
        (TEMPORARY + "B[0] = X[0] + 1\nB[0] = T.Select(A[0] > 0, A[1], X[1])", [2, 0, 0, 0]),
    ],
)
def test_statements(body, expected):
    assert run(body) == expected


def test_windows_bind_their_strides_and_offset():
    body = """\
for i in range(2):
  with T.block("w"):
    s = T.int32()
    W = T.match_buffer(A[i, 1:3, 2:4], (2, 2), "int32", strides=[s, 1], offset_factor=1)
    W[1, 0] = s * 100 + W.elem_offset"""
    a = np.zeros((2, 3, 5), "int32")
    interpret(function(body, 'A: T.Buffer((2, 3, 5), "int32")'), a)
    assert a[:, 2, 2].tolist() == [507, 522] and np.count_nonzero(a) == 2


def test_symbolic_strided_and_scalar_parameters():
    body = """\
n, s = T.int32(), T.int32()
A = T.match_buffer(a, (n,), "float32", strides=[s])
for i in range(n):
  A[i] = A[i] * scale + s"""
    a = np.arange(6, dtype="float32")
    interpret(function(body, "a: T.handle, scale: T.float32"), a[::2], 10)
    assert a.tolist() == [2, 1, 22, 3, 42, 5]


def test_bad_arguments():
    func, a = function("B[0] = A[0]"), np.ones(4, "float32")
    with pytest.raises(TypeError, match=r"2 argument\(s\) \(A, B\)"):
        interpret(func, a)
    with pytest.raises(TypeError, match="B holds float32"):
        interpret(func, a, np.ones(4))
    with pytest.raises(ValueError, match=r"B.shape\[0\] must be 4, but is 3"):
        interpret(func, a, a[:3])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("for i in range(4):\n  B[i] = A[i + 1]", r"read of A\[4\] is out of bounds"),
        ("for i in range(4):\n  B[i - 1] = A[i]", r"write of B\[-1\] is out of bounds"),
        ("for i in range(4):\n  B[i] = T.Select(i < 3, A[i + 1], A[i])", r"A\[4\] is out of bounds"),
        ('V = T.decl_buffer((8,), "float32", data=A.data)\nB[0] = V[4]', r"V\[4\] is out of bounds"),
        ('with T.block("w"):\n  W = T.match_buffer(A[1:3], (2,))\n  B[0] = W[2]', r"W\[2\] is out of bounds"),
        (TEMPORARY + "X[0] = 1\nB[2] = X[0] + X[1]", r"X\[1\] is read while still unwritten.*B\[2\]"),
        (TEMPORARY + "X[0] = 0\nB[2] = X[0] * X[1]", "unwritten"),  # it may be a NaN
        (TEMPORARY + "X[0] = 1\nB[2] = T.int32(X[0]) * T.int32(X[1])", "unwritten"),
        (TEMPORARY + "if X[0] > 0:\n  B[0] = 1", "unwritten; the condition"),
        (TEMPORARY + 'B[0] = A[T.Cast("int32", X[0])]', "unwritten; an index of A"),
        ('assert A[0] > 1, "too small"\nB[0] = 1', "too small"),
        ('B[0] = T.call_extern("float32", "cbrtf", A[0])', "opaque call.*cbrtf"),
    ],
)
def test_faults(body, message):
    with pytest.raises(ExecutionError, match=message):
        run(body)


def test_zero_times_an_unwritten_integer_is_zero():
    assert run(TEMPORARY + "X[0] = 0\nB[2] = T.int32(X[0]) * T.int32(X[1]) + 5")[2] == 5


@pytest.mark.parametrize("loop", LOOPS.values(), ids=LOOPS)
@pytest.mark.parametrize(
    "body",
    [
        "for i in {}:\n  B[0] = A[i]",
        "for i in {}:\n  B[i] = B[T.max(i - 1, 0)] + 1",
        "for i in {}:\n  B[i] = B[T.min(i + 1, 3)] + 1",
        "for i in {}:\n  B[0] = B[0] * 2 + A[i]",
        "for i in {}:\n  A[0] = A[0] + 1\n  B[i] = A[0]",
        "for i in {}:\n  A[0] = i\n  B[i] = A[0]\nA[0] = 0",
        "for i in {}:\n  B[0] = B[0] + A[i]\n  B[0] = B[0] * 2",
        TEMPORARY + "for i in {}:\n  X[0] = A[i]\nB[0] = X[0]",
        TEMPORARY + "X[0] = 1\nfor i in {}:\n  B[i] = X[0]\n  X[0] = A[i]",
    ],
)
def test_races(loop, body):
    run(body.format("range(4)"))
    with pytest.raises(ExecutionError, match=r"race in the .* loop i: .*[ABX]\[\d\]"):
        run(body.format(loop))


@pytest.mark.parametrize("loop", LOOPS.values(), ids=LOOPS)
@pytest.mark.parametrize(
    "body",
    [
        "for i in {}:\n  B[i] = B[i] + A[3 - i]",
        TEMPORARY + "for i in {}:\n  X[0] = 0\n  for k in range(4):\n    X[0] = X[0] + A[k] * i\n  B[i] = X[0]",
        TEMPORARY + "X[0:4] = A[0:4]\nfor i in {}:\n  B[i] = X[3 - i]\n  X[i] = 0\n  B[i] = A[i]",
    ],
)
def test_no_race(loop, body):
    assert run(body.format(loop)) == run(body.format("range(4)"))


def reduction(loop, init, update):
    lines = ['with T.block("B"):', "  k = T.axis.reduce(4, i)", "  with T.init():", f"    {init}"]
    return f"for i in {loop}:\n" + textwrap.indent("\n".join([*lines, textwrap.indent(update, "  ")]), "  ")


@pytest.mark.parametrize("kind", LOOPS)
def test_only_lanes_and_threads_may_share_a_reduction(kind):
    body = reduction(LOOPS[kind], "B[0] = 5", "B[0] = A[k] + B[0] + 1")
    if kind in ("vectorized", "threads"):
        assert run(body) == [19, 0, 0, 0]
    else:
        with pytest.raises(ExecutionError, match="race"):
            run(body)


def test_an_argmax_across_lanes_must_break_ties_by_index():
    update = "wins: T.bool = {}\nB[0] = T.Select(wins, k, B[0])\nB[1] = T.Select(wins, A[k], B[1])"
    body = reduction(LOOPS["vectorized"], "B[0] = -1; B[1] = 0", update)
    assert run(body.format("A[k] > B[1] or (A[k] == B[1] and k < B[0])")) == [3, 4, 0, 0]
    with pytest.raises(ExecutionError, match="race"):
        run(body.format("A[k] > B[1]"))


def test_a_cooperative_fetch_just_runs():
    threads = LOOPS["threads"]
    assert run(f"{TEMPORARY}for i in {threads}:\n  for j in {threads}:\n    X[j] = A[j]\n  B[i] = X[3 - i]") == [
        4,
        3,
        2,
        1,
    ]


@pytest.mark.parametrize(("factor", "offset"), [("", ""), (", offset_factor=1", ", elem_offset=W.elem_offset")])
def test_a_view_of_a_window_starts_where_the_window_does(factor, offset):
    window, view = f"W = T.match_buffer(B[2:4], (2,){factor})", f"V = T.decl_buffer((2,), data=W.data{offset})"
    assert run(f'with T.block("b"):\n  {window}\n  {view}\n  V[1] = 7.0') == [0, 0, 0, 7]
