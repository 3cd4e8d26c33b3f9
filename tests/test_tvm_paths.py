"""What TVM scripts import from elsewhere, or import without using."""

import pytest

import tvmlite
from tvmlite import meta_schedule as ms
from tvmlite import te


def test_another_path_leads_to_the_same_name():
    from tvmlite.ir.transform import PassContext

    assert PassContext is tvmlite.ir.transform.PassContext is tvmlite.transform.PassContext


def test_an_absent_part_imports_and_says_what_to_use():
    from tvmlite import autotvm

    with pytest.raises(AttributeError, match=r"autotvm\.template is not part of tvmlite: use tvmlite\.autoschedule"):
        autotvm.template("matmul")


def test_the_oldest_tune_tir_gives_a_schedule(tmp_path):
    A = te.placeholder((64,), name="A")
    func, runner = te.create_prim_func([A, A + 1]), ms.runner.LocalRunner(timeout_sec=5)
    with pytest.warns(UserWarning, match="ignores runner"):
        sch = ms.tune_tir(mod=func, target="llvm", config=ms.TuneConfig(1), work_dir=tmp_path, runner=runner)
    tvmlite.testing.assert_equivalent(func, sch.mod)
