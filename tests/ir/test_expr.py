import math
import pickle

import numpy as np
import pytest

from tvmlite.error import InvalidIRError
from tvmlite.interpreter import scalars
from tvmlite.ir import dtypes, ops
from tvmlite.ir import expr as E
from tvmlite.ir.buffer import Range, decl_buffer
from tvmlite.ir.traversal import substitute

i, j, x = E.Var("i"), E.Var("j"), E.Var("x", "float32")


def test_expressions_built_alike_are_one_object():
    assert i * 4 + j is i * 4 + j
    assert E.Var("i") + 1 is not i + 1
    assert E.FloatImm("float32", 0.0) is not E.FloatImm("float32", -0.0)
    assert E.FloatImm("float32", math.nan) is E.FloatImm("float32", math.nan)
    assert E.Add(b=j, a=i) is i + j


def test_pickling_keeps_sharing():
    var, total, other = pickle.loads(pickle.dumps((i, i + 1, (i + 1) * 2)))
    assert var is not i and total is var + 1 and other.a is total


@pytest.mark.parametrize(
    ("expr", "dtype"),
    [
        (i + 0.5, "float32"),
        (i + E.Var("w", "int64"), "int64"),
        (E.Var("b", "int8") + 1, "int8"),
        (E.Var("b", "int8") + 1000, "int32"),
        (E.Var("h", "float16") * 0.1, "float16"),
        (np.float64(2) * x, "float64"),
        (E.Ramp(i, 1, 4) < j, "boolx4"),
        (ops.intrinsic("exp", i), "float32"),
    ],
)
def test_operands_meet_in_a_common_type(expr, dtype):
    assert expr.dtype == dtype


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int32", "uint64", "float16", "float32", "float64"])
def test_constants_fold_as_the_interpreter_computes(dtype):
    low, high = dtypes.finite_range(dtype)
    values = [ops.const(value, dtype) for value in (0, 1, 7, low, high, *([-3] if low else []))]
    kinds = [E.Add, E.Sub, E.Mul, E.Div, E.Mod, E.FloorDiv, E.FloorMod, E.Min, E.Max, E.LT, E.EQ]
    with np.errstate(all="ignore"):
        for a in values:
            for target in dtypes.SCALARS:
                if not isinstance(folded := ops.cast(a, target), E.Cast):
                    assert folded.value == scalars.conversion(dtype, target)(a.value), (a, target)
            for kind, b in [(kind, b) for kind in kinds for b in values]:
                if not isinstance(folded := ops.binary(kind, a, b), kind):
                    assert folded.value == scalars.binary(kind, dtype)(a.value, b.value), (kind, a, b)


def test_identities_fold_only_where_exact():
    assert i + 0 is i and i * 1 is i and ops.as_int(i * 0) == 0
    assert isinstance(x * 0, E.Mul) and isinstance(x + 0, E.Add)  # NaN and minus zero


def test_substitution_is_simultaneous():
    assert substitute(i - j, {i: j, j: i}) is j - i
    assert ops.as_int(substitute(i * 4 + j, {i: 2, j: 1})) == 9


def test_a_range_gives_back_its_stop():
    for start, stop in [(0, j), (i, i + 4), (i - 1, i + 2), (i * 4, i * 4 + j)]:
        span = Range.between(start, stop)
        assert Range.between(span.min, span.stop).extent is span.extent


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: i / 2, "ambiguous"),
        (lambda: bool(i < j), "no truth value"),
        (lambda: x & 1, "does not work on float32"),
        (lambda: E.IntImm("int8", 200), "does not fit"),
        (lambda: E.Ramp(i, 1, 4) + E.Ramp(i, 1, 8), "cannot combine"),
        (lambda: decl_buffer((4, 4), name="A")[i], r"write A\[i0, i1\]"),
        (lambda: decl_buffer((4,), name="A")[x], "must be an integer"),
        (lambda: E.Var("v", "float31"), "float31"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(InvalidIRError, match=message):
        mistake()
