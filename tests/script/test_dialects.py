"""Every spelling parses, prints as Python, and parses back."""

# ruff: noqa: E501  (one script a line)

import ast
import textwrap

import numpy as np
import pytest

from tvmlite import build
from tvmlite.ir import assert_structural_equal
from tvmlite.script import from_source
from tvmlite.testing import interpret

HEAD = 'def f(A: T.Buffer((16, 16), "float32"), B: T.Buffer((16, 16), "float32"), X: T.Buffer((16,), "int32"), n: T.int32):\n'


def function(body, before=""):
    return from_source(f"{before}\n@T.prim_func\n{HEAD}{textwrap.indent(textwrap.dedent(body), '    ')}\n")


def assert_round_trips(node, map_free_vars=False):
    text = node.script()
    ast.parse(text)
    assert_structural_equal(from_source(text), node, map_free_vars)
    assert from_source(text).script() == text


SAME = [
    ("m = T.allocate([2, 2], 'int32', 'local')\nm[0, 1] = 1\nT.evaluate(m)", "m = T.decl_buffer((2, 2), 'int32', scope='local')\nm[0, 1] = 1\nT.evaluate(m.data)"),
    ("c = T.allocate_const([7, 8], 'int32', [2, 1])\nX[0] = c[1, 0]", "C = T.decl_buffer((2, 1), 'int32')\nC[0, 0] = 7\nC[1, 0] = 8\nX[0] = C[1, 0]"),
    ("C = T.alloc_buffer((2, 3, 4), strides=[2])", "C = T.alloc_buffer((2, 3, 4), strides=[24, 8, 2])"),
    ("with T.block('b'):\n  W = T.match_buffer(A[0:4, 0:4], (4, 4), strides=[1])", "with T.block('b'):\n  W = T.match_buffer(A[0:4, 0:4], (4, 4), strides=['s', 1])"),
    ("C = T.alloc_local((4,), annotations={})", "C = T.alloc_buffer((4,), scope='local')"),
    ("V = A.view(256)\nV[1] = 0", "V = T.decl_buffer(256, data=A.data)\nV[1] = 0"),
    ("A[0, n:n + 7:2] = B[1, ::4]", "A[0, T.Ramp(n, 2, 4)] = B[1, T.Ramp(0, 4, 4)]"),
    ("for i in reversed(range(2, 10, 3)):\n  X[i] = 0", "for i in range(8, -1, -3):\n  X[i] = 0"),
    ("with T.Assert(n > 0, 'no'):\n  X[0] = 1", "assert n > 0, ('RuntimeError', ['n', 'o'])\nX[0] = 1"),
    ("T.attr({'key': 1})\nX[0] = 1", "with T.attr(0, 'key', 1):\n  X[0] = 1"),
    ("T.attr(T.iter_var(n, None, 'DataPar', ''), 'key', 1)\nX[0] = 1", "T.attr('n', 'key', 1)\nX[0] = 1"),
    ("T.realize(X[0:16], '')\nT.prefetch(X, [])\nX[0] = 1", "X[0] = 1"),
    ("T.func_attr({'x': float('nan')})", "T.func_attr({'x': T.float32('nan')})"),
    ("s: T.float32\nif n:\n  s = 1\nA[0, 0] = s", "s = T.decl_buffer((), scope='local')\nif n:\n  s[()] = 1\nA[0, 0] = s[()]"),
    ("p = X.data\nT.evaluate(p)", "T.evaluate(X.data)"),
    ("c = T.allocate_const([7], 'int32', [1])\nT.evaluate(c)", "C = T.decl_buffer(1, 'int32')\nC[0] = 7\nT.evaluate(C.data)"),
    ("with T.block('b'):\n  u = T.axis.S(4, n)\n  v = T.axis.S(5, u + 1)", "with T.block('b'):\n  u = T.axis.S(4, n)\n  v = T.axis.S(5, n + 1)"),
    ("v = T.bind(n + 1)\nX[0] = v", "with T.LetStmt(n + 1) as v:\n  X[0] = v"),
    ("v: T.let = n + 1\nX[0] = v", "v = T.var('int32')\nwith T.let(v, n + 1):\n  X[0] = v"),
    ("v = T.int32()\nX[0] = T.Let(v * v, where={v: n + 1})", "X[0] = (n + 1) * (n + 1)"),
    ("v = T.meta_var(n + 1)\nX[0] = v", "X[0] = n + 1"),
    ("A[0, 0] = T.exp(B[0, 0], dtype='float32')", "A[0, 0] = T.call_intrin('float32', 'tir.exp', B[0, 0])"),
    ("X[0] = 1\nreturn", "X[0] = 1"),
    ("X[0] = 1\nT.evaluate(T.ret(0))", "X[0] = 1"),
    ("if n < 0:\n  X[0] = 1\n  return\nX[0] = 2", "if n < 0:\n  X[0] = 1\nelse:\n  X[0] = 2"),
    ("if False:\n  X[0] = undefined\nelse:\n  X[0] = 1", "X[0] = 1"),
    ("for *outer, k in T.grid(2, 3):\n  A[(*outer, k)] = 0", "for i, k in T.grid(2, 3):\n  A[i, k] = 0"),
    ("for index in T.grid(*A.shape):\n  A[index] = 0", "for i, k in T.grid(16, 16):\n  A[i, k] = 0"),
    ("X[0] = sum(X[i] for i in reversed(range(1, 3)))", "X[0] = X[2] + X[1]"),
    ("A[n, 0:4] = B[n, 4:8] * 2", "A[n, T.ramp(0, 1, 4)] = B.vload([n, 4], 'float32x4') * T.broadcast(2.0, 4)"),
    ("T.buffer_store(X, 1, [n])", "X[n] = 1"),
    ("t = T.env_thread('threadIdx.x')\nT.launch_thread(t, 4)\nX[t] = 0", "for t in T.thread_binding(4, 'threadIdx.x'):\n  X[t] = 0"),
    ("with T.launch_thread('blockIdx.x', 4) as t:\n  X[t] = 0", "for t in T.thread_binding(0, 4, thread='blockIdx.x'):\n  X[t] = 0"),
    ("T.evaluate(T.call_extern('f', A.data, dtype='int32'))", "T.call_extern('int32', 'f', A.data)"),
    ("T.evaluate(T.mma_fill(8, A.data, 0, dtype='float32'))", "T.mma_fill('float32', 8, A.data, 0)"),
    ("T.evaluate(T.tvm_fill_fragment(A.data, 16, 16, 16, 0, 0.0, dtype='handle'))", "T.tvm_fill_fragment(A.data, 16, 16, 16, 0, 0.0)"),
    ("X[0] = T.call_llvm_pure_intrin(T.llvm_lookup_intrinsic_id('llvm.ctpop'), T.uint32(1), n, dtype='int32')",
     "X[0] = T.call_llvm_pure_intrin('int32', 'llvm.ctpop', n)"),
    ("with T.block('b'):\n  T.reads([])\n  T.writes([X[0]])\n  X[0] = 1", "with T.sblock('b'):\n  T.writes(X[0])\n  X[0] = 1"),
]  # fmt: skip


