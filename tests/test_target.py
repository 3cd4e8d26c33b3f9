import platform

import numpy as np
import pytest
from llvmlite import binding as llvm
from programs import matmul, script

import tvmlite
from tvmlite.target import Target, host_cpu

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="runs x86-64 code")
X86 = "llvm -mtriple=x86_64-linux-gnu"
HASWELL = {"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": "haswell", "mattr": ["-fma", "+aes"], "num-cores": 4}


def vector_matmul():
    sch = tvmlite.tir.Schedule(matmul(5, 37, 7))
    i, j, k = sch.get_loops("C")
    sch.reorder(k, j)
    sch.vectorize(j)
    sch.parallel(i)
    return sch.mod


@pytest.mark.parametrize(
    "spelling",
    [
        f"{X86} -mcpu=haswell -mattr=-fma,+aes -num-cores=4",
        "llvm --mtriple x86_64-linux-gnu --mcpu haswell --mattr -fma --mattr=+aes --num-cores 4",
        HASWELL,
        str(HASWELL).replace("'", '"'),
    ],
)
def test_spellings_agree(spelling):
    target = Target(spelling, host="llvm")
    assert target.export() == HASWELL == Target(str(target)).export() == Target(target).export()
    assert (target.kind.name, target.mcpu, target.mattr) == ("llvm", "haswell", ["-fma", "+aes"])
    assert {"avx2", "aes"} <= target.cpu.features and not target.cpu.has_fma and target.cpu.vector_bytes == 32


@pytest.mark.parametrize(
    ("spelling", "message"),
    [
        ("cuda -arch=sm_80", 'only for CPUs.*use target="llvm"'),
        ("nvidia/geforce-rtx-3090", "only for CPUs"),
        ({"kind": "cuda", "arch": "sm_80"}, "only for CPUs"),
        ("", "unknown target kind"),
        ("llvm -mcpus=haswell", "unknown target option 'mcpus'"),
        ("llvm -mcpu", "mcpu needs a name"),
        ("llvm -num-cores=many", "whole number"),
        ("llvm -mattr=avx2", "with a sign"),
        (f"{X86} -mcpu=haswel", "no x86_64 processor 'haswel'"),
        (f"{X86} -mcpu=i386", "cannot generate code for i386"),
        (f"{X86} -mattr=+avx3", "no x86_64 feature"),
        (f"{X86} -mattr=-sse2", "needs sse2"),
        ("llvm -mtriple=riscv64-linux-gnu", "x86-64 and AArch64"),
    ],
)
def test_a_bad_target_is_refused_quietly(spelling, message, capfd):
    with pytest.raises(ValueError, match=message):
        tvmlite.build(matmul(), target=spelling)
    assert capfd.readouterr().err == ""


def test_with_sets_the_default():
    assert Target.current() is None and Target(None).cpu == Target("llvm -mcpu=native").cpu == host_cpu()
    with Target("llvm -mtriple=aarch64-linux-gnu") as outer:
        with Target("llvm") as inner:
            assert Target.current() is inner
        assert Target.current() is outer
        assert "fmla" in tvmlite.build(vector_matmul()).get_source("asm")
    assert Target.current() is None


@pytest.mark.parametrize(
    ("target", "present", "absent"),
    [
        (X86, "mulps", "ymm"),
        (f"{X86} -mattr=+avx2", "ymm", "vfmadd"),
        (f"{X86} -mcpu=haswell", "vfmadd", "zmm"),
        (f"{X86} -mcpu=skylake-avx512", "zmm", "vmulps"),
        ("llvm -mtriple=arm64-apple-macos -mcpu=apple-m1", "fmla.4s", "xmm"),
    ],
)
def test_the_assembly_is_the_targets(target, present, absent):
    assembly = tvmlite.build(vector_matmul(), target).inspect_source("asm")
    assert present in assembly and absent not in assembly


@on_x86
def test_features_alone_change_this_cpu():
    cpu = Target("llvm -mattr=-avx").cpu
    assert cpu.name == host_cpu().name and cpu.vector_bytes == 16
    assert ("sse4.2" in cpu.features) == ("sse4.2" in host_cpu().features)


@on_x86
def test_a_missing_feature_is_an_error_when_called():
    missing = next(feature for feature in ("xop", "avx512f") if feature not in host_cpu().features)
    library = tvmlite.build(matmul(1, 1, 1), f"llvm -mcpu=x86-64 -mattr=+{missing}")
    for call in (library, library["main"], library.time_evaluator("main")):
        with pytest.raises(tvmlite.TVMError, match=f"{missing}.* which this CPU lacks"):
            call(*np.ones((3, 1, 1), "float32"))


@pytest.fixture(params=["x86-64", "haswell"])
def runnable(request):
    if platform.machine() != "x86_64" or (request.param == "haswell" and "avx2" not in host_cpu().features):
        pytest.skip("this CPU cannot run it")
    return f"llvm -mcpu={request.param}"


def test_a_matmul_runs(runnable):
    rng = np.random.default_rng(0)
    a, b, c = (rng.integers(-3, 4, shape).astype("float32") for shape in [(5, 7), (7, 37), (5, 37)])
    tvmlite.build(vector_matmul(), runnable)(a, b, c)
    np.testing.assert_array_equal(c, a @ b)


@pytest.mark.parametrize("loop", ["T.serial", "T.vectorized"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_rounding_and_float16_run(runnable, dtype, loop):
    forms = {
        "T.floor(A[i])": np.floor,
        "T.ceil(A[i])": np.ceil,
        "T.trunc(A[i])": np.trunc,
        "T.nearbyint(A[i])": np.rint,
        'T.Cast("float16", A[i])': lambda a: a.astype("float16"),
        'T.Cast("float16", A[i]) * T.Cast("float16", A[i])': lambda a: a.astype("float16") ** 2,
        "T.max(A[i], 1)": lambda a: np.maximum(a, 1),
        "T.sqrt(A[i])": np.sqrt,
    }
    edges = [0.5, 1.5, 2.5, -0.5, -2.5, 1 + 2**-11, 1 + 2**-11 + 2**-30, 3e-8, 6e-5, 65519, 65520, 1e30, np.inf, np.nan]
    stores = "".join(f"\n        B[{n}, i] = {form}" for n, form in enumerate(forms))
    func = script(
        f'A: T.Buffer((45,), "{dtype}"), B: T.Buffer(({len(forms) + 1}, 45), "{dtype}")',
        f"\n    for i in {loop}(45):{stores}\n        B[{len(forms)}, i] = T.exp(A[i])",
    )
    with np.errstate(all="ignore"):
        a = np.array([*edges, *np.random.default_rng(0).normal(0, 5, 45 - len(edges))]).astype(dtype)
        b = np.zeros((len(forms) + 1, 45), dtype)
        tvmlite.build(func, runnable)(a, b)
        np.testing.assert_array_equal(b[:-1], [form(a) for form in forms.values()])
        np.testing.assert_allclose(b[-1], np.exp(a), rtol=4 * np.finfo(dtype).eps, atol=np.finfo(dtype).tiny)


def test_an_arm_host_has_the_features_that_its_name_implies(monkeypatch):
    monkeypatch.setattr(llvm, "get_process_triple", lambda: "aarch64-unknown-linux-gnu")
    monkeypatch.setattr(llvm, "get_host_cpu_name", lambda: "neoverse-v1")
    monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: llvm.FeatureMap(neon=True, sve=False))
    features = host_cpu.__wrapped__().features
    assert {"neon", "dotprod", "i8mm"} <= features and "sve" not in features
