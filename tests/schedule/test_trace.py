import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from programs import check, matmul, outline, two_stages
from tvmlite.tir.schedule import BlockRV, Instruction, InstructionKind, LoopRV, Trace, TraceError
from tvmlite.tir.schedule.testing import verify_trace_roundtrip

from tvmlite import te, tir
from tvmlite.ir import assert_structural_equal
from tvmlite.script import from_source
from tvmlite.testing import strategies

STORED = Path(__file__).with_name("trace_version_1.json")


def tiled(seed=0):
    sch = tir.Schedule(matmul(12, 16, 4), seed=seed)
    i, j, _ = sch.get_loops(sch.get_block("C"))
    outer, _ = sch.split(i, sch.sample_perfect_tile(i, n=2, decision=[3, 4]))
    width = sch.sample_categorical([2, 4], [0.25, 0.75], decision=1)
    sch.split(j, [None, width * 2])
    copy = sch.cache_read("C", 1, "global")
    sch.transform_layout(copy, ("write", 0), lambda k, j: (j // 8, k, j % 8))
    sch.get_consumers(copy)
    sch.enter_postproc()
    sch.parallel(outer)
    return sch


def test_it_prints_as_python():
    sch = tir.Schedule(two_stages())
    assert str(sch.trace) == "# from tvmlite import tir\ndef apply_trace(sch: tir.Schedule) -> None:\n  pass"
    i, j = sch.get_loops(block := sch.get_block("B"))
    sch.sample_perfect_tile(sch.fuse(i, j), 2, decision=(30, np.int64(4)))
    sch.get_consumers(block)
    assert sch.trace.as_python() == [
        'b0 = sch.get_block(name="B", func_name="main")',
        "l1, l2 = sch.get_loops(block=b0)",
        "l3 = sch.fuse(l1, l2, preserve_unit_iters=True)",
        "v4, v5 = sch.sample_perfect_tile(loop=l3, n=2, max_innermost_factor=16, decision=[30, 4])",
        "b6, = sch.get_consumers(block=b0)",
    ]


def test_the_printed_function_runs(capsys):
    tiled().trace.show()
    exec(capsys.readouterr().out, names := {"tir": tir})
    names["apply_trace"](replay := tir.Schedule(matmul(12, 16, 4)))
    assert_structural_equal(replay.mod, tiled().mod)


def test_version_one_is_still_read():
    Trace.apply_json_to_schedule(json.loads(STORED.read_text()), replay := tir.Schedule(matmul(12, 16, 4)))
    assert outline(replay) == "4 16 B_global, 3p 4 2 8 4 C"
    assert_structural_equal(replay.mod, tiled().mod)
    check(matmul(12, 16, 4), replay)


@settings(max_examples=15, deadline=None, database=None, derandomize=True)
@given(st.data())
def test_any_schedule_comes_back_from_its_trace(data):
    func = data.draw(strategies.prim_funcs())
    sch = data.draw(strategies.schedules(func))
    verify_trace_roundtrip(sch, func)
    sch.trace.simplified().apply_to_schedule(replay := tir.Schedule(func))
    assert_structural_equal(replay.mod, sch.mod)


def test_a_changed_decision_reaches_what_was_computed_from_it():
    trace = tiled().trace
    changed = trace.with_decision(trace.insts[4], 0, remove_postproc=True)
    changed.apply_to_schedule(replay := tir.Schedule(matmul(12, 16, 4)))
    assert outline(replay) == "4 16 B_global, 3 4 4 4 4 C"
    assert trace.get_decision(trace.insts[4]) == 1
    with pytest.raises(TraceError, match="not a sampling step"):
        trace.with_decision(trace.insts[0], 0)


def test_without_decisions_a_replay_samples_afresh():
    def nest(trace, seed, **options):
        trace.apply_to_schedule(replay := tir.Schedule(matmul(12, 16, 4), seed=seed), False, **options)
        return outline(replay)

    trace = tiled().trace
    assert len({nest(Trace(trace.insts, {}), seed) for seed in range(8)}) > 2
    assert len({nest(trace, seed) for seed in range(4)}) == 1

    def provider(inst, inputs, attrs, decision):
        return [6, 2] if inst.kind.name == "SamplePerfectTile" and attrs == [2, 16] else decision

    assert "6p 2" in nest(trace, 0, decision_provider=provider)


def test_simplified_drops_what_nothing_uses():
    kinds = [inst.kind.name for inst in tiled().trace.simplified(remove_postproc=True).insts]
    assert kinds[-3:] == ["Split", "CacheRead", "TransformLayout"] and "SampleCategorical" in kinds


def test_a_trace_built_by_hand():
    block, loops = BlockRV(), [LoopRV(), LoopRV()]
    trace = Trace([Instruction(InstructionKind.get("GetSBlock"), [], ["B", "main"], [block])])
    trace.append(Instruction(InstructionKind.get("GetLoops"), [block], [], loops))
    trace.append(split := Instruction(InstructionKind.get("Split"), [loops[1], None, 5], [True], [LoopRV(), LoopRV()]))
    trace.append(inline := Instruction(InstructionKind.get("ComputeInline"), [block], [], []))
    assert split.inputs == [loops[1], None, 5] and split.attrs == [True, False]
    assert str(inline) == "sch.compute_inline(block=_)"
    assert trace.pop() is inline and Trace().pop() is None
    trace.apply_to_schedule(sch := tir.Schedule(two_stages()), False)
    assert outline(sch) == "12 2 5 B, 12 10 C"


def test_symbolic_sizes_are_found_by_name():
    A = te.placeholder((te.var("m"), te.var("n")), name="A")
    func = te.create_prim_func([A, te.compute(A.shape, lambda i, j: A[i, j] + 1, name="C")])
    sch = tir.Schedule(func)
    sch.split(sch.get_loops("C")[0], [None, sch.get_size("n") + 1])
    twin = from_source(func.script())
    verify_trace_roundtrip(sch, twin)


@pytest.mark.parametrize(
    "step",
    [
        "sch.transform_layout('B', 'B', lambda i, j: (i, j // v, j % v), pad_value=0.0)",
        "sch.transform_layout('B', 'B', lambda b0, T: (b0, T // 4, T % 4), pad_value=lambda *at: at[0] * 0.5)",
        "sch.transform_layout('B', sch.get(sch.get_block('B')).writes[0].buffer, lambda i, j: (j, SEPARATOR, i))",
        "sch.transform_layout('B', 'B', tir.IndexMap.from_func(lambda i, j: (j, i), 2, lambda j, i: (i, j)))",
        "sch.transform_block_layout('B', lambda i, j: (i * 10 + j,))",
        "sch.reindex_cache_read('B', 0, 'local', lambda i, j: (j, i))",
        "sch.annotate_buffer_access('C', 0, 'read', lambda i, j: ((i, i + 1), j))",
        "sch.annotate('C', 'width', v)",
    ],
)
def test_functions_among_the_arguments_are_kept_as_data(step):
    sch = tir.Schedule(two_stages())
    v = sch.sample_categorical([4], [1])
    exec(step, {"sch": sch, "tir": tir, "v": v, "SEPARATOR": tir.IndexMap.AXIS_SEPARATOR})
    verify_trace_roundtrip(sch, two_stages())


def test_text_stays_text():
    sch = tir.Schedule(two_stages())
    sch.annotate("B", 'é")\nraise SystemExit #', ["b0", 1.5, {"handle": "b0"}])
    verify_trace_roundtrip(sch, two_stages())


def test_later_changes_to_an_argument_do_not_reach_the_trace():
    sch = tir.Schedule(two_stages())
    sch.split(sch.get_loops("B")[0], factors := [None, 4])
    factors[1] = 3
    verify_trace_roundtrip(sch, two_stages())


def test_a_replay_that_fails_changes_nothing():
    sch = tir.Schedule(two_stages())
    with pytest.raises(tir.ScheduleError, match=r"step 2 .* 3 result.* 2 now"):
        tiled().trace.apply_to_schedule(sch)
    assert sch.trace.insts == []


def one_step(kind="Unroll", outputs=(), **arguments):
    step = {"kind": kind, "arguments": arguments, "outputs": list(outputs)}
    return {"format": "tvmlite-trace", "version": 1, "steps": [step]}


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ("{}", "json.loads"),
        ([[], []], "TVM's JSON"),
        ({**one_step(), "version": 2}, "version 2"),
        ({**one_step(), "steps": None}, "steps"),
        ({**one_step(), "steps": [3]}, "step 1"),
        (one_step("Unrol"), "did you mean Unroll"),
        (one_step("__class__"), "no kind of step"),
        (one_step(), "needs loop"),
        (one_step("Reorder", ordered_loops=3), "a list of"),
        (one_step(loop=1, extra=2), "no argument 'extra'"),
        (one_step(loop={"handle": "l7"}), "no earlier step makes 'l7'"),
        (one_step(loop={"eval": ["1"]}), "not a value"),
        (one_step(loop={"Add": [None, []]}), "step 1"),
        (one_step(loop={"IntImm": ["int3", 1]}), "step 1"),
        (one_step(loop={"index_map": [[["i", "int32"]], [{"index": 1}], [], None]}), "not a value"),
        (one_step("GetBlock", ["sch"], name="B"), "new name"),
    ],
)
def test_bad_json(data, words):
    with pytest.raises(TraceError, match=words):
        Trace.apply_json_to_schedule(data, tir.Schedule(two_stages()))
