"""Vector-typed code, LLVM's intrinsics, and functions from outside."""

import platform
import subprocess
import sys

import numpy as np
import pytest
from programs import script
from tvmlite.contrib import clang, utils
from tvmlite.tir import TensorIntrin, tensor_intrin

import tvmlite
from tvmlite import testing
from tvmlite.error import BuildError
from tvmlite.ir import assert_structural_equal
from tvmlite.script import from_source

X86, ARM = "llvm -mtriple=x86_64-linux-gnu -mcpu=", "llvm -mtriple=aarch64-linux-gnu -mcpu="
TWICE = """
define float @twice(float %x) {
  %y = fadd float %x, %x
  ret float %y
}
"""


def unary(body, dtype="float32"):
    return script(f'A: T.Buffer((16,), "{dtype}"), B: T.Buffer((16,), "{dtype}")', f"\n    {body}")


def result(func, dtype="float32"):
    a, b = np.arange(16, dtype=dtype), np.zeros(16, dtype)
    tvmlite.build(func)(a, b)
    return b


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
@pytest.mark.parametrize(
    "body",
    [
        "B[0:8] = A[8:16] * A[0:8] + T.Broadcast(A[3], 8)",
        "B[T.Ramp(1, 2, 8)] = A[T.Ramp(15, -1, 8)]",
        "B[T.Ramp(0, 5, 3)] = A[T.Ramp(1, 3, 3)]",
        "B[0:4] = A[T.Ramp(0, 7, 4) % 5] + A[T.Broadcast(2, 4)]",
        "B[0:4] = A[T.Ramp(2, 0, 4)] + T.Ramp(1, 3, 4)",
        'B.vstore([4], T.max(A.vload([2], "{0}x4"), A[8:12]))',
        "B[0:4] = T.Select(A[0:4] < A[4:8], A[8:12], A[12:16])",
        "B[0:4] = T.if_then_else(A[0] < A[1], A[8:12], A[12:16])",
        "B[0:4] = T.if_then_else(A[0:4] < A[4:8], A[8:12], A[12:16])",
        "B[0:4] = T.Select(A[0] < A[1], A[8:12], A[12:16])",
        'B[0:4] = T.Cast("{0}x4", T.Cast("int32x4", A[0:4]) // 3 % 2)',
        'B[0:8] = T.reinterpret("{0}x8", T.reinterpret("uint8x{1}", A[0:8]))',
        "B[0:5] = T.Shuffle([A[0:4], A[8:12]], [7, 0, 0, 5, 2])",
        "B[3] = T.Shuffle([A[0:4]], [2])",
        'B[0:8] = T.vectorcombine("{0}x8", T.vectorhigh("{0}x4", A[0:8]), T.vectorlow("{0}x4", A[4:12]))',
        "for i in T.parallel(4):\n        x = A[i * 4 : i * 4 + 4]\n        B[i * 4 : i * 4 + 4] = x + x",
        "x = A[0:4]\n    for i in T.parallel(4):\n        B[i * 4 : i * 4 + 4] = x",
        "for i in T.vectorized(4):\n        B[i * 4 : i * 4 + 4] = A[0:4]",
        'V = T.alloc_buffer((2,), "{0}x4")\n    V[1] = A[0:4]\n    V[0] = A[8:12]\n    B[0:4] = V[0] * V[1]',
        'M = T.alloc_buffer((4, 4), "{0}")\n    M[0, 0:16] = A[0:16]\n    for i in range(4):\n        B[i] = M[i, 1]',
    ],
)
def test_vector_code_agrees_with_the_interpreter(body, dtype):
    func = unary(body.format(dtype, 8 * np.dtype(dtype).itemsize), dtype)
    testing.assert_equivalent(func, func)


