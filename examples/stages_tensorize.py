"""A GEMM whose 64x64 tile is fused, split and then tensorized: at the outer piece, and in vain at the inner one."""

import numpy as np

import tvmlite
from tvmlite import te, tir

size, depth, tile = 128, 32, 64


def gemm(rows, columns, names):
    A, B = te.placeholder((rows, depth), name=names[0]), te.placeholder((depth, columns), name=names[1])
    k = te.reduce_axis((0, depth), "k")
    return A, B, te.compute((rows, columns), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name=names[2])


def multiply_tile(inputs, outputs):
    """The intrinsic's body. A `tir.call_extern` on the buffers' `access_ptr`s could stand here as well."""
    ib = tir.ir_builder.create()
    a, b, c = map(ib.buffer_ptr, (*inputs, *outputs))
    with ib.for_range(0, tile, "i") as i:
        with ib.for_range(0, tile, "j", kind="vectorize") as j:
            c[i, j] = 0.0
        with ib.for_range(0, depth, "k") as k, ib.for_range(0, tile, "j", kind="vectorize") as j:
            c[i, j] += a[i, k] * b[k, j]
    return ib.get()


small = gemm(tile, tile, "abc")
windows = {t: tir.decl_buffer(t.shape, name=t.name, strides=[te.var("stride"), 1], offset_factor=1) for t in small}
intrinsic = te.decl_tensor_intrin(small[-1].op, multiply_tile, name="gemm_tile", binds=windows)
A, B, C = gemm(size, size, "ABC")


def tensorized_at(piece):
    s = te.create_schedule(C.op)
    _, _, i, j = s[C].tile(*C.op.axis, tile, tile)
    s[C].tensorize(s[C].split(s[C].fuse(i, j), nparts=512)[piece], intrinsic)
    return tvmlite.build(s, [A, B, C], target="llvm")


rng = np.random.default_rng(0)
a, b = (rng.integers(-3, 4, shape).astype("float32") for shape in ((size, depth), (depth, size)))
c = np.empty((size, size), "float32")
tensorized_at(0)(a, b, c)
np.testing.assert_array_equal(c, a @ b)
print("At the outer piece, the nest is the whole tile, and the product is right.\n")

try:
    tensorized_at(1)
except tir.ScheduleError as error:
    print(error)
else:
    raise AssertionError("the inner piece holds 8 elements of the tile's 4096")
