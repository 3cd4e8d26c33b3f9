"""What TVM scripts import from elsewhere, or import without using."""

import importlib
import subprocess
import sys

import numpy as np
import pytest

import tvmlite
from tvmlite import meta_schedule as ms
from tvmlite import te, topi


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


RELEASED_PATHS = """
contrib contrib.clang contrib.utils driver.build_module ir.base ir.module ir.transform meta_schedule
meta_schedule.database meta_schedule.space_generator meta_schedule.tir_integration nd relax runtime.ndarray s_tir
s_tir.expr s_tir.meta_schedule s_tir.meta_schedule.database s_tir.schedule s_tir.schedule.schedule s_tir.schedule.state
s_tir.schedule.testing s_tir.stmt s_tir.stmt_functor s_tir.tensor_intrin s_tir.tensor_intrin.x86 script.parser.ir
script.parser.tir script.parser.tirx script.s_tir script.tirx te.schedule tir tir.expr tir.function tir.schedule
tir.schedule.schedule tir.schedule.state tir.schedule.testing tir.stmt tir.stmt_functor tir.tensor_intrin
tir.tensor_intrin.arm_cpu tir.tensor_intrin.x86 tirx tirx.expr tirx.stmt tirx.stmt_functor transform
"""


@pytest.mark.parametrize("order", [1, -1])
def test_each_released_path_imports_in_a_fresh_process(order):
    lines = [f"import tvmlite.{path}; tvmlite.{path}.__name__" for path in RELEASED_PATHS.split()[::order]]
    lines.append("assert tvmlite.s_tir.meta_schedule.database is tvmlite.meta_schedule.database")
    lines.append("assert tvmlite.tir.schedule.Schedule is tvmlite.s_tir.schedule.schedule.Schedule")
    subprocess.run([sys.executable, "-c", "\n".join(lines)], check=True)


def test_a_path_that_leads_nowhere_is_not_found():
    with pytest.raises(ModuleNotFoundError, match=r"tvmlite\.tir\.nothing"):
        importlib.import_module("tvmlite.tir.nothing")


def test_what_lies_under_an_absent_part_imports_too():
    import tvmlite.relay.testing
    from tvmlite.autotvm.tuner import XGBTuner
    from tvmlite.relax.frontend import nn

    with pytest.raises(tvmlite.TVMError, match=r"XGBTuner is not part of tvmlite: use tvmlite\.autoschedule"):
        XGBTuner(None)
    for absent in (nn, tvmlite.relay.testing):
        with pytest.raises(AttributeError, match="out of scope"):
            absent.Module  # noqa: B018


@pytest.mark.parametrize(
    "path",
    [
        "meta_schedule.runner.LocalRunner", "meta_schedule.schedule_rule.AutoInline", "target.target.Target",
        "te.operation.compute", "testing.utils.assert_allclose", "tir.ir_builder.create", "topi.broadcast.add",
        "topi.nn.utils.get_pad_tuple",
    ],
)  # fmt: skip
def test_a_name_is_found_in_the_file_that_holds_it_in_tvm(path):
    module, _, name = path.rpartition(".")
    package = importlib.import_module(f"tvmlite.{module.rpartition('.')[0]}")
    found = getattr(importlib.import_module(f"tvmlite.{module}"), name)
    assert found is getattr(package, name, found) and callable(found)


@pytest.mark.parametrize(
    ("reference", "operator", "shapes"),
    [
        ("conv2d_nchw_python", topi.nn.conv2d_nchw, [(2, 3, 9, 8), (4, 3, 3, 2)]),
        ("conv2d_nhwc_python", topi.nn.conv2d_nhwc, [(2, 9, 8, 3), (3, 2, 3, 4)]),
        ("depthwise_conv2d_python_nchw", topi.nn.depthwise_conv2d_nchw, [(2, 3, 9, 8), (3, 2, 3, 2)]),
        ("softmax_python", topi.nn.softmax, [(3, 5)]),
        ("log_softmax_python", topi.nn.log_softmax, [(3, 5)]),
    ],
)
def test_topi_s_references_agree_with_its_operators(reference, operator, shapes):
    arrays = [np.random.default_rng(0).standard_normal(shape, "f") for shape in shapes]
    tensors, options = [te.placeholder(shape) for shape in shapes], [(2, 1), "SAME", 1] * (len(shapes) - 1)
    kernel = tvmlite.jit(tvmlite.tir.Schedule(te.create_prim_func([*tensors, operator(*tensors, *options)])))
    expected = getattr(importlib.import_module("tvmlite.topi.testing"), reference)(*arrays, *options[:2])
    np.testing.assert_allclose(kernel(*arrays), expected, atol=1e-5)
