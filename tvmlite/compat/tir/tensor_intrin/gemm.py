"""float32 GEMM micro-kernels: C[m, n] += A[m, k] @ B[k, n] for any k, with C held in registers."""

from tvmlite.schedule.intrinsics import TensorIntrin
from tvmlite.script import from_source

__all__ = ["GEMM_4x16_F32", "GEMM_6x16_F32", "GEMM_8x32_F32"]

_HEAD = """
@T.prim_func
def gemm(a: T.handle, b: T.handle, c: T.handle):
    depth, sa, sb, sc = T.int32(), T.int32(), T.int32(), T.int32()
    A = T.match_buffer(a, (rows, depth), "float32", strides=[sa, 1], offset_factor=1)
    B = T.match_buffer(b, (depth, columns), "float32", strides=[sb, 1], offset_factor=1)
    C = T.match_buffer(c, (rows, columns), "float32", strides=[sc, 1], offset_factor=1)
"""
_DESCRIPTION = """
    for i, j, k in T.grid(rows, columns, depth):
        with T.block("update"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]
"""
_IMPLEMENTATION = """
    sums = T.alloc_buffer((rows, columns), "float32", scope="local")
    for i in T.unroll(rows):
        sums[i, 0:columns] = C[i, 0:columns]
    for k in range(depth):
        for i in T.unroll(rows):
            sums[i, 0:columns] = sums[i, 0:columns] + T.Broadcast(A[i, k], columns) * B[k, 0:columns]
    for i in T.unroll(rows):
        C[i, 0:columns] = sums[i, 0:columns]
"""


def _register(rows: int, columns: int) -> str:
    name, sizes = f"gemm_{rows}x{columns}_f32", {"rows": rows, "columns": columns}
    TensorIntrin.register(name, from_source(_HEAD + _DESCRIPTION, sizes), from_source(_HEAD + _IMPLEMENTATION, sizes))
    return name


GEMM_4x16_F32 = _register(4, 16)
GEMM_6x16_F32 = _register(6, 16)  # 12 of AVX2's 16 registers, or 24 of NEON's 32
GEMM_8x32_F32 = _register(8, 32)  # 16 of AVX-512's 32
