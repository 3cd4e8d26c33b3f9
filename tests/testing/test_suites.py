"""A test file in TVM's style runs as it is."""

import subprocess
import sys

FILE = """
import pytest
import tvmlite.testing
from tvmlite.script import tir as T

factor = tvmlite.testing.parameter(by_dict={"two": 2, "four": 4})
kind = tvmlite.testing.parameter("a", "b", "c")


@tvmlite.testing.fixture
def doubled(kind):
    return kind * 2


@tvmlite.testing.requires_llvm
def test_fixture(kind, doubled):
    assert doubled == kind + kind


side, area = tvmlite.testing.parameters((2, 4), (3, 9))


def test_columns_go_together(side, area):
    assert side * side == area


class TestInClass:
    one = tvmlite.testing.parameter(1)
    low, high = tvmlite.testing.parameters((0, 2))

    def test_parameters(self, one, low, high):
        assert low < one < high


@tvmlite.testing.uses_gpu
@tvmlite.testing.parametrize_targets("llvm", "cuda")
def test_targets(target, dev):
    assert [(target, dev)] == tvmlite.testing.enabled_targets()


@tvmlite.testing.skip_if_32bit(reason="large")
@tvmlite.testing.parametrize_targets
def test_expressions(target):
    n = tvmlite.te.var("n")
    tvmlite.testing.assert_prim_expr_equal(n + n, n * 2)
    with pytest.raises(ValueError, match="not equal"):
        tvmlite.testing.assert_prim_expr_equal(n, 2)


@tvmlite.testing.requires_cuda
def test_skipped():
    raise AssertionError


class Split(tvmlite.testing.CompareBeforeAfter):
    def transform(self, factor):
        def split(mod):
            sch = tvmlite.tir.Schedule(mod)
            sch.split(sch.get_loops("A")[0], [factor, 2])
            return sch.mod

        return split

    def before(A: T.Buffer(8)):
        for i in range(8):
            with T.block("A"):
                v = T.axis.spatial(8, i)
                A[v] = 0.0


class TestResult(Split):
    @T.prim_func
    def expected(A: T.Buffer(8)):
        for i, j in T.grid(4, 2):
            with T.block("A"):
                v = T.axis.spatial(8, i * 2 + j)
                A[v] = 0.0


class TestRefusal(Split):
    expected = tvmlite.tir.ScheduleError


if __name__ == "__main__":
    tvmlite.testing.main()
"""


def test_each_case_passes_or_fails_by_its_merits(tmp_path):
    (tmp_path / "test_theirs.py").write_text(FILE)
    run = subprocess.run([sys.executable, "test_theirs.py", "-rf"], cwd=tmp_path, capture_output=True, text=True)
    assert "2 failed, 10 passed, 2 skipped" in run.stdout
    assert "TestResult::test_compare[two]" in run.stdout and "TestRefusal::test_compare[four]" in run.stdout
    assert run.returncode == 1
