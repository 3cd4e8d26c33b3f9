import math
from collections import Counter

import numpy as np
import pytest
from programs import blur, check, matmul, outline, refusal, softmax, two_stages
from tvmlite.tir.schedule.testing import verify_trace_roundtrip

from tvmlite import IRModule, te, tir


def first_loop(func, seed=0, block="C"):
    sch = tir.Schedule(func, seed=seed)
    return sch, sch.get_loops(block)[0]


def values(sch, factors):
    return tuple(sch.get(factor) for factor in factors)


def test_perfect_tiles_cover_every_factorisation_within_the_limit():
    sch, i = first_loop(matmul(12))
    drawn = {values(sch, sch.sample_perfect_tile(i, n=3, max_innermost_factor=4)) for _ in range(400)}
    assert drawn == {(a, b, c) for a in range(13) for b in range(13) for c in range(5) if a * b * c == 12}


def test_one_factor_is_the_extent_and_minus_one_lifts_the_limit():
    sch, i = first_loop(matmul(97))
    assert values(sch, sch.sample_perfect_tile(i, 1)) == (97,)
    assert {values(sch, sch.sample_perfect_tile(i, 2, -1)) for _ in range(30)} == {(1, 97), (97, 1)}


@pytest.mark.parametrize(("decision", "fitted"), [([1, 2, 4], (16, 2, 4)), ([3, 5, 7], (1, 1, 128))])
def test_a_decision_is_made_to_fit(decision, fitted):
    sch, i = first_loop(matmul(128))
    assert values(sch, sch.sample_perfect_tile(i, 3, decision=decision)) == fitted
    assert list(sch.trace.decisions.values()) == [list(fitted)]


def test_partitioned_tiles_keep_the_inner_multiple():
    sch, i = first_loop(matmul(96))
    drawn = {values(sch, sch.sample_partitioned_tile(i, 4, 2, 8)) for _ in range(100)}
    assert len(drawn) > 10
    assert all(math.prod(tile) == 96 and math.prod(tile[2:]) % 8 == 0 for tile in drawn)
    assert sch.sample_partitioned_tile(i, 3, 1, 64)[0] is None
    assert "multiple of 8" in refusal(sch, sch.sample_partitioned_tile, i, 2, 1, 8, decision=[24, 4]).cause


def test_a_symbolic_extent_is_left_whole():
    A = te.placeholder((te.var("n"),), name="A")
    func = te.create_prim_func([A, te.compute(A.shape, lambda i: A[i] + 1, name="C")])
    sch, i = first_loop(func)
    factors = sch.sample_perfect_tile(i, 3)
    assert factors[0] is None and values(sch, factors[1:]) == (1, 1)
    sch.split(i, factors)
    check(func, verify_trace_roundtrip(sch, func))


def test_categorical_follows_its_weights():
    sch = tir.Schedule(matmul(), seed=1)
    counts = Counter(sch.get(sch.sample_categorical([5, 7, 9], np.array([1, 0, 3]))) for _ in range(1000))
    assert counts[7] == 0 and 200 < counts[5] < 300
    assert sch.get(sch.sample_categorical([5, 7], [1.0, 0.0], decision=1) * 2 + 1) == 15


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (lambda s, i: s.sample_categorical([], []), "weight"),
        (lambda s, i: s.sample_categorical([1, 2], [1.0]), "weight"),
        (lambda s, i: s.sample_categorical([1, 2], [1.0, math.nan]), "weight"),
        (lambda s, i: s.sample_categorical(["a"], [1.0]), "integer"),
        (lambda s, i: s.sample_categorical([1, 2], [1, 1], decision=2), "from 0 to 1"),
        (lambda s, i: s.sample_perfect_tile(i, 0), "n must be"),
        (lambda s, i: s.sample_perfect_tile(i, 2, 0), "max_innermost_factor"),
        (lambda s, i: s.sample_perfect_tile(i, 2, decision=[6]), "2 positive"),
        (lambda s, i: s.sample_perfect_tile(i, 2, decision=[6, 0]), "2 positive"),
        (lambda s, i: s.sample_partitioned_tile(i, 2, 2), "partition_pos"),
        (lambda s, i: s.sample_compute_location("C", decision=-3), "-2 to inline"),
    ],
)
def test_bad_arguments(step, words):
    sch, i = first_loop(matmul())
    assert words in refusal(sch, step, sch, i).cause


def test_seeds():
    def draws(sch):
        return [sch.get(sch.sample_categorical(range(100), [1] * 100)) for _ in range(5)]

    a, b = tir.Schedule(matmul(), seed=3), tir.Schedule(matmul(), seed=3)
    refusal(a, a.sample_categorical, [1], [1.0], decision=4)
    assert draws(a) == draws(b)
    assert a.fork_seed() == b.fork_seed() != a.fork_seed()
    assert draws(a.copy()) != draws(a.copy())
    a.seed(3)
    assert draws(a) == draws(tir.Schedule(matmul(), seed=3))


def test_every_sampled_location_is_accepted():
    nests = {}
    for seed in range(25):
        sch = tir.Schedule(blur(), seed=seed)
        sch.compute_at("X", sch.sample_compute_location("X"))
        nests[sch.trace.decisions.popitem()[1]] = sch
    assert {place: outline(sch) for place, sch in nests.items()} == {
        -2: "8 12 Y",
        -1: "10 12 X, 8 12 Y",
        0: "8 (3 12 X, 12 Y)",
        1: "8 12 (3 X, Y)",
    }
    for sch in nests.values():
        check(blur(), verify_trace_roundtrip(sch, blur()))


@pytest.mark.parametrize(("block", "asked", "given"), [("M", -2, -1), ("M", 7, 1), ("Y", 0, -1)])
def test_an_impossible_location_falls_back(block, asked, given):
    sch = tir.Schedule(softmax())
    sch.sample_compute_location(block, decision=asked)
    assert list(sch.trace.decisions.values()) == [given]


def test_a_location_is_no_loop():
    sch = tir.Schedule(two_stages())
    root = sch.sample_compute_location("B", decision=-1)
    assert sch.get(root) is None
    assert "only compute_at" in refusal(sch, sch.split, root, [None, 2]).cause


def test_work_on_chooses_the_function():
    mod = IRModule({"first": two_stages(), "second": matmul()})
    sch = tir.Schedule(mod)
    assert sch.func_working_on is None
    with pytest.raises(tir.ScheduleError, match="work_on"):
        sch.get_block("C")
    with pytest.raises(tir.ScheduleError, match="first, second"):
        sch.work_on("third")
    sch.work_on("second")
    assert sch.func_working_on == "second"
    sch.cache_write("C", 0, "local")
    assert sch.mod["first"] is mod["first"]
    verify_trace_roundtrip(sch, mod)


def test_a_removed_or_foreign_handle_is_an_index_error():
    sch, i = first_loop(matmul())
    twin = sch.copy()
    number = sch.sample_categorical([1], [1])
    for handle in (i, number):
        sch.remove_rv(handle)
        with pytest.raises(IndexError, match="removed"):
            sch.get(handle)
    assert twin.get(i).extent.value == 6
    with pytest.raises(IndexError):
        sch.get_sref(twin.split(i, [2, 3])[0])
