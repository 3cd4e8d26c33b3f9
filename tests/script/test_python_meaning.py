"""Names, control flow and literals in a script mean what they do when Python runs the same text."""

import random
import textwrap
from types import SimpleNamespace

import numpy as np
import pytest
from programs import script

import tvmlite
from tvmlite import testing
from tvmlite.error import DiagnosticError
from tvmlite.ir import assert_structural_equal, structural_hash
from tvmlite.ir.stmt import Allocate
from tvmlite.ir.traversal import walk
from tvmlite.script import from_source
from tvmlite.script import tir as T


def parsed(body, **arrays):
    parameters = ", ".join(f'{name}: T.Buffer({a.shape}, "{a.dtype}")' for name, a in arrays.items())
    return script(parameters, "\n" + textwrap.indent(textwrap.dedent(body), "    "))


def check(body, expected, built=True, **inputs):
    func = parsed(body, **inputs, Y=expected)
    assert_structural_equal(again := from_source(func.script()), func)
    assert structural_hash(again) == structural_hash(func)
    for run in [lambda *arrays: testing.interpret(func, *arrays), *([tvmlite.build(func)] if built else [])]:
        run(*inputs.values(), y := np.zeros_like(expected))
        np.testing.assert_array_equal(y, expected, err_msg=body)


def check_like_python(body, dtype="int64", built=True, **inputs):
    names = {name: array.tolist() for name, array in inputs.items()}
    grid = SimpleNamespace(grid=lambda *extents: np.ndindex(*extents))
    exec(textwrap.dedent(body), {**names, "T": grid, "Y": (y := np.zeros(8, dtype))})
    check(body, y, built, **inputs)


def random_statements(rng, depth, index=None):
    """`index` is the variable of the innermost loop."""
    lines = []
    for _ in range(rng.randint(1, 3)):
        value = f"A[({index or 0} + {rng.randrange(8)}) % 8]"
        test = f"({value} + t) % {rng.choice([2, 3])}"
        kind = rng.choice(["store", "count"] + ["if", "if", "both", "for", "while"] * (depth > 0))

        def inner(own=index):
            return textwrap.indent(random_statements(rng, depth - 1, own), "  ")

        jump = f"\n  {rng.choice(['break', 'continue'])}" if index and rng.random() < 0.6 else ""
        if kind == "store":
            lines.append(f"Y[{rng.randrange(8)}] += {value} + t")
        elif kind == "count":
            lines.append(f"t = (t * 3 + {value}) % 101")
        elif kind == "if":
            otherwise = f"\nelse:\n{inner()}" * rng.randrange(2)
            then = jump if jump and rng.random() < 0.5 else f"\n{inner()}{jump}"
            lines.append(f"if {test}:{then}{otherwise}")
        elif kind == "both":
            lines.append(f"if {test}:\n  v = t\nelif t > 50:\n  v = 2\nelse:\n  v = {value}\nY[0] += v")
        elif kind == "for":
            loop = rng.choice(["range(4)", "range(7, 0, -2)", f"range({value})"])
            lines.append(f"for i{depth} in {loop}:\n{inner(f'i{depth}')}")
        else:
            lines.append(f"w{depth} = 0\nwhile w{depth} < 3:\n  w{depth} += 1\n{inner(f'w{depth}')}")
    return "\n".join(lines)


@pytest.mark.parametrize("seed", range(40))
def test_random_control_flow(seed):
    body = (
        f"t = 1\nfor i in range(5):\n{textwrap.indent(random_statements(random.Random(seed), 3, 'i'), '  ')}\nY[7] += t"
    )
    check_like_python(body, built=seed < 6, A=np.int32([3, 0, 1, 4, 2, 5, 1, 2]))


def test_a_break_leaves_a_whole_grid_and_a_long_loop_at_once():
    check_like_python("for i, j in T.grid(3, 4):\n  if i * j == 2:\n    break\n  Y[i] += 1")
    check_like_python("for i in range(2**40):\n  if i > 2:\n    break\n  Y[i] = i")


def test_a_continue_is_a_plain_branch_even_among_lanes():
    body = "for i in T.vectorized(8):\n  if i % 3 == 0:\n    T.continue_loop()\n  Y[i] = i"
    check(body, np.int32([0, 1, 2, 0, 4, 5, 0, 7]))
    assert "if i % 3 != 0:" in parsed(body, Y=np.zeros(8, "int32")).script()


