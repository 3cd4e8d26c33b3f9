"""Kernels exported for AArch64, linked with a cross compiler and run under QEMU."""

import math
import os
import re
import shutil
import subprocess
from dataclasses import dataclass

import numpy as np
import pytest
from programs import blur, matmul, script, softmax

import tvmlite
from tvmlite import te

COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"
pytestmark = pytest.mark.skipif(
    not (shutil.which(COMPILER) and shutil.which(EMULATOR)), reason=f"needs {COMPILER} and {EMULATOR}"
)

# LLVM's name for a CPU, and QEMU's for one that has no more features, so that a wrong instruction traps.
CPUS = {"generic": "cortex-a53", "neoverse-n1": "neoverse-n1"}
CALLER = """
#include <fcntl.h>
#include <fenv.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#include "kernels.h"

static void *array(const char *path) {{
    int file = open(path, O_RDWR);
    return mmap(0, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
}}

int main(int count, char **words) {{
    switch (atoi(words[1])) {{
    {calls}
    }}
    return 100;
}}
"""


@dataclass
class Case:
    """The function's last array is its result."""

    func: object
    inputs: list
    expected: np.ndarray
    tolerance: float = 0
    call: str = "return {call};"
    sizes: tuple = ()


def numbers(*shape, dtype="float32", low=-4, high=5):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def automatic(func, target):
    return tvmlite.autoschedule(func, target).mod["main"]


def elementwise(formula, *arrays):
    """On threads, in vectors whose last one is masked."""
    inputs = [te.placeholder(array.shape, str(array.dtype), name=f"X{n}") for n, array in enumerate(arrays)]
    result = te.compute(arrays[0].shape, lambda i: formula(*[tensor[i] for tensor in inputs]), name="Y")
    sch = tvmlite.tir.Schedule(te.create_prim_func([*inputs, result]))
    outer, inner = sch.split(sch.get_loops("Y")[0], [None, 8])
    sch.parallel(outer)
    sch.vectorize(inner)
    return sch.mod["main"]


def product(target):
    a, b = numbers(67, 45), numbers(45, 83)
    return Case(automatic(matmul(67, 83, 45), target), [a, b], a @ b)


def stencil(target):
    a = numbers(132, 263)
    expected = np.lib.stride_tricks.sliding_window_view(a, (3, 3)).sum((2, 3))
    return Case(automatic(blur(130, 261), target), [a], expected)


def row_softmax(target):
    powers = np.exp((a := numbers(40, 301)) - a.max(1, keepdims=True))
    return Case(automatic(softmax(40, 301), target), [a], powers / powers.sum(1, keepdims=True), 1e-5)


def scratch_of_symbolic_size(target):
    body = """
    n = T.int32()
    A, C = T.match_buffer(a, (n,), "int32"), T.match_buffer(c, (n,), "int32")
    B = T.alloc_buffer((n,), "int32")
    for i in T.parallel(n):
        B[i] = A[i] * 3
    for i in T.parallel(n):
        C[i] = B[n - 1 - i]"""
    a = numbers(100_003, dtype="int32")
    return Case(script("a: T.handle, c: T.handle", body), [a], a[::-1] * 3, sizes=(len(a),))


