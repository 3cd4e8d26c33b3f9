"""Bad source gives a DiagnosticError that shows the place and the right form, and nothing else."""

import ast
import re
import subprocess
import sys
import textwrap
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tvmlite.error import DiagnosticError
from tvmlite.script import from_source
from tvmlite.script.syntax import Source, parse

HEAD = '@T.prim_func\ndef f(A: T.Buffer((8, 8), "float32"), n: T.int32):\n'


def source(body):
    return HEAD + textwrap.indent(body, "    ") + "\n"


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ("A[0, 0] = max(A[0, 1], 0)", "T.max(A[0, 1], 0)"),
        ("A[0, 0] = math.sqrt(A[0, 1])", "T.sqrt(A[0, 1])"),
        ("A[0, 0] = exp(A[0, 1])", "write T.exp"),
        ("T.store(A.data, 0, 1.0)", "A[i] = x"),
        ("V = A.view(65)", "dense elements"),
        ("A[0, 0:4:n] = 0", "positive constant"),
        ("A[0, 0] =\u00a01", "no-break space"),
        ("for i in range(len(A)):\n  pass", "A.shape[0]"),
        ("for i, j in T.grid(A.shape):\n  pass", "T.grid(*A.shape)"),
        ("A[0, 0] = [1, 2][n]", "must be constant"),
        ("A.data[0] = 1", "T.match_buffer"),
        ("A[0, 0] = sum(A[0, :])", "in a loop"),
        ("A[0, 0] = T.max(A[0, 1])", "max takes (first, second, others), but is given 1"),
        ("return A", "into its parameters"),
        ("A[0][1] = 0", "A[0, 1]"),
        ("A[0, 0] = A(0, 1)", "A[0, 1]"),
        ("A[0.5, 0] = 0", "must be an integer"),
        ("A[n / 2, 0] = 0", "n // 2"),
        ("A[0] = 0", "A[i0, i1]"),
        ("A = 0", "one element at a time"),
        ("A[0, 0] = A", "one element at a time"),
        ("A[0, 0] == 1", "store it with `=`"),
        ("A[0, 0] = T.sqroot(1.0)", "did you mean T.sqrt?"),
        ("A[0, 0] = T.cast('float32', n)", 'T.cast(x, "float32")'),
        ("A[0, 0] = T.where(n > 0, 1, 2)", "T.if_then_else"),
        ("B = T.alloc_buffer(4, 4)", "one tuple"),
        ("for i, j in T.grid(8, 8):\n  with T.block('b'):\n    u, v = T.axis.remap('S', [i, j])", '"SS", [i, j]'),
        ("for i in range(8):\n  v = T.axis.S(8, i)", "inside `with T.block"),
        ("for i in T.parallel(8):\n  break", "use range"),
        ("for i in range(8):\n  return", "only at its end"),
        ("while n > 0:\n  n -= 1", "copy it first"),
        ("s = T.int32(0)\nfor i in range(8):\n  s += A[i, 0]", "such as 0.0"),
        ("for i in range(8)\n  pass", "colon"),
        ("T.call_extern('f')", 'T.call_extern("int32", '),
        ("A[0, 0] = R.add(1, 2)", "out of tvmlite's scope"),
        ("k = T.int32()\nA[k, 0] = 0", "nothing there defines"),
    ],
)
def test_a_slip_is_shown_the_right_form(body, advice):
    with pytest.raises(DiagnosticError, match=re.escape(advice)):
        from_source(source(body))


@pytest.mark.parametrize("before", ["", "del os\n"])
def test_an_error_has_its_place_line_and_caret(before):
    with pytest.raises(DiagnosticError) as caught:
        from_source(before + source("A[0, 0] = Bee[0]"), filename="k.py")
    first, line, caret = str(caught.value).split("\n")
    assert first.startswith(f"k.py:{3 + bool(before)}:15: undefined name 'Bee'")
    assert (line, caret) == ("    A[0, 0] = Bee[0]", " " * 14 + "^")


@pytest.mark.parametrize(
    "before",
    [
        "N = [1]\nN.append(2)",
        "N = [1]\nif flag:\n  N = [2]",
        "N = [1]\nN += [2]",
        "N = [1]\nfrom config import N",
        "N = read()",
        "def change():\n  global N\n  N = [2]\nN = [1]\nchange()",
    ],
)
def test_a_value_that_skipped_code_may_set_is_not_guessed(before):
    with pytest.raises(DiagnosticError, match=r"skipped|imported"):
        from_source(f"{before}\n{source('A[0, 0] = N[-1]')}")