@pytest.mark.parametrize(("one", "other"), SAME)
def test_two_spellings_mean_the_same(one, other):
    assert_structural_equal(function(one), function(other))
    assert_round_trips(function(one))


ROUND_TRIPS = [
    """
    s = T.int32()
    with T.block("a"):
        W = T.match_buffer(A[0, 0:4], (4,), strides=[s])
    with T.block("b"):
        W = T.match_buffer(B[0, 0:4], (4,), strides=[s])
    """,
    "T.evaluate(A.data)\nT.assume(n > 0)\nX[0] = T.undef()\nreturn n + 1",
    "T.ptx_mma('float16', 'm16n8k16', 'row', 'col', 'fp16', 'fp16', 'fp32', A.data, 0, B.data, 0, A.data, 0, False)",
    "T.ptx_ldmatrix('float16', False, 4, '.b16', A.data, 0, B.access_ptr('r'), n)\nT.ptx_commit_group()",
    "T.tvm_storage_sync('shared')\nT.call_packed('g', A, n)\nX[0] = T.call_pure_extern('int32', 'abs', n)",
    "X[0] = T.tvm_warp_shuffle(T.tvm_warp_activemask(), n, 0, 32, 32)",
    "X[0] = T.call_llvm_intrin('int32', 'llvm.umax', T.uint32(2), T.uint32(0), T.uint32(1))",
    "T.call_intrin('int8', 'no such\\n\"name', n)",
    "X[0:2] = T.Shuffle([X[0:4], X[4:8]], [7, 0])\nX[0:2] = T.vectorlow('int32x2', X[0:4])",
    "v = X[0:3]\nX[4:7] = v\np: T.handle('float32', 'global') = A.data\nV = T.decl_buffer((4,), data=p)\nV[0] = 1",
    "with T.attr(T.comm_reducer(lambda a, b: a + b, [T.float32(0)]), 'reduce_scope', T.reinterpret('handle', T.uint64(0))):\n  X[0] = 1",
    "with T.block('b'):\n  T.block_attr({'map': T.index_map(lambda i, j: (j, i // 2)), 'big': float('inf')})\n  X[0] = 1",
    "m = T.allocate([4], 'float32', 'local')\nV = T.buffer_decl([4], 'float32', data=m)\nV[0] = 1",
    "Z = T.alloc_buffer((), 'float32')\nwith T.block('z'):\n  v = T.axis.S(1, 0)\n  Z[()] = 0",
    "if n == 0:\n  X[0] = 0\nelif n == 1:\n  X[0] = 1\nelse:\n  while X[0] < 3:\n    X[0] += 1\nassert n > 0, 'no'",
    """
    for i, j in T.grid(T.int64(4), 4):
        with T.block("b"):
            vi = T.axis.S((1, 5), i + 1)
            vj = T.axis.scan(4, j)
            T.where(i < 3)
            s0 = T.int32(is_size_var=True)
            s1 = T.SizeVar("s1", "int32")
            W = T.match_buffer(A[vi : vi + 4, 0:4], (4, 4), strides=[s0, s1], offset_factor=16, scope="wmma.accumulator")
            T.tvm_store_matrix_sync(W.data, 16, 16, 16, W.elem_offset // 256, B.access_ptr("w"), s0, "row_major")
    """,
]


