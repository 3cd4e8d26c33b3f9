"""TVM's names for the 16x16x16 products of tensor cores. Here they are plain loops."""

from tvmlite.schedule.intrinsics import TensorIntrin
from tvmlite.script import from_source

__all__ = [
    "WMMA_SYNC_16x16x16_f16f16f16_INTRIN", "WMMA_SYNC_16x16x16_f16f16f16_TRANS_INTRIN",
    "WMMA_SYNC_16x16x16_f16f16f32_INTRIN", "WMMA_SYNC_16x16x16_f16f16f32_TRANS_INTRIN",
]  # fmt: skip

_TEXT = """
@T.prim_func
def wmma_sync(a: T.handle, b: T.handle, c: T.handle):
    A = T.match_buffer(a, (16, 16), "float16", offset_factor=16, scope="wmma.matrix_a")
    B = T.match_buffer(b, (16, 16), "float16", offset_factor=16, scope="wmma.matrix_b")
    C = T.match_buffer(c, (16, 16), "{dtype}", offset_factor=16, scope="wmma.accumulator")
    for i, j, k in T.grid(16, 16, 16):
        with T.block("update"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            C[vi, vj] = C[vi, vj] + A[vi, vk].astype("{dtype}") * B[{indices}].astype("{dtype}")
"""


def _register(bits: int, is_transposed: bool) -> str:
    name = f"wmma_sync_16x16x16_f16f16f{bits}{'_trans' * is_transposed}"
    loops = from_source(_TEXT.format(dtype=f"float{bits}", indices="vj, vk" if is_transposed else "vk, vj"))
    TensorIntrin.register(name, loops, loops)
    return name


WMMA_SYNC_16x16x16_f16f16f16_INTRIN = _register(16, is_transposed=False)
WMMA_SYNC_16x16x16_f16f16f16_TRANS_INTRIN = _register(16, is_transposed=True)
WMMA_SYNC_16x16x16_f16f16f32_INTRIN = _register(32, is_transposed=False)
WMMA_SYNC_16x16x16_f16f16f32_TRANS_INTRIN = _register(32, is_transposed=True)
