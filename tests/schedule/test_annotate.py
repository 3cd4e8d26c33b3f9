import json

import pytest
from programs import check, refusal, schedule, two_stages

from tvmlite import tir
from tvmlite.ir import assert_structural_equal


def test_annotations_print_and_come_off_again():
    sch = schedule(func := two_stages())
    loop = sch.get_loops("B")[0]
    sch.annotate(loop, "sizes", (1, sch.sample_categorical([7], [1.0]) * 2))
    sch.annotate("B", "note", {"text": 'say "hi"\n', "ratio": 0.5})
    sch.annotate("B", "note", "later")
    assert sch.get(loop).annotations == {"sizes": [1, 14]}
    assert sch.get("B").annotations["note"]["ratio"] == 0.5
    check(func, sch)
    sch.unannotate(loop, "sizes")
    sch.unannotate("B", "note")
    assert_structural_equal(sch.mod["main"], func)
    assert "no annotation" in refusal(sch, sch.unannotate, "B", "note").cause


@pytest.mark.parametrize(("key", "value"), [(1, 1), ("key", object()), ("key", {1: 2})])
def test_bad_annotations_are_refused(key, value):
    sch = schedule(two_stages())
    assert "annotation" in refusal(sch, sch.annotate, "B", key, value).cause


def test_a_false_region_does_not_change_the_result():
    sch = schedule(func := two_stages())
    sch.annotate_buffer_access("C", 0, "read", lambda i, j: (i, (0, 2)))
    assert "T.reads(B[v_i, 0:2])" in sch.mod.script()
    sch.compute_at("B", sch.get_loops("C")[0])
    check(func, sch)
    replay = schedule(func)
    tir.Trace.apply_json_to_schedule(json.loads(json.dumps(sch.trace.as_json())), replay)
    assert_structural_equal(replay.mod, sch.mod)


def test_bad_regions_are_refused():
    sch = schedule(two_stages())
    assert "2 axes" in refusal(sch, sch.annotate_buffer_access, "C", 0, "read", lambda i: i).cause
    assert "2 dimension" in refusal(sch, sch.annotate_buffer_access, "C", 0, "read", lambda i, j: i).cause
    assert "no write buffer 1" in refusal(sch, sch.unsafe_hide_buffer_access, "C", "write", [1]).cause


def test_a_hidden_read_still_counts():
    sch = schedule(func := two_stages())
    sch.unsafe_hide_buffer_access("C", "read", [0])
    assert not sch.get("C").reads
    sch.compute_inline("B")
    check(func, sch)