@pytest.mark.parametrize("body", ROUND_TRIPS)
def test_round_trip(body):
    assert_round_trips(function(body))


def test_int64_axes_keep_their_type():
    func = function("for i in range(T.int64(4)):\n  with T.block('b'):\n    v = T.axis.remap('S', [i])\n    X[v] = 0")
    axis = func.body.block.body.body.block.iter_vars[0]
    assert (axis.var.dtype, axis.dom.extent.dtype) == ("int64", "int64")


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_size_named_in_the_signature_is_the_one_declared_below(dtype):
    text = f'@T.prim_func\ndef f(A: T.Buffer(("n",)), B: T.Buffer((n,))):\n  n = T.{dtype}()\n  A[n - 1] = B[0]'
    func = from_source(text)
    assert func.buffers[0].shape[0].dtype == dtype
    assert_round_trips(func)


def test_a_function_that_is_not_well_formed_prints_as_one():
    func = from_source("@T.prim_func(check_well_formed=False)\ndef f(A: T.Buffer(4)):\n  k = T.int32()\n  A[k] = 0")
    assert_round_trips(func, map_free_vars=True)


def test_scalars_that_are_assigned_again_are_mutable():
    func = function("""
        total, count = 0, 0
        for i in range(10, 0, -3):
            if i != 4:
                total += i
                count = count + 1
        X[0], X[1] = total, count
        X[0], X[1] = X[1], X[0]
    """)
    a, x = np.zeros((16, 16), "float32"), np.zeros(16, "int32")
    interpret(func, a, a.copy(), x, 0)
    assert list(x[:2]) == [3, 18]
    assert_round_trips(func)


def test_macros_and_helpers_in_text():
    before = textwrap.dedent("""
        K = 2
        def twice(x):
            y = x * K
            return y
        @T.macro
        def fill(Y, count, *rest, value=1, **more):
            if count > 0:
                Y[count] = twice(value) + rest[0] + more["extra"]
                fill(Y, count - 1, 0, extra=0)
        @T.macro(hygienic=False)
        def clear():
            X[K] = 0
    """)
    expected = function("X[2] = n * 2 + 5 + 6\nX[1] = 2\nX[7] = 0")
    assert_structural_equal(function("K = 7\nfill(X, 2, 5, value=n, extra=6)\nclear()", before), expected)


def test_a_local_inline_updates_the_scalars_around_it():
    local = "s = 0\n@T.inline\ndef add(v):\n  s += v\n  return s\nadd(n)\nt = add(2)\nX[0] = t"
    a, x = np.zeros((16, 16), "float32"), np.zeros(16, "int32")
    interpret(function(local), a, a.copy(), x, 5)
    assert x[0] == 7


@pytest.mark.parametrize(
    ("body", "reads", "writes"),
    [
        ("B[v, 0] = A[v + 1, 0] + A[v - 1, 1]", "A[v - 1:v - 1 + 3, 0:2]", "B[v, 0]"),
        ("y = v; " + "y = y * y + y; " * 60 + "B[y, v] = 0", "", "B[0:16, v]"),
        ("B[v, 0] = A[X[v], 0]", "A[X[v], 0], X[v]", "B[v, 0]"),
        ("for k in range(8):\n      if k < 3:\n        B[v, k] = A[v, k * 2 + 1]", "A[v, 1:6]", "B[v, 0:3]"),
        ("for k in range(8):\n      if k < 3:\n        pass\n      else:\n        B[v, k] = 0", "", "B[v, 3:8]"),
    ],
)
def test_inferred_regions(body, reads, writes):
    text = function(f"for i in range(8):\n  with T.block('b'):\n    v = T.axis.S(8, i)\n    {body}").script()
    assert f"T.reads({reads})" in text
    assert f"T.writes({writes})" in text