def test_names_that_are_not_used_after_their_branches_stay_lets():
    twice = "if Y[0] > 0:\n  v = Y[1]\n  Y[2] = v\nelse:\n  v = Y[2]\n  Y[1] = v\n" * 2
    assert not any(isinstance(part, Allocate) for part in walk(parsed(twice, Y=np.zeros(3)).body))


@pytest.mark.parametrize(
    "expression",
    [
        "a or b", "a and b", "a or b or 7", "(a > 0) and b", "0 or a", "(a > b) - (a < b)", "(a > 0) + (b > 0)",
        "-(a > b)", "(a > 0) << (b > 0)", "a ** 7", "a + b", "a * b", "a > -1", "a + 300", "i ** 13 % 2",
    ],
)  # fmt: skip
def test_integer_expressions(expression):
    body = f"for i in range(4):\n  a, b = A[i], B[i]\n  Y[i] = {expression}"
    check_like_python(body, A=np.int32([-5, 0, 3, 0]), B=np.uint32([4_000_000_000, 9, 0, 0]))


@pytest.mark.parametrize(
    "expression",
    [
        "A[i] * (i * 0.1)",
        "A[i] + (0.1 if i else 0.2)",
        "i / 3.0",
        "2 ** -i",
        "(i + 1) ** -1",
        "x + A[i]",
        "A[i] or 0.1",
    ],
)
def test_float64_expressions(expression):
    body = f"for i in range(3):\n  x = 0.7 * i\n  Y[i] = {expression}"
    check_like_python(body, "float64", A=np.float64([0, 3, 1e-3]))


def test_a_python_float_is_float32_where_nothing_is_float64():
    assert "float64" not in parsed("for i in range(3): Y[i] = i * 0.1", Y=np.zeros(3, "float32")).script()


def test_float64_code_does_not_change_what_a_foreign_call_is_given():
    body = 'for i in range(2): Y[i] = T.call_extern("float32", "fabsf", {}) + (i * 0.5)'
    tvmlite.build(parsed(body.format("-1.5"), Y=(y := np.zeros(2))))(y)
    assert y.tolist() == [1.5, 2]
    with pytest.warns(UserWarning, match="stay float32"):
        tvmlite.build(parsed(body.format("i * -1.5"), Y=y))(y)
    assert y.tolist() == [0, 2]


def test_a_python_float_reaches_a_float64_parameter_whole():
    mod = from_source("""
@I.ir_module
class Module:
    @T.prim_func
    def main(Y: T.Buffer(1, "float64")):
        Module.fill(Y, 0.1)

    @T.prim_func(private=True)
    def fill(Y: T.Buffer(1, "float64"), x: T.float64):
        Y[0] = x
""")
    tvmlite.build(mod)(y := np.zeros(1))
    assert y[0] == 0.1


def test_a_64_bit_hash():
    body = "h = 0xCBF29CE484222325\nfor i in range(2):\n  h = (h ^ A[i]) * 0x100000001B3\nY[0] = h"
    check(body, np.uint64([0x089C4407B545986A]), A=np.frombuffer(b"ab", "uint8"))


@pytest.mark.parametrize("loop", ["T.parallel", "T.vectorized"])
def test_a_search_in_each_row(loop):
    body = f"""
        for i in {loop}(3):
            for j in range(4):
                with T.block("search"):
                    vi, vj = T.axis.remap("SR", [i, j])
                    if A[vi, vj] < 0:
                        break
                    Y[vi] += 1
    """
    check(body, np.int32([1, 4, 0]), A=np.int32([[1, -1, 1, 1], [1, 1, 1, 1], [-1, 1, 1, 1]]))


def test_an_unsigned_hash_of_a_loop_variable_wraps_as_in_numpy():
    seed = np.uint32([4_000_000_000])
    expected = np.concatenate([(seed + i) * 2654435761 >> 16 for i in range(4)]).astype("int64")
    check("for i in range(4): Y[i] = (S[0] + i) * 2654435761 >> 16", expected, S=seed)


@pytest.mark.parametrize("start", ["0", "False", "Small[0]", "T.int32(0)"])
def test_a_scalar_grows_to_hold_its_values(start):
    body = f"total = {start}\nfor i in range(2):\n  total += A[i]\nY[0] = total"
    check(body, np.int64([2**40 + 1]), A=np.int64([2**40, 1]), Small=np.int8([0]))


def test_a_declared_scalar_keeps_its_type():
    check("h: T.uint8 = 0\nfor i in range(2):\n  h += A[i]\nY[0] = h", np.int32([44]), A=np.int32([200, 100]))


