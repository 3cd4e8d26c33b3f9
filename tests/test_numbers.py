"""Constant folding, the simplifier, the interpreter and the machine code, scalar and vector, all agree with NumPy.

The reference below states each place where the manual departs from NumPy.
"""

import itertools
import operator
import random

import numpy as np
import pytest
from programs import script

import tvmlite
from tvmlite.arith import Analyzer
from tvmlite.interpreter.evaluation import Evaluator
from tvmlite.ir import dtypes, ops
from tvmlite.ir.expr import Var
from tvmlite.ir.numpy_types import from_numbers, to_numbers
from tvmlite.ir.traversal import substitute
from tvmlite.script import tir as T

pytestmark = pytest.mark.filterwarnings("ignore:no type holds both uint64", "ignore::RuntimeWarning")


def edge_values(dtype):
    """In the type that NumPy computes them in."""
    if dtypes.is_float(dtype):
        tiny = {"float16": 6e-8, "bfloat16": 1e-40, "float32": 1e-45, "float64": 5e-324}[dtype]
        values = [
            0,
            -0.0,
            1,
            -1,
            2.5,
            -3.5,
            0.1,
            300,
            -7e3,
            np.inf,
            -np.inf,
            np.nan,
            tiny,
            dtypes.finite_range(dtype)[1],
        ]
        return to_numbers(from_numbers(values, dtype), dtype)
    low, high = dtypes.integer_range(dtype)
    values = {0, 1, -1, 2, 7, -7, dtypes.bits(dtype) - 1, 64, 100, low, high, high - 1}
    return np.array(sorted(n for n in values if low <= n <= high), dtype)


def converted(x, dtype):
    """A float becomes an integer by truncation, saturating, with NaN as zero."""
    if x.dtype.kind == "f" and dtypes.is_integer(dtype):
        low, high = dtypes.integer_range(dtype)
        return np.array([0 if v != v else int(min(max(v, low), high)) for v in x.tolist()], dtype)
    return to_numbers(from_numbers(x, dtype), dtype)


def common_type(a, b):
    floats = [t for t in (a, b) if dtypes.is_float(t)]
    if floats:  # an integer never widens a float
        return floats[0] if len({*floats}) == 1 else "float64" if "float64" in floats else "float32"
    return "uint64" if "uint64" in (a, b) else np.result_type(a, b).name


def truncated_quotient(a, b):
    return (a - np.fmod(a, b)) // b


def power(a, b):
    """An integer to a negative power is truncated, where NumPy raises."""
    return np.where((b < 0) & (a != 1) & (a != -1), 0, a ** np.where(b < 0, b & 1, b)).astype(a.dtype)


