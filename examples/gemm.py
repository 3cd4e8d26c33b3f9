"""Schedule a matrix product by hand, check it against NumPy, and time the two side by side."""

import time
import timeit

import numpy as np

import tvmlite
from tvmlite.script import tir as T

SIZE = 1024


@T.prim_func
def gemm(A: T.Buffer((SIZE, SIZE)), B: T.Buffer((SIZE, SIZE)), C: T.Buffer((SIZE, SIZE))):
    for i, j, k in T.grid(SIZE, SIZE, SIZE):
        with T.block("C"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                C[vi, vj] = 0.0
            C[vi, vj] += A[vi, vk] * B[vk, vj]


sch = tvmlite.tir.Schedule(gemm)
i, j, k = sch.get_loops("C")
i0, i1 = sch.split(i, [None, 6])
j0, j1, j2 = sch.split(j, [None, 4, 16])
sch.reorder(j0, i0, j1, k, i1, j2)

store = sch.cache_write("C", 0, "local")  # a 6 x 16 tile of C stays in registers
sch.reverse_compute_at(store, j1)
pack = sch.cache_read("C", 1, "global")  # 64 columns of B are copied into dense panels
sch.compute_at(pack, j0)
sch.transform_layout(pack, ("write", 0), lambda k, j: (j // 16, k, j % 16))

for block in (store, pack):
    sch.vectorize(sch.split(sch.get_loops(block)[-1], [None, 16])[1])
sch.unroll(i1)
sch.vectorize(j2)
sch.parallel(j0)
sch.decompose_reduction("C", k)
kernel = tvmlite.build(sch.mod)

rng = np.random.default_rng(0)
a, b = rng.random((2, SIZE, SIZE), dtype=np.float32)
c = np.empty_like(a)
kernel(a, b, c)
np.testing.assert_allclose(c, a @ b, rtol=1e-4)
print("The result matches NumPy's.")

for name, run in {"tvmlite": lambda: kernel(a, b, c), "NumPy": lambda: np.matmul(a, b, out=c)}.items():
    time.sleep(0.2)  # lets the other's threads fall asleep
    seconds = min(timeit.repeat(run, number=1, repeat=20))
    print(f"{name:8}{seconds * 1e3:7.2f} ms {2 * SIZE**3 / seconds / 1e9:6.0f} GFLOP/s")
