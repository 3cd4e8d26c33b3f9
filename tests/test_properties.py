"""What holds of every program and schedule. Seeded; benchmarks/soak.py tries many more."""

from contextlib import suppress

import pytest
from hypothesis import HealthCheck, Phase, find, given, settings
from hypothesis import strategies as st
from programs import blur, matmul

import tvmlite
from tvmlite.ir import assert_structural_equal
from tvmlite.schedule.scopes import verify_tree
from tvmlite.script import from_source
from tvmlite.testing import assert_equivalent
from tvmlite.testing.strategies import prim_funcs, schedules
from tvmlite.testing.strategies.steps import draw_step, weighted_rules


def seeded(examples, **options):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
        **options,
    )


@seeded(80)
@given(st.data())
def test_a_schedule_keeps_the_result_and_prints_as_what_it_is(data):
    func = data.draw(prim_funcs())
    mod = data.draw(schedules(func, max_steps=6)).mod
    verify_tree(mod["main"])
    assert_structural_equal(from_source(mod.script()), mod)
    assert_equivalent(func, mod)


@seeded(25)
@given(prim_funcs(), st.randoms(use_true_random=True))
def test_a_refusal_changes_nothing_and_its_suggestions_work(func, random):
    sch = tvmlite.tir.Schedule(func, seed=0)
    for _ in range(4):
        step, before = draw_step(sch, weighted_rules(["compute_at", "reorder", "parallel"]), random.randrange), sch.mod
        try:
            exec(step, {"sch": sch})
        except tvmlite.tir.ScheduleError as error:
            assert sch.mod["main"] is before["main"]
            for suggestion in error.suggestions[:1]:
                exec(suggestion, {"sch": (twin := sch.copy())})
                assert_equivalent(func, twin.mod, build=False)


@seeded(150)
@given(st.data())
def test_mangled_source_parses_or_is_a_diagnostic(data):
    text = data.draw(st.sampled_from([matmul().script(), blur().script()]))
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.sampled_from(range(len(text))))
        scrap = data.draw(st.sampled_from(["", *"()[]:,.=\n\t\"'0-*é\0", "T.", "v_i", "None", " if ", "1e999"]))
        text = text[:at] + scrap + text[at + data.draw(st.integers(0, 6)) :]
    with suppress(tvmlite.error.DiagnosticError):
        func = from_source(text)
        assert_structural_equal(from_source(func.script()), func)


def test_a_failure_shrinks_to_a_short_script_that_runs():
    def has_a_bug(sch):
        return "C_rf" in sch.mod.script()

    strategy = schedules(matmul(), primitives=["split", "reorder", "rfactor", "unroll"])
    found = find(strategy, has_a_bug, settings=seeded(100, phases=[Phase.generate, Phase.shrink]))
    assert len(found.steps) <= 2 and found.steps[-1].startswith("sch.rfactor")
    exec(repr(found), namespace := {})
    assert_structural_equal(namespace["sch"].mod, found.mod)


def test_an_unknown_primitive_is_named():
    with pytest.raises(ValueError, match="splat"):
        schedules(matmul(), primitives=["splat"])
