"""Files that release 0.1.0 (commit fb2cb4a) wrote, which every later release must open whole."""

import json
import pickle
from pathlib import Path

import pytest

from tvmlite import tir
from tvmlite.auto.database import Record
from tvmlite.auto.digest import digest
from tvmlite.ir import IRModule, assert_structural_equal
from tvmlite.script import from_source
from tvmlite.testing import assert_equivalent

HERE = Path(__file__).parent
PROGRAM = from_source((HERE / "program.tir").read_text())
RECORDS = [Record.from_line(line) for line in (HERE / "tuning.jsonl").read_bytes().splitlines()]


@pytest.fixture
def stored():
    return pickle.loads((HERE / "objects.pickle").read_bytes())


def test_pickled_ir_opens_and_can_be_scheduled(stored):
    assert_structural_equal(stored["function"], PROGRAM)
    sch = tir.Schedule(stored["module"])
    sch.unroll(sch.get_loops("D")[-1])
    assert_equivalent(PROGRAM, sch.mod)
    assert stored["map"].map_shape([8]) == [2, 4]


def test_a_pickled_trace_and_a_json_trace_give_the_stored_module(stored):
    for trace in (stored["trace"], tir.Trace.from_json(json.loads((HERE / "trace.json").read_text()))):
        trace.apply_to_schedule(sch := tir.Schedule(PROGRAM))
        assert_structural_equal(sch.mod, stored["module"])


def test_tuning_records_have_their_keys_and_replay_to_their_results():
    assert len(RECORDS) == 3
    for record in RECORDS:
        tir.Trace.apply_json_to_schedule(record.trace, sch := tir.Schedule(PROGRAM))
        assert record.key.program == digest(IRModule({"main": PROGRAM}))
        assert record.result == digest(sch.mod)