PLAIN = f"@T.prim_func\n{HEAD}    for i in range(16):\n        X[i] = 4\n"
AROUND = '''"""Größe."""
from __future__ import annotations
import numpy as np, tvm.testing
from tvm.script import relax as R, tir as Tir
try:
    import torch
except ImportError:
    torch = None
FOUR: int = 2 * 2
data = np.eye(3) @ np.eye(3)

@pytest.mark.skip
def test_it(*, k={1, 2}):
    raise SystemExit

%s
if __name__ == "__main__":
    FOUR = 5
    print(f"{FOUR=:>{4}}")
'''


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("    ", "\t"),
        textwrap.indent(PLAIN, "  ").rstrip(),
        PLAIN.replace("X", "Größe").replace(" = 4", " = \\\n 4  # four"),
        f"import os\nos.remove('x')\n{PLAIN}print(f.script())\n",
        AROUND % PLAIN.replace("= 4", "= FOUR").replace("@T.", "@Tir."),
    ],
)
def test_files_as_people_save_them(text):
    assert_structural_equal(from_source(text), from_source(PLAIN))


def test_hostile_names_stay_text():
    from tvmlite.ir import IRModule
    from tvmlite.ir import stmt as s
    from tvmlite.ir.buffer import decl_buffer
    from tvmlite.ir.expr import Var
    from tvmlite.ir.function import PrimFunc

    for name in ['a"):\n import os #', "T", "lambda", "", "1", "Module", "\u202e\ud800", "ﬁ", "\\", "__debug__"]:
        buffer, handle, i = decl_buffer((4,), name=name), Var(name, "handle"), Var(name)
        loop = s.serial(i, 4, s.BufferStore(buffer, 0, (i,))).fresh(annotations={name: [name]})
        func = PrimFunc((handle,), loop, {handle: buffer}, {"global_symbol": name})
        assert_round_trips(func)
        assert len(from_source(IRModule({name: func, name + "?": func, name + "!": func}).script()).functions) == 3


def test_large_programs():
    block = "for i in range(16):\n  with T.block('b'):\n    v = T.axis.S(16, i)\n    X[v] = 1\n"
    assert function(block * 2000).script().count("T.block(") == 2001
    terms = function("X[0] = " + " + ".join(f"X[n + {k}]" for k in range(1, 1001)))
    assert_structural_equal(from_source(terms.script()), terms)


def test_a_size_may_be_a_formula_in_text():
    func = from_source('@T.prim_func\ndef f(A: T.Buffer(("(n + 31) // 32 * 32",)), n: T.int32):\n    A[n] = 1.0')
    assert str(func.buffers[0].shape[0]) == "(n + 31) // 32 * 32"
    assert func.buffers[0].shape[0].vars == {func.params[1]}


@pytest.mark.parametrize(
    ("head", "dtype"),
    [
        ('@T.prim_func\ndef f(A: T.Buffer(("n * 2", "m", m)), B: T.Buffer((n,))):\n  n, m = T.int32(), T.int32()', "int32"),
        ('@T.prim_func\ndef f(A: T.Buffer(("n * 2", "m", m)), B: T.Buffer((n,))):\n  n, m = T.int64(), T.int64()', "int64"),
        ('n = TypeVar("n")\nm = TypeVar("m")\n@T.prim_func\ndef f(A: T.Buffer(("n * 2", m, m)), B: T.Buffer((n,))):', "int64"),
        ('@T.prim_func\ndef f[n, m](A: T.Buffer(("n * 2", m, m)), B: T.Buffer((n,))):', "int64"),
    ],
)  # fmt: skip
def test_sizes_that_a_signature_declares(head, dtype):
    func = from_source(f"{head}\n  for i in range(n):\n    B[i] = A[i * 2, m - 1, 0]")
    a, b = np.arange(24, dtype="float32").reshape(6, 2, 2), np.zeros(3, "float32")
    interpret(func, a, b)
    assert b.tolist() == [2, 10, 18]
    assert {size.dtype for size in func.buffers[0].shape} == {dtype}
    assert_round_trips(func)


def test_the_missing_strides_of_a_parameter_come_from_the_array():
    func = from_source("@T.prim_func\ndef f(a: T.handle):\n  A = T.match_buffer(a, (2, 2), strides=[1])\n  A[1, 1] = 5")
    a = np.zeros((2, 4), "float32")
    build(func)(a[:, :2])
    assert np.argwhere(a).tolist() == [[1, 1]]
