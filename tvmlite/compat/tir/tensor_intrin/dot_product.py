"""8-bit dot products: C[i] += A[k] * B[i, k] over four k, exactly, in int32."""

from tvmlite.schedule.intrinsics import TensorIntrin
from tvmlite.script import from_source

__all__ = ["DOT_16x4_I8I8I32", "DOT_16x4_U8I8I32"]

_HEAD = """
@T.prim_func
def dot(a: T.handle, b: T.handle, c: T.handle):
    A = T.match_buffer(a, (4,), "{a}", offset_factor=1)
    B = T.match_buffer(b, ({n}, 4), "int8", offset_factor=1)
    C = T.match_buffer(c, ({n},), "int32", offset_factor=1)
"""
_DESCRIPTION = """
    for i, k in T.grid({n}, 4):
        with T.block("update"):
            vi, vk = T.axis.remap("SR", [i, k])
            C[vi] = C[vi] + T.Cast("int32", A[vk]) * T.Cast("int32", B[vi, vk])
"""
_IMPLEMENTATION = """
    repeated = T.reinterpret("{a}x{lanes}", T.Broadcast(T.reinterpret("int32", A[0:4]), {n}))
    C[0:{n}] = T.dp4a(repeated, B.vload([0, 0], "int8x{lanes}"), C[0:{n}])
"""


def register_dot_product(name: str, sums: int, a_dtype: str) -> str:
    desc, impl = ((_HEAD + body).format(a=a_dtype, n=sums, lanes=4 * sums) for body in (_DESCRIPTION, _IMPLEMENTATION))
    TensorIntrin.register(name, from_source(desc), from_source(impl))
    return name


DOT_16x4_U8I8I32 = register_dot_product("dot_16x4_u8i8i32", 16, "uint8")
DOT_16x4_I8I8I32 = register_dot_product("dot_16x4_i8i8i32", 16, "int8")
