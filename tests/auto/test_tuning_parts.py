import fcntl
import json
import math
import os
import pickle
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from programs import blur, matmul, script, softmax

import tvmlite
from tvmlite import IRModule, te, testing
from tvmlite.auto.arrays import Arguments, integer_limit
from tvmlite.auto.database import Database, Key, Record, best_first
from tvmlite.auto.digest import digest
from tvmlite.auto.hints import Hints
from tvmlite.auto.machine import turn
from tvmlite.auto.reference import reference_for
from tvmlite.auto.search import Search
from tvmlite.auto.space import Choice
from tvmlite.auto.worker import Bench
from tvmlite.auto.workload import Workload
from tvmlite.script import from_source

RECORD = Record(Key("program", "target", "machine"), "space", {"tile": Choice(2, (4, 2))}, "result", None, 0.5)
VERSION_1 = (
    '{"format": "tvmlite-tuning", "version": 1, "program": "p", "target": "t", "machine": "m", "space": "autoschedule",'
    ' "result": "r", "seconds": 0.25, "error": "", "winner": true, "choices": {"#1.tile": [1, [0, 1]]}, "trace": null}'
)


def test_a_copy_of_the_descriptor_does_not_keep_the_database_locked(tmp_path, monkeypatch):
    """A fork makes such a copy."""
    flock, copies = fcntl.flock, []
    monkeypatch.setattr(fcntl, "flock", lambda file, mode: (copies.append(os.dup(file.fileno())), flock(file, mode)))
    database = Database(path := tmp_path / "db")
    for use in (lambda: database.add(RECORD), database.records):
        use()
        with path.open() as file:
            flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            assert file.read().count("\n") == 1
    for copy in copies:
        os.close(copy)


def test_every_typical_size_is_in_some_case():
    func = matmul(te.var("m"), te.var("n"), te.var("k"))
    workload = Workload.of(func, Hints(frozenset("B"), {"m": (1, 8, 64), "n": (5, 6), "k": (7,)}))
    cases = [{var.name: value for var, value in sizes.items()} for sizes in workload.sizes(func)]
    assert cases == [{"m": 1, "n": 5, "k": 7}, {"m": 8, "n": 5, "k": 7}, {"m": 64, "n": 6, "k": 7}]
    assert workload.constants == (1,)
    assert Workload.of(matmul(), Hints()).label == ""  # so that older databases keep their keys


def test_work_on_constants_is_not_in_the_timed_call():
    A, W = te.placeholder((te.var("n"), 8), name="A"), te.placeholder((8,), name="W")
    roots = te.compute((8,), lambda j: te.sqrt(W[j]), name="roots")
    func = te.create_prim_func([A, W, te.compute(A.shape, lambda i, j: A[i, j] * roots[j])])
    mod, bench = IRModule({"main": func}), Bench()
    workload = Workload.of(func, Hints(frozenset("W"), {"n": (2, 5)}))
    bench.load(pickle.dumps((mod, "main", None, workload)), [(pickle.dumps(mod), None)])
    for call, arguments, rows in zip(bench._calls[0], bench._cases, (2, 5), strict=True):
        a, w, result = arguments.values
        expected = a * np.sqrt(w)
        w[:] = np.nan
        call()
        assert len(result) == rows and (result == expected).all() and call.func.scratch_bytes == 0


def test_version_one_is_read_as_editors_save_it(tmp_path):
    (path := tmp_path / "db").write_text(f"{VERSION_1}\r\n\r\n{VERSION_1}", encoding="utf-8-sig")
    first, _ = Database(path).records()
    assert (first.key, first.seconds, first.choices) == (("p", "t", "m"), 0.25, {"#1.tile": (1, (0, 1))})


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (VERSION_1[:90], "cut short"),
        (VERSION_1.replace('"version": 1', '"version": 2'), "version 2"),
        (VERSION_1.replace("0.25", "-1.0"), "not the record"),
        (VERSION_1.replace("[0, 1]", "[0]"), "not a choice"),
    ],
)
def test_a_bad_line_is_skipped_and_does_not_spoil_the_next(tmp_path, line, words):
    (path := tmp_path / "db").write_text(f"{VERSION_1}\n{line}")
    with pytest.warns(UserWarning, match=f"db:2 is skipped.*{words}"):
        database = Database(path)
    database.add(RECORD)
    assert [record.seconds for record in database.records()] == [0.25, 0.5]


def test_another_kind_of_file_is_left_alone(tmp_path):
    (path := tmp_path / "kernel.py").write_text("import tvmlite\n")
    with pytest.raises(ValueError, match="not a tuning database"):
        tvmlite.tune(matmul(), database=path)
    assert path.read_text() == "import tvmlite\n"