@pytest.mark.parametrize(
    "value",
    ["open('x')", "A.__class__", "T.__dict__", "T.exp.__globals__", "T.macro(T.grid)", "max([T.grid], key=T.inline)"],
)
def test_text_reaches_no_other_python(value):
    with pytest.raises(DiagnosticError):
        from_source(source(f"x = {value}"))


PAST_LIMITS = r"""
import resource, sys, textwrap
from tvmlite.error import DiagnosticError
from tvmlite.script import from_source
if sys.platform == "linux":
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
for body in [
    "x = 9**9**9", "x = 1 << 10**12", "x = " + "9" * 10**6, "x = [0] * 10**12", "x = 'a' * 10**12",
    "x = " + "(" * 999 + "1" + ")" * 999, "x = " + "-" * 20000 + "n", "x = " + "n + " * 5000 + "n",
    "x = T.max(*[n] * 9000)", "x = " + "T.ceildiv(n, " * 60 + "n" + ")" * 60,
    "x = [[[0] * 9999] * 9999] * 9999", "x = [len(range(99999)) for i in range(99999)]",
    "".join(" " * k + "if n:\n" for k in range(300)) + " " * 300 + "pass",
    "if n == 0: pass\n" + "elif n == 1: pass\n" * 5000,
    "x = n + 1\n" * 3000, "x = n\n" + "x = T.meta_var(x + x)\n" * 99,
    "g = lambda: g()\nx = g()", "@T.macro\ndef m():\n  m()\nm()",
    "@T.macro\ndef m(k):\n  if k:\n    m(k - 1)\n    m(k - 1)\nm(60)",
]:
    try:
        from_source("@T.prim_func\ndef f(n: T.int32):\n" + textwrap.indent(body, " "))
    except DiagnosticError as error:
        assert "limit" in error.message or "must be" in error.message or "itself" in error.message, error.message
    else:
        sys.exit("accepted: " + body[:60])
"""


def test_input_past_a_limit_is_refused():
    done = subprocess.run([sys.executable, "-c", PAST_LIMITS], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr[-2000:]


VALID = """from tvm.script import tir as T
import a.b as c
N = 8
@T.macro
def put(Y, i, *rest, v=1.5, **more):
    Y[i, 0:4] = T.Broadcast(v, 4)
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def f(a: T.handle, n: T.int32) -> None:
        T.func_attr({"k": [1, f"x{N}"]})
        A = T.match_buffer(a, (N, n), dtype="float32")
        B = T.alloc_buffer([N], "int32")
        for i, k in T.grid(N, n):
            with T.block("b"):
                vi, vk = T.axis.remap("SR", [i, k])
                T.reads(A[vi, 0:n])
                with T.init():
                    B[vi] = 0
                B[vi] += T.Cast("int32", A[vi, vk]) if 0 < vk <= 4 and not n else -1
        s: T.int32 = sum([B[j] for j in range(2)])
        while s < 3:
            s = s + 1; put(A, s, v=2.0)
        Module.f(A.data, T.call_extern("int32", "g", A.access_ptr("r")))
"""
TOKENS = re.findall(r"\s+|\w+|\"[^\"]*\"|.", VALID)
EXTRAS = ["007", "1e999", "None", "**", "*", "try", "is", "\t", "\\", "'''", "\0", "lambda", "return", "()", "[]", "{}"]


@st.composite
def mangled(draw):
    tokens = list(TOKENS)
    for _ in range(draw(st.integers(1, 2))):
        start = draw(st.integers(0, len(tokens) - 1))
        tokens[start : start + draw(st.integers(0, 2))] = draw(st.lists(st.sampled_from(TOKENS + EXTRAS), max_size=2))
    return "".join(tokens)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(mangled())
def test_mangled_source_is_refused_or_means_something(text):
    try:
        parsed = from_source(text)
    except DiagnosticError as error:
        assert 1 <= error.line <= text.count("\n") + 1
    else:
        assert from_source(parsed.script()).script() == parsed.script()


def outline(nodes):
    skipped = ast.expr_context | ast.JoinedStr | ast.FormattedValue | ast.Constant | ast.alias
    return sorted(type(part).__name__ for node in nodes for part in ast.walk(node) if not isinstance(part, skipped))


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(mangled())
def test_what_the_grammar_accepts_python_reads_alike(text):
    try:
        ours = parse(Source(text))
    except DiagnosticError:
        return
    with warnings.catch_warnings(action="ignore"):
        assert outline(ours) == [name.replace("GeneratorExp", "ListComp") for name in outline(ast.parse(text).body)]
