"""Reductions beyond sum: an argmax over a tuple, and a running total that starts from a tensor."""

import numpy as np

import tvmlite
from tvmlite import te

X = te.placeholder((5, 9), name="X")
Start = te.placeholder((5,), name="Start")
k = te.reduce_axis((0, 9), "k")

argmax = te.comm_reducer(
    lambda held, new: (te.if_then_else(held[1] >= new[1], held[0], new[0]), te.max(held[1], new[1])),
    lambda index_type, value_type: (te.const(-1, index_type), te.min_value(value_type)),
)
At, Top = te.compute((5,), lambda i: argmax((k, X[i, k]), axis=k), name="best")


def positives_up_to_the_diagonal(i):
    j = te.reduce_axis((0, i + 1), "j")
    return te.sum(X[i, j], axis=j, where=X[i, j] > 0, init=Start[i])


Total = te.compute((5,), positives_up_to_the_diagonal, name="total")

func = te.create_prim_func([X, Start, At, Top, Total])
print(func.script())

rng = np.random.default_rng(0)
x, start = rng.standard_normal((5, 9), "float32"), rng.standard_normal(5, "float32")
at, top, total = np.empty(5, "int32"), np.empty(5, "float32"), np.empty(5, "float32")
tvmlite.build(func)(x, start, at, top, total)

np.testing.assert_array_equal(at, x.argmax(1))
np.testing.assert_array_equal(top, x.max(1))
np.testing.assert_allclose(total, start + np.tril(x).clip(min=0).sum(1), rtol=1e-5)
print("The kernel agrees with NumPy.")
