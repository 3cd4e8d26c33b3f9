"""Three elementwise stages, run chunk by chunk. A chunk crosses rows, yet each element is computed once."""

import numpy as np

import tvmlite
from tvmlite import te

shape, chunk = (64, 30522), 2048
X = te.placeholder(shape, name="X")
Log = te.compute(shape, lambda i, j: te.log(X[i, j]), name="Log")
Mul = te.compute(shape, lambda i, j: Log[i, j] * 1.5, name="Mul")
Exp = te.compute(shape, lambda i, j: te.exp(Mul[i, j]), name="Exp")

s = te.create_schedule(Exp.op)
for stage in (s[Log], s[Mul], s[Exp]):
    outer, inner = stage.split(stage.fuse(*stage.op.axis), factor=chunk)
s[Log].compute_at(s[Exp], outer)
s[Mul].compute_at(s[Exp], outer)

x = np.random.default_rng(0).uniform(0.5, 2, shape).astype("float32")
y = np.empty_like(x)
kernel = tvmlite.build(s, [X, Exp], target="llvm")
kernel(x, y)
np.testing.assert_allclose(y, x**1.5, rtol=1e-5)

print(s.to_tir([X, Exp]).mod.script())
print(f"The temporaries take {kernel.scratch_bytes} bytes.")
