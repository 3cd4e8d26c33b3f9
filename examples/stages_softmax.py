"""Softmax by a stage schedule: each row of exponentials is computed just before it is summed."""

import numpy as np

import tvmlite
from tvmlite import te

rows, columns = 48, 1000
X = te.placeholder((rows, columns), name="X")
k, r = te.reduce_axis((0, columns), "k"), te.reduce_axis((0, columns), "r")
Max = te.compute((rows,), lambda i: te.max(X[i, k], axis=k), name="Max")
Exp = te.compute(X.shape, lambda i, j: te.exp(X[i, j] - Max[i]), name="Exp")
Sum = te.compute((rows,), lambda i: te.sum(Exp[i, r], axis=r), name="Sum")
Y = te.compute(X.shape, lambda i, j: Exp[i, j] / Sum[i], name="Y")

s = te.create_schedule(Y.op)
s[Exp].compute_at(s[Sum], Sum.op.axis[0])  # Y reads Exp too, later: by then every row of it is there
s[Exp].vectorize(s[Exp].split(Exp.op.axis[1], factor=8)[1])
s[Sum].parallel(Sum.op.axis[0])

x = np.random.default_rng(0).standard_normal((rows, columns), "float32")
y = np.empty_like(x)
tvmlite.build(s, [X, Y], target="llvm")(x, y)
e = np.exp(x - x.max(1, keepdims=True))
np.testing.assert_allclose(y, e / e.sum(1, keepdims=True), rtol=1e-4)

print(s.to_tir([X, Y]).trace)