def test_two_tuners_share_a_file(tmp_path):
    databases = [Database(tmp_path / "db"), Database(tmp_path / "db")]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: databases[n % 2].add(replace(RECORD, result=str(n), trace="x" * 20_000)), range(60)))
    assert [len({record.result for record in database.records()}) for database in databases] == [60, 60]
    assert all(json.loads(line) for line in (tmp_path / "db").read_text().splitlines())


def test_a_winner_beats_earlier_luck_but_not_later_trials():
    lucky, winner = replace(RECORD, result="a", seconds=0.1), replace(RECORD, result="b", is_winner=True)
    assert best_first([lucky, winner])[0] is winner
    assert best_first([lucky, winner, later := replace(RECORD, result="c", seconds=0.4)])[0] is later
    assert best_first([lucky, winner, replace(winner, error="wrong", seconds=math.inf)]) == [lucky]


def test_the_digest_sees_structure_and_not_names():
    def of(func):
        return digest(IRModule({"main": func}))

    text = matmul().script()
    assert of(from_source(text)) == of(from_source(text.replace("v_i", "row").replace('"C"', '"D"'))) == of(matmul())
    others = [matmul(), matmul(7), matmul(dtype="float64"), from_source(text.replace("T.float32(0.0)", "T.float32(1)"))]
    assert len(set(map(of, others))) == 4


def test_timing_has_the_machine_alone(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def gets_in(alone):
        try:
            with turn(time.monotonic() + 0.2, alone=alone):
                return True
        except TimeoutError:
            return False

    with turn(math.inf):
        assert gets_in(alone=False) and not gets_in(alone=True)
    with turn(math.inf, alone=True):
        assert not gets_in(alone=False) and not gets_in(alone=True)
    assert gets_in(alone=True)


@pytest.mark.parametrize(("index", "limit"), [("I[i]", 5), ("I[i] * 2 + 1", 1), ("j", 1), ("i", 8)])
def test_integer_inputs_are_safe_as_indices(index, limit):
    parameters = 'I: T.Buffer((4,), "int32"), A: T.Buffer((5,), "float32"), B: T.Buffer((4,), "float32")'
    func = script(parameters, f"\n for i in range(4):\n  j = I[i] + 2\n  B[i] = A[{index}] + j")
    assert integer_limit(func) == limit
    testing.interpret(func, *(values := Arguments(func).values))
    assert all(array.ctypes.data % 64 == 0 for array in values) and 0.1 <= values[1].min() < values[1].max() <= 1


@pytest.mark.parametrize("func", [matmul(120, 50, 100), softmax(400, 300), blur(600, 500), matmul(1, 900, 900)])
def test_a_sampled_reference_agrees_with_the_whole(func):
    reference = reference_for(IRModule({"main": func}), "main", seconds=0)
    assert reference.is_sample and not reference_for(IRModule({"main": func}), "main", seconds=10).is_sample
    whole, sample, before = (Arguments(func).values for _ in range(3))
    tvmlite.build(func)(*whole)
    tvmlite.build(reference.mod)(*sample)
    written = sample[-1] != before[-1]
    assert 0 < written.mean() < 0.5 and written.flat[-1]
    np.testing.assert_array_equal(sample[-1][written], whole[-1][written])


def test_a_recurrence_is_not_sampled():
    func = script('A: T.Buffer((2000000,), "float32")', """
    for i in range(1999999):
        with T.block("A"):
            v = T.axis.opaque(1999999, i)
            A[v + 1] = A[v] * 0.5
    """)  # fmt: skip
    assert not reference_for(IRModule({"main": func}), "main", seconds=0).is_sample


def test_the_search_finds_a_good_point_among_many():
    """Six decisions of eight options each, with 40 trials."""
    options, goal = (1, 2, 4, 8, 16, 32, 64, 128), dict(zip("abcdef", (1, 4, 2, 16, 1, 8), strict=True))

    def best_found(seed):
        search, wishes, measured = Search(is_ranked=True, seed=seed), {}, []
        for _ in range(40):
            search.mark(choices := {name: Choice(wishes.get(name, 1), options) for name in goal})
            measured.append((choices, math.prod(1.08 ** abs(math.log2(choices[n].value / goal[n])) for n in goal)))
            wishes = search.propose(measured, [])
        assert len({tuple(choices.values()) for choices, _ in measured}) == 40
        return min(seconds for _, seconds in measured)

    assert statistics.median(map(best_found, range(3))) < 1.1
