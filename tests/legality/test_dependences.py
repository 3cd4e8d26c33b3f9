"""Dependences and races, on plain loops, against what running them shows."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from programs import script

from tvmlite.analysis.dependences import is_private, is_written_first
from tvmlite.analysis.operations import operations
from tvmlite.analysis.reductions import accumulation
from tvmlite.arith import integer_sets
from tvmlite.ir.stmt import Block, BufferStore, For, ForKind, nest
from tvmlite.ir.traversal import map_statements, walk
from tvmlite.legality.judge import judge
from tvmlite.legality.races import find_race
from tvmlite.legality.verdict import Proof
from tvmlite.testing import interpret

STEPS = [step for step in itertools.product((-1, 0, 1), repeat=2) if any(step)]


def every(kind, func):
    return [stmt for stmt in walk(func.body) if isinstance(stmt, kind)]


def with_loop(func, old, new):
    return func.with_body(map_statements(func.body, lambda stmt: new if stmt.uid is old.uid else stmt))


def interchanged(func):
    outer, inner = every(For, func)[:2]
    return with_loop(func, outer, nest([inner, outer], inner.body))


def wavefront(di, dj):
    body = f"\n    for i, j in T.grid(4, 4):\n        A[i + 1, j + 1] = A[i + 1 + {di}, j + 1 + {dj}] * 3 + 1"
    return script('A: T.Buffer((6, 6), "int32")', body)


def result(func):
    interpret(func, a := np.arange(36, dtype="int32").reshape(6, 6))
    return a.tolist()


@pytest.mark.parametrize("step", STEPS, ids=str)
def test_an_interchange_is_proved_exactly_when_it_keeps_the_result(step):
    after = interchanged(before := wavefront(*step))
    assert isinstance(judge(before, after), Proof) == (result(before) == result(after))


@pytest.mark.parametrize("step", STEPS, ids=str)
def test_the_loop_that_carries_a_dependence_has_the_race(step):
    func = wavefront(*step)
    races = [find_race(func, replace(loop, kind=ForKind.PARALLEL)) is not None for loop in every(For, func)]
    assert races == [step[0] != 0, step[0] == 0]


def test_the_queries_of_one_step_share_its_budget(monkeypatch):
    def ask():
        with integer_sets.query() as q:
            return q.union([f"A[x] -> B[y] : 0 <= x < 90 and y = (x * {n}) mod 7" for n in range(1, 7)]).lexmin()

    monkeypatch.setattr(integer_sets, "OPERATION_BUDGET", 100_000)
    assert all(not ask().is_empty() for _ in range(50))
    with pytest.raises(integer_sets.BudgetError), integer_sets.Budget():
        for _ in range(50):
            ask()


def test_a_spent_budget_is_undecided(monkeypatch):
    monkeypatch.setattr(integer_sets, "OPERATION_BUDGET", 50)
    monkeypatch.setattr(integer_sets, "_local", type(integer_sets._local)())
    before = wavefront(1, 1)
    objection = judge(before, interchanged(before)).explained()
    assert "budget" in objection.text and not objection.is_certain


@pytest.mark.parametrize(
    ("fill", "is_filled"),
    [
        ("for j in range(4): B[j] = i", True),
        ("for j in range(2): B[2 * j] = i", False),
        ("for j in range(4 - i): B[j] = i", False),
        ("for j in range(4):\n            if j != i: B[j] = i", False),
        ("for j in range(4):\n            if A[i, j] > 0: B[j] = i", False),
    ],
)
def test_a_bounding_box_is_not_a_set(fill, is_filled):
    func = script(
        'A: T.Buffer((3, 4), "int32")',
        f"""
    B = T.alloc_buffer((4,), "int32")
    for j in range(4): B[j] = 0
    for i in range(3):
        {fill}
        for j in range(4): A[i, j] = B[j]
""",
    )
    memory = every(Block, func)[0].alloc_buffers[0].data
    users = operations(func, {memory})[1:]
    assert is_written_first(users, memory, 1) == is_filled
    assert is_private(func, users, memory, 1) == (is_filled or "2 * j" in fill)


def test_a_buffer_allocated_in_a_loop_starts_afresh():
    before = script(
        'A: T.Buffer((4,), "int32")',
        """
    B = T.alloc_buffer((1,), "int32")
    for i in range(4):
        with T.block("step"):
            if i == 0:
                B[0] = 7
            A[i] = B[0]
""",
    )
    root, step = every(Block, before)
    owned = {root.uid: (), step.uid: root.alloc_buffers}
    after = before.with_body(
        map_statements(before.body, lambda s: replace(s, alloc_buffers=owned[s.uid]) if s.uid in owned else s)
    )
    assert "would read B[0]" in judge(before, after).explained().text


def test_a_window_is_seen_through():
    func = script(
        'A: T.Buffer((4, 4), "int32")',
        """
    for i in range(3):
        with T.block("row"):
            vi = T.axis.spatial(3, i)
            Row = T.match_buffer(A[vi + 1, 0:4], (4,), "int32")
            Row[2] = A[vi, 2]
""",
    )
    assert "writes A[1, 2]" in find_race(func, replace(every(For, func)[0], kind=ForKind.PARALLEL)).text


@pytest.mark.parametrize(
    ("value", "is_sum"),
    [
        ("S[0] + A[0]", True),
        ("A[0] * S[0] * A[1]", True),
        ("T.min(A[0], S[0])", True),
        ("A[0] - S[0]", False),
        ("S[0] + S[0]", False),
        ("S[0] + S[1]", False),
        ("S[0] * 2 + A[0]", False),
    ],
)
def test_what_counts_as_an_accumulation(value, is_sum):
    func = script('A: T.Buffer((2,), "int32"), S: T.Buffer((2,), "int32")', f"\n    S[0] = {value}")
    assert (accumulation(every(BufferStore, func)[0]) is not None) == is_sum
