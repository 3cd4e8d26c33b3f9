"""Outputs too large for the cache are written past it."""

import numpy as np
import pytest
from programs import script

import tvmlite
from tvmlite.lowering import passes
from tvmlite.target import Target

CPU = Target().cpu
pytestmark = pytest.mark.skipif(not CPU.is_x86, reason="only x86 needs such stores")


def rows_of(total_bytes, statement, columns=1027):
    shape = (total_bytes // (4 * columns) + 1, columns)
    loops = f"\n for i in T.parallel({shape[0]}):\n  for j in T.vectorized({columns}):\n   "
    return tvmlite.build(script(f"A: T.Buffer({shape}), B: T.Buffer({shape})", loops + statement)), shape


@pytest.mark.parametrize("offset", [0, 1, 4])
def test_a_large_output_is_streamed_at_any_alignment(offset):
    kernel, shape = rows_of(CPU.l3_bytes // 2, "B[i, j] = A[i, j] + 1.0")
    assembly = kernel.get_source("asm")
    assert "movnt" in assembly and "sfence" in assembly
    a = np.random.default_rng(0).random(shape, "float32")
    b = np.zeros(a.nbytes + offset, "uint8")[offset:].view("float32").reshape(shape)
    kernel(a, b)
    np.testing.assert_array_equal(b, a + 1)


@pytest.mark.parametrize(
    ("share", "statement", "columns"),
    [(16, "B[i, j] = A[i, j]", 1027), (2, "B[i, j] += A[i, j]", 1027), (2, "B[i, j] = A[i, j]", 100)],
    ids=["small", "read again", "short runs"],
)
def test_other_outputs_stay_in_cache(share, statement, columns):
    assert "movnt" not in rows_of(CPU.l3_bytes // share, statement, columns)[0].get_source("asm")


def test_a_function_lowered_for_this_cpu_builds_for_another():
    body = f"\n for i in T.vectorized({CPU.l3_bytes}):\n  A[i] = 1.0"
    func = script(f"A: T.Buffer({CPU.l3_bytes})", body)
    lowered = passes.lower(func, CPU)
    assert "tvmlite.stream" in lowered.script() and "tvmlite." not in tvmlite.lower(func).script()
    assert tvmlite.build(lowered, "llvm -mtriple=aarch64-linux-gnu").get_source("asm")
