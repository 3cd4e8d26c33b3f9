"""Large programs build, and requests for too much code fall back."""

import cProfile
import pstats
import re
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from programs import script

import tvmlite
from tvmlite import limits
from tvmlite.ir.stmt import BufferStore
from tvmlite.ir.traversal import walk


def test_the_manual_lists_every_limit():
    page = (Path(__file__).parents[1] / "docs" / "limits.md").read_text(encoding="utf-8")
    listed = {name: int(value) for name, value in re.findall(r"^\| `(\w+)` \| (\d+) ", page.replace(",", ""), re.M)}
    assert listed == {name: value for name, value in vars(limits).items() if name.isupper()}


def test_a_long_chain_holds_few_of_its_temporaries_at_once():
    names = ["A", *[f"X{n}" for n in range(299)], "B"]
    kinds = {0: "serial", 1: "parallel"}
    body = "".join(f'\n    {name} = T.alloc_buffer((64,), "int32")' for name in names[1:-1])
    body += '\n    Kept = T.alloc_buffer((k,), "int32")\n    Kept[k - 1] = A[0]'
    for n, (source, name) in enumerate(pairwise(names)):
        body += f"\n    for i in T.{kinds.get(n % 50, 'vectorized')}(64):\n        {name}[i] = {source}[i] + k"
    body += '\n    assert k < 9, "k is too large"\n    B[0] = Kept[k - 1]'
    func = script('A: T.Buffer((64,), "int32"), B: T.Buffer((64,), "int32"), k: T.int32', body)
    a, b = np.arange(5, 69, dtype="int32"), np.zeros(64, "int32")
    kernel = tvmlite.build(func)
    kernel(a, b, 2)
    assert b.tolist() == [5, *(a[1:] + 600)]
    with pytest.raises(tvmlite.TVMError, match="too large"):
        kernel(a, b, 9)
    assert tvmlite.build(func.specialize({func.params[2]: 2})).scratch_bytes < 40 * 256


def test_a_thousand_terms():
    terms = " + ".join(f"A[i + {n}] * {n}" for n in range(1000))
    func = script(
        'A: T.Buffer((1003,), "int32"), B: T.Buffer((4,), "int32")', f"\n    for i in range(4):\n        B[i] = {terms}"
    )
    a, b = np.arange(1003, dtype="int32") % 7, np.zeros(4, "int32")
    tvmlite.build(func)(a, b)
    np.testing.assert_array_equal(b, np.correlate(a, np.arange(1000)))


@pytest.mark.parametrize(("sign", "term"), [("+", "A[i + {}] * 3"), ("^", "A[i + {}]"), ("+", "(i + {}) % 7")])
def test_the_work_of_building_grows_in_step_with_an_expression(sign, term):
    def calls(count):
        value = f" {sign} ".join(map(term.format, range(count)))
        parameters = 'A: T.Buffer((400,), "int32"), B: T.Buffer((4,), "int32")'
        with cProfile.Profile() as profile:
            tvmlite.build(script(parameters, f"\n    for i in range(4):\n        B[i] = {value}"))
        return pstats.Stats(profile).total_calls

    _, short, long = map(calls, (2, 75, 300))
    assert long < 5 * short


@pytest.mark.parametrize(
    ("kind", "extent", "terms", "stores"),
    [("unroll", 20, 1, 400), ("unroll", 20, 100, 20), ("unroll", 40_000, 1, 1), ("vectorized", 32_768, 1, 1)],
)
def test_too_much_unrolling_or_too_many_lanes_leave_loops(kind, extent, terms, stores):
    value = " + ".join(f"A[j + {n}]" for n in range(terms))
    func = script(
        f'A: T.Buffer(({extent + terms},), "int8"), B: T.Buffer(({extent}, {extent}), "int8")',
        f"\n    for i in T.unroll({extent}):\n        for j in T.{kind}({extent}):\n            B[i, j] = {value}",
    )
    assert sum(isinstance(part, BufferStore) for part in walk(tvmlite.lower(func)["main"].body)) == stores


def test_a_vector_type_has_a_limit():
    with pytest.raises(tvmlite.TVMError, match="1 to 1024 lanes"):
        script('A: T.Buffer((1,), "float32x2048")', "\n    A[0] = A[0]")


def test_too_many_tokens_are_refused_before_any_is_parsed():
    with pytest.raises(tvmlite.TVMError, match=r"2,000,000 tokens"):
        tvmlite.script.from_source(")\n" + "a = 1\n" * 700_000)