def test_each_call_of_a_macro_has_scalars_of_its_own_types():
    body = """
        @T.macro
        def add(X, at):
            total = 0
            for i in range(2):
                total += X[i]
            Y[at] = total
        add(F, 0)
        add(N, 1)
    """
    check(body, np.float64([0.75, 2**40 + 1]), F=np.float32([0.5, 0.25]), N=np.int64([2**40, 1]))


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint32", "int32", "uint64"])
def test_the_ends_of_a_range_do_not_wrap(dtype):
    low, high = max(np.iinfo(dtype).min, -(2**31)), min(np.iinfo(dtype).max, 2**31 - 1)
    body = """
        for k in range(E[0], E[1]): Y[0] += 1
        for k in range(E[2], E[3], E[4]): Y[1] += k - 50
        for k in reversed(range(E[2], E[3])): Y[2] = k
        for k in range(E[3], E[2], -3): Y[3] += 1
    """
    check_like_python(body, E=np.array([high, low, max(low, -100), 120, 7], dtype))


def test_ceildiv_takes_any_signs_and_sizes():
    check("for i in range(2): Y[i] = T.ceildiv(A[i], 16)", np.int32([16, 0]), A=np.uint8([250, 0]))
    check("for i in range(4): Y[i] = T.ceildiv(7, i - 2) + T.ceildiv(i, -2)", np.int32([-3, -7, -1, 6]))


def test_fixed_point_products():
    body = """
        for i in range(3):
            Y[0, i] = T.q_multiply_shift(X[i], 1 << 30, 31, i - 2)
            Y[1, i] = T.q_multiply_shift_per_axis(X[i], 1 << 30, 2, 1, 31, 1, 1)
    """
    check(body, np.int32([[-1, 2, 2**30], [-12, 6, 2**31 - 1]]), X=np.int32([-12, 6, 2**31 - 1]))


def test_vscale_is_a_number():
    body = """
        for i, j in T.grid(T.ceildiv(7, T.vscale() * 4), T.vscale() * 4):
            k = i * T.vscale() * 4 + j
            if k < 7: Y[k] += 1
    """
    check(body, np.ones(7, "int32"))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("Y[0] = 300", "300 does not fit in int8"),
        ("x: T.int8 = -129", "-129 does not fit in int8"),
        ("i = 7\nfor i in range(3): Y[i] = i\nY[3] = i", "took the name i"),
        ("if Y[0]:\n  v = Y[1]\nY[0] = v", "only one branch"),
        ("for i in range(3):\n  v = Y[i]\nY[0] = v", "only inside the loop"),
        ("break", "not inside a loop"),
        ('Y[0] = T.call_extern("int32", "f") or 1', "twice"),
    ],
)
def test_refusals(body, cause):
    with pytest.raises(DiagnosticError, match=cause):
        parsed(body, Y=np.zeros(4, "int8"))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("Y[0] = 0xFF", "stored as -1"),
        ("for i in range(2):\n  for i in range(3): Y[i] = 1\n  Y[i] = 2", "older meaning"),
        ("Y[0] = U[0] // Y[1]", "no type holds both"),
    ],
)
def test_warnings(body, cause):
    with pytest.warns(UserWarning, match=cause):
        parsed(body, Y=np.zeros(4, "int8"), U=np.zeros(1, "uint64"))


def test_helpers_methods_and_a_size_before_its_array():
    class Tiles:
        width = 2

        def place(self, i):
            return T.meta_var((i // self.width, i % self.width))

        @T.macro
        def put(self, Out, i):
            row, column = self.place(i)
            Out[row, column] = i
            Out[self.place(i)] += 10

    tiles = Tiles()

    @T.prim_func
    def numbered(n: T.int32, out: T.handle):
        Out = T.match_buffer(out, (n, 2), "int32")
        for i in range(n * 2):
            tiles.put(Out, i)

    testing.interpret(numbered, 2, out := np.zeros((2, 2), "int32"))
    assert out.tolist() == [[10, 11], [12, 13]]


def test_free_variables_print_under_names_of_their_own():
    @T.prim_func(check_well_formed=False)
    def fragment():
        memory, i = T.handle("int32"), T.int32()
        free = T.meta_var(i)
        View = T.decl_buffer((2,), "int32", data=memory)
        for i in range(2):
            View[i] = free

    assert_structural_equal(from_source(fragment.script()), fragment, map_free_vars=True)
