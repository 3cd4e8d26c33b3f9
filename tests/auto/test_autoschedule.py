"""Whatever the program and whatever is decided, the result is the original's."""

import random
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from programs import blur, check, matmul, outline, script, softmax

import tvmlite
from tvmlite import te, testing, topi
from tvmlite.auto.autoschedule import generate
from tvmlite.target import Target
from tvmlite.testing import strategies


def operator(define, *shapes):
    inputs = [te.placeholder(shape, name=f"X{n}") for n, shape in enumerate(shapes)]
    return te.create_prim_func([*inputs, define(*inputs)])


PROGRAMS = {
    "matmul": lambda: matmul(13, 37, 9),
    "integer matmul": lambda: matmul(9, 20, 5, "int32"),
    "symbolic matmul": lambda: matmul(te.var("m"), te.var("n"), te.var("k")),
    "dense relu": lambda: operator(lambda x, w, b: topi.nn.relu(topi.nn.dense(x, w) + b), (18, 6), (21, 6), (21,)),
    "gram": lambda: operator(lambda x: topi.nn.dense(x, x), (17, 5)),
    "conv": lambda: operator(lambda x, w: topi.nn.conv2d(x, w, 1, 1, 1), (1, 2, 5, 6), (17, 2, 3, 3)),
    "depthwise": lambda: operator(
        lambda x, w: topi.nn.depthwise_conv2d_nchw(x, w, 2, 1, 1), (1, 2, 9, 19), (2, 1, 3, 3)
    ),
    "softmax": lambda: softmax(5, 70),
    "blur": lambda: blur(20, 19),
    "transpose": lambda: operator(topi.transpose, (70, 19)),
    "argmax": lambda: operator(lambda x: topi.argmax(x, 1), (3, 100)),
    "column sums": lambda: operator(lambda x: topi.sum(x, 0), (7, 70)),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_an_operator_is_vectorized_and_right(name):
    func = PROGRAMS[name]()
    sch = tvmlite.autoschedule(func)
    assert "Vectorize" in {instruction.kind.name for instruction in sch.trace.insts}
    check(func, sch)


@pytest.mark.parametrize("name", PROGRAMS)
def test_any_decisions_are_right(name):
    func, rng = PROGRAMS[name](), random.Random(name)
    testing.assert_equivalent(func, generate(func, Target().cpu, lambda _, options: rng.choice(options)).mod)


@settings(max_examples=40, deadline=None, database=None, derandomize=True)
@given(strategies.prim_funcs(), st.randoms())
def test_drawn_programs_keep_their_results(func, rng):
    testing.assert_equivalent(func, generate(func, Target().cpu, lambda _, options: rng.choice(options)).mod)


def test_a_row_is_finished_before_the_next_begins():
    assert outline(tvmlite.autoschedule(softmax(64, 1024))).count("(") == 1


def test_threads_are_used_only_where_they_pay(monkeypatch):
    monkeypatch.setenv("TVMLITE_NUM_THREADS", "4")
    small, large = (str(tvmlite.autoschedule(matmul(size, size, size)).mod) for size in (8, 512))
    assert "T.parallel" not in small
    assert "T.parallel" in large


def test_a_program_that_cannot_be_improved_comes_back_right():
    body = """
    for i, j in T.grid(30, 40):
        with T.block("W"):
            vi, vj = T.axis.remap("SS", [i, j])
            A[vi + 1, vj + 1] = A[vi, vj + 1] - A[vi + 1, vj]
    """
    func = script('A: T.Buffer((31, 41), "int32")', body)
    check(func, tvmlite.autoschedule(func))


def test_the_trace_replays():
    sch, again = tvmlite.autoschedule(func := PROGRAMS["dense relu"]()), tvmlite.tir.Schedule(func)
    tvmlite.tir.Trace.apply_json_to_schedule(sch.trace.as_json(), again)
    tvmlite.ir.assert_structural_equal(again.mod, sch.mod)


@pytest.mark.parametrize("name", ["product", "dense relu"])
@pytest.mark.parametrize("seed", range(4))
def test_operands_beyond_the_caches_are_taken_in_slabs_and_groups(name, seed):
    func = {
        "product": lambda: matmul(211, 410, 400),
        "dense relu": lambda: operator(lambda x, w: topi.nn.relu(topi.nn.dense(x, w)), (410, 20), (410, 20)),
    }[name]()
    cpu = replace(
        Target("llvm -mcpu=haswell -mtriple=x86_64-linux-gnu").cpu, l1_bytes=512, l2_bytes=8192, l3_bytes=1 << 20
    )
    rng, asked = random.Random(seed), []

    def choose(question, options):
        asked.append(question.split(".")[1])
        return rng.choice(options) if seed and asked[-1] != "tile" else options[0]

    scheduled = tvmlite.build(generate(func, cpu, choose).mod)
    assert "group" in asked and ("slab" in asked) == (name == "product")
    a, b, got = (np.random.default_rng(0).integers(-4, 5, list(map(int, x.shape))).astype("f") for x in func.buffers)
    scheduled(a, b, got)
    np.testing.assert_array_equal(got, a @ b if name == "product" else np.maximum(a @ b.T, 0))


@pytest.mark.parametrize("rows", [2, 7])
def test_a_large_operand_with_few_uses_is_read_in_place(rows):
    func = operator(lambda x, w: topi.nn.relu(topi.nn.matmul(x, w)), (rows, 1100), (1100, 1030))
    sch = tvmlite.autoschedule(func, "llvm -mcpu=haswell -mtriple=x86_64-linux-gnu")
    assert {"CacheRead", "CacheWrite"}.isdisjoint(instruction.kind.name for instruction in sch.trace.insts)
    x, w, got = (np.random.default_rng(0).integers(-4, 5, list(map(int, b.shape))).astype("f") for b in func.buffers)
    tvmlite.build(sch.mod)(x, w, got)
    np.testing.assert_array_equal(got, np.maximum(x @ w, 0))
