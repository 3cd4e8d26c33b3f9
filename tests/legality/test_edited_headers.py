"""Steps that keep a block or a store as it is, and change only what stands around it."""

from dataclasses import replace

import pytest
from programs import refusal, schedule, script

from tvmlite import tir
from tvmlite.legality.judge import judge
from tvmlite.legality.verdict import Proof

ARRAYS = 'A: T.Buffer((16,), "int32"), C: T.Buffer((16,), "int32")'


def with_nest(func, nest):
    return func.with_body(func.body.with_children([replace(func.body.block, body=nest)]))


def test_a_loop_may_not_take_the_variable_of_one_around_it():
    body = """
    for i, j in T.grid(4, 4):
        with T.block("C"):
            v, w = T.axis.remap("SS", [i, j])
            C[v * 4 + w] = A[v * 4 + w] + 1"""
    sch = schedule(func := script(ARRAYS, body))
    outer = func.body.block.body
    realize = replace(outer.body.body, iter_values=(outer.loop_var, outer.loop_var))
    hiding = with_nest(func, replace(outer, body=replace(outer.body, loop_var=outer.loop_var, body=realize)))
    assert "hides another variable" in refusal(sch, sch.adopt, hiding).cause


@pytest.mark.parametrize(("tasks", "races"), [(1, False), (4, True)])
def test_a_parallel_loop_that_counts_other_things_is_checked_again(tasks, races):
    body = """
    for i in T.parallel(2):
        for j in range(4):
            with T.block("C"):
                v = T.axis.spatial(8, i * 4 + j)
                C[v // 4] = C[v // 4] * 3 + A[v]"""
    outer = (func := script(ARRAYS, body)).body.block.body
    inner, each = outer.body, 8 // tasks
    realize = replace(inner.body, iter_values=(outer.loop_var * each + inner.loop_var,))
    nest = replace(outer, extent=tir.const(tasks), body=replace(inner, extent=tir.const(each), body=realize))
    verdict = judge(func, with_nest(func, nest))
    assert "at the same time" in verdict.text if races else verdict is Proof.SAME_ORDER


def test_a_store_that_puts_back_the_old_value_races_once_its_guard_is_gone():
    body = """
    for i in T.parallel(4):
        with T.block("C"):
            v = T.axis.spatial(4, i)
            T.where(i < 1)
            C[0] = T.if_then_else(v < 1, 1, C[0])"""
    loop = (func := script(ARRAYS, body)).body.block.body
    unguarded = with_nest(func, replace(loop, body=replace(loop.body, predicate=tir.const(True))))
    assert "at the same time" in judge(func, unguarded).text


def test_such_a_store_races_where_parameters_may_alias_too():
    guarded = script(ARRAYS, "\n    for i in T.parallel(4):\n        if i == 0: C[0] = 1")
    chosen = script(ARRAYS, "\n    for i in T.parallel(4): C[0] = T.if_then_else(i == 0, 1, C[0])")
    assert "at the same time" in judge(guarded, chosen, may_alias=True).text


def test_lanes_share_an_init_but_not_a_guarded_store():
    with_init = """
    for k in T.vectorized(8):
        with T.block("C"):
            v = T.axis.reduce(8, k)
            with T.init(): C[0] = 0
            C[0] = C[0] + A[v]"""
    with_guard = """
    for k in T.vectorized(8):
        if k == 0: C[0] = 0
        C[0] = C[0] + A[k]"""
    sch = schedule(script(ARRAYS, with_init))
    assert "at the same time" in refusal(sch, sch.adopt, script(ARRAYS, with_guard)).cause