def integer_division(target):
    a, b = numbers(1003, dtype="int32", low=-99, high=99), np.resize(np.arange(-5, 6, dtype="int32"), 1003)
    return Case(elementwise(lambda x, y: x // y + x % y * 1000, a, b), [a, b], a // b + a % b * 1000)


def maximum_with_nan(target):
    a, b = np.resize(np.float32([1, np.nan, -np.inf]), 1003), np.resize(np.float32([np.nan, 2, 0, np.inf]), 1003)
    return Case(elementwise(te.max, a, b), [a, b], np.maximum(a, b))


def half_precision(target):
    a = np.arange(1 << 16, dtype="uint16").view("float16")[:-3]
    return Case(elementwise(lambda x: x * x, a), [a], a * a)


def double_to_half(target):
    a = np.linspace(-70_000, 70_000, 1003) ** 3 / 70_000**2
    return Case(elementwise(lambda x: x.astype("float16"), a), [a], a.astype("float16"))


def rounding_mode(target):
    """The first call starts the workers, which must then follow their caller."""
    a, third = np.ones(200_003, "float32"), np.nextafter(np.float32(1 / 3), np.float32(0))
    call = "{call}; fesetround(FE_DOWNWARD); return {call};"
    return Case(elementwise(lambda x: x / 3.0, a), [a], np.full_like(a, third), call=call)


def dot_products(left, right):
    def case(target):
        func = script(
            f'A: T.Buffer((256,), "{left}"), B: T.Buffer((256,), "{right}"), C: T.Buffer((64,), "int32")',
            "\n    for i in range(8):\n        C[8 * i : 8 * i + 8] = "
            "T.dp4a(A[32 * i : 32 * i + 32], B[32 * i : 32 * i + 32], C[8 * i : 8 * i + 8])",
        )
        a, b = np.arange(256).astype(left), numbers(256, dtype=right, low=0, high=256)
        return Case(func, [a, b], (a.astype("int32") * b).reshape(64, 4).sum(1, dtype="int32"))

    return case


def byte_product(target):
    A, B, k = te.placeholder((9, 64), "uint8"), te.placeholder((20, 64), "int8"), te.reduce_axis((0, 64))
    C = te.compute((9, 20), lambda i, j: te.sum(A[i, k].astype("int32") * B[j, k].astype("int32"), axis=k))
    a, b = numbers(9, 64, dtype="uint8", low=0, high=256), numbers(20, 64, dtype="int8", low=-128, high=128)
    return Case(automatic(te.create_prim_func([A, B, C]), target), [a, b], a.astype("int32") @ b.T)


def maths(function, reference, dtype):
    def case(target):
        a = np.append(np.linspace(-20, 20, 499), [0, 1e-30, 1e7, 1e30, np.inf, -np.inf, np.nan]).astype(dtype)
        expected = reference(a.astype("float64")).astype(dtype)
        return Case(elementwise(function, a), [a], expected, 5 * np.finfo(dtype).eps)

    return case


MATHS = {
    "exp": (te.exp, np.exp),
    "log": (te.log, np.log),
    "tanh": (te.tanh, np.tanh),
    "erf": (te.erf, np.vectorize(math.erf)),
    "sin": (te.sin, np.sin),
    "pow": (lambda x: te.power(x, 1.5), lambda a: a**1.5),
    "atan": (te.atan, np.arctan),
}
PLAIN = [product, stencil, row_softmax, scratch_of_symbolic_size, integer_division, maximum_with_nan]
PLAIN += [half_precision, double_to_half, rounding_mode, byte_product]
CASES = {
    **{case.__name__: case for case in PLAIN},
    **{f"dot_{a}_{b}": dot_products(a, b) for a, b in [("int8", "int8"), ("uint8", "uint8"), ("uint8", "int8")]},
    **{f"{name}_{dtype}": maths(*pair, dtype) for name, pair in MATHS.items() for dtype in ("float32", "float64")},
}


@pytest.mark.parametrize("cpu", CPUS)
def test_exported_kernels_agree_with_numpy(cpu, tmp_path):
    target = f"llvm -mtriple=aarch64-linux-gnu -mcpu={cpu}"
    with np.errstate(all="ignore"):
        cases = {name: make(target) for name, make in CASES.items()}
    functions = {name: case.func.with_attr("global_symbol", name) for name, case in cases.items()}
    library = tvmlite.build(tvmlite.IRModule(functions), target)
    library.export_library(tmp_path / "kernels.o")
    assert bool(re.search(r"\bsdot\b", tvmlite.build(functions["dot_int8_int8"], target).get_source("asm"))) == (
        cpu != "generic"
    )

    calls = []
    for number, (name, case) in enumerate(cases.items()):
        arguments = []
        for n, array in enumerate([*case.inputs, np.zeros_like(case.expected)]):
            array.tofile(tmp_path / f"{name}.{n}")
            arguments.append(f'array("{name}.{n}")')
        call = f"kernels_{name}({', '.join([*arguments, *map(str, case.sizes)])})"
        calls.append(f"case {number}: {case.call.format(call=call)}")
    (tmp_path / "caller.c").write_text(CALLER.format(calls="\n    ".join(calls)))
    link = [COMPILER, "-static", "-Wall", "-Werror", "-o", "caller", "caller.c", "kernels.o", "-lm", "-pthread"]
    subprocess.run(link, cwd=tmp_path, check=True)

    environment = {**os.environ, "TVMLITE_NUM_THREADS": "3"}
    for number, (name, case) in enumerate(cases.items()):
        command = [EMULATOR, "-cpu", CPUS[cpu], "./caller", str(number)]
        assert subprocess.run(command, cwd=tmp_path, env=environment, timeout=60).returncode == 0, name
        actual = np.fromfile(tmp_path / f"{name}.{len(case.inputs)}", case.expected.dtype)
        np.testing.assert_allclose(actual, case.expected.ravel(), rtol=case.tolerance, err_msg=name)
