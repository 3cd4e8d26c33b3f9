"""A GPU matrix product, with tiles fetched into shared memory by all threads together, run on the CPU."""

import numpy as np

import tvmlite
from tvmlite import te, tir

SIZE, TILE = 128, 16

A, B = te.placeholder((SIZE, SIZE), name="A"), te.placeholder((SIZE, SIZE), name="B")
r = te.reduce_axis((0, SIZE), "k")
C = te.compute((SIZE, SIZE), lambda i, j: te.sum(A[i, r] * B[r, j], axis=r), name="C")
sch = tir.Schedule(te.create_prim_func([A, B, C]))
print("Before:", sch.mod.script(), sep="\n")

(by, ty), (bx, tx), (k0, _) = (sch.split(loop, [None, TILE]) for loop in sch.get_loops("C"))
sch.reorder(by, bx, ty, tx)
for loop, axis in [(by, "blockIdx.y"), (bx, "blockIdx.x"), (ty, "threadIdx.y"), (tx, "threadIdx.x")]:
    sch.bind(loop, axis)
sch.reverse_compute_at(sch.cache_write("C", 0, "local"), tx)  # one element for each thread
for operand in (0, 1):
    fetch = sch.cache_read("C", operand, "shared")
    sch.compute_at(fetch, k0)  # one tile for all the threads of a block
    for loop, axis in zip(sch.get_loops(fetch)[-2:], ["threadIdx.y", "threadIdx.x"], strict=True):
        sch.bind(loop, axis)
sch.decompose_reduction("C", k0)
print("After:", sch.mod.script(), sep="\n")

kernel = tvmlite.build(sch.mod)
a, b = np.random.default_rng(0).standard_normal((2, SIZE, SIZE), "float32")
kernel(a, b, c := np.empty_like(a))
np.testing.assert_allclose(c, a @ b, atol=1e-3)
print(f"The kernel agrees with NumPy, and needs {kernel.scratch_bytes} bytes of scratch.")