@pytest.mark.parametrize(
    "target", ["llvm", *[f"llvm -mcpu={cpu}" for cpu in ["x86-64"] * (platform.machine() == "x86_64")]]
)
@pytest.mark.parametrize("sums", [1, 4, 6, 24])
@pytest.mark.parametrize(("a", "b"), [("uint8", "int8"), ("int8", "uint8"), ("int8", "int8"), ("uint8", "uint8")])
def test_dp4a_is_exact(a, b, sums, target):
    func = script(
        f'A: T.Buffer(({sums * 4},), "{a}"), B: T.Buffer(({sums * 4},), "{b}"), C: T.Buffer(({sums},), "int32")',
        f" C[0:{sums}] = T.dp4a(A[0:{sums * 4}], B[0:{sums * 4}], C[0:{sums}])",
    )
    assert_structural_equal(from_source(func.script()), func)
    x, y = (
        side.view(t)
        for side, t in zip(np.random.default_rng(0).integers(0, 256, (2, sums * 4), "uint8"), (a, b), strict=True)
    )
    x[:2], y[:2] = np.iinfo(a).max, np.iinfo(b).min or 255
    for run in (tvmlite.build(func, target), lambda *arrays: testing.interpret(func, *arrays)):
        total = np.full(sums, 5, "int32")
        run(x, y, total)
        np.testing.assert_array_equal(total, 5 + (x.astype(int) * y).reshape(-1, 4).sum(1))


@pytest.mark.parametrize(
    ("name", "target", "instruction"),
    [
        (tensor_intrin.DOT_16x4_U8I8I32, X86 + "cascadelake", "vpdpbusd"),
        (tensor_intrin.DOT_16x4_I8I8I32, X86 + "alderlake", "vpdpbusd"),
        (tensor_intrin.DOT_16x4_I8I8I32, X86 + "cascadelake", "vpdpbusd"),
        (tensor_intrin.DOT_16x4_I8I8I32, X86 + "skylake-avx512", "vpmaddwd"),
        (tensor_intrin.DOT_16x4_U8I8I32, X86 + "skylake-avx512", "vpmaddwd"),
        (tensor_intrin.DOT_16x4_U8I8I32, X86 + "haswell", "vpmaddwd"),
        (tensor_intrin.DOT_16x4_I8I8I32, X86 + "x86-64", "pmaddwd"),
        (tensor_intrin.DOT_16x4_I8I8I32, ARM + "neoverse-n1", "sdot"),
        (tensor_intrin.DOT_16x4_U8I8I32, ARM + "neoverse-n1", "dot"),
        (tensor_intrin.DOT_16x4_U8I8I32, ARM + "neoverse-v1", "usdot"),
        (tensor_intrin.DOT_16x4_I8I8I32, ARM + "cortex-a53", "smull"),
        (tensor_intrin.GEMM_6x16_F32, X86 + "haswell", "vfmadd231ps"),
        (tensor_intrin.GEMM_6x16_F32, ARM + "neoverse-n1", "fmla"),
    ],
)
def test_the_ready_intrinsics_use_what_the_cpu_has(name, target, instruction):
    assert instruction in tvmlite.build(TensorIntrin.get(name).impl, target).get_source("asm")


@pytest.mark.parametrize(
    ("call", "dtype", "expected"),
    [
        ('"int32x16", "llvm.ctpop", T.uint32(1), A[0:16]', "int32", [n.bit_count() for n in range(16)]),
        ('"float32x16", T.llvm_lookup_intrinsic_id("llvm.sqrt"), A[0:16] * A[0:16]', "float32", range(16)),
        ('"float16x16", "llvm.fabs", A[0:16] - T.float16(20)', "float16", range(20, 4, -1)),
    ],
)
def test_an_overloaded_llvm_intrinsic(call, dtype, expected):
    np.testing.assert_array_equal(result(unary(f"B[0:16] = T.call_llvm_pure_intrin({call})", dtype), dtype), expected)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ('T.call_llvm_pure_intrin("float32", "llvm.nothing", A[0])', "llvm.nothing"),
        ('T.call_llvm_pure_intrin("float32", "llvm.ctpop", A[0], A[1])', "llvm.ctpop"),
        ('T.call_llvm_intrin("int32", "llvm.amdgcn.workitem.id.x")', "does not have"),
        ('T.call_extern("float32", "nothing_defines_this", A[0])', "nothing_defines_this"),
        ("T.Shuffle([A[0:4]], [4])", "lanes"),
    ],
)
def test_a_bad_call_is_an_error(call, cause):
    with pytest.raises(tvmlite.TVMError, match=cause):
        result(unary(f"B[0] = {call}"))


def test_an_intrinsic_that_this_cpu_lacks_is_an_error():
    func = unary(
        'B[0:4] = T.call_llvm_pure_intrin("int32x4", "llvm.x86.avx512.vpdpbusd.128", A[0:4], A[4:8], A[8:12])', "int32"
    )
    assert "vpdpbusd" in tvmlite.build(func, X86 + "cascadelake").get_source("asm")
    with pytest.raises(BuildError, match="haswell does not have"):
        tvmlite.build(func, X86 + "haswell")


