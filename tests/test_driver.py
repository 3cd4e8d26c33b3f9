import subprocess
import sys

import numpy as np
import pytest
from programs import two_stages

import tvmlite
from tvmlite import te
from tvmlite.error import BuildError


def assert_runs(kernel):
    a, c = np.arange(120, dtype="float32").reshape(12, 10), np.zeros((12, 10), "float32")
    kernel(a, c)
    np.testing.assert_array_equal(c, a * 2 + 1)


def test_old_and_new_forms_of_build():
    func = two_stages()
    assert_runs(tvmlite.build(func, "llvm"))
    assert_runs(tvmlite.tir.build(func, target="llvm"))
    assert_runs(tvmlite.build(func, None, "llvm", "llvm")["default_function"])
    assert_runs(tvmlite.build(tvmlite.ir.module.IRModule({"key": func}), {"kind": "llvm"})["main"])
    assert_runs(tvmlite.compile(func, target=tvmlite.target.Target("llvm")).mod.entry_func)
    with tvmlite.transform.PassContext(opt_level=3, config={"tir.disable_vectorize": False}):
        assert tvmlite.transform.PassContext.current().opt_level == 3
        library = tvmlite.build(func, target="llvm", name="twice")
    assert library.entry_name == "twice" and "define" in library.get_source()
    assert_runs(library["twice"])
    with pytest.raises(KeyError, match="has twice"):
        library["thrice"]


def test_lowered_modules_build():
    sch = tvmlite.tir.Schedule(two_stages())
    i, j = sch.get_loops("C")
    sch.compute_at("B", i)
    sch.parallel(i)
    sch.vectorize(j)
    modules = [tvmlite.lower(sch.mod["main"], name=name, simple_mode=True) for name in ("one", "two")]
    assert "T.block" not in str(modules[0])
    library = tvmlite.build(modules, target="llvm")
    assert_runs(library["one"])
    assert_runs(library["two"])


def test_a_stage_schedule_builds_with_its_arguments():
    A = te.placeholder((12, 10), name="A")
    C = te.compute(A.shape, lambda i, j: A[i, j] * 2 + 1, name="C")
    s = te.create_schedule(C.op)
    assert_runs(tvmlite.build(s, [A, C], "llvm", name="mine")["mine"])
    assert list(tvmlite.lower(s, [A, C], simple_mode=True)) == ["main"]
    with pytest.raises(TypeError, match="needs its arguments"):
        tvmlite.build(s, "llvm")


def test_what_cannot_be_built():
    func = two_stages()
    with pytest.raises(TypeError, match=r"pass sch\.mod"):
        tvmlite.build(tvmlite.tir.Schedule(func))
    with pytest.raises(BuildError, match="no function"):
        tvmlite.build(tvmlite.IRModule())
    with pytest.raises(BuildError, match="two functions have the global symbol 'main'"):
        tvmlite.build(tvmlite.IRModule({"a": func, "b": func}))


def test_relax_imports_and_refuses_use():
    from tvmlite import relax

    with pytest.raises(tvmlite.TVMError, match=r"relax\.BlockBuilder .* out of tvmlite's scope; build each"):
        relax.BlockBuilder()


def test_every_name_is_reachable_and_heavy_ones_load_late():
    code = """
import sys, tvmlite
assert not {"islpy", "hypothesis", "pygments", "tvmlite.testing", "tvmlite.auto"} & sys.modules.keys()
tvmlite.testing.assert_allclose(1, 1)
from tvmlite import *
assert not hasattr(tvmlite, "nothing")"""
    subprocess.run([sys.executable, "-c", code], check=True)