COMPARISONS = {f"a {sign} b": getattr(operator, name) for sign, name in [
    ("<", "lt"), ("<=", "le"), (">", "gt"), (">=", "ge"), ("==", "eq"), ("!=", "ne"),
]}  # fmt: skip
ON_ANY = {
    "a + b": np.add,
    "a * b": np.multiply,
    "T.min(a, b)": np.minimum,
    "T.max(a, b)": np.maximum,
    "T.Select(a, a, b)": lambda a, b: np.where(a, a, b),
}
ON_NUMBERS = {
    "a - b": np.subtract,
    "a // b": np.floor_divide,
    "a % b": np.remainder,
    "T.truncmod(a, b)": np.fmod,
}
ON_BITS = {"a & b": operator.and_, "a | b": operator.or_, "a ^ b": operator.xor}
ON_INTEGERS = {
    "T.truncdiv(a, b)": truncated_quotient,
    "T.ceildiv(a, b)": lambda a, b: a // b + (a % b != 0),
}
COUNTED = {"a << b": np.left_shift, "a >> b": np.right_shift, "a ** b": power}
ON_FLOATS = {"a / b": np.divide, "T.fmod(a, b)": np.fmod}
UNARY_ON_NUMBERS = {"-a": np.negative, "T.abs(a)": np.abs, "a // 8": lambda a: a // 8, "a % 7": lambda a: a % 7}
UNARY_ON_INTEGERS = {
    "~a": np.invert,
    "a ** 3": lambda a: a**3,
    "a * 14 % 7": lambda a: a * 14 % 7,
    "(a + 8) // 4": lambda a: (a + 8) // 4,
    "T.max(a + 1, a)": lambda a: np.maximum(a + 1, a),
    "T.popcount(a)": lambda a: np.bitwise_count(a.view(f"u{a.itemsize}")),
}
UNARY_ON_FLOATS = {
    **{f"T.{name}(a)": getattr(np, name) for name in ("floor", "ceil", "trunc", "sqrt", "isnan", "isinf", "isfinite")},
    "T.round(a)": np.rint,
    "T.ldexp(a, -3)": lambda a: np.ldexp(a, -3),
}


def operands(left, right):
    pairs = itertools.product(edge_values(left), edge_values(right))
    return [np.array(side) for side in zip(*pairs, strict=True)]


def expectations(left, right):
    """Each formula in `a` and `b`, with the type and the values that it must have."""
    a, b = operands(left, right)
    dtype = common_type(left, right)
    x, y = converted(a, dtype), converted(b, dtype)
    is_float, table = dtypes.is_float(dtype), dict(ON_ANY)
    table |= ON_FLOATS if is_float else ON_BITS
    if dtype != "bool":
        table |= ON_NUMBERS if is_float else ON_NUMBERS | ON_INTEGERS
    found = {formula: (dtype, function(x, y)) for formula, function in table.items()}
    found["T.Select(a, a, b)"] = dtype, np.where(a, x, y)
    found |= {formula: ("bool", test(*((x, y) if is_float else (a, b)))) for formula, test in COMPARISONS.items()}
    if dtype == "bool":
        found["a - b"] = "int32", a.astype("int32") - b
    elif not is_float and not (dtype == "uint64" and left != right):
        found |= {formula: (dtype, function(x, y)) for formula, function in COUNTED.items()}
    if left == right and dtype != "bool":
        unary = UNARY_ON_NUMBERS | (UNARY_ON_FLOATS if is_float else UNARY_ON_INTEGERS)
        found |= {f: ("bool" if f.startswith("T.is") else dtype, function(a)) for f, function in unary.items()}
    if left == right and is_float and dtype != "bfloat16":
        found["T.nextafter(a, b)"] = dtype, np.nextafter(a, b)
    found[f'T.cast(a, "{right}")'] = right, converted(a, right)
    return {formula: (own, converted(values, own)) for formula, (own, values) in found.items()}


def assert_same(got, expected, message):
    np.testing.assert_array_equal(np.array(got, expected.dtype), expected, err_msg=message)


def values_of(expr, variables, points):
    evaluator = Evaluator()
    value, slots = evaluator.value(expr), [evaluator.slot(var) for var in variables]
    return [value() for slots[0][0], slots[1][0] in points]


@pytest.mark.parametrize("left", dtypes.SCALARS)
def test_the_interpreter_and_the_simplifier(left):
    rng = random.Random(left)
    for right in dtypes.SCALARS:
        a, b = variables = Var("a", left), Var("b", right)
        for var in variables:
            vars(var)["holds_data"] = True
        points = list(zip(*[side.tolist() for side in operands(left, right)], strict=True))
        known = Analyzer().with_plain(frozenset(variables))
        for formula, (dtype, expected) in expectations(left, right).items():
            expr, message = eval(formula, {"T": T, "a": a, "b": b}), f"{formula} on {left} and {right}"
            assert expr.dtype == dtype, message
            assert_same(values_of(expr, variables, points), expected, message)
            if (simpler := known.simplify(expr)) is not expr:
                assert_same(values_of(simpler, variables, points), expected, f"{message} as {simpler}")
            chosen, folded = rng.sample(range(len(points)), 3), []
            for n, fixed in zip(chosen, [(a,), (b,), (a, b)], strict=True):
                values = {var: ops.const(points[n][var is b], var.dtype) for var in fixed}
                folded += values_of(known.simplify(substitute(expr, values)), variables, [points[n]])
            assert_same(folded, expected[chosen], f"{message}, folded at {[points[n] for n in chosen]}")


@pytest.mark.parametrize("loop", ["range", "T.vectorized"])
@pytest.mark.parametrize("left", dtypes.SCALARS)
def test_the_machine_code(left, loop):
    length = 199  # more than there are pairs of edge values, and odd
    parameters, arrays, lines, checks = [], [], [], []
    results = {kind: np.zeros((500, length), kind) for kind in ("int64", "float64")}
    for right in dtypes.SCALARS:
        for name, dtype, values in zip("AB", (left, right), operands(left, right), strict=True):
            parameters.append(f'{name}_{right}: T.Buffer({length}, "{dtype}")')
            arrays.append(from_numbers(np.resize(values, length), dtype))
        lines.append(f"for i in {loop}({length}):\n  a = A_{right}[i]\n  b = B_{right}[i]")
        found = expectations(left, right)
        if left == "bool":
            found.pop("a + b")  # on named bools, a script counts
        for formula, (dtype, expected) in found.items():
            kind = "float64" if dtypes.is_float(dtype) else "int64"
            lines[-1] += f"\n  Y_{kind}[{len(checks)}, i] = {formula}"
            checks.append((results[kind][len(checks)], expected, f"{formula} on {left} and {right}"))
    parameters += [f'Y_{kind}: T.Buffer({y.shape}, "{kind}")' for kind, y in results.items()]
    tvmlite.build(script(", ".join(parameters), "\n " + "\n ".join(lines)))(*arrays, *results.values())
    for got, expected, message in checks:
        np.testing.assert_array_equal(got, np.resize(expected, length).astype(got.dtype), err_msg=message)


def test_bfloat16_rounds_as_ml_dtypes_does():
    ml_dtypes = pytest.importorskip("ml_dtypes")
    high = np.arange(0, 1 << 16, 7, dtype="uint32")[:, None] << 16
    x = (high | np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])).ravel().view("float32")
    expected = x.astype(ml_dtypes.bfloat16).astype("float32")
    np.testing.assert_array_equal(to_numbers(from_numbers(x, "bfloat16"), "bfloat16"), expected)
    np.testing.assert_array_equal([dtypes.round_to(v, "bfloat16") for v in x.tolist()], expected)
    func = script(
        f'X: T.Buffer({x.size}, "float32"), Y: T.Buffer({x.size}, "float32")',
        f"\n for i in T.vectorized({x.size}):\n  Y[i] = T.bfloat16(X[i])",
    )
    tvmlite.build(func)(x, y := np.zeros_like(x))
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("formula", ["(i << 11 << 11) % 1000", "(i * 2048 * 2048 >> 11) % 1000", "i >> 1 & 3"])
def test_shifts_of_a_symbolic_loop_wrap(formula):
    body = f'\n n = T.int32()\n Y = T.match_buffer(y, (n,), "int32")\n for i in range(n): Y[i] = {formula}'
    tvmlite.build(script("y: T.handle", body))(y := np.zeros(1500, "int32"))
    np.testing.assert_array_equal(y, eval(formula, {"i": np.arange(1500, dtype="int32")}))
