"""Turn the plain formula of causal attention into FlashAttention, check it, and time it beside PyTorch's."""

import time
import timeit
from importlib.util import find_spec

import numpy as np

import tvmlite
from tvmlite import te

HEADS, LENGTH, WIDTH = 4, 4096, 64

Q, K, V = (te.placeholder((HEADS, LENGTH, WIDTH), name=name) for name in "QKV")
d, j = te.reduce_axis((0, WIDTH), "d"), te.reduce_axis((0, LENGTH), "j")
rows, pairs = (HEADS, LENGTH), (HEADS, LENGTH, LENGTH)
S = te.compute(pairs, lambda h, i, k: te.sum(Q[h, i, d] * K[h, k, d], axis=d), name="S")
L = te.compute(pairs, lambda h, i, k: te.if_then_else(k <= i, S[h, i, k] * WIDTH**-0.5, -np.inf), name="L")
M = te.compute(rows, lambda h, i: te.max(L[h, i, j], axis=j), name="M")
E = te.compute(pairs, lambda h, i, k: te.exp(L[h, i, k] - M[h, i]), name="E")
Z = te.compute(rows, lambda h, i: te.sum(E[h, i, j], axis=j), name="Z")
O = te.compute(Q.shape, lambda h, i, c: te.sum(E[h, i, j] / Z[h, i] * V[h, j, c], axis=j), name="O")

sch = tvmlite.tir.Schedule(te.create_prim_func([Q, K, V, O]))
lanes = tvmlite.target.Target().cpu.vector_bytes // 4
head, queries, keys = sch.get_loops("M")
query_tile, query = sch.split(queries, [None, 2 * lanes])
key_tile, key = sch.split(keys, [None, 96])
sch.reorder(query_tile, key_tile, query, key)

sch.rolling_update("Z", key_tile)  # one pass over the keys, which skips the tiles that are masked
sch.rolling_update("O", key_tile)
sch.compute_at("L", key_tile)  # only one tile of scores ever exists
sch.compute_at("S", key_tile)
sch.compute_at(sch.cache_read("S", "Q", "global"), query_tile)

for name in ("Q_global", "S", "L", "M_weight", "O"):  # each query gets a lane, so its row needs no step across lanes
    sch.transform_layout(name, ("write", 0), lambda h, i, x: (h, x, i))
for name in ("S", "O"):  # both products keep six rows of two vectors in registers
    *_, query, row, term = sch.get_loops(name)
    row_tile, row = sch.split(row, [None, 6])
    sch.reorder(row_tile, term, row, query)
    sch.unroll(row)
    sch.vectorize(query)
    sch.decompose_reduction(name, term)
for name in ("O_start", "L", "M", "M_weight", "Z"):
    *_, query, other = sch.get_loops(name)
    sch.reorder(other, query)
    sch.vectorize(query)
for name in ("M_previous", "M_repair", "O_final"):
    sch.vectorize(sch.get_loops(name)[-1])
sch.parallel(sch.fuse(head, query_tile))
kernel = tvmlite.build(sch.mod)

q, k, v, out = np.random.default_rng(0).standard_normal((4, HEADS, LENGTH, WIDTH), dtype=np.float32)
kernel(q, k, v, out)
for i in range(0, LENGTH, 91):
    weights = np.exp(k[:, : i + 1] @ q[:, i, :, None] * WIDTH**-0.5)
    np.testing.assert_allclose(out[:, i], (weights * v[:, : i + 1]).sum(1) / weights.sum(1), atol=1e-5)
print(f"The result matches NumPy's. Each thread uses {kernel.scratch_bytes:,} bytes for its temporaries.")

runs = {"tvmlite": lambda: kernel(q, k, v, out)}
if find_spec("torch"):
    import torch

    tensors = [torch.from_numpy(array)[None] for array in (q, k, v)]
    runs["PyTorch"] = lambda: torch.nn.functional.scaled_dot_product_attention(*tensors, is_causal=True)
for name, run in runs.items():
    time.sleep(0.2)  # lets the other's threads fall asleep
    print(f"{name:8}{min(timeit.repeat(run, number=1, repeat=10)) * 1e3:7.1f} ms")
