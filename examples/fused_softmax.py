"""Compute softmax's exp inside the loop that sums it, although the final division reads it too."""

import numpy as np

import tvmlite
from tvmlite import te, tir, topi

A = te.placeholder((64, 1024), name="A")
sch = tir.Schedule(te.create_prim_func([A, topi.nn.softmax(A)]))
print("Before:", sch.mod.script(), sep="\n")

# The sum's iterations together produce all that the division needs, so this is legal.
row, column = sch.get_loops("T_softmax_expsum")
sch.compute_at("T_softmax_exp", column)
sch.compute_at("T_softmax_maxelem", row)
sch.reverse_compute_at("T_softmax_norm", row)
sch.parallel(row)
print("After:", sch.mod.script(), sep="\n")

kernel = tvmlite.build(sch.mod)
a = np.random.default_rng(0).standard_normal((64, 1024), "float32")
kernel(a, y := np.empty_like(a))
np.testing.assert_allclose(y, np.exp(a) / np.exp(a).sum(1, keepdims=True), rtol=1e-4)
print(f"The kernel agrees with NumPy, and needs {kernel.scratch_bytes} bytes of scratch.")
