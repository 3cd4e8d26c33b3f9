"""TVM's names for the dot product of four bytes on a GPU. Here it is a plain loop."""

from tvmlite.schedule.intrinsics import TensorIntrin
from tvmlite.script import from_source

__all__ = ["DP4A_S8S8S32_INTRIN", "DP4A_S8U8S32_INTRIN", "DP4A_U8S8S32_INTRIN", "DP4A_U8U8U32_INTRIN"]

_TEXT = """
@T.prim_func
def dp4a(x: T.handle, y: T.handle, z: T.handle):
    A = T.match_buffer(x, (4,), a, offset_factor=1, scope="shared")
    B = T.match_buffer(y, (4,), b, offset_factor=1, scope="shared")
    C = T.match_buffer(z, (1,), c, offset_factor=1, scope="local")
    for i in range(4):
        with T.block("update"):
            vi = T.axis.reduce(4, i)
            C[0] = C[0] + T.Cast(c, A[vi]) * T.Cast(c, B[vi])
"""


def register_dp4a(name: str, a: str, b: str, c: str) -> str:
    loop = from_source(_TEXT, {"a": a, "b": b, "c": c})
    TensorIntrin.register(name, loop, loop)
    return name


DP4A_S8S8S32_INTRIN = register_dp4a("dp4a_s8s8s32", "int8", "int8", "int32")
DP4A_S8U8S32_INTRIN = register_dp4a("dp4a_s8u8s32", "int8", "uint8", "int32")
DP4A_U8S8S32_INTRIN = register_dp4a("dp4a_u8s8s32", "uint8", "int8", "int32")
DP4A_U8U8U32_INTRIN = register_dp4a("dp4a_u8u8u32", "uint8", "uint8", "uint32")
