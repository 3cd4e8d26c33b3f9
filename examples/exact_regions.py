"""Cut a matrix into chunks that straddle its rows. Each chunk computes just its own run of the producer."""

import numpy as np

import tvmlite
from tvmlite import te, tir

A = te.placeholder((64, 30522), name="A")
L = te.compute(A.shape, lambda i, j: te.log(A[i, j]), name="L")
E = te.compute(A.shape, lambda i, j: te.exp(L[i, j] * 0.5), name="E")
sch = tir.Schedule(te.create_prim_func([A, E]))
print("Before:", sch.mod.script(), sep="\n")

chunk, _ = sch.split(sch.fuse(*sch.get_loops("E")), [None, 2048])
sch.compute_at("L", chunk)  # a bounding box would be one or two whole rows
sch.parallel(chunk)
for block in "LE":
    sch.vectorize(sch.get_loops(block)[1])
print("After:", sch.mod.script(), sep="\n")

kernel = tvmlite.build(sch.mod)
a = np.random.default_rng(0).uniform(1, 9, (64, 30522)).astype("float32")
kernel(a, e := np.empty_like(a))
np.testing.assert_allclose(e, np.sqrt(a), rtol=1e-5)
print(f"The kernel agrees with NumPy, and needs {kernel.scratch_bytes} bytes of scratch.")
