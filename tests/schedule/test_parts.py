"""A run of nests is scheduled as a function of its own, and what was proved of that holds wherever it recurs."""

import json
import pickle
from dataclasses import replace

import pytest
from programs import check

import tvmlite
from tvmlite import te, tir, topi
from tvmlite.ir import assert_structural_equal
from tvmlite.ir.stmt import For
from tvmlite.ir.traversal import map_statements
from tvmlite.legality.judge import judge
from tvmlite.legality.verdict import Objection, Proof
from tvmlite.schedule import commit
from tvmlite.schedule.primitives import parts


def layers(rows=5):
    x = y = te.placeholder((rows, 6), name="X")
    weights, k = [te.placeholder((6, 6), name=f"W{n}") for n in range(3)], te.reduce_axis((0, 6), "k")

    def layer(y, w, n):
        product = te.compute(y.shape, lambda i, j: te.sum(y[i, k] * w[k, j], axis=k), name=f"P{n}")
        return te.compute(y.shape, lambda i, j: te.max(product[i, j], -1.0 if n == 2 else 0.0), name=f"R{n}")

    for n, w in enumerate(weights):
        y = layer(y, w, n)
    return te.create_prim_func([x, *weights, topi.negative(y)])


def first_layer(sch):
    part = tir.Schedule(sch.get_part("P0", "R0"))
    i, j, k = part.get_loops("P0")
    part.reorder(k, j)
    part.reverse_compute_at("R0", i)
    part.prefetch("P0", "W0", k)
    part.decompose_reduction("P0", k)
    return part


@pytest.fixture
def verdicts(monkeypatch):
    found = []
    monkeypatch.setattr(commit, "judge", lambda *args, **options: found.append(judge(*args, **options)) or found[-1])
    return found


@pytest.mark.parametrize("rows", [5, te.var("rows")], ids=str)
def test_like_runs_take_one_schedule_with_no_new_proof(rows, verdicts):
    part = first_layer(sch := tir.Schedule(func := layers(rows)))
    for n in "01":
        sch.adopt_part(f"P{n}", f"R{n}", part)
    assert verdicts[-2:] == [Proof.SAME_AS_PROVED] * 2
    assert sch.get(sch.get_loops("P1_update")[1]).annotations["prefetch"] == {"W1": 1}
    check(func, sch)


def test_the_step_replays_from_json_text_and_a_pickle():
    part = first_layer(sch := tir.Schedule(func := layers()))
    sch.adopt_part("P1", "R1", pickle.loads(pickle.dumps(part)))
    tir.Trace.apply_json_to_schedule(json.loads(json.dumps(sch.trace.as_json())), again := tir.Schedule(func))
    assert_structural_equal(again.mod, sch.mod)
    exec(repr(sch.trace), names := {"tir": tir, "tvmlite": tvmlite})
    names["apply_trace"](again := tir.Schedule(func))
    assert_structural_equal(again.mod, sch.mod)


@pytest.mark.parametrize(
    ("first", "last", "cause"),
    [("P2", "R2", "in more than names"), ("R1", "P1", "to a later one"), ("root", "P1", "to a later one")],
)
def test_other_runs_are_refused(first, last, cause):
    part = first_layer(sch := tir.Schedule(layers()))
    with pytest.raises(tir.ScheduleError, match=cause):
        sch.adopt_part(first, last, part)


@pytest.mark.parametrize("arguments", [(3,), (layers(), "{"), (layers(), "[]")], ids=["number", "no JSON", "no trace"])
def test_what_is_no_schedule_is_refused(arguments):
    with pytest.raises(tir.ScheduleError):
        tir.Schedule(layers()).adopt_part("P0", "R0", *arguments)


def test_a_part_with_another_signature_is_refused():
    part = first_layer(sch := tir.Schedule(layers()))
    part.transform_layout("P0_update", "W0", lambda k, j: (j, k))
    with pytest.raises(tir.ScheduleError):
        sch.adopt_part("P1", "R1", part)


def test_a_slip_in_the_copy_is_caught(monkeypatch, verdicts):
    def shortened(stmt):
        return replace(stmt, extent=stmt.extent - 1) if isinstance(stmt, For) else stmt

    part, renamed = first_layer(sch := tir.Schedule(layers())), parts._renamed
    monkeypatch.setattr(parts, "_renamed", lambda *functions: map_statements(renamed(*functions), shortened))
    with pytest.raises(tir.ScheduleError):
        sch.adopt_part("P1", "R1", part)
    assert isinstance(verdicts[-1], Objection)