def test_a_function_of_the_process():
    func = unary('for i in T.vectorized(16):\n        B[i] = T.call_extern("float32", "fdimf", A[i], T.float32(3))')
    np.testing.assert_array_equal(result(func), np.maximum(np.arange(16) - 3, 0))


@pytest.mark.parametrize(
    "holder",
    [
        'for u in T.serial(1, annotations={{"pragma_import_llvm": {0!r}}}):',
        'for u in T.unroll(2, annotations={{"pragma_import_llvm": {0!r}}}):',
        'with T.attr(0, "pragma_import_llvm", {0!r}):',
        'with T.block("b"):\n        T.block_attr({{"pragma_import_llvm": {0!r}}})',
    ],
)
def test_imported_text(holder):
    func = unary(holder.format(TWICE) + '\n        B[3] = T.call_extern("float32", "twice", A[3])')
    assert result(tvmlite.lower(func))[3] == 6


def importing(text, dtype="float32"):
    call = f'B[3] = T.call_extern("{dtype}", "twice", A[3])'
    return unary(f'with T.attr(0, "pragma_import_llvm", {text!r}):\n        {call}', dtype)


def test_a_float16_is_passed_as_a_number_and_text_may_be_in_a_file():
    with utils.tempdir() as directory:
        (directory / "twice.ll").write_text(TWICE.replace("float", "half").replace("fadd half %x, %x", "fneg half %x"))
        func = importing(path := directory.relpath("twice.ll"), "float16")
        with pytest.raises(BuildError, match="open no file"):
            result(func, "float16")
        assert result(from_source(func.script().replace(f'"{path}"', "path"), {"path": path}), "float16")[3] == -3
    assert not directory.path.exists()


@pytest.mark.parametrize(
    "text",
    [
        "this is not LLVM",
        "absent.ll",
        TWICE.replace("twice", "other"),
        TWICE.replace("fadd float %x, %x", "call float @absent(float %x)") + "declare float @absent(float)",
        TWICE.replace("fadd float %x, %x", "load float, ptr @absent") + "@absent = external global float",
        TWICE.replace("fadd float %x, %x", 'call float asm "nonsense $0", "=r"()'),
    ],
)
def test_bad_imported_text_is_a_build_error(text):
    with pytest.raises(BuildError):
        result(importing(text))


@pytest.mark.skipif(not clang.find_clang(required=False), reason="needs clang")
def test_c_by_way_of_clang():
    sources = [
        'extern "C" float two(); extern "C" float twice(float x) { return two() * x; }',
        'extern "C" float two() { return 2; }',
    ]
    assert result(importing(clang.create_llvm(sources)))[3] == 6
    with pytest.raises(BuildError, match="could not compile"):
        clang.create_llvm("not C")


@pytest.mark.parametrize(
    ("formula", "expected"),
    [("{0} + A[0] + {0} + A[0]", 1 + 1 + 2 + 2), ("T.if_then_else({0} < 2.0, 10.0, 20.0) + A[0]", 10 + 1)],
)
def test_a_call_with_effects_happens_as_often_as_it_is_written(formula, expected):
    text = """
    define float @bump(ptr %p) {
      %x = load float, ptr %p
      %y = fadd float %x, 1.0
      store float %y, ptr %p
      ret float %y
    }"""
    term = 'T.abs(T.call_extern("float32", "bump", A.data))'
    func = unary(f'with T.attr(0, "pragma_import_llvm", {text!r}):\n        B[0] = {formula.format(term)}')
    assert result(func)[0] == expected


@pytest.mark.parametrize("source", ['T.reinterpret("int8x64", T.Broadcast(A[0], 16))', "V[0:64]"])
def test_llvm_finishes_on_the_bytes_of_a_broadcast_word(source):
    body = f"""
    L = T.decl_buffer((16,), "int32")
    V = T.decl_buffer((64,), "int8", data=L.data)
    L[0:16] = T.Broadcast(A[0], 16)
    B[0:64] = {source} + T.Broadcast(T.int8(3), 64)
    """
    func = script('A: T.Buffer(1, "int32"), B: T.Buffer(64, "int8")', body)
    build = f"import sys, tvmlite; tvmlite.build(tvmlite.script.from_source(sys.stdin.read()), '{X86}znver4')"
    subprocess.run([sys.executable, "-c", build], input=func.script(), text=True, check=True, timeout=60)
    testing.assert_equivalent(func, func)
